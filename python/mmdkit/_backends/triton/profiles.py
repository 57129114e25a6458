"""The formulas of `ProfileKind`, as in cpp/kernels/profiles.hpp. Each propagates NaN."""

import math

import triton
import triton.language as tl

from .variants import (
    EXPONENTIAL,
    INVERSE_POWER,
    MATERN_3_2,
    MATERN_5_2,
    NEGATIVE_ROOT,
    POWER,
    ROOT_EXPONENTIAL,
    Scalar,
    Tile,
    Tuple,
)

LOG2_E = tl.constexpr(math.log2(math.e))


@triton.jit
def evaluate_profile(
    m: Tile, parameters: Tuple, profile: tl.constexpr, twice_exponent: tl.constexpr
) -> tuple[Tile, Tile]:
    """Returns k(m) and dk/dm. The compiler removes whichever is unused."""
    scale, exponent, offset = parameters
    if profile == EXPONENTIAL:
        value = tl.exp2(m * (scale * -LOG2_E))
        derivative = value * -scale
    elif profile == ROOT_EXPONENTIAL:
        root = _compute_root(m)
        value = tl.exp2(root * (scale * -LOG2_E))
        derivative = tl.where(root == 0, 0, value * (scale * -0.5) / root)
    elif profile == MATERN_3_2:
        t = _compute_root(m) * scale
        decay = tl.exp2(t * -LOG2_E)
        value, derivative = (1 + t) * decay, decay * (scale * scale * -0.5)
    elif profile == MATERN_5_2:
        t = _compute_root(m) * scale
        decay = tl.exp2(t * -LOG2_E)
        # The product with the decay comes first, so that t² cannot overflow.
        value = decay + t * decay * (1 + t * (1 / 3))
        derivative = (1 + t) * decay * (scale * scale / -6)
    elif profile == INVERSE_POWER:
        base = 1 + m * scale
        if twice_exponent == 1:
            value = tl.rsqrt(base)
        elif twice_exponent == 2:
            value = 1 / base
        else:  # the second term restores what rounding removed from `base`
            value = tl.exp((tl.log(base) + (m * scale - (base - 1)) / base) * -exponent)
        derivative = value * (-exponent * scale) / base
    elif profile == POWER:
        base = m * scale + offset
        lower_power = tl.full(m.shape, 1, m.dtype)
        for _ in tl.static_range(twice_exponent // 2 - 1):
            lower_power *= base
        value, derivative = lower_power * base, lower_power * (exponent * scale)
    elif profile == NEGATIVE_ROOT:
        root = _compute_root(m)
        value, derivative = -root, tl.where(root == 0, 0, -0.5 / root)
    else:
        value, derivative = tl.where(m == 0, 1, m * 0), m * 0
    return value, derivative


@triton.jit
def _compute_root(m: Tile) -> Tile:
    """Rounding can make a squared distance slightly negative."""
    return tl.sqrt(tl.abs(m))


@triton.jit
def rescale_profile(scale: Scalar, metric_factor: Scalar, profile: tl.constexpr) -> Scalar:
    """Returns the scale that has the effect of multiplying the metric by `metric_factor`."""
    if _is_function_of_root(profile):
        metric_factor = tl.sqrt(metric_factor)
    return scale * metric_factor


@triton.jit
def get_resolution(parameters: Tuple, profile: tl.constexpr) -> Scalar:
    """Returns the change in m that can move k by about 1/4, or 0 if k has a cusp or a jump."""
    scale, exponent, offset = parameters
    if profile == EXPONENTIAL or profile == INVERSE_POWER:  # noqa: SIM109
        resolution = 0.25 / scale / tl.maximum(exponent, 1)
    elif profile == MATERN_3_2 or profile == MATERN_5_2:  # noqa: SIM109
        resolution = 0.25 / scale / scale
    elif profile == POWER:
        resolution = 0.25 * offset / scale / exponent
    else:
        resolution = scale * 0
    return resolution


@triton.constexpr_function
def _is_function_of_root(profile: int) -> bool:
    return profile in (ROOT_EXPONENTIAL.value, MATERN_3_2.value, MATERN_5_2.value)
