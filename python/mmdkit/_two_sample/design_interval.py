"""The confidence interval for MMD² when groups or pairs, not rows, are independent."""

import math

import numpy as np

from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.rows import RowSet
from .._data.study_designs import StudyDesign
from .._gram.bandwidth import resolve_bandwidths
from .._gram.construction import build_gram_operator
from .._gram.precision import check_precision, run_with_float64_retry
from .._kernels.base import Kernel
from .._messages import Option
from .._resampling.duplicates import drop_rows
from .._results import Interval
from ..exceptions import SampleSizeError
from .bin_tables import TableSource
from .clusters import Clusters, Residuals, compute_residuals
from .dependent_errors import CORRELATION_NOTE, DUPLICATES_NOTE, SEED, compute_difference_interval
from .design_dependence import (
    UnitSeries,
    compute_dependent_products,
    find_design_duplicates,
    may_be_dependent,
)
from .variance import (
    MIN_VARIANCE_ROWS,
    SamplingVariance,
    compute_normal_interval,
    estimate_variance_slope,
)

MIN_RELATIVE_ERROR = 1e-12  # a standard error below this is rounding error


def estimate_design_interval(
    backend: Backend,
    rows: RowSet,
    design: StudyDesign,
    kernel: Kernel,
    confidence: float,
    checks_independence: bool,
) -> Interval:
    clusters, kernel = Clusters.from_design(design), resolve_bandwidths(backend, kernel, rows)
    if (group_count := round(min(clusters.compute_effective_sizes()))) < MIN_VARIANCE_ROWS:
        raise SampleSizeError(
            t"each sample must have at least {MIN_VARIANCE_ROWS} {Option('groups')}, but one has "
            t"{group_count}",
            argument="groups",
        )
    variance = _estimate_variance(backend, rows, clusters, kernel)
    intervals, notes = [compute_normal_interval(variance, confidence)], []
    kernel_range = kernel.range[1] - kernel.range[0]
    if math.sqrt(variance.variance) <= MIN_RELATIVE_ERROR * kernel_range < math.inf:
        # Equal groups give no scale, but a fraction of others may be unseen: the rule of three.
        fraction = -math.expm1(math.log1p(-confidence) / group_count)
        distance, step = (
            math.sqrt(max(variance.estimate, 0)),
            fraction * math.sqrt(2 * kernel_range),
        )
        intervals.append((max(distance - step, 0) ** 2, (distance + step) ** 2))
    if checks_independence and (
        duplicates := find_design_duplicates(backend, rows, design, kernel)
    ):
        rows, design = (
            drop_rows(rows, duplicates.keep_mask),
            design.select_rows(duplicates.keep_mask),
        )
        clusters = Clusters.from_design(design)
        distinct_variance = _estimate_variance(backend, rows, clusters, kernel)
        intervals.append(compute_normal_interval(distinct_variance, confidence))
        notes.append(DUPLICATES_NOTE)
    if checks_independence and may_be_dependent(backend, rows, design, kernel):
        series = UnitSeries.from_clusters(clusters, design.is_paired)
        inner = compute_dependent_products(backend, rows, series, kernel, SEED)
        if inner is not None:
            low, high = compute_difference_interval(inner, min(series.sizes), confidence)
            shortfall = max(variance.estimate - float(inner[0, 0]), 0.0)  # of Nyström features
            intervals.append((low + shortfall, high + shortfall))
            notes.append(CORRELATION_NOTE)
    lows, highs = zip(*intervals, strict=True)
    return Interval(
        estimate=variance.estimate,
        low=min(lows),
        high=max(highs),
        confidence=confidence,
        method="normal",
        kernel=kernel,
        standard_error=math.sqrt(variance.variance),
        notes=tuple(notes),
    )


def _estimate_variance(
    backend: Backend, rows: RowSet, clusters: Clusters, kernel: Kernel
) -> SamplingVariance:
    def compute_at_precision(gram: GramOperator) -> Residuals:
        residuals = compute_residuals(backend, TableSource(gram), clusters, SEED)
        check_precision(gram, residuals.null_variances, residuals.raw_variances)
        return residuals

    gram = build_gram_operator(backend, rows, kernel, power=2)._replace(is_averaged=False)
    residuals = run_with_float64_retry(compute_at_precision, gram)
    null_variance = float(residuals.null_variances[0])
    # As in the jackknife, the influences' squares count the second-order variance twice.
    plug_in_variance = float(np.square(residuals.influences).sum())
    return SamplingVariance(
        float(residuals.estimates[0]),
        max(plug_in_variance - null_variance, null_variance),
        null_variance,
        estimate_variance_slope(plug_in_variance, float(residuals.squared_norms[0])),
        round(min(clusters.compute_effective_sizes())),
    )
