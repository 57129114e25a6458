"""When float32 arithmetic meets the accuracy contract."""

import math
from collections.abc import Sequence

import numpy as np

from ..._data.device_arrays import compute_squared_norms
from ..._data.rows import RowSet
from ..._kernels.terms import Factor, KernelTerms, Metric, ProfileKind

# float32 meets the contract because rounding errors average out, and saves nothing on a few rows.
MIN_FLOAT32_ROWS = 65
MIN_SAMPLE_ROWS = 4  # an unbounded kernel needs MIN_FLOAT32_ROWS in each sample
MAX_FLOAT32_DEGREE = 4
# The contract has room for this product of the degree and an amplification of rounding errors.
MAX_ERROR_GROWTH = 5
# Below this row count, estimating the amplification would cost more than float32 saves.
MIN_ESTIMATED_ROWS = 1000
AMPLIFICATION_ROWS = 16  # per sample


def supports_float32(
    rows: RowSet, kernels: Sequence[KernelTerms], magnitude: float, power: int
) -> bool:
    """Whether sums of kernel values up to `power` are accurate enough in float32."""
    for array in rows.arrays:
        if array.dtype.char not in "ef":
            return False
    factors = _list_factors(kernels)
    return bool(
        allows_float32(list(map(len, rows.arrays)), kernels, magnitude, power)
        and 1e-9 < rows.max_abs_value < 1e9
        and _has_uncorrelated_rounding(rows, factors)
        and all(_has_bounded_error(rows, factor) for factor in factors)
    )


def allows_float32(
    sample_sizes: Sequence[int], kernels: Sequence[KernelTerms], magnitude: float, power: int
) -> bool:
    """The conditions of `supports_float32` that do not depend on the rows' values."""
    if sum(sample_sizes) < MIN_FLOAT32_ROWS:
        return False
    factors = _list_factors(kernels)
    min_size = MIN_FLOAT32_ROWS if any(map(_is_unbounded, factors)) else MIN_SAMPLE_ROWS
    return bool(
        min(sample_sizes) >= min_size
        and 10 ** (-24 / power) < magnitude < 10 ** (30 / power)
        and all(1e-18 < factor.scale < 1e18 for factor in factors)
        and _get_degree(factors) <= MAX_FLOAT32_DEGREE
    )


def _list_factors(kernels: Sequence[KernelTerms]) -> list[Factor]:
    return [factor for terms in kernels for term in terms for factor in term.factors]


def _is_unbounded(factor: Factor) -> bool:
    return factor.metric is Metric.DOT or factor.profile is ProfileKind.NEGATIVE_ROOT


def _get_degree(factors: Sequence[Factor]) -> float:
    return max([factor.exponent for factor in factors if factor.metric is Metric.DOT], default=0)


def _has_uncorrelated_rounding(rows: RowSet, factors: Sequence[Factor]) -> bool:
    """Where values or rows repeat, every pair rounds alike, which long sums and powers amplify."""
    degree = _get_degree(factors)
    if degree == 0 and rows.column_count <= 8:
        return True
    for array in rows.arrays:
        subsample = array[:: len(array) // 8 or 1, :: rows.column_count // 16 or 1]
        nonzero = np.sort(subsample[subsample != 0])
        repeat_count = np.count_nonzero(nonzero[2:] == nonzero[:-2])
        if 3 * (degree + 1) * repeat_count > subsample.size:
            return False
    return True


def _has_bounded_error(rows: RowSet, factor: Factor) -> bool:
    """An unbounded factor errs in proportion to its values, which a few rows may dominate.

    The contract is relative to the mean over all pairs, whereas a statistic gives a small sample
    the same weight as a large one, and HSIC multiplies the large values of two kernels.
    """
    if not _is_unbounded(factor):
        return True
    sizes = [len(array) for array in rows.arrays]
    max_amplification = MAX_ERROR_GROWTH / factor.exponent
    if _compute_concentration(rows, factor) ** 2 > max_amplification:
        return False
    if (sum(sizes) / len(sizes) / min(sizes)) ** 2 <= max_amplification:
        return True
    return (
        sum(sizes) >= MIN_ESTIMATED_ROWS
        and _estimate_amplification(rows, factor) <= max_amplification
    )


def _compute_concentration(rows: RowSet, factor: Factor) -> float:
    """Returns mean(t²) / mean(t)², for a t with which |k(i, j)| <= t[i] t[j] or t[i] + t[j]."""
    squares = np.concatenate(list(map(compute_squared_norms, rows.arrays)))
    bounds = (factor.scale * squares.astype(np.float64) + factor.offset) ** (factor.exponent / 2)
    return float((bounds * bounds).mean() / bounds.mean() ** 2)


def _estimate_amplification(rows: RowSet, factor: Factor) -> float:
    """Returns the factor's mean magnitude with equally weighted samples, over its pooled mean."""
    subsamples = [
        array[np.arange(AMPLIFICATION_ROWS) * len(array) // AMPLIFICATION_ROWS]
        for array in rows.arrays
    ]
    points = np.concatenate(subsamples, dtype=np.float64)
    products = np.einsum("ik,jk->ij", points, points)
    if factor.metric is Metric.DOT:
        values = np.abs(factor.scale * products + factor.offset) ** factor.exponent
    else:
        values = np.sqrt(np.abs(products.diagonal() + products.diagonal()[:, None] - 2 * products))
    np.fill_diagonal(values, 0)
    weights = np.repeat([len(array) for array in rows.arrays], AMPLIFICATION_ROWS)
    pooled_mean = float(np.average(values, weights=np.outer(weights, weights)))
    return float(values.mean()) / pooled_mean if pooled_mean else math.inf
