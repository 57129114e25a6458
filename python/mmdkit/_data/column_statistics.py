"""The outlier-resistant location and scale with which numeric columns are standardized."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .._types import Array, FloatArray, IndexArray
from .rounding import get_rounding_tolerance, is_rounding_difference

# The standard deviation of an indicator with frequency 5%. Rarer indicators use it as well.
MIN_INDICATOR_DEVIATION = 0.22
# A column has no outliers if it lies within this many interquartile ranges of its quartiles.
FENCE_FACTOR = 3.0
# Values beyond a gap across which the distance from the median grows by this factor are sentinels.
GAP_FACTOR = 3.0
MAX_SENTINEL_FRACTION = 0.25  # on each side
WINSORIZED_FRACTION = 0.05  # on each side
CHUNK_VALUE_COUNT = 1 << 19


class ColumnStatistics(NamedTuple):
    """One value per numeric column."""

    means: FloatArray
    standard_deviations: FloatArray  # 0 for a constant column
    missing_fractions: FloatArray

    @classmethod
    def from_values(
        cls, arrays: Sequence[Array], vector_slices: Iterable[slice] = ()
    ) -> ColumnStatistics:
        """Estimates the statistics from the pooled rows of `arrays`, regardless of their order.

        The columns in each of `vector_slices` share the deviation that gives them a total
        variance of 1.
        """
        column_count = arrays[0].shape[1]
        summaries = np.empty((3, column_count))
        step = max(1, CHUNK_VALUE_COUNT // max(sum(map(len, arrays)), 1))
        for start in range(0, column_count, step):
            chunk = slice(start, start + step)
            columns = np.concatenate([array[:, chunk] for array in arrays]).T.copy()
            columns.sort()
            summaries[:, chunk] = _summarize_columns(columns)
        for components in vector_slices:
            summaries[1, components] = math.hypot(*summaries[1, components])
        return cls(*summaries)

    @classmethod
    def create_identity(cls, column_count: int) -> ColumnStatistics:
        """Returns the statistics of complete columns that are already standardized."""
        return cls(np.zeros(column_count), np.ones(column_count), np.zeros(column_count))


def _summarize_columns(sorted_columns: Array) -> FloatArray:
    """Returns [statistic, column] values. Only irregular columns are handled one at a time."""
    values, count = sorted_columns.astype(np.float64, copy=False), sorted_columns.shape[1]
    tolerance = get_rounding_tolerance(sorted_columns.dtype)
    minimum, lower, upper, maximum = values[:, [0, count // 4, -1 - count // 4, -1]].T
    with np.errstate(all="ignore"):
        margin, magnitude = FENCE_FACTOR * (upper - lower), np.maximum(-minimum, maximum)
        is_regular = (lower - minimum <= margin) & (maximum - upper <= margin)
        is_regular &= (upper - lower > tolerance * magnitude) & (np.abs(np.log(magnitude)) < 230)
        summaries = np.array([values.mean(axis=1), values.std(axis=1), np.zeros(len(values))])
    for index in np.flatnonzero(~is_regular):
        summaries[:, index] = _summarize_irregular_column(values[index], tolerance)
    return summaries


def _summarize_irregular_column(column: FloatArray, tolerance: float) -> tuple[float, float, float]:
    """Returns the mean, the standard deviation and the missing fraction of a sorted column.

    Sentinels and infinite values are excluded, and heavy tails are winsorized.
    """
    missing_fraction = 1 - int(np.searchsorted(column, math.nan)) / len(column)
    values = column[np.isfinite(column)]
    if not len(values):
        return 0.0, 0.0, missing_fraction
    median = float(values[len(values) // 2])
    if is_rounding_difference(values[0], values[-1], tolerance):
        return median, 0.0, missing_fraction
    offsets = values / 2 - median / 2  # halved, so that they cannot overflow
    step = _estimate_typical_offset(offsets, min(tolerance * abs(median), np.ptp(offsets)) / 4)
    offsets = offsets[_find_inlier_range(offsets, step)]
    tail_count = int(WINSORIZED_FRACTION * len(offsets))
    low, high = float(offsets[tail_count]), float(offsets[-1 - tail_count])
    width = min(max(high - low, 4 * step), 1e307)
    offsets = offsets.clip(low - width, high + width) / width
    deviation = max(float(offsets.std()) * width, MIN_INDICATOR_DEVIATION * step)
    return median + 2 * float(offsets.mean()) * width, 2 * deviation, missing_fraction


def _estimate_typical_offset(offsets: FloatArray, rounding: float) -> float:
    """Returns a median magnitude of the nonzero offsets, which a flag or sparse column also has.

    Sentinels may be most of those offsets or most of the distinct ones, but rarely both.
    """
    magnitudes = np.sort(np.abs(offsets))
    magnitudes = magnitudes[magnitudes >= max(rounding, math.ulp(0))]
    if not len(magnitudes):  # the offsets are subnormal
        return math.ulp(0)
    distinct = magnitudes[np.append(True, magnitudes[1:] != magnitudes[:-1])]
    return float(min(magnitudes[(len(magnitudes) - 1) // 2], distinct[(len(distinct) - 1) // 2]))


def _find_inlier_range(offsets: FloatArray, step: float) -> slice:
    """Returns the sorted offsets up to the first wide gap in each tail."""
    tail_count, sentinel_counts = int(MAX_SENTINEL_FRACTION * len(offsets)), []
    for tail in (-offsets[tail_count::-1], offsets[-1 - tail_count :]):
        gap_indices: IndexArray = np.flatnonzero(
            tail[1:] / GAP_FACTOR > np.maximum(tail[:-1], 2 * step)
        )
        sentinel_counts.append(tail_count - int(gap_indices[0]) if len(gap_indices) else 0)
    return slice(sentinel_counts[0], len(offsets) - sentinel_counts[1])
