"""The null of MMD² when units are permuted within strata.

Stratum s has m and n units and a difference d[s] between its samples' mean embeddings. The
statistic is a weighted mean of the inner products <d[s], d[t]>, each estimated without bias:

- two different strata have the weight v[s] v[t], where v = m n / (m + n);
- one stratum has its unbiased MMD², with m (m - 1) n (n - 1) / ((m + n - 1) (m + n - 2)) ≈ v².

Differences of opposite directions would cancel in that mean. So the terms within a context get an
additional weight, which gives their sum the variance of all the terms.
"""

import itertools
from typing import NamedTuple

import numpy as np

from .._backends.blocks import build_upper_block
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.identifiers import combine_codes
from .._gram.centering import compute_centering_offsets
from .._resampling.binned_null import compute_assignment_forms
from .._resampling.matched_sets import SHARED, UnitBins
from .._resampling.options import TestOptions
from .._resampling.partitions import compute_bin_edges
from .._resampling.strata import create_assignments
from .._resampling.units import UNUSED, BinnedRows, Units, collect_by_code
from .._types import FloatArray, IndexArray
from .bin_tables import TableNulls, TableSource, compute_form_variances

# Small contexts are summed together, in tables of about this many bins.
SEGMENT_BIN_COUNT = 96
MAX_EXACT_SEGMENT_ROWS = 1024  # up to which the kernel costs less than Nyström features


class TermWeights(NamedTuple):
    within_context: float  # the additional weight
    total: float  # 0 if no term has an unbiased estimate


def compute_term_weights(units: Units, bins: UnitBins) -> TermWeights:
    is_used = bins.unit_bins != UNUSED
    strata, contexts = bins.strata[bins.unit_bins[is_used]], units.contexts[is_used]
    sizes = np.bincount(bins.strata).astype(np.float64)
    m = np.bincount(bins.strata, bins.is_first)
    n = sizes - m
    # Only bins of single units leave two of each sample in a stratum.
    diagonal_total = (m * (m - 1) * n * (n - 1) / ((sizes - 1) * np.maximum(sizes - 2, 1))).sum()
    unit_variances = (m * n / sizes**2)[strata]

    def sum_squares(codes: IndexArray) -> float:
        return float(np.square(np.bincount(codes, unit_variances)).sum())

    variance, context_squares = float(unit_variances.sum()), sum_squares(contexts)
    total = (variance**2 - sum_squares(strata)) * (len(sizes) > 1) + diagonal_total
    if not contexts.any():
        return TermWeights(0.0, total)
    within_total = context_squares - sum_squares(combine_codes(contexts, strata)) + diagonal_total
    within_context = variance / context_squares**0.5
    return TermWeights(within_context, total + within_context * within_total)


def compute_stratified_nulls(
    backend: Backend,
    source: TableSource,
    units: Units,
    bins: UnitBins,
    weights: TermWeights,
    options: TestOptions,
) -> TableNulls:
    rows = BinnedRows.from_codes(units.map_rows(bins.unit_bins), units.row_weights)
    table = source.compute_table(backend, rows)
    if weights.within_context:
        # The bins of a context are consecutive.
        for context, start, count in zip(
            *np.unique(bins.contexts, return_index=True, return_counts=True), strict=True
        ):
            if context != SHARED:
                table[:, start : start + count, start : start + count] *= 1 + weights.within_context
        _add_small_contexts(backend, source, units, bins, table, weights.within_context)

    fractions = np.bincount(bins.strata, bins.is_first) / np.bincount(bins.strata)
    variances = (fractions * (1 - fractions))[bins.strata]
    raw_variances = compute_form_variances(table, variances / np.diff(rows.edges))
    _center_table(table, bins)
    # Each stratum's row sums are now 0, so the mean of the assignments' bits has no effect.
    assignments = create_assignments(bins.strata, bins.is_first, options)
    magnitude = float(max(table.max(), -table.min())) or 1.0
    gram = GramOperator.from_table(table, magnitude)
    blocks = [build_upper_block(0, gram.row_count)]
    _, values = compute_assignment_forms(backend, gram, blocks, assignments)
    observed = bins.is_first.astype(np.float64)
    return TableNulls(
        np.einsum("ka,a->k", np.einsum("kab,b->ka", table, observed), observed) / weights.total,
        values / weights.total,
        compute_form_variances(table, variances) / weights.total**2,
        raw_variances / weights.total**2,
        gram.row_count,
        assignments.is_exhaustive,
    )


def _add_small_contexts(
    backend: Backend,
    source: TableSource,
    units: Units,
    bins: UnitBins,
    table: FloatArray,
    weight: float,
) -> None:
    """Adds to `table` the weighted pairs within each context that shares its bins."""
    is_shared = np.append(bins.contexts == SHARED, False)[bins.unit_bins]
    set_counts = np.bincount(
        collect_by_code(units.strata, units.contexts), np.minimum(*units.count_by_stratum())
    )
    is_shared &= (set_counts > 1)[units.contexts]  # the pairs within one set do not count
    if not is_shared.any():
        return
    unit_cells = np.full(len(is_shared), UNUSED)
    unit_cells[is_shared] = combine_codes(units.contexts[is_shared], bins.unit_bins[is_shared])
    cell_contexts, cell_bins = (
        collect_by_code(unit_cells[is_shared], values[is_shared])
        for values in (units.contexts, bins.unit_bins)
    )
    rows = BinnedRows.from_codes(units.map_rows(unit_cells), units.row_weights)
    starts = compute_bin_edges(np.bincount(cell_contexts))[:-1]
    starts = starts[np.unique(starts // SEGMENT_BIN_COUNT, return_index=True)[1]]
    for start, stop in itertools.pairwise(np.unique([*starts, len(cell_bins)]).tolist()):
        segment = rows.select_bins(start, stop)
        is_short = len(segment.row_indices) <= MAX_EXACT_SEGMENT_ROWS
        sums = (source._replace(landmarks=None) if is_short else source).compute_table(
            backend, segment
        )
        contexts, indices = cell_contexts[start:stop], cell_bins[start:stop]
        is_within = contexts[:, None] == contexts
        targets = (indices[:, None] * table.shape[1] + indices)[is_within]
        for kernel_table, kernel_sums in zip(table, sums, strict=True):
            np.add.at(kernel_table.ravel(), targets, weight * kernel_sums[is_within])


def _center_table(table: FloatArray, bins: UnitBins) -> None:
    """Double-centers each block between two strata, and U-centers each block within one."""
    sizes = np.bincount(bins.strata)
    edges, first_sizes = compute_bin_edges(sizes), np.bincount(bins.strata, bins.is_first)
    blocks = [slice(start, stop) for start, stop in itertools.pairwise(edges.tolist())]
    row_means = np.empty((len(table), len(sizes), table.shape[2]))
    for index, block in enumerate(blocks):
        np.add.reduce(table[:, block], axis=1, out=row_means[:, index])
    row_means /= sizes[:, None]
    # With half of the blocks' means removed, subtracting these on both sides removes the whole.
    block_means = np.add.reduceat(row_means, edges[:-1], axis=2) / sizes
    row_means -= np.repeat(block_means / 2, sizes, axis=2)
    for kernel_table, means in zip(table, row_means, strict=True):
        kernel_table -= means[bins.strata]
        kernel_table -= np.repeat(means.T, sizes, axis=1)
    for block, size, first_size in zip(blocks, sizes.tolist(), first_sizes.tolist(), strict=True):
        within = table[:, block, block]
        if min(first_size, size - first_size) < 2:  # the U-centered form would always be 0
            within[:] = 0
            continue
        # The sums over the other bins of the stratum are now minus the diagonal.
        diagonal = np.einsum("kbb->kb", within)
        offsets = compute_centering_offsets(-diagonal, size)
        within -= offsets[:, :, None]
        within -= offsets[:, None]
        diagonal[:] = 0
