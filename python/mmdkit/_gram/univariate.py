"""Exact O(N log N) sums for one column under the Laplacian or the energy kernel."""

from typing import NamedTuple

import numpy as np

from .._backends import host
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._kernels.terms import Metric, ProfileKind
from .._types import BitArray, BoolArray, FloatArray

_SUPPORTED_FACTORS = {
    (Metric.SQUARED_EUCLIDEAN, ProfileKind.ROOT_EXPONENTIAL),
    (Metric.CITYBLOCK, ProfileKind.EXPONENTIAL),
    (Metric.SQUARED_EUCLIDEAN, ProfileKind.NEGATIVE_ROOT),
}


def supports_univariate(backend: Backend, gram: GramOperator) -> bool:
    """Whether sorting applies to `gram`, and is faster than a pass over its pairs."""
    if not gram.kernels or gram.rows.column_count != 1 or gram.rows.categorical_column_count:
        return False
    factors = [factor for kernel in gram.kernels for term in kernel for factor in term.factors]
    return (
        gram.row_count >= backend.costs.min_closed_form_rows
        and len(factors) == 1
        and (factors[0].metric, factors[0].profile) in _SUPPORTED_FACTORS
    )


class SortedSample(NamedTuple):
    """Sorted points under a kernel minus its value at distance zero."""

    steps: FloatArray  # the unweighted kernel between each point and the previous one
    decay: float  # 1 for an exponential kernel, 0 for the energy kernel
    weight: float

    def compute_row_sums(self, backend: Backend, point_weights: FloatArray) -> FloatArray:
        """Returns [set, point] weighted sums over the other points, for each set of weights."""
        sums = host.compute_univariate_row_sums(
            backend.context, self.steps, self.decay, point_weights
        )
        sums *= self.weight
        return sums

    def compute_quadratic_forms(
        self, backend: Backend, assignments: BitArray, fraction: float
    ) -> FloatArray:
        """Returns each assignment's sum of w[i] w[j] k(i, j) over i < j; w = bits - fraction."""
        return self.weight * host.compute_univariate_forms(
            backend.context, self.steps, self.decay, assignments, fraction
        )


def sort_pooled_samples(
    backend: Backend, gram: GramOperator, m: int
) -> tuple[SortedSample, BoolArray]:
    """Returns the sorted points, and whether each is one of the first `m` rows."""
    weight, (factor,) = gram.kernels[0][0]
    points = backend.gather_rows(gram.rows)[:, 0]
    points[:m].sort()
    points[m:].sort()
    order = np.argsort(points, kind="stable")  # merges the two sorted runs in linear time
    points = points[order]
    steps = np.zeros_like(points)
    np.subtract(points[:-1], points[1:], out=steps[1:])
    if factor.profile is ProfileKind.NEGATIVE_ROOT:
        return SortedSample(steps, 0.0, weight), order < m
    with np.errstate(over="ignore"):
        steps *= factor.scale
    return SortedSample(np.expm1(steps, out=steps), 1.0, weight), order < m
