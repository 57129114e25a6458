"""Prepares the reference of a drift test, from data files or from a saved detector."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._data.samples import check_row_count
from .._data.tables import (
    CategoricalColumn,
    Column,
    ColumnKind,
    ColumnName,
    Table,
    find_missing_values,
)
from .._drift.batch import DEFAULT_SUBSAMPLE_SIZE, MIN_SUBSAMPLE_SIZE, DriftDetector
from .._drift.period_null import check_period_count
from .._drift.reference import MIN_ROW_COUNT
from .._messages import Option, format_names
from ..exceptions import FileFormatError, OptionError
from .categories import KnownCategories
from .column_selection import NameIndex
from .drift_plan import DriftPlan
from .input_tables import describe_paths
from .options import ColumnOptions, CommandOptions, ReadOptions
from .period_column import PeriodReader, join_labels
from .schema import (
    ConvertedTable,
    LoadedTable,
    Schema,
    concatenate_tables,
)

# The options that a saved detector can change, with its attribute for each.
_MUTABLE_OPTIONS = frozendict(
    alpha="alpha", min_effect="min_effect", n_resamples="n_resamples", rng="seed"
)
# The others, with their defaults.
_FIXED_OPTIONS = frozendict(
    block_size="auto", kernel="gaussian", scale=True, subsample_size=DEFAULT_SUBSAMPLE_SIZE
)

NO_PERIODS_NOTE = (
    "The saved detector has no periods, so the normal variation among periods counts as drift; to "
    "allow for it, pass --period to mmdkit fit."
)


class Reference:
    """The reference rows with their plan, and a detector for each set of columns in use."""

    def __init__(
        self,
        plan: DriftPlan,
        arguments: dict[str, Any],
        source: Table | DriftDetector,
        notes: Sequence[str] = (),
        labels: Table | None = None,
    ) -> None:
        """`labels` has each row's period, if the periods are the null."""
        self._labels = labels
        self.plan, self.arguments, self.notes, self._source = plan, arguments, notes, source
        self._detectors: dict[tuple[str, ...], DriftDetector] = {}
        if isinstance(source, Table):
            self.row_count, categories = len(source), source.get_categories()
            self.kinds = {
                str(name): kind
                for name, (kind, column) in source.get_columns().items()
                if name not in plan.left_out or find_missing_values(column).any()
            }
        else:
            encoder = source._reference.encoder
            self.row_count, categories = source._reference.row_count, encoder.categories
            self.kinds = {str(name): kind for name, kind in encoder.kinds.items()}
            self._detectors[tuple(self.kinds)] = source
        self.categories: KnownCategories = {
            str(name): values for name, values in categories.items() if name not in plan.left_out
        }
        ignored_names = {*plan.ignored_names}
        self.names = [name for name in self.kinds if name not in ignored_names]

    @property
    def has_periods(self) -> bool:
        return self._labels is not None

    @functools.cached_property
    def table(self) -> Table:
        if isinstance(self._source, Table):
            return self._source
        return self._source._reference.decode_table().rename_columns(self.kinds)

    def get_column_types(self, names: Sequence[str]) -> dict[str, str]:
        return {
            name: "category" if name in self.plan.left_out else self.kinds[name] for name in names
        }

    def get_detector(self, names: Sequence[str]) -> DriftDetector:
        """Returns the detector of the columns `names`, which is fitted on first use."""
        if (key := tuple(names)) not in self._detectors:
            self._detectors[key] = self.fit_detector(self.select_columns(self.table, names))
        return self._detectors[key]

    def fit_detector(self, table: Table) -> DriftDetector:
        """`table` has the reference's rows."""
        period = None
        if self._labels is not None:
            table, period = append_labels(table, self._labels), self.plan.period
        detector = DriftDetector(table, period=period, **self.arguments)
        self.arguments["rng"] = detector.seed  # one seed repeats the whole run
        return detector

    def restore_names(self, table: Table) -> Table:
        """A detector that the library fitted may have integers for names."""
        names = self.get_detector([*map(str, table.kinds)]).columns
        return table if names == [*table.kinds] else table.rename_columns(names)

    def select_columns(self, table: Table, names: Sequence[str]) -> Table:
        """Of a column that is left out, only whether it is missing is compared."""
        if list(table.kinds) == names and self.plan.left_out.keys().isdisjoint(names):
            return table
        columns = table.get_columns()
        selected: dict[ColumnName, tuple[ColumnKind, Column]] = {}
        for name in names:
            if name in self.plan.left_out:
                codes = np.zeros(len(table), np.int64)
                if name in columns:
                    codes -= find_missing_values(columns[name][1])
                selected[name] = "category", CategoricalColumn(codes, ["present"])
            else:
                selected[name] = columns[name]
        exact_integers = {
            name: values
            for name, values in table.exact_integers.items()
            if name in selected and name not in self.plan.left_out
        }
        return dataclasses.replace(Table.from_columns(selected), exact_integers=exact_integers)

    def convert_batch(self, loaded: LoadedTable) -> ConvertedTable:
        plan = self.plan
        return plan.schema.convert_table(loaded, plan.read_options, self.categories, plan.left_out)

    def save(self, path: str) -> DriftDetector:
        detector = self.get_detector(self.names)
        arguments = {
            name: self.arguments[name] for name in _FIXED_OPTIONS if name in self.arguments
        }
        detector._metadata = {"plan": self.plan.to_json(), "arguments": arguments}
        detector.save(path)
        return detector


def append_labels(table: Table, labels: Table) -> Table:
    joined = Table.from_columns(table.get_columns() | labels.get_columns())
    return dataclasses.replace(joined, exact_integers=table.exact_integers)


def fit_reference(
    plan: DriftPlan,
    references: Sequence[LoadedTable],
    batches: Sequence[LoadedTable],
    options: CommandOptions,
) -> tuple[Reference, ConvertedTable]:
    """Infers the schema from all the tables. The caller reports the problems of the result."""
    plan.schema = Schema.from_tables(
        [*references, *batches],
        plan.resolve_names(options.columns.categorical, "--categorical"),
        plan.resolve_names(options.columns.numeric, "--numeric"),
    )
    labels, period_rows = None, []
    if plan.period is not None:
        reader = PeriodReader.from_sources(plan, [x.source for x in (*references, *batches)])
        labels, groups = join_labels(
            [reader.read_labels(loaded.source) for loaded in references],
            describe_paths([loaded.source.path for loaded in references]),
        )
        period_rows = groups.list_row_indices()
    converted = concatenate_tables(plan.schema, references, plan.read_options)
    check_row_count(len(converted.table), converted.path, options.design.min_row_count)
    plan.classify_columns(converted.table, options.columns, options.design.has_counts, period_rows)
    # A cell that cannot be read must not be the reason that its column looks like an identifier.
    for problem in converted.problems:
        if not problem.is_ambiguity:
            plan.left_out.pop(problem.column, None)
    reference = Reference(
        plan, options.library.get_arguments(), converted.table, converted.notes, labels
    )
    problems = [problem for problem in converted.problems if problem.column not in plan.left_out]
    return reference, converted._replace(problems=problems)


def load_reference(path: str, options: CommandOptions) -> Reference:
    detector = DriftDetector.load(path)
    given = options.library.get_arguments()
    try:
        plan, arguments = _read_plan(detector, path)
    except (TypeError, LookupError, AttributeError) as error:
        raise FileFormatError(f"the schema in {path} is damaged: {error}", path=path) from None
    for name, default in _FIXED_OPTIONS.items():
        if name in given and given[name] != arguments.get(name, default):
            raise OptionError(
                t"{Option(name, given[name])} cannot change the saved detector {path}; pass it to "
                t"mmdkit fit"
            )
    for name, attribute in _MUTABLE_OPTIONS.items():
        arguments[name] = given.get(name, getattr(detector, attribute))
        setattr(detector, attribute, arguments[name])
    detector._restore_state(detector._serialize_state())  # validates the new values
    detector.n_threads = arguments["n_threads"] = options.library.n_threads
    given_read_options = {
        name: value for name, value in vars(options.read).items() if value is not None
    }
    given_read_options["missing"] = [
        *(plan.read_options.missing or ()),
        *(options.read.missing or ()),
    ]
    plan.read_options = dataclasses.replace(plan.read_options, **given_read_options)
    _apply_period_options(plan, options.columns)
    _apply_column_options(plan, options)
    labels = _restore_labels(detector, str(plan.period))
    if labels is not None:  # --alpha may have changed
        check_period_count(join_labels([labels], path)[1], plan.period, detector.alpha)
    detector._selection = None  # the plan selects the columns
    notes = [NO_PERIODS_NOTE] if plan.period is not None and labels is None else []
    reference = Reference(plan, arguments, detector, notes, labels)
    if plan.period in {*plan.schema.kinds, *plan.left_out}:
        ignore_columns(reference, [str(plan.period)])
    return reference


def _apply_period_options(plan: DriftPlan, options: ColumnOptions) -> None:
    """A batch may have its labels in a column that the reference lacks."""
    name = plan.period
    if options.period is not None:
        index = NameIndex([*plan.file_names, *plan.left_out])
        name = index.find_name(options.period) or options.period
    if plan.period_unit is not None and options.period_unit not in (None, plan.period_unit):
        raise OptionError(
            f"--period-unit {options.period_unit} cannot change the saved detector "
            f"{plan.reference_path}; pass it to mmdkit fit"
        )
    plan.set_period(name, options)


def _restore_labels(detector: DriftDetector, name: str) -> Table | None:
    """Returns labels for a refit. Those of periods that are too small to test are not saved."""
    null, codes = detector._period_null, detector._data.period_codes
    if null is None or codes is None:
        return None
    saved_labels = iter(null.labels)
    labels = [
        next(saved_labels) if size >= MIN_ROW_COUNT else f"too small {code}"
        for code, size in enumerate(np.bincount(codes).tolist())
    ]
    return Table.from_columns({name: ("category", CategoricalColumn(codes, [*labels]))})


def _read_plan(detector: DriftDetector, path: str) -> tuple[DriftPlan, dict[str, Any]]:
    if metadata := detector._metadata:
        return DriftPlan.from_json(metadata["plan"], path), metadata["arguments"]
    # The library saved it. Its author chose the columns, so all of them are compared.
    encoder = detector._reference.encoder
    kinds: dict[str, Any] = {str(name): kind for name, kind in encoder.kinds.items()}
    selection = detector._selection
    plan = DriftPlan(
        reference_path=path,
        file_names=[*map(str, selection.reference_names if selection else kinds)],
        has_header=encoder.is_named,
        read_options=ReadOptions(),
        schema=Schema(kinds),
        allows_extra_columns=selection is not None and selection.columns is not None,
        period=None if detector.period is None else str(detector.period),
    )
    arguments = {"kernel": detector.kernel, "scale": encoder.standardize}
    arguments["neighbors"] = "auto" if detector.neighbors else False
    subsample_size = max(detector._reference.subsample.row_count, MIN_SUBSAMPLE_SIZE)
    return plan, arguments | {"block_size": detector.block_size, "subsample_size": subsample_size}


def _apply_column_options(plan: DriftPlan, options: CommandOptions) -> None:
    """Applies those that settle a doubt. The others need the reference's own file."""
    columns = options.columns
    kept_names = plan.resolve_names(columns.keep, "--keep")
    selected_names = plan.resolve_names(columns.columns, "--columns")
    categorical_names = plan.resolve_names(columns.categorical, "--categorical")
    numeric_names = plan.resolve_names(columns.numeric, "--numeric")
    kinds = plan.schema.kinds
    compared_names = kinds.keys() - plan.left_out.keys() | {plan.period}
    category_names = {*(name for name, kind in kinds.items() if kind == "category"), plan.period}
    for flag, names in (
        ("--keep", [name for name in kept_names if name not in compared_names]),
        ("--columns", [name for name in selected_names if name not in compared_names]),
        ("--categorical", [name for name in categorical_names if name not in category_names]),
        ("--numeric", [name for name in numeric_names if kinds.get(name) == "category"]),
    ):
        if names:
            raise OptionError(
                f"{flag} cannot change how the saved detector {plan.reference_path} reads "
                f"{format_names(names)}; pass it to mmdkit fit"
            )
    for name in (*kept_names, *selected_names):
        plan.suspects.pop(name, None)
    plan.numeric_suspects = [
        name for name in plan.numeric_suspects if name not in categorical_names
    ]
    plan.schema.declared_categorical += categorical_names
    if selected_names:
        plan.allows_extra_columns = True
        plan.ignored_names += kinds.keys() - {*selected_names}


def ignore_columns(reference: Reference, names: Sequence[str]) -> None:
    """Applies `--ignore` to a saved detector."""
    plan = reference.plan
    ignored_names = {*plan.ignored_names, *names}
    plan.ignored_names = list(ignored_names)
    reference.names = [name for name in reference.names if name not in ignored_names]
    for name in ignored_names:
        plan.schema.kinds.pop(name, None)
        plan.left_out.pop(name, None)
    if plan.left_out.keys() >= {*reference.names}:
        raise OptionError("no column is left to compare")
