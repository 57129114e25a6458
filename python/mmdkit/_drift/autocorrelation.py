"""The autocorrelation of each column.

A correlation time is the number of consecutive rows that carry the information of one. A kernel
hardly sees one autocorrelated column among many, but that column's own statistic does.
"""

import math

import numpy as np

from .._backends.host import generate_permutation
from .._data.rows import RowSet
from .._resampling.streams import Stream
from .._types import Array, FloatArray, IndexArray

# Limits on the leading rows that are examined, and on the values that are processed at once.
MIN_ROWS, MAX_ROWS, MAX_VALUES, CHUNK_VALUES = 200, 20_000, 1 << 22, 1 << 16
# A lag-1 autocorrelation counts if its squared z-score exceeds this plus twice the logarithm of the
# number of columns, so that about 1% of independent samples have one.
LAG_ONE_SQUARED_Z_THRESHOLD = 7.5
# The z-score for the sum over the first max_lag lags, whose null distribution is skewed.
LAG_SUM_Z_THRESHOLD, MAX_LAGS, MIN_ROWS_PER_LAG = 5.5, (3, 10, 30, 100), 60
# And for the mean lag-1 autocorrelation of all the other columns.
POOLED_Z_THRESHOLD, MAX_POOLED_CORRELATION = 3.0, 0.3
# Minimum count of non-modal values. Below it, one adjacent pair gives a spurious autocorrelation.
MIN_NONMODAL_COUNT = 8
# A column is autocorrelated if its steps are below those of independent rows by this many
# standard errors, or by this fraction.
STEP_Z_THRESHOLD, MAX_STEP_DEFICIT = 2.5, 0.3
BASELINE_ROWS = 2000
# A column is stuck if a run of one value fills this fraction of a batch, and is this many times as
# long as any run in the reference.
MIN_STUCK_FRACTION, MIN_STUCK_RUN_RATIO = 0.1, 5
# A lag-1 autocorrelation of 1/3, at which false alarms are several times as frequent as alpha.
STRONG_CORRELATION_TIME = 2.0


def estimate_correlation_times(rows: RowSet) -> FloatArray:
    """Returns each column's correlation time, which is 1 where there is no evidence of any."""
    array, column_count = _get_examined_rows(rows), rows.column_count
    length, numeric_count = len(array), rows.numeric_column_count
    times, pooled_products, pooled_count = np.ones(column_count), np.zeros(length - 1), 0
    min_correlation = math.sqrt((LAG_ONE_SQUARED_Z_THRESHOLD + 2 * math.log(column_count)) / length)
    step = max(1, CHUNK_VALUES // length)
    for start in range(0, column_count, step):
        series, columns = _extract_series(array[:, start : start + step], numeric_count - start)
        series -= series.mean(axis=1, keepdims=True)
        squares = np.einsum("ij,ij->i", series, series)
        lag_one = np.einsum("ij,ij->i", series[:, 1:], series[:, :-1])
        is_correlated = lag_one > min_correlation * squares
        cumulative = np.cumsum(series, axis=1)
        # Interleaved sources, and a weak low-frequency signal, appear only beyond the first lag.
        for max_lag in (lag for lag in MAX_LAGS if lag * MIN_ROWS_PER_LAG <= length):
            following = cumulative[:, max_lag:] - cumulative[:, :-max_lag]
            lag_sum = np.einsum("ij,ij->i", following, series[:, :-max_lag])
            # The 2 allows for a chance pair of nearby rare values.
            limits = LAG_SUM_Z_THRESHOLD * math.sqrt(max_lag / length) * squares + 2
            is_correlated |= lag_sum > limits
        others = np.flatnonzero(~is_correlated & (squares > 0))
        others = others[np.unique(columns[others], return_index=True)[1]]
        standardized = series[others] / np.sqrt(squares[others, None])
        pooled_products += np.einsum("ij,ij->j", standardized[:, 1:], standardized[:, :-1])
        pooled_count += len(others)
        if is_correlated.any():
            power = np.abs(np.fft.rfft(series[is_correlated], 2 * length)) ** 2
            correlations = np.fft.irfft(power)[:, 1:length] / squares[is_correlated, None]
            series_times = [*map(_compute_time, correlations)]
            np.maximum.at(times, start + columns[is_correlated], series_times)
    # Autocorrelation that is too weak to detect in one column accumulates over many.
    if pooled_count > 1:
        pooled = min(float(pooled_products.sum()) / pooled_count, MAX_POOLED_CORRELATION)
        # Columns that are correlated with each other give less evidence than their count.
        variance = max(pooled_count / length, length * float(pooled_products.var()))
        if pooled > POOLED_Z_THRESHOLD * math.sqrt(variance) / pooled_count:
            np.maximum(times, (1 + pooled) / (1 - pooled), out=times)
    return times


def _compute_time(correlations: FloatArray) -> float:
    """From the correlations at lags 1, 2, ...; (1 + phi) / (1 - phi) for an AR(1) series.

    It is the integrated autocorrelation time, or more if the correlations extend much further than
    those of an AR(1) series with that time.
    """
    lags, cumulative = np.arange(1, len(correlations) + 1), np.cumsum(correlations)
    following = cumulative[np.minimum(2 * lags + 7, len(lags) - 1)] - cumulative
    noise = np.sqrt((lags + 8) / len(lags)) * np.maximum(1 + 2 * cumulative, 1)
    window = slice(2 * int((following < noise).argmax()) + 4)
    initial_positive = correlations[: (correlations <= 0).argmax()]
    integrated_time = 1 + 2 * float(max(correlations[window].sum(), initial_positive.sum()))
    mean_lag = 2 * float(lags[window] @ correlations[window]) / integrated_time
    decay_time = mean_lag + math.hypot(mean_lag, 1)  # the noisier estimate
    return decay_time if decay_time > 2 * integrated_time else integrated_time


def _get_examined_rows(rows: RowSet) -> Array:
    (array,) = rows.arrays
    return array[: min(MAX_ROWS, max(MIN_ROWS, MAX_VALUES // rows.column_count))]


def _extract_series(array: Array, numeric_count: int) -> tuple[FloatArray, IndexArray]:
    """Returns [series, row] values between -1 and 1, and the column of each series.

    A numeric column gives its values and, to reveal clustered variance, their absolute deviations.
    """
    data, length = array.T.astype(np.float64, order="C"), len(array)
    numeric, categorical = np.split(np.arange(len(data)), [max(numeric_count, 0)])

    # Winsorized: one outlier would mask autocorrelation, and two adjacent ones would mimic it.
    values, tail = data[: len(numeric)], length // 20
    low, median, high = np.sort(values)[:, [tail, length // 2, -1 - tail]].T[:, :, None]
    winsorized = (values.clip(low, high) - median) / np.where(high > low, high - low, 1.0)
    if (high == low).any():  # winsorizing would erase a column that is rarely set
        is_rare = (values != median) & (high == low)
        winsorized += is_rare & (is_rare.sum(axis=1, keepdims=True) >= MIN_NONMODAL_COUNT)
    series = [winsorized, np.abs(winsorized)]
    if len(categorical):
        row_scores = generate_permutation(0, Stream.SHUFFLE_X, length) / length
        for codes in data[categorical]:
            # A category has the random score of its first row, which is independent of its code.
            _, first_rows, inverse, counts = np.unique(codes, True, True, True)
            varies = length - counts.max() >= MIN_NONMODAL_COUNT
            series.append(row_scores[None, first_rows[inverse]] * varies)
    return np.vstack(series), np.concatenate([numeric, numeric, categorical])


def estimate_batch_times(rows: RowSet, reference_rows: RowSet) -> tuple[FloatArray, IndexArray]:
    """Returns the correlation times of new rows, and the columns in which a drift begins.

    A step or a trend correlates rows too, but leaves adjacent rows as far apart as independent rows
    of the reference are, in at least a quarter of the batch. Such a column has time 1.
    """
    times = estimate_correlation_times(rows)
    if not len(columns := np.flatnonzero(times >= STRONG_CORRELATION_TIME)):
        return times, columns
    limits = np.where(columns < rows.numeric_column_count, np.inf, 1)  # categories differ by 1
    (reference,) = reference_rows.arrays
    sample = reference[
        np.ix_(generate_permutation(0, Stream.SHUFFLE_Y, len(reference))[:BASELINE_ROWS], columns)
    ]
    baseline = np.minimum(np.abs(np.diff(sample, axis=0)), limits).mean(axis=0)
    steps = np.minimum(np.abs(np.diff(_get_examined_rows(rows)[:, columns], axis=0)), limits)
    quarters = [quarter for quarter in np.array_split(steps, 4) if len(quarter)]
    largest_steps = np.max([quarter.mean(axis=0) for quarter in quarters], axis=0)
    deficit = min(STEP_Z_THRESHOLD / math.sqrt(len(quarters[0])), MAX_STEP_DEFICIT)
    changed_columns = columns[largest_steps >= (1 - deficit) * baseline]
    times[changed_columns] = 1
    return times, changed_columns


def find_stuck_columns(batch: Array, reference: Array, columns: IndexArray) -> IndexArray:
    """Returns those of `columns` in which the batch has a far longer run than the reference."""
    batch_runs = _compute_longest_runs(batch[:, columns])
    is_long = batch_runs >= MIN_STUCK_FRACTION * len(batch)
    ratio = MIN_STUCK_RUN_RATIO * max(1, len(batch) / len(reference))
    columns = columns[is_long]
    return columns[batch_runs[is_long] >= ratio * _compute_longest_runs(reference[:, columns])]


def _compute_longest_runs(values: Array) -> IndexArray:
    """Returns each column's largest number of consecutive equal values."""
    indices = np.arange(1, len(values))[:, None]
    run_starts = np.maximum.accumulate(indices * (values[1:] != values[:-1]), axis=0)
    lengths: IndexArray = (indices - run_starts).max(axis=0) + 1
    return lengths
