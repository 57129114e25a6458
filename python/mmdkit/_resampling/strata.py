"""Permutations and group assignments that keep each unit within its stratum."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from .._backends import host
from .._execution.context import ExecutionContext
from .._types import BitArray, BoolArray, IndexArray
from .options import TestOptions
from .permutations import MAX_BATCH_SIZE, GroupAssignments, pack_bits


class StratifiedPermutations:
    """A `PermutationSource` within strata, given each unit's stratum code. The identity is first.

    The others are random, or all the remaining ones if `resample_count` covers them.
    """

    def __init__(self, strata: IndexArray, resample_count: int, seed: int) -> None:
        self.strata, self.seed = strata.astype(np.min_scalar_type(strata.max())), seed
        sizes = np.bincount(strata)
        counts = map(math.factorial, np.minimum(sizes[sizes > 1], 20).tolist())
        possible_count = _multiply_up_to(counts, resample_count)
        self.is_exhaustive = possible_count <= resample_count
        self.count = possible_count if self.is_exhaustive else resample_count + 1

    def generate_batch(self, context: ExecutionContext, start: int, count: int) -> IndexArray:
        """Returns the [permutation, unit] indices from number `start`, at most `count` of them."""
        count, unit_count = min(count, self.count - start), len(self.strata)
        if self.is_exhaustive:
            choices = itertools.product(*map(itertools.permutations, _list_members(self.strata)))
            selection = itertools.islice(choices, start, start + count)
            by_stratum = np.array([[*itertools.chain(*choice)] for choice in selection])
        else:
            # A stable sort leaves each stratum's units in their random order.
            orders = host.generate_permutations(context, self.seed, start, count, unit_count)
            if start == 0:
                orders[0] = np.arange(unit_count)
            ranks = np.argsort(self.strata[orders], axis=1, kind="stable")
            by_stratum = np.take_along_axis(orders, ranks, axis=1)
        permutations: IndexArray = by_stratum[:, np.argsort(np.argsort(self.strata, kind="stable"))]
        return permutations


class StratifiedAssignments(GroupAssignments):
    """Choices of the first group that keep its size in each stratum. The observed one is first.

    `strata` must be ascending, consecutive codes.
    """

    def __init__(
        self, strata: IndexArray, is_first: BoolArray, resample_count: int, seed: int
    ) -> None:
        super().__init__(len(strata), int(is_first.sum()), resample_count, seed)
        self.strata, self.is_first = strata, is_first
        self.sizes = np.bincount(strata)
        self.first_sizes = np.bincount(strata[is_first], minlength=len(self.sizes))
        counts = map(math.comb, self.sizes.tolist(), self.first_sizes.tolist(), strict=True)
        possible_count = _multiply_up_to(counts, resample_count)
        self.is_exhaustive = possible_count <= resample_count
        self.count = possible_count if self.is_exhaustive else resample_count + 1

    def generate_batches(
        self, context: ExecutionContext, batch_size: int | None = None
    ) -> Iterator[BitArray]:
        batch_size = min(MAX_BATCH_SIZE, batch_size or MAX_BATCH_SIZE)
        masks = self._enumerate_masks() if self.is_exhaustive else iter(())
        for start in range(0, self.count, batch_size):
            count = min(batch_size, self.count - start)
            if self.is_exhaustive:
                yield pack_bits(np.array(list(itertools.islice(masks, count))))
                continue
            mask = self._sample_masks(np.random.default_rng([self.seed, start, count]), count)
            if start == 0:
                mask[0] = self.is_first
            yield pack_bits(mask)

    def _enumerate_masks(self) -> Iterator[BoolArray]:
        subsets = [
            # With the observed members first, the first combination is the observed one.
            itertools.combinations(sorted(units, key=lambda unit: not self.is_first[unit]), size)
            for units, size in zip(
                _list_members(self.strata), self.first_sizes.tolist(), strict=True
            )
        ]
        for choice in itertools.product(*subsets):
            mask = np.zeros(self.unit_count, dtype=bool)
            mask[[*itertools.chain(*choice)]] = True
            yield mask

    def _sample_masks(self, rng: np.random.Generator, count: int) -> BoolArray:
        """Selects each stratum's smaller group by Floyd's algorithm, in all strata at once."""
        sizes, starts = self.sizes, np.cumsum(self.sizes) - self.sizes
        smaller_sizes = np.minimum(self.first_sizes, sizes - self.first_sizes)
        mask = np.zeros((count, self.unit_count), dtype=bool)
        flat_mask, offsets = mask.ravel(), np.arange(count)[:, None] * self.unit_count
        for step in range(smaller_sizes.max(), 0, -1):
            is_active = smaller_sizes >= step
            bases, limits = offsets + starts[is_active], sizes[is_active] - step
            indices = bases + (rng.random(bases.shape) * (limits + 1)).astype(np.int64)
            flat_mask[np.where(flat_mask[indices], bases + limits, indices)] = True
        mask ^= (smaller_sizes < self.first_sizes)[self.strata]
        return mask


def create_assignments(
    strata: IndexArray, is_first: BoolArray, options: TestOptions
) -> GroupAssignments:
    """Returns `StratifiedAssignments`, or for one stratum the faster unrestricted ones."""
    first_size = int(is_first.sum())
    if not strata.any() and is_first[:first_size].all():
        return GroupAssignments(len(strata), first_size, options.resample_count, options.seed)
    return StratifiedAssignments(strata, is_first, options.resample_count, options.seed)


def _list_members(strata: IndexArray) -> list[list[int]]:
    order, edges = np.argsort(strata, kind="stable"), np.cumsum(np.bincount(strata))
    return [units.tolist() for units in np.split(order, edges[:-1])]


def _multiply_up_to(factors: Iterable[int], limit: int) -> int:
    """Returns the product, or a partial product that already exceeds `limit`."""
    product = 1
    for factor in factors:
        if (product := product * factor) > limit:
            break
    return product
