"""The backend of the losses, whose results stay on the device."""

import functools
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from ..._data.rows import RowSet
from ..._kernels.terms import KernelTerms
from ..._types import Array, FloatArray
from ..blocks import Block
from ..cpu.precision import allows_float32
from ..operator import GramOperator
from . import reductions
from .backend import TritonBackend
from .launch import run_tiles
from .transfers import load_constant


class ResidentBackend(TritonBackend):
    """Never waits for the device. Rows and results are tensors, in place of the protocol's arrays.

    A gradient has the type that it was computed in. Integer rows, which are labels, stay exact.
    """

    # While this flag on the device is false, every result is skipped and left as zeros.
    condition: Tensor | None = None

    def load_array(self, values: Array) -> Array:
        return cast(Array, self._load_tensor(values))

    def gather_rows(self, rows: RowSet) -> FloatArray:
        return self._export_array(self._load_rows(rows, torch.float64))

    def supports_float32(
        self, rows: RowSet, kernels: Sequence[KernelTerms], magnitude: float, power: int
    ) -> bool:
        """Omits the checks of the values, which the host cannot read."""
        tensors = cast(Sequence[Tensor], rows.arrays)
        if any(tensor.dtype == torch.float64 for tensor in tensors):
            return False
        return allows_float32(list(map(len, tensors)), kernels, magnitude, power)

    def _should_launch(
        self, grams: Sequence[GramOperator], blocks: Sequence[Block], sum_count: int = 0
    ) -> bool:
        return True

    def _create_runner(
        self, grams: Sequence[GramOperator], blocks: Sequence[Block], dtype: torch.dtype
    ) -> reductions.TileRunner:
        return functools.partial(run_tiles, dtype=dtype, condition=self.condition)

    def _load_rows(self, rows: RowSet, dtype: torch.dtype | None) -> Tensor:
        has_labels = not cast(Tensor, rows.arrays[0]).is_floating_point()
        return super()._load_rows(rows, None if has_labels else dtype)

    def _load_tensor(self, values: Array | Tensor) -> Tensor:
        if isinstance(values, Tensor):
            return values
        return load_constant(values, self.device)

    def _export_array(self, tensor: Tensor) -> FloatArray:
        return cast(FloatArray, tensor)

    def _export_scalar(self, tensor: Tensor) -> float:
        return cast(float, tensor)
