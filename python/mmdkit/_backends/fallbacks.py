"""The optional operations of `Backend` in terms of the required ones, in linear memory."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from .._data.rows import RowSet
from .._types import BitArray, FloatArray, IndexArray
from .blocks import Block, BlockShape, build_upper_block
from .neighbor_lists import NO_NEIGHBOR, NeighborLists
from .operator import GramOperator, KernelProduct
from .protocol import Backend, GramSums, PermutationSource

# Columns of the matrix in one `multiply_gram` call. Each call evaluates the kernels again.
MAX_MATRIX_COLUMNS = 256
# Values that `compute_column_sums` copies at a time.
MAX_SEGMENT_VALUES = 1 << 20
# Limits on one task of `compute_permuted_products`: indices in memory, and cycles.
MAX_TASK_INDICES = 3 << 20
TARGET_TASK_WORK = 1e9
# Rows and columns that `merge_neighbors` evaluates at a time.
NEIGHBOR_CHUNK_SIZE = 512


def compute_quadratic_forms(
    backend: Backend,
    gram: GramOperator,
    blocks: Sequence[Block],
    assignments: BitArray,
    fraction: float,
) -> tuple[GramSums, FloatArray]:
    """Computes wᵀ K w for batches of weight vectors w."""
    sums = backend.compute_sums(
        [gram], blocks, totals=gram.list_powers(2), row_sums=gram.list_powers()
    )
    one_sided_blocks = [_drop_column_output(block) for block in blocks]
    forms = np.empty((gram.kernel_count, len(assignments)))
    for start in range(0, len(assignments), MAX_MATRIX_COLUMNS):
        batch = slice(start, start + MAX_MATRIX_COLUMNS)
        # With `count`, rows beyond the last word unpack as zeros; no block contains them.
        bits = np.unpackbits(
            assignments[batch].view(np.uint8), axis=1, count=gram.row_count, bitorder="little"
        )
        weights = np.subtract(bits.T, fraction, dtype=np.float64, order="C")
        product = backend.multiply_gram(gram, one_sided_blocks, weights)
        forms[:, batch] = (product * weights).sum(axis=1)
    return sums, forms


def compute_bin_sums(
    backend: Backend,
    gram: GramOperator,
    block: Block,
    row_edges: IndexArray,
    column_edges: IndexArray,
    totals: Sequence[KernelProduct],
    weights: FloatArray | None,
) -> tuple[FloatArray, FloatArray]:
    """Multiplies K by the indicator vectors of the column bins, and sums over each row bin."""
    one_sided_blocks = [_drop_column_output(block)]
    indices = np.arange(gram.row_count)[:, None]
    factors = 1.0 if weights is None else weights[:, None]
    table = np.empty((gram.kernel_count, len(column_edges) - 1, len(row_edges) - 1))
    for start in range(0, table.shape[1], MAX_MATRIX_COLUMNS):
        edges = column_edges[start : start + MAX_MATRIX_COLUMNS + 1]
        indicators = ((edges[:-1] <= indices) & (indices < edges[1:])).astype(np.float64)
        product = backend.multiply_gram(gram, one_sided_blocks, indicators * factors) * factors
        binned = _sum_bins(product.transpose(1, 0, 2), row_edges)
        table[:, start : start + MAX_MATRIX_COLUMNS] = binned.transpose(1, 2, 0)
    if not totals:
        return np.empty(0), table
    return backend.compute_sums([gram], [block], totals=totals).totals[:, 0], table


def compute_column_sums(backend: Backend, rows: RowSet, edges: IndexArray) -> FloatArray:
    """Copies one segment of the rows to the host at a time."""
    table = np.zeros((len(edges) - 1, rows.column_count + 1))
    segment_size = math.ceil(MAX_SEGMENT_VALUES / rows.column_count)
    for start in range(edges[0], edges[-1], segment_size):
        stop = min(start + segment_size, edges[-1])
        values = backend.gather_rows(rows.select_rows(np.arange(start, stop)))
        segment_edges = edges.clip(start, stop) - start
        table[:, :-1] += _sum_bins(values, segment_edges)
        table[:, -1] += _sum_bins(np.square(values).sum(axis=1), segment_edges)
    return table


def compute_permuted_products(
    backend: Backend, first: GramOperator, second: GramOperator, permutations: PermutationSource
) -> FloatArray:
    """Evaluates both kernels again for each permutation, in tasks that a cluster can run."""
    row_count = first.row_count
    work = backend.costs.estimate_sums([first, second], row_count**2 / 2, sum_count=1)
    batch_size = max(1, min(MAX_TASK_INDICES // row_count, math.ceil(TARGET_TASK_WORK / work)))
    tasks = [(start, batch_size) for start in range(0, permutations.count, batch_size)]
    batches = backend.map_tasks(
        _compute_product_batch, (first, second, permutations), tasks, permutations.count * work
    )
    return np.concatenate(list(batches))


def _compute_product_batch(
    backend: Backend,
    operands: tuple[GramOperator, GramOperator, PermutationSource],
    start: int,
    count: int,
) -> FloatArray:
    first, second, permutations = operands
    blocks = [build_upper_block(0, first.row_count)]
    sums = (
        backend.compute_sums([first, second.select_rows(permutation)], blocks, totals=[(0, 1)])
        for permutation in permutations.generate_batch(backend.context, start, count)
    )
    return np.array([2 * result.totals[0, 0] for result in sums])


def compute_xor_products(
    backend: Backend,
    first: GramOperator,
    second: GramOperator,
    masks: IndexArray,
    totals: Sequence[KernelProduct],
    row_sums: Sequence[KernelProduct],
) -> tuple[GramSums, FloatArray]:
    """Evaluates all kernels again for each permutation."""
    blocks = [build_upper_block(0, first.row_count)]
    sums = backend.compute_sums([first, second], blocks, totals=totals, row_sums=row_sums)
    shifts = [(shift,) for shift in range(masks[0] + 1)]
    work = backend.costs.estimate_sums([first, second], len(shifts) * first.row_count**2 / 2)
    products = backend.map_tasks(_compute_xor_product, (first, second, masks), shifts, work)
    return sums, np.stack(list(products), axis=-1)


def _compute_xor_product(
    backend: Backend, operands: tuple[GramOperator, GramOperator, IndexArray], shift: int
) -> FloatArray:
    first, second, masks = operands
    permuted = second.select_rows(np.arange(len(masks)) ^ (shift & masks))
    shape = first.kernel_count, second.kernel_count
    totals = [(a, shape[0] + b) for a, b in np.ndindex(shape)]
    sums = backend.compute_sums(
        [first, permuted], [build_upper_block(0, len(masks))], totals=totals
    )
    return 2 * sums.totals.reshape(shape)


def merge_neighbors(
    backend: Backend,
    gram: GramOperator,
    blocks: Sequence[Block],
    lists: NeighborLists,
    tie_keys: FloatArray,
) -> NeighborLists:
    """Evaluates one chunk of a block at a time, and sorts its entries together with the lists."""
    merged = NeighborLists(lists.distances.copy(), lists.indices.copy())
    for block in blocks:
        for rows, columns in itertools.product(
            _split_range(block.row_start, block.row_stop),
            _split_range(block.column_start, block.column_stop),
        ):
            if block.shape is BlockShape.UPPER and rows[0] > columns[-1]:
                continue
            chunk = Block(int(rows[0]), int(rows[-1]) + 1, int(columns[0]), int(columns[-1]) + 1)
            values = backend.evaluate_block(gram, chunk).reshape(len(columns), len(rows))
            if block.shape is not BlockShape.FULL:
                is_excluded = np.greater_equal if block.shape is BlockShape.UPPER else np.equal
                values = np.where(is_excluded(rows, columns[:, None]), np.inf, values)
            if block.row_output is not None:
                _insert_neighbors(merged, rows, columns, values.T, tie_keys)
            if block.column_output is not None:
                _insert_neighbors(merged, columns, rows, values, tie_keys)
    return merged


def _split_range(start: int, stop: int) -> list[IndexArray]:
    starts = range(start, stop, NEIGHBOR_CHUNK_SIZE)
    return [np.arange(first, min(first + NEIGHBOR_CHUNK_SIZE, stop)) for first in starts]


def _insert_neighbors(
    lists: NeighborLists,
    rows: IndexArray,
    candidates: IndexArray,
    values: FloatArray,
    tie_keys: FloatArray,
) -> None:
    """Merges the finite [row, candidate] `values` into `lists`, in place."""
    distances = np.hstack([lists.distances[rows], values])
    indices = np.hstack([lists.indices[rows], np.where(values < np.inf, candidates, NO_NEIGHBOR)])
    order = np.lexsort((indices, tie_keys[indices], distances))[:, : lists.indices.shape[1]]
    lists.distances[rows] = np.take_along_axis(distances, order, axis=1)
    lists.indices[rows] = np.take_along_axis(indices, order, axis=1)


def _drop_column_output(block: Block) -> Block:
    """Returns a block in which `multiply_gram` counts each entry once, in its row."""
    return block._replace(row_output=0, column_output=None)


def _sum_bins(values: FloatArray, edges: IndexArray) -> FloatArray:
    """Returns the sum of values[edges[b] : edges[b + 1]] for each bin b."""
    sums = np.zeros((len(edges) - 1, *values.shape[1:]))
    # `reduceat` returns an element, not zero, for an empty bin.
    is_nonempty = edges[:-1] < edges[1:]
    sums[is_nonempty] = np.add.reduceat(values[: edges[-1]], edges[:-1][is_nonempty])
    return sums
