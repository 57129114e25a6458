"""Least squares, principal axes and kernel values. Matrices are indexed [variable, row]."""

from collections.abc import Callable

import numpy as np

from .._backends.blocks import Block
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.rows import RowSet
from .._gram.construction import build_gram_operator
from .._kernels.base import Kernel
from .._types import FloatArray, IndexArray

# Relative to a unit diagonal. It only makes collinear regressors solvable.
RIDGE = 1e-11
BATCH_ROWS = 4096


def solve_normal_equations(gram_matrix: FloatArray, products: FloatArray) -> FloatArray:
    """Returns [regressor, output] coefficients, given the regressors' `products` with outputs."""
    regularized = gram_matrix.copy()
    diagonal = gram_matrix.diagonal()
    regularized.flat[:: len(diagonal) + 1] += RIDGE * (diagonal + RIDGE * diagonal.max()) + 1e-100
    return np.linalg.solve(regularized, products)


def find_principal_axes(
    covariance: FloatArray, min_fraction: float = 1e-10
) -> tuple[FloatArray, FloatArray]:
    """Returns decreasing variances above `min_fraction` of the first, and [axis, variable] axes."""
    variances, axes = np.linalg.eigh(covariance)
    keep_mask = variances > min_fraction * variances.max(initial=0)
    return variances[keep_mask][::-1], axes.T[keep_mask][::-1]


def center_variables(matrix: FloatArray) -> FloatArray:
    centered: FloatArray = matrix - matrix.mean(axis=-1, keepdims=True)
    return centered


def normalize_variance(matrix: FloatArray) -> FloatArray:
    """Centers the variables and scales their total variance to 1, unless it is 0."""
    centered = center_variables(matrix)
    centered /= np.sqrt(np.vdot(centered, centered) / matrix.shape[-1]) or 1.0
    return centered


def reduce_dimension(matrix: FloatArray, max_count: int) -> FloatArray:
    """Returns centered variables, or their leading principal components if there are more."""
    if len(matrix) <= max_count:
        return matrix
    _, axes = find_principal_axes(matrix @ matrix.T)
    components: FloatArray = axes[:max_count] @ matrix
    return components


def compute_group_means(matrix: FloatArray, group_indices: IndexArray) -> FloatArray:
    """Returns, for each variable and row, the variable's mean in the row's group."""
    sizes = np.maximum(np.bincount(group_indices), 1)
    return np.array([(np.bincount(group_indices, row) / sizes)[group_indices] for row in matrix])


def build_point_operator(backend: Backend, kernel: Kernel, *point_sets: FloatArray) -> GramOperator:
    """Returns the operator of `kernel` on the concatenated [coordinate, row] point sets."""
    arrays = tuple(np.ascontiguousarray(points.T) for points in point_sets)
    rows = RowSet(arrays, max(float(np.abs(array).max()) for array in arrays))
    return build_gram_operator(backend, rows, kernel, allow_shift=False)


def evaluate_kernel(
    backend: Backend, kernel: Kernel, landmarks: FloatArray, points: FloatArray
) -> FloatArray:
    """Returns the [landmark, row] kernel values."""
    gram, count = build_point_operator(backend, kernel, landmarks, points), landmarks.shape[1]
    return backend.evaluate_block(gram, Block(count, gram.row_count, 0, count)).reshape(count, -1)


def multiply_kernel(
    backend: Backend, kernel: Kernel, weights: FloatArray, landmarks: FloatArray, points: FloatArray
) -> FloatArray:
    """Returns `weights` times the result of `evaluate_kernel`, which it does not store."""
    gram, count = build_point_operator(backend, kernel, landmarks, points), landmarks.shape[1]
    matrix = np.zeros((gram.row_count, len(weights)))
    matrix[:count] = weights.T
    block = Block(count, gram.row_count, 0, count, column_output=None)
    return backend.multiply_gram(gram, [block], matrix)[0, count:].T


def map_batches(function: Callable[[slice], FloatArray], row_count: int) -> FloatArray:
    """Concatenates the [variable, row] results for consecutive slices of the rows."""
    starts = range(0, row_count, BATCH_ROWS)
    return np.hstack([function(slice(start, start + BATCH_ROWS)) for start in starts])
