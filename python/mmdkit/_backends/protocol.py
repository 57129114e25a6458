"""What the statistics ask of a backend. They never see tiles, instruction sets or cycle counts.

A backend implements the abstract methods of `Backend`. Each other method has a generic form in
`fallbacks`, which a backend overrides only to be faster. Results are float64 arrays on the host.

Sums meet the accuracy contract of a statistic. Quadratic forms and permuted products are null
draws, and need only be within 1e-3 of their standard deviation.
"""

import abc
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from .._data.rows import RowSet
from .._execution.context import ExecutionContext
from .._kernels.terms import KernelTerms
from .._types import Array, BitArray, Data, FloatArray, IndexArray
from .blocks import Block, BlockShape
from .neighbor_lists import NeighborLists
from .operator import GramOperator, KernelProduct
lazy from .._execution.distributed import map_with_dask
lazy from . import fallbacks

type BackendFactory = Callable[[ExecutionContext], Backend]


class GramSums(NamedTuple):
    """The result of `Backend.compute_sums`."""

    totals: FloatArray  # [product in `totals`, block]
    row_sum_totals: FloatArray  # [product in `row_sums`, block]
    row_sums: FloatArray  # [product in `row_sums`, output, row]


class BatchedTests(NamedTuple):
    """The result of `Backend.run_batched_tests`, with one value per problem."""

    statistics: FloatArray  # the unbiased MMD², or NaN if the problem must run by itself
    exceedance_counts: IndexArray  # the draws that are at least as large
    serial_scores: FloatArray  # the largest of several z-scores of serial correlation


class PermutationSource(Protocol):
    """`count` permutations of the rows that any process can generate by index."""

    @property
    def count(self) -> int: ...

    def generate_batch(self, context: ExecutionContext, start: int, count: int) -> IndexArray:
        """Returns the [permutation, row] indices from number `start`, at most `count` of them."""


class PackedReference(Protocol):
    """A sample prepared for many sums against one new row at a time."""

    def extend_sums(
        self, window: Array, later_sums: FloatArray, reference_sums: FloatArray
    ) -> tuple[FloatArray, FloatArray, float, float]:
        """Adds the last row of `window` to the sums of the rows before it.

        Returns each window row's kernel sum over the later rows, its sum over the reference, and
        the total of each. `later_sums` and `reference_sums` end with the same two sums as they
        were before the last row.
        """


class CostModel(Protocol):
    """Deterministic estimates of work, in CPU cycles. They select algorithms and scale progress."""

    @property
    def min_closed_form_rows(self) -> int:
        """The row count from which sorting, or second moments, beat a pass over all pairs."""

    @property
    def min_column_sum_rows(self) -> int:
        """The row count from which a linear-kernel test is faster from column sums."""

    def estimate_sums(
        self, grams: Sequence[GramOperator], pair_count: float, sum_count: int = 0
    ) -> float:
        """Evaluating `grams` on `pair_count` pairs, and adding each pair to `sum_count` sums."""

    def estimate_quadratic_forms(
        self, unit_count: int, kernel_count: int, assignment_count: int
    ) -> float:
        """`compute_quadratic_forms` on all pairs of `unit_count` rows, apart from the kernel."""

    def estimate_subset_sums(
        self, gram: GramOperator, subset_size: int, subset_count: int
    ) -> float:
        """Gathering `subset_count` subsets of the rows, and summing the pairs within each."""

    def estimate_univariate_forms(self, row_count: int, assignment_count: int) -> float:
        """`host.compute_univariate_forms`."""

    def estimate_xor_products(
        self, first: GramOperator, second: GramOperator, group_size: int
    ) -> float:
        """`compute_xor_products` for `group_size` permutations."""

    def estimate_matrix_product(self, multiplication_count: float) -> float:
        """`host.multiply_transposed`."""


class Backend(abc.ABC):
    """Computes with Gram matrices for the duration of one public call, as a context manager."""

    costs: ClassVar[CostModel]  # each backend sets its own

    def __init__(self, context: ExecutionContext) -> None:
        self.context = context
        self.progress = context.progress

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.progress.close()

    @abc.abstractmethod
    def compute_sums(
        self,
        grams: Sequence[GramOperator],
        blocks: Sequence[Block],
        *,
        totals: Sequence[KernelProduct] = (),
        row_sums: Sequence[KernelProduct] = (),
    ) -> GramSums:
        """Sums products of up to three kernels over each block, and along rows.

        No block may be DIAGONAL.
        """

    @abc.abstractmethod
    def multiply_gram(
        self, gram: GramOperator, blocks: Sequence[Block], matrix: FloatArray
    ) -> FloatArray:
        """Returns [kernel, row, column] K @ matrix, where K is zero outside `blocks`.

        `matrix` has one row for each row of `gram`. Entry (i, j) of a block adds
        k(i, j) matrix[j] to row i unless the block's `row_output` is None, and k(i, j) matrix[i]
        to row j unless its `column_output` is None. An upper block thus acts as the symmetric
        matrix with a zero diagonal.
        """

    @abc.abstractmethod
    def compute_gradient(
        self,
        gram: GramOperator,
        blocks: Sequence[Block],
        block_weights: Sequence[float],
        gradient_range: tuple[int, int],
        pair_weights: Sequence[GramOperator] = (),
    ) -> tuple[float, FloatArray]:
        """Returns the sum of k times its block's weight, and the gradient with `pair_weights` too.

        The gradient is with respect to the rows in `gradient_range`, which no side of a block may
        straddle. Each operator has one kernel, and the product of `pair_weights` weights the pairs.
        The centering of `gram` is ignored. The sum, unlike the gradient, omits DIAGONAL blocks.
        """

    @abc.abstractmethod
    def evaluate_block(self, gram: GramOperator, block: Block) -> FloatArray:
        """Returns the [kernel, entry] values of a small block or a diagonal, in column-major order.

        An UPPER or DIAGONAL block lists only the entries of its shape. An OFF_DIAGONAL one lists
        all, with zeros on the diagonal.
        """

    @abc.abstractmethod
    def gather_rows(self, rows: RowSet) -> FloatArray:
        """Returns a float64 copy of the rows."""

    @abc.abstractmethod
    def project_rows(self, rows: RowSet, direction: FloatArray) -> FloatArray:
        """Returns each row's inner product with `direction`, rounded alike at every index."""

    def wrap_input(self, data: Data) -> Data:
        """Returns a data argument in a form that validation leaves in the backend's memory."""
        return data

    def load_array(self, values: Array) -> Array:
        """Returns a host array as one that can be combined with this backend's results."""
        return values

    def supports_float32(
        self, rows: RowSet, kernels: Sequence[KernelTerms], magnitude: float, power: int
    ) -> bool:
        """Whether float32 meets the accuracy contract for sums of entries up to `power`."""
        return False

    def evaluate_diagonal(self, gram: GramOperator) -> FloatArray:
        """Returns k(i, i) for the first kernel."""
        count = gram.row_count
        values = self.evaluate_block(gram, Block(0, count, 0, count, BlockShape.DIAGONAL))
        diagonal: FloatArray = values[0]
        return diagonal

    def compute_quadratic_forms(
        self, gram: GramOperator, blocks: Sequence[Block], assignments: BitArray, fraction: float
    ) -> tuple[GramSums, FloatArray]:
        """Returns [kernel, assignment] sums of w[i] w[j] k(i, j), where w = bits - fraction.

        They come second. First is the result of `compute_sums` for each kernel's square in
        `totals` and each kernel in `row_sums`. Row i is bit i % 64 of word i // 64.
        """
        return fallbacks.compute_quadratic_forms(self, gram, blocks, assignments, fraction)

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
        """Returns the block's `totals`, and its [kernel, column bin, row bin] table of sums.

        Bin b holds the indices in range(edges[b], edges[b + 1]), and may be empty. The bins
        span the block. `weights` has a value of magnitude at most 1 for each row of `gram`, and
        multiplies entry (i, j) of the table's sums by weights[i] weights[j].
        """
        return fallbacks.compute_bin_sums(
            self, gram, block, row_edges, column_edges, totals, weights
        )

    def compute_column_sums(self, rows: RowSet, edges: IndexArray) -> FloatArray:
        """Returns [bin, column] sums of the rows, with their squared norms as a last column."""
        return fallbacks.compute_column_sums(self, rows, edges)

    def compute_permuted_products(
        self, first: GramOperator, second: GramOperator, permutations: PermutationSource
    ) -> FloatArray:
        """Returns the sum of first(i, j) second(p[i], p[j]) over i != j, for each permutation p."""
        return fallbacks.compute_permuted_products(self, first, second, permutations)

    def compute_xor_products(
        self,
        first: GramOperator,
        second: GramOperator,
        masks: IndexArray,
        *,
        totals: Sequence[KernelProduct] = (),
        row_sums: Sequence[KernelProduct] = (),
    ) -> tuple[GramSums, FloatArray]:
        """Returns [first kernel, second kernel, t] permuted products for p[i] = i ^ (t & masks[i]).

        They come second. First is the result of `compute_sums` on the upper block of all rows. The
        rows form segments of 2^k rows, with k non-increasing, and each row's mask is 2^k - 1. t
        runs from 0 to masks[0].
        """
        return fallbacks.compute_xor_products(self, first, second, masks, totals, row_sums)

    def merge_neighbors(
        self,
        gram: GramOperator,
        blocks: Sequence[Block],
        lists: NeighborLists,
        tie_keys: FloatArray,
    ) -> NeighborLists:
        """Returns each row's smallest distances among `lists` and the entries of `blocks`.

        `gram` has one kernel. Entry (i, j) is a candidate for row i unless the block's `row_output`
        is None, and for row j unless its `column_output` is None. No block may be DIAGONAL. Equal
        distances are ordered by the neighbors' `tie_keys`, one per row, and then by their indices.
        """
        return fallbacks.merge_neighbors(self, gram, blocks, lists, tie_keys)

    def run_batched_tests(
        self,
        problems: Sequence[RowSet],
        seeds: BitArray,
        kernel: KernelTerms,
        uses_median: bool,
        draw_count: int,
    ) -> BatchedTests | None:
        """Runs many small permutation tests; None if running them one at a time serves as well.

        Each problem has two arrays, and its draws are those of `host.generate_assignments` from
        number 1. `kernel` is one factor of a distance. With `uses_median`, that distance is divided
        by its median in each problem.
        """
        return None

    def pack_reference(self, gram: GramOperator) -> PackedReference | None:
        """Prepares the rows of `gram` for single-row updates; None if sums serve as well."""
        return None

    def get_factory(self) -> BackendFactory:
        """Returns a function that creates a backend like this one for another thread or process."""
        return type(self)

    def map_tasks[Result](
        self,
        function: Callable[..., Result],
        shared: object,
        tasks: Iterable[tuple[Any, ...]],
        work: float,
        *,
        has_dask_arrays: bool = False,
    ) -> Iterator[Result]:
        """Yields function(backend, shared, *task) for each task in order, here or on the cluster.

        `work` is the total of all tasks.
        """
        self.progress.expect_work(work)
        if self.context.client is None and not has_dask_arrays:
            return (function(self, shared, *task) for task in tasks)
        # Dask runs one task per thread, and `n_threads` limits the local scheduler's threads.
        n_threads = 1 if self.context.client is None else self.context.n_threads or 1
        on_worker = functools.partial(_run_task, self.get_factory(), n_threads, function)
        return map_with_dask(self.context, on_worker, shared, tasks, work)


def _run_task[Result](
    create_backend: BackendFactory, n_threads: int, function: Callable[..., Result], *arguments: Any
) -> Result:
    with create_backend(ExecutionContext(n_threads, progress=False)) as backend:
        return function(backend, *arguments)
