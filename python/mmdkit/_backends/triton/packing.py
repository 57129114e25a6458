"""Rows in the form that tensor cores multiply, and the products of such rows.

A float32 row is scaled by a power of two and split into two float16 parts, which keep 22 bits.
Three float16 products then replace one float32 product. A float64 row is only padded.

Tensor cores truncate as they accumulate, which shrinks the product of two similar rows by about
2e-7. Each row's product with itself measures that. It is the `norms` of centered rows, so that the
bias cancels in a distance. For other rows, `norms` holds its relative shortfall.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from .variants import Operand, Pointer, Scalar, Slicing, Span, Tile, Vector

PADDING_ROWS = 128  # at least a tile, so that loads need no mask
ROWS_PER_PROGRAM = tl.constexpr(64)
CENTER_ROW_COUNT = tl.constexpr(32)


def pack_rows(rows: Tensor, slicing: Slicing, is_centered: bool) -> Operand:
    """`is_centered` subtracts the mean of a few rows, which limits cancellation in distances."""
    program_count = math.ceil((len(rows) + PADDING_ROWS) / ROWS_PER_PROGRAM.value)
    padded_count, width = program_count * ROWS_PER_PROGRAM.value, slicing.size * slicing.count
    if rows.dtype == torch.float32:
        packed = rows.new_empty((padded_count, 2 * width), dtype=torch.float16)
    else:
        packed = rows.new_empty((padded_count, width))
    operand = Operand(rows, packed, rows.new_empty(padded_count), rows.new_empty(padded_count))
    with torch.cuda.device(rows.get_device()):
        pack_row_tiles[(program_count,)](
            *operand, len(rows), slicing, is_centered, enable_fp_fusion=True
        )
    return operand


@triton.jit(do_not_specialize=["row_count"])
def pack_row_tiles(
    rows: Pointer,
    packed: Pointer,
    scales: Pointer,
    norms: Pointer,
    row_count: Scalar,
    slicing: tl.constexpr,
    is_centered: tl.constexpr,
) -> None:
    start = tl.program_id(0).to(tl.int64) * ROWS_PER_PROGRAM
    span = Span(start, tl.arange(0, ROWS_PER_PROGRAM), row_count - start)
    indices = start + span.offsets
    squares = tl.full([ROWS_PER_PROGRAM], 0, tl.float64)
    maxima = tl.full([ROWS_PER_PROGRAM], 0, rows.dtype.element_ty)
    for index in range(slicing.count):
        values = _load_centered_slice(rows, indices, row_count, index, slicing, is_centered)
        squares += tl.sum(values.to(tl.float64) * values, 1)
        maxima = tl.maximum(maxima, tl.max(tl.abs(values), 1))
    products = tl.full([ROWS_PER_PROGRAM, ROWS_PER_PROGRAM], 0, tl.float32)
    for index in range(slicing.count):
        values = _load_centered_slice(rows, indices, row_count, index, slicing, is_centered)
        high, low = split_rows(values, maxima)
        pointers = _locate_slice(packed, span, index, slicing)
        tl.store(pointers, high)
        if values.dtype == tl.float32:
            tl.store(pointers + slicing.size, low)
            products += multiply_parts(high, low, tl.trans(high), tl.trans(low))
    row_scales = compute_scales(maxima)
    tl.store(scales + indices, row_scales)
    computed_squares = squares
    if maxima.dtype == tl.float32:
        diagonal = tl.where(span.offsets[:, None] == span.offsets[None, :], products, 0)
        computed_squares = tl.sum(diagonal, 1).to(tl.float64) * row_scales * row_scales
    if is_centered:
        tl.store(norms + indices, computed_squares)
    else:
        tl.store(norms + indices, tl.where(computed_squares > 0, squares / computed_squares - 1, 0))


@triton.jit
def _load_centered_slice(
    rows: Pointer,
    indices: Vector,
    row_count: Scalar,
    index: Scalar,
    slicing: tl.constexpr,
    is_centered: tl.constexpr,
) -> Tile:
    columns = (index * slicing.size + tl.arange(0, slicing.size))[None, :]
    is_column = columns < slicing.column_count
    is_value = is_column & (indices < row_count)[:, None]
    values = tl.load(rows + indices[:, None] * slicing.column_count + columns, is_value, 0)
    if is_centered:
        spaced = tl.arange(0, CENTER_ROW_COUNT).to(tl.int64) * row_count // CENTER_ROW_COUNT
        sample = tl.load(rows + spaced[:, None] * slicing.column_count + columns, is_column, 0)
        center = tl.sum(sample * (1 / CENTER_ROW_COUNT), 0)
        values = tl.where(is_value, values - center[None, :], 0)
    return values


@triton.jit
def compute_scales(maxima: Vector) -> Vector:
    """Returns the powers of two that divide float32 magnitudes into [2^14, 2^15); 1 for float64."""
    if maxima.dtype == tl.float32:
        exponents = tl.maximum(maxima.to(tl.int32, bitcast=True) >> 23, 15)
        scales = ((exponents - 14) << 23).to(tl.float32, bitcast=True)
    else:
        scales = tl.full(maxima.shape, 1, maxima.dtype)
    return scales


@triton.jit
def split_rows(values: Tile, maxima: Vector) -> tuple[Tile, Tile]:
    """Returns high and low, with values = (high + low) × scale. low is unused in float64."""
    high, low = values, values
    if values.dtype == tl.float32:
        # The exact reciprocal of a power of two, by integer arithmetic on its exponent.
        bits = (254 << 23) - compute_scales(maxima).to(tl.int32, bitcast=True)
        scaled = values * bits.to(tl.float32, bitcast=True)[:, None]
        high = scaled.to(tl.float16)
        low = (scaled - high.to(tl.float32)).to(tl.float16)
    return high, low


@triton.jit
def _locate_slice(packed: Pointer, rows: Span, index: Scalar, slicing: tl.constexpr) -> Tile:
    stride: tl.constexpr = slicing.size * (2 if packed.dtype.element_ty == tl.float16 else 1)
    start = packed + tl.cast(rows.start, tl.int64) * (stride * slicing.count) + index * stride
    offsets = rows.offsets * (stride * slicing.count)
    return start + offsets[:, None] + tl.arange(0, slicing.size)[None, :]


@triton.jit
def load_vector(values: Pointer, rows: Span) -> Vector:
    """Returns the scales or the norms of some packed rows."""
    return tl.load(values + rows.start + rows.offsets)


@triton.jit
def load_slice(
    packed: Pointer, rows: Span, index: Scalar, slicing: tl.constexpr
) -> tuple[Tile, Tile]:
    """Returns the high and low parts of slice `index` of some packed rows."""
    pointers = _locate_slice(packed, rows, index, slicing)
    high = tl.load(pointers)
    low = high
    if high.dtype == tl.float16:
        low = tl.load(pointers + slicing.size)
    return high, low


@triton.jit
def multiply_parts(a_high: Tile, a_low: Tile, b_high: Tile, b_low: Tile) -> Tile:
    """Returns a @ b. The truncation grows with the length of a sum, so callers add the slices."""
    if a_high.dtype == tl.float16:
        product = tl.dot(a_high, b_high, tl.dot(a_high, b_low, tl.dot(a_low, b_high)))
    else:
        product = tl.dot(a_high, b_high, out_dtype=tl.float64)
    return product


def project_rows(rows: Tensor, direction: Tensor) -> Tensor:
    """Returns float64 inner products. Unlike PyTorch's, they are rounded alike in every row."""
    projections = direction.new_empty(len(rows))
    program_count = math.ceil(len(rows) / ROWS_PER_PROGRAM.value)
    with torch.cuda.device(rows.get_device()):
        project_row_tiles[(program_count,)](
            rows, direction, projections, *rows.shape, enable_fp_fusion=True
        )
    return projections


@triton.jit(do_not_specialize=["row_count", "column_count"])
def project_row_tiles(
    rows: Pointer, direction: Pointer, projections: Pointer, row_count: Scalar, column_count: Scalar
) -> None:
    indices = tl.program_id(0).to(tl.int64) * ROWS_PER_PROGRAM + tl.arange(0, ROWS_PER_PROGRAM)
    is_row, sums = indices < row_count, tl.zeros([ROWS_PER_PROGRAM, 32], tl.float64)
    for start in range(0, column_count, 32):
        columns = (start + tl.arange(0, 32))[None, :]
        is_column = columns < column_count
        pointers = rows + indices[:, None] * column_count + columns
        values = tl.load(pointers, is_row[:, None] & is_column, 0).to(tl.float64)
        sums += values * tl.load(direction + columns, is_column, 0)
    tl.store(projections + indices, tl.sum(sums, 1), is_row)
