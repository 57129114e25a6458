"""MMD² between weighted means of independent clusters of rows, and its sampling variation.

A cluster is a group, a pair or a row, and may have rows in both samples. The error of the
difference between the two mean embeddings is a sum of one residual per cluster.
"""

from typing import NamedTuple

import numpy as np

from .._backends.host import generate_permutation
from .._backends.protocol import Backend
from .._data.identifiers import combine_codes, renumber_codes
from .._data.study_designs import StudyDesign
from .._resampling.multiplier_null import compute_effective_size, sample_multiplier_null
from .._resampling.options import TestOptions
from .._resampling.partitions import TARGET_BIN_COUNT
from .._resampling.streams import Stream
from .._resampling.units import BinnedRows, collect_by_code
from .._types import BoolArray, FloatArray, IndexArray
from .bin_tables import TableNulls, TableSource, compute_form_variances


class Clusters(NamedTuple):
    """Each array has one entry per pooled row."""

    codes: IndexArray
    is_first: BoolArray
    weights: FloatArray  # they sum to 1 in each sample

    @classmethod
    def from_design(cls, design: StudyDesign) -> Clusters:
        """Without weights, each group has the same weight in a sample, whatever its size."""
        is_first, weights = design.is_first, design.weights
        codes = np.arange(len(is_first)) if design.groups is None else design.groups
        if weights is None:
            cells = 2 * codes + is_first
            weights = 1 / np.bincount(cells)[cells]
        return cls(codes, is_first, normalize_weights(weights, int(is_first.sum())))

    def compute_effective_sizes(self) -> tuple[float, float]:
        x_size, y_size = (
            compute_effective_size(np.bincount(self.codes[mask], self.weights[mask]))
            for mask in (self.is_first, ~self.is_first)
        )
        return x_size, y_size

    def assign_batches(self, seed: int) -> IndexArray:
        """Returns each row's batch. Those in x alone come first, then in y alone, then in both."""
        in_x, in_y = (np.bincount(self.codes, mask) > 0 for mask in (self.is_first, ~self.is_first))
        kinds, batches = in_x + 2 * in_y, np.zeros(len(in_x), dtype=np.int64)
        order = generate_permutation(seed, Stream.SHUFFLE_X, len(kinds))
        for kind in (1, 2, 3):
            members = order[kinds[order] == kind]
            batch_count = len(members) if len(members) < 2 * TARGET_BIN_COUNT else TARGET_BIN_COUNT
            offset = 2 * TARGET_BIN_COUNT * kind
            batches[members] = offset + np.arange(len(members)) % max(batch_count, 1)
        return renumber_codes(batches)[self.codes]


class Residuals(NamedTuple):
    """The residuals of batches of clusters. Each array has one entry per kernel on axis 0."""

    estimates: FloatArray  # the squared norm of the difference, less those of the residuals
    products: FloatArray  # [kernel, batch, batch] inner products, with a zero diagonal
    influences: FloatArray  # [kernel, batch] first-order effects on the estimate
    squared_norms: FloatArray  # of the difference
    raw_variances: FloatArray  # as in `TableNulls`

    @property
    def null_variances(self) -> FloatArray:
        return compute_form_variances(self.products, np.ones(self.products.shape[1]))


def normalize_weights(weights: FloatArray, m: int) -> FloatArray:
    """Scales the first `m` weights to a sum of 1, and likewise the others."""
    scaled = [sample_weights / sample_weights.max() for sample_weights in np.split(weights, [m])]
    return np.concatenate([sample_weights / sample_weights.sum() for sample_weights in scaled])


def compute_residuals(
    backend: Backend, source: TableSource, clusters: Clusters, seed: int
) -> Residuals:
    row_batches = clusters.assign_batches(seed)
    row_bins = combine_codes((~clusters.is_first).astype(np.int64), row_batches)
    rows = BinnedRows.from_codes(row_bins, clusters.weights)
    table = source.compute_table(backend, rows, with_diagonal=True)
    raw_variances = compute_form_variances(table, 1 / np.diff(rows.edges))
    masses, batches = (
        np.bincount(row_bins, clusters.weights),
        collect_by_code(row_bins, row_batches),
    )
    x_count = int(row_bins[clusters.is_first].max()) + 1
    samples = slice(x_count), slice(x_count, None)
    is_second = (np.arange(len(masses)) >= x_count).astype(np.int64)
    # A residual around the estimated mean lacks a fraction of its variance, which this restores.
    shrinkage = 1 - 2 * masses + np.bincount(is_second, masses**2)[is_second]
    factors = (1 - 2 * is_second) / np.sqrt(np.maximum(shrinkage, 1e-12))

    def center_in_place(values: FloatArray) -> None:
        """Replaces [bin, column] sums by signed residuals."""
        for bins in samples:
            values[bins] -= masses[bins, None] * values[bins].sum(axis=0)
        values *= factors[:, None]

    def sum_by_batch(values: FloatArray) -> FloatArray:
        """Adds the [kernel, bin, column] values of a batch that has a bin in each sample."""
        if batches.max() + 1 == len(batches):
            return values
        sums = np.zeros((len(values), batches.max() + 1, values.shape[2]))
        for bins in samples:
            sums[:, batches[bins]] += values[:, bins]
        return sums

    differences = table[:, :x_count].sum(axis=1) - table[:, x_count:].sum(axis=1)
    squared_norms = differences[:, :x_count].sum(axis=1) - differences[:, x_count:].sum(axis=1)
    for kernel_table in table:
        center_in_place(kernel_table)
        center_in_place(kernel_table.T)
    products = sum_by_batch(sum_by_batch(table).swapaxes(1, 2)).swapaxes(1, 2)
    diagonal = np.einsum("kbb->kb", products)
    estimates = squared_norms - diagonal.sum(axis=1)
    # A cluster's inner product with itself is excluded from its influence too.
    differences -= (diagonal / np.bincount(batches))[:, batches] * np.sign(factors)
    center_in_place(differences.T)
    diagonal[:] = 0
    influences = 2 * sum_by_batch(differences[:, :, None])[:, :, 0]
    return Residuals(
        estimates, np.ascontiguousarray(products), influences, squared_norms, raw_variances
    )


def compute_multiplier_nulls(
    backend: Backend, source: TableSource, clusters: Clusters, options: TestOptions
) -> TableNulls:
    residuals = compute_residuals(backend, source, clusters, options.seed)
    draws = sample_multiplier_null(backend, residuals.products, options)
    return TableNulls(
        residuals.estimates,
        np.column_stack([residuals.estimates, draws]),
        residuals.null_variances,
        residuals.raw_variances,
        residuals.products.shape[1],
    )
