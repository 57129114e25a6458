"""Runs `mmd_test` in place of a detector, for a study design or a named method."""

import dataclasses
import functools
import itertools
import shlex
from collections.abc import Callable, Sequence

import numpy as np

from .._data.identifiers import encode_identifiers
from .._data.options import resolve_seed
from .._data.samples import check_row_count
from .._data.tables import align_tables
from .._messages import Option
from .._two_sample.api import mmd_test
from .._types import Data
from ..exceptions import DataError, OptionError, SampleSizeError
from .column_selection import NameIndex, align_names, format_name_list
from .design_columns import DesignColumns, DesignTest, check_disjoint_names, resolve_design_names
from .drift import (
    check_keys,
    check_same_verdict,
    create_batch_result,
    list_compared_names,
    list_keys,
)
from .drift_plan import DriftPlan
from .identifiers import convert_to_numbers
from .input_tables import InputTable
from .missing_values import encode_pooled_missing_values
from .options import CommandOptions, DesignOptions
from .reference import Reference
from .results import CommandResult, raise_numeric_doubt
from .schema import ConvertedTable


def check_two_sample_options(options: CommandOptions, is_saved: bool) -> None:
    flag = options.design.list_flags()[0]
    if is_saved:
        raise OptionError(
            f"{flag} needs the reference's data file, but {options.paths[0]} is a saved detector"
        )
    values = vars(options.library) | vars(options.columns)
    for name in ("min_effect", "subsample_size", "period"):
        if values[name] is not None:
            raise OptionError(
                t"{Option(name)} is an option of the drift detector, which {flag} does not use; "
                t"omit one of them"
            )


def reserve_design_columns(
    plan: DriftPlan, reference: InputTable, options: CommandOptions
) -> Callable[[InputTable], DesignColumns]:
    """Removes the design's columns from `plan`. Returns a function that reads them for a batch."""
    index = NameIndex([*plan.file_names, *plan.left_out])
    names = resolve_design_names(options.design, index, plan.reference_path)
    columns, keep, categorical_names, numeric_names = (
        plan.resolve_names(getattr(options.columns, name), f"--{name}")
        for name in ("columns", "keep", "categorical", "numeric")
    )
    check_disjoint_names(names, {"--columns": columns, "--keep": keep})
    for name in itertools.chain(*names.values()):
        plan.schema.kinds.pop(name, None)
        plan.left_out.pop(name, None)
        plan.ignored_names.append(name)
    if not plan.schema.kinds:
        raise OptionError("no column is left to compare, apart from those of the design")

    def read_columns(batch: InputTable) -> DesignColumns:
        sources = [
            [align_names(source, plan.file_names, plan.has_header, plan.reference_path)]
            for source in (reference, batch)
        ]
        if options.design.paired and options.design.groups is None:
            _check_index_order(sources[0][0], sources[1][0], plan.ignored_names)
        return DesignColumns.from_sources(
            names, sources, plan.read_options, categorical_names, numeric_names
        )

    return read_columns


def run_two_sample_test(
    reference: Reference, batch: ConvertedTable, design: DesignColumns, options: DesignOptions
) -> CommandResult:
    """Checks the doubtful columns as a drift test does, with the same design."""
    check_row_count(len(batch.table), batch.path, options.min_row_count)
    if options.paired and options.groups is None:
        _check_row_pairs(reference, batch)
    # One seed repeats the whole run.
    reference.arguments["rng"] = resolve_seed(reference.arguments.get("rng"))

    def bind_columns(names: Sequence[str], numeric_names: Sequence[str] = ()) -> DesignTest:
        tables = [
            reference.select_columns(table, names) for table in (reference.table, batch.table)
        ]
        for table, path in zip(tables, (reference.plan.reference_path, batch.path), strict=True):
            table.check_no_infinite(path)
        if numeric_names:
            tables = [convert_to_numbers(table, numeric_names) for table in tables]
        aligned = align_tables({"the reference": tables[0], batch.path: tables[1]})
        x, y = encode_pooled_missing_values(aligned)
        return functools.partial(mmd_test, x, y, **reference.arguments, **options.get_arguments())

    plan, names = reference.plan, list_compared_names(reference, batch.table)
    result, design = design.choose_reading(bind_columns(names), options, batch.path)
    doubtful = {name: role.description for name, role in plan.suspects.items()}
    if doubtful and (other_names := [name for name in names if name not in doubtful]):
        other_result = design.run_test(bind_columns(other_names))
        check_same_verdict(batch.path, result, other_result, doubtful)
    if not result.reject:
        check_keys(reference, batch)
        if (suspects := plan.numeric_suspects) and design.run_test(bind_columns(names, suspects)):
            raise_numeric_doubt(batch.path, suspects)
    command_result = create_batch_result(reference, batch, names, result)
    return dataclasses.replace(command_result, design_columns=design.get_types())


def _check_row_pairs(reference: Reference, batch: ConvertedTable) -> None:
    """Rows pair in order, which identifiers that both files have must not contradict."""
    tables, paths = (reference.table, batch.table), (reference.plan.reference_path, batch.path)
    row_counts = list(map(len, tables))
    if row_counts[0] != row_counts[1]:
        raise SampleSizeError(
            f"--paired pairs rows in order, but {paths[0]} has {row_counts[0]:,} and {paths[1]} "
            f"has {row_counts[1]:,}; to pair them by an identifier, name it in --groups",
            argument=batch.path,
        )
    for name in list_keys(reference, batch.table):
        _check_key_order(name, [table.select_columns([name]) for table in tables], paths)


def _check_index_order(reference: InputTable, batch: InputTable, ignored_names: list[str]) -> None:
    """The same for the index of a data frame, which is never loaded as a column."""
    for name in reference.index_names:
        if name in {*batch.index_names} - {*ignored_names} and len(reference.data) == len(
            batch.data
        ):
            keys = [np.array(table.data[name].to_pylist(), str) for table in (reference, batch)]
            _check_key_order(name, keys, (reference.path, batch.path))


def _check_key_order(name: str, keys: Sequence[Data], paths: tuple[str, str]) -> None:
    codes = encode_identifiers({"0": keys[0], "1": keys[1]}, list(map(len, keys)), True).codes
    first, second = np.split(codes, 2)
    is_moved = (first != second) & np.isin(second, first)
    if 2 * np.isin(second, first).sum() > len(first) and is_moved.any():
        raise DataError(
            f"--paired pairs rows in order, but {paths[0]} and {paths[1]} list {name!r} in "
            f"different orders; pass --groups {shlex.quote(format_name_list([name]))} to pair "
            "them by it, or name it in --ignore",
            row=int(is_moved.argmax()),
            column=name,
        )
