"""The backend protocol on a GPU. What the tile kernel does not cover runs in the CPU core."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..._data.device_arrays import DeviceArray
from ..._data.rows import RowSet
from ..._execution.context import ExecutionContext
from ..._kernels.terms import LINEAR_TERM, KernelTerms
from ..._types import Array, BitArray, Data, FloatArray, IndexArray
from ..blocks import Block
from ..cpu import CpuBackend
from ..cpu.cost_model import count_pairs
from ..operator import GramOperator, KernelProduct
from ..protocol import Backend, BackendFactory, GramSums
from . import packing, reductions
from .launch import run_tiles
from .sources import Source
from .tasks import MAX_ROW_COUNT

MAX_BATCH_VALUES = 1 << 25
COPY_COST_PER_VALUE = 4  # cycles
# The longest list of blocks whose row sums are worth adding with one launch each.
MAX_ROW_SUM_BLOCKS = 1024


class TritonBackend(Backend):
    """Reads rows from the host or from the device, and returns results on the host."""

    # The same algorithms as on the CPU, so that a seed gives the same permutations.
    costs = CpuBackend.costs
    # Below this work in CPU cycles, the core is done before a kernel could be launched.
    min_device_work = 1e7

    def __init__(self, context: ExecutionContext, device: torch.device) -> None:
        super().__init__(context)
        self.device = device
        self._host = CpuBackend(context)

    def get_factory(self) -> BackendFactory:
        return functools.partial(type(self), device=self.device)

    def wrap_input(self, data: Data) -> Data:
        if not (isinstance(data, Tensor) and data.device == self.device):
            return data
        if not (
            data.is_floating_point() and data.layout == torch.strided and data.ndim and data.numel()
        ):
            return data
        rows = data.detach().reshape(len(data), -1)
        return DeviceArray(rows if rows.itemsize >= 4 else rows.float())

    def compute_sums(
        self,
        grams: Sequence[GramOperator],
        blocks: Sequence[Block],
        *,
        totals: Sequence[KernelProduct] = (),
        row_sums: Sequence[KernelProduct] = (),
    ) -> GramSums:
        if not self._should_launch(grams, blocks) or (
            row_sums and len(blocks) > MAX_ROW_SUM_BLOCKS
        ):
            host_grams = list(map(self._copy_operator, grams))
            return self._host.compute_sums(host_grams, blocks, totals=totals, row_sums=row_sums)
        sums = reductions.compute_sums(*self._load_sources(grams, blocks), blocks, totals, row_sums)
        return GramSums(*map(self._export_array, sums))

    def multiply_gram(
        self, gram: GramOperator, blocks: Sequence[Block], matrix: FloatArray
    ) -> FloatArray:
        if not (self._should_launch([gram], blocks, matrix.shape[1]) and matrix.size):
            return self._host.multiply_gram(self._copy_operator(gram), blocks, matrix)
        runner, sources = self._load_sources([gram], blocks)
        operand = self._load_tensor(matrix).double()
        products = [reductions.multiply_gram(runner, source, blocks, operand) for source in sources]
        return self._export_array(torch.stack(products))

    def compute_gradient(
        self,
        gram: GramOperator,
        blocks: Sequence[Block],
        block_weights: Sequence[float],
        gradient_range: tuple[int, int],
        pair_weights: Sequence[GramOperator] = (),
    ) -> tuple[float, FloatArray]:
        grams = [gram._replace(centering_offsets=None), *pair_weights]
        if not self._should_launch(grams, blocks):
            gram, *others = map(self._copy_operator, grams)
            return self._host.compute_gradient(gram, blocks, block_weights, gradient_range, others)
        total, gradient = reductions.compute_gradient(
            *self._load_sources(grams, blocks), blocks, block_weights, gradient_range
        )
        return self._export_scalar(total), self._export_array(gradient)

    def evaluate_block(self, gram: GramOperator, block: Block) -> FloatArray:
        if not self._should_launch([gram], [block]):
            return self._host.evaluate_block(self._copy_operator(gram), block)
        runner, sources = self._load_sources([gram], [block])
        values = [reductions.evaluate_block(runner, source, block) for source in sources]
        return self._export_array(torch.stack(values))

    def compute_bin_sums(
        self,
        gram: GramOperator,
        block: Block,
        row_edges: IndexArray,
        column_edges: IndexArray,
        *,
        totals: Sequence[KernelProduct] = (),
        weights: FloatArray | None = None,
    ) -> tuple[FloatArray, FloatArray]:
        if not self._should_launch([gram], [block]) or any(
            len(set(product)) > 1 for product in totals
        ):
            return self._host.compute_bin_sums(
                self._copy_operator(gram),
                block,
                row_edges,
                column_edges,
                totals=totals,
                weights=weights,
            )
        runner, sources = self._load_sources([gram], [block])
        weight_sources = []
        if weights is not None:
            rows = self._load_tensor(weights[:, None]).to(sources[0].rows.dtype)
            weight_sources.append(Source(rows, (LINEAR_TERM,), None, {}))
        block_totals, tables = np.empty(len(totals)), []
        for index, source in enumerate(sources):
            positions = [position for position, product in enumerate(totals) if index in product]
            kernel_totals, table = reductions.compute_bin_sums(
                runner,
                [source, *weight_sources],
                block,
                self._load_tensor(row_edges),
                column_edges,
                [(0,) * len(totals[position]) for position in positions],
            )
            block_totals[positions] = self._export_array(kernel_totals)
            tables.append(table)
        return block_totals, self._export_array(torch.stack(tables))

    def compute_quadratic_forms(
        self, gram: GramOperator, blocks: Sequence[Block], assignments: BitArray, fraction: float
    ) -> tuple[GramSums, FloatArray]:
        if not self._should_launch([gram], blocks):
            host_gram = self._copy_operator(gram)
            return self._host.compute_quadratic_forms(host_gram, blocks, assignments, fraction)
        runner, sources = self._load_sources([gram], blocks)
        one_sided_blocks = [block._replace(row_output=0, column_output=None) for block in blocks]
        # No block contains a row beyond the last word, so any bit serves for it.
        indices = torch.arange(gram.row_count, device=self.device).clamp(
            max=64 * assignments.shape[1] - 1
        )
        words, batches = self._load_tensor(assignments.view(np.int64)).T, []
        for batch in torch.split(words, max(1, MAX_BATCH_VALUES // gram.row_count), dim=1):
            weights = (batch[indices >> 6] >> (indices & 63)[:, None] & 1).double() - fraction
            products = (
                reductions.multiply_gram(runner, s, one_sided_blocks, weights) for s in sources
            )
            batches.append(torch.stack([(product * weights).sum(0) for product in products]))
        sums = reductions.compute_sums(
            runner, sources, blocks, gram.list_powers(2), gram.list_powers()
        )
        forms = torch.cat(batches, dim=1)
        return GramSums(*map(self._export_array, sums)), self._export_array(forms)

    def compute_column_sums(self, rows: RowSet, edges: IndexArray) -> FloatArray:
        if not _is_on_device(rows):
            return self._host.compute_column_sums(rows, edges)
        values = self._load_rows(rows, torch.float64)
        columns = torch.cat([values.T, values.square().sum(1)[None]])
        return self._export_array(
            reductions.sum_segments(columns, self._load_tensor(edges)).T.contiguous()
        )

    def gather_rows(self, rows: RowSet) -> FloatArray:
        return self._host.gather_rows(self._copy_rows(rows))

    def project_rows(self, rows: RowSet, direction: FloatArray) -> FloatArray:
        if not _is_on_device(rows):
            return self._host.project_rows(rows, direction)
        values = self._load_rows(rows, None)
        return self._export_array(packing.project_rows(values, self._load_tensor(direction)))

    def supports_float32(
        self, rows: RowSet, kernels: Sequence[KernelTerms], magnitude: float, power: int
    ) -> bool:
        return self._host.supports_float32(rows, kernels, magnitude, power)

    def _should_launch(
        self, grams: Sequence[GramOperator], blocks: Sequence[Block], sum_count: int = 0
    ) -> bool:
        """Whether the tile kernel can compute with `grams`, and is worth launching."""
        work = self.costs.estimate_sums(grams, count_pairs(blocks), sum_count)
        for gram in grams:
            if not gram.kernels or gram.rows.categorical_column_count:
                return False
            if _is_on_device(gram.rows):
                work += COPY_COST_PER_VALUE * gram.row_count * gram.rows.column_count
        return bool(blocks) and work >= self.min_device_work and grams[0].row_count <= MAX_ROW_COUNT

    def _load_sources(
        self, grams: Sequence[GramOperator], blocks: Sequence[Block]
    ) -> tuple[reductions.TileRunner, list[Source]]:
        """Returns the function that launches the tile kernel, and a source for each kernel."""
        dtype = torch.float32 if all(gram.use_float32 for gram in grams) else torch.float64
        sources = []
        for gram in grams:
            rows, offsets = self._load_rows(gram.rows, dtype), gram.centering_offsets
            all_offsets = (
                None if offsets is None else self._load_tensor(offsets).to(dtype).contiguous()
            )
            for index, terms in enumerate(gram.kernels):
                kernel_offsets = None if all_offsets is None else all_offsets[index]
                sources.append(Source(rows, terms, kernel_offsets, gram.metric_factors or {}))
        return self._create_runner(grams, blocks, dtype), sources

    def _create_runner(
        self, grams: Sequence[GramOperator], blocks: Sequence[Block], dtype: torch.dtype
    ) -> reductions.TileRunner:
        work = self.costs.estimate_sums(grams, count_pairs(blocks))
        self.progress.expect_work(work)

        def report_progress(fraction: float) -> None:
            # Waiting for the device also lets Python handle Ctrl-C between launches.
            torch.get_device_module(self.device).synchronize(self.device)
            self.progress.update_display(fraction * work)

        return functools.partial(run_tiles, dtype=dtype, report_progress=report_progress)

    def _load_rows(self, rows: RowSet, dtype: torch.dtype | None) -> Tensor:
        """Returns the rows as one contiguous tensor."""
        tensors = [
            self._load_tensor(array.tensor if isinstance(array, DeviceArray) else array)
            for array in rows.arrays
        ]
        if tensors[0].dtype != tensors[-1].dtype:  # PyTorch would round integers to float32
            tensors = [tensor.double() for tensor in tensors]
        values = tensors[0] if len(tensors) == 1 else torch.cat(tensors)
        if rows.row_indices is not None:
            values = values[self._load_tensor(rows.row_indices)]
        if rows.origin is not None:
            values = values - self._load_tensor(rows.origin)
        return values.to(dtype).contiguous()

    def _load_tensor(self, values: Array | Tensor) -> Tensor:
        if isinstance(values, Tensor):
            return values
        dtype = values.dtype if values.dtype in (np.float32, np.int64) else np.float64
        return torch.tensor(np.ascontiguousarray(values, dtype), device=self.device)

    def _export_array(self, tensor: Tensor) -> FloatArray:
        return tensor.numpy(force=True).astype(np.float64, copy=False)

    def _export_scalar(self, tensor: Tensor) -> float:
        return float(tensor)

    def _copy_rows(self, rows: RowSet) -> RowSet:
        """Returns the rows in host memory. From the device, only the selection is copied."""
        if not _is_on_device(rows):
            return rows
        if rows.row_indices is None:
            return rows._replace(arrays=tuple(map(np.asarray, rows.arrays)))
        values = self._load_rows(rows._replace(origin=None), None)
        return rows._replace(arrays=(values.numpy(force=True),), row_indices=None)

    def _copy_operator(self, gram: GramOperator) -> GramOperator:
        return gram._replace(rows=self._copy_rows(gram.rows))


def _is_on_device(rows: RowSet) -> bool:
    return any(isinstance(array, DeviceArray) for array in rows.arrays)
