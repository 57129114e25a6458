"""The lists of nearest neighbors that `Backend.merge_neighbors` takes and returns."""

from typing import NamedTuple

import numpy as np

from .._types import FloatArray, IndexArray

NO_NEIGHBOR = -1


class NeighborLists(NamedTuple):
    """[row, rank] arrays, the nearest first. Unused entries come last."""

    distances: FloatArray  # infinite if unused
    indices: IndexArray  # NO_NEIGHBOR if unused

    @classmethod
    def create_empty(cls, row_count: int, neighbor_count: int) -> NeighborLists:
        shape = row_count, neighbor_count
        return cls(np.full(shape, np.inf), np.full(shape, NO_NEIGHBOR, dtype=np.int64))
