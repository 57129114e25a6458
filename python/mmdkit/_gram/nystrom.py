"""Nyström features: coordinates in the span of the kernel at a few landmark rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends import host
from .._backends.blocks import Block
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.lazy_arrays import compute_values, is_dask_array, read_rows
from .._data.rows import RowSet
from .._data.scaling import MAX_COMPRESSED_VALUE
from .._kernels.base import Kernel
from .._kernels.families import Linear
from .._types import Array, FloatArray, IndexArray
from ..exceptions import KernelError
from .bandwidth import MAX_MEDIAN_ROWS, resolve_bandwidths
from .construction import build_gram_operator, shift_origin
from .matrices import evaluate_square_matrix

# Directions with less than this fraction of the landmarks' variance are rounding error.
RIDGE = 1e-9
MAX_LEADING_ROWS, MAX_LEADING_VALUES = 1 << 16, 1 << 22


class Landmarks(NamedTuple):
    """The feature map that a few rows define."""

    rows: RowSet  # one array, already transformed
    kernel: Kernel
    centered_matrix: FloatArray

    @property
    def rank(self) -> int:
        return self.rows.row_count

    def estimate_work(self, backend: Backend, row_count: int) -> float:
        """Estimates the kernel evaluations between the landmarks and `row_count` rows."""
        gram = build_gram_operator(backend, self.rows, self.kernel, allow_shift=False)
        return backend.costs.estimate_sums([gram], row_count * self.rank, sum_count=1)

    def compute_features(self, backend: Backend, segment: Array) -> FloatArray:
        """Returns the [row, feature] values of a few rows, relative to the landmarks' mean."""
        gram = self._build_operator(backend, segment, None).to_float64()
        block = Block(0, self.rank, 0, gram.row_count)
        values = backend.evaluate_block(gram, block).reshape(-1, self.rank)
        return self.whiten_values(values[self.rank :] - values[: self.rank].mean(axis=0))

    def evaluate_kernel(self, backend: Backend, segment: Array) -> FloatArray:
        """Returns the [row, landmark] kernel values of a few rows."""
        gram = self._build_operator(backend, segment, None).to_float64()
        block = Block(0, self.rank, self.rank, gram.row_count)
        return backend.evaluate_block(gram, block).reshape(-1, self.rank)

    def compute_kernel_sums(
        self, backend: Backend, segment: Array, order: IndexArray | None, edges: IndexArray
    ) -> FloatArray:
        """Returns [bin, landmark] kernel sums over the bins of the reordered `segment`."""
        gram = self._build_operator(backend, segment, order)
        block = Block(0, self.rank, self.rank, gram.row_count)
        _, tables = backend.compute_bin_sums(
            gram, block, np.arange(self.rank + 1), edges + self.rank
        )
        table: FloatArray = tables[0]
        return table

    def whiten_values(self, kernel_values: FloatArray) -> FloatArray:
        """Maps kernel values to features. The map is linear, so it applies to their sums too."""
        centered_values = kernel_values - kernel_values.mean(axis=1, keepdims=True)
        features = host.whiten_rows(self.centered_matrix, centered_values)
        if features is None:
            raise KernelError(
                f"{self.kernel!r} is not positive definite on this data, which Nyström features "
                'require; use a built-in kernel or, in a test, method="permutation"'
            )
        return features

    def build_leading_operator(self, backend: Backend, rows: RowSet) -> GramOperator:
        """Returns the kernel on the first rows of each array, read into memory."""
        count = max(1, min(MAX_LEADING_ROWS, MAX_LEADING_VALUES // rows.column_count))
        segments: Sequence[Array] = [array[:count] for array in rows.arrays]
        if has_dask_arrays(rows):
            segments = compute_values(segments, backend.context)
        arrays = tuple(_apply_pending_transform(self.rows, segment) for segment in segments)
        leading_rows = self.rows._replace(arrays=arrays)
        return build_gram_operator(backend, leading_rows, self.kernel, power=2, allow_shift=False)

    def _build_operator(
        self, backend: Backend, segment: Array, order: IndexArray | None
    ) -> GramOperator:
        """Returns the operator on the landmarks followed by the reordered `segment`."""
        if order is not None:
            order = np.concatenate([np.arange(self.rank), order + self.rank])
        arrays = (*self.rows.arrays, _apply_pending_transform(self.rows, segment))
        rows = self.rows._replace(arrays=arrays, row_indices=order)
        return build_gram_operator(backend, rows, self.kernel, power=2, allow_shift=False)


def choose_landmarks(
    backend: Backend, rows: RowSet, kernel: Kernel, rank: int, rng: np.random.Generator
) -> Landmarks:
    """Samples uniformly from all rows, regardless of their sample, which keeps the level exact.

    An unset bandwidth comes from the same random sample, so the data is not read again.
    """
    count = min(rows.row_count, max(rank, MAX_MEDIAN_ROWS))
    indices = rng.choice(rows.row_count, count, replace=False)
    sample = _apply_pending_transform(rows, read_rows(rows.arrays, indices, backend.context))
    if sample.dtype.char in "ef" and any(array.dtype.char not in "ef" for array in rows.arrays):
        sample = sample.astype(np.float64)  # float32 arithmetic requires all samples to have it
    sample_rows = rows._replace(arrays=(sample,))
    if rows.pending_transform is not None and rows.is_scaled:
        sample_rows = sample_rows._replace(max_abs_value=MAX_COMPRESSED_VALUE)
    kernel = resolve_bandwidths(backend, kernel, sample_rows)
    if isinstance(kernel, Linear):
        sample_rows = shift_origin(backend, sample_rows)
    landmark_rows = sample_rows._replace(arrays=(sample[:rank],))

    # Differences of landmarks span an inner product space, even for the energy kernel.
    gram = build_gram_operator(backend, landmark_rows, kernel, power=2, allow_shift=False)
    matrix = evaluate_square_matrix(backend, gram.to_float64())
    rounding = 1e-14 * len(matrix) * np.abs(matrix).max()
    matrix -= matrix.mean(axis=0)
    matrix -= matrix.mean(axis=1, keepdims=True)
    matrix.flat[:: len(matrix) + 1] += (RIDGE * abs(matrix.trace()) + rounding) or 1.0
    return Landmarks(landmark_rows, kernel, matrix)


def _apply_pending_transform(rows: RowSet, segment: Array) -> Array:
    segment = np.asarray(segment)
    return segment if rows.pending_transform is None else rows.pending_transform(segment)


def has_dask_arrays(*row_sets: RowSet) -> bool:
    return any(is_dask_array(array) for rows in row_sets for array in rows.arrays)
