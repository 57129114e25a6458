"""HSIC with a weight on each pair, from one pass. Every estimator ignores centering offsets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends.blocks import build_upper_block
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.study_designs import StudyDesign
from .._gram.centering import center_approximately
from .._gram.precision import check_precision, require_float64, run_with_float64_retry
from .._resampling.multiplier_null import compute_effective_size
from .._types import FloatArray, QuadraticEstimator
from .estimators import KK, KL, LL, CenteredGram, HSICTerms, K, L, build_inner_product_operator

# The operators after K and L have the entries w[i] w[j] and w[i]² w[j]².
W, W2 = (2,), (3,)
# Rounding errors in float32 average out only over this many equally weighted rows.
MIN_FLOAT32_EFFECTIVE_SIZE = 64
# Sums of squares below this fraction of the uncentered ones are rounding error.
MIN_SQUARES_RATIO = 1e-26


class _WeightedSums(NamedTuple):
    """Sums over j != i, for two kernels A and B and weights that sum to 1."""

    products: FloatArray  # of w[i] w[j] A B, for each row i
    first: FloatArray  # of w[i] w[j] A
    second: FloatArray  # of w[i] w[j] B


def center_for_weights(
    backend: Backend, gram: GramOperator, weights: FloatArray
) -> tuple[GramOperator, FloatArray]:
    """Returns the operator centered approximately, so that sums do not cancel, and its diagonal.

    It must run inside `run_with_float64_retry`.
    """
    if compute_effective_size(weights) < MIN_FLOAT32_EFFECTIVE_SIZE:
        require_float64(gram)
    gram = center_approximately(backend, gram)
    diagonal = backend.evaluate_diagonal(gram.to_float64())
    if gram.centering_offsets is not None:
        raw_mean = np.average(2 * np.abs(gram.centering_offsets[0]), weights=weights)
        check_precision(gram, np.average(diagonal, weights=weights) ** 2, raw_mean**2)
    return gram, diagonal


def compute_weighted_terms(
    backend: Backend,
    grams: Sequence[GramOperator],
    design: StudyDesign,
    estimator: QuadraticEstimator,
    *,
    with_norms: bool,
) -> HSICTerms:
    """Without `with_norms`, the sums of squares are NaN."""
    weights, products = design.weights, [KL, KK, LL] if with_norms else [KL]
    assert weights is not None
    scaled = weights / weights.max()
    w, factor = scaled / scaled.sum(), 1 / scaled.sum() ** 2
    uses_squares = estimator == "unbiased" and design.weight_type == "importance"

    def compute_at_precision(*grams: GramOperator) -> HSICTerms:
        centered, diagonals = zip(
            *(center_for_weights(backend, gram, scaled) for gram in grams), strict=True
        )
        operators = [*centered, build_inner_product_operator(backend, scaled)]
        totals, row_sums = [], [product + W for product in (K, L, *products)]
        if uses_squares:
            operators.append(build_inner_product_operator(backend, scaled**2))
            totals, row_sums = [product + W2 for product in products], [*row_sums, K + W2, L + W2]
        blocks = [build_upper_block(0, len(w))]
        sums = backend.compute_sums(operators, blocks, totals=totals, row_sums=row_sums)
        rows, values = factor * sums.row_sums[:, 0], []
        for index, (a, b) in enumerate(products):
            pair_sums = _WeightedSums(rows[2 + index], rows[a], rows[b])
            if uses_squares:
                total = 2 * factor**2 * sums.totals[index, 0]
                value = _average_distinct_rows(
                    pair_sums, w, total, factor * rows[a - 2], factor * rows[b - 2]
                )
            else:
                count = np.inf if estimator == "biased" else float(weights.sum())
                value = _average_repeated_rows(pair_sums, w, diagonals[a], diagonals[b], count)
            values.append(value)
        variables = [CenteredGram(gram, np.nan, np.nan) for gram in centered]
        for index, squares in enumerate(values[1:]):
            offsets = centered[index].centering_offsets
            raw_squares = grams[index].magnitude ** 2 if offsets is None else np.mean(offsets**2)
            rounding = MIN_SQUARES_RATIO * raw_squares + 1e-13 * rows[3 + index].sum()
            variables[index] = CenteredGram(
                centered[index], squares if squares > rounding else 0.0, float(raw_squares)
            )
        return HSICTerms(variables[0], variables[1], values[0], 1)

    return run_with_float64_retry(compute_at_precision, *grams)


def _average_repeated_rows(
    sums: _WeightedSums,
    w: FloatArray,
    first_diagonal: FloatArray,
    second_diagonal: FloatArray,
    count: float,
) -> float:
    """Returns the unbiased HSIC of `count` rows, with w[i] count copies of row i.

    An infinite count gives the biased HSIC.
    """
    step = 1 / count
    copy_pairs = w * (w - step)
    product = (sums.products + copy_pairs * first_diagonal * second_diagonal).sum()
    first = sums.first + copy_pairs * first_diagonal
    second = sums.second + copy_pairs * second_diagonal
    correction = 2 * (first * second / w).sum() - first.sum() * second.sum() / (1 - step)
    return float((product - correction / (1 - 2 * step)) / (1 - 3 * step))


def _average_distinct_rows(
    sums: _WeightedSums,
    w: FloatArray,
    squared_total: float,
    first_squared: FloatArray,
    second_squared: FloatArray,
) -> float:
    """Returns the mean of A_ij B_ij - 2 A_ij B_iq + A_ij B_qr over distinct i, j, q and r.

    Each term has the weight w_i w_j w_q w_r. The last three arguments are sums like those of
    `sums`, with squared weights: the total for A B, and the row sums for A and for B.
    """
    products, first, second = sums
    square_sum = (w * w).sum()
    pairs = (products * ((1 - 2 * w) ** 2 - square_sum)).sum() + 2 * squared_total
    mixed = (first_squared * second + first * second_squared) / w
    paths = ((first * second * (1 - w) - mixed) / w - products * w * (1 - 2 * w)).sum()
    paths += squared_total
    disjoint = first.sum() * second.sum() - 4 * (first * second).sum() + 2 * squared_total
    total_weight = 1 - 6 * square_sum + 3 * square_sum**2 + (w**3 * (8 - 6 * w)).sum()
    return float((pairs - 2 * paths + disjoint) / total_weight)
