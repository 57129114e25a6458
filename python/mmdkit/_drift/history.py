"""`DriftHistory`: the results of one detector for a sequence of periods."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.tables import ColumnName
from .._display import Displayable, Summary, convert_to_json, create_frame
from .._io import FilePath
from .._kernels.base import Kernel
from .._messages import format_names
from .._types import Array, BoolArray, FloatArray, IndexArray
from .archive import Document
from .base import load_document, save_document
from .history_summary import summarize_history
from .period_serialization import (
    HISTORY_NAME,
    HistoryRecord,
    deserialize_history,
    serialize_history,
)
from .results import DriftResult
lazy from .._plots.history import plot_column_history, plot_history
lazy from .._report.page import write_history_report

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_FRAME_COLUMNS = (
    *("reject", "pvalue", "score", "score_threshold", "statistic", "threshold"),
    *("inconclusive", "in_reference"),
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DriftHistory(Displayable):
    """The result of `DriftDetector.test_periods`: one drift test per period, in ascending order.

    ``history[period]`` is that period's `DriftResult`. A date may be text, or a Python, NumPy or
    pandas object. Iteration yields the results, and ``len`` counts them. The history is true if
    any period raises the alarm.

    Attributes
    ----------
    periods : numpy.ndarray
        The labels: dates and times as datetime64, in local time; numbers; or strings.
    sizes : numpy.ndarray
        The row counts.
    reject, inconclusive, pvalue, statistic, threshold : numpy.ndarray
        The attributes of each `DriftResult`. `statistic` is NaN if a period has too few rows.
    score, score_threshold : numpy.ndarray
        The score that decides the alarm, on the scale of a z-score, and the value from which its
        p-value is at most `alpha`. For a detector without `period` it is sqrt(-2 log p).
    in_reference : numpy.ndarray
        Whether a period's rows are one of the reference's periods, which is then compared with the
        others.
    columns : list
        The compared columns.
    column_scores, column_pvalues, column_drifted : numpy.ndarray
        [column, period] scores, adjusted p-values, and whether the alarm names the column.
    results : tuple of DriftResult
        Their row indices count within the period.
    period_column : str or int
        The column that holds the labels.
    alpha : float
        The false alarm rate per period.

    Examples
    --------
    >>> import numpy as np, mmdkit as mk
    >>> table = np.c_[np.arange(3000) // 100, np.random.default_rng(0).normal(size=(3000, 2))]
    >>> table[2900:, 2] += 1
    >>> history = mk.DriftDetector(table[:2500], period=0, rng=0).test_periods(table[2500:])
    >>> history.periods[history.reject].tolist(), history[29].drifted_columns
    ([29], [2])
    """

    period_column: ColumnName
    alpha: float
    periods: Array
    sizes: IndexArray
    statistic: FloatArray
    threshold: FloatArray
    pvalue: FloatArray
    reject: BoolArray
    inconclusive: BoolArray
    in_reference: BoolArray
    score: FloatArray
    score_threshold: FloatArray
    columns: list[ColumnName]
    column_scores: FloatArray
    column_pvalues: FloatArray
    column_drifted: BoolArray
    results: tuple[DriftResult, ...]
    _record: HistoryRecord

    @classmethod
    def _from_record(cls, record: HistoryRecord) -> DriftHistory:
        results, columns = tuple(record.results), [*record.data.reference.encoder.kinds]

        def collect_attribute(name: str) -> Array:
            return np.array([getattr(result, name) for result in results])

        return cls(
            period_column=record.period_column,
            alpha=results[0].alpha,
            periods=record.groups.labels.values,
            sizes=record.groups.sizes,
            statistic=collect_attribute("statistic"),
            threshold=collect_attribute("threshold"),
            pvalue=collect_attribute("pvalue"),
            reject=collect_attribute("reject"),
            inconclusive=collect_attribute("inconclusive"),
            in_reference=record.in_reference,
            score=record.scores[-1],
            score_threshold=np.full(len(results), record.score_threshold),
            columns=columns,
            column_scores=record.scores[:-1],
            column_pvalues=np.array([[r._column_pvalues[c] for r in results] for c in columns]),
            column_drifted=np.array([[c in r._drifted_names for r in results] for c in columns]),
            results=results,
            _record=record,
        )

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[DriftResult]:
        return iter(self.results)

    def __reversed__(self) -> Iterator[DriftResult]:
        return reversed(self.results)

    def __bool__(self) -> bool:
        return bool(self.reject.any())

    def __contains__(self, period: object) -> bool:
        return bool(self._record.groups.labels.find_indices(period))

    def __getitem__(self, period: object) -> DriftResult:
        indices = self._record.groups.labels.find_indices(period)
        if len(indices) == 1:
            return self.results[indices[0]]
        labels = self.format_periods()
        if indices:
            matches = format_names([labels[index] for index in indices])
            raise KeyError(f"{period!r} matches several periods; select one of {matches}")
        raise KeyError(
            f"{period!r} is not one of the periods, which run from {labels[0]} to "
            f"{labels[-1]}; use history.results[index] to select by index"
        )

    def format_periods(self) -> list[str]:
        """Returns the labels of the periods as text.

        Returns
        -------
        list of str
            Dates and times are in ISO 8601, with UTC offsets if a local time occurs twice.

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> table = np.c_[np.arange(3000) // 100, np.random.default_rng(0).normal(size=3000)]
        >>> history = mk.DriftDetector(table[:2500], period=0).test_periods(table[2500:])
        >>> history.format_periods()
        ['25', '26', '27', '28', '29']
        """
        return self._record.groups.labels.format_values()

    def to_frame(self) -> pd.DataFrame:
        """Returns a pandas data frame with one row per period.

        Returns
        -------
        pandas.DataFrame
            Indexed by period, with the columns "size", "reject", "pvalue", "score",
            "score_threshold", "statistic", "threshold", "inconclusive", "in_reference" and
            "drifted_columns". If a local time occurs twice, the index is `format_periods()`.

        Raises
        ------
        ImportError
            If pandas is not installed.

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> table = np.c_[np.arange(3000) // 100, np.random.default_rng(0).normal(size=3000)]
        >>> history = mk.DriftDetector(table[:2500], period=0).test_periods(table[2500:])
        >>> history.to_frame().loc[25, "size"].item()
        100
        """
        columns: dict[str, Sequence[object] | Array] = {"size": self.sizes}
        columns |= {name: getattr(self, name) for name in _FRAME_COLUMNS}
        columns["drifted_columns"] = [result.drifted_columns for result in self]
        is_repeated = self._record.groups.labels.has_repeated_times
        index = self.format_periods() if is_repeated else self.periods
        return create_frame(columns, index, self.period_column)

    def to_dict(self) -> dict[str, Any]:
        """Returns the history as values that `json.dumps` accepts.

        Returns
        -------
        dict
            "period_column", "alpha", and under "periods" one dictionary per period. That has
            "period", the columns of `to_frame`, "columns" with the p-values, "column_scores" and
            "notes". NaN and infinity are None.

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> table = np.c_[np.arange(3000) // 100, np.random.default_rng(0).normal(size=3000)]
        >>> history = mk.DriftDetector(table[:2500], period=0).test_periods(table[2500:])
        >>> history.to_dict()["periods"][0]["period"]
        '25'
        """
        names, entries = [*map(str, self.columns)], []
        for index, (label, result) in enumerate(zip(self.format_periods(), self, strict=True)):
            scores = map(convert_to_json, self.column_scores[:, index].tolist())
            entries.append(
                {"period": label, "size": int(self.sizes[index])}
                | {key: convert_to_json(getattr(self, key)[index].item()) for key in _FRAME_COLUMNS}
                | {
                    "drifted_columns": [*map(str, result.drifted_columns)],
                    "columns": dict(
                        zip(names, self.column_pvalues[:, index].tolist(), strict=True)
                    ),
                    "column_scores": dict(zip(names, scores, strict=True)),
                    "notes": [*map(str, result.notes)],
                }
            )
        return {"period_column": str(self.period_column), "alpha": self.alpha, "periods": entries}

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plots the score of each period, with the threshold and the alarms.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, the axes of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that hold the plot.

        Raises
        ------
        ImportError
            If Matplotlib is not installed.

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> table = np.c_[np.arange(3000) // 100, np.random.default_rng(0).normal(size=3000)]
        >>> history = mk.DriftDetector(table[:2500], period=0).test_periods(table[2500:])
        >>> axes = history.plot()
        """
        return plot_history(self, ax)

    def plot_columns(self, ax: Axes | None = None) -> Axes:
        """Plots the scores as a heat map of columns by periods.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, the axes of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that hold the plot.

        Raises
        ------
        ImportError
            If Matplotlib is not installed.

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> table = np.c_[np.arange(3000) // 100, np.random.default_rng(0).normal(size=3000)]
        >>> history = mk.DriftDetector(table[:2500], period=0).test_periods(table[2500:])
        >>> axes = history.plot_columns()
        """
        return plot_column_history(self, ax)

    def save_report(self, path: FilePath) -> None:
        """Writes one HTML page with both charts and the alarms. It loads nothing.

        Parameters
        ----------
        path : str or os.PathLike
            The file to create or replace, atomically.

        Returns
        -------
        None

        Raises
        ------
        ImportError
            If Jinja2 or Matplotlib, which the ``plot`` extra installs, is missing.
        OSError
            If the file cannot be written.

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> table = np.c_[np.arange(3000) // 100, np.random.default_rng(0).normal(size=3000)]
        >>> history = mk.DriftDetector(table[:2500], period=0).test_periods(table[2500:])
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     history.save_report(f"{directory}/history.html")
        """
        write_history_report(self, path)

    def save(self, path: FilePath) -> None:
        """Writes the history to a file, atomically and without pickle.

        The file contains the rows of the reference and of every period, which explanations need.

        Parameters
        ----------
        path : str or os.PathLike
            The file to create or replace. A symbolic link is followed.

        Returns
        -------
        None

        Raises
        ------
        KernelError
            If the kernel is a callable or a subclass. Pickle such a history instead.
        OptionError
            If `path` exists and is not a regular file.
        OSError
            If the file cannot be written. An existing file is then unchanged.

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> table = np.c_[np.arange(3000) // 100, np.random.default_rng(0).normal(size=3000)]
        >>> history = mk.DriftDetector(table[:2500], period=0).test_periods(table[2500:])
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     history.save(f"{directory}/history.mmdkit")
        """
        save_document(path, serialize_history(self._record), self._record.data.reference.kernel)

    @classmethod
    def load(cls, path: FilePath) -> DriftHistory:
        """Reads a saved history. No test is repeated.

        Parameters
        ----------
        path : str or os.PathLike
            A file that `DriftHistory.save` wrote.

        Returns
        -------
        DriftHistory
            With the same results, frames, charts and reports.

        Raises
        ------
        FileFormatError
            If the file is not a saved history, is damaged, or has a newer format.
        OSError
            If the file cannot be read.

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> table = np.c_[np.arange(3000) // 100, np.random.default_rng(0).normal(size=3000)]
        >>> history = mk.DriftDetector(table[:2500], period=0).test_periods(table[2500:])
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     history.save(f"{directory}/history.mmdkit")
        ...     len(mk.DriftHistory.load(f"{directory}/history.mmdkit"))
        5
        """
        return load_document(path, HISTORY_NAME, _restore_history)

    def __reduce__(self) -> tuple[object, ...]:
        # One document holds the reference once, and keeps every explanation.
        record = self._record
        return _restore_history, (serialize_history(record), record.data.reference.kernel)

    def _build_summary(self) -> Summary:
        return summarize_history(self)


def _restore_history(document: Document, kernel: Kernel) -> DriftHistory:
    return DriftHistory._from_record(deserialize_history(document, kernel))
