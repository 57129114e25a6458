"""The variance of the unbiased MMD² under any two distributions, and its normal interval."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.special import stdtrit

from .._backends.blocks import build_two_sample_blocks
from .._backends.operator import KERNEL, SQUARED_KERNEL, GramOperator
from .._backends.protocol import Backend
from .._gram.centering import center_approximately, compute_centered_product, compute_raw_squares
from .._gram.precision import (
    check_precision,
    needs_centering,
    run_with_float64_retry,
    supports_uncentered_sums,
)
from .._resampling.coefficients import compute_biased_mmd2, compute_unbiased_mmd2
from .._types import FloatArray

MIN_VARIANCE_ROWS = 4  # per sample


class WithinSampleSums(NamedTuple):
    """One sample's sums over its own pairs."""

    row_sums: FloatArray
    squares: float


class TwoSampleSums(NamedTuple):
    """Sums that count each pair once. `totals` and `squares` are within x, within y and across."""

    totals: FloatArray
    squares: FloatArray
    row_sums: FloatArray  # [0 for the row's own sample or 1 for the other, pooled row]


class VarianceComponents(NamedTuple):
    """Unbiased estimates of the variances of single rows' effects and of pairs' interactions."""

    rows_x: float
    rows_y: float
    pairs_x: float
    pairs_y: float
    pairs_across: float

    def compute_null_variance(self, m: int, n: int) -> float:
        within = self.pairs_x / (m * (m - 1)) + self.pairs_y / (n * (n - 1))
        return 2 * within + 4 * self.pairs_across / (m * n)

    def compute_variance(self, m: int, n: int) -> float:
        """Returns the variance of the estimate from samples of any sizes `m` and `n`."""
        return 4 * max(0.0, self.rows_x / m + self.rows_y / n) + self.compute_null_variance(m, n)


class Moments(NamedTuple):
    """The unbiased MMD² and its sampling variance."""

    estimate: float
    variance: float
    null_variance: float  # the part that remains when the distributions are equal
    variance_slope: float  # the additional variance per unit of true MMD²
    smaller_size: int
    components: VarianceComponents


class SamplingVariance(NamedTuple):
    """The fields of `Moments` that an interval needs, for an estimate under a study design."""

    estimate: float
    variance: float
    null_variance: float
    variance_slope: float
    smaller_size: int


class MomentsWithRows(NamedTuple):
    """The moments, and the per-row values that they were assembled from."""

    moments: Moments
    row_sums: FloatArray  # as in `TwoSampleSums`
    diagonal: FloatArray


def compute_two_sample_sums(
    backend: Backend, gram: GramOperator, m: int, n: int, *, y_sums: WithinSampleSums | None = None
) -> list[TwoSampleSums]:
    """Returns the sums of each consecutive group of `m` and `n` rows, from one pass.

    With `y_sums`, there is one group, and the pairs within its last `n` rows are not visited.
    """
    starts = range(0, gram.row_count, m + n)
    blocks = [
        block
        for start in starts
        for block in build_two_sample_blocks(m, n, start=start, cross_output=1)
    ]
    if y_sums is not None:
        del blocks[1]
    sums = backend.compute_sums([gram], blocks, totals=[SQUARED_KERNEL], row_sums=[KERNEL])
    totals, squares, row_sums = sums.row_sum_totals[0], sums.totals[0], sums.row_sums[0]
    if y_sums is not None:
        row_sums[0, m:] = y_sums.row_sums
        totals = np.insert(totals, 1, y_sums.row_sums.sum() / 2)
        squares = np.insert(squares, 1, y_sums.squares)
    groups = zip(starts, totals.reshape(-1, 3), squares.reshape(-1, 3), strict=True)
    return [
        TwoSampleSums(group_totals, group_squares, row_sums[:, start : start + m + n])
        for start, group_totals, group_squares in groups
    ]


def compute_moments(backend: Backend, gram: GramOperator, m: int) -> MomentsWithRows:
    """Returns the moments for the first `m` rows against the others."""
    row_count = gram.row_count

    def compute_with_squares(gram: GramOperator) -> tuple[MomentsWithRows, FloatArray]:
        (sums,) = compute_two_sample_sums(backend, gram, m, row_count - m)
        diagonal = backend.evaluate_diagonal(gram)
        moments = assemble_moments(sums.squares, sums.row_sums, diagonal, m)
        squares = 2 * sums.squares.sum(keepdims=True)
        return MomentsWithRows(moments, sums.row_sums, diagonal), squares

    def compute_at_precision(gram: GramOperator) -> MomentsWithRows:
        if supports_uncentered_sums(gram):
            result, squares = compute_with_squares(gram)
            centered_squares = result.moments.components.pairs_across * row_count * row_count
            if not needs_centering(centered_squares, float(squares[0])):
                return result
        gram = center_approximately(backend, gram)
        result, squares = compute_with_squares(gram)
        row_sums = result.row_sums.sum(axis=0, keepdims=True)
        check_precision(
            gram, squares, compute_raw_squares(gram.centering_offsets, squares, row_sums)
        )
        return result

    return run_with_float64_retry(compute_at_precision, gram)


def assemble_moments(
    squares: FloatArray, row_sums: FloatArray, diagonal: FloatArray, m: int
) -> Moments:
    """From the `squares` and `row_sums` of `TwoSampleSums`, and the pooled rows' k(i, i)."""
    n = row_sums.shape[1] - m
    (within_x, across_x), (within_y, across_y) = row_sums[:, :m], row_sums[:, m:]
    across = float(across_x.sum())
    block_sums = (float(within_x.sum()) / 2, float(within_y.sum()) / 2, across)

    rows_x = float(np.var(within_x / (m - 2) - across_x / n, ddof=1))
    rows_y = float(np.var(within_y / (n - 2) - across_y / m, ddof=1))
    plug_in_variance = 4 * (rows_x / m + rows_y / n)
    pairs_x = max(0.0, compute_centered_product(2 * squares[0], within_x, within_x)) / (m * (m - 3))
    pairs_y = max(0.0, compute_centered_product(2 * squares[1], within_y, within_y)) / (n * (n - 3))
    centered_across = (
        squares[2] - (across_x**2).sum() / n - (across_y**2).sum() / m + across**2 / (m * n)
    )
    pairs_across = max(0.0, centered_across) / ((m - 1) * (n - 1))
    rows_x -= pairs_x / (m - 2) + pairs_across / n
    rows_y -= pairs_y / (n - 2) + pairs_across / m
    components = VarianceComponents(*map(float, (rows_x, rows_y, pairs_x, pairs_y, pairs_across)))

    biased_mmd2 = compute_biased_mmd2(*block_sums, diagonal, m, n)
    return Moments(
        compute_unbiased_mmd2(*block_sums, m, n),
        components.compute_variance(m, n),
        components.compute_null_variance(m, n),
        estimate_variance_slope(plug_in_variance, biased_mmd2),
        min(m, n),
        components,
    )


def estimate_variance_slope(plug_in_variance: float, biased_mmd2: float) -> float:
    if not plug_in_variance:
        return 0.0
    return plug_in_variance / max(biased_mmd2, math.sqrt(plug_in_variance) / 100)


def compute_normal_interval(
    moments: Moments | SamplingVariance, confidence: float
) -> tuple[float, float]:
    """Returns the estimate ± t standard errors, with the upper end raised where that is too low.

    Near MMD² = 0 a low estimate comes with a low standard error. So the upper end is at least the
    largest MMD² that lies within t of its own standard errors, as in Wilson's binomial interval.
    """
    estimate = moments.estimate
    t = float(stdtrit(moments.smaller_size - 1, (1 + confidence) / 2))
    radius, shift = t * math.sqrt(moments.variance), t * t * moments.variance_slope / 2
    variance_at_estimate = moments.null_variance + moments.variance_slope * max(estimate, 0.0)
    upper_radius = shift + math.sqrt(shift * shift + t * t * variance_at_estimate)
    return estimate - radius, estimate + max(radius, upper_radius)
