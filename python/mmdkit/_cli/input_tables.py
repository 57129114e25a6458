"""A table as a file holds it, before its text is parsed, and the limits on its size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from ..exceptions import SampleSizeError

MAX_ROW_COUNT = 10_000_000
MAX_COLUMN_COUNT = 100_000
MAX_FILE_BYTES = 16 << 30  # after decompression


@dataclass(frozen=True)
class InputTable:
    path: str
    data: pa.Table
    text_names: frozenset[str] = frozenset()  # the columns whose type the format does not declare
    has_header: bool = True
    index_names: tuple[str, ...] = ()  # the columns that the writer marked as row labels
    delimiter: str = ""
    notes: tuple[str, ...] = ()
    # For a directory: each file's path and row count.
    parts: tuple[tuple[str, int], ...] = ()

    def get_value_names(self) -> list[str]:
        return [name for name in self.data.column_names if name not in self.index_names]

    def rename_columns(self, new_names: Mapping[str, str]) -> InputTable:
        names = [new_names.get(name, name) for name in self.data.column_names]
        return replace(
            self,
            data=self.data.rename_columns(names),
            text_names=frozenset(new_names.get(name, name) for name in self.text_names),
            index_names=tuple(new_names.get(name, name) for name in self.index_names),
        )

    def describe_row(self, row_index: int) -> str:
        for path, row_count in self.parts:
            if row_index < row_count:
                return f"data row {row_index + 1} of {path}"
            row_index -= row_count
        return f"data row {row_index + 1}"


def describe_paths(paths: Sequence[str]) -> str:
    return paths[0] + f" and {len(paths) - 1:,} more" * (len(paths) > 1)


def check_table_size(
    path: str, *, row_count: int = 0, column_count: int = 0, byte_count: int = 0
) -> None:
    for count, max_count, noun, remedy in (
        (row_count, MAX_ROW_COUNT, "rows", "test a random sample of the rows"),
        (column_count, MAX_COLUMN_COUNT, "columns", "rows are observations, so transpose it"),
        (byte_count, MAX_FILE_BYTES, "bytes", "test a random sample of the rows"),
    ):
        if count > max_count:
            raise SampleSizeError(
                f"{path} has more than {max_count:,} {noun}, which is the limit; {remedy}",
                argument=path,
            )
