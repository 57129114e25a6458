"""Tests one batch against a reference: by permutation, or against the reference's periods."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._backends.protocol import Backend
from .._data.encoding import EncodedTable
from .._messages import Message
from .._resampling.duplicates import Duplicates, find_sample_duplicates, run_without_duplicates
from .._resampling.options import TestOptions
from .._resampling.pvalues import TestDecision
from .._results import Interval, Level
from .._types import BlockSize, FloatArray
from .alarm import Alarm, decide_alarm
from .attribution import compute_anomalous_fraction, compute_column_scores
from .comparison import BatchComparison, derive_batch_seed
from .contamination import ReferenceNeighbors, describe_new_rows
from .dependence import OrderedSamples
from .diagnostics import (
    describe_batch_autocorrelation,
    describe_monotonic_columns,
    describe_subsample,
)
from .inputs import Batch, ReferenceData
from .period_mmd import compare_period
from .period_null import PeriodNull
from .reference import MIN_ROW_COUNT
from .results import DriftResult


class ScoredResult(NamedTuple):
    result: DriftResult
    scores: FloatArray  # of each column, followed by that of the alarm
    is_reference_period: bool = False
    warning: Message | None = None  # about autocorrelation


@dataclass(frozen=True, kw_only=True)
class BatchTester:
    """A detector's reference and options, for the duration of one public call."""

    backend: Backend
    data: ReferenceData
    neighbors: ReferenceNeighbors | None
    period_null: PeriodNull | None
    alpha: float
    min_effect: float | None
    block_size: BlockSize
    resample_count: int
    seed: int

    @property
    def score_threshold(self) -> float:
        if self.period_null is None:
            return _convert_to_score(self.alpha)
        return self.period_null.find_threshold(self.alpha)

    @property
    def _block_length(self) -> int | None:
        return None if isinstance(self.block_size, str) else self.block_size

    def test_batch(self, source: Batch, batch: EncodedTable) -> ScoredResult:
        """`batch` is the encoding of `source`."""
        backend, reference = self.backend, self.data.reference
        if self.period_null is not None:
            effect, row_scores = compare_period(
                backend, reference, batch, 1 - self.alpha, self.seed
            )
            alarm, effect, scores, is_reference_period = self.period_null.decide_alarm(
                batch, effect, self.alpha
            )
            result = self._create_result(
                source, batch, alarm, effect, row_scores, "periods", "approximate"
            )
            return ScoredResult(result, scores, is_reference_period)
        comparison = BatchComparison(backend, reference.subsample, batch, self.neighbors)
        duplicates = note = None
        if self.block_size == "auto":
            duplicates = find_sample_duplicates(backend, comparison.pooled_rows, reference.kernel)
        run_test = functools.partial(self._run_permutation_test, comparison, source, batch)
        result = run_without_duplicates(duplicates, run_test)
        if result.reject and self.block_size != "auto":
            note = describe_batch_autocorrelation(reference, batch.rows, self._block_length)
            result = dataclasses.replace(result, notes=(*result.notes, note)) if note else result
        pvalues = [*map(result._column_pvalues.__getitem__, reference.encoder.kinds), result.pvalue]
        return ScoredResult(result, np.array([*map(_convert_to_score, pvalues)]), warning=note)

    def test_period(self, source: Batch, batch: EncodedTable) -> ScoredResult:
        """As `test_batch`, but too few rows are inconclusive and not an error."""
        names, row_count = self.data.reference.encoder.kinds, len(source.table)
        if row_count >= (min_count := max(MIN_ROW_COUNT, self._block_length or 0)):
            return self.test_batch(source, batch)
        note = f"A test needs {min_count:,} rows, and the period has {row_count:,}."
        result = self.data.create_result(
            source,
            statistic=math.nan,
            pvalue=1.0,
            alpha=self.alpha,
            threshold=math.inf,
            null_distribution=None,
            method="permutation" if self.period_null is None else "periods",
            level="exact",
            seed=self.seed,
            notes=(Message(note),),
            effect=self.data.create_effect(1 - self.alpha, math.nan, math.nan, math.nan, math.nan),
            min_effect=self.min_effect,
            row_scores=np.zeros(row_count),
            _column_pvalues=dict.fromkeys(names, 1.0),
            _drifted_names=[],
            _column_decision=TestDecision(math.nan, 1.0, math.inf, None, "", "exact"),
        )
        return ScoredResult(result, np.full(len(names) + 1, math.nan))

    def _run_permutation_test(
        self,
        comparison: BatchComparison,
        source: Batch,
        batch: EncodedTable,
        duplicates: Duplicates | None,
    ) -> DriftResult:
        backend, reference, subsample = (
            self.backend,
            self.data.reference,
            self.data.reference.subsample,
        )
        seed = derive_batch_seed(batch.rows, self.seed)
        options = TestOptions(self.resample_count, self.alpha, seed, block_size=self._block_length)
        partition = comparison.partition_rows(options, duplicates)
        null, long_run_pvalues = (
            comparison.compute_null(partition, options),
            np.zeros(len(reference.encoder.kinds)),
        )
        if self.block_size == "auto":
            keep_mask = duplicates and reference.expand_keep_mask(duplicates.keep_mask)
            samples = OrderedSamples(backend, reference, batch, keep_mask, seed)
            null, long_run_pvalues = samples.widen_null(null), samples.compute_column_pvalues()
        scores = compute_column_scores(backend.context, subsample, batch, partition, options)
        neighbors = comparison.compare_neighbors(partition, options, duplicates, self.block_size)
        alarm = decide_alarm(null, scores, self.alpha, long_run_pvalues, neighbors)
        row_scores, new_fraction = comparison.row_scores, None
        if neighbors and alarm.neighbor_pvalue and alarm.neighbor_pvalue <= self.alpha:
            row_scores, new_fraction = neighbors.score_rows()

        is_approximate = options.uses_blocks or null.is_widened
        dependent_null = alarm.null_distribution if is_approximate or duplicates else None
        effect = comparison.estimate_effect(1 - self.alpha, dependent_null)
        notes = [duplicates.create_note()] if duplicates else []
        notes += alarm.notes
        if new_fraction is not None:
            notes.append(describe_new_rows(new_fraction))
        if subsample is not reference:
            notes.append(describe_subsample(reference))
        return self._create_result(
            source,
            batch,
            alarm._replace(notes=tuple(notes)),
            effect,
            row_scores,
            "permutation" if partition.bin_size == 1 else "binned",
            "approximate" if is_approximate else "exact",
            new_fraction or 0,
        )

    def _create_result(
        self,
        source: Batch,
        batch: EncodedTable,
        alarm: Alarm,
        effect: Interval,
        row_scores: FloatArray,
        method: str,
        level: Level,
        new_fraction: float = 0,
    ) -> DriftResult:
        names = [*self.data.reference.encoder.kinds]
        threshold, drifted_indices = self._apply_min_effect(alarm, effect, batch, new_fraction)
        null = self.period_null
        running_indices = null.features.parameters.running_indices.tolist() if null else []
        note = describe_monotonic_columns(
            self.data.reference, batch.rows, drifted_indices, running_indices
        )
        return self.data.create_result(
            source,
            statistic=effect.estimate,
            pvalue=alarm.pvalue,
            alpha=self.alpha,
            threshold=threshold,
            null_distribution=alarm.null_distribution,
            method=method,
            level=level,
            seed=self.seed,
            block_size=self._block_length,
            notes=(*alarm.notes, note) if note else alarm.notes,
            effect=effect,
            min_effect=self.min_effect,
            row_scores=row_scores,
            neighbor_pvalue=alarm.neighbor_pvalue,
            _column_pvalues={names[i]: float(alarm.column_pvalues[i]) for i in alarm.column_order},
            _drifted_names=[names[index] for index in drifted_indices],
            _column_decision=alarm.column_decision,
        )

    def _apply_min_effect(
        self, alarm: Alarm, effect: Interval, batch: EncodedTable, new_fraction: float
    ) -> tuple[float, list[int]]:
        """Returns the MMD² above which the alarm is raised, and the drifted columns' indices."""
        threshold = alarm.joint_threshold
        indices = [i for i in alarm.column_order.tolist() if alarm.column_pvalues[i] <= self.alpha]
        has_alarm = alarm.pvalue <= self.alpha
        if self.min_effect is not None:
            min_statistic = self.min_effect + effect.estimate - effect.low
            threshold = max(threshold, min_statistic)
            if effect.estimate <= min_statistic:
                # Moving a fraction f of the rows to one new value gives a delta kernel f² or more.
                indices = [
                    index
                    for index in indices
                    if compute_anomalous_fraction(self.data.reference, batch, index)
                    > math.sqrt(self.min_effect)
                ]
                has_alarm = bool(indices) or new_fraction > math.sqrt(self.min_effect)
        return (-math.inf if has_alarm and effect.estimate <= threshold else threshold), indices


def _convert_to_score(pvalue: float) -> float:
    return math.sqrt(2 * math.log(1 / pvalue))
