"""Opens a file, a directory or standard input, and passes it to the reader of its format."""

import contextlib
import dataclasses
import io
import os
import re
import sys
import urllib.parse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO
lazy import bz2
lazy import gzip
lazy import lzma
lazy import zipfile

import pyarrow as pa

from .._data.tables import match_columns
from .._drift.archive import is_detector_file
from ..exceptions import FileFormatError, MmdkitError, OptionError
from .csv_reader import MAX_HEAD_LINE_COUNT, read_csv
from .input_tables import InputTable, check_table_size
from .options import STANDARD_INPUT, ReadOptions
from .readers import read_feather, read_json, read_numpy, read_parquet, read_workbook

type _Reader = Callable[[BinaryIO, str, ReadOptions], InputTable]

READ_CHUNK_BYTES = 1 << 24

_READERS: frozendict[str, _Reader] = frozendict(
    {
        suffix: reader
        for reader, suffixes in (
            (read_csv, "csv tsv txt"),
            (read_parquet, "parquet pq"),
            (read_feather, "feather arrow ipc"),
            (read_json, "jsonl ndjson json"),
            (read_workbook, "xlsx xlsm xls ods"),
            (read_numpy, "npy npz"),
        )
        for suffix in suffixes.split()
    }
)
_DECOMPRESSORS: frozendict[str, Callable[[BinaryIO], Any]] = frozendict(
    gz=lambda file: gzip.open(file),  # noqa: SIM115 - the caller closes each stream
    bz2=lambda file: bz2.open(file),  # noqa: SIM115
    xz=lambda file: lzma.open(file),  # noqa: SIM115
    zst=lambda file: pa.input_stream(file, compression="zstd"),
    zip=lambda file: _open_zip_member(file),
)
_LINE_FORMATS = ("csv", "tsv", "txt", "jsonl", "ndjson")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def has_data_suffix(path: str) -> bool:
    return _split_suffixes(path) != (None, None)


def is_saved_detector(path: str) -> bool:
    return path != STANDARD_INPUT and os.path.isfile(path) and is_detector_file(path)


def read_input(path: str, options: ReadOptions) -> InputTable:
    if is_saved_detector(path):
        raise FileFormatError(
            f"{path} is a saved detector, which can only be the first path of mmdkit test",
            path=path,
        )
    is_directory = path != STANDARD_INPUT and os.path.isdir(path)
    table = (_read_directory if is_directory else _read_file)(path, options)
    check_table_size(table.path, row_count=len(table.data), column_count=table.data.num_columns)
    if not table.data.num_columns:
        raise FileFormatError(f"{table.path} is empty", path=path)
    return table


def _split_suffixes(name: str) -> tuple[str | None, str | None]:
    """Returns the format and the compression that the end of `name` states."""
    suffixes = os.path.basename(name).lower().split(".")[1:]
    compression = suffixes.pop() if suffixes and suffixes[-1] in _DECOMPRESSORS else None
    return (suffixes[-1] if suffixes and suffixes[-1] in _READERS else None), compression


def _read_file(path: str, options: ReadOptions) -> InputTable:
    default_format, default_compression = _split_suffixes(f".{options.format or 'csv'}")
    if default_format is None:
        raise OptionError(
            f"--format must be one of {', '.join(_READERS)}, optionally followed by "
            f".{', .'.join(_DECOMPRESSORS)}, got {options.format!r}"
        )
    file_format, compression = _split_suffixes(path)
    if file_format is None:
        file_format, compression = default_format, compression or default_compression
    name = "standard input" if path == STANDARD_INPUT else path
    counts_lines = file_format in _LINE_FORMATS
    with _open_file(path) as file:
        try:
            if compression:
                with _DECOMPRESSORS[compression](file) as stream:
                    file = _read_stream(stream, name, counts_lines)
            elif counts_lines or path == STANDARD_INPUT or not file.seekable():
                file = _read_stream(file, name, counts_lines)
            return _READERS[file_format](file, name, options)
        except MmdkitError, ImportError, MemoryError:
            raise
        except Exception as error:  # each library has its own classes for a damaged file
            description = ".".join(filter(None, (file_format, compression)))
            raise FileFormatError(
                f"{name} cannot be read as {description}: {error!s:.300}", path=path
            ) from None


@contextlib.contextmanager
def _open_file(path: str) -> Iterator[BinaryIO]:
    """Readers get an open file, so that none takes a name for a URL or a pattern."""
    if path == STANDARD_INPUT:
        yield sys.stdin.buffer
        return
    with open(path, "rb") as file:
        check_table_size(path, byte_count=os.fstat(file.fileno()).st_size)
        yield file


def _read_stream(stream: BinaryIO, name: str, counts_lines: bool) -> BinaryIO:
    """Stops at the first chunk that exceeds a limit, before anything is parsed."""
    content, row_count = io.BytesIO(), -MAX_HEAD_LINE_COUNT  # allows for titles and the header
    while chunk := stream.read(READ_CHUNK_BYTES):
        content.write(chunk)
        if counts_lines:
            row_count += chunk.count(b"\n")
        check_table_size(name, row_count=row_count, byte_count=content.tell())
    content.seek(0)
    return content


def _open_zip_member(file: BinaryIO) -> Any:
    archive = zipfile.ZipFile(file if file.seekable() else io.BytesIO(file.read()))
    names = [name for name in archive.namelist() if _is_visible(name) and name[-1] != "/"]
    if len(names) != 1:
        raise ValueError(f"the archive must hold one file, but holds {len(names)}")
    return archive.open(names[0])


def _is_visible(relative_path: str) -> bool:
    """Spark and macOS put metadata beside the data, under names such as _SUCCESS."""
    return not any(part[0] in "._" and "=" not in part for part in Path(relative_path).parts)


def _get_natural_sort_key(path: Path) -> list[tuple[int, str]]:
    """Sorts month=9 before month=10, which keeps the rows in time order."""
    tokens = re.split(r"(\d+)", str(path))
    return [(len(token) if index % 2 else 0, token) for index, token in enumerate(tokens)]


def _read_directory(path: str, options: ReadOptions) -> InputTable:
    """Joins the files below `path`. A directory named `key=value` adds the column `key`."""
    file_paths = [
        file_path
        for file_path in sorted(Path(path).rglob("*"), key=_get_natural_sort_key)
        if file_path.is_file()
        and _is_visible(str(file_path.relative_to(path)))
        and file_path.stat().st_size  # Spark writes an empty file for an empty partition
    ]
    # Parts have no suffix in some writers' output; beside data files, other files are not data.
    file_paths = [
        file_path for file_path in file_paths if has_data_suffix(file_path.name)
    ] or file_paths
    if not file_paths:
        raise FileFormatError(f"the directory {path} has no data file", path=path)
    parts, row_count = [], 0
    for file_path in file_paths:
        part = _read_file(str(file_path), options)
        row_count += len(part.data)
        check_table_size(path, row_count=row_count)
        parts.append(_add_partition_columns(part, file_path.relative_to(path).parts[:-1]))
    first_part = parts[0]
    names = first_part.get_value_names()
    for part in parts:
        match_columns(part.get_value_names(), part.path, names, first_part.path, by_name=True)
    try:
        data = pa.concat_tables([part.data for part in parts], promote_options="permissive")
    except pa.ArrowException as error:
        raise FileFormatError(
            f"the files in {path} have different column types: {error}", path=path
        ) from None
    return dataclasses.replace(
        first_part,
        path=path,
        data=data,
        text_names=frozenset().union(*(part.text_names for part in parts)),
        index_names=tuple(dict.fromkeys(name for part in parts for name in part.index_names)),
        notes=tuple(note for part in parts for note in part.notes),
        parts=tuple((part.path, len(part.data)) for part in parts),
    )


def _add_partition_columns(table: InputTable, directory_names: tuple[str, ...]) -> InputTable:
    data, text_names = table.data, set(table.text_names)
    for directory_name in directory_names:
        key, separator, value = map(urllib.parse.unquote, directory_name.partition("="))
        if separator and key not in data.column_names:
            data = data.append_column(
                key, pa.repeat("" if value == _HIVE_NULL else value, len(data))
            )
            text_names.add(key)
    return dataclasses.replace(table, data=data, text_names=frozenset(text_names))
