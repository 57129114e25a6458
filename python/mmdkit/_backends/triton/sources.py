"""Converts Gram operators to the tile kernel's variant, parameters and operands."""

import functools
from typing import NamedTuple

from torch import Tensor

from ..._kernels.terms import KernelTerms, Metric, ProfileKind
from .variants import FactorVariant, OperandVariant, Slicing, TermVariant

# Tensor cores multiply at least 16 columns, so narrower rows are summed directly.
MAX_DIRECT_COLUMNS = 3
MIN_SLICE_SIZE = 16
# Longer slices would add to the tensor cores' truncation error.
MAX_FLOAT32_SLICE_SIZE, MAX_FLOAT64_SLICE_SIZE = 64, 32


class Source(NamedTuple):
    """One kernel of a `GramOperator`, on the device."""

    rows: Tensor  # contiguous, and either integers or of the type that is computed in
    terms: KernelTerms
    offsets: Tensor | None
    metric_factors: dict[Metric, Tensor]


class SourceLayout(NamedTuple):
    operands: tuple[OperandVariant, ...]
    factors: tuple[FactorVariant, ...]
    terms: tuple[TermVariant, ...]
    parameters: tuple[float, ...]


def choose_slicing(column_count: int, use_float32: bool) -> Slicing:
    max_size = MAX_FLOAT32_SLICE_SIZE if use_float32 else MAX_FLOAT64_SLICE_SIZE
    size = min(max(1 << (column_count - 1).bit_length(), MIN_SLICE_SIZE), max_size)
    return Slicing(column_count, size, -(-column_count // size))


@functools.lru_cache(maxsize=64)
def build_source_layout(
    kernels: tuple[tuple[KernelTerms, int], ...], use_float32: bool
) -> SourceLayout:
    """`kernels` has each source's terms and column count. Its factors share each metric."""
    operands: dict[OperandVariant, int] = {}
    factors: list[FactorVariant] = []
    terms: list[TermVariant] = []
    parameters: list[float] = []
    for source, (kernel, column_count) in enumerate(kernels):
        slicing = choose_slicing(column_count, use_float32)
        for weight, term_factors in kernel:
            stop = len(factors) + len(term_factors)
            terms.append(
                TermVariant(source, len(factors), stop, -1 if weight == 1 else len(parameters))
            )
            parameters.append(weight)
            for metric, profile, scale, exponent, offset, is_relative in term_factors:
                is_packed = metric is not Metric.CITYBLOCK and column_count > MAX_DIRECT_COLUMNS
                operand = OperandVariant(source, metric.value, slicing, is_packed)
                index = operands.setdefault(operand, len(operands))
                is_special = profile is ProfileKind.POWER or exponent in (0.5, 1)
                twice_exponent = int(2 * exponent) if is_special else 0
                factors.append(
                    FactorVariant(
                        index, profile.value, twice_exponent, len(parameters), is_relative
                    )
                )
                parameters += scale, exponent, offset
    return SourceLayout(tuple(operands), tuple(factors), tuple(terms), tuple(parameters))
