"""A Gaussian kernel with one bandwidth per column, fitted to maximize the power of a test.

The criterion is J = MMD² / √V, the unbiased estimate over its standard error. With a[i] the mean
kernel of row i within its sample minus that across the samples, MMD² adds the samples' means of a,
and V adds 4 var(a) / size.
"""

import math
from typing import NamedTuple

import numpy as np

from .._backends.blocks import build_two_sample_blocks
from .._backends.operator import KERNEL, GramOperator
from .._backends.protocol import Backend
from .._data.ranks import convert_to_normal_scores
from .._data.rows import RowSet
from .._data.tables import ColumnName
from .._gram.bandwidth import compute_distance_quantiles, select_median_rows
from .._gram.construction import build_gram_operator
from .._kernels.families import Gaussian
from .._kernels.terms import Metric
from .._resampling.coefficients import compute_block_weights
from .._types import Array, FloatArray, IndexArray
from .learned_columns import encode_categories

UNIT_KERNEL = Gaussian(1.0)
# Adam, on the logarithms of the inverse bandwidths.
STEP_COUNT, LEARNING_RATE, MAX_STEP = 15, 0.2, 0.3
MOMENTUM_DECAY, SQUARE_DECAY = 0.9, 0.999
VARIANCE_RIDGE = 1e-8
# The columns that carry the evidence give this fraction of the best held-out criterion.
MIN_CRITERION_FRACTION = 0.9


class ColumnCoordinates(NamedTuple):
    """The pooled rows as normal scores and indicators of categories."""

    values: Array  # [row, coordinate], float32
    column_indices: IndexArray  # [coordinate] into `names`
    names: list[ColumnName]

    @classmethod
    def from_rows(cls, rows: RowSet) -> ColumnCoordinates:
        count, encoded_names = rows.numeric_column_count, list_column_names(rows)
        values = np.concatenate(convert_to_normal_scores(rows).arrays, dtype=np.float32)
        parts: list[Array] = [values[:, :count]]
        parts += [math.sqrt(0.5) * encode_categories(codes).T for codes in values[:, count:].T]
        indices = {name: index for index, name in enumerate(dict.fromkeys(encoded_names))}
        repeats = [1] * count + [part.shape[1] for part in parts[1:]]
        column_indices = np.repeat([indices[name] for name in encoded_names], repeats)
        return cls(np.concatenate(parts, axis=1, dtype=np.float32), column_indices, list(indices))

    def build_rows(self, indices: tuple[IndexArray, IndexArray], scales: FloatArray) -> RowSet:
        """Returns two samples of the rows, with each column multiplied by its scale."""
        factors = scales.astype(np.float32)[self.column_indices]
        x, y = (self.values[sample_indices] * factors for sample_indices in indices)
        return RowSet((x, y), float(max(x.max(), -x.min(), y.max(), -y.min())))


def list_column_names(rows: RowSet) -> list[ColumnName]:
    """Returns the name in the caller's data of each encoded column."""
    if (schema := rows.schema) is not None:
        categorical_names = [name for name, kind in schema.kinds.items() if kind == "category"]
        return [*schema.list_numeric_names(), *categorical_names]
    subset = rows.column_subset
    return [*(range(rows.column_count) if subset is None else subset.indices.tolist())]


class PowerCriterion(NamedTuple):
    value: float
    row_weights: FloatArray  # dJ/da[i], times the size of the row's sample
    gram: GramOperator


def compute_power_criterion(backend: Backend, rows: RowSet) -> PowerCriterion:
    """Returns J for `UNIT_KERNEL` on two samples."""
    (m, n), gram = map(len, rows.arrays), build_gram_operator(backend, rows, UNIT_KERNEL)
    blocks = build_two_sample_blocks(m, n, cross_output=1)
    within, across = backend.compute_sums([gram], blocks, row_sums=[KERNEL]).row_sums[0]
    x_terms, y_terms = within[:m] / (m - 1) - across[:m] / n, within[m:] / (n - 1) - across[m:] / m
    x_mean, y_mean = float(x_terms.sum()) / m, float(y_terms.sum()) / n
    residuals = np.concatenate([(x_terms - x_mean) / m, (y_terms - y_mean) / n])
    estimate = x_mean + y_mean
    variance = 4 * float(np.einsum("i,i", residuals, residuals)) + VARIANCE_RIDGE
    row_weights = (1 - 4 * estimate / variance * residuals) / math.sqrt(variance)
    return PowerCriterion(estimate / math.sqrt(variance), row_weights, gram)


def differentiate_power_criterion(backend: Backend, rows: RowSet) -> FloatArray:
    """Returns the derivative of J in the logarithm of each coordinate's scale."""
    (m, n), (_, row_weights, gram) = map(len, rows.arrays), compute_power_criterion(backend, rows)
    # A pair's weight is the mean of its rows': a constant kernel minus two centering offsets.
    zeros = RowSet((np.zeros((m + n, 1), np.float32),), 1.0)
    pair_weights = build_gram_operator(backend, zeros, UNIT_KERNEL)._replace(
        centering_offsets=(1 - row_weights[None]) / 2, use_float32=gram.use_float32
    )
    _, row_gradients = backend.compute_gradient(
        gram, build_two_sample_blocks(m, n), compute_block_weights(m, n), (0, m + n), [pair_weights]
    )
    gradient: FloatArray = np.einsum("ik,ik->k", row_gradients, backend.gather_rows(rows))
    return gradient


def fit_column_scales(
    backend: Backend, coordinates: ColumnCoordinates, indices: tuple[IndexArray, IndexArray]
) -> FloatArray:
    """Returns each column's inverse bandwidth, starting from half the median distance."""
    scales = np.ones(len(coordinates.names))
    median_rows = select_median_rows(backend, coordinates.build_rows(indices, scales))
    (median,) = compute_distance_quantiles(backend, median_rows, Metric.SQUARED_EUCLIDEAN, [0.5])
    scales /= median / 2
    # One second moment for all columns, so that noise moves a column less than a signal does.
    momentum, mean_square = np.zeros(len(scales)), 0.0
    for step in range(1, STEP_COUNT + 1):
        gradient = np.bincount(
            coordinates.column_indices,
            differentiate_power_criterion(backend, coordinates.build_rows(indices, scales)),
        )
        momentum += (1 - MOMENTUM_DECAY) * (gradient - momentum)
        mean_square += (1 - SQUARE_DECAY) * (float(np.mean(gradient**2)) - mean_square)
        if mean_square == 0:
            break
        norm = (1 - MOMENTUM_DECAY**step) * math.sqrt(mean_square / (1 - SQUARE_DECAY**step))
        scales *= np.exp((LEARNING_RATE / norm * momentum).clip(-MAX_STEP, MAX_STEP))
    return scales


def select_relevant_columns(
    backend: Backend,
    coordinates: ColumnCoordinates,
    indices: tuple[IndexArray, IndexArray],
    scales: FloatArray,
) -> list[ColumnName]:
    """Returns the fewest columns of the largest scales that preserve J on the rows `indices`."""
    order, column_count = np.argsort(-scales, kind="stable"), len(scales)
    counts = np.unique(np.geomspace(1, column_count, 4 * column_count.bit_length()).round())
    ranks = np.argsort(order)
    values = np.array([
        compute_power_criterion(
            backend, coordinates.build_rows(indices, scales * (ranks < count))
        ).value
        for count in counts
    ])  # fmt: skip
    count = int(counts[np.argmax(values >= MIN_CRITERION_FRACTION * values.max())])
    return [coordinates.names[index] for index in order[:count]]
