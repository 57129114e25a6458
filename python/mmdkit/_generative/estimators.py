"""MMD² on all rows or on random subsets, with the variance of the estimate.

A standard error needs few significant digits, so these estimators never retry in float64.
"""

import math

import numpy as np

from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.rows import RowSet
from .._gram.centering import center_approximately
from .._gram.construction import build_gram_operator
from .._kernels.base import Kernel
from .._resampling.coefficients import compute_biased_mmd2, compute_unbiased_mmd2
from .._resampling.streams import Stream, create_rng
from .._two_sample.dependent_errors import limit_rows, widen_interval
from .._two_sample.variance import (
    MIN_VARIANCE_ROWS,
    TwoSampleSums,
    VarianceComponents,
    assemble_moments,
    compute_two_sample_sums,
)
from .._types import FloatArray, QuadraticEstimator

MAX_BATCH_ROWS = 1 << 18
ONE_ERROR_CONFIDENCE = math.erf(math.sqrt(0.5))  # of a normal estimate ± one standard error


def estimate_on_all_rows(
    backend: Backend, gram: GramOperator, m: int, estimator: QuadraticEstimator
) -> tuple[float, float | None]:
    """Returns the estimate for the first `m` rows against the others, and its variance if any."""
    gram, n = center_approximately(backend, gram), gram.row_count - m
    (sums,) = compute_two_sample_sums(backend, gram, m, n)
    variance = None
    if min(m, n) >= MIN_VARIANCE_ROWS:
        variance = _estimate_components(sums, m, n).compute_variance(m, n)
    if estimator == "unbiased":
        return _compute_unbiased_estimate(sums, m, n), variance
    within_x, within_y, across = sums.totals.tolist()
    diagonal = backend.evaluate_diagonal(gram)
    estimate = compute_biased_mmd2(within_x, within_y, across, diagonal, m, n)
    return max(0.0, estimate), variance


def estimate_on_subsets(
    backend: Backend, gram: GramOperator, m: int, subset_count: int, subset_size: int, seed: int
) -> tuple[FloatArray, float | None]:
    """Returns the unbiased estimate on each random subset, and the variance of their mean."""
    gram, n = center_approximately(backend, gram), gram.row_count - m
    rng = create_rng(seed, Stream.SHUFFLE_X)
    batch_size = max(1, MAX_BATCH_ROWS // (2 * subset_size))
    pair_count = subset_count * 2 * subset_size**2
    backend.progress.expect_work(backend.costs.estimate_sums([gram], pair_count))
    estimates, subset_components = [], []
    for batch_start in range(0, subset_count, batch_size):
        indices = [
            # Sorted, for sequential memory access.
            start + np.sort(rng.choice(row_count, subset_size, replace=False))
            for _ in range(min(batch_size, subset_count - batch_start))
            for start, row_count in ((0, m), (m, n))
        ]
        batch = gram.select_rows(np.concatenate(indices))
        for sums in compute_two_sample_sums(backend, batch, subset_size, subset_size):
            estimates.append(_compute_unbiased_estimate(sums, subset_size, subset_size))
            if subset_size >= MIN_VARIANCE_ROWS:
                subset_components.append(_estimate_components(sums, subset_size, subset_size))
    if not subset_components:
        return np.array(estimates), None

    # Given the data, the subset estimates are independent, and their mean is the full estimate.
    components = VarianceComponents(*np.mean(subset_components, axis=0).tolist())
    full_variance = components.compute_variance(m, n)
    conditional_variance = components.compute_variance(subset_size, subset_size) - full_variance
    return np.array(estimates), full_variance + max(0.0, conditional_variance) / subset_count


def widen_standard_error(
    backend: Backend,
    rows: RowSet,
    kernel: Kernel,
    estimate: float,
    error: float,
    max_rows: int | None = None,
) -> tuple[float, str]:
    """Returns a standard error that allows for dependent rows, and a note if there are any.

    Dependence also biases the estimate, so the standard error includes that bias.
    """

    def compute_interval(rows: RowSet) -> tuple[float, float]:
        gram = build_gram_operator(backend, limit_rows(rows, max_rows), kernel, power=2)
        center, variance = estimate_on_all_rows(backend, gram, len(gram.rows.arrays[0]), "unbiased")
        radius = math.sqrt(variance or 0.0)
        return center - radius, center + radius

    low, high, notes = widen_interval(
        backend,
        rows,
        kernel,
        (estimate, estimate),
        ONE_ERROR_CONFIDENCE,
        compute_interval,
        max_rows,
    )
    return max(error, estimate - low, high - estimate), " ".join(notes)


def _compute_unbiased_estimate(sums: TwoSampleSums, m: int, n: int) -> float:
    within_x, within_y, across = map(float, sums.totals)
    return compute_unbiased_mmd2(within_x, within_y, across, m, n)


def _estimate_components(sums: TwoSampleSums, m: int, n: int) -> VarianceComponents:
    """Omits the diagonal, which affects only `variance_slope`."""
    return assemble_moments(sums.squares, sums.row_sums, np.zeros(m + n), m).components
