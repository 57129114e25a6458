"""Nyström features with landmarks from a randomly pivoted Cholesky factorization.

Each landmark is drawn in proportion to what the earlier ones leave unexplained, so rare values get
one, and simple data needs few. The distribution of the result does not depend on the rows' order,
which keeps a permutation test exact.
"""

import math
from collections.abc import Sequence

import numpy as np

from .._backends import host
from .._backends.blocks import Block, BlockShape
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._resampling.options import TestOptions
from .._resampling.streams import Stream, create_rng
from .._types import FloatArray, IndexArray
from .strata import Strata

# The unexplained fraction of the variance at which to stop, below COARSE_RANK features and from
# there on. A direction counts in HSIC with the square of its variance, so little power is lost.
FINE_RESIDUAL_FRACTION, COARSE_RESIDUAL_FRACTION, COARSE_RANK = 1e-3, 0.04, 16
# By default, the narrower variable has at most √MAX_PRODUCT_COUNT features.
MAX_PRODUCT_COUNT, MAX_DEFAULT_RANK = 4096, 128
PIVOTS_PER_PASS = 8
# A pivot is skipped if the others of its pass leave less than this fraction of its residual.
MIN_PIVOT_FRACTION = 0.1


def compute_paired_features(
    backend: Backend, grams: Sequence[GramOperator], strata: Strata, options: TestOptions
) -> tuple[FloatArray, FloatArray]:
    """Returns the [row, feature] values of x and y, each up to a constant per stratum."""
    features, max_rank = {}, math.isqrt(MAX_PRODUCT_COUNT)
    for index in sorted((0, 1), key=lambda index: grams[index].rows.column_count):
        # The same landmarks for both variables would depend on the observed pairing.
        rng = create_rng(options.seed, (Stream.LANDMARKS_X, Stream.LANDMARKS_Y)[index])
        anchors = strata.repeat_values(strata.edges[:-1] + rng.integers(strata.sizes))
        features[index] = _factorize_differences(
            backend, grams[index], anchors, options.rank or max_rank, rng
        )
        max_rank = min(MAX_PRODUCT_COUNT // features[index].shape[1], MAX_DEFAULT_RANK)
    return features[0], features[1]


def _factorize_differences(
    backend: Backend,
    gram: GramOperator,
    anchors: IndexArray,
    max_rank: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Factorizes the inner products of φ(i) - φ(anchors[i]), into at least one feature.

    With one anchor per stratum, no feature is spent on differences between strata. Differences
    have an inner product even for the energy kernel.
    """
    row_count, indices = gram.row_count, np.arange(gram.row_count)
    block = Block(0, row_count, row_count, 2 * row_count, BlockShape.DIAGONAL)
    anchor_values = backend.evaluate_block(gram.select_rows(np.append(indices, anchors)), block)[0]
    diagonal = backend.evaluate_diagonal(gram)
    residuals = np.maximum(diagonal + diagonal[anchors] - 2 * anchor_values, 0)
    rounding = 1e-13 * float(np.abs(diagonal).sum())
    features, rank, total = np.zeros((max_rank, row_count)), 0, residuals.sum()

    def is_complete() -> bool:
        fraction = FINE_RESIDUAL_FRACTION if rank < COARSE_RANK else COARSE_RESIDUAL_FRACTION
        return bool(rank == max_rank or residuals.sum() <= max(fraction * total, rounding))

    block = Block(0, row_count, row_count, row_count + 2 * PIVOTS_PER_PASS)
    for _ in range(max_rank):  # bounded, because a kernel may not be positive definite
        if is_complete():
            break
        cumulative = residuals.cumsum()
        pivots = cumulative.searchsorted(rng.random(PIVOTS_PER_PASS) * cumulative[-1])
        extended = gram.select_rows(np.concatenate([indices, pivots, anchors[pivots]]))
        columns = np.subtract(*backend.evaluate_block(extended, block).reshape(2, -1, row_count))
        columns -= columns.take(anchors, axis=1)
        if start := rank:
            pivot_features = features[:rank].take(pivots, axis=1)
            columns -= host.multiply_transposed(backend.context, pivot_features, features[:rank])
        min_values = MIN_PIVOT_FRACTION * residuals[pivots]
        for pivot, column, min_value in zip(pivots, columns, min_values, strict=True):
            column -= np.einsum("f,fi->i", features[start:rank, pivot], features[start:rank])
            if column[pivot] > min_value:
                np.divide(column, math.sqrt(column[pivot]), out=features[rank])
                np.maximum(residuals - features[rank] ** 2, 0, out=residuals)
                rank += 1
                if is_complete():
                    break
    return features[: max(rank, 1)].T


def sum_feature_products(
    backend: Backend, x: FloatArray, y: FloatArray, order: IndexArray, edges: IndexArray
) -> FloatArray:
    """Returns [x feature and y feature, bin] sums over the bins of the rows in `order`."""
    sums = np.zeros((x.shape[1] * y.shape[1], len(edges) - 1))
    for index in np.flatnonzero(np.diff(edges)):
        rows = order[edges[index] : edges[index + 1]]
        sums[:, index] = host.multiply_transposed(backend.context, x[rows], y[rows]).ravel()
    return sums
