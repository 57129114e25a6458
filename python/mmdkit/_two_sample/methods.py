"""The table of the methods of `mmd_test`."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.rows import PooledSamples
from .._data.tables import ColumnName
from .._gram.bandwidth import resolve_bandwidths
from .._gram.construction import build_gram_operator
from .._gram.precision import run_with_float64_retry
from .._kernels.base import Kernel
from .._messages import Message
from .._resampling import spectral
from .._resampling.options import Method, TestOptions
from .._resampling.pvalues import MIN_PVALUE, NullSamples, TestDecision
from .algorithm_selection import compute_permutation_nulls
from .dependence import widen_if_dependent, widen_nystrom_if_dependent
from .feature_space import (
    compute_linear_kernel_null,
    compute_nystrom_null,
    supports_linear_features,
)
lazy from .adaptive import compute_adaptive_null
lazy from .asymptotic import compute_linear_decision, compute_spectral_null
lazy from .concentration import compute_bounded_estimate
lazy from .learned import run_learned_test

type MMDMethod = Literal[
    "auto",
    "permutation",
    "binned",
    "fuse",
    "aggregate",
    "learned",
    "spectral",
    "linear",
    "mcdiarmid",
    "bernstein",
    "nystrom",
]

MAX_NYSTROM_RANK = 4096
MAX_ADAPTIVE_RESAMPLE_COUNT = 1_000_000  # each kernel of the grid stores its own draws


class MethodResult(NamedTuple):
    decision: TestDecision
    kernel: Kernel  # with its bandwidths set
    sizes: tuple[int, int] | None = None  # if rows were held out
    evidence_columns: tuple[ColumnName, ...] = ()
    effective_sizes: tuple[float, ...] = ()
    unmatched_fraction: float | None = None


type Implementation = Callable[
    [Backend, PooledSamples, Kernel, MMDMethod, TestOptions], MethodResult
]


def _run_permutation_test(
    backend: Backend, samples: PooledSamples, kernel: Kernel, name: MMDMethod, options: TestOptions
) -> MethodResult:
    samples, allow_bins = _sort_by_size(samples), name != "permutation"
    gram, kernel = _build_operator(backend, samples, kernel)
    if supports_linear_features(backend, gram) and not options.uses_blocks:
        samples = samples._replace(rows=gram.rows)
        null, algorithm = compute_linear_kernel_null(backend, samples, allow_bins, options)
    else:
        nulls, algorithm = compute_permutation_nulls(backend, gram, samples.m, allow_bins, options)
        (null,) = nulls.samples
    null = widen_if_dependent(backend, gram, kernel, null, options)
    name = algorithm if name == "auto" else name
    return MethodResult(_make_permutation_decision(null, samples, name, options), kernel)


def _run_adaptive_test(
    backend: Backend, samples: PooledSamples, kernel: Kernel, name: MMDMethod, options: TestOptions
) -> MethodResult:
    assert name == "fuse" or name == "aggregate"
    null, kernel = compute_adaptive_null(backend, _sort_by_size(samples), name, options)
    return MethodResult(_make_permutation_decision(null, samples, name, options), kernel)


def _run_learned_test(
    backend: Backend, samples: PooledSamples, kernel: Kernel, name: MMDMethod, options: TestOptions
) -> MethodResult:
    decision, kernel, columns = run_learned_test(backend, _sort_by_size(samples), options)
    return MethodResult(decision, kernel, evidence_columns=columns)


def _run_nystrom_test(
    backend: Backend, samples: PooledSamples, kernel: Kernel, name: MMDMethod, options: TestOptions
) -> MethodResult:
    samples = _sort_by_size(samples)
    null, landmarks = compute_nystrom_null(backend, samples, kernel, options)
    null = widen_nystrom_if_dependent(backend, samples.rows, landmarks, null, options)
    return MethodResult(_make_permutation_decision(null, samples, name, options), landmarks.kernel)


def _run_spectral_test(
    backend: Backend, samples: PooledSamples, kernel: Kernel, name: MMDMethod, options: TestOptions
) -> MethodResult:
    samples = _sort_by_size(samples)
    gram, kernel = _build_operator(backend, samples, kernel, power=3)
    null = run_with_float64_retry(
        lambda gram: compute_spectral_null(backend, gram, samples.m, options), gram
    )
    null = widen_if_dependent(backend, gram, kernel, null, options)
    return MethodResult(null.make_decision(options.alpha, name, "approximate"), kernel)


def _run_linear_test(
    backend: Backend, samples: PooledSamples, kernel: Kernel, name: MMDMethod, options: TestOptions
) -> MethodResult:
    samples = _sort_by_size(samples)
    gram, kernel = _build_operator(backend, samples, kernel)
    return MethodResult(compute_linear_decision(backend, gram, samples.m, options), kernel)


def _run_bound_test(
    backend: Backend, samples: PooledSamples, kernel: Kernel, name: MMDMethod, options: TestOptions
) -> MethodResult:
    assert name == "mcdiarmid" or name == "bernstein"
    bound = compute_bounded_estimate(
        backend, samples, kernel, name, METHODS[name].min_rows, options.seed
    )
    pvalue = max(bound.compute_tail(bound.estimate), MIN_PVALUE)
    threshold = bound.compute_radius(options.alpha)
    decision = TestDecision(bound.estimate, pvalue, threshold, None, name, "conservative")
    if threshold > 2 * (bound.kernel.range[1] - bound.kernel.range[0]):
        note = Message(
            'The bound exceeds every value of MMD^2 at this size. Add rows, or use method="auto".'
        )
        decision = decision._replace(threshold=math.inf, notes=(note,))
    return MethodResult(decision, bound.kernel, bound.sizes)


def _make_permutation_decision(
    null: NullSamples, samples: PooledSamples, name: str, options: TestOptions
) -> TestDecision:
    # Swapping two samples of one size gives the same statistic.
    is_symmetric = samples.m == samples.n and samples.m % (options.block_size or 1) == 0
    return null.make_decision(options.alpha, name, options.permutation_level, 1 + is_symmetric)


def _sort_by_size(samples: PooledSamples) -> PooledSamples:
    """Puts the smaller sample first."""
    rows, m, n, _ = samples
    return samples if m <= n else PooledSamples(rows._replace(arrays=rows.arrays[::-1]), n, m)


def _build_operator(
    backend: Backend, samples: PooledSamples, kernel: Kernel, power: int = 2
) -> tuple[GramOperator, Kernel]:
    kernel = resolve_bandwidths(backend, kernel, samples.rows)
    return build_gram_operator(backend, samples.rows, kernel, power=power), kernel


_PERMUTATION: Method[Implementation] = Method(
    _run_permutation_test, {"kernel", "n_resamples", "block_size", "client"}, min_rows=2
)
_ADAPTIVE: Method[Implementation] = Method(
    _run_adaptive_test,
    {"n_resamples", "block_size", "client"},
    min_rows=2,
    max_resample_count=MAX_ADAPTIVE_RESAMPLE_COUNT,
)
METHODS: frozendict[str, Method[Implementation]] = frozendict(
    auto=_PERMUTATION,
    permutation=_PERMUTATION,
    binned=_PERMUTATION,
    fuse=_ADAPTIVE,
    aggregate=_ADAPTIVE,
    learned=Method(
        _run_learned_test,
        {"n_resamples"},
        min_rows=2,
        max_resample_count=MAX_ADAPTIVE_RESAMPLE_COUNT,
    ),
    spectral=Method(
        _run_spectral_test,
        {"kernel", "n_resamples", "rank", "client"},
        min_rows=4,
        max_rank=spectral.MAX_RANK,
    ),
    linear=Method(_run_linear_test, {"kernel"}, min_rows=4, is_linear_time=True),
    mcdiarmid=Method(_run_bound_test, {"kernel", "client"}, min_rows=2),
    bernstein=Method(_run_bound_test, {"kernel", "client"}, min_rows=4),
    nystrom=Method(
        _run_nystrom_test,
        {"kernel", "n_resamples", "rank", "client"},
        min_rows=2,
        max_rank=MAX_NYSTROM_RANK,
        is_linear_time=True,
        reads_segments=True,
    ),
)
