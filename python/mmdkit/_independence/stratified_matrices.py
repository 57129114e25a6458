"""The stratified permutation null of HSIC from stored Gram matrices, for a few thousand rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends.fallbacks import MAX_TASK_INDICES
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._gram.matrices import evaluate_square_matrix
from .._gram.precision import get_kernel_rounding
from .._resampling.options import TestOptions
from .._resampling.pvalues import NullSamples, compute_tie_tolerance
from .._types import FloatArray, IndexArray
from .strata import Coefficients, RowPermutations, Strata


class StratifiedMatrices(NamedTuple):
    """The Gram matrices of x and y, centered within strata on both sides."""

    strata: Strata
    matrices: tuple[FloatArray, FloatArray]
    cancellation: float  # the sum of the ratios of their norms before and after centering

    @classmethod
    def from_operators(
        cls, backend: Backend, grams: Sequence[GramOperator], strata: Strata
    ) -> StratifiedMatrices:
        matrices, cancellation = [], 0.0
        for gram in grams:
            matrix = evaluate_square_matrix(backend, gram)
            matrices.append(strata.center_rows(strata.center_rows(matrix).T))
            cancellation += _compute_norm(matrix) / (_compute_norm(matrices[-1]) or math.inf)
        return cls(strata, (matrices[0], matrices[1]), cancellation)

    def choose_pools(self) -> IndexArray:
        return self.strata.classes

    def evaluate_lags(
        self, variable: int, order: IndexArray, lags: Sequence[int]
    ) -> list[FloatArray]:
        """Returns the centered kernel between the rows order[t] and order[t + lag]."""
        matrix = self.matrices[variable]
        return [matrix[order[: max(len(order) - lag, 0)], order[lag:]] for lag in lags]

    def compute_null(
        self, backend: Backend, coefficients: Coefficients, options: TestOptions
    ) -> NullSamples:
        x, y = self._apply_coefficients(coefficients), self.matrices[1]
        permutations = RowPermutations(self.strata, options.resample_count, options.seed)
        first, second = (
            GramOperator.from_table(matrix[None], float(np.abs(matrix).max()) or 1.0)
            for matrix in (x, y)
        )
        values = backend.compute_permuted_products(first, second, permutations)
        batch_size = MAX_TASK_INDICES // len(x)
        for start in range(0, permutations.count, batch_size):
            orders = permutations.generate_batch(backend.context, start, batch_size)
            values[start : start + batch_size] += np.einsum(
                "i,pi->p", x.diagonal(), y.diagonal().copy()[orders]
            )
        deviation = _compute_norm(x) * _compute_norm(y) / len(x)
        tolerance = compute_tie_tolerance(
            values, deviation, deviation * self.cancellation, len(x), get_kernel_rounding()
        )
        statistic = float(np.einsum("ij,ij", x, y))
        return NullSamples(statistic, values, tolerance, permutations.units.is_exhaustive)

    def compute_bin_table(
        self, backend: Backend, coefficients: Coefficients, order: IndexArray, edges: IndexArray
    ) -> FloatArray:
        """Returns the statistic's terms summed between bins of the rows in `order`."""
        table = self._apply_coefficients(coefficients) * self.matrices[1]
        for _ in range(2):
            table = np.add.reduceat(table[order], edges[:-1]).T
        return table

    def _apply_coefficients(self, coefficients: Coefficients) -> FloatArray:
        """The coefficients depend on the strata alone, so x's matrix carries them in every draw."""
        weights = self.strata.repeat_values(coefficients.stratum_weights)
        pools = self.strata.repeat_values(coefficients.pools)
        matrix: FloatArray = (pools == pools[:, None]) * coefficients.pool_weights[pools]
        matrix += weights * weights[:, None]
        matrix *= self.matrices[0]
        return matrix


def _compute_norm(matrix: FloatArray) -> float:
    return math.sqrt(np.einsum("ij,ij", matrix, matrix))
