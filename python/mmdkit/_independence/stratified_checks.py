"""Whether the units of each stratum are exchangeable, and how alike a group's rows are."""

from typing import TYPE_CHECKING

import numpy as np

from .._resampling.serial_dependence import (
    LAG_ONE_Z_THRESHOLD,
    LOCAL_LAGS,
    LOCAL_WEIGHTS,
    LOCAL_Z_THRESHOLD,
    MIN_ROWS,
    compute_z_score,
)
from .._resampling.streams import Stream, create_rng
from .._types import BoolArray, FloatArray, IndexArray

if TYPE_CHECKING:
    from .stratified_features import StratifiedFeatures
    from .stratified_matrices import StratifiedMatrices

type CenteredKernels = StratifiedMatrices | StratifiedFeatures

# The sum over these lags detects a weak, slow signal that the first alone hardly shows.
LAGS = (1, 2, 4, 8, 16)
MAX_CHECKED_ROWS = 1 << 16
# A column is sorted if it changes this often, and in one direction at least this fraction of times.
MIN_CHANGE_COUNT, MIN_SORTED_FRACTION = 12, 0.95


def find_dependent_order(
    kernels: CenteredKernels, values: tuple[FloatArray, FloatArray]
) -> IndexArray | None:
    """Returns an order of the rows in which both variables are serially dependent, if any.

    The candidates are the caller's order and that within each stratum. A group is represented by
    its first row. A permutation test is exact if either variable is exchangeable.
    """
    strata = kernels.strata
    row_strata = strata.repeat_values(np.arange(len(strata.sizes)))
    is_leading = strata.repeat_values(np.diff(strata.classes, prepend=-1)) > 0
    units = np.flatnonzero(is_leading)  # the first row of each
    if len(units) < MIN_ROWS:
        return None
    candidates = [units, units[np.argsort(strata.row_indices[units])]]
    scores = np.zeros(len(candidates))
    for variable in (0, 1):
        variable_scores = [
            _score_correlation(kernels, variable, order[:MAX_CHECKED_ROWS], row_strata)
            for order in candidates
        ]
        scores = np.minimum(scores, variable_scores) if variable else np.array(variable_scores)
        if scores.max() <= LAG_ONE_Z_THRESHOLD:
            return None

    # In rows that were sorted by one variable, the other's trend is dependence between the two.
    leading = units[:MAX_CHECKED_ROWS]
    leading_strata = row_strata[leading]
    is_adjacent = leading_strata[1:] == leading_strata[:-1]
    unsorted = [
        variable
        for variable in (0, 1)
        if not has_sorted_column(values[variable][leading], is_adjacent)
    ]
    if len(unsorted) < 2 and not any(
        _has_local_dependence(kernels, variable, leading, leading_strata) for variable in unsorted
    ):
        return None
    unit_ranks = np.argsort(candidates[scores.argmax()])
    return np.argsort(unit_ranks[strata.list_row_units()], kind="stable")


def has_sorted_column(values: FloatArray, is_adjacent: BoolArray) -> bool:
    """Whether a column is monotonic over the pairs of consecutive rows in `is_adjacent`."""
    steps = np.diff(values, axis=0)[is_adjacent]
    rises, falls = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    min_counts = np.maximum(MIN_CHANGE_COUNT, MIN_SORTED_FRACTION * (rises + falls))
    return bool((np.maximum(rises, falls) >= min_counts).any())


def estimate_group_correlation(kernels: CenteredKernels, seed: int) -> float:
    """Returns the correlation between the terms of HSIC for two rows of one group.

    It is the product of those of x and of y, each from that variable alone, so no draw changes it.
    """
    strata = kernels.strata
    units = strata.list_row_units()
    stratum_ranks = create_rng(seed, Stream.SHUFFLE_Y).permutation(len(strata.sizes))
    order = np.lexsort((strata.repeat_values(stratum_ranks), units))
    is_same_unit = np.diff(units[order]) == 0
    if not is_same_unit.any():
        return 0.0
    weights = is_same_unit / np.bincount(units)[units[order[1:]]]
    correlation = 1.0
    for variable in (0, 1):
        diagonal, adjacent = kernels.evaluate_lags(variable, order, (0, 1))
        variance = (weights * (diagonal[1:] + diagonal[:-1])).sum() / 2
        correlation *= max((weights * adjacent).sum() / variance, 0.0) if variance > 0 else 0.0
    return float(correlation)


def _score_correlation(
    kernels: CenteredKernels, variable: int, order: IndexArray, row_strata: IndexArray
) -> float:
    diagonal, *lagged = kernels.evaluate_lags(variable, order, (0, *LAGS))
    codes, sizes = row_strata[order], kernels.strata.sizes
    # Centering gives two exchangeable rows of one stratum a negative mean product.
    counts = np.maximum(np.bincount(codes, minlength=len(sizes)), 1)
    biases = (np.bincount(codes, diagonal, len(sizes)) / counts / (sizes - 1))[codes]
    terms = [
        products + (codes[lag:] == codes[: len(products)]) * biases[lag:]
        for lag, products in zip(LAGS, lagged, strict=True)
    ]
    variance = float(np.abs(diagonal).mean()) or 1.0
    return max(compute_z_score(a / variance, 1e-9) for a in (terms[0], np.concatenate(terms)))


def _has_local_dependence(
    kernels: CenteredKernels, variable: int, order: IndexArray, codes: IndexArray
) -> bool:
    """Whether nearby rows of a stratum are more alike than a smooth trend implies."""
    lagged = kernels.evaluate_lags(variable, order, LOCAL_LAGS)
    count = len(lagged[-1])
    contrasts = np.einsum("l,lt->t", LOCAL_WEIGHTS, [products[:count] for products in lagged])
    contrasts *= codes[:count] == codes[LOCAL_LAGS[-1] :]
    return compute_z_score(contrasts, 0.0) > LOCAL_Z_THRESHOLD
