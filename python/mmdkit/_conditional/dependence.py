"""Widens the null distribution if the residuals of consecutive rows are correlated."""

import math
from collections.abc import Sequence

import numpy as np

from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._kernels.families import Linear
from .._resampling.cosine_transform import compute_time_edges, project_features
from .._resampling.long_run_null import sample_mean_null
from .._resampling.options import TestOptions
from .._resampling.pvalues import NullSamples, TestDecision
from .._resampling.serial_dependence import (
    are_both_serially_dependent,
    find_sort_key,
    is_serially_dependent,
)
from .._resampling.streams import Stream, create_rng
from .._types import FloatArray, IndexArray
from .algebra import build_point_operator, normalize_variance
from .statistic import ResidualCovariance

# Only correlation in the mean inflates the variance of a sum of products.
KERNEL = Linear()
# A regression on persistent coordinates absorbs some of the slow variation from which the long-run
# null is estimated. Set by simulation.
ABSORPTION_FACTOR = 1.2


def detect_serial_dependence(
    backend: Backend,
    features: Sequence[FloatArray],
    residuals: Sequence[FloatArray],
    time_indices: IndexArray,
    sizes: tuple[int, ...],
) -> bool:
    """With two `sizes`, the second variable is the sample, and only the first is checked.

    Sorting by a tested variable correlates the residuals, but only its features show the reason.
    """
    order = np.empty_like(time_indices)
    order[time_indices] = np.arange(len(order))

    def build_operator(values: FloatArray) -> GramOperator:
        samples = np.hsplit(normalize_variance(values).take(order, axis=1), list(sizes[:-1]))
        return build_point_operator(backend, KERNEL, *samples)

    def is_dependent(grams: list[GramOperator]) -> bool:
        check = are_both_serially_dependent if len(sizes) == 1 else is_serially_dependent
        return check(backend, *grams)

    count = 2 if len(sizes) == 1 else 1
    if not is_dependent([build_operator(values) for values in residuals[:count]]):
        return False
    grams = [build_operator(values) for values in features[:count]]
    is_sorted = any(
        find_sort_key(gram._replace(rows=gram.rows._replace(arrays=(sample,))))
        for gram in grams
        for sample in gram.rows.arrays
    )
    return not is_sorted or is_dependent(grams)


def widen_decision(
    decision: TestDecision,
    covariance: ResidualCovariance,
    time_indices: IndexArray,
    options: TestOptions,
) -> TestDecision:
    """Returns the weaker of `decision` and that of the long-run null."""
    if math.isinf(decision.threshold):
        return decision
    row_count = len(time_indices)
    bin_indices = np.searchsorted(compute_time_edges([row_count]), time_indices, side="right") - 1
    products = project_features(covariance.products.sum_centered(bin_indices)[None], [row_count])
    rng = create_rng(options.seed, Stream.LONG_RUN)
    (draws,) = sample_mean_null(products, row_count, options.resample_count, rng).draws
    draw_factor = ABSORPTION_FACTOR * row_count**2
    values = np.append(covariance.statistic, covariance.null.standardize_norm(draws * draw_factor))
    null = NullSamples(values[0], values, 0.0, is_widened=True, max_value=covariance.max_statistic)
    widened = null.make_decision(options.alpha, decision.method)
    return decision._replace(
        pvalue=max(widened.pvalue, decision.pvalue),
        threshold=max(widened.threshold, decision.threshold),
        notes=widened.notes,
    )
