"""Tests whether two groups of columns of one table are dependent."""

import functools

from .._data.options import resolve_seed
from .._data.samples import check_row_count
from .._data.tables import Table
from .._independence.api import hsic_test
from .._messages import format_names
from ..exceptions import OptionError
from .column_selection import NameIndex, align_names, check_columns
from .design_columns import DesignColumns, DesignTest, check_disjoint_names, resolve_design_names
from .identifiers import convert_to_numbers, is_possibly_numeric
from .missing_values import encode_missing_values
from .options import CommandOptions
from .results import CommandResult, raise_numeric_doubt
from .schema import Schema, concatenate_tables, load_columns, raise_column_problems
from .sources import read_input


def run_independence_test(options: CommandOptions) -> CommandResult:
    sources = [read_input(path, options.read) for path in options.paths]
    first, column_options = sources[0], options.columns
    index = NameIndex(first.data.column_names)
    x_names, y_names, categorical_names, numeric_names = (
        index.resolve_option(getattr(column_options, name), f"--{name}", first.path)
        for name in ("x", "y", "categorical", "numeric")
    )
    if not (x_names and y_names):
        raise OptionError("--x and --y must each name a column")
    if shared_names := [name for name in x_names if name in y_names]:
        raise OptionError(
            f"--x and --y both name {format_names(shared_names)}, which depends on itself"
        )
    names, loaded_tables = [*x_names, *y_names], []
    design_names = resolve_design_names(options.design, index, first.path)
    check_disjoint_names(design_names, {"--x": x_names, "--y": y_names})
    sources = [
        align_names(source, first.data.column_names, first.has_header, first.path)
        for source in sources
    ]
    for source in sources:
        check_columns(source, names, [], first.path)
        loaded_tables.append(load_columns(source, names, options.read))
    schema = Schema.from_tables(loaded_tables, categorical_names, numeric_names)
    path, table, problems, notes = concatenate_tables(schema, loaded_tables, options.read)
    raise_column_problems(problems)
    check_row_count(len(table), path, options.design.min_row_count)

    design = DesignColumns.from_sources(
        design_names, [sources], options.read, categorical_names, numeric_names
    )
    arguments = options.library.get_arguments() | options.design.get_arguments()
    arguments["rng"] = resolve_seed(arguments.get("rng"))  # one seed repeats the whole run
    if kernel := arguments.pop("kernel", None):
        arguments |= {"kernel_x": kernel, "kernel_y": kernel}

    def bind_table(table: Table) -> DesignTest:
        x, y = (encode_missing_values(table.select_columns(names)) for names in (x_names, y_names))
        return functools.partial(hsic_test, x, y, **arguments)

    result, design = design.choose_reading(bind_table(table), options.design, path)
    suspects = [
        str(name)
        for name, column in table.categorical_columns.items()
        if name not in schema.declared_categorical and is_possibly_numeric(column)
    ]
    if suspects and not result.reject:
        numeric_test = bind_table(convert_to_numbers(table, suspects))
        if design.run_test(numeric_test).reject:
            raise_numeric_doubt(path, suspects)
    return CommandResult(
        result=result,
        path=path,
        column_types={str(name): kind for name, kind in table.kinds.items()},
        left_out={},
        notes=notes,
        inputs={"File": path, "x": ", ".join(x_names), "y": ", ".join(y_names)},
        design_columns=design.get_types(),
    )
