"""The result of the online drift detector."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from .._data.tables import ColumnName
from .._display import Displayable, Summary, get_status
from .._messages import Message, format_names
from .._types import BoolArray, FloatArray
from .online_diagnosis import Diagnosis


@dataclass(eq=False, repr=False, slots=True)
class OnlineResult(Displayable):
    """The result of `OnlineDriftDetector.update`. It is true if any row raises an alarm.

    The start and the columns describe `first_alarm`, from the rows up to it. They are computed on
    first use.

    Attributes
    ----------
    statistic : numpy.ndarray
        For each row, the unbiased MMD² between the reference and the window that ends at that row.
        It is 0 for the first row after a reset.
    threshold : numpy.ndarray
        The threshold for each row.
    drift : numpy.ndarray of bool
        The alarms: whether each row's statistic exceeds its threshold.
    first_alarm : int or None
        The index of the first alarm among the rows of this update.
    start : int or None
        The estimated index of the first drifted row, counted from the last reset: the detector's
        `time` just before that row. None without an alarm.
    start_is_censored : bool
        Whether the drift may have begun before `start`, which is then the oldest row that the
        detector retained. It retains `window` rows, and at least 200.
    drifted_columns : list
        The columns that stand out in the rows from `start` to the alarm, the most drifted first.
    column_scores : dict
        Name -> a z-score of the column's change in those rows, descending. Empty without an alarm.
    notes : tuple of str
        Reasons to doubt an alarm, such as autocorrelated rows.

    Examples
    --------
    >>> import numpy as np, mmdkit as mk
    >>> rows = np.random.default_rng(0).normal(size=(530, 3))
    >>> rows[510:] += 3
    >>> detector = mk.OnlineDriftDetector(rows[:500], window=10, ert=500, rng=0)
    >>> result = detector.update(rows[500:])
    >>> bool(result), result.statistic.shape, 10 <= result.first_alarm < 20
    (True, (30,), True)
    >>> result.start
    10
    """

    statistic: FloatArray
    threshold: FloatArray
    drift: BoolArray
    # Deferred, because it costs as much as several updates and every drifted row raises an alarm.
    _compute_notes: Callable[[], tuple[Message, ...]] = tuple
    _diagnosis: Diagnosis | Callable[[], Diagnosis] | None = None

    def _get_diagnosis(self) -> Diagnosis | None:
        if callable(diagnosis := self._diagnosis):
            diagnosis = self._diagnosis = diagnosis()
        return diagnosis

    @property
    def start(self) -> int | None:
        """The estimated index of the first drifted row since the last reset, or None."""
        return diagnosis.start if (diagnosis := self._get_diagnosis()) else None

    @property
    def start_is_censored(self) -> bool:
        """Whether the drift may be older than `start`, the oldest retained row."""
        return diagnosis.start_is_censored if (diagnosis := self._get_diagnosis()) else False

    @property
    def drifted_columns(self) -> list[ColumnName]:
        """The columns that stand out since `start`, the most drifted first."""
        return [*diagnosis.drifted_columns] if (diagnosis := self._get_diagnosis()) else []

    @property
    def column_scores(self) -> dict[ColumnName, float]:
        """Each column's z-score since `start`, descending."""
        return {**diagnosis.column_scores} if (diagnosis := self._get_diagnosis()) else {}

    @property
    def notes(self) -> tuple[Message, ...]:
        """Reasons to doubt an alarm, such as autocorrelated rows."""
        return self._compute_notes()

    @property
    def first_alarm(self) -> int | None:
        """The index of the first alarm among the rows of this update, or None."""
        return int(self.drift.argmax()) if self.drift.any() else None

    def __bool__(self) -> bool:
        return bool(self.drift.any())

    def _build_summary(self) -> Summary:
        rows = f"{len(self.drift):,} row{'s' * (len(self.drift) != 1)}"
        summary = f"alarm at row {self.first_alarm} of {rows}" if self else f"no alarm in {rows}"
        lines = _describe_diagnosis(diagnosis) if (diagnosis := self._get_diagnosis()) else []
        title = f"Online drift test: {summary}"
        return Summary(title, get_status(bool(self)), [*lines, *self.notes])

    def __reduce__(self) -> tuple[object, ...]:
        # Pickle the values, and not the closures that hold the whole reference.
        get_notes = functools.partial(tuple, self.notes)
        arrays = self.statistic, self.threshold, self.drift
        return OnlineResult, (*arrays, get_notes, self._get_diagnosis())


def _describe_diagnosis(diagnosis: Diagnosis) -> list[str]:
    start = f"{diagnosis.start:,}{' or earlier' * diagnosis.start_is_censored}"
    return [
        f"since the reset: estimated start at row {start}, alarm at row {diagnosis.alarm_time:,}",
        f"drifted columns: {format_names(diagnosis.drifted_columns) or 'none stands out'}",
    ]
