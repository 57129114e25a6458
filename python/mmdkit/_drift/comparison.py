"""The comparison of one batch with a reference."""

import math
import zlib

import numpy as np

from .._backends.protocol import Backend
from .._data.encoding import EncodedTable
from .._data.rows import RowSet
from .._gram.precision import get_kernel_rounding
from .._resampling.binned_null import compute_centered_null
from .._resampling.duplicates import Duplicates, hash_rows
from .._resampling.options import TestOptions
from .._resampling.partitions import BinPartition
from .._resampling.pvalues import NullSamples, compute_tie_tolerance
from .._results import Interval
from .._two_sample.variance import (
    Moments,
    WithinSampleSums,
    assemble_moments,
    compute_normal_interval,
    compute_two_sample_sums,
)
from .._types import BlockSize, FloatArray
from .column_profile import count_outliers
from .contamination import NeighborComparison, NeighborEvidence, ReferenceNeighbors
from .partition import POOL_FACTOR, partition_batch
from .reference import MIN_ROW_COUNT, Reference

# k outliers in the batch have the p-value (1 + pool factor)^-k, so two or three need a larger pool.
# Its cost is quadratic, so only batches up to a size get it.
OUTLIER_POOL_FACTOR, FEW_OUTLIER_COUNTS, MAX_OUTLIER_POOL_BATCH_SIZE = 16, (2, 3), 1000
NORMAL_95_PERCENT_WIDTH = 3.92


class BatchComparison:
    """The kernel sums between a batch and a reference, and what follows from them."""

    def __init__(
        self,
        backend: Backend,
        reference: Reference,
        batch: EncodedTable,
        neighbors: ReferenceNeighbors | None = None,
    ) -> None:
        self._backend, self._reference, self._batch = backend, reference, batch
        m, n = batch.rows.row_count, reference.row_count
        self.pooled_rows = reference.pool_rows(batch.rows)
        self._gram = reference.build_gram(backend, self.pooled_rows)._replace(is_averaged=True)
        reference_sums = WithinSampleSums(reference.row_sums, reference.sum_of_squares)
        (self._sums,) = compute_two_sample_sums(backend, self._gram, m, n, y_sums=reference_sums)
        batch_diagonal = backend.evaluate_diagonal(self._gram.select_rows(np.arange(m)))
        diagonal = np.append(batch_diagonal, reference.diagonal)
        self._moments = assemble_moments(self._sums.squares, self._sums.row_sums, diagonal, m)
        within_sums, cross_sums = self._sums.row_sums[:, :m]
        self.row_scores: FloatArray = within_sums / (m - 1) - cross_sums / n
        self._neighbors = (
            None if neighbors is None else NeighborComparison(backend, neighbors, batch)
        )

    def partition_rows(self, options: TestOptions, duplicates: Duplicates | None) -> BinPartition:
        """Every choice here depends on the pooled rows only, so the test stays exact."""
        batch_rows, profile = self._batch.rows, self._reference.column_profile
        m, is_fixed = batch_rows.row_count, self._reference.fit_mask
        counts = profile.outlier_counts + count_outliers(
            batch_rows.arrays[0], profile.outlier_limits
        )
        needs_large_pool = (
            m <= MAX_OUTLIER_POOL_BATCH_SIZE and np.isin(counts, FEW_OUTLIER_COUNTS).any()
        )
        keep_mask = None
        if duplicates is not None:
            # A row that stands for a copy among the fit rows has had a part in the scales.
            keep_mask, hashes = duplicates.keep_mask, hash_rows(self._backend, self._reference.rows)
            is_twin = np.isin(hashes, hashes[is_fixed & ~keep_mask[m:]])
            if np.count_nonzero(keep_mask[m:] & ~is_fixed & ~is_twin) >= MIN_ROW_COUNT:
                is_fixed = is_fixed | is_twin
        pool_factor = OUTLIER_POOL_FACTOR if needs_large_pool else POOL_FACTOR
        return partition_batch(m, is_fixed, options, keep_mask=keep_mask, pool_factor=pool_factor)

    def compute_null(self, partition: BinPartition, options: TestOptions) -> NullSamples:
        """Returns MMD² under each assignment. Rows outside `partition` only center the kernel."""
        backend, sums = self._backend, self._sums
        raw_squares = 2 * float(sums.squares.sum())
        centered_gram = self._reference.build_centered_gram(
            backend,
            self.pooled_rows,
            partition.get_row_indices(),
            sums.row_sums.sum(axis=0),
            raw_squares,
        )
        values = compute_centered_null(backend, centered_gram, partition, options)
        tolerance = compute_tie_tolerance(
            values,
            standard_deviation=float(values.std()),
            raw_standard_deviation=math.sqrt(2 * raw_squares) / (partition.m * partition.n),
            term_count=partition.m,
            kernel_rounding=get_kernel_rounding(self._gram, centered_gram),
        )
        is_exhaustive = partition.create_assignments(options).is_exhaustive
        return NullSamples(self._moments.estimate, values, tolerance, is_exhaustive)

    def compare_neighbors(
        self,
        partition: BinPartition,
        options: TestOptions,
        duplicates: Duplicates | None,
        block_size: BlockSize,
    ) -> NeighborEvidence | None:
        """Returns None if the neighbor statistics are off."""
        if self._neighbors is None:
            return None
        keep_mask = None if duplicates is None else duplicates.keep_mask
        return self._neighbors.collect_evidence(
            partition, options, keep_mask, allows_dependence=block_size not in (None, 1)
        )

    def estimate_effect(self, confidence: float, dependent_null: FloatArray | None) -> Interval:
        """`dependent_null` has the null draws if the rows are not independent."""
        moments = self._moments
        estimate = moments.estimate
        if dependent_null is not None:
            moments = _correct_for_dependence(moments, dependent_null)
        low, high = compute_normal_interval(moments, confidence)
        return Interval(
            estimate=estimate,
            low=low,
            high=max(high, estimate),
            confidence=confidence,
            method="normal",
            kernel=self._reference.kernel,
            standard_error=math.sqrt(moments.variance),
            scaled=self._reference.encoder.standardize,
        )


def _correct_for_dependence(moments: Moments, null_statistics: FloatArray) -> Moments:
    """Matches `moments`, which assume independent rows, to a null that does not.

    Dependence divides the effective sample size by the factor that widens the null, and biases the
    estimate by the null's center. Quantiles measure both, because the null may have no variance.
    """
    if not moments.null_variance > 0:
        return moments
    low, median, high = np.quantile(null_statistics, [0.025, 0.5, 0.975]).tolist()
    inflation = max(1.0, (high - low) / NORMAL_95_PERCENT_WIDTH / math.sqrt(moments.null_variance))
    null_variance = moments.null_variance * inflation**2
    return moments._replace(
        estimate=moments.estimate - max(0.0, median),
        variance=null_variance + (moments.variance - moments.null_variance) * inflation,
        null_variance=null_variance,
        variance_slope=moments.variance_slope * inflation,
        smaller_size=max(MIN_ROW_COUNT, round(moments.smaller_size / inflation)),
    )


def derive_batch_seed(batch: RowSet, seed: int) -> int:
    """Gives each batch its own permutations, with no counter to synchronize between processes.

    It hashes the pattern of increases and category changes between adjacent rows, which does not
    depend on units or on the names of categories.
    """
    array, numeric_count = batch.arrays[0], batch.numeric_column_count
    increases = array[1:, :numeric_count] > array[:-1, :numeric_count]
    changes = array[1:, numeric_count:] != array[:-1, numeric_count:]
    return seed ^ zlib.crc32((increases.sum(axis=1) + changes.sum(axis=1)).astype("<i8").tobytes())
