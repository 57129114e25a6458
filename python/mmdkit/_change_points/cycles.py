"""Detection of a short cycle, such as the week in daily rows.

A cycle inflates the narrow contrasts, which hides the correlation of the wide ones. It cancels in
sums of whole cycles, so those become the units of the search.
"""

import math

import numpy as np
lazy from scipy.special import chdtri

from .._backends.protocol import Backend
from .._data.rows import RowSet
from .._types import IndexArray

MAX_PERIOD, MIN_CYCLE_COUNT = 31, 12
WINDOW_ROW_COUNT = 1024
PERIOD_PVALUE = 1e-4  # for each period, over all columns; a false cycle costs power
CLIPPED_FRACTION = 0.01  # of the differences, so that changes and outliers do not hide a cycle
MIN_VARIANCE = 1e-6  # of the scaled differences; less is the rounding of a linear trend
MIN_SCORE_FRACTION = 0.8  # for the shortest period, since its multiples fit as well


def find_period(backend: Backend, rows: RowSet, input_indices: IndexArray, min_size: int) -> int:
    """Returns the period in rows, or 1. A cycle of 2 * `min_size` rows is a sequence of changes.

    Each column's differences of adjacent rows are compared by phase, since correlation barely
    affects them. The phases come from `input_indices`, so dropped rows do not shift them.
    """
    offsets = input_indices[:WINDOW_ROW_COUNT] - input_indices[0]
    offsets = offsets[offsets < WINDOW_ROW_COUNT]
    max_period = min(MAX_PERIOD, 2 * min_size - 1, len(offsets) // MIN_CYCLE_COUNT)
    if max_period < 2:
        return 1
    window = backend.gather_rows(rows.select_rows(np.arange(len(offsets))))
    differences = np.diff(window.astype(np.float64), axis=0)
    count, column_count = differences.shape
    limits = np.sort(np.abs(differences), axis=0)[-1 - math.ceil(CLIPPED_FRACTION * count)]
    steps = np.zeros((offsets[-1] + max_period, column_count))
    steps[offsets[1:]] = differences.clip(-limits, limits) / np.where(limits > 0, limits, 1)
    steps[offsets[1:]] -= steps.sum(axis=0) / count

    periods = np.arange(2, max_period + 1)[:, None]
    explained = np.empty((len(periods), column_count))
    for index, period in enumerate(range(2, max_period + 1)):
        cycles = steps[: len(steps) // period * period].reshape(-1, period * column_count)
        sums = cycles.sum(axis=0).reshape(period, column_count)
        explained[index] = np.einsum("pc,pc->c", sums, sums) * period / count
    variances = np.einsum("ic,ic->c", steps, steps) / count
    # On white noise, the differences have `period` times their variance, in `period - 1` directions
    # whose unequal weights leave two thirds of the degrees of freedom.
    degrees = (periods - 1) * 2 / 3
    thresholds = periods * chdtri(degrees, PERIOD_PVALUE / column_count) / degrees
    scores = (explained / np.maximum(variances, MIN_VARIANCE) - thresholds).max(axis=1)
    if scores.max() <= 0:
        return 1
    return int(periods[np.argmax(scores >= MIN_SCORE_FRACTION * scores.max()), 0])
