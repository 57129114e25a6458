"""Category codes for the statistics and tests, which see all of their samples at once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from .._types import Array, IndexArray
from ..exceptions import DataError
from .arrays import compute_missing_mask, raise_missing_value_error
from .tables import CategoricalColumn, Table


def encode_categorical_arrays(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Returns arrays of integer codes that are equal exactly where the values are equal."""
    columns = []
    for name, array in arrays.items():
        if (missing_mask := compute_missing_mask(array)).any():
            raise_missing_value_error(name, *np.argwhere(missing_mask)[0].tolist())
        # Dates with different units compare equal only as NumPy scalars.
        values = list(array.flat) if array.dtype.kind in "mM" else array.ravel().tolist()
        try:
            columns.append(CategoricalColumn.from_values(values))
        except TypeError as error:
            raise DataError(
                f"{name} contains a value that cannot be a category: {error}", argument=name
            ) from None
    codes = CategoricalColumn.concatenate_rows(columns).codes
    offsets = np.cumsum([array.size for array in arrays.values()])[:-1]
    return {
        name: array_codes.reshape(arrays[name].shape)
        for name, array_codes in zip(arrays, np.split(codes, offsets), strict=True)
    }


def sort_table_categories(table: Table, row_counts: IndexArray | None = None) -> Table:
    """Returns a table without missing values with its categories in canonical order.

    With `row_counts`, the order is that of the table in which the rows are repeated.
    """
    columns = _sort_categories(
        list(table.categorical_columns.values()), table.numeric_values, row_counts
    )
    return replace(
        table, categorical_columns=dict(zip(table.categorical_columns, columns, strict=True))
    )


def _sort_categories(
    columns: Sequence[CategoricalColumn], numeric_values: Array, row_counts: IndexArray | None
) -> list[CategoricalColumn]:
    """Orders categories by descending frequency, and then by a key of their rows' other values.

    Kernels only compare codes for equality, but the median heuristic selects rows by value. That
    selection must depend neither on the names of the categories nor on the order of the rows.
    """
    counts = [np.bincount(codes, row_counts, len(categories)) for codes, categories in columns]
    with np.errstate(over="ignore", invalid="ignore"):
        row_keys = numeric_values.sum(axis=1, dtype=np.float64)
    for index, column in enumerate(columns):
        # Irrational weights make it unlikely that different rows have the same key.
        row_keys += counts[index][column.codes] * math.sqrt(index + math.pi)
    sorted_columns = []
    for (codes, categories), category_counts in zip(columns, counts, strict=True):
        max_keys = np.full(len(categories), -np.inf)
        np.fmax.at(max_keys, codes, row_keys)
        order = np.lexsort((max_keys, -category_counts))
        sorted_categories = [categories[code] for code in order.tolist()]
        sorted_columns.append(CategoricalColumn(np.argsort(order)[codes], sorted_categories))
    return sorted_columns
