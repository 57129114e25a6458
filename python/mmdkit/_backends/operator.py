"""The description of a Gram matrix that is never formed."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .._data.rows import RowSet
from .._kernels.terms import KernelTerms, Metric
from .._types import FloatArray, IndexArray

# Kernels to multiply entry by entry, numbered across all the operators of a call: (0,) is K,
# (0, 0) is K² and (0, 1) is K L.
type KernelProduct = tuple[int, ...]
KERNEL: KernelProduct = (0,)
SQUARED_KERNEL: KernelProduct = (0, 0)


class GramOperator(NamedTuple):
    """The Gram matrices of one or more kernels on the same rows.

    Exactly one of `kernels`, `callback` and `table` supplies the entries.
    """

    rows: RowSet
    magnitude: float  # a bound on the entries' absolute values
    kernels: tuple[KernelTerms, ...] = ()
    metric_count: int = 1  # at least the number of distinct metrics in `kernels`
    # Maps two float64 arrays of rows a and b to a finite float64 array of shape (len(a), len(b)).
    callback: Callable[[FloatArray, FloatArray], FloatArray] | None = None
    table: FloatArray | None = None  # stored entries, indexed [kernel, column, row]
    use_float32: bool = False
    # [kernel, row] values u; entry (i, j) is then k(i, j) - u[i] - u[j].
    centering_offsets: FloatArray | None = None
    # The one kernel is the linear kernel on numeric rows, so sums follow from column sums.
    is_linear: bool = False
    # Results are statistics of whole samples, never values of single rows, so independent errors
    # in the entries average out.
    is_averaged: bool = False
    # Scalars on a GPU, for the factors whose median bandwidth the host does not know.
    metric_factors: dict[Metric, Any] | None = None

    @classmethod
    def from_table(
        cls, table: FloatArray, magnitude: float, centering_offsets: FloatArray | None = None
    ) -> GramOperator:
        return cls(RowSet((), 0), magnitude, table=table, centering_offsets=centering_offsets)

    @property
    def row_count(self) -> int:
        return self.rows.row_count if self.table is None else self.table.shape[2]

    @property
    def kernel_count(self) -> int:
        return (len(self.kernels) or 1) if self.table is None else len(self.table)

    @property
    def scale_factor(self) -> float:
        """A power of two that brings the entries near 1."""
        return 2.0 ** -math.frexp(self.magnitude)[1]

    def list_powers(self, power: int = 1) -> list[KernelProduct]:
        """Returns the product that raises each kernel to `power`."""
        return [(index,) * power for index in range(self.kernel_count)]

    def select_rows(self, indices: IndexArray) -> GramOperator:
        offsets = self.centering_offsets
        return self._replace(
            rows=self.rows.select_rows(indices),
            centering_offsets=None if offsets is None else offsets.take(indices, axis=1),
        )

    def split_kernels(self, max_count: int) -> list[GramOperator]:
        """Returns uncentered operators of at most `max_count` kernels each."""
        starts = range(0, len(self.kernels), max_count)
        return [self._replace(kernels=self.kernels[start : start + max_count]) for start in starts]

    def to_float64(self) -> GramOperator:
        return self._replace(use_float32=False)
