"""The table of the methods of `hsic_test`."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.rows import PairedSamples
from .._resampling import spectral
from .._resampling.options import Method, TestOptions
from .._resampling.pvalues import NullSamples, TestDecision
from .._resampling.serial_dependence import are_both_serially_dependent
from .estimators import HSICTerms, KernelPair, build_paired_operators, compute_hsic_terms
from .permutation import compute_permutation_nulls
lazy from .aggregate import compute_aggregate_null
lazy from .asymptotic import compute_gamma_decision, compute_spectral_null
lazy from .dependence import widen_hsic_null
lazy from .nystrom import compute_nystrom_null

type HSICMethod = Literal["auto", "permutation", "aggregate", "gamma", "spectral", "nystrom"]
type Implementation = Callable[
    [Backend, PairedSamples, KernelPair, HSICMethod, TestOptions], tuple[TestDecision, KernelPair]
]

MAX_NYSTROM_RANK = 128
MAX_AGGREGATE_RESAMPLE_COUNT = 1_000_000  # each pair of kernels stores its own draws


def _run_permutation_test(
    backend: Backend,
    samples: PairedSamples,
    kernels: KernelPair,
    name: HSICMethod,
    options: TestOptions,
) -> tuple[TestDecision, KernelPair]:
    x, y, kernels = build_paired_operators(backend, samples, kernels, power=3)
    ((terms, null),) = compute_permutation_nulls(backend, x, y, options)
    if _is_dependent(backend, x, y, terms, options):
        null = widen_hsic_null(backend, terms, null, options)
    return _make_permutation_decision(null, samples, "permutation", options), kernels


def _run_aggregate_test(
    backend: Backend,
    samples: PairedSamples,
    kernels: KernelPair,
    name: HSICMethod,
    options: TestOptions,
) -> tuple[TestDecision, KernelPair]:
    null, kernels = compute_aggregate_null(backend, samples, kernels, options)
    return _make_permutation_decision(null, samples, name, options), kernels


def _make_permutation_decision(
    null: NullSamples, samples: PairedSamples, name: HSICMethod, options: TestOptions
) -> TestDecision:
    # On four rows, the unbiased HSIC is invariant under the Klein group of permutations.
    symmetry_count = 4 if samples.x.row_count == 4 else 1
    return null.make_decision(options.alpha, name, options.permutation_level, symmetry_count)


def _run_asymptotic_test(
    backend: Backend,
    samples: PairedSamples,
    kernels: KernelPair,
    name: HSICMethod,
    options: TestOptions,
) -> tuple[TestDecision, KernelPair]:
    x, y, kernels = build_paired_operators(backend, samples, kernels, power=3)
    if name == "spectral":  # it takes two passes over half of the matrix
        backend.progress.expect_work(backend.costs.estimate_sums([x, y], x.row_count**2, 7))
    terms = compute_hsic_terms(backend, x, y, "unbiased")
    is_dependent = _is_dependent(backend, x, y, terms, options)
    if terms.is_degenerate:
        null = NullSamples.from_constant(0.0, options.resample_count)
    elif name == "gamma":
        decision = compute_gamma_decision(backend, terms, options.alpha)
        if is_dependent:
            decision = _widen_decision(backend, terms, decision, options)
        return decision, kernels
    else:
        null = compute_spectral_null(backend, terms, options)
    if is_dependent:
        null = widen_hsic_null(backend, terms, null, options)
    return null.make_decision(options.alpha, name, "approximate"), kernels


def _is_dependent(
    backend: Backend, x: GramOperator, y: GramOperator, terms: HSICTerms, options: TestOptions
) -> bool:
    return (
        options.checks_independence
        and not terms.is_degenerate
        and are_both_serially_dependent(backend, x, y)
    )


def _widen_decision(
    backend: Backend, terms: HSICTerms, decision: TestDecision, options: TestOptions
) -> TestDecision:
    """For a method without draws: takes the long-run null's decision if that is the weaker."""
    no_evidence = np.append(terms.hsic, np.full(options.resample_count, -np.inf))
    null = widen_hsic_null(backend, terms, NullSamples(terms.hsic, no_evidence, 0.0), options)
    widened = null.make_decision(options.alpha, decision.method)
    return max(widened, decision, key=lambda decision: decision.pvalue)


def _run_nystrom_test(
    backend: Backend,
    samples: PairedSamples,
    kernels: KernelPair,
    name: HSICMethod,
    options: TestOptions,
) -> tuple[TestDecision, KernelPair]:
    null, kernels = compute_nystrom_null(backend, samples, kernels, options)
    return null.make_decision(options.alpha, name), kernels


_PERMUTATION: Method[Implementation] = Method(
    _run_permutation_test, {"n_resamples", "block_size", "client"}, min_rows=4
)
METHODS: frozendict[str, Method[Implementation]] = frozendict(
    auto=_PERMUTATION,
    permutation=_PERMUTATION,
    aggregate=_PERMUTATION._replace(
        implementation=_run_aggregate_test, max_resample_count=MAX_AGGREGATE_RESAMPLE_COUNT
    ),
    gamma=Method(_run_asymptotic_test, {"client"}, min_rows=6),
    spectral=Method(
        _run_asymptotic_test,
        {"n_resamples", "rank", "client"},
        min_rows=6,
        max_rank=spectral.MAX_RANK,
    ),
    nystrom=Method(
        _run_nystrom_test,
        {"n_resamples", "rank", "client"},
        min_rows=4,
        max_rank=MAX_NYSTROM_RANK,
        is_linear_time=True,
        reads_segments=True,
    ),
)
