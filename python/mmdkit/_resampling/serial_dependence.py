"""Detection of dependence between the consecutive rows of a sample, as the kernel sees them.

The tests take time linear in the rows. A false detection costs only a little power, so their
thresholds are low. Each array of `gram.rows` is one sample, and `gram` has one kernel.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends.blocks import Block, BlockShape
from .._backends.operator import KERNEL, GramOperator
from .._backends.protocol import Backend
from .._gram.precision import get_kernel_rounding
from .._types import Array, BoolArray, FloatArray, IndexArray
from .low_frequencies import BinnedFeatures, compute_binned_features

MIN_ROWS = 8
# The lag-1 test reads a quarter of each sample, within these limits. What it misses in 512 rows
# shifts the null distribution by less than a fifth of its standard deviation.
MIN_WINDOW_ROWS, MAX_WINDOW_ROWS = 512, 8192
BASELINE_BLOCK_ROWS = 64
LAG_ONE_Z_THRESHOLD = 2.4

LOW_FREQUENCY_Z_THRESHOLD = 2.95
MAX_SHORT_ROWS = 64  # in so few rows, whatever that test can detect shows at the first lag too

# The thresholds for the sums of two samples' scores. All together detect dependence in about 4% of
# independent samples.
LAG_ONE_SUM_THRESHOLD, LOW_FREQUENCY_SUM_THRESHOLD = 3.3, 3.5

# A sample has changed part-way if its low-frequency score is high until the change is removed, the
# other's scores are low, and the two have steps of similar length.
CHANGE_Z_THRESHOLD, MAX_STABLE_Z = 4.0, 1.8
MIN_STEP_RATIO, STEP_Z_THRESHOLD = 0.65, 2.5

SORT_CHECK_ROWS, SORT_CHECK_COLUMNS = 2048, 128  # the columns are those held at once
MIN_NONMODAL_COUNT = 4  # with fewer other values, a nearly constant column is monotonic by chance
# Weights for the kernel at three lags that cancel a constant and a term in the lag's square, which
# is all that a smooth trend contributes.
LOCAL_LAGS, LOCAL_WEIGHTS = (1, 4, 8), (1.0, -1.3125, 0.3125)
LOCAL_Z_THRESHOLD = 3.0
# The random gaps in a sorted column give a contrast of up to this many variances over the rows.
MAX_SORTING_CONTRAST = 5.0


class SortKey(NamedTuple):
    """The columns by which a sample is sorted or grouped."""

    columns: IndexArray
    run_indices: IndexArray  # per row of the window; constant where discrete key columns are


class StepLengths(NamedTuple):
    """[series, sample] mean squared distances between adjacent rows' features, and their errors."""

    means: FloatArray
    standard_errors: FloatArray

    def is_shorter(self, series: int, sample: int) -> bool:
        """Whether `sample` has significantly shorter steps than the other of two samples."""
        shortfall = self.means[series, 1 - sample] - self.means[series, sample]
        return bool(shortfall > STEP_Z_THRESHOLD * math.hypot(*self.standard_errors[series]))


class CorrelationScores(NamedTuple):
    """One sample's z-scores."""

    lag_one: float
    by_corner: Sequence[float] = (0.0,)  # at low frequencies
    features: BinnedFeatures | None = None

    @property
    def low_frequency(self) -> float:
        return max(self.by_corner)

    @property
    def is_significant(self) -> bool:
        return self.lag_one > LAG_ONE_Z_THRESHOLD or self.low_frequency > LOW_FREQUENCY_Z_THRESHOLD


def is_serially_dependent(backend: Backend, gram: GramOperator) -> bool:
    """Whether any sample's rows are correlated for a reason other than sorting or a change."""
    scores = score_correlation(backend, gram)
    correlated = [index for index, score in enumerate(scores) if score.is_significant]
    if not correlated:
        pairs = itertools.combinations(scores, 2)
        correlated = [*range(len(scores))] * any(itertools.starmap(_are_jointly_significant, pairs))
    elif len(scores) == 2 and len(correlated) == 1 and _has_changed(backend, gram, scores):
        return False
    for index in correlated:
        sample_gram = _replace_arrays(gram, [gram.rows.arrays[index]])
        key = find_sort_key(sample_gram)
        if key is None or has_local_dependence(backend, sample_gram, key):
            return True
    return False


def _are_jointly_significant(x: CorrelationScores, y: CorrelationScores) -> bool:
    return x.lag_one + y.lag_one > LAG_ONE_SUM_THRESHOLD or any(
        a + b > LOW_FREQUENCY_SUM_THRESHOLD for a, b in zip(x.by_corner, y.by_corner, strict=False)
    )


def _has_changed(backend: Backend, gram: GramOperator, scores: list[CorrelationScores]) -> bool:
    """Whether one of two samples has a step or a trend, and the other no sign of dependence.

    Dependence brings adjacent rows closer than in the other sample, and a change does not.
    """
    changed = int(scores[1].is_significant)
    score, other_score = scores[changed], scores[1 - changed]
    if (
        score.features is None
        or score.low_frequency < CHANGE_Z_THRESHOLD
        or max(other_score.lag_one, other_score.low_frequency) > MAX_STABLE_Z
        or score.features.compute_residual_scores().max() > MAX_STABLE_Z
    ):
        return False
    steps = measure_steps(backend, gram)
    shortest, longest = sorted(steps.means[0].tolist())
    return shortest >= MIN_STEP_RATIO * longest and not steps.is_shorter(0, changed)


def are_both_serially_dependent(backend: Backend, x: GramOperator, y: GramOperator) -> bool:
    """The same for paired variables. A permutation test is exact if either is exchangeable."""
    if not all(score_correlation(backend, gram)[0].is_significant for gram in (x, y)):
        return False
    keys = [find_sort_key(gram) for gram in (x, y)]
    if (shared_key := keys[0] or keys[1]) is None:
        return True
    runs_only = shared_key._replace(columns=shared_key.columns[:0])
    return any(
        has_local_dependence(backend, gram, key or runs_only)
        for gram, key in zip((x, y), keys, strict=True)
    )


def score_correlation(backend: Backend, gram: GramOperator) -> list[CorrelationScores]:
    """Returns each sample's scores, which are 0 for fewer than `MIN_ROWS` rows."""
    samples = gram.rows.arrays
    scores = [CorrelationScores(0.0)] * len(samples)
    if indices := [index for index, sample in enumerate(samples) if len(sample) >= MIN_ROWS]:
        gram = _replace_arrays(gram, [samples[index] for index in indices])
        lag_one = _score_lag_one(backend, gram)
        for index, score in zip(indices, lag_one, strict=True):
            scores[index] = CorrelationScores(score)
        if gram.row_count > MAX_SHORT_ROWS * len(indices) or max(lag_one) > 1:
            for index, features in zip(
                indices, compute_binned_features(backend, gram), strict=True
            ):
                by_corner = features.compute_scores().tolist()
                scores[index] = CorrelationScores(scores[index].lag_one, by_corner, features)
    return scores


def _replace_arrays(gram: GramOperator, arrays: Sequence[Array]) -> GramOperator:
    return gram._replace(rows=gram.rows._replace(arrays=tuple(arrays)))


def _select_window(sample: Array) -> Array:
    row_count = min(len(sample), max(MIN_WINDOW_ROWS, len(sample) // 4), MAX_WINDOW_ROWS)
    return sample[: row_count - row_count % 2]


def _evaluate_lag(backend: Backend, gram: GramOperator, lag: int) -> FloatArray:
    """Returns the [kernel, row] values k(t, t + lag)."""
    count = gram.row_count
    return backend.evaluate_block(gram, Block(0, count - lag, lag, count, BlockShape.DIAGONAL))


def compute_z_score(terms: FloatArray, min_deviation: float) -> float:
    """The terms normalize themselves, so a few extreme ones cannot give a large score."""
    total, squares = float(terms.sum()), float(np.einsum("i,i", terms, terms))
    return total / math.sqrt(squares + len(terms) ** 2 * min_deviation**2 + 1e-300)


def _score_lag_one(backend: Backend, gram: GramOperator) -> list[float]:
    """Compares the kernel between adjacent rows with that between rows half a window apart."""
    windows = [_select_window(sample) for sample in gram.rows.arrays]
    gram, blocks, ranges, start = _replace_arrays(gram, windows), [], [], 0
    for window in windows:
        half = len(window) // 2
        block_count = -(-half // BASELINE_BLOCK_ROWS)
        size = half // block_count
        for top in range(start, start + block_count * size, size):
            far = top + block_count * size
            blocks.append(Block(top, top + size, far, far + size))
        ranges.append((start, start + 2 * block_count * size, size))
        start += len(window)
    row_sums = backend.compute_sums([gram], blocks, row_sums=[KERNEL]).row_sums[0, 0]
    adjacent, scores = _evaluate_lag(backend, gram, 1)[0], []
    for start, stop, size in ranges:
        row_means = row_sums[start:stop] / size
        mean = float(row_means.sum()) / (stop - start)
        terms = adjacent[start : stop - 1] - row_means[1:] - row_means[:-1] + mean
        scores.append(compute_z_score(terms * gram.scale_factor, _get_rounding(gram, mean)))
    return scores


def _get_rounding(gram: GramOperator, kernel_value: float) -> float:
    return get_kernel_rounding(gram) * abs(kernel_value) * gram.scale_factor


def find_sort_key(gram: GramOperator) -> SortKey | None:
    """Returns the monotonic numeric columns and the grouped categorical ones of a single sample."""
    (sample,), numeric_count = gram.rows.arrays, gram.rows.numeric_column_count
    spaced_rows = sample[:: -(-len(sample) // SORT_CHECK_ROWS)]
    is_key = np.concatenate(
        [
            _find_key_columns(
                spaced_rows[:, start : start + SORT_CHECK_COLUMNS], numeric_count - start
            )
            for start in range(0, sample.shape[1], SORT_CHECK_COLUMNS)
        ]
    )
    if not is_key.any():
        return None
    window = _select_window(sample)[:, is_key]
    changes: BoolArray = window[1:] != window[:-1]
    is_discrete = changes.mean(axis=0) < 1 / (LOCAL_LAGS[-1] + 1)
    run_indices = np.append(0, changes[:, is_discrete].any(axis=1).cumsum())
    return SortKey(np.flatnonzero(is_key), run_indices)


def _find_key_columns(rows: Array, numeric_count: int) -> BoolArray:
    values = rows.astype(np.float64)
    differences = np.diff(values, axis=0)
    is_key: BoolArray = (differences >= 0).all(axis=0) | (differences <= 0).all(axis=0)
    run_counts = np.count_nonzero(differences, axis=0) + 1
    for column in range(max(numeric_count, 0), values.shape[1]):
        is_grouped = 2 * run_counts[column] <= len(values)
        is_key[column] = is_grouped and len(np.unique(values[:, column])) == run_counts[column]
    is_key &= (values != values[len(values) // 2]).sum(axis=0) >= MIN_NONMODAL_COUNT
    return is_key


def has_local_dependence(backend: Backend, gram: GramOperator, key: SortKey) -> bool:
    """Whether nearby rows of a sorted sample are more alike than the trend along `key` implies."""
    (sample,) = gram.rows.arrays
    window = np.array(_select_window(sample))
    window[:, key.columns] = window[0, key.columns]
    gram, max_lag = _replace_arrays(gram, [window]), LOCAL_LAGS[-1]
    if len(window) < 2 * max_lag:
        return False
    count = len(window) - max_lag
    lagged = [_evaluate_lag(backend, gram, lag)[0, :count] for lag in LOCAL_LAGS]
    contrasts = np.einsum("l,lt->t", LOCAL_WEIGHTS, lagged) * gram.scale_factor
    contrasts *= key.run_indices[:count] == key.run_indices[max_lag:]
    distant_mean = float(_evaluate_lag(backend, gram, len(window) // 2).mean())
    variance = (float(backend.evaluate_diagonal(gram).mean()) - distant_mean) * gram.scale_factor
    return (
        contrasts.sum() > MAX_SORTING_CONTRAST * variance
        and compute_z_score(contrasts, _get_rounding(gram, distant_mean)) > LOCAL_Z_THRESHOLD
    )


def measure_steps(backend: Backend, gram: GramOperator) -> StepLengths:
    """Returns one series per kernel, from leading rows, which precede a change in the sample."""
    means, standard_errors = [], []
    for sample in gram.rows.arrays:
        leading = _replace_arrays(gram, [_select_window(sample[: max(len(sample) // 2, 2)])])
        diagonal = _evaluate_lag(backend, leading, 0)
        steps = diagonal[:, 1:] + diagonal[:, :-1] - 2 * _evaluate_lag(backend, leading, 1)
        means.append(steps.mean(axis=1))
        # Adjacent steps share a row, which about doubles the variance of their mean.
        standard_errors.append(steps.std(axis=1) * math.sqrt(2 / steps.shape[1]))
    return StepLengths(np.stack(means, axis=1), np.stack(standard_errors, axis=1))
