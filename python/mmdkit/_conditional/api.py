"""`hsic_test` and `mmd_test` with a numeric column in `given`, from validated rows to a result."""

from collections.abc import Mapping

import numpy as np

from .._backends.protocol import Backend
from .._data.options import check_number
from .._data.rows import PairedSamples, PooledSamples, RowSet
from .._kernels.base import Kernel
from .._kernels.specification import NAMED_KERNELS, accepts_categories
from .._messages import Option
from .._resampling.duplicates import (
    Duplicates,
    drop_rows,
    find_paired_duplicates,
    find_sample_duplicates,
    run_without_duplicates,
)
from .._resampling.options import TestOptions
from .._results import TestResult
from ..exceptions import OptionError
from .columns import join_columns
from .decision import Variable, compute_decision

DEFAULT_TOLERANCE = 0.002
DEFAULT_KERNEL = NAMED_KERNELS["gaussian"]


def run_conditional_hsic_test(
    backend: Backend,
    samples: PairedSamples,
    given: RowSet,
    kernels: tuple[Kernel, Kernel],
    method: str,
    options: TestOptions,
    tolerance: float | None,
) -> TestResult:
    _check_options(backend, {"kernel_x": kernels[0], "kernel_y": kernels[1]}, method, options)
    x, y = (
        Variable(samples.x, accepts_categories(kernels[0])),
        Variable(samples.y, accepts_categories(kernels[1])),
    )
    duplicates = None
    if options.checks_independence:
        joined = PairedSamples(join_columns(backend, samples.x, given), samples.y)
        duplicates = find_paired_duplicates(backend, joined, (DEFAULT_KERNEL, kernels[1]))
    return _run_test(
        backend, (x, y), given, duplicates, (samples.dropped_count,), options, tolerance
    )


def run_conditional_mmd_test(
    backend: Backend,
    samples: PooledSamples,
    contexts: RowSet,
    kernel: Kernel,
    method: str,
    options: TestOptions,
    tolerance: float | None,
) -> TestResult:
    """Tests whether a row is independent of the sample that it is in, given its context."""
    _check_options(backend, {"kernel": kernel}, method, options)
    sample_indices = RowSet((np.zeros((samples.m, 1)), np.ones((samples.n, 1))), 1.0)
    variables = Variable(samples.rows, accepts_categories(kernel)), Variable(sample_indices)
    duplicates = None
    if options.checks_independence:
        joined = join_columns(backend, samples.rows, contexts)
        duplicates = find_sample_duplicates(backend, joined, DEFAULT_KERNEL)
    return _run_test(
        backend, variables, contexts, duplicates, samples.dropped_counts, options, tolerance
    )


def _run_test(
    backend: Backend,
    variables: tuple[Variable, Variable],
    given: RowSet,
    duplicates: Duplicates | None,
    dropped_counts: tuple[int, ...],
    options: TestOptions,
    tolerance: float | None,
) -> TestResult:
    checked_tolerance, is_two_sample = check_tolerance(tolerance), len(dropped_counts) == 2

    def run_on_rows(copies: Duplicates | None) -> TestResult:
        (x, y), z = variables, given
        if copies is not None:
            x, y = (v._replace(rows=drop_rows(v.rows, copies.keep_mask)) for v in variables)
            z = drop_rows(given, copies.keep_mask)
        decision, kernels, unmatched_fraction = compute_decision(
            backend, (x, y), z, options, checked_tolerance
        )
        if copies is not None:
            decision = decision._replace(notes=(copies.create_note(), *decision.notes))
        return TestResult(
            test="mmd" if is_two_sample else "hsic",
            alpha=options.alpha,
            kernel=kernels[0] if is_two_sample else kernels,
            seed=options.seed,
            sizes=tuple(len(array) for array in x.rows.arrays),
            dropped=dropped_counts,
            block_size=options.block_size,
            scaled=True,
            design=("given",),
            unmatched_fraction=unmatched_fraction,
            **decision._asdict(),
        )

    return run_without_duplicates(duplicates, run_on_rows)


def check_tolerance(tolerance: float | None) -> float:
    if tolerance is None:
        return DEFAULT_TOLERANCE
    if not 0 <= (value := check_number("tolerance", tolerance)) < 1:
        raise OptionError(
            t"{Option('tolerance')} must be at least 0 and below 1, got {tolerance!r}",
            option="tolerance",
            value=tolerance,
        )
    return value


def _check_options(
    backend: Backend, kernels: Mapping[str, Kernel], method: str, options: TestOptions
) -> None:
    """Raises for an option that the regression does not use."""
    values: dict[str, object] = {
        name: kernel
        for name, kernel in kernels.items()
        if kernel != DEFAULT_KERNEL and not accepts_categories(kernel)
    }
    values |= {
        "method": None if method == "auto" else method,
        "rank": options.rank,
        "block_size": options.block_size if options.uses_blocks else None,
        "client": backend.context.client,
    }
    for name, value in values.items():
        if value is not None:
            raise OptionError(
                t"{Option(name)} does not apply with a numeric column in {Option('given')}, where "
                t"the test regresses features of ranks; omit it",
                option=name,
                value=value,
            )
