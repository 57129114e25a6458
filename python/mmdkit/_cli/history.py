"""Tests the periods of all batches as one history, and describes the result."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.samples import check_row_count
from .._data.tables import CategoricalColumn, Table, align_tables
from .._display import format_lines
from .._drift.batch import DriftDetector
from .._drift.history import DriftHistory
from .._drift.history_summary import list_history_details
from .._drift.period_labels import PeriodGroups
from .._drift.reference import MIN_ROW_COUNT
from .._types import IndexArray
from .drift import (
    check_keys,
    check_numeric_suspects,
    check_same_verdict,
    create_batch_result,
    find_doubtful_columns,
    list_compared_names,
    list_keys,
    list_numeric_suspects,
)
from .identifiers import convert_to_numbers
from .input_tables import InputTable, check_table_size, describe_paths
from .options import format_cli_message
from .output import ExitStatus
from .period_column import PeriodReader, has_period, join_labels
from .reference import Reference, append_labels
from .results import CommandResult, describe_categorical_columns, raise_numeric_doubt
from .schema import ConvertedTable

MAX_PRINTED_ALARMS = 50
MAX_PRINTED_NOTES = 20
# Few periods give no p-value far below alpha. So categories that may be numbers stop a run only at
# this multiple of the threshold.
NUMERIC_CHECK_SCORE_RATIO = 2

_PERIOD_KEYS = ("period", "score", "score_threshold", "in_reference", "column_scores")


@dataclass(frozen=True)
class CommandHistory:
    history: DriftHistory
    common: CommandResult  # what all periods share, with the first one's result
    period_paths: Sequence[str]  # the files that hold each period

    def get_exit_status(self) -> ExitStatus:
        """A few rows of another period, as at midnight, must not make a run inconclusive."""
        if self.history.reject.any():
            return ExitStatus.REJECTED
        is_inconclusive = self.history.inconclusive.all()
        return ExitStatus.INCONCLUSIVE if is_inconclusive else ExitStatus.NOT_REJECTED

    def generate_documents(self) -> Iterator[dict[str, Any]]:
        """Each period has the keys of a batch, so a nightly log and a backfill have one format."""
        entries = self.history.to_dict()["periods"]
        for result, path, entry in zip(self.history, self.period_paths, entries, strict=True):
            document = dataclasses.replace(self.common, result=result, path=path).to_dict()
            yield {key: entry[key] for key in _PERIOD_KEYS} | document

    def format_lines(self) -> list[str]:
        history, common = self.history, self.common
        if len(history) == 1:
            verdict, *details = common.format_lines()
            return [verdict, ": ".join(self.describe_only_period()), *details]
        items = list_history_details(history, MAX_PRINTED_ALARMS, "--json")
        omitted_count = len(common.notes) - MAX_PRINTED_NOTES
        return [
            history._build_summary().title,
            *map(format_cli_message, format_lines(items)),
            f"seed {common.result.seed}",
            *describe_categorical_columns(common.column_types),
            *common.notes[:MAX_PRINTED_NOTES],
            *[f"and {omitted_count:,} more notes; see --json"] * (omitted_count > 0),
        ]

    def describe_only_period(self) -> tuple[str, str]:
        history = self.history
        return (
            str(history.period_column),
            f"{history.format_periods()[0]}, score {history.score[0]:,.1f}, threshold "
            f"{history.score_threshold[0]:,.1f}",
        )


def create_label_reader(
    reference: Reference, sources: Sequence[InputTable]
) -> Callable[[InputTable], Table]:
    """If no batch has the period column, each is one period, and its path is the label."""
    plan, name = reference.plan, str(reference.plan.period)
    reader = PeriodReader.from_sources(plan, sources)
    has_labels = any(has_period(plan, source) for source in sources)

    def read_labels(source: InputTable) -> Table:
        check_row_count(len(source.data), source.path, 1 if len(sources) > 1 else MIN_ROW_COUNT)
        if has_labels or not reference.has_periods:
            return reader.read_labels(source)
        column = CategoricalColumn(np.zeros(len(source.data), np.int64), [source.path])
        return Table.from_columns({name: ("category", column)})

    return read_labels


def run_history_test(
    reference: Reference, batches: Sequence[ConvertedTable], labels: Sequence[Table]
) -> CommandHistory:
    """The rows of `batches` are joined, so a period may span several files."""
    path = describe_paths([batch.path for batch in batches])
    sizes = [len(batch.table) for batch in batches]
    check_table_size(path, row_count=sum(sizes))
    label_table, groups = join_labels(labels, path)
    names = [*{name: None for x in batches for name in list_compared_names(reference, x.table)}]
    tables = {
        f"{batch.path} ({index})": reference.select_columns(batch.table, names)
        for index, batch in enumerate(batches, 1)
    }
    notes = [note for batch in batches for note in batch.notes]
    joined = ConvertedTable(path, Table.concatenate_rows(align_tables(tables)), [], notes)

    def test_columns(names: Sequence[str]) -> DriftHistory:
        table = reference.restore_names(joined.table.select_columns(names))
        return _test_periods(reference.get_detector(names), table, label_table)

    history = test_columns(names)
    _check_suspects(reference, names, history, test_columns)
    batch_codes = np.split(groups.codes, np.cumsum(sizes[:-1], dtype=np.int64))
    _check_keys(reference, batches, batch_codes, history)
    _check_numeric_suspects(reference, joined, label_table, history)
    period_paths: list[list[str]] = [[] for _ in history]
    for batch, codes in zip(batches, batch_codes, strict=True):
        for code in np.unique(codes).tolist():
            period_paths[code].append(batch.path)
    common = create_batch_result(reference, joined, names, history.results[0])
    return CommandHistory(history, common, [*map(describe_paths, period_paths)])


def _test_periods(detector: DriftDetector, table: Table, labels: Table) -> DriftHistory:
    (name,) = labels.kinds
    return detector.test_periods(append_labels(table, labels), period=name)


def _check_suspects(
    reference: Reference,
    names: Sequence[str],
    history: DriftHistory,
    test_columns: Callable[[Sequence[str]], DriftHistory],
) -> None:
    """Repeats the history once, without every column that is doubtful in some period."""
    period_doubts = [find_doubtful_columns(reference, names, result) for result in history]
    doubtful = {name: role for doubts in period_doubts for name, role in doubts.items()}
    if not (doubtful and (other_names := [name for name in names if name not in doubtful])):
        return
    for label, doubts, result, other_result in zip(
        history.format_periods(), period_doubts, history, test_columns(other_names), strict=True
    ):
        if doubts:
            check_same_verdict(f"period {label}", result, other_result, doubtful)


def _check_keys(
    reference: Reference,
    batches: Sequence[ConvertedTable],
    batch_codes: Sequence[IndexArray],
    history: DriftHistory,
) -> None:
    """Keys may restart in each period, and their repetition in one period is lost among all."""
    labels = history.format_periods()
    for batch, codes in zip(batches, batch_codes, strict=True):
        if names := list_keys(reference, batch.table):
            keys = batch.table.select_columns(names)
            row_indices = PeriodGroups(history._record.groups.labels, codes).list_row_indices()
            for label, indices, result in zip(labels, row_indices, history, strict=False):
                if len(indices) and not result.reject:
                    path = f"period {label} of {batch.path}"
                    check_keys(reference, ConvertedTable(path, keys.select_rows(indices), [], []))


def _check_numeric_suspects(
    reference: Reference, batch: ConvertedTable, labels: Table, history: DriftHistory
) -> None:
    """Tests the categories that may be numbers as numbers, with the same null."""
    if history.reject.all() or not (names := list_numeric_suspects(reference, batch.table)):
        return
    if not reference.has_periods:
        if not history.reject.any():
            check_numeric_suspects(reference, batch)
        return
    reference_table, batch_table = (
        convert_to_numbers(table.select_columns(names), names)
        for table in (reference.table, batch.table)
    )
    numeric = _test_periods(reference.fit_detector(reference_table), batch_table, labels)
    is_extreme = numeric.score > NUMERIC_CHECK_SCORE_RATIO * numeric.score_threshold
    if len(indices := np.flatnonzero(is_extreme & numeric.reject & ~history.reject)):
        drifted_names = [*map(str, numeric.results[indices[0]].drifted_columns)]
        label = history.format_periods()[indices[0]]
        raise_numeric_doubt(f"period {label}", drifted_names or names)
