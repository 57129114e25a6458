"""The graph of nearest neighbors among distinct rows, which does not depend on their samples."""

from typing import NamedTuple

import numpy as np

from .._backends.blocks import Block, build_upper_block
from .._backends.host import generate_permutation
from .._backends.neighbor_lists import NeighborLists
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.rows import RowSet
from .._kernels.terms import LINEAR_TERM
from .._resampling.duplicates import hash_rows
from .._resampling.streams import Stream
from .._types import Array, BoolArray, FloatArray, IndexArray
from .reference import Reference

NEIGHBOR_COUNT = 32
MIN_WIDE_COLUMNS = 64
MAX_CENTER_ROWS = 256
MAX_COORDINATE = 1e12  # squared distances then fit in float32
MAX_MISSING_FRACTION = 0.25  # an imputed vector is central, and would be a neighbor of every row
# With minus the squared norms as centering offsets, the entries are squared distances. Unlike those
# of SQUARED_EUCLIDEAN, which centers each chunk, they round alike wherever the two rows are stored.
NEGATIVE_DOUBLE_DOT = (LINEAR_TERM._replace(weight=-2.0),)


class Points(NamedTuple):
    """Rows in the coordinates in which neighbors are found."""

    arrays: tuple[Array, ...]  # float32
    squared_norms: FloatArray
    is_present: BoolArray  # false for a row with too many missing coordinates

    def append_points(self, other: Points) -> Points:
        return Points(
            self.arrays + other.arrays,
            np.append(self.squared_norms, other.squared_norms),
            np.append(self.is_present, other.is_present),
        )

    def build_row_set(self) -> RowSet:
        return RowSet(self.arrays, MAX_COORDINATE)


class PointEncoder(NamedTuple):
    """Maps encoded rows to points. Only the fit rows set it, and a test never permutes them."""

    columns: IndexArray
    center: FloatArray
    scale: float

    @classmethod
    def fit(cls, reference: Reference) -> PointEncoder:
        """Uses the wide vector columns alone, if there are any, or else all numeric columns."""
        columns = find_wide_vector_components(reference)
        if not len(columns):
            columns = np.arange(reference.encoder.numeric_column_count)
        rows = np.flatnonzero(reference.fit_mask)
        rows = rows[:: -(-len(rows) // MAX_CENTER_ROWS) or 1]
        values = reference.encoded_array[np.ix_(rows, columns)].astype(np.float64)
        center = np.median(values, axis=0)
        return cls(columns, center, float(np.median(np.abs(values - center).max(axis=1))) or 1.0)

    def encode_rows(self, encoded_array: Array, missing_mask: BoolArray) -> Points:
        values = encoded_array.take(self.columns, axis=1)
        with np.errstate(over="ignore", under="ignore"):
            values -= self.center.astype(values.dtype)
            values /= self.scale
            values = values.clip(-MAX_COORDINATE, MAX_COORDINATE, out=values)
            values = values.astype(np.float32, copy=False)
        missing_counts = np.count_nonzero(missing_mask.take(self.columns, axis=1), axis=1)
        return Points(
            (values,),
            np.einsum("ij,ij->i", values, values, dtype=np.float64),
            missing_counts <= MAX_MISSING_FRACTION * len(self.columns),
        )


def find_wide_vector_components(reference: Reference) -> IndexArray:
    """Returns the encoded columns that belong to a vector of at least `MIN_WIDE_COLUMNS`."""
    return np.flatnonzero(reference.column_profile.vector_sizes >= MIN_WIDE_COLUMNS)


class NeighborGraph(NamedTuple):
    """Each node is one of a group of equal points, and has a list of other nodes."""

    row_indices: IndexArray  # of each node's point
    lists: NeighborLists

    @classmethod
    def create_empty(cls) -> NeighborGraph:
        return cls(np.zeros(0, dtype=np.int64), NeighborLists.create_empty(0, NEIGHBOR_COUNT))

    @property
    def node_count(self) -> int:
        return len(self.row_indices)

    def add_nodes(
        self, backend: Backend, points: Points, hashes: FloatArray, row_indices: IndexArray
    ) -> NeighborGraph:
        """Returns the graph with the first of each new point in `row_indices` as further nodes.

        It computes no distance between the present nodes. The `hashes` of the points break ties.
        """
        old_count = self.node_count
        rows = np.append(self.row_indices, row_indices)
        first_indices = np.sort(np.unique(hashes[rows], return_index=True)[1])
        rows = np.append(self.row_indices, rows[first_indices[first_indices >= old_count]])
        new_lists = NeighborLists.create_empty(len(rows) - old_count, NEIGHBOR_COUNT)
        lists = NeighborLists(*map(np.concatenate, zip(self.lists, new_lists, strict=True)))
        gram = GramOperator(
            points.build_row_set(),
            1.0,
            (NEGATIVE_DOUBLE_DOT,),
            use_float32=True,
            centering_offsets=-points.squared_norms[None],
        ).select_rows(rows)
        blocks = [
            Block(0, old_count, old_count, len(rows)),
            build_upper_block(old_count, len(rows)),
        ]
        return NeighborGraph(rows, backend.merge_neighbors(gram, blocks, lists, hashes[rows]))


def shuffle_rows(mask: BoolArray, seed: int) -> IndexArray:
    """Returns the indices in `mask` in random order.

    Nodes in this order favor no sample among equal rows. They also take few insertions into the
    lists, whereas along a trend each row would be nearer than the one before.
    """
    order = generate_permutation(seed, Stream.LANDMARKS_X, len(mask))
    shuffled: IndexArray = order[mask[order]]
    return shuffled


def build_graph(backend: Backend, points: Points) -> NeighborGraph:
    hashes, rows = hash_rows(backend, points.build_row_set()), shuffle_rows(points.is_present, 0)
    return NeighborGraph.create_empty().add_nodes(backend, points, hashes, rows)
