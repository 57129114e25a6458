"""The search of a sample, repeated within the segments that a large change leaves unresolved."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._backends.protocol import Backend
from .._data.arrays import NUMERIC_DTYPE_KINDS
from .._data.row_sets import RowSetOptions
from .._data.rows import ColumnSubset, RowSet
from .._data.samples import build_sample_rows
from .._data.tables import Table
from .._gram.bandwidth import resolve_bandwidths
from .._gram.construction import build_gram_operator
from .._kernels.base import Kernel
from .._messages import Message, Option
from .._resampling.options import TestOptions
from .._resampling.permutations import count_assignments
from .._resampling.pvalues import SERIAL_DEPENDENCE_NOTE
from .._types import Array, BoolArray, FloatArray, IndexArray
from .cycles import find_period
from .features import FeatureSeries, Splits, compute_feature_series
from .scan import compute_location_likelihood, find_median
from .segmentation import Segmenter
from .significance import SEGMENT_WEIGHT

MIN_SEGMENT_SIZE = 2
# A segment is unresolved if a column deviates this many times less in it than in the whole sample,
# which set the column scales and the bandwidth.
MAX_DEVIATION_RATIO, DEVIATION_ROW_COUNT = 3.0, 256
DOMINANT_FRACTION = 0.25  # of the largest MMD²; a weaker change may be mislocated

PERSISTENCE_NOTE = Message(
    "The series is too short for how long that correlation lasts, so a change cannot be told from "
    "it. Add rows, or remove a trend by passing the differences between consecutive rows."
)


class SearchOutcome(NamedTuple):
    rows: RowSet
    kernel: Kernel  # with its bandwidth set
    series: FeatureSeries
    changes: dict[int, float]  # the p-value by index, ascending
    notes: list[Message]
    is_inconclusive: bool

    def compute_statistics(self) -> FloatArray:
        """Returns the biased MMD² between the segments on either side of each change."""
        splits = Splits.from_edges(np.array([0, *self.changes, self.series.row_count]))
        gains: FloatArray = (self.series.compute_contrasts(splits) ** 2).sum(axis=1)
        return gains / splits.effective_sizes


@dataclass(frozen=True)
class Searcher:
    backend: Backend
    kernel: Kernel
    row_options: RowSetOptions
    column_subset: ColumnSubset | None
    min_size: int
    options: TestOptions

    def search_sample(
        self, sample: Array | Table, input_indices: IndexArray, alpha_fraction: float = 1.0
    ) -> SearchOutcome:
        """Searches at `alpha_fraction` of alpha; the p-values are comparable with all of alpha.

        A range between dominant changes that has an unresolved segment is searched again, with its
        own scales and bandwidth. Those changes replace its first ones, so alpha is spent once.
        """
        outcome = self._run_search_pass(sample, input_indices, alpha_fraction)
        if not outcome.changes:
            return outcome
        edges, statistics = [0, *outcome.changes, len(sample)], outcome.compute_statistics()
        is_dominant = statistics >= DOMINANT_FRACTION * statistics.max()
        is_unresolved = _find_unresolved_segments(sample, edges)
        changes, notes = dict(outcome.changes), [*outcome.notes]
        min_row_count = 2 * max(self.min_size, MIN_SEGMENT_SIZE * (self.options.block_size or 1))
        for first, last in itertools.pairwise(np.flatnonzero([True, *is_dominant, True])):
            start, stop = edges[first], edges[last]
            if stop - start < min_row_count or not is_unresolved[first:last].any():
                continue
            part = self.search_sample(
                sample.select_rows(np.arange(start, stop))
                if isinstance(sample, Table)
                else sample[start:stop],
                input_indices[start:stop],
                alpha_fraction * (stop - start) / len(sample),
            )
            for index in edges[first + 1 : last]:
                del changes[index]
            changes |= {start + index: pvalue for index, pvalue in part.changes.items()}
            notes += [note for note in part.notes if note not in (*notes, PERSISTENCE_NOTE)]
        return outcome._replace(changes=dict(sorted(changes.items())), notes=notes)

    def _run_search_pass(
        self, sample: Array | Table, input_indices: IndexArray, alpha_fraction: float
    ) -> SearchOutcome:
        backend, min_size = self.backend, self.min_size
        options = self.options._replace(alpha=self.options.alpha * alpha_fraction)
        rows = build_sample_rows({"rows": sample}, self.row_options, self.column_subset)
        kernel = resolve_bandwidths(backend, self.kernel, rows)
        gram = build_gram_operator(backend, rows, kernel, power=2)
        series = units = compute_feature_series(backend, gram, options.seed)

        block_size, notes = options.block_size or 1, []
        if options.checks_independence:
            block_size = find_period(backend, rows, input_indices, min_size)
            if block_size > 1:
                note = f"The series has a cycle of {block_size} rows; whole cycles were compared."
                notes.append(Message(note))
        if block_size > 1:
            units = series.merge_blocks(block_size)
            min_size = min(max(-(-min_size // block_size), MIN_SEGMENT_SIZE), units.row_count // 2)
        if alpha_fraction == 1 and (limit_note := _describe_min_pvalue(units.row_count, options)):
            return SearchOutcome(rows, kernel, series, {}, [*notes, limit_note], True)

        segmenter, is_inconclusive = Segmenter(backend, units, min_size, options), False
        edges, pvalues = segmenter.find_changes()
        if segmenter.has_discarded_changes:
            is_inconclusive = not pvalues and segmenter.compute_min_pvalue() > options.alpha
            notes += [_describe_dependence(block_size)] + [PERSISTENCE_NOTE] * is_inconclusive
        positions = np.searchsorted(edges, sorted(pvalues))
        row_edges = np.append(edges[:-1] * block_size, series.row_count)
        indices = _locate_changes(series, row_edges, positions, self.min_size)
        changes = {
            index: float(pvalues[edge]) / alpha_fraction
            for index, edge in zip(indices.tolist(), sorted(pvalues), strict=True)
        }
        return SearchOutcome(rows, kernel, series, changes, notes, is_inconclusive)


def _find_unresolved_segments(sample: Array | Table, edges: list[int]) -> BoolArray:
    values = sample.numeric_values if isinstance(sample, Table) else sample
    if values.dtype.kind not in NUMERIC_DTYPE_KINDS:
        return np.zeros(len(edges) - 1, dtype=bool)
    lengths = np.diff(edges)
    counts = np.minimum(lengths, DEVIATION_ROW_COUNT)
    offsets, weights = counts.cumsum() - counts, lengths[:, None] / len(values)
    ranks = np.arange(counts.sum()) - offsets.repeat(counts)
    indices = np.repeat(edges[:-1], counts) + ranks * lengths.repeat(counts) // counts.repeat(
        counts
    )
    sampled = values[indices].astype(np.float64)
    sampled /= np.maximum(np.abs(sampled).max(axis=0), np.finfo(float).tiny)  # avoids overflow
    # Relative to its first row, a constant segment has a variance of exactly zero.
    differences = sampled - sampled[offsets].repeat(counts, axis=0)
    means = np.add.reduceat(differences, offsets) / counts[:, None]
    variances = np.add.reduceat(differences**2, offsets) / counts[:, None] - means**2
    means += sampled[offsets]
    totals = (weights * (variances + (means - (weights * means).sum(axis=0)) ** 2)).sum(axis=0)
    is_narrow = variances * MAX_DEVIATION_RATIO**2 < totals
    return np.asarray(is_narrow.any(axis=1) & variances.any(axis=1))


def _describe_dependence(period: int) -> Message:
    if period == 1:
        return SERIAL_DEPENDENCE_NOTE
    return Message(
        t"Consecutive cycles appear correlated, so the null distribution was widened to match. "
        t"If the cycles are independent, pass {Option('block_size', period)}."
    )


def _describe_min_pvalue(unit_count: int, options: TestOptions) -> Message | None:
    """Returns a note if no permutation test of `unit_count` rows or blocks can reach alpha."""
    level = options.alpha * SEGMENT_WEIGHT
    if count_assignments(unit_count, unit_count // 2) * level < 2:  # an order and its reverse tie
        unit_name = "blocks" if options.uses_blocks else "rows"
        return Message(
            f"No order of {unit_count} {unit_name} is rare enough to reach alpha. Add {unit_name}."
        )
    if (options.resample_count + 1) * level < 1:
        return Message(
            t"{Option('n_resamples', options.resample_count)} is too few to reach "
            t"{Option('alpha', options.alpha)}. Raise it to at least {math.ceil(1 / level):,}."
        )
    return None


def _locate_changes(
    series: FeatureSeries, edges: IndexArray, positions: IndexArray, min_size: int
) -> IndexArray:
    """Returns the final estimate of each of `edges[positions]`, between its neighbors."""
    edges = edges.copy()
    for position in positions:
        start, stop = edges[position - 1], edges[position + 1]
        margin = min(min_size, (stop - start) // 2)
        likelihood = compute_location_likelihood(series, start, stop, start + margin, stop - margin)
        edges[position] = start + margin + find_median(likelihood)
    return edges[positions]
