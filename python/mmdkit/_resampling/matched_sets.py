"""Merges units into 500 to about 1,000 bins, whose permutations are a subgroup of the units'.

Each stratum is split at random into matched sets: one unit of its smaller sample, and the same
number of the other's, to within one. Sets of one shape are stacked into a batch, and a bin holds
one position of all its sets. Permuting a batch's bins permutes each set, so the level stays exact.
"""

from typing import NamedTuple

import numpy as np

from .._backends.host import generate_permutation
from .._data.identifiers import combine_codes, renumber_codes
from .._types import BoolArray, IndexArray
from .partitions import MIN_BIN_COUNT, TARGET_BIN_COUNT, compute_bin_edges
from .streams import Stream
from .units import UNUSED, Units, collect_by_code, sort_codes

MAX_BIN_COUNT = 1024
# More units of the larger sample per set could reduce the variance by only 6%.
MAX_SET_RATIO = 16
# A context is spread over at least this many batches. If it can fill them, it has them to itself.
BATCHES_PER_CONTEXT = 16
SHARED = -1


class UnitBins(NamedTuple):
    """Each array but the first has one entry per bin. The bins of a stratum hold equally many."""

    unit_bins: IndexArray  # `UNUSED` for a unit in no bin
    is_first: BoolArray
    strata: IndexArray  # ascending
    contexts: IndexArray  # ascending; `SHARED` for a bin that may hold units of several contexts


def assign_bins(units: Units, seed: int) -> UnitBins:
    """Few units each get a bin, and keep their strata."""
    first_sizes, second_sizes = units.count_by_stratum()
    set_count = int(np.minimum(first_sizes, second_sizes).sum())
    if len(units.strata) <= MAX_BIN_COUNT:
        order = sort_codes(2 * units.strata + ~units.is_first)
        return UnitBins(
            np.argsort(order), units.is_first[order], units.strata[order], units.contexts[order]
        )
    max_ratio = max(MAX_SET_RATIO, MAX_BIN_COUNT // set_count - 1)
    is_minority = units.is_first == (first_sizes <= second_sizes)[units.strata]
    unit_sets, positions = _match_units(units.strata, is_minority, seed)
    is_used = positions <= max_ratio
    set_sizes = np.bincount(unit_sets[is_used])
    set_is_first = collect_by_code(unit_sets[is_minority], units.is_first[is_minority])
    set_contexts = collect_by_code(unit_sets[is_minority], units.contexts[is_minority])
    # As many bins as two equal samples get, or more if that would leave too few batches.
    unit_count = int(set_sizes.sum())
    batch_size = min(unit_count // (2 * TARGET_BIN_COUNT), set_count // MIN_BIN_COUNT)
    batch_size = max(batch_size, -(-unit_count // MAX_BIN_COUNT))
    shapes = 2 * set_sizes + (set_is_first & (set_sizes > 2))
    set_batches, batch_contexts = _stack_sets(shapes, set_contexts, batch_size)

    batch_sizes = collect_by_code(set_batches, set_sizes)
    # Sets of two share a shape whichever sample is the smaller, so x goes first in all of them.
    positions = np.where(set_sizes[unit_sets] == 2, ~units.is_first, positions)
    unit_bins = np.where(
        is_used, compute_bin_edges(batch_sizes)[set_batches[unit_sets]] + positions, UNUSED
    )
    strata = np.repeat(np.arange(len(batch_sizes)), batch_sizes)
    is_first = collect_by_code(unit_bins[is_used], units.is_first[is_used])
    return UnitBins(unit_bins, is_first, strata, batch_contexts[strata])


def _match_units(
    strata: IndexArray, is_minority: BoolArray, seed: int
) -> tuple[IndexArray, IndexArray]:
    """Returns each unit's set, and its position there, which is 0 in the smaller sample."""
    shuffle = generate_permutation(seed, Stream.SHUFFLE_X, len(strata))
    ranks = np.empty_like(strata)
    ranks[shuffle] = _rank_within_codes((2 * strata + is_minority)[shuffle])
    set_counts = np.bincount(strata[is_minority])
    layers, offsets = np.divmod(ranks, set_counts[strata])
    return compute_bin_edges(set_counts)[strata] + offsets, layers + ~is_minority


def _stack_sets(
    shapes: IndexArray, contexts: IndexArray, batch_size: int
) -> tuple[IndexArray, IndexArray]:
    """Returns each set's batch, and each batch's context."""
    context_sizes = np.bincount(contexts)
    is_large = context_sizes >= BATCHES_PER_CONTEXT * batch_size
    owners = np.where(is_large[contexts], contexts, SHARED)
    pools = combine_codes(owners - SHARED, shapes)
    # Consecutive runs of a context's sets are dealt in turn to the batches of their pool.
    run_lengths = np.where(is_large, 1, -(-context_sizes // BATCHES_PER_CONTEXT))
    cells = combine_codes(pools, contexts)
    run_indices = _rank_within_codes(cells) // run_lengths[contexts]
    run_counts = -(-np.bincount(cells) // run_lengths[collect_by_code(cells, contexts)])
    batch_counts = -(-np.bincount(pools) // batch_size)
    offsets = (compute_bin_edges(run_counts)[cells] + run_indices) % batch_counts[pools]
    batches = renumber_codes(compute_bin_edges(batch_counts)[pools] + offsets)
    return batches, collect_by_code(batches, owners)


def _rank_within_codes(codes: IndexArray) -> IndexArray:
    """Returns the number of earlier entries with the same code."""
    ranks = np.empty_like(codes)
    ranks[sort_codes(codes)] = np.arange(len(codes))
    ranks -= compute_bin_edges(np.bincount(codes))[codes]
    return ranks
