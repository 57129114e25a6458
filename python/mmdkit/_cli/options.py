"""The parsed options of a command, and the spelling of library options as flags."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from .._kernels.specification import KernelName
from .._messages import Message, Option
from .._types import BlockSize
lazy from .._data.identifiers import WeightType
lazy from .._drift.reference import MIN_ROW_COUNT

STANDARD_INPUT = "-"
DESIGN_COLUMN_OPTIONS = ("groups", "given", "weights")

type PeriodUnit = Literal["hour", "day", "week", "month"]

_FLAGS = frozendict(
    alpha="--alpha",
    block_size="--block-size",
    columns="--columns",
    given="--given",
    groups="--groups",
    kernel="--kernel",
    kernel_x="--kernel",
    kernel_y="--kernel",
    method="--method",
    min_effect="--min-effect",
    n_resamples="--resamples",
    n_threads="--threads",
    paired="--paired",
    period="--period",
    rng="--seed",
    subsample_size="--subsample-size",
    tolerance="--tolerance",
    weight_type="--weight-type",
    weights="--weights",
)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read files. None means that the option was not given."""

    format: str | None = None
    encoding: Sequence[str] | None = None  # each is NAME or PATH=NAME
    delimiter: str | None = None
    header: bool | None = None
    sheet: str | None = None
    empty_rows: Literal["keep", "skip"] | None = None
    missing: Sequence[str] | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first"] | None = None

    def skip_empty_rows(self) -> ReadOptions:
        """The default with `--period`: a row of empty cells is in no period, so it is padding."""
        return replace(self, empty_rows=self.empty_rows or "skip")

    def get_encoding(self, path: str) -> str:
        """Returns the encoding for `path` or a directory above it, or else the general one."""
        prefix = os.path.join(os.path.normpath(path), "")
        encodings = dict(entry.rpartition("=")[::2] for entry in self.encoding or ())
        for entry_path, name in encodings.items():
            if entry_path and prefix.startswith(os.path.join(os.path.normpath(entry_path), "")):
                return name
        return encodings.get("", "UTF-8")


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    """A sequence holds the comma-separated lists of one repeatable option."""

    period: str | None = None
    period_unit: PeriodUnit | None = None
    columns: Sequence[str] | None = None
    keep: Sequence[str] | None = None
    ignore: Sequence[str] | None = None
    categorical: Sequence[str] | None = None
    numeric: Sequence[str] | None = None
    x: Sequence[str] | None = None
    y: Sequence[str] | None = None


@dataclass(frozen=True, kw_only=True)
class LibraryOptions:
    """Keyword arguments of the library. None leaves the library's default."""

    alpha: float | None = None
    block_size: BlockSize = None
    kernel: KernelName | None = None
    min_effect: float | None = None
    n_resamples: int | None = None
    n_threads: int | None = None
    rng: int | None = None
    scale: bool | None = None
    subsample_size: int | None = None

    def get_arguments(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class DesignOptions:
    """The options of `mmd_test` and `hsic_test` that a detector lacks."""

    # Comma-separated lists of columns.
    groups: Sequence[str] | None = None
    given: Sequence[str] | None = None
    weights: Sequence[str] | None = None

    method: str | None = None
    paired: bool | None = None
    tolerance: float | None = None
    weight_type: WeightType | None = None

    @property
    def has_counts(self) -> bool:
        return self.weight_type == "frequency"

    @property
    def min_row_count(self) -> int:
        """A row with a count is many observations, and the library checks their number."""
        return 1 if self.has_counts else MIN_ROW_COUNT

    def list_flags(self) -> list[str]:
        return [_FLAGS[name] for name, value in vars(self).items() if value is not None]

    def get_arguments(self) -> dict[str, Any]:
        """Returns the keyword arguments that do not name columns."""
        return {
            name: value
            for name, value in vars(self).items()
            if value is not None and name not in DESIGN_COLUMN_OPTIONS
        }


@dataclass(frozen=True, kw_only=True)
class CommandOptions:
    command: Literal["fit", "test", "independence"]
    paths: Sequence[str]  # for `test`, the reference and then the batches
    read: ReadOptions
    columns: ColumnOptions
    library: LibraryOptions
    design: DesignOptions
    json: bool
    output: str | None
    report: str | None


def format_flag(option: Option) -> str:
    if option.name == "scale":
        return "--no-scale" if option.value is False else "scaling"
    if option.name not in _FLAGS:
        return f"the Python API's {option}"
    has_value = option.value is not ... and option.value is not True
    return _FLAGS[option.name] + f" {option.value}" * has_value


def format_cli_message(message: str) -> str:
    """Returns a library message with its keyword arguments spelled as flags."""
    return Message(message).format_options(format_flag)
