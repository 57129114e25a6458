"""When the drift behind an online alarm began, and in which columns."""

import math
from typing import NamedTuple

import numpy as np

from .._backends.dispatch import create_backend
from .._backends.protocol import Backend
from .._change_points.features import compute_feature_series
from .._change_points.scan import compute_location_likelihood, find_median
from .._data.encoding import EncodedTable, TableEncoder
from .._data.options import DEFAULT_RESAMPLE_COUNT
from .._data.tables import ColumnName
from .._resampling.options import TestOptions
from .._types import Array, BoolArray, FloatArray
from .attribution import compute_column_scores
from .partition import partition_batch
from .reference import Reference

# The scan reads this many reference rows, or this many per recent row if that is more.
MIN_SCANNED_ROWS, SCANNED_ROWS_PER_ROW = 1000, 4
# With this likelihood at the oldest retained row, relative to the largest, it may be older still.
MIN_CENSORED_LIKELIHOOD = 0.05
# Low, because the rows were selected for raising an alarm.
COLUMN_ALPHA = 0.02


class Diagnosis(NamedTuple):
    alarm_time: int  # the index of the alarm's row since the reset
    start: int
    start_is_censored: bool
    column_scores: dict[ColumnName, float]  # descending
    drifted_columns: list[ColumnName]


def diagnose_alarm(
    reference: Reference, history: Array, time: int, seed: int, n_threads: int | None
) -> Diagnosis:
    """`history` ends with the alarm's row, after which the detector's time is `time`."""
    rows = history[-time:]
    with create_backend(n_threads, progress=False) as backend:
        likelihood = _compute_start_likelihood(backend, reference, rows, seed)
        is_censored = len(rows) < time and bool(likelihood[0] >= MIN_CENSORED_LIKELIHOOD)
        offset = 0 if is_censored else find_median(likelihood)
        scores, threshold = _score_columns(backend, reference, rows[offset:], seed)
    names, ranking = [*reference.encoder.kinds], np.argsort(-scores, kind="stable").tolist()
    return Diagnosis(
        alarm_time=time - 1,
        start=time - len(rows) + offset,
        start_is_censored=is_censored,
        column_scores={names[index]: math.sqrt(max(scores[index], 0)) for index in ranking},
        drifted_columns=[names[index] for index in ranking if scores[index] > threshold],
    )


def _compute_start_likelihood(
    backend: Backend, reference: Reference, rows: Array, seed: int
) -> FloatArray:
    """Scans reference rows followed by `rows` for one change, at each of the latter."""
    count = min(reference.row_count, max(MIN_SCANNED_ROWS, SCANNED_ROWS_PER_ROW * len(rows)))
    earlier_rows = reference.encoded_array[np.arange(count) * reference.row_count // count]
    row_set = reference.encoder.build_row_set(np.concatenate([earlier_rows, rows]))
    series = compute_feature_series(backend, reference.build_gram(backend, row_set), seed)
    return compute_location_likelihood(series, 0, series.row_count, count, series.row_count - 1)


def _score_columns(
    backend: Backend, reference: Reference, rows: Array, seed: int
) -> tuple[FloatArray, float]:
    """Returns the batch detector's score of each column, and the threshold for naming one."""
    encoder, options = reference.encoder, TestOptions(DEFAULT_RESAMPLE_COUNT, COLUMN_ALPHA, seed)
    batch = EncodedTable(encoder.build_row_set(rows), _recover_missing_mask(encoder, rows))
    partition = partition_batch(len(rows), reference.fit_mask, options)
    columns = compute_column_scores(backend.context, reference, batch, partition, options)
    scores, outliers = columns.distribution_scores, columns.outlier_columns
    scores[outliers] = np.maximum(scores[outliers], columns.outlier_scores)
    threshold = np.quantile(scores.max(axis=0), 1 - COLUMN_ALPHA, method="higher")
    # A score is a squared z-score for independent rows, which autocorrelation inflates.
    times = dict.fromkeys(encoder.kinds, 1.0)
    for name, time in zip(encoder.encoded_column_names, reference.correlation_times, strict=True):
        if name is not None:
            times[name] = max(times[name], min(time, len(rows)))
    return scores[:, 0] / [*times.values()], float(threshold)


def _recover_missing_mask(encoder: TableEncoder, rows: Array) -> BoolArray:
    """Returns the [row, numeric column] mask, which the window does not store."""
    count, (means, deviations, fractions) = encoder.numeric_column_count, encoder.statistics
    indicators = rows[:, count : encoder.encoded_column_count - len(encoder.categories)] != 0
    has_indicator = fractions > 0
    # The other columns share the last indicator. A missing value is stored as its column's mean,
    # and so is every value of a constant column.
    mask: BoolArray = rows[:, :count] == (0 if encoder.standardize else means.astype(rows.dtype))
    mask &= ~has_indicator & indicators[:, has_indicator.sum() :].any(axis=1, keepdims=True)
    mask &= (deviations > 0) | ~mask[:, deviations > 0].any(axis=1, keepdims=True)
    mask[:, has_indicator] = indicators[:, : has_indicator.sum()]
    return mask
