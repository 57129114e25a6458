"""The algorithms for HSIC under permutations, and the choice among them.

Each gives the sum of A[i, j] B[p[i], p[j]] over i != j, for U-centered A and B. The choice does not
depend on how the rows are paired.
"""

import math

import numpy as np

from .._backends.fallbacks import MAX_TASK_INDICES
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._gram.centering import compute_centered_product
from .._resampling.permutations import PermutationSampler
from .._resampling.xor_permutations import XorPermutations
from .._types import FloatArray
from .closed_forms import compute_closed_form_sums, supports_closed_form
from .estimators import compute_hsic_terms
from .xor_draws import PermutedProducts, compute_xor_draws, select_kernel, stack_kernels

# Below either limit, a pass for each coset of the XOR group costs more than independent
# permutations do. The row count is multiplied by the number of kernel pairs that share the pass.
MIN_XOR_ROWS, MIN_XOR_GROUP_SIZE = 128, 16
CLOSED_FORM_COST = 500  # cycles per row for each permutation, to sort or gather the rows
# Closed forms sum uncentered entries. Below this ratio of their norm to a draw's standard
# deviation, rounding is far within the accuracy of a draw.
MAX_CANCELLATION_RATIO = 1e10


def compute_products(
    backend: Backend, x: GramOperator, y: GramOperator, sampler: PermutationSampler
) -> list[PermutedProducts]:
    """Returns `sampler.count` values per pair of kernels; XOR permutations may replace its own."""
    group = XorPermutations(x.row_count, sampler.count - 1, sampler.seed, sampler.block_size)
    kernel_pairs = list(np.ndindex(x.kernel_count, y.kernel_count))
    if len(kernel_pairs) == 1 and supports_closed_form(backend, x, y):
        xor_work = group.coset_count * backend.costs.estimate_xor_products(x, y, group.group_size)
        products = _compute_closed_form_draws(backend, x, y, sampler, xor_work)
        if products is not None:
            return [products]
    if x.row_count * len(kernel_pairs) >= MIN_XOR_ROWS and group.group_size >= MIN_XOR_GROUP_SIZE:
        return compute_xor_draws(backend, x, y, group)
    return [
        _compute_independent_draws(backend, select_kernel(x, a), select_kernel(y, b), sampler)
        for a, b in kernel_pairs
    ]


def _compute_independent_draws(
    backend: Backend, x: GramOperator, y: GramOperator, sampler: PermutationSampler
) -> PermutedProducts:
    terms = compute_hsic_terms(backend, x, y, "unbiased")
    if terms.is_degenerate:
        return PermutedProducts(terms, np.zeros(sampler.count))
    x, y = stack_kernels([terms.x]), stack_kernels([terms.y])
    return PermutedProducts(terms, backend.compute_permuted_products(x, y, sampler))


def _compute_closed_form_draws(
    backend: Backend, x: GramOperator, y: GramOperator, sampler: PermutationSampler, max_work: float
) -> PermutedProducts | None:
    """Linear kernels, or energy kernels on one column each. None if too slow or inaccurate."""
    row_count, column_count = x.row_count, x.rows.column_count + y.rows.column_count
    row_cost = CLOSED_FORM_COST + backend.costs.estimate_matrix_product(column_count**2)
    work = sampler.count * row_count * row_cost
    if work > max_work:
        return None
    terms = compute_hsic_terms(backend, x, y, "unbiased")
    if terms.is_degenerate:
        return PermutedProducts(terms, np.zeros(sampler.count))
    cancellation = math.prod(math.sqrt(v.raw_squares / v.squares) for v in (terms.x, terms.y))
    if cancellation * row_count >= MAX_CANCELLATION_RATIO:
        return None
    batch_size = max(1, MAX_TASK_INDICES // row_count)
    tasks = [(start, batch_size) for start in range(0, sampler.count, batch_size)]
    batches = backend.map_tasks(_sum_closed_forms, (x, y, sampler), tasks, work)
    return PermutedProducts(terms, np.concatenate(list(batches)))


def _sum_closed_forms(
    backend: Backend,
    operands: tuple[GramOperator, GramOperator, PermutationSampler],
    start: int,
    count: int,
) -> FloatArray:
    x, y, sampler = operands
    products = []
    for order in sampler.generate_batch(backend.context, start, count):
        sums = compute_closed_form_sums(backend, x, y.select_rows(order))
        products.append(compute_centered_product(sums.totals[0], *sums.row_sums))
    return np.array(products)
