"""HSIC and its values under a group of XOR permutations, from the same pass over the pairs.

Exact centering needs the row sums, which only that pass gives. So it takes approximately centered
kernels, and its products are corrected afterwards, as the statistic is.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._gram.centering import LANDMARK_COUNT, center_approximately
from .._gram.precision import check_precision, run_with_float64_retry
from .._resampling.xor_permutations import XorPermutations
from .._types import FloatArray, IndexArray
from .closed_forms import ProductSums
from .estimators import KL, CenteredGram, HSICTerms, assemble_terms

# With one centering landmark for this many rows, the correction's size relative to a draw does not
# grow with the row count.
ROWS_PER_LANDMARK = 128
# Backends transform in float32, whatever the precision of the entries.
TRANSFORM_ROUNDING = 1e-7
MIN_TRANSFORM_VALUE = 1e-20  # relative to the product of the kernels' magnitudes
MAX_DRAW_ERROR = 2e-4  # relative to the standard deviation of the draws


class PermutedProducts(NamedTuple):
    """One pair of kernels: the inner product of its centered matrices under each permutation."""

    terms: HSICTerms
    values: FloatArray
    centering_error: float = 0.0  # a bound on what approximate centering adds to the rounding

    @property
    def deviation(self) -> float:
        return self.terms.null_deviation * self.terms.divisor


def select_kernel(gram: GramOperator, index: int) -> GramOperator:
    offsets, kernel = gram.centering_offsets, slice(index, index + 1)
    return gram._replace(
        kernels=gram.kernels[kernel], centering_offsets=None if offsets is None else offsets[kernel]
    )


def stack_kernels(kernels: list[CenteredGram]) -> GramOperator:
    """Returns one operator. Its magnitude is a norm, so that float32 products do not underflow."""
    grams = [kernel.gram for kernel in kernels]
    offsets = [gram.centering_offsets for gram in grams if gram.centering_offsets is not None]
    return grams[0]._replace(
        magnitude=math.sqrt(max(kernel.squares for kernel in kernels)),
        kernels=tuple(terms for gram in grams for terms in gram.kernels),
        centering_offsets=np.concatenate(offsets),
    )


def compute_xor_draws(
    backend: Backend, x: GramOperator, y: GramOperator, group: XorPermutations
) -> list[PermutedProducts]:
    """Returns one element for each kernel of `x` with each kernel of `y`, in that nesting order."""
    coset_work = backend.costs.estimate_xor_products(x, y, group.group_size)
    backend.progress.expect_work(group.coset_count * coset_work)
    order = group.generate_order(backend.context, 0)
    pairs = run_with_float64_retry(
        lambda x, y: _compute_first_coset(backend, x, y, group, order), x, y
    )
    informative_pairs = [pair for pair in pairs if not pair.terms.is_degenerate]
    if not informative_pairs:
        return pairs
    is_accurate = all(
        pair.centering_error <= MAX_DRAW_ERROR * pair.deviation
        and pair.deviation >= MIN_TRANSFORM_VALUE * x.magnitude * y.magnitude
        for pair in informative_pairs
    )

    # If the first coset is inaccurate, it is repeated with exact centering, as the others have.
    cosets = [np.array([pair.values for pair in pairs])] if is_accurate else []
    if len(cosets) < group.coset_count:
        x = stack_kernels([pair.terms.x for pair in pairs[:: y.kernel_count]]).select_rows(order)
        y = stack_kernels([pair.terms.y for pair in pairs[: y.kernel_count]])
    for index in range(len(cosets), group.coset_count):
        shuffled_y = y.select_rows(group.generate_order(backend.context, index))
        _, products = backend.compute_xor_products(x, shuffled_y, group.masks)
        cosets.append(products.reshape(len(pairs), -1))
    draws = np.concatenate(cosets, axis=1)[:, group.select_draws()]
    return [
        PermutedProducts(pair.terms, values, pair.centering_error if is_accurate else 0.0)
        for pair, values in zip(pairs, draws, strict=True)
    ]


def _compute_first_coset(
    backend: Backend, x: GramOperator, y: GramOperator, group: XorPermutations, order: IndexArray
) -> list[PermutedProducts]:
    """The pass takes the rows in `order`. The returned operators are not reordered."""
    row_count, x_count = x.row_count, x.kernel_count
    inverse_order = np.empty_like(order)
    inverse_order[order] = np.arange(row_count)
    x, y = (_center_on_random_rows(backend, gram, order, inverse_order) for gram in (x, y))
    kernels = [select_kernel(gram, index) for gram in (x, y) for index in range(gram.kernel_count)]
    indices = range(len(kernels))
    kernel_pairs = list(itertools.product(indices[:x_count], indices[x_count:]))
    # With several pairs no HSIC is reported, so the accuracy of a draw suffices for each.
    is_single_pair = len(kernel_pairs) == 1
    sums, products = backend.compute_xor_products(
        x.select_rows(order),
        y.select_rows(order),
        group.masks,
        totals=[(index, index) for index in indices] + [KL] * is_single_pair,
        row_sums=[(index,) for index in indices],
    )
    totals, row_sums = 2 * sums.totals[:, 0], sums.row_sums[:, 0]
    pair_totals = totals[-1:] if is_single_pair else products[:, :, 0].ravel()
    # Of the terms in `compute_centered_product`, only this one changes with the permutation.
    row_products = group.correlate_rows(row_sums[:x_count], row_sums[x_count:])
    products = products - 2 / (row_count - 2) * (row_products - row_products[:, :, :1])
    row_sums = row_sums[:, inverse_order]

    pairs = []
    for (a, b), total in zip(kernel_pairs, pair_totals, strict=True):
        pair_sums = ProductSums(np.array([total, totals[a], totals[b]]), row_sums[[a, b]])
        terms = assemble_terms(backend, [kernels[a], kernels[b]], pair_sums, "unbiased")
        check_precision(*terms.x)
        check_precision(*terms.y)
        excess = np.sqrt(totals[[a, b]]).prod() - np.sqrt([terms.x.squares, terms.y.squares]).prod()
        values = products[a, b - x_count] + (terms.cross - total)
        pairs.append(PermutedProducts(terms, values, TRANSFORM_ROUNDING * abs(excess)))
    return pairs


def _center_on_random_rows(
    backend: Backend, gram: GramOperator, order: IndexArray, inverse_order: IndexArray
) -> GramOperator:
    """The first rows of sorted data would be poor landmarks."""
    landmark_count = max(LANDMARK_COUNT, gram.row_count // ROWS_PER_LANDMARK)
    offsets = center_approximately(
        backend, gram.select_rows(order), landmark_count
    ).centering_offsets
    assert offsets is not None
    return gram._replace(centering_offsets=offsets.take(inverse_order, axis=1))
