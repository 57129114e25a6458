"""What a command returns for one test, as text and as JSON."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from .._messages import format_names
from .._results import TestResult
from ..exceptions import DataError
from .column_selection import format_name_list
from .options import format_cli_message
from .output import ExitStatus


@dataclass(frozen=True, kw_only=True)
class CommandResult:
    result: TestResult
    path: str
    column_types: Mapping[str, str]
    left_out: Mapping[str, str]  # the role of each column that was left out without being asked
    notes: Sequence[str]
    inputs: Mapping[str, str]  # the description of each input, for the report
    design_columns: Mapping[str, Mapping[str, str]] = frozendict()  # by option, with their types

    def to_dict(self) -> dict[str, Any]:
        return {
            "file": self.path,
            **self.result.to_dict(),
            "column_types": dict(self.column_types),
            "design_columns": {name: dict(types) for name, types in self.design_columns.items()},
            "left_out": dict(self.left_out),
            "notes": [*self.notes, *map(format_cli_message, self.result.notes)],
        }

    def format_lines(self) -> list[str]:
        result = self.result
        return [
            f"{format_cli_message(result._format_conclusion())} ({result._format_evidence()})",
            *map(format_cli_message, result._format_details()),
            *(f"{option}: {text}" for option, text in self.describe_design_columns().items()),
            *describe_categorical_columns(self.column_types),
            *self.notes,
        ]

    def describe_design_columns(self) -> dict[str, str]:
        """Only the types of the `--given` columns depend on the data."""
        return {
            option: ", ".join(
                f"{name!r} ({kind})" if option == "given" else repr(name)
                for name, kind in types.items()
            )
            for option, types in self.design_columns.items()
        }


def get_exit_status(result: TestResult) -> ExitStatus:
    if result.reject:
        return ExitStatus.REJECTED
    return ExitStatus.INCONCLUSIVE if result.inconclusive else ExitStatus.NOT_REJECTED


def raise_numeric_doubt(path: str, names: Sequence[str]) -> NoReturn:
    argument = shlex.quote(format_name_list(names))
    raise DataError(
        f"the test of {path} finds nothing with {format_names(names, 20)} read as categories, "
        f"and rejects with the same text read as numbers; pass --numeric {argument} for a "
        f"measurement, or --categorical {argument} for codes",
        column=names[0],
    )


def describe_categorical_columns(column_types: Mapping[str, str]) -> list[str]:
    names = [name for name, kind in column_types.items() if kind == "category"]
    return [f"read as categories: {format_names(names, 20)}"] if names else []
