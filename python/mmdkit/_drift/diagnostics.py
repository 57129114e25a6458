"""Notes on a result: what its statistic is, and causes of an alarm other than drift."""

from collections.abc import Sequence

import numpy as np

from .._data.rows import RowSet
from .._messages import Message, Option, format_names
from .._types import Array
from .autocorrelation import MIN_ROWS, STRONG_CORRELATION_TIME, estimate_batch_times
from .reference import Reference

MIN_INCREASE_COUNT = 10


def describe_subsample(reference: Reference) -> Message:
    return Message(
        t"The statistics compare the batch with a subsample of {reference.subsample.row_count:,} "
        t"of the reference's {reference.row_count:,} rows, which keeps the level. To use every "
        t"row, in quadratic time, fit with {Option('subsample_size', reference.row_count)}."
    )


def describe_batch_autocorrelation(
    reference: Reference, batch: RowSet, block_size: int | None
) -> Message | None:
    """Returns a note if either sample is more autocorrelated than `block_size` allows for."""
    if block_size is None or block_size == 1:
        remedy = Message(t"If the rows are in time order, pass {Option('block_size', 'auto')}.")
    else:
        remedy = Message(t"{Option('block_size', block_size)} is too short for that.")
    return _describe_autocorrelation(reference, batch, block_size, remedy)


def list_stream_notes(
    reference: Reference, block_size: int | None, encoded_rows: Array
) -> tuple[Message, ...]:
    """Returns a note if autocorrelation could explain an alarm among `encoded_rows`."""
    rows = reference.encoder.build_row_set(encoded_rows)
    remedy = Message(t"Pass a longer reference in time order, with {Option('block_size', 'auto')}.")
    note = _describe_autocorrelation(reference, rows, block_size, remedy)
    return (note,) if note else ()


def _describe_autocorrelation(
    reference: Reference, rows: RowSet, block_size: int | None, remedy: Message
) -> Message | None:
    """Returns a note if a correlation time is strong, and at least half of any `block_size`."""
    times = np.maximum(reference.correlation_times, estimate_batch_times(rows, reference.rows)[0])
    ranking = np.argsort(-times)
    ranking = ranking[times[ranking] >= max(STRONG_CORRELATION_TIME, (block_size or 0) / 2)]
    all_names = reference.encoder.encoded_column_names
    names = [*dict.fromkeys(name for i in ranking if (name := all_names[i]) is not None)]
    if not names:
        return None
    return Message(
        t"The rows are strongly autocorrelated in {format_names(names)} (correlation time about "
        t"{times.max():,.0f} rows), which raises the false alarm rate. {remedy}"
    )


def describe_monotonic_columns(
    reference: Reference,
    batch: RowSet,
    drifted_indices: Sequence[int],
    running_indices: Sequence[int],
) -> Message | None:
    """Returns a note if a drifted column increases through the reference and on into the batch.

    `running_indices` are the numeric columns that increase with every period of the reference.
    """
    sources = reference.column_profile.numeric_sources
    indices = np.flatnonzero(np.isin(sources, drifted_indices))
    values = reference.encoded_array[-MIN_ROWS:, indices], batch.arrays[0][:MIN_ROWS, indices]
    steps = np.diff(np.concatenate(values), axis=0)
    is_increasing = (steps >= 0).all(axis=0) & ((steps > 0).sum(axis=0) >= MIN_INCREASE_COUNT)
    for position in np.flatnonzero(np.isin(indices, running_indices)):
        index = indices[position]
        max_value = reference.encoded_array[:, index].max()
        is_increasing[position] |= batch.arrays[0][:, index].max() > max_value
    all_names = [*reference.encoder.kinds]
    if not (names := [all_names[source] for source in np.unique(sources[indices[is_increasing]])]):
        return None
    return Message(
        f"The values of {format_names(names)} only increase, from the reference into the batch. "
        "Omit row numbers and running timestamps, which differ in every batch."
    )
