"""The permutation null of HSIC: y's rows, or blocks of them, are permuted against x's."""

import math

import numpy as np

from .._backends.blocks import Block
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._gram.precision import get_kernel_rounding
from .._resampling.options import TestOptions
from .._resampling.permutations import PermutationSampler
from .._resampling.pvalues import NullSamples, compute_tie_tolerance
from .estimators import KL, HSICTerms
from .permutation_algorithms import compute_products
from .xor_draws import PermutedProducts


def compute_permutation_nulls(
    backend: Backend, x: GramOperator, y: GramOperator, options: TestOptions
) -> list[tuple[HSICTerms, NullSamples]]:
    """Pairs each kernel of `x` with each kernel of `y`, in that nesting order.

    The operators are uncentered, and all pairs share the permutations.
    """
    block_size = options.block_size or 1
    sampler = PermutationSampler(x.row_count, options.resample_count, options.seed, block_size)
    pairs = compute_products(backend, x, y, sampler)
    return [(pair.terms, _build_null(backend, pair, sampler)) for pair in pairs]


def _build_null(
    backend: Backend, pair: PermutedProducts, sampler: PermutationSampler
) -> NullSamples:
    terms = pair.terms
    if terms.is_degenerate:
        return NullSamples(0.0, np.zeros(sampler.count), 0.0, sampler.is_exhaustive)
    x, y, values, deviation = terms.x, terms.y, pair.values / terms.divisor, terms.null_deviation
    if sampler.block_size > 1:
        correction = _compute_boundary_correction(backend, x.gram, y.gram, sampler.block_size)
        values[1:] += correction / terms.divisor
    raw_deviation = deviation * sum(
        math.sqrt(variable.raw_squares / variable.squares) for variable in (x, y)
    )
    tolerance = pair.centering_error / terms.divisor + compute_tie_tolerance(
        values, deviation, raw_deviation, sampler.row_count, get_kernel_rounding(x.gram)
    )
    return NullSamples(terms.hsic, values, tolerance, sampler.is_exhaustive)


def _compute_boundary_correction(
    backend: Backend, x: GramOperator, y: GramOperator, block_size: int
) -> float:
    """Returns the sum of K L over the pairs that closely straddle a boundary between blocks.

    Such rows are similar in both variables, and a permutation separates them. That inflates the
    observed value alone, most of all with many columns, so the draws are given the same sum.
    """
    max_lag, row_count = -(-block_size // 3), x.row_count
    blocks = [
        Block(index - max_lag, index, index, min(index + max_lag, row_count))
        for index in range(block_size, row_count, block_size)
    ]
    return 2 * float(backend.compute_sums([x, y], blocks, totals=[KL]).totals.sum())
