"""Transforms of columns through their pooled ranks, which no unit, skew or outlier affects."""

import math
from collections.abc import Callable

import numpy as np
lazy from scipy.special import ndtri

from .._types import Array, FloatArray
from .rows import RowSet
from .scaling import CATEGORY_DISTANCE_IN_DEVIATIONS


def gather_column(rows: RowSet, index: int) -> Array:
    return np.concatenate([array[:, index] for array in rows.arrays])


def map_midranks(values: Array, function: Callable[[FloatArray], FloatArray]) -> FloatArray:
    """Returns `function` of each value's midrank in (0, 1), evaluated once per distinct value."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    mapped: FloatArray = function((counts.cumsum() - counts / 2) / len(values))[inverse]
    return mapped


def convert_to_normal_scores(rows: RowSet) -> RowSet:
    """Gives each numeric column a normal distribution, in the units of a `ColumnScaler`."""
    values, count = np.concatenate(rows.arrays, dtype=np.float64), rows.numeric_column_count
    for index in range(count):
        values[:, index] = map_midranks(gather_column(rows, index), ndtri)
    if rows.categorical_column_count:
        values[:, :count] /= CATEGORY_DISTANCE_IN_DEVIATIONS
    for components in rows.schema.list_vector_slices() if rows.schema else ():
        values[:, components] /= math.sqrt(components.stop - components.start)
    arrays = np.split(values, np.cumsum([len(array) for array in rows.arrays[:-1]], dtype=int))
    max_abs_value = float(-ndtri(0.5 / len(values)))
    return rows._replace(arrays=tuple(arrays), max_abs_value=max(max_abs_value, 1.0))
