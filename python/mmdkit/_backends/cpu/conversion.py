"""Converts the package's records to the core's validated structs."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ..._data.rows import RowSet
from ..._kernels.terms import KernelTerms, Metric, ProfileKind
from ..._types import FloatArray
from ..blocks import Block, BlockShape
from ..operator import GramOperator
from .extension import core

# Small calls repeat the same few blocks, and their conversion takes microseconds.
MAX_CACHED_BLOCKS = 8

_METRICS = {metric: core.Metric[metric.name] for metric in Metric}
_PROFILES = {profile: core.ProfileKind[profile.name] for profile in ProfileKind}
_SHAPES = {shape: core.BlockShape[shape.name] for shape in BlockShape}


def convert_rows(rows: RowSet) -> core.RowSet:
    return core.RowSet(rows.arrays, rows.categorical_column_count, rows.row_indices, rows.origin)


@functools.lru_cache(maxsize=64)
def convert_kernel(terms: KernelTerms) -> core.Kernel:
    weights = [term.weight for term in terms]
    factors = [
        [
            core.Factor(_METRICS[metric], _PROFILES[profile], scale, exponent, offset)
            for metric, profile, scale, exponent, offset, _ in term.factors
        ]
        for term in terms
    ]
    return core.Kernel(weights, factors)


def convert_blocks(blocks: Sequence[Block]) -> core.BlockList:
    if len(blocks) <= MAX_CACHED_BLOCKS:
        return _build_cached_block_list(tuple(blocks))
    return _build_block_list(blocks)


def _build_block_list(blocks: Sequence[Block]) -> core.BlockList:
    fields = zip(*blocks, strict=True) if blocks else [()] * len(Block._fields)
    row_starts, row_stops, column_starts, column_stops, shapes, row_outputs, column_outputs = fields
    core_shapes = [_SHAPES[shape] for shape in shapes]
    return core.BlockList(
        row_starts, row_stops, column_starts, column_stops, core_shapes, row_outputs, column_outputs
    )


_build_cached_block_list = functools.lru_cache(maxsize=64)(_build_block_list)


def convert_gram(gram: GramOperator, max_metric_error: float = 0.0) -> core.GramSource:
    offsets = gram.centering_offsets
    if gram.table is not None:
        return core.GramSource.from_table(gram.table, offsets)
    if gram.callback is not None:
        evaluate_chunk = functools.partial(_evaluate_callback, gram.callback, gram.rows)
        return core.GramSource.from_callback(evaluate_chunk, gram.row_count, offsets)
    kernels = list(map(convert_kernel, gram.kernels))
    return core.GramSource.from_kernels(convert_rows(gram.rows), kernels, offsets, max_metric_error)


def _evaluate_callback(
    callback: Callable[[FloatArray, FloatArray], FloatArray],
    rows: RowSet,
    row_start: int,
    row_stop: int,
    column_start: int,
    column_stop: int,
) -> FloatArray:
    """Returns a callable kernel's [column, row] values on one chunk."""
    a, b = (
        core.gather_rows(convert_rows(rows.select_rows(np.arange(start, stop))))
        for start, stop in ((row_start, row_stop), (column_start, column_stop))
    )
    return np.ascontiguousarray(callback(a, b).T)
