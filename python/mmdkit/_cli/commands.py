"""The three commands, from options to printed results and an exit status."""

import contextlib
import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from .._backends.cpu.thread_limits import get_default_thread_count
from .._data.options import check_count
from ..exceptions import MmdkitWarning, OptionError
from .design_columns import DesignColumns
from .drift import run_batch_test
from .drift_plan import DriftPlan, resolve_ignored_names
from .history import CommandHistory, create_label_reader, run_history_test
from .input_tables import InputTable
from .options import CommandOptions, format_flag
from .output import (
    ExitStatus,
    combine_statuses,
    describe_error,
    print_error,
    print_json,
    print_lines,
)
from .reference import Reference, fit_reference, ignore_columns, load_reference
from .results import CommandResult, describe_categorical_columns, get_exit_status
from .schema import ConvertedTable, LoadedTable, raise_column_problems
from .sources import has_data_suffix, is_saved_detector, read_input
lazy from .._report.page import write_history_report, write_report
lazy from .independence import run_independence_test
lazy from .two_sample import check_two_sample_options, reserve_design_columns, run_two_sample_test


class _Batch(NamedTuple):
    converted: ConvertedTable
    period_source: InputTable  # the file with only its period column, if it has one
    design: DesignColumns | None = None


def run_command(options: CommandOptions) -> ExitStatus:
    for flag, path in (("--output", options.output), ("--report", options.report)):
        if path is not None:
            _check_output_path(flag, path, options.paths)
    with _limit_reader_threads(options.library.n_threads), warnings.catch_warnings():
        warnings.simplefilter("ignore", MmdkitWarning)  # results repeat them as notes
        if options.command == "independence":
            return _print_result(run_independence_test(options), options)
        return _run_fit(options) if options.command == "fit" else _run_test(options)


@contextlib.contextmanager
def _limit_reader_threads(thread_count: int | None) -> Iterator[None]:
    if thread_count is None:
        thread_count = get_default_thread_count()
    previous_counts = pa.cpu_count(), pa.io_thread_count()
    pa.set_cpu_count(check_count("n_threads", thread_count))
    pa.set_io_thread_count(thread_count)
    try:
        yield
    finally:
        pa.set_cpu_count(previous_counts[0])
        pa.set_io_thread_count(previous_counts[1])


def _check_output_path(flag: str, path: str, input_paths: Iterable[str]) -> None:
    """Runs before any work, so that none is wasted and no data is overwritten."""
    target = os.path.realpath(path)  # also resolves data.csv/ and absent/../data.csv
    if not os.path.isdir(os.path.dirname(target)):
        raise OptionError(f"the directory of {flag} {path} does not exist")
    example = "report.html" if flag == "--report" else "detector.mmdkit"
    if os.path.isdir(target):
        raise OptionError(f"{flag} {path} is a directory; name a file, such as {example}")
    is_input = os.path.exists(target) and any(
        os.path.exists(input_path) and os.path.samefile(target, input_path)
        for input_path in input_paths
    )
    if is_input or has_data_suffix(target):
        raise OptionError(f"{flag} {path} names a data file; choose a name such as {example}")


def _run_fit(options: CommandOptions) -> ExitStatus:
    sources = [read_input(path, options.read) for path in options.paths]
    plan = DriftPlan.from_sources(sources, [], options.read, options.columns)
    reference, converted = fit_reference(plan, list(map(plan.load_table, sources)), [], options)
    del sources
    raise_column_problems(converted.problems)
    output_path = str(options.output)
    detector = reference.save(output_path)
    notes = [*converted.notes, *plan.describe_left_out()]
    notes += [
        f"{name!r} may be {role.description}. A test whose verdict depends on it will stop with "
        "an error; to prevent that, name it in --keep or --ignore."
        for name, role in plan.suspects.items()
    ]
    column_types = reference.get_column_types(reference.names)
    if options.json:
        summary: dict[str, object] = {
            "output": output_path,
            "rows": reference.row_count,
            "seed": detector.seed,
        }
        summary |= {"period": plan.period, "column_types": column_types}
        print_json(summary | {"left_out": plan.left_out, "notes": notes})
    else:
        summary_line = f"Saved {output_path}: {detector!r}"
        print_lines([summary_line, *describe_categorical_columns(column_types), *notes])
    return ExitStatus.NOT_REJECTED


def _run_test(options: CommandOptions) -> ExitStatus:
    reference_path, *batch_paths = options.paths
    is_saved = is_saved_detector(reference_path)
    if options.design.list_flags():
        check_two_sample_options(options, is_saved)
    prepare = _prepare_saved_reference if is_saved else _prepare_reference
    reference, read_batch = prepare(reference_path, batch_paths, options)
    statuses = []

    @contextlib.contextmanager
    def report_errors(path: str) -> Iterator[None]:
        """One unreadable batch must not hide the verdicts on the others."""
        try:
            yield
        except (ValueError, OSError) as error:
            if len(batch_paths) == 1 or isinstance(error, OptionError | BrokenPipeError):
                raise
            print_error(error, prefix=f"batch {path}: ")
            if options.json:
                print_json({"file": path, "error": describe_error(error)})
            statuses.append(ExitStatus.ERROR)

    if reference.plan.period is None:
        if options.report is not None and len(batch_paths) > 1:
            raise OptionError(
                f"--report describes one batch or, with --period, one history, but "
                f"{len(batch_paths)} batches were given"
            )
        for index, path in enumerate(batch_paths):
            with report_errors(path):
                result = _test_batch(reference, read_batch(index), options)
                statuses.append(_print_result(result, options, show_path=len(batch_paths) > 1))
        return combine_statuses(statuses)

    batches, tables, labels = [], [], []
    for index, path in enumerate(batch_paths):
        with report_errors(path):
            batches.append(read_batch(index))
    read_labels = create_label_reader(reference, [batch.period_source for batch in batches])
    for batch in batches:
        with report_errors(batch.converted.path):
            labels.append(read_labels(batch.period_source))
            tables.append(batch.converted)
    if tables:
        statuses.append(_print_history(run_history_test(reference, tables, labels), options))
    return combine_statuses(statuses)


def _test_batch(reference: Reference, batch: _Batch, options: CommandOptions) -> CommandResult:
    if batch.design is None:
        return run_batch_test(reference, batch.converted)
    return run_two_sample_test(reference, batch.converted, batch.design, options.design)


def _convert_batch(reference: Reference, loaded: LoadedTable) -> _Batch:
    source = loaded.source
    names = [name for name in source.data.column_names if name == reference.plan.period]
    period_source = dataclasses.replace(source, data=source.data.select(names))
    return _Batch(reference.convert_batch(loaded), period_source)


def _prepare_saved_reference(
    path: str, batch_paths: Sequence[str], options: CommandOptions
) -> tuple[Reference, Callable[[int], _Batch]]:
    """Batches are read one at a time, because the schema is fixed."""
    reference = load_reference(path, options)
    plan = reference.plan

    def read_batch(index: int) -> _Batch:
        source = read_input(batch_paths[index], plan.read_options)
        names = [*plan.file_names, *plan.left_out, *plan.ignored_names]
        # A name that this batch lacks may be in another.
        ignored_names = resolve_ignored_names(
            options.columns, names, [source], path, allow_unknown=len(batch_paths) > 1
        )
        ignore_columns(reference, ignored_names)
        batch = _convert_batch(reference, plan.load_table(source))
        raise_column_problems(batch.converted.problems)
        return batch

    return reference, read_batch


def _prepare_reference(
    path: str, batch_paths: Sequence[str], options: CommandOptions
) -> tuple[Reference, Callable[[int], _Batch]]:
    """All files are read first, because all of them determine the schema."""
    errors: dict[int, Exception] = {}

    def map_batches[T, R](function: Callable[[T], R], items: dict[int, T]) -> dict[int, R]:
        results = {}
        for index, item in items.items():
            try:
                results[index] = function(item)
            except (ValueError, OSError) as error:
                if len(batch_paths) == 1:
                    raise
                errors[index] = error
        return results

    source = read_input(path, options.read)
    sources = map_batches(
        lambda batch_path: read_input(batch_path, options.read), dict(enumerate(batch_paths))
    )
    plan = DriftPlan.from_sources([source], list(sources.values()), options.read, options.columns)
    design_columns = {}
    if options.design.list_flags():
        read_design = reserve_design_columns(plan, source, options)
        design_columns = map_batches(read_design, sources)
    loaded_tables = map_batches(plan.load_table, sources)
    reference, converted = fit_reference(
        plan, [plan.load_table(source)], list(loaded_tables.values()), options
    )
    batches = map_batches(functools.partial(_convert_batch, reference), loaded_tables)
    if converted.problems:
        tables = [converted, *(batch.converted for batch in batches.values())]
        problems = [problem for table in tables for problem in table.problems]
        raise_column_problems(list({problem.description: problem for problem in problems}.values()))

    def read_batch(index: int) -> _Batch:
        if index in errors:
            raise errors[index]
        batch = batches.pop(index)
        raise_column_problems(batch.converted.problems)
        return batch._replace(design=design_columns.pop(index, None))

    return reference, read_batch


def _print_result(
    result: CommandResult, options: CommandOptions, show_path: bool = False
) -> ExitStatus:
    if options.report is not None:
        columns = {name.title(): text for name, text in result.describe_design_columns().items()}
        inputs = {**result.inputs, **columns}
        write_report(result.result, options.report, inputs, result.notes, format_flag)
    if options.json:
        print_json(result.to_dict())
    else:
        verdict, *details = result.format_lines()
        print_lines([f"{result.path}: {verdict}" if show_path else verdict, *details])
    return get_exit_status(result.result)


def _print_history(result: CommandHistory, options: CommandOptions) -> ExitStatus:
    history, common = result.history, result.common
    if options.report is not None and len(history) == 1:
        inputs = dict([*common.inputs.items(), result.describe_only_period()])
        write_report(common.result, options.report, inputs, common.notes, format_flag)
    elif options.report is not None:
        write_history_report(history, options.report, common.inputs, common.notes, format_flag)
    if options.json:
        for document in result.generate_documents():
            print_json(document)
    else:
        print_lines(result.format_lines())
    return result.get_exit_status()
