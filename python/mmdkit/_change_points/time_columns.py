"""Columns that follow the row order, such as timestamps, and so differ between any two segments."""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from .._data.arrays import NUMERIC_DTYPE_KINDS
from .._data.rows import ColumnSubset
from .._data.tables import CategoricalColumn, ColumnName, Table
from .._messages import format_names
from .._types import Array, BoolArray, FloatArray
from ..exceptions import OptionError

type TimeColumnsOption = Literal["auto"] | ColumnName | Sequence[ColumnName]

SAMPLED_ROW_COUNT = 256
# A column is sorted if this fraction of its rows are near their rank. The tolerances are fractions
# of the row count; they allow for late rows and for local time.
MIN_SORTED_FRACTION, RANK_TOLERANCE, DATE_RANK_TOLERANCE = 0.8, 0.03, 0.15
# A sorted column with fewer values than the first is a flag; with fewer than the second, it may be
# either a batch number or a measurement with a few steps.
MIN_AMBIGUOUS_VALUE_COUNT, MIN_TIME_VALUE_COUNT = 3, 10
ISO_DATE_PATTERN = re.compile(r"\d{4}-[01]\d(-[0-3]\d([T ]\d\d.*)?)?")


class TimeColumns(NamedTuple):
    certain: list[ColumnName]
    ambiguous: list[ColumnName]  # they may be measurements


def select_time_columns(
    sample: Array | Table, subset: ColumnSubset | None, option: TimeColumnsOption
) -> TimeColumns:
    """Resolves `time_columns`. At least one column is in neither list."""
    names = _list_column_names(sample, subset)
    if isinstance(option, str) and option == "auto":
        certain, ambiguous = _detect_time_columns(sample, names) if len(names) > 1 else ([], [])
        if len(certain) == len(names):
            return TimeColumns([], [])
        return TimeColumns(certain, ambiguous if len(certain + ambiguous) < len(names) else [])
    selected = [*option] if np.iterable(option) and not isinstance(option, str) else [option]
    valid_names = names if subset is None else range(subset.total_count)
    if unknown := [name for name in selected if name not in valid_names]:
        problem = f"has {format_names(unknown)}, but the columns are {format_names(valid_names)}"
    elif all(name in selected for name in names):
        problem = "has every column of rows; at least one must remain to be compared"
    else:
        return TimeColumns([name for name in names if name in selected], [])
    raise OptionError(f"time_columns {problem}", option="time_columns", value=option)


def clear_columns(
    sample: Array | Table, subset: ColumnSubset | None, names: list[ColumnName]
) -> Array | Table:
    """Makes the columns constant. Removing them would break a kernel fitted to all columns."""
    if not names:
        return sample
    if not isinstance(sample, Table):
        is_cleared = [name in names for name in _list_column_names(sample, subset)]
        return np.where(is_cleared, sample[0], sample)
    values = sample.numeric_values
    is_cleared = [name in names for name in sample.get_numeric_names()]
    categorical_columns = {
        name: CategoricalColumn(np.full_like(codes, codes[0]) if name in names else codes, labels)
        for name, (codes, labels) in sample.categorical_columns.items()
    }
    return replace(
        sample,
        numeric_values=np.where(is_cleared, values[0], values),
        categorical_columns=categorical_columns,
    )


def _list_column_names(sample: Array | Table, subset: ColumnSubset | None) -> list[ColumnName]:
    if isinstance(sample, Table):
        return [*sample.kinds]
    return [*(range(sample.shape[1]) if subset is None else subset.indices.tolist())]


def _detect_time_columns(sample: Array | Table, names: list[ColumnName]) -> TimeColumns:
    if not isinstance(sample, Table):
        if sample.dtype.kind not in NUMERIC_DTYPE_KINDS:
            return TimeColumns([], [])
        return _classify_columns(sample, names, np.zeros(len(names), dtype=bool))
    columns: dict[ColumnName, Array] = {}
    date_flags = []
    for name, (kind, column) in sample.get_columns().items():
        if isinstance(column, CategoricalColumn):
            columns[name] = _encode_by_mean_index(column)
            date_flags.append(_are_iso_dates(column.categories))
        elif kind != "vector":
            columns[name] = column
            date_flags.append(kind == "date")
    if not columns:
        return TimeColumns([], [])
    return _classify_columns(np.array([*columns.values()]).T, [*columns], np.array(date_flags))


def _are_iso_dates(categories: Iterable[Hashable]) -> bool:
    return all(ISO_DATE_PATTERN.fullmatch(str(category)) for category in categories)


def _encode_by_mean_index(column: CategoricalColumn) -> Array:
    """Returns even codes that ascend if each category is one run of rows; none is a counter."""
    counts = np.maximum(np.bincount(column.codes), 1)
    mean_indices = np.bincount(column.codes, np.arange(len(column.codes))) / counts
    codes: Array = 2 * mean_indices.argsort(kind="stable").argsort()[column.codes]
    return codes


def _classify_columns(values: Array, names: list[ColumnName], is_date: BoolArray) -> TimeColumns:
    count = min(len(values) - 1, SAMPLED_ROW_COUNT)
    indices = np.arange(count) * (len(values) - 1) // count
    sampled, following = values[indices].astype(np.float64), values[indices + 1]
    ascending = np.sort(sampled, axis=0)
    value_counts = 1 + np.count_nonzero(ascending[1:] != ascending[:-1], axis=0)
    # The rows of a dominant value are near their rank in any order, so they are no evidence.
    is_evidence = sampled != ascending[count // 2]
    is_varied = (value_counts >= MIN_AMBIGUOUS_VALUE_COUNT) & (is_evidence.mean(axis=0) >= 0.5)
    tolerances = np.where(is_date, DATE_RANK_TOLERANCE, RANK_TOLERANCE)
    is_sorted = _find_sorted_columns(sampled, ascending, is_evidence, tolerances)
    is_sorted &= is_varied | is_date
    # A measurement's noise goes in both directions between adjacent rows.
    is_locally_sorted = (
        np.maximum((following >= sampled).mean(axis=0), (following <= sampled).mean(axis=0))
        >= MIN_SORTED_FRACTION
    )
    has_many_values = value_counts >= MIN_TIME_VALUE_COUNT
    is_integer = (sampled == np.rint(sampled)).all(axis=0)
    is_certain = is_sorted & (is_date | (has_many_values & is_locally_sorted))
    for index in np.flatnonzero(is_integer & is_varied & ~is_certain):
        is_certain[index] = _is_cyclic_counter(values[:, index])
    is_ambiguous = is_sorted & ~is_certain & (has_many_values | is_integer)
    return TimeColumns(
        *([names[index] for index in np.flatnonzero(mask)] for mask in (is_certain, is_ambiguous))
    )


def _find_sorted_columns(
    values: FloatArray, ascending: FloatArray, is_evidence: BoolArray, tolerances: FloatArray
) -> BoolArray:
    """Returns whether each column is nearly sorted, in either direction."""
    ranks, margins = np.arange(len(values))[:, None], np.ceil(tolerances * len(values)).astype(int)
    lower, upper = (
        np.take_along_axis(ascending, (ranks + offsets).clip(0, len(values) - 1), axis=0)
        for offsets in (-margins, margins)
    )
    counts = [
        ((lower[::step] <= values) & (values <= upper[::step]) & is_evidence).sum(axis=0)
        for step in (1, -1)
    ]
    is_sorted: BoolArray = np.maximum(*counts) > MIN_SORTED_FRACTION * is_evidence.sum(axis=0)
    return is_sorted


def _is_cyclic_counter(column: Array) -> bool:
    """Whether nearly every step is +1, or nearly every one -1, as for the day of the month."""
    steps = np.diff(column.astype(np.float64))
    unit_count = max(np.count_nonzero(steps == 1), np.count_nonzero(steps == -1))
    return bool(
        unit_count >= max(MIN_TIME_VALUE_COUNT, MIN_SORTED_FRACTION * np.count_nonzero(steps))
    )
