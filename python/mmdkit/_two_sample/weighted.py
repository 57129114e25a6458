"""MMD² of weighted rows, and its permutation null if the weights are frequencies."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from .._backends.blocks import Block, BlockShape, build_upper_block
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.rows import PooledSamples
from .._data.study_designs import StudyDesign
from .._gram.bandwidth import resolve_bandwidths, select_median_rows
from .._gram.construction import build_gram_operator
from .._gram.precision import get_kernel_rounding
from .._kernels.base import Kernel
from .._kernels.terms import Term
from .._resampling.coefficients import MMDCoefficients
from .._resampling.options import TestOptions
from .._resampling.partitions import compute_bin_edges
from .._resampling.pvalues import NullSamples, compute_tie_tolerance
from .._resampling.units import BinnedRows
from .._types import Array, FloatArray, IndexArray, QuadraticEstimator
from .algorithm_selection import compute_permutation_nulls
from .bin_tables import sum_weighted_bins
from .clusters import normalize_weights
from .permutation_algorithms import KernelNulls

# Up to this mean frequency or this total, a pass over the repeated rows' pairs is the cheaper.
MAX_REPEATED_FREQUENCY, MAX_REPEATED_TOTAL = 12, 2048
MAX_BATCH_VALUES = 1 << 22


@dataclass(frozen=True)
class RepeatedRows:
    """An array in which row i of `array` is repeated, for a method that reads segments."""

    array: Array
    edges: IndexArray  # row i fills range(edges[i], edges[i + 1])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.array.shape[1]

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return self.array.dtype

    def __len__(self) -> int:
        return int(self.edges[-1])

    def __getitem__(self, selection: slice | IndexArray) -> Array:
        if isinstance(selection, slice):
            selection = np.arange(*selection.indices(len(self)))
        return self.array[np.searchsorted(self.edges, selection, side="right") - 1]


def repeat_samples(samples: PooledSamples, counts: IndexArray) -> PooledSamples:
    x, y = (
        cast("Array", RepeatedRows(array, compute_bin_edges(sample_counts)))
        for array, sample_counts in zip(
            samples.rows.arrays, np.split(counts, [samples.m]), strict=True
        )
    )
    return PooledSamples(samples.rows._replace(arrays=(x, y)), len(x), len(y))


def estimate_weighted_mmd2(
    backend: Backend,
    samples: PooledSamples,
    kernel: Kernel,
    design: StudyDesign,
    estimator: QuadraticEstimator,
) -> float:
    assert design.weights is not None
    rows, m, n, _ = samples
    weights, edges = normalize_weights(design.weights, m), np.array([0, m, m + n])
    kernel = resolve_bandwidths(backend, kernel, select_median_rows(backend, rows, design.counts))
    # Unless the weights are counts, the unbiased estimate changes if u[i] + u[j] is subtracted.
    allow_shift = estimator == "biased" or design.counts is not None
    # Beside a dominant weight, the others could underflow float32.
    allow_float32 = bool(weights.max() < 0.99)
    gram = build_gram_operator(
        backend, rows, kernel, allow_shift=allow_shift, allow_float32=allow_float32
    )
    gram, bins = gram._replace(is_averaged=False), BinnedRows(np.arange(m + n), edges, weights)
    (table,) = sum_weighted_bins(backend, gram, build_upper_block(0, m + n), edges, bins)
    diagonal, within = backend.evaluate_diagonal(gram), 0.0
    for index, members in enumerate((slice(m), slice(m, None))):
        w = weights[members]
        diagonal_weights = w * w  # of each row's pair with itself
        if estimator == "unbiased" and design.counts is None:
            diagonal_weights = np.zeros_like(w)
        elif estimator == "unbiased":  # two different copies of a row are a pair
            diagonal_weights *= 1 - 1 / design.weights[members]
        pair_weight = 2 * (w[1:] * w[:-1].cumsum()).sum() + diagonal_weights.sum()
        within += (
            2 * table[index, index] + (diagonal_weights * diagonal[members]).sum()
        ) / pair_weight
    estimate = float(within - 2 * table[1, 0])
    return estimate if estimator == "unbiased" or gram.callback else max(estimate, 0.0)


def compute_weighted_means(
    backend: Backend, gram: GramOperator, blocks: list[Block], design: StudyDesign
) -> FloatArray:
    """Returns the [sample, row] weighted means of the kernel over each sample, within `blocks`.

    The samples are the last rows of `gram`.
    """
    assert design.weights is not None
    weights = normalize_weights(design.weights, int(design.is_first.sum()))
    matrix = np.zeros((gram.row_count, 2))
    matrix[-len(weights) :] = (weights * [design.is_first, ~design.is_first]).T
    means: FloatArray = backend.multiply_gram(gram, blocks, matrix)[0].T
    return means


def compute_weighted_scores(
    backend: Backend, gram: GramOperator, design: StudyDesign
) -> FloatArray:
    """Returns each row's mean kernel to the rest of its sample, minus that to the other sample."""
    assert design.weights is not None
    means = compute_weighted_means(backend, gram, [build_upper_block(0, gram.row_count)], design)
    within, across = np.where(design.is_first, means, means[::-1])
    excluded = normalize_weights(design.weights, int(design.is_first.sum()))
    if design.counts is not None:  # only one copy of the row is excluded
        within += (excluded - excluded / design.counts) * backend.evaluate_diagonal(gram)
        excluded /= design.counts
    scores: FloatArray = within / np.maximum(1 - excluded, np.finfo(float).eps) - across
    return scores


def compute_frequency_nulls(
    backend: Backend,
    gram: GramOperator,
    x_row_count: int,
    counts: IndexArray,
    allow_bins: bool,
    options: TestOptions,
) -> tuple[KernelNulls, str]:
    """Returns the permutation nulls of the repeated rows, and the algorithm's name."""
    m, total = int(counts[:x_row_count].sum()), int(counts.sum())
    if total > max(MAX_REPEATED_FREQUENCY * len(counts), MAX_REPEATED_TOTAL):
        return _compute_count_nulls(backend, gram, x_row_count, counts, options), "permutation"
    indices = np.arange(len(counts)).repeat(counts)
    if 2 * m > total:
        indices, m = np.roll(indices, -m), total - m
    return compute_permutation_nulls(backend, gram.select_rows(indices), m, allow_bins, options)


def _compute_count_nulls(
    backend: Backend, gram: GramOperator, x_row_count: int, counts: IndexArray, options: TestOptions
) -> KernelNulls:
    """Draws how many copies of each row are in x, from the multivariate hypergeometric law."""
    gram, row_count = gram.to_float64(), len(counts)
    observed = np.where(np.arange(row_count) < x_row_count, counts, 0)
    m, total = int(observed.sum()), int(counts.sum())
    coefficients, fraction = MMDCoefficients.from_sizes(m, total - m), m / total
    diagonal, row_sums = _sum_repeated_rows(backend, gram, counts)
    # As for single rows, with indicators centered on `fraction`, and each copy's own pair removed.
    linear = (2 * fraction - coefficients.row_sum) * row_sums - (1 - 2 * fraction) * diagonal
    constant = (coefficients.total - fraction**2) * row_sums - fraction**2 * diagonal

    rng, batches = np.random.default_rng(options.seed), []
    block, draw_count = build_upper_block(0, row_count), options.resample_count + 1
    batch_size = max(1, MAX_BATCH_VALUES // (row_count * gram.kernel_count))
    for start in range(0, draw_count, batch_size):
        draws = rng.multivariate_hypergeometric(counts, m, min(batch_size, draw_count - start))
        if start == 0:
            draws[0] = observed
        centered = np.ascontiguousarray((draws - fraction * counts).T)
        products = backend.multiply_gram(gram, [block._replace(column_output=None)], centered)
        products *= 2
        products += diagonal[:, :, None] * centered
        forms = np.einsum("kib,ib->kb", products, centered)
        batches.append(forms + np.einsum("ki,bi->kb", linear, draws))
    values = np.concatenate(batches, axis=1) + (constant * counts).sum(axis=1, keepdims=True)
    values *= coefficients.scale

    raw_deviation = gram.magnitude * (1 / m + 1 / (total - m))
    samples = []
    for kernel_values in values:
        draws = kernel_values[1:]  # float64, so the observed value's size adds no error to them
        tolerance = compute_tie_tolerance(
            draws, 0.0, raw_deviation, row_count, get_kernel_rounding()
        )
        samples.append(NullSamples(kernel_values[0], kernel_values, tolerance))
    squares = np.zeros(0)
    if options.with_squares:  # each kernel of a grid has one term
        kernels = tuple((Term(weight**2, 2 * factors),) for ((weight, factors),) in gram.kernels)
        _, square_sums = _sum_repeated_rows(backend, gram._replace(kernels=kernels), counts)
        squares = (square_sums * counts).sum(axis=1)
    return KernelNulls(samples, squares)


def _sum_repeated_rows(
    backend: Backend, gram: GramOperator, counts: IndexArray
) -> tuple[FloatArray, FloatArray]:
    """Returns the [kernel, row] values k(i, i), and a copy's sums over all the other copies."""
    row_count, matrix = len(counts), counts[:, None].astype(np.float64)
    diagonal = backend.evaluate_block(gram, Block(0, row_count, 0, row_count, BlockShape.DIAGONAL))
    sums = backend.multiply_gram(gram, [build_upper_block(0, row_count)], matrix)[:, :, 0]
    return diagonal, sums + diagonal * (counts - 1)
