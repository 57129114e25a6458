"""Operations that run on the host for every backend.

One seed thus gives the same permutations on each. The dense algebra avoids BLAS, so that no thread
count changes its bits.
"""

from .._execution.context import ExecutionContext
from .._types import BitArray, FloatArray, IndexArray
from .cpu import cost_model
from .cpu.extension import core
from .cpu.thread_limits import SERIAL, choose_parallel_options


def generate_assignments(
    context: ExecutionContext,
    seed: int,
    start: int,
    count: int,
    unit_count: int,
    first_group_size: int,
) -> BitArray:
    """Returns [assignment, word] bits, set for the units of the first group.

    Assignment number b, counted from `start`, depends on (seed, b) alone.
    """
    cost = unit_count / cost_model.ASSIGNED_UNITS_PER_CYCLE + cost_model.ASSIGNMENT_FIXED_COST
    parallel = choose_parallel_options(context, count * cost)
    return core.generate_assignments(seed, start, count, unit_count, first_group_size, parallel)


def generate_permutations(
    context: ExecutionContext, seed: int, start: int, count: int, size: int
) -> IndexArray:
    """Returns `count` permutations of range(size); number b depends on (seed, b) alone."""
    parallel = choose_parallel_options(context, cost_model.PERMUTATION_COST_PER_ROW * count * size)
    return core.generate_permutations(seed, start, count, size, parallel)


def generate_permutation(seed: int, stream: int, size: int) -> IndexArray:
    """Returns the permutation of a positive `stream`, independent of the numbered ones."""
    permutation: IndexArray = core.generate_permutations(seed, -stream, 1, size, SERIAL)[0]
    return permutation


def list_members(
    context: ExecutionContext, assignments: BitArray, first_group_size: int
) -> IndexArray:
    """Returns the [assignment, member] indices of the first group, in increasing order."""
    work = assignments.size + cost_model.MEMBER_LISTING_COST * len(assignments) * first_group_size
    return core.list_members(assignments, first_group_size, choose_parallel_options(context, work))


def sum_members(context: ExecutionContext, assignments: BitArray, values: FloatArray) -> FloatArray:
    """Returns the [assignment, column] sums of [unit, column] `values` over the first group."""
    work = len(assignments) * values.size / cost_model.MEMBER_ADDITIONS_PER_CYCLE
    return core.sum_members(assignments, values, choose_parallel_options(context, work))


def compute_univariate_row_sums(
    context: ExecutionContext, steps: FloatArray, decay: float, weights: FloatArray
) -> FloatArray:
    """Returns [weight vector, point] sums of weights[j] k(i, j) over the sorted points j != i.

    `steps[i]` is the kernel between points i - 1 and i, minus its value at distance zero. `decay`
    is 1 for the Laplacian kernel and 0 for the energy kernel.
    """
    work = cost_model.UNIVARIATE_SUM_COST_PER_ROW * weights.size
    parallel = choose_parallel_options(context, work)
    return core.compute_univariate_row_sums(steps, decay, weights, parallel)


def compute_univariate_forms(
    context: ExecutionContext,
    steps: FloatArray,
    decay: float,
    assignments: BitArray,
    fraction: float,
) -> FloatArray:
    """Returns each assignment's sum of w[i] w[j] k(i, j) over pairs, where w = bits - fraction."""
    work = cost_model.COSTS.estimate_univariate_forms(len(steps), len(assignments))
    parallel = choose_parallel_options(context, work)
    quadratic_forms = core.compute_univariate_forms(steps, decay, assignments, fraction, parallel)
    context.progress.complete_work(work)
    return quadratic_forms


def compute_distance_products(context: ExecutionContext, points: FloatArray) -> float:
    """Returns the sum of |x[i] - x[j]| |y[i] - y[j]| over i < j, for points = (sorted x, y)."""
    work = cost_model.DISTANCE_PRODUCT_COST_PER_ROW * points.shape[-1]
    return core.compute_distance_products(points, choose_parallel_options(context, work))


def copy_range(values: FloatArray, low: float, high: float) -> tuple[FloatArray, int, int]:
    """Returns the non-negative `values` in [low, high], and how many are zero and below `low`."""
    return core.copy_range(values, low, high)


def compute_eigenvalues(symmetric: FloatArray) -> FloatArray:
    """Returns the eigenvalues in increasing order."""
    return core.compute_eigenvalues(symmetric)


def whiten_rows(gram_matrix: FloatArray, rows: FloatArray) -> FloatArray | None:
    """Returns each row times the inverse Cholesky factor; None unless positive definite."""
    return core.whiten_rows(gram_matrix, rows)


def multiply_transposed(context: ExecutionContext, a: FloatArray, b: FloatArray) -> FloatArray:
    """Returns a.T @ b."""
    work = cost_model.COSTS.estimate_matrix_product(a.size * b.shape[-1])
    product = core.multiply_transposed(a, b, choose_parallel_options(context, work))
    context.progress.complete_work(work)
    return product
