"""The precision policy: when a float32 result is accurate enough, and the retry in float64.

A backend selects float32 from the inputs alone. Whether it resolved the centered kernel shows only
in the sums, so estimators report those to `check_precision` inside `run_with_float64_retry`.
"""

from collections.abc import Callable

import numpy as np

from .._backends.operator import GramOperator
from .._types import FloatArray

# The smallest ratio of the centered matrix's norm to the raw matrix's that float32 entries resolve,
MIN_FLOAT32_RATIO = 2e-3
# and the smallest that float64 sums of squares resolve without centering the entries.
MIN_UNCENTERED_RATIO = 1e-3


class _InsufficientPrecisionError(Exception):
    """Unwinds to `run_with_float64_retry`."""


def run_with_float64_retry[Result](function: Callable[..., Result], *grams: GramOperator) -> Result:
    """Returns function(*grams), repeated in float64 if it finds float32 insufficient."""
    if all(gram.use_float32 for gram in grams):
        try:
            return function(*grams)
        except _InsufficientPrecisionError:
            pass
    return function(*[gram.to_float64() if gram.use_float32 else gram for gram in grams])


def require_float64(gram: GramOperator) -> None:
    """Triggers the retry if `gram` uses float32."""
    if gram.use_float32:
        raise _InsufficientPrecisionError


def check_precision(
    gram: GramOperator, centered_squares: FloatArray | float, raw_squares: FloatArray | float
) -> None:
    """Triggers the retry if `gram` uses float32 and that cannot resolve these sums of squares."""
    if gram.use_float32 and not is_resolved_in_float32(centered_squares, raw_squares):
        raise _InsufficientPrecisionError


def is_resolved_in_float32(
    centered_squares: FloatArray | float, raw_squares: FloatArray | float
) -> bool:
    return not np.any(centered_squares < MIN_FLOAT32_RATIO**2 * raw_squares)


def supports_uncentered_sums(gram: GramOperator) -> bool:
    """Whether the entries are precise enough to try centering their sums instead of them."""
    return not gram.use_float32


def needs_centering(centered_squares: float, raw_squares: float) -> bool:
    """Whether float64 sums of uncentered entries cancelled too far to be used."""
    return centered_squares < MIN_UNCENTERED_RATIO**2 * raw_squares


def get_kernel_rounding(*grams: GramOperator) -> float:
    """Returns the relative rounding error of the least precise entries; of float64 if none."""
    return 5e-7 if any(gram.use_float32 for gram in grams) else 1e-15


def get_accuracy_bound(use_float32: bool) -> float:
    """Returns the accuracy contract's bound on a statistic's error, relative to the kernel."""
    return 1e-6 if use_float32 else 1e-12
