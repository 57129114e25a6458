"""Chooses the tile kernel's variant and grid for a request."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._kernels.terms import KernelTerms
from ..operator import KernelProduct
from .sources import build_source_layout, choose_slicing
from .tasks import Task, assign_slots
from .transfers import pin_array
from .variants import Reduction, Variant


class Geometry(NamedTuple):
    tile_rows: int
    tile_columns: int
    warp_count: int
    stage_count: int
    max_register_count: int | None  # a limit spills only the rarely used code
    # Splitting the columns into more programs fills the device, but adds partial results.
    target_program_count: int


# These fix the order of summation, so they depend on the problem and never on the device.
FLOAT64_GEOMETRY = Geometry(64, 32, 4, 2, None, 1024)
NARROW_GEOMETRY = Geometry(128, 64, 4, 3, 168, 4096)
WIDE_GEOMETRY = Geometry(128, 128, 8, 3, None, 4096)
VECTOR_GEOMETRY = Geometry(64, 64, 4, 2, None, 1024)
# With as many splits, the programs that run together share few enough rows for the L2 cache.
MIN_WIDE_SPLIT_COUNT = 8
MAX_PARTIAL_VALUES = 1 << 25  # unless one split alone has more
# A launch covers a band of row tiles. That bounds its partial column sums, and its duration.
MIN_BAND_TILES = 64
MAX_BAND_WORK = 4e13  # pairs times columns
PROFILE_WORK = 64  # in columns


class Request(NamedTuple):
    """What to compute. Each task's row sums or vectors go to an output, or nowhere if None."""

    tasks: tuple[Task, ...]
    row_outputs: tuple[int | None, ...]
    column_outputs: tuple[int | None, ...] = ()
    products: tuple[KernelProduct, ...] = ()
    row_sum_count: int = 0
    reduction: Reduction = Reduction.NONE


class Plan(NamedTuple):
    variant: Variant
    geometry: Geometry
    table: Tensor
    row_tile_count: int
    band_size: int
    split_count: int
    row_slot_outputs: list[int]
    column_slot_outputs: list[int]


def choose_geometry(use_float32: bool, has_several_tiles: bool, is_wide: bool) -> Geometry:
    """A program with several tiles in its registers needs smaller ones."""
    if not use_float32:
        return FLOAT64_GEOMETRY
    if has_several_tiles:
        return VECTOR_GEOMETRY
    return WIDE_GEOMETRY if is_wide else NARROW_GEOMETRY


@functools.lru_cache(maxsize=64)
def plan_launches(
    kernels: tuple[tuple[KernelTerms, int], ...],
    has_offsets: tuple[bool, ...],
    request: Request,
    use_float32: bool,
    output_column_count: int,
    device: torch.device,
) -> Plan:
    layout = build_source_layout(kernels, use_float32)
    has_vectors = request.reduction in (Reduction.MATRIX_PRODUCT, Reduction.GRADIENT)
    is_wide = any(operand.is_packed and operand.slicing.count > 1 for operand in layout.operands)
    geometry = choose_geometry(use_float32, has_vectors or len(layout.operands) > 1, is_wide)

    tasks = request.tasks
    row_slots, row_slot_outputs = assign_slots([task[:2] for task in tasks], request.row_outputs)
    column_slots, column_slot_outputs = assign_slots(
        [task[2:4] for task in tasks], request.column_outputs or [None] * len(tasks)
    )
    values = list(layout.parameters)
    for task, row_slot, column_slot in zip(tasks, row_slots, column_slots, strict=True):
        values += task._replace(row_slot=row_slot, column_slot=column_slot)
    variant = Variant(
        use_float32=use_float32,
        tile_rows=geometry.tile_rows,
        tile_columns=geometry.tile_columns,
        operands=layout.operands,
        factors=layout.factors,
        terms=layout.terms,
        parameter_count=len(layout.parameters),
        has_offsets=has_offsets,
        products=request.products,
        row_sum_count=request.row_sum_count,
        has_column_sums=bool(request.row_sum_count and column_slot_outputs),
        reduction=request.reduction.value,
        output_slicing=choose_slicing(output_column_count if has_vectors else 1, use_float32),
    )

    width = output_column_count if has_vectors else 2 * request.row_sum_count
    grid = _choose_grid(tasks, variant, geometry, len(row_slot_outputs) * width)
    table = pin_array(np.array(values, np.float64), device)
    return Plan(variant, geometry, table, *grid, row_slot_outputs, column_slot_outputs)


def _choose_grid(
    tasks: Sequence[Task], variant: Variant, geometry: Geometry, values_per_row: int
) -> tuple[int, int, int]:
    """Returns the most row tiles in a task, the row tiles per launch, and the column splits.

    Each split stores `values_per_row` partial results for every row.
    """
    tile_rows, tile_columns = geometry.tile_rows, geometry.tile_columns
    tile_counts = [math.ceil((task.row_stop - task.row_start) / tile_rows) for task in tasks]
    max_columns = max(
        min(task.column_stop - task.column_start, task.max_lag - task.min_lag + tile_rows)
        for task in tasks
    )
    band_size = MIN_BAND_TILES
    if not variant.has_column_sums:
        pair_work = PROFILE_WORK + sum(operand.slicing.column_count for operand in variant.operands)
        tile_work = len(tasks) * tile_rows * max(max_columns, 1) * pair_work
        band_size = max(band_size, int(MAX_BAND_WORK / tile_work))
    band_tile_count = sum(min(count, band_size) for count in tile_counts)
    split_count = math.ceil(geometry.target_program_count / max(band_tile_count, 1))
    if geometry is WIDE_GEOMETRY:
        split_count = max(split_count, MIN_WIDE_SPLIT_COUNT)
    values_per_split = values_per_row * max(task.row_stop for task in tasks)
    max_split_count = min(
        math.ceil(max_columns / tile_columns), MAX_PARTIAL_VALUES // max(values_per_split, 1)
    )
    return max(1, *tile_counts), band_size, max(1, min(split_count, max_split_count))
