"""Sums of Gaussian kernels on up to three columns, in time linear in the rows.

Inside a box, a Gaussian kernel is a product of one Chebyshev series per column, so its sum between
two bins of rows follows from each bin's moments. Pairs with a row outside the box take the tile
loop. The box is the one with the least estimated work; if tiles alone are cheaper, there is none.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._kernels.terms import Metric, ProfileKind
from ..._types import FloatArray, IndexArray
from .. import host
from ..blocks import Block, BlockShape, build_upper_block
from ..operator import GramOperator
from ..protocol import Backend
from .chebyshev import compute_coefficients, count_terms
from .conversion import convert_rows
from .cost_model import SUM_COST, estimate_expansion_work, estimate_pair_cost
from .extension import core
from .reductions import ReductionPlan, plan_reduction, run_reduction
from .thread_limits import choose_parallel_options

MAX_COLUMNS, MAX_BLOCKS, MAX_TERM_COUNT = 3, 8, 512
# The error of one column's series, far inside the accuracy contract for either precision.
FLOAT32_TOLERANCE, FLOAT64_TOLERANCE = 1e-8, 2e-14
MAX_WORK_FRACTION = 0.5  # of the tiles' work, since both estimates are rough
# Limits the table of moments to the larger of this many values and a multiple of the rows.
MIN_MOMENT_LIMIT, MOMENTS_PER_ROW = 1 << 22, 8


class _Gaussian(NamedTuple):
    kernel_index: int
    weight: float
    scale: float


class _Expansion(NamedTuple):
    """A box, and the number of polynomials along each of its sides."""

    work: float
    lows: FloatArray
    highs: FloatArray
    term_counts: list[int]


def expand_block_totals(backend: Backend, plan: ReductionPlan) -> FloatArray | None:
    """Returns each block's sum of the first kernel, if the blocks are cells of one partition."""
    if len(plan.grams) > 1 or len(plan.blocks) > MAX_BLOCKS:
        return None
    edges = sorted({edge for block in plan.blocks for edge in block[:4]})
    cells = []
    for block in plan.blocks:
        row, row_stop, column, column_stop = map(edges.index, block[:4])
        expected_shape = BlockShape.UPPER if row == column else BlockShape.FULL
        if (row_stop - row, column_stop - column, block.shape) != (1, 1, expected_shape):
            return None
        cells.append((max(row, column), min(row, column)))
    table = _compute_table(backend, plan, np.array(edges))
    return None if table is None else np.array([table[0][cell] for cell in cells])


def expand_bin_sums(
    backend: Backend,
    plan: ReductionPlan,
    row_edges: IndexArray,
    column_edges: IndexArray,
    weights: FloatArray | None,
) -> FloatArray | None:
    """Returns the table of `Backend.compute_bin_sums`, for an upper block with one set of bins."""
    (block,) = plan.blocks
    if block.shape is not BlockShape.UPPER or not np.array_equal(row_edges, column_edges):
        return None
    return _compute_table(backend, plan, row_edges.clip(block.row_start, block.row_stop), weights)


def _list_gaussians(gram: GramOperator) -> list[_Gaussian]:
    """Returns no terms unless the expansion applies to all of them."""
    if not gram.kernels or gram.centering_offsets is not None:
        return []
    if gram.rows.column_count > MAX_COLUMNS or gram.rows.categorical_column_count:
        return []
    gaussians = []
    for index, terms in enumerate(gram.kernels):
        for weight, factors in terms:
            forms = {(factor.metric, factor.profile) for factor in factors}
            if forms != {(Metric.SQUARED_EUCLIDEAN, ProfileKind.EXPONENTIAL)}:
                return []
            gaussians.append(_Gaussian(index, weight, sum(factor.scale for factor in factors)))
    return gaussians


def _compute_table(
    backend: Backend, plan: ReductionPlan, edges: IndexArray, weights: FloatArray | None = None
) -> FloatArray | None:
    """Returns [kernel, later bin, earlier bin] sums that count each pair of rows once."""
    gram = plan.grams[0]
    if not (gaussians := _list_gaussians(gram)):
        return None
    if (edges[0], edges[-1]) != (0, gram.row_count):
        gram, weights = _select_rows(gram, weights, np.arange(edges[0], edges[-1]))
        edges = edges - edges[0]
    points = backend.gather_rows(gram.rows)
    expansions = _generate_expansions(gram, gaussians, points, len(edges) - 1)
    expansion = min(expansions, key=lambda candidate: candidate.work, default=None)
    if expansion is None or expansion.work > MAX_WORK_FRACTION * plan.work:
        return None
    is_outside = np.zeros(len(points), dtype=bool)
    for values, low, high in zip(points.T, expansion.lows, expansion.highs, strict=True):
        is_outside |= (values < low) | (values > high)
    del points

    backend.progress.expect_work(expansion.work)
    outliers = np.flatnonzero(is_outside)
    outlier_edges = np.searchsorted(outliers, edges)
    if not len(outliers):
        return _sum_inside_box(backend, gram, weights, gaussians, expansion, edges)
    inliers, inlier_edges = np.flatnonzero(~is_outside), edges - outlier_edges
    table = _sum_inside_box(
        backend, *_select_rows(gram, weights, inliers), gaussians, expansion, inlier_edges
    )
    reordered = _select_rows(gram, weights, np.concatenate([inliers, outliers]))
    return table + _sum_with_outliers(
        backend, *reordered, inlier_edges, outlier_edges + len(inliers)
    )


def _select_rows(
    gram: GramOperator, weights: FloatArray | None, indices: IndexArray
) -> tuple[GramOperator, FloatArray | None]:
    return gram.select_rows(indices), None if weights is None else weights[indices]


def _generate_expansions(
    gram: GramOperator, gaussians: list[_Gaussian], points: FloatArray, bin_count: int
) -> Iterator[_Expansion]:
    """Yields the feasible boxes that exclude 0, 1, 3, 7 ... rows at each end of each column."""
    row_count, pair_cost = len(points), estimate_pair_cost(gram) + SUM_COST
    tolerance = FLOAT32_TOLERANCE if gram.use_float32 else FLOAT64_TOLERANCE
    scale = max(gaussian.scale for gaussian in gaussians)
    ranks = 2 ** np.arange((row_count // 32).bit_length()) - 1
    bounds = np.array([np.sort(values)[[ranks, -1 - ranks]] for values in points.T])
    for rank, (lows, highs) in zip(ranks.tolist(), bounds.T, strict=True):
        counts = [count_terms(scale, width / 2, tolerance) for width in (highs - lows).tolist()]
        moment_limit = max(MIN_MOMENT_LIMIT, MOMENTS_PER_ROW * row_count)
        if max(counts) <= MAX_TERM_COUNT and bin_count * math.prod(counts) <= moment_limit:
            term_counts = [int(count) for count in counts]
            outlier_work = 2 * len(counts) * rank * row_count * pair_cost
            work = estimate_expansion_work(row_count, bin_count, term_counts, len(gaussians))
            yield _Expansion(work + outlier_work, lows, highs, term_counts)


def _sum_inside_box(
    backend: Backend,
    gram: GramOperator,
    weights: FloatArray | None,
    gaussians: list[_Gaussian],
    expansion: _Expansion,
    edges: IndexArray,
) -> FloatArray:
    _, lows, highs, term_counts = expansion
    half_widths, bin_count = (highs - lows) / 2, len(edges) - 1
    work = estimate_expansion_work(gram.row_count, 0, term_counts, 0)
    moments = core.compute_chebyshev_moments(
        convert_rows(gram.rows),
        edges,
        lows + half_widths,
        np.where(half_widths > 0, half_widths, 1.0),
        np.array(term_counts),
        choose_parallel_options(backend.context, work, reports_progress=True),
        weights,
    )
    backend.progress.complete_work(work)
    moments = np.ascontiguousarray(moments.T)
    cumulative_squares = edges if weights is None else np.append(0, np.cumsum(weights**2))[edges]
    table = np.zeros((gram.kernel_count, bin_count, bin_count))
    for kernel_index, weight, scale in gaussians:
        transformed = moments
        # Each product contracts the leading axis and appends the result, so the bins end up first.
        for half_width, term_count in zip(half_widths.tolist(), term_counts, strict=True):
            coefficients = compute_coefficients(scale, half_width, term_count)
            transformed = host.multiply_transposed(
                backend.context, transformed.reshape(term_count, -1), coefficients
            )
        transformed = np.ascontiguousarray(transformed.reshape(bin_count, -1).T)
        ordered_sums = host.multiply_transposed(backend.context, transformed, moments)
        # The sums within a bin include each row with itself, and each pair in both orders.
        np.fill_diagonal(ordered_sums, (ordered_sums.diagonal() - np.diff(cumulative_squares)) / 2)
        table[kernel_index] += weight * np.tril(ordered_sums)
    return table


def _sum_with_outliers(
    backend: Backend,
    gram: GramOperator,
    weights: FloatArray | None,
    inlier_edges: IndexArray,
    outlier_edges: IndexArray,
) -> FloatArray:
    """Sums the pairs with an outlier by tiles. The rows of `gram` have the outliers last."""
    start, stop = int(inlier_edges[-1]), gram.row_count

    def sum_block(block: Block, row_edges: IndexArray) -> FloatArray:
        plan = plan_reduction([gram], [block], SUM_COST * gram.kernel_count)
        return run_reduction(
            backend, plan, core.compute_bin_sums, (), row_edges, outlier_edges, weights
        )[1]

    across = sum_block(Block(0, start, start, stop), inlier_edges)
    within = sum_block(build_upper_block(start, stop), outlier_edges)
    within += np.tril(across)
    within += np.tril(across.swapaxes(1, 2), -1)
    return within
