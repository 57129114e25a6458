"""Decides from the reference which columns a drift test compares, and how it reads them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from .._data.tables import Table
from .._messages import format_names
from .._types import IndexArray
from ..exceptions import OptionError
from .column_selection import NameIndex, align_names, check_columns, format_name_list
from .identifiers import (
    ColumnRole,
    classify_with_periods,
    is_key_name,
    is_possibly_numeric,
)
from .input_tables import InputTable
from .options import ColumnOptions, PeriodUnit, ReadOptions
from .schema import LoadedTable, Schema, load_columns

INDEX_ROLE = "the index of a data frame"


@dataclass(kw_only=True)
class DriftPlan:
    """Everything that `fit` saves beside the detector."""

    reference_path: str
    file_names: list[str]  # every column of the reference, for matching by index
    has_header: bool
    read_options: ReadOptions
    schema: Schema
    ignored_names: list[str] = field(default_factory=list)
    allows_extra_columns: bool = False
    left_out: dict[str, str] = field(default_factory=dict)
    suspects: dict[str, ColumnRole] = field(default_factory=dict)  # compared, but may be keys
    numeric_suspects: list[str] = field(default_factory=list)  # categories that may be numbers
    period: str | None = None  # a column that is not in `schema`
    period_unit: PeriodUnit | None = None

    @classmethod
    def from_sources(
        cls,
        references: Sequence[InputTable],
        batches: Sequence[InputTable],
        read_options: ReadOptions,
        options: ColumnOptions,
    ) -> Self:
        """Selects the columns. The schema is still empty."""
        first = references[0]
        named = next((source for source in (*references, *batches) if source.has_header), first)
        names = first.data.column_names if named is first else named.get_value_names()
        index = NameIndex(names)
        selected, kept = (
            index.resolve_option(lists, flag, named.path)
            for lists, flag in ((options.columns, "--columns"), (options.keep, "--keep"))
        )
        ignored = resolve_ignored_names(options, names, [*references, *batches], named.path)
        if conflicts := [name for name in kept if name in ignored]:
            raise OptionError(f"--keep and --ignore both name {format_names(conflicts)}")
        period = None
        if options.period is not None:
            (period,) = index.resolve_option(
                [format_name_list([options.period])], "--period", named.path
            )
        left_out = {
            name: INDEX_ROLE
            for name in first.index_names
            if not selected and name not in (*kept, *ignored, period)
        }
        excluded = {*ignored, *left_out, period}
        compared = [name for name in selected or names if name not in excluded]
        if not compared:
            raise OptionError("no column is left to compare")
        plan = cls(
            reference_path=first.path,
            file_names=[name for name in names if name not in left_out],
            has_header=named.has_header,
            read_options=read_options,
            schema=Schema(dict.fromkeys(compared)),
            ignored_names=ignored,
            allows_extra_columns=bool(selected),
            left_out=left_out,
        )
        plan.set_period(period, options)
        return plan

    def set_period(self, name: str | None, options: ColumnOptions) -> None:
        if name is None:
            if options.period_unit is not None:
                raise OptionError("--period-unit needs --period, which names the column")
            return
        if name in self.resolve_names(options.keep, "--keep"):
            raise OptionError(f"--keep names {name!r}, but the column of --period is not compared")
        self.period, self.period_unit = name, options.period_unit or self.period_unit
        self.read_options = self.read_options.skip_empty_rows()

    def to_json(self) -> dict[str, Any]:
        """The keys are part of the saved format. Those of `read_options` are the flags' names."""
        return {
            "file_names": self.file_names,
            "has_header": self.has_header,
            "read_options": vars(self.read_options),
            "schema": self.schema.to_json(),
            "ignored_names": self.ignored_names,
            "allows_extra_columns": self.allows_extra_columns,
            "left_out": self.left_out,
            "suspects": {name: list(role) for name, role in self.suspects.items()},
            "numeric_suspects": self.numeric_suspects,
            "period": self.period,
            "period_unit": self.period_unit,
        }

    @classmethod
    def from_json(cls, node: dict[str, Any], path: str) -> Self:
        return cls(
            reference_path=path,
            file_names=node["file_names"],
            has_header=node["has_header"],
            read_options=ReadOptions(**node["read_options"]),
            schema=Schema.from_json(node["schema"]),
            ignored_names=node["ignored_names"],
            allows_extra_columns=node["allows_extra_columns"],
            left_out=node["left_out"],
            suspects={name: ColumnRole(*role) for name, role in node["suspects"].items()},
            numeric_suspects=node["numeric_suspects"],
            period=node.get("period"),
            period_unit=node.get("period_unit"),
        )

    def resolve_names(self, lists: Sequence[str] | None, flag: str) -> list[str]:
        index = NameIndex([*self.file_names, *self.left_out])
        return index.resolve_option(lists, flag, self.reference_path)

    def load_table(self, source: InputTable) -> LoadedTable:
        """Checks that `source` has the reference's columns, and selects the compared ones."""
        source = align_names(source, self.file_names, self.has_header, self.reference_path)
        if self.period and (match := NameIndex(source.data.column_names).find_name(self.period)):
            source = source.rename_columns({match: self.period})
        known_names = {*self.file_names, *self.ignored_names, *self.left_out, self.period}
        extra_names = [name for name in source.get_value_names() if name not in known_names]
        check_columns(
            source,
            self.schema.kinds,
            [] if self.allows_extra_columns else extra_names,
            self.reference_path,
        )
        return load_columns(source, self.schema.kinds, self.read_options)

    def classify_columns(
        self,
        reference: Table,
        options: ColumnOptions,
        has_counts: bool,
        period_rows: Sequence[IndexArray],
    ) -> None:
        """Fills in `left_out` and the suspects. `has_counts` is for rows with frequency weights."""
        kept_names = {
            *self.resolve_names(options.keep, "--keep"),
            *self.resolve_names(options.columns, "--columns"),
        }
        declared_names = {*self.schema.declared_categorical}
        roles = {
            str(name): role
            for name, (kind, column) in reference.get_columns().items()
            if name not in kept_names
            and (role := classify_with_periods(str(name), kind, column, period_rows))
        }
        if has_counts:  # a table of counts lists each value once
            roles = {
                name: role._replace(is_certain=role.is_certain and is_key_name(name))
                for name, role in roles.items()
            }
        left_out = {name: role.description for name, role in roles.items() if role.is_certain}
        if len(left_out) < len(reference.kinds):
            self.left_out |= left_out
            self.suspects = {name: role for name, role in roles.items() if not role.is_certain}
        self.numeric_suspects = [
            str(name)
            for name, column in reference.categorical_columns.items()
            if name not in declared_names
            and name not in self.left_out
            and is_possibly_numeric(column)
        ]

    def describe_left_out(self) -> list[str]:
        return [
            f"Left out {name!r}, which is {role}; to compare it, name it in --keep."
            for name, role in self.left_out.items()
        ]


def resolve_ignored_names(
    options: ColumnOptions,
    names: Sequence[str],
    sources: Sequence[InputTable],
    path: str,
    allow_unknown: bool = False,
) -> list[str]:
    """`--ignore` may name a column of the reference's `names` or of any of the `sources`."""
    if not options.ignore:
        return []
    indices = [NameIndex(names), *(NameIndex(source.data.column_names) for source in sources)]
    ignored_names = []
    for name in NameIndex(name for index in indices for name in index.names).split_lists(
        options.ignore
    ):
        spellings = list(filter(None, (index.find_name(name) for index in indices)))
        if not (spellings or allow_unknown):
            indices[0].resolve_option([name], "--ignore", path)  # raises the error
        ignored_names += spellings
    return list(dict.fromkeys(ignored_names))
