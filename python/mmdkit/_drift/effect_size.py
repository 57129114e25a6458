"""The effect size of a column: one distance in [0, 1] for every kind of column.

A column's values are partitioned into cells. With the cells' probabilities p in the batch and q in
the reference, the effect size is the Le Cam distance, the square root of

    D = sum (p - q)² / (p + q) / 2 = (E_p w - E_q w) / 2,   where w = (p - q) / (p + q).

The estimate averages (w(x) - w(y)) / 2 over the pairs of a batch row x and a reference row y, with
w estimated from all other rows. Without drift its mean is 0, for any number of rows and cells.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import expit, gammaln, logsumexp, xlogy

from .._types import Array, BoolArray, FloatArray, IndexArray

MISSING_CELL = 0
CUT_QUANTILES = np.array([0, 1, 5, *range(10, 100, 10), 95, 99, 100]) / 100
# The ranks of the cuts are multiples of this, because a cell of one row carries no evidence.
MIN_CELL_SIZE = 4
# The Dirichlet priors of a changed distribution, from a large change to a small one.
CONCENTRATIONS = (2, 20, 200, 2000)
WITNESS_PSEUDOCOUNT = 2


class Cells(NamedTuple):
    """The cell of each row of a sample, and the number of rows in each cell."""

    indices: Array
    counts: IndexArray

    @classmethod
    def from_indices(cls, indices: Array, cell_count: int = 1) -> Cells:
        counts = np.bincount(indices, minlength=cell_count)
        return cls(indices.astype(np.min_scalar_type(len(counts))), counts)


def compute_cuts(values: Array, tolerance: float) -> FloatArray:
    """Returns ascending cuts. The first and the last enclose `values`."""
    if not (count := len(values)):
        return np.zeros(0)
    values = np.sort(values)
    ranks = np.round(CUT_QUANTILES * (count / MIN_CELL_SIZE)).astype(np.int64) * MIN_CELL_SIZE
    cuts = values[np.append(ranks[(ranks > 0) & (ranks < count)], count) - 1].astype(np.float64)
    # A value at several quantiles, such as 0 in a sparse column, gets a cell of its own.
    starts = np.append(cuts[1:][np.diff(cuts) <= tolerance], values[0])
    return np.union1d(cuts + tolerance, np.nextafter(starts - tolerance, -np.inf))


def assign_cells(values: Array, missing_mask: BoolArray, cuts: FloatArray) -> Cells:
    """The first cell after `MISSING_CELL` and the last cell lie outside the cuts."""
    indices = np.where(missing_mask, MISSING_CELL, np.searchsorted(cuts, values) + 1)
    return Cells.from_indices(indices, len(cuts) + 2)


def estimate_effect_size(reference_counts: IndexArray, batch_counts: IndexArray) -> float:
    a, b = _align_counts(batch_counts, reference_counts)
    return float(np.sqrt(_compute_terms(a, b, a.sum(), b.sum()).sum().clip(0, 1)))


def evaluate_witness(reference: Cells, batch: Cells) -> FloatArray:
    """Returns w for each row of the batch, from the other rows, and shrunk where those are few."""
    a, b = _align_counts(batch.counts, reference.counts)
    others, expected = (a - 1).clip(0), b * (a.sum() - 1) / b.sum()
    witness: FloatArray = (others - expected) / (others + expected + WITNESS_PSEUDOCOUNT)
    return witness[batch.indices]


def _align_counts(*counts: IndexArray) -> FloatArray:
    """Pads with zeros, since one sample may lack the last categories."""
    aligned = np.zeros((len(counts), max(map(len, counts))))
    for row, values in zip(aligned, counts, strict=True):
        row[: len(values)] = values
    return aligned


def _compute_terms(a: Array, b: Array, m: Array, n: Array) -> FloatArray:
    """Returns the terms of D for cells with `a` of `m` batch rows and `b` of `n` others."""

    def estimate_witness(a: Array, b: Array) -> FloatArray:
        p, q = a.clip(0) / np.maximum(m - 1, 1), b.clip(0) / np.maximum(n - 1, 1)
        witness: FloatArray = (p - q) / np.where(p + q > 0, p + q, 1)
        return witness

    p, q = a / m, b / n
    terms: FloatArray = p * (1 - q) * estimate_witness(a - 1, b)
    terms -= q * (1 - p) * estimate_witness(a, b - 1)
    return terms / 2


class GroupEffects(NamedTuple):
    """One entry for each group that has some, but not all, of a segment's rows."""

    segments: IndexArray
    effect_sizes: FloatArray
    log_bayes_factors: FloatArray  # of a change against none


def compare_groups(cells: Array, segments: IndexArray, groups: IndexArray) -> GroupEffects:
    """Compares the rows of each group with the other rows of their segment.

    A negative group is not compared. Only the occupied cells are stored, since the product of the
    numbers of groups, segments and cells can far exceed the number of rows.
    """
    cell_count, segment_count = int(cells.max()) + 1, int(segments.max()) + 1
    row_keys, segment_sizes = segments * cell_count + cells, np.bincount(segments)
    pooled_keys, totals = np.unique(row_keys, return_counts=True)
    key_count = segment_count * cell_count
    keys, a = np.unique((groups * key_count + row_keys)[groups >= 0], return_counts=True)
    pairs, pair_indices = np.unique(keys // cell_count, return_inverse=True)
    pair_segments = pairs % segment_count
    t = totals[np.searchsorted(pooled_keys, keys % key_count)]
    m, pooled_sizes = np.bincount(pair_indices, a), segment_sizes[pair_segments]
    n = np.maximum(pooled_sizes - m, 1)

    def sum_cells(values: FloatArray) -> FloatArray:
        return np.asarray(np.bincount(pair_indices, values), dtype=np.float64)

    # A cell without rows of the group has the term t / n / 2 if t > 1, and 0 otherwise.
    repeated_counts = np.bincount(pooled_keys // cell_count, totals * (totals > 1))
    divergences = sum_cells(_compute_terms(a, t - a, m[pair_indices], n[pair_indices]))
    divergences += (repeated_counts[pair_segments] - sum_cells(t * (t > 1))) / n / 2

    # Without a change, the group's rows are drawn from the segment's without replacement.
    null_likelihoods = sum_cells(gammaln(t + 1) - gammaln(t - a + 1))
    null_likelihoods -= gammaln(pooled_sizes + 1) - gammaln(pooled_sizes - m + 1)
    fractions = t / pooled_sizes[pair_indices]
    likelihoods = [
        sum_cells(gammaln(concentration * fractions + a) - gammaln(concentration * fractions))
        - (gammaln(concentration + m) - gammaln(concentration))
        for concentration in CONCENTRATIONS
    ]
    factors = logsumexp(likelihoods, axis=0, b=1 / len(CONCENTRATIONS)) - null_likelihoods
    mask = m < pooled_sizes
    return GroupEffects(pair_segments[mask], np.sqrt(divergences[mask].clip(0, 1)), factors[mask])


def compare_group_fractions(counts: IndexArray, totals: IndexArray) -> GroupEffects:
    """Compares each segment's fraction of a group with its fraction of the other rows.

    `counts` is [group, segment], and `totals` counts each segment's rows in and out of the groups.
    The effect size is |w|: 1 for a new or vanished segment, and 1/3 for one that doubles.
    """
    sizes, total_size = counts.sum(axis=1, keepdims=True), totals.sum()
    others, rate = totals - counts, sizes / total_size
    p, q = counts / np.maximum(sizes, 1), others / np.maximum(total_size - sizes, 1)
    null_likelihoods = gammaln(totals + 1) - gammaln(counts + 1) - gammaln(others + 1)
    null_likelihoods += xlogy(counts, rate) + xlogy(others, 1 - rate)
    # After a change the group has none, all, or any number of the segment's rows.
    likelihoods = np.log((1 / (totals + 1) + (counts == 0) + (others == 0)) / 3)
    return GroupEffects(
        np.tile(np.arange(len(totals)), len(counts)),
        (np.abs(p - q) / np.where(p + q > 0, p + q, 1)).ravel(),
        (likelihoods - null_likelihoods).ravel(),
    )


def shrink_effects(effects: GroupEffects, comparison_count: int) -> FloatArray:
    """Weights by the posterior probability of a change, with prior odds 1 / `comparison_count`."""
    probabilities: FloatArray = expit(effects.log_bayes_factors - np.log(comparison_count))
    return effects.effect_sizes * probabilities
