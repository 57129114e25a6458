"""What the tile kernel is compiled for. Every other property of a problem is a run-time value."""

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import triton
import triton.language as tl

from ..._kernels.terms import Metric, ProfileKind

# Types inside a Triton function, whose compiler accepts only its own classes as annotations.
if TYPE_CHECKING:
    type Pointer = Any
    type Scalar = Any
    type Vector = Any
    type Tile = Any
    type Tuple = Any
else:
    Pointer = Scalar = Vector = Tile = tl.tensor
    Tuple = tl.tuple

# A Triton function can read only globals that are `constexpr`.
SQUARED_EUCLIDEAN = tl.constexpr(Metric.SQUARED_EUCLIDEAN.value)
CITYBLOCK = tl.constexpr(Metric.CITYBLOCK.value)
DOT = tl.constexpr(Metric.DOT.value)

EXPONENTIAL = tl.constexpr(ProfileKind.EXPONENTIAL.value)
ROOT_EXPONENTIAL = tl.constexpr(ProfileKind.ROOT_EXPONENTIAL.value)
MATERN_3_2 = tl.constexpr(ProfileKind.MATERN_3_2.value)
MATERN_5_2 = tl.constexpr(ProfileKind.MATERN_5_2.value)
INVERSE_POWER = tl.constexpr(ProfileKind.INVERSE_POWER.value)
POWER = tl.constexpr(ProfileKind.POWER.value)
NEGATIVE_ROOT = tl.constexpr(ProfileKind.NEGATIVE_ROOT.value)


class Reduction(enum.Enum):
    """What the kernel computes besides the sums of products."""

    NONE = enum.auto()
    ENTRIES = enum.auto()
    MATRIX_PRODUCT = enum.auto()
    GRADIENT = enum.auto()


NO_REDUCTION = tl.constexpr(Reduction.NONE.value)
ENTRIES = tl.constexpr(Reduction.ENTRIES.value)
MATRIX_PRODUCT = tl.constexpr(Reduction.MATRIX_PRODUCT.value)
GRADIENT = tl.constexpr(Reduction.GRADIENT.value)


@dataclass(frozen=True)
class Slicing:
    """A row's columns in `count` slices of `size`, the last of which is padded with zeros."""

    column_count: int
    size: int
    count: int


@dataclass(frozen=True)
class OperandVariant:
    """One metric on the rows of one source."""

    source: int
    metric: int
    slicing: Slicing
    is_packed: bool  # for tensor cores; otherwise the metric is summed one column at a time

    @property
    def is_expanded(self) -> bool:
        return self.is_packed and self.metric == Metric.SQUARED_EUCLIDEAN.value


@dataclass(frozen=True)
class FactorVariant:
    """A `Factor`, whose scale, exponent and offset start at `parameter` in the parameter table."""

    operand: int
    profile: int
    twice_exponent: int  # 0 for an inverse power that needs a logarithm
    parameter: int
    is_relative: bool


@dataclass(frozen=True)
class TermVariant:
    source: int
    factor_start: int
    factor_stop: int
    weight_parameter: int  # negative for a weight of 1


@dataclass(frozen=True)
class Variant:
    """A source is one kernel on one set of rows. `reduction` applies to source 0."""

    use_float32: bool
    tile_rows: int
    tile_columns: int
    operands: tuple[OperandVariant, ...]
    factors: tuple[FactorVariant, ...]
    terms: tuple[TermVariant, ...]
    parameter_count: int
    has_offsets: tuple[bool, ...]  # per source
    products: tuple[tuple[int, ...], ...]  # of sources; each has a total
    row_sum_count: int  # this many leading products also have row sums
    has_column_sums: bool
    reduction: int
    output_slicing: Slicing  # of the matrix product or the gradient

    @property
    def has_expansion(self) -> bool:
        return any(operand.is_expanded for operand in self.operands)

    @property
    def cancellation_threshold(self) -> float:
        """A squared distance below this fraction of |a|² + |b|² has lost too many bits."""
        return 1 / 8 if self.use_float32 else 1 / 256


class Span(NamedTuple):
    """Consecutive rows. A scalar start and constant offsets make the cheapest addresses."""

    start: Scalar
    offsets: Vector
    size: Scalar  # the offsets from this one on are outside the task


class Operand(NamedTuple):
    """The run-time part of an `OperandVariant`. The last three are None unless it is packed."""

    rows: Pointer
    packed: Pointer
    scales: Pointer
    norms: Pointer


@triton.constexpr_function
def to_constant(value: object) -> object:
    """Marks a field of a variant as known at compile time, which a call or a static loop needs."""
    return value
