"""Detection of rows that are neighbors because they have a common source, and their removal.

Such rows, as the sentences of one document are, all fall into one sample. They look like a new
cluster, unless they are consecutive or the reference has such groups too.
"""

import math

import numpy as np

from .._backends.neighbor_lists import NO_NEIGHBOR
from .._data.rows import RowSet
from .._resampling.duplicates import MIN_GROUP_COUNT
from .._types import BoolArray, FloatArray, IndexArray
from .autocorrelation import estimate_batch_times, estimate_correlation_times
from .neighbor_graph import NEIGHBOR_COUNT, NeighborGraph
from .neighbor_statistics import FAR_RANKS, LabeledGraph

# A row continues a burst if, for an earlier neighbor, rank times lag is within a limit. This
# fraction of the row count makes that true of about 12% of independent rows.
RANK_LAG_FRACTION, MIN_RANK_LAG_LIMIT = 1 / 32, 16
BURST_Z_THRESHOLD = 3.0
# New rows may arrive together, so a batch's bursts count only outside its most bursty third.
SEGMENT_COUNT, EXCLUDED_SEGMENT_COUNT = 12, 4
# Near-duplicates have a squared distance below this fraction of the median isolation.
NEAR_DUPLICATE_FRACTION = 0.25
NEAR_RANKS = slice(2)
# A contamination takes up to this fraction of the batch away from the reference's neighborhoods.
MAX_NEW_FRACTION = 0.2
# A false detection of near-duplicates costs little power, and one of other groups all of it.
NEAR_DUPLICATE_Z_THRESHOLD, GROUP_Z_THRESHOLD = 2.0, 3.0
MIN_SERIES_LENGTH = 8


def _compute_lags(graph: NeighborGraph, rows: range) -> tuple[IndexArray, IndexArray]:
    """Returns the nodes in `rows`, and their [node, rank] lags, which are 0 outside `rows`."""
    is_inside = (rows.start <= graph.row_indices) & (graph.row_indices < rows.stop)
    nodes = np.flatnonzero(is_inside)
    neighbors = graph.lists.indices[nodes]
    lags = graph.row_indices[nodes, None] - graph.row_indices[neighbors]
    return nodes, lags * (is_inside[neighbors] & (neighbors != NO_NEIGHBOR))


def _list_max_lags(rank_lag_limit: float) -> IndexArray:
    return max(int(rank_lag_limit), MIN_RANK_LAG_LIMIT) // np.arange(1, NEIGHBOR_COUNT + 1)


def has_bursts(graph: NeighborGraph, rows: range, *, excludes_third: bool = False) -> bool:
    """Whether neighbors among `rows` are consecutive more often than in a random order.

    With `excludes_third`, the consecutive third of `rows` that has the most bursts does not count.
    """
    nodes, lags = _compute_lags(graph, rows)
    offsets = graph.row_indices[nodes] - rows.start
    segments = offsets * SEGMENT_COUNT // len(rows)
    for limit in (MIN_RANK_LAG_LIMIT, RANK_LAG_FRACTION * len(rows)):
        max_lags = _list_max_lags(limit)
        observed = ((lags > 0) & (lags <= max_lags)).sum(axis=1)
        expected = ((lags != 0) * np.minimum(max_lags, offsets[:, None])).sum(axis=1) / len(rows)
        counts = np.array([np.bincount(segments, c, SEGMENT_COUNT) for c in (observed, expected)])
        if excludes_third:
            window = np.ones(EXCLUDED_SEGMENT_COUNT)
            start = np.convolve(counts[0] - counts[1], window, "valid").argmax()
            counts[:, start : start + EXCLUDED_SEGMENT_COUNT] = 0
        # The square root of a Poisson count has a standard deviation of one half.
        observed_root, expected_root = np.sqrt(counts.sum(axis=1))
        if 2 * (observed_root - expected_root) > BURST_Z_THRESHOLD:
            return True
    return False


def find_burst_followers(graph: NeighborGraph, rows: range) -> IndexArray:
    """Returns the nodes among `rows` that continue a burst."""
    nodes, lags = _compute_lags(graph, rows)
    max_lags = _list_max_lags(RANK_LAG_FRACTION * len(rows))
    followers: IndexArray = nodes[((lags > 0) & (lags <= max_lags)).any(axis=1)]
    return followers


def _find_near_duplicate_edges(labeled: LabeledGraph) -> BoolArray:
    return labeled.graph.lists.distances < NEAR_DUPLICATE_FRACTION * np.median(labeled.isolations)


def find_near_duplicates(labeled: LabeledGraph) -> IndexArray:
    """Returns all but about one node of each group of near-duplicates, whatever their samples."""
    keys = labeled.tie_keys
    has_lower_key = keys[labeled.graph.lists.indices] < keys[:, None]
    return np.flatnonzero((_find_near_duplicate_edges(labeled) & has_lower_key).any(axis=1))


def has_unmixed_near_duplicates(labeled: LabeledGraph, is_fit: BoolArray) -> bool:
    """Whether near-duplicates share a sample too often: in the reference, or in many pairs."""
    is_edge, indices = _find_near_duplicate_edges(labeled), labeled.graph.lists.indices
    if _score_batch_deficit(labeled, is_fit, is_edge) > NEAR_DUPLICATE_Z_THRESHOLD:
        return True
    # A group has few pairs of mutually nearest nodes, so one new cluster does not suffice.
    nodes, nearest = np.arange(len(indices)), indices[:, 0]
    is_batch = labeled.labels.is_batch
    is_pair = is_edge[:, 0] & (nearest[nearest] == nodes) & is_batch & ~is_fit[nearest]
    count, fraction = np.count_nonzero(is_pair), float(is_batch[~is_fit].mean())
    unmixed_count = np.count_nonzero(is_pair & is_batch[nearest])  # each pair counts twice
    deviation = math.sqrt(2 * count * fraction * (1 - fraction))
    return bool(
        unmixed_count >= 2 * MIN_GROUP_COUNT
        and unmixed_count - fraction * count > NEAR_DUPLICATE_Z_THRESHOLD * deviation
    )


def has_unmixed_groups(labeled: LabeledGraph, is_fit: BoolArray) -> bool:
    """Whether the nearest neighbors of the reference's nodes are too rarely in the batch."""
    is_edge = np.zeros(labeled.graph.lists.indices.shape, dtype=bool)
    is_edge[:, NEAR_RANKS] = True
    return _score_batch_deficit(labeled, is_fit, is_edge) > GROUP_Z_THRESHOLD


def _score_batch_deficit(labeled: LabeledGraph, is_fit: BoolArray, is_edge: BoolArray) -> float:
    """Returns a z-score for too few batch nodes at the ends of the reference's edges in `is_edge`.

    Their farther neighbors give the expected fraction, since a drift lowers both alike. The fit
    rows are left out, because the scales bring them closer together.
    """
    is_batch = labeled.labels.is_batch
    sources = np.flatnonzero(~is_batch & ~is_fit)
    indices = labeled.graph.lists.indices[sources]
    near_degrees, far_degrees = (
        np.bincount(targets.ravel(), minlength=len(is_fit)) * ~is_fit
        for targets in (indices[is_edge[sources]], indices[:, FAR_RANKS])
    )
    if not (near_degrees.any() and far_degrees.any()):
        return 0.0
    fraction = float(is_batch[~is_fit].mean())
    far_fraction = far_degrees[is_batch].sum() / far_degrees.sum()
    expected = max(far_fraction, (1 - MAX_NEW_FRACTION) * fraction) * near_degrees.sum()
    variance = fraction * (1 - fraction) * np.square(near_degrees).sum()
    return float((expected - near_degrees[is_batch].sum()) / math.sqrt(variance))


def estimate_isolation_time(labeled: LabeledGraph) -> float:
    """Returns the correlation time of the nodes' isolation, as where the variance clusters."""
    order = np.argsort(labeled.graph.row_indices)
    ranks: FloatArray = labeled.isolation_ranks[order, None].astype(np.float64)
    batch, reference = np.split(ranks, [np.count_nonzero(labeled.labels.is_batch)])
    if min(len(batch), len(reference)) < MIN_SERIES_LENGTH:
        return 1.0
    batch_rows, reference_rows = (RowSet((series,), len(order)) for series in (batch, reference))
    batch_times, _ = estimate_batch_times(batch_rows, reference_rows)
    return float(max(1.0, batch_times[0], estimate_correlation_times(reference_rows)[0]))
