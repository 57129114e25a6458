"""The skewness and kurtosis of the unbiased HSIC over all permutations.

The k-th power of the sum of A[i, j] B[p[i], p[j]] expands into multigraphs with k edges. One with v
vertices adds (its sum in A) (its sum in B) / (n (n - 1) ... (n - v + 1)) to the mean, where each
sum runs over distinct indices. The rows of a U-centered matrix sum to zero, so every such sum is a
linear combination of the few `_GraphSums`.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from .._backends import host
from .._backends.blocks import BlockShape
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._gram.matrices import evaluate_square_matrix
from .._types import FloatArray, IndexArray
from .estimators import HSICTerms

# The graph sums take cubic time, so they use about SAMPLE_FACTOR n^(2/3) rows within these limits.
MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 64, 200
SAMPLE_FACTOR = 1.5


class _GraphSums(NamedTuple):
    """Sums over distinct i, j, k, l of a U-centered matrix A whose squares sum to 1."""

    cubes: float  # A_ij³
    triangles: float  # A_ij A_jk A_ki
    fourth_powers: float  # A_ij⁴
    adjacent_squares: float  # A_ij² A_ik²
    doubled_triangles: float  # A_ij² A_jk A_ki
    cycles: float  # A_ij A_jk A_kl A_li


_EDGE_COUNTS = np.array(_GraphSums(3, 3, 4, 4, 4, 4))
_VERTEX_PAIR_COUNTS = np.array(_GraphSums(1, 3, 1, 3, 3, 6))

# Each multigraph's vertex count, its multiplicity, and the coefficients of its sum: for the third
# moment, in the first two `_GraphSums`; for the fourth, in the other four and a constant.
_THIRD_MOMENT_GRAPHS = (
    (2, 4, (1, 0)),
    (3, 24, (-1, 0)),
    (3, 8, (0, 1)),
    (4, 24, (1, -1)),
    (4, 14, (2, 0)),
    (5, 12, (-4, 2)),
    (6, 1, (16, -8)),
)
_FOURTH_MOMENT_GRAPHS = (
    (2, 8, (1, 0, 0, 0, 0)),
    (3, 64, (-1, 0, 0, 0, 0)),
    (3, 96, (0, 0, 1, 0, 0)),
    (3, 48, (0, 1, 0, 0, 0)),
    (4, 12, (-2, -4, 0, 0, 1)),
    (4, 192, (0, -1, -1, 0, 0)),
    (4, 192, (0, 0, -2, 0, 0)),
    (4, 48, (0, 0, 0, 1, 0)),
    (4, 96, (1, -1, 0, 0, 0)),
    (4, 96, (1, 0, -1, 0, 0)),
    (4, 16, (2, 0, 0, 0, 0)),
    (5, 16, (-3, 3, 0, 0, 0)),
    (5, 96, (-2, 2, 2, 0, 0)),
    (5, 192, (-1, 1, 4, 0, 0)),
    (5, 32, (0, 0, 6, 0, 0)),
    (5, 192, (0, 1, 3, -1, 0)),
    (5, 48, (2, 6, 2, 0, -1)),
    (6, 48, (-1, -9, -12, 2, 1)),
    (6, 12, (0, -16, -8, 0, 2)),
    (6, 96, (2, -4, -14, 2, 0)),
    (6, 32, (6, -6, -12, 0, 0)),
    (7, 24, (-8, 32, 64, -8, -2)),
    (8, 1, (48, -192, -384, 48, 12)),
)


def estimate_null_shape(backend: Backend, terms: HSICTerms) -> tuple[float, float] | None:
    """Returns the skewness and excess kurtosis, which are exact up to `MIN_SAMPLE_ROWS` rows.

    None if the sampled rows contain no pair with a nonzero entry.
    """
    x, y = _estimate_graph_sums(backend, terms.x.gram), _estimate_graph_sums(backend, terms.y.gram)
    if x is None or y is None:
        return None
    third_form, fourth_form = _build_moment_forms(terms.x.gram.row_count)
    skewness = np.einsum("i,ij,j", x[:2], third_form, y[:2])
    kurtosis = np.einsum("i,ij,j", (*x[2:], 1.0), fourth_form, (*y[2:], 1.0))
    return float(skewness), float(kurtosis) - 3


@functools.lru_cache(maxsize=8)
def _build_moment_forms(row_count: int) -> list[FloatArray]:
    """Returns the standardized third and fourth moments as bilinear forms in the graph sums."""
    variance = 2 / (row_count * (row_count - 3))
    forms = []
    for order, graphs in ((3, _THIRD_MOMENT_GRAPHS), (4, _FOURTH_MOMENT_GRAPHS)):
        summands = [
            multiplicity / math.perm(row_count, vertex_count) * np.outer(coefficients, coefficients)
            for vertex_count, multiplicity, coefficients in graphs
            if vertex_count <= row_count
        ]
        forms.append(np.sum(summands, axis=0) / variance ** (order / 2))
    return forms


def _estimate_graph_sums(backend: Backend, gram: GramOperator) -> _GraphSums | None:
    """Horvitz-Thompson estimates: each term is multiplied by the weights of its distinct rows."""
    indices, weights = _sample_rows(backend, gram)
    matrix = evaluate_square_matrix(backend, gram.select_rows(indices), BlockShape.OFF_DIAGONAL)
    matrix *= gram.scale_factor
    squares = matrix * matrix
    row_squares = np.einsum("ij,j", squares, weights)
    total = float(np.einsum("i,i", weights, row_squares))
    if total < 1e-100:  # its square must not underflow
        return None
    paths = host.multiply_transposed(backend.context, matrix * weights[:, None], matrix)
    np.fill_diagonal(paths, 0)
    # For each row i, the sum of A_ij² A_ik² over j != k.
    adjacent = row_squares**2 - np.einsum("ij,ij,j->i", squares, squares, weights * weights)
    pair_weights = weights[:, None] * weights
    weighted_squares, weighted_paths = squares * pair_weights, paths * pair_weights
    sums = np.array(
        [
            np.einsum("ij,ij", weighted_squares, matrix),
            np.einsum("ij,ij", weighted_paths, matrix),
            np.einsum("ij,ij", weighted_squares, squares),
            np.einsum("i,i", weights, adjacent),
            np.einsum("ij,ij", weighted_paths, squares),
            np.einsum("ij,ij", weighted_paths, paths) - np.einsum("i,i", weights**2, adjacent),
        ]
    )
    # A systematic sample never has two rows of one stratum, so it covers only this fraction of the
    # pairs. Each pair of vertices in a graph loses as much.
    coverage = 1 - float((weights * (weights - 1) * (row_squares / total) ** 2).sum())
    sums /= coverage**_VERTEX_PAIR_COUNTS * (total / coverage) ** (_EDGE_COUNTS / 2)
    return _GraphSums(*sums.tolist())


def _sample_rows(backend: Backend, gram: GramOperator) -> tuple[IndexArray, FloatArray]:
    """Returns a systematic sample of the rows, and the reciprocals of their probabilities.

    A row's centered k(i, i) bounds its sum of squares. Sampling in proportion to it includes the
    rare rows that dominate the matrix, and sorting by it stratifies the others.
    """
    row_count = gram.row_count
    if row_count <= MIN_SAMPLE_ROWS:
        return np.arange(row_count), np.ones(row_count)
    size = min(max(SAMPLE_FACTOR * row_count ** (2 / 3), MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
    diagonal = np.abs(backend.evaluate_diagonal(gram))
    order = np.argsort(diagonal, kind="stable")
    importance = diagonal[order] + (0.25 * float(diagonal.mean()) or 1.0)
    probabilities = np.minimum(1, size / importance.sum() * importance)
    counts = np.floor(probabilities.cumsum() + 0.5)
    is_selected = counts > np.append(0, counts[:-1])
    return order[is_selected], 1 / probabilities[is_selected]
