"""Where changes could be: a scan at every scale, and the best split of a range of rows.

A split's gain is its squared contrast: the biased MMD² between its sides times its effective size,
which is also the scatter in feature space that the split removes.
"""

import math

import numpy as np
lazy from scipy.special import chdtri

from .._types import FloatArray, IndexArray
from .features import FeatureSeries, Splits

STEPS_PER_WIDTH = 3
# A peak's largest p-value, which falls with the root of the number of windows beyond this one.
CANDIDATE_PVALUE, CANDIDATE_WINDOW_COUNT = 5e-3, 50
MAX_CANDIDATE_COUNT = 2000  # per scale
DIMENSION_ROWS = 128
MIN_LOG_LIKELIHOOD = -50  # avoids underflow


def compute_gains(series: FeatureSeries, start: int, stop: int) -> FloatArray:
    """Returns the gain of the split at each index from `start` to `stop`, which is 0 at both."""
    first, length = series.sums[start], stop - start
    mean, counts = (series.sums[stop] - first) / length, np.arange(length + 1.0)
    # The squared norm of sums[i] - first - count * mean, without an array of those vectors.
    gains = series.project_sums(start, stop, -2 * mean)
    gains += counts * float((mean * mean).sum()) - gains[0]
    gains *= counts
    gains += series.project_sums(start, stop, -2 * first)
    gains += series.squared_norms[start : stop + 1] + series.squared_norms[start]
    gains[1:-1] *= length / (counts[1:-1] * counts[-2:0:-1])
    gains[0] = gains[-1] = 0
    return gains


def find_best_split(series: FeatureSeries, start: int, stop: int, min_size: int) -> int:
    return start + min_size + int(compute_gains(series, start, stop)[min_size:-min_size].argmax())


def project_rows(series: FeatureSeries, start: int, index: int, stop: int) -> FloatArray:
    """Returns each row's value of the split's witness function, which has unit norm."""
    sums = series.sums
    direction = (sums[stop] - sums[index]) / (stop - index)
    direction -= (sums[index] - sums[start]) / (index - start)
    direction /= math.sqrt((direction * direction).sum()) or 1.0
    products = series.project_sums(start, stop, direction)
    return products[1:] - products[:-1]


def compute_location_likelihood(
    series: FeatureSeries, start: int, stop: int, first: int, last: int
) -> FloatArray:
    """Returns the relative likelihood of one change in a range, at `first`, ..., `last`."""
    gains = compute_gains(series, start, stop)[first - start : last - start + 1]
    index = first + int(gains.argmax())
    before, after = np.split(project_rows(series, start, index, stop), [index - start])
    variance = (len(before) * before.var() + len(after) * after.var()) / (stop - start)
    log_likelihood = (gains - gains.max()) / (2 * max(variance, series.min_variance))
    likelihood: FloatArray = np.exp(np.maximum(log_likelihood, MIN_LOG_LIKELIHOOD))
    return likelihood


def find_median(likelihood: FloatArray) -> int:
    """Returns the posterior median, whose absolute error is smaller than that of the maximum."""
    cumulative = likelihood.cumsum()
    return int(np.searchsorted(cumulative, cumulative[-1] / 2))


def list_candidates(series: FeatureSeries, min_size: int) -> IndexArray:
    """Returns the peaks of moving two-sample statistics, at least `min_size` rows apart.

    Narrow windows come first, because a wide one may contain several changes.
    """
    row_count, dimension = series.row_count, _estimate_dimension(series)
    candidates, width = np.array([0, row_count]), min_size
    while 2 * width <= row_count:
        step = max(1, width // STEPS_PER_WIDTH)
        indices = np.arange(min_size, row_count - min_size + 1, step)
        splits = Splits(
            np.maximum(indices - width, 0), indices, np.minimum(indices + width, row_count)
        )
        contrasts = series.compute_contrasts(splits)
        ratios = np.einsum("sf,sf->s", contrasts, contrasts)
        peaks = _find_peaks(ratios, -(-width // step) - 1)
        ratios = ratios[peaks] / series.compute_variances(splits.starts[peaks], splits.stops[peaks])
        pvalue = CANDIDATE_PVALUE * min(1, math.sqrt(CANDIDATE_WINDOW_COUNT * width / row_count))
        threshold = chdtri(dimension, pvalue) / dimension
        strongest = np.argsort(-ratios, kind="stable")[:MAX_CANDIDATE_COUNT]
        indices = indices[peaks[strongest[ratios[strongest] > threshold]]]
        following = np.searchsorted(candidates, indices)
        distances = np.minimum(indices - candidates[following - 1], candidates[following] - indices)
        candidates = np.union1d(candidates, indices[distances >= max(min_size, width // 2)])
        width *= 2
    return candidates[1:-1]


def _find_peaks(values: FloatArray, radius: int) -> IndexArray:
    """Returns the indices of the values that are the first maximum within `radius` entries."""
    is_peak = np.ones(len(values), dtype=bool)
    for lag in range(1, radius + 1):
        is_peak[lag:] &= values[lag:] > values[:-lag]
        is_peak[:-lag] &= values[:-lag] >= values[lag:]
    return np.flatnonzero(is_peak)


def _estimate_dimension(series: FeatureSeries) -> float:
    """Returns tr(C)² / tr(C²) for the noise's covariance C, from differences of adjacent rows."""
    indices = np.arange(1, series.row_count, max(2, series.row_count // DIMENSION_ROWS))
    steps = series.compute_contrasts(Splits(indices - 1, indices, indices + 1))
    products = np.einsum("if,jf->ij", steps, steps)
    products /= products.trace() or 1.0
    diagonal_squares = float((products.diagonal() ** 2).sum())
    squares = float((products**2).sum()) - diagonal_squares
    return min(max((1 - diagonal_squares) / max(squares, 1e-12), 1.0), series.sums.shape[1])
