"""The rows of two samples whose contexts the other sample does not cover."""

import math
from typing import NamedTuple

import numpy as np

from .._messages import Message
from .._types import BoolArray, FloatArray, IndexArray
from .strata import assign_strata

# A neighborhood holds at least this many rows of the smaller sample if the contexts are equal.
EXPECTED_MINORITY_COUNT = 10
# Disjoint contexts that touch still mix in a few neighborhoods.
MAX_BOUNDARY_COUNT = 3
MIN_NOTED_FRACTION = 0.01


class Overlap(NamedTuple):
    unmatched_fraction: float
    is_sufficient: bool

    def list_notes(self) -> list[Message]:
        note = Message(
            f"{self.unmatched_fraction:.1%} of the rows have contexts that the other sample does "
            "not cover, where no difference can be detected."
        )
        return [note] * (self.unmatched_fraction >= MIN_NOTED_FRACTION)


def measure_overlap(
    points: FloatArray, cell_indices: IndexArray, is_first: BoolArray, rng: np.random.Generator
) -> Overlap:
    """A row is unmatched if its neighborhood among `points` has rows of only one sample."""
    first_fraction = float(is_first.mean())
    min_size = math.ceil(EXPECTED_MINORITY_COUNT / min(first_fraction, 1 - first_fraction))
    indices = assign_strata(points, cell_indices, min_size, rng)
    sizes, first_counts = np.bincount(indices), np.bincount(indices, is_first)
    is_mixed = (first_counts > 0) & (first_counts < sizes)
    fraction = float(sizes[~is_mixed].sum() / len(indices))
    return Overlap(fraction, fraction < 0.5 or int(is_mixed.sum()) > MAX_BOUNDARY_COUNT)
