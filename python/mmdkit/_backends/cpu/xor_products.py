"""Plans the core's pass over the pairs for a whole group of XOR permutations."""

from collections.abc import Sequence

from ..._types import FloatArray, IndexArray
from ..blocks import build_upper_block
from ..operator import GramOperator, KernelProduct
from ..protocol import Backend, GramSums
from .cost_model import estimate_pair_cost
from .extension import core
from .reductions import ReductionPlan, run_reduction

# A thread buffers a band of rows by a chunk's columns. A narrow band stays in cache, but packs each
# row more often, which costs more than the cache misses on wide data.
MIN_BAND_SIZE, NARROW_BAND_SIZE, WIDE_BAND_SIZE = 64, 256, 512
MIN_WIDE_COLUMNS = 32
MAX_BUFFER_VALUES = 1 << 22


def compute_xor_products(
    backend: Backend,
    first: GramOperator,
    second: GramOperator,
    masks: IndexArray,
    totals: Sequence[KernelProduct],
    row_sums: Sequence[KernelProduct],
) -> tuple[GramSums, FloatArray]:
    grams, chunk_size = [first, second], max(int(masks[0]) + 1, WIDE_BAND_SIZE)
    # 16-bit products in both operands would leave a draw's error too close to the contract's bound.
    cheaper_index = int(estimate_pair_cost(second) < estimate_pair_cost(first))
    grams[cheaper_index] = grams[cheaper_index]._replace(is_averaged=False)
    work = backend.costs.estimate_xor_products(first, second, chunk_size)
    *split_totals, row_values, products = run_reduction(
        backend,
        ReductionPlan(grams, [build_upper_block(0, first.row_count)], chunk_size, work),
        core.compute_xor_products,
        masks=masks,
        scale_factors=[gram.scale_factor for gram in grams for _ in range(gram.kernel_count)],
        band_size=_choose_band_size(first, second, chunk_size),
        totals=totals,
        row_sums=row_sums,
    )
    # Each total is split into the pairs that the core visits once and those that it visits twice.
    block_totals, row_sum_totals = (split[:, :1] + split[:, 1:] / 2 for split in split_totals)
    products = products / first.scale_factor / second.scale_factor
    return GramSums(block_totals, row_sum_totals, row_values), products


def _choose_band_size(first: GramOperator, second: GramOperator, chunk_size: int) -> int:
    is_wide = any(
        not gram.kernels or gram.rows.column_count >= MIN_WIDE_COLUMNS for gram in (first, second)
    )
    band_size = WIDE_BAND_SIZE if is_wide else NARROW_BAND_SIZE
    values_per_row = chunk_size * (first.kernel_count + second.kernel_count)
    while band_size > MIN_BAND_SIZE and band_size * values_per_row > MAX_BUFFER_VALUES:
        band_size //= 2
    return band_size
