"""Null draws from a group of permutations that one pass over the pairs evaluates together.

The rows are shuffled and cut into segments of 2^k rows. Element t of the group maps index i of a
segment to i XOR (t mod 2^k). If the group is too small, further cosets of it are added, each with a
new shuffle of y alone. Under independence, the observed pairing is a uniformly random element of
these cosets, and so of a random subset that contains it. The level is therefore exact.
"""

import functools

import numpy as np

from .._backends import host
from .._execution.context import ExecutionContext
from .._types import FloatArray, IndexArray
from .streams import Stream

# A smaller group would save little time, and each doubling of the largest doubles its buffers.
MIN_TARGET_GROUP_SIZE, MAX_GROUP_SIZE = 1 << 10, 1 << 14


class XorPermutations:
    """The identity and `resample_count` other permutations of the blocks of `block_size` rows.

    Rows after the last whole block are fixed.
    """

    def __init__(self, row_count: int, resample_count: int, seed: int, block_size: int = 1) -> None:
        self.row_count, self.seed, self.block_size = row_count, seed, block_size
        self.block_count, self.count = row_count // block_size, resample_count + 1
        target_size = max(1 << resample_count.bit_length(), MIN_TARGET_GROUP_SIZE)
        self.group_size = min(target_size, MAX_GROUP_SIZE, 1 << (self.block_count.bit_length() - 1))
        self.coset_count = -(-self.count // self.group_size)

    def _list_segment_runs(self) -> list[tuple[slice, int]]:
        """Returns ranges of blocks and their segment sizes, which decrease to fit the remainder."""
        runs, start, size = [], 0, self.group_size
        while start < self.block_count:
            stop = self.block_count - self.block_count % size
            if start < stop:
                runs.append((slice(start, stop), size))
            start, size = stop, size // 2
        return runs

    @functools.cached_property
    def masks(self) -> IndexArray:
        """Each row's segment size minus 1, so that element t maps i to i ^ (t & masks[i])."""
        masks = np.zeros(self.row_count, dtype=np.int64)
        for blocks, size in self._list_segment_runs():
            masks[blocks.start * self.block_size : blocks.stop * self.block_size] = size - 1
        return masks

    def generate_order(self, context: ExecutionContext, coset_index: int) -> IndexArray:
        """Returns the order of y's rows in one coset. That of coset 0 is also the order of x's."""
        shuffle: IndexArray = host.generate_permutations(
            context, self.seed, coset_index, 1, self.block_count
        )[0]
        if self.block_size == 1:
            return shuffle
        # A segment takes the rows at one offset in each of its blocks, so blocks move as a whole.
        offsets = np.arange(self.block_size)[:, None]
        segments = [
            (shuffle[blocks].reshape(-1, 1, size) * self.block_size + offsets).ravel()
            for blocks, size in self._list_segment_runs()
        ]
        fixed_rows = np.arange(self.block_count * self.block_size, self.row_count)
        return np.concatenate([*segments, fixed_rows])

    def select_draws(self) -> IndexArray:
        """Returns `count` random indices into the [coset, t] elements. The identity is first."""
        other_count = self.coset_count * self.group_size - 1
        order = host.generate_permutation(self.seed, Stream.SHUFFLE_Y, other_count)
        return np.append(0, order[: self.count - 1] + 1)

    def correlate_rows(self, first: FloatArray, second: FloatArray) -> FloatArray:
        """Returns the [a, b, t] sums of first[a, i] second[b, i ^ (t & masks[i])] over the rows."""
        masks, values = self.masks, np.concatenate([first, second])
        _transform_segments(values, masks)
        frequencies = np.arange(self.row_count) & masks
        spectra = np.array(
            [
                np.bincount(frequencies, first_values * second_values)
                for first_values in values[: len(first)] / (masks + 1)
                for second_values in values[len(first) :]
            ]
        )
        _transform_segments(spectra, masks[: self.group_size])
        return spectra.reshape(len(first), len(second), -1)


def _transform_segments(values: FloatArray, masks: IndexArray) -> None:
    """Replaces each segment of the [series, row] `values` by its Walsh-Hadamard transform."""
    for level in range(int(masks[0]).bit_length()):
        distance = 1 << level
        pairs = values[:, : np.count_nonzero(masks >= distance)].reshape(
            len(values), -1, 2, distance
        )
        low, high = pairs[:, :, 0], pairs[:, :, 1]
        low[:], high[:] = low + high, low - high
