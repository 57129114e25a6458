"""The data behind a `DriftResult`, from which its explanations are computed on demand."""

import functools
from collections.abc import Callable, Container
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._data.tables import CategoricalColumn, ColumnName, Table
from .._types import FloatArray, IndexArray
from ..exceptions import OptionError
from .column_comparison import ColumnComparison, ReferenceSummary
from .descriptions import list_categories
from .effect_size import evaluate_witness

MAX_PICKLED_ROW_COUNT = 100


class Explanation:
    """`get_extra_tables` returns the columns of both samples that the test did not compare."""

    def __init__(
        self,
        summary: ReferenceSummary,
        batch: Table,
        get_extra_tables: Callable[[], tuple[Table, Table]] | None = None,
    ) -> None:
        self.summary, self.batch, self.get_extra_tables = summary, batch, get_extra_tables

    @functools.cached_property
    def columns(self) -> dict[ColumnName, ColumnComparison]:
        return self.summary.compare_columns(self.batch)

    def compute_row_scores(self, names: Container[ColumnName]) -> FloatArray:
        """Returns how much more common each row's values in these columns are in the batch."""
        scores = np.zeros(len(self.batch))
        encoded = self.summary.reference.encoder.encode_table(self.batch)
        for name, pairs in self.summary.generate_cell_pairs(encoded):
            if name in names:
                scores += np.max([evaluate_witness(*pair) for pair in pairs], axis=0)
        return scores

    def select_top_rows(self, indices: IndexArray) -> Table:
        rows = self.batch.select_rows(indices)
        if self.get_extra_tables is None:
            return rows
        extra_rows = self.get_extra_tables()[1].select_rows(indices)
        joined = Table.from_columns(rows.get_columns() | extra_rows.get_columns())
        return replace(joined, exact_integers={**rows.exact_integers, **extra_rows.exact_integers})

    def detach_data(self, top_indices: IndexArray) -> DetachedExplanation:
        rows = self.select_top_rows(top_indices)
        columns = {
            name: CategoricalColumn.from_values(list_categories(column))
            for name, column in rows.categorical_columns.items()
        }
        return DetachedExplanation(self.columns, replace(rows, categorical_columns=columns))


class DetachedExplanation(NamedTuple):
    """What a pickle keeps, so that its size does not depend on the reference."""

    columns: dict[ColumnName, ColumnComparison]
    top_rows: Table

    def select_top_rows(self, indices: IndexArray) -> Table:
        if len(indices) > len(self.top_rows):
            raise OptionError(
                f"an unpickled result keeps the values of {len(self.top_rows)} rows; decrease "
                "count, or select top_rows(count) from the batch",
                option="count",
                value=len(indices),
            )
        return self.top_rows.select_rows(np.arange(len(indices)))

    def detach_data(self, top_indices: IndexArray) -> DetachedExplanation:
        return self
