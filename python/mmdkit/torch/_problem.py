"""The inputs, options and outputs of a loss."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from .._kernels.base import Kernel
from .._types import MMDEstimator

# The value, and the gradient with respect to each variable; None where it is not required.
type LossOutputs = tuple[Tensor, *tuple[Tensor | None, ...]]

VARIABLE_COUNT = 3


class LossInputs(NamedTuple):
    """The first `VARIABLE_COUNT` fields are the differentiable variables."""

    x: Tensor
    y: Tensor
    weight_features: Tensor | None = None  # as `_two_sample/gradients.py` defines them
    weights: Tensor | None = None  # of the pooled rows
    median_factors: Tensor | None = None  # multiply the median distances: one per kernel
    x_direction: Tensor | None = None
    y_direction: Tensor | None = None
    weight_direction: Tensor | None = None

    @property
    def directions(self) -> tuple[Tensor | None, ...]:
        """Along which the gradients are differentiated, if any is given."""
        return self[-VARIABLE_COUNT:]


class LossOptions(NamedTuple):
    kernel_x: Kernel
    kernel_y: Kernel | None  # None selects MMD², whose only kernel is `kernel_x`
    estimator: MMDEstimator
    normalize: bool
    n_threads: int | None
    progress: bool | None
    median_multiples: Sequence[float] | None = None  # of `kernel_x`

    @property
    def min_rows(self) -> int:
        return (1 if self.estimator == "biased" else 2) * (1 if self.kernel_y is None else 2)
