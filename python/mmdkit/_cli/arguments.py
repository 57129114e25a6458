"""The grammar of the command line."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import Any, NoReturn, get_args

from .._data.options import DEFAULT_RESAMPLE_COUNT
from .._kernels.specification import NAMED_KERNELS
from .._version import __version__
from ..exceptions import OptionError
from .options import (
    STANDARD_INPUT,
    ColumnOptions,
    CommandOptions,
    DesignOptions,
    LibraryOptions,
    PeriodUnit,
    ReadOptions,
)
lazy from .._drift.batch import DEFAULT_SUBSAMPLE_SIZE

_EXIT_STATUSES = "Exit status: 0 nothing found, 1 rejected, 2 error, 3 inconclusive."


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message} (see {self.prog} --help)")


def parse_arguments(arguments: Sequence[str] | None) -> CommandOptions:
    values = vars(_build_parser().parse_args(arguments))

    def select_fields(options_class: Any) -> dict[str, Any]:
        return {field.name: values.get(field.name) for field in dataclasses.fields(options_class)}

    paths = [*values.get("reference", ()), *values["paths"]]
    if paths.count(STANDARD_INPUT) > 1:
        raise OptionError("standard input (-) can be read only once")
    read_options = ReadOptions(**select_fields(ReadOptions))
    return CommandOptions(
        command=values["command"],
        paths=paths,
        read=read_options.skip_empty_rows() if values.get("period") else read_options,
        columns=ColumnOptions(**select_fields(ColumnOptions)),
        library=LibraryOptions(**select_fields(LibraryOptions)),
        design=DesignOptions(**select_fields(DesignOptions)),
        json=values["json"],
        output=values.get("output"),
        report=values.get("report"),
    )


def _build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="mmdkit",
        description="Kernel tests on CSV, Parquet, Feather, JSON Lines, Excel and NumPy files.",
        epilog=_EXIT_STATUSES,
    )
    parser.add_argument("--version", action="version", version=f"mmdkit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=f"{summary.capitalize()}. A path is a file, a directory, or - for "
            "standard input.",
            epilog=f"COLS is a list of names, such as age,income. {_EXIT_STATUSES}",
        )

    test = add_command("test", "test batches for drift from a reference, and name the columns")
    test.add_argument("reference", nargs=1, metavar="REFERENCE", help="data, or a saved detector")
    test.add_argument(
        "paths", nargs="+", metavar="PATH", help="a batch, or with --period any periods"
    )
    fit = add_command("fit", "save a detector with its schema, for use as the reference of test")
    fit.add_argument("paths", nargs="+", metavar="REFERENCE", help="the rows of all are joined")
    fit.add_argument("--output", required=True, metavar="FILE", help="the detector file to write")
    independence = add_command("independence", "test whether some columns depend on others")
    independence.add_argument("paths", nargs="+", metavar="FILE", help="the rows of all are joined")

    for command in (test, fit, independence):
        command.add_argument("--json", action="store_true", help="print one JSON line per result")
        if command is not fit:
            command.add_argument("--report", metavar="FILE", help="also write an HTML page")
        _add_column_options(command, is_drift_command=command is not independence)
        _add_library_options(command, is_drift_command=command is not independence)
        if command is not fit:
            _add_design_options(command, is_two_sample=command is test)
        _add_read_options(command)
    return parser


def _add_column_options(command: argparse.ArgumentParser, is_drift_command: bool) -> None:
    group = command.add_argument_group("columns")
    if is_drift_command:
        group.add_argument(
            "--period",
            metavar="COL",
            help="test each period, such as a day, against the variation among the reference's",
        )
        group.add_argument(
            "--period-unit",
            choices=get_args(PeriodUnit.__value__),
            help="round the timestamps of --period down to this",
        )
    selection = (
        {
            "--columns": "compare only these",
            "--keep": "compare these even if they look like identifiers or timestamps",
            "--ignore": "leave these out",
        }
        if is_drift_command
        else {"--x": "one group of columns", "--y": "the other group"}
    )
    for flag, text in (
        *selection.items(),
        ("--categorical", "read these as categories, exactly as written"),
        ("--numeric", "read these as numbers or dates, even if they look like codes"),
    ):
        is_required = flag in ("--x", "--y")
        group.add_argument(flag, metavar="COLS", action="append", required=is_required, help=text)


def _add_library_options(command: argparse.ArgumentParser, is_drift_command: bool) -> None:
    add = command.add_argument_group("test").add_argument
    add("--alpha", type=float, help="the false alarm rate (0.05)")
    if is_drift_command:
        add("--min-effect", type=float, metavar="MMD2", help="alarm only if clearly above this")
        add(
            "--subsample-size",
            type=int,
            metavar="N",
            help=f"the reference rows that the statistics use ({DEFAULT_SUBSAMPLE_SIZE})",
        )
    add("--seed", dest="rng", type=_parse_seed, metavar="N", help="repeats a result exactly")
    add(
        "--block-size",
        type=_parse_block_size,
        metavar="N|auto",
        help="permute blocks of N consecutive rows; 1 declares the rows independent (auto)",
    )
    add(
        "--resamples",
        dest="n_resamples",
        type=int,
        metavar="N",
        help=f"the number of null draws ({DEFAULT_RESAMPLE_COUNT})",
    )
    kernel_names = f"{', '.join(NAMED_KERNELS)} (gaussian)"
    add("--kernel", choices=NAMED_KERNELS, metavar="NAME", help=kernel_names)
    add("--no-scale", dest="scale", action="store_false", default=None, help="keep the units")
    add("--threads", dest="n_threads", type=int, metavar="N", help="the thread limit (all cores)")


def _add_design_options(command: argparse.ArgumentParser, is_two_sample: bool) -> None:
    description = "Each of these runs one test of whole rows, which does not name drifted columns."
    group = command.add_argument_group("study design", description if is_two_sample else None)
    add = group.add_argument
    add("--groups", metavar="COLS", action="append", help="identify users who have several rows")
    if is_two_sample:
        add(
            "--paired",
            action="store_true",
            default=None,
            help="pair the files' rows in order, or by the identifiers in --groups",
        )
    add("--given", metavar="COLS", action="append", help="test conditionally on these")
    add(
        "--tolerance",
        type=float,
        metavar="R",
        help="with a continuous --given, the partial correlation to disregard (0.002)",
    )
    add("--weights", metavar="COL", action="append", help="one weight per row")
    add(
        "--weight-type",
        choices=("frequency", "importance"),
        help="counts of independent rows, or survey or importance weights",
    )
    examples = "learned, aggregate or nystrom" if is_two_sample else "aggregate or nystrom"
    add("--method", metavar="NAME", help=f"a method of the library, such as {examples} (auto)")


def _add_read_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("files").add_argument
    add("--format", metavar="SUFFIX", help="for - and unknown suffixes, such as jsonl.gz (csv)")
    add("--encoding", action="append", metavar="[PATH=]NAME", help="of text files (UTF-8)")
    add("--delimiter", type=_parse_delimiter, metavar="CHAR", help="one character, or tab")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the columns have names")
    add("--sheet", metavar="NAME", help="the worksheet of a workbook that has several")
    add("--missing", action="append", metavar="TEXT", help="a cell that denotes a missing value")
    add("--empty-rows", choices=("keep", "skip"), help="rows in which every cell is empty")
    add("--decimal", choices=("point", "comma"), help="where 1.234 or 1,234 could be either")
    add("--dates", choices=("day-first", "month-first"), help="where 01/02/2024 could be either")


def _parse_block_size(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a number of rows or auto, got {text!r}")
    return text if text == "auto" else int(text)


def _parse_seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a non-negative integer, got {text!r}")
    return int(text)


def _parse_delimiter(text: str) -> str:
    delimiter = "\t" if text in ("tab", r"\t") else text
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise argparse.ArgumentTypeError(f"must be one ASCII character or tab, got {text!r}")
    return delimiter
