"""Chooses the decimal mark and the order of day and month where a column allows both."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from .options import ReadOptions
from .text_columns import ScalarKind, TextColumn

# In the order of the values of `ParsedCell`.
CONVENTIONS = frozendict(number=("point", "comma"), date=("day-first", "month-first"))
_FLAGS = frozendict(number="--decimal", date="--dates")


class AmbiguityError(Exception):
    """The column has two readings, which differ in the distinct cell at `index`."""

    def __init__(self, kind: ScalarKind, index: int) -> None:
        self.index = index
        self.remedy = " or ".join(f"{_FLAGS[kind]} {name}" for name in CONVENTIONS[kind])


def find_proven_conventions(columns: Iterable[tuple[TextColumn, ScalarKind]]) -> set[str]:
    """Returns the conventions of the columns that only one convention can read."""
    conventions = set()
    for column, kind in columns:
        if kind == "number" and column.plain_numbers:
            if mark := column.plain_numbers.decimal_mark:
                conventions.add("point" if mark == "." else "comma")
        elif kind in CONVENTIONS:
            indices = column.parse_cells(kind).find_best_conventions()
            if len(indices) == 1:
                conventions.add(CONVENTIONS[kind][indices[0]])
    return conventions


@dataclass
class ConventionResolver:
    """The evidence from all the files of a run. It is saved with a detector."""

    # By delimiter, because programs that write decimal commas also change the delimiter.
    proven: dict[str, list[str]] = field(default_factory=dict)
    # By column and the mark in its cells: the convention that its ambiguous cells were read with.
    assumed: dict[str, dict[str, str]] = field(default_factory=dict)
    # A constant date is compared only for equality, so either reading serves, unless it is a label.
    allows_any_constant: bool = True

    def add_evidence(self, delimiter: str, conventions: Iterable[str]) -> None:
        self.proven[delimiter] = sorted({*self.proven.get(delimiter, ()), *conventions})

    def choose_convention(
        self,
        name: str,
        column: TextColumn,
        kind: ScalarKind,
        delimiter: str,
        file_conventions: set[str],
        options: ReadOptions,
    ) -> int:
        """Returns the index of the convention that reads `column`, or raises `AmbiguityError`."""
        parsed = column.parse_cells(kind)
        indices = parsed.find_best_conventions()
        first, second = parsed.values
        differing = np.flatnonzero((first < second) | (first > second))
        if len(indices) == 1 or not len(differing):
            return indices[0]
        names = CONVENTIONS[kind]
        if choice := options.decimal if kind == "number" else options.dates:
            return names.index(choice)
        text = column.distinct_cells.texts[differing[0]]
        mark = re.findall(r"\d([.,])\d", text)[0] if kind == "number" else "/"
        run_conventions = [
            convention
            for other_delimiter, conventions in self.proven.items()
            for convention in conventions
            if kind == "date" or other_delimiter == delimiter
        ]
        choices = file_conventions.intersection(names) or {*run_conventions}.intersection(names)
        if not choices and (mark, delimiter == ";") in ((".", False), (",", True)):
            choices = {"point" if mark == "." else "comma"}
        if (
            not choices
            and kind == "date"
            and self.allows_any_constant
            and np.nanmin(parsed.values[0]) == np.nanmax(parsed.values[0])
        ):
            choices = {names[0]}
        if len(choices) != 1:
            raise AmbiguityError(kind, int(differing[0]))
        (convention,) = choices
        if self.assumed.setdefault(name, {}).setdefault(mark, convention) != convention:
            raise AmbiguityError(kind, int(differing[0]))
        return names.index(convention)
