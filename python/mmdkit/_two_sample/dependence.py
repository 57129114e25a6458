"""Widens the null distributions of two-sample tests if consecutive rows are correlated."""

import math
from collections.abc import Sequence

from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.rows import RowSet
from .._gram.nystrom import Landmarks, choose_landmarks
from .._gram.univariate import supports_univariate
from .._kernels.base import Kernel
from .._resampling.options import TestOptions
from .._resampling.pvalues import NullSamples
from .._resampling.serial_dependence import is_serially_dependent, measure_steps
from .._resampling.streams import Stream, create_rng
from .._types import FloatArray
from .feature_space import DEFAULT_RANK, sum_consecutive_rows, supports_linear_features
lazy from .._resampling.cosine_transform import (
    compute_cosine_products,
    compute_time_edges,
    project_columns,
    project_features,
)
lazy from .._resampling.long_run_null import detect_common_path, sample_difference_null, widen_nulls


def widen_if_dependent(
    backend: Backend,
    gram: GramOperator,
    kernel: Kernel,
    null: NullSamples,
    options: TestOptions,
) -> NullSamples:
    """Costs a second pass only if there is dependence, and keeps a fast algorithm's complexity."""
    if not (options.checks_independence and is_serially_dependent(backend, gram)):
        return null
    max_value = math.inf
    if supports_linear_features(backend, gram):
        products = project_columns(backend, gram.rows)
    elif supports_univariate(backend, gram):
        rng = create_rng(options.seed, Stream.LANDMARKS_X)
        landmarks = choose_landmarks(backend, gram.rows, kernel, DEFAULT_RANK, rng)
        products = _project_landmark_features(backend, gram.rows, landmarks)
    else:
        products = compute_cosine_products(backend, gram)
        # Moving the samples apart can at most remove the kernel between them.
        max_value = null.values[0] + 2 * (products[0, 0, 0, 1, 0] - kernel.range[0])
    (null,) = _widen(backend, gram, _get_sizes(gram.rows), products, [null], options)
    return null._replace(max_value=max_value)


def widen_grid_if_dependent(
    backend: Backend,
    gram: GramOperator,
    detection_index: int,
    nulls: list[NullSamples],
    options: TestOptions,
) -> list[NullSamples]:
    """For several kernels, of which number `detection_index` detects the dependence."""
    detection_gram = gram._replace(kernels=(gram.kernels[detection_index],))
    if not (options.checks_independence and is_serially_dependent(backend, detection_gram)):
        return nulls
    products = compute_cosine_products(backend, gram)
    return _widen(backend, gram, _get_sizes(gram.rows), products, nulls, options)


def widen_nystrom_if_dependent(
    backend: Backend, rows: RowSet, landmarks: Landmarks, null: NullSamples, options: TestOptions
) -> NullSamples:
    if not options.checks_independence:
        return null
    leading_gram = landmarks.build_leading_operator(backend, rows)
    if not is_serially_dependent(backend, leading_gram):
        return null
    products = _project_landmark_features(backend, rows, landmarks)
    (null,) = _widen(backend, leading_gram, _get_sizes(rows), products, [null], options)
    low, high = landmarks.kernel.range
    return null._replace(max_value=2 * (high - low))


def _get_sizes(rows: RowSet) -> tuple[int, int]:
    x, y = rows.arrays
    return len(x), len(y)


def _project_landmark_features(backend: Backend, rows: RowSet, landmarks: Landmarks) -> FloatArray:
    sizes = _get_sizes(rows)
    kernel_sums = sum_consecutive_rows(backend, rows, compute_time_edges(sizes), landmarks)
    return project_features(landmarks.whiten_values(kernel_sums)[None], sizes)


def _widen(
    backend: Backend,
    gram: GramOperator,
    sizes: tuple[int, int],
    products: FloatArray,
    nulls: Sequence[NullSamples],
    options: TestOptions,
) -> list[NullSamples]:
    rng, count = create_rng(options.seed, Stream.LONG_RUN), len(nulls[0].values) - 1
    steps = measure_steps(backend, gram)
    has_common_path = detect_common_path(backend, gram.rows)
    long_run = sample_difference_null(
        products, sizes, steps, count, rng, has_common_path=has_common_path
    )
    return widen_nulls(nulls, long_run)
