"""Tiles of one metric, and of its derivative with respect to the tile's rows.

Packed squared distances use the expansion |a|² + |b|² - 2 a·b, which cancels for rows that are
close together and far from the center. With `is_exact`, they are summed from differences instead.
"""

import triton
import triton.language as tl

from .packing import compute_scales, load_slice, load_vector, multiply_parts, split_rows
from .variants import (
    CITYBLOCK,
    DOT,
    SQUARED_EUCLIDEAN,
    Operand,
    Scalar,
    Span,
    Tile,
    Tuple,
    Vector,
    to_constant,
)


@triton.jit
def load_row_parts(
    operand: Operand, rows: Span, variant: tl.constexpr
) -> tuple[Tile, Tile, Vector, Vector]:
    """Returns what every tile of these rows reads: their first slice, scales and norms."""
    if variant.is_packed:
        high, low = load_slice(operand.packed, rows, 0, to_constant(variant.slicing))
        parts = high, low, load_vector(operand.scales, rows), load_vector(operand.norms, rows)
    else:
        parts = rows.offsets, rows.offsets, rows.offsets, rows.offsets
    return parts


@triton.jit
def compute_metric_tile(
    operand: Operand,
    row_parts: Tuple,
    rows: Span,
    columns: Span,
    variant: tl.constexpr,
    dtype: tl.constexpr,
    is_exact: tl.constexpr,
) -> Tile:
    slicing: tl.constexpr = to_constant(variant.slicing)
    tile = tl.full([rows.offsets.shape[0], columns.offsets.shape[0]], 0, dtype)
    if variant.is_packed and (variant.metric == DOT or not is_exact):
        high, low, scales, norms = row_parts
        column_scales = load_vector(operand.scales, columns)
        column_norms = load_vector(operand.norms, columns)
        if slicing.count == 1:
            tile = _multiply_slices(operand, high, low, columns, 0, slicing)
        else:
            for index in range(slicing.count):
                slice_high, slice_low = load_slice(operand.packed, rows, index, slicing)
                tile += _multiply_slices(operand, slice_high, slice_low, columns, index, slicing)
        tile *= column_scales[None, :]
        if variant.metric == DOT:
            tile = tile * scales[:, None] + tile * (scales * norms)[:, None]
        else:
            tile = tile * (-2 * scales)[:, None] + norms[:, None] + column_norms[None, :]
    else:
        # Short sums have less rounding error.
        for start in range(0, slicing.column_count, slicing.size):
            total = tl.full(tile.shape, 0, dtype)
            for index in range(start, min(start + slicing.size, slicing.column_count)):
                a = _load_coordinate(operand, rows, index, slicing)[:, None]
                b = _load_coordinate(operand, columns, index, slicing)[None, :]
                if variant.metric == DOT:
                    total += a.to(dtype) * b.to(dtype)
                elif variant.metric == CITYBLOCK:
                    total += tl.abs((a - b).to(dtype))
                else:
                    difference = (a - b).to(dtype)
                    total += difference * difference
            tile += total
        tile += tile * 0  # infinity becomes NaN, which no profile maps to a finite value
    return tile


@triton.jit
def _multiply_slices(
    operand: Operand, high: Tile, low: Tile, columns: Span, index: Scalar, slicing: tl.constexpr
) -> Tile:
    column_high, column_low = load_slice(operand.packed, columns, index, slicing)
    return multiply_parts(high, low, tl.trans(column_high), tl.trans(column_low))


@triton.jit
def _load_coordinate(operand: Operand, span: Span, index: Scalar, slicing: tl.constexpr) -> Vector:
    start = operand.rows + tl.cast(span.start, tl.int64) * slicing.column_count + index
    return tl.load(start + span.offsets * slicing.column_count, span.offsets < span.size, 0)


@triton.jit
def multiply_tile(
    tile: Tile, operand: Operand, columns: Span, index: Scalar, slicing: tl.constexpr
) -> Tile:
    """Returns the tile's product with slice `index` of the operand's packed rows at `columns`."""
    tile *= load_vector(operand.scales, columns)[None, :]
    maxima = tl.max(tl.abs(tile), 1)
    high, low = split_rows(tile, maxima)
    column_high, column_low = load_slice(operand.packed, columns, index, slicing)
    return multiply_parts(high, low, column_high, column_low) * compute_scales(maxima)[:, None]


@triton.jit
def differentiate_metric(
    weights: Tile,
    operand: Operand,
    rows: Span,
    columns: Span,
    index: Scalar,
    variant: tl.constexpr,
    is_exact: tl.constexpr,
) -> Tile:
    """Returns slice `index` of the gradient of sum(weights × metric) for the tile's rows.

    For an expansion it omits the gradient of |a|², which `differentiate_norms` adds once.
    """
    slicing: tl.constexpr = to_constant(variant.slicing)
    if variant.is_packed and (variant.metric == DOT or not is_exact):
        if variant.metric == SQUARED_EUCLIDEAN:
            weights *= -2
        gradient = multiply_tile(weights, operand, columns, index, slicing)
    else:
        start = index * slicing.size
        coordinates = start + tl.arange(0, slicing.size)
        gradient = tl.full([weights.shape[0], slicing.size], 0, weights.dtype)
        for coordinate in range(start, min(start + slicing.size, slicing.column_count)):
            a = _load_coordinate(operand, rows, coordinate, slicing)[:, None]
            b = _load_coordinate(operand, columns, coordinate, slicing)[None, :]
            if variant.metric == DOT:
                terms = weights * b.to(weights.dtype)
            elif variant.metric == CITYBLOCK:
                terms = tl.where(a > b, weights, 0) - tl.where(a < b, weights, 0)
            else:
                terms = weights * (2 * (a - b).to(weights.dtype))
            is_coordinate = (coordinates == coordinate)[None, :]
            gradient = tl.where(is_coordinate, tl.sum(terms, 1)[:, None], gradient)
    return gradient


@triton.jit
def differentiate_norms(
    weight_sums: Vector, operand: Operand, rows: Span, index: Scalar, slicing: tl.constexpr
) -> Tile:
    """Returns slice `index` of the gradient of sum(weight_sums × |a|²)."""
    high, low = load_slice(operand.packed, rows, index, slicing)
    if high.dtype == tl.float16:
        high = high.to(tl.float32) + low.to(tl.float32)
    return high * (2 * weight_sums.to(high.dtype) * load_vector(operand.scales, rows))[:, None]
