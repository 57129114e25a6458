"""Launches the tile kernel, and adds its partial results."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import triton
from torch import Tensor

from ..._kernels.terms import Metric
from .packing import pack_rows
from .planning import Plan, Request, plan_launches
from .sources import Source
from .tiles import reduce_tiles
from .transfers import copy_to_device
from .variants import Operand, Reduction


class Results(NamedTuple):
    totals: Tensor  # [task, part, product]
    # Pairs of [slot, product, row] sums and each slot's output, for rows and then for columns.
    slot_sums: list[tuple[Tensor, list[int]]]
    output: Tensor  # the reduction's, or else the totals


def run_tiles(
    sources: Sequence[Source],
    request: Request,
    dtype: torch.dtype,
    *,
    matrix: Tensor | None = None,
    condition: Tensor | None = None,
    report_progress: Callable[[float], None] | None = None,
) -> Results:
    """`report_progress` is called between launches, with the fraction that has been launched."""
    rows, row_count = sources[0].rows, len(sources[0].rows)
    plan = plan_launches(
        tuple([(source.terms, source.rows.shape[1]) for source in sources]),
        tuple([source.offsets is not None for source in sources]),
        request,
        dtype == torch.float32,
        (rows if matrix is None else matrix).shape[1],
        rows.device,
    )
    variant, split_count = plan.variant, plan.split_count
    operands, metric_factors = [], []
    for operand in variant.operands:
        source, metric = sources[operand.source], Metric(operand.metric)
        metric_factors.append(source.metric_factors.get(metric))
        if operand.is_packed:
            operands.append(pack_rows(source.rows, operand.slicing, metric is not Metric.DOT))
        else:
            operands.append(Operand(source.rows, None, None, None))
    inputs = (
        copy_to_device(plan.table, rows.device),
        tuple(operands),
        tuple(metric_factors),
        tuple([source.offsets for source in sources]),
        None if matrix is None else pack_rows(matrix, variant.output_slicing, False),
        condition,
    )

    def allocate_slots(
        outputs: list[int], part_count: int, *shape: int, dtype: torch.dtype
    ) -> Tensor:
        return rows.new_zeros((len(outputs), part_count, *shape), dtype=dtype)

    sum_shape, row_sums, column_sums = (request.row_sum_count, row_count), None, None
    if request.row_sum_count:
        row_sums = allocate_slots(
            plan.row_slot_outputs, split_count, *sum_shape, dtype=torch.float64
        )
    if request.reduction is Reduction.ENTRIES:
        output = rows.new_zeros(request.tasks[0].count_stored_entries(), dtype=dtype)
    elif request.reduction is Reduction.NONE:
        output = None
    else:
        shape = row_count, variant.output_slicing.column_count
        output = allocate_slots(plan.row_slot_outputs, split_count, *shape, dtype=dtype)

    band_totals = []
    for start in range(0, plan.row_tile_count, plan.band_size):
        if start and report_progress is not None:
            report_progress(start / plan.row_tile_count)
        tile_count = min(plan.band_size, plan.row_tile_count - start)
        totals = rows.new_empty(
            (len(request.tasks), tile_count * split_count, len(request.products)),
            dtype=torch.float64,
        )
        parts = None
        if variant.has_column_sums:
            parts = allocate_slots(plan.column_slot_outputs, tile_count, *sum_shape, dtype=dtype)
        arguments = (
            *inputs,
            totals,
            row_sums,
            parts,
            output,
            row_count,
            start,
            tile_count,
            split_count,
        )
        with torch.cuda.device(rows.get_device()):  # Triton launches on the current device
            _launch_kernel(len(request.tasks) * tile_count * split_count, arguments, plan)
        band_totals.append(totals)
        if parts is not None:
            parts = parts.sum(1, dtype=torch.float64)
            column_sums = parts if column_sums is None else column_sums + parts

    slot_sums = []
    if row_sums is not None:
        row_sums = row_sums[:, 0] if split_count == 1 else row_sums.sum(1)
        slot_sums.append((row_sums, plan.row_slot_outputs))
    if column_sums is not None:
        slot_sums.append((column_sums, plan.column_slot_outputs))
    totals = torch.cat(band_totals, 1) if band_totals[1:] else totals
    if output is None:
        return Results(totals, slot_sums, totals)
    return Results(totals, slot_sums, output if output.ndim == 1 else output.sum((0, 1)))


def _launch_kernel(program_count: int, arguments: tuple[object, ...], plan: Plan) -> None:
    """Uses fewer pipeline stages where the device's shared memory requires it."""
    for stage_count in range(plan.geometry.stage_count, 0, -1):
        try:
            reduce_tiles[(program_count,)](
                *arguments,
                plan.variant,
                num_warps=plan.geometry.warp_count,
                num_stages=stage_count,
                maxnreg=plan.geometry.max_register_count,
                enable_fp_fusion=True,
            )
        except triton.OutOfResources:
            if stage_count == 1:
                raise
        else:
            return
