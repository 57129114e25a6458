"""The strata within which a design permutes y against x: contexts, or groups of similar size."""

import itertools
from typing import NamedTuple

import numpy as np

from .._backends import host
from .._execution.context import ExecutionContext
from .._resampling.partitions import compute_bin_edges
from .._resampling.strata import StratifiedPermutations
from .._resampling.streams import Stream
from .._types import FloatArray, IndexArray

# Smaller classes of groups would leave a small study too few permutations.
MIN_CLASS_SIZE = 5


class Strata(NamedTuple):
    """Strata of at least two rows. A draw permutes the units of each class.

    With a context, a class is one stratum and a unit is one row. With groups, a unit is a group,
    and stratum k of a class holds row k of each of its groups.
    """

    row_indices: IndexArray  # stratum after stratum, in the order of the units
    sizes: IndexArray  # of each stratum
    classes: IndexArray  # of each stratum, ascending

    @property
    def edges(self) -> IndexArray:
        return compute_bin_edges(self.sizes)

    @property
    def unit_sizes(self) -> IndexArray:
        """For each class, the row count of one unit."""
        return np.bincount(self.classes)

    @property
    def class_sizes(self) -> IndexArray:
        """For each class, the number of units."""
        return self.sizes[np.cumsum(self.unit_sizes) - 1]

    def repeat_values[Values: (IndexArray, FloatArray)](self, values: Values) -> Values:
        """Converts one value per stratum to one per row."""
        return np.repeat(values, self.sizes, axis=0)

    def list_row_units(self) -> IndexArray:
        """Returns each row's unit. The units are numbered class after class."""
        offsets = compute_bin_edges(self.class_sizes)[self.classes] - self.edges[:-1]
        return np.arange(len(self.row_indices)) + self.repeat_values(offsets)

    def list_unit_classes(self) -> IndexArray:
        return np.repeat(np.arange(len(self.class_sizes)), self.class_sizes)

    def expand_permutations(self, unit_orders: IndexArray) -> IndexArray:
        """Converts permutations of the units, on the last axis, to those of the rows."""
        units = self.list_row_units()
        row_orders: IndexArray = unit_orders.take(units, axis=-1) + (np.arange(len(units)) - units)
        return row_orders

    def shuffle_rows(self, seed: int) -> IndexArray:
        """Returns the rows under one random permutation that is independent of the draws."""
        classes = self.list_unit_classes()
        order = host.generate_permutation(seed, Stream.SHUFFLE_X, len(classes))
        return self.expand_permutations(order[np.argsort(classes[order], kind="stable")])

    def center_rows(self, values: FloatArray) -> FloatArray:
        """Subtracts each stratum's mean from the rows of a [row, column] array."""
        rows = np.array(values, order="C")
        rows -= self.repeat_values(np.add.reduceat(rows, self.edges[:-1]) / self.sizes[:, None])
        return rows


class RowPermutations:
    """A `PermutationSource` for the rows of `strata`. The identity is first."""

    def __init__(self, strata: Strata, resample_count: int, seed: int) -> None:
        self.strata = strata
        self.units = StratifiedPermutations(strata.list_unit_classes(), resample_count, seed)
        self.count = self.units.count

    def generate_batch(self, context: ExecutionContext, start: int, count: int) -> IndexArray:
        return self.strata.expand_permutations(self.units.generate_batch(context, start, count))


class Coefficients(NamedTuple):
    """The statistic is the sum of c(i, j) K(i, j) L(i, j), for kernels centered within strata.

    c(i, j) is v[i] v[j], plus b[p] if both rows are in pool p. A pool is a run of whole classes.
    """

    stratum_weights: FloatArray  # v
    pools: IndexArray  # of each stratum, ascending
    pool_weights: FloatArray  # b

    @classmethod
    def from_pools(cls, strata: Strata, pools: IndexArray) -> Coefficients:
        """Mixes the HSIC of all strata together with the mean HSIC of the pools.

        The first detects a weak dependence that the strata share, and the second one that varies
        between them. The proportions give the two terms about the same null variance.
        """
        pool_sizes, row_count = np.bincount(pools, strata.sizes), len(strata.row_indices)
        fraction = 1 / (1 + np.sqrt(len(pool_sizes)))
        weights = np.full(len(pools), np.sqrt(1 - fraction) / row_count)
        return cls(weights, pools, fraction / (row_count * pool_sizes))

    @classmethod
    def from_correlation(cls, strata: Strata, correlation: float) -> Coefficients:
        """Divides each group's rows by its design effect, so that large groups do not dominate."""
        weights = 1 / (1 + (strata.unit_sizes[strata.classes] - 1) * correlation)
        return cls(weights / (weights * strata.sizes).sum(), 0 * strata.classes, np.zeros(1))


def build_context_strata(codes: IndexArray) -> Strata:
    """Returns the contexts that have several rows, in increasing order of size."""
    counts = np.bincount(codes)
    row_counts = counts[codes]
    order = np.argsort(row_counts * len(counts) + codes, kind="stable")
    sizes = np.sort(counts[counts > 1])
    return Strata(order[row_counts[order] > 1], sizes, np.arange(len(sizes)))


def build_group_strata(groups: IndexArray, contexts: IndexArray) -> Strata:
    """Divides each context's groups into classes of similar size, given consecutive codes.

    Only groups of equal size can exchange y, so each keeps as many leading rows as the smallest of
    its class has.
    """
    group_sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
    starts = compute_bin_edges(group_sizes)[:-1]
    by_appearance = np.argsort(order[starts])
    by_context = build_context_strata(contexts[order[starts[by_appearance]]])
    classes = []  # the [stratum, group] indices of each
    for first, last in itertools.pairwise(by_context.edges):
        members = by_appearance[by_context.row_indices[first:last]]
        unit_sizes = _choose_unit_sizes(group_sizes[members])
        codes = np.searchsorted(unit_sizes, group_sizes[members], side="right") - 1
        for code, size in enumerate(unit_sizes):
            classes.append(order[starts[members[codes == code]] + np.arange(size)[:, None]])
    if not classes:
        return by_context
    stratum_counts, class_sizes = np.transpose([indices.shape for indices in classes])
    return Strata(
        np.concatenate(classes, axis=None),
        np.repeat(class_sizes, stratum_counts),
        np.repeat(np.arange(len(classes)), stratum_counts),
    )


def _choose_unit_sizes(group_sizes: IndexArray) -> IndexArray:
    """Returns each class's smallest group size, ascending, by dynamic programming.

    A class of m groups with s rows each is worth (m - 1) √s. The square root is between the worth
    of s independent rows and that of s copies.
    """
    sizes, counts = np.unique(group_sizes, return_counts=True)
    edges, min_count = compute_bin_edges(counts), min(MIN_CLASS_SIZE, len(group_sizes))
    totals, previous = np.zeros(len(edges)), np.zeros(len(edges), dtype=np.int64)
    for stop in range(1, len(edges)):
        class_sizes = edges[stop] - edges[:stop]
        candidates = totals[:stop] + (class_sizes - 1) * np.sqrt(sizes[:stop])
        candidates[class_sizes < min_count] = -np.inf
        previous[stop], totals[stop] = candidates.argmax(), candidates.max()
    starts = [previous[-1]]
    while starts[-1]:
        starts.append(previous[starts[-1]])
    unit_sizes: IndexArray = sizes[starts[::-1]]
    return unit_sizes


def subtract_medians(values: FloatArray, strata: Strata) -> FloatArray:
    """Returns a [row, column] array minus each stratum's column medians."""
    run_starts = np.flatnonzero(np.diff(strata.sizes, prepend=0, append=0))
    edges, medians = strata.edges, []
    for first, last in itertools.pairwise(run_starts):  # strata of one size
        run = values[edges[first] : edges[last]].reshape(last - first, strata.sizes[first], -1)
        medians.append(np.median(run, axis=1))
    return values - strata.repeat_values(np.concatenate(medians))
