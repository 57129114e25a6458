"""HSIC between Nyström features, in linear time and at exact level.

The pairs are divided into a few random bins of equal size, and a draw matches y's bins to x's in a
random order. One pass fills the table of feature products between every two bins.
"""

import itertools

import numpy as np

from .._backends import host
from .._backends.protocol import Backend
from .._data.rows import PairedSamples
from .._gram.nystrom import Landmarks, choose_landmarks, has_dask_arrays
from .._gram.precision import get_kernel_rounding
from .._resampling.cosine_transform import compute_time_edges, project_features
from .._resampling.options import TestOptions
from .._resampling.permutations import PermutationSampler, pack_bits
from .._resampling.pvalues import NullSamples, compute_tie_tolerance
from .._resampling.serial_dependence import are_both_serially_dependent
from .._resampling.streams import Stream, create_rng
from .._types import Array, FloatArray
from .dependence import widen_from_products
from .estimators import KernelPair

DEFAULT_RANK = 32
MAX_BIN_COUNT = 24
MAX_SEGMENT_VALUES = 1 << 21

type LandmarkPair = tuple[Landmarks, Landmarks]


def compute_nystrom_null(
    backend: Backend, samples: PairedSamples, kernels: KernelPair, options: TestOptions
) -> tuple[NullSamples, KernelPair]:
    """The statistic is the squared norm of the features' cross-covariance, a biased HSIC."""
    row_count, rank, seed = samples.x.row_count, options.rank or DEFAULT_RANK, options.seed
    # The same rows for both variables would make the features depend on the observed pairing.
    x_rng, y_rng = create_rng(seed, Stream.LANDMARKS_X), create_rng(seed, Stream.LANDMARKS_Y)
    x_landmarks = choose_landmarks(backend, samples.x, kernels[0], rank, x_rng)
    y_landmarks = choose_landmarks(backend, samples.y, kernels[1], rank, y_rng)
    bin_count = row_count // -(-row_count // MAX_BIN_COUNT)
    table, constant = _compute_product_table(
        backend, samples, (x_landmarks, y_landmarks), bin_count, seed
    )

    permutations = PermutationSampler(bin_count, options.resample_count, seed)
    batch_size, batches = MAX_SEGMENT_VALUES // x_landmarks.rank**2, []
    for start in range(0, permutations.count, batch_size):
        orders = permutations.generate_batch(backend.context, start, batch_size)
        is_matched = (orders[:, :, None] == np.arange(bin_count)).reshape(len(orders), -1)
        products = host.sum_members(backend.context, pack_bits(is_matched), table)
        covariances = (products + constant) / row_count
        batches.append(np.einsum("ij,ij->i", covariances, covariances))
    values = np.concatenate(batches)
    raw_deviation = float(((table * bin_count / row_count) ** 2).sum(axis=1).mean())
    tolerance = compute_tie_tolerance(values, 0.0, raw_deviation, 1, get_kernel_rounding())
    null = NullSamples(values[0], values, tolerance, permutations.is_exhaustive)
    if options.checks_independence and are_both_serially_dependent(
        backend,
        x_landmarks.build_leading_operator(backend, samples.x),
        y_landmarks.build_leading_operator(backend, samples.y),
    ):
        cosine_products = _compute_cosine_products(backend, samples, (x_landmarks, y_landmarks))
        null = widen_from_products(null, cosine_products, row_count, options)
    return null, (x_landmarks.kernel, y_landmarks.kernel)


def _compute_product_table(
    backend: Backend, samples: PairedSamples, landmarks: LandmarkPair, bin_count: int, seed: int
) -> tuple[FloatArray, FloatArray]:
    """Returns [x bin and y bin, x feature and y feature] sums, and the term common to all draws.

    That term sums the products of the fixed rows, less n times the product of the means.
    """
    row_count, rank = samples.x.row_count, landmarks[0].rank
    order = host.generate_permutation(seed, Stream.SHUFFLE_X, row_count)
    (x,), (y,) = samples.x.arrays, samples.y.arrays
    if is_lazy := has_dask_arrays(samples.x, samples.y):
        x, y = x[order], y[order]

    def create_task(start: int, stop: int, task_bin_count: int) -> tuple[Array, Array, int]:
        indices = slice(start, stop) if is_lazy else order[start:stop]
        return x[indices], y[indices], task_bin_count

    binned_count = row_count - row_count % bin_count
    max_width = max(rank, samples.x.column_count, samples.y.column_count)
    step = bin_count * max(1, MAX_SEGMENT_VALUES // (bin_count * max_width))
    segments = [
        (start, min(start + step, binned_count), bin_count)
        for start in range(0, binned_count, step)
    ]
    if binned_count < row_count:
        segments.append((binned_count, row_count, 1))

    work = _estimate_work(backend, landmarks, row_count, bin_count)
    tables = {count: np.zeros((count * rank, count * rank)) for count in (bin_count, 1)}
    x_mean, y_mean = np.zeros((2, rank))
    tasks = (create_task(*segment) for segment in segments)
    for products, x_sums, y_sums in backend.map_tasks(
        _sum_segment, landmarks, tasks, work, has_dask_arrays=is_lazy
    ):
        tables[len(products) // rank] += products
        x_mean += x_sums / row_count
        y_mean += y_sums / row_count
    table = tables[bin_count].reshape(bin_count, rank, bin_count, rank).swapaxes(1, 2)
    constant = tables[1] - row_count * np.outer(x_mean, y_mean)
    return table.reshape(bin_count * bin_count, -1), constant.ravel()


def _compute_cosine_products(
    backend: Backend, samples: PairedSamples, landmarks: LandmarkPair
) -> FloatArray:
    """Returns `project_features` for the products of the centered features."""
    row_count, rank = samples.x.row_count, landmarks[0].rank
    (x,), (y,), edges = samples.x.arrays, samples.y.arrays, compute_time_edges([row_count])
    step = max(1, MAX_SEGMENT_VALUES // max(rank, x.shape[1], y.shape[1]))
    segments = [
        (index, slice(start, min(start + step, stop)))
        for index, (first, stop) in enumerate(itertools.pairwise(edges.tolist()))
        for start in range(first, stop, step)
    ]
    results = backend.map_tasks(
        _sum_segment,
        landmarks,
        ((x[rows], y[rows], 1) for _, rows in segments),
        _estimate_work(backend, landmarks, row_count, 1),
        has_dask_arrays=has_dask_arrays(samples.x, samples.y),
    )
    products = np.zeros((len(edges) - 1, rank, rank))
    x_sums, y_sums = np.zeros((len(products), rank, 1)), np.zeros((len(products), 1, rank))
    for (index, _), (segment_products, x_sum, y_sum) in zip(segments, results, strict=True):
        products[index] += segment_products
        x_sums[index, :, 0] += x_sum
        y_sums[index, 0] += y_sum
    x_mean, y_mean = x_sums.sum(axis=0) / row_count, y_sums.sum(axis=0) / row_count
    products -= x_sums * y_mean + x_mean * (y_sums - np.diff(edges)[:, None, None] * y_mean)
    return project_features(products.reshape(1, len(products), -1), [row_count])


def _estimate_work(
    backend: Backend, landmarks: LandmarkPair, row_count: int, bin_count: int
) -> float:
    multiplication_count = row_count * landmarks[0].rank ** 2 * (bin_count + 2)
    kernel_work = sum(variable.estimate_work(backend, row_count) for variable in landmarks)
    return kernel_work + backend.costs.estimate_matrix_product(multiplication_count)


def _sum_segment(
    backend: Backend, landmarks: LandmarkPair, x: Array, y: Array, bin_count: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Returns the feature products and each feature's sum. Row i is in bin i % bin_count."""
    x_features = landmarks[0].compute_features(backend, x)
    y_features = landmarks[1].compute_features(backend, y)
    rows_per_bin = len(x_features) // bin_count
    products = host.multiply_transposed(
        backend.context, x_features.reshape(rows_per_bin, -1), y_features.reshape(rows_per_bin, -1)
    )
    return products, x_features.sum(axis=0), y_features.sum(axis=0)
