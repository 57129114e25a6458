"""The relative similarity test of Bounliphone et al. (2016)."""

import math
import sys
from typing import NamedTuple

import numpy as np
lazy from scipy.special import binom, stdtr, stdtrit

from .._backends.blocks import Block, build_upper_block
from .._backends.dispatch import create_backend
from .._backends.operator import KERNEL, GramOperator
from .._backends.protocol import Backend
from .._data.options import DEFAULT_RESAMPLE_COUNT, check_probability
from .._data.rows import RowSet
from .._data.samples import validate_samples
from .._data.scaling import Scale
from .._gram.bandwidth import resolve_bandwidths
from .._gram.construction import build_gram_operator
from .._gram.precision import get_accuracy_bound, require_float64, run_with_float64_retry
from .._kernels.base import Kernel
from .._kernels.specification import KernelLike, accepts_categories, resolve_kernel, resolve_scaling
from .._messages import Message, Option
from .._resampling.coefficients import compute_biased_mmd2, compute_unbiased_mmd2
from .._resampling.duplicates import (
    Duplicates,
    drop_rows,
    find_sample_duplicates,
    run_without_duplicates,
)
from .._resampling.pvalues import MIN_PVALUE
from .._resampling.serial_dependence import is_serially_dependent
from .._results import TestResult, warn_if_inconclusive
from .._two_sample.dependent_errors import (
    IndependenceOption,
    check_independence_option,
    compute_relative_null,
)
from .._types import Data, FloatArray, NanPolicy
from .equal_models import compute_equal_models_null
from .samples import join_batches

MIN_ROW_COUNT = 4
# From this ratio of the pooled variance to the samples' own, a permutation test is worth its time.
MIN_PERMUTATION_VARIANCE_RATIO = 1.1


class StudentNull(NamedTuple):
    """A Student's t approximation to the null distribution of the difference.

    A sample whose estimated MMD² is low by chance also has a low estimated variance, which would
    favor a small b. So, as in Wilson's score test, the variance is evaluated under the null
    hypothesis: it is `variance` + `variance_slope` × the estimate, if that is positive.
    """

    variance: float
    variance_slope: float
    degrees_of_freedom: float

    def compute_variance(self, estimate: float) -> float:
        return self.variance + self.variance_slope * max(estimate, 0.0)

    def compute_pvalue(self, estimate: float) -> float:
        t = estimate / math.sqrt(self.compute_variance(estimate))
        return float(stdtr(self.degrees_of_freedom, -t))

    def compute_threshold(self, alpha: float) -> float:
        t = -float(stdtrit(self.degrees_of_freedom, alpha))
        shift = max(t, 0.0) * self.variance_slope / 2
        return t * (shift + math.sqrt(shift * shift + self.variance))


class MMDDifference(NamedTuple):
    """MMD²(reference, a) - MMD²(reference, b)."""

    estimate: float
    null: StudentNull
    pooled_null: StudentNull  # with one variance per row for both models
    reference_sums: FloatArray  # of each row of a and b


def relative_test(
    reference: Data,
    a: Data,
    b: Data,
    *,
    kernel: KernelLike = "gaussian",
    scale: Scale = "auto",
    alpha: float = 0.05,
    block_size: IndependenceOption = "auto",
    nan_policy: NanPolicy = "raise",
    n_threads: int | None = None,
    progress: bool | None = None,
) -> TestResult:
    """Tests whether `b` is closer to `reference` than `a` is, in MMD.

    Parameters
    ----------
    reference, a, b : array-like, list of batches or data frame
        Three independent samples with the same columns and at least 4 rows each. Their sizes may
        differ.
    kernel : Kernel, str or callable, default "gaussian"
        An unset bandwidth is the median distance over all three samples.
    scale : bool or "auto", default "auto"
        Whether to standardize each column over the pooled rows. With an unset bandwidth, "auto"
        does so for data frames, and for arrays in which a few columns hold nearly all the variance.
    alpha : float, default 0.05
        The significance level, which the test holds approximately.
    block_size : {"auto", 1}, default "auto"
        "auto" allows for correlation between consecutive rows, and for duplicated rows. 1 or None
        declares the rows independent.
    nan_policy : {"raise", "omit"}, default "raise"
        Whether a missing value is an error, or its row is dropped.
    n_threads : int, optional
        By default, the number of available cores. It does not affect the result.
    progress : bool, optional
        Whether to show a progress bar. By default, only for long interactive calls.

    Returns
    -------
    TestResult
        The statistic is MMD²(reference, a) - MMD²(reference, b). A small p-value favors `b`.

    Raises
    ------
    DataError
        If a sample is not finite or too small, or the samples have different columns.
    KernelError
        If the kernel does not support the data.
    OptionError
        If an option is invalid.

    Examples
    --------
    >>> import numpy as np, mmdkit as mk
    >>> data, a, b = np.random.default_rng(0).normal(size=(3, 300, 2))
    >>> mk.relative_test(data, a + 1.0, b + 0.5).reject
    True
    """
    alpha = check_probability("alpha", alpha)
    checks_independence = check_independence_option(block_size)
    kernel, scaling = resolve_scaling(resolve_kernel(kernel), scale, is_test=True)
    rows, dropped_counts = validate_samples(
        join_batches(reference=reference, a=a, b=b),
        allow_categories=accepts_categories(kernel),
        min_rows=MIN_ROW_COUNT,
        nan_policy=nan_policy,
        scaling=scaling,
    )
    with create_backend(n_threads, progress) as backend:
        kernel = resolve_bandwidths(backend, kernel, rows)
        duplicates = find_sample_duplicates(backend, rows, kernel) if checks_independence else None
        # A collapsed model's copies are part of its distribution, so a rejection needs both tests.
        result = run_without_duplicates(
            duplicates and duplicates._replace(is_decisive=False),
            lambda copies: _run_test(
                backend, rows, copies, kernel, alpha, checks_independence, tuple(dropped_counts)
            ),
        )
    warn_if_inconclusive(result)
    return result


def _run_test(
    backend: Backend,
    rows: RowSet,
    duplicates: Duplicates | None,
    kernel: Kernel,
    alpha: float,
    checks_independence: bool,
    dropped_counts: tuple[int, ...],
) -> TestResult:
    notes: list[Message] = []
    if duplicates is not None:
        rows = drop_rows(rows, duplicates.keep_mask)
        notes.append(duplicates.create_note())
    m, a_count, b_count = sizes = tuple(map(len, rows.arrays))
    gram = build_gram_operator(backend, rows, kernel, power=2)
    estimate, pvalue, threshold = run_with_float64_retry(
        lambda gram: _test_difference(backend, gram, m, a_count, b_count, alpha), gram
    )
    if checks_independence and is_serially_dependent(backend, gram):
        decision = compute_relative_null(backend, gram, estimate).make_decision(alpha, "normal")
        pvalue, threshold = max(pvalue, decision.pvalue), max(threshold, decision.threshold)
        notes += decision.notes
    # Equal models divide their pooled rows in the observed way with this probability.
    min_pvalue = max(1 / float(binom(a_count + b_count, a_count)), MIN_PVALUE)
    if min_pvalue > alpha:
        threshold = math.inf
        notes.append(
            Message(
                t"With {a_count:,} rows in a and {b_count:,} in b, no p-value can be below "
                t"{min_pvalue:.3g}. Add rows, or raise {Option('alpha')}."
            )
        )
    return TestResult(
        test="relative",
        statistic=estimate,
        pvalue=max(pvalue, min_pvalue),
        alpha=alpha,
        threshold=threshold,
        null_distribution=None,
        method="normal",
        level="approximate",
        kernel=kernel,
        seed=None,
        sizes=sizes,
        dropped=dropped_counts,
        scaled=rows.is_scaled,
        notes=tuple(notes),
    )


def _test_difference(
    backend: Backend, gram: GramOperator, m: int, a_count: int, b_count: int, alpha: float
) -> tuple[float, float, float]:
    """Returns the statistic, the p-value and the threshold.

    A small sample from a skewed or discrete model often lacks the rare rows that make up its
    variance. So a rejection must also refute that the models are equal: by the pooled variance,
    which is conservative for heavy tails, or else by permuting their rows.
    """
    estimate, null, pooled_null, reference_sums = _estimate_difference(
        backend, gram, m, a_count, b_count
    )
    pvalue, threshold = pooled_null.compute_pvalue(estimate), pooled_null.compute_threshold(alpha)
    if (
        pooled_null.variance > MIN_PERMUTATION_VARIANCE_RATIO * null.compute_variance(estimate)
        and 1 / DEFAULT_RESAMPLE_COUNT < pvalue < 0.5
    ):
        permutation_null = compute_equal_models_null(backend, gram, reference_sums, m, a_count)
        decision = permutation_null.make_decision(alpha, "permutation")
        pvalue, threshold = min(pvalue, decision.pvalue), min(threshold, decision.threshold)
    return (
        estimate,
        max(pvalue, null.compute_pvalue(estimate)),
        max(threshold, null.compute_threshold(alpha)),
    )


def _estimate_difference(
    backend: Backend, gram: GramOperator, m: int, a_count: int, b_count: int
) -> MMDDifference:
    """`gram` has the `m` reference rows, then those of a, then those of b."""
    a_range, b_range = (m, m + a_count), (m + a_count, m + a_count + b_count)
    # Pairs within the reference cancel in the difference. For a row of a or b, output 0 sums over
    # its sample and output 1 over the reference. For a reference row, they sum over a and over b.
    blocks = [
        build_upper_block(*a_range),
        build_upper_block(*b_range),
        Block(*a_range, 0, m, row_output=1, column_output=0),
        Block(*b_range, 0, m, row_output=1, column_output=1),
    ]
    row_sums = backend.compute_sums([gram], blocks, row_sums=[KERNEL]).row_sums[0]
    (a_sums, b_sums), *candidate_sums = np.split(row_sums, a_range, axis=1)

    # A partial MMD² omits the mean within the reference. `influences` has, for each sample, the
    # first-order contribution of each row to the difference.
    partial_mmd2s, influences, kernel_scale = [], [b_sums / b_count - a_sums / a_count], 0.0
    for (within, across), n in zip(candidate_sums, (a_count, b_count), strict=True):
        partial_mmd2s.append(compute_unbiased_mmd2(0.0, within.sum() / 2, across.sum(), m, n))
        influences.append(within / (n - 2) - across / m)
        kernel_scale = max(kernel_scale, np.abs(within).mean() / (n - 1), np.abs(across).mean() / m)
    estimate = float(partial_mmd2s[0] - partial_mmd2s[1])
    variances = np.array([4 * values.var(ddof=1) / len(values) for values in influences])
    variance = float(variances.sum())
    reference_sums = row_sums[1, m:]

    if variance < (get_accuracy_bound(use_float32=True) * kernel_scale) ** 2:
        require_float64(gram)
    rounding_error = get_accuracy_bound(use_float32=False) * kernel_scale
    if variance <= (min_variance := max(rounding_error**2, sys.float_info.min)):
        null = StudentNull(float(min_variance), 0.0, min(m, a_count, b_count) - 1)
        return MMDDifference(estimate, null, null, reference_sums)

    # Each sample's variance is approximately proportional to the MMD² that involves it.
    biased_mmd2s = _estimate_biased_mmd2s(backend, gram, row_sums, m, a_count, b_count)
    a_mmd2, b_mmd2 = np.maximum(biased_mmd2s, math.sqrt(variance) / 100)
    variance_ratios = variances / (max(a_mmd2, b_mmd2), a_mmd2, b_mmd2)
    fractions = variance_ratios / variance_ratios.sum()
    _, a_slope, b_slope = fractions * variance_ratios
    # The Welch-Satterthwaite equation.
    degrees_of_freedom = 1 / float((fractions**2 / (m - 1, a_count - 1, b_count - 1)).sum())
    null = StudentNull(variance, max(0.0, float(b_slope - a_slope)), degrees_of_freedom)

    counts = np.array([a_count, b_count])
    row_variance = np.average(variances[1:] * counts, weights=counts - 1)
    pooled_variance = float(variances[0] + (row_variance / counts).sum())
    pooled_null = StudentNull(pooled_variance, 0.0, a_count + b_count - 2)
    return MMDDifference(estimate, null, pooled_null, reference_sums)


def _estimate_biased_mmd2s(
    backend: Backend, gram: GramOperator, row_sums: FloatArray, m: int, a_count: int, b_count: int
) -> list[float]:
    """Returns the biased MMD² of a, and of b, to at most max(a_count, b_count) reference rows."""
    subset_size = min(m, max(a_count, b_count))
    # Evenly spaced ranks of the row sums, so that the subset is independent of the row order.
    sorted_indices = np.argsort(row_sums[:, :m].sum(axis=0))
    subset = sorted_indices[(2 * np.arange(subset_size) + 1) * m // (2 * subset_size)]
    within_reference = backend.compute_sums(
        [gram.select_rows(subset)], [build_upper_block(0, subset_size)], totals=[KERNEL]
    ).totals.item()
    diagonal, estimates = backend.evaluate_diagonal(gram), []
    for output, (start, n) in enumerate(((m, a_count), (m + a_count, b_count))):
        candidate = slice(start, start + n)
        within, across = row_sums[0, candidate].sum() / 2, row_sums[output, subset].sum()
        pooled_diagonal = np.concatenate([diagonal[subset], diagonal[candidate]])
        estimates.append(
            compute_biased_mmd2(within_reference, within, across, pooled_diagonal, subset_size, n)
        )
    return estimates
