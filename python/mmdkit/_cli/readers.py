"""One reader for each format other than delimited text."""

import datetime
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import polars
lazy import pyarrow.parquet as arrow_parquet
lazy import python_calamine

from .._types import Array
from ..exceptions import FileFormatError
from .csv_dialect import Record, detect_header
from .csv_reader import (
    MAX_HEAD_LINE_COUNT,
    build_sheet_table,
    decode_text,
    make_names_unique,
)
from .input_tables import InputTable, check_table_size
from .options import ReadOptions

_JSON_CONSTANTS = frozendict({"NaN": None, "Infinity": math.inf, "-Infinity": -math.inf})
_NON_SPACE = re.compile(r"\S")
_PANDAS_PERIOD = re.compile(r"period\[([YMDh])\b.*\]")


def read_parquet(file: BinaryIO, path: str, options: ReadOptions) -> InputTable:
    try:
        reader = arrow_parquet.ParquetFile(file)
    except pa.ArrowNotImplementedError:  # Polars writes 128-bit integers, which Arrow lacks
        file.seek(0)
        return _build_typed_table(_convert_polars_frame(polars.read_parquet(file)), path)
    metadata = reader.metadata
    check_table_size(path, row_count=metadata.num_rows, column_count=metadata.num_columns)
    return _build_typed_table(reader.read(), path)


def read_feather(file: BinaryIO, path: str, options: ReadOptions) -> InputTable:
    try:
        return _build_typed_table(pa.ipc.open_file(file).read_all(), path)
    except pa.ArrowNotImplementedError:
        file.seek(0)
        return _build_typed_table(_convert_polars_frame(polars.read_ipc(file)), path)


def _convert_polars_frame(frame: Any) -> pa.Table:
    decimal_type = polars.Decimal(38, 0)
    return frame.cast({polars.Int128: decimal_type, polars.UInt128: decimal_type}).to_arrow()


def _build_typed_table(table: pa.Table, path: str) -> InputTable:
    """Restores the types that pandas records in its metadata, and flattens records."""
    metadata = table.schema.pandas_metadata or {}
    descriptions = {entry.get("field_name"): entry for entry in metadata.get("columns", ())}
    columns = [
        _restore_pandas_type(column, descriptions.get(name, {}))
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    index_names = tuple(name for name in metadata.get("index_columns", ()) if isinstance(name, str))
    table = _flatten_records(pa.table(columns, table.column_names))
    return InputTable(path, table, index_names=index_names)


def _restore_pandas_type(column: pa.ChunkedArray, description: dict[str, Any]) -> pa.ChunkedArray:
    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.chunked_array(
            [chunk.storage for chunk in column.chunks], column.type.storage_type
        )
    pandas_type = str(description.get("numpy_type"))
    is_categorical = description.get("pandas_type") == "categorical"
    if pa.types.is_struct(column.type) and (is_categorical or pandas_type.startswith("interval")):
        labels = [ends and "({left}, {right}]".format_map(ends) for ends in column.to_pylist()]
        return pa.chunked_array([labels], pa.string())
    if period := _PANDAS_PERIOD.fullmatch(pandas_type):
        labels = column.fill_null(0).to_numpy().astype(f"M8[{period[1]}]").astype(str)
        return pa.chunked_array([pa.array(labels, mask=column.is_null().to_numpy())])
    if is_categorical or pandas_type.startswith("period"):
        return pc.dictionary_encode(column)
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    return column


def _flatten_records(table: pa.Table) -> pa.Table:
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table.rename_columns(make_names_unique(table.column_names))


def read_json(file: BinaryIO, path: str, options: ReadOptions) -> InputTable:
    """Reads JSON Lines, or one array of objects. JSON has no dates, so strings are text.

    Arrow's reader rejects the NaN that Python writes, and numbers mixed with strings.
    """
    values_by_name, row_count = defaultdict[str, list[Any]](list), 0
    for record in _decode_json_records(decode_text(file.read(), path, options)):
        if not isinstance(record, dict):
            raise FileFormatError(f"record {row_count + 1} of {path} is not an object", path=path)
        for name, value in record.items():
            values = values_by_name[name]
            if len(values) < row_count:
                values += [None] * (row_count - len(values))
            values.append(value)
        row_count += 1
        check_table_size(path, row_count=row_count, column_count=len(values_by_name))
    columns = {
        name: _build_json_column(values + [None] * (row_count - len(values)))
        for name, values in values_by_name.items()
    }
    table = _flatten_records(pa.table(columns))
    text_names = frozenset(field.name for field in table.schema if pa.types.is_string(field.type))
    return InputTable(path, table, text_names=text_names)


def _decode_json_records(text: str) -> Iterator[object]:
    decoder, offset = json.JSONDecoder(parse_constant=_JSON_CONSTANTS.get), 0
    while match := _NON_SPACE.search(text, offset):
        value, offset = decoder.raw_decode(text, match.start())
        yield from value if isinstance(value, list) else [value]


def _build_json_column(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except pa.ArrowException, OverflowError:  # numbers mixed with strings
        return pa.array([None if value is None else str(value) for value in values])


def read_workbook(file: BinaryIO, path: str, options: ReadOptions) -> InputTable:
    """Reads a worksheet as text, because each cell has its own type and titles are common."""
    workbook = python_calamine.CalamineWorkbook.from_filelike(file)
    sheets = {
        name: sheet
        for name in workbook.sheet_names
        if (len(workbook.sheet_names) == 1 or options.sheet in (None, name))
        and (sheet := workbook.get_sheet_by_name(name, load_merged_cells=False)).height
    }
    if not sheets and options.sheet is None:
        raise FileFormatError(f"{path} is empty", path=path)
    if len(sheets) != 1:
        raise FileFormatError(
            f"{path} has the sheets {', '.join(map(repr, workbook.sheet_names))}; name one that "
            "is not empty with --sheet",
            path=path,
        )
    (sheet,) = sheets.values()
    rows = [list(map(_format_worksheet_cell, row)) for row in sheet.to_python()]
    records = [
        Record([cell.strip() for cell in cells], index, index + 1)
        for index, cells in enumerate(rows[:MAX_HEAD_LINE_COUNT])
        if any(map(str.strip, cells))
    ]
    header = detect_header(records, options.header, path)
    columns: Iterable[Sequence[str]] = zip(*rows, strict=True)
    cells = [
        pa.chunked_array([column[header.first_data_line :]], pa.string()) for column in columns
    ]
    return build_sheet_table(cells, header, path, options)


def _format_worksheet_cell(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def read_numpy(file: BinaryIO, path: str, options: ReadOptions) -> InputTable:
    """Reads one array as a table, or the arrays of an .npz file as its columns."""
    content = np.load(file, allow_pickle=False)
    arrays = {"": content} if isinstance(content, np.ndarray) else dict(content)
    if len({array.shape[:1] for array in arrays.values()}) != 1 or not all(
        array.ndim and array.size for array in arrays.values()
    ):
        shapes = ", ".join(f"{name} {array.shape}".strip() for name, array in arrays.items())
        raise FileFormatError(
            f"{path} must hold non-empty arrays with one number of rows, but has {shapes}",
            path=path,
        )
    first_array = next(iter(arrays.values()))
    if len(arrays) == 1 and first_array.dtype.names:
        arrays = {name: first_array[name] for name in first_array.dtype.names}
    elif len(arrays) == 1:
        matrix = first_array.reshape(len(first_array), -1)
        check_table_size(path, row_count=len(matrix), column_count=matrix.shape[1])
        columns = {str(index): _convert_array(column) for index, column in enumerate(matrix.T)}
        return InputTable(path, pa.table(columns), has_header=False)
    return InputTable(
        path, pa.table({name: _convert_array(array) for name, array in arrays.items()})
    )


def _convert_array(array: Array) -> pa.Array:
    values = pa.array(array.astype(array.dtype.newbyteorder("="), copy=False).reshape(-1))
    width = array.size // len(array)
    return pa.FixedSizeListArray.from_arrays(values, width) if width > 1 else values
