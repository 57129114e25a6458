"""The two-sample test under a study design: selects the null model, and reports the design."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.rows import PooledSamples
from .._data.study_designs import StudyDesign
from .._gram.bandwidth import resolve_bandwidths, select_median_rows
from .._gram.construction import build_gram_operator
from .._gram.nystrom import choose_landmarks
from .._gram.precision import run_with_float64_retry
from .._kernels.base import Kernel
from .._messages import Message, Option
from .._resampling.matched_sets import assign_bins
from .._resampling.multiplier_null import apply_effective_size
from .._resampling.options import TestOptions
from .._resampling.partitions import TARGET_BIN_COUNT
from .._resampling.pvalues import NullSamples, TestDecision
from .._resampling.streams import Stream, create_rng
from .._resampling.units import UNUSED, Units, build_units, find_shared_codes
from .._types import IndexArray
from ..exceptions import DataError, OptionError
from .adaptive import build_kernel_grid, combine_kernel_nulls, find_central_gaussian
from .algorithm_selection import MAX_TABLE_ENTRIES
from .bin_tables import TableNulls, TableSource
from .clusters import Clusters, compute_multiplier_nulls
from .design_dependence import UnitSeries, widen_design_nulls
from .feature_space import DEFAULT_RANK
from .methods import METHODS, MethodResult, MMDMethod
from .permutation_algorithms import KernelNulls
from .stratified_null import compute_stratified_nulls, compute_term_weights
from .weighted import compute_frequency_nulls, repeat_samples

DESIGN_METHODS = ("auto", "permutation", "binned", "fuse", "aggregate", "nystrom")
# Frequency weights together with another design take a few indices per observation.
MAX_REPEATED_UNITS = 10_000_000


class _Problem(NamedTuple):
    """The arguments that each null model takes."""

    backend: Backend
    samples: PooledSamples
    design: StudyDesign
    method: MMDMethod
    options: TestOptions
    kernels: list[Kernel]  # with their bandwidths set

    def combine_nulls(self, nulls: KernelNulls, size: float) -> tuple[NullSamples, Kernel]:
        if self.method != "fuse" and self.method != "aggregate":
            return nulls.samples[0], self.kernels[0]
        null, best_index = combine_kernel_nulls(nulls, self.method, size)
        return null, self.kernels[best_index]


def check_design_options(design_names: tuple[str, ...], method: str, options: TestOptions) -> None:
    parts = t"the design ({', '.join(design_names)})"
    if method not in DESIGN_METHODS:
        reason = "has a null distribution that assumes independent, unweighted rows"
        if method == "learned":
            reason = "fits its bandwidths on a random half of the rows, which must be exchangeable"
        raise OptionError(
            t"{Option('method', method)} {reason}, so it does not support {parts}; choose among "
            t"{', '.join(map(repr, DESIGN_METHODS))}",
            option="method",
            value=method,
        )
    if options.uses_blocks:
        raise OptionError(
            t"{Option('block_size', options.block_size)} permutes blocks of rows, which would "
            t"break {parts}; omit it, or pass each row's block number in {Option('groups')}",
            option="block_size",
            value=options.block_size,
        )


def check_regression_options(
    design_names: tuple[str, ...], is_continuous: bool, tolerance: float | None
) -> None:
    """Checks what a continuous `given` requires, and what requires one."""
    if tolerance is not None and not is_continuous:
        raise OptionError(
            t"{Option('tolerance')} applies only if {Option('given')} has a continuous column, "
            t"because a categorical one has no regression error; omit it",
            option="tolerance",
            value=tolerance,
        )
    if others := [name for name in design_names if name != "given"]:
        raise OptionError(
            t"{Option('given')} has a continuous column, whose regression assumes independent, "
            t"unweighted rows, so it does not support {' and '.join(others)}; divide that column "
            t"into a few intervals, and pass their numbers",
            option="given",
        )


def run_design_test(
    backend: Backend,
    samples: PooledSamples,
    design: StudyDesign,
    kernel: Kernel,
    method: MMDMethod,
    options: TestOptions,
) -> MethodResult:
    median_rows = select_median_rows(backend, samples.rows, design.counts)
    if method == "fuse" or method == "aggregate":
        kernels = build_kernel_grid(backend, median_rows, method)
    else:
        kernels = [resolve_bandwidths(backend, kernel, median_rows)]
    problem = _Problem(backend, samples, design, method, options, kernels)
    if design.weight_type == "importance":
        return _run_multiplier_test(problem)
    if design.counts is not None and design.groups is None and design.contexts is None:
        return _run_frequency_test(problem, design.counts)
    return _run_stratified_test(problem)


def _run_frequency_test(problem: _Problem, counts: IndexArray) -> MethodResult:
    backend, samples, _, method, options, kernels = problem
    repeated = repeat_samples(samples, counts)
    sizes = repeated.m, repeated.n
    if method == "nystrom":
        result = METHODS[method].implementation(backend, repeated, kernels[0], method, options)
        return result._replace(sizes=sizes, effective_sizes=sizes)
    options = options._replace(with_squares=method == "fuse")
    gram = build_gram_operator(backend, samples.rows, *kernels, power=2)
    nulls, algorithm = compute_frequency_nulls(
        backend, gram, samples.m, counts, method != "permutation", options
    )
    null, kernel = problem.combine_nulls(nulls, min(sizes))
    name = algorithm if method == "auto" else method
    decision = null.make_decision(options.alpha, name, "exact", 1 + (sizes[0] == sizes[1]))
    return MethodResult(decision, kernel, sizes, effective_sizes=sizes)


def _run_multiplier_test(problem: _Problem) -> MethodResult:
    backend, _, design, method, options, _ = problem
    clusters = Clusters.from_design(design)
    effective_sizes = clusters.compute_effective_sizes()
    null, kernel = _compute_null(
        problem,
        lambda source: compute_multiplier_nulls(backend, source, clusters, options),
        lambda: UnitSeries.from_clusters(clusters, design.is_paired),
        min(len(design.is_first), 4 * TARGET_BIN_COUNT),
        max(min(effective_sizes), 2),
    )
    name = method if method in ("fuse", "aggregate", "nystrom") else "multiplier"
    decision = null.make_decision(options.alpha, name, "approximate")
    decision = apply_effective_size(decision, min(effective_sizes))
    return MethodResult(decision, kernel, effective_sizes=effective_sizes)


def _run_stratified_test(problem: _Problem) -> MethodResult:
    backend, _, design, method, options, kernels = problem
    design, original_indices = _repeat_observations(design)
    sizes = int(design.is_first.sum()), int((~design.is_first).sum())
    units = build_units(design)
    bins = assign_bins(units, options.seed)
    is_used = bins.unit_bins != UNUSED
    unit_counts = int((is_used & units.is_first).sum()), int((is_used & ~units.is_first).sum())
    unmatched_fraction, notes = _describe_units(design, units)
    name: str = method
    if method in ("auto", "permutation", "binned"):
        name = "permutation" if len(bins.strata) == len(units.strata) else "binned"
    unit_name = "rows" if design.groups is None else "pairs" if design.is_paired else "groups"

    if (term_weights := compute_term_weights(units, bins)).total > 0:
        null, kernel = _compute_null(
            problem,
            lambda source: compute_stratified_nulls(
                backend,
                source._replace(original_indices=original_indices),
                units,
                bins,
                term_weights,
                options,
            ),
            lambda: UnitSeries.from_units(units, design.is_paired),
            len(bins.strata),
            max(min(unit_counts), 2),
        )
        # Swapping the samples gives the same statistic, and is possible if all strata are balanced.
        symmetry_count = 1 + np.array_equal(*units.count_by_stratum())
        decision = null.make_decision(options.alpha, name, "exact", symmetry_count, unit_name)
    else:
        note = Message(
            f"Each sample needs at least 2 {unit_name} that the other can be compared with."
        )
        decision = TestDecision(0.0, 1.0, math.inf, None, name, "exact", (note,))
        kernel = kernels[0]
    decision = decision._replace(notes=(*notes, *decision.notes))
    return MethodResult(
        decision, kernel, sizes, effective_sizes=unit_counts, unmatched_fraction=unmatched_fraction
    )


def _compute_null(
    problem: _Problem,
    compute_nulls: Callable[[TableSource], TableNulls],
    create_series: Callable[[], UnitSeries],
    bin_count: int,
    size: float,
) -> tuple[NullSamples, Kernel]:
    """Runs `compute_nulls` on the method's kernels, and allows for serial dependence.

    `size` is the effective size of the smaller sample.
    """
    backend, samples, design, method, options, kernels = problem
    landmarks = None
    if method == "nystrom":
        rng, rank = create_rng(options.seed, Stream.LANDMARKS_X), options.rank or DEFAULT_RANK
        landmarks = choose_landmarks(backend, samples.rows, kernels[0], rank, rng)

    def compute_at_precision(gram: GramOperator) -> KernelNulls:
        null_samples, variances = [], []
        for part in gram.split_kernels(max(1, MAX_TABLE_ENTRIES // bin_count**2)) or [gram]:
            nulls = compute_nulls(TableSource(part, landmarks))
            null_samples += nulls.collect_samples(part)
            variances.append(nulls.variances + 1e-24 * nulls.raw_variances)
        # "fuse" divides by the root of these, and so by each kernel's null deviation.
        return KernelNulls(null_samples, np.concatenate(variances) * size**4)

    gram = build_gram_operator(backend, samples.rows, *kernels, power=2)
    # Centering within strata can remove most of the variance that integer products rely on.
    nulls = run_with_float64_retry(compute_at_precision, gram._replace(is_averaged=False))
    if options.checks_independence:
        kernel = kernels[find_central_gaussian(kernels) if len(kernels) > 1 else 0]
        widened = widen_design_nulls(
            backend, samples.rows, design, create_series, kernel, nulls.samples, options.seed
        )
        nulls = nulls._replace(samples=widened)
    return problem.combine_nulls(nulls, size)


def _repeat_observations(design: StudyDesign) -> tuple[StudyDesign, IndexArray | None]:
    """Returns the design with one entry per observation, and the row of each."""
    if (counts := design.counts) is None:
        return design, None
    if counts.sum() > MAX_REPEATED_UNITS:
        raise DataError(
            t"the frequency {Option('weights')} total {counts.sum():,}, but at most "
            t"{MAX_REPEATED_UNITS:,} are supported together with another design; subsample them",
            argument="weights",
        )
    indices = np.arange(len(counts)).repeat(counts)
    repeated = design.select_rows(indices)._replace(weights=None, weight_type=None)
    if design.has_row_pairs:  # each copy of a pair is a pair of its own
        repeated = repeated._replace(groups=np.tile(np.arange(len(indices) // 2), 2))
    return repeated, indices


def _describe_units(design: StudyDesign, units: Units) -> tuple[float | None, list[Message]]:
    """Returns the fraction of the rows whose context is in one sample, and notes on the strata."""
    unmatched_fraction, notes = None, []
    unused_count = int(np.count_nonzero(units.row_units == UNUSED))
    if design.contexts is not None:
        is_matched = find_shared_codes(design.contexts, design.is_first)[design.contexts]
        unmatched_count = len(is_matched) - int(is_matched.sum())
        unmatched_fraction = unmatched_count / len(is_matched)
        unused_count -= unmatched_count
        if unmatched_count:
            notes.append(
                Message(
                    t"{unmatched_count:,} of {len(is_matched):,} rows ({unmatched_fraction:.1%}) "
                    t"have a value of {Option('given')} that occurs in only one sample, and were "
                    t"not compared. Integers are categories; pass a measurement as floats."
                )
            )
    if design.groups is not None and not design.is_paired:
        is_shared = find_shared_codes(design.groups, design.is_first)
        if is_shared.any():
            unused = f"; {unused_count:,} rows had no counterpart" * (unused_count > 0)
            notes.append(
                Message(
                    t"{is_shared.sum():,} of {len(is_shared):,} {Option('groups')} occur in both "
                    t"samples, so their rows were permuted within them{unused}. If each sample is "
                    t"a period of its own, as before and after, pass {Option('paired', True)}. If "
                    t"equal identifiers mean different groups, make them distinct."
                )
            )
    return unmatched_fraction, notes
