"""Tests whose level holds asymptotically."""

import math

import numpy as np
lazy from scipy.special import stdtr, stdtrit

from .._backends.blocks import build_two_sample_blocks, build_upper_block
from .._backends.operator import KERNEL, SQUARED_KERNEL, GramOperator
from .._backends.protocol import Backend
from .._gram.centering import center_exactly, compute_raw_squares
from .._gram.precision import check_precision
from .._messages import Message
from .._resampling.coefficients import MMDCoefficients, compute_unbiased_mmd2
from .._resampling.options import TestOptions
from .._resampling.pvalues import MIN_PVALUE, NullSamples, TestDecision
from .._resampling.spectral import (
    CHI_SQUARE_SKEWNESS,
    estimate_unit_spectrum,
    sample_standardized_null,
    select_leading_weights,
)
from .._resampling.streams import Stream
from .estimators import compute_linear_terms


def compute_linear_decision(
    backend: Backend, gram: GramOperator, m: int, options: TestOptions
) -> TestDecision:
    """A one-sided t-test on the independent terms of the linear estimate."""
    terms = compute_linear_terms(backend, gram.to_float64(), m, options.seed)
    count, mean = len(terms), float(terms.mean())
    standard_error = float(terms.std(ddof=1)) / math.sqrt(count)
    standard_error = max(standard_error, 1e-14 * float(np.abs(terms).max()), 1e-290)
    # Under the null each term's sign is a fair coin, which bounds the p-value from below.
    min_pvalue = max(0.5 ** int(np.count_nonzero(terms)), MIN_PVALUE)
    pvalue = max(float(stdtr(count - 1, -mean / standard_error)), min_pvalue)
    threshold = -float(stdtrit(count - 1, options.alpha)) * standard_error
    if min_pvalue > options.alpha:
        threshold = max(threshold, mean)
    decision = TestDecision(mean, pvalue, threshold, None, "linear", "approximate")
    if 0.5**count <= options.alpha:
        return decision
    note = Message(
        f'method="linear" has {count} terms, so no p-value can be below {0.5**count:.3g}. Add '
        'rows, or use method="auto".'
    )
    return decision._replace(threshold=math.inf, notes=(note,))


def compute_spectral_null(
    backend: Backend, gram: GramOperator, m: int, options: TestOptions
) -> NullSamples:
    """The eigenvalue null, with the variance and the third moment of the permutation null."""
    row_count, n = gram.row_count, gram.row_count - m
    # Two passes over half of the matrix each.
    backend.progress.expect_work(backend.costs.estimate_sums([gram], row_count**2, sum_count=3))
    sums = backend.compute_sums([gram], build_two_sample_blocks(m, n), row_sums=[KERNEL])
    within_x, within_y, across = sums.row_sum_totals[0].tolist()
    statistic = compute_unbiased_mmd2(within_x, within_y, across, m, n)

    gram = center_exactly(gram, sums.row_sums[:, 0])
    sums = backend.compute_sums(
        [gram],
        [build_upper_block(0, row_count)],
        totals=gram.list_powers(3),
        row_sums=[SQUARED_KERNEL],
    )
    cubes, squares = 2 * sums.totals.item(), 2 * sums.row_sum_totals.item()
    raw_squares = compute_raw_squares(
        gram.centering_offsets, np.array([squares]), np.zeros((1, row_count))
    ).item()
    check_precision(gram, squares, raw_squares)

    null = NullSamples.from_constant(statistic, options.resample_count)
    if squares > 1e-26 * raw_squares:
        row_squares = sums.row_sums[0, 0]
        spectrum = estimate_unit_spectrum(backend, gram, row_squares, options, Stream.LANDMARKS_X)
        deviation, skewness = _compute_null_moments(
            m, n, squares, cubes, float((spectrum**3).sum())
        )
        weights = select_leading_weights(spectrum)
        null.values[1:] = deviation * sample_standardized_null(weights, skewness, options)
    return null


def _compute_null_moments(
    m: int, n: int, squares: float, cubes: float, unit_trace: float
) -> tuple[float, float]:
    """Returns the permutation null's standard deviation and skewness; tr(A³) = unit_trace |A|³."""
    scale, row_count = MMDCoefficients.from_sizes(m, n).scale, m + n
    unit_deviation = math.sqrt(2 / (scale * row_count * (row_count - 3)))
    deviation = scale * unit_deviation * math.sqrt(squares)
    if row_count < 6:
        return deviation, CHI_SQUARE_SKEWNESS * unit_trace
    # The probabilities that 2 to 6 given rows are all in the first group.
    p2, p3, p4, p5, p6 = (math.perm(m, k) / math.perm(row_count, k) for k in range(2, 7))
    pair_terms = 4 * cubes / squares**1.5 * (p2 - 6 * p3 + 13 * p4 - 12 * p5 + 4 * p6)
    triangle_terms = 8 * unit_trace * (p3 - 3 * p4 + 3 * p5 - p6)
    return deviation, (pair_terms + triangle_terms) / unit_deviation**3
