"""The null of a detector with `period`: how far the reference's own periods are from the others.

The test is conformal. Each column and the MMD² get a score, and a period's score is the largest. A
p-value is the rank of that score among the scores of the reference's periods, and the columns'
p-values step down through the same scores.
"""

import functools
import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._backends.protocol import Backend
from .._data.encoding import EncodedTable
from .._data.tables import ColumnName
from .._messages import Message, Option, format_names
from .._resampling.pvalues import TestDecision
from .._results import Interval
from .._types import Array, BlockSize, FloatArray, IndexArray
from ..exceptions import OptionError, SampleSizeError
from .alarm import Alarm
from .period_features import FeatureValues, PeriodFeatures
from .period_labels import PeriodGroups
from .period_mmd import compare_reference_periods
from .period_model import MIN_PERIOD_COUNT, PeriodModel, fit_period_model
from .reference import MIN_ROW_COUNT, Reference

# Lower scores are ties. They are within one standard deviation, and in constant data only rounding.
MIN_SCORE = 1.0
# The threshold gets a note above this multiple of the upper quartile of the reference's scores.
OUTLYING_SCORE_RATIO = 2.0
MAX_SEGMENT_NOTE_COUNT = 3
_HASH_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)  # odd, so that it permutes the integers


class PeriodDecision(NamedTuple):
    alarm: Alarm
    effect: Interval
    scores: FloatArray  # of each column, followed by the largest of those and the MMD²'s
    is_reference_period: bool


@dataclass(frozen=True)
class PeriodNull:
    """The arrays have one entry for each reference period of at least `MIN_ROW_COUNT` rows."""

    features: PeriodFeatures
    model: PeriodModel
    labels: list[str]
    digests: list[str]  # of each period's rows
    statistics: FloatArray  # the MMD² against the other periods
    scores: FloatArray  # [period, column or MMD²]

    @classmethod
    def fit(
        cls,
        backend: Backend,
        reference: Reference,
        groups: PeriodGroups,
        has_independent_rows: bool,
        seed: int,
    ) -> PeriodNull:
        periods = np.flatnonzero(groups.sizes >= MIN_ROW_COUNT)
        all_indices = groups.list_row_indices()
        statistics = compare_reference_periods(backend, reference, groups, periods, seed)
        features = PeriodFeatures.fit(reference, groups.codes)
        all_values, digests = [], []
        for period, statistic in zip(periods, statistics, strict=True):
            rows = reference.encoded_array[all_indices[period]]
            missing_mask = reference.missing_mask[all_indices[period]]
            all_values.append(
                features.compute_values(rows, missing_mask, statistic, is_reference_period=True)
            )
            digests.append(_compute_digest(rows))
        values = FeatureValues(*map(np.array, zip(*all_values, strict=True)))
        model, scores = fit_period_model(features.layout, values, has_independent_rows)
        labels = np.array(groups.labels.format_values())[periods].tolist()
        return cls(features, model, labels, digests, statistics, scores)

    @functools.cached_property
    def max_scores(self) -> FloatArray:
        scores: FloatArray = self.scores.max(axis=1)
        return scores

    def decide_alarm(self, batch: EncodedTable, effect: Interval, alpha: float) -> PeriodDecision:
        """A period of the reference keeps the scores that it has against the other periods."""
        values = self.features.compute_values(
            batch.rows.arrays[0], batch.missing_mask, effect.estimate, is_reference_period=False
        )
        evidence, digest = (
            self.model.compute_evidence(values),
            _compute_digest(batch.rows.arrays[0]),
        )
        scores, notes = self.model.compute_scores(values, evidence), self._describe_outliers(alpha)
        if is_reference_period := digest in self.digests:
            index = self.digests.index(digest)
            scores, effect = self.scores[index], _move_interval(effect, self.statistics[index])
            notes.append(
                Message(
                    f"These rows are period {self.labels[index]!r} of the reference, so they are "
                    "compared with its other periods."
                )
            )
        order = np.argsort(scores, kind="stable")
        maxima = np.maximum.accumulate(self.scores[:, order], axis=1)
        pvalues = np.empty(len(scores))
        pvalues[order[::-1]] = np.maximum.accumulate(_compute_pvalues(maxima, scores[order])[::-1])
        column_order = np.argsort(-scores[:-1], kind="stable")
        drifted_indices = column_order[pvalues[column_order] <= alpha][:MAX_SEGMENT_NOTE_COUNT]
        segment_notes = self._describe_segments(values, evidence, drifted_indices)
        score, pvalue = float(scores.max()), float(pvalues.min())
        threshold = self.find_threshold(alpha)
        alarm = Alarm(
            pvalue=pvalue,
            joint_pvalue=float(pvalues[-1]),
            joint_threshold=self.model.find_mmd2_threshold(values, threshold),
            null_distribution=self.statistics,
            column_pvalues=pvalues[:-1],
            column_order=column_order,
            column_decision=TestDecision(
                score, pvalue, threshold, self.max_scores, "", "approximate"
            ),
            neighbor_pvalue=None,
            notes=(*segment_notes, *notes),
        )
        return PeriodDecision(alarm, effect, np.append(scores[:-1], score), is_reference_period)

    def find_threshold(self, alpha: float) -> float:
        """Returns the score whose p-value is `alpha`."""
        maxima = _transform_scores(np.sort(self.max_scores)[::-1])
        ranks = np.arange(1, len(maxima) + 1)
        return math.expm1(np.interp(alpha * (len(maxima) + 1), ranks, maxima))

    def _describe_segments(
        self, values: FeatureValues, evidence: FloatArray, column_indices: IndexArray
    ) -> Iterator[Message]:
        """Yields a note for each column whose largest evidence is its location in one segment."""
        layout, names = self.model.layout, [*self.features.reference.encoder.kinds]
        for column in column_indices.tolist():
            index = np.where(layout.column_indices == column, evidence, -np.inf).argmax()
            if (segment := int(layout.segment_indices[index])) >= 0:
                name, category = self.features.get_segment(segment)
                is_higher = values.values[index] > self.model.fit.centers[index]
                yield Message(
                    f"Where {name!r} is {category!r}, {names[column]!r} is unusually "
                    f"{'high' if is_higher else 'low'} relative to the period's other rows."
                )

    def _describe_outliers(self, alpha: float) -> list[Message]:
        """Returns a note if periods far from the others have raised the threshold."""
        maxima = self.max_scores
        limit = OUTLYING_SCORE_RATIO * max(float(np.quantile(maxima, 0.75)), 2 * MIN_SCORE)
        if self.find_threshold(alpha) <= limit:
            return []
        names = format_names([self.labels[index] for index in np.flatnonzero(maxima > limit)])
        return [
            Message(
                f"The threshold is high because of the reference's most unusual periods: {names}. "
                "Remove them from the reference if they are not normal."
            )
        ]


def count_required_periods(alpha: float) -> int:
    """The smallest p-value is 1/(periods + 1)."""
    return max(math.ceil(1 / alpha - 1e-9) - 1, MIN_PERIOD_COUNT + 1)


def check_period_options(block_size: BlockSize, neighbors: object) -> None:
    """Rejects the options that only a permutation test has."""
    for option, is_set in (
        (Option("block_size", block_size), block_size not in ("auto", None, 1)),
        (Option("neighbors", neighbors), neighbors is True),
    ):
        if is_set:
            raise OptionError(
                t"{option} configures a permutation test, but with {Option('period')} the "
                t"reference's periods are the null; omit one of the two",
                option=option.name,
                value=option.value,
            )


def check_period_count(groups: PeriodGroups, period: ColumnName | None, alpha: float) -> None:
    count, min_count = int((groups.sizes >= MIN_ROW_COUNT).sum()), count_required_periods(alpha)
    if count < min_count:
        remedy = t""
        if count > MIN_PERIOD_COUNT:
            min_alpha = math.ceil(1000 / (count + 1)) / 1000
            remedy = t", or increase {Option('alpha')} to {min_alpha:g}"
        raise SampleSizeError(
            t"{Option('period', period)} divides the reference into {count:,} "
            t"period{'s' * (count != 1)} of at least {MIN_ROW_COUNT} rows, but "
            t"{Option('alpha', alpha)} needs {min_count:,}; add periods, or use shorter "
            t"ones{remedy}",
            argument="reference",
            column=period,
        )


def _move_interval(interval: Interval, estimate: float) -> Interval:
    shift = float(estimate) - interval.estimate
    low, high = interval.low + shift, interval.high + shift
    return replace(interval, estimate=float(estimate), low=low, high=high)


def _transform_scores(scores: FloatArray) -> FloatArray:
    transformed: FloatArray = np.log1p(np.maximum(scores, MIN_SCORE))
    return transformed


def _compute_pvalues(null_scores: FloatArray, scores: FloatArray) -> FloatArray:
    """Returns the p-value of each score among its column of the [period, score] `null_scores`.

    On average, a new score exceeds the k-th largest of K with probability k/(K + 1). Between two
    null scores the p-value is interpolated in the logarithm, which is conservative in a tail.
    Without that, the single most extreme of 20 to 38 periods would be the threshold at alpha=0.05.
    """
    null_values, values = _transform_scores(null_scores), _transform_scores(scores)
    is_above, min_value = null_values >= values, math.log1p(MIN_SCORE)
    upper = np.where(is_above, null_values, np.inf).min(axis=0)
    lower = np.where(is_above, -np.inf, null_values).max(axis=0, initial=-np.inf)
    counts = is_above.sum(axis=0)
    with np.errstate(invalid="ignore"):
        fractions = (upper - values) / (upper - np.maximum(lower, min_value))
    ranks = np.where(counts > 0, counts + fractions, 1)
    return np.where(scores > MIN_SCORE, ranks / (len(null_scores) + 1), 1.0)


def _compute_digest(rows: Array) -> str:
    """Identifies encoded rows in any order. Integer arithmetic is the same on every machine."""
    bits = rows.astype(np.float64).view(np.uint64)
    multipliers = (2 * np.arange(bits.shape[1], dtype=np.uint64) + 1) * _HASH_MULTIPLIER
    hashes = np.sort(((bits ^ (bits >> np.uint64(32))) * multipliers).sum(axis=1))
    return hashlib.blake2b(hashes.astype("<u8").tobytes(), digest_size=8).hexdigest()
