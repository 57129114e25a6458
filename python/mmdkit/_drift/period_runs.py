"""Tests each period of a table, and collects the results."""

import warnings
from collections.abc import Sequence

import numpy as np

from .._data.encoding import EncodedTable
from .._data.tables import ColumnName
from .._messages import format_names
from ..exceptions import AutocorrelationWarning, InconclusiveWarning
from .history import DriftHistory
from .inputs import Batch
from .period_labels import PeriodGroups
from .period_mmd import MAX_PERIOD_SAMPLE_SIZE
from .period_serialization import HistoryRecord
from .tester import BatchTester, ScoredResult


def run_period_tests(
    tester: BatchTester, batch: Batch, period_column: ColumnName, groups: PeriodGroups
) -> DriftHistory:
    backend, reference = tester.backend, tester.data.reference
    # Encoding visits every category, so it is done once for all periods.
    rows, missing_mask = reference.encoder.encode_table(batch.table)
    sizes = groups.sizes.clip(max=MAX_PERIOD_SAMPLE_SIZE if tester.period_null else None)
    pair_count = float((sizes * (reference.subsample.row_count + sizes / 2)).sum())
    gram, scored_results = reference.build_gram(backend, rows), []
    backend.progress.expect_work(backend.costs.estimate_sums([gram], pair_count, 2))
    for indices in groups.list_row_indices():
        period_rows = reference.encoder.build_row_set(rows.arrays[0][indices])
        encoded = EncodedTable(period_rows, missing_mask[indices])
        scored_results.append(tester.test_period(batch.select_rows(indices), encoded))
    _issue_warnings(scored_results, groups)
    results, scores, in_reference, _ = zip(*scored_results, strict=True)
    record = HistoryRecord(
        data=tester.data,
        batch=batch,
        period_column=period_column,
        groups=groups,
        results=results,
        scores=np.column_stack(scores),
        score_threshold=tester.score_threshold,
        in_reference=np.array(in_reference),
    )
    return DriftHistory._from_record(record)


def _issue_warnings(scored_results: Sequence[ScoredResult], groups: PeriodGroups) -> None:
    """Warns the caller of `test_periods`, once for all periods."""
    if warning := next(filter(None, (scored.warning for scored in scored_results)), None):
        warnings.warn(warning, AutocorrelationWarning, stacklevel=4)
    pairs = zip(groups.labels.format_values(), scored_results, strict=True)
    if results := {label: result for label, (result, *_) in pairs if result.inconclusive}:
        summary = f"The test is inconclusive for {format_names([*results])}."
        message = " ".join([summary, *next(iter(results.values())).notes])
        warnings.warn(message, InconclusiveWarning, stacklevel=4)
