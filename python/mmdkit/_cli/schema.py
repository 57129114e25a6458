"""One schema for all the files of a run, and the conversion of each file to a library table."""

import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._data.dataframes import read_table
from .._data.tables import KIND_PLURALS, ColumnKind, Table, align_tables
from ..exceptions import ColumnMismatchError, DataError
from .categories import KnownCategories, convert_categories, has_missing_markers, match_categories
from .cell_parsers import parse_number, parse_vector
from .conventions import AmbiguityError, ConventionResolver, find_proven_conventions
from .input_tables import InputTable, check_table_size, describe_paths
from .options import ReadOptions
from .text_columns import SCALAR_PARSERS, ScalarKind, TextColumn
from .type_inference import (
    InputColumn,
    classify_typed_column,
    infer_kind,
)

MAX_SUGGESTED_MARKER_COUNT = 5

_ARROW_TYPES = frozendict(number=pa.float64(), date=pa.timestamp("us"), duration=pa.duration("us"))


class ColumnProblem(NamedTuple):
    column: str
    description: str
    missing_texts: Sequence[str] = ()  # declaring these as missing solves the problem
    is_ambiguity: bool = False


class LoadedTable(NamedTuple):
    source: InputTable
    columns: dict[str, InputColumn]


class ConvertedTable(NamedTuple):
    path: str
    table: Table  # a cell that has a problem is missing
    problems: list[ColumnProblem]
    notes: list[str]


class _ColumnError(Exception):
    """The whole column is unusable. The message continues `column NAME of PATH`."""


def load_columns(source: InputTable, names: Iterable[str], options: ReadOptions) -> LoadedTable:
    """Selects those of `names` that `source` has, and prepares its text for parsing."""
    present = dict(zip(source.data.column_names, source.data.columns, strict=True))
    columns = {
        name: TextColumn(present[name], options.missing or ())
        if name in source.text_names
        else present[name]
        for name in names
        if name in present
    }
    return LoadedTable(source, columns)


def raise_column_problems(problems: Sequence[ColumnProblem]) -> None:
    """Raises one error that lists all `problems`, if there are any."""
    if not problems:
        return
    message = ". ".join(problem.description for problem in problems)
    if (count := len({problem.column for problem in problems})) > 1:
        message = f"{count} columns cannot be read: {message}"
    texts = dict.fromkeys(text for problem in problems for text in problem.missing_texts)
    if texts:
        flags = (f"--missing{'=' if text[0] == '-' else ' '}{shlex.quote(text)}" for text in texts)
        message += f". If such cells denote missing values, pass {' '.join(flags)}"
    if not all(problem.is_ambiguity for problem in problems):
        message += ". To read a column as categories, name it in --categorical"
    raise DataError(message, column=problems[0].column)


@dataclass
class Schema:
    """What each column holds. Converting a table adds its units and conventions."""

    kinds: dict[str, ColumnKind | None]  # None for a column that has had no value
    declared_categorical: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    resolver: ConventionResolver = field(default_factory=ConventionResolver)

    @classmethod
    def from_tables(
        cls,
        tables: Sequence[LoadedTable],
        categorical_names: Collection[str],
        numeric_names: Collection[str],
    ) -> Self:
        kinds: dict[str, ColumnKind | None] = {}
        declared_names = list(categorical_names)
        for name in tables[0].columns:
            columns = [table.columns[name] for table in tables if name in table.columns]
            if name in numeric_names:
                kinds[name] = infer_kind(map(convert_strings_to_text, columns), allow_codes=False)
            else:
                kinds[name] = "category" if name in categorical_names else infer_kind(columns)
                if (
                    not isinstance(first := columns[0], TextColumn)
                    and classify_typed_column(first) == "code"
                ):
                    declared_names.append(name)  # by its stored type
        schema = cls(kinds, declared_names)
        for table in tables:
            schema.resolver.add_evidence(table.source.delimiter, schema._find_conventions(table))
        return schema

    def to_json(self) -> dict[str, Any]:
        return {
            "kinds": self.kinds,
            "categorical": self.declared_categorical,
            "units": self.units,
            "proven_conventions": self.resolver.proven,
            "assumed_conventions": self.resolver.assumed,
        }

    @classmethod
    def from_json(cls, node: dict[str, Any]) -> Self:
        resolver = ConventionResolver(node["proven_conventions"], node["assumed_conventions"])
        return cls(node["kinds"], node["categorical"], node["units"], resolver)

    def convert_table(
        self,
        loaded: LoadedTable,
        options: ReadOptions,
        known_categories: KnownCategories = frozendict(),
        left_out_names: Collection[str] = (),
    ) -> ConvertedTable:
        """`known_categories` are the reference's. `left_out_names` need not keep their kind."""
        source, file_conventions = loaded.source, self._find_conventions(loaded)
        arrays, problems, notes = {}, list[ColumnProblem](), list(source.notes)
        markers = [cell.first_value for cell in map(parse_number, options.missing or ())]
        for name, column in loaded.columns.items():
            kind, problem = self.kinds[name] or infer_kind([column]) or "category", None
            if kind != "category":
                column = convert_strings_to_text(column)
            try:
                if not isinstance(column, TextColumn):
                    array = _convert_typed_column(column, kind, options.missing or ())
                elif kind == "category":
                    has_markers = has_missing_markers(column, known_categories.get(name, ()))
                    array = convert_categories(column, markers_are_missing=has_markers)
                elif kind == "vector":
                    array = _convert_vectors(column, source)
                else:
                    array, problem = self._convert_scalars(
                        name, column, kind, source, file_conventions, options
                    )
                if kind == "number" and array.null_count < len(array):
                    notes += self._check_unit(name, column, source.path)
            except _ColumnError as error:
                problem = ColumnProblem(name, f"column {name!r} of {source.path} {error}")
                array = pa.nulls(len(source.data), pa.float64())
            arrays[name] = _replace_markers(array, markers) if kind == "number" else array
            if problem and name not in left_out_names:
                problems.append(problem)
            elif problem:  # missing values are compared, and an unreadable cell is not one
                arrays[name] = (
                    convert_categories(column, markers_are_missing=True)
                    if isinstance(column, TextColumn)
                    else column
                )
        table, case_folded_names = match_categories(
            read_table(pa.table(arrays), source.path),
            known_categories,
            source.text_names.difference(self.declared_categorical),
        )
        notes += [
            f"{source.path} writes {name!r} in another letter case, which is ignored; to compare "
            "it as written, name it in --categorical."
            for name in case_folded_names
        ]
        return ConvertedTable(source.path, table, problems, notes)

    def _find_conventions(self, table: LoadedTable) -> set[str]:
        return find_proven_conventions(
            (column, kind)
            for name, column in table.columns.items()
            for kind in SCALAR_PARSERS
            if isinstance(column, TextColumn) and self.kinds[name] == kind
        )

    def _check_unit(self, name: str, column: InputColumn, path: str) -> list[str]:
        """Records the unit of a column of numbers. Returns a note if only some files state it."""
        is_plain = not isinstance(column, TextColumn) or column.plain_numbers
        unit = "" if is_plain else column.parse_cells("number").unit
        earlier_unit = self.units.setdefault(name, unit)
        if unit and earlier_unit and unit != earlier_unit:
            raise _ColumnError(
                f"is in {unit!r}, but an earlier file is in {earlier_unit!r}; convert them to one "
                "unit"
            )
        if unit == earlier_unit:
            return []
        reading = "5% is read as 0.05" if "%" in (unit, earlier_unit) else "the unit is ignored"
        return [
            f"{path} writes {name!r} {'with' if unit else 'without'} {unit or earlier_unit!r}, "
            f"unlike an earlier file; {reading}."
        ]

    def _convert_scalars(
        self,
        name: str,
        column: TextColumn,
        kind: ScalarKind,
        source: InputTable,
        file_conventions: set[str],
        options: ReadOptions,
    ) -> tuple[pa.Array, ColumnProblem | None]:
        if kind == "number" and column.plain_numbers:
            return column.plain_numbers.values, None
        texts, _, marker_mask, codes = column.distinct_cells
        parsed, problem = column.parse_cells(kind), None
        subject = f"column {name!r} of {source.path}"

        def describe_cell(index: int) -> str:
            return f"{source.describe_row(column.find_first_row(index))} has {texts[index]!r:.40}"

        try:
            convention = self.resolver.choose_convention(
                name, column, kind, source.delimiter, file_conventions, options
            )
        except AmbiguityError as error:
            convention = 0
            description = (
                f"{subject} can be read in two ways, because {describe_cell(error.index)}; "
                f"pass {error.remedy}"
            )
            problem = ColumnProblem(name, description, is_ambiguity=True)
        invalid_indices = np.flatnonzero(parsed.invalid_mask[convention])
        if len(invalid_indices):
            is_partial = len(invalid_indices) < np.count_nonzero(~marker_mask)
            unit = f" in {parsed.unit!r}" if parsed.unit else ""
            description = (
                f"{subject} {'holds' if is_partial else 'must hold'} {kind}s{unit}, but "
                f"{describe_cell(int(invalid_indices[0]))}"
            )
            if len(invalid_indices) <= MAX_SUGGESTED_MARKER_COUNT:
                invalid_texts = [texts[index] for index in invalid_indices]
                problem = ColumnProblem(name, description, invalid_texts)
            else:
                remedy = f"write these as {kind}s in one notation and unit"
                others = f"and {len(invalid_indices) - 1:,} other texts"
                problem = ColumnProblem(name, f"{description} {others}; {remedy}")
        values = np.append(parsed.values[convention], np.nan)[codes]
        if kind == "number":
            return pa.array(values, mask=np.isnan(values)), problem
        missing_mask = np.isnan(values)
        ticks = np.where(missing_mask, 0, values).astype(np.int64)
        return pa.array(ticks, _ARROW_TYPES[kind], mask=missing_mask), problem


def concatenate_tables(
    schema: Schema, tables: Sequence[LoadedTable], options: ReadOptions
) -> ConvertedTable:
    """Converts `tables`, and joins their rows."""
    first, others = schema.convert_table(tables[0], options), tables[1:]
    if not others:
        return first
    categories = first.table.get_categories()
    parts = [first, *(schema.convert_table(other, options, categories) for other in others)]
    problems = [problem for part in parts for problem in part.problems]
    path = describe_paths([part.path for part in parts])
    check_table_size(path, row_count=sum(len(part.table) for part in parts))
    try:
        aligned = align_tables(
            {f"{part.path} ({index})": part.table for index, part in enumerate(parts, 1)}
        )
    except ColumnMismatchError:
        raise_column_problems(problems)
        raise
    notes = [note for part in parts for note in part.notes]
    return ConvertedTable(path, Table.concatenate_rows(aligned), problems, notes)


def _is_string_type(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_string(data_type) or pa.types.is_large_string(data_type))


def convert_strings_to_text(column: InputColumn) -> InputColumn:
    if isinstance(column, TextColumn):
        return column
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return TextColumn(column) if _is_string_type(column.type) else column


def _replace_markers(array: pa.Array, markers: Iterable[float]) -> pa.Array:
    """`--missing -999` also applies to `-999.0`, and to formats that store numbers."""
    for marker in markers:
        if not np.isnan(marker):
            array = pc.if_else(pc.equal(array.cast(pa.float64(), safe=False), marker), None, array)
    return array


def _convert_typed_column(
    column: pa.ChunkedArray, kind: ColumnKind, missing_texts: Sequence[str]
) -> pa.ChunkedArray:
    actual_kind = classify_typed_column(column)
    if actual_kind is None:
        return pa.nulls(len(column), _ARROW_TYPES.get(kind, pa.string()))
    if actual_kind == "vector":
        _check_vectors(column)
    if kind == "category" and actual_kind != "vector":
        if missing_texts and not pa.types.is_binary(column.type):
            mask = pc.is_in(column.cast(pa.string()), pa.array(missing_texts))
            column = pc.if_else(mask, None, column)
        if actual_kind in ("date", "duration"):
            return column.cast(pa.string())
        return pc.dictionary_encode(column) if actual_kind == "number" else column
    if actual_kind == "code" and kind == "number":
        return column.cast(pa.float64())
    if actual_kind != kind:
        actual = KIND_PLURALS["category" if actual_kind == "code" else actual_kind]
        raise _ColumnError(f"must hold {KIND_PLURALS[kind]}, but holds {actual}")
    return column


def _check_vectors(column: pa.ChunkedArray) -> None:
    element_type = getattr(column.type, "value_type", pa.null())
    is_numeric = pa.types.is_floating(element_type) or pa.types.is_integer(element_type)
    if not is_numeric or pc.count_distinct(pc.list_value_length(column)).as_py() != 1:
        raise _ColumnError(
            "holds lists that are not vectors of numbers with one length; split it into columns, "
            "or leave it out with --ignore"
        )


def _convert_vectors(column: TextColumn, source: InputTable) -> pa.Array:
    texts, _, marker_mask, codes = column.distinct_cells
    vectors = list(map(parse_vector, texts))
    length = next((len(vector) for vector in vectors if vector is not None), 1)
    matrix = np.zeros((len(texts) + 1, length))
    for index, vector in enumerate(vectors):
        if vector is not None and len(vector) == length:
            matrix[index] = vector
        elif not marker_mask[index]:
            raise _ColumnError(
                f"must hold vectors of {length} numbers, but "
                f"{source.describe_row(column.find_first_row(index))} has {texts[index]!r:.40}"
            )
    missing_mask = pa.array(np.append(marker_mask, True)[codes])
    return pa.FixedSizeListArray.from_arrays(matrix[codes].reshape(-1), length, mask=missing_mask)
