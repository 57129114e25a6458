"""Embeddings as they come from an evaluation loop: in batches, and at times with shared rows."""

import numpy as np

from .._backends.protocol import Backend
from .._data.arrays import convert_to_matrix
from .._data.dataframes import is_table
from .._data.rows import RowSet
from .._resampling.duplicates import group_equal_rows, hash_rows
from .._types import Data
from ..exceptions import ColumnMismatchError, DataError

# Ties between independent rows are as frequent within the samples as across them.
MIN_SHARED_RATE_RATIO = 4


def join_batches(**samples: Data) -> dict[str, Data]:
    """Concatenates each sample that is a list of batches of rows. The others are unchanged."""
    return {name: _join_sample(data, name) for name, data in samples.items()}


def _join_sample(data: Data, name: str) -> Data:
    if not isinstance(data, list | tuple) or not data:
        return data
    if is_table(data[0]):
        raise DataError(f"{name} is a list of data frames; concatenate them", argument=name)
    shapes = [_get_shape(data[0])]
    if len(shapes[0]) < 2:
        return data
    shapes += map(_get_shape, data[1:])
    if len(set(shapes)) == 1 and (len(shapes[0]) > 2 or shapes[0][1] == 1):
        raise DataError(
            f"{name} is a list of {len(data):,} arrays of shape {shapes[0]}, each of which could "
            f"be a batch or one observation; pass np.concatenate({name}) for batches, or "
            f"np.stack({name}) for observations",
            argument=name,
        )
    batches = [convert_to_matrix(batch, name, allow_categories=True) for batch in data]
    for index, batch in enumerate(batches):
        if batch.shape[1] != batches[0].shape[1]:
            raise ColumnMismatchError(
                f"batch {index} of {name} has {batch.shape[1]} columns, but batch 0 has "
                f"{batches[0].shape[1]}",
                argument=name,
            )
    return np.concatenate(batches)


def _get_shape(data: Data) -> tuple[int, ...]:
    """Converts no tensor, and accepts ragged lists."""
    if isinstance(data, list | tuple):
        return (len(data), *_get_shape(data[0])) if data else (0,)
    return tuple(getattr(data, "shape", ()))


def describe_shared_rows(backend: Backend, rows: RowSet) -> str | None:
    """Returns a note if the two samples have more rows in common than their ties explain."""
    groups = group_equal_rows(hash_rows(backend, rows))
    if groups is None:
        return None
    m, n = map(len, rows.arrays)
    fake_counts = np.add.reduceat(groups.row_indices >= m, groups.starts, dtype=np.float64)
    real_counts = groups.sizes - fake_counts
    within_pairs = (real_counts * (real_counts - 1) + fake_counts * (fake_counts - 1)).sum()
    within_rate = within_pairs / (m * (m - 1) + n * (n - 1))
    if (real_counts * fake_counts).sum() / (m * n) <= MIN_SHARED_RATE_RATIO * within_rate:
        return None
    return (
        f"The samples share rows: {fake_counts[real_counts > 0].sum():,.0f} of the {n:,} in fake "
        "also occur in real. That lowers the score, which assumes independent samples."
    )
