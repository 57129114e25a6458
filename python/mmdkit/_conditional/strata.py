"""Strata: groups of a few neighboring rows, within which smooth regression error is constant."""

import numpy as np
lazy from scipy.spatial import KDTree

from .._types import FloatArray, IndexArray
from .algebra import reduce_dimension

MAX_TREE_DIMENSION = 6
TIE_BREAKING_NOISE = 1e-9


def assign_strata(
    points: FloatArray, cell_indices: IndexArray, min_size: int, rng: np.random.Generator
) -> IndexArray:
    """Returns each row's leaf in a balanced k-d tree of the [axis, row] `points`.

    No stratum spans two cells. Each has fewer than 2 `min_size` rows, and at least `min_size`
    unless it is a whole cell.
    """
    points = reduce_dimension(points, MAX_TREE_DIMENSION).T
    # Without ties, each node of the tree splits its rows in half, as the loop below does.
    noise = TIE_BREAKING_NOISE * rng.random((len(points), 1))
    order = KDTree(points + noise, leafsize=min_size).indices
    order = order[np.argsort(cell_indices[order], kind="stable")]
    edges = np.append(0, np.bincount(cell_indices).cumsum())
    while len(large := np.flatnonzero(np.diff(edges) >= 2 * min_size)):
        edges = np.insert(edges, large + 1, (edges[large] + edges[large + 1]) // 2)
    stratum_indices: IndexArray = np.empty_like(order)
    stratum_indices[order] = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    return stratum_indices
