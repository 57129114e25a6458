"""The neighbor test of one batch, which finds a few new rows that MMD² hardly registers.

The graph depends on the pooled rows alone, so the statistics are exact under the alarm's own
assignments. Allowing for dependent rows can only lower their observed scores.
"""

import functools
import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from .._backends.protocol import Backend
from .._data.encoding import EncodedTable
from .._messages import Message, Option
from .._resampling.duplicates import hash_rows
from .._resampling.options import TestOptions
from .._resampling.partitions import BinPartition
from .._types import BoolArray, FloatArray, IndexArray
from ..exceptions import OptionError
from . import neighbor_dependence as dependence
from .neighbor_graph import (
    MIN_WIDE_COLUMNS,
    NEIGHBOR_COUNT,
    NeighborGraph,
    PointEncoder,
    Points,
    build_graph,
    find_wide_vector_components,
    shuffle_rows,
)
from .neighbor_statistics import LabeledGraph, NodeLabels, estimate_new_fraction
from .reference import Reference

type NeighborOption = bool | Literal["auto"]

MIN_NODE_COUNT = 2 * NEIGHBOR_COUNT
# A subsample hides bursts, so they are also sought in this many of the reference's latest rows.
LATEST_ROW_COUNT = 4096
# The thinned graph is computed anew, so it has at most this many nodes per permuted one.
MAX_THINNED_NODE_RATIO = 1.5


@dataclass(frozen=True)
class ReferenceNeighbors:
    reference: Reference  # the subsample
    graph: NeighborGraph
    has_bursts: bool

    @functools.cached_property
    def encoder(self) -> PointEncoder:
        return PointEncoder.fit(self.reference)

    @functools.cached_property
    def points(self) -> Points:
        return self.encoder.encode_rows(self.reference.encoded_array, self.reference.missing_mask)


def fit_neighbors(
    backend: Backend, reference: Reference, option: NeighborOption
) -> ReferenceNeighbors | None:
    """Returns None if the neighbor statistics are off."""
    if option is False or (option == "auto" and not _has_wide_vectors(reference)):
        return None
    subsample = reference.subsample
    if reference.encoder.numeric_column_count:
        encoder = PointEncoder.fit(subsample)
        graph = build_graph(
            backend, encoder.encode_rows(subsample.encoded_array, subsample.missing_mask)
        )
    else:
        graph = NeighborGraph.create_empty()
    if graph.node_count < MIN_NODE_COUNT:
        if option == "auto":
            return None
        raise OptionError(
            t"{Option('neighbors', True)} needs at least {MIN_NODE_COUNT} reference rows with "
            t"distinct numbers, got {graph.node_count}; pass more rows, or "
            t"{Option('neighbors', False)}",
            option="neighbors",
            value=option,
        )
    has_bursts = dependence.has_bursts(graph, range(subsample.row_count))
    if not has_bursts and subsample is not reference:
        rows = slice(-min(LATEST_ROW_COUNT, subsample.row_count), None)
        points = encoder.encode_rows(reference.encoded_array[rows], reference.missing_mask[rows])
        has_bursts = dependence.has_bursts(build_graph(backend, points), range(-rows.start))
    return ReferenceNeighbors(subsample, graph, has_bursts)


def _has_wide_vectors(reference: Reference) -> bool:
    """A table of many plain numbers counts as one vector, as an array does."""
    number_count = [*reference.encoder.kinds.values()].count("number")
    return number_count >= MIN_WIDE_COLUMNS or len(find_wide_vector_components(reference)) > 0


class NeighborEvidence(NamedTuple):
    """[statistic, assignment] values on one graph, the observed assignment first."""

    statistics: FloatArray  # on the graph of all rows
    confirmations: FloatArray  # the same after allowing for dependence; an alarm needs both
    labeled: LabeledGraph  # the last graph, which scores the rows
    batch_nodes: IndexArray  # of each batch row in `labeled`; -1 if it has none

    def score_rows(self) -> tuple[FloatArray, float]:
        """Returns the batch's row scores, and the estimated fraction of new rows."""
        scores = self.labeled.score_isolations()
        # Chance clusters would outrank scattered new rows.
        scattered_rank, *cluster_ranks = (self.confirmations >= self.confirmations[:, :1]).sum(1)
        if min(cluster_ranks) <= scattered_rank:
            scores += self.labeled.score_clusters()
        fraction = estimate_new_fraction(scores, self.labeled.labels.is_batch)
        return np.append(scores, 0)[self.batch_nodes], max(fraction, 1 / len(self.batch_nodes))


class NeighborComparison:
    """The neighbor graph of a batch, followed by the reference's subsample."""

    def __init__(
        self, backend: Backend, neighbors: ReferenceNeighbors, batch: EncodedTable
    ) -> None:
        self._backend, self._neighbors = backend, neighbors
        self._batch_size = m = batch.rows.row_count
        batch_points = neighbors.encoder.encode_rows(batch.rows.arrays[0], batch.missing_mask)
        self._points = batch_points.append_points(neighbors.points)
        self._hashes = hash_rows(backend, self._points.build_row_set())
        self._is_fit = np.append(np.zeros(m, dtype=bool), neighbors.reference.fit_mask)
        graph = neighbors.graph._replace(row_indices=neighbors.graph.row_indices + m)
        rows = shuffle_rows(batch_points.is_present, 0)
        self._graph = graph.add_nodes(backend, self._points, self._hashes, rows)

    def collect_evidence(
        self,
        partition: BinPartition,
        options: TestOptions,
        keep_mask: BoolArray | None,
        *,
        allows_dependence: bool,
    ) -> NeighborEvidence | None:
        """Returns None if the assignments move no node, or either sample has none.

        `keep_mask` has the pooled rows that are not copies.
        """
        is_eligible = self._points.is_present & (True if keep_mask is None else keep_mask)
        # A random one of a node's equal rows gives its label.
        rows = np.append(shuffle_rows(is_eligible, options.seed), self._graph.row_indices)
        rows = rows[_find_first_matches(self._hashes[rows], self._hashes[self._graph.row_indices])]
        labeled = self._assign_labels(self._graph._replace(row_indices=rows), partition, options)
        if labeled is None:
            return None
        statistics = confirmations = labeled.compute_statistics(self._backend.context)
        if allows_dependence:
            labeled, confirmations = self._correct_dependence(
                labeled, statistics, partition, options
            )
        batch_nodes = _find_first_matches(labeled.tie_keys, self._hashes[: self._batch_size])
        return NeighborEvidence(statistics, confirmations, labeled, batch_nodes)

    def _correct_dependence(
        self,
        labeled: LabeledGraph,
        statistics: FloatArray,
        partition: BinPartition,
        options: TestOptions,
    ) -> tuple[LabeledGraph, FloatArray]:
        """Returns the graph with one node per group of dependent rows, and its statistics.

        They are constant, and so never significant, if groups remain.
        """
        if len(dependent_nodes := self._find_dependent_nodes(labeled)):
            graph = self._build_thinned_graph(labeled, dependent_nodes, options.seed)
            if (thinned := self._assign_labels(graph, partition, options)) is None:
                return labeled, np.zeros_like(statistics)
            labeled, statistics = thinned, thinned.compute_statistics(self._backend.context)
        if dependence.has_unmixed_groups(labeled, self._is_fit[labeled.graph.row_indices]):
            return labeled, np.zeros_like(statistics)
        statistics = statistics.copy()
        if (time := dependence.estimate_isolation_time(labeled)) > 1:
            excess = statistics[:, 0] - statistics.mean(axis=1)
            statistics[:, 0] -= np.maximum(excess, 0) * (1 - 1 / math.sqrt(time))
        return labeled, statistics

    def _assign_labels(
        self, graph: NeighborGraph, partition: BinPartition, options: TestOptions
    ) -> LabeledGraph | None:
        bin_count, rows = partition.permuted_bin_count, graph.row_indices
        permuted_rows = partition.get_row_indices()[: bin_count * partition.bin_size]
        bin_indices = np.full(len(self._hashes), bin_count)
        bin_indices[permuted_rows] = np.arange(bin_count).repeat(partition.bin_size)
        labels = NodeLabels(
            rows < self._batch_size,
            bin_indices[rows],
            partition.create_assignments(options),
            is_batch_first=bool(permuted_rows[0] < self._batch_size),
        )
        has_both_samples = len(np.unique(labels.is_batch[labels.is_permuted])) == 2
        if graph.node_count < MIN_NODE_COUNT or not has_both_samples:
            return None
        return LabeledGraph(graph, labels, self._hashes[rows])

    def _find_dependent_nodes(self, labeled: LabeledGraph) -> IndexArray:
        graph, m = labeled.graph, self._batch_size
        nodes = [np.zeros(0, dtype=np.int64)]
        if self._neighbors.has_bursts or dependence.has_bursts(
            graph, range(m), excludes_third=True
        ):
            for rows in range(m), range(m, len(self._hashes)):
                nodes.append(dependence.find_burst_followers(graph, rows))
        if dependence.has_unmixed_near_duplicates(labeled, self._is_fit[graph.row_indices]):
            nodes.append(dependence.find_near_duplicates(labeled))
        return np.concatenate(nodes)

    def _build_thinned_graph(
        self, labeled: LabeledGraph, dependent_nodes: IndexArray, seed: int
    ) -> NeighborGraph:
        """Returns the graph of the other nodes, of which the permuted ones have priority."""
        is_kept = np.ones(labeled.graph.node_count, dtype=bool)
        is_kept[dependent_nodes] = False
        permuted, fixed = (
            shuffle_rows(is_kept & mask, seed)
            for mask in (labeled.labels.is_permuted, ~labeled.labels.is_permuted)
        )
        nodes = np.append(permuted, fixed)[: int(MAX_THINNED_NODE_RATIO * len(permuted))]
        rows = labeled.graph.row_indices[nodes]
        return NeighborGraph.create_empty().add_nodes(
            self._backend, self._points, self._hashes, rows
        )


def _find_first_matches(values: FloatArray, queries: FloatArray) -> IndexArray:
    """Returns the first index of each of `queries` in `values`, or -1 if it has none."""
    distinct_values, first_indices = np.unique(values, return_index=True)
    indices = np.searchsorted(distinct_values, queries).clip(max=len(distinct_values) - 1)
    return np.where(distinct_values[indices] == queries, first_indices[indices], -1)


def describe_new_rows(new_fraction: float) -> Message:
    return Message(
        f"Nearest neighbors show that about {100 * new_fraction:.2g}% of the batch's rows are "
        "unlike the reference. The most drifted rows are those with the newest neighborhoods."
    )


GROUPED_ROWS_NOTE = Message(
    t"Nearest neighbors found unusual rows in the batch, but raised no alarm, because the rows "
    t"come in bursts or groups, as the sentences of a document do. If the rows are independent, "
    t"pass {Option('block_size', 1)}."
)
