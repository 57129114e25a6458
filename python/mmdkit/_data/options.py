"""Validation of scalar keyword arguments. Each check returns the value as a built-in type."""

import math
import os
from collections.abc import Collection
from typing import Literal

import numpy as np

from .._messages import Option
from .._types import Rng
from ..exceptions import OptionError

DEFAULT_RESAMPLE_COUNT = 999
MAX_RESAMPLE_COUNT = 10_000_000
# Generated seeds fit in a float64 significand, so JSON readers do not round them.
SEED_BITS = 53

_INTEGER_TYPES = (int, np.integer)
_REAL_TYPES = (float, int, np.floating, np.integer)


def check_choice[Choice: str](name: str, value: Choice, choices: Collection[str]) -> Choice:
    if not isinstance(value, str) or value not in choices:
        raise _create_option_error(name, value, f"one of {', '.join(map(repr, choices))}")
    return value


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise _create_option_error(name, value, "True or False")
    return bool(value)


def check_auto_flag(name: str, value: object) -> bool | Literal["auto"]:
    if isinstance(value, str) and value == "auto":
        return "auto"
    if not isinstance(value, bool | np.bool_):
        raise _create_option_error(name, value, "True, False or 'auto'")
    return bool(value)


def check_count(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> int:
    if (
        isinstance(value, _INTEGER_TYPES)
        and type(value) is not bool
        and minimum <= int(value) <= maximum
    ):
        return int(value)
    bounds = (
        f"of at least {minimum:,}" if maximum == math.inf else f"from {minimum:,} to {maximum:,}"
    )
    raise _create_option_error(name, value, f"an integer {bounds}")


def check_number(name: str, value: object, expected: str = "a finite number") -> float:
    """`expected` describes the valid values in the error message."""
    if isinstance(value, _REAL_TYPES) and type(value) is not bool and math.isfinite(value):
        return float(value)
    raise _create_option_error(name, value, expected)


def check_positive(name: str, value: object, *, allow_zero: bool = False) -> float:
    expected = "a non-negative, finite number" if allow_zero else "a positive, finite number"
    number = check_number(name, value, expected)
    if number < 0 or (number == 0 and not allow_zero):
        raise _create_option_error(name, value, expected)
    return number


def check_probability(name: str, value: object) -> float:
    expected = "a number strictly between 0 and 1"
    number = check_number(name, value, expected)
    if not 0 < number < 1:
        raise _create_option_error(name, value, expected)
    return number


def resolve_seed(rng: Rng) -> int:
    """Returns an integer that reproduces the call when it is passed as `rng`."""
    if rng is None:
        return int.from_bytes(os.urandom(8), "little") >> (64 - SEED_BITS)
    if isinstance(rng, _INTEGER_TYPES) and 0 <= rng < 2**64:
        return int(rng)
    try:
        return int(np.random.default_rng(rng).integers(2**SEED_BITS))
    except TypeError, ValueError:
        expected = "None, a non-negative integer or a NumPy Generator"
        raise _create_option_error("rng", rng, expected) from None


def _create_option_error(name: str, value: object, expected: str) -> OptionError:
    return OptionError(
        t"{Option(name)} must be {expected}, got {value!r}", option=name, value=value
    )
