"""The batch alarm: one test over the joint MMD², every column, and any neighbor statistics.

Under each group assignment, each statistic becomes a score: minus the logarithm of its p-value
within its family, plus the logarithm of the family's weight. The test statistic is the largest
score. Scores treat the observed assignment like any other, so the test is exact.

The joint null hypothesis implies that of every column. By the closure principle, a column's
adjusted p-value is thus the larger of the alarm's and of Westfall and Young's step-down p-value
among the columns alone.
"""

import math
from typing import NamedTuple

import numpy as np

from .._messages import Message
from .._resampling.corrections import adjust_pvalues
from .._resampling.pvalues import SHORT_SERIES_NOTE, NullSamples, TestDecision
from .._types import FloatArray, IndexArray
from .attribution import SCORE_TOLERANCE, ColumnScores
from .contamination import GROUPED_ROWS_NOTE, NeighborEvidence

# The parts of alpha for the joint MMD² and for all columns together.
JOINT_WEIGHT, COLUMN_WEIGHT = 0.75, 0.25
# A few outliers cannot give a small p-value, so their weight is large. It takes nothing from the
# other families when the pooled rows have no outlier.
OUTLIER_WEIGHT = 3.0
NEIGHBOR_WEIGHT = 0.1  # of each neighbor statistic


class Alarm(NamedTuple):
    pvalue: float
    joint_pvalue: float  # adjusted, so at least `pvalue`
    joint_threshold: float  # `joint_pvalue` is at most alpha if MMD² exceeds this
    null_distribution: FloatArray  # of MMD²
    column_pvalues: FloatArray  # adjusted
    column_order: IndexArray  # the most drifted first
    column_decision: TestDecision  # of the largest score of any column or neighbors, for a plot
    neighbor_pvalue: float | None  # adjusted
    notes: tuple[Message, ...]


def decide_alarm(
    joint: NullSamples,
    columns: ColumnScores,
    alpha: float,
    long_run_pvalues: FloatArray,
    neighbors: NeighborEvidence | None = None,
) -> Alarm:
    """`long_run_pvalues` allow for each column's autocorrelation, and are 0 where it has none."""
    joint_decision = joint.make_decision(alpha, "")
    joint_scores = _compute_family_scores(joint.values[None], joint.tolerance, JOINT_WEIGHT)[0]
    scores = _compute_family_scores(columns.distribution_scores, SCORE_TOLERANCE, COLUMN_WEIGHT)
    outlier_scores = _compute_family_scores(columns.outlier_scores, SCORE_TOLERANCE, OUTLIER_WEIGHT)
    # A count of outliers that is too likely to raise the alarm must not outrank what could.
    outlier_scores[outlier_scores < math.log((1 + OUTLIER_WEIGHT) / alpha)] = -np.inf
    scores[columns.outlier_columns] = np.maximum(scores[columns.outlier_columns], outlier_scores)
    other_scores = scores.max(axis=0)
    if neighbors is not None:
        neighbor_scores = _compute_neighbor_scores(neighbors.statistics)
        unconfirmed_score = neighbor_scores[0]
        confirmed_score = _compute_neighbor_scores(neighbors.confirmations)[0]
        neighbor_scores[0] = min(unconfirmed_score, confirmed_score)
        other_scores = np.maximum(other_scores, neighbor_scores)
    sorted_maxima = np.sort(np.maximum(joint_scores, other_scores))

    joint_pvalues = _compute_tail_fractions(sorted_maxima, joint_scores, SCORE_TOLERANCE)
    joint_pvalue = float(joint_pvalues[0])
    threshold = _find_threshold(joint.values, joint_pvalues, alpha) + joint.tolerance
    threshold += joint.statistic - float(joint.values[0])
    notes = joint_decision.notes
    if math.isinf(joint_decision.threshold) and joint_pvalue > alpha:
        threshold = math.inf
    elif threshold >= joint.max_value and joint_pvalue > alpha:
        threshold, notes = math.inf, (*notes, SHORT_SERIES_NOTE)

    single_step = np.maximum(
        _compute_tail_fractions(sorted_maxima, scores[:, 0], SCORE_TOLERANCE),
        long_run_pvalues * len(scores) / COLUMN_WEIGHT,
    )
    pvalue = min(joint_pvalue, float(single_step.min()))
    neighbor_pvalue = None
    if neighbors is not None:
        neighbor_pvalue, unconfirmed_pvalue = _compute_tail_fractions(
            sorted_maxima, np.array([neighbor_scores[0], unconfirmed_score]), SCORE_TOLERANCE
        ).tolist()
        pvalue = min(pvalue, neighbor_pvalue)
        if unconfirmed_pvalue <= alpha < pvalue:
            notes = (*notes, GROUPED_ROWS_NOTE)
    step_down = np.maximum(
        _compute_step_down_pvalues(scores), adjust_pvalues(long_run_pvalues, "fwer")
    )
    assert joint_decision.null_distribution is not None
    return Alarm(
        pvalue,
        joint_pvalue,
        threshold,
        joint_decision.null_distribution + (joint.statistic - float(joint.values[0])),
        np.maximum(step_down, pvalue),
        np.lexsort((-scores[:, 0], step_down)),
        _summarize_scores(other_scores, sorted_maxima, alpha),
        neighbor_pvalue,
        notes,
    )


def _compute_tail_fractions(
    sorted_values: FloatArray, values: FloatArray, tolerance: float
) -> FloatArray:
    """Returns the fraction of `sorted_values` that reach each of `values`."""
    count = len(sorted_values)
    fractions: FloatArray = (count - np.searchsorted(sorted_values, values - tolerance)) / count
    return fractions


def _compute_family_scores(values: FloatArray, tolerance: float, weight: float) -> FloatArray:
    """Returns the scores of one family's [statistic, assignment] `values`.

    Ranks cannot tell the largest values of two families apart, so a score grows linearly beyond the
    second largest value, as for an exponential tail. It also falls below the smallest.
    """
    maxima = np.sort(values.max(axis=0, initial=-np.inf))
    if maxima[-1] <= maxima[0] + tolerance:
        return np.full(values.shape, -np.inf)
    clipped = values.clip(maxima[0] - tolerance, maxima[-2] + tolerance)
    scores: FloatArray = (values - clipped) / maxima.std()
    # Most values of a large family are below its smallest maximum.
    is_ranked = values > maxima[0]
    scores[is_ranked] -= np.log(_compute_tail_fractions(maxima, values[is_ranked], tolerance))
    scores += math.log(weight)
    return scores


def _compute_neighbor_scores(statistics: FloatArray) -> FloatArray:
    """Returns each assignment's largest score. Each statistic is a family of its own."""
    families = [
        _compute_family_scores(values[None], SCORE_TOLERANCE, NEIGHBOR_WEIGHT)
        for values in statistics
    ]
    scores: FloatArray = np.concatenate(families).max(axis=0)
    return scores


def _find_threshold(values: FloatArray, pvalues: FloatArray, alpha: float) -> float:
    """Returns the largest of `values` that is not significant."""
    return float(values[pvalues > alpha].max(initial=values.min()))


def _compute_step_down_pvalues(scores: FloatArray) -> FloatArray:
    order = np.argsort(scores[:, 0], kind="stable")
    maxima = np.maximum.accumulate(scores[order], axis=0)
    fractions = (maxima >= maxima[:, :1] - SCORE_TOLERANCE).mean(axis=1)
    pvalues = np.empty(len(order))
    pvalues[order[::-1]] = np.maximum.accumulate(fractions[::-1])
    return pvalues


def _summarize_scores(scores: FloatArray, sorted_maxima: FloatArray, alpha: float) -> TestDecision:
    values = np.maximum(scores, math.log(COLUMN_WEIGHT))
    pvalues = _compute_tail_fractions(sorted_maxima, values, SCORE_TOLERANCE)
    threshold = _find_threshold(values, pvalues, alpha)
    return TestDecision(float(values[0]), float(pvalues[0]), threshold, values[1:], "", "exact")
