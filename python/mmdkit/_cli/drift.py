"""Tests one batch, and refuses a verdict that rests on a guess about a column."""

import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from .._data.samples import check_row_count
from .._data.tables import Table, find_missing_values
from .._drift.batch import DriftDetector
from .._drift.explanation import Explanation
from .._drift.reference import MIN_ROW_COUNT
from .._drift.results import DriftResult
from .._messages import format_names
from .._results import TestResult
from ..exceptions import DataError
from .column_selection import format_name_list
from .identifiers import IDENTIFIER, convert_to_numbers, has_repeated_keys
from .reference import Reference
from .results import CommandResult, get_exit_status, raise_numeric_doubt
from .schema import ConvertedTable

# The check of categories that may be numbers stops a run without drift at most this often.
NUMERIC_CHECK_ALPHA = 0.005
NUMERIC_CHECK_ROW_COUNT = 5000


def run_batch_test(reference: Reference, batch: ConvertedTable) -> CommandResult:
    table = batch.table
    check_row_count(len(table), batch.path, MIN_ROW_COUNT)
    names = list_compared_names(reference, table)
    result = _test_columns(reference, table, names)
    doubtful = find_doubtful_columns(reference, names, result)
    if doubtful and (other_names := [name for name in names if name not in doubtful]):
        other_result = _test_columns(reference, table, other_names)
        check_same_verdict(batch.path, result, other_result, doubtful)
    if not result.reject:
        check_keys(reference, batch)
        check_numeric_suspects(reference, batch)
    if keys := list_keys(reference, table):  # they identify the most drifted rows
        assert isinstance(result._explanation, Explanation)
        key_table = table.select_columns(keys)
        # A saved detector lacks the reference's keys, which only segments would use.
        result._explanation.get_extra_tables = lambda: (key_table, key_table)
    return create_batch_result(reference, batch, names, result)


def list_compared_names(reference: Reference, table: Table) -> list[str]:
    """A column that is left out joins the others if the batch has missing values in it."""
    columns = table.get_columns()
    return reference.names + [
        name
        for name in reference.plan.left_out
        if name in columns
        and name not in reference.kinds
        and find_missing_values(columns[name][1]).any()
    ]


def list_keys(reference: Reference, table: Table) -> list[str]:
    """Returns the row identifiers that were left out, among the columns of `table`."""
    left_out = reference.plan.left_out
    return [name for name, role in left_out.items() if role == IDENTIFIER and name in table.kinds]


def check_keys(reference: Reference, batch: ConvertedTable) -> None:
    columns, keys = batch.table.get_columns(), list_keys(reference, batch.table)
    if repeated := [name for name in keys if has_repeated_keys(columns[name][1])]:
        raise _create_doubt_error(
            f"{batch.path} repeats the values of {format_names(repeated, 20)}, which were "
            "distinct in the reference and were left out",
            repeated,
        )


def create_batch_result(
    reference: Reference, batch: ConvertedTable, names: Sequence[str], result: TestResult
) -> CommandResult:
    plan = reference.plan
    return CommandResult(
        result=result,
        path=batch.path,
        column_types=reference.get_column_types(names),
        left_out=plan.left_out,
        notes=list(dict.fromkeys([*reference.notes, *batch.notes, *plan.describe_left_out()])),
        inputs={"Reference": plan.reference_path, "Batch": batch.path},
    )


def _test_columns(reference: Reference, table: Table, names: Sequence[str]) -> DriftResult:
    table = reference.restore_names(reference.select_columns(table, names))
    return reference.get_detector(names).test(table)


def find_doubtful_columns(
    reference: Reference, names: Sequence[str], result: DriftResult
) -> dict[str, str]:
    """Returns the roles of the possible identifiers on which the verdict may depend."""
    suspects, drifted_names = reference.plan.suspects, {*result._drifted_names}
    # An ordered column can also hide drift, because the test allows for its autocorrelation.
    doubtful = {
        name: suspects[name].description
        for name in names
        if name in suspects and (name in drifted_names or suspects[name].is_ordered)
    }
    has_other_evidence = result.min_effect is None and drifted_names - doubtful.keys()
    return {} if result.reject and has_other_evidence else doubtful


def check_same_verdict(
    path: str, result: TestResult, other_result: TestResult, doubtful: Mapping[str, str]
) -> None:
    """`other_result` is the test without the `doubtful` columns, whose values are their roles."""
    if get_exit_status(other_result) != get_exit_status(result):
        roles = ", and ".join(f"{name!r} may be {role}" for name, role in doubtful.items())
        raise _create_doubt_error(
            f"the verdict on {path} is {_describe_outcome(result)} with "
            f"{format_names(list(doubtful), 20)} and {_describe_outcome(other_result)} without; "
            f"{roles}, which differs between any two files",
            list(doubtful),
        )


def _describe_outcome(result: TestResult) -> str:
    outcome = "drift" if result.reject else "inconclusive" if result.inconclusive else "no drift"
    return f"{outcome} (p = {result.pvalue:.3g})"


def _create_doubt_error(cause: str, names: Sequence[str]) -> DataError:
    argument = shlex.quote(format_name_list(names))
    return DataError(f"{cause}; pass --keep {argument} or --ignore {argument}", column=names[0])


def list_numeric_suspects(reference: Reference, table: Table) -> list[str]:
    return [name for name in reference.plan.numeric_suspects if name in table.kinds]


def check_numeric_suspects(reference: Reference, batch: ConvertedTable) -> None:
    """Tests the categories that may be numbers as numbers, on a subsample."""
    if not (names := list_numeric_suspects(reference, batch.table)):
        return
    reference_table, batch_table = (
        convert_to_numbers(table.select_columns(names), names).select_rows(
            np.arange(0, len(table), -(-len(table) // NUMERIC_CHECK_ROW_COUNT))
        )
        for table in (reference.table, batch.table)
    )
    seed, thread_count = reference.arguments["rng"], reference.arguments.get("n_threads")
    detector = DriftDetector(
        reference_table, alpha=NUMERIC_CHECK_ALPHA, rng=seed, n_threads=thread_count
    )
    if (result := detector.test(batch_table)).reject:
        raise_numeric_doubt(batch.path, list(map(str, result.drifted_columns)) or names)
