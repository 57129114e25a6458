"""Scalar features of each column, whose means a drift of that column changes.

A numeric column has features of its ranks, and indicators of its tails, its most frequent value,
missing values and outliers. A categorical column has indicators of its categories, and features of
each row's category frequency. All are defined by the pooled rows and by the reference's fit rows,
which no test permutes, so a permutation test of them is exact.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._backends.host import generate_permutation
from .._data.encoding import EncodedTable
from .._resampling.streams import Stream
from .._types import Array, BoolArray, FloatArray, IndexArray
from .reference import Reference

# A feature's relative part of its column's significance level. The location's is 1.
SPREAD_WEIGHT, SKEWNESS_WEIGHT, INDICATOR_WEIGHT, MISSING_WEIGHT = 0.4, 0.1, 0.15, 0.3
TAIL_FRACTION = 0.02
MIN_MODE_COUNT = 3
# The most frequent categories have one cell each, and the others are hashed into as many cells.
DEDICATED_CELL_COUNT = 16
# Bounds on one chunk of columns, so that its temporaries stay in the cache.
MAX_CHUNK_VALUES, MAX_CHUNK_COLUMNS = 1 << 17, 32


class Features(NamedTuple):
    """One entry per feature in each field."""

    bin_totals: FloatArray  # [feature, bin]
    column_indices: IndexArray  # into `TableEncoder.kinds`
    weights: FloatArray
    # A component of a vector or a cell of categories. A column's components are also tested by the
    # sum of their squares, which detects a small change in many.
    is_component: BoolArray
    is_outlier: BoolArray

    def select_features(self, selection: BoolArray | IndexArray) -> Features:
        return Features._make(field[selection] for field in self)


class FeatureExtractor:
    """Sums the features over consecutive bins of the given rows of a batch and its reference."""

    def __init__(
        self,
        reference: Reference,
        batch: EncodedTable,
        row_indices: IndexArray,
        bin_size: int,
        seed: int,
    ) -> None:
        """`row_indices` count the batch's rows first."""
        self._reference, self._batch, self._seed = reference, batch, seed
        self._bin_size, self._row_count = bin_size, len(row_indices)
        row_indices = self._interleave_bins(row_indices)
        is_batch_row = row_indices < batch.rows.row_count
        self._batch_indices = row_indices[is_batch_row]
        self._reference_indices = row_indices[~is_batch_row] - batch.rows.row_count
        # The index of each row among the batch's rows followed by the reference's.
        self._row_order = np.where(
            is_batch_row,
            np.cumsum(is_batch_row) - 1,
            np.cumsum(~is_batch_row) - 1 + len(self._batch_indices),
        )

    def generate_features(self, column_mask: BoolArray | None = None) -> Iterator[Features]:
        """Yields the features of the columns in `column_mask`. No column spans two chunks."""
        profile = self._reference.column_profile
        numeric_indices = np.arange(len(profile.numeric_sources))
        categorical_indices = np.arange(len(profile.categorical_sources))
        if column_mask is not None:
            numeric_indices = numeric_indices[column_mask[profile.numeric_sources]]
            categorical_indices = categorical_indices[column_mask[profile.categorical_sources]]
        step = max(1, min(MAX_CHUNK_COLUMNS, MAX_CHUNK_VALUES // self._row_count))
        pending: list[Features] = []
        for start in range(0, len(numeric_indices), step):
            pending += self._compute_numeric_features(numeric_indices[start : start + step])
            sources = profile.numeric_sources[numeric_indices[start + step - 1 : start + step + 1]]
            if len(sources) < 2 or sources[0] != sources[1]:
                yield _concatenate_features(pending)
                pending = []
        step = max(1, step // 4)  # a categorical column has up to four times as many features
        for start in range(0, len(categorical_indices), step):
            indices = categorical_indices[start : start + step]
            yield _concatenate_features(self._compute_categorical_features(indices))

    def _interleave_bins(self, values: IndexArray) -> IndexArray:
        """Reorders [bin, member] as [member, bin], in which sums over bins are vectorized."""
        return values.reshape(-1, self._bin_size).T.ravel()

    def _gather_columns(self, batch: Array, reference: Array, columns: IndexArray) -> Array:
        """Returns the pooled [column, row] values."""
        span = slice(columns[0], columns[-1] + 1)
        selection = slice(None) if span.stop - span.start == len(columns) else columns - span.start
        parts = batch[self._batch_indices, span], reference[self._reference_indices, span]
        values = np.concatenate(parts, dtype=reference.dtype).take(self._row_order, axis=0)
        return np.ascontiguousarray(values[:, selection].T)

    def _sum_feature(
        self,
        values: Array,
        sources: IndexArray,
        weights: FloatArray | float,
        *,
        is_component: BoolArray | bool = False,
        is_outlier: bool = False,
    ) -> Features:
        """Returns one feature of several columns from its [column, row] `values`."""
        count = len(sources)
        if self._bin_size == 1:
            totals = values.astype(np.float64, copy=False)
        else:
            totals = values.reshape(count, self._bin_size, -1).sum(axis=1, dtype=np.float64)
        fields = (np.full(count, field) for field in (weights, is_component, is_outlier))
        return Features(totals, sources, *fields)

    def _compute_numeric_features(self, indices: IndexArray) -> list[Features]:
        reference, profile = self._reference, self._reference.column_profile
        values = self._gather_columns(self._batch.rows.arrays[0], reference.encoded_array, indices)
        missing_mask = self._gather_columns(
            self._batch.missing_mask, reference.missing_mask, indices
        )
        values[missing_mask] = np.nan
        ranks, mode_mask = _rank_values(values, profile.tolerances[indices])
        low, high = profile.outlier_limits[:, indices, None]
        sources, sizes = profile.numeric_sources[indices], profile.vector_sizes[indices]
        squares, is_component = ranks * ranks, sizes > 1
        features = [
            self._sum_feature(ranks, sources, 1 / sizes, is_component=is_component),
            self._sum_feature(squares, sources, SPREAD_WEIGHT / sizes, is_component=is_component),
            # The third Legendre polynomial, which is uncorrelated with the ranks.
            self._sum_feature((squares - 0.15) * ranks, sources, SKEWNESS_WEIGHT / sizes),
        ]
        for mask, weight, is_outlier in (
            (ranks < TAIL_FRACTION - 0.5, INDICATOR_WEIGHT, False),
            (ranks > 0.5 - TAIL_FRACTION, INDICATOR_WEIGHT, False),
            (mode_mask, INDICATOR_WEIGHT, False),
            (missing_mask, MISSING_WEIGHT, False),
            ((values < low) | (values > high), INDICATOR_WEIGHT, True),
        ):
            if (is_set := mask.any(axis=1)).any():
                weights = weight / sizes[is_set]
                features.append(
                    self._sum_feature(mask[is_set], sources[is_set], weights, is_outlier=is_outlier)
                )
        return features

    def _compute_categorical_features(self, indices: IndexArray) -> list[Features]:
        reference, profile = self._reference, self._reference.column_profile
        columns = reference.rows.numeric_column_count + indices
        all_codes = self._gather_columns(
            self._batch.rows.arrays[0], reference.encoded_array, columns
        )
        # Equally frequent categories are ranked in a random order, which favors neither sample.
        row_priorities = generate_permutation(self._seed, Stream.LANDMARKS_X, self._row_count)
        row_priorities = self._interleave_bins(row_priorities)
        bin_count = self._row_count // self._bin_size
        bin_indices = np.tile(np.arange(bin_count), self._bin_size)
        features = []
        for index, codes in zip(indices, all_codes, strict=True):
            source = profile.categorical_sources[index : index + 1]
            categories, inverse, counts = np.unique(codes, return_inverse=True, return_counts=True)
            priorities = np.full(len(counts), self._row_count)
            np.minimum.at(priorities, inverse, row_priorities)
            ranks = np.argsort(np.lexsort((priorities, -counts)))
            cells = assign_category_cells(ranks)[inverse]
            cell_count = min(len(counts), 2 * DEDICATED_CELL_COUNT)
            totals = np.bincount(cells * bin_count + bin_indices, minlength=cell_count * bin_count)
            features.append(
                Features(
                    totals.reshape(cell_count, bin_count).astype(np.float64),
                    source.repeat(cell_count),
                    np.full(cell_count, 1 / cell_count),
                    is_component=np.full(cell_count, cell_count > 2),
                    is_outlier=np.full(cell_count, False),
                )
            )
            if len(counts) > DEDICATED_CELL_COUNT:
                is_unseen = ~np.isin(categories, profile.fit_categories[index])
                for values in (is_unseen, np.log(counts)):
                    features.append(self._sum_feature(values[None, inverse], source, SPREAD_WEIGHT))
        return features


def assign_category_cells(ranks: IndexArray) -> IndexArray:
    """From frequency ranks: a frequent category has a dedicated cell, and the others share some."""
    shared_cells = DEDICATED_CELL_COUNT + ranks % DEDICATED_CELL_COUNT
    return np.where(ranks < DEDICATED_CELL_COUNT, ranks, shared_cells)


def _concatenate_features(chunks: Sequence[Features]) -> Features:
    """Orders the features by column."""
    features = Features(*map(np.concatenate, zip(*chunks, strict=True)))
    return features.select_features(np.argsort(features.column_indices, kind="stable"))


def _rank_values(values: Array, tolerances: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Returns [column, row] midranks between -1/2 and 1/2, and the mask of each column's mode.

    NaN has rank 0. An isolated cluster of values within its column's tolerance is one value.
    """
    column_count, row_count = values.shape
    missing_mask = np.isnan(values)
    # NumPy's vectorized sort, which is five times as fast, does not apply to NaN.
    order = np.argsort(np.where(missing_mask, np.inf, values), axis=1)
    order += np.arange(0, values.size, row_count)[:, None]
    sorted_values = values.ravel()[order]
    differences = np.diff(sorted_values, axis=1)
    is_start = np.ones(values.shape, dtype=bool)
    is_start[:, 1:] = ~(differences <= tolerances[:, None])
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=values.size)

    ties = np.flatnonzero(lengths > 1)
    first, last = starts[ties], starts[ties] + lengths[ties] - 1
    is_wide = sorted_values.flat[last] - sorted_values.flat[first] > tolerances[first // row_count]
    if is_wide.any():  # dense values, in which only equal ones are tied
        wide_mask = np.zeros(len(starts), dtype=bool)
        wide_mask[ties[is_wide]] = True
        is_start[:, 1:] |= wide_mask.repeat(lengths).reshape(values.shape)[:, 1:] & (
            differences > 0
        )
        starts = np.flatnonzero(is_start)
        lengths = np.diff(starts, append=values.size)

    ranks = np.empty(values.shape)
    ranks.ravel()[order.ravel()] = (starts + lengths / 2).repeat(lengths)
    ranks -= np.arange(0, values.size, row_count)[:, None]
    repeated = np.flatnonzero(lengths >= MIN_MODE_COUNT)
    repeated = repeated[np.argsort(lengths[repeated], kind="stable")][::-1]
    columns, longest = np.unique(starts[repeated] // row_count, return_index=True)
    modes, mode_ranks = repeated[longest], np.full(column_count, -1.0)
    mode_ranks[columns] = starts[modes] % row_count + lengths[modes] / 2
    mode_mask = ranks == mode_ranks[:, None]

    ranks /= np.maximum(row_count - missing_mask.sum(axis=1, keepdims=True), 1)
    ranks -= 0.5
    ranks[missing_mask] = 0
    return ranks, mode_mask
