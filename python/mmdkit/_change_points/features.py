"""A series of rows as cumulative sums of Nyström features.

The MMD between any two ranges of rows is then a difference of three stored vectors. The landmarks
are chosen without regard to the order of the rows, so a permutation test stays exact.
"""

import math
from typing import NamedTuple

import numpy as np

from .._backends import host
from .._backends.blocks import Block
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._gram.matrices import evaluate_square_matrix
from .._resampling.streams import Stream, create_rng
from .._types import FloatArray, IndexArray
from ..exceptions import KernelError, SampleSizeError

# The features must span the columns, or a shift of the mean is partly lost. A short series gets
# more, up to MAX_SHORT_RANK and SHORT_VALUE_COUNT values in all.
BASE_RANK, RANK_PER_COLUMN, MAX_RANK = 16, 1.5, 512
MAX_SHORT_RANK, SHORT_VALUE_COUNT = 64, 1 << 18
MAX_VALUE_COUNT = 1 << 28  # 2 GiB
CHUNK_VALUE_COUNT = 1 << 17
RIDGE = 1e-9
# Variances below this fraction of the features' variance, or of their squared norm, are rounding.
MIN_VARIANCE_FRACTION, MIN_SQUARE_FRACTION = 1e-9, 1e-20


class Splits(NamedTuple):
    """Each compares the rows in range(start, index) with those in range(index, stop)."""

    starts: IndexArray
    indices: IndexArray
    stops: IndexArray

    @classmethod
    def from_edges(cls, edges: IndexArray) -> Splits:
        """Returns one split per inner edge, between its neighbors."""
        return cls(edges[:-2], edges[1:-1], edges[2:])

    @property
    def effective_sizes(self) -> FloatArray:
        """1 / (1/m + 1/n), for m and n rows on the two sides."""
        m, n = self.sizes
        return m * n / (m + n)

    @property
    def sizes(self) -> tuple[IndexArray, IndexArray]:
        return self.indices - self.starts, self.stops - self.indices

    @property
    def lengths(self) -> IndexArray:
        return self.stops - self.starts


class FeatureSeries:
    """Entry i of each array sums over the rows before row i."""

    def __init__(self, sums: FloatArray, min_variance: float) -> None:
        self.sums, self.min_variance = sums, min_variance
        self.row_count = len(sums) - 1
        self.squared_norms: FloatArray = np.einsum("if,if->i", sums, sums)
        self.square_sums = np.zeros(len(sums))
        step = max(1, CHUNK_VALUE_COUNT // sums.shape[1])
        for start in range(0, self.row_count, step):
            features = np.diff(sums[start : start + step + 1], axis=0)
            self.square_sums[start + 1 : start + step + 1] = np.einsum(
                "if,if->i", features, features
            )
        self.square_sums.cumsum(out=self.square_sums)
        self.min_variance += MIN_VARIANCE_FRACTION * self.square_sums[-1] / self.row_count

    def merge_blocks(self, block_size: int) -> FeatureSeries:
        """Returns the series of the sums of whole blocks."""
        return FeatureSeries(self.sums[::block_size].copy(), self.min_variance * block_size)

    def compute_contrasts(self, splits: Splits) -> FloatArray:
        """Returns [split, feature] differences of means, scaled to the variance of one row."""
        starts, indices, stops = splits
        first = self.sums[starts]
        contrasts: FloatArray = self.sums[stops] - first
        contrasts *= ((indices - starts) / splits.lengths)[:, None]
        contrasts += first
        contrasts -= self.sums[indices]
        contrasts /= np.sqrt(splits.effective_sizes)[:, None]
        return contrasts

    def compute_variances(self, starts: IndexArray, stops: IndexArray) -> FloatArray:
        """Returns the variance within each range of rows, summed over the features."""
        totals, counts = self.sums[stops] - self.sums[starts], stops - starts
        squares = self.square_sums[stops] - self.square_sums[starts]
        squares -= np.einsum("sf,sf->s", totals, totals) / counts
        variances: FloatArray = np.maximum(squares / np.maximum(counts - 1, 1), self.min_variance)
        return variances

    def compute_variance(self, start: int, stop: int) -> float:
        """The same for one range of at least two rows, without the overhead of arrays."""
        total, count = self.sums[stop] - self.sums[start], stop - start
        squares = self.square_sums[stop] - self.square_sums[start] - (total * total).sum() / count
        return float(squares) / (count - 1)

    def project_sums(self, start: int, stop: int, direction: FloatArray) -> FloatArray:
        """Returns the inner products of sums[start], ..., sums[stop] with `direction`."""
        products: FloatArray = np.einsum("if,f->i", self.sums[start : stop + 1], direction)
        return products


def check_series_length(row_count: int) -> None:
    if row_count * BASE_RANK > MAX_VALUE_COUNT:
        raise SampleSizeError(
            f"rows has {row_count:,} rows, and the limit is {MAX_VALUE_COUNT // BASE_RANK:,}; "
            "average consecutive rows, or search parts of the series",
            argument="rows",
        )


def _choose_rank(row_count: int, column_count: int) -> int:
    rank = min(BASE_RANK + int(RANK_PER_COLUMN * column_count), MAX_RANK)
    rank = max(rank, min(MAX_SHORT_RANK, SHORT_VALUE_COUNT // row_count))
    return min(rank, row_count, MAX_VALUE_COUNT // row_count)


def compute_feature_series(backend: Backend, gram: GramOperator, seed: int) -> FeatureSeries:
    """The features are in float64, since whitening would amplify the rounding of float32."""
    gram, row_count = gram.to_float64(), gram.row_count
    rank = _choose_rank(row_count, gram.rows.column_count)
    landmark_indices = create_rng(seed, Stream.LANDMARKS_X).choice(row_count, rank, replace=False)
    matrix = evaluate_square_matrix(backend, gram.select_rows(landmark_indices))
    matrix *= gram.scale_factor
    mean_values = matrix.mean(axis=0)
    whitening = _compute_whitening(matrix) * math.sqrt(gram.scale_factor)
    backend.progress.expect_work(backend.costs.estimate_matrix_product(row_count * rank * rank))

    sums, step = np.zeros((row_count + 1, rank)), max(4 * rank, CHUNK_VALUE_COUNT // rank)
    for start in range(0, row_count, step):
        indices = np.arange(start, min(start + step, row_count))
        chunk = gram.select_rows(np.append(indices, landmark_indices))
        block = Block(0, len(indices), len(indices), chunk.row_count)
        values = backend.evaluate_block(chunk, block).reshape(rank, -1)
        values -= mean_values[:, None] / gram.scale_factor
        features = host.multiply_transposed(backend.context, values, whitening)
        features[0] += sums[start]
        features.cumsum(axis=0, out=sums[start + 1 : start + step + 1])
    square = float(np.abs(matrix).max()) / gram.scale_factor
    return FeatureSeries(sums, MIN_SQUARE_FRACTION * square or 1.0)


def _compute_whitening(matrix: FloatArray) -> FloatArray:
    """Returns the map from kernel values at the landmarks to features."""
    rank, magnitude = len(matrix), float(np.abs(matrix).max()) or 1.0
    identity, ridge = np.eye(rank), RIDGE * rank * magnitude
    if (whitening := host.whiten_rows(matrix + ridge * identity, identity)) is not None:
        return whitening
    # A negated distance is positive definite on differences of landmarks. Of an indefinite kernel,
    # the positive part remains.
    centered = matrix - matrix.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(centered - centered.mean(axis=1, keepdims=True))
    if not (is_positive := eigenvalues > ridge).any():
        raise KernelError("the kernel is not positive definite on this data; use a built-in kernel")
    return np.ascontiguousarray(eigenvectors * is_positive / np.sqrt(eigenvalues.clip(ridge)))
