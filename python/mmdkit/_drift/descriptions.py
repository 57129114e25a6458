"""Describes values and changes of columns in their original units."""

import datetime
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .._data.rounding import FLOAT32_TOLERANCE
from .._data.tables import (
    CategoricalColumn,
    Column,
    ColumnKind,
    ColumnName,
    Table,
    find_missing_values,
)
from .._display import format_label
from .._types import Array, FloatArray

MAX_CATEGORY_LENGTH = 40
# Another percentile describes a change only if its rank moves this many times as far as the
# median's, and enough rows lie beyond it.
PERCENTILES, TAIL_CHANGE_RATIO, MIN_TAIL_ROW_COUNT = (1, 10, 25, 75, 90, 99), 2, 3
MICROSECONDS_PER_DAY = 86_400_000_000


class ColumnDigest(NamedTuple):
    """What a description needs of one column of one sample. A vector counts as its distance."""

    kind: ColumnKind
    missing_rate: float
    sorted_values: FloatArray  # the finite ones
    category_fractions: dict[Hashable, float]

    @classmethod
    def from_column(cls, kind: ColumnKind, column: Column) -> ColumnDigest:
        missing_rate = float(find_missing_values(column).mean())
        if isinstance(column, CategoricalColumn):
            return cls(kind, missing_rate, np.zeros(0), compute_category_fractions(column))
        return cls(kind, missing_rate, np.sort(get_finite_values(column)), {})

    def get_percentile(self, percent: int) -> float:
        rank, values = percent * (len(self.sorted_values) - 1) / 100, self.sorted_values
        return float(values[math.floor(rank)] / 2 + values[math.ceil(rank)] / 2)

    def describe_typical_value(self) -> str:
        if self.category_fractions:
            category, fraction = max(self.category_fractions.items(), key=lambda item: item[1])
            return f"{fraction:.0%} {format_label(category, MAX_CATEGORY_LENGTH)}"
        if not len(self.sorted_values):
            return "all missing" if self.missing_rate == 1 else "all infinite"
        median = format_value(self.kind, self.get_percentile(50))
        return f"median{' distance' * (self.kind == 'vector')} {median}"


def describe_change(before: ColumnDigest, after: ColumnDigest, effect_size: float) -> str:
    """Names the missing rate, the category, the percentile or the range that changed most."""
    p, q = before.missing_rate, after.missing_rate
    divergence = (compute_discrimination(p, q) + compute_discrimination(1 - p, 1 - q)) / 2
    if 1 in (p, q) or 0 < effect_size**2 <= 2 * divergence:
        return f"missing {format_rate(p)} -> {format_rate(q)}"
    if before.category_fractions:
        old, new = before.category_fractions, after.category_fractions
        # A new category counts twice, so that it is named instead of one that it replaces.
        category = max(
            new | old,
            key=lambda x: compute_discrimination(old.get(x, 0), new.get(x, 0)) * (2 - (x in old)),
        )
        rates = (format_rate(fractions.get(category, 0)) for fractions in (old, new))
        return f"{format_label(repr(category), MAX_CATEGORY_LENGTH)} {' -> '.join(rates)}"
    if not (len(before.sorted_values) and len(after.sorted_values)):
        return f"{before.describe_typical_value()} -> {after.describe_typical_value()}"
    percent, rank_shift = _select_percentile(before, after)
    suffix = " distance" * (before.kind == "vector")
    # A shift moves a rank by about the effect size. Rows that gather in one range do not.
    if 2 * rank_shift < effect_size and (text := _describe_range(before, after)):
        return f"{suffix} {text}".lstrip()
    name = {1: "1st percentile", 50: "median"}.get(percent, f"{percent}th percentile")
    texts = _format_pair(before.kind, before.get_percentile(percent), after.get_percentile(percent))
    return f"{name}{suffix} {' -> '.join(texts)}"


def _select_percentile(before: ColumnDigest, after: ColumnDigest) -> tuple[int, float]:
    """Also returns how far its rank moved, on the arcsine scale, where noise is uniform."""
    min_percent = 100 * MIN_TAIL_ROW_COUNT / len(after.sorted_values)
    percents = [50, *(x for x in PERCENTILES if min_percent <= x <= 100 - min_percent)]
    values = np.array([[*map(digest.get_percentile, percents)] for digest in (before, after)])
    margins = _compute_margins(before, values)
    ranks = np.searchsorted(before.sorted_values, [values - margins, values + margins]).mean(axis=0)
    shifts = np.ptp(np.arcsin(np.sqrt(ranks / len(before.sorted_values))), axis=0)
    index = int(shifts.argmax()) if shifts.max() > TAIL_CHANGE_RATIO * shifts[0] else 0
    return percents[index], float(shifts.max())


def _describe_range(before: ColumnDigest, after: ColumnDigest) -> str:
    """Names the range between two of the reference's deciles that gained most, if any did."""
    cuts = np.array([*map(before.get_percentile, range(0, 101, 10))])
    limits = cuts + _compute_margins(before, cuts)
    old, new = (
        np.diff(np.searchsorted(digest.sorted_values, limits, "right"))
        * ((1 - digest.missing_rate) / len(digest.sorted_values))
        for digest in (before, after)
    )
    index = int(np.argmax(np.sqrt(new) - np.sqrt(old)))
    if new[index] <= old[index]:
        return ""
    low, high = _format_pair(before.kind, *cuts[index : index + 2].tolist())
    return f"in ({low}, {high}] {format_rate(old[index])} -> {format_rate(new[index])}"


def _compute_margins(reference: ColumnDigest, values: FloatArray) -> FloatArray:
    """Returns the differences from `values` that the rounding of the reference can explain."""
    width = reference.get_percentile(90) / 2 - reference.get_percentile(10) / 2
    return 2 * FLOAT32_TOLERANCE * width + 1e-12 * np.abs(values)


def _format_pair(kind: ColumnKind, first: float, second: float) -> list[str]:
    """Adds digits where the difference is small next to the values, as for latitudes."""
    magnitude, difference = abs(first), abs(second - first)
    ratio = magnitude / difference if magnitude > difference > 1e-6 * magnitude else 1
    digits = max(4, 2 + math.ceil(math.log10(ratio)))
    return [format_value(kind, value, digits) for value in (first, second)]


def compute_discrimination(p: float, q: float) -> float:
    """Returns twice the contribution of one cell to the squared effect size."""
    return (p - q) ** 2 / (p + q or 1)


def compute_category_fractions(column: CategoricalColumn) -> dict[Hashable, float]:
    codes, counts = np.unique(column.codes[column.codes >= 0], return_counts=True)
    categories = map(column.categories.__getitem__, codes.tolist())
    return dict(zip(categories, (counts / len(column.codes)).tolist(), strict=True))


def list_categories(column: CategoricalColumn) -> list[Hashable]:
    """Returns each row's category, or None where it is missing."""
    return [None if code < 0 else column.categories[code] for code in column.codes.tolist()]


def get_finite_values(column: Column) -> FloatArray:
    values = np.asarray(column, dtype=np.float64)
    return values[np.isfinite(values)]


def format_rate(rate: float) -> str:
    """NaN, for a rate that has no meaning, gives an empty string."""
    if math.isnan(rate):
        return ""
    return f"{rate:.0%}" if rate in (0, 1) else f"{rate:.1%}" if rate >= 5e-4 else "<0.1%"


def format_value(kind: ColumnKind, value: float, digits: int = 4) -> str:
    if not math.isfinite(value):
        return "missing" if math.isnan(value) else str(value)
    if kind == "date":
        return format_label(str(np.datetime64(round(value * 86_400), "s")).replace("T", " "))
    if kind == "duration":
        return "-" * (value < 0) + str(datetime.timedelta(seconds=round(abs(value) * 86_400, 3)))
    return f"{value:,.0f}" if 10**digits - 1 <= abs(value) < 1e15 else f"{value:z.{digits}g}"


def format_cells(table: Table, names: Iterable[ColumnName]) -> list[list[str]]:
    """Returns the text of each row's values in the columns `names`."""
    columns, texts = table.get_columns(), []
    for name in names:
        kind, column = columns[name]
        if isinstance(column, CategoricalColumn) or name in table.exact_integers:
            values = _restore_column(table, name, kind, column)
            texts.append(["missing" if value is None else str(value) for value in values])
        elif kind == "vector":
            texts.append([*map(_format_vector, column)])
        else:
            texts.append([format_value(kind, value, 6) for value in column.tolist()])
    return [[*row] for row in zip(*texts, strict=True)]


def _format_vector(vector: Array) -> str:
    if np.isnan(vector).all():
        return "missing"
    return f"[{', '.join(f'{value:.3g}' for value in vector[:3])}{', ...' * (len(vector) > 3)}]"


def restore_columns(table: Table) -> dict[ColumnName, Array | Sequence[object]]:
    """Returns the columns with the types that the user passed. Dates are in UTC."""
    return {name: _restore_column(table, name, *item) for name, item in table.get_columns().items()}


def _restore_column(
    table: Table, name: ColumnName, kind: ColumnKind, column: Column
) -> Array | Sequence[object]:
    if isinstance(column, CategoricalColumn):
        return list_categories(column)
    if name in table.exact_integers:
        return table.exact_integers[name]
    if kind in ("number", "vector"):
        return column if kind == "number" else [*column]
    # Whole days and their fractions are converted separately, to keep every microsecond.
    fractions, days = np.modf(column)
    offsets = days.astype("m8[D]") + np.round(fractions * MICROSECONDS_PER_DAY).astype("m8[us]")
    values: Array = offsets + np.datetime64(0, "D") if kind == "date" else offsets
    return values
