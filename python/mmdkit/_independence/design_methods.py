"""Selects the test of `hsic_test` for a study design."""

from typing import NamedTuple

import numpy as np

from .._backends.protocol import Backend
from .._data.rows import PairedSamples
from .._data.study_designs import StudyDesign
from .._messages import Option
from .._resampling.options import TestOptions
from .._resampling.pvalues import TestDecision
from ..exceptions import OptionError, SampleSizeError
from .design import build_weighted_operators
from .estimators import KernelPair
from .methods import METHODS, HSICMethod
lazy from .contingency import build_contingency_table, compute_contingency_null
lazy from .importance import run_importance_test
lazy from .stratified import run_stratified_test

# Up to this total, frequency weights run the plain test on repeated rows, in quadratic time.
MAX_QUADRATIC_TOTAL = 20_000
MAX_REPEATED_ROWS = 10_000_000


class DesignResult(NamedTuple):
    decision: TestDecision
    kernels: KernelPair
    row_count: int  # of the rows in use, counting each as often as its frequency weight says
    effective_size: float
    unmatched_fraction: float | None = None


def check_design_options(
    names: tuple[str, ...], is_continuous: bool, method: HSICMethod, options: TestOptions
) -> None:
    """Raises for an option that contradicts the design, whose parts are `names`."""
    if options.uses_blocks:
        raise OptionError(
            t"{Option('block_size', options.block_size)} permutes blocks of consecutive rows, "
            t"which a study design does not allow; omit it, or pass each row's block in "
            t"{Option('groups')}",
            option="block_size",
            value=options.block_size,
        )
    if is_continuous and len(names) > 1:
        option = "groups" if "groups" in names else "weights"
        raise OptionError(
            t"a continuous column in {Option('given')} selects a regression on independent, "
            t"equally weighted rows; omit {Option(option)}, or bin that column into categories",
            option=option,
        )
    if is_continuous or names == ("frequency weights",):
        return
    if "importance weights" in names:
        supported, reason = ["auto", "nystrom"], "importance weights need the multiplier bootstrap"
    else:
        supported = ["auto", "permutation", "nystrom"]
        reason = "this design permutes y within contexts or between groups"
    if method not in supported:
        raise OptionError(
            t"{Option('method', method)} has no valid null distribution here, because {reason}; "
            t"choose among {', '.join(map(repr, supported))}",
            option="method",
            value=method,
        )


def run_design_method(
    backend: Backend,
    samples: PairedSamples,
    design: StudyDesign,
    kernels: KernelPair,
    method: HSICMethod,
    options: TestOptions,
) -> DesignResult:
    if design.weights is None:
        return _run_within_strata(backend, samples, design, kernels, method, options)
    if design.counts is not None:
        # Counts declare their observations independent, and have no order in time.
        options = options._replace(checks_independence=False)
        return _run_frequency_test(backend, samples, design, kernels, method, options)
    x, y, kernels = build_weighted_operators(backend, samples, design, kernels)
    decision, effective_size = run_importance_test(
        backend, (x, y), design.weights, design.groups, method == "nystrom", options
    )
    return DesignResult(decision, kernels, samples.x.row_count, effective_size)


def _run_within_strata(
    backend: Backend,
    samples: PairedSamples,
    design: StudyDesign,
    kernels: KernelPair,
    method: HSICMethod,
    options: TestOptions,
) -> DesignResult:
    result = run_stratified_test(backend, samples, design, kernels, method, options)
    if design.contexts is None or design.groups is not None:
        return DesignResult(*result)
    return DesignResult(*result, 1 - result.row_count / samples.x.row_count)


def _run_frequency_test(
    backend: Backend,
    samples: PairedSamples,
    design: StudyDesign,
    kernels: KernelPair,
    method: HSICMethod,
    options: TestOptions,
) -> DesignResult:
    counts = design.counts
    assert counts is not None
    total = int(counts.sum())
    is_stratified = design.groups is not None or design.contexts is not None
    if total > MAX_QUADRATIC_TOTAL and method in ("auto", "permutation") and not is_stratified:
        if table := build_contingency_table(backend, samples, counts):
            *grams, kernels = build_weighted_operators(backend, samples, design, kernels)
            null = compute_contingency_null(backend, grams, table, options)
            decision = null.make_decision(options.alpha, "permutation")
            return DesignResult(decision, kernels, total, total)
        # One stratum gives the same exact level in linear time.
        is_stratified = method == "auto" and total > 2 * len(counts)
    if total > MAX_REPEATED_ROWS:
        raise SampleSizeError(
            t"the frequency {Option('weights')} total {total:,}, but this test repeats each row "
            t"and supports {MAX_REPEATED_ROWS:,}; subsample the observations, or pass "
            t"{Option('weight_type', 'importance')} if the weights do not count observations",
            argument="weights",
        )
    x, y = (rows._replace(arrays=(rows.arrays[0].repeat(counts, axis=0),)) for rows in samples[:2])
    samples = PairedSamples(x, y)
    if is_stratified:
        design = design.select_rows(np.arange(len(counts)).repeat(counts))
        return _run_within_strata(backend, samples, design, kernels, method, options)
    decision, kernels = METHODS[method].implementation(backend, samples, kernels, method, options)
    return DesignResult(decision, kernels, total, total)
