"""Each column's score under the group assignments of the batch test, and its effect size."""

import math
from typing import NamedTuple

import numpy as np

from .._backends.host import sum_members
from .._data.encoding import EncodedTable
from .._execution.context import ExecutionContext
from .._resampling.options import TestOptions
from .._resampling.partitions import BinPartition
from .._types import Array, BitArray, FloatArray, IndexArray
from .column_features import FeatureExtractor, Features
from .reference import Reference

SCORE_TOLERANCE = 1e-8
# A value that fills less than this fraction of the reference is not one of its usual values.
MAX_RARE_FRACTION = 0.05


class ColumnScores(NamedTuple):
    """[column, assignment] scores, the observed assignment first. Each is about -2 log p."""

    distribution_scores: FloatArray  # -inf for a column that no assignment changes
    outlier_columns: IndexArray  # the columns that have outliers
    outlier_scores: FloatArray  # of an excess of outliers in the batch


def compute_column_scores(
    context: ExecutionContext,
    reference: Reference,
    batch: EncodedTable,
    partition: BinPartition,
    options: TestOptions,
) -> ColumnScores:
    assignments = partition.create_assignments(options)
    bits = np.concatenate(list(assignments.generate_batches(context)))
    row_indices = partition.get_row_indices()[: partition.permuted_bin_count * partition.bin_size]
    batch_sign = 1 if row_indices[0] < batch.rows.row_count else -1
    scores = np.full((len(reference.encoder.kinds), assignments.count), -np.inf)
    outlier_scores: dict[int, FloatArray] = {}
    extractor = FeatureExtractor(reference, batch, row_indices, partition.bin_size, options.seed)
    for features in extractor.generate_features():
        features = features.select_features(np.ptp(features.bin_totals, axis=1) > SCORE_TOLERANCE)
        if not len(features.weights):
            continue
        totals, squares = _standardize_totals(
            context, bits, assignments.fraction, features.bin_totals
        )
        for index in np.flatnonzero(features.is_outlier):
            column = int(features.column_indices[index])
            excess = squares[index] * (batch_sign * totals[index] > 0)
            outlier_scores[column] = np.maximum(excess, outlier_scores.get(column, 0))
        _reduce_features(features, squares, scores)
    return ColumnScores(
        scores,
        np.array([*outlier_scores], dtype=np.int64),
        np.array([*outlier_scores.values()]).reshape(-1, assignments.count),
    )


def _standardize_totals(
    context: ExecutionContext, bits: BitArray, fraction: float, bin_totals: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Returns the first group's centered [feature, assignment] totals, and their squared z-scores.

    The variance has the skewness term of Bernstein's inequality, without which a feature of a few
    rows would often have the largest score by chance.
    """
    centered = bin_totals - bin_totals.mean(axis=1, keepdims=True)
    squares = centered * centered
    sums_of_squares = squares.sum(axis=1)
    skewness_terms = np.abs((1 - 2 * fraction) * np.einsum("fb,fb->f", squares, centered))
    totals = sum_members(context, bits, np.ascontiguousarray(centered.T))
    totals = np.ascontiguousarray(totals.T)
    variances = np.abs(totals)
    variances *= (skewness_terms / (3 * sums_of_squares))[:, None]
    variances += (fraction * (1 - fraction) * sums_of_squares)[:, None]
    return totals, np.divide(totals * totals, variances, out=variances)


def _reduce_features(features: Features, squares: FloatArray, scores: FloatArray) -> None:
    """Writes each column's largest weighted score to `scores`."""
    columns, starts = np.unique(features.column_indices, return_index=True)
    weighted = squares + 2 * np.log(features.weights)[:, None]
    for column, start, stop in zip(columns, starts, [*starts[1:], None], strict=True):
        weighted[start:stop].max(axis=0, out=scores[column])
    for column in np.unique(features.column_indices[features.is_component]):
        components = squares[features.is_component & (features.column_indices == column)]
        # Wilson and Hilferty: the cube root of a sum of squares is nearly normal.
        roots, count = np.cbrt(components.sum(axis=0)), len(components)
        deviation = max(float(roots.std()), math.sqrt(2 / (9 * count)) * math.cbrt(count))
        sum_scores = (np.maximum(roots - roots.mean(), 0) / deviation) ** 2
        np.maximum(scores[column], sum_scores, out=scores[column])


def compute_anomalous_fraction(reference: Reference, batch: EncodedTable, column: int) -> float:
    """Returns the fraction of a batch's column that became missing, stuck, unseen or out of range.

    The fraction that the reference itself has is subtracted.
    """
    profile, arrays = reference.column_profile, (batch.rows.arrays[0], reference.encoded_array)
    fractions = []
    for index in np.flatnonzero(profile.numeric_sources == column):
        missing_masks = batch.missing_mask[:, index], reference.missing_mask[:, index]
        new, old = (array[~mask, index] for array, mask in zip(arrays, missing_masks, strict=True))
        fraction = float(abs(missing_masks[0].mean() - missing_masks[1].mean()))
        if len(new) and len(old):
            tolerance = profile.tolerances[index]
            is_outside = (new < old.min() - tolerance) | (new > old.max() + tolerance)
            excess = max(is_outside.mean(), _compute_stuck_fraction(new, old, tolerance))
            fraction = max(fraction, excess * len(new) / batch.rows.row_count)
        fractions.append(fraction)
    for index in np.flatnonzero(profile.categorical_sources == column):
        new, old = (array[:, reference.rows.numeric_column_count + index] for array in arrays)
        categories, counts = np.unique(old, return_counts=True)
        # Good and Turing: unseen categories are as frequent as those that were seen once.
        unseen = np.isin(new, categories, invert=True).mean() - (counts == 1).sum() / len(old)
        missing = abs((new < 0).mean() - (old < 0).mean())
        fractions.append(max(unseen, missing, _compute_stuck_fraction(new, old, 0)))
    return float(np.mean(fractions))


def _compute_stuck_fraction(new: Array, old: Array, tolerance: float) -> float:
    """Returns the excess of the mode of `new`, if it is rare in `old` or is the only value."""
    values, counts = np.unique(new, return_counts=True)
    old_fraction = float((np.abs(old - values[counts.argmax()]) <= tolerance).mean())
    is_stuck = old_fraction < MAX_RARE_FRACTION or len(values) == 1
    return int(counts.max()) / len(new) - old_fraction if is_stuck else 0.0
