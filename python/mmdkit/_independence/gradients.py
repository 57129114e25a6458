"""The derivatives of HSIC with respect to the rows. Bandwidths are constants.

Centering is a projection, so the differential of <Kc, Lc> is <dK, Lc>: only L must be centered.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .._backends.blocks import Block, BlockShape, build_upper_block
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._backends.scalars import invert_scalar
from .._gram.centering import add_centering_offsets, compute_centering_offsets
from .._gram.gradients import (
    PerVariable,
    ValueAndGradients,
    build_term_operator,
    has_variable_diagonal,
)
from .._gram.tangents import GramTangent, OperatorProduct, build_tangent, differentiate_gradient
from .._kernels.terms import LINEAR_TERM
from .._types import FloatArray, QuadraticEstimator
from .estimators import HSICTerms


class HSICProblem(NamedTuple):
    terms: HSICTerms
    estimator: QuadraticEstimator
    normalize: bool

    @property
    def value(self) -> float:
        return self.terms.normalize_hsic() if self.normalize else self.terms.hsic

    @property
    def cross_factor(self) -> float:
        """The derivative of the value with respect to the inner product of the two matrices."""
        return self.terms.invert_norms() if self.normalize else 1 / self.terms.divisor


def differentiate_hsic(
    backend: Backend, problem: HSICProblem, requires_grad: Sequence[bool]
) -> ValueAndGradients:
    """Returns the value, and the gradients that `requires_grad` selects."""
    variables, value = problem.terms[:2], problem.value

    def compute_gradient(index: int) -> FloatArray:
        variable, other = variables[index], variables[1 - index]
        gradient = _differentiate_product(backend, problem, variable.gram, other.gram)
        gradient *= problem.cross_factor
        if problem.normalize:
            own_gradient = _differentiate_product(backend, problem, variable.gram, variable.gram)
            gradient -= own_gradient * (value * invert_scalar(variable.squares))
        return gradient

    return ValueAndGradients(
        value, *[compute_gradient(i) if requires_grad[i] else None for i in (0, 1)]
    )


def multiply_hsic_hessian(
    backend: Backend,
    problem: HSICProblem,
    requires_grad: Sequence[bool],
    directions: Sequence[FloatArray | None],
) -> PerVariable:
    """Returns the gradients' derivatives along directions of the rows of x and of y."""
    grams = [variable.gram for variable in problem.terms[:2]]
    tangents = [build_tangent(backend, grams[i], directions[i]) for i in (0, 1)]
    changes = [_center_change(backend, tangent, problem.estimator) for tangent in tangents]

    def differentiate_twice(index: int, constant_index: int) -> FloatArray:
        return differentiate_gradient(
            backend,
            tangents[index],
            *_list_blocks(grams[index], problem.estimator),
            (0, grams[index].row_count),
            (_center_operator(backend, grams[constant_index], problem.estimator),),
            changes[constant_index],
        )

    factor = problem.cross_factor
    x, y = (factor * differentiate_twice(i, 1 - i) if requires_grad[i] else None for i in (0, 1))
    if not problem.normalize:
        return x, y, None

    # The gradient is factor × cross - value × own, in which all four change.
    products, inverses = [x, y], [invert_scalar(term.squares) for term in problem.terms[:2]]
    cross, own, rates, cross_change = {}, {}, [0.0, 0.0], 0.0
    for i, direction in enumerate(directions):
        if requires_grad[i] or direction is not None:
            cross[i] = _differentiate_product(backend, problem, grams[i], grams[1 - i])
            own[i] = _differentiate_product(backend, problem, grams[i], grams[i]) * inverses[i]
        if direction is not None:
            rates[i] = (own[i] * direction).sum()  # the relative change of the matrix's norm
            cross_change += (cross[i] * direction).sum()
    value, total_rate = problem.value, rates[0] + rates[1]
    value_change = factor * cross_change - value * total_rate
    for i, product in enumerate(products):
        if product is not None:
            product -= cross[i] * (factor * total_rate)
            product -= own[i] * (value_change - 2 * value * rates[i])
            product -= differentiate_twice(i, i) * (value * inverses[i])
    return x, y, None


def _list_blocks(
    gram: GramOperator, estimator: QuadraticEstimator
) -> tuple[list[Block], list[float]]:
    """Returns the blocks of an inner product in which `gram` varies, and their weights."""
    upper = build_upper_block(0, gram.row_count)
    if estimator == "biased" and has_variable_diagonal(gram):
        return [upper, upper._replace(shape=BlockShape.DIAGONAL)], [2.0, 1.0]
    return [upper], [2.0]


def _differentiate_product(
    backend: Backend, problem: HSICProblem, gram: GramOperator, constant: GramOperator
) -> FloatArray:
    """Returns the gradient of <Kc, Lc>. `gram` is K, and `constant` is U-centered L."""
    blocks, weights = _list_blocks(gram, problem.estimator)
    pair_weights = [_center_operator(backend, constant, problem.estimator)]
    return backend.compute_gradient(gram, blocks, weights, (0, gram.row_count), pair_weights)[1]


def _center_operator(
    backend: Backend, gram: GramOperator, estimator: QuadraticEstimator
) -> GramOperator:
    """The biased estimate needs HLH. The row sums of the U-centered L are its diagonal."""
    if estimator == "unbiased":
        return gram
    row_sums = backend.evaluate_diagonal(gram)[None]
    if gram.centering_offsets is None:  # two rows cannot be U-centered
        row_sums = row_sums + backend.evaluate_block(gram, build_upper_block(0, gram.row_count))
    return add_centering_offsets(gram, _compute_double_centering_offsets(row_sums))


def _compute_double_centering_offsets(row_sums: FloatArray) -> FloatArray:
    row_count = row_sums.shape[1]
    offsets: FloatArray = (row_sums - row_sums.sum() / (2 * row_count)) / row_count
    return offsets


def _center_change(
    backend: Backend, tangent: GramTangent, estimator: QuadraticEstimator
) -> list[OperatorProduct]:
    """Returns products that add up to the centered derivative of a Gram matrix."""
    if not (products := tangent.list_products()):
        return []
    row_count, addends = tangent.gram.row_count, []
    for product in products:
        sums = backend.compute_sums(product, [build_upper_block(0, row_count)], row_sums=[(0, 1)])
        addends.append(sums.row_sums[0])
        if estimator == "biased":
            addends.append(math.prod(map(backend.evaluate_diagonal, product)))
    row_sums = sum(addends[1:], addends[0])
    if estimator == "biased":
        offsets = _compute_double_centering_offsets(row_sums)
    else:
        offsets = compute_centering_offsets(row_sums, row_count)
    zeros = build_term_operator(offsets.T, LINEAR_TERM._replace(weight=0.0), tangent.gram)
    return [*products, (add_centering_offsets(zeros, offsets),)]
