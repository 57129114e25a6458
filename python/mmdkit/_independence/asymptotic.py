"""Null distributions of HSIC that need no permutations. Both have the permutation variance."""

import math

import numpy as np
lazy from scipy.special import gammaincc, gammainccinv

from .._backends.blocks import build_upper_block
from .._backends.protocol import Backend
from .._resampling.options import TestOptions
from .._resampling.pvalues import MIN_PVALUE, NullSamples, TestDecision
from .._resampling.spectral import (
    CHI_SQUARE_SKEWNESS,
    estimate_unit_spectrum,
    sample_standardized_null,
    select_leading_weights,
)
from .._resampling.streams import Stream
from .estimators import KK, LL, HSICTerms, K, L
from .null_moments import estimate_null_shape

MIN_SKEWNESS = 1e-3  # practically normal; a gamma distribution needs a positive one


def compute_gamma_decision(backend: Backend, terms: HSICTerms, alpha: float) -> TestDecision:
    """The more conservative of two gamma distributions with the permutation null's variance.

    One has the null's skewness, and fits its body. The other has its kurtosis, and fits the far
    tail, which the first underestimates.
    """
    skewness, kurtosis = estimate_null_shape(backend, terms) or (CHI_SQUARE_SKEWNESS, 0.0)
    # A gamma of a smaller shape than one chi-square has almost no mass above its mean, and alone
    # would reject a typical statistic.
    body_shape = 4 / min(max(skewness, MIN_SKEWNESS), CHI_SQUARE_SKEWNESS) ** 2
    shapes = np.array([body_shape, 6 / max(kurtosis, 6 / body_shape)])
    scales = terms.null_deviation / np.sqrt(shapes)
    pvalue = float(gammaincc(shapes, np.maximum(0.0, shapes + terms.hsic / scales)).max())
    threshold = float(((gammainccinv(shapes, alpha) - shapes) * scales).max())
    return TestDecision(
        terms.hsic, max(pvalue, MIN_PVALUE), threshold, None, "gamma", "approximate"
    )


def compute_spectral_null(backend: Backend, terms: HSICTerms, options: TestOptions) -> NullSamples:
    """A weighted sum of chi-squared variables, with the permutation null's skewness."""
    x, y = terms.x.gram, terms.y.gram
    row_count = x.row_count
    sums = backend.compute_sums(
        [x, y], [build_upper_block(0, row_count)], totals=[KK + K, LL + L], row_sums=[KK, LL]
    )
    cubes, squares = 2 * sums.totals[:, 0], 2 * sums.row_sum_totals[:, 0]
    row_squares = sums.row_sums[:, 0]
    pair_skewness = math.sqrt(2) * row_count * float(np.prod(cubes / squares**1.5))

    x_spectrum = estimate_unit_spectrum(backend, x, row_squares[0], options, Stream.LANDMARKS_X)
    y_spectrum = estimate_unit_spectrum(backend, y, row_squares[1], options, Stream.LANDMARKS_Y)
    products = np.outer(select_leading_weights(x_spectrum), select_leading_weights(y_spectrum))
    weights = select_leading_weights(products.ravel())
    cubic_trace = float((x_spectrum**3).sum() * (y_spectrum**3).sum())
    skewness = CHI_SQUARE_SKEWNESS * cubic_trace + pair_skewness
    draws = terms.null_deviation * sample_standardized_null(weights, skewness, options)
    return NullSamples(terms.hsic, np.append(terms.hsic, draws), 0.0)
