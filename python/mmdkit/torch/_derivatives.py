"""Calls the statistics' derivatives with a loss's inputs, for either backend."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._gram.gradients import ValueAndGradients
from .._independence.gradients import HSICProblem, differentiate_hsic, multiply_hsic_hessian
from .._two_sample.gradients import MMDProblem, differentiate_mmd2, multiply_mmd2_hessian
from .._types import FloatArray, MMDEstimator
from ._problem import LossInputs

# Returns a tensor as a float64 [row, column] array of the backend.
type RowConverter = Callable[[Tensor], FloatArray]


def compute_mmd_derivatives(
    backend: Backend,
    gram: GramOperator,
    estimator: MMDEstimator,
    inputs: LossInputs,
    requires_grad: tuple[bool, ...],
    convert_rows: RowConverter,
) -> ValueAndGradients:
    features = None if inputs.weight_features is None else convert_rows(inputs.weight_features)
    problem = MMDProblem(gram, len(inputs.x), estimator, features)
    *row_directions, weight_direction = inputs.directions
    if all(direction is None for direction in inputs.directions):
        return differentiate_mmd2(backend, problem, requires_grad)
    row_direction = None
    if given := [direction for direction in row_directions if direction is not None]:
        parts = [
            given[0].new_zeros(len(rows), gram.rows.column_count)
            if direction is None
            else direction.reshape(len(rows), -1).to(given[0].device)
            for rows, direction in zip(inputs[:2], row_directions, strict=True)
        ]
        row_direction = convert_rows(torch.cat(parts))
    products = multiply_mmd2_hessian(
        backend,
        problem,
        requires_grad,
        row_direction,
        None if weight_direction is None else convert_rows(weight_direction),
    )
    return ValueAndGradients(0.0, *products)


def compute_hsic_derivatives(
    backend: Backend,
    problem: HSICProblem,
    inputs: LossInputs,
    requires_grad: tuple[bool, ...],
    convert_rows: RowConverter,
) -> ValueAndGradients:
    directions = [None if rows is None else convert_rows(rows) for rows in inputs.directions[:2]]
    if all(direction is None for direction in directions):
        return differentiate_hsic(backend, problem, requires_grad)
    return ValueAndGradients(
        0.0, *multiply_hsic_hessian(backend, problem, requires_grad, directions)
    )
