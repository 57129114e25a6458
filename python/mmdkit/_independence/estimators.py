"""HSIC as an inner product of centered Gram matrices, from one pass over the pairs."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends.blocks import Block, BlockShape, build_upper_block
from .._backends.operator import GramOperator, KernelProduct
from .._backends.protocol import Backend
from .._backends.scalars import clip_scalar, invert_scalar, unwrap_scalar
from .._data.rows import PairedSamples, RowSet
from .._gram.bandwidth import resolve_bandwidths
from .._gram.centering import (
    center_approximately,
    center_exactly,
    compute_centered_product,
    compute_raw_squares,
)
from .._gram.construction import build_gram_operator
from .._gram.precision import (
    check_precision,
    needs_centering,
    run_with_float64_retry,
    supports_uncentered_sums,
)
from .._kernels.base import Kernel
from .._kernels.families import Linear
from .._types import FloatArray, IndexArray, QuadraticEstimator
from .closed_forms import ProductSums, compute_closed_form_sums, supports_closed_form

# Products of x's kernel K and y's kernel L.
K, L, KL, KK, LL = (0,), (1,), (0, 1), (0, 0), (1, 1)

type KernelPair = tuple[Kernel, Kernel]


class CenteredGram(NamedTuple):
    """One variable's U-centered Gram matrix, and its sums of squares."""

    gram: GramOperator
    squares: float  # exactly 0 if the centered matrix is only rounding error
    raw_squares: float


class HSICTerms(NamedTuple):
    x: CenteredGram
    y: CenteredGram
    cross: float  # the inner product of the two centered matrices
    divisor: int

    @property
    def hsic(self) -> float:
        return self.cross / self.divisor

    @property
    def is_degenerate(self) -> bool:
        return not (self.x.squares and self.y.squares)

    @property
    def null_deviation(self) -> float:
        """The unbiased HSIC's exact standard deviation over all permutations."""
        return math.sqrt(2 * self.x.squares / self.divisor**3) * math.sqrt(self.y.squares)

    def normalize_hsic(self) -> float:
        return clip_scalar(self.cross * self.invert_norms() + 0.0, -1.0, 1.0)

    def invert_norms(self) -> float:
        """Returns 0 if a centered matrix is zero: such a variable shows no dependence."""
        return invert_scalar(self.x.squares**0.5 * self.y.squares**0.5)


def build_paired_operators(
    backend: Backend, samples: PairedSamples, kernels: KernelPair, power: int
) -> tuple[GramOperator, GramOperator, KernelPair]:
    """Returns the operators of x and y, and the kernels with their bandwidths set."""
    kernel_x = resolve_bandwidths(backend, kernels[0], samples.x)
    kernel_y = resolve_bandwidths(backend, kernels[1], samples.y)
    return (
        build_gram_operator(backend, samples.x, kernel_x, power=power),
        build_gram_operator(backend, samples.y, kernel_y, power=power),
        (kernel_x, kernel_y),
    )


def build_inner_product_operator(backend: Backend, values: FloatArray) -> GramOperator:
    """Returns the linear kernel on `values` of magnitude at most 1.

    It uses float32 unless it is multiplied by a float64 operator.
    """
    rows = RowSet((values.reshape(len(values), -1),), 1.0)
    gram = build_gram_operator(backend, rows, Linear(), allow_shift=False)
    return gram._replace(use_float32=True)


def compute_hsic_terms(
    backend: Backend,
    x: GramOperator,
    y: GramOperator,
    estimator: QuadraticEstimator,
    *,
    with_norms: bool = True,
) -> HSICTerms:
    """Without `with_norms`, the sums of squares may be skipped and left as NaN."""

    def compute_at_precision(x: GramOperator, y: GramOperator) -> HSICTerms:
        terms = sums = None
        if supports_closed_form(backend, x, y):
            sums = compute_closed_form_sums(backend, x, y)
        elif supports_uncentered_sums(x):
            sums = _compute_product_sums(backend, x, y, with_norms=True)
        if sums is not None:
            terms = assemble_terms(backend, [x, y], sums, estimator)
        if terms is None or any(
            needs_centering(variable.squares, variable.raw_squares)
            for variable in (terms.x, terms.y)
        ):
            terms = compute_centered_terms(backend, x, y, estimator, with_norms)
        check_precision(*terms.x)
        check_precision(*terms.y)
        return terms

    return run_with_float64_retry(compute_at_precision, x, y)


def compute_centered_terms(
    backend: Backend,
    x: GramOperator,
    y: GramOperator,
    estimator: QuadraticEstimator,
    with_norms: bool = True,
) -> HSICTerms:
    """Returns the terms from one pass. It reads no result, so that they can stay on a GPU."""
    x, y = center_approximately(backend, x), center_approximately(backend, y)
    sums = _compute_product_sums(backend, x, y, with_norms)
    return assemble_terms(backend, [x, y], sums, estimator)


def compute_product_table(
    backend: Backend, grams: Sequence[GramOperator], edges: IndexArray
) -> FloatArray:
    """Returns the [bin, bin] sums over i != j of the product of the operators' entries."""
    return compute_bin_products(backend, grams, edges, ())[0]


def compute_bin_products(
    backend: Backend,
    grams: Sequence[GramOperator],
    edges: IndexArray,
    row_products: Sequence[KernelProduct],
) -> tuple[FloatArray, FloatArray]:
    """Returns that table, and [product, bin, row i] sums over the rows j != i of each bin."""
    blocks, product = _list_bin_pairs(*edges.tolist()), tuple(range(len(grams)))
    sums = backend.compute_sums(grams, blocks, totals=[product], row_sums=row_products)
    table = np.zeros((len(edges) - 1, len(edges) - 1))
    table[np.triu_indices(len(table))] = sums.totals[0]
    return table + table.T, sums.row_sums


@functools.lru_cache(maxsize=2)
def _list_bin_pairs(*edges: int) -> tuple[Block, ...]:
    """Returns the upper triangle of bins, which takes longer to list than to sum."""
    bins = enumerate(itertools.pairwise(edges))
    return tuple(
        Block(*rows, *columns, BlockShape.UPPER if a == b else BlockShape.FULL, b, a)
        for (a, rows), (b, columns) in itertools.combinations_with_replacement(bins, 2)
    )


def _compute_product_sums(
    backend: Backend, x: GramOperator, y: GramOperator, with_norms: bool
) -> ProductSums:
    sums = backend.compute_sums(
        [x, y],
        [build_upper_block(0, x.row_count)],
        totals=[KL, KK, LL] if with_norms else [KL],
        row_sums=[K, L],
    )
    return ProductSums(2 * sums.totals[:, 0], sums.row_sums[:, 0])


def _compute_double_centered_product(
    product_sum: float, first_row_sums: FloatArray, second_row_sums: FloatArray
) -> float:
    """Returns the sum of HKH times HLH, from sums of K L, K and L that include the diagonal."""
    row_count = len(first_row_sums)
    row_product = unwrap_scalar((first_row_sums * second_row_sums).sum())
    total_product = unwrap_scalar(first_row_sums.sum() * second_row_sums.sum())
    return product_sum - (2 * row_product - total_product / row_count) / row_count


def assemble_terms(
    backend: Backend, grams: list[GramOperator], sums: ProductSums, estimator: QuadraticEstimator
) -> HSICTerms:
    totals, row_sums = sums
    row_count = row_sums.shape[1]
    products = list(zip(map(unwrap_scalar, totals), (KL, KK, LL), strict=False))
    if estimator == "unbiased":
        divisor = row_count * (row_count - 3)
        inner_products = [
            compute_centered_product(total, row_sums[a], row_sums[b]) for total, (a, b) in products
        ]
    else:
        divisor = row_count * row_count
        diagonals = [backend.evaluate_diagonal(gram.to_float64()) for gram in grams]
        full_row_sums = [row_sums[index] + diagonals[index] for index in (0, 1)]
        inner_products = [
            _compute_double_centered_product(
                total + (diagonals[a] * diagonals[b]).sum(), full_row_sums[a], full_row_sums[b]
            )
            for total, (a, b) in products
        ]

    variables = []
    for index, gram in enumerate(grams):
        squares = raw_squares = math.nan
        kernel_row_sums, total = row_sums[index : index + 1], totals[index + 1 : index + 2]
        if len(total):
            offsets = gram.centering_offsets
            raw_squares = unwrap_scalar(compute_raw_squares(offsets, total, kernel_row_sums)[0])
            rounding = (1e-12 if gram.use_float32 else 1e-26) * raw_squares + 1e-13 * total[0]
            squares = inner_products[index + 1]
            squares = unwrap_scalar(abs(squares) * (squares > rounding))
        centered_gram = center_exactly(gram, kernel_row_sums) if row_count > 2 else gram
        variables.append(CenteredGram(centered_gram, squares, raw_squares))
    x, y = variables
    cross = inner_products[0] * ((x.squares != 0) & (y.squares != 0)) + 0.0  # never -0.0
    return HSICTerms(x, y, unwrap_scalar(cross), divisor)
