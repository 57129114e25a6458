"""Reads the columns of a study design, and passes them to a test."""

import dataclasses
import itertools
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np

from .._data.identifiers import encode_identifiers
from .._data.tables import Table, cast_to_categorical, find_missing_values
from .._messages import format_names
from .._results import TestResult
from ..exceptions import ColumnMismatchError, DataError, OptionError
from .column_selection import NameIndex, format_name_list
from .identifiers import is_key_name
from .input_tables import InputTable
from .missing_values import encode_pooled_missing_values
from .options import DESIGN_COLUMN_OPTIONS, DesignOptions, ReadOptions
from .schema import Schema, concatenate_tables, load_columns, raise_column_problems

type DesignNames = Mapping[str, Sequence[str]]  # the columns of each option that is set
type DesignTest = Callable[..., TestResult]  # takes those options as keyword arguments


def resolve_design_names(options: DesignOptions, index: NameIndex, path: str) -> DesignNames:
    names = {
        option: index.resolve_option(lists, f"--{option}", path)
        for option in DESIGN_COLUMN_OPTIONS
        if (lists := getattr(options, option)) is not None
    }
    for option, columns in names.items():
        if not columns or (option == "weights" and len(columns) > 1):
            expected = "one column" if option == "weights" else "a column"
            raise OptionError(f"--{option} must name {expected}, got {len(columns)}")
    if options.weight_type is not None and options.weights is None:
        raise OptionError("--weight-type needs --weights, which names the column")
    for option in ("groups", "given"):
        check_disjoint_names(
            {option: names.get(option, ())}, {"--weights": names.get("weights", ())}
        )
    return names


def check_disjoint_names(names: DesignNames, others: Mapping[str, Sequence[str]]) -> None:
    for (option, columns), (flag, other_columns) in itertools.product(
        names.items(), others.items()
    ):
        if shared_names := [name for name in columns if name in other_columns]:
            raise OptionError(
                f"--{option} and {flag} both name {format_names(shared_names)}, but a column of "
                "the design has no other role"
            )


@dataclass(frozen=True)
class DesignColumns:
    names: DesignNames
    sources: Sequence[Sequence[InputTable]]  # the files of each sample
    tables: Sequence[Table]  # one per sample, or none if no option names a column
    declared_numeric: Collection[str]

    @classmethod
    def from_sources(
        cls,
        names: DesignNames,
        sources: Sequence[Sequence[InputTable]],
        options: ReadOptions,
        categorical_names: Collection[str],
        numeric_names: Collection[str],
    ) -> Self:
        """The sources' columns must be spelled as in `names`."""
        all_names = list(dict.fromkeys(itertools.chain(*names.values())))
        if not all_names:
            return cls(names, sources, [], numeric_names)
        for source, (option, columns) in itertools.product(
            itertools.chain(*sources), names.items()
        ):
            if absent := [name for name in columns if name not in source.data.column_names]:
                raise ColumnMismatchError(
                    f"--{option} names {format_names(absent)}, which {source.path} lacks",
                    argument=source.path,
                    column=absent[0],
                )
        loaded = [[load_columns(file, all_names, options) for file in files] for files in sources]
        group_names = names.get("groups", ())
        schema = Schema.from_tables(
            list(itertools.chain(*loaded)),
            [*categorical_names, *group_names],
            {*numeric_names, *names.get("weights", ())}.difference(group_names),
        )
        # Joining the samples spells their categories alike.
        _, table, problems, _ = concatenate_tables(schema, list(itertools.chain(*loaded)), options)
        raise_column_problems(problems)
        table = cast_to_categorical(
            table,
            [
                name
                for name in _list_integer_names(table, names.get("given", ()), numeric_names)
                if is_key_name(name)
            ],
        )
        row_counts = [sum(len(file.data) for file in files) for files in sources]
        indices = np.split(np.arange(len(table)), np.cumsum(row_counts[:-1], dtype=np.int64))
        return cls(names, sources, list(map(table.select_rows, indices)), numeric_names)

    def get_types(self) -> dict[str, dict[str, str]]:
        return {
            option: {name: self.tables[0].kinds[name] for name in names}
            for option, names in self.names.items()
        }

    def run_test(self, test: DesignTest) -> TestResult:
        arguments: dict[str, Any] = {}
        for option, names in self.names.items():
            tables = [table.select_columns(names) for table in self.tables]
            if option == "given":
                tables = encode_pooled_missing_values(tables)
            arguments[option] = tuple(tables) if len(tables) > 1 else tables[0]
        try:
            return test(**arguments)
        except DataError as error:
            self._raise_with_location(error)

    def choose_reading(
        self, test: DesignTest, options: DesignOptions, path: str
    ) -> tuple[TestResult, Self]:
        """Runs the test. In `--given`, many distinct integers may be codes or measurements.

        As codes they give a valid test in either case, but for measurements it has little power.
        """
        names = self.names.get("given", ())
        if not names or options.tolerance is not None or not self._is_continuous():
            return self.run_test(test), self
        pooled = Table.concatenate_rows(self.tables)
        integer_names = _list_integer_names(pooled, names, self.declared_numeric)
        as_codes = dataclasses.replace(
            self, tables=[cast_to_categorical(table, integer_names) for table in self.tables]
        )
        if as_codes._is_continuous():
            return self.run_test(test), self
        result = as_codes.run_test(test)
        if result.reject:
            return result, as_codes
        try:
            numeric_result = self.run_test(test)
        except OptionError:  # another option excludes the regression, which settles the reading
            return result, as_codes
        if result.inconclusive:
            return numeric_result, self
        if numeric_result.reject:
            argument = shlex.quote(format_name_list(integer_names))
            raise DataError(
                f"the test of {path} finds nothing with the integers of --given "
                f"{format_names(integer_names, 20)} read as codes, and rejects with them read as "
                f"measurements; pass --numeric {argument} or --categorical {argument}",
                column=integer_names[0],
            )
        return result, as_codes

    def _is_continuous(self) -> bool:
        table = Table.concatenate_rows(self.tables).select_columns(self.names["given"])
        return encode_identifiers({"given": table}, [len(table)], True).is_continuous

    def _raise_with_location(self, error: DataError) -> NoReturn:
        """Restates an error about one row of a design argument with its file, row and column."""
        for option, index in itertools.product(self.names, range(len(self.tables))):
            argument = f"{option}[{index}]" if len(self.tables) > 1 else option
            if error.argument != argument or error.row is None:
                continue
            cells = self.tables[index].select_columns(self.names[option])
            cells = cells.select_rows(np.array([error.row]))
            columns = cells.get_columns()
            missing = [name for name, (_, cell) in columns.items() if find_missing_values(cell)[0]]
            name = error.column if error.column in columns else (missing or list(columns))[0]
            if option == "given":
                problem = "is infinite; clip it, or remove the row"
            elif missing:
                problem = "is missing; fill it, or remove the row"
            elif option == "groups":
                problem = "is not in the other file, as --paired requires; remove such rows"
            else:
                problem = (
                    f"is {cells.numeric_values[0, 0]:g}, but a weight must be finite and "
                    "non-negative, and with --weight-type frequency an integer"
                )
            raise type(error)(
                f"the value of --{option} {name!r} in {self._describe_row(index, error.row)} "
                f"{problem}",
                row=error.row,
                column=name,
            ) from None
        raise error

    def _describe_row(self, sample_index: int, row_index: int) -> str:
        for source in self.sources[sample_index]:
            if row_index < len(source.data):
                break
            row_index -= len(source.data)
        return source.describe_row(row_index) + f" of {source.path}" * (not source.parts)


def _list_integer_names(table: Table, names: Sequence[str], excluded: Collection[str]) -> list[str]:
    columns = table.get_columns()
    return [
        name
        for name in names
        if table.kinds[name] == "number"
        and name not in excluded
        and (np.nan_to_num(np.asarray(columns[name][1])) % 1 == 0).all()
    ]
