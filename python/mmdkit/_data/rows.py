"""Validated data, in the form that backends read."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._types import Array, BoolArray, FloatArray, IndexArray

if TYPE_CHECKING:
    from .scaling import ColumnScaler
    from .tables import Schema


class ColumnSubset(NamedTuple):
    """The stored columns of sparse data; the others are zero."""

    indices: IndexArray
    total_count: int

    def expand_rows(self, rows: FloatArray) -> FloatArray:
        expanded = np.zeros((len(rows), self.total_count))
        expanded[:, self.indices] = rows
        return expanded


class RowSet(NamedTuple):
    """Finite 2-D arrays with the same columns, concatenated along their rows without a copy."""

    arrays: tuple[Array, ...]
    max_abs_value: float
    # The trailing columns hold category codes; two codes that differ are at distance 1.
    categorical_column_count: int = 0
    row_indices: IndexArray | None = None  # selects and reorders the concatenated rows
    origin: FloatArray | None = None  # subtracted from every row
    schema: Schema | None = None  # None unless the data was a table
    scaler: ColumnScaler | None = None  # None if the columns keep their units
    # For a method that reads segments: the arrays are raw, and this must be applied to each.
    pending_transform: Callable[[Array], Array] | None = None
    column_subset: ColumnSubset | None = None

    @property
    def is_scaled(self) -> bool:
        return self.scaler is not None

    @property
    def row_count(self) -> int:
        return sum(map(len, self.arrays)) if self.row_indices is None else len(self.row_indices)

    @property
    def column_count(self) -> int:
        return int(self.arrays[0].shape[1])

    @property
    def numeric_column_count(self) -> int:
        return self.column_count - self.categorical_column_count

    def select_rows(self, indices: IndexArray) -> RowSet:
        current = self.row_indices
        return self._replace(row_indices=indices if current is None else current[indices])


class PooledSamples(NamedTuple):
    """Two samples: the first `m` rows and the next `n`."""

    rows: RowSet
    m: int
    n: int
    dropped_counts: tuple[int, int] = (0, 0)  # rows of each sample that had a missing value


class PairedSamples(NamedTuple):
    """Two variables observed together."""

    x: RowSet
    y: RowSet
    dropped_count: int = 0
    drop_mask: BoolArray | None = None  # over the caller's rows; None if all were kept unchecked

    @property
    def is_scaled(self) -> bool:
        return self.x.is_scaled or self.y.is_scaled


@functools.lru_cache(maxsize=8)
def get_projection_direction(column_count: int) -> FloatArray:
    """Returns fixed weights in [1, 2) with no simple ratios, so that distinct rows rarely tie."""
    direction: FloatArray = 1 + np.sqrt(np.arange(column_count) + math.pi) * 1e3 % 1
    return direction
