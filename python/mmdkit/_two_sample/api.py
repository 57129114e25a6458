"""`mmd2` and `mmd_test`: validate the arguments, run a method, and wrap its result."""

from dataclasses import replace

from .._backends.dispatch import create_backend
from .._backends.protocol import Backend
from .._data.identifiers import WEIGHT_TYPES, WeightType
from .._data.options import DEFAULT_RESAMPLE_COUNT, check_choice
from .._data.row_sets import RowSetOptions
from .._data.rows import PooledSamples
from .._data.samples import validate_two_samples, warn_dropped_rows
from .._data.scaling import Scale
from .._data.study_designs import DesignArguments, PerSample, StudyDesign, validate_designed_samples
from .._gram.bandwidth import resolve_bandwidths
from .._gram.construction import build_gram_operator
from .._kernels.base import Kernel
from .._kernels.families import Linear
from .._kernels.specification import (
    NAMED_KERNELS,
    KernelLike,
    accepts_categories,
    resolve_kernel,
    resolve_scaling,
)
from .._messages import Option
from .._resampling.duplicates import (
    Duplicates,
    drop_rows,
    find_sample_duplicates,
    run_without_duplicates,
)
from .._resampling.options import TestOptions, validate_test_options
from .._results import TestResult, warn_if_inconclusive
from .._types import BlockSize, Client, Data, MMDEstimator, NanPolicy, Rng
from ..exceptions import OptionError
from .estimators import compute_linear_terms, estimate_quadratic_mmd2
from .feature_space import estimate_linear_kernel_mmd2
from .methods import METHODS, MMDMethod
lazy from .._conditional.api import run_conditional_mmd_test
lazy from .design_dependence import find_design_duplicates
lazy from .design_methods import check_design_options, check_regression_options, run_design_test
lazy from .weighted import estimate_weighted_mmd2


def mmd2(
    x: Data,
    y: Data,
    *,
    kernel: KernelLike = "gaussian",
    estimator: MMDEstimator = "unbiased",
    weights: PerSample | None = None,
    weight_type: WeightType = "importance",
    scale: Scale = "auto",
    nan_policy: NanPolicy = "raise",
    client: Client = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> float:
    """Estimate the squared maximum mean discrepancy, E k(x, x') + E k(y, y') - 2 E k(x, y).

    Parameters
    ----------
    x, y : array_like or data frame
        Samples with the same columns. Rows are observations, and their counts may differ.
    kernel : Kernel, str or callable, default "gaussian"
        A kernel, its lower-case name, or a function (a, b) -> matrix. An unset bandwidth is the
        median distance between the pooled rows.
    estimator : {"unbiased", "biased", "linear"}, default "unbiased"
        "unbiased" excludes each row's kernel with itself, and can be negative. "biased" is the
        squared distance between the empirical mean embeddings. "linear" is unbiased, has a higher
        variance, and takes linear time.
    weights : tuple of two array_like, optional
        A non-negative weight for each row of `x` and of `y`. Either may be None.
    weight_type : {"importance", "frequency"}, default "importance"
        Importance weights matter only up to a factor in each sample. Frequency weights are counts,
        and give the result of repeating the rows, including the bandwidth and the column scales.
    scale : bool or "auto", default "auto"
        Whether to standardize each column. With an unset bandwidth, "auto" does so for data frames.
    nan_policy : {"raise", "omit"}, default "raise"
        "omit" drops rows with missing values, with a `DroppedRowsWarning`.
    client : dask.distributed.Client, optional
        Distributes the work over the client's workers.
    n_threads : int, optional
        By default, all the cores that the process may use.
    progress : bool, optional
        Whether to show a progress bar. By default, after two seconds in an interactive session.

    Returns
    -------
    float
        The estimate of MMD².

    Raises
    ------
    DataError
        If a sample has missing or infinite values or too few rows, or the columns differ.
    OptionError
        If an option is invalid.
    KernelError
        If the kernel does not support the data.

    Examples
    --------
    >>> import mmdkit as mk
    >>> round(mk.mmd2([0, 1, 3, 7], [2, 4, 5, 11]), 7)
    -0.1004818
    """
    check_choice("estimator", estimator, ("unbiased", "biased", "linear"))
    for name, value in (("client", client), ("weights", weights)):
        if estimator == "linear" and value is not None:
            raise OptionError(
                t"estimator='linear' does not use {Option(name)}; omit it", option=name, value=value
            )
    check_choice("weight_type", weight_type, WEIGHT_TYPES)
    min_rows = 1 if estimator == "biased" else 2
    kernel, scaling = resolve_scaling(resolve_kernel(kernel), scale)
    with create_backend(n_threads, progress, client, inputs=(x, y)) as backend:
        if weights is not None and estimator != "linear":
            arguments = DesignArguments(weights=weights, weight_type=weight_type).validate()
            row_options = RowSetOptions(accepts_categories(kernel), scaling, None, backend.context)
            samples, design, *_ = validate_designed_samples(
                x, y, arguments, row_options, min_rows, nan_policy
            )
            warn_dropped_rows(sum(samples.dropped_counts))
            return estimate_weighted_mmd2(backend, samples, kernel, design, estimator)
        rows, m, _, dropped_counts = validate_two_samples(
            backend.wrap_input(x),
            backend.wrap_input(y),
            allow_categories=accepts_categories(kernel),
            min_rows=min_rows,
            nan_policy=nan_policy,
            scaling=scaling,
            context=backend.context,
        )
        warn_dropped_rows(sum(dropped_counts))
        kernel = resolve_bandwidths(backend, kernel, rows)
        # Linear-time sums are in float64, and testing for float32 would double their time.
        is_quadratic = estimator != "linear" and type(kernel) is not Linear
        gram = build_gram_operator(backend, rows, kernel, allow_float32=is_quadratic)
        if estimator == "linear":
            return float(compute_linear_terms(backend, gram, m, seed=0).mean())
        if gram.is_linear:
            return estimate_linear_kernel_mmd2(backend, gram.rows, m, estimator)
        backend.progress.faster_option = 'estimator="linear"'
        return estimate_quadratic_mmd2(backend, gram, m, estimator)


def mmd_test(
    x: Data,
    y: Data,
    *,
    kernel: KernelLike = "gaussian",
    method: MMDMethod = "auto",
    groups: PerSample | None = None,
    paired: bool = False,
    given: PerSample | None = None,
    tolerance: float | None = None,
    weights: PerSample | None = None,
    weight_type: WeightType | None = None,
    n_resamples: int = DEFAULT_RESAMPLE_COUNT,
    alpha: float = 0.05,
    rng: Rng = None,
    block_size: BlockSize = "auto",
    rank: int | None = None,
    scale: Scale = "auto",
    nan_policy: NanPolicy = "raise",
    client: Client = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> TestResult:
    """Test whether two samples come from one distribution.

    Parameters
    ----------
    x, y : array_like or data frame
        Samples with the same columns. Rows are observations, and their counts may differ.
    kernel : Kernel, str or callable, default "gaussian"
        A kernel, its lower-case name, or a function (a, b) -> matrix. An unset bandwidth is the
        median distance between the pooled rows.
    method : str, default "auto"
        "auto" reports the unbiased MMD² at exact level, by the cheaper of "permutation", which
        permutes rows, and "binned", which permutes random bins of rows. "fuse" and "aggregate"
        combine a grid of kernels, at exact level. "learned" adds a kernel with one learned
        bandwidth per column and a test of each column, at exact level, for differences in few of
        many columns. "nystrom" takes linear time, at exact level, with an approximate statistic.
        "spectral" and "linear" have approximate level. "mcdiarmid" and "bernstein" are
        distribution-free bounds, and conservative.
    groups : tuple of two array_like, optional
        An identifier, such as a user's, for each row of `x` and of `y`. A group in one sample is
        exchanged whole, and counts once whatever its size. The rows of a group in both samples are
        permuted within it.
    paired : bool, default False
        Whether row i of `x` is paired with row i of `y`. With `groups`, each group's rows in `x`
        are paired, as a whole, with its rows in `y`.
    given : tuple of two array_like or data frames, optional
        A context for each row of `x` and of `y`. The test then compares the distributions within
        each context, and ignores a change in the contexts' frequencies. The level is exact for
        categories, which include integers, and approximate if a column of floats or dates has more
        than 10 values and fewer than 20 rows per value.
    tolerance : float, optional
        With such a column in `given`, the partial correlation that is attributed to regression
        error and not reported as a difference; 0.002 by default.
    weights : tuple of two array_like, optional
        A non-negative weight for each row of `x` and of `y`. Either may be None.
    weight_type : {"frequency", "importance"}, optional
        Required with `weights`. A frequency counts independent observations, and gives the test of
        the repeated rows. Importance or survey weights have approximate level, and must not have
        been fitted to the tested columns.
    n_resamples : int, default 999
        The number of null draws. If there are no more assignments than this, all are used.
    alpha : float, default 0.05
        The test rejects when the p-value is at most this.
    rng : int or numpy.random.Generator, optional
        One seed gives the same bits on any number of threads.
    block_size : int or "auto", default "auto"
        "auto" detects correlation between consecutive rows and widens the null distribution for
        it, and counts duplicated rows once. 1 or None declares the rows independent. A larger
        number permutes blocks of that many consecutive rows, and excludes a study design.
    rank : int, optional
        The number of landmark rows for "nystrom" (256) and "spectral" (400).
    scale : bool or "auto", default "auto"
        Whether to standardize each column. With an unset bandwidth, "auto" does so for data frames,
        and for arrays in which a few columns hold nearly all the variance.
    nan_policy : {"raise", "omit"}, default "raise"
        "omit" drops rows with a missing value, identifier, context or weight, and the rest of their
        pairs. The result counts them.
    client : dask.distributed.Client, optional
        Distributes the work over the client's workers.
    n_threads : int, optional
        By default, all the cores that the process may use.
    progress : bool, optional
        Whether to show a progress bar. By default, after two seconds in an interactive session.

    Returns
    -------
    TestResult
        The statistic, the p-value, the decision, and the settings that were used.

    Raises
    ------
    DataError
        If a sample has missing or infinite values or too few rows, or the columns differ.
    OptionError
        If an option is invalid, `method` does not use it, or two parts of the design conflict.
    KernelError
        If the kernel does not support the data or the method.

    Warns
    -----
    InconclusiveWarning
        If no data of this size could have reached `alpha`.

    Examples
    --------
    >>> import mmdkit as mk
    >>> mk.mmd_test([0, 1, 2, 3], [10, 11, 12, 13]).reject
    True
    >>> import numpy as np
    >>> before = np.random.default_rng(0).normal(size=50)
    >>> after = before + 0.1
    >>> mk.mmd_test(before, after).reject, mk.mmd_test(before, after, paired=True).reject
    (False, True)
    """
    kernel = resolve_kernel(kernel)
    options = validate_test_options(
        METHODS,
        method,
        n_resamples,
        alpha,
        rng,
        block_size,
        rank,
        kernel=None if kernel == NAMED_KERNELS["gaussian"] else kernel,
        client=client,
    )
    arguments = DesignArguments(groups, paired, given, weights, weight_type).validate()
    if design_names := arguments.list_names():
        check_design_options(design_names, method, options)
    entry, contexts, design = METHODS[method], None, None
    kernel, scaling = resolve_scaling(kernel, scale, is_test=True)
    with create_backend(n_threads, progress, client, inputs=(x, y)) as backend:
        if design_names:
            row_options = RowSetOptions(accepts_categories(kernel), scaling, None, backend.context)
            samples, design, _, contexts = validate_designed_samples(
                x, y, arguments, row_options, entry.min_rows, nan_policy
            )
        else:
            samples = validate_two_samples(
                backend.wrap_input(x),
                backend.wrap_input(y),
                allow_categories=accepts_categories(kernel),
                min_rows=entry.min_rows,
                nan_policy=nan_policy,
                scaling=scaling,
                keep_lazy=entry.reads_segments,
                seed=options.seed,
                context=backend.context,
            )
        if contexts is not None or tolerance is not None:
            check_regression_options(design_names, contexts is not None, tolerance)
        if contexts is None:
            result = run_validated_test(backend, samples, kernel, method, options, design)
        else:
            result = run_conditional_mmd_test(
                backend, samples, contexts, kernel, method, options, tolerance
            )
    warn_if_inconclusive(result)
    return replace(result, design=design_names) if design_names else result


def run_validated_test(
    backend: Backend,
    samples: PooledSamples,
    kernel: Kernel,
    method: MMDMethod,
    options: TestOptions,
    design: StudyDesign | None = None,
) -> TestResult:
    """`mmd_test` after the validation of its arguments, and without its warning."""
    entry, duplicates = METHODS[method], None
    options.check_block_fits(min(samples.m, samples.n), "the rows of the smaller sample")
    if not entry.is_linear_time:
        backend.progress.faster_option = 'method="nystrom"'
    if design is not None and design.weight_type == "frequency":
        options = options._replace(checks_independence=False)  # they count independent observations
    if options.checks_independence and entry.supports_duplicate_check(samples.rows):
        if design is None:
            duplicates = find_sample_duplicates(backend, samples.rows, kernel)
        else:
            duplicates = find_design_duplicates(backend, samples.rows, design, kernel)
    return run_without_duplicates(
        duplicates,
        lambda copies: _run_method(backend, samples, design, copies, kernel, method, options),
    )


def _run_method(
    backend: Backend,
    samples: PooledSamples,
    design: StudyDesign | None,
    duplicates: Duplicates | None,
    kernel: Kernel,
    method: MMDMethod,
    options: TestOptions,
) -> TestResult:
    if duplicates is not None:
        rows = drop_rows(samples.rows, duplicates.keep_mask)
        samples = samples._replace(rows=rows, m=len(rows.arrays[0]), n=len(rows.arrays[1]))
        design = design and design.select_rows(duplicates.keep_mask)
    if design is None:
        result = METHODS[method].implementation(backend, samples, kernel, method, options)
    else:
        result = run_design_test(backend, samples, design, kernel, method, options)
    decision = result.decision
    if duplicates is not None:
        decision = decision._replace(notes=(duplicates.create_note(), *decision.notes))
    return TestResult(
        test="mmd",
        alpha=options.alpha,
        kernel=result.kernel,
        seed=options.seed,
        sizes=result.sizes or (samples.m, samples.n),
        dropped=samples.dropped_counts,
        block_size=options.block_size,
        scaled=samples.rows.is_scaled,
        effective_sizes=result.effective_sizes,
        unmatched_fraction=result.unmatched_fraction,
        evidence_columns=result.evidence_columns,
        **decision._asdict(),
    )
