"""A strip is one tile of a task's rows against a range of columns. This adds up its tiles."""

from typing import NamedTuple

import triton
import triton.language as tl

from .kernels import add_tiles, evaluate_kernel, get_operand_resolution
from .metrics import compute_metric_tile, differentiate_metric, differentiate_norms, multiply_tile
from .packing import load_vector
from .variants import (
    ENTRIES,
    GRADIENT,
    MATRIX_PRODUCT,
    Operand,
    Pointer,
    Scalar,
    Span,
    Tile,
    Tuple,
    Vector,
    to_constant,
)

# The column tiles between two passes over the rows whose expansion cancelled; one bit for each.
GROUP_SIZE = tl.constexpr(32)


class Strip(NamedTuple):
    """What is constant while a program visits its tiles."""

    task: Tuple  # a `Task` of scalars
    rows: Span
    operands: Tuple
    row_parts: Tuple  # per operand, from `load_row_parts`
    parameters: Tuple
    offsets: Tuple
    matrix: Operand
    row_count: Scalar
    column_sums: Pointer
    output: Pointer


class Sums(NamedTuple):
    """What accumulates in registers, for each row."""

    products: Tuple
    norm_weights: Vector  # for `differentiate_norms`
    output: Tile  # if it has one slice


@triton.jit
def reduce_strip(
    strip: Strip,
    start: Scalar,
    stop: Scalar,
    variant: tl.constexpr,
    dtype: tl.constexpr,
    reduction: tl.constexpr,
) -> Tuple:
    """Returns each product's row sums, and stores the reduction."""
    width: tl.constexpr = variant.tile_columns
    zeros, no_rows = tl.full([variant.tile_rows], 0, tl.float64), strip.rows.offsets < 0
    products: Tuple = ()
    for _ in tl.static_range(len(variant.products)):
        products += (zeros,)
    output = tl.full([variant.tile_rows, variant.output_slicing.size], 0, dtype)
    sums = Sums(products, zeros, output)
    for group_start in range(start, stop, GROUP_SIZE * width):
        tile_count = min((stop - group_start + width - 1) // width, GROUP_SIZE)
        may_cancel = _may_cancel(strip, group_start, stop, variant)
        skipped_tiles = tl.full([variant.tile_rows], 0, tl.int32)
        # An inner loop for the exact distances would prevent the pipelining of this one.
        for tile in range(tile_count):
            sums, is_skipped = _add_tile(
                strip, sums, group_start + tile * width, may_cancel, no_rows, variant, reduction
            )
            skipped_tiles |= is_skipped.to(tl.int32) << tile
        if variant.has_expansion:  # noqa: SIM102
            if tl.max((skipped_tiles != 0).to(tl.int32)) > 0:
                for tile in range(tile_count):
                    is_pending = (skipped_tiles >> tile) & 1
                    if tl.max(is_pending) > 0:
                        column_start, is_done = group_start + tile * width, is_pending == 0
                        sums, is_done = _add_tile(
                            strip, sums, column_start, True, is_done, variant, reduction, True
                        )
    if reduction > ENTRIES:
        _finish_output(strip, sums, variant)
    return sums.products


@triton.jit
def _may_cancel(strip: Strip, start: Scalar, stop: Scalar, variant: tl.constexpr) -> Scalar:
    """Whether the norms in a group of tiles are large enough for an expansion to lose accuracy."""
    columns = start + tl.arange(0, GROUP_SIZE * variant.tile_columns)
    may_cancel = start < 0
    for index in tl.static_range(len(variant.operands)):
        if variant.operands[index].is_expanded:
            column_norms = tl.load(strip.operands[index].norms + columns, columns < stop, 0)
            max_norms = tl.max(column_norms) + tl.max(strip.row_parts[index][3])
            resolution = get_operand_resolution(strip.parameters[0], index, variant)
            may_cancel |= max_norms * variant.cancellation_threshold > resolution
    return may_cancel


@triton.jit
def _add_tile(
    strip: Strip,
    sums: Sums,
    column_start: Scalar,
    may_cancel: Scalar,
    is_excluded: Vector,
    variant: tl.constexpr,
    reduction: tl.constexpr,
    is_exact: tl.constexpr = False,
) -> tuple[Sums, Vector]:
    """Also returns the rows that it left out: those excluded, and those that need `is_exact`."""
    task, rows = strip.task, strip.rows
    columns = Span(
        column_start, tl.arange(0, variant.tile_columns), task.column_stop - column_start
    )
    metrics: Tuple = ()
    for index in tl.static_range(len(variant.operands)):
        metrics += (
            compute_metric_tile(
                strip.operands[index],
                strip.row_parts[index],
                rows,
                columns,
                to_constant(variant.operands[index]),
                sums.output.dtype,
                is_exact,
            ),
        )
    max_lag = column_start + variant.tile_columns - 1 - rows.start
    min_lag = column_start - (rows.start + variant.tile_rows - 1)
    needs_mask = (
        (column_start < task.column_start)
        | (columns.size < variant.tile_columns)
        | (rows.size < variant.tile_rows)
        | (min_lag < task.min_lag)
        | (max_lag > task.max_lag)
        | ((min_lag <= task.excluded_lag) & (task.excluded_lag <= max_lag))
    )
    if is_exact or reduction == ENTRIES or needs_mask | may_cancel:
        is_entry, is_excluded = _mask_tile(strip, metrics, columns, is_excluded, variant, is_exact)
        products, weights = _evaluate_tile(
            strip, sums, metrics, columns, is_entry, variant, reduction
        )
    else:
        products, weights = _evaluate_tile(strip, sums, metrics, columns, None, variant, reduction)

    _, norm_weights, output = sums
    if reduction == GRADIENT and not is_exact:
        for index in tl.static_range(len(weights)):
            if variant.operands[index].is_expanded:
                norm_weights += tl.sum(weights[index], 1)
    if reduction > ENTRIES:
        if variant.output_slicing.count == 1:
            output += _compute_output(strip, weights, columns, 0, variant, is_exact)
        else:
            tl.debug_barrier()  # another thread may have stored the previous tile's sum
            for index in range(variant.output_slicing.count):
                addend = _compute_output(strip, weights, columns, index, variant, is_exact)
                _store_output(strip, addend, index, variant)
    return Sums(products, norm_weights, output), is_excluded


@triton.jit
def _mask_tile(
    strip: Strip,
    metrics: Tuple,
    columns: Span,
    is_excluded: Vector,
    variant: tl.constexpr,
    is_exact: tl.constexpr,
) -> tuple[Tile, Vector]:
    """Returns the entries to add, and the rows that are excluded or have a cancelled distance."""
    task, offsets = strip.task, columns.offsets[None, :]
    # Each row has a range of the tile's columns, which one unsigned comparison tests.
    diagonal = strip.rows.start + strip.rows.offsets - columns.start
    starts = tl.maximum(diagonal + task.min_lag, task.column_start - columns.start)
    sizes = tl.maximum(tl.minimum(diagonal + task.max_lag + 1, columns.size) - starts, 0)
    sizes = tl.where(strip.rows.offsets < strip.rows.size, sizes, 0)
    is_entry = (offsets - starts[:, None]).to(tl.uint32) < sizes[:, None].to(tl.uint32)
    is_entry &= offsets != (diagonal + task.excluded_lag)[:, None]
    for index in tl.static_range(len(variant.operands)):
        if variant.operands[index].is_expanded and not is_exact:
            column_norms = load_vector(strip.operands[index].norms, columns)
            margins = metrics[index] - column_norms[None, :] * variant.cancellation_threshold
            min_margins = tl.min(tl.where(is_entry, margins, float("inf")), 1)
            min_margins += get_operand_resolution(strip.parameters[0], index, variant)
            is_excluded |= min_margins < strip.row_parts[index][3] * variant.cancellation_threshold
    return is_entry & ~is_excluded[:, None], is_excluded


@triton.jit
def _evaluate_tile(
    strip: Strip,
    sums: Sums,
    metrics: Tuple,
    columns: Span,
    is_entry: Tile,
    variant: tl.constexpr,
    reduction: tl.constexpr,
) -> tuple[Tuple, Tuple]:
    """Returns the products' new row sums, and the tiles that `_compute_output` multiplies."""
    values: Tuple = ()
    for source in tl.static_range(len(variant.has_offsets)):
        value = evaluate_kernel(metrics, strip.parameters, source, -1, variant)
        if variant.has_offsets[source]:
            value -= _load_offsets(strip.offsets[source], strip.rows)[:, None]
            value -= _load_offsets(strip.offsets[source], columns)[None, :]
        if is_entry is not None:
            value = tl.where(is_entry, value, 0)
        values += (value,)

    products: Tuple = ()
    for index in tl.static_range(len(variant.products)):
        product = values[variant.products[index][0]]
        for position in tl.static_range(1, len(variant.products[index])):
            product *= values[variant.products[index][position]]
        products += (sums.products[index] + tl.sum(product, 1),)
        if variant.has_column_sums and index < variant.row_sum_count:
            pointers = strip.column_sums + index * strip.row_count + columns.start + columns.offsets
            count = tl.where(strip.task.column_slot >= 0, columns.size, 0)
            # An address has at most two nonzero addends, so their order does not change the sum.
            tl.atomic_add(pointers, tl.sum(product, 0), columns.offsets < count, sem="relaxed")

    weights: Tuple = ()
    if reduction == ENTRIES:
        _store_entries(strip, values[0], columns, is_entry)
    elif reduction == MATRIX_PRODUCT:
        weights = (values[0],)
    elif reduction == GRADIENT:
        for index in tl.static_range(len(variant.operands)):
            if variant.operands[index].source == 0:
                weight = evaluate_kernel(metrics, strip.parameters, 0, index, variant)
                for source in tl.static_range(1, len(variant.has_offsets)):
                    weight *= values[source]
                if is_entry is not None:
                    weight = tl.where(is_entry, weight, 0)
                weights += (weight,)
    return products, weights


@triton.jit
def _load_offsets(offsets: Pointer, span: Span) -> Vector:
    return tl.load(offsets + span.start + span.offsets, span.offsets < span.size, 0)


@triton.jit
def _store_entries(strip: Strip, values: Tile, columns: Span, is_entry: Tile) -> None:
    """Stores a rectangle or an upper triangle in column-major order."""
    task = strip.task
    i = strip.rows.start - task.row_start + strip.rows.offsets
    j = (columns.start - task.column_start + columns.offsets).to(tl.int64)
    starts = tl.where(task.min_lag > 0, j * (j - 1) // 2, j * (task.row_stop - task.row_start))
    tl.store(strip.output + starts[None, :] + i[:, None], values, is_entry)


@triton.jit
def _compute_output(
    strip: Strip,
    weights: Tuple,
    columns: Span,
    index: Scalar,
    variant: tl.constexpr,
    is_exact: tl.constexpr,
) -> Tile:
    """Returns the tile's contribution to slice `index` of the matrix product or the gradient."""
    addends: Tuple = ()
    for operand in tl.static_range(len(weights)):
        if variant.reduction == MATRIX_PRODUCT:
            addend = multiply_tile(
                weights[0], strip.matrix, columns, index, to_constant(variant.output_slicing)
            )
        else:
            addend = differentiate_metric(
                weights[operand],
                strip.operands[operand],
                strip.rows,
                columns,
                index,
                to_constant(variant.operands[operand]),
                is_exact,
            )
        addends += (addend,)
    return add_tiles(addends)


@triton.jit
def _finish_output(strip: Strip, sums: Sums, variant: tl.constexpr) -> None:
    slicing: tl.constexpr = to_constant(variant.output_slicing)
    tl.debug_barrier()
    for index in range(slicing.count):
        addend = sums.output
        for operand in tl.static_range(len(variant.operands)):
            if variant.reduction == GRADIENT and variant.operands[operand].is_expanded:  # noqa: SIM102
                if variant.operands[operand].source == 0:
                    addend += differentiate_norms(
                        sums.norm_weights, strip.operands[operand], strip.rows, index, slicing
                    )
        _store_output(strip, addend, index, variant)


@triton.jit
def _store_output(strip: Strip, addend: Tile, index: Scalar, variant: tl.constexpr) -> None:
    """An output of several slices accumulates in memory."""
    slicing: tl.constexpr = to_constant(variant.output_slicing)
    rows, columns = strip.rows, (index * slicing.size + tl.arange(0, slicing.size))[None, :]
    start = strip.output + tl.cast(rows.start, tl.int64) * slicing.column_count
    pointers = start + rows.offsets[:, None] * slicing.column_count + columns
    is_output = (rows.offsets < rows.size)[:, None] & (columns < slicing.column_count)
    addend *= strip.task.output_weight.to(addend.dtype)
    if slicing.count > 1:
        addend += tl.load(pointers, is_output)
    tl.store(pointers, addend, is_output)
