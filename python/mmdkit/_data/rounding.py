"""Values that are equal in most rows except for rounding, such as 0.7 - 0.4 beside 0.1 + 0.2."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._types import Array, BoolArray, FloatArray, IndexArray
from .storage import iterate_chunks

# Relative differences up to these are attributed to rounding.
FLOAT32_TOLERANCE = 4 * float(np.finfo(np.float32).eps)
FLOAT64_TOLERANCE = 4 * float(np.finfo(np.float64).eps)
# Up to this many columns, Python floats are compared faster than arrays.
MAX_SCALAR_COLUMN_COUNT = 48
SCREENED_ROW_COUNT = 16


class RoundedConstants(NamedTuple):
    """The columns at `indices`, whose values between `low` and `high` all mean `values`."""

    indices: IndexArray
    values: FloatArray
    low: FloatArray
    high: FloatArray

    def merge_values(self, array: Array) -> Array:
        """Returns a copy of `array` in which those values are exactly equal."""
        merged, columns = array.copy(), array[:, self.indices]
        is_equal = (columns >= self.low) & (columns <= self.high)
        merged[:, self.indices] = np.where(is_equal, self.values, columns)
        return merged


def get_rounding_tolerance(dtype: np.dtype[Any]) -> float:
    return FLOAT32_TOLERANCE if dtype.char == "f" else FLOAT64_TOLERANCE


def is_rounding_difference(low: float, high: float, tolerance: float) -> bool:
    """Whether rounding explains the range. It never explains one between exact integers."""
    magnitude = max(-low, high)
    are_exact_integers = low % 1 == 0 == high % 1 and magnitude * tolerance < 8
    return low == high or (
        high / 2 - low / 2 <= tolerance * magnitude / 2 and not are_exact_integers
    )


def find_rounded_constants(arrays: Sequence[Array]) -> RoundedConstants | None:
    """Finds the columns of finite `arrays` whose usual value has variants that differ by rounding.

    Only a value in most rows matters, because only its variants can set the median distance.
    """
    if (screened := _screen_columns(arrays)) is None:
        return None
    indices, centers = screened
    # Every array with a variant can store that of the array with the least precision.
    arrays = sorted(arrays, key=lambda array: (array.dtype.kind == "f", array.itemsize))
    lows, highs = np.full((2, len(arrays), len(indices)), np.nan)
    for array, array_low, array_high in zip(arrays, lows, highs, strict=True):
        for _, chunk in iterate_chunks(array):
            columns = chunk[:, indices]
            variants = np.where(_is_near(columns, centers), columns, np.float64(np.nan))
            np.fmin(array_low, np.fmin.reduce(variants), out=array_low)
            np.fmax(array_high, np.fmax.reduce(variants), out=array_high)
    low: FloatArray = np.fmin.reduce(lows)
    high: FloatArray = np.fmax.reduce(highs)
    tolerance = max(get_rounding_tolerance(array.dtype) for array in arrays)
    matches = [
        match
        for match in np.flatnonzero(low < high)
        if is_rounding_difference(low[match], high[match], tolerance)
        or _is_float32_copy(arrays, indices[match], low[match], high[match])
    ]
    if not matches:
        return None
    values = lows[np.isnan(lows).argmin(axis=0)[matches], matches]
    return RoundedConstants(indices[matches], values, low[matches], high[matches])


def _is_near(values: Array, centers: FloatArray) -> BoolArray:
    is_near: BoolArray = np.abs(values / 2 - centers / 2) < FLOAT32_TOLERANCE * np.abs(centers)
    return is_near


def _screen_columns(arrays: Sequence[Array]) -> tuple[IndexArray, FloatArray] | None:
    """Returns the indices and the medians of the columns that may have variants, from a few rows.

    Such a column is nonzero and nearly constant in all of these rows, or in most but not exactly.
    """
    if not _may_have_variants(arrays):
        return None
    rows = np.concatenate(list(map(_select_screened_rows, arrays)), dtype=np.float64)
    rows.sort(axis=0)
    centers = rows[len(rows) // 2]
    near_counts = _is_near(rows, centers).sum(axis=0)
    has_variants = (2 * near_counts > len(rows)) & (near_counts > (rows == centers).sum(axis=0))
    indices = np.flatnonzero(has_variants | (near_counts == len(rows)))
    return (indices, centers[indices]) if len(indices) else None


def _may_have_variants(arrays: Sequence[Array]) -> bool:
    """A check of two rows and one column, which spares continuous data the screen."""
    first, last, tolerance = arrays[0][0], arrays[-1][-1], 2 * FLOAT32_TOLERANCE
    if not len(first) or all(array.dtype.kind != "f" for array in arrays):
        return False
    # Rounding sets the median distance only if every column is discrete.
    values = _select_screened_rows(arrays[0])[:, 0].tolist()
    if len(set(values)) < len(values):
        return True
    if len(first) > MAX_SCALAR_COLUMN_COUNT:
        return bool(_is_near(last, first.astype(np.float64)).any())
    pairs = zip(first.tolist(), last.tolist(), strict=True)
    return any(abs(a - b) < tolerance * abs(a) for a, b in pairs)


def _select_screened_rows(array: Array) -> Array:
    return array[:: math.ceil(len(array) / SCREENED_ROW_COUNT)]


def _is_float32_copy(arrays: Sequence[Array], index: int, low: float, high: float) -> bool:
    """Whether the range holds only two values: a fraction, and the same rounded to float32."""
    if not (low % 1 and high % 1 and float(np.float32(low)) in (low, high)):
        return False
    return np.float32(low) == np.float32(high) and not any(
        ((array[:, index] > low) & (array[:, index] < high)).any() for array in arrays
    )
