"""Reads delimited text to columns of strings."""

import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..exceptions import FileFormatError
from .csv_dialect import NO_DELIMITER, Header, detect_delimiter, detect_header, parse_records
from .input_tables import InputTable, check_table_size
from .options import ReadOptions

# The dialect is detected from this many lines, or fewer if they are long.
MIN_HEAD_LINE_COUNT, MAX_HEAD_LINE_COUNT, HEAD_CHARACTER_COUNT = 30, 200, 50_000
MAX_ROW_BYTES = 32 << 20
# More empty rows than this at the end of a file are not skipped without being asked.
MAX_TRAILING_EMPTY_ROWS = 3

_SPACES = re.compile(rb'("[^"]*")|(?m:^ +| +(?=\r?$))|( ) +')
_UNNAMED = re.compile(r"(Unnamed: \d+)?")
_TOTAL_LABELS = ("total", "totals", "grand total", "sum")


def decode_text(content: bytes, path: str, options: ReadOptions) -> str:
    encoding = options.get_encoding(path)
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        cause = str(error)
    else:
        if "\0" not in text[:HEAD_CHARACTER_COUNT]:
            return text
        cause = "it contains NUL characters"
    raise FileFormatError(
        f"{path} is not {encoding} text ({cause}); name its encoding, as in --encoding cp1252 or "
        f"--encoding {path}=utf-16, or its format with --format",
        path=path,
    )


def read_csv(file: BinaryIO, path: str, options: ReadOptions) -> InputTable:
    content = decode_text(file.read(), path, options).encode()
    stream = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    lines = list(itertools.islice(stream, MIN_HEAD_LINE_COUNT))
    lines += stream.readlines(HEAD_CHARACTER_COUNT)[: MAX_HEAD_LINE_COUNT - MIN_HEAD_LINE_COUNT]
    delimiter = options.delimiter or detect_delimiter(lines)
    records = parse_records(lines, delimiter)
    check_table_size(path, column_count=max((len(record.cells) for record in records), default=0))
    header = detect_header(records, options.header, path)
    offset = len("".join(lines[: header.first_data_line]).encode())
    if delimiter == " ":
        content = content[:offset] + _SPACES.sub(rb"\1\2", content[offset:].replace(b"\t", b" "))
    cells = _read_cells(content, offset, delimiter, header.column_count, path)
    return build_sheet_table(cells, header, path, options, delimiter)


def _read_cells(
    content: bytes, offset: int, delimiter: str, column_count: int, path: str
) -> list[pa.ChunkedArray]:
    names, invalid_rows = [str(index) for index in range(column_count)], []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f" \t\r\n{delimiter}"):
            return "skip"
        invalid_rows.append(row)
        return "error"

    if offset == len(content):
        return [pa.chunked_array([], pa.string())] * column_count
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content)[offset:],
            pyarrow.csv.ReadOptions(column_names=names, block_size=MAX_ROW_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=column_count > 1,  # in one column, that is an empty cell
                invalid_row_handler=handle_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        if not invalid_rows:
            raise FileFormatError(
                f"{path} has an unclosed quote, or a row of more than {MAX_ROW_BYTES >> 20} MiB",
                path=path,
            ) from None
        text = invalid_rows[0].text
        match = re.compile(rb"(?<![^\r\n])%b(?![^\r\n])" % re.escape(text.encode())).search(
            content, offset
        )
        line_number = len((content[: match.start() if match else None] + b".").splitlines())
        raise FileFormatError(
            f"line {line_number} of {path} is not a row of {column_count} cells separated by "
            f"{delimiter!r}: {text.strip()!r:.60}; correct or remove it, or pass --delimiter",
            path=path,
        ) from None
    # A quote that opens in the last column and never closes takes the rest of the file.
    last_cell = table.columns[-1][-1].as_py() if len(table) else ""
    if "\n" in last_cell and not content.rstrip().endswith(b'"'):
        raise FileFormatError(
            f"data row {len(table)} of {path} has an unclosed quote: {last_cell!r:.60}", path=path
        )
    return list(table.columns)


def build_sheet_table(
    cells: Sequence[pa.ChunkedArray],
    header: Header,
    path: str,
    options: ReadOptions,
    delimiter: str = NO_DELIMITER,
) -> InputTable:
    """Names the columns of a CSV file or a worksheet, and removes what is not part of the table."""
    notes = []
    if count := header.title_record_count:
        notes.append(f"Skipped {count} line{'s' * (count > 1)} above the table in {path}.")
    if header.names is None:
        notes.append(f"{path} has no header, so its columns are numbered from 0 (see --header).")
        columns = {str(index): column for index, column in enumerate(cells)}
    else:
        # A spreadsheet leaves columns that have neither a name nor a value.
        pairs = [
            (name or f"unnamed_{index}", column)
            for index, (name, column) in enumerate(zip(header.names, cells, strict=True))
            if name or not pc.all(_find_empty_cells(column)).as_py()
        ]
        names = make_names_unique([name for name, _ in pairs])
        columns = dict(zip(names, (column for _, column in pairs), strict=True))
    table = _remove_empty_rows(pa.table(columns), path, options, notes)
    _check_no_footer(table, path)
    is_first_unnamed = header.names and _UNNAMED.fullmatch(header.names[0])
    has_row_names = is_first_unnamed and table.num_columns > 1 and _has_row_names(table, header)
    return InputTable(
        path,
        table,
        text_names=frozenset(columns),
        has_header=header.names is not None,
        index_names=tuple(table.column_names[:1] if has_row_names else ()),
        delimiter=delimiter,
        notes=tuple(notes),
    )


def make_names_unique(names: Sequence[str]) -> list[str]:
    """Numbers repeated names as pandas does: `a`, `a.1`, `a.2`."""
    used_names, unique_names, counts = set(names), [], Counter[str]()
    for name in names:
        unique_name = name
        while counts[name] and unique_name in used_names:
            unique_name = f"{name}.{counts[name]}"
            counts[name] += unique_name in used_names
        counts[name] += 1
        used_names.add(unique_name)
        unique_names.append(unique_name)
    return unique_names


def _find_empty_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.equal(pc.utf8_trim_whitespace(column), "")


def _has_row_names(table: pa.Table, header: Header) -> bool:
    """pandas and R write the row names as a first column without a name."""
    if header.names and table.column_names[0] not in (header.names[0], "unnamed_0"):
        return False
    column = table.column(0)
    is_distinct = pc.count_distinct(column).as_py() == len(column)
    return is_distinct and not pc.any(pc.match_substring_regex(column, r"^-?\d*[.,]\d")).as_py()


def _remove_empty_rows(
    table: pa.Table, path: str, options: ReadOptions, notes: list[str]
) -> pa.Table:
    """An empty row is a record whose values are all missing, or a spreadsheet's padding."""
    empty_mask = None
    for column in table.columns:
        column_mask = _find_empty_cells(column).to_numpy()
        empty_mask = column_mask if empty_mask is None else empty_mask & column_mask
        if not empty_mask.any():
            return table
    if empty_mask is None or options.empty_rows == "keep":
        return table
    if options.empty_rows is None:
        trailing_count = len(table) if empty_mask.all() else int(empty_mask[::-1].argmin())
        if trailing_count > MAX_TRAILING_EMPTY_ROWS:
            raise FileFormatError(
                f"{path} ends in {trailing_count:,} rows in which every cell is empty; pass "
                "--empty-rows skip if they are padding, or --empty-rows keep if they are records "
                "whose values are missing",
                path=path,
            )
        if kept_count := int(empty_mask.sum()) - trailing_count:
            notes.append(
                f"Counted {kept_count:,} empty row{'s' * (kept_count > 1)} of {path} as missing "
                "values; --empty-rows skip removes such rows."
            )
        empty_mask[: len(table) - trailing_count] = False
    if count := int(empty_mask.sum()):
        notes.append(f"Skipped {count:,} empty row{'s' * (count > 1)} of {path}.")
    return table.filter(~empty_mask)


def _check_no_footer(table: pa.Table, path: str) -> None:
    if len(table) < 2:
        return
    last_cells = [column[-1].as_py().strip() for column in table.columns]
    has_one_cell = len(last_cells) > 3 and sum(map(bool, last_cells)) == 1
    for column, text in zip(table.columns, last_cells, strict=True):
        if not ((has_one_cell and " " in text) or text.lower().rstrip(":") in _TOTAL_LABELS):
            continue
        if pc.sum(pc.equal(column, column[-1])).as_py() == 1:
            raise FileFormatError(
                f"{path} ends in a row of totals or a remark, {text!r:.40}; remove that row",
                path=path,
            )
