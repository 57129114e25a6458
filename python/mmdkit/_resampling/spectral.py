"""The eigenvalue null: a weighted sum of centered chi-square variables."""

import math

import numpy as np

from .._backends import host
from .._backends.blocks import BlockShape
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._gram.matrices import evaluate_square_matrix
from .._types import FloatArray
from .options import TestOptions
from .streams import Stream, create_rng

DEFAULT_RANK = 400
MAX_RANK = 2048
LEADING_TERM_COUNT = 64
CHI_SQUARE_SKEWNESS = math.sqrt(8)


def estimate_unit_spectrum(
    backend: Backend,
    centered_gram: GramOperator,
    row_squares: FloatArray,
    options: TestOptions,
    stream: Stream,
) -> FloatArray:
    """Returns a U-centered matrix's eigenvalues, scaled to unit norm, from about `rank` rows.

    Rows are sampled in proportion to their sums of squares and reweighted, so that rare rows that
    dominate the matrix are included. With a zero diagonal, the sums of the eigenvalues' squares
    and cubes are then unbiased, in high dimension too.
    """
    rank, row_count = options.rank or DEFAULT_RANK, len(row_squares)
    importance = 0.8 * row_squares / row_squares.sum() + 0.2 / row_count
    probabilities = np.ones(row_count) if row_count <= rank else np.minimum(1, rank * importance)
    indices = np.flatnonzero(create_rng(options.seed, stream).random(row_count) < probabilities)
    if len(indices) >= 2:
        weights = probabilities[indices] ** -0.5 * math.sqrt(centered_gram.scale_factor)
        sample = centered_gram.select_rows(indices)
        matrix = evaluate_square_matrix(backend, sample, BlockShape.OFF_DIAGONAL)
        spectrum = host.compute_eigenvalues(matrix * weights * weights[:, None])
        if norm := math.sqrt((spectrum**2).sum()):
            return spectrum / norm
    return np.ones(1)  # without information, the most skewed null is the conservative one


def select_leading_weights(weights: FloatArray) -> FloatArray:
    leading: FloatArray = weights[np.argsort(-np.abs(weights), kind="stable")[:LEADING_TERM_COUNT]]
    return leading


def sample_standardized_null(
    weights: FloatArray, skewness: float, options: TestOptions
) -> FloatArray:
    """Returns draws with mean 0, variance 1 and about the given skewness.

    Each is the sum of weights * (z² - 1) / √2, plus a gamma variable for all the remaining terms.
    """
    rng, count = create_rng(options.seed, Stream.NORMALS), options.resample_count
    draws = np.empty(count)
    for batch in np.array_split(draws, -(-count // 10_000)):
        terms = rng.standard_normal((len(batch), len(weights))) ** 2 - 1
        batch[:] = (terms * weights).sum(axis=1) / math.sqrt(2)

    remainder_scale = math.sqrt(max(1 - (weights**2).sum(), 1e-12))
    remainder_skewness = (skewness - CHI_SQUARE_SKEWNESS * (weights**3).sum()) / remainder_scale**3
    shape = 4 / min(max(remainder_skewness, 1e-3), CHI_SQUARE_SKEWNESS) ** 2
    gammas = create_rng(options.seed, Stream.REMAINDER).standard_gamma(shape, count)
    draws += remainder_scale * (gammas - shape) / math.sqrt(shape)
    return draws
