"""Kernel sums between weighted bins of rows, from the kernel itself or from Nyström features."""

from typing import NamedTuple

import numpy as np

from .._backends import host
from .._backends.blocks import Block, BlockShape, build_upper_block
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.rows import RowSet
from .._gram.construction import build_gram_operator
from .._gram.nystrom import Landmarks
from .._gram.precision import check_precision, get_kernel_rounding
from .._resampling.pvalues import NullSamples, compute_tie_tolerance
from .._resampling.units import BinnedRows
from .._types import FloatArray, IndexArray


class TableSource(NamedTuple):
    """The kernels of a design's statistic."""

    gram: GramOperator
    landmarks: Landmarks | None = None  # if set, their features replace the one kernel of `gram`
    # The row of `gram` for each row of the design, if frequency weights repeat the rows.
    original_indices: IndexArray | None = None

    def compute_table(
        self, backend: Backend, bins: BinnedRows, *, with_diagonal: bool = False
    ) -> FloatArray:
        """Returns the symmetric [kernel, bin, bin] sums of w[i] w[j] k(i, j).

        The sums within a bin are unspecified unless `with_diagonal`, and then include i = j.
        """
        bins = self._merge_repeated_rows(bins)
        if self.landmarks is not None:
            kernel_sums = sum_landmark_kernels(backend, self.gram.rows, self.landmarks, bins)
            features = np.ascontiguousarray(self.landmarks.whiten_values(kernel_sums).T)
            return host.multiply_transposed(backend.context, features, features)[None]
        gram, count = self.gram.select_rows(bins.row_indices), len(bins.row_indices)
        table = sum_weighted_bins(backend, gram, build_upper_block(0, count), bins.edges, bins)
        table = table + table.swapaxes(1, 2)
        if with_diagonal:
            values = backend.evaluate_block(gram, Block(0, count, 0, count, BlockShape.DIAGONAL))
            values = values if bins.weights is None else values * bins.weights**2
            np.einsum("kbb->kb", table)[:] += np.add.reduceat(values, bins.edges[:-1], axis=1)
        return table

    def _merge_repeated_rows(self, bins: BinnedRows) -> BinnedRows:
        """Replaces the copies of a row within a bin by one weighted row."""
        if self.original_indices is None:
            return bins
        row_count, bin_count = self.gram.row_count, len(bins.edges) - 1
        offsets = np.arange(bin_count + 1) * row_count
        keys = np.repeat(offsets[:-1], np.diff(bins.edges))
        keys, codes = np.unique(keys + self.original_indices[bins.row_indices], return_inverse=True)
        weights = np.bincount(codes, bins.weights).astype(np.float64)
        return BinnedRows(keys % row_count, np.searchsorted(keys, offsets), weights)


def sum_weighted_bins(
    backend: Backend, gram: GramOperator, block: Block, row_edges: IndexArray, bins: BinnedRows
) -> FloatArray:
    """`Backend.compute_bin_sums` for weights of any magnitude. The columns' bins are `bins`."""
    if bins.weights is None:
        return backend.compute_bin_sums(gram, block, row_edges, bins.edges)[1]
    largest = bins.weights.max()
    _, table = backend.compute_bin_sums(
        gram, block, row_edges, bins.edges, weights=bins.weights / largest
    )
    table *= largest**2
    return table


def sum_landmark_kernels(
    backend: Backend, rows: RowSet, landmarks: Landmarks, bins: BinnedRows
) -> FloatArray:
    """Returns the [bin, landmark] sums of w[i] k(i, landmark)."""
    rank, weights = landmarks.rank, bins.weights
    joint_rows = landmarks.rows._replace(
        arrays=(*landmarks.rows.arrays, *rows.arrays),
        row_indices=np.concatenate([np.arange(rank), bins.row_indices + rank]),
    )
    gram = build_gram_operator(backend, joint_rows, landmarks.kernel, power=2, allow_shift=False)
    shifted_bins = bins._replace(
        edges=bins.edges + rank,
        weights=None if weights is None else np.concatenate([np.ones(rank), weights]),
    )
    block = Block(0, rank, rank, gram.row_count)
    sums: FloatArray = sum_weighted_bins(backend, gram, block, np.arange(rank + 1), shifted_bins)[0]
    return sums


class TableNulls(NamedTuple):
    """The null distributions of quadratic forms. Each array has one entry per kernel."""

    statistics: FloatArray
    values: FloatArray  # [kernel, draw], with the observed one first
    variances: FloatArray  # of the draws, approximately, and the same for every assignment
    raw_variances: FloatArray  # of the draws' errors, per unit of the entries' relative error
    term_count: int
    is_exhaustive: bool = False

    def collect_samples(self, gram: GramOperator) -> list[NullSamples]:
        """Triggers the float64 retry if the float32 entries of `gram` do not resolve the draws."""
        check_precision(gram, self.variances, self.raw_variances)
        deviations, rounding = (
            np.sqrt([self.variances, self.raw_variances]),
            get_kernel_rounding(gram),
        )
        return [
            NullSamples(
                statistic,
                values,
                compute_tie_tolerance(values, deviation, raw_deviation, self.term_count, rounding),
                self.is_exhaustive,
            )
            for statistic, values, deviation, raw_deviation in zip(
                self.statistics, self.values, *deviations, strict=True
            )
        ]


def compute_form_variances(table: FloatArray, variances: FloatArray) -> FloatArray:
    """Returns each kernel's variance of w'Tw for independent w[a] of these variances.

    That is exact if the table T has a zero diagonal.
    """
    row_squares = np.einsum("kab,kab,b->ka", table, table, variances)
    form_variances: FloatArray = 2 * np.einsum("ka,a->k", row_squares, variances)
    return form_variances
