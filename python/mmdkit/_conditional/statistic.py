"""The covariance of two variables' residuals within strata, and its null distribution.

Row i contributes g_i = a_i ⊗ b_i ⊗ w_i, where a and b are the residuals minus their stratum's
means. The weights w are 1 and the conditioning coordinates, and detect dependence whose sign varies
with those. Under the null hypothesis, sums of g over strata are nearly independent with mean 0.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.special import gammaincc, gammainccinv

from .._resampling.pvalues import MIN_PVALUE
from .._resampling.spectral import CHI_SQUARE_SKEWNESS
from .._types import FloatArray, IndexArray
from .algebra import compute_group_means, normalize_variance, reduce_dimension
from .design import Design
from .regression import Regression, RegressionPlan
from .strata import assign_strata

MAX_WEIGHT_COUNT, WEIGHT_DEVIATION = 5, 0.7
MIN_STRATUM_ROWS, MAX_STRATUM_ROWS, MIN_STRATUM_COUNT = 2, 6, 32
MAX_UNIT_COUNT = 2048
MIN_SKEWNESS = 1e-3
UNRESOLVED_ERROR_FACTOR = 2.0  # set by simulation
MISFIT_Z_THRESHOLD = 2.0
MIN_RESIDUAL_VARIANCE = 1e-12


class RowProducts(NamedTuple):
    """The factors of g, each indexed [variable, row]."""

    x: FloatArray
    y: FloatArray
    weights: FloatArray

    def sum_groups(self, group_indices: IndexArray) -> FloatArray:
        """Returns the [group, component] sums of g."""
        sums = []
        for a, weight in itertools.product(self.x, self.weights):
            weighted = a * weight
            sums += [np.bincount(group_indices, weighted * b) for b in self.y]
        return np.transpose(sums)

    def sum_centered(self, group_indices: IndexArray) -> FloatArray:
        """The same with a ⊗ b centered, since a real covariance times w is not noise."""
        covariance = self.x @ self.y.T / len(group_indices)
        weight_sums = np.array([np.bincount(group_indices, weight) for weight in self.weights])
        mean_sums = np.einsum("ab,wg->gawb", covariance, weight_sums)
        sums: FloatArray = self.sum_groups(group_indices) - mean_sums.reshape(len(mean_sums), -1)
        return sums


class CovarianceNull(NamedTuple):
    """A gamma distribution with the first three moments of |Σ g|² under random signs."""

    mean: float
    deviation: float
    shape: float

    def standardize_norm[Value: (float, FloatArray)](self, squared_norm: Value) -> Value:
        return (squared_norm - self.mean) / self.deviation

    def compute_pvalue(self, statistic: float) -> float:
        value = max(0.0, self.shape + statistic * math.sqrt(self.shape))
        return max(float(gammaincc(self.shape, value)), MIN_PVALUE)

    def compute_threshold(self, alpha: float) -> float:
        return (float(gammainccinv(self.shape, alpha)) - self.shape) / math.sqrt(self.shape)


class ResidualCovariance(NamedTuple):
    statistic: float  # standardized
    max_statistic: float  # that of perfectly correlated residuals
    null: CovarianceNull
    tolerance: float  # the partial correlation that regression error may cause
    products: RowProducts


def measure_covariance(
    fits: Sequence[Regression],
    design: Design,
    plan: RegressionPlan,
    tolerance: float,
    rng: np.random.Generator,
) -> ResidualCovariance | None:
    """Returns None if the residuals vary together in fewer than two strata."""
    row_count, residuals = design.row_count, [fit.residuals for fit in fits]
    min_size = min(max(row_count // MIN_STRATUM_COUNT, MIN_STRATUM_ROWS), MAX_STRATUM_ROWS)
    points = np.vstack([fit.points for fit in fits])
    stratum_indices = assign_strata(points, design.cell_indices, min_size, rng)
    sizes = np.bincount(stratum_indices)
    x, y = (values - compute_group_means(values, stratum_indices) for values in residuals)
    weights = normalize_variance(reduce_dimension(design.coordinates, MAX_WEIGHT_COUNT))
    products = RowProducts(x, y, np.vstack([np.ones(row_count), WEIGHT_DEVIATION * weights]))
    squares = [np.bincount(stratum_indices, np.einsum("vr,vr->r", f, f)) for f in products]
    if min(squares[0].sum(), squares[1].sum()) < MIN_RESIDUAL_VARIANCE * row_count:
        return None
    unit_sums = products.sum_groups(stratum_indices % MAX_UNIT_COUNT)
    if (null := _fit_null(unit_sums)) is None:
        return None

    # Approximation error shows as residuals that agree within strata. What coarse strata miss is
    # assumed to grow with the fitted variance, so it dominates for a function of the coordinates.
    coarseness = (
        1 - float(np.square(compute_group_means(weights, stratum_indices)).sum()) / row_count
    )
    error_ratios = [
        _measure_misfit(values, deviations, len(sizes), plan.cell_count)
        + UNRESOLVED_ERROR_FACTOR * (coarseness * _compute_signal_ratio(values)) ** 2 / row_count
        for values, deviations in zip(residuals, (x, y), strict=True)
    ]
    tolerance = math.hypot(tolerance, math.sqrt(math.prod(error_ratios)))
    squared_bounds = squares[0] * squares[1] * squares[2] / sizes
    # The variance under permutation within strata. It is the larger for two rare events that happen
    # never to coincide, and unlike the null's mean it does not grow with the dependence.
    variance = float((squared_bounds / sizes).sum())
    noise_variance = plan.compute_overfitting_factor(row_count) * max(null.mean, variance)
    inflation = (noise_variance + row_count * tolerance**2 * variance) / null.mean
    total, max_total = unit_sums.sum(axis=0), float(np.sqrt(squared_bounds).sum())
    return ResidualCovariance(
        null.standardize_norm(float(total @ total) / inflation),
        null.standardize_norm(max_total**2 / inflation),
        null,
        tolerance,
        products,
    )


def _fit_null(unit_sums: FloatArray) -> CovarianceNull | None:
    """|Σ g|² less its diagonal is a quadratic form in the signs, whose moments are traces."""
    norms = np.einsum("uc,uc->u", unit_sums, unit_sums)
    if not (mean := float(norms.sum())):
        return None
    sums, norms = unit_sums / math.sqrt(mean), norms / mean
    moments = sums.T @ sums
    variance = 2 * float(np.vdot(moments, moments) - norms @ norms)
    if variance < 1e-10:
        return None
    mixed = norms @ np.einsum("uc,uc->u", sums @ moments, sums)
    third_moment = 8 * float(np.vdot(moments @ moments, moments) - 3 * mixed + 2 * (norms**3).sum())
    skewness = min(max(third_moment / variance**1.5, MIN_SKEWNESS), CHI_SQUARE_SKEWNESS)
    return CovarianceNull(mean, mean * math.sqrt(variance), 4 / skewness**2)


def _measure_misfit(
    residuals: FloatArray, deviations: FloatArray, stratum_count: int, cell_count: int
) -> float:
    """Returns a lower confidence bound on the correlation of residuals within a stratum."""
    within_dof, total_dof = residuals.shape[1] - stratum_count, residuals.shape[1] - cell_count
    ratio = float(np.vdot(deviations, deviations) / np.vdot(residuals, residuals))
    standard_error = math.sqrt(2 * (total_dof - within_dof) / (total_dof * within_dof))
    return max(1 - ratio * total_dof / within_dof - MISFIT_Z_THRESHOLD * standard_error, 0.0)


def _compute_signal_ratio(residuals: FloatArray) -> float:
    """Returns the fitted variance over the residual variance, which sum to 1."""
    return max(residuals.shape[1] / float(np.vdot(residuals, residuals)) - 1, 0.0)
