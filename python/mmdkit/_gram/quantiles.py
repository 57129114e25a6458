"""Quantiles of the positive values in a large array, without ordering the whole array."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .._backends.host import copy_range
from .._types import FloatArray

# A sample of this size locates a quantile to within this probability, at 3 standard errors.
SAMPLE_SIZE, PROBABILITY_MARGIN = 1021, 0.05
MIN_POSITIVE = math.ulp(0.0)


def compute_positive_quantiles(
    values: FloatArray, probabilities: Sequence[float], transform: Callable[[float], float]
) -> list[float] | None:
    """Interpolates between transformed values, or returns None if no value is positive.

    `values` must not be negative, `probabilities` must be ascending, and `transform` increasing.
    """
    for low, high in (_estimate_range(values, probabilities), (MIN_POSITIVE, math.inf)):
        candidates, zero_count, below_count = copy_range(values, low, high)
        if zero_count == len(values):
            return None
        last_rank, offset = len(values) - zero_count - 1, below_count - zero_count
        ranks = [probability * last_rank for probability in probabilities]
        if offset <= ranks[0] and ranks[-1] <= offset + len(candidates) - 1:
            break
    # Positive floats sort as their bit patterns do, and integers sort faster.
    bits, quantiles, start = candidates.view(np.int64), [], 0
    for rank in ranks:
        index, fraction = int(rank) - offset, rank % 1
        bits[start:].partition(index - start)
        low, start = transform(candidates[index]), index
        high = transform(candidates[index + 1 :].min()) if fraction else low
        quantiles.append(low + fraction * (high - low))
    return quantiles


def _estimate_range(values: FloatArray, probabilities: Sequence[float]) -> tuple[float, float]:
    """Returns limits that probably contain the quantiles."""
    if len(values) < 8 * SAMPLE_SIZE:
        return MIN_POSITIVE, math.inf
    sample = np.sort(values[:: len(values) // SAMPLE_SIZE])
    sample = sample[sample.searchsorted(MIN_POSITIVE) :]
    first = int((probabilities[0] - PROBABILITY_MARGIN) * len(sample))
    last = int((probabilities[-1] + PROBABILITY_MARGIN) * len(sample))
    return (
        float(sample[first]) if first > 0 else MIN_POSITIVE,
        float(sample[last]) if last < len(sample) else math.inf,
    )
