"""Linear-time operations on the explicit features of single columns. Like `host`, on the CPU."""

from collections.abc import Sequence
from typing import NamedTuple

from .._execution.context import ExecutionContext
from .._types import BitArray, FloatArray, IndexArray
from .cpu.extension import core
from .cpu.thread_limits import choose_parallel_options

# In cycles.
MEDIAN_COST_PER_ROW = 200
SCREENING_COST_PER_ROW = 300
SCREENING_COST_PER_DRAW = 200


class FactorOptions(NamedTuple):
    """When a partial Cholesky factorization stops."""

    max_rank: int
    tolerance: float  # of the residual's trace, relative to that of the centered Gram matrix


class ScreenedVariable(NamedTuple):
    values: FloatArray  # [row, feature], or one column if `bandwidth` is set
    bandwidth: float | None  # of the Gaussian kernel to factor
    target_rows: IndexArray | None  # the target's row for each row, unless they are the same


def compute_median_differences(
    context: ExecutionContext, sorted_columns: Sequence[FloatArray]
) -> FloatArray:
    """Returns each column's median positive distance, to 7 digits, or 0 if it is constant."""
    work = MEDIAN_COST_PER_ROW * sum(map(len, sorted_columns))
    return core.compute_median_differences(sorted_columns, choose_parallel_options(context, work))


def factor_gaussian_kernel(
    values: FloatArray, bandwidth: float, options: FactorOptions
) -> FloatArray:
    """Returns [row, feature] values whose inner products approximate one column's kernel."""
    return core.factor_gaussian_kernel(values, bandwidth, *options).T


def estimate_screening_work(row_count: int, draw_count: int) -> float:
    """For one variable."""
    return SCREENING_COST_PER_ROW * row_count + SCREENING_COST_PER_DRAW * draw_count


def screen_variables(
    context: ExecutionContext,
    variables: Sequence[ScreenedVariable],
    seeds: BitArray,
    target_features: FloatArray,
    options: FactorOptions,
    draw_count: int,
) -> tuple[FloatArray, FloatArray]:
    """Returns each variable's normalized, unbiased HSIC with the target, and its p-value.

    The p-value is exact, and comes from at least `draw_count` permutations of the biased HSIC.
    """
    work = len(variables) * estimate_screening_work(len(target_features), draw_count)
    parallel = choose_parallel_options(context, work, reports_progress=True)
    values, bandwidths, target_rows = zip(*variables, strict=True)
    results = core.screen_variables(
        values, bandwidths, target_rows, seeds, target_features, *options, draw_count, parallel
    )
    context.progress.complete_work(work)
    return results
