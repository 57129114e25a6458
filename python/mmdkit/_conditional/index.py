"""Single-index fits: a combination t of regressors such that the features are functions of t.

The features of g(f(z) + noise) are much rougher functions of z than f is, so a regression on
splines of the fitted f removes what a direct one cannot.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._types import FloatArray
from .algebra import center_variables, find_principal_axes, solve_normal_equations
from .design import Design, evaluate_splines, generate_knots

LINK_KNOTS = generate_knots(8)
MIN_RELATIVE_GAIN = 1e-3
TRIAL_STEP_COUNT, FINAL_STEP_COUNT = 2, 5
DAMPING = 0.02
HESSIAN_BATCH_ROWS = 512
MAX_COSINE_BASIS_SIZE, MAX_FREQUENCY = 48, 4


class IndexFit(NamedTuple):
    loss: float
    coefficients: FloatArray  # of the regressors; the index has unit variance
    residuals: FloatArray
    derivatives: FloatArray  # [feature, row], of the fitted features with respect to the index


class IndexModel(NamedTuple):
    regressors: FloatArray  # [regressor, row], centered
    gram_matrix: FloatArray
    features: FloatArray

    def fit_linear(self) -> FloatArray:
        """Returns the [feature, regressor] least-squares coefficients."""
        return solve_normal_equations(self.gram_matrix, self.regressors @ self.features.T).T

    def start_from_linear_fit(self, coefficients: FloatArray) -> IndexFit:
        """Takes the first principal component of the fitted features as the index."""
        _, axes = np.linalg.eigh(coefficients @ self.gram_matrix @ coefficients.T)
        return self._fit_link(axes[:, -1] @ coefficients)

    def start_from_curvature(self, coefficients: FloatArray, cosines: FloatArray) -> IndexFit:
        """Takes the principal Hessian direction, since a linear fit misses a symmetric link."""
        residuals = self.features[0] - coefficients[0] @ self.regressors
        curvatures, axes = np.linalg.eigh((cosines * residuals) @ cosines.T)
        index = axes[:, np.abs(curvatures).argmax()] @ cosines
        return self._fit_link(solve_normal_equations(self.gram_matrix, self.regressors @ index))

    def refine_fit(self, fit: IndexFit, max_step_count: int) -> IndexFit:
        """Takes damped Gauss-Newton steps with the first Hessian, while they reduce the loss."""
        weights = np.einsum("fr,fr->r", fit.derivatives, fit.derivatives)
        hessian = DAMPING * weights.mean() * self.gram_matrix
        for start in range(0, len(weights), HESSIAN_BATCH_ROWS):
            rows = slice(start, start + HESSIAN_BATCH_ROWS)
            weighted = self.regressors[:, rows] * np.sqrt(weights[rows])
            hessian += weighted @ weighted.T
        for _ in range(max_step_count):
            gradient = self.regressors @ np.einsum("fr,fr->r", fit.derivatives, fit.residuals)
            candidate = self._fit_link(fit.coefficients + solve_normal_equations(hessian, gradient))
            if candidate.loss >= (1 - MIN_RELATIVE_GAIN) * fit.loss:
                return candidate if candidate.loss < fit.loss else fit
            fit = candidate
        return fit

    def _fit_link(self, coefficients: FloatArray) -> IndexFit:
        index = coefficients @ self.regressors
        deviation = math.sqrt(index @ index / len(index)) or 1.0
        index /= deviation
        splines = evaluate_splines(index, LINK_KNOTS)
        basis = np.vstack([np.ones_like(index), index, splines])
        link = solve_normal_equations(basis @ basis.T, basis @ self.features.T).T
        residuals = self.features - link @ basis
        derivatives = link[:, 1:2] + link[:, 2:] @ ((index - LINK_KNOTS[:, None]) / splines)
        loss = float(np.vdot(residuals, residuals))
        return IndexFit(loss, coefficients / deviation, residuals, derivatives)


def fit_additive_indices(
    design: Design, rows: slice, variables: Sequence[FloatArray]
) -> FloatArray:
    """Returns the [variable, regressor] coefficients of each one's index in the additive basis."""
    basis, cosines = (
        center_variables(np.vstack(design.list_basis_blocks(rows))),
        _build_cosine_basis(design, rows),
    )
    gram_matrix, coefficients = basis @ basis.T, []
    for features in variables:
        model = IndexModel(basis, gram_matrix, features[:, rows])
        linear = model.fit_linear()
        starts = [model.start_from_linear_fit(linear)]
        if len(cosines):
            starts.append(model.start_from_curvature(linear, cosines))
        trials = [model.refine_fit(start, TRIAL_STEP_COUNT) for start in starts]
        best = min(trials, key=lambda fit: fit.loss)
        coefficients.append(model.refine_fit(best, FINAL_STEP_COUNT).coefficients)
    return np.array(coefficients)


def _build_cosine_basis(design: Design, rows: slice) -> FloatArray:
    """Returns whitened additive functions that are few and bounded, as fourth moments require."""
    quantiles = design.quantiles[:, rows]
    max_frequency = min(max(MAX_COSINE_BASIS_SIZE // max(len(quantiles), 1), 1), MAX_FREQUENCY)
    cosines = [np.cos(math.pi * k * quantiles) for k in range(1, max_frequency + 1)]
    basis = center_variables(np.vstack([*cosines, design.coordinates[len(quantiles) :, rows]]))
    variances, axes = find_principal_axes(basis @ basis.T)
    whitened: FloatArray = axes / np.sqrt(variances)[:, None] @ basis
    return whitened
