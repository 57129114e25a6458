"""Validation of the per-row arguments of a study design: identifiers, contexts and weights.

Each function takes one argument per sample, keyed by its name in messages, and returns the values
of the pooled rows.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from .._messages import Option
from .._types import BoolArray, Data, FloatArray, IndexArray
from ..exceptions import ColumnMismatchError, DataError, MissingValueError, SampleSizeError
from .arrays import convert_to_matrix
from .dataframes import convert_array_to_table, is_table, read_table
from .tables import MISSING_CODE, CategoricalColumn, Column, Table, find_missing_values

type WeightType = Literal["frequency", "importance"]

WEIGHT_TYPES = ("frequency", "importance")
# A floating-point context is categorical if it has this few values, or this many rows per value.
MAX_FLOAT_CATEGORIES, MIN_ROWS_PER_FLOAT_CATEGORY = 10, 20


class Identifiers(NamedTuple):
    codes: IndexArray  # equal where the rows' values are; `MISSING_CODE` where one is missing
    is_continuous: bool  # whether, as a context, the values are measurements and not categories


def encode_identifiers(
    arguments: Mapping[str, Data],
    row_counts: Sequence[int],
    omit_missing: bool,
    *,
    is_context: bool = False,
) -> Identifiers:
    """Encodes groups or contexts. Several columns are one identifier.

    With `is_context`, the codes of continuous values only mark the missing ones.
    """
    values = list(arguments.values())
    if all(type(v) is np.ndarray and v.ndim == 1 and v.dtype == np.int64 for v in values):
        _check_lengths(arguments, row_counts)
        return Identifiers(renumber_codes(np.concatenate(values)), False)
    tables = {name: read_as_table(data, name, True) for name, data in arguments.items()}
    _check_lengths(tables, row_counts)
    if not omit_missing:
        for name, table in tables.items():
            _check_complete(table.find_incomplete_rows(), name)
    missing_mask = np.concatenate([table.find_incomplete_rows() for table in tables.values()])
    by_sample = [[column for _, column in t.get_columns().values()] for t in _match_columns(tables)]
    codes, is_continuous = np.zeros(len(missing_mask), dtype=np.int64), False
    max_count = max(MAX_FLOAT_CATEGORIES, len(codes) / MIN_ROWS_PER_FLOAT_CATEGORY)
    for columns in zip(*by_sample, strict=True):
        _check_same_type(columns, list(arguments))
        column_codes = _encode_column(columns)
        has_floats = not all(isinstance(column, CategoricalColumn) for column in columns)
        is_continuous |= has_floats and int(column_codes.max(initial=0)) >= max_count
        if is_continuous and is_context:
            break
        codes = combine_codes(codes, column_codes - MISSING_CODE)
    return Identifiers(np.where(missing_mask, MISSING_CODE, codes), is_continuous)


def validate_weights(
    arguments: Mapping[str, Data | None],
    row_counts: Sequence[int],
    weight_type: WeightType,
    omit_missing: bool,
) -> FloatArray:
    """Returns non-negative weights, with NaN where one is missing. None stands for all ones."""
    weights = []
    for (name, data), row_count in zip(arguments.items(), row_counts, strict=True):
        if data is None:
            weights.append(np.ones(row_count))
            continue
        table = read_as_table(data, name, False)
        _check_lengths({name: table}, [row_count])
        if list(table.kinds.values()) != ["number"]:
            raise DataError(f"{name} must be one number per row", argument=name)
        values = table.numeric_values[:, 0].astype(np.float64)
        if not omit_missing:
            _check_complete(np.isnan(values), name)
        _check_values(values, (values < 0) | np.isinf(values), name, "finite and non-negative")
        if weight_type == "frequency":
            expected = t"integers with {Option('weight_type', 'frequency')}"
            _check_values(values, values % 1 > 0, name, expected)
        if row_count and not (values > 0).any():
            raise DataError(f"{name} must have a positive value", argument=name)
        weights.append(values)
    return np.concatenate(weights)


def renumber_codes(codes: IndexArray) -> IndexArray:
    """Returns consecutive codes from 0, in the same order."""
    if len(codes) and codes.min() >= 0 and codes.max() < 8 * len(codes):  # avoids the sort
        renumbered: IndexArray = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
        return renumbered
    return np.unique(codes, return_inverse=True)[1]


def combine_codes(first: IndexArray, second: IndexArray) -> IndexArray:
    """Returns consecutive codes for the pairs of non-negative codes, ordered by `first`."""
    return renumber_codes(first * (int(second.max(initial=0)) + 1) + second)


def read_as_table(data: Data, name: str, integers_as_categories: bool) -> Table:
    if is_table(data):
        return read_table(data, name, integers_as_categories=integers_as_categories)
    array = convert_to_matrix(data, name, allow_categories=True)
    return convert_array_to_table(array, name, integers_as_categories=integers_as_categories)


def _check_same_type(columns: Sequence[Column], names: Sequence[str]) -> None:
    """Text never equals a number or a date, so the samples would seem to share no value."""
    text_names, other_names = [], []
    for name, column in zip(names, columns, strict=True):
        if isinstance(column, CategoricalColumn) and any(
            isinstance(category, str) for category in column.categories[:1]
        ):
            text_names.append(name)
        elif not find_missing_values(column).all():
            other_names.append(name)
    if text_names and other_names:
        raise ColumnMismatchError(
            f"{text_names[0]} holds text, but {other_names[0]} does not; convert them to one type",
            argument=text_names[0],
        )


def _encode_column(columns: Sequence[Column]) -> IndexArray:
    """Returns the codes of one column's pooled values. Those of missing values are arbitrary."""
    arrays = [column for column in columns if isinstance(column, np.ndarray) and column.ndim == 1]
    if len(arrays) == len(columns):
        # float32's 0.1 must match float64's.
        dtype = min((array.dtype for array in arrays), key=lambda dtype: dtype.itemsize)
        return np.unique(np.concatenate(arrays, dtype=dtype), return_inverse=True)[1]
    return CategoricalColumn.concatenate_rows(list(map(_cast_to_categories, columns))).codes


def _cast_to_categories(column: Column) -> CategoricalColumn:
    if isinstance(column, CategoricalColumn):
        return column
    is_missing = np.isnan(column).any(axis=tuple(range(1, column.ndim)))
    values = column.tolist() if column.ndim == 1 else map(tuple, column.tolist())
    return CategoricalColumn.from_values(
        [None if missing else value for value, missing in zip(values, is_missing, strict=True)]
    )


def _match_columns(tables: Mapping[str, Table]) -> list[Table]:
    """Puts named columns in one order. The name of a single column does not matter."""
    (first_name, first), *others = tables.items()
    matched = [first]
    for name, table in others:
        by_name = first.is_named and table.is_named and len(first.kinds) > 1
        if len(table.kinds) != len(first.kinds) or (by_name and {*table.kinds} != {*first.kinds}):
            raise ColumnMismatchError(
                f"{name} has the columns {list(table.kinds)}, but {first_name} has "
                f"{list(first.kinds)}; pass the same columns",
                argument=name,
            )
        matched.append(table.select_columns(first.kinds) if by_name else table)
    return matched


def _check_lengths(arguments: Mapping[str, Data], row_counts: Sequence[int]) -> None:
    for (name, data), row_count in zip(arguments.items(), row_counts, strict=True):
        if len(data) != row_count:
            raise SampleSizeError(
                f"{name} has {len(data):,} values, but its sample has {row_count:,} rows; pass one "
                "value per row",
                argument=name,
            )


def _check_complete(missing_mask: BoolArray, name: str) -> None:
    if missing_mask.any():
        row = int(missing_mask.argmax())
        raise MissingValueError(
            f"{name} has a missing value at row {row}; fill it, or drop such rows",
            argument=name,
            row=row,
        )


def _check_values(values: FloatArray, invalid_mask: BoolArray, name: str, expected: object) -> None:
    if invalid_mask.any():
        row = int(invalid_mask.argmax())
        raise DataError(
            t"the values of {name} must be {expected}, got {values[row]:g} at row {row}",
            argument=name,
            row=row,
        )
