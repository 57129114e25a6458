"""Reads the column of `--period` as labels that sort in time order."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._data.tables import Table, align_tables, find_missing_values
from .._data.time_parsers import convert_to_iso_date
from .._drift.period_labels import MILLISECONDS_PER_DAY, PeriodGroups, read_periods
from .._drift.reference import MIN_ROW_COUNT
from .._types import FloatArray
from ..exceptions import ColumnMismatchError, DataError, MissingValueError, SampleSizeError
from .drift_plan import DriftPlan
from .input_tables import InputTable
from .options import PeriodUnit
from .schema import LoadedTable, Schema, convert_strings_to_text, raise_column_problems
from .text_columns import TextColumn
from .type_inference import InputColumn

_TIME_WITH_OFFSET = r"(\d:\d\d(?:[.,]\d+)?) ?[-+]\d\d(?::?\d\d)?$"
_NUMPY_UNITS = frozendict(hour="h", day="D", week="W", month="M")


@dataclass(frozen=True)
class PeriodReader:
    """The labels have a schema of their own, because they are not compared."""

    plan: DriftPlan
    schema: Schema

    @classmethod
    def from_sources(cls, plan: DriftPlan, sources: Sequence[InputTable]) -> Self:
        """Also adds the labels' evidence on the order of day and month to that of `plan`."""
        resolver = plan.schema.resolver
        tables = [_load_labels(plan, source) for source in sources if has_period(plan, source)]
        schema = Schema({})
        if tables:
            schema = Schema.from_tables(tables, plan.schema.declared_categorical, ())
        for delimiter, conventions in schema.resolver.proven.items():
            resolver.add_evidence(delimiter, conventions)
        schema.resolver = dataclasses.replace(resolver, assumed={}, allows_any_constant=False)
        return cls(plan, schema)

    def read_labels(self, source: InputTable) -> Table:
        """Returns a table of one column."""
        plan, name = self.plan, str(self.plan.period)
        if not has_period(plan, source):
            raise ColumnMismatchError(
                f"{source.path} lacks the column {name!r} of --period, which every file of a "
                "reference, or of one history, must have",
                argument=source.path,
                column=name,
            )
        converted = self.schema.convert_table(_load_labels(plan, source), plan.read_options)
        raise_column_problems(converted.problems)
        kind, column = converted.table.get_columns()[name]
        if (missing_mask := find_missing_values(column)).any():
            row = int(missing_mask.argmax())
            raise MissingValueError(
                f"--period {name!r} is missing in {missing_mask.sum():,} of the rows of "
                f"{source.path}, first in {source.describe_row(row)}; fill it, or remove them",
                argument=source.path,
                row=row,
                column=name,
            )
        if plan.period_unit is None:
            return converted.table
        if kind != "date":
            raise DataError(
                f"--period-unit {plan.period_unit} needs dates, but column {name!r} of "
                f"{source.path} has the type {kind}",
                column=name,
            )
        return Table.from_columns(
            {name: (kind, _truncate_dates(np.asarray(column), plan.period_unit))}
        )


def has_period(plan: DriftPlan, source: InputTable) -> bool:
    return plan.period in source.data.column_names


def join_labels(tables: Sequence[Table], path: str) -> tuple[Table, PeriodGroups]:
    """Rejects labels that identify single rows, with the command's remedy."""
    table = Table.concatenate_rows(align_tables({f"{path} ({i})": x for i, x in enumerate(tables)}))
    (name,) = table.kinds
    groups = read_periods(table, name, path)
    try:
        groups.check_sizes(name, path)
    except SampleSizeError:
        is_date = table.kinds[name] == "date"
        remedy = "pass a longer --period-unit, such as day" if is_date else "name another column"
        raise SampleSizeError(
            f"--period {name!r} has {len(groups.sizes):,} distinct values in the {len(table):,} "
            f"rows of {path}, but a period needs at least {MIN_ROW_COUNT} rows; {remedy}",
            argument=path,
            column=name,
        ) from None
    return table, groups


def _load_labels(plan: DriftPlan, source: InputTable) -> LoadedTable:
    name = str(plan.period)
    column: InputColumn = source.data[name]
    if name in source.text_names or pa.types.is_integer(source.data[name].type):
        column = TextColumn(pc.cast(column, pa.string()), plan.read_options.missing or ())
    if name not in plan.schema.declared_categorical:
        column = convert_strings_to_text(column)
        if isinstance(column, TextColumn):
            column = _convert_labels_to_iso(_remove_utc_offsets(column))
        elif pa.types.is_timestamp(column.type):
            column = pc.local_timestamp(column)
    return LoadedTable(source, {name: column})


def _remove_utc_offsets(column: TextColumn) -> TextColumn:
    """In UTC, a day that starts at local midnight would be labeled with the previous date."""
    return TextColumn(pc.replace_substring_regex(column.cells, _TIME_WITH_OFFSET, r"\1"))


def _convert_labels_to_iso(column: TextColumn) -> TextColumn:
    """Months and dates without separators are dates only here: elsewhere they may be numbers."""
    texts, _, marker_mask, codes = column.distinct_cells
    dates = []
    for text, is_marker in zip(texts, marker_mask, strict=True):
        dates.append(None if is_marker else convert_to_iso_date(text))
        if dates[-1] is None and not is_marker:
            return column
    cells = pa.array(dates, pa.string()).take(pa.array(codes, mask=codes < 0))
    return TextColumn(pa.chunked_array([cells]))


def _truncate_dates(days: FloatArray, unit: PeriodUnit) -> FloatArray:
    """Returns the start of each value's unit. Both count days since 1970."""
    times = np.rint(days * MILLISECONDS_PER_DAY).astype(np.int64).astype("M8[ms]")
    # NumPy's weeks start on a Thursday, as 1970 does.
    offset = np.timedelta64(3 if unit == "week" else 0, "D")
    starts = (times + offset).astype(f"M8[{_NUMPY_UNITS[unit]}]").astype("M8[ms]") - offset
    start_days: FloatArray = starts.astype(np.int64) / MILLISECONDS_PER_DAY
    return start_days
