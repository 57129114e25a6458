"""The tile kernel, which computes every reduction of the backend.

A program takes one tile of a task's rows and one split of its columns. It writes only to memory of
its own, and PyTorch adds these partial results, so that the bits never depend on scheduling.
"""

import triton
import triton.language as tl

from .kernels import load_parameters
from .metrics import load_row_parts
from .strips import Strip, reduce_strip
from .tasks import Task
from .variants import (
    ENTRIES,
    GRADIENT,
    NO_REDUCTION,
    Operand,
    Pointer,
    Scalar,
    Span,
    Tuple,
    to_constant,
)

TASK_FIELD_COUNT = tl.constexpr(len(Task._fields))
COLUMN_ALIGNMENT = tl.constexpr(8)  # lets the compiler use vector loads


@triton.jit(do_not_specialize=["row_count", "first_row_tile", "row_tile_count", "split_count"])
def reduce_tiles(
    table: Pointer,  # the parameters, then the tasks
    operands: Tuple,
    metric_factors: Tuple,  # per operand, for relative factors
    offsets: Tuple,  # per source
    matrix: Operand,
    condition: Pointer,  # if it is given and false, nothing is computed
    totals: Pointer,  # [task, row tile, split, product]
    row_sums: Pointer,  # [row slot, split, product, row]
    column_sums: Pointer,  # [column slot, row tile, product, row]
    output: Pointer,  # [row slot, split, row, column], or a block's entries
    row_count: Scalar,
    first_row_tile: Scalar,
    row_tile_count: Scalar,
    split_count: Scalar,
    variant: tl.constexpr,
) -> None:
    dtype: tl.constexpr = tl.float32 if variant.use_float32 else tl.float64
    program = tl.program_id(0)
    split, row_tile = program % split_count, program // split_count % row_tile_count
    task_index = program // split_count // row_tile_count
    task = _load_task(table + variant.parameter_count + task_index * TASK_FIELD_COUNT)
    row_start = task.row_start + (first_row_tile + row_tile) * variant.tile_rows
    start, stop = _locate_split(task, row_start, split, split_count, variant)
    if condition is not None:
        stop = tl.where(tl.load(condition), stop, start)

    totals += program.to(tl.int64) * len(variant.products)
    if start >= stop:
        for index in tl.static_range(len(variant.products)):
            tl.store(totals + index, 0)
        return

    rows = Span(row_start, tl.arange(0, variant.tile_rows), task.row_stop - row_start)
    row_parts: Tuple = ()
    for index in tl.static_range(len(variant.operands)):
        row_parts += (load_row_parts(operands[index], rows, to_constant(variant.operands[index])),)
    slot_start = (task.row_slot * split_count + split).to(tl.int64) * row_count
    if variant.has_column_sums:
        column_slot = (task.column_slot * row_tile_count + row_tile).to(tl.int64)
        column_sums += column_slot * variant.row_sum_count * row_count
    if variant.reduction > ENTRIES:
        output += slot_start * variant.output_slicing.column_count
    parameters = load_parameters(table, metric_factors, variant, dtype)
    strip = Strip(
        task, rows, operands, row_parts, parameters, offsets, matrix, row_count, column_sums, output
    )
    if variant.reduction == GRADIENT:
        if task.row_slot >= 0:
            sums = reduce_strip(strip, start, stop, variant, dtype, GRADIENT)
        else:
            sums = reduce_strip(strip, start, stop, variant, dtype, NO_REDUCTION)
    else:
        sums = reduce_strip(strip, start, stop, variant, dtype, to_constant(variant.reduction))
    for index in tl.static_range(len(variant.products)):
        tl.store(totals + index, tl.sum(sums[index]) * task.total_weight)
        if index < variant.row_sum_count:
            pointers = row_sums + slot_start * variant.row_sum_count + index * row_count + row_start
            is_output = rows.offsets < tl.where(task.row_slot >= 0, rows.size, 0)
            tl.store(pointers + rows.offsets, sums[index], is_output)


@triton.jit
def _load_task(fields: Pointer) -> Task:
    return Task(
        tl.load(fields).to(tl.int32),
        tl.load(fields + 1).to(tl.int32),
        tl.load(fields + 2).to(tl.int32),
        tl.load(fields + 3).to(tl.int32),
        tl.load(fields + 4).to(tl.int32),
        tl.load(fields + 5).to(tl.int32),
        tl.load(fields + 6).to(tl.int32),
        tl.load(fields + 7).to(tl.int32),
        tl.load(fields + 8).to(tl.int32),
        tl.load(fields + 9),
        tl.load(fields + 10),
    )


@triton.jit
def _locate_split(
    task: Task, row_start: Scalar, split: Scalar, split_count: Scalar, variant: tl.constexpr
) -> tuple[Scalar, Scalar]:
    """Returns a range of the columns that the tile's rows are paired with."""
    start = max(task.column_start, row_start + task.min_lag)
    stop = min(task.column_stop, row_start + variant.tile_rows + task.max_lag)
    stop = tl.where((row_start < task.row_stop) & (start < stop), stop, 0)
    start = start // COLUMN_ALIGNMENT * COLUMN_ALIGNMENT
    step = split_count * variant.tile_columns
    size = (max(stop - start, 0) + step - 1) // step * variant.tile_columns
    return start + split * size, min(stop, start + (split + 1) * size)
