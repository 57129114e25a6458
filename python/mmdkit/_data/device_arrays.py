"""Rows that stay in a GPU's memory, and are copied to the host only where NumPy reads them."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._types import Array


class DeviceArray:
    """A 2-D floating-point tensor that stands in for an array in a `RowSet`.

    Indexing copies only the selection. Any other use as an array copies all the rows, once.
    """

    ndim = 2

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.shape: tuple[int, int] = tuple(tensor.shape)
        self.itemsize: int = tensor.itemsize
        self.nbytes: int = tensor.nbytes
        self.dtype = np.dtype(f"f{self.itemsize}")

    @functools.cached_property
    def _host_copy(self) -> Array:
        return np.asarray(self.tensor.numpy(force=True))

    def compute_max_abs_value(self) -> float:
        """Returns NaN if any value is NaN."""
        return float(self.tensor.norm(math.inf))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, selection: Any) -> Array:
        return np.asarray(self.tensor[selection].numpy(force=True))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._host_copy, dtype, copy=copy or None)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self._host_copy, name)


def compute_squared_norms(array: Array) -> Array:
    """Returns each row's squared norm, in float32."""
    if isinstance(array, DeviceArray):
        return array.tensor.norm(dim=1).square().float().numpy(force=True)
    return np.asarray(np.einsum("ij,ij->i", array, array, dtype=np.float32))
