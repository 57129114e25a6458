"""Builds Gram operators from rows and kernels, and checks that their sums fit in float64."""

import functools
import math
from typing import NoReturn

import numpy as np

from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.rows import ColumnSubset, RowSet
from .._kernels.base import Kernel
from .._kernels.callable import CallableKernel
from .._kernels.families import Linear
from .._kernels.specification import accepts_categories, compile_kernel
from .._types import FloatArray
from ..exceptions import KernelError, NumericRangeError

SUBSAMPLE_ROWS = 32


def build_gram_operator(
    backend: Backend,
    rows: RowSet,
    *kernels: Kernel,
    power: int = 1,
    allow_shift: bool = True,
    allow_float32: bool = True,
) -> GramOperator:
    """Returns the operator of `kernels`, whose bandwidths must be set, on `rows`.

    `power` is the highest power of the entries that will be summed. With `allow_shift`, entry
    (i, j) may change by u[i] + u[j], which leaves every MMD and HSIC estimate unchanged.
    """
    first_kernel = kernels[0]
    if isinstance(first_kernel, CallableKernel):
        return _build_callable_operator(backend, rows, first_kernel, power)
    is_shifted = allow_shift and type(first_kernel) is Linear and len(kernels) == 1
    if is_shifted:
        rows = shift_origin(backend, rows)
    subset = rows.column_subset
    column_count = rows.column_count if subset is None else subset.total_count
    compiled = [compile_kernel(kernel, column_count, rows.max_abs_value) for kernel in kernels]
    terms = tuple([kernel.terms for kernel in compiled])
    magnitude = max([kernel.magnitude for kernel in compiled])
    if not accepts_categories(first_kernel):
        check_square_range(rows)
    _check_sum_range(rows, first_kernel, magnitude, power)
    metrics = {factor.metric for kernel in terms for term in kernel for factor in term.factors}
    return GramOperator(
        rows,
        magnitude,
        terms,
        len(metrics),
        use_float32=allow_float32 and backend.supports_float32(rows, terms, magnitude, power),
        is_linear=is_shifted and not rows.categorical_column_count,
        is_averaged=allow_shift,
    )


def _build_callable_operator(
    backend: Backend, rows: RowSet, kernel: CallableKernel, power: int
) -> GramOperator:
    if rows.categorical_column_count:
        raise KernelError(
            f"the callable kernel {kernel!r} takes numbers, but the data has categorical columns; "
            "encode them as numbers, or use a built-in kernel"
        )
    subsample, callback = subsample_rows(backend, rows), kernel.evaluate_matrix
    if rows.column_subset is not None:
        callback = functools.partial(_evaluate_on_all_columns, kernel, rows.column_subset)
    # Two arrays, as in every later call, in case the function modifies one.
    magnitude = float(np.abs(callback(subsample, subsample.copy())).max()) or 1.0
    _check_sum_range(rows, kernel, magnitude, power)
    return GramOperator(rows, magnitude, callback=callback)


def _evaluate_on_all_columns(
    kernel: CallableKernel, subset: ColumnSubset, a: FloatArray, b: FloatArray
) -> FloatArray:
    return kernel.evaluate_matrix(subset.expand_rows(a), subset.expand_rows(b))


def subsample_rows(backend: Backend, rows: RowSet) -> FloatArray:
    """Returns at most `SUBSAMPLE_ROWS` evenly spaced rows."""
    step = -(-rows.row_count // SUBSAMPLE_ROWS)
    return backend.gather_rows(rows.select_rows(np.arange(0, rows.row_count, step)))


def shift_origin(backend: Backend, rows: RowSet) -> RowSet:
    """Moves the origin to a central row, so that inner products of offset data do not cancel."""
    indices = np.array([0, rows.row_count // 2, rows.row_count - 1])
    a, b, c = backend.gather_rows(rows.select_rows(indices))
    low, high = np.minimum(a, b), np.maximum(a, b)
    median = c.clip(low, high)
    median[rows.numeric_column_count :] = 0
    return rows._replace(origin=median, max_abs_value=2 * rows.max_abs_value)


def check_square_range(rows: RowSet) -> None:
    """Raises unless squared distances between the rows fit in float64."""
    max_value = rows.max_abs_value
    if max_value and not 1e-153 < max_value < 1e153 / math.sqrt(rows.column_count):
        _raise_range_error(rows, "their squares")


def _check_sum_range(rows: RowSet, kernel: Kernel, magnitude: float, power: int) -> None:
    underflows = rows.max_abs_value and magnitude <= 10 ** (-280 / power)
    if underflows or magnitude >= 10 ** (280 / power):
        _raise_range_error(rows, f"the sums of {kernel!r}")


def _raise_range_error(rows: RowSet, quantity: str) -> NoReturn:
    raise NumericRangeError(
        f"with values of magnitude {rows.max_abs_value:.3g}, {quantity} would "
        f"{'overflow' if rows.max_abs_value > 1 else 'underflow'} float64; rescale the data"
    )
