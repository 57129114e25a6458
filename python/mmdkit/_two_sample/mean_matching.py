"""Kernel mean matching: importance weights under which a source sample resembles a target.

With u[i] the Nyström features of source row i minus the target's mean, the weights are
softmax(θ·u), where θ minimizes log Σ exp(θ·u[i]) + λ|θ|²/2. That is the dual of matching the means
with the weights of greatest entropy, so it has one unknown per feature and not one per row.
"""

import math
import warnings
from collections.abc import Iterator

import numpy as np

from .._backends import host
from .._backends.dispatch import create_backend
from .._backends.protocol import Backend
from .._data.options import check_count, resolve_seed
from .._data.ranks import convert_to_normal_scores
from .._data.samples import select_complete_rows, validate_samples, warn_dropped_rows
from .._data.scaling import Scale, ScalingPolicy
from .._gram.nystrom import Landmarks, choose_landmarks
from .._kernels.specification import (
    KernelLike,
    accepts_categories,
    resolve_kernel,
    resolve_scaling,
)
from .._resampling.streams import Stream, create_rng
from .._types import Array, BoolArray, Data, FloatArray, NanPolicy, Rng
from ..exceptions import OverlapWarning

MIN_DEFAULT_RANK, MAX_DEFAULT_RANK, MAX_RANK = 128, 1024, 4096
SEGMENT_VALUE_COUNT = 1 << 18
# λ is this times the features' total variance, over the square root of the smaller sample's size.
PENALTY_FACTOR = 0.25
MAX_STEP_COUNT, DECREMENT_TOLERANCE = 100, 1e-10
MAX_HESSIAN_ROWS = 8192  # its error slows the steps, but does not move the minimum
# The overlap is poor if the effective size or the unsupported target rows pass these fractions.
MIN_EFFECTIVE_FRACTION, MAX_UNSUPPORTED_FRACTION = 0.05, 0.05


def estimate_importance_weights(
    source: Data,
    target: Data,
    *,
    kernel: KernelLike = "gaussian",
    rank: int | None = None,
    scale: Scale = "auto",
    nan_policy: NanPolicy = "raise",
    rng: Rng = 0,
    n_threads: int | None = None,
) -> FloatArray:
    """Estimate the density ratio of `target` to `source` at each source row.

    A model that is trained with these weights on `source` is fitted for the distribution of
    `target`. Time and memory are linear in the rows.

    Parameters
    ----------
    source, target : array_like or data frame
        Samples with the same columns. Rows are observations, and their counts may differ.
    kernel : Kernel, str or callable, default "gaussian"
        A positive definite kernel. An unset bandwidth is the median distance between pooled rows.
    rank : int, optional
        The number of landmark rows, and hence of features whose means are matched. By default,
        twice the number of columns, within 128 and 1,024.
    scale : bool or "auto", default "auto"
        Whether to standardize each column. With an unset bandwidth, "auto" replaces each column by
        the normal scores of its pooled ranks, which leaves the density ratio unchanged.
    nan_policy : {"raise", "omit"}, default "raise"
        "omit" ignores rows with missing values, with a `DroppedRowsWarning`. Such a source row has
        weight 0.
    rng : int or numpy.random.Generator, default 0
        Selects the landmark rows.
    n_threads : int, optional
        By default, all the cores that the process may use.

    Returns
    -------
    numpy.ndarray
        One non-negative weight per source row, with mean 1.

    Raises
    ------
    DataError
        If a sample has missing or infinite values or fewer than 2 rows, or the columns differ.
    OptionError
        If an option is invalid.
    KernelError
        If the kernel does not support the data.

    Warns
    -----
    OverlapWarning
        If a few source rows hold most of the weight, or part of the target has no source rows.

    Examples
    --------
    >>> import numpy as np, mmdkit as mk
    >>> source, target = np.random.default_rng(0).normal([0, 0.5], size=(5000, 2)).T
    >>> weights = mk.estimate_importance_weights(source, target)
    >>> round(float(np.average(source, weights=weights)), 1)
    0.5
    """
    rank = None if rank is None else check_count("rank", rank, 2, MAX_RANK)
    landmark_rng = create_rng(resolve_seed(rng), Stream.LANDMARKS_X)
    kernel, scaling = resolve_scaling(resolve_kernel(kernel), scale)
    uses_ranks = scaling is ScalingPolicy.TABLES  # "auto", with an unset bandwidth
    with create_backend(n_threads, progress=False) as backend:
        rows, dropped_counts = validate_samples(
            {"source": source, "target": target},
            allow_categories=accepts_categories(kernel),
            min_rows=2,
            nan_policy=nan_policy,
            scaling=ScalingPolicy.NEVER if uses_ranks else scaling,
            context=backend.context,
        )
        warn_dropped_rows(sum(dropped_counts))
        if uses_ranks:
            rows = convert_to_normal_scores(rows)
        rank = rank or min(max(2 * rows.column_count, MIN_DEFAULT_RANK), MAX_DEFAULT_RANK)
        landmarks = choose_landmarks(backend, rows, kernel, rank, landmark_rng)
        source_rows, target_rows = rows.arrays
        in_range_mask = _find_rows_in_range(source_rows, target_rows, rows.numeric_column_count)
        weights, matched_count = _match_means(
            backend, landmarks, source_rows, target_rows[in_range_mask]
        )
    _warn_if_poor_overlap(weights, 1 - matched_count / len(target_rows))
    if dropped_counts[0]:
        indices = select_complete_rows(source, "source", accepts_categories(kernel)).row_indices
        weights = np.bincount(indices, weights, len(weights) + dropped_counts[0])
    return weights * (len(weights) / weights.sum())


def _find_rows_in_range(source: Array, target: Array, numeric_column_count: int) -> BoolArray:
    """Masks out the target rows beyond the source's range in a column, where chance is ruled out.

    Under one distribution, k target rows exceed all the source's with probability (n / (m + n))^k.
    """
    source, target = source[:, :numeric_column_count], target[:, :numeric_column_count]
    is_outside = (target < source.min(axis=0)) | (target > source.max(axis=0))
    max_count = math.log(1e3 * (numeric_column_count + 1)) / math.log1p(len(source) / len(target))
    return np.asarray(~is_outside[:, is_outside.sum(axis=0) > 2 * max_count].any(axis=1))


def _match_means(
    backend: Backend, landmarks: Landmarks, source: Array, target: Array
) -> tuple[FloatArray, int]:
    """Returns weights with sum 1, and the number of target rows that they match.

    A target row of higher leverage than every source row is left out. No weights can match it, and
    the attempt would put all the weight on the source's boundary.
    """
    m, n = len(source), len(target)
    features = np.empty((m, landmarks.rank))
    for segment in _generate_segments(m, landmarks.rank):
        features[segment] = landmarks.compute_features(backend, source[segment])
    origin = features.mean(axis=0)
    features -= origin
    covariance = host.multiply_transposed(backend.context, features, features) / m
    variance = max(float(covariance.trace()), 1e-12 * landmarks.centered_matrix.trace())
    covariance += variance / m * np.eye(landmarks.rank)
    max_leverage = max(
        _compute_leverages(covariance, features[segment]).max(initial=1.0)
        for segment in _generate_segments(m, landmarks.rank)
    )
    # Leave-one-out, since a target row is not part of the covariance either.
    max_leverage /= max(1 - (max_leverage + 1) / m, 1 / m)

    total, supported_count = np.zeros(landmarks.rank), 0
    for segment in _generate_segments(n, landmarks.rank):
        target_features = landmarks.compute_features(backend, target[segment]) - origin
        is_supported = _compute_leverages(covariance, target_features) <= max_leverage
        total += target_features[is_supported].sum(axis=0)
        supported_count += int(is_supported.sum())
    features -= total / max(supported_count, 1)
    penalty = PENALTY_FACTOR * variance / math.sqrt(min(m, max(supported_count, 1)))
    return minimize_dual(backend, features, float(penalty)), supported_count


def _generate_segments(row_count: int, feature_count: int) -> Iterator[slice]:
    step = max(SEGMENT_VALUE_COUNT // feature_count, 2 * feature_count)
    return (slice(start, start + step) for start in range(0, row_count, step))


def _whiten_rows(covariance: FloatArray, rows: FloatArray) -> FloatArray:
    whitened = host.whiten_rows(covariance, rows)
    assert whitened is not None, "the ridge makes the covariance positive definite"
    return whitened


def _compute_leverages(covariance: FloatArray, features: FloatArray) -> FloatArray:
    """Returns each row's squared Mahalanobis distance."""
    whitened = _whiten_rows(covariance, features)
    leverages: FloatArray = np.einsum("ij,ij->i", whitened, whitened)
    return leverages


def _estimate_covariance(backend: Backend, features: FloatArray, weights: FloatArray) -> FloatArray:
    """Beyond `MAX_HESSIAN_ROWS` rows, uses that many, drawn systematically by weight."""
    if len(weights) > MAX_HESSIAN_ROWS:
        quantiles = (np.arange(MAX_HESSIAN_ROWS) + 0.5) / MAX_HESSIAN_ROWS
        features = features[np.searchsorted(weights.cumsum(), quantiles)]
        weights = np.full(MAX_HESSIAN_ROWS, 1 / MAX_HESSIAN_ROWS)
    centered = features - np.einsum("i,ij->j", weights, features)
    centered *= np.sqrt(weights)[:, None]
    return host.multiply_transposed(backend.context, centered, centered)


def minimize_dual(backend: Backend, features: FloatArray, penalty: float) -> FloatArray:
    """Returns softmax(θ·u) at the minimum, which damped Newton steps find."""

    def evaluate_dual(theta: FloatArray) -> tuple[float, FloatArray]:
        exponents = np.einsum("ij,j->i", features, theta)
        peak = float(exponents.max())
        weights = np.exp((exponents - peak).clip(min=-300))  # products must not underflow
        total = float(weights.sum())
        return peak + math.log(total) + penalty * float((theta**2).sum()) / 2, weights / total

    theta, identity = np.zeros(features.shape[1]), np.eye(features.shape[1])
    value, weights = evaluate_dual(theta)
    for _ in range(MAX_STEP_COUNT):
        mean = np.einsum("i,ij->j", weights, features)
        hessian = _estimate_covariance(backend, features, weights)
        root = _whiten_rows(hessian + penalty * identity, identity)  # root root' is the inverse
        whitened_gradient = np.einsum("i,ij->j", mean + penalty * theta, root)
        decrement = float((whitened_gradient**2).sum())
        if decrement <= DECREMENT_TOLERANCE:
            break
        step = np.einsum("ij,j->i", root, whitened_gradient)
        while (candidate := evaluate_dual(theta - step))[0] > value - decrement / 4:
            step, decrement = step / 2, decrement / 2
        theta, (value, weights) = theta - step, candidate
    return weights


def _warn_if_poor_overlap(weights: FloatArray, unsupported_fraction: float) -> None:
    row_count, effective_size = len(weights), 1 / float((weights**2).sum())
    # Under one distribution, a target row exceeds all the source rows with probability 1 / (m + 1).
    is_unsupported = unsupported_fraction > MAX_UNSUPPORTED_FRACTION + 4 / (row_count + 1)
    if not is_unsupported and effective_size >= MIN_EFFECTIVE_FRACTION * row_count:
        return
    message = (
        f"source and target overlap poorly: the weights have an effective size of "
        f"{effective_size:,.0f} of {row_count:,} rows, and {unsupported_fraction:.0%} of the "
        "target rows resemble no source row and were not matched. Drop the columns that separate "
        "the samples, or add source rows that resemble the target"
    )
    warnings.warn(OverlapWarning(message, effective_size, unsupported_fraction), stacklevel=3)
