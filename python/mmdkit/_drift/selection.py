"""The options `period` and `columns`: which columns of a table a detector compares."""

import contextlib
import numbers
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
lazy import narwhals.stable.v2 as nw

from .._data.arrays import convert_to_matrix
from .._data.dataframes import (
    convert_array_to_table,
    convert_to_narwhals,
    is_table,
    list_column_names,
    read_table,
)
from .._data.encoding import make_categories_serializable
from .._data.samples import check_row_count
from .._data.tables import CategoricalColumn, ColumnName, Table, align_tables
from .._messages import Option, format_names
from .._types import Data
from ..exceptions import ColumnMismatchError, DataError, OptionError
from .period_labels import PeriodGroups, read_periods

# A column that is not compared is kept if it can define segments: it has at most this many
# distinct values, with at least this many rows each on average. That excludes identifiers.
MAX_SEGMENT_COUNT, MIN_MEAN_SEGMENT_SIZE = 1000, 10
MAX_LISTED_COLUMNS = 20


class ColumnSource:
    """An argument whose columns are converted only once they are selected."""

    def __init__(self, data: Data, argument: str) -> None:
        self.argument, self._is_array = argument, not is_table(data)
        if self._is_array:
            matrix = convert_to_matrix(data, argument, allow_categories=True)
            data = convert_array_to_table(matrix, argument)
        elif not isinstance(data, Table):
            data = convert_to_narwhals(data, argument)
            if isinstance(data, nw.Series):
                data = read_table(data, argument)
        self._data = data
        self.is_named = not isinstance(data, Table) or data.is_named
        self.names = list_column_names(data.kinds if isinstance(data, Table) else data.columns)

    def select_columns(self, names: Sequence[ColumnName]) -> Data:
        """Returns a `Table` or a narwhals data frame."""
        if isinstance(self._data, Table):
            return self._data.select_columns(names)
        indices = {name: index for index, name in enumerate(self.names)}
        return self._data[:, [indices[name] for name in names]]

    def select_compared_columns(self, names: Sequence[ColumnName]) -> Data:
        """As `select_columns`, but an array may have no missing or infinite value in them."""
        data = self.select_columns(names)
        if self._is_array:
            data.check_no_missing(self.argument)
            data.check_no_infinite(self.argument)
        return data

    def read_periods(self, period: ColumnName) -> PeriodGroups:
        self.check_has_column("period", period)
        data = self.select_columns([period])
        check_row_count(len(data), self.argument, 1)
        return read_periods(data, period, self.argument)

    def check_has_column(self, option: str, name: ColumnName) -> None:
        if name not in self.names:
            raise OptionError(
                t"{Option(option)} names {name!r}, which is not a column of {self.argument}; its "
                t"columns are {format_names(self.names, MAX_LISTED_COLUMNS)}",
                option=option,
                value=name,
            )


class ColumnSelection(NamedTuple):
    """How a detector divides the columns of its reference, and so those of a batch."""

    reference_names: list[ColumnName]
    is_named: bool
    period: ColumnName | None
    columns: list[ColumnName] | None  # None for all but `period`

    @classmethod
    def from_options(cls, source: ColumnSource, period: object, columns: object) -> ColumnSelection:
        selection = cls(source.names, source.is_named, None, None)
        if period is not None:
            selection = selection._replace(period=check_column_name("period", period))
        if columns is not None:
            values = (
                [columns]
                if isinstance(columns, str) or not isinstance(columns, Iterable)
                else columns
            )
            names = dict.fromkeys(check_column_name("columns", value) for value in values)
            for name in names:
                source.check_has_column("columns", name)
            # The period is never compared, so `columns` may list it.
            selection = selection._replace(columns=[n for n in names if n != selection.period])
        if not selection.list_compared_names():
            raise OptionError(
                t"no column of the reference is left to compare; name at least one besides the "
                t"period in {Option('columns')}",
                option="columns",
                value=columns,
            )
        return selection

    def list_compared_names(self) -> list[ColumnName]:
        if self.columns is not None:
            return self.columns
        return [name for name in self.reference_names if name != self.period]

    def find_period_column(self, source: ColumnSource) -> ColumnName | None:
        """Returns the column of a batch that corresponds to `period`, if there is one."""
        return None if self.period is None else self._match_names(source).get(self.period)

    def select_batch(self, source: ColumnSource, period: ColumnName | None) -> Data:
        """Returns the compared columns of a batch whose period column, if any, is `period`."""
        matches, excluded = self._match_names(source), (period, self.find_period_column(source))
        names = [name for name in source.names if name not in excluded]
        if self.columns is not None and (matches or (self.is_named and source.is_named)):
            if absent := [name for name in self.columns if name not in matches]:
                raise ColumnMismatchError(
                    t"{source.argument} lacks {format_names(absent)}, which the detector compares; "
                    t"add every column in {Option('columns')}",
                    argument=source.argument,
                    column=absent[0],
                )
            names = [matches[name] for name in self.columns]
        return source.select_compared_columns(names)

    def read_reference_extras(self, source: ColumnSource) -> Table | None:
        """Returns the columns that are not compared but can define segments."""
        excluded, tables = {self.period, *self.list_compared_names()}, []
        for name in source.names:
            with contextlib.suppress(DataError):  # such a column may be of any type
                if name not in excluded:
                    table = read_table(source.select_columns([name]), source.argument)
                    tables += [table] * _can_define_segments(table)
        return _join_columns(tables)

    def read_batch_extras(self, source: ColumnSource, extras: Table | None) -> Table | None:
        """Returns the columns of `extras` that a batch has with the same type."""
        if extras is None:
            return None
        matches, tables = self._match_names(source), []
        for name, column in extras.get_columns().items():
            with contextlib.suppress(DataError):
                if name in matches:
                    table = read_table(source.select_columns([matches[name]]), source.argument)
                    expected = Table.from_columns({name: column}, self.is_named)
                    _, table = align_tables({"reference": expected, source.argument: table})
                    tables += [table.rename_columns([name])] * (table.kinds == expected.kinds)
        return _join_columns(tables)

    def _match_names(self, source: ColumnSource) -> dict[ColumnName, ColumnName]:
        """Maps columns of the reference to those of a batch: by name, or else by index."""
        if self.is_named and source.is_named:
            return {name: name for name in source.names}
        if len(source.names) != len(self.reference_names):
            return {}
        return dict(zip(self.reference_names, source.names, strict=True))


def check_column_name(option: str, value: object) -> ColumnName:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    raise OptionError(
        t"{Option(option)} takes the name of a column, or its index in an array, got "
        t"{type(value).__name__}; put the values in a column of the table",
        option=option,
        value=value,
    )


def _can_define_segments(table: Table) -> bool:
    ((kind, column),) = table.get_columns().values()
    if kind == "vector":
        return False
    count = len(np.unique(column.codes if isinstance(column, CategoricalColumn) else column))
    return count <= min(MAX_SEGMENT_COUNT, len(table) / MIN_MEAN_SEGMENT_SIZE)


def _join_columns(tables: Sequence[Table]) -> Table | None:
    columns = {name: column for table in tables for name, column in table.get_columns().items()}
    if not columns:
        return None
    return make_categories_serializable(Table.from_columns(columns, tables[0].is_named))
