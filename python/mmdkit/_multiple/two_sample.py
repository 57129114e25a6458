"""`run_mmd_tests`: small problems share one call of the backend, and others run one at a time."""

import numpy as np

from .._backends.dispatch import create_backend
from .._backends.protocol import Backend, BatchedTests
from .._data.options import DEFAULT_RESAMPLE_COUNT
from .._data.rows import PooledSamples
from .._data.scaling import Scale
from .._gram.bandwidth import MAX_MEDIAN_ROWS, resolve_bandwidths
from .._gram.construction import build_gram_operator
from .._kernels.base import Kernel
from .._kernels.callable import CallableKernel
from .._kernels.specification import (
    KernelLike,
    accepts_categories,
    compile_kernel,
    fill_bandwidths,
    has_unset_bandwidth,
    resolve_kernel,
    resolve_scaling,
)
from .._kernels.terms import KernelTerms, Metric
from .._resampling.corrections import Correction
from .._resampling.duplicates import find_sample_duplicates
from .._resampling.options import TestOptions, validate_test_options
from .._resampling.permutations import count_assignments
from .._resampling.serial_dependence import is_serially_dependent
from .._two_sample.api import run_validated_test
from .._two_sample.methods import METHODS
from .._types import BlockSize, FloatArray, IndexArray, NanPolicy, Rng
from .pairs import Pairs, validate_pairs
from .results import MultipleTestResult, build_result
from .stages import (
    MIN_CHECKED_PVALUE,
    TestRecords,
    check_stage_options,
    generate_seeds,
    get_checked_pvalue,
    run_stages,
)

# A stage before the first, in which most null problems end. Its limit is this multiple of alpha, or
# of 0.05 if that is more.
PILOT_DRAW_COUNT, PILOT_LIMIT_FACTOR = 99, 2.4
# Problems whose serial score from the whole Gram matrix is above this get the check of `mmd_test`.
MAX_SERIAL_SCORE = 2.2


def run_mmd_tests(
    pairs: Pairs,
    *,
    correction: Correction = "fdr",
    kernel: KernelLike = "gaussian",
    n_resamples: int = DEFAULT_RESAMPLE_COUNT,
    alpha: float = 0.05,
    rng: Rng = None,
    block_size: BlockSize = "auto",
    scale: Scale = "auto",
    nan_policy: NanPolicy = "raise",
    n_threads: int | None = None,
    progress: bool | None = None,
) -> MultipleTestResult:
    """Run the test of `mmd_test` on many pairs of samples, and correct for their number.

    Parameters
    ----------
    pairs : sequence or mapping of (x, y)
        Each pair is two arrays or data frames with the same columns. Pairs may differ in their
        columns and sizes. The keys of a mapping name the tests.
    correction : {"fdr", "fwer"} or None, default "fdr"
        "fdr" controls the false discovery rate (Benjamini-Hochberg), and "fwer" the probability of
        any false rejection (Holm).
    kernel : Kernel, str or callable, default "gaussian"
        An unset bandwidth is the median distance between each pair's own pooled rows.
    n_resamples : int, default 999
        The draws for a test with a small p-value, at least 99. One with a large p-value stops
        sooner, and draws continue until the corrected decision no longer depends on their number.
    alpha : float, default 0.05
        A test rejects when its adjusted p-value is at most this.
    rng : int or numpy.random.Generator, optional
        One seed gives the same bits on any number of threads.
    block_size : int or "auto", default "auto"
        As in `mmd_test`. "auto" checks the pairs that could be rejected for serial correlation and
        duplicated rows.
    scale : bool or "auto", default "auto"
        As in `mmd_test`, for each pair.
    nan_policy : {"raise", "omit"}, default "raise"
        "omit" drops rows with missing values, and the result counts them.
    n_threads : int, optional
        By default, all the cores that the process may use.
    progress : bool, optional
        Whether to show a progress bar. By default, after two seconds in an interactive session.

    Returns
    -------
    MultipleTestResult
        Each pair's unbiased MMD², p-value, adjusted p-value and decision.

    Raises
    ------
    DataError
        If `pairs` is empty, an item is not a pair, or `mmd_test` would refuse its samples.
    OptionError
        If an option is invalid.
    KernelError
        If the kernel does not support the data.

    Warns
    -----
    InconclusiveWarning
        If no data of some pair's size could have been rejected.

    Examples
    --------
    >>> import numpy as np, mmdkit as mk
    >>> x, y, z = np.random.default_rng(0).normal(size=(3, 50, 2))
    >>> mk.run_mmd_tests({"same": (x, y), "shifted": (x, z + 1)}, rng=0).rejected_names
    ('shifted',)
    """
    check_stage_options(n_resamples, correction)
    options = validate_test_options(METHODS, "auto", n_resamples, alpha, rng, block_size, None)
    kernel, scaling = resolve_scaling(resolve_kernel(kernel), scale, is_test=True)
    with create_backend(n_threads, progress) as backend:
        problems = validate_pairs(
            pairs, accepts_categories(kernel), nan_policy, scaling, backend.context
        )
        runner = _StageRunner(backend, list(problems.values()), kernel, options)
        pvalues = run_stages(runner.run_stage, len(problems), options, correction)
    return build_result("mmd", tuple(problems), pvalues, runner.records, options, correction)


def _compile_batched_kernel(kernel: Kernel) -> KernelTerms | None:
    """Returns the terms for a median of 1, if the kernel is one function of a distance."""
    if isinstance(kernel, CallableKernel):
        return None
    # Only the terms of inner products depend on the columns.
    terms = compile_kernel(fill_bandwidths(kernel, lambda _: 1.0), 1, 1.0).terms
    metrics = [factor.metric for term in terms for factor in term.factors]
    return terms if len(metrics) == 1 and metrics[0] is not Metric.DOT else None


class _StageRunner:
    """Runs each test in the batch, until it proves to need the path of `mmd_test`."""

    def __init__(
        self, backend: Backend, problems: list[PooledSamples], kernel: Kernel, options: TestOptions
    ) -> None:
        self._backend, self._problems = backend, problems
        self._kernel, self._options = kernel, options
        # A single test at a lower alpha would be inconclusive for too few draws in early stages.
        self._alpha = max(options.alpha, MIN_CHECKED_PVALUE)
        self._terms = None if options.uses_blocks else _compile_batched_kernel(kernel)
        m, n = np.array([(problem.m, problem.n) for problem in problems]).T
        self._is_batched = m + n <= MAX_MEDIAN_ROWS
        self._assignment_counts = np.array(
            [count_assignments(problem.m + problem.n, problem.m) for problem in problems], float
        )
        self._is_checked = np.zeros(len(problems), dtype=bool)
        self._serial_scores = np.zeros(len(problems))
        self.records = TestRecords(
            np.zeros(len(problems)),
            (1 + (m == n)) / self._assignment_counts,  # swapping equal samples changes nothing
            np.array([sum(problem.dropped_counts) for problem in problems]),
            {},
        )

    def run_stage(self, indices: IndexArray, draw_count: int) -> FloatArray:
        pvalues, pending = np.ones(len(self._problems)), indices
        limit = PILOT_LIMIT_FACTOR * self._alpha
        if draw_count == self._options.resample_count and limit * draw_count > PILOT_DRAW_COUNT:
            self._run_batch(pending, PILOT_DRAW_COUNT, pvalues)
            pending = pending[pvalues[pending] <= limit]
            pvalues[pending] = min(limit, 1.0)
        # A single test enumerates the assignments if they are so few.
        self._is_batched[pending] &= self._assignment_counts[pending] > self._options.resample_count
        self._run_batch(pending, draw_count, pvalues)

        candidates = indices[pvalues[indices] <= get_checked_pvalue(self._options)]
        for index in candidates[(self._is_batched & ~self._is_checked)[candidates]].tolist():
            self._is_batched[index] = self._is_exchangeable(index)
        self._is_checked[candidates] = True
        seeds = generate_seeds(self._options, draw_count, len(self._problems))
        for index in indices[~self._is_batched[indices]].tolist():
            pvalues[index] = self._run_single_test(index, draw_count, int(seeds[index]))
        return np.maximum(pvalues, self.records.min_pvalues)[indices]

    def _run_batch(self, indices: IndexArray, draw_count: int, pvalues: FloatArray) -> None:
        """Lowers `pvalues` to those of the draws, and removes what it cannot run from the batch."""
        indices = indices[self._is_batched[indices]]
        tests: BatchedTests | None = None
        if self._terms is not None and len(indices):
            tests = self._backend.run_batched_tests(
                [self._problems[index].rows for index in indices.tolist()],
                generate_seeds(self._options, draw_count, len(self._problems))[indices],
                self._terms,
                has_unset_bandwidth(self._kernel),
                draw_count,
            )
        if tests is None:
            self._is_batched[indices] = False
            return
        self._is_batched[indices] = is_valid = np.isfinite(tests.statistics)
        self.records.statistics[indices] = tests.statistics
        self._serial_scores[indices] = tests.serial_scores
        counts, indices = tests.exceedance_counts[is_valid], indices[is_valid]
        pvalues[indices] = np.minimum(pvalues[indices], (counts + 1) / (draw_count + 1))

    def _is_exchangeable(self, index: int) -> bool:
        backend, rows = self._backend, self._problems[index].rows
        if find_sample_duplicates(backend, rows, self._kernel) is not None:
            return False
        if self._serial_scores[index] <= MAX_SERIAL_SCORE:
            return True
        kernel = resolve_bandwidths(backend, self._kernel, rows)
        return not is_serially_dependent(backend, build_gram_operator(backend, rows, kernel))

    def _run_single_test(self, index: int, draw_count: int, seed: int) -> float:
        options = self._options._replace(resample_count=draw_count, seed=seed, alpha=self._alpha)
        result = run_validated_test(
            self._backend, self._problems[index], self._kernel, "auto", options
        )
        self.records.statistics[index] = result.statistic
        if result.inconclusive:
            self.records.min_pvalues[index] = result.pvalue
        if result.notes:
            self.records.notes[index] = result.notes
        return result.pvalue
