"""`hsic` and `hsic_test`: validate the arguments, run a method, and wrap its result."""

import dataclasses

from .._backends.dispatch import create_backend
from .._backends.protocol import Backend
from .._data.identifiers import WEIGHT_TYPES, WeightType
from .._data.options import DEFAULT_RESAMPLE_COUNT, check_choice, check_flag
from .._data.rows import PairedSamples
from .._data.samples import validate_paired_samples, warn_dropped_rows
from .._data.scaling import Scale
from .._kernels.specification import (
    KernelLike,
    accepts_categories,
    resolve_kernel,
    resolve_paired_scaling,
)
from .._messages import Option
from .._resampling.duplicates import (
    Duplicates,
    drop_rows,
    find_paired_duplicates,
    run_without_duplicates,
)
from .._resampling.options import TestOptions, validate_test_options
from .._results import TestResult, warn_if_inconclusive
from .._types import BlockSize, Client, Data, NanPolicy, QuadraticEstimator, Rng
from ..exceptions import OptionError
from .estimators import KernelPair, build_paired_operators, compute_hsic_terms
from .methods import METHODS, HSICMethod
lazy from .._conditional.api import run_conditional_hsic_test
lazy from .._data.study_designs import StudyDesign
lazy from .design import build_weighted_operators, create_design_arguments, validate_designed_pairs
lazy from .design_methods import check_design_options, run_design_method
lazy from .weighted_estimators import compute_weighted_terms


def hsic(
    x: Data,
    y: Data,
    *,
    kernel_x: KernelLike = "gaussian",
    kernel_y: KernelLike = "gaussian",
    estimator: QuadraticEstimator = "unbiased",
    normalize: bool = False,
    weights: Data | None = None,
    weight_type: WeightType = "importance",
    scale: Scale | tuple[Scale, Scale] = "auto",
    nan_policy: NanPolicy = "raise",
    client: Client = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> float:
    """Estimate the Hilbert-Schmidt independence criterion.

    HSIC is the MMD² between the joint distribution of the paired rows and the product of its
    marginals.

    Parameters
    ----------
    x, y : array_like or data frame
        Two variables with the same number of rows. Row i of `x` is paired with row i of `y`.
    kernel_x, kernel_y : Kernel, str or callable, default "gaussian"
        Each variable's kernel. An unset bandwidth is the median distance between its rows.
    estimator : {"unbiased", "biased"}, default "unbiased"
        "unbiased" can be negative; "biased" is tr(KHLH) / n².
    normalize : bool, default False
        Whether to divide by √(HSIC(x, x) HSIC(y, y)). That gives the centered kernel alignment
        and, with energy kernels, the squared distance correlation. It is 0 if a variable is
        constant or, with the unbiased estimator, constant but for one row.
    weights : array_like, optional
        One non-negative weight per pair.
    weight_type : {"importance", "frequency"}, default "importance"
        Frequency weights are integers, and give the result of repeating each pair that often.
        Importance weights describe another population, and only their ratios matter. They do not
        change the column scales or the bandwidths.
    scale : bool or "auto", or a pair of them for x and y, default "auto"
        Whether to standardize each column. With an unset bandwidth, "auto" does so for data frames.
    nan_policy : {"raise", "omit"}, default "raise"
        "omit" drops pairs with missing values, with a `DroppedRowsWarning`.
    client : dask.distributed.Client, optional
        Distributes the work over the client's workers.
    n_threads : int, optional
        By default, all the cores that the process may use.
    progress : bool, optional
        Whether to show a progress bar. By default, after two seconds in an interactive session.

    Returns
    -------
    float
        The estimate of HSIC.

    Raises
    ------
    DataError
        If a variable has missing or infinite values or too few rows, or the lengths differ.
    OptionError
        If an option is invalid.
    KernelError
        If a kernel does not support the data.

    Examples
    --------
    >>> import numpy as np, mmdkit as mk
    >>> x, y = [0, 1, 3, 7, 8, 12], [2, 4, 5, 11, 9, 20]
    >>> round(mk.hsic(x, y, kernel_x="energy", kernel_y="energy", normalize=True), 7)
    0.92
    >>> counts = [2, 1, 1, 3, 1, 1]
    >>> weighted = mk.hsic(x, y, weights=counts, weight_type="frequency")
    >>> bool(np.isclose(weighted, mk.hsic(np.repeat(x, counts), np.repeat(y, counts))))
    True
    """
    check_choice("estimator", estimator, ("unbiased", "biased"))
    check_flag("normalize", normalize)
    kernels = (resolve_kernel(kernel_x, "kernel_x"), resolve_kernel(kernel_y, "kernel_y"))
    kernels, scalings = resolve_paired_scaling(kernels, scale)
    check_choice("weight_type", weight_type, WEIGHT_TYPES)
    min_rows = 4 if estimator == "unbiased" else 2
    with create_backend(n_threads, progress, client, inputs=(x, y)) as backend:
        if weights is None:
            samples = validate_paired_samples(
                backend.wrap_input(x),
                backend.wrap_input(y),
                allow_categories=(accepts_categories(kernels[0]), accepts_categories(kernels[1])),
                min_rows=min_rows,
                nan_policy=nan_policy,
                scalings=scalings,
                context=backend.context,
            )
            warn_dropped_rows(samples.dropped_count)
            x_gram, y_gram, _ = build_paired_operators(backend, samples, kernels, power=2)
            terms = compute_hsic_terms(backend, x_gram, y_gram, estimator, with_norms=normalize)
        else:
            arguments = create_design_arguments(None, None, weights, weight_type)
            samples, design, _ = validate_designed_pairs(
                backend, (x, y), arguments, kernels, scalings, min_rows, nan_policy
            )
            warn_dropped_rows(samples.dropped_count)
            *grams, _ = build_weighted_operators(backend, samples, design, kernels)
            terms = compute_weighted_terms(backend, grams, design, estimator, with_norms=normalize)
    return terms.normalize_hsic() if normalize else terms.hsic


def hsic_test(
    x: Data,
    y: Data,
    *,
    kernel_x: KernelLike = "gaussian",
    kernel_y: KernelLike = "gaussian",
    groups: Data | None = None,
    given: Data | None = None,
    tolerance: float | None = None,
    weights: Data | None = None,
    weight_type: WeightType | None = None,
    method: HSICMethod = "auto",
    n_resamples: int = DEFAULT_RESAMPLE_COUNT,
    alpha: float = 0.05,
    rng: Rng = None,
    block_size: BlockSize = "auto",
    rank: int | None = None,
    scale: Scale | tuple[Scale, Scale] = "auto",
    nan_policy: NanPolicy = "raise",
    client: Client = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> TestResult:
    """Test whether two variables, paired row by row, are independent.

    Parameters
    ----------
    x, y : array_like or data frame
        Two variables with the same number of rows. Row i of `x` is paired with row i of `y`.
    kernel_x, kernel_y : Kernel, str or callable, default "gaussian"
        Each variable's kernel. An unset bandwidth is the median distance between its rows.
    groups : array_like, optional
        Each pair's user or cluster, whose rows may depend on each other in any way. The test
        exchanges y between whole groups of similar size, at exact level.
    given : array_like or data frame, optional
        Tests independence conditional on these columns. Integers, booleans and text are
        categories, within which y is permuted at exact level. A floating-point or date column
        with many values selects a regression test, at approximate level.
    tolerance : float, optional
        For that regression test, the partial correlation that is attributed to regression error
        and not reported as dependence; 0.002 by default.
    weights : array_like, optional
        One non-negative weight per pair.
    weight_type : {"frequency", "importance"}, optional
        Required with `weights`. Frequency weights count independent observations. Importance or
        survey weights select a multiplier bootstrap, at approximate level.
    method : {"auto", "permutation", "aggregate", "gamma", "spectral", "nystrom"}, default "auto"
        "permutation", which "auto" selects, has exact level at any size. "aggregate" combines it
        over five values of each unset bandwidth. "gamma" and "spectral" approximate the null
        distribution of the same unbiased statistic. "nystrom" takes linear time, at exact level,
        with an approximate statistic. With `groups` or `given`, "auto" selects it above 512 pairs.
    n_resamples : int, default 999
        The number of null draws. If there are no more permutations than this, all are used.
    alpha : float, default 0.05
        The test rejects when the p-value is at most this.
    rng : int or numpy.random.Generator, optional
        One seed gives the same bits on any number of threads.
    block_size : int or "auto", default "auto"
        "auto" detects correlation between consecutive rows and widens the null distribution for
        it, and counts duplicated rows once. 1 or None declares the rows independent. A larger
        number permutes blocks of that many consecutive rows.
    rank : int, optional
        The number of landmark rows per variable for "nystrom" (32) and "spectral" (400). With
        `groups`, `given` or importance weights it is a limit, which by default follows the data.
    scale : bool or "auto", or a pair of them for x and y, default "auto"
        Whether to standardize each column. With an unset bandwidth, "auto" does so for data frames,
        and for arrays in which a few columns hold nearly all the variance.
    nan_policy : {"raise", "omit"}, default "raise"
        "omit" drops pairs with missing values, and the result counts them.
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
        If a variable has missing or infinite values or too few rows, or the lengths differ.
    OptionError
        If an option is invalid, `method` does not use it, or the design's parts do not combine.
    KernelError
        If a kernel does not support the data or the method.

    Warns
    -----
    InconclusiveWarning
        If no data of this size could have reached `alpha`.

    Examples
    --------
    >>> import numpy as np, mmdkit as mk
    >>> x = np.random.default_rng(0).uniform(-1, 1, 100)
    >>> mk.hsic_test(x, x**2, rng=0).pvalue
    0.001

    Two variables that depend only through a category:

    >>> z = np.arange(100) % 2
    >>> x, y = z + np.random.default_rng(1).normal(scale=0.5, size=(2, 100))
    >>> mk.hsic_test(x, y, rng=0).reject, mk.hsic_test(x, y, given=z, rng=0).reject
    (True, False)
    """
    kernels = (resolve_kernel(kernel_x, "kernel_x"), resolve_kernel(kernel_y, "kernel_y"))
    options = validate_test_options(
        METHODS, method, n_resamples, alpha, rng, block_size, rank, client=client
    )
    entry, arguments = METHODS[method], None
    if weight_type is not None or any(value is not None for value in (groups, given, weights)):
        arguments = create_design_arguments(groups, given, weights, weight_type)
    design_names = () if arguments is None else arguments.list_names()
    kernels, scalings = resolve_paired_scaling(kernels, scale, is_test=True)
    with create_backend(n_threads, progress, client) as backend:
        design = contexts = None
        if arguments is not None and design_names:
            samples, design, contexts = validate_designed_pairs(
                backend, (x, y), arguments, kernels, scalings, entry.min_rows, nan_policy
            )
            check_design_options(design_names, contexts is not None, method, options)
        else:
            samples = validate_paired_samples(
                x,
                y,
                allow_categories=(accepts_categories(kernels[0]), accepts_categories(kernels[1])),
                min_rows=entry.min_rows,
                nan_policy=nan_policy,
                scalings=scalings,
                keep_lazy=entry.reads_segments,
                seed=options.seed,
                context=backend.context,
            )
        if contexts is not None:
            result = run_conditional_hsic_test(
                backend, samples, contexts, kernels, method, options, tolerance
            )
        elif tolerance is not None:
            raise OptionError(
                t"{Option('tolerance')} applies only to a continuous column in {Option('given')}; "
                t"omit it",
                option="tolerance",
                value=tolerance,
            )
        else:
            result = _run_test(backend, samples, design, kernels, method, options)
    if design_names:
        result = dataclasses.replace(result, design=design_names)
    warn_if_inconclusive(result)
    return result


def _run_test(
    backend: Backend,
    samples: PairedSamples,
    design: StudyDesign | None,
    kernels: KernelPair,
    method: HSICMethod,
    options: TestOptions,
) -> TestResult:
    entry, duplicates = METHODS[method], None
    options.check_block_fits(samples.x.row_count // 2 or 1, "half of the rows")
    if not entry.is_linear_time:
        backend.progress.faster_option = 'method="nystrom"'
    # Copies are legitimate within a group, and in a table of counts.
    if (
        options.checks_independence
        and (design is None or (design.groups is None and design.counts is None))
        and entry.supports_duplicate_check(samples.x, samples.y)
    ):
        duplicates = find_paired_duplicates(backend, samples, kernels)
    return run_without_duplicates(
        duplicates,
        lambda copies: _run_method(backend, samples, design, copies, kernels, method, options),
    )


def _run_method(
    backend: Backend,
    samples: PairedSamples,
    design: StudyDesign | None,
    duplicates: Duplicates | None,
    kernels: KernelPair,
    method: HSICMethod,
    options: TestOptions,
) -> TestResult:
    if duplicates is not None:
        x, y = (drop_rows(rows, duplicates.keep_mask) for rows in (samples.x, samples.y))
        samples = samples._replace(x=x, y=y)
        design = None if design is None else design.select_rows(duplicates.keep_mask)
    row_count, effective_size, unmatched_fraction = samples.x.row_count, None, None
    if design is None:
        implementation = METHODS[method].implementation
        decision, kernels = implementation(backend, samples, kernels, method, options)
    else:
        decision, kernels, row_count, effective_size, unmatched_fraction = run_design_method(
            backend, samples, design, kernels, method, options
        )
    if duplicates is not None:
        decision = decision._replace(notes=(duplicates.create_note(), *decision.notes))
    return TestResult(
        test="hsic",
        alpha=options.alpha,
        kernel=kernels,
        seed=options.seed,
        sizes=(row_count,),
        dropped=(samples.dropped_count,),
        block_size=options.block_size,
        scaled=samples.is_scaled,
        effective_sizes=() if effective_size is None else (float(effective_size),),
        unmatched_fraction=unmatched_fraction,
        **decision._asdict(),
    )
