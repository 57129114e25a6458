"""Reads a column of period labels, divides the rows by it, and looks labels up."""

import datetime
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import narwhals.stable.v2 as nw

from .._data.dataframes import read_table
from .._data.tables import CategoricalColumn, ColumnName, Table, find_missing_values
from .._messages import Option
from .._types import Array, IndexArray
from ..exceptions import DataError, MissingValueError, SampleSizeError
from .period_order import compute_text_keys
from .reference import MIN_ROW_COUNT

MILLISECONDS_PER_DAY = 86_400_000  # float64 days resolve no finer unit
# Among more periods than this, those of 2 or 3 rows are taken for timestamps that coincide.
MAX_SMALL_PERIOD_COUNT = 1000
_UNIT_PATTERNS = frozendict(
    {r"\d{4}-\d\d": "M", r"\d{4}-?\d\d-?\d\d": "D", r"\d{4}-\d\d-\d\d[T ]\d\d": "h"}
)


class PeriodLabels(NamedTuple):
    """The labels in ascending order. Only a local time may be repeated."""

    values: Array  # datetime64, timedelta64, int64, float64, or objects that are strings
    # For a column with a time zone: `values` are local times, and these are the UTC times.
    utc_times: Array | None = None

    @property
    def has_repeated_times(self) -> bool:
        """Whether a local time occurs twice, as when daylight saving time ends."""
        return self.utc_times is not None and len(np.unique(self.values)) < len(self.values)

    def format_values(self) -> list[str]:
        """Returns distinct texts. If a local time is repeated, all have their UTC offset."""
        values = self.values
        if values.dtype.kind != "M":
            return [*map(str, values if values.dtype == "m8[ns]" else values.tolist())]
        unit = next(u for u in ("D", "m", "s", "us", "ns") if _are_whole_units(values, u))
        texts = [*map(str, values.astype(f"M8[{unit}]"))]
        _, offsets = self._split_times()
        if offsets is None or not self.has_repeated_times:
            return texts
        zones = map(datetime.timezone, offsets.tolist())
        return [
            f"{text}{datetime.time(tzinfo=z):%:z}" for text, z in zip(texts, zones, strict=True)
        ]

    def find_indices(self, label: object) -> list[int]:
        """Returns the periods that `label` denotes: several only for a repeated local time.

        Accepts the usual spellings of a date: text, Python, NumPy and pandas objects.
        """
        values, text = self.values, str(label)
        if text in (texts := self.format_values()):
            return [texts.index(text)]
        if values.dtype.kind == "m":
            if not isinstance(label, datetime.timedelta | np.timedelta64):
                return []
            return [index for index, value in enumerate(values) if label == value]
        if values.dtype.kind in "if":
            return [index for index, value in enumerate(values.tolist()) if label == value]
        target, target_offset = _parse_times([text])
        times, offsets = _parse_times(texts) if values.dtype.kind == "O" else self._split_times()
        if np.isnat(target[0]) or not _has_resolution(times[~np.isnat(times)], text, target[0]):
            return []
        if offsets is not None and target_offset is not None:
            times, target = times - offsets, target - target_offset
        return [*map(int, np.flatnonzero(times == target))]

    def _split_times(self) -> tuple[Array, Array | None]:
        """Returns the local times and any UTC offsets."""
        if self.utc_times is None:
            return self.values, None
        return self.values, self.values.astype("M8[ms]") - self.utc_times


class PeriodGroups(NamedTuple):
    """The rows of a table by period."""

    labels: PeriodLabels
    codes: IndexArray  # each row's index in `labels`

    @property
    def sizes(self) -> IndexArray:
        return np.bincount(self.codes)

    def list_row_indices(self) -> list[IndexArray]:
        """Returns the rows of each period, in their order in the table."""
        return np.split(np.argsort(self.codes, kind="stable"), np.cumsum(self.sizes)[:-1])

    def check_sizes(self, period: ColumnName, argument: str) -> None:
        """Rejects labels that are timestamps or identifiers of single rows."""
        sizes = self.sizes
        min_size = MIN_ROW_COUNT if len(sizes) > MAX_SMALL_PERIOD_COUNT else 2
        if len(sizes) >= MIN_ROW_COUNT and 2 * sizes[sizes < min_size].sum() > len(self.codes):
            raise SampleSizeError(
                t"{Option('period', period)} has {len(sizes):,} distinct values in the "
                t"{len(self.codes):,} rows of {argument}, but a period needs at least "
                t"{MIN_ROW_COUNT} rows; round timestamps to the hour, day or week, as with pandas' "
                t".dt.floor('D') or Polars' .dt.truncate('1d')",
                argument=argument,
                column=period,
            )


def read_periods(column: Any, period: ColumnName, argument: str) -> PeriodGroups:
    """`column` is a narwhals data frame or a `Table` whose only column is `period`."""
    series = None if isinstance(column, Table) else next(column.iter_columns())
    table = column if series is None else read_table(column, argument, integers_as_categories=True)
    ((kind, values),) = table.get_columns().values()
    if kind == "vector":
        raise DataError(
            t"{Option('period', period)} names a column of vectors in {argument}; name a column of "
            t"dates, integers or text",
            argument=argument,
            column=period,
        )
    if (missing_mask := find_missing_values(values)).any():
        row = int(missing_mask.argmax())
        raise MissingValueError(
            t"{Option('period', period)} is missing in {int(missing_mask.sum()):,} of the rows of "
            t"{argument}, first at row {row}; fill it, or drop those rows",
            argument=argument,
            row=row,
            column=period,
        )
    if isinstance(values, CategoricalColumn):
        return _group_categories(values, _list_ordered_categories(series))
    if kind == "number":
        labels, codes = np.unique(values, return_inverse=True)
        is_integer = (np.abs(labels) < 2**53).all() and not (labels % 1).any()
        return PeriodGroups(PeriodLabels(labels.astype(np.int64 if is_integer else float)), codes)
    if series is not None and series.dtype in (nw.Datetime, nw.Duration):
        return _group_times(series)
    labels, codes = np.unique(np.rint(values * MILLISECONDS_PER_DAY), return_inverse=True)
    times = labels.astype(np.int64).astype("M8[ms]" if kind == "date" else "m8[ms]")
    return PeriodGroups(PeriodLabels(_simplify_times(times)), codes)


def _group_times(series: Any) -> PeriodGroups:
    """Reads the series in its own unit, which may be finer than a table's."""
    if not getattr(series.dtype, "time_zone", None):
        times, codes = np.unique(series.to_numpy(), return_inverse=True)
        return PeriodGroups(PeriodLabels(_simplify_times(times)), codes)
    all_times = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
    times, first_rows, codes = np.unique(all_times, return_index=True, return_inverse=True)
    local_times = series[first_rows].dt.replace_time_zone(None).to_numpy()
    return PeriodGroups(PeriodLabels(_simplify_times(local_times), times.astype("M8[ms]")), codes)


def _list_ordered_categories(series: Any) -> list[Hashable]:
    """Returns the categories of a series whose type orders them, and otherwise none."""
    if series is None or series.dtype not in (nw.Categorical, nw.Enum):
        return []
    return series.cat.get_categories().to_list() if nw.is_ordered_categorical(series) else []


def _group_categories(column: CategoricalColumn, ordered: Sequence[Hashable]) -> PeriodGroups:
    used_codes, first_rows, codes = np.unique(column.codes, return_index=True, return_inverse=True)
    categories: list[Any] = [column.categories[code] for code in used_codes.tolist()]
    keys: list[Any]
    if all(isinstance(category, datetime.date) for category in categories):
        local_times, offsets = _parse_times(map(str, categories))
        times = local_times if offsets is None else local_times - offsets
        order = np.argsort(times)
        utc_times = None if offsets is None else times[order].astype("M8[ms]")
        time_labels = PeriodLabels(_simplify_times(local_times[order]), utc_times)
        return PeriodGroups(time_labels, np.argsort(order)[codes])
    if all(type(c) in (int, float) and abs(c) < 2**63 for c in categories):
        labels, keys = np.array(categories), categories
    else:
        labels = np.array([*map(str, categories)], dtype=object)
        ranks = {category: rank for rank, category in enumerate(ordered)}
        if ranks.keys() >= {*categories}:
            keys = [ranks[category] for category in categories]
        else:
            keys = compute_text_keys(labels.tolist()) or first_rows.tolist()
    order = np.array(sorted(range(len(keys)), key=keys.__getitem__))
    return PeriodGroups(PeriodLabels(labels[order]), np.argsort(order)[codes])


def _simplify_times(times: Array) -> Array:
    """Returns the times in days, microseconds or nanoseconds: the first that is exact."""
    unit = next(unit for unit in ("D", "us", "ns") if _are_whole_units(times, unit))
    return times.astype(f"{times.dtype.kind}8[{unit}]")


def _are_whole_units(times: Array, unit: str) -> bool:
    return bool((times.astype(f"{times.dtype.kind}8[{unit}]") == times).all())


def _has_resolution(times: Array, text: str, start: np.datetime64) -> bool:
    """Returns False if `text` names a month, week, day or hour, and the periods are shorter."""
    if re.fullmatch(r"\d{4}-?W\d\d", text):
        return not ((times - start) % np.timedelta64(1, "W")).any()
    units = (unit for pattern, unit in _UNIT_PATTERNS.items() if re.fullmatch(pattern, text))
    return all(_are_whole_units(times, unit) for unit in units)


def _parse_times(texts: Iterable[str]) -> tuple[Array, Array | None]:
    """Returns the local times of ISO 8601 texts, or NaT, and their UTC offsets if any has one."""
    times: list[np.datetime64] = []
    offsets: list[datetime.timedelta | None] = []
    for text in texts:
        try:
            time = datetime.datetime.fromisoformat(re.sub(r"^\d{4}-\d\d$", r"\g<0>-01", text))
        except ValueError:
            times.append(np.datetime64("NaT", "us"))
            offsets.append(None)
            continue
        times.append(np.datetime64(time.replace(tzinfo=None)))
        offsets.append(time.utcoffset())
        if (match := re.search(r"\.\d{6}(\d{3})", text)) and int(match[1]):
            times[-1] += np.timedelta64(int(match[1]), "ns")
    if all(offset is None for offset in offsets):
        return np.array(times), None
    return np.array(times), np.array(
        [offset or datetime.timedelta() for offset in offsets], "m8[s]"
    )
