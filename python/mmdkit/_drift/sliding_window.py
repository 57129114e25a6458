"""The sliding window of the online detector, and the incremental kernel sums over it."""

import math
from typing import NamedTuple

import numpy as np

from .._backends.blocks import Block, BlockShape, build_upper_block
from .._backends.operator import KERNEL, GramOperator
from .._backends.protocol import Backend, PackedReference
from .._data.options import check_count
from .._resampling.coefficients import compute_unbiased_mmd2
from .._types import Array, FloatArray, IndexArray
from .reference import Reference

MAX_WINDOW_SIZE = 5000
# Rows retained even by a shorter window, which is too short to estimate autocorrelation.
MIN_HISTORY_ROWS = 200
MAX_CANCELLATION_RATIO = 30


def check_window_size(window: object) -> int:
    return check_count("window", window, 2, MAX_WINDOW_SIZE)


class SlidingWindow(NamedTuple):
    """The latest rows of a stream. It is immutable, so an error or Ctrl-C leaves it consistent.

    No term is subtracted from a stored sum, so rounding errors do not accumulate over a stream.
    """

    history: Array  # the latest rows; those in the window come last
    later_sums: FloatArray  # each window row's kernel sum over the later rows
    reference_sums: FloatArray  # each window row's kernel sum over the reference
    time: int  # rows appended since the last reset

    @classmethod
    def create_empty(cls, history: Array) -> SlidingWindow:
        return cls(history, np.zeros(0), np.zeros(0), 0)

    def append_row(
        self, reference: Reference, packed_reference: PackedReference, window_size: int, row: Array
    ) -> tuple[SlidingWindow, float]:
        """Returns the window after `row`, and its MMD², which is not finite if a sum overflows."""
        history, later_sums, reference_sums, time = self
        row_count = window_size if time >= window_size else time + 1
        history = np.concatenate((history[1 - max(window_size, MIN_HISTORY_ROWS) :], row))
        later_sums, reference_sums, within_sum, cross_sum = packed_reference.extend_sums(
            history[-row_count:], later_sums, reference_sums
        )
        if time:
            statistic = compute_unbiased_mmd2(
                within_sum, reference.pair_sum, cross_sum, row_count, len(reference.diagonal)
            )
        else:
            statistic = cross_sum - cross_sum  # 0 for the first row, or NaN after an overflow
        return SlidingWindow(history, later_sums, reference_sums, time + 1), statistic

    def append_rows(
        self, backend: Backend, reference: Reference, window_size: int, new_rows: Array
    ) -> tuple[SlidingWindow, FloatArray]:
        """Returns the window after `new_rows`, and its MMD² after each of them."""
        history, old_count = np.concatenate([self.history, new_rows]), len(self.later_sums)
        rows = reference.encoder.build_row_set(history[len(self.history) - old_count :])
        row_count = rows.row_count
        gram = reference.build_gram(backend, reference.pool_rows(rows))
        cross_block = Block(row_count, gram.row_count, old_count, row_count, row_output=None)
        cross_sums = backend.compute_sums([gram], [cross_block], row_sums=[KERNEL])
        reference_sums = cross_sums.row_sums[0, 0, :row_count]
        reference_sums[:old_count] = self.reference_sums

        # The last group is padded with copies of the last row.
        padded_count = -(-row_count // window_size) * window_size
        groups = np.minimum(np.arange(padded_count), row_count - 1).reshape(-1, window_size)
        prefix_sums, within_sums = compute_window_sums(
            backend, gram, groups, np.arange(len(groups)) - 1
        )
        within_sums[0] = prefix_sums[0]
        if not np.isfinite(reference.kernel.range).all():
            _recompute_cancelled_sums(backend, reference, gram, groups, within_sums)
        cross_totals = reference_sums[groups].cumsum(axis=1)
        cross_totals[1:, :-1] += reference_sums[groups[:-1, :0:-1]].cumsum(axis=1)[:, ::-1]
        statistics = compute_unbiased_mmd2(
            within_sums.ravel()[:row_count],
            reference.pair_sum,
            cross_totals.ravel()[:row_count],
            np.arange(1.0, row_count + 1).clip(2, window_size),
            reference.row_count,
        )
        statistics[0] = 0

        window_indices = np.arange(row_count)[-window_size:]
        later_sums, _ = _compute_directed_sums(backend, gram, window_indices[None])
        window = SlidingWindow(
            history[-max(window_size, MIN_HISTORY_ROWS) :].copy(),
            later_sums[0],
            reference_sums[window_indices],
            self.time + len(new_rows),
        )
        return window, statistics[old_count:]


def compute_window_sums(
    backend: Backend, gram: GramOperator, groups: IndexArray, previous_groups: IndexArray
) -> tuple[FloatArray, FloatArray]:
    """Returns the kernel sums over the pairs in the window that ends at each [group, offset].

    Each row of `groups` lists one window length of row indices. The first result counts only the
    group's rows up to the offset, as after a reset. In the second, the window is full and starts in
    the group that `previous_groups` names.
    """
    later_sums, earlier_sums = _compute_directed_sums(backend, gram, groups)
    # With two groups interleaved, the previous group's rows that share a window with an entering
    # row follow it, and the current group's rows that shared one with a leaving row precede it.
    interleaved = np.stack([groups[previous_groups], groups], axis=2).reshape(len(groups), -1)
    interleaved_later, interleaved_earlier = _compute_directed_sums(backend, gram, interleaved)
    entering_sums = earlier_sums + (interleaved_later[:, 1::2] - later_sums)
    leaving_sums = later_sums[previous_groups] + (
        interleaved_earlier[:, ::2] - earlier_sums[previous_groups]
    )
    prefix_sums = earlier_sums.cumsum(axis=1)
    increments = (entering_sums - leaving_sums).cumsum(axis=1)
    return prefix_sums, prefix_sums[previous_groups, -1:] + increments


def _compute_directed_sums(
    backend: Backend, gram: GramOperator, groups: IndexArray
) -> tuple[FloatArray, FloatArray]:
    """Returns each row's kernel sum over the later rows of its group, and over the earlier ones."""
    group_size = groups.shape[1]
    blocks = [
        Block(start, start + group_size, start, start + group_size, BlockShape.UPPER, 0, 1)
        for start in range(0, groups.size, group_size)
    ]
    sums = backend.compute_sums([gram.select_rows(groups.ravel())], blocks, row_sums=[KERNEL])
    later_sums, earlier_sums = sums.row_sums[0].reshape(2, *groups.shape)
    return later_sums, earlier_sums


def _recompute_cancelled_sums(
    backend: Backend,
    reference: Reference,
    gram: GramOperator,
    groups: IndexArray,
    within_sums: FloatArray,
) -> None:
    """Recomputes the `within_sums` whose cancellation ratio exceeds `MAX_CANCELLATION_RATIO`.

    Under an unbounded kernel, the sums that follow an outlier are differences of far larger ones.
    """
    window_size, magnitudes = groups.shape[1], np.abs(within_sums)
    max_magnitudes = magnitudes.max(axis=1)
    max_magnitudes[1:] = np.maximum(max_magnitudes[1:], max_magnitudes[:-1])
    typical_sum = window_size**2 * math.sqrt(reference.sum_of_squares / 2) / reference.row_count
    is_cancelled = max_magnitudes[:, None] > MAX_CANCELLATION_RATIO * (magnitudes + typical_sum)
    is_cancelled[0] = False
    stops = (groups[is_cancelled] + 1).tolist()
    if blocks := [build_upper_block(stop - window_size, stop) for stop in stops]:
        within_sums[is_cancelled] = backend.compute_sums([gram], blocks, totals=[KERNEL]).totals[0]
