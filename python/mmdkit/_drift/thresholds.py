"""From the scores of simulated streams to the thresholds that give a mean run time."""

import bisect
import math
from typing import Any, NamedTuple

import numpy as np

from .._types import BoolArray, FloatArray, IndexArray

STAGE_COUNT = 8  # distinct thresholds while the window fills
MIN_SURVIVOR_COUNT, MAX_SURVIVOR_COUNT = 50, 50_000
# Scores within this fraction of their standard deviation are equal up to rounding.
TIE_TOLERANCE = 3e-3
# Ties are broken at random if they lengthen the mean delay to an alarm by more than this factor.
MAX_DELAY_RATIO = 1.05
# A Weyl sequence whose step is the golden ratio, in fixed point.
SEQUENCE_MODULUS, SEQUENCE_STEP = 1 << 32, 0x61C88647


class TieBreaker(NamedTuple):
    """A lower threshold for a full window, which applies to a row with some probability.

    A statistic of discrete data has few values, so that no single threshold gives the run time.
    """

    threshold: float = 0.0
    probability: float = 0.0


def generate_uniform(seed: int, index: Any) -> Any:
    """Returns a quasi-random number in [0, 1) for an integer `index`, or for each in an array."""
    offset = seed % SEQUENCE_MODULUS + index % SEQUENCE_MODULUS * SEQUENCE_STEP
    return offset % SEQUENCE_MODULUS / SEQUENCE_MODULUS


class TopKBuffer:
    """At least the `capacity` largest values of a long series, with their indices.

    Only these values can exceed a threshold. Every discarded value is at most `cutoff`.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity, self.series_length, self.cutoff = capacity, 0, -math.inf
        self.indices, self.values = np.zeros(0, dtype=np.int64), np.zeros(0)

    def append_values(self, values: FloatArray) -> None:
        offsets = np.flatnonzero(values > self.cutoff)
        self.indices = np.append(self.indices, self.series_length + offsets)
        self.values = np.append(self.values, values[offsets])
        self.series_length += len(values)
        if len(self.values) > 2 * self.capacity:
            self.cutoff = float(np.partition(self.values, -self.capacity)[-self.capacity])
            is_retained = self.values > self.cutoff
            self.indices, self.values = self.indices[is_retained], self.values[is_retained]


class SimulatedScores:
    """The largest scores of the windows that are filling, and of those that are full."""

    def __init__(self, capacity: int, standard_deviation: float) -> None:
        self.partial, self.full = TopKBuffer(capacity), TopKBuffer(capacity)
        self.tolerance = TIE_TOLERANCE * standard_deviation
        self.first_full_scores = np.zeros(0)  # all of one batch, to find the frequent values

    def append_scores(self, partial_scores: FloatArray, full_scores: FloatArray) -> None:
        self.partial.append_values(partial_scores)
        indices = self.full.series_length + np.arange(len(full_scores))
        if not self.full.series_length:
            self.first_full_scores = full_scores
        # The jitter orders tied scores as a tie breaker selects them.
        self.full.append_values(full_scores - self.tolerance * generate_uniform(0, indices))


def compute_score_thresholds(
    scores: SimulatedScores, window_size: int, ert: float
) -> tuple[FloatArray, TieBreaker]:
    """Returns score thresholds for 2, 3, ... `window_size` rows that give a mean run time of `ert`.

    While the window fills, each stage stops the fraction of runs that a constant hazard would.
    """
    partial_scores, full_scores, tolerance = scores.partial, scores.full, scores.tolerance
    run_count, partial_step_count = full_scores.series_length // window_size, window_size - 2
    thresholds, is_running = np.empty(window_size - 1), np.ones(run_count, dtype=bool)
    run_indices, steps = np.divmod(partial_scores.indices, max(1, partial_step_count))
    stage_length = max(1, min(window_size // STAGE_COUNT, int(ert / 20)))
    stopped_run_time = 0.0
    for start in range(0, partial_step_count, stage_length):
        stop, survivor_count = min(start + stage_length, partial_step_count), int(is_running.sum())
        if start and survivor_count < MIN_SURVIVOR_COUNT:
            thresholds[start:] = thresholds[start - 1]
            return thresholds, TieBreaker()
        entries = np.flatnonzero((steps >= start) & (steps < stop) & is_running[run_indices])
        candidate_runs, inverse = np.unique(run_indices[entries], return_inverse=True)
        run_maxima = np.full(len(candidate_runs), -np.inf)
        np.maximum.at(run_maxima, inverse, partial_scores.values[entries])
        # No alarm is possible at the first row, so the others have a hazard of 1 / (ert - 1).
        alarm_count = max(0, round(survivor_count - run_count * (1 - 1 / (ert - 1)) ** stop))
        min_threshold = max(partial_scores.cutoff, run_maxima.min(initial=0))
        candidates = np.append(np.sort(run_maxima)[::-1], min_threshold)
        threshold = candidates[min(alarm_count, len(run_maxima))]
        threshold = _separate_threshold(partial_scores.values[entries], threshold, tolerance)
        thresholds[start:stop] = threshold
        alarms = entries[partial_scores.values[entries] > threshold]
        stopped_runs, first_alarms = np.unique(run_indices[alarms], return_index=True)
        stopped_run_time += float((steps[alarms[first_alarms]] + 2).sum())
        is_running[stopped_runs] = False

    survivors = np.flatnonzero(is_running) if is_running.any() else np.arange(run_count)
    target_delay = (ert * run_count - stopped_run_time) / len(survivors) - window_size
    stride = -(-len(survivors) // MAX_SURVIVOR_COUNT)
    first_full_indices = survivors[::stride] * window_size + window_size - 1
    thresholds[-1], tie_breaker = _find_threshold(scores, first_full_indices, target_delay)
    return thresholds, tie_breaker


def _separate_threshold(scores: FloatArray, threshold: float, tolerance: float) -> float:
    """Moves `threshold` halfway to the next larger score.

    A simulated window is missing from its reference, so a value of a discrete statistic is only
    near the simulated one, and must not fall on either side of the threshold by chance.
    """
    larger_scores = scores[scores > threshold + tolerance]
    if len(larger_scores):
        return float(threshold + larger_scores.min()) / 2
    is_tied = np.count_nonzero(scores >= threshold - tolerance) > 2
    return threshold + is_tied * abs(threshold) / 2


def _find_threshold(
    scores: SimulatedScores, start_indices: IndexArray, target_delay: float
) -> tuple[float, TieBreaker]:
    """Returns the lowest threshold whose mean delay to an alarm is at least `target_delay`."""
    jittered, indices, tolerance = scores.full.values, scores.full.indices, scores.tolerance

    def compute_delay(has_alarm: BoolArray) -> float:
        if not len(alarms := indices[has_alarm]):
            return math.inf
        alarms = np.append(alarms, alarms[0] + scores.full.series_length)  # the series is cyclic
        return float((alarms[np.searchsorted(alarms, start_indices)] - start_indices).mean())

    if not len(jittered):
        return scores.full.cutoff, TieBreaker()
    order = np.argsort(jittered)
    rank = bisect.bisect_left(
        order, target_delay, key=lambda entry: compute_delay(jittered > jittered[entry])
    )
    uniforms = generate_uniform(0, indices)
    values = jittered + tolerance * uniforms
    score, probability = float(values[order[rank]]), float(uniforms[order[rank]])
    threshold = _separate_threshold(values, score, tolerance)
    smaller_scores = np.append(values, scores.first_full_scores)
    smaller_scores = smaller_scores[smaller_scores < score - tolerance]
    delay = compute_delay(values > threshold)
    if delay <= MAX_DELAY_RATIO * target_delay or not len(smaller_scores):
        return threshold, TieBreaker()
    return threshold, TieBreaker(float(score + smaller_scores.max()) / 2, probability)
