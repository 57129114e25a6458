"""A mixture of bandwidths around the median distance, the usual kernel of an MMD loss."""

import functools
import operator
from collections.abc import Iterable
from dataclasses import dataclass

from .._data.options import check_positive
from ..exceptions import OptionError
from .base import Kernel, MedianRule


@dataclass(frozen=True)
class MedianMultiples(Kernel):
    """Resolves to the sum of `kernel` over each multiple of the median distance."""

    kernel: Kernel
    multiples: tuple[float, ...]

    def _fill_bandwidths(self, median_rule: MedianRule) -> Kernel:
        def fill_with_multiple(multiple: float) -> Kernel:
            return self.kernel._fill_bandwidths(lambda metric: multiple * median_rule(metric))

        kernels = [fill_with_multiple(multiple) for multiple in self.multiples]
        if kernels[0] == self.kernel:
            raise OptionError(
                f"median_multiples requires a kernel whose bandwidth is unset, not {self.kernel!r}",
                option="median_multiples",
                value=self.multiples,
            )
        return functools.reduce(operator.add, kernels)


def apply_median_multiples(kernel: Kernel, multiples: Iterable[float] | None) -> Kernel:
    """Validates the `median_multiples` argument; None leaves `kernel` unchanged."""
    if multiples is None:
        return kernel
    values = list(multiples) if isinstance(multiples, Iterable) else []
    if not values:
        raise OptionError(
            f"median_multiples must be positive numbers, such as (0.5, 1, 2), not {multiples!r}",
            option="median_multiples",
            value=multiples,
        )
    return MedianMultiples(
        kernel, tuple([check_positive("median_multiples", value) for value in values])
    )
