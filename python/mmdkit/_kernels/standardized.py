"""A kernel together with the column scales that were fitted with its bandwidth."""

from dataclasses import dataclass
from typing import NoReturn

from .._data.rows import RowSet
from .._data.scaling import ColumnScaler
from ..exceptions import KernelError
from .base import Kernel


@dataclass(frozen=True, repr=False)
class Standardized(Kernel):
    """`kernel` on columns that `scaler` has standardized. `resolve_scaling` separates the two."""

    kernel: Kernel
    scaler: ColumnScaler

    def __repr__(self) -> str:
        return f"Standardized({self.kernel!r})"

    @property
    def range(self) -> tuple[float, float]:
        return self.kernel.range

    @property
    def bandwidth(self) -> float:
        """The bandwidth of `kernel`, in standardized units."""
        bandwidth: float = self.kernel.bandwidth  # type: ignore[attr-defined]
        return bandwidth

    def _build_terms(self, column_count: int) -> NoReturn:
        raise KernelError(
            f"{self!r} holds fitted column scales, so it cannot be part of a sum or product, and "
            "this function does not accept it; pass a kernel without them"
        )


def attach_scaler(kernel: Kernel, rows: RowSet) -> Kernel:
    """Returns the kernel that acts on raw data as `kernel` does on `rows`."""
    return kernel if rows.scaler is None else Standardized(kernel, rows.scaler)
