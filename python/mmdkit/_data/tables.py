"""Tables of numeric and categorical columns in NumPy arrays, and alignment of their schemas."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from .._messages import format_names
from .._types import Array, BoolArray, IndexArray
from ..exceptions import ColumnMismatchError
from .arrays import (
    check_integer_range,
    compute_missing_mask,
    raise_infinite_value_error,
    raise_missing_value_error,
)

type ColumnName = str | int
# Dates and durations are stored as numbers of days.
type ColumnKind = Literal["number", "date", "duration", "category", "vector"]
type Column = Array | CategoricalColumn  # the array of a vector column is 2-D

KIND_PLURALS: Mapping[ColumnKind, str] = frozendict(
    {
        "number": "numbers",
        "date": "dates",
        "duration": "durations",
        "category": "categories",
        "vector": "vectors",
    }
)
MISSING_CODE = -1


class CategoricalColumn(NamedTuple):
    """One code per row: an index into `categories`, or `MISSING_CODE`."""

    codes: IndexArray
    categories: list[Hashable]

    @classmethod
    def from_values(cls, values: Sequence[Hashable]) -> CategoricalColumn:
        """Numbers the categories in order of first appearance. None is a missing value."""
        categories = [value for value in dict.fromkeys(values) if value is not None]
        code_map: dict[Hashable, int] = {category: code for code, category in enumerate(categories)}
        code_map[None] = MISSING_CODE
        codes = np.fromiter(map(code_map.__getitem__, values), np.int64, len(values))
        return cls(codes, categories)

    @classmethod
    def concatenate_rows(cls, columns: Sequence[CategoricalColumn]) -> CategoricalColumn:
        """Joins the rows of `columns`, with one code for categories that compare equal."""
        code_map: dict[Hashable, int] = {}
        codes = [
            column.map_codes([code_map.setdefault(key, len(code_map)) for key in column.categories])
            for column in columns
        ]
        return cls(np.concatenate(codes), list(code_map))

    def map_codes(self, new_codes: Iterable[int], missing_code: int = MISSING_CODE) -> IndexArray:
        """Returns each row's code, given one new code per category."""
        codes: IndexArray = np.array([*new_codes, missing_code], dtype=np.int64)[self.codes]
        return codes


class Schema(NamedTuple):
    """The columns of a table."""

    kinds: Mapping[ColumnName, ColumnKind]
    is_named: bool
    vector_sizes: Mapping[ColumnName, int]

    def list_numeric_names(self) -> list[ColumnName]:
        """Returns the source column of each numeric column; a vector has one per component."""
        return [
            name
            for name, kind in self.kinds.items()
            if kind != "category"
            for _ in range(self.vector_sizes.get(name, 1))
        ]

    def list_vector_slices(self) -> list[slice]:
        """Returns the range of numeric columns of each vector."""
        names = self.list_numeric_names() if self.vector_sizes else []
        starts = map(names.index, self.vector_sizes)
        sizes = self.vector_sizes.values()
        return [slice(start, start + size) for start, size in zip(starts, sizes, strict=True)]


@dataclass(frozen=True)
class Table:
    kinds: dict[ColumnName, ColumnKind]
    numeric_values: Array  # the non-categorical columns, in order; NaN where missing
    categorical_columns: dict[ColumnName, CategoricalColumn]
    # False for an array, a series or a file without a header, whose columns match by index.
    is_named: bool = True
    # The original values of the integer columns that float64 may have rounded.
    exact_integers: Mapping[ColumnName, Array] = frozendict()
    # A vector column takes this many consecutive columns of `numeric_values`.
    vector_sizes: Mapping[ColumnName, int] = frozendict()

    @classmethod
    def from_columns(
        cls, columns: Mapping[ColumnName, tuple[ColumnKind, Column]], is_named: bool = True
    ) -> Table:
        numeric_columns, categorical_columns, vector_sizes = [], {}, {}
        for name, (kind, column) in columns.items():
            if isinstance(column, CategoricalColumn):
                categorical_columns[name] = column
            elif kind == "vector":
                numeric_columns.append(column.T)
                vector_sizes[name] = column.shape[1]
            else:
                numeric_columns.append(column[None])
        if numeric_columns:
            numeric_values = np.concatenate(numeric_columns).T
        else:
            numeric_values = np.empty((len(next(iter(categorical_columns.values())).codes), 0))
        kinds = {name: kind for name, (kind, _) in columns.items()}
        return cls(kinds, numeric_values, categorical_columns, is_named, vector_sizes=vector_sizes)

    @classmethod
    def concatenate_rows(cls, tables: Sequence[Table]) -> Table:
        """Joins the rows of tables that have the same schema."""
        first = tables[0]
        numeric_values = np.concatenate([table.numeric_values for table in tables])
        categorical_columns = {
            name: CategoricalColumn.concatenate_rows(
                [table.categorical_columns[name] for table in tables]
            )
            for name in first.categorical_columns
        }
        return replace(
            first,
            numeric_values=numeric_values,
            categorical_columns=categorical_columns,
            exact_integers=frozendict(),
        )

    @property
    def schema(self) -> Schema:
        return Schema(self.kinds, self.is_named, self.vector_sizes)

    def __len__(self) -> int:
        return len(self.numeric_values)

    def get_columns(self) -> dict[ColumnName, tuple[ColumnKind, Column]]:
        columns: dict[ColumnName, tuple[ColumnKind, Column]] = {}
        index = 0
        for name, kind in self.kinds.items():
            if kind == "category":
                columns[name] = kind, self.categorical_columns[name]
                continue
            size = self.vector_sizes.get(name, 1)
            selection = slice(index, index + size) if kind == "vector" else index
            columns[name] = kind, self.numeric_values[:, selection]
            index += size
        return columns

    def get_numeric_names(self) -> list[ColumnName]:
        return self.schema.list_numeric_names()

    def get_categories(self) -> dict[ColumnName, list[Hashable]]:
        return {name: column.categories for name, column in self.categorical_columns.items()}

    def select_columns(self, names: Iterable[ColumnName]) -> Table:
        columns = self.get_columns()
        table = Table.from_columns({name: columns[name] for name in names}, self.is_named)
        integers = {key: value for key, value in self.exact_integers.items() if key in table.kinds}
        return replace(table, exact_integers=integers)

    def rename_columns(self, names: Iterable[ColumnName]) -> Table:
        new_names = dict(zip(self.kinds, names, strict=True))
        return Table(
            {new_names[name]: kind for name, kind in self.kinds.items()},
            self.numeric_values,
            {new_names[name]: column for name, column in self.categorical_columns.items()},
            self.is_named,
            {new_names[name]: values for name, values in self.exact_integers.items()},
            {new_names[name]: size for name, size in self.vector_sizes.items()},
        )

    def select_rows(self, selection: BoolArray | IndexArray) -> Table:
        categorical_columns = {
            name: CategoricalColumn(codes[selection], categories)
            for name, (codes, categories) in self.categorical_columns.items()
        }
        return replace(
            self,
            numeric_values=self.numeric_values[selection],
            categorical_columns=categorical_columns,
            exact_integers={key: value[selection] for key, value in self.exact_integers.items()},
        )

    def find_incomplete_rows(self) -> BoolArray:
        """Returns the mask of the rows that have a missing value."""
        incomplete_mask = np.asarray(np.isnan(self.numeric_values).any(axis=1))
        for column in self.categorical_columns.values():
            incomplete_mask |= find_missing_values(column)
        return incomplete_mask

    def check_no_missing(self, name: str) -> None:
        if (incomplete_mask := self.find_incomplete_rows()).any():
            row = int(incomplete_mask.argmax())
            for column_name, (_, column) in self.get_columns().items():
                if find_missing_values(column)[row]:
                    raise_missing_value_error(name, row, column_name)

    def check_no_infinite(self, name: str, row_mask: BoolArray | None = None) -> None:
        """Checks the rows in `row_mask`, or all rows."""
        infinite_mask = np.isinf(self.numeric_values)
        if row_mask is not None:
            infinite_mask &= row_mask[:, None]
        if infinite_mask.any():
            row, column_index = np.argwhere(infinite_mask)[0].tolist()
            raise_infinite_value_error(name, row, self.get_numeric_names()[column_index])


def find_missing_values(column: Column) -> BoolArray:
    """Returns the mask of the rows in which `column` is missing."""
    if isinstance(column, CategoricalColumn):
        return np.asarray(column.codes == MISSING_CODE)
    missing_mask = compute_missing_mask(column)
    return np.asarray(missing_mask.any(axis=1)) if column.ndim == 2 else missing_mask


def _convert_to_categorical(values: Array) -> CategoricalColumn:
    objects = np.where(compute_missing_mask(values), np.array(None), values)
    return CategoricalColumn.from_values(objects.tolist())


def check_column_count(count: int, name: str, expected_count: int, expected_name: str) -> None:
    if count != expected_count:
        raise ColumnMismatchError(
            f"{expected_name} has {expected_count} columns and {name} has {count}, but they must "
            "have the same columns; rows are observations",
            argument=name,
        )


def match_columns(
    columns: Sequence[ColumnName],
    name: str,
    expected_columns: Sequence[ColumnName],
    expected_name: str,
    by_name: bool,
) -> Sequence[ColumnName]:
    """Returns the column of the argument `name` that corresponds to each of `expected_columns`."""
    if not by_name:
        check_column_count(len(columns), name, len(expected_columns), expected_name)
        return columns
    errors, unmatched_columns = [], []
    for target_name, target_columns, source_name, source_columns in (
        (name, set(columns), expected_name, expected_columns),
        (expected_name, set(expected_columns), name, columns),
    ):
        if absent := [column for column in source_columns if column not in target_columns]:
            noun = "column" if len(absent) == 1 else "columns"
            errors.append(f"{target_name} lacks the {noun} {format_names(absent)} of {source_name}")
            unmatched_columns += absent
    if errors:
        raise ColumnMismatchError(
            f"{', and '.join(errors)}; columns match by name, so select the same ones",
            argument=name,
            column=unmatched_columns[0],
        )
    return expected_columns


def cast_to_schema(
    table: Table,
    name: str,
    expected_kinds: Mapping[ColumnName, ColumnKind],
    expected_name: str,
    is_named: bool,
    vector_sizes: Mapping[ColumnName, int] = frozendict(),
) -> Table:
    """Returns `table` with the column names, order and kinds of `expected_kinds`.

    `expected_name`, `is_named` and `vector_sizes` describe the table that the schema comes from.
    """
    schema = Schema(expected_kinds, is_named, vector_sizes)
    if list(table.kinds.items()) == list(expected_kinds.items()):
        if table.vector_sizes == vector_sizes:
            return table
    elif _has_same_components(table, schema):
        return Table(dict(expected_kinds), table.numeric_values, {}, is_named, {}, vector_sizes)
    source_columns = table.get_columns()
    source_names = match_columns(
        list(source_columns), name, list(expected_kinds), expected_name, is_named and table.is_named
    )
    columns: dict[ColumnName, tuple[ColumnKind, Column]] = {}
    for source, (target, expected_kind) in zip(source_names, expected_kinds.items(), strict=True):
        kind, column = source_columns[source]
        if kind != expected_kind:
            # A column whose values are all missing is compatible with every kind.
            if not find_missing_values(column).all():
                raise ColumnMismatchError(
                    f"column {target!r} contains {KIND_PLURALS[expected_kind]} in {expected_name} "
                    f"and {KIND_PLURALS[kind]} in {name}; convert it to the same type in both",
                    argument=name,
                    column=target,
                )
            shape = (len(table), vector_sizes[target]) if target in vector_sizes else len(table)
            values = np.full(shape, math.nan)
            column = _convert_to_categorical(values) if expected_kind == "category" else values
        elif target in vector_sizes and table.vector_sizes[source] != vector_sizes[target]:
            raise ColumnMismatchError(
                f"column {target!r} contains vectors of length {vector_sizes[target]} in "
                f"{expected_name} and {table.vector_sizes[source]} in {name}; use one length",
                argument=name,
                column=target,
            )
        columns[target] = (expected_kind, column)
    return Table.from_columns(columns, is_named)


def _has_same_components(table: Table, schema: Schema) -> bool:
    """Whether one side has vectors, and the other is an array of all their components."""
    has_vectors = bool(table.vector_sizes), bool(schema.vector_sizes)
    return (
        (has_vectors, schema.is_named) == ((True, False), False)
        or (has_vectors, table.is_named) == ((False, True), False)
    ) and (
        {*table.kinds.values(), *schema.kinds.values()} == {"number", "vector"}
        and table.numeric_values.shape[1] == len(schema.list_numeric_names())
    )


def cast_to_categorical(table: Table, names: Iterable[ColumnName]) -> Table:
    """Returns `table` with the columns in `names` categorical, if they exist and are scalar."""
    cast_names = [
        name for name in names if table.kinds.get(name) not in (None, "category", "vector")
    ]
    if not cast_names:
        return table
    columns, exact_integers = table.get_columns(), dict(table.exact_integers)
    for name in cast_names:
        kind, values = columns[name]
        column = _convert_to_categorical(np.asarray(exact_integers.pop(name, values)))
        if kind != "number":
            column = CategoricalColumn(column.codes, _format_times(kind, column.categories))
        columns[name] = ("category", column)
    return replace(Table.from_columns(columns, table.is_named), exact_integers=exact_integers)


def _format_times(kind: ColumnKind, days: Sequence[Hashable]) -> list[Hashable]:
    """Returns the text of dates or durations, which a table stores in days."""
    times = np.rint(np.array(days, np.float64) * 86_400_000).astype("m8[ms]")
    if kind == "date":
        return [*map(str, np.datetime_as_string(times.astype("M8[ms]"), unit="auto"))]
    return [*map(str, times.tolist())]


def check_table_integer_resolution(tables: Mapping[str, Table]) -> None:
    """Applies `check_integer_range` to each column that has large integers in every table."""
    for name in dict.fromkeys(name for table in tables.values() for name in table.exact_integers):
        if all(name in table.exact_integers for table in tables.values()):
            values = np.concatenate([table.exact_integers[name] for table in tables.values()])
            values = values[~compute_missing_mask(values)]
            if len(values):
                check_integer_range(int(values.min()), int(values.max()), list(tables), name)


def find_numeric_categoricals(
    categories: Mapping[ColumnName, Sequence[Hashable]],
) -> list[ColumnName]:
    """Returns the columns that have a number or a boolean as a category, or have no category.

    Another table may store the same values in a numeric column.
    """
    return [
        name
        for name, values in categories.items()
        if not values or any(issubclass(kind, int | float) for kind in set(map(type, values)))
    ]


def align_tables(tables: Mapping[str, Table]) -> list[Table]:
    """Casts the tables to the schema of the first one that has column names, or of the first."""
    schema_name = max(
        tables, key=lambda name: (tables[name].is_named, bool(tables[name].vector_sizes))
    )
    categorical_names = dict.fromkeys(
        name
        for table in tables.values()
        for name in find_numeric_categoricals(table.get_categories())
    )
    tables = {name: cast_to_categorical(table, categorical_names) for name, table in tables.items()}
    check_table_integer_resolution(tables)
    kinds, is_named, vector_sizes = tables[schema_name].schema
    return [
        cast_to_schema(table, name, kinds, schema_name, is_named, vector_sizes)
        for name, table in tables.items()
    ]
