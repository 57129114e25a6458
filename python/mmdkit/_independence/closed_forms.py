"""Sums of products of two kernels that need no pass over the pairs."""

from typing import NamedTuple

import numpy as np

from .._backends import host
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._gram.univariate import SortedSample, supports_univariate
from .._kernels.terms import ProfileKind
from .._types import FloatArray

MAX_SEGMENT_VALUES = 1 << 20


class ProductSums(NamedTuple):
    """Sums over i != j."""

    totals: FloatArray  # of K L and, unless they were skipped, of K² and L²
    row_sums: FloatArray  # of K and of L


def supports_closed_form(backend: Backend, x: GramOperator, y: GramOperator) -> bool:
    if x.row_count < backend.costs.min_closed_form_rows:
        return False
    if x.is_linear and y.is_linear:
        return 3 * (x.rows.column_count + y.rows.column_count) < x.row_count
    return _is_univariate_distance(backend, x) and _is_univariate_distance(backend, y)


def compute_closed_form_sums(backend: Backend, x: GramOperator, y: GramOperator) -> ProductSums:
    """Requires `supports_closed_form`. The operators' centering is ignored."""
    compute_sums = _compute_inner_product_sums if x.is_linear else _compute_distance_sums
    return compute_sums(backend, x, y)


def _is_univariate_distance(backend: Backend, gram: GramOperator) -> bool:
    if not supports_univariate(backend, gram):
        return False
    weight, (factor,) = gram.kernels[0][0]
    return weight == 1 and factor.profile is ProfileKind.NEGATIVE_ROOT


def _compute_distance_sums(backend: Backend, x: GramOperator, y: GramOperator) -> ProductSums:
    """Energy kernels on one column each, in O(n log n)."""
    row_count = x.row_count
    points = np.array([backend.gather_rows(gram.rows)[:, 0] for gram in (x, y)])
    orders, row_sums = np.argsort(points), np.empty_like(points)
    for values, order, sums in zip(points, orders, row_sums, strict=True):
        values -= values[order[row_count // 2]]
        sample = SortedSample(-np.diff(values[order], prepend=values[order[0]]), 0.0, 1.0)
        sums[order] = sample.compute_row_sums(backend, np.ones((1, row_count)))[0]
    cross = host.compute_distance_products(backend.context, points.take(orders[0], axis=1))
    squares = row_count * row_count * points.var(axis=1)
    return ProductSums(2 * np.array([cross, *squares]), row_sums)


def _compute_inner_product_sums(backend: Backend, x: GramOperator, y: GramOperator) -> ProductSums:
    """Linear kernels, from the columns' second moments, in O(n d²)."""
    row_count, column_count = x.row_count, x.rows.column_count + y.rows.column_count
    moments, column_sums = np.zeros((column_count, column_count)), np.zeros(column_count)
    diagonals, step = np.empty((2, row_count)), max(1, MAX_SEGMENT_VALUES // column_count)
    backend.progress.expect_work(backend.costs.estimate_matrix_product(row_count * column_count**2))
    for start in range(0, row_count, step):
        indices = np.arange(start, min(start + step, row_count))
        segments = [backend.gather_rows(gram.rows.select_rows(indices)) for gram in (x, y)]
        diagonals[:, start : start + step] = [np.einsum("ij,ij->i", a, a) for a in segments]
        joint = np.hstack(segments)
        moments += host.multiply_transposed(backend.context, joint, joint)
        column_sums += joint.sum(axis=0)
    x_columns, y_columns = slice(x.rows.column_count), slice(x.rows.column_count, column_count)
    totals = [
        (moments[x_columns, y_columns] ** 2).sum() - (diagonals[0] * diagonals[1]).sum(),
        (moments[x_columns, x_columns] ** 2).sum() - (diagonals[0] ** 2).sum(),
        (moments[y_columns, y_columns] ** 2).sum() - (diagonals[1] ** 2).sum(),
    ]
    row_sums = [
        backend.project_rows(x.rows, column_sums[x_columns]),
        backend.project_rows(y.rows, column_sums[y_columns]),
    ]
    return ProductSums(np.array(totals), np.array(row_sums) - diagonals)
