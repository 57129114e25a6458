"""A few bounded features of a tested variable, whose conditional means describe its law."""

import math
from typing import NamedTuple

import numpy as np

from .._backends.protocol import Backend
from .._data.rows import RowSet
from .._gram.nystrom import choose_landmarks
from .._kernels.base import Kernel
from .._kernels.families import Delta, Energy, Gaussian
from .._types import FloatArray
from .algebra import (
    BATCH_ROWS,
    center_variables,
    find_principal_axes,
    map_batches,
    normalize_variance,
)
from .columns import Columns, build_indicators

COSINE_COUNT = 4
LANDMARK_COUNT = 96


class Features(NamedTuple):
    values: FloatArray  # [feature, row], centered, with a total variance of 1; none for a constant
    kernel: Kernel  # the kernel on ranks whose leading eigenfunctions they are


def compute_features(
    backend: Backend, columns: Columns, max_count: int, rng: np.random.Generator
) -> Features:
    """The rows are in random order."""
    kernel: Kernel
    if columns.column_count > 1:
        values, kernel = _compute_nystrom_components(backend, columns, max_count, rng)
    elif len(columns.codes):
        (codes,) = columns.codes
        count = 1 if codes.max() == 1 else min(int(codes.max()) + 1, max_count)
        values, kernel = build_indicators(codes, count), Delta()
    else:
        values, kernel = _compute_cosines(columns.quantiles), Energy()
    return Features(normalize_variance(values), kernel)


def _compute_cosines(quantiles: FloatArray) -> FloatArray:
    return np.vstack([np.cos(math.pi * k * quantiles) / k for k in range(1, COSINE_COUNT + 1)])


def _compute_nystrom_components(
    backend: Backend, columns: Columns, max_count: int, rng: np.random.Generator
) -> tuple[FloatArray, Kernel]:
    # Two rows' ranks then differ by 1 in mean square, as two different categories do.
    array = np.vstack([columns.quantiles * math.sqrt(6), columns.codes]).T.copy()
    rows = RowSet((array,), math.sqrt(6), len(columns.codes))
    landmarks = choose_landmarks(backend, rows, Gaussian(), LANDMARK_COUNT, rng)

    def evaluate_features(rows: slice) -> FloatArray:
        return landmarks.compute_features(backend, array[rows]).T

    sample = center_variables(evaluate_features(slice(BATCH_ROWS)))
    axes = find_principal_axes(sample @ sample.T)[1][:max_count]
    return map_batches(lambda rows: axes @ evaluate_features(rows), len(array)), landmarks.kernel
