"""The test for importance weights, under which permutation is invalid.

The biased HSIC is the squared norm of a weighted sum of products of centered features. The
multiplier bootstrap flips the sign of each bin's part of that sum.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends import host
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._gram.precision import get_kernel_rounding, run_with_float64_retry
from .._resampling.cosine_transform import compute_time_edges, project_table
from .._resampling.multiplier_null import (
    apply_effective_size,
    compute_effective_size,
    sample_multiplier_null,
)
from .._resampling.options import TestOptions
from .._resampling.partitions import compute_bin_edges
from .._resampling.pvalues import NullSamples, TestDecision
from .._resampling.serial_dependence import are_both_serially_dependent
from .._resampling.streams import Stream
from .._types import FloatArray, IndexArray
from .cholesky_features import compute_paired_features, sum_feature_products
from .dependence import widen_from_products
from .estimators import K, L, build_inner_product_operator, compute_bin_products
from .strata import build_context_strata
from .weighted_estimators import W, center_for_weights

type Binning = tuple[IndexArray, IndexArray]  # the rows bin by bin, and the bins' edges


class _BinSums(NamedTuple):
    """Sums for the kernels K and L, centered on their weighted means."""

    table: FloatArray  # [bin, bin] sums of w[i] w[j] K L
    diagonals: FloatArray  # of K and of L, in the original order of the rows


def run_importance_test(
    backend: Backend,
    grams: tuple[GramOperator, GramOperator],
    weights: FloatArray,
    groups: IndexArray | None,
    uses_features: bool,
    options: TestOptions,
) -> tuple[TestDecision, float]:
    """Returns the decision and the effective number of units, which are rows or `groups`."""
    row_count, weights = len(weights), weights / weights.max()
    units = np.arange(row_count) if groups is None else groups
    if uses_features:
        features = _center_features(backend, grams, weights, options)
        sum_bins = functools.partial(_sum_feature_bins, backend, features, weights)
    else:
        sum_bins = functools.partial(_sum_kernel_bins, backend, grams, weights)
    sums, unit_weights = sum_bins(_assign_units(units, options.seed)), np.bincount(units, weights)
    table = sums.table / weights.sum() ** 2
    statistic, fractions = float(table.sum()), unit_weights / weights.sum()
    # Centering on estimated means leaves the terms between bins a positive mean.
    bias = 2 * np.average(fractions, weights=fractions**2) - (fractions**2).sum()
    (draws,) = sample_multiplier_null(backend, table[None], options)
    draws = (1 + bias) * table.trace() + _compute_inflation(sums.diagonals, weights) * draws
    # A constant variable leaves only rounding error, whose signs are not random.
    rounding = (100 * get_kernel_rounding()) ** 2 * grams[0].magnitude * grams[1].magnitude
    tolerance = 1e-6 * float(np.abs(draws).max()) + rounding
    null = NullSamples(statistic, np.append(statistic, draws), tolerance)

    first_rows = np.sort(np.unique(units, return_index=True)[1])
    if options.checks_independence and are_both_serially_dependent(
        backend, *(_copy_rows(gram, first_rows) for gram in grams)
    ):
        time_order = np.argsort(np.argsort(units[first_rows])[units], kind="stable")
        table = sum_bins((time_order, compute_time_edges([row_count]))).table
        products = project_table(table[None] / weights.mean() ** 2, [row_count])
        null = widen_from_products(null, products, row_count, options)
    method = "nystrom" if uses_features else "multiplier"
    effective_size = compute_effective_size(unit_weights)
    decision = null.make_decision(options.alpha, method, "approximate")
    return apply_effective_size(decision, effective_size), effective_size


def _compute_inflation(diagonals: FloatArray, weights: FloatArray) -> float:
    """Returns the factor that raises the terms' variance to that which independence implies.

    The observed terms understate it if, for example, two rare values happen never to coincide.
    """
    squares = weights**2
    observed = np.average(diagonals.prod(axis=0), weights=squares)
    expected = np.average(diagonals, axis=1, weights=squares).prod()
    return float(expected / observed) if expected > observed > 0 else 1.0


def _copy_rows(gram: GramOperator, indices: IndexArray) -> GramOperator:
    """The checks for serial dependence read the arrays themselves."""
    (array,) = gram.rows.arrays
    arrays = (array if len(indices) == len(array) else array[indices],)
    return gram._replace(rows=gram.rows._replace(arrays=arrays))


def _assign_units(units: IndexArray, seed: int) -> Binning:
    """Deals whole units at random into bins with about equally many."""
    unit_count = int(units.max()) + 1
    ranks = host.generate_permutation(seed, Stream.SHUFFLE_X, unit_count)[units]
    edges = compute_bin_edges(np.bincount(ranks))[compute_time_edges([unit_count])]
    return np.argsort(ranks, kind="stable"), edges


def _sum_kernel_bins(
    backend: Backend, grams: Sequence[GramOperator], weights: FloatArray, binning: Binning
) -> _BinSums:
    """The centered kernels are K - u[i] - u[j] and L - v[i] - v[j].

    u and v follow from the same pass as the table, so their product is expanded.
    """
    order, edges = binning
    w, starts = weights[order], edges[:-1]

    def sum_at_precision(*grams: GramOperator) -> tuple[FloatArray, FloatArray, FloatArray]:
        centered, diagonals = zip(*(center_for_weights(backend, g, w) for g in grams), strict=True)
        operators = [*centered, build_inner_product_operator(backend, w)]
        return *compute_bin_products(backend, operators, edges, [K + W, L + W]), np.array(diagonals)

    table, row_sums, diagonals = run_with_float64_retry(
        sum_at_precision, *(gram.select_rows(order) for gram in grams)
    )
    table += np.diag(np.add.reduceat(w * w * diagonals.prod(axis=0), starts))
    row_bins = np.arange(len(starts)).repeat(np.diff(edges))
    row_sums[:, row_bins, np.arange(len(w))] += w * w * diagonals
    means = row_sums.sum(axis=1) / (w * w.sum())
    u, v = offsets = means - np.average(means, axis=1, weights=w)[:, None] / 2
    bin_w, bin_u, bin_v, bin_uv = np.add.reduceat([w, w * u, w * v, w * u * v], starts, axis=1)
    half = np.outer(bin_uv, bin_w) + np.outer(bin_u, bin_v)
    half -= np.add.reduceat(row_sums[0] * v + row_sums[1] * u, starts, axis=1)
    return _BinSums(table + half + half.T, (diagonals - 2 * offsets)[:, np.argsort(order)])


def _center_features(
    backend: Backend, grams: Sequence[GramOperator], weights: FloatArray, options: TestOptions
) -> list[FloatArray]:
    strata = build_context_strata(np.zeros(len(weights), dtype=np.int64))
    grams = [gram.to_float64() for gram in grams]
    return [
        np.subtract(features, np.average(features, axis=0, weights=weights), order="C")
        for features in compute_paired_features(backend, grams, strata, options)
    ]


def _sum_feature_bins(
    backend: Backend, features: list[FloatArray], weights: FloatArray, binning: Binning
) -> _BinSums:
    sums = sum_feature_products(backend, features[0] * weights[:, None], features[1], *binning)
    diagonals = np.array([np.einsum("if,if->i", values, values) for values in features])
    return _BinSums(host.multiply_transposed(backend.context, sums, sums), diagonals)
