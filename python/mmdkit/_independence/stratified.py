"""The exact test that permutes y within strata: contexts, or groups of similar size."""

from typing import NamedTuple

import numpy as np

from .._backends.protocol import Backend
from .._data.identifiers import combine_codes
from .._data.rows import PairedSamples, RowSet
from .._data.study_designs import StudyDesign
from .._kernels.base import Kernel
from .._kernels.specification import has_unset_bandwidth
from .._messages import Message, Option
from .._resampling.cosine_transform import compute_time_edges, project_table
from .._resampling.duplicates import hash_rows
from .._resampling.options import TestOptions
from .._resampling.pvalues import NullSamples, TestDecision
from .._resampling.streams import Stream, create_rng
from .._types import BoolArray, FloatArray, IndexArray
from ..exceptions import DataError, OptionError
from .estimators import KernelPair, build_paired_operators
from .methods import HSICMethod
from .strata import Coefficients, Strata, build_context_strata, build_group_strata, subtract_medians
from .stratified_checks import (
    CenteredKernels,
    estimate_group_correlation,
    find_dependent_order,
    has_sorted_column,
)
from .stratified_features import StratifiedFeatures
from .stratified_matrices import StratifiedMatrices
lazy from .dependence import widen_from_products

# Stored matrices take quadratic time for each draw.
MAX_AUTO_STORED_ROWS, MAX_STORED_ROWS = 512, 3072
# A column is a measurement, not a score or a flag, if this many rows have this many values.
SCREENED_ROW_COUNT, MIN_MEASUREMENT_VALUES = 256, 16
MIN_INDEX_CHECK_ROWS, MAX_INDEX_CHECK_ROWS = 10, 4096


class StratifiedResult(NamedTuple):
    decision: TestDecision
    kernels: KernelPair
    row_count: int  # of the rows that the strata hold
    unit_count: int


def run_stratified_test(
    backend: Backend,
    samples: PairedSamples,
    design: StudyDesign,
    kernels: KernelPair,
    method: HSICMethod,
    options: TestOptions,
) -> StratifiedResult:
    """Rows must already be repeated for frequency weights. With no contexts, there is one."""
    strata = _build_strata(backend, samples, design, options.seed)
    row_count, has_groups = len(strata.row_indices), design.groups is not None
    notes = _describe_unused_rows(samples.x.row_count, row_count, has_groups)
    if method == "auto":
        method = "permutation" if row_count <= MAX_AUTO_STORED_ROWS else "nystrom"
    if not row_count:
        decision = TestDecision(0.0, 1.0, np.inf, None, method, "exact", notes)
        return StratifiedResult(decision, kernels, 0, 0)

    x, y = (
        _gather_variable(backend, rows, kernel, strata, design, create_rng(options.seed, stream))
        for rows, kernel, stream in zip(
            samples[:2], kernels, (Stream.HOLD_OUT_X, Stream.HOLD_OUT_Y), strict=True
        )
    )
    *grams, kernels = build_paired_operators(backend, PairedSamples(x, y), kernels, power=2)
    centered: CenteredKernels
    if method == "nystrom":
        centered = StratifiedFeatures.from_operators(backend, grams, strata, options)
    elif row_count <= MAX_STORED_ROWS:
        centered = StratifiedMatrices.from_operators(backend, grams, strata)
    else:
        raise OptionError(
            t"with this design, {Option('method', method)} stores both Gram matrices and supports "
            t"{MAX_STORED_ROWS:,} rows, got {row_count:,}; {Option('method', 'nystrom')} has the "
            t"same exact level",
            option="method",
            value=method,
        )
    if has_groups:
        correlation = estimate_group_correlation(centered, options.seed)
        coefficients = Coefficients.from_correlation(strata, correlation)
    else:
        coefficients = Coefficients.from_pools(strata, centered.choose_pools())
    null = centered.compute_null(backend, coefficients, options)
    if options.checks_independence:
        values = x.arrays[0], y.arrays[0]
        null = _widen_dependent_null(backend, centered, coefficients, values, null, options)
    # Exchanging the two units of every class only negates the feature products.
    symmetry_count = 2 if strata.sizes.max() == 2 else 1
    decision = null.make_decision(options.alpha, method, "exact", symmetry_count)
    decision = decision._replace(notes=(*notes, *decision.notes))
    return StratifiedResult(decision, kernels, row_count, int(strata.class_sizes.sum()))


def _build_strata(
    backend: Backend, samples: PairedSamples, design: StudyDesign, seed: int
) -> Strata:
    row_count, groups = samples.x.row_count, design.groups
    contexts = np.zeros(row_count, dtype=np.int64) if design.contexts is None else design.contexts
    if groups is None:
        return build_context_strata(contexts)
    if combine_codes(groups, contexts).max() > groups.max():
        raise DataError(
            t"{Option('groups')} with {Option('given')} exchanges whole groups within a context, "
            t"but a group has rows in several contexts; test each context separately, or omit "
            t"{Option('groups')} and add the identifiers to {Option('given')} to test within "
            t"groups",
            argument="given",
        )
    # Rows are matched by their index in the group, which preserves correlation over time. An order
    # that comes from sorting or counting would instead link y's index to x.
    order = np.arange(row_count)
    if design.weights is not None or _is_sorted_by_both(backend, samples, groups):
        order = create_rng(seed, Stream.REMAINDER).permutation(row_count)
    elif any(_follows_group_index(backend, rows, groups) for rows in samples[:2]):
        # Matching would remove that variable. Reversal keeps a stationary series' distribution.
        is_reversed = create_rng(seed, Stream.REMAINDER).random(groups.max() + 1) < 0.5
        order = _reverse_groups(groups, is_reversed)
    strata = build_group_strata(groups[order], contexts[order])
    return strata._replace(row_indices=order[strata.row_indices])


def _follows_group_index(backend: Backend, rows: RowSet, groups: IndexArray) -> bool:
    """Whether the index in the group explains most of a column, as it does a visit number."""
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    indices = np.arange(len(groups)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    strata = build_context_strata(indices[:MAX_INDEX_CHECK_ROWS])
    if len(strata.row_indices) < MIN_INDEX_CHECK_ROWS:
        return False
    values = backend.gather_rows(rows.select_rows(order[strata.row_indices]))
    values /= np.maximum(np.abs(values).max(axis=0), 1e-300)  # so that no square overflows
    within = (strata.center_rows(values) ** 2).sum(axis=0) / (len(values) - len(strata.sizes))
    return bool((within < 0.5 * values.var(axis=0)).any())


def _reverse_groups(groups: IndexArray, is_reversed: BoolArray) -> IndexArray:
    """Returns row indices that reverse the selected groups, each within its own positions."""
    positions = np.arange(len(groups))
    order = np.empty_like(positions)
    keys = np.where(is_reversed[groups], -positions, positions)
    order[np.argsort(groups, kind="stable")] = np.lexsort((keys, groups))
    return order


def _is_sorted_by_both(backend: Backend, samples: PairedSamples, groups: IndexArray) -> bool:
    """Whether each group's rows are sorted by one variable and, where that ties, by the other."""
    order = np.argsort(groups, kind="stable")
    is_same_group = np.diff(groups[order]) == 0
    for first, second in (samples[:2], samples[1::-1]):
        first, second = first.select_rows(order), second.select_rows(order)
        is_tied = is_same_group & (np.diff(hash_rows(backend, first)) == 0)
        if (
            is_tied.any()
            and has_sorted_column(backend.gather_rows(second), is_tied)
            and has_sorted_column(backend.gather_rows(first), is_same_group)
        ):
            return True
    return False


def _gather_variable(
    backend: Backend,
    rows: RowSet,
    kernel: Kernel,
    strata: Strata,
    design: StudyDesign,
    rng: np.random.Generator,
) -> RowSet:
    """Copies the rows in the order of `strata`.

    With contexts and an unset bandwidth, measurements are centered on their context's median.
    Otherwise differences between contexts would set the bandwidth.
    """
    values = backend.gather_rows(rows.select_rows(strata.row_indices))
    rows = rows._replace(arrays=(values,))
    if design.contexts is None or design.groups is not None or not has_unset_bandwidth(kernel):
        return rows
    indices = rng.choice(len(values), min(len(values), SCREENED_ROW_COUNT), replace=False)
    steps = np.diff(np.sort(values[indices, : rows.numeric_column_count], axis=0), axis=0)
    columns = np.flatnonzero(np.count_nonzero(steps, axis=0) >= MIN_MEASUREMENT_VALUES)
    if len(columns):
        values[:, columns] = subtract_medians(values.take(columns, axis=1), strata)
    return rows._replace(max_abs_value=float(np.abs(values).max()))


def _widen_dependent_null(
    backend: Backend,
    centered: CenteredKernels,
    coefficients: Coefficients,
    values: tuple[FloatArray, FloatArray],
    null: NullSamples,
    options: TestOptions,
) -> NullSamples:
    if (order := find_dependent_order(centered, values)) is None:
        return null
    row_count = len(order)
    edges = compute_time_edges([row_count])
    table = centered.compute_bin_table(backend, coefficients, order, edges)
    products = project_table(table[None] * row_count**2, [row_count])
    return widen_from_products(null, products, row_count, options)


def _describe_unused_rows(row_count: int, used_count: int, has_groups: bool) -> tuple[Message, ...]:
    if used_count == row_count:
        return ()
    unused = f"{row_count - used_count:,} of the {row_count:,} rows"
    if has_groups and not used_count:
        return (Message("No two groups can be exchanged. Add groups."),)
    if has_groups:
        reason = "Only groups of equal size can be exchanged"
        return (Message(f"{reason}, so the larger ones were shortened by {unused}."),)
    note = t"A row that is alone in its context carries no evidence, which leaves out {unused}."
    if 2 * used_count < row_count:
        note += t" Integers in {Option('given')} are read as categories, not as measurements."
    return (Message(note),)
