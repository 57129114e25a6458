"""Linear-time tests on explicit features: Nyström's, or the columns under the linear kernel.

One pass over the data, segment by segment, fills a table of feature sums per random bin.
"""

from collections.abc import Callable, Iterator

import numpy as np

from .._backends import host
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.rows import PooledSamples, RowSet
from .._gram.nystrom import Landmarks, choose_landmarks, has_dask_arrays
from .._gram.precision import get_kernel_rounding
from .._kernels.base import Kernel
from .._resampling.coefficients import compute_unbiased_mmd2
from .._resampling.options import TestOptions
from .._resampling.partitions import TARGET_BIN_COUNT, BinPartition, compute_bin_edges
from .._resampling.pvalues import NullSamples, compute_tie_tolerance
from .._resampling.streams import Stream, create_rng
from .._types import Array, FloatArray, IndexArray, QuadraticEstimator
from .algorithm_selection import AlgorithmName

DEFAULT_RANK = 256
# Rows of the larger sample beyond this many bins are fixed: it has 32 times the smaller's already.
MAX_SECOND_BINS = 1 << 14
MAX_SEGMENT_ROWS, MAX_SEGMENT_VALUES = 1 << 17, 1 << 22
MAX_BATCH_VALUES = 1 << 21

# Maps [assignment, feature] sums over x and over y, and m and n, to each assignment's statistic.
type FeatureStatistic = Callable[[FloatArray, FloatArray, int, int], FloatArray]


def supports_linear_features(backend: Backend, gram: GramOperator) -> bool:
    return gram.is_linear and gram.row_count >= backend.costs.min_column_sum_rows


def estimate_linear_kernel_mmd2(
    backend: Backend, rows: RowSet, m: int, estimator: QuadraticEstimator
) -> float:
    n = rows.row_count - m
    table = backend.compute_column_sums(rows, np.array([0, m, m + n]))
    sums = table[:, :-1]
    if estimator == "biased":
        return float(_compute_biased_statistic(sums[:1], sums[1:], m, n)[0])
    (xx, xy), (_, yy) = np.einsum("ik,jk->ij", sums, sums).tolist()
    x_diagonal, y_diagonal = table[:, -1].tolist()
    return float(compute_unbiased_mmd2((xx - x_diagonal) / 2, (yy - y_diagonal) / 2, xy, m, n))


def compute_linear_kernel_null(
    backend: Backend, samples: PooledSamples, allow_bins: bool, options: TestOptions
) -> tuple[NullSamples, AlgorithmName]:
    rows, m, n, _ = samples
    partition = partition_samples(m, n) if allow_bins else BinPartition.from_sizes(m, n, 1)
    table = _compute_feature_table(backend, rows, partition, rows, options.seed)
    null = _permute_feature_table(
        backend, table, partition, options, _compute_unbiased_statistic, rows.column_count
    )
    return null, "binned" if partition.bin_size > 1 else "permutation"


def compute_nystrom_null(
    backend: Backend, samples: PooledSamples, kernel: Kernel, options: TestOptions
) -> tuple[NullSamples, Landmarks]:
    """The statistic is the biased MMD² between the projections on the landmarks' span."""
    rows, m, n, _ = samples
    rng = create_rng(options.seed, Stream.LANDMARKS_X)
    landmarks = choose_landmarks(backend, rows, kernel, options.rank or DEFAULT_RANK, rng)
    partition = partition_samples(m, n)
    kernel_sums = _compute_feature_table(backend, rows, partition, landmarks, options.seed)
    table = landmarks.whiten_values(kernel_sums)
    null = _permute_feature_table(
        backend, table, partition, options, _compute_biased_statistic, landmarks.rank
    )
    return null, landmarks


def partition_samples(m: int, n: int) -> BinPartition:
    return BinPartition.from_sizes(m, n, max(1, m // TARGET_BIN_COUNT), MAX_SECOND_BINS)


def sum_consecutive_rows(
    backend: Backend, rows: RowSet, edges: IndexArray, landmarks: Landmarks
) -> FloatArray:
    """Returns [bin, landmark] kernel sums over the bins that `edges` cut from the pooled rows."""
    tasks, offset = [], 0
    for array in rows.arrays:
        for start in range(0, len(array), step := _get_segment_size(array)):
            segment = array[start : start + step]
            tasks.append((segment, np.diff((edges - offset - start).clip(0, len(segment))), None))
        offset += len(array)
    table = np.zeros((len(edges) - 1, landmarks.rank))
    work = landmarks.estimate_work(backend, rows.row_count)
    for bins, sums in backend.map_tasks(
        _sum_segment, (landmarks, 0), tasks, work, has_dask_arrays=has_dask_arrays(rows)
    ):
        table[bins] += sums
    return table


def _get_segment_size(array: Array) -> int:
    return max(1, min(MAX_SEGMENT_ROWS, MAX_SEGMENT_VALUES // int(array.shape[1])))


def _generate_segments(
    array: Array, bin_sizes: IndexArray, seed: int, sample_index: int
) -> Iterator[tuple[Array, IndexArray, int]]:
    """Yields each segment, the count of its rows in each bin, and its random stream.

    Hypergeometric counts and a shuffle within each segment give a uniform partition of the sample.
    """
    step = _get_segment_size(array)
    rng = create_rng(seed, Stream.SHUFFLE_X + sample_index)
    for index, start in enumerate(range(0, len(array), step)):
        segment = array[start : start + step]
        is_last = start + step >= len(array)
        counts = bin_sizes if is_last else rng.multivariate_hypergeometric(bin_sizes, len(segment))
        bin_sizes = bin_sizes - counts
        yield segment, counts, Stream.SEGMENTS + 2 * index + sample_index


def _sum_segment(
    backend: Backend,
    shared: tuple[Landmarks | RowSet, int],
    segment: Array,
    counts: IndexArray,
    stream: int | None,
) -> tuple[IndexArray, FloatArray]:
    """Returns the bins that have rows of `segment`, and their feature sums.

    The rows are shuffled by `stream`, or else fill the bins in order.
    """
    features, seed = shared
    bins = np.flatnonzero(counts)
    order = None
    if stream is not None and len(bins) > 1:
        order = host.generate_permutation(seed, stream, len(segment))
    edges = compute_bin_edges(counts[bins])
    if isinstance(features, Landmarks):
        return bins, features.compute_kernel_sums(backend, segment, order, edges)
    rows = features._replace(arrays=(segment,), row_indices=order)
    return bins, backend.compute_column_sums(rows, edges)


def _compute_feature_table(
    backend: Backend, rows: RowSet, partition: BinPartition, features: Landmarks | RowSet, seed: int
) -> FloatArray:
    """Returns [bin, feature] sums, with the bins numbered as in `partition`."""
    feature_count, work = rows.column_count + 1, 0.0
    if isinstance(features, Landmarks):
        feature_count, work = features.rank, features.estimate_work(backend, rows.row_count)
    x_count, bin_count = partition.first_bin_count, partition.permuted_bin_count
    table, bin_sizes = np.zeros((bin_count + 2, feature_count)), partition.list_bin_sizes()
    bins_by_sample = [np.r_[:x_count, bin_count], np.r_[x_count:bin_count, bin_count + 1]]
    backend.progress.expect_work(work)
    for index, (array, sample_bins) in enumerate(zip(rows.arrays, bins_by_sample, strict=True)):
        tasks = _generate_segments(array, bin_sizes[sample_bins], seed, index)
        for bins, sums in backend.map_tasks(
            _sum_segment, (features, seed), tasks, work / 2, has_dask_arrays=has_dask_arrays(rows)
        ):
            table[sample_bins[bins]] += sums
    return table


def _permute_feature_table(
    backend: Backend,
    table: FloatArray,
    partition: BinPartition,
    options: TestOptions,
    compute_statistic: FeatureStatistic,
    feature_count: int,
) -> NullSamples:
    assignments, total = partition.create_assignments(options), table.sum(axis=0)
    m, bin_count = partition.m, partition.permuted_bin_count
    batch_size, batches = max(1, MAX_BATCH_VALUES // table.shape[1]), []
    for bits in assignments.generate_batches(backend.context, batch_size):
        x_sums = host.sum_members(backend.context, bits, table[:bin_count]) + table[bin_count]
        batches.append(compute_statistic(x_sums, total - x_sums, m, partition.n))
    values = np.concatenate(batches)
    squared_norms = _compute_squared_norms(table[:bin_count, :feature_count])
    raw_deviation = float(squared_norms.mean()) / partition.bin_size**2 / m
    tolerance = compute_tie_tolerance(
        values, float(values[1:].std()), raw_deviation, m, get_kernel_rounding()
    )
    return NullSamples(values[0], values, tolerance, assignments.is_exhaustive)


def _compute_squared_norms(rows: FloatArray) -> FloatArray:
    norms: FloatArray = np.einsum("ij,ij->i", rows, rows)
    return norms


def _compute_biased_statistic(x_sums: FloatArray, y_sums: FloatArray, m: int, n: int) -> FloatArray:
    return _compute_squared_norms(x_sums / m - y_sums / n)


def _compute_unbiased_statistic(
    x_sums: FloatArray, y_sums: FloatArray, m: int, n: int
) -> FloatArray:
    """The last column sums the rows' squared norms, which the unbiased estimate excludes."""
    x, y = x_sums[:, :-1], y_sums[:, :-1]
    within_x = _compute_squared_norms(x) - x_sums[:, -1]
    within_y = _compute_squared_norms(y) - y_sums[:, -1]
    return compute_unbiased_mmd2(within_x / 2, within_y / 2, np.einsum("ij,ij->i", x, y), m, n)
