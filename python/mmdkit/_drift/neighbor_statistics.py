"""Statistics of a neighbor graph that a few new rows in the batch raise, under each assignment.

With b[i] = 1 for a node of the batch, f the mean of b, and r[i] a node's rank by decreasing
distance to its neighbors:

- Scattered rows raise the sum of (b[i] - f) exp(-r[i] / (0.02 m)), for a batch of m rows.
- A cluster raises log sum w[i] exp(2 z[i]), where z[i] is the standardized sum of b over node i
  and its k nearest neighbors. One statistic weights all nodes equally, and one the isolated most.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.special import bdtrc

from .._execution.context import ExecutionContext
from .._resampling.permutations import GroupAssignments, unpack_bits
from .._types import Array, BoolArray, FloatArray, IndexArray
from .neighbor_graph import NEIGHBOR_COUNT, NeighborGraph

FAR_RANKS = slice(NEIGHBOR_COUNT // 2, None)  # the distances that a small cluster does not shorten
SMALL_CLUSTER_SIZE, LARGE_CLUSTER_SIZE = 13, 17  # a node and its neighbors
# The count of the most isolated nodes that carry most of a weight: a fraction of the batch's.
ISOLATED_FRACTION, MIN_ISOLATED_COUNT = 0.02, 4
MAX_EXPONENT_PER_NODE = 3.0  # beyond it, the sum is its largest term anyway
MAX_ASSIGNMENTS_PER_BATCH, MAX_BATCH_VALUES = 1024, 1 << 16  # the counts then stay in cache
TAIL_FRACTION = 0.1  # the tail of the isolations starts where a contamination has no effect yet
# The rows with the highest scores are new if they are this many times as frequent in the batch.
MIN_DENSITY_RATIO = 3


class NodeLabels(NamedTuple):
    """The sample of each node under each assignment."""

    is_batch: BoolArray  # under the observed assignment
    bin_indices: IndexArray  # the bin count for a node that is not permuted
    assignments: GroupAssignments
    is_batch_first: bool  # the first group of the assignments is the batch

    @property
    def is_permuted(self) -> BoolArray:
        return self.bin_indices < self.assignments.unit_count


@dataclass(frozen=True)
class LabeledGraph:
    """A graph with more than `NEIGHBOR_COUNT` nodes, whose rows are those that give the labels."""

    graph: NeighborGraph
    labels: NodeLabels
    tie_keys: FloatArray

    @functools.cached_property
    def isolations(self) -> FloatArray:
        """Each node's mean squared distance to its farther neighbors."""
        isolations: FloatArray = self.graph.lists.distances[:, FAR_RANKS].mean(axis=1)
        return isolations

    @functools.cached_property
    def isolation_ranks(self) -> IndexArray:
        """The number of permuted nodes that are more isolated than each node."""
        order = np.lexsort((self.tie_keys, -self.isolations))
        is_permuted, ranks = self.labels.is_permuted[order], np.empty_like(order)
        ranks[order] = np.cumsum(is_permuted) - is_permuted
        return ranks

    def list_clusters(self, nodes: IndexArray) -> IndexArray:
        """Returns [member, node] indices: each of `nodes`, and then its neighbors.

        In many dimensions, a few central rows are near all others. Subtracting each neighbor's
        isolation ranks them below the members of a node's own cluster.
        """
        distances, indices = self.graph.lists[0][nodes], self.graph.lists[1][nodes]
        order = np.argsort(distances - self.isolations[indices], axis=1, kind="stable")
        neighbors = np.take_along_axis(indices, order[:, : LARGE_CLUSTER_SIZE - 1], axis=1)
        return np.vstack([nodes, neighbors.T])

    def compute_statistics(self, context: ExecutionContext) -> FloatArray:
        """Returns [statistic, assignment] values, first that for scattered rows."""
        is_batch, bin_indices, assignments, is_batch_first = self.labels
        nodes, bin_count = np.flatnonzero(self.labels.is_permuted), assignments.unit_count
        fraction = assignments.fraction if is_batch_first else 1 - assignments.fraction
        isolated_count = max(MIN_ISOLATED_COUNT, ISOLATED_FRACTION * fraction * len(nodes))
        ranks = self.isolation_ranks[nodes] / isolated_count
        with np.errstate(under="ignore"):
            isolation_weights = np.exp(-ranks)
        # Equal rows share a node, so the batch's part of the nodes varies with the assignment.
        node_values = isolation_weights - isolation_weights.mean(), np.ones(len(nodes))
        bin_values = np.array([np.bincount(bin_indices[nodes], v, bin_count) for v in node_values])
        totals = assignments.sum_members(context, bin_values)
        if not is_batch_first:
            totals = bin_values.sum(axis=1, keepdims=True) - totals
        scattered, batch_counts = totals
        fixed_count = np.count_nonzero(is_batch) - np.count_nonzero(is_batch[nodes])
        fractions = (fixed_count + batch_counts) / len(is_batch)
        mean_fraction = (fixed_count + fraction * len(nodes)) / len(is_batch)

        sizes = np.array([[SMALL_CLUSTER_SIZE], [LARGE_CLUSTER_SIZE]])
        slopes = 2 / np.sqrt(sizes * mean_fraction * (1 - mean_fraction))
        slopes = np.minimum(slopes, MAX_EXPONENT_PER_NODE)
        weights = np.array([1 / (1 + ranks), np.ones(len(nodes))])
        tables = np.exp(slopes * np.arange(LARGE_CLUSTER_SIZE + 1))
        sums = self._sum_cluster_terms(context, nodes, weights, tables)
        return np.vstack([scattered, np.log(sums) - slopes * sizes * fractions])

    def _sum_cluster_terms(
        self, context: ExecutionContext, nodes: IndexArray, weights: FloatArray, tables: FloatArray
    ) -> FloatArray:
        """Returns [cluster size, assignment] sums of weights[node] tables[count of batch nodes]."""
        is_batch, bin_indices, assignments, is_batch_first = self.labels
        # Two further bins hold the fixed nodes of the reference and those of the batch.
        member_bins = (bin_indices + (is_batch & ~self.labels.is_permuted))[
            self.list_clusters(nodes)
        ]
        sums = []
        for bits in assignments.generate_batches(context, MAX_ASSIGNMENTS_PER_BATCH):
            bin_labels = np.zeros((assignments.unit_count + 2, len(bits)), dtype=np.uint8)
            bin_labels[:-2] = unpack_bits(bits if is_batch_first else ~bits, len(bin_labels) - 2).T
            bin_labels[-1] = 1
            sums.append(_sum_terms(bin_labels, member_bins, weights, tables))
        return np.concatenate(sums, axis=1)

    def score_isolations(self) -> FloatArray:
        """Returns minus the logarithm of the fraction of nodes that are at least as isolated.

        Ranks cannot show how extreme a node is, so an exponential tail may give a higher score.
        """
        ranks = self.isolation_ranks + 1
        scores: FloatArray = np.log(ranks.max() / ranks)
        low, high = np.quantile(self.isolations, [1 - 2 * TAIL_FRACTION, 1 - TAIL_FRACTION])
        if high <= low:
            return scores
        halvings = (self.isolations - high) / (high - low)
        tail_scores = math.log(2) * halvings - math.log(TAIL_FRACTION)
        return np.where(halvings > 0, np.maximum(scores, tail_scores), scores)

    def score_clusters(self) -> FloatArray:
        """Returns minus the log probability that as many of a node's neighbors are in the batch."""
        is_batch, size = self.labels.is_batch, SMALL_CLUSTER_SIZE - 1
        counts = is_batch[self.list_clusters(np.arange(len(is_batch)))[1 : size + 1]].sum(axis=0)
        scores: FloatArray = -np.log(bdtrc(np.arange(-1, size), size, is_batch.mean()))[counts]
        return scores


def _sum_terms(
    bin_labels: Array, member_bins: IndexArray, weights: FloatArray, tables: FloatArray
) -> FloatArray:
    assignment_count = bin_labels.shape[1]
    sums, step = np.zeros((len(tables), assignment_count)), MAX_BATCH_VALUES // assignment_count
    for start in range(0, member_bins.shape[1], step):
        nodes = slice(start, start + step)
        parts = np.split(member_bins[:, nodes], [SMALL_CLUSTER_SIZE])
        counts = np.zeros((parts[0].shape[1], assignment_count), dtype=np.uint8)
        for index, members in enumerate(parts):
            for bins in members:
                counts += bin_labels[bins]
            sums[index] += np.einsum("n,na->a", weights[index, nodes], tables[index].take(counts))
    return sums


def estimate_new_fraction(node_scores: FloatArray, is_batch: BoolArray) -> float:
    """Returns the fraction of the batch that lies where the reference has far fewer rows."""
    is_batch = is_batch[np.argsort(-node_scores, kind="stable")]
    batch_fractions, reference_fractions = (
        np.cumsum(mask) / np.count_nonzero(mask) for mask in (is_batch, ~is_batch)
    )
    is_excess = batch_fractions >= MIN_DENSITY_RATIO * reference_fractions
    return float((batch_fractions - reference_fractions)[is_excess].max(initial=0))
