"""Locates the table in delimited text: its delimiter, its header, and any title above it.

The sniffers of CSV libraries take a title for the header, and split numbers at decimal commas.
"""

import csv
import functools
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .._data.time_parsers import MAX_SCALAR_LENGTH, parse_date
from ..exceptions import FileFormatError
from .cell_parsers import is_missing_marker, is_plain_number, parse_number

# Of delimiters that fit equally well, the first is chosen: commas are also decimal marks.
DELIMITERS = "\t;|,"
NO_DELIMITER = "\x1f"
MAX_TITLE_RECORD_COUNT = 10  # of those that are as wide as the table
SAMPLE_CELL_COUNT = 2000

_YEAR = re.compile(r"(19|20)\d\d")
_INDEX_START = re.compile(r"0|(19|20)\d\d")
_DECIMAL_COMMA_NUMBER = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")

type _Column = Sequence[str]


class Record(NamedTuple):
    """A row that is not blank. A record with a quoted line break has several lines."""

    cells: list[str]
    number: int  # among all records, blank ones too
    end_line: int  # the number of lines up to the end of this record


class Header(NamedTuple):
    column_count: int
    names: list[str] | None  # one per column, and empty for a column without a name
    title_record_count: int
    first_data_line: int


def parse_records(lines: Sequence[str], delimiter: str) -> list[Record]:
    csv.field_size_limit(2**31 - 1)
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter == " ")
    rows = ([cell.strip() for cell in cells] for cells in reader)
    return [Record(cells, index, reader.line_num) for index, cells in enumerate(rows) if any(cells)]


def detect_delimiter(lines: Sequence[str]) -> str:
    """Returns the delimiter of the first `lines` of a file, or NO_DELIMITER for one column."""
    text, get_records = "".join(lines), functools.cache(functools.partial(parse_records, lines))
    scores = {
        delimiter: _count_consistent_records(get_records(delimiter)) if delimiter in text else 0
        for delimiter in DELIMITERS
    }
    delimiter = max(scores, key=scores.__getitem__)
    if delimiter == "," and _is_decimal_comma_column(get_records(",")):
        return NO_DELIMITER
    # Spaces compete with a delimiter that many lines lack, or that may be a decimal comma.
    if scores[delimiter] < len(get_records(delimiter)) * (1 if delimiter == "," else 0.8):
        spaced_records = parse_records(lines, " ")
        if _count_consistent_records(spaced_records) > scores[delimiter] and _is_spaced_table(
            spaced_records
        ):
            return " "
    return delimiter if scores[delimiter] else NO_DELIMITER


def detect_header(records: list[Record], has_header: bool | None, path: str) -> Header:
    """Finds the header among the first `records`. `has_header` is None if it is not known."""
    if not records:
        raise FileFormatError(f"{path} is empty", path=path)
    column_count = _get_modal_length(records)
    index, is_header = _find_first_record(records, column_count)
    names = records[index].cells
    rows = [record.cells for record in records[index:] if len(record.cells) == column_count]
    if not is_header and index and has_header is not False:
        columns = list(zip(*rows, strict=True))
        if uneven_names := _parse_uneven_header(records[index - 1].cells, columns, path):
            index, is_header, names = index - 1, True, uneven_names
    if len(names) == column_count and (is_header if has_header is None else has_header):
        return Header(column_count, names, index, records[index].end_line)
    return Header(column_count, None, index, records[index - 1].end_line if index else 0)


def _get_lower_half(records: list[Record]) -> list[Record]:
    """Returns records that are below any title."""
    return records[len(records) // 2 :]


def _get_modal_length(records: list[Record]) -> int:
    counts = Counter(len(record.cells) for record in _get_lower_half(records))
    return max(counts, key=lambda length: (counts[length], length), default=1)


def _count_consistent_records(records: list[Record]) -> int:
    length = _get_modal_length(records)
    return sum(len(record.cells) == length for record in records) if length > 1 else 0


@functools.lru_cache(maxsize=2**15)  # cells repeat within a file, and across daily files
def _is_value(cell: str) -> bool:
    """Returns whether `cell` is a number or a date. `Week 1` and `1st` are names."""
    parsed = parse_number(cell)
    return (parsed.is_valid and not parsed.unit.isalpha()) or parse_date(cell).is_valid


def _is_decimal_comma_column(records: list[Record]) -> bool:
    """Decimal commas resemble two columns, except under one name or with a cell such as `1,05`."""
    if len(records[-1].cells) > 2:
        return False
    body = list(itertools.dropwhile(lambda record: not is_plain_number(record.cells[0]), records))
    head = records[: len(records) - len(body)]
    lines = [",".join(record.cells) for record in body]
    if not lines or not all(
        _DECIMAL_COMMA_NUMBER.fullmatch(line) or is_missing_marker(line) for line in lines
    ):
        return False
    if head:
        return len(head[-1].cells) == 1
    return any(re.search(r"^-0,|,0\d", line) for line in lines)


def _is_spaced_table(records: list[Record]) -> bool:
    """Returns whether spaces separate columns, and not the words or digits of one column."""
    length = _get_modal_length(records)
    rows = [record.cells for record in _get_lower_half(records)]
    if sum(len(cells) == length for cells in rows) < 0.9 * len(rows):
        return False
    if any(cell.endswith(tuple(DELIMITERS)) for cell in rows[-1]):  # `1, 2` has another delimiter
        return False
    if all(
        len(line := " ".join(cells)) < MAX_SCALAR_LENGTH and _is_one_cell(line) for cells in rows
    ):
        # A header with one name per column settles `12 red` and `1 234`.
        names = records[0].cells
        if len(names) != length or any(map(_is_value, names)) or len({row[-1] for row in rows}) < 2:
            return False
    elif len(records[0].cells) == 1 and length > 2 and not is_plain_number(rows[0][-1]):
        return False  # one name above text such as an address
    return any(
        all(is_plain_number(cell) or is_missing_marker(cell) for cell in column)
        for column in zip(*(cells for cells in rows if len(cells) == length), strict=True)
    )


def _is_one_cell(line: str) -> bool:
    return parse_number(line).is_valid or parse_date(line).is_valid


def _find_first_record(records: list[Record], column_count: int) -> tuple[int, bool]:
    """Returns the index of the table's first record, and whether that is a header."""
    rows = [
        record.cells for record in _get_lower_half(records) if len(record.cells) == column_count
    ]
    samples = [
        [cell for cell in column if not is_missing_marker(cell)]
        for column in zip(*rows[-max(5, SAMPLE_CELL_COUNT // column_count) :], strict=True)
    ]
    value_columns = [
        index for index, cells in enumerate(samples) if 2 * sum(map(_is_value, cells)) > len(cells)
    ]

    def count_words(cells: list[str]) -> int:
        """Counts the cells that hold text above a column of numbers or dates."""
        return sum(
            not (_is_value(cells[index]) or is_missing_marker(cells[index]))
            for index in value_columns
        )

    def is_title(cells: list[str]) -> bool:
        # A spreadsheet pads a title with delimiters to the table's width.
        is_padded = column_count > 1 and not any(cells[1:]) and not _is_value(cells[0])
        return len(cells) != column_count or (is_padded and cells[0] not in samples[0])

    def is_better_header(above: Record, record: Record, below: Record) -> bool:
        """Returns whether `above` is a title as wide as the table, and `record` the header."""
        cells = record.cells
        if len(cells) != column_count or any(map(list.__contains__, samples, cells, strict=True)):
            return False
        if len({*cells}) < sum(map(bool, cells)) or count_words(cells) < len(value_columns):
            return False
        is_set_apart = record.number - above.number > below.number - record.number
        return is_set_apart or len(value_columns) >= min(2, max(1, column_count - 1))

    first = next((index for index, record in enumerate(records) if not is_title(record.cells)), 0)
    limit = min(first + MAX_TITLE_RECORD_COUNT, len(records) - 2)
    while first < limit and is_better_header(*records[first : first + 3]):
        first += 1
    cells = records[first].cells
    if len(cells) != column_count:
        return first, False
    values = {index: cells[index] for index in value_columns if cells[index]}
    if count_words(cells) or not (values or any(map(is_plain_number, cells))):
        return first, True
    if _is_numeric_header(values, samples):
        return first, True
    # Words that their columns do not contain, beside cells such as 2022 above small numbers.
    return first, not values and not any(map(list.__contains__, samples, cells, strict=True))


def _is_numeric_header(values: dict[int, str], samples: list[list[str]]) -> bool:
    """Returns whether numbers above numeric columns are years, or the 0, 1, 2 of pandas."""
    names = list(values.values())
    if not names:
        return False
    if all(map(_YEAR.fullmatch, names)) and not any(
        4 * sum(bool(_YEAR.fullmatch(cell)) for cell in samples[index]) > len(samples[index])
        for index in values
    ):
        return True
    if len(names) < 2 or not _INDEX_START.fullmatch(names[0]):
        return False
    has_fractions = not all(cell.isdigit() for index in values for cell in samples[index])
    is_consecutive = names == [str(int(names[0]) + offset) for offset in range(len(names))]
    return is_consecutive and (has_fractions or len(names) > 4 or names[0] != "0")


def _parse_uneven_header(
    names: list[str], columns: Sequence[_Column], path: str
) -> list[str] | None:
    """Returns the names in a line that is not as wide as the rows below it; None for a title."""
    name_count = max(index + 1 for index, name in enumerate(names) if name)
    filled_count = max((index + 1 for index, cells in enumerate(columns) if any(cells)), default=0)
    if name_count < min(2, filled_count) or any(map(is_plain_number, names)):
        return None
    if filled_count <= name_count <= len(columns):  # only the header or the rows end in a delimiter
        return names[:name_count] + [""] * (len(columns) - name_count)
    row_names = columns[0] if columns else ()
    if len(names) == len(columns) - 1 and len({*row_names}) == len(row_names):
        return ["", *names]  # R's write.table gives the row names no header cell
    raise FileFormatError(
        f"the header of {path} names {name_count} columns, but the rows below it have "
        f"{len(columns)} cells; give each column one name, and quote cells that contain the "
        "delimiter",
        path=path,
    )
