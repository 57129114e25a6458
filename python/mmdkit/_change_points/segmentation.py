"""The selection of change points: backward elimination of candidates, then forward selection.

A change has two ways to be significant, which share alpha. It may stand out among all ranges of
rows, which finds short and alternating segments. Or it may be the best split of a segment between
other changes, which is more sensitive. On correlated rows a p-value can only grow, so a false
detection of correlation never raises the level.

`edges` are 0, the changes and the row count, ascending.
"""

import functools
import itertools

import numpy as np

from .._backends.protocol import Backend
from .._resampling.options import TestOptions
from .._types import BoolArray, FloatArray, IndexArray
from .dependence import Residuals
from .features import FeatureSeries, Splits
from .scan import find_best_split, list_candidates
from .significance import (
    SplitMoments,
    adjust_for_ranges,
    adjust_for_segment,
    compute_permutation_pvalue,
    compute_tails,
    get_segment_weight,
    measure_split,
)

# An omitted change would count as correlation, and mask the others. So among k significant changes,
# those within a factor k² of alpha, up to this limit, stay in the model without being reported.
MAX_TOLERANCE_FACTOR = 100
SCREEN_FACTOR = 5.0  # a split is not permuted if its approximate p-value is this far above alpha
# In a slowly varying series, a change shows best as a jump between this many rows on each side.
JUMP_WIDTH, JUMP_WEIGHT = 2, 0.25


class Segmenter:
    def __init__(
        self, backend: Backend, series: FeatureSeries, min_size: int, options: TestOptions
    ) -> None:
        self._backend, self._series, self._options = backend, series, options
        self._min_size, self._row_count = min_size, series.row_count
        self._measure_split = functools.cache(functools.partial(measure_split, series))
        self._find_best_split = functools.cache(
            functools.partial(find_best_split, series, min_size=min_size)
        )
        self.has_discarded_changes = False  # because correlation explains them

    def find_changes(self) -> tuple[IndexArray, dict[int, float]]:
        """Returns the model's edges, and the p-value of each one that is significant."""
        candidates = list_candidates(self._series, self._min_size).tolist()
        # A short segment is a pair of changes, of which the scan may have found only one.
        candidates += [
            self._find_best_split(start, stop)
            for start, stop in itertools.pairwise([0, *candidates, self._row_count])
            if stop - start >= 2 * self._min_size
        ]
        return self._split_segments(
            *self._prune_edges(np.array([0, *sorted(candidates), self._row_count]))
        )

    def compute_min_pvalue(self) -> float:
        """Returns the p-value, given no change, of a split that explains all the correlation."""
        row_count = self._row_count
        splits = Splits.from_edges(np.array([0, row_count // 2, row_count]))
        moments = self._measure_splits(splits)
        residuals = Residuals(self._backend, self._series, np.array([0, row_count]))
        signal_variance = moments.variance * moments.dimension - residuals.noise_variance
        moments = moments._replace(gain=np.maximum(signal_variance, 0) * row_count)
        (tail,) = residuals.compute_tails(splits, moments).tolist()
        return adjust_for_segment(tail, row_count, row_count, self._min_size)

    def _find_dependence(self, edges: IndexArray, splits: Splits) -> Residuals | None:
        """Returns the residuals within the segments if they are correlated."""
        if not self._options.checks_independence:
            return None
        residuals = Residuals(self._backend, self._series, edges)
        return residuals if residuals.is_dependent(splits) else None

    def _measure_splits(self, splits: Splits) -> SplitMoments[FloatArray]:
        moments = map(self._measure_split, *(indices.tolist() for indices in splits), strict=True)
        return SplitMoments(*np.array([*moments]).T)

    def _prune_edges(self, edges: IndexArray) -> tuple[IndexArray, dict[int, float]]:
        """Removes the weakest changes until the others are significant between their neighbors."""
        while len(edges) > 2:
            edges = self._refine_edges(edges)
            splits = Splits.from_edges(edges)
            moments = self._measure_splits(splits)
            pvalues = adjust_for_ranges(compute_tails(splits, moments), splits, self._row_count)
            # Correlation is first estimated from segments that are as long as they can be.
            is_due = self.has_discarded_changes or not self._select_weak(pvalues).any()
            if is_due and (residuals := self._find_dependence(edges, splits)):
                tails = residuals.compute_tails(splits, moments)
                dependent_pvalues = np.minimum(
                    adjust_for_ranges(tails, splits, self._row_count),
                    self._test_jumps(residuals, splits.indices),
                )
                pvalues = np.maximum(pvalues, dependent_pvalues)
                self.has_discarded_changes |= bool(self._select_weak(pvalues).any())
            if not (is_weak := self._select_weak(pvalues)).any():
                changes = zip(splits.indices.tolist(), pvalues.tolist(), strict=True)
                return edges, {index: p for index, p in changes if p <= self._options.alpha}
            edges = np.delete(edges, 1 + _select_nonadjacent(pvalues, is_weak))
        return edges, {}

    def _refine_edges(self, edges: IndexArray) -> IndexArray:
        refined = edges.tolist()
        for index in range(1, len(refined) - 1):
            refined[index] = self._find_best_split(refined[index - 1], refined[index + 1])
        return np.array(refined)

    def _select_weak(self, pvalues: FloatArray) -> BoolArray:
        alpha = self._options.alpha
        factor = min(max(int(np.count_nonzero(pvalues <= alpha)) ** 2, 1), MAX_TOLERANCE_FACTOR)
        return pvalues > alpha * factor

    def _test_jumps(self, residuals: Residuals, indices: IndexArray) -> FloatArray:
        splits = Splits(indices - JUMP_WIDTH, indices, indices + JUMP_WIDTH)
        tails = residuals.compute_tails(splits, self._measure_splits(splits))
        return adjust_for_ranges(tails, splits, self._row_count) / JUMP_WEIGHT

    def _split_segments(
        self, edges: IndexArray, changes: dict[int, float]
    ) -> tuple[IndexArray, dict[int, float]]:
        """Adds the best split of each segment between `changes` while it is significant."""
        pending = [*itertools.pairwise([0, *changes, self._row_count])]
        while pending:
            start, stop = pending.pop()
            if stop - start < 2 * self._min_size:
                continue
            index = self._find_best_split(start, stop)
            new_edges = np.concatenate([edges[edges <= start], [index], edges[edges >= stop]])
            if (pvalue := self._test_segment(new_edges, start, index, stop)) <= self._options.alpha:
                edges, changes[index] = new_edges, pvalue
                pending += [(start, index), (index, stop)]
        return edges, changes

    def _test_segment(self, edges: IndexArray, start: int, index: int, stop: int) -> float:
        """Returns the split's p-value, or any value above alpha if it is not significant."""
        splits, options = Splits.from_edges(np.array([start, index, stop])), self._options
        moments, sizes = self._measure_splits(splits), (stop - start, self._row_count)
        estimate = adjust_for_segment(compute_tails(splits, moments)[0], *sizes, self._min_size)
        if estimate > SCREEN_FACTOR * options.alpha:
            return estimate
        dependent_pvalue = 0.0
        if residuals := self._find_dependence(edges, splits):
            tail = residuals.compute_tails(splits, moments)[0]
            dependent_pvalue = adjust_for_segment(tail, *sizes, self._min_size)
            if dependent_pvalue > options.alpha:
                self.has_discarded_changes |= estimate <= options.alpha
                return dependent_pvalue
        tail = compute_permutation_pvalue(
            self._backend, self._series, start, stop, self._min_size, options
        )
        pvalue = tail / get_segment_weight(*sizes)
        if tail * options.resample_count < 1:  # a short segment's level may be below every draw
            pvalue = min(pvalue, estimate)
        return max(pvalue, dependent_pvalue)


def _select_nonadjacent(pvalues: FloatArray, is_weak: BoolArray) -> IndexArray:
    """Returns the indices of weak changes, the weakest first, that are not next to one another.

    A change can be weak only because of its neighbor, so both are never removed at once.
    """
    weak_indices, selected = np.flatnonzero(is_weak), set[int]()
    for index in weak_indices[np.argsort(-pvalues[weak_indices], kind="stable")].tolist():
        if index - 1 not in selected and index + 1 not in selected:
            selected.add(index)
    return np.array(sorted(selected))
