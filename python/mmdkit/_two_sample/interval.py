"""Confidence intervals for MMD²."""

import math
from dataclasses import replace
from operator import attrgetter
from typing import Literal

import numpy as np
lazy from scipy.special import ndtri, stdtrit

from .._backends.dispatch import create_backend
from .._backends.protocol import Backend
from .._data.options import check_choice, check_probability, resolve_seed
from .._data.row_sets import RowSetOptions
from .._data.rows import PooledSamples, RowSet
from .._data.samples import validate_two_samples
from .._data.scaling import Scale
from .._data.study_designs import DesignArguments, PerSample, validate_designed_samples
from .._gram.bandwidth import resolve_bandwidths
from .._gram.construction import build_gram_operator
from .._kernels.base import Kernel
from .._kernels.specification import KernelLike, accepts_categories, resolve_kernel, resolve_scaling
from .._messages import Option
from .._results import Interval
from .._types import Data, NanPolicy, Rng
from ..exceptions import OptionError
from .concentration import compute_bounded_estimate
from .dependent_errors import IndependenceOption, check_independence_option, widen_interval
from .methods import METHODS
from .variance import MIN_VARIANCE_ROWS, MomentsWithRows, compute_moments, compute_normal_interval
lazy from .design_interval import estimate_design_interval


def mmd_interval(
    x: Data,
    y: Data,
    *,
    kernel: KernelLike = "gaussian",
    scale: Scale = "auto",
    confidence: float = 0.95,
    method: Literal["normal", "mcdiarmid", "bernstein"] = "normal",
    groups: PerSample | None = None,
    paired: bool = False,
    block_size: IndependenceOption = "auto",
    rng: Rng = None,
    nan_policy: NanPolicy = "raise",
    n_threads: int | None = None,
    progress: bool | None = None,
) -> Interval:
    """Estimate MMD² without bias, with a two-sided confidence interval.

    To ask whether MMD² is 0, use `mmd_test`.

    Parameters
    ----------
    x, y : array_like or data frame
        Samples with the same columns. Rows are observations, and their counts may differ.
    kernel : Kernel, str or callable, default "gaussian"
        As in `mmd2`.
    scale : bool or "auto", default "auto"
        Whether to standardize each column over the pooled rows. With an unset bandwidth, "auto"
        does so for data frames.
    confidence : float, default 0.95
        The coverage probability.
    method : {"normal", "mcdiarmid", "bernstein"}, default "normal"
        "normal" uses the estimate's variance, and is approximate. The others hold at any sample
        size and are far wider. They require a bounded kernel, and choose an unset bandwidth on
        held-out rows.
    groups : tuple of two array_like, optional
        An identifier for each row of `x` and of `y`. Rows of one group may be dependent, also
        across the samples. Each group counts once in a sample, whatever its size.
    paired : bool, default False
        Whether row i of `x` is paired with row i of `y`. With `groups`, whether each group must
        occur in both samples.
    block_size : {"auto", 1}, default "auto"
        "auto" detects correlation between consecutive rows, and duplicated rows, and widens the
        interval for them. 1 or None declares the rows independent.
    rng : int or numpy.random.Generator, optional
        Selects the held-out rows, and the pairs of "bernstein".
    nan_policy : {"raise", "omit"}, default "raise"
        "omit" drops rows with missing values, and the result counts them.
    n_threads : int, optional
        By default, all the cores that the process may use.
    progress : bool, optional
        Whether to show a progress bar. By default, after two seconds in an interactive session.

    Returns
    -------
    Interval
        The estimate and the ends of its interval.

    Raises
    ------
    DataError
        If a sample has missing or infinite values or too few rows, or the columns differ.
    OptionError
        If an option is invalid.
    KernelError
        If the kernel does not support the data or the method.

    Examples
    --------
    >>> import numpy as np, mmdkit as mk
    >>> x, y = np.random.default_rng(0).normal(size=(2, 500, 3))
    >>> interval = mk.mmd_interval(x, y + 0.5)
    >>> 0 < interval.low < interval.estimate < interval.high
    True
    """
    check_choice("method", method, ("normal", "mcdiarmid", "bernstein"))
    confidence, seed = check_probability("confidence", confidence), resolve_seed(rng)
    kernel, scaling = resolve_scaling(resolve_kernel(kernel), scale)
    checks_independence = check_independence_option(block_size)
    arguments = DesignArguments(groups, paired).validate()
    if (design_names := arguments.list_names()) and method != "normal":
        raise OptionError(
            t"the bound of {Option('method', method)} assumes independent rows, so it does not "
            t"support the design ({', '.join(design_names)}); use {Option('method', 'normal')}",
            option="method",
            value=method,
        )
    min_rows = MIN_VARIANCE_ROWS if method == "normal" else METHODS[method].min_rows
    allow_categories, design = accepts_categories(kernel), None
    if design_names:
        samples, design, *_ = validate_designed_samples(
            x, y, arguments, RowSetOptions(allow_categories, scaling), min_rows, nan_policy
        )
    else:
        samples = validate_two_samples(
            x,
            y,
            allow_categories=allow_categories,
            min_rows=min_rows,
            nan_policy=nan_policy,
            scaling=scaling,
        )
    with create_backend(n_threads, progress) as backend:

        def estimate_interval(rows: RowSet, kernel: Kernel) -> Interval:
            pooled = PooledSamples(rows, len(rows.arrays[0]), len(rows.arrays[1]))
            if method == "normal":
                return _estimate_normal_interval(backend, pooled, kernel, confidence)
            bound = compute_bounded_estimate(backend, pooled, kernel, method, min_rows, seed)
            radius = bound.compute_radius((1 - confidence) / 2)
            return Interval(
                estimate=bound.estimate,
                low=bound.estimate - radius,
                high=bound.estimate + radius,
                confidence=confidence,
                method=method,
                kernel=bound.kernel,
                seed=seed,
            )

        if design is not None:
            interval = estimate_design_interval(
                backend, samples.rows, design, kernel, confidence, checks_independence
            )
        else:
            interval = estimate_interval(samples.rows, kernel)
        if design is None and checks_independence:
            kernel = interval.kernel
            low, high, notes = widen_interval(
                backend,
                samples.rows,
                kernel,
                (interval.low, interval.high),
                confidence,
                lambda rows: attrgetter("low", "high")(estimate_interval(rows, kernel)),
            )
            interval = replace(interval, low=low, high=high, notes=notes)
    if interval.notes and interval.standard_error is not None:
        implied_error = (interval.high - interval.low) / (2 * float(ndtri((1 + confidence) / 2)))
        interval = replace(interval, standard_error=max(interval.standard_error, implied_error))
    return replace(
        interval, dropped=samples.dropped_counts, scaled=samples.rows.is_scaled, design=design_names
    )


def _estimate_normal_interval(
    backend: Backend, samples: PooledSamples, kernel: Kernel, confidence: float
) -> Interval:
    kernel = resolve_bandwidths(backend, kernel, samples.rows)
    gram = build_gram_operator(backend, samples.rows, kernel, power=2)
    with_rows = compute_moments(backend, gram, samples.m)
    low, high = _compute_robust_interval(with_rows, samples.m, kernel, confidence)
    return Interval(
        estimate=with_rows.moments.estimate,
        low=low,
        high=high,
        confidence=confidence,
        method="normal",
        kernel=kernel,
        standard_error=math.sqrt(with_rows.moments.variance),
    )


def _compute_robust_interval(
    with_rows: MomentsWithRows, m: int, kernel: Kernel, confidence: float
) -> tuple[float, float]:
    """Adjusts the normal interval for samples that are small and skewed, or lack a rare value."""
    moments, row_sums, diagonal = with_rows
    n, t = len(diagonal) - m, float(stdtrit(moments.smaller_size - 1, (1 + confidence) / 2))
    # Each pooled row's mean kernel value against x, and against y.
    within_sums = row_sums[0] + diagonal
    x_means = np.concatenate([within_sums[:m], row_sums[1, m:]]) / m
    y_means = np.concatenate([row_sums[1, :m], within_sums[m:]]) / n
    kernel_range = kernel.range[1] - kernel.range[0]

    errors, excess_squares = [], np.zeros(2)
    for members, row_count, means, other_means in (
        (slice(m), m, x_means, y_means),
        (slice(m, None), n, y_means, x_means),
    ):
        # Moving a fraction f of this sample's distribution to pooled row i changes MMD² by
        # f influences[i] + f² squared_distances[i].
        influences = 2 * (means - other_means - (means - other_means)[members].mean())
        squared_distances = diagonal - 2 * means + means[members].mean()
        errors.append(influences[members] / row_count)
        if math.isfinite(kernel_range) and not squared_distances.any():
            squared_distances[:] = 2 * kernel_range  # constant samples give no scale
        # The rule of three: the sample misses this fraction with probability 1 - confidence.
        fraction = -math.expm1(math.log1p(-confidence) / row_count)
        changes = fraction * (influences + fraction * squared_distances)
        extremes = np.maximum((-changes.min(), changes.max()), 0.0)
        # The samples are independent, so their squared distances to a limit add up.
        excess_squares += np.maximum(extremes**2 - t * t * (errors[-1] ** 2).sum(), 0.0)

    # As in Wilson's interval, the variance changes with MMD². Skewness adds the estimate's third
    # cumulant / variance to that slope.
    slope, row_errors = moments.variance_slope, np.concatenate(errors)
    if linear_variance := float((row_errors**2).sum()):
        slope += float((row_errors**2 / linear_variance * row_errors).sum())
    squared_radius, shifts = t * t * moments.variance, np.array([-0.5, 0.5]) * t * t * slope
    wilson_radii = shifts + np.sqrt(shifts**2 + squared_radius)
    lower_radius, upper_radius = np.maximum(wilson_radii, np.sqrt(squared_radius + excess_squares))
    moments = moments._replace(variance_slope=min(max(slope, 0.0), moments.variance_slope))
    low, high = compute_normal_interval(moments, confidence)
    return (
        min(low, moments.estimate - float(lower_radius)),
        max(high, moments.estimate + float(upper_radius)),
    )
