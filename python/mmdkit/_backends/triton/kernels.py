"""Tiles of kernel values: sums of products of profiles, applied to tiles of metrics."""

import triton
import triton.language as tl

from .profiles import evaluate_profile, get_resolution, rescale_profile
from .variants import Pointer, Scalar, Tile, Tuple, to_constant


@triton.jit
def load_parameters(
    table: Pointer, metric_factors: Tuple, variant: tl.constexpr, dtype: tl.constexpr
) -> tuple[tuple[Scalar, ...], tuple[Scalar, ...]]:
    """Returns each factor's scale, exponent and offset, and each term's weight."""
    factors: Tuple = ()
    for index in tl.static_range(len(variant.factors)):
        factors += (
            _load_factor(table, metric_factors, to_constant(variant.factors[index]), dtype),
        )
    weights: Tuple = ()
    for index in tl.static_range(len(variant.terms)):
        weights += (tl.load(table + max(variant.terms[index].weight_parameter, 0)).to(dtype),)
    return factors, weights


@triton.jit
def _load_factor(
    table: Pointer, metric_factors: Tuple, factor: tl.constexpr, dtype: tl.constexpr
) -> tuple[Scalar, ...]:
    start = table + factor.parameter
    scale = tl.load(start)
    if factor.is_relative:
        scale = rescale_profile(
            scale, tl.load(metric_factors[factor.operand]), to_constant(factor.profile)
        )
    return scale.to(dtype), tl.load(start + 1).to(dtype), tl.load(start + 2).to(dtype)


@triton.jit
def get_operand_resolution(factors: Tuple, operand: tl.constexpr, variant: tl.constexpr) -> Scalar:
    """Returns the smallest resolution of the profiles that read the operand's metric."""
    resolution = tl.full([], float("inf"), factors[0][0].dtype)
    for index in tl.static_range(len(variant.factors)):
        if variant.factors[index].operand == operand:
            factor_resolution = get_resolution(
                factors[index], to_constant(variant.factors[index].profile)
            )
            resolution = tl.minimum(resolution, factor_resolution)
    return resolution


@triton.jit
def evaluate_kernel(
    metrics: Tuple,
    parameters: Tuple,
    source: tl.constexpr,
    operand: tl.constexpr,
    variant: tl.constexpr,
) -> Tile:
    """Returns the source's kernel if `operand` is negative, or its derivative in that metric."""
    addends: Tuple = ()
    for term in tl.static_range(len(variant.terms)):
        if variant.terms[term].source == source:
            if operand < 0:
                addends += (_multiply_factors(metrics, parameters, term, -1, variant),)
            for index in tl.static_range(
                to_constant(variant.terms[term].factor_start),
                to_constant(variant.terms[term].factor_stop),
            ):
                if variant.factors[index].operand == operand:
                    addends += (_multiply_factors(metrics, parameters, term, index, variant),)
    return add_tiles(addends)


@triton.jit
def add_tiles(tiles: Tuple) -> Tile:
    total = tiles[0]
    for index in tl.static_range(1, len(tiles)):
        total += tiles[index]
    return total


@triton.jit
def _multiply_factors(
    metrics: Tuple,
    parameters: Tuple,
    term: tl.constexpr,
    differentiated_factor: tl.constexpr,
    variant: tl.constexpr,
) -> Tile:
    factors, weights = parameters
    product = tl.full(metrics[0].shape, 1, metrics[0].dtype)
    if variant.terms[term].weight_parameter >= 0:
        product *= weights[term]
    for index in tl.static_range(
        to_constant(variant.terms[term].factor_start), to_constant(variant.terms[term].factor_stop)
    ):
        value, derivative = evaluate_profile(
            metrics[variant.factors[index].operand],
            factors[index],
            to_constant(variant.factors[index].profile),
            to_constant(variant.factors[index].twice_exponent),
        )
        product *= derivative if index == differentiated_factor else value
    return product
