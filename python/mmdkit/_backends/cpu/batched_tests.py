"""Many small two-sample tests in one call of the core, which is parallel over the problems."""

from collections.abc import Sequence

from ..._data.rows import RowSet
from ..._execution.context import ExecutionContext
from ..._kernels.terms import KernelTerms
from ..._types import BitArray
from ..protocol import BatchedTests
from . import cost_model
from .conversion import convert_kernel, convert_rows
from .extension import core
from .thread_limits import choose_parallel_options

# Cycles per pair of rows for the median, the kernel's profile and the centering.
FIXED_PAIR_COST = 15.0


def run_batched_tests(
    context: ExecutionContext,
    problems: Sequence[RowSet],
    seeds: BitArray,
    kernel: KernelTerms,
    uses_median: bool,
    draw_count: int,
) -> BatchedTests:
    pair_cost = FIXED_PAIR_COST + cost_model.QUADRATIC_FORM_COST * draw_count
    column_cost = cost_model.METRIC_COST_PER_COLUMN * cost_model.FLOAT64_COST_RATIO
    core_problems, work = list(map(convert_rows, problems)), 0.0
    for rows in problems:
        work += rows.row_count**2 / 2 * (pair_cost + column_cost * rows.column_count)
    context.progress.expect_work(work)
    parallel = choose_parallel_options(context, work, reports_progress=True)
    results = core.run_batched_tests(
        core_problems, seeds, convert_kernel(kernel), uses_median, draw_count, parallel
    )
    context.progress.complete_work(work)
    return BatchedTests(*results)
