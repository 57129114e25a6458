"""Kernels that are user functions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._types import Array, Data, FloatArray
from ..exceptions import KernelError
from .base import Kernel
from .terms import KernelTerms

type KernelFunction = Callable[[Array, Array], Data]


@dataclass(frozen=True, repr=False)
class CallableKernel(Kernel):
    """A function from two arrays of rows to their kernel matrix. Backends call it per chunk."""

    function: KernelFunction

    def __repr__(self) -> str:
        return str(getattr(self.function, "__qualname__", self.function))

    def evaluate_matrix(self, a: FloatArray, b: FloatArray) -> FloatArray:
        """Returns the function's result as a finite float64 array of shape (len(a), len(b))."""
        matrix = np.asarray(self.function(a, b), dtype=np.float64)
        expected_shape = (len(a), len(b))
        if matrix.shape != expected_shape:
            raise KernelError(
                f"the kernel {self!r} returned shape {matrix.shape}, expected {expected_shape}; "
                "it must return one value for each pair of rows"
            )
        if not np.isfinite(matrix).all():
            raise KernelError(f"the kernel {self!r} returned NaN or infinity")
        return matrix

    def _build_terms(self, column_count: int) -> KernelTerms:
        raise KernelError(
            f"the callable kernel {self!r} cannot be combined with other kernels or differentiated"
        )
