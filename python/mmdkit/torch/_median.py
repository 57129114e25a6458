"""The median rule of `_gram/bandwidth.py`, with every count and index kept on the device."""

import math
from typing import Any, cast

import torch
from torch import Tensor

from .._backends.triton.packing import project_rows
from .._backends.triton.resident import ResidentBackend
from .._backends.triton.transfers import load_constant
from .._data.rows import RowSet, get_projection_direction
from .._gram.bandwidth import MAX_MEDIAN_ROWS, compute_distances
from .._kernels.terms import Metric


def compute_median_distance(
    backend: ResidentBackend, rows: Tensor, metric: Metric, weights: Tensor | None
) -> Tensor:
    """Returns the median of the positive distances, or 1. Rows of zero weight do not count."""
    is_used = None if weights is None else weights.to(rows.device) > 0
    if len(rows) > MAX_MEDIAN_ROWS:
        indices = _select_rows(rows, is_used)
        rows, is_used = rows[indices], None if is_used is None else is_used[indices]
    arrays: Any = (rows,)
    distances = cast(Tensor, compute_distances(backend, RowSet(arrays, 1.0), metric))
    if is_used is not None:
        pairs = torch.tril_indices(len(rows), len(rows), -1, device=rows.device)
        distances = distances * is_used[pairs].all(0)
    # The zeros come first, so the two middle positive values are counted from the end.
    count = distances.count_nonzero()
    middle = distances.sort().values[torch.stack([-1 - count // 2, -1 - (count - 1) // 2])]
    median = (middle.sqrt() if metric is Metric.SQUARED_EUCLIDEAN else middle).mean()
    return median + (count == 0)


def _select_rows(rows: Tensor, is_used: Tensor | None) -> Tensor:
    """Returns the indices of `select_median_rows` among the used rows, padded with unused ones."""
    direction = load_constant(get_projection_direction(rows.shape[1]), rows.device)
    projections = project_rows(rows, direction)
    last_rank: Tensor | int = len(rows) - 1
    if is_used is not None:
        projections = projections.where(is_used, math.inf)
        last_rank = is_used.sum().clamp(min=MAX_MEDIAN_ROWS) - 1
    ranks = torch.arange(MAX_MEDIAN_ROWS, device=rows.device) * last_rank // (MAX_MEDIAN_ROWS - 1)
    return projections.argsort()[ranks]
