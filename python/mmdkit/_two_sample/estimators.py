"""Estimates of MMD² from kernel sums."""

import numpy as np

from .._backends.blocks import Block, BlockShape, build_two_sample_blocks
from .._backends.host import generate_permutation
from .._backends.operator import KERNEL, GramOperator
from .._backends.protocol import Backend
from .._gram.univariate import SortedSample, sort_pooled_samples, supports_univariate
from .._resampling.coefficients import compute_biased_mmd2, compute_unbiased_mmd2
from .._resampling.streams import Stream
from .._types import BoolArray, FloatArray, IndexArray, QuadraticEstimator

LINEAR_BATCH_SIZE = 1 << 16


def estimate_quadratic_mmd2(
    backend: Backend, gram: GramOperator, m: int, estimator: QuadraticEstimator
) -> float:
    """Returns MMD² between the first `m` rows and the others, from all pairs."""
    n = gram.row_count - m
    if is_univariate := supports_univariate(backend, gram):
        block_sums, _ = compute_univariate_sums(backend, *sort_pooled_samples(backend, gram, m))
    else:
        sums = backend.compute_sums([gram], build_two_sample_blocks(m, n), totals=[KERNEL])
        block_sums = sums.totals[0].tolist()
    within_x, within_y, across = block_sums
    if estimator == "unbiased":
        return compute_unbiased_mmd2(within_x, within_y, across, m, n)
    diagonal = np.zeros(0) if is_univariate else backend.evaluate_diagonal(gram)
    estimate = compute_biased_mmd2(within_x, within_y, across, diagonal, m, n)
    # For a built-in kernel it is a squared norm, so a negative value is rounding error.
    return estimate if gram.callback else max(estimate, 0.0)


def compute_univariate_sums(
    backend: Backend, sample: SortedSample, is_x: BoolArray
) -> tuple[list[float], FloatArray]:
    """Returns the sums within x, within y and across, and each point's sum over all the others."""
    to_x, to_y = sample.compute_row_sums(backend, np.array([is_x, ~is_x], dtype=np.float64))
    block_sums = [to_x[is_x].sum() / 2, to_y[~is_x].sum() / 2, to_y[is_x].sum()]
    to_x += to_y
    return [float(block_sum) for block_sum in block_sums], to_x


def select_linear_pairs(m: int, n: int, seed: int) -> tuple[IndexArray, IndexArray]:
    """Returns a [2, pair] array of pooled row indices for each sample: random, disjoint pairs."""
    count = min(m, n) // 2
    x = generate_permutation(seed, Stream.SHUFFLE_X, m)[: 2 * count].reshape(2, count)
    y = generate_permutation(seed, Stream.SHUFFLE_Y, n)[: 2 * count].reshape(2, count) + m
    return x, y


def compute_linear_terms(backend: Backend, gram: GramOperator, m: int, seed: int) -> FloatArray:
    """Returns independent terms k(x, x') + k(y, y') - k(x, y') - k(x', y), each of mean MMD².

    Rows are paired at random, so their order does not matter.
    """
    x, y = select_linear_pairs(m, gram.row_count - m, seed)
    terms = np.empty(x.shape[1])
    for start in range(0, len(terms), LINEAR_BATCH_SIZE):
        batch = slice(start, start + LINEAR_BATCH_SIZE)
        (x1, x2), (y1, y2) = x[:, batch], y[:, batch]
        pairs = gram.select_rows(np.concatenate([x1, y1, x1, x2, x2, y2, y2, y1]))
        pair_count = 4 * len(x1)
        block = Block(0, pair_count, pair_count, 2 * pair_count, BlockShape.DIAGONAL)
        k = backend.evaluate_block(pairs, block).reshape(4, -1)
        terms[batch] = (k[0] - k[2]) + (k[1] - k[3])
    return terms
