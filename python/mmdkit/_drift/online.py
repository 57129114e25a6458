"""`OnlineDriftDetector`: monitors a stream through a sliding window, in constant memory."""

import functools
import math
from typing import Any

import numpy as np

from .._backends.protocol import Backend
from .._data.dataframes import is_table
from .._data.encoding import validate_table
from .._data.options import resolve_seed
from .._kernels.specification import KernelLike, resolve_kernel
from .._messages import Option
from .._resampling.options import check_block_size
from .._types import Array, BlockSize, Data, FloatArray, Rng
from ..exceptions import DataError, SampleSizeError
from .archive import Document
from .base import Detector
from .calibration import (
    MIN_WINDOWS_IN_REFERENCE,
    calibrate_thresholds,
    check_run_time,
    choose_block_size,
    choose_run_count,
)
from .diagnostics import list_stream_notes
from .online_diagnosis import diagnose_alarm
from .online_result import OnlineResult
from .reference import fit_reference
from .serialization import OnlineState, deserialize_online_state, serialize_online_state
from .sliding_window import MAX_WINDOW_SIZE, MIN_HISTORY_ROWS, SlidingWindow, check_window_size
from .thresholds import TieBreaker, generate_uniform

# Limits of the row-by-row path. Block sums are faster for more rows, and choose their precision
# from the values.
MAX_SEQUENTIAL_ROWS, MAX_SEQUENTIAL_VALUE = 32, 2**24
SEGMENT_SIZE = 1 << 16  # rows per block update, which bounds its temporary memory


class OnlineDriftDetector(Detector):
    """Raises an alarm when the latest `window` rows of a stream differ from a reference.

    The statistic is the unbiased MMD² between the reference and the window. The thresholds come
    from streams without drift, simulated from the reference. Update a detector from one thread at
    a time.

    Parameters
    ----------
    reference : array_like or data frame
        At least four windows of rows; twenty are better. It is copied. In a data frame, a missing
        or infinite value is a value of its own.
    window : int
        The number of latest rows to compare, from 2 to 5,000. A short window detects a large change
        sooner, and a long one detects smaller changes.
    ert : float
        The expected run time: the mean number of rows from a reset to a false alarm, from 3 to
        1,000,000.
    kernel : str, Kernel or callable, default "gaussian"
        Applied to the scaled rows. An unset bandwidth is the median distance in the reference.
    scale : bool, default True
        Whether to divide each numeric column by its standard deviation in the reference.
    block_size : "auto", int or None, default "auto"
        Streams are simulated from blocks of this many consecutive rows. "auto" chooses it from the
        reference's autocorrelation. 1 or None declares the rows independent.
    n_simulations : int, optional
        The number of simulated runs, from 100 to 1,000,000. The default is 2,000, or down to 200
        where the runs are long.
    rng : int, numpy.random.Generator or numpy.random.SeedSequence, optional
        The seed of the simulation.
    n_threads : int, optional
        The number of threads. The default is all available CPUs.
    progress : bool, optional
        Whether to show a progress bar. By default, a long call shows one in a terminal or notebook.

    Attributes
    ----------
    window, ert, n_threads, progress
        The validated arguments.
    block_size : int or None
        The block size, with "auto" resolved.
    kernel : Kernel
        The kernel with its bandwidth filled in.
    seed : int
        Pass it as `rng` to reproduce the thresholds.
    time : int
        The number of rows since the last reset.

    Raises
    ------
    OptionError
        If an option is invalid, the simulation would exceed its budget, or `window` is so short
        that no sequence of the reference's values would raise an alarm.
    DataError
        If `reference` has fewer than four windows or blocks of rows, or is an array with a missing
        or infinite value.
    KernelError
        If the kernel does not support the data.

    Examples
    --------
    >>> import numpy as np, mmdkit as mk
    >>> rows = np.random.default_rng(0).normal(size=(1050, 3))
    >>> detector = mk.OnlineDriftDetector(rows[:1000], window=20, ert=1000, rng=0)
    >>> detector.update(rows[1000:1025]).first_alarm is None
    True
    >>> bool(detector.update(rows[1025:] + 2).drift[-1])
    True
    """

    _SAVED_NAME = "OnlineDriftDetector"

    def __init__(
        self,
        reference: Data,
        *,
        window: int,
        ert: float,
        kernel: KernelLike = "gaussian",
        scale: bool = True,
        block_size: BlockSize = "auto",
        n_simulations: int | None = None,
        rng: Rng = None,
        n_threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.window, self.ert = check_window_size(window), check_run_time(ert)
        run_count = choose_run_count(self.window, self.ert, n_simulations)
        block_size = check_block_size(block_size)
        self.seed, self.n_threads, self.progress = resolve_seed(rng), n_threads, progress
        kernel = resolve_kernel(kernel)
        with self._create_backend() as backend:
            table = validate_table(reference, "reference")
            _check_reference_size(len(table), "window", self.window)
            if isinstance(block_size, int):
                _check_reference_size(len(table), "block_size", block_size)
            self._reference = fit_reference(
                backend,
                table,
                kernel,
                scale=scale,
                allow_missing=is_table(reference),
                block_size=block_size,
            )
            if isinstance(block_size, str):
                block_size = choose_block_size(self._reference, self.window)
            self.block_size: int | None = block_size
            thresholds, tie_breaker = calibrate_thresholds(
                backend,
                self._reference,
                self.window,
                self.ert,
                run_count,
                block_size or 1,
                self.seed,
            )
            self._prepare_updates(backend, thresholds, tie_breaker)
        self._reset_time = 0  # the number of rows before the last reset
        self._sliding_window = SlidingWindow.create_empty(self._reference.encoded_array[:0])

    def _prepare_updates(
        self, backend: Backend, thresholds: FloatArray, tie_breaker: TieBreaker
    ) -> None:
        # Indexed by the number of rows in the window, minus one.
        self._thresholds = np.append(math.inf, thresholds)
        self._tie_breaker = tie_breaker
        gram = self._reference.build_gram(backend, self._reference.rows)
        self._packed_reference = backend.pack_reference(gram)

    def __repr__(self) -> str:
        return (
            f"OnlineDriftDetector({self._format_shape()}, window={self.window}, ert={self.ert:g}, "
            f"time={self.time:,})"
        )

    @property
    def time(self) -> int:
        """The number of rows since the detector was built or last reset."""
        return self._sliding_window.time

    def reset(self) -> None:
        """Empties the window and starts a new run, with the same thresholds.

        Returns
        -------
        None

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> rows = np.random.default_rng(0).normal(size=(230, 3))
        >>> detector = mk.OnlineDriftDetector(rows[:200], window=10, ert=100, rng=0)
        >>> result = detector.update(rows[200:])
        >>> detector.time
        30
        >>> detector.reset()
        >>> detector.time
        0
        """
        self._reset_time += self.time
        self._sliding_window = SlidingWindow.create_empty(self._sliding_window.history)

    def update(
        self, rows: Data, *, n_threads: int | None = None, progress: bool | None = None
    ) -> OnlineResult:
        """Appends the next rows of the stream, and tests the window that ends at each.

        An alarm does not reset the detector. A call that fails leaves the detector unchanged.

        Parameters
        ----------
        rows : array_like or data frame
            One row or many, always 2-D, with the columns of the reference.
        n_threads, progress : optional
            Override the detector's options for this call.

        Returns
        -------
        OnlineResult
            The statistic, the threshold and the alarm for each row, and for the first alarm, the
            estimated start of the drift and its columns.

        Raises
        ------
        ColumnMismatchError
            If the columns of `rows` differ from those of the reference.
        DataError
            If `rows` is not 2-D, or has a missing or infinite value when either it or the reference
            is an array.
        OptionError
            If `n_threads` or `progress` is invalid.

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> rows = np.random.default_rng(0).normal(size=(520, 3))
        >>> detector = mk.OnlineDriftDetector(rows[:500], window=10, ert=500, rng=0)
        >>> detector.update(rows[500:501])
        Online drift test: no alarm in 1 row
        >>> bool(detector.update(rows[501:] + 3))
        True
        """
        reference, packed_reference = self._reference, self._packed_reference
        old_window, statistic = self._sliding_window, math.nan
        encoded_rows = reference.encoder.try_encode_float_array(rows)
        # One row of floats is the common case, and needs neither validation nor a backend.
        if encoded_rows is not None and len(encoded_rows) == 1 and packed_reference is not None:
            new_window, statistic = old_window.append_row(
                reference, packed_reference, self.window, encoded_rows
            )
        if math.isfinite(statistic):
            threshold = self._thresholds.item(len(new_window.later_sums) - 1)
            if self._tie_breaker.probability and self._select_tie_breaks(old_window.time):
                threshold = self._tie_breaker.threshold
            has_alarm = statistic > threshold
            result = OnlineResult(
                np.array([statistic]), np.array([threshold]), np.array([has_alarm])
            )
        else:
            if encoded_rows is None:
                encoded_rows = self._encode_rows(rows)
            with self._create_backend(n_threads, progress) as backend:
                new_window, statistics = self._append_rows(backend, encoded_rows)
            times = old_window.time + np.arange(len(encoded_rows))
            thresholds = self._thresholds[np.minimum(times, self.window - 1)]
            if self._tie_breaker.probability:
                thresholds[self._select_tie_breaks(times)] = self._tie_breaker.threshold
            result = OnlineResult(statistics, thresholds, statistics > thresholds)
            has_alarm = bool(result)
        if has_alarm:
            assert encoded_rows is not None
            self._attach_explanation(result, encoded_rows, new_window)
        self._sliding_window = new_window
        return result

    def _attach_explanation(
        self, result: OnlineResult, encoded_rows: Array, new_window: SlidingWindow
    ) -> None:
        """Gives `result` the rows from which it can explain its first alarm, when asked to."""
        old_window = self._sliding_window
        nearby_rows, history, time = new_window.history, new_window.history, new_window.time
        if len(encoded_rows) > 1:
            count, size = int(result.drift.argmax()) + 1, max(self.window, MIN_HISTORY_ROWS)
            history = np.concatenate([old_window.history, encoded_rows[:count][-size:]])[-size:]
            following_rows = encoded_rows[: count - 1 + self.window][-MAX_WINDOW_SIZE:]
            nearby_rows = np.concatenate([old_window.history, following_rows])
            time = old_window.time + count
        result._compute_notes = functools.partial(
            list_stream_notes, self._reference, self.block_size, nearby_rows
        )
        result._diagnosis = functools.partial(
            diagnose_alarm, self._reference, history, time, self.seed, self.n_threads
        )

    def _select_tie_breaks(self, time: Any) -> Any:
        """Whether the lower threshold applies to the row at `time`, an integer or an array."""
        uniform = generate_uniform(self.seed, self._reset_time + time)
        return (uniform < self._tie_breaker.probability) & (time >= self.window - 1)

    def _encode_rows(self, rows: Data) -> Array:
        encoder = self._reference.encoder
        column_count = len(encoder.kinds)
        if column_count > 1 and len(getattr(rows, "shape", ())) == 1:
            raise DataError(
                f"rows must be 2-D, with {column_count} columns; for one row, pass "
                "array[i : i + 1] or frame[i : i + 1]",
                argument="rows",
            )
        return encoder.encode(rows, "rows", stable_codes=True).rows.arrays[0]

    def _append_rows(
        self, backend: Backend, encoded_rows: Array
    ) -> tuple[SlidingWindow, FloatArray]:
        """Returns the window after `encoded_rows`, and its statistic after each of them."""
        reference, packed_reference = self._reference, self._packed_reference
        row_count = len(encoded_rows)
        window, statistics = self._sliding_window, np.empty(row_count)
        if (
            packed_reference is not None
            and row_count <= MAX_SEQUENTIAL_ROWS
            and np.abs(encoded_rows).max(initial=0) <= MAX_SEQUENTIAL_VALUE
        ):
            for index in range(row_count):
                window, statistics[index] = window.append_row(
                    reference, packed_reference, self.window, encoded_rows[index : index + 1]
                )
            if np.isfinite(statistics).all():
                return window, statistics
            # After an overflow, block sums switch to float64 or raise NumericRangeError.
            window = self._sliding_window
        gram = reference.build_gram(backend, reference.rows)
        work = backend.costs.estimate_sums([gram], row_count * reference.row_count)
        backend.progress.expect_work(work)
        for start in range(0, row_count, SEGMENT_SIZE):
            segment = slice(start, start + SEGMENT_SIZE)
            window, statistics[segment] = window.append_rows(
                backend, reference, self.window, encoded_rows[segment]
            )
        return window, statistics

    def _serialize_state(self) -> Document:
        return serialize_online_state(
            OnlineState(
                window_size=self.window,
                expected_run_time=self.ert,
                block_size=self.block_size,
                seed=self.seed,
                thresholds=self._thresholds[1:],
                tie_breaker=self._tie_breaker,
                reset_time=self._reset_time,
                sliding_window=self._sliding_window,
            )
        )

    def _restore_state(self, section: Document) -> None:
        state = deserialize_online_state(section, self._reference.encoder)
        self.window, self.ert = state.window_size, state.expected_run_time
        self.block_size, self.seed = state.block_size, state.seed
        self._sliding_window, self._reset_time = state.sliding_window, state.reset_time
        with self._create_backend() as backend:
            self._prepare_updates(backend, state.thresholds, state.tie_breaker)


def _check_reference_size(row_count: int, option_name: str, length: int) -> None:
    min_rows = MIN_WINDOWS_IN_REFERENCE * length
    if row_count < min_rows:
        raise SampleSizeError(
            t"{Option(option_name, length)} needs a reference of at least {min_rows:,} rows, and "
            t"reference has {row_count:,}; pass more rows, or decrease {Option(option_name)}",
            argument="reference",
        )
