"""Conversion of aligned samples to a row set: finite values, merged constants and scaling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._types import Array
from .arrays import (
    EXACT_INTEGER_LIMIT,
    NUMERIC_DTYPE_KINDS,
    check_integer_resolution,
    compute_max_abs_value,
    scan_array,
)
from .lazy_arrays import SchedulerOptions, select_pooled_rows
from .rounding import RoundedConstants, find_rounded_constants
from .rows import ColumnSubset, RowSet
from .scaling import ColumnScaler, RepeatedScaling, Scaling, fit_scaler
from .storage import transform_rows
from .tables import Schema, Table, cast_to_categorical, cast_to_schema, check_column_count
lazy from .categories import encode_categorical_arrays
lazy from .encoding import TableEncoder

SUBSAMPLE_ROW_COUNT = 1000
_FITTED_DATA_NAME = "the data that the kernel was fitted to"


class RowSetOptions(NamedTuple):
    allow_categories: bool
    scaling: Scaling
    # If set, the transform is fitted to a random subsample, and left pending in the row set.
    subsample_seed: tuple[int, int] | None = None
    context: SchedulerOptions | None = None


@dataclass(frozen=True)
class _RowTransform:
    constants: RoundedConstants | None
    scaler: ColumnScaler | None
    use_float32: bool

    def __call__(self, rows: Array) -> Array:
        if self.constants is not None:
            rows = self.constants.merge_values(rows)
        if self.scaler is None:
            return rows
        values = self.scaler.scale_values(rows, uses_float32=self.use_float32)
        return values.astype(np.float32) if self.use_float32 else values


def build_table_rows(tables: Mapping[str, Table], scaling: Scaling) -> RowSet:
    """Returns the row set of tables that have one schema."""
    if isinstance(scaling, ColumnScaler):
        tables = {name: cast_for_scaler(table, name, scaling) for name, table in tables.items()}
    for name, table in tables.items():
        table.check_no_missing(name)
        table.check_no_infinite(name)
    samples = list(tables.values())
    schema = samples[0].schema
    transform = _fit_transform([table.numeric_values for table in samples], scaling, schema)
    if transform is not None:
        samples = [
            replace(table, numeric_values=transform_rows(table.numeric_values, transform))
            for table in samples
        ]
    scaler = None if transform is None else transform.scaler
    row_counts = scaling.counts if isinstance(scaling, RepeatedScaling) else None
    return TableEncoder.encode_pooled(samples, row_counts)._replace(schema=schema, scaler=scaler)


def build_array_rows(
    arrays: Mapping[str, Array], options: RowSetOptions, subset: ColumnSubset | None
) -> RowSet:
    allow_categories, scaling, subsample_seed, context = options
    first_name = next(iter(arrays))
    for name, array in arrays.items():
        check_column_count(array.shape[1], name, arrays[first_name].shape[1], first_name)
    if isinstance(scaling, ColumnScaler):
        _check_fitted_column_count(arrays[first_name].shape[1], first_name, scaling)
    if allow_categories and any(
        array.dtype.kind not in NUMERIC_DTYPE_KINDS for array in arrays.values()
    ):
        arrays = encode_categorical_arrays(arrays)
    samples = tuple(arrays.values())
    if subsample_seed is None:
        max_abs_value = max([compute_max_abs_value(array, name) for name, array in arrays.items()])
        fit_arrays: Sequence[Array] = samples
    else:
        max_abs_value, fit_arrays = _scan_with_subsample(arrays, subsample_seed, context)
    transform = _fit_transform(fit_arrays, scaling, None)
    if max_abs_value >= EXACT_INTEGER_LIMIT:
        if allow_categories:  # float64 could round different integers to the same value
            if transform is not None:
                arrays = {name: transform_rows(array, transform) for name, array in arrays.items()}
            options = options._replace(allow_categories=False)
            return build_array_rows(encode_categorical_arrays(arrays), options, None)
        check_integer_resolution(samples, list(arrays), context)
    if transform is None:
        return RowSet(samples, max_abs_value, column_subset=subset)
    rows = RowSet(samples, max_abs_value, scaler=transform.scaler, column_subset=subset)
    if subsample_seed is not None:
        return rows._replace(pending_transform=transform)
    samples = tuple([transform_rows(array, transform) for array in samples])
    max_abs_value = max([compute_max_abs_value(array, first_name) for array in samples])
    return rows._replace(arrays=samples, max_abs_value=max_abs_value)


def _scan_with_subsample(
    arrays: Mapping[str, Array], seed: tuple[int, int], context: SchedulerOptions | None
) -> tuple[float, list[Array]]:
    """Returns the maximum absolute value and a subsample.

    The subsample is uniform over the pooled rows, regardless of their sample, which keeps the
    level exact.
    """
    row_count, rng = sum(map(len, arrays.values())), np.random.default_rng(seed)
    indices = rng.choice(row_count, min(row_count, SUBSAMPLE_ROW_COUNT), replace=False)
    selections = select_pooled_rows(list(arrays.values()), np.sort(indices))
    scans = [
        scan_array(array, name, selection, context)
        for (name, array), selection in zip(arrays.items(), selections, strict=True)
    ]
    return max(value for value, _ in scans), [rows for _, rows in scans if len(rows)]


def _fit_transform(
    arrays: Sequence[Array], scaling: Scaling, schema: Schema | None
) -> _RowTransform | None:
    """Returns None if the numeric columns stay as they are."""
    if (constants := find_rounded_constants(arrays)) is not None:
        arrays = [transform_rows(array, constants.merge_values) for array in arrays]
    scaler = fit_scaler(arrays, scaling, schema)
    if constants is None and scaler is None:
        return None
    return _RowTransform(constants, scaler, all(array.dtype.char in "ef" for array in arrays))


def cast_for_scaler(table: Table, name: str, scaler: ColumnScaler) -> Table:
    if scaler.schema is not None:
        kinds, is_named, vector_sizes = scaler.schema
        table = cast_to_categorical(table, [key for key in kinds if kinds[key] == "category"])
        return cast_to_schema(table, name, kinds, _FITTED_DATA_NAME, is_named, vector_sizes)
    _check_fitted_column_count(table.numeric_values.shape[1], name, scaler)
    return table


def _check_fitted_column_count(count: int, name: str, scaler: ColumnScaler) -> None:
    check_column_count(count, name, len(scaler.divisors), _FITTED_DATA_NAME)
