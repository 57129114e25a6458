"""MMD² and its derivatives with respect to the rows. Bandwidths are constants.

Weighted rows multiply the kernel by a second Gram matrix, the linear kernel on the weights'
features. Their inner product is m n w[i] w[j] across the samples, and within a sample
m² w[i] w[j], divided by 1 - sum(w²) for the unbiased estimate. Each sample's w adds up to 1.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends.blocks import Block, BlockShape, build_two_sample_blocks
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._backends.scalars import clip_scalar, unwrap_scalar
from .._gram.gradients import (
    PerVariable,
    ValueAndGradients,
    build_term_operator,
    has_variable_diagonal,
)
from .._gram.tangents import build_tangent, differentiate_gradient
from .._kernels.terms import LINEAR_TERM
from .._resampling.coefficients import compute_block_weights
from .._types import FloatArray, IndexArray, MMDEstimator
from .estimators import select_linear_pairs


class MMDProblem(NamedTuple):
    """The first `m` rows of `gram` against the others."""

    gram: GramOperator
    m: int
    estimator: MMDEstimator
    weight_features: FloatArray | None = None


class _Expansion(NamedTuple):
    """The estimate as a weighted sum over blocks of the product of one or two matrices."""

    gram: GramOperator
    weight_grams: tuple[GramOperator, ...]
    blocks: list[Block]
    block_weights: list[float]
    row_indices: IndexArray | None = None  # of the rows of `gram` among the pooled rows


def differentiate_mmd2(
    backend: Backend, problem: MMDProblem, requires_grad: Sequence[bool]
) -> ValueAndGradients:
    """Without weights, one pass gives the value and the gradients that `requires_grad` selects."""
    gram, weight_grams, blocks, weights, _ = expansion = _expand_estimate(problem)
    pair_count = sum(block.shape is not BlockShape.DIAGONAL for block in blocks)
    row_range = _get_gradient_range(problem, expansion, requires_grad)
    value, gradient, weight_gradient = 0.0, None, None
    if any(requires_grad[:2]):
        is_variable = has_variable_diagonal(gram) or not pair_count
        count = len(blocks) if is_variable else pair_count
        value, gradient = backend.compute_gradient(
            gram, blocks[:count], weights[:count], row_range, weight_grams
        )
    if requires_grad[2]:
        _, weight_gradient = backend.compute_gradient(
            weight_grams[0], blocks, weights, (0, gram.row_count), [gram]
        )

    grams = [gram, *weight_grams]
    if pair_count and (gradient is None or weight_grams):
        product = tuple(range(len(grams)))
        sums = backend.compute_sums(grams, blocks[:pair_count], totals=[product]).totals[0]
        value = sum(map(operator.mul, weights[:pair_count], sums, strict=True))
    for block, weight in zip(blocks[pair_count:], weights[pair_count:], strict=True):
        entries = [backend.evaluate_block(factor, block) for factor in grams]
        value += weight * functools.reduce(operator.mul, entries).sum()
    value = unwrap_scalar(value)
    if problem.estimator == "biased":  # a squared norm, so a negative value is rounding error
        value = clip_scalar(value, 0.0, math.inf)
    x_gradient, y_gradient = _split_gradient(backend, problem, expansion, gradient, requires_grad)
    return ValueAndGradients(value, x_gradient, y_gradient, weight_gradient)


def multiply_mmd2_hessian(
    backend: Backend,
    problem: MMDProblem,
    requires_grad: Sequence[bool],
    row_direction: FloatArray | None,
    weight_direction: FloatArray | None,
) -> PerVariable:
    """Returns the gradients' derivatives along directions of the pooled rows and the features."""
    gram, weight_grams, blocks, weights, indices = expansion = _expand_estimate(problem)
    if indices is not None and row_direction is not None:
        row_direction = row_direction[backend.load_array(indices)]
    tangent = build_tangent(backend, gram, row_direction)
    weight_tangents = [build_tangent(backend, g, weight_direction) for g in weight_grams]
    row_product = weight_product = None
    if any(requires_grad[:2]):
        row_range = _get_gradient_range(problem, expansion, requires_grad)
        changes = [product for other in weight_tangents for product in other.list_products()]
        row_product = differentiate_gradient(
            backend, tangent, blocks, weights, row_range, weight_grams, changes
        )
    if requires_grad[2]:
        weight_product = differentiate_gradient(
            backend,
            weight_tangents[0],
            blocks,
            weights,
            (0, gram.row_count),
            (gram,),
            tangent.list_products(),
        )
    return *_split_gradient(backend, problem, expansion, row_product, requires_grad), weight_product


def _expand_estimate(problem: MMDProblem) -> _Expansion:
    gram, m, estimator, features = problem
    n = gram.row_count - m
    if estimator == "linear":
        return _expand_linear_estimate(gram, m, n)
    weight_grams = () if features is None else (build_term_operator(features, LINEAR_TERM, gram),)
    blocks = build_two_sample_blocks(m, n)
    weights = [*compute_block_weights(m, n, estimator == "unbiased" and features is None)]
    if estimator == "biased":
        blocks += [block._replace(shape=BlockShape.DIAGONAL) for block in blocks[:2]]
        weights += [1 / m**2, 1 / n**2]
    return _Expansion(gram, weight_grams, blocks, weights)


def _expand_linear_estimate(gram: GramOperator, m: int, n: int) -> _Expansion:
    """Returns the mean of k(x1, x2) + k(y1, y2) - k(x1, y2) - k(x2, y1) over the pairs."""
    x_pairs, y_pairs = select_linear_pairs(m, n, seed=0)
    indices, pair_count = np.concatenate([*x_pairs, *y_pairs]), x_pairs.shape[1]
    x1, x2, y1, y2 = ((start, start + pair_count) for start in range(0, len(indices), pair_count))
    blocks = [
        Block(*row_range, *column_range, BlockShape.DIAGONAL)
        for row_range, column_range in ((x1, x2), (y1, y2), (x1, y2), (x2, y1))
    ]
    weights = [sign / pair_count for sign in (1, 1, -1, -1)]
    return _Expansion(gram.select_rows(indices).to_float64(), (), blocks, weights, indices)


def _get_gradient_range(
    problem: MMDProblem, expansion: _Expansion, requires_grad: Sequence[bool]
) -> tuple[int, int]:
    row_count = expansion.gram.row_count
    if expansion.row_indices is not None:
        return 0, row_count
    return 0 if requires_grad[0] else problem.m, row_count if requires_grad[1] else problem.m


def _split_gradient(
    backend: Backend,
    problem: MMDProblem,
    expansion: _Expansion,
    gradient: FloatArray | None,
    requires_grad: Sequence[bool],
) -> tuple[FloatArray | None, FloatArray | None]:
    """Returns the rows of x and of y, given those of `_get_gradient_range`."""
    if gradient is None:
        return None, None
    row_count = problem.gram.row_count
    if (indices := expansion.row_indices) is not None:
        positions = np.full(row_count, -1)
        positions[indices] = np.arange(len(indices))
        positions = backend.load_array(positions)
        gradient = gradient[positions] * (positions >= 0)[:, None]  # 0 for an unpaired row
    return (
        gradient[: problem.m] if requires_grad[0] else None,
        gradient[problem.m - row_count :] if requires_grad[1] else None,
    )
