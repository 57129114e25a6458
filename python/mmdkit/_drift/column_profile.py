"""What the column statistics need to know of a reference, computed once."""

from typing import NamedTuple

import numpy as np

from .._data.encoding import TableEncoder
from .._types import Array, BoolArray, FloatArray, IndexArray

# An outlier lies beyond the range of the fit rows by this many interquartile ranges, and by half
# of that range.
OUTLIER_MARGIN = 5


class ColumnProfile(NamedTuple):
    """A source is the index in `TableEncoder.kinds` of the column that an encoded one came from."""

    encoded_sources: IndexArray  # -1 for the shared missing indicator
    numeric_sources: IndexArray
    vector_sizes: IndexArray  # the number of numeric columns with the same source
    tolerances: FloatArray
    outlier_limits: FloatArray  # [low or high, numeric column]
    outlier_counts: IndexArray  # in the reference
    categorical_sources: IndexArray
    fit_categories: list[Array]  # the codes that occur in the fit rows

    @classmethod
    def from_rows(
        cls, encoder: TableEncoder, array: Array, missing_mask: BoolArray, fit_mask: BoolArray
    ) -> ColumnProfile:
        indices = {None: -1} | {name: index for index, name in enumerate(encoder.kinds)}
        encoded_sources = np.array([indices[name] for name in encoder.encoded_column_names])
        numeric_count = encoder.numeric_column_count
        first_code_index = array.shape[1] - len(encoder.categories)
        sources = encoded_sources[:numeric_count]
        fit_rows = array[fit_mask]
        limits = _compute_outlier_limits(fit_rows[:, :numeric_count], missing_mask[fit_mask])
        return cls(
            encoded_sources=encoded_sources,
            numeric_sources=sources,
            vector_sizes=np.bincount(sources)[sources],
            tolerances=np.array([*map(encoder.compute_tolerance, range(numeric_count))]),
            outlier_limits=limits,
            outlier_counts=count_outliers(array, limits),
            categorical_sources=encoded_sources[first_code_index:],
            fit_categories=[*map(np.unique, fit_rows[:, first_code_index:].T)],
        )


def count_outliers(encoded_rows: Array, limits: FloatArray) -> IndexArray:
    """Returns each numeric column's number of values beyond `limits`."""
    values = encoded_rows[:, : limits.shape[1]]
    counts: IndexArray = ((values < limits[0]) | (values > limits[1])).sum(axis=0)
    return counts


def _compute_outlier_limits(values: Array, missing_mask: BoolArray) -> FloatArray:
    """A constant column has none: a rare flag is often constant in the fit rows."""
    sorted_values = np.sort(np.where(missing_mask, np.nan, values), axis=0).astype(np.float64)
    last_ranks = (~missing_mask).sum(axis=0) - 1
    ranks = (np.array([[0], [0.25], [0.75], [1]]) * last_ranks).astype(np.int64)
    low, lower_quartile, upper_quartile, high = np.take_along_axis(sorted_values, ranks, axis=0)
    margins = np.maximum(OUTLIER_MARGIN * (upper_quartile - lower_quartile), (high - low) / 2)
    return np.where(margins > 0, [low - margins, high + margins], [[-np.inf], [np.inf]])
