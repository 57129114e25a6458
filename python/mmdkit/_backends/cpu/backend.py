"""The operations of the backend protocol, as typed calls into the compiled core."""

from collections.abc import Sequence

import numpy as np

from ..._data.rows import RowSet
from ..._kernels.terms import KernelTerms
from ..._types import Array, BitArray, FloatArray, IndexArray
from ..blocks import Block, BlockShape
from ..neighbor_lists import NeighborLists
from ..operator import KERNEL, GramOperator, KernelProduct
from ..protocol import Backend, BatchedTests, GramSums, PackedReference, PermutationSource
from . import cost_model, precision, xor_products
from .conversion import convert_kernel, convert_rows
from .cost_model import MIN_EXPANSION_WORK, SUM_COST
from .extension import core
from .reductions import plan_reduction, run_part, run_reduction
from .thread_limits import choose_parallel_options
lazy from .batched_tests import run_batched_tests
lazy from .low_dimensional import expand_bin_sums, expand_block_totals


class CpuBackend(Backend):
    """Implements every operation of `Backend`, whose methods document them."""

    costs = cost_model.COSTS

    def compute_sums(
        self,
        grams: Sequence[GramOperator],
        blocks: Sequence[Block],
        *,
        totals: Sequence[KernelProduct] = (),
        row_sums: Sequence[KernelProduct] = (),
    ) -> GramSums:
        plan = plan_reduction(grams, blocks, SUM_COST * (len(totals) + 2 * len(row_sums)))
        if plan.work >= MIN_EXPANSION_WORK and list(totals) == [KERNEL] and not row_sums:
            block_totals = expand_block_totals(self, plan)
            if block_totals is not None:
                no_row_sums = np.zeros((0, 0, grams[0].row_count))
                return GramSums(block_totals[None], np.zeros((0, len(blocks))), no_row_sums)
        return GramSums(*run_reduction(self, plan, core.compute_sums, totals, row_sums))

    def multiply_gram(
        self, gram: GramOperator, blocks: Sequence[Block], matrix: FloatArray
    ) -> FloatArray:
        matrix = np.ascontiguousarray(matrix, dtype=np.float64)
        column_count = gram.kernel_count * matrix.shape[-1]
        plan = plan_reduction(
            [gram], blocks, cost_model.GRAM_PRODUCT_COST_PER_COLUMN * column_count
        )
        # One part, because each would return an array as large as the product.
        return run_part(self, plan, 0, core.multiply_gram, matrix=matrix)

    def compute_gradient(
        self,
        gram: GramOperator,
        blocks: Sequence[Block],
        block_weights: Sequence[float],
        gradient_range: tuple[int, int],
        pair_weights: Sequence[GramOperator] = (),
    ) -> tuple[float, FloatArray]:
        plan = plan_reduction(
            [gram, *pair_weights], blocks, 2 * cost_model.estimate_pair_cost(gram)
        )
        # One part, because each would return an array as large as the data.
        sums, gradient = run_part(
            self, plan, 0, core.compute_gradient, block_weights, *gradient_range
        )
        total = 0.0
        for block, weight, block_sum in zip(blocks, block_weights, sums.tolist(), strict=True):
            if block.shape is not BlockShape.DIAGONAL:
                total += weight * block_sum
        return total, gradient

    def evaluate_block(self, gram: GramOperator, block: Block) -> FloatArray:
        plan = plan_reduction([gram], [block], SUM_COST)
        return core.evaluate_block(plan.build_tile_loop(self.context))

    def gather_rows(self, rows: RowSet) -> FloatArray:
        return core.gather_rows(convert_rows(rows))

    def project_rows(self, rows: RowSet, direction: FloatArray) -> FloatArray:
        return core.project_rows(convert_rows(rows), direction)

    def supports_float32(
        self, rows: RowSet, kernels: Sequence[KernelTerms], magnitude: float, power: int
    ) -> bool:
        return precision.supports_float32(rows, kernels, magnitude, power)

    def compute_quadratic_forms(
        self, gram: GramOperator, blocks: Sequence[Block], assignments: BitArray, fraction: float
    ) -> tuple[GramSums, FloatArray]:
        cost_per_kernel = cost_model.QUADRATIC_FORM_COST * len(assignments) + 4 * SUM_COST
        *sums, quadratic_forms = run_reduction(
            self,
            plan_reduction([gram], blocks, gram.kernel_count * cost_per_kernel),
            core.compute_quadratic_forms,
            totals=gram.list_powers(2),
            row_sums=gram.list_powers(),
            assignments=assignments,
            fraction=fraction,
            scale_factor=gram.scale_factor,
        )
        return GramSums(*sums), quadratic_forms

    def compute_bin_sums(
        self,
        gram: GramOperator,
        block: Block,
        row_edges: IndexArray,
        column_edges: IndexArray,
        *,
        totals: Sequence[KernelProduct] = (),
        weights: FloatArray | None = None,
    ) -> tuple[FloatArray, FloatArray]:
        plan = plan_reduction([gram], [block], SUM_COST * (gram.kernel_count + len(totals)))
        if plan.work >= MIN_EXPANSION_WORK and not totals:
            table = expand_bin_sums(self, plan, row_edges, column_edges, weights)
            if table is not None:
                return np.zeros(0), table
        block_totals, table = run_reduction(
            self, plan, core.compute_bin_sums, totals, row_edges, column_edges, weights
        )
        return block_totals[:, 0], table

    def compute_column_sums(self, rows: RowSet, edges: IndexArray) -> FloatArray:
        work = rows.row_count * rows.column_count / cost_model.COLUMN_SUM_VALUES_PER_CYCLE
        parallel = choose_parallel_options(self.context, work)
        return core.compute_column_sums(convert_rows(rows), edges, parallel)

    def compute_permuted_products(
        self, first: GramOperator, second: GramOperator, permutations: PermutationSource
    ) -> FloatArray:
        row_count = first.row_count
        if row_count > cost_model.MAX_STORED_ROWS:
            return super().compute_permuted_products(first, second, permutations)
        work_per_permutation = cost_model.PERMUTED_PRODUCT_COST * row_count**2
        work = permutations.count * work_per_permutation
        self.progress.expect_work(work)
        block = Block(0, row_count, 0, row_count, BlockShape.OFF_DIAGONAL)
        plan = plan_reduction([first, second], [block])
        matrices = core.StoredGramPair(
            plan.build_tile_loop(self.context, reports_progress=False),
            (first.scale_factor, second.scale_factor),
        )
        parallel = choose_parallel_options(self.context, work)
        batch_size = cost_model.MAX_PERMUTATION_BATCH_INDICES // row_count
        products = []
        for start in range(0, permutations.count, batch_size):
            batch = permutations.generate_batch(self.context, start, batch_size)
            products.append(matrices.compute_permuted_products(batch, parallel))
            self.progress.complete_work(len(batch) * work_per_permutation)
        return np.concatenate(products) / first.scale_factor / second.scale_factor

    def compute_xor_products(
        self,
        first: GramOperator,
        second: GramOperator,
        masks: IndexArray,
        *,
        totals: Sequence[KernelProduct] = (),
        row_sums: Sequence[KernelProduct] = (),
    ) -> tuple[GramSums, FloatArray]:
        return xor_products.compute_xor_products(self, first, second, masks, totals, row_sums)

    def merge_neighbors(
        self,
        gram: GramOperator,
        blocks: Sequence[Block],
        lists: NeighborLists,
        tie_keys: FloatArray,
    ) -> NeighborLists:
        plan = plan_reduction([gram], blocks, cost_model.NEIGHBOR_COST)
        # One part, because the lists of several would not be additive.
        return NeighborLists(*run_part(self, plan, 0, core.merge_neighbors, *lists, tie_keys))

    def run_batched_tests(
        self,
        problems: Sequence[RowSet],
        seeds: BitArray,
        kernel: KernelTerms,
        uses_median: bool,
        draw_count: int,
    ) -> BatchedTests | None:
        return run_batched_tests(self.context, problems, seeds, kernel, uses_median, draw_count)

    def pack_reference(self, gram: GramOperator) -> PackedReference | None:
        return _CpuPackedReference(gram) if gram.kernels else None


class _CpuPackedReference:
    """Implements `protocol.PackedReference`. It is pickled as its operator, and packed again."""

    def __init__(self, gram: GramOperator) -> None:
        self._gram = gram
        self._packed = core.PackedReference(
            rows=convert_rows(gram.rows),
            kernel=convert_kernel(gram.kernels[0]),
            use_float32=gram.use_float32,
        )

    def __reduce__(self) -> tuple[type[_CpuPackedReference], tuple[GramOperator]]:
        return type(self), (self._gram,)

    def extend_sums(
        self, window: Array, later_sums: FloatArray, reference_sums: FloatArray
    ) -> tuple[FloatArray, FloatArray, float, float]:
        return self._packed.extend_sums(window, later_sums, reference_sums)
