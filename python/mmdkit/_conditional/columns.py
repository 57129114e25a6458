"""The columns of a variable as ranks and category codes, which no unit or outlier affects."""

from typing import NamedTuple

import numpy as np

from .._backends.protocol import Backend
from .._data.ranks import map_midranks
from .._data.rows import RowSet
from .._types import FloatArray, IndexArray


class Columns(NamedTuple):
    """The columns that are not constant, each indexed [column, row]."""

    values: FloatArray
    quantiles: FloatArray  # (rank - 1/2) / row_count, with ties at their mean rank
    codes: IndexArray  # in order of decreasing frequency

    @property
    def column_count(self) -> int:
        return len(self.values) + len(self.codes)

    @property
    def is_wide(self) -> bool:
        """Whether there are several columns, or more than four categories."""
        return self.column_count > 1 or int(self.codes.max(initial=0)) >= 4

    @property
    def row_count(self) -> int:
        return int(self.values.shape[1])


def read_columns(backend: Backend, rows: RowSet, *, as_categories: bool = False) -> Columns:
    """A numeric column with two values is a category, as is any column with `as_categories`."""
    values, quantiles, codes = [], [], []
    for index, column in enumerate(backend.gather_rows(rows).T.copy()):
        low, high = column.min(), column.max()
        if low == high:
            continue
        is_binary = ((column == low) | (column == high)).all()
        if as_categories or is_binary or index >= rows.numeric_column_count:
            _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
            codes.append(np.argsort(np.argsort(-counts, kind="stable"))[inverse])
        else:
            values.append(column)
            quantiles.append(map_midranks(column, np.positive))
    shape = (-1, rows.row_count)
    return Columns(
        np.reshape(values, shape),
        np.reshape(quantiles, shape),
        np.reshape(codes, shape).astype(np.int64),
    )


def build_indicators(codes: IndexArray, category_count: int) -> FloatArray:
    """Returns the [category, row] indicators of the `category_count` most frequent categories."""
    indicators: FloatArray = (codes == np.arange(category_count)[:, None]).astype(np.float64)
    return indicators


def join_columns(backend: Backend, first: RowSet, second: RowSet) -> RowSet:
    """Returns the columns of both side by side, in as many arrays as `first` has."""
    a, b = backend.gather_rows(first), backend.gather_rows(second)
    a_count, b_count = first.numeric_column_count, second.numeric_column_count
    joined = np.hstack([a[:, :a_count], b[:, :b_count], a[:, a_count:], b[:, b_count:]])
    offsets = np.cumsum([len(array) for array in first.arrays])[:-1]
    return RowSet(
        tuple(np.split(joined, offsets)),
        max(first.max_abs_value, second.max_abs_value),
        first.categorical_column_count + second.categorical_column_count,
    )
