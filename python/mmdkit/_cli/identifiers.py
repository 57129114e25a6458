"""Finds the columns that number or date the rows, and so differ between any two files.

The rules see only the reference, so no change in a batch can cause a column to be left out.
"""

import itertools
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .._data.tables import CategoricalColumn, Column, ColumnKind, Table, find_missing_values
from .._types import Array, FloatArray, IndexArray
from .cell_parsers import extract_number
from .type_inference import SAMPLE_VALUE_COUNT, has_few_categories

PERIOD_PART = "constant within each period"
IDENTIFIER, TIMESTAMP = "a row identifier", "a running timestamp"
# In fewer rows, chance alone sorts a column or makes its values distinct.
MIN_ROW_COUNT = 8
# Allows for a few rows that are repeated or arrive late.
MIN_CONFORMING_FRACTION = 0.95

_KEY_NAME = re.compile(r"(.* )?(id|uid|uuid|guid|key)|rowid|index|idx|row( number| num| no)?")
_TIME_NAME = re.compile(r"((created|updated|modified|date|time|stamp|timestamp|datetime|ts|at) ?)+")
_CALENDAR_NAME = re.compile(r"((hour|day|week|weekday|month|quarter|year|date|period|of) ?)+")
_SUSPECT_NAME = re.compile(
    r".*id|id .*|(.* )?(key|no|nr|num|number|ts|at|timestamp|datetime|date|epoch)"
    r"|index|idx|row|t|time|created|updated|modified|day|week|month|quarter|year|period"
)


class ColumnRole(NamedTuple):
    description: str
    is_certain: bool  # only then is the column left out without being asked
    is_ordered: bool


def classify_column(name: str, kind: ColumnKind, column: Column) -> ColumnRole | None:
    """Returns what a column of the reference may be, or None for a plain measurement."""
    words, values = _split_words(name), _get_present_values(column)
    if len(values) < 2 or values.ndim > 1:
        return None
    is_large = len(values) >= MIN_ROW_COUNT
    has_key_name = is_key_name(name)
    is_suspect = bool(_SUSPECT_NAME.fullmatch(words))
    if isinstance(column, CategoricalColumn):
        if is_large and _is_distinct(values) and (has_key_name or not is_possibly_numeric(column)):
            return ColumnRole(IDENTIFIER, True, False)
        is_flag = all(isinstance(category, bool) for category in column.categories)
        return ColumnRole(IDENTIFIER, False, False) if is_suspect and not is_flag else None

    steps = np.diff(values)
    is_ordered = is_large and _is_ordered(steps)
    has_time_name = bool(_TIME_NAME.fullmatch(words))
    if kind == "date":
        # Sorted birth dates are in order too, but have no time of day and no regular step.
        has_times = len(np.unique(np.round(values % 1, 6))) >= MIN_ROW_COUNT
        is_running = has_time_name or has_times or _is_regular(steps)
        return ColumnRole(TIMESTAMP, bool(is_ordered and is_running), is_ordered)
    is_integral = kind == "number" and (np.isfinite(values) & (np.rint(values) == values)).all()
    if is_integral and is_large and ((steps == 1).all() or (has_key_name and _is_distinct(values))):
        return ColumnRole(IDENTIFIER, True, is_ordered)
    if is_ordered and has_time_name and _is_unix_time(values):
        return ColumnRole(TIMESTAMP, True, True)
    # Fractions and flags are measurements under any name, such as `uric_acid` or `paid`.
    may_be_key = is_suspect and (is_integral or _is_unix_time(values))
    if is_ordered or (may_be_key and not np.isin(values, (0, 1)).all()):
        return ColumnRole(f"{IDENTIFIER} or {TIMESTAMP}", False, is_ordered)
    return None


def classify_with_periods(
    name: str, kind: ColumnKind, column: Column, period_rows: Sequence[IndexArray]
) -> ColumnRole | None:
    """As `classify_column`, but a column runs only if it does so from one period to the next."""
    role = classify_column(name, kind, column)
    if kind == "vector" or not period_rows:
        return role
    words = _split_words(name)
    is_calendar = bool(_CALENDAR_NAME.fullmatch(words))
    if not (role or is_calendar):
        return None
    values = column.codes if isinstance(column, CategoricalColumn) else column
    is_present = ~find_missing_values(column)
    parts = [part for rows in period_rows if len(part := values[rows[is_present[rows]]])]
    if is_calendar and parts and all(part.min() == part.max() for part in parts):
        return ColumnRole(PERIOD_PART, True, False)
    if role is None or role.is_certain or kind == "category":
        return role
    if _is_ordered(np.diff([np.median(part) for part in parts])):
        return ColumnRole(role.description, kind == "date", True)
    if len(values) >= MIN_ROW_COUNT * len(parts) and all((np.diff(x) == 1).all() for x in parts):
        return ColumnRole(IDENTIFIER, True, True)  # it restarts in each period
    # A column that only sorts each period's rows, such as a time of day, is a measurement.
    is_suspect = kind == "date" or not role.is_ordered or _SUSPECT_NAME.fullmatch(words)
    return role._replace(is_ordered=False) if is_suspect else None


def is_key_name(name: str) -> bool:
    return bool(_KEY_NAME.fullmatch(_split_words(name)))


def _split_words(name: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def has_repeated_keys(column: Column) -> bool:
    """Returns whether a batch repeats the values of a column that is a key in the reference."""
    values = _get_present_values(column)
    return len(values) >= MIN_ROW_COUNT and 2 * len(np.unique(values)) < len(values)


def is_possibly_numeric(column: CategoricalColumn) -> bool:
    """Returns whether the categories may be numbers or dates, whose shift equality cannot see."""
    if has_few_categories(len(column.categories), len(column.codes)):
        return False
    sample = itertools.islice(column.categories, SAMPLE_VALUE_COUNT)
    is_number = ~np.isnan(list(map(_extract_number, sample)))
    return bool(2 * is_number.sum() > len(is_number))


def convert_to_numbers(table: Table, names: Iterable[str]) -> Table:
    """Returns `table` with the categorical columns in `names` read as numbers."""
    columns = table.get_columns()
    for name in names:
        columns[name] = "number", _extract_numbers(table.categorical_columns[name])
    return Table.from_columns(columns)


def _extract_numbers(column: CategoricalColumn) -> FloatArray:
    return np.array([*map(_extract_number, column.categories), np.nan])[column.codes]


def _extract_number(category: Hashable) -> float:
    value = extract_number(str(category))
    return value if np.isfinite(value) else np.nan


def _get_present_values(column: Column) -> Array:
    if isinstance(column, CategoricalColumn):
        return column.codes[~find_missing_values(column)]
    return column[np.isfinite(column)].astype(np.float64) if column.ndim == 1 else column


def _is_distinct(values: Array) -> bool:
    return len(np.unique(values)) >= MIN_CONFORMING_FRACTION * len(values)


def _is_ordered(steps: Array) -> bool:
    """A measurement that changes once or twice is not in order."""
    counts = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(max(counts) >= max(3, MIN_CONFORMING_FRACTION * sum(counts)))


def _is_regular(steps: Array) -> bool:
    """The tolerance admits months of different lengths."""
    step = np.median(steps)
    return bool(np.mean(np.abs(steps - step) < 0.15 * abs(step)) >= MIN_CONFORMING_FRACTION)


def _is_unix_time(values: Array) -> bool:
    """Returns whether the values are times from 1985 to 2096, in seconds down to nanoseconds."""
    low, high = values.min(), values.max()
    return any(5e8 * 1000**power <= low and high < 4e9 * 1000**power for power in range(4))
