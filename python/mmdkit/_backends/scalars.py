"""Arithmetic on results that are numbers on the host, or tensors that stay on a GPU.

Reading a tensor's value would wait for the device, so code that serves both never branches on one.
"""

from typing import Any

import numpy as np


def unwrap_scalar(value: Any) -> float:
    """Converts a NumPy scalar to a float, and leaves a tensor as it is."""
    result: float = float(value) if isinstance(value, np.generic) else value
    return result


def clip_scalar(value: Any, low: float, high: float) -> float:
    result: float = (
        min(high, max(low, value)) if isinstance(value, float) else value.clip(low, high)
    )
    return result


def invert_scalar(value: float) -> float:
    """Returns 1 / `value`, or 0 if `value` is 0."""
    return (value != 0) / (value + (value == 0))
