"""Second derivatives from the backend's first ones.

When the rows z move along v, a Gram matrix changes by k'(m) dm. Each k' is a kernel, and each
smooth metric is a quadratic form, so dm = (m(z + v) - m(z - v)) / 2 exactly. The change is thus a
sum of products of Gram matrices, which a backend can use as pair weights and differentiate again.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .._backends.blocks import Block
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._backends.scalars import invert_scalar
from .._kernels.derivatives import differentiate_terms
from .._kernels.terms import Factor, Metric, ProfileKind, Term
from .._types import FloatArray
from .gradients import build_term_operator

# The entrywise product of some matrices.
type OperatorProduct = tuple[GramOperator, ...]

# Added to a metric of which only the gradient counts, so that no backend recomputes small values.
UNUSED_VALUE_OFFSET = 1e18


class MetricTangent(NamedTuple):
    slope: GramOperator  # k'
    metric_changes: tuple[GramOperator, ...]  # they add up to dm
    direction_metric: GramOperator  # m(v), whose gradient in v is that of dm in z


class GramTangent(NamedTuple):
    """A Gram matrix, and its derivative along a direction of its rows."""

    gram: GramOperator
    metrics: list[MetricTangent]

    def list_products(self) -> list[OperatorProduct]:
        """Returns products that add up to the derivative."""
        return [(slope, change) for slope, changes, _ in self.metrics for change in changes]


def build_tangent(
    backend: Backend, gram: GramOperator, direction: FloatArray | None
) -> GramTangent:
    """None is the direction in which no row moves."""
    if direction is None:
        return GramTangent(gram, [])
    tangents = []
    for (metric, is_relative), terms in differentiate_terms(gram.kernels[0]).items():
        rows = backend.gather_rows(gram.rows)
        if metric is Metric.SQUARED_EUCLIDEAN:
            rows = rows - rows.mean(0)
        # dm is bilinear, and its two parts cancel least if both arguments have one magnitude.
        ratio = (abs(direction).mean() * invert_scalar(abs(rows).mean())) ** 0.5
        rows, step = rows * ratio, direction * invert_scalar(ratio)
        factor = Factor(metric, ProfileKind.POWER, is_relative=is_relative)
        changes = tuple(
            build_term_operator(rows + sign * step, Term(sign / 2, (factor,)), gram)
            for sign in (1, -1)
        )
        term = Term(1.0, (factor._replace(offset=UNUSED_VALUE_OFFSET),))
        slope = gram._replace(kernels=(terms,), centering_offsets=None, is_averaged=False)
        tangents.append(MetricTangent(slope, changes, build_term_operator(direction, term, gram)))
    return GramTangent(gram, tangents)


def differentiate_gradient(
    backend: Backend,
    tangent: GramTangent,
    blocks: Sequence[Block],
    block_weights: Sequence[float],
    gradient_range: tuple[int, int],
    pair_weights: OperatorProduct,
    pair_weight_changes: Sequence[OperatorProduct],
) -> FloatArray:
    """Returns the change in `Backend.compute_gradient` as the rows and the pair weights change."""
    passes = [(tangent.gram, product) for product in pair_weight_changes]
    for slope, changes, direction_metric in tangent.metrics:
        passes += [(slope, (*pair_weights, change)) for change in changes]
        passes.append((direction_metric, (*pair_weights, slope)))
    start, stop = gradient_range
    total = 0 * backend.gather_rows(tangent.gram.rows)[start:stop]
    for gram, product in passes:
        total += backend.compute_gradient(gram, blocks, block_weights, gradient_range, product)[1]
    return total
