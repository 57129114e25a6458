"""Random group assignments and permutations. Number b depends on the seed and b alone."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from .._backends import host
from .._execution.context import ExecutionContext
from .._types import Array, BitArray, BoolArray, FloatArray, IndexArray

BATCH_BYTES = 1 << 25
MAX_BATCH_SIZE = 1 << 14


def pack_bits(mask: BoolArray) -> BitArray:
    """Returns a boolean [assignment, unit] array as rows of little-endian 64-bit words."""
    packed = np.zeros((len(mask), -(-mask.shape[1] // 64) * 8), dtype=np.uint8)
    packed[:, : -(-mask.shape[1] // 8)] = np.packbits(mask, axis=1, bitorder="little")
    return packed.view(np.uint64)


def unpack_bits(bits: BitArray, unit_count: int) -> Array:
    """The inverse of `pack_bits`, with 0 and 1 as uint8."""
    return np.unpackbits(bits.view(np.uint8), axis=1, count=unit_count, bitorder="little")


def count_assignments(unit_count: int, first_group_size: int) -> float:
    """Returns infinity for a count that no number of draws approaches."""
    is_small = min(first_group_size, unit_count - first_group_size) < 32
    return math.comb(unit_count, first_group_size) if is_small else math.inf


class GroupAssignments:
    """Choices of `first_group_size` of the units for the first group. The observed one is first.

    The others are random, or all the remaining choices if `resample_count` covers them.
    """

    def __init__(
        self, unit_count: int, first_group_size: int, resample_count: int, seed: int
    ) -> None:
        self.unit_count, self.first_group_size, self.seed = unit_count, first_group_size, seed
        self.fraction = first_group_size / unit_count
        self.observed_mask: BoolArray | None = None  # None stands for the leading units
        possible_count = count_assignments(unit_count, first_group_size)
        self.is_exhaustive = possible_count <= resample_count
        self.count = int(possible_count) if self.is_exhaustive else resample_count + 1

    def generate_batches(
        self, context: ExecutionContext, batch_size: int | None = None
    ) -> Iterator[BitArray]:
        unit_count, group_size = self.unit_count, self.first_group_size
        batch_size = min(MAX_BATCH_SIZE, batch_size or max(1, BATCH_BYTES // 8 // unit_count) * 64)
        subsets = itertools.combinations(range(unit_count if self.is_exhaustive else 0), group_size)
        for start in range(0, self.count, batch_size):
            count = min(batch_size, self.count - start)
            if self.is_exhaustive:
                mask = np.zeros((count, unit_count), dtype=bool)
                np.put_along_axis(mask, np.array(list(itertools.islice(subsets, count))), True, 1)
                yield pack_bits(mask)
                continue
            bits = host.generate_assignments(
                context, self.seed, start, count, unit_count, group_size
            )
            if start == 0:
                bits[:1] = self._pack_observed()
            yield bits

    def _pack_observed(self) -> BitArray:
        if self.observed_mask is not None:
            return pack_bits(self.observed_mask[None])
        byte_count = -(-self.unit_count // 64) * 8
        leading_ones = ((1 << self.first_group_size) - 1).to_bytes(byte_count, "little")
        return np.frombuffer(leading_ones, dtype=np.uint64)

    def sum_members(self, context: ExecutionContext, values: FloatArray) -> FloatArray:
        """Returns [series, assignment] sums of [series, unit] `values` over the first group."""
        columns = np.ascontiguousarray(values.T)
        batches = self.generate_batches(context)
        return np.concatenate([host.sum_members(context, bits, columns) for bits in batches]).T


class PermutationSampler:
    """Permutations of the blocks of `block_size` rows. The identity is first.

    The others are random, or all the remaining ones if `resample_count` covers them. Rows after
    the last whole block are fixed.
    """

    def __init__(self, row_count: int, resample_count: int, seed: int, block_size: int = 1) -> None:
        self.row_count, self.seed, self.block_size = row_count, seed, block_size
        self.block_count = row_count // block_size
        possible_count = math.factorial(self.block_count) if self.block_count < 20 else math.inf
        self.is_exhaustive = possible_count <= resample_count
        self.count = int(possible_count) if self.is_exhaustive else resample_count + 1

    def generate_batch(self, context: ExecutionContext, start: int, count: int) -> IndexArray:
        """Returns the [permutation, row] indices from number `start`, at most `count` of them."""
        block_orders = self._permute_blocks(context, start, min(count, self.count - start))
        if self.block_size == 1:
            return block_orders
        orders = np.tile(np.arange(self.row_count), (len(block_orders), 1))
        moved_rows = block_orders[:, :, None] * self.block_size + np.arange(self.block_size)
        orders[:, : self.block_count * self.block_size] = moved_rows.reshape(len(orders), -1)
        return orders

    def _permute_blocks(self, context: ExecutionContext, start: int, count: int) -> IndexArray:
        if self.is_exhaustive:
            orders = itertools.permutations(range(self.block_count))
            return np.array(list(itertools.islice(orders, start, start + count)), dtype=np.int64)
        batch = host.generate_permutations(context, self.seed, start, count, self.block_count)
        if start == 0:
            batch[0] = np.arange(self.block_count)
        return batch
