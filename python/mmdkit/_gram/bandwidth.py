"""The median rule, and the quantiles of pairwise distances behind it."""

import math
from collections.abc import Sequence

import numpy as np

from .._backends.blocks import build_upper_block
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.rows import RowSet, get_projection_direction
from .._kernels.base import Kernel, MedianRule
from .._kernels.specification import fill_bandwidths
from .._kernels.terms import Factor, Metric, ProfileKind, Term
from .._types import FloatArray, IndexArray
from ..exceptions import NumericRangeError
from .construction import check_square_range
from .quantiles import compute_positive_quantiles

MAX_MEDIAN_ROWS = 1000


def resolve_bandwidths(backend: Backend, kernel: Kernel, rows: RowSet) -> Kernel:
    """Returns `kernel` with each unset bandwidth given by the median rule on `rows`."""
    return fill_bandwidths(kernel, create_median_rule(backend, rows))


def create_median_rule(backend: Backend, rows: RowSet) -> MedianRule:
    """The rule computes each metric's median once, on first use."""
    medians: dict[Metric, float] = {}

    def compute_median(metric: Metric) -> float:
        if metric not in medians:
            median_rows = select_median_rows(backend, rows)
            (medians[metric],) = compute_distance_quantiles(backend, median_rows, metric, [0.5])
        return medians[metric]

    return compute_median


def select_median_rows(backend: Backend, rows: RowSet, counts: IndexArray | None = None) -> RowSet:
    """Returns at most `MAX_MEDIAN_ROWS` rows, at evenly spaced ranks along one projection.

    The selection is independent of sample membership, row order and a common change of units. With
    `counts`, it is that of the data in which row i is repeated counts[i] times.
    """
    row_count = rows.row_count if counts is None else int(counts.sum())
    if row_count <= MAX_MEDIAN_ROWS:
        return rows if counts is None else rows.select_rows(np.arange(len(counts)).repeat(counts))
    if (subset := rows.column_subset) is None:
        direction = get_projection_direction(rows.column_count)
    else:
        direction = get_projection_direction(subset.total_count)[subset.indices]
    order = np.argsort(backend.project_rows(rows, direction))
    ranks = np.arange(MAX_MEDIAN_ROWS) * (row_count - 1) // (MAX_MEDIAN_ROWS - 1)
    if counts is not None:
        ranks = np.searchsorted(np.cumsum(counts[order]), ranks, side="right")
    return rows.select_rows(order[ranks])


def compute_distances(backend: Backend, rows: RowSet, metric: Metric) -> FloatArray:
    """Returns the metric for each pair of a few rows."""
    gram = GramOperator(rows, 1.0, ((Term(1.0, (Factor(metric, ProfileKind.POWER),)),),))
    distances: FloatArray = backend.evaluate_block(gram, build_upper_block(0, rows.row_count))[0]
    return distances


def compute_distance_quantiles(
    backend: Backend, rows: RowSet, metric: Metric, probabilities: Sequence[float]
) -> list[float]:
    """Returns quantiles of the positive distances among a few rows, or 1 if there are none.

    `probabilities` must be ascending.
    """
    check_square_range(rows)
    distances = compute_distances(backend, rows, metric)
    to_distance = math.sqrt if metric is Metric.SQUARED_EUCLIDEAN else float
    if (quantiles := compute_positive_quantiles(distances, probabilities, to_distance)) is not None:
        return quantiles
    if np.ptp(backend.gather_rows(rows), axis=0).any():
        raise NumericRangeError("the distances between rows underflow float64; rescale the data")
    return [1.0] * len(probabilities)
