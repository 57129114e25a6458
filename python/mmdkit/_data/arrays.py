"""Validation of array arguments: shape, dtype, and missing or infinite values."""

import math
import numbers
import sys
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from .._types import Array, BoolArray, Data
from ..exceptions import DataError, InfiniteValueError, MissingValueError, NumericRangeError
from .device_arrays import DeviceArray
from .lazy_arrays import SchedulerOptions, cache_array, compute_values, is_dask_array
from .storage import CHUNK_BYTES, iterate_chunks, transform_rows
lazy from .sparse import densify_matrix

NUMERIC_DTYPE_KINDS = "fiub"
# From this magnitude on, float64 does not distinguish consecutive integers.
EXACT_INTEGER_LIMIT = 2.0**53
# Integers above that limit must span this fraction of their magnitude.
MIN_RELATIVE_INTEGER_RANGE = 1e-9
_USER_DEFINED_DTYPE = 2  # a value of numpy.dtype.isbuiltin


def is_sparse(data: object) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data)


def convert_to_matrix(
    data: Data,
    name: str,
    *,
    allow_categories: bool,
    keep_lazy: bool = False,
    context: SchedulerOptions | None = None,
) -> Array:
    """Returns the argument `name` as a 2-D array with one row per observation.

    The dtype is numeric unless `allow_categories`. A Dask array is gathered unless `keep_lazy`.
    """
    if type(data) in (np.ndarray, DeviceArray):
        array: Array = data
    elif is_dask_array(data):
        if keep_lazy:
            array = cache_array(data, context)
        else:
            array = _convert_to_array(compute_values([data], context)[0], name)
    else:
        array = _convert_to_array(data, name)
    if array.ndim == 0:
        raise DataError(
            f"{name} must be an array with one row per observation, got {data!r:.60}", argument=name
        )
    if array.dtype.kind == "O" and array.ndim == 1 and not allow_categories and _is_nested(array):
        array = _convert_to_array(array.tolist(), name)
    if array.ndim != 2:
        array = array.reshape(len(array), math.prod(array.shape[1:]))
    if array.shape[1] == 0:
        raise DataError(f"{name} has no columns", argument=name)
    dtype = array.dtype
    # The extension types of ml_dtypes, such as bfloat16, have arbitrary kinds.
    if dtype.isbuiltin == _USER_DEFINED_DTYPE and np.can_cast(dtype, np.float32):
        if is_dask_array(array):
            return array.astype(np.float32)
        return transform_rows(array, lambda rows: rows.astype(np.float32))
    if dtype.kind in NUMERIC_DTYPE_KINDS:
        is_supported = dtype.itemsize <= 8 and dtype.isnative
        return array if is_supported else _cast_to_supported_dtype(array, name)
    if dtype.kind == "c":
        raise DataError(
            f"{name} is complex; pass its real and imaginary parts as columns", argument=name
        )
    if dtype.kind == "V":
        raise DataError(
            f"{name} is a structured array; pass an unstructured array or a data frame",
            argument=name,
        )
    if is_dask_array(array):
        (array,) = compute_values([array], context)
    if hasattr(dtype, "na_object"):
        array = _replace_missing_strings(array, dtype.na_object)
    return array if allow_categories else _convert_to_numeric(array, name)


def _convert_to_array(data: Data, name: str) -> Array:
    if is_sparse(data):
        return densify_matrix(data)
    if hasattr(data, "columns"):  # as an array, its columns would be matched by index, not by name
        raise DataError(
            f"{name} is an unsupported type of data frame; convert it to pandas, Polars or Arrow, "
            f"as {name}.compute() does for Dask",
            argument=name,
        )
    try:
        array = _fill_masked_values(data) if _has_masked_values(data) else _read_array(data)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise DataError(
            f"{name} cannot be converted to an array: {error}; pass dense rows of equal length, "
            "with a real dtype such as float32",
            argument=name,
        ) from None
    # NumPy converts a list of strings and NaN to strings, which would hide the NaN.
    is_string_list = array.dtype.kind == "U" and isinstance(data, list | tuple)
    return np.asarray(data, dtype=object) if is_string_list else array


def _read_array(data: Data) -> Array:
    """Reads a sequence, or another library's array, without a copy where NumPy allows it."""
    if torch := sys.modules.get("torch"):
        if isinstance(data, torch.Tensor):
            if data.is_floating_point() and data.itemsize < 4 and data.dtype != torch.float16:
                data = data.detach().float()  # NumPy has neither bfloat16 nor float8
            return np.asarray(data.numpy(force=True))
        if isinstance(data, list | tuple) and data and isinstance(data[0], torch.Tensor):
            return np.array([_read_array(row) for row in data])
    if hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
        return np.from_dlpack(data, device="cpu")
    return np.asarray(data)


def _replace_missing_strings(array: Array, na_object: object) -> Array:
    """Converts a `StringDType` array to objects, with None for its missing value."""
    objects = array.astype(object)
    if isinstance(na_object, str):
        objects[array == na_object] = None
    else:
        objects[np.vectorize(lambda value: value is na_object, otypes=[bool])(objects)] = None
    return objects


def _is_nested(array: Array) -> bool:
    return len(array) > 0 and isinstance(array[0], np.ndarray | list | tuple)


def _has_masked_values(data: Data) -> bool:
    if "numpy.ma" not in sys.modules:
        return False
    items = data if isinstance(data, list | tuple) else [data]
    return any(isinstance(item, np.ma.MaskedArray) and np.ma.is_masked(item) for item in items)


def _fill_masked_values(data: Data) -> Array:
    masked_array: Data = np.ma.asarray(data)
    # None keeps other dtypes as objects, because a cast to float64 would round large integers.
    fill_value = np.array(np.nan if masked_array.dtype.kind in "fc" else None)
    return np.where(masked_array.mask, fill_value, masked_array.data)


def _cast_to_supported_dtype(array: Array, name: str) -> Array:
    """Casts integers to the native byte order, and any other dtype to float64."""
    if array.dtype.kind in "iu":
        return array.astype(array.dtype.newbyteorder("="))
    try:
        with np.errstate(over="raise", under="raise"):
            return array.astype(np.float64)
    except OverflowError, FloatingPointError:
        raise NumericRangeError(
            f"{name} has a value outside the range of float64; rescale the data", argument=name
        ) from None


def _convert_to_numeric(array: Array, name: str) -> Array:
    if array.dtype.kind in "mM":
        raise DataError(
            f"{name} contains dates or durations; pass numbers or a data frame", argument=name
        )
    numeric_types = (numbers.Real, np.bool_, getattr(sys.modules.get("decimal"), "Decimal", float))
    if all(issubclass(value_type, numeric_types) for value_type in set(map(type, array.flat))):
        return _cast_to_supported_dtype(array, name)
    missing_mask = compute_missing_mask(array)
    for (row, column), value in np.ndenumerate(array):
        if not (missing_mask[row, column] or isinstance(value, numeric_types)):
            python_value = value.item() if isinstance(value, np.generic) else value
            raise DataError(
                f"{name} contains {python_value!r:.40} at row {row}, column {column}, which is not "
                "a number; convert it, or use the delta kernel for categories",
                argument=name,
                row=row,
                column=column,
            )
    return _cast_to_supported_dtype(np.where(missing_mask, np.nan, array), name)


def check_integer_resolution(
    arrays: Sequence[Array], names: Sequence[str], context: SchedulerOptions | None = None
) -> None:
    """Applies `check_integer_range` to each column, if every array has an integer dtype."""
    if any(array.dtype.kind not in "iu" for array in arrays):
        return
    extrema: Sequence[Array] = [
        extremum for array in arrays for extremum in (array.min(0), array.max(0))
    ]
    if any(map(is_dask_array, extrema)):
        extrema = compute_values(extrema, context)
    for column, values in enumerate(zip(*map(np.ndarray.tolist, extrema), strict=True)):
        check_integer_range(min(values), max(values), names, column)


def check_integer_range(
    minimum: int, maximum: int, names: Sequence[str], column: str | int
) -> None:
    """Rejects a `column` of large integers whose differences float64 would lose to rounding."""
    magnitude = max(-minimum, maximum)
    min_range = MIN_RELATIVE_INTEGER_RANGE * magnitude
    if magnitude >= EXACT_INTEGER_LIMIT and 0 < maximum - minimum < min_range:
        raise NumericRangeError(
            f"column {column!r} of {' and '.join(names)} contains integers near {magnitude:.3g} "
            "that differ too little for float64 to resolve; subtract a common offset",
            argument=names[0] if len(names) == 1 else None,
            column=column,
        )


def compute_missing_mask(array: Array) -> BoolArray:
    if array.dtype.kind == "O":
        return np.fromiter(map(is_missing_object, array.flat), bool).reshape(array.shape)
    return np.asarray(array != array)


def is_missing_object(value: object) -> bool:
    # For NaN and NaT the comparison is True; for pandas.NA it is pandas.NA.
    comparison: object = value != value
    return value is None or (
        bool(comparison) if isinstance(comparison, bool | np.bool_) else comparison is value
    )


def find_incomplete_rows(array: Array) -> BoolArray:
    """Returns the mask of the rows that have a missing value."""
    masks = [compute_missing_mask(chunk).any(axis=1) for _, chunk in iterate_chunks(array)]
    return np.concatenate(masks) if masks else np.zeros(0, dtype=bool)


def compute_max_abs_value(array: Array, name: str) -> float:
    """Returns the maximum absolute value of a numeric array. Raises if a value is not finite."""
    if isinstance(array, DeviceArray) and math.isfinite(value := array.compute_max_abs_value()):
        return value
    max_abs_value = 0.0
    for start, chunk in [(0, array)] if array.nbytes <= CHUNK_BYTES else iterate_chunks(array):
        # argmin and argmax have less call overhead than min and max, and also select a NaN.
        minimum, maximum = float(chunk.item(chunk.argmin())), float(chunk.item(chunk.argmax()))
        if not (math.isfinite(minimum) and math.isfinite(maximum)):
            _raise_nonfinite_error(chunk, name, start)
        max_abs_value = max(max_abs_value, -minimum, maximum)
    return max_abs_value


def scan_array(
    array: Data, name: str, selection: Array, context: SchedulerOptions | None
) -> tuple[float, Array]:
    """Returns `compute_max_abs_value` and the rows `selection`, in one pass over a Dask array."""
    if not is_dask_array(array):
        return compute_max_abs_value(array, name), selection
    *extrema, selection = compute_values([array.min(), array.max(), selection], context)
    minimum, maximum = map(float, extrema)
    if not (math.isfinite(minimum) and math.isfinite(maximum)):
        row = int(compute_values([np.isfinite(array).all(axis=1).argmin()], context)[0])
        _raise_nonfinite_error(compute_values([array[row : row + 1]], context)[0], name, row)
    return max(-minimum, maximum), selection


def _raise_nonfinite_error(chunk: Array, name: str, row_offset: int) -> NoReturn:
    row, column = np.argwhere(~np.isfinite(chunk))[0].tolist()
    if np.isinf(chunk[row, column]):
        raise_infinite_value_error(name, row_offset + row, column)
    raise_missing_value_error(name, row_offset + row, column)


def raise_infinite_value_error(name: str, row: int, column: str | int) -> NoReturn:
    raise InfiniteValueError(
        f"{name} has an infinite value at row {row}, column {column!r}; drop that row or clip the "
        "value",
        argument=name,
        row=row,
        column=column,
    )


def raise_missing_value_error(name: str, row: int, column: str | int) -> NoReturn:
    raise MissingValueError(
        f"{name} has a missing value at row {row}, column {column!r}; impute it, or drop that row",
        argument=name,
        row=row,
        column=column,
    )
