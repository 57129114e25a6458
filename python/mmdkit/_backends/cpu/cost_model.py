"""Estimates of work in CPU cycles, and the chunk sizes and part counts that follow from them.

Chunk sizes and part counts fix the order of summation. They depend on the problem alone, never on
a timing or a thread count, and a change to a constant here changes the last bits of results.
"""

import math
from collections.abc import Sequence

from ..blocks import Block, BlockShape
from ..operator import GramOperator
from .extension import core

# Cycles per pair of rows.
METRIC_COST_PER_COLUMN = 1 / 32  # in float32
PROFILE_COST = 0.4  # in float32
FLOAT64_COST_RATIO = 2.2
CALLBACK_COST = 20.0
CALLBACK_COST_PER_COLUMN = 1 / 8
TABLE_COST = 1.0
SUM_COST = 0.1
QUADRATIC_FORM_COST = 1 / 110  # per assignment
PERMUTED_PRODUCT_COST = 0.2  # per permutation
GRAM_PRODUCT_COST_PER_COLUMN = 1 / 4
XOR_TRANSFORM_COST = 0.4  # per kernel
NEIGHBOR_COST = 2.0

# A subset also pays to gather its rows, and for tiles that it fills only in part.
SUBSET_PADDING_ROWS = 40
SUBSET_COST_PER_ROW = 50
SUBSET_FIXED_COST = 3000

# Throughput of the operations outside the tile loop.
MATRIX_PRODUCTS_PER_CYCLE = 12
UNIVARIATE_FORM_STEPS_PER_CYCLE = 3
MEMBER_ADDITIONS_PER_CYCLE = 16
ASSIGNED_UNITS_PER_CYCLE = 4
COLUMN_SUM_VALUES_PER_CYCLE = 2
ASSIGNMENT_FIXED_COST = 100
PERMUTATION_COST_PER_ROW = 8
MEMBER_LISTING_COST = 4
UNIVARIATE_SUM_COST_PER_ROW = 20
DISTANCE_PRODUCT_COST_PER_ROW = 100
CHEBYSHEV_PRODUCTS_PER_CYCLE = 4
CHEBYSHEV_COST_PER_TERM = 3
CHEBYSHEV_COST_PER_BIN_MOMENT = 10
# Below this work for the tiles, planning a Chebyshev expansion costs too much of what it can save.
MIN_EXPANSION_WORK = 3e7

# Below this work, waking a second thread costs more than it saves.
MIN_PARALLEL_WORK = 1e5
# Below this work per row, sending the rows to a cluster costs more than the computation.
MIN_DISTRIBUTED_WORK_PER_ROW = 100

CHUNK_SIZE_STEP = core.CHUNK_SIZE_STEP
MAX_CHUNK_SIZE = 8 * CHUNK_SIZE_STEP
TARGET_CHUNK_COUNT = 100
MAX_CHUNK_WORK = 6e7  # short enough for a prompt Ctrl-C on a slow CPU
TARGET_PART_WORK = 2e8

# Up to this row count, permuted products store both matrices, in 38 MB each.
MAX_STORED_ROWS = 3072
# The permutations of one batch share each read of the stored matrices.
MAX_PERMUTATION_BATCH_INDICES = 1024 * MAX_STORED_ROWS


def estimate_pair_cost(gram: GramOperator) -> float:
    """Returns the cycles to evaluate every kernel of `gram` on one pair of rows."""
    if gram.kernels:
        factor_count = 0
        for terms in gram.kernels:
            for term in terms:
                factor_count += len(term.factors)
        metric_cost = gram.metric_count * gram.rows.column_count * METRIC_COST_PER_COLUMN
        cost = metric_cost + factor_count * PROFILE_COST
    elif gram.table is not None:
        cost = len(gram.table) * TABLE_COST
    else:
        cost = CALLBACK_COST + gram.rows.column_count * CALLBACK_COST_PER_COLUMN
    return cost if gram.use_float32 else cost * FLOAT64_COST_RATIO


def count_pairs(blocks: Sequence[Block]) -> float:
    """Returns the number of entries that the tile loop evaluates, approximately."""
    upper, diagonal = BlockShape.UPPER, BlockShape.DIAGONAL
    pair_count = 0.0
    for row_start, row_stop, column_start, column_stop, shape, _, _ in blocks:
        column_count = core.MAX_TILE_ROWS if shape is diagonal else column_stop - column_start
        pair_count += (row_stop - row_start) * column_count / (2 if shape is upper else 1)
    return pair_count


def choose_chunk_size(blocks: Sequence[Block], pair_count: float, pair_cost: float) -> int:
    """Returns the number of rows and of columns in a chunk."""
    if pair_count <= TARGET_CHUNK_COUNT * CHUNK_SIZE_STEP**2 and len(blocks) < TARGET_CHUNK_COUNT:
        return CHUNK_SIZE_STEP
    target_size = math.sqrt(min(pair_count / TARGET_CHUNK_COUNT, MAX_CHUNK_WORK / pair_cost))
    size = min((round(target_size / CHUNK_SIZE_STEP) or 1) * CHUNK_SIZE_STEP, MAX_CHUNK_SIZE)
    # Many blocks balance the threads by themselves, so avoid a narrow remainder in each.
    if len(blocks) >= TARGET_CHUNK_COUNT:
        size += CHUNK_SIZE_STEP * (
            0 < blocks[0].row_stop - blocks[0].row_start - size <= CHUNK_SIZE_STEP
        )
    return size


def estimate_expansion_work(
    row_count: int, bin_count: int, term_counts: Sequence[int], gaussian_count: int
) -> float:
    """Returns the cycles to compute the bins' Chebyshev moments, and the table from them."""
    moment_count, term_sum = math.prod(term_counts), sum(term_counts)
    row_cost = moment_count / CHEBYSHEV_PRODUCTS_PER_CYCLE + CHEBYSHEV_COST_PER_TERM * term_sum
    product_cost = (bin_count + term_sum) / CHEBYSHEV_PRODUCTS_PER_CYCLE
    bin_cost = moment_count * gaussian_count * (product_cost + CHEBYSHEV_COST_PER_BIN_MOMENT)
    return row_count * row_cost + bin_count * bin_cost


def choose_part_count(work: float) -> int:
    """More parts balance a cluster better, but each returns arrays of full size."""
    return math.ceil(math.sqrt(work / TARGET_PART_WORK)) if work > 4 * TARGET_PART_WORK else 1


class CpuCostModel:
    """Implements `protocol.CostModel`."""

    min_closed_form_rows = 500
    min_column_sum_rows = 200

    def estimate_sums(
        self, grams: Sequence[GramOperator], pair_count: float, sum_count: int = 0
    ) -> float:
        pair_cost = SUM_COST * sum_count
        for gram in grams:
            pair_cost += estimate_pair_cost(gram)
        return pair_count * pair_cost

    def estimate_quadratic_forms(
        self, unit_count: int, kernel_count: int, assignment_count: int
    ) -> float:
        return unit_count**2 / 2 * kernel_count * assignment_count * QUADRATIC_FORM_COST

    def estimate_subset_sums(
        self, gram: GramOperator, subset_size: int, subset_count: int
    ) -> float:
        pair_count = subset_size * (subset_size / 2 + SUBSET_PADDING_ROWS)
        kernel_work = pair_count * estimate_pair_cost(gram)
        return subset_count * (kernel_work + SUBSET_COST_PER_ROW * subset_size + SUBSET_FIXED_COST)

    def estimate_univariate_forms(self, row_count: int, assignment_count: int) -> float:
        return assignment_count * row_count / UNIVARIATE_FORM_STEPS_PER_CYCLE

    def estimate_xor_products(
        self, first: GramOperator, second: GramOperator, group_size: int
    ) -> float:
        # The pairs within a segment are visited in both orders.
        pair_count = first.row_count * (first.row_count + min(group_size, first.row_count)) / 2
        first_count, second_count = first.kernel_count, second.kernel_count
        sum_work = self.estimate_sums([first, second], pair_count, first_count * second_count)
        return sum_work + pair_count * XOR_TRANSFORM_COST * (first_count + second_count)

    def estimate_matrix_product(self, multiplication_count: float) -> float:
        return multiplication_count / MATRIX_PRODUCTS_PER_CYCLE


COSTS = CpuCostModel()
