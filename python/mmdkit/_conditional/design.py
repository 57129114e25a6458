"""The regressors that depend on the conditioning variables alone."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtri

from .._types import FloatArray, IndexArray
from .algebra import center_variables, map_batches
from .columns import Columns, build_indicators

MAX_KNOT_COUNT, MAX_UNIVARIATE_KNOT_COUNT = 16, 64
# Splines get fewer knots where the additive basis would exceed either limit.
MAX_BASIS_SIZE, MAX_BASIS_FRACTION = 512, 0.25
MAX_INDICATOR_COUNT, MIN_CATEGORY_ROWS = 32, 8
MAX_SCORE = 4.0
CLIP_QUANTILE, CLIP_RANGES = 0.01, 1.0


class Design(NamedTuple):
    """Matrices are indexed [variable, row]."""

    # The numeric columns' normal scores, then the indicators of frequent categories.
    coordinates: FloatArray
    quantiles: FloatArray
    values: FloatArray  # the numeric columns, standardized, since many effects are linear in them
    knots: FloatArray
    # Equal for rows that agree in every column in which either has a category without indicator.
    cell_indices: IndexArray

    @property
    def basis_size(self) -> int:
        return len(self.coordinates) + len(self.values) * (1 + len(self.knots))

    @property
    def row_count(self) -> int:
        return len(self.cell_indices)

    def list_basis_blocks(self, rows: slice) -> list[FloatArray]:
        """Returns the additive basis: coordinates, values, and a spline in each normal score."""
        coordinates = self.coordinates[:, rows]
        splines = evaluate_splines(coordinates[: len(self.values)], self.knots)
        return [coordinates, self.values[:, rows], splines.reshape(-1, coordinates.shape[1])]

    def apply_coefficients(self, coefficients: FloatArray) -> FloatArray:
        """Returns the [output, row] sums of the basis with [output, regressor] `coefficients`."""
        parts = np.hsplit(coefficients, np.cumsum([len(self.coordinates), len(self.values)]))

        def multiply_batch(rows: slice) -> FloatArray:
            blocks = self.list_basis_blocks(rows)  # stacking them would double the time
            sums: FloatArray = np.sum([a @ b for a, b in zip(parts, blocks, strict=True)], axis=0)
            return sums

        return map_batches(multiply_batch, self.row_count)


def evaluate_splines(points: FloatArray, knots: FloatArray) -> FloatArray:
    """Returns [knot, ...] multiquadrics, which are smooth, and linear far from the knots."""
    splines: FloatArray = np.subtract.outer(knots, points)
    splines *= splines
    splines += (knots[1] - knots[0]) ** 2 if len(knots) > 1 else 1.0
    return np.sqrt(splines, out=splines)


def generate_knots(count: int) -> FloatArray:
    """Returns equally spaced knots for a variable that is about standard normal."""
    limit = min(math.log(max(count, 1)), 3.0)
    return np.linspace(-limit, limit, count)


def build_design(given: Columns) -> Design:
    row_count, numeric_count = given.row_count, len(given.values)
    blocks = [np.clip(ndtri(given.quantiles), -MAX_SCORE, MAX_SCORE)]
    cell_indices = np.zeros(row_count, np.int64)
    for codes in given.codes:
        counts = np.bincount(codes)
        count = min(int(np.count_nonzero(counts >= MIN_CATEGORY_ROWS)), MAX_INDICATOR_COUNT)
        if count == 2:  # two categories are at distance 2, with one indicator or with two
            blocks.append(2 * build_indicators(codes, 1))
        elif count > 2:
            blocks.append(math.sqrt(2) * build_indicators(codes, count))
        if count < len(counts):
            keys = cell_indices * len(counts) + np.maximum(codes, count - 1)
            cell_indices = np.unique(keys, return_inverse=True)[1]
    coordinates = center_variables(np.vstack(blocks))
    if not len(coordinates):
        coordinates = np.zeros((1, row_count))

    max_size = min(MAX_BASIS_SIZE, MAX_BASIS_FRACTION * row_count)
    spline_size = (max_size - len(coordinates)) / max(numeric_count, 1) - 1
    knot_count = min(math.cbrt(row_count), MAX_KNOT_COUNT)
    if len(coordinates) == 1:  # the spline is then the whole regression
        knot_count = min(math.sqrt(row_count), MAX_UNIVARIATE_KNOT_COUNT)
    knots = generate_knots(max(int(min(knot_count, spline_size)), 0))
    return Design(
        coordinates, given.quantiles, _standardize_values(given.values), knots, cell_indices
    )


def _standardize_values(values: FloatArray) -> FloatArray:
    """Clips outliers, which would otherwise leave the other rows nearly constant."""
    low, high = np.quantile(values, [CLIP_QUANTILE, 1 - CLIP_QUANTILE], axis=1, keepdims=True)
    ranges = np.where(high > low, high - low, np.inf)
    return center_variables(np.clip((values - low) / ranges, -CLIP_RANGES, 1 + CLIP_RANGES) * 4)
