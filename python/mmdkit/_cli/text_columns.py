"""A column of text, which caches what each parser makes of its cells."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._data.arrays import EXACT_INTEGER_LIMIT
from .._data.time_parsers import ParsedCell, parse_date, parse_duration
from .._types import BoolArray, FloatArray, IndexArray
from .cell_parsers import MISSING_MARKERS, is_missing_marker, parse_number

type ScalarKind = Literal["number", "date", "duration"]

SCALAR_PARSERS: frozendict[ScalarKind, Callable[[str], ParsedCell]] = frozendict(
    {"date": parse_date, "duration": parse_duration, "number": parse_number}
)
PROBE_ROW_COUNT = 16

_WHITESPACE = " \t\r\n\xa0"
_PLAIN_NUMBER = re.compile(r"[-+]?\d*[.,]?\d*([eE][-+]?\d+)?")
# The number is valid with either decimal mark.
_TWO_WAY_NUMBER = r"^[-+]?(\d+|[1-9]\d{0,2}[.,]\d{3})$"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+(?P<zone>[-+Z].*)?)?")
_LEADING_ZERO = r"^0\d"


class PlainNumbers(NamedTuple):
    values: pa.ChunkedArray
    decimal_mark: str | None  # None if every value is an integer


class DistinctCells(NamedTuple):
    texts: list[str]
    counts: IndexArray
    marker_mask: BoolArray  # the texts such as NA
    codes: IndexArray  # per row, an index into `texts`; -1 for an empty cell


class ParsedCells(NamedTuple):
    """The values of the distinct cells of a column."""

    values: FloatArray  # [convention, distinct cell]
    invalid_mask: BoolArray  # likewise; a cell in another unit than `unit` is invalid
    unit: str

    def find_best_conventions(self) -> list[int]:
        """Returns the conventions with the fewest invalid cells."""
        counts = self.invalid_mask.sum(axis=1)
        return np.flatnonzero(counts == counts.min()).tolist()


class TextColumn:
    def __init__(self, cells: pa.ChunkedArray, missing_texts: Sequence[str] = ()) -> None:
        cells = pc.utf8_trim(cells, _WHITESPACE)
        self.cells = _replace_with_null(cells, cells, ["", *missing_texts])
        self._parsed_cells: dict[ScalarKind, ParsedCells] = {}

    @functools.cached_property
    def plain_numbers(self) -> PlainNumbers | None:
        """The fast path: numbers that Arrow parses, and that need no decision."""
        probe = [text for text in self.cells[:PROBE_ROW_COUNT].to_pylist() if text is not None]
        numbers = [text for text in probe if not is_missing_marker(text)]
        if not all(len(text) < 40 and _PLAIN_NUMBER.fullmatch(text) for text in numbers):
            return None
        cells, mark = self.cells, "," if any("," in text for text in numbers) else "."
        if mark == ",":
            if pc.any(pc.match_substring(cells, ".")).as_py():
                return None
            cells = pc.replace_substring(cells, ",", ".")
        values = _try_cast_cells(cells, pa.float64()) if len(numbers) == len(probe) else None
        if values is None:
            cells = _replace_with_null(cells, pc.ascii_lower(cells), sorted(MISSING_MARKERS))
            values = _try_cast_cells(cells, pa.float64())
        if values is None or not np.isfinite(array := values.to_numpy()).any():
            return None
        if ((array != np.floor(array)) & np.isfinite(array)).any():
            may_be_grouped = all(re.match(_TWO_WAY_NUMBER, text) for text in numbers)
            if may_be_grouped and pc.all(pc.match_substring_regex(cells, _TWO_WAY_NUMBER)).as_py():
                return None
            return PlainNumbers(values, mark)
        if pc.any(pc.match_substring_regex(cells, rf"{_LEADING_ZERO}|\.000$")).as_py():
            return None
        if np.nanmax(np.abs(array)) >= EXACT_INTEGER_LIMIT:
            integers = _try_cast_cells(cells, pa.int64()) or _try_cast_cells(cells, pa.uint64())
            return PlainNumbers(integers, None) if integers else None
        return PlainNumbers(values, None)

    @functools.cached_property
    def distinct_cells(self) -> DistinctCells:
        encoded = pc.dictionary_encode(self.cells.cast(pa.large_string())).combine_chunks()
        texts = encoded.dictionary.to_pylist()
        codes = encoded.indices.fill_null(-1).to_numpy().astype(np.int64)
        counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
        marker_mask = np.fromiter(map(is_missing_marker, texts), bool, len(texts))
        return DistinctCells(texts, counts, marker_mask, codes)

    def parse_cells(self, kind: ScalarKind) -> ParsedCells:
        if kind not in self._parsed_cells:
            parsed = self._parse_iso_dates() if kind == "date" else None
            self._parsed_cells[kind] = parsed or self._parse_distinct_cells(kind)
        return self._parsed_cells[kind]

    def _parse_iso_dates(self) -> ParsedCells | None:
        """The fast path for timestamps, which are distinct in nearly every row."""
        texts = self.distinct_cells.texts
        if not (texts and (match := _ISO_DATE.fullmatch(texts[0]))):
            return None
        data_type = pa.timestamp("us", "UTC" if match["zone"] else None)
        if (dates := _try_cast_cells(pa.array(texts), data_type)) is None:
            return None
        values = np.tile(dates.cast(pa.int64()).to_numpy().astype(np.float64), (2, 1))
        return ParsedCells(values, np.zeros(values.shape, bool), "")

    def _parse_distinct_cells(self, kind: ScalarKind) -> ParsedCells:
        texts, counts, marker_mask, _ = self.distinct_cells
        values, unit_codes = np.empty((len(texts), 2)), np.empty(len(texts), np.int64)
        units = {"": 0}
        for index, cell in enumerate(map(SCALAR_PARSERS[kind], texts)):
            values[index] = cell[:2]
            unit_codes[index] = units.setdefault(cell.unit, len(units))
        unit_counts = np.bincount(unit_codes, counts, len(units))
        unit_code = 1 + int(unit_counts[1:].argmax()) if len(units) > 1 else 0
        # A unit on a minority of the cells is not the column's: 12k among plain numbers.
        if unit_counts[unit_code] < unit_counts[0] and list(units)[unit_code].isalpha():
            unit_code = 0
        values[(unit_codes != unit_code) & (unit_codes != 0)] = np.nan
        invalid_mask = np.isnan(values.T) & ~marker_mask
        return ParsedCells(values.T, invalid_mask, list(units)[unit_code])

    def find_first_row(self, distinct_index: int) -> int:
        return int((self.distinct_cells.codes == distinct_index).argmax())


def _replace_with_null(
    cells: pa.ChunkedArray, keys: pa.ChunkedArray, null_keys: list[str]
) -> pa.ChunkedArray:
    mask = pc.is_in(keys, pa.array(null_keys, keys.type))
    return pc.if_else(mask, pa.scalar(None, cells.type), cells) if pc.any(mask).as_py() else cells


def _try_cast_cells(cells: pa.ChunkedArray, data_type: pa.DataType) -> pa.ChunkedArray | None:
    try:
        return pc.cast(cells, data_type)
    except pa.ArrowInvalid:
        return None
