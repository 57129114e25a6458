"""Partitions of two samples into equal bins, which a test permutes in place of single rows.

The permutations of the bins form a group, so the level is that of the full permutation test.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends.host import generate_permutation
from .._types import IndexArray
from .options import TestOptions
from .permutations import GroupAssignments
from .streams import Stream

# With this many bins in the smaller sample, simulations show no loss of power.
TARGET_BIN_COUNT = 256
MIN_BIN_COUNT = 128


class BinPartition(NamedTuple):
    """Bins of `bin_size` rows: the first sample's, then the second's, then bins of fixed rows.

    The first sample, of `m` rows, is the smaller one. Fixed rows keep their sample in every draw.
    """

    m: int
    n: int
    bin_size: int
    first_bin_count: int
    second_bin_count: int
    # The first sample's fixed rows and, unless the kernel is U-centered, the second's.
    fixed_row_counts: tuple[int, ...]
    row_indices: IndexArray | None = None  # the pooled rows, bin by bin

    @classmethod
    def from_sizes(
        cls, m: int, n: int, bin_size: int, max_second_bins: int | None = None
    ) -> BinPartition:
        first_count, second_count = m // bin_size, min(n // bin_size, max_second_bins or n)
        fixed_row_counts = (m - first_count * bin_size, n - second_count * bin_size)
        return cls(m, n, bin_size, first_count, second_count, fixed_row_counts)

    @property
    def permuted_bin_count(self) -> int:
        return self.first_bin_count + self.second_bin_count

    def list_bin_sizes(self) -> IndexArray:
        return np.append(np.full(self.permuted_bin_count, self.bin_size), self.fixed_row_counts)

    def assign_rows(self, seed: int | None) -> BinPartition:
        """Fills the bins with consecutive rows or, given a seed, with random ones."""
        if seed is None:
            x, y = np.arange(self.m), np.arange(self.n)
        else:
            x = generate_permutation(seed, Stream.SHUFFLE_X, self.m)
            y = generate_permutation(seed, Stream.SHUFFLE_Y, self.n)
        y += self.m
        x_stop, y_stop = self.first_bin_count * self.bin_size, self.second_bin_count * self.bin_size
        row_indices = np.concatenate([x[:x_stop], y[:y_stop], x[x_stop:], y[y_stop:]])
        return self._replace(row_indices=row_indices)

    def get_row_indices(self) -> IndexArray:
        assert self.row_indices is not None, "assign_rows must be called first"
        return self.row_indices

    def create_assignments(self, options: TestOptions) -> GroupAssignments:
        return GroupAssignments(
            self.permuted_bin_count, self.first_bin_count, options.resample_count, options.seed
        )


def compute_bin_edges(bin_sizes: IndexArray | Sequence[int]) -> IndexArray:
    edges = np.zeros(len(bin_sizes) + 1, dtype=np.int64)
    np.cumsum(bin_sizes, out=edges[1:])
    return edges
