"""Resolves the names in column options, and matches the columns of a file with the reference's."""

import csv
import io
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from .._data.tables import check_column_count
from .._messages import format_names
from ..exceptions import ColumnMismatchError, OptionError
from .input_tables import InputTable


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def format_name_list(names: Iterable[str]) -> str:
    """Returns the value of an option that `NameIndex.resolve_option` reads as `names`."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(names)
    return line.getvalue()


class NameIndex:
    """Finds a name itself, or else the only one that differs from it in letter case."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = dict.fromkeys(names)
        self._spellings = defaultdict[str, list[str]](list)
        for name in self.names:
            self._spellings[normalize_name(name)].append(name)

    def find_name(self, name: str) -> str | None:
        if name in self.names:
            return name
        spellings = self._spellings.get(normalize_name(name), ())
        return spellings[0] if len(spellings) == 1 else None

    def split_lists(self, lists: Iterable[str] | None) -> list[str]:
        """Returns the names in the comma-separated values of an option."""
        return [
            name
            for text in lists or ()
            for name in ([text] if text in self.names else next(csv.reader([text]), []))
        ]

    def resolve_option(self, lists: Iterable[str] | None, flag: str, path: str) -> list[str]:
        """Returns the columns that the option `flag` names. `path` is the file of this index."""
        columns = []
        for name in self.split_lists(lists):
            if (column := self.find_name(name)) is None:
                raise OptionError(
                    f"{flag} names {name!r}, which {path} lacks; its columns are "
                    f"{format_names(list(self.names), 20)}"
                )
            columns.append(column)
        return list(dict.fromkeys(columns))


def align_names(
    table: InputTable, names: Sequence[str], has_header: bool, reference_path: str
) -> InputTable:
    """Returns `table` with its columns spelled as the reference's `names`.

    Columns match by index if either side has no header.
    """
    actual_names = table.data.column_names
    if has_header and table.has_header:
        index, present_names = NameIndex(actual_names), set(actual_names)
        reference_names = set(names)
        new_names = {
            match: name
            for name in names
            if name not in present_names
            and (match := index.find_name(name)) is not None
            and match not in reference_names
        }
        return table.rename_columns(new_names)
    if len(actual_names) != len(names):
        actual_names = table.get_value_names()
    check_column_count(len(actual_names), table.path, len(names), reference_path)
    return table.rename_columns(dict(zip(actual_names, names, strict=True)))


def check_columns(
    table: InputTable,
    required_names: Iterable[str],
    extra_names: Sequence[str],
    reference_path: str,
) -> None:
    """Raises an error if `table` lacks one of `required_names`, or if there are `extra_names`."""
    present_names = set(table.data.column_names)
    absent_names = [name for name in required_names if name not in present_names]
    errors = [
        f"{path} lacks the column{'s' * (len(names) > 1)} {format_names(names, 20)} of {other_path}"
        for path, names, other_path in (
            (table.path, absent_names, reference_path),
            (reference_path, extra_names, table.path),
        )
        if names
    ]
    if errors:
        raise ColumnMismatchError(
            f"{', and '.join(errors)}; columns match by name, so select the same ones with "
            "--ignore or --columns, or match them by index with --no-header if the files have none",
            argument=table.path,
            column=[*absent_names, *extra_names][0],
        )
