"""Standardization of numeric columns, and the decision whether to apply it."""

import enum
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from .._types import Array, FloatArray, IndexArray
from .column_statistics import MIN_INDICATOR_DEVIATION, ColumnStatistics
from .rounding import FLOAT32_TOLERANCE, FLOAT64_TOLERANCE
from .rows import get_projection_direction
from .tables import Schema

type Scale = bool | Literal["auto"]
type Scaling = ScalingPolicy | ColumnScaler | RepeatedScaling

# Different categories are at distance 1, which corresponds to this many standard deviations.
CATEGORY_DISTANCE_IN_DEVIATIONS = 2.0
# Beyond this magnitude, standardized values grow logarithmically. Otherwise sentinels in several
# columns, which most pairs of rows then have, would set the bandwidth.
LINEAR_LIMIT = 6.0
# Standardized values are clipped to these magnitudes, with and without that compression.
COMPRESSED_CLIP_LIMIT, CLIP_LIMIT = 1e12, 1e6
MAX_COMPRESSED_VALUE = LINEAR_LIMIT + math.log1p(COMPRESSED_CLIP_LIMIT)

# An array has mixed units if its largest columns hold this fraction of the variance. They are a
# tenth of the columns, or up to `MIN_LARGE_COLUMN_COUNT` if that leaves another.
DOMINANT_FRACTION, MIN_LARGE_COLUMN_COUNT = 0.99, 3
# It also has if it is as narrow as a typical table, and two variances have this ratio.
MAX_NARROW_COLUMN_COUNT, MAX_VARIANCE_RATIO = 30, 1e4
# The screen estimates variances from about this many rows, so its limits are wider by the margin.
SCREENED_ROW_COUNT, SCREEN_MARGIN = 64, 3.0
# A repeated column has at most this many values, or this many per distinct row.
MAX_REPEATED_VALUES, MAX_VALUES_PER_ROW = 1 << 20, 16
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class ScalingPolicy(enum.Enum):
    """Which data is standardized."""

    NEVER = enum.auto()
    TABLES = enum.auto()
    MIXED_UNITS = enum.auto()  # tables, and arrays for which `has_mixed_units` is true
    ALWAYS = enum.auto()


class RepeatedScaling(NamedTuple):
    """The scaling of data in which pooled row i is repeated counts[i] times."""

    policy: ScalingPolicy
    counts: IndexArray


@dataclass(frozen=True, eq=False)
class ColumnScaler:
    """A fitted, monotonic map from each numeric column to standardized units."""

    statistics: ColumnStatistics
    has_categories: bool = False
    compresses_tails: bool = True
    schema: Schema | None = None  # of the table that it was fitted to

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, ColumnScaler)
            and np.array_equal(self.statistics, other.statistics)
            and self.schema == other.schema
        )

    def __hash__(self) -> int:
        return hash(tuple(self.statistics.standard_deviations.tolist()))

    @property
    def deviations_per_unit(self) -> float:
        return CATEGORY_DISTANCE_IN_DEVIATIONS if self.has_categories else 1.0

    @property
    def linear_limit(self) -> float:
        """The standardized magnitude up to which the map is affine."""
        return LINEAR_LIMIT if self.compresses_tails else CLIP_LIMIT

    @functools.cached_property
    def constant_indices(self) -> IndexArray:
        return np.flatnonzero(self.statistics.standard_deviations == 0)

    @functools.cached_property
    def divisors(self) -> FloatArray:
        deviations = self.statistics.standard_deviations
        return np.where(deviations > 0, deviations * self.deviations_per_unit, 1.0)

    def scale_values(self, source: Array, *, uses_float32: bool) -> FloatArray:
        """Returns the standardized values. `uses_float32` says that some had that precision."""
        values: FloatArray = source.astype(np.float64, order="C")
        with np.errstate(over="ignore"):
            values -= self.statistics.means
            values /= self.divisors
        if len(indices := self.constant_indices):
            # A constant column has no scale, so it becomes a signed indicator of any change.
            differences = values[:, indices]
            tolerances = self.compute_constant_tolerances(uses_float32)
            indicators = np.sign(differences) * (np.abs(differences) > tolerances)
            values[:, indices] = indicators / MIN_INDICATOR_DEVIATION / self.deviations_per_unit
        if not self.compresses_tails:
            values.clip(-CLIP_LIMIT, CLIP_LIMIT, out=values)
        elif (tail_mask := np.abs(values) > LINEAR_LIMIT).any():
            tails = values[tail_mask]
            excess = np.minimum(np.abs(tails) - LINEAR_LIMIT, COMPRESSED_CLIP_LIMIT)
            values[tail_mask] = np.copysign(LINEAR_LIMIT + np.log1p(excess), tails)
        return values

    def restore_values(self, scaled: Array) -> FloatArray:
        """Inverts `scale_values`, except for clipped values and changes of a constant column."""
        values: FloatArray = scaled.astype(np.float64)
        if self.compresses_tails:
            tail_mask = np.abs(values) > LINEAR_LIMIT
            tails = values[tail_mask]
            magnitudes = LINEAR_LIMIT + np.expm1(np.abs(tails) - LINEAR_LIMIT)
            values[tail_mask] = np.copysign(magnitudes, tails)
        return values * self.divisors + self.statistics.means

    def compute_constant_tolerances(self, uses_float32: bool) -> FloatArray:
        """Returns the largest change of each constant column that is attributed to rounding."""
        constants = self.statistics.means[self.constant_indices]
        integer_tolerance = FLOAT32_TOLERANCE if uses_float32 else FLOAT64_TOLERANCE
        # A non-integer constant may have been rounded to float32 before it was passed.
        return np.where(constants % 1 == 0, integer_tolerance, FLOAT32_TOLERANCE) * abs(constants)


def fit_scaler(
    arrays: Sequence[Array], scaling: Scaling, schema: Schema | None = None
) -> ColumnScaler | None:
    """Returns the scaler for the numeric columns, or None if they keep their units.

    It depends only on the multiset of pooled rows, so a permutation test stays exact.
    """
    if isinstance(scaling, ColumnScaler):
        return scaling
    column_count, counts = arrays[0].shape[1], None
    if isinstance(scaling, RepeatedScaling):
        scaling, counts = scaling
    if scaling is ScalingPolicy.NEVER or not column_count:
        return None
    is_optional = scaling is not ScalingPolicy.ALWAYS
    if schema is not None:
        if is_optional and len(schema.kinds) == 1:  # the bandwidth absorbs a single column's unit
            return None
        statistics = _estimate_statistics(arrays, counts, schema.list_vector_slices())
        return ColumnScaler(statistics, "category" in schema.kinds.values(), schema=schema)
    if is_optional and (
        scaling is ScalingPolicy.TABLES
        or column_count == 1
        or (counts is None and not _may_have_mixed_units(arrays))
    ):
        return None
    statistics = _estimate_statistics(arrays, counts)
    if is_optional and not has_mixed_units(statistics.standard_deviations):
        return None
    return ColumnScaler(statistics)


def _estimate_statistics(
    arrays: Sequence[Array], counts: IndexArray | None, vector_slices: Sequence[slice] = ()
) -> ColumnStatistics:
    """With `counts`, repeats one column at a time, thinned to evenly spaced ranks if it is long."""
    if counts is None:
        return ColumnStatistics.from_values(arrays, vector_slices)
    value_count = min(int(counts.sum()), max(MAX_REPEATED_VALUES, MAX_VALUES_PER_ROW * len(counts)))
    summaries = np.empty((3, arrays[0].shape[1]))
    for index in range(summaries.shape[1]):
        column = np.concatenate([array[:, index] for array in arrays])
        order = np.argsort(column)
        edges = np.rint(np.cumsum(counts[order]) * (value_count / counts.sum())).astype(np.int64)
        repeated = np.repeat(column[order], np.diff(edges, prepend=0))
        summaries[:, index] = np.ravel(ColumnStatistics.from_values([repeated[:, None]]))
    for components in vector_slices:
        summaries[1, components] = math.hypot(*summaries[1, components])
    return ColumnStatistics(*summaries)


def has_mixed_units(deviations: FloatArray, margin: float = 1.0) -> bool:
    """Whether a few non-constant columns hold nearly all the variance.

    A `margin` above 1 widens the limits by that factor.
    """
    ascending = sorted(filter(None, deviations.tolist()))
    if (count := len(ascending)) < 2 or ascending[-1] < 3 * ascending[0]:  # no limit is that low
        return False
    variances = [(deviation / ascending[-1]) ** 2 for deviation in ascending]
    if count <= MAX_NARROW_COLUMN_COUNT and variances[0] * MAX_VARIANCE_RATIO <= margin**2:
        return True
    large_count = max(math.ceil(count / 10), min(MIN_LARGE_COLUMN_COUNT, count - 1))
    return sum(variances[:-large_count]) <= margin * (1 - DOMINANT_FRACTION) * sum(variances)


def _may_have_mixed_units(arrays: Sequence[Array]) -> bool:
    """A cheap screen on the ranges of a few rows, which avoids sorting every column."""
    rows = _select_rows_by_hash(arrays)
    if rows is None:
        return True
    rows.sort(axis=0)
    rows *= 0.5  # so that the ranges cannot overflow
    tail_count = len(rows) // 8
    ranges = rows[-1 - tail_count] - rows[tail_count]
    if np.count_nonzero(ranges) < len(ranges):
        # A sparse column shows its unit only in its extremes, and a rare flag not even there.
        ranges = np.where(ranges > 0, ranges, (rows[-1] - rows[0]) / 2)
        if np.count_nonzero(ranges) <= MAX_NARROW_COLUMN_COUNT:
            return True
    return has_mixed_units(ranges, SCREEN_MARGIN)


def _select_rows_by_hash(arrays: Sequence[Array]) -> FloatArray | None:
    """Returns about `SCREENED_ROW_COUNT` rows, chosen by value and never by index.

    Returns None if too few rows are distinct for that.
    """
    row_count = sum(map(len, arrays))
    if row_count <= 2 * SCREENED_ROW_COUNT:
        return np.concatenate(arrays, dtype=np.float64)
    threshold = np.uint64(2**64 - 2**64 * SCREENED_ROW_COUNT // row_count)
    for compute_keys in (_get_first_column, _project_rows):
        selections, selected_count = [], 0
        for array in arrays:
            hashes = compute_keys(array).view(np.uint64) * _HASH_MULTIPLIER
            (indices,) = (hashes >= threshold).nonzero()
            selected_count += len(indices)
            if selected_count > 2 * SCREENED_ROW_COUNT:
                break
            selections.append(array[indices])
        if SCREENED_ROW_COUNT // 2 <= selected_count <= 2 * SCREENED_ROW_COUNT:
            return np.concatenate(selections, dtype=np.float64)
    return None


def _get_first_column(array: Array) -> FloatArray:
    return array[:, 0].astype(np.float64, copy=False)


def _project_rows(array: Array) -> FloatArray:
    with np.errstate(all="ignore"):
        keys = np.einsum("ij,j->i", array, get_projection_direction(array.shape[1]))
        # The last bits of a sum depend on the array's memory layout.
        rounded_keys: FloatArray = keys.astype(np.float32).astype(np.float64)
    return rounded_keys
