"""A linear map of the coordinates that stretches the directions in which the features vary.

It alternates a kernel ridge regression with the average outer product of that fit's gradients.
"""

import math
from collections.abc import Sequence

import numpy as np

from .._backends.protocol import Backend
from .._kernels.families import Gaussian
from .._types import FloatArray
from .algebra import (
    center_variables,
    compute_group_means,
    evaluate_kernel,
    find_principal_axes,
    normalize_variance,
    reduce_dimension,
    solve_normal_equations,
)
from .design import Design
from .index import fit_additive_indices

TRAINING_ROWS_PER_ROOT_ROW, MIN_TRAINING_ROWS = 15, 4096
# The unweighted coordinates keep this standard deviation, beside 1 for the learned axes, since
# those follow the index too closely to correct it.
ISOTROPIC_WEIGHT, MAX_ISOTROPIC_DIMENSION = 0.4, 8
STEP_COUNT, MAX_FEATURE_COUNT = 2, 8
MAX_LANDMARK_COUNT, LANDMARKS_PER_ROOT_ROW = 128, 1.5
RIDGE_PER_ROW = 1e-4
KERNEL = Gaussian(1.0)
MIN_VARIANCE_FRACTION = 1e-6


def learn_points(
    backend: Backend, design: Design, variables: Sequence[FloatArray]
) -> list[FloatArray]:
    """Returns each variable's [axis, row] points: coordinates and additive index, in its metric."""
    row_count = design.row_count
    rows = slice(max(MIN_TRAINING_ROWS, int(TRAINING_ROWS_PER_ROOT_ROW * math.sqrt(row_count))))
    indices = design.apply_coefficients(fit_additive_indices(design, rows, variables))
    isotropic = normalize_variance(reduce_dimension(design.coordinates, MAX_ISOTROPIC_DIMENSION))
    point_sets = []
    for index, features in zip(center_variables(indices), variables, strict=True):
        blocks = [design.coordinates, index]
        if design.cell_indices.any():  # lets the effect of the coordinates vary with the cell's
            blocks.append(
                normalize_variance(compute_group_means(features[:2], design.cell_indices))
            )
        coordinates = np.vstack(blocks)
        metric = _learn_metric(backend, coordinates[:, rows], features[:MAX_FEATURE_COUNT, rows])
        point_sets.append(np.vstack([metric @ coordinates, ISOTROPIC_WEIGHT * isotropic]))
    return point_sets


def _learn_metric(backend: Backend, coordinates: FloatArray, features: FloatArray) -> FloatArray:
    """Returns the [axis, coordinate] map, which gives the points a total variance of 1.

    The rows are in random order.
    """
    coordinates = center_variables(coordinates)
    row_count = coordinates.shape[1]
    count = min(MAX_LANDMARK_COUNT, int(LANDMARKS_PER_ROOT_ROW * math.sqrt(row_count)))
    covariance = coordinates @ coordinates.T / row_count
    metric = np.eye(len(coordinates)) / (math.sqrt(covariance.trace()) or 1.0)
    for _ in range(STEP_COUNT):
        points = metric @ coordinates
        products = _sum_gradient_products(backend, points[:, :count], points, features)
        variances, axes = find_principal_axes(metric.T @ products @ metric, MIN_VARIANCE_FRACTION)
        candidate = axes * np.sqrt(variances)[:, None]
        if not (variance := np.vdot(candidate @ covariance, candidate)) > 0:
            break
        metric = candidate / math.sqrt(variance)
    return metric


def _sum_gradient_products(
    backend: Backend, landmarks: FloatArray, points: FloatArray, features: FloatArray
) -> FloatArray:
    values = evaluate_kernel(backend, KERNEL, landmarks, points)
    (count, row_count), means = values.shape, values.mean(axis=1)
    gram_matrix = values @ values.T - row_count * np.outer(means, means)
    gram_matrix += RIDGE_PER_ROW * row_count * values[:, :count]
    coefficients = solve_normal_equations(gram_matrix, values @ center_variables(features).T).T
    # The kernel's gradient at a point is its value times (landmark - point).
    weights = coefficients * np.vstack([landmarks, np.ones(count)])[:, None]
    sums = (weights.reshape(-1, count) @ values).reshape(len(weights), -1, row_count)
    gradients = (sums[:-1] - sums[-1] * points[:, None]).reshape(len(points), -1)
    products: FloatArray = gradients @ gradients.T
    return products
