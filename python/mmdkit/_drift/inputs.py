"""A batch detector's reference and batches, with the columns that only explanations use."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._data.encoding import TableEncoder, validate_table
from .._data.samples import check_row_count
from .._data.tables import ColumnName, Table
from .._messages import Option
from .._results import Interval
from .._types import Data, IndexArray
from ..exceptions import DataError, OptionError
from .column_comparison import ReferenceSummary
from .explanation import Explanation
from .period_labels import PeriodGroups
from .reference import MIN_ROW_COUNT, Reference
from .results import DriftResult
from .selection import ColumnSelection, ColumnSource, check_column_name


class Batch(NamedTuple):
    table: Table  # the compared columns, with the encoder's schema
    extra_table: Table | None = None  # other columns that the reference has kept

    def select_rows(self, indices: IndexArray) -> Batch:
        extra_table = self.extra_table and self.extra_table.select_rows(indices)
        return Batch(self.table.select_rows(indices), extra_table)


@dataclass(frozen=True, eq=False)
class ReferenceData:
    reference: Reference
    period_codes: IndexArray | None = None  # each row's period, counted from 0
    extra_table: Table | None = None  # the columns that are not compared but can define segments

    @functools.cached_property
    def summary(self) -> ReferenceSummary:
        return ReferenceSummary(self.reference, self.period_codes)

    def create_result(self, batch: Batch, **fields: Any) -> DriftResult:
        """Adds the fields that the reference and `batch` determine."""
        reference, old, new = self.reference, self.extra_table, batch.extra_table
        get_extra_tables = None
        if old is not None and new is not None:
            get_extra_tables = functools.partial(_pair_extra_tables, old, new)
        return DriftResult(
            test="mmd",
            kernel=reference.kernel,
            sizes=(reference.subsample.row_count, len(batch.table)),
            dropped=(0, 0),
            scaled=reference.encoder.standardize,
            _explanation=Explanation(self.summary, batch.table, get_extra_tables),
            **fields,
        )

    def create_effect(
        self, confidence: float, estimate: float, low: float, high: float, standard_error: float
    ) -> Interval:
        return Interval(
            estimate=estimate,
            low=low,
            high=high,
            confidence=confidence,
            method="normal",
            kernel=self.reference.kernel,
            standard_error=standard_error,
            scaled=self.reference.encoder.standardize,
        )

    def read_batch(self, data: Data, selection: ColumnSelection | None) -> Batch:
        """Reads the argument `batch`, which must be one period."""
        if selection is None:
            return Batch(_copy_aligned_table(self.reference.encoder, data, "batch"))
        source = ColumnSource(data, "batch")
        period = selection.find_period_column(source)
        if period is not None and (count := len(source.read_periods(period).labels.values)) > 1:
            raise DataError(
                t"batch has {count:,} values of {Option('period', period)}, but test compares one "
                t"period with the reference's; call test_periods, or drop that column to test the "
                t"rows as one period",
                argument="batch",
                column=period,
            )
        return self._select_batch(source, selection, period)

    def read_periods(
        self, data: Data, selection: ColumnSelection | None, period: object
    ) -> tuple[Batch, ColumnName, PeriodGroups]:
        """Reads the argument `table`. The default for `period` is that of `selection`."""
        source, encoder = ColumnSource(data, "table"), self.reference.encoder
        selection = selection or ColumnSelection([*encoder.kinds], encoder.is_named, None, None)
        if period is not None:
            name = check_column_name("period", period)
        elif selection.period is not None:
            match = selection.find_period_column(source)
            name = selection.period if match is None else match
        else:
            raise OptionError(
                t"the detector has no {Option('period')}; pass it to test_periods, or to "
                t"DriftDetector so that the reference's own periods set the threshold",
                option="period",
            )
        if selection.is_named and name in encoder.kinds:
            raise OptionError(
                t"{Option('period', name)} is a column that the detector compares; pass it to "
                t"DriftDetector as {Option('period')}, or omit it from the reference",
                option="period",
                value=name,
            )
        groups = source.read_periods(name)
        groups.check_sizes(name, "table")
        return self._select_batch(source, selection, name), name, groups

    def _select_batch(
        self, source: ColumnSource, selection: ColumnSelection, period: ColumnName | None
    ) -> Batch:
        data = selection.select_batch(source, period)
        return Batch(
            _copy_aligned_table(self.reference.encoder, data, source.argument),
            selection.read_batch_extras(source, self.extra_table),
        )


def read_reference(
    data: Data, period: object, columns: object
) -> tuple[Table, ColumnSelection | None, PeriodGroups | None, Table | None]:
    """Returns the compared columns, their selection, the periods, and the extra columns."""
    selection = groups = extra_table = None
    if period is not None or columns is not None:
        source = ColumnSource(data, "reference")
        selection = ColumnSelection.from_options(source, period, columns)
        if selection.period is not None:
            groups = source.read_periods(selection.period)
            groups.check_sizes(selection.period, "reference")
        data = source.select_compared_columns(selection.list_compared_names())
        extra_table = selection.read_reference_extras(source)
    table = validate_table(data, "reference")
    check_row_count(len(table), "reference", MIN_ROW_COUNT)
    return table, selection, groups, extra_table


def _pair_extra_tables(reference: Table, batch: Table) -> tuple[Table, Table]:
    return reference.select_columns(batch.kinds), batch


def _copy_aligned_table(encoder: TableEncoder, data: Data, argument: str) -> Table:
    """A result keeps the table for its explanations, and the caller may reuse `data`'s memory."""
    table = encoder.align_table(data, argument)
    return dataclasses.replace(table, numeric_values=table.numeric_values.copy())
