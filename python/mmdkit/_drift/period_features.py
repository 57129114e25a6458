"""The features of one period: scalar summaries of its rows, which the reference's periods bound.

Unlike the features of a permutation test, these are fixed by the reference, so each period is
summarized once. A numeric column has the location and spread of its ranks, and the rates of its
tails, outliers, missing values and ties. A categorical column has the rate of each cell of
categories. A numeric column also has its location within each large category, relative to the whole
period: that contrast cancels what moves all rows of a period together.
"""

import enum
import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._data.tables import ColumnName
from .._types import Array, BoolArray, FloatArray, IndexArray
from .column_features import (
    DEDICATED_CELL_COUNT,
    INDICATOR_WEIGHT,
    MISSING_WEIGHT,
    SPREAD_WEIGHT,
    TAIL_FRACTION,
    assign_category_cells,
)
from .diagnostics import MIN_INCREASE_COUNT
from .period_mmd import MAX_PERIOD_SAMPLE_SIZE
from .reference import Reference

QUANTILE_COUNT = 128
TAIL_QUANTILE_COUNT = int(TAIL_FRACTION * QUANTILE_COUNT)
# The variances of u and of u², for u uniform between -1/2 and 1/2. Ties only reduce them.
LOCATION_VARIANCE, SPREAD_VARIANCE = 1 / 12, 1 / 180
# The cells of a categorical column: dedicated ones, shared ones, missing values, unseen categories.
MISSING_CELL, UNSEEN_CELL, CELL_COUNT = (2 * DEDICATED_CELL_COUNT + index for index in range(3))
MIN_SEGMENT_FRACTION, MAX_CONTRAST_COUNT = 0.005, 2048
# An outlier lies beyond this quantile of the periods' extremes, by this multiple of the quantile's
# distance from their median. So the limits widen with the variation between periods.
EXTREME_QUANTILE, EXTREME_MARGIN = 0.95, 5
# That distance is this multiple of the upper quartile's in a normal distribution. In a heavier
# tail, the margin grows with the square of the excess factor, up to a limit.
NORMAL_TAIL_RATIO, MAX_TAIL_FACTOR = 2.44, 4


class FeatureKind(enum.IntEnum):
    MEAN = 0
    RATE = 1  # a fraction of the rows
    SQUARE = 2  # an unbiased squared distance from the reference


class FeatureLayout(NamedTuple):
    """One entry per feature in each field, ordered by column. The last is the MMD²."""

    column_indices: IndexArray  # into `TableEncoder.kinds`; one beyond for the MMD²
    kinds: IndexArray
    weights: FloatArray  # each column's sum to 1
    # For n independent rows, a mean has this variance times 1/n, and a square times 1/n².
    row_variances: FloatArray
    # A square has had this, times 1/n, subtracted. A rate may exceed its mean by this much.
    offsets: FloatArray
    is_primary: BoolArray  # locations and cells, which measure how a column varies between periods
    is_tie_rate: BoolArray
    # The rate of an event that no normal variation in the column's level causes: missing values,
    # outliers, ties, and unseen categories if every category of the reference recurs.
    is_fault_rate: BoolArray
    segment_indices: IndexArray  # of a contrast; -1 for other features

    @property
    def column_starts(self) -> IndexArray:
        return np.flatnonzero(np.diff(self.column_indices, prepend=-1))


class FeatureValues(NamedTuple):
    """[..., feature] arrays."""

    values: FloatArray
    sizes: FloatArray  # the effective row counts; 0 where a feature is undefined


class FeatureParameters(NamedTuple):
    """What the reference fixes. The categories of all categorical columns are concatenated."""

    quantiles: FloatArray  # [numeric column, quantile]
    outlier_limits: FloatArray  # [low or high, numeric column]
    running_indices: IndexArray  # the numeric columns that increase with every period
    category_cells: IndexArray
    period_counts: IndexArray  # the number of periods that have each category
    rare_fractions: FloatArray  # each column's mean fraction of rows per category in shared cells
    segments: IndexArray  # [segment, categorical column or cell]


@dataclass(frozen=True)
class PeriodFeatures:
    """Computes the features of a period's encoded rows."""

    reference: Reference
    parameters: FeatureParameters
    period_count: int

    @classmethod
    def fit(cls, reference: Reference, period_codes: IndexArray) -> PeriodFeatures:
        array, period_count = reference.encoded_array, int(period_codes.max()) + 1
        quantiles = np.zeros((reference.encoder.numeric_column_count, QUANTILE_COUNT))
        levels = (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT
        for index, is_missing in enumerate(reference.missing_mask.T):
            if len(values := np.sort(array[~is_missing, index])):
                quantiles[index] = values[(levels * len(values)).astype(np.int64)]

        empty = np.zeros(0, dtype=np.int64)
        all_cells, all_period_counts, fractions = [empty], [empty], [np.zeros(0)]
        rare_fractions = []
        all_codes = array[:, reference.rows.numeric_column_count :].T.astype(np.int64)
        for codes, categories in zip(all_codes, reference.encoder.categories.values(), strict=True):
            is_present = codes >= 0
            pairs = np.unique(codes[is_present] * period_count + period_codes[is_present])
            period_counts = np.bincount(pairs // period_count, minlength=len(categories))
            counts = np.bincount(codes[is_present], minlength=len(categories)) * (period_counts > 1)
            ranks = np.argsort(np.argsort(-counts, kind="stable"))
            cells = assign_category_cells(ranks)
            all_cells.append(cells)
            all_period_counts.append(period_counts)
            fractions.append(np.bincount(cells, counts, CELL_COUNT)[:DEDICATED_CELL_COUNT])
            rare_counts = counts[(ranks >= DEDICATED_CELL_COUNT) & (counts > 0)]
            rare_fractions.append(rare_counts.sum() / max(len(rare_counts), 1) / len(array))
        scalar_count = int((reference.column_profile.vector_sizes == 1).sum())
        parameters = FeatureParameters(
            quantiles,
            *_fit_outlier_limits(reference, period_codes),
            np.concatenate(all_cells),
            np.concatenate(all_period_counts),
            np.array(rare_fractions),
            _select_segments(np.concatenate(fractions) / len(array), scalar_count),
        )
        return cls(reference, parameters, period_count)

    @functools.cached_property
    def layout(self) -> FeatureLayout:
        layout = self._unordered_layout
        totals = np.bincount(layout.column_indices, layout.weights)
        layout = layout._replace(weights=layout.weights / totals[layout.column_indices])
        return FeatureLayout._make(field[self._feature_order] for field in layout)

    def compute_values(
        self, rows: Array, missing_mask: BoolArray, mmd2: float, *, is_reference_period: bool
    ) -> FeatureValues:
        """A reference period is summarized as if the other periods were the reference."""
        row_count, is_present = len(rows), ~missing_mask.T
        ranks, rate_counts = self._rank_values(rows, is_present)
        present_counts = is_present.sum(axis=1)
        divisors = np.maximum(present_counts, 1)
        locations, spreads = ranks.sum(axis=1) / divisors, (ranks * ranks).sum(axis=1) / divisors
        cells, cell_rates = self._assign_cells(rows, is_reference_period)
        parts: list[tuple[Array, Array | float]] = [
            (locations, present_counts),
            (spreads, present_counts),
            *((counts / divisors, present_counts) for counts in rate_counts),
            (1 - present_counts / row_count, row_count),
            (cell_rates[self._is_cell_used], row_count),
            self._compute_contrasts(ranks, is_present, cells),
        ]
        # The reference's mean rank is 0, and excluding a period moves it away from that period.
        remaining_fraction = 1 - is_reference_period * row_count / self.reference.row_count
        variances = (spreads - locations**2) / np.maximum(present_counts - 1, 1)
        squares = (locations / remaining_fraction) ** 2 - variances
        for span in self.reference.encoder.schema.list_vector_slices():
            parts.append((squares[span].mean(keepdims=True), float(present_counts[span].min())))
        parts.append((np.array([mmd2]), min(row_count, MAX_PERIOD_SAMPLE_SIZE)))
        values = np.concatenate([values for values, _ in parts])
        sizes = np.concatenate([np.full(len(part), size, np.float64) for part, size in parts])
        return FeatureValues(values[self._feature_order], sizes[self._feature_order])

    def get_segment(self, index: int) -> tuple[ColumnName, Hashable]:
        """Returns the column and the category that define a segment."""
        column, cell = self.parameters.segments[index]
        name, categories = [*self.reference.encoder.categories.items()][column]
        return name, categories[int((self._category_maps[column][0] == cell).argmax())]

    def _rank_values(self, rows: Array, is_present: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Returns [column, row] ranks from -1/2 to 1/2, and [rate, column] counts of rows.

        The rates are those of the low tail, the high tail, outliers and ties. A missing value has
        rank 0.
        """
        profile = self.reference.column_profile
        values = np.where(is_present, rows[:, : len(is_present)].T, np.nan).astype(np.float64)
        below, not_above = np.empty((2, *values.shape), dtype=np.int64)
        for index, quantiles in enumerate(self.parameters.quantiles):
            tolerance = profile.tolerances[index]
            below[index] = (quantiles + tolerance).searchsorted(values[index])
            not_above[index] = (quantiles - tolerance).searchsorted(values[index], "right")
        ranks = ((below + not_above) / (2 * QUANTILE_COUNT) - 0.5) * is_present
        low, high = self.parameters.outlier_limits[:, :, None]
        counts = [
            (not_above <= TAIL_QUANTILE_COUNT).sum(axis=1),
            ((below >= QUANTILE_COUNT - TAIL_QUANTILE_COUNT) & is_present).sum(axis=1),
            ((values < low) | (values > high)).sum(axis=1),
            2 * _count_equal_pairs(values) / np.maximum(is_present.sum(axis=1) - 1, 1),
        ]
        return ranks, np.array(counts)

    def _assign_cells(
        self, rows: Array, is_reference_period: bool
    ) -> tuple[IndexArray, FloatArray]:
        """Returns the [categorical column, row] cells, and the [categorical column, cell] rates."""
        all_codes = rows[:, self.reference.rows.numeric_column_count :].T.astype(np.int64)
        all_cells, counts = np.empty_like(all_codes), np.zeros((len(all_codes), CELL_COUNT))
        # A reference period has one period fewer to find a category in. So that a new period has
        # the same expected rate, a category of one period is unseen with that period's probability.
        unseen_probability = 1.0 if is_reference_period else 1 / self.period_count
        for index, (cell_map, period_counts) in enumerate(self._category_maps):
            codes = np.minimum(all_codes[index], len(cell_map) - 2)
            cells = all_cells[index] = cell_map[codes]
            unseen_weights = (period_counts[codes] == 1) * unseen_probability
            counts[index] = np.bincount(cells, 1 - unseen_weights, CELL_COUNT)
            counts[index, UNSEEN_CELL] += unseen_weights.sum()
        return all_cells, counts / len(rows)

    def _compute_contrasts(
        self, ranks: FloatArray, is_present: BoolArray, cells: IndexArray
    ) -> tuple[FloatArray, FloatArray]:
        """Returns each scalar column's location in each segment minus that in the other rows."""
        is_scalar = self.reference.column_profile.vector_sizes == 1
        columns, segment_cells = self.parameters.segments.T
        is_member = (cells[columns] == segment_cells[:, None]).astype(np.float64)
        summands = np.array([ranks[is_scalar], is_present[is_scalar]])
        inside = np.einsum("qcr,sr->qcs", summands, is_member)
        outside = summands.sum(axis=2, keepdims=True) - inside
        contrasts = inside[0] / np.maximum(inside[1], 1) - outside[0] / np.maximum(outside[1], 1)
        sizes = inside[1] * outside[1] / np.maximum(inside[1] + outside[1], 1)
        return contrasts.ravel(), sizes.ravel()

    @functools.cached_property
    def _category_maps(self) -> list[tuple[IndexArray, IndexArray]]:
        """Each column's cells and period counts by code. Unseen and missing values come last."""
        maps, start = [], 0
        for categories in self.reference.encoder.categories.values():
            span = slice(start, start := start + len(categories))
            period_counts = self.parameters.period_counts[span]
            cells = np.where(period_counts > 0, self.parameters.category_cells[span], UNSEEN_CELL)
            maps.append((np.r_[cells, UNSEEN_CELL, MISSING_CELL], np.r_[period_counts, 0, 0]))
        return maps

    @functools.cached_property
    def _is_cell_used(self) -> BoolArray:
        masks = [np.bincount(cells, minlength=CELL_COUNT) > 0 for cells, _ in self._category_maps]
        return np.array(masks, dtype=bool).reshape(-1, CELL_COUNT)

    @functools.cached_property
    def _feature_order(self) -> IndexArray:
        return np.argsort(self._unordered_layout.column_indices, kind="stable")

    @functools.cached_property
    def _unordered_layout(self) -> FeatureLayout:
        """The features in the order of the parts in `compute_values`."""
        reference, profile = self.reference, self.reference.column_profile
        sources, segment_count = profile.numeric_sources, len(self.parameters.segments)
        cell_columns, cells = np.nonzero(self._is_cell_used)
        is_regular = cells < MISSING_CELL
        regular_counts = np.maximum(self._is_cell_used[:, :MISSING_CELL].sum(axis=1), 1)
        scalar_sources = sources[profile.vector_sizes == 1]
        is_closed = np.array([(counts != 1).all() for _, counts in self._category_maps], bool)
        mean, rate, square = FeatureKind
        parts = [
            _describe_features(sources, mean, 1, LOCATION_VARIANCE, is_primary=True),
            _describe_features(sources, mean, SPREAD_WEIGHT, SPREAD_VARIANCE),
            _describe_features(np.tile(sources, 2), rate, INDICATOR_WEIGHT),
            _describe_features(sources, rate, INDICATOR_WEIGHT, is_fault_rate=True),
            _describe_features(
                sources, rate, INDICATOR_WEIGHT, is_tie_rate=True, is_fault_rate=True
            ),
            _describe_features(sources, rate, MISSING_WEIGHT, is_fault_rate=True),
            _describe_features(
                profile.categorical_sources[cell_columns],
                rate,
                np.where(is_regular, 1 / regular_counts[cell_columns], MISSING_WEIGHT),
                # Among many rare categories, one more is normal, even if the reference gained none.
                offsets=self.parameters.rare_fractions[cell_columns] * (cells == UNSEEN_CELL),
                is_primary=True,
                is_fault_rate=(cells == MISSING_CELL) | (~is_regular & is_closed[cell_columns]),
            ),
            _describe_features(
                scalar_sources.repeat(segment_count),
                mean,
                1 / max(segment_count, 1),
                LOCATION_VARIANCE,
                segment_indices=np.tile(np.arange(segment_count), len(scalar_sources)),
            ),
        ]
        for span in reference.encoder.schema.list_vector_slices():
            size = span.stop - span.start
            variance = 2 * LOCATION_VARIANCE**2 / size
            parts.append(
                _describe_features(sources[span][:1], square, 2 * size, variance, LOCATION_VARIANCE)
            )
        joint_index = np.array([len(reference.encoder.kinds)])
        parts.append(_describe_features(joint_index, square, 1, *reference.compute_null_moments()))
        return FeatureLayout(*map(np.concatenate, zip(*parts, strict=True)))


def _describe_features(
    column_indices: IndexArray,
    kind: FeatureKind,
    weights: FloatArray | float,
    row_variance: float = 0.0,
    offsets: FloatArray | float = 0.0,
    *,
    is_primary: bool = False,
    is_tie_rate: bool = False,
    is_fault_rate: BoolArray | bool = False,
    segment_indices: IndexArray | int = -1,
) -> FeatureLayout:
    fields = (
        kind.value,
        1.0 * weights,
        row_variance,
        offsets,
        is_primary,
        is_tie_rate,
        is_fault_rate,
        segment_indices,
    )
    return FeatureLayout(column_indices, *(np.full(len(column_indices), field) for field in fields))


def _fit_outlier_limits(
    reference: Reference, period_codes: IndexArray
) -> tuple[FloatArray, IndexArray]:
    """Returns `outlier_limits` and `running_indices` of `FeatureParameters`."""
    order, tolerances = np.argsort(period_codes), reference.column_profile.tolerances
    starts = np.flatnonzero(np.diff(period_codes[order], prepend=-1))
    limits, running_indices = np.zeros((2, len(tolerances))), []
    for index, is_missing in enumerate(reference.missing_mask.T):
        values = np.where(is_missing, np.nan, reference.encoded_array[:, index])[order]
        # The minima are negated, so that both sides are upper tails.
        extremes = np.fmax.reduceat([-values, values], starts, axis=1).astype(np.float64)
        if not (extremes := extremes[:, ~np.isnan(extremes[0])]).size:
            continue
        medians, quartiles, bounds, maxima = np.quantile(
            extremes, (0.5, 0.75, EXTREME_QUANTILE, 1), axis=1, method="higher"
        )
        distances = bounds - medians
        ratios = distances / np.maximum(NORMAL_TAIL_RATIO * (quartiles - medians), 1e-12)
        margins = EXTREME_MARGIN * distances * ratios.clip(1, MAX_TAIL_FACTOR) ** 2
        # The range is the sum of both sides. In a sparse column, only `maxima` have any.
        min_margin = bounds.sum() / 2 or EXTREME_MARGIN * maxima.sum()
        bounds += np.maximum(margins, min_margin)
        steps = np.diff(extremes) * [[-1], [1]]
        if steps.shape[1] >= MIN_INCREASE_COUNT and (steps > 0).all():
            bounds[1] = maxima[1]
            running_indices.append(index)
        limits[:, index] = (bounds + tolerances[index]) * [-1, 1]
    return limits, np.array(running_indices, dtype=np.int64)


def _select_segments(cell_fractions: FloatArray, scalar_count: int) -> IndexArray:
    """Returns the dedicated cells that divide the rows most evenly, within the contrast limit."""
    balances = np.minimum(cell_fractions, 1 - cell_fractions)
    indices = np.argsort(-balances, kind="stable")[: MAX_CONTRAST_COUNT // max(scalar_count, 1)]
    indices = indices[balances[indices] >= MIN_SEGMENT_FRACTION]
    return np.column_stack(np.divmod(indices, DEDICATED_CELL_COUNT))


def _count_equal_pairs(values: FloatArray) -> IndexArray:
    """Returns the number of pairs of equal values in each row. NaN equals nothing."""
    sorted_values = np.sort(values, axis=1)
    indices = np.arange(1, values.shape[1])
    is_start = sorted_values[:, 1:] != sorted_values[:, :-1]
    counts: IndexArray = (indices - np.maximum.accumulate(indices * is_start, axis=1)).sum(axis=1)
    return counts
