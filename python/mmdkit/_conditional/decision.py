"""The steps of the test, from validated rows to a decision."""

import math
from typing import NamedTuple

from .._backends.protocol import Backend
from .._data.rows import RowSet
from .._kernels.base import Kernel
from .._messages import Message, Option
from .._resampling.options import TestOptions
from .._resampling.pvalues import TestDecision
from .._resampling.streams import Stream, create_rng
from .columns import read_columns
from .dependence import detect_serial_dependence, widen_decision
from .design import build_design
from .features import compute_features
from .overlap import measure_overlap
from .regression import plan_regression, regress_features
from .statistic import ResidualCovariance, measure_covariance

METHOD_NAME = "regression"
# Features per variable of several columns or categories, if the other is such a variable or not.
JOINT_FEATURE_COUNT, MAX_FEATURE_COUNT = 8, 24
MIN_RESIDUAL_DOF, MIN_SAMPLE_ROWS = 16, 5

CONSTANT_NOTE = Message("A tested variable is constant, so it is independent of any other.")
FEW_ROWS_NOTE = Message(
    t"There are too few rows to regress on the columns and categories of {Option('given')}. Add "
    t"rows, or omit columns."
)
DISJOINT_NOTE = Message(t"Omit the columns of {Option('given')} that separate the samples.")
DETERMINED_NOTE = Message(
    t"A tested variable is nearly a function of {Option('given')}, or the two seldom vary together "
    t"among rows that agree in it, so dependence cannot be told from regression error."
)


class ConditionalDecision(NamedTuple):
    decision: TestDecision
    kernels: tuple[Kernel, Kernel]
    unmatched_fraction: float | None = None


class Variable(NamedTuple):
    rows: RowSet
    as_categories: bool = False


def compute_decision(
    backend: Backend,
    variables: tuple[Variable, Variable],
    given: RowSet,
    options: TestOptions,
    tolerance: float,
) -> ConditionalDecision:
    """If the first variable has two arrays of rows, the second says which array a row is in."""
    sizes = tuple(len(array) for array in variables[0].rows.arrays)
    rng = create_rng(options.seed, Stream.SHUFFLE_X)
    time_indices = rng.permutation(given.row_count)
    columns = [
        read_columns(backend, rows.select_rows(time_indices), as_categories=as_categories)
        for rows, as_categories in variables
    ]
    are_both_wide = all(variable.is_wide for variable in columns)
    max_count = JOINT_FEATURE_COUNT if are_both_wide else MAX_FEATURE_COUNT
    (x, x_kernel), (y, y_kernel) = (compute_features(backend, c, max_count, rng) for c in columns)
    kernels = (x_kernel, y_kernel)
    if not (len(x) and len(y)):
        return ConditionalDecision(_create_empty_decision(CONSTANT_NOTE, threshold=0.0), kernels)

    design = build_design(read_columns(backend, given.select_rows(time_indices)))
    plan = plan_regression(design)
    if (
        plan.residual_dof < max(MIN_RESIDUAL_DOF, plan.basis_size / 2)
        or min(sizes) < MIN_SAMPLE_ROWS
    ):
        return ConditionalDecision(_create_empty_decision(FEW_ROWS_NOTE), kernels)
    fits = regress_features(backend, design, plan, (x, y))

    overlap = None
    if len(sizes) == 2:
        overlap = measure_overlap(fits[1].points, design.cell_indices, time_indices < sizes[0], rng)
    if overlap is not None and not overlap.is_sufficient:
        decision = _create_empty_decision(DISJOINT_NOTE)
    elif (covariance := measure_covariance(fits, design, plan, tolerance, rng)) is None:
        decision = _create_empty_decision(DETERMINED_NOTE)
    else:
        decision = _make_decision(covariance, options.alpha)
        residuals = [fit.residuals for fit in fits]
        if options.checks_independence and detect_serial_dependence(
            backend, (x, y), residuals, time_indices, sizes
        ):
            decision = widen_decision(decision, covariance, time_indices, options)
        decision = _add_tolerance_note(decision, covariance.tolerance, tolerance, design.row_count)
    if overlap is None:
        return ConditionalDecision(decision, kernels)
    decision = decision._replace(notes=(*overlap.list_notes(), *decision.notes))
    return ConditionalDecision(decision, kernels, overlap.unmatched_fraction)


def _make_decision(covariance: ResidualCovariance, alpha: float) -> TestDecision:
    statistic, null = covariance.statistic, covariance.null
    pvalue, threshold = null.compute_pvalue(statistic), null.compute_threshold(alpha)
    decision = TestDecision(statistic, pvalue, threshold, None, METHOD_NAME, "approximate")
    if threshold >= covariance.max_statistic and pvalue > alpha:
        return decision._replace(threshold=math.inf, notes=(DETERMINED_NOTE,))
    return decision


def _create_empty_decision(note: Message, threshold: float = math.inf) -> TestDecision:
    """Returns the decision of a test that has no statistic, by default an inconclusive one."""
    return TestDecision(0.0, 1.0, threshold, None, METHOD_NAME, "approximate", (note,))


def _add_tolerance_note(
    decision: TestDecision, tolerance: float, requested_tolerance: float, row_count: int
) -> TestDecision:
    """Notes a tolerance that at least doubles both the requested one and the null's variance."""
    if tolerance <= max(2 * requested_tolerance, row_count**-0.5) or math.isinf(decision.threshold):
        return decision
    note = Message(
        t"The regression on {Option('given')} may be inexact, so a partial correlation of "
        t"{tolerance:.2g} was tolerated."
    )
    return decision._replace(notes=(*decision.notes, note))
