"""P-values of splits of independent rows: tail approximations, and an exact permutation test."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtrc

from .._backends.blocks import build_upper_block
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._resampling.options import TestOptions
from .._resampling.permutations import PermutationSampler
from .._resampling.pvalues import MIN_PVALUE
from .._types import BitArray, FloatArray
from .features import FeatureSeries, Splits
from .scan import project_rows

# The parts of alpha for the search over all ranges of rows, and for that within each segment.
RANGE_WEIGHT, SEGMENT_WEIGHT = 0.2, 0.8
# Set by simulation. The second gives wide ranges, which are few, no more than their share of alpha.
RANGE_COUNT_FACTOR, MIN_RANGE_COUNT_PER_SCALE = 0.2, 3.0

BIN_COUNT = 64  # so that a set of bins is one word of bits
BATCH_SIZE = 128
TIE_TOLERANCE = 1e-4  # relative; the draws are sums in float32


class SplitMoments[Number: (float, FloatArray)](NamedTuple):
    """A split's gain, and what the rows on both sides imply for it if there is no change."""

    gain: Number
    variance: Number  # of a row along the witness function
    dimension: Number  # the total variance over that one
    skewness: Number  # of the contrast along the witness function


def measure_split(series: FeatureSeries, start: int, index: int, stop: int) -> SplitMoments[float]:
    values = project_rows(series, start, index, stop)
    m, n, count = index - start, stop - index, stop - start
    values -= values.sum() / count
    squares, after_sum = values * values, float(values[m:].sum())
    variance = max(float(squares.sum()) / (count - 1), series.min_variance)
    skewness = float(np.einsum("i,i", squares / variance, values)) / math.sqrt(variance) / count
    return SplitMoments(
        after_sum**2 * count / (m * n),
        variance,
        max(series.compute_variance(start, stop) / variance, 1.0),
        skewness * (m - n) / math.sqrt(m * n * count),
    )


def compute_tails(splits: Splits, moments: SplitMoments[FloatArray]) -> FloatArray:
    """Returns the probability of each gain at a split that was fixed in advance."""
    gains, variances, dimensions, skewness = moments
    scores = correct_for_skewness(gains / variances, dimensions, skewness)
    # The variance includes the contrast, so a score is at most the row count. At that limit, this
    # factor gives the probability that a random assignment separates two halves completely.
    scores *= 1 + np.maximum(scores - dimensions, 0) / (3 * splits.lengths)
    tails: FloatArray = chdtrc(dimensions, scores)
    return tails


def correct_for_skewness(
    scores: FloatArray, dimensions: FloatArray, skewness: FloatArray
) -> FloatArray:
    """Reduces chi-square `scores` as Bennett's inequality does for a skewed sum.

    Otherwise a few rare values in a short segment would be significant.
    """
    excess = np.maximum(np.sqrt(scores) - np.sqrt(dimensions - 1), 0) * np.maximum(skewness, 0)
    excess = np.maximum(excess, 1e-4)
    corrected: FloatArray = scores * 2 * ((1 + excess) * np.log1p(excess) - excess) / excess**2
    return corrected


def adjust_for_ranges(tails: FloatArray, splits: Splits, row_count: int) -> FloatArray:
    """Returns p-values, not capped at 1, for splits whose neighbors were searched for as well.

    The factor has the form of Siegmund's approximation for a scan over all ranges of rows.
    """
    tails = np.maximum(tails, MIN_PVALUE)
    counts = row_count / splits.effective_sizes + MIN_RANGE_COUNT_PER_SCALE * math.log2(row_count)
    factors: FloatArray = RANGE_COUNT_FACTOR / RANGE_WEIGHT * counts * (1 - np.log(tails)) ** 2
    return tails * factors


def adjust_for_segment(tail: float, length: int, row_count: int, min_size: int) -> float:
    """The same for the best split of a given segment of `length` rows."""
    tail = max(tail, MIN_PVALUE)
    count = 1 + math.log(length / min_size - 1) * (1 - math.log(tail))
    return tail * count / get_segment_weight(length, row_count)


def get_segment_weight(length: int, row_count: int) -> float:
    """Returns the part of alpha for a segment of `length` rows."""
    return SEGMENT_WEIGHT * length / row_count


def compute_permutation_pvalue(
    backend: Backend,
    series: FeatureSeries,
    start: int,
    stop: int,
    min_size: int,
    options: TestOptions,
) -> float:
    """Tests the largest gain of a split between equal bins of a segment, by permuting the bins.

    The draws stop once the p-value is certain to exceed the segment's part of alpha.
    """
    bin_size = -(-(stop - start) // BIN_COUNT)
    bin_sums = np.diff(series.sums[start : stop + 1 : bin_size], axis=0)
    bin_sums -= bin_sums.mean(axis=0)
    table, bin_count = np.einsum("af,bf->ab", bin_sums, bin_sums), len(bin_sums)
    if (trace := float(table.trace())) <= series.min_variance * bin_size:
        return 1.0
    table /= trace
    gram, blocks = GramOperator.from_table(table[None], 1.0), [build_upper_block(0, bin_count)]
    margin = min(max(1, min_size // bin_size), bin_count // 2)
    counts = np.arange(margin, bin_count - margin + 1)
    sampler = PermutationSampler(bin_count, options.resample_count, options.seed)
    max_count = options.alpha * get_segment_weight(stop - start, series.row_count) * sampler.count
    exceedance_count, threshold = 0, math.inf
    for first in range(0, sampler.count, BATCH_SIZE):
        orders = sampler.generate_batch(backend.context, first, BATCH_SIZE)
        # The bins before each split of each order are one assignment.
        bits = np.uint64(1) << orders.astype(np.uint64)
        prefixes: BitArray = bits.cumsum(axis=1, dtype=np.uint64)[:, counts - 1]
        backend.progress.expect_work(
            backend.costs.estimate_quadratic_forms(bin_count, 1, prefixes.size)
        )
        _, pair_sums = backend.compute_quadratic_forms(gram, blocks, prefixes.reshape(-1, 1), 0.0)
        squares = table.diagonal()[orders].cumsum(axis=1)[:, counts - 1]
        squares += 2 * pair_sums.reshape(squares.shape)
        maxima = (squares / (counts * (bin_count - counts))).max(axis=1)
        threshold = threshold if first else maxima[0] * (1 - TIE_TOLERANCE)
        exceedance_count += int(np.count_nonzero(maxima >= threshold))
        if exceedance_count > max(max_count, 1):
            break
    return exceedance_count / sampler.count
