"""Definitions that the derivatives of MMD² and HSIC share.

That code also runs on tensors that stay on a GPU, so it uses only operators and methods that NumPy
and PyTorch have in common, and `_backends/scalars.py`.
"""

from typing import NamedTuple

from .._backends.operator import GramOperator
from .._data.rows import RowSet
from .._kernels.terms import Metric, Term
from .._types import FloatArray

# For x, y and the weights' features: a [row, column] array each, or None where it is not required.
type PerVariable = tuple[FloatArray | None, FloatArray | None, FloatArray | None]


class ValueAndGradients(NamedTuple):
    """A statistic and its [row, column] gradients; None for a gradient that is not required."""

    value: float
    x_gradient: FloatArray | None = None
    y_gradient: FloatArray | None = None
    weight_gradient: FloatArray | None = None


def has_variable_diagonal(gram: GramOperator) -> bool:
    """Whether k(a, a) depends on a, so that the diagonal contributes to a gradient."""
    return any(factor.metric is Metric.DOT for term in gram.kernels[0] for factor in term.factors)


def build_term_operator(values: FloatArray, term: Term, gram: GramOperator) -> GramOperator:
    """Returns the operator of one term on `values`, to be multiplied by `gram`."""
    return GramOperator(
        RowSet((values,), 1.0),
        1.0,
        ((term,),),
        use_float32=gram.use_float32,
        metric_factors=gram.metric_factors,
    )
