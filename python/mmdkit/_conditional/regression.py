"""The residuals of each tested variable's features, given the conditioning variables.

Each variable is fitted without the other. Under the null hypothesis their estimation errors are
then independent, and only the product of their approximation errors biases the test. The rows are
in random order, so leading rows are a random sample.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends.protocol import Backend
from .._kernels.families import Matern
from .._types import FloatArray
from .algebra import (
    center_variables,
    compute_group_means,
    evaluate_kernel,
    multiply_kernel,
    normalize_variance,
    solve_normal_equations,
)
from .design import Design, evaluate_splines
from .index import LINK_KNOTS, IndexModel
from .metric import learn_points

# Fitted on c √n of n rows, p coefficients add about p / c² to the statistic's variance.
FIT_ROWS_PER_ROOT_ROW, MIN_FIT_ROWS = 50, 16384
MAX_LANDMARK_COUNT, LANDMARKS_PER_ROOT_ROW, MAX_REGRESSOR_FRACTION = 256, 3, 0.3
# This fraction of the landmarks is dropped unless its F ratio exceeds 1 by so many standard errors.
OPTIONAL_LANDMARK_FRACTION, LANDMARK_Z_THRESHOLD = 0.75, 1.0
KERNEL = Matern(3.0, nu=2.5)
INDEX_STEP_COUNT = 2
# The two variables have different landmarks. This fraction of their span is common, by simulation.
COMMON_SPAN_FRACTION = 0.2


class RegressionPlan(NamedTuple):
    fit_row_count: int
    basis_size: int
    landmark_count: int  # 0 if the additive basis is the whole regression
    cell_count: int
    residual_dof: int  # the fit rows, less one for each regressor and each of their cells

    def compute_overfitting_factor(self, row_count: int) -> float:
        """Returns the variance of a sum of residual products over the sum of their variances."""
        common_count = self.basis_size + COMMON_SPAN_FRACTION * self.landmark_count
        held_out_ratio = (row_count - self.fit_row_count) ** 2 / row_count / self.residual_dof
        held_out_count = held_out_ratio * (self.basis_size + self.landmark_count)
        return 1 + (common_count + held_out_count) / self.residual_dof


class Regression(NamedTuple):
    residuals: FloatArray  # [feature, row], with a mean of 0 in each cell
    points: FloatArray  # [axis, row]; the features' conditional means vary slowly in this space


def plan_regression(design: Design) -> RegressionPlan:
    root, basis_size = math.sqrt(design.row_count), design.basis_size
    row_count = min(design.row_count, max(MIN_FIT_ROWS, int(FIT_ROWS_PER_ROOT_ROW * root)))
    dof = row_count - int(np.count_nonzero(np.bincount(design.cell_indices[:row_count])))
    landmark_count, cell_count = 0, int(design.cell_indices.max()) + 1
    if len(design.coordinates) > 1 or cell_count > 1:
        free_count = max(MAX_REGRESSOR_FRACTION * dof - basis_size, dof / 16, 1)
        landmark_count = int(min(MAX_LANDMARK_COUNT, LANDMARKS_PER_ROOT_ROW * root, free_count))
        dof -= landmark_count + len(LINK_KNOTS)
    return RegressionPlan(row_count, basis_size, landmark_count, cell_count, dof - basis_size)


def regress_features(
    backend: Backend, design: Design, plan: RegressionPlan, variables: Sequence[FloatArray]
) -> list[Regression]:
    """Regresses each variable's [feature, row] values."""
    if count := plan.landmark_count:
        point_sets = learn_points(backend, design, variables)
    else:
        point_sets = [normalize_variance(design.coordinates)] * len(variables)
    regressions = []
    for index, (points, features) in enumerate(zip(point_sets, variables, strict=True)):
        # Different landmarks make the variables' approximation errors less alike.
        regressors = _Regressors(backend, design, points, points[:, index * count :][:, :count])
        regressions.append(Regression(_compute_residuals(regressors, plan, features), points))
    return regressions


class _Regressors(NamedTuple):
    """The additive basis, then the kernel at each landmark."""

    backend: Backend
    design: Design
    points: FloatArray
    landmarks: FloatArray

    def evaluate_rows(self, rows: slice) -> FloatArray:
        blocks, points = self.design.list_basis_blocks(rows), self.points[:, rows]
        if self.landmarks.size:
            blocks.append(evaluate_kernel(self.backend, KERNEL, self.landmarks, points))
        return np.vstack(blocks)

    def apply_coefficients(self, coefficients: FloatArray) -> FloatArray:
        """Returns [output, row] sums, given [output, regressor] values for leading regressors."""
        additive, weights = np.hsplit(coefficients, [self.design.basis_size])
        sums = self.design.apply_coefficients(additive)
        if weights.size:
            landmarks = self.landmarks[:, : weights.shape[1]]
            sums += multiply_kernel(self.backend, KERNEL, weights, landmarks, self.points)
        return sums


def _compute_residuals(
    regressors: _Regressors, plan: RegressionPlan, features: FloatArray
) -> FloatArray:
    """Least squares on the regressors, on splines of an index of them, and on the cells.

    It has no penalty, which would shrink both variables' fits alike and correlate their residuals.
    """
    fit_rows, cell_indices = slice(plan.fit_row_count), regressors.design.cell_indices
    values = regressors.evaluate_rows(fit_rows)
    values -= values.mean(axis=1, keepdims=True)
    model = IndexModel(values, values @ values.T, features[:, fit_rows])
    direction, knots = np.zeros(len(values)), LINK_KNOTS[:0]
    if plan.landmark_count:
        model, linear = _select_landmarks(model, plan)
        fit = model.refine_fit(model.start_from_linear_fit(linear), INDEX_STEP_COUNT)
        direction, knots = fit.coefficients, LINK_KNOTS

    values, gram_matrix = model.regressors, model.gram_matrix
    splines = center_variables(evaluate_splines(direction @ values, knots))
    if plan.cell_count > 1:
        values -= compute_group_means(values, cell_indices[fit_rows])
        splines -= compute_group_means(splines, cell_indices[fit_rows])
        gram_matrix = values @ values.T
    cross = values @ splines.T
    coefficients = solve_normal_equations(
        np.block([[gram_matrix, cross], [cross.T, splines @ splines.T]]),
        np.vstack([values @ model.features.T, splines @ model.features.T]),
    )
    linear, link = np.hsplit(coefficients.T, [len(values)])

    if plan.fit_row_count == len(cell_indices):
        residuals = features - linear @ values - link @ splines
    else:
        sums = regressors.apply_coefficients(np.vstack([direction, linear]))
        index = sums[0] - sums[0, fit_rows].mean()
        residuals = features - sums[1:] - link @ evaluate_splines(index, knots)
        residuals -= np.median(residuals[:, fit_rows], axis=1, keepdims=True)  # the intercept
        # Extrapolation beyond the fit rows can be arbitrarily wrong, but the features are bounded.
        ranges = np.ptp(features, axis=1, keepdims=True)
        np.clip(residuals, -ranges, ranges, out=residuals)
    centered: FloatArray = residuals - compute_group_means(residuals, cell_indices)
    return centered


def _select_landmarks(model: IndexModel, plan: RegressionPlan) -> tuple[IndexModel, FloatArray]:
    """Returns the model and its linear fit. Landmarks that only fit noise would cost power."""
    optional_count = int(OPTIONAL_LANDMARK_FRACTION * plan.landmark_count)
    kept = slice(len(model.regressors) - optional_count)
    reduced = IndexModel(model.regressors[kept], model.gram_matrix[kept, kept], model.features)
    fits = [(candidate, candidate.fit_linear()) for candidate in (model, reduced)]
    explained, reduced_explained = (np.vdot(c @ m.gram_matrix, c) for m, c in fits)
    noise_variance = (np.vdot(model.features, model.features) - explained) / plan.residual_dof
    threshold = optional_count + LANDMARK_Z_THRESHOLD * math.sqrt(2 * optional_count)
    return fits[0] if explained - reduced_explained > threshold * noise_variance else fits[1]
