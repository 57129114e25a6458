"""The operations of the backend protocol, from sources on the device to tensors on the device."""

import functools
import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..._types import IndexArray
from ..blocks import Block, BlockShape
from ..operator import KERNEL, KernelProduct
from .launch import Results
from .planning import Request
from .sources import Source
from .tasks import create_row_tasks, create_task
from .variants import Reduction

# `launch.run_tiles` with its options bound.
type TileRunner = Callable[..., Results]

MAX_BIN_SUM_VALUES = 1 << 25  # one per row and column bin of a launch


def compute_sums(
    run_tiles: TileRunner,
    sources: Sequence[Source],
    blocks: Sequence[Block],
    totals: Sequence[KernelProduct],
    row_sums: Sequence[KernelProduct],
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the fields of `GramSums`."""
    products, tasks = [*row_sums, *totals], tuple(map(create_task, blocks))
    row_outputs = tuple([block.row_output for block in blocks])
    column_outputs = tuple([block.column_output for block in blocks])
    outputs = [output for output in row_outputs + column_outputs if output is not None]
    output_count = 1 + max(outputs, default=-1)
    rows = sources[0].rows
    block_totals = rows.new_zeros((len(products), len(blocks)), dtype=torch.float64)
    sums = block_totals.new_zeros((len(row_sums), output_count, len(rows)))
    for indices in _group_products(products):
        used_sources = sorted({source for index in indices for source in products[index]})
        request = Request(
            tasks,
            row_outputs,
            column_outputs,
            tuple([tuple(map(used_sources.index, products[index])) for index in indices]),
            sum(index < len(row_sums) for index in indices),
        )
        results = run_tiles([sources[source] for source in used_sources], request)
        for position, index in enumerate(indices):
            block_totals[index] = results.totals[:, :, position].sum(1)
            for slot_sums, slot_outputs in results.slot_sums * (index < len(row_sums)):
                for slot, output in enumerate(slot_outputs):
                    sums[index, output].add_(slot_sums[slot, position])
    return block_totals[len(row_sums) :], block_totals[: len(row_sums)], sums


def _group_products(products: Sequence[KernelProduct]) -> list[list[int]]:
    """Returns the products of each launch. Separate kernels reuse one small compiled variant."""
    is_mixed = any(len(set(product)) > 1 for product in products)
    groups: dict[int, list[int]] = {}
    for index, product in enumerate(products):
        groups.setdefault(0 if is_mixed else product[0], []).append(index)
    return list(groups.values())


def multiply_gram(
    run_tiles: TileRunner, source: Source, blocks: Sequence[Block], matrix: Tensor
) -> Tensor:
    tasks = tuple(
        task
        for block in blocks
        for task in create_row_tasks(
            block, block.row_output is not None, block.column_output is not None
        )
    )
    if not tasks:
        return torch.zeros_like(matrix)
    request = Request(tasks, (0,) * len(tasks), (), (KERNEL,), 0, Reduction.MATRIX_PRODUCT)
    # A packed row has one scale, so the columns need similar magnitudes.
    scales = matrix.abs().amax(0).clamp(min=torch.finfo(matrix.dtype).tiny)
    return (
        run_tiles([source], request, matrix=(matrix / scales).to(source.rows.dtype)).output * scales
    )


def compute_gradient(
    run_tiles: TileRunner,
    sources: Sequence[Source],
    blocks: Sequence[Block],
    block_weights: Sequence[float],
    gradient_range: tuple[int, int],
) -> tuple[Tensor, Tensor]:
    """The sources after the first weight the pairs."""
    request = _build_gradient_request(tuple(blocks), tuple(block_weights), *gradient_range)
    totals, _, gradient = run_tiles(sources, request)
    return totals.sum(), gradient[slice(*gradient_range)]


@functools.lru_cache(maxsize=64)
def _build_gradient_request(
    blocks: tuple[Block, ...], block_weights: tuple[float, ...], start: int, stop: int
) -> Request:
    tasks, outputs = [], []
    for block, weight in zip(blocks, block_weights, strict=True):
        sides = [start <= index < stop for index in (block.row_start, block.column_start)]
        factor = weight * (block.shape is not BlockShape.DIAGONAL)
        for task in create_row_tasks(block, *sides) or [create_task(block)]:
            tasks.append(
                task._replace(total_weight=factor * task.total_weight, output_weight=weight)
            )
            outputs.append(0 if any(sides) else None)
    return Request(tuple(tasks), tuple(outputs), (), (KERNEL,), 0, Reduction.GRADIENT)


def evaluate_block(run_tiles: TileRunner, source: Source, block: Block) -> Tensor:
    tasks = (create_task(block),)
    if block.shape is not BlockShape.DIAGONAL:
        return run_tiles(
            [source], Request(tasks, (None,), (), (KERNEL,), 0, Reduction.ENTRIES)
        ).output
    row_sums, _ = run_tiles([source], Request(tasks, (0,), (), (KERNEL,), 1)).slot_sums[0]
    return row_sums[0, 0, block.row_start : block.row_stop]


def compute_bin_sums(
    run_tiles: TileRunner,
    sources: Sequence[Source],
    block: Block,
    row_edges: Tensor,
    column_edges: IndexArray,
    totals: Sequence[KernelProduct],
) -> tuple[Tensor, Tensor]:
    """Returns the `totals`, and the [column bin, row bin] sums of the product of the sources."""
    task, edges = create_task(block), column_edges.tolist()
    tasks = [
        task._replace(
            row_stop=max(task.row_start, min(task.row_stop, stop - task.min_lag)),
            column_start=start,
            column_stop=stop,
        )
        for start, stop in itertools.pairwise(edges)
    ]
    products = (tuple(range(len(sources))), *totals)
    batch_totals, tables = [], []
    for batch in itertools.batched(
        tasks, max(1, MAX_BIN_SUM_VALUES // len(sources[0].rows)), strict=False
    ):
        results = run_tiles(sources, Request(batch, tuple(range(len(batch))), (), products, 1))
        batch_totals.append(results.totals[:, :, 1:].sum(1))
        tables.append(sum_segments(results.slot_sums[0][0][:, 0], row_edges))
    return torch.cat(batch_totals).sum(0), torch.cat(tables)


def sum_segments(values: Tensor, edges: Tensor) -> Tensor:
    """Returns the sums of each row of `values` between consecutive `edges`, without atomics."""
    offsets = edges.expand(len(values), -1).contiguous()
    return torch.segment_reduce(values, "sum", offsets=offsets, axis=1, unsafe=True)
