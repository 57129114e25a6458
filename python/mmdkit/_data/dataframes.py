"""Conversion of pandas, Polars and Arrow data to a `Table`, through narwhals."""

import dataclasses
import datetime
import itertools
import numbers
import sys
from collections.abc import Container, Iterable
from typing import Any, NamedTuple
lazy import decimal

import numpy as np
lazy import narwhals.stable.v2 as nw

from .._messages import format_names
from .._types import Array, Data
from ..exceptions import DataError
from .arrays import (
    EXACT_INTEGER_LIMIT,
    NUMERIC_DTYPE_KINDS,
    compute_missing_mask,
    convert_to_matrix,
    is_missing_object,
)
from .tables import MISSING_CODE, CategoricalColumn, Column, ColumnKind, ColumnName, Schema, Table

# The predicates of narwhals omit several of these types, and would import it for every list.
_TABLE_TYPE_NAMES = frozendict(
    pandas=("DataFrame", "Series", "Index", "Categorical"),
    polars=("DataFrame", "LazyFrame", "Series"),
    pyarrow=("Table", "RecordBatch", "ChunkedArray", "Array"),
    narwhals=("DataFrame", "LazyFrame", "Series"),
)
_DAY = np.timedelta64(1, "D")
_EPOCH = datetime.datetime(1970, 1, 1)


class DeclaredCategories(NamedTuple):
    """The columns that another table holds as categories, which may therefore mix types."""

    names: Container[ColumnName] = ()
    indices: Container[int] = ()
    is_named: bool = False

    @classmethod
    def from_schema(cls, schema: Schema) -> DeclaredCategories:
        columns = {
            name: index
            for index, (name, kind) in enumerate(schema.kinds.items())
            if kind == "category"
        }
        return cls(columns, set(columns.values()), schema.is_named)

    def has_column(self, name: ColumnName | None, index: int) -> bool:
        return name in self.names if self.is_named and name is not None else index in self.indices


NO_DECLARED_CATEGORIES = DeclaredCategories()


class _ColumnLocation(NamedTuple):
    """Identifies a column in errors. `column` is None if the argument is a series."""

    argument: str
    column: ColumnName | None = None
    allows_mixed_types: bool = False

    def create_error(self, predicate: str) -> DataError:
        prefix = "" if self.column is None else f"column {self.column!r} of "
        return DataError(
            f"{prefix}{self.argument} {predicate}", argument=self.argument, column=self.column
        )


MIN_SHARED_LABEL_FRACTION = 0.9


def is_table(data: object) -> bool:
    if type(data) is np.ndarray:
        return False
    return isinstance(data, Table) or any(
        isinstance(data, getattr(sys.modules[library], type_name, ()))
        for library, type_names in _TABLE_TYPE_NAMES.items()
        if library in sys.modules
        for type_name in type_names
    )


def check_same_index(x: Data, x_name: str, y: Data, y_name: str) -> None:
    """Rejects pandas objects whose rows pair differently by index label and by position."""
    pandas = sys.modules.get("pandas")
    if not pandas or not all(isinstance(data, pandas.DataFrame | pandas.Series) for data in (x, y)):
        return
    if len(x) != len(y) or x.index.nlevels != y.index.nlevels or x.index.equals(y.index):
        return
    # A lag also leaves a few labels unshared, but keeps the order of the others.
    x_shared, y_shared = x.index[x.index.isin(y.index)], y.index[y.index.isin(x.index)]
    if min(len(x_shared), len(y_shared)) >= MIN_SHARED_LABEL_FRACTION * len(x) and not (
        x_shared.equals(y_shared)
    ):
        x_labels, y_labels = (f"{format_names(data.index[:3].tolist())}, ..." for data in (x, y))
        raise DataError(
            f"{x_name}.index ({x_labels}) and {y_name}.index ({y_labels}) share labels in "
            f"different orders; pass {y_name}.loc[{x_name}.index] to pair rows by label, or "
            f"{y_name}.set_axis({x_name}.index) to pair them by position",
            argument=y_name,
        )


def convert_to_narwhals(data: Data, name: str) -> Any:
    """Returns the argument `name` as an eager narwhals data frame, or as a series."""
    try:
        frame = nw.from_native(_convert_to_supported_type(data), allow_series=True)
    except nw.exceptions.DuplicateError as error:
        raise DataError(
            f"{name} has duplicate column names: {' '.join(str(error).split())}", argument=name
        ) from None
    return frame.collect() if isinstance(frame, nw.LazyFrame) else frame


def list_column_names(keys: Iterable[object]) -> list[ColumnName]:
    return [key if type(key) is int else str(key) for key in keys]


def read_table(
    data: Data,
    name: str,
    *,
    integers_as_categories: bool = False,
    declared: DeclaredCategories = NO_DECLARED_CATEGORIES,
) -> Table:
    """Converts the argument `name`, for which `is_table` is true.

    `integers_as_categories` keeps integers distinct that float64 might round to one value.
    """
    if isinstance(data, Table):
        return data
    frame = convert_to_narwhals(data, name)
    if isinstance(frame, nw.Series):
        return _build_table({0: frame}, name, integers_as_categories, declared, is_named=False)
    schema = frame.schema
    column_names = list_column_names(schema)
    if not column_names:
        raise DataError(f"{name} has no columns", argument=name)
    if all(dtype.is_float() for dtype in schema.values()):  # one conversion, often without a copy
        values = frame.to_numpy()
        if values.dtype.kind == "f":
            return Table(dict.fromkeys(column_names, "number"), values, {})
    series_by_name = dict(zip(column_names, frame.iter_columns(), strict=True))
    return _build_table(series_by_name, name, integers_as_categories, declared, is_named=True)


def _build_table(
    series_by_name: dict[ColumnName, Any],
    name: str,
    integers_as_categories: bool,
    declared: DeclaredCategories,
    is_named: bool,
) -> Table:
    columns = {}
    for index, (key, series) in enumerate(series_by_name.items()):
        column_name = key if is_named else None
        location = _ColumnLocation(name, column_name, declared.has_column(column_name, index))
        columns[key] = _read_series(series, location, integers_as_categories)
    table = Table.from_columns(columns, is_named)
    may_be_rounded = (np.abs(table.numeric_values) >= np.float64(EXACT_INTEGER_LIMIT)).any(axis=0)
    exact_integers, numeric_names = {}, table.get_numeric_names()
    for index in np.flatnonzero(may_be_rounded).tolist():
        if (column_name := numeric_names[index]) in table.vector_sizes:
            continue
        values = np.array(series_by_name[column_name].to_list(), dtype=object)
        present_values = values[~np.isnan(table.numeric_values[:, index])]
        if all(isinstance(value, int) for value in present_values):
            exact_integers[column_name] = values
    return dataclasses.replace(table, exact_integers=exact_integers)


def convert_array_to_table(
    array: Array,
    name: str,
    *,
    integers_as_categories: bool = False,
    declared: DeclaredCategories = NO_DECLARED_CATEGORIES,
) -> Table:
    """Converts a 2-D array to a table whose columns match those of other tables by index."""
    indices, dtype_kind = range(array.shape[1]), array.dtype.kind
    if dtype_kind == "f" or (dtype_kind in NUMERIC_DTYPE_KINDS and not integers_as_categories):
        return Table(dict.fromkeys(indices, "number"), array, {}, is_named=False)
    columns: dict[ColumnName, tuple[ColumnKind, Column]] = {}
    for index in indices:
        if dtype_kind in "mM":
            columns[index] = _read_temporal_values(array[:, index])
        else:
            location = _ColumnLocation(name, index, declared.has_column(None, index))
            columns[index] = _read_objects(array[:, index].tolist(), location, dtype_kind in "iub")
    return Table.from_columns(columns, is_named=False)


def _convert_to_supported_type(data: Data) -> Data:
    """Wraps the Arrow and pandas containers that narwhals does not accept."""
    pyarrow, pandas = sys.modules.get("pyarrow"), sys.modules.get("pandas")
    if pyarrow and isinstance(data, pyarrow.RecordBatch):
        return pyarrow.Table.from_batches([data])
    if pyarrow and isinstance(data, pyarrow.Array):
        return pyarrow.chunked_array([data])
    if pandas and isinstance(data, pandas.Index | pandas.Categorical):
        return pandas.Series(data)
    return data


def _read_series(
    series: Any, location: _ColumnLocation, integers_as_categories: bool
) -> tuple[ColumnKind, Column]:
    dtype = series.dtype
    if dtype == nw.Struct:
        raise location.create_error("contains records; split it into columns or drop it")
    if dtype.is_nested():
        # Polars converts fixed-size arrays to one matrix; the others give an array per row.
        values = series.to_numpy()
        if values.dtype.kind == "O":
            return _read_vectors(values.tolist(), location)
        return _build_vector_column(values, location)
    is_numpy_integer = dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)
    if dtype.is_float() or (is_numpy_integer and not integers_as_categories):
        values = series.to_numpy()
        if values.dtype.kind in "fiu":
            return "number", values if values.dtype.kind == "f" else values.astype(np.float64)
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        if getattr(dtype, "time_zone", None):
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        if (values := series.to_numpy()).dtype.kind in "mM":
            return _read_temporal_values(values)
    is_categorical = dtype in (nw.Categorical, nw.Enum, nw.Boolean) or (
        dtype.is_integer() and integers_as_categories
    )
    return _read_objects(series.to_list(), location, is_categorical)


def _read_objects(
    values: list[Any], location: _ColumnLocation, is_categorical: bool
) -> tuple[ColumnKind, Column]:
    """Infers the column's kind from the types of `values`, unless `is_categorical`."""
    if not is_categorical and _is_vector(next(filter(_is_present, values), None)):
        return _read_vectors(values, location)
    try:
        column = CategoricalColumn.from_values(values)
    except TypeError as error:
        raise location.create_error(
            f"contains a value that cannot be a category: {error}"
        ) from None
    categories = [
        _convert_numpy_scalar(category) if isinstance(category, np.generic) else category
        for category in column.categories
    ]
    present_mask = ~compute_missing_mask(np.fromiter(categories, object, len(categories)))
    column = CategoricalColumn(
        column.map_codes(np.where(present_mask, np.cumsum(present_mask) - 1, MISSING_CODE)),
        list(itertools.compress(categories, present_mask)),
    )
    kind = "category" if is_categorical else _infer_column_kind(column.categories, location)
    if kind == "category":
        return kind, column
    return kind, np.array([*map(_convert_to_float, column.categories), np.nan])[column.codes]


def _is_vector(value: object) -> bool:
    """A tuple is hashable, and therefore a category."""
    return isinstance(value, list) or getattr(value, "ndim", 0) > 0


def _is_present(value: object) -> bool:
    return _is_vector(value) or not is_missing_object(value)


def _read_vectors(values: list[Any], location: _ColumnLocation) -> tuple[ColumnKind, Column]:
    """Reads one list or array per row. All components of a missing vector are NaN."""
    present_mask = np.fromiter(map(_is_present, values), bool, len(values))
    if not present_mask.any():
        return "category", CategoricalColumn.from_values([None] * len(values))
    kind, vectors = _build_vector_column(list(itertools.compress(values, present_mask)), location)
    if present_mask.all():
        return kind, vectors
    matrix = np.full((len(values), vectors.shape[1]), np.nan, vectors.dtype)
    matrix[present_mask] = vectors
    return kind, matrix


def _build_vector_column(rows: Data, location: _ColumnLocation) -> tuple[ColumnKind, Array]:
    try:
        matrix = convert_to_matrix(rows, location.argument, allow_categories=False)
    except DataError:
        raise location.create_error(
            "contains lists that are not numeric vectors of one length; pad them, convert them to "
            "tuples to compare them as categories, or drop the column"
        ) from None
    return "vector", matrix if matrix.dtype.kind == "f" else matrix.astype(np.float64)


def _convert_numpy_scalar(value: np.generic[Any]) -> Any:
    dtype_kind = value.dtype.kind
    # item() returns an int for a time unit finer than Python's microseconds.
    return (value.astype(f"{dtype_kind}8[us]") if dtype_kind in "mM" else value).item()


def convert_to_days(values: Array) -> Array:
    """Converts datetime64 or timedelta64 values to float64 days.

    The integer and fractional parts are converted separately, so the time unit has no effect.
    """
    floored = values.astype(f"{values.dtype.kind}8[D]")
    days: Array = floored.astype(np.int64) + (values - floored) / _DAY
    return days


def _read_temporal_values(values: Array) -> tuple[ColumnKind, Column]:
    return ("date" if values.dtype.kind == "M" else "duration"), convert_to_days(values)


def _infer_column_kind(values: list[Any], location: _ColumnLocation) -> ColumnKind:
    examples_by_type = {type(value): value for value in values}
    examples_by_kind = {
        _infer_value_kind(example, location): example for example in examples_by_type.values()
    }
    if len(examples_by_kind) > 1:
        if location.allows_mixed_types:
            return "category"
        first, second, *_ = examples_by_kind.values()
        raise location.create_error(
            f"mixes values such as {first!r:.40} and {second!r:.40}; convert it to numbers or to "
            "categories"
        )
    return next(iter(examples_by_kind), "category")


def _infer_value_kind(value: object, location: _ColumnLocation) -> ColumnKind:
    if isinstance(value, complex):
        raise location.create_error("is complex; pass its real and imaginary parts as columns")
    if isinstance(value, datetime.date):
        return "date"
    if isinstance(value, datetime.timedelta | datetime.time):
        return "duration"
    is_number = isinstance(value, numbers.Real | decimal.Decimal) and not isinstance(value, bool)
    return "number" if is_number else "category"


def _convert_to_float(value: Any) -> float:
    """Converts a number, or a date, time or duration as a number of days."""
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(_EPOCH, value)
    if isinstance(value, datetime.datetime):
        value = value.replace(tzinfo=None) - (value.utcoffset() or datetime.timedelta()) - _EPOCH
    elif isinstance(value, datetime.date):
        value = value - _EPOCH.date()
    if isinstance(value, datetime.timedelta):
        return value.days + (value - datetime.timedelta(value.days)) / datetime.timedelta(1)
    return float(value)
