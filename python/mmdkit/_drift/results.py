"""The result of a drift test of one batch."""

import copy
import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._data.options import check_count
from .._data.tables import ColumnName
from .._display import TextTable, convert_to_json, create_frame
from .._messages import Message, Option, format_names
from .._resampling.pvalues import TestDecision
from .._results import INCONCLUSIVE_CONCLUSION, Interval, TestResult
from .._types import FloatArray, IndexArray
from ..exceptions import DataError
from .descriptions import format_cells, format_rate, restore_columns
from .explanation import MAX_PICKLED_ROW_COUNT, DetachedExplanation, Explanation
lazy from .segment_ranking import SegmentRanking
lazy from .segments import rank_segments

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MAX_LISTED_COLUMNS = 10
MAX_ROW_COLUMN_COUNT = 8  # the columns whose values a summary shows
_RATE_NAMES = (
    *("missing_rate", "reference_missing_rate", "unseen_rate", "reference_unseen_rate"),
    "out_of_range_rate",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DriftResult(TestResult):
    """The result of `DriftDetector.test`: whether a batch drifted, by how much, and where.

    It has every member of `TestResult`, and is true when the detector raises an alarm.

    Attributes
    ----------
    reject : bool
        The alarm: `pvalue` is at most `alpha`, and the change exceeds any `min_effect`.
    pvalue : float
        Of one test over the MMD² of whole rows and over each column.
    statistic, threshold : float
        The unbiased MMD², and the value above which it raises the alarm. `threshold` is -inf if the
        columns or the neighbors raise the alarm on their own, and inf if the test is inconclusive.
    effect : Interval
        MMD² with a normal confidence interval at confidence 1 - `alpha`.
    min_effect : float or None
        The detector's option.
    columns : dict
        Each column's p-value, adjusted for multiple testing, in ascending order. Tied columns are
        in descending order of effect size. None is below `pvalue`.
    drifted_columns : list
        The columns that the alarm names: their p-value is at most `alpha`, and the change exceeds
        any `min_effect`. It is in the order of `columns`, and empty without an alarm.
    neighbor_pvalue : float or None
        The adjusted p-value of the neighbor statistics, which find a small contamination. None if
        they are off.
    row_scores : numpy.ndarray
        For each row of the batch, its mean kernel value with the batch's other rows minus that with
        the reference. If `neighbor_pvalue` is at most `alpha`, how new its neighborhood is.
    notes : tuple of str
        What the test did about autocorrelation and duplicates, and reasons to doubt an alarm.
    sizes : tuple of int
        The row counts of the reference and of the batch.

    Examples
    --------
    >>> import numpy as np, mmdkit as mk
    >>> rows = np.random.default_rng(0).normal(size=(1200, 3))
    >>> result = mk.DriftDetector(rows[:1000], rng=0).test(rows[1000:] + [0, 0, 1])
    >>> result.reject, result.drifted_columns, result.sizes
    (True, [2], (1000, 200))
    >>> 0 < result.effect.low < result.statistic < result.effect.high
    True
    """

    effect: Interval
    min_effect: float | None
    row_scores: FloatArray
    neighbor_pvalue: float | None = None
    # Reading these two computes no effect size, unlike `columns` and `drifted_columns`.
    _column_pvalues: dict[ColumnName, float]
    _drifted_names: list[ColumnName]
    _column_decision: TestDecision
    _explanation: Explanation | DetachedExplanation

    @functools.cached_property
    def columns(self) -> dict[ColumnName, float]:
        """Each column's adjusted p-value, in ascending order and then by effect size."""
        pvalues = self._column_pvalues
        return {name: pvalues[name] for name in self._rank_columns([*pvalues])}

    @functools.cached_property
    def drifted_columns(self) -> list[ColumnName]:
        """The columns that the alarm names, in the order of `columns`."""
        return self._rank_columns(self._drifted_names)

    @property
    def reject(self) -> bool:
        """Whether `pvalue` is at most `alpha`, and the change exceeds any `min_effect`."""
        return self.pvalue <= self.alpha and self.statistic > self.threshold

    def top_rows(self, count: int = 5) -> IndexArray:
        """Returns the rows of the batch that are most typical of the drift.

        They have the highest `row_scores`. If columns alone raise the alarm, they are the rows
        whose values in `drifted_columns` are most overrepresented in the batch.

        Parameters
        ----------
        count : int, default 5
            The maximum number of rows.

        Returns
        -------
        numpy.ndarray
            Indices into the batch, the most typical first. `get_top_rows_frame` has their values.

        Raises
        ------
        OptionError
            If `count` is not a positive integer.

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> rows = np.random.default_rng(0).normal(size=(550, 3))
        >>> rows[540:] += 5
        >>> result = mk.DriftDetector(rows[:500], rng=0).test(rows[500:])
        >>> sorted(result.top_rows(10).tolist())
        [40, 41, 42, 43, 44, 45, 46, 47, 48, 49]
        """
        return self._row_order[: check_count("count", count)].copy()

    def get_top_rows_frame(self, count: int = 5) -> pd.DataFrame:
        """Returns the values of the rows of `top_rows`, in their original units.

        Parameters
        ----------
        count : int, default 5
            The maximum number of rows. An unpickled result keeps 100.

        Returns
        -------
        pandas.DataFrame
            Indexed by `top_rows(count)`. Integers become floats, and times are in UTC.

        Raises
        ------
        OptionError
            If `count` is not a positive integer, or exceeds the rows that a pickle kept.
        ImportError
            If pandas is not installed.

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> rows = np.random.default_rng(0).normal(size=(550, 2))
        >>> rows[540:] = 5
        >>> mk.DriftDetector(rows[:500], rng=0).test(rows[500:]).get_top_rows_frame(1).values
        array([[5., 5.]])
        """
        indices = self.top_rows(count)
        columns = restore_columns(self._explanation.select_top_rows(indices))
        return create_frame(columns, indices, "row")

    def to_frame(self) -> pd.DataFrame:
        """Returns one row per column, in descending order of effect size.

        The effect size is the Le Cam distance between the column's distributions in the two
        samples: 0 if they are equal, and 1 if they do not overlap. It is about 0.1 for a shift of
        0.2 standard deviations, or if 2% of the rows move to a new value.

        Returns
        -------
        pandas.DataFrame
            Indexed by column, with "kind", "effect_size", "pvalue", "drifted", "change" (a
            description), "missing_rate", "reference_missing_rate", "unseen_rate",
            "reference_unseen_rate" and "out_of_range_rate". A rate without meaning is NaN.

        Raises
        ------
        ImportError
            If pandas is not installed.

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> rows = np.random.default_rng(0).normal(size=(1500, 3))
        >>> result = mk.DriftDetector(rows[:1000], rng=0).test(rows[1000:] + [1, 0, 2])
        >>> result.to_frame().effect_size.round(1).to_dict()
        {2: 0.8, 0: 0.5, 1: 0.0}
        """
        records = self._build_column_records()
        names = sorted(records, key=lambda name: -records[name]["effect_size"])
        return create_frame([records[name] for name in names], names, "column")

    def rank_segments(self, *, by: ColumnName | Sequence[ColumnName]) -> SegmentRanking:
        """Ranks the segments of the data, such as carriers or stores, by how much they moved.

        Parameters
        ----------
        by : str, int or list of them
            The columns whose values define the segments, at most 5,000. A numeric column with more
            than 31 distinct values is cut at the reference's quintiles.

        Returns
        -------
        SegmentRanking
            Each segment's score, sizes, and the column that moved most within it.

        Raises
        ------
        OptionError
            If `by` is not a column, is a vector, or gives too many segments.
        DataError
            If the result was unpickled, which drops its rows.

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> rows = np.random.default_rng(0).integers(4, size=(900, 3))
        >>> rows[600:, 2] += 3 * (rows[600:, 0] == 1)
        >>> ranking = mk.DriftDetector(rows[:600], rng=0).test(rows[600:]).rank_segments(by=0)
        >>> ranking.segments[0], ranking.column[0]
        (1, 2)
        """
        if not isinstance(self._explanation, Explanation):
            raise DataError(
                "rank_segments needs the rows, which an unpickled result does not keep; call it "
                "before pickling, and pickle the ranking, or test the batch again"
            )
        return rank_segments(self._explanation, by)

    def to_dict(self) -> dict[str, Any]:
        """Returns the result as values that `json.dumps` accepts.

        Returns
        -------
        dict
            The keys of `TestResult.to_dict`, and "effect", "min_effect", "columns",
            "column_details" (the rows of `to_frame`), "drifted_columns", "neighbor_pvalue" and
            "top_rows".

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> rows = np.random.default_rng(0).normal(size=(600, 2))
        >>> result = mk.DriftDetector(rows[:500], rng=0).test(rows[500:] + [0, 1])
        >>> list(result.to_dict()["columns"])
        ['1', '0']
        """
        effect = self.effect
        return super().to_dict() | {
            "statistic": convert_to_json(self.statistic),  # NaN for a period that is too small
            "effect": {
                "estimate": convert_to_json(effect.estimate),
                "low": convert_to_json(effect.low),
                "high": convert_to_json(effect.high),
                "confidence": effect.confidence,
            },
            "min_effect": self.min_effect,
            "columns": {str(name): pvalue for name, pvalue in self.columns.items()},
            "column_details": {
                str(name): {key: convert_to_json(value) for key, value in record.items()}
                for name, record in self._build_column_records().items()
            },
            "drifted_columns": [str(name) for name in self.drifted_columns],
            "neighbor_pvalue": self.neighbor_pvalue,
            "top_rows": self.top_rows().tolist(),
        }

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plots the statistic that decided the alarm, with its null distribution and threshold.

        That is MMD², or the largest score of any column if columns alone raise the alarm.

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
        >>> rows = np.random.default_rng(0).normal(size=(600, 2))
        >>> mk.DriftDetector(rows[:500], rng=0).test(rows[500:]).plot().get_xlabel()
        'MMD²'
        """
        if self.threshold > -math.inf:
            return super().plot(ax)
        decision = self._column_decision
        column_result = dataclasses.replace(
            self,
            statistic=decision.statistic,
            threshold=decision.threshold,
            null_distribution=decision.null_distribution,
        )
        ax = TestResult.plot(column_result, ax)
        sources = "column" if self.neighbor_pvalue is None else "column or neighbor"
        ax.set_xlabel(f"largest {sources} score")
        return ax

    @functools.cached_property
    def _row_order(self) -> IndexArray:
        """If MMD² saw no drift, `row_scores` are noise, or a change that raised no alarm."""
        keys = [-self.row_scores]
        has_new_rows = self.neighbor_pvalue is not None and self.neighbor_pvalue <= self.alpha
        if self.threshold == -math.inf and self._drifted_names and not has_new_rows:
            assert isinstance(self._explanation, Explanation)  # a pickle keeps this property
            keys.append(-self._explanation.compute_row_scores({*self._drifted_names}))
        return np.lexsort(keys)

    def _rank_columns(self, names: list[ColumnName]) -> list[ColumnName]:
        if len(names) < 2:
            return names
        pvalues, comparisons = self._column_pvalues, self._explanation.columns
        return sorted(names, key=lambda name: (pvalues[name], -comparisons[name].effect_size))

    def _build_column_records(self) -> dict[ColumnName, dict[str, Any]]:
        records, drifted_names = {}, {*self._drifted_names}
        for name, pvalue in self.columns.items():
            comparison = self._explanation.columns[name]
            records[name] = {
                "kind": comparison.kind,
                "effect_size": comparison.effect_size,
                "pvalue": pvalue,
                "drifted": name in drifted_names,
                "change": comparison.change,
            } | {key: getattr(comparison, key) for key in _RATE_NAMES}
        return records

    def _tabulate_drifted_columns(self) -> TextTable:
        """Omits a rate that is 0 or has no meaning in all of the listed columns."""
        names = self.drifted_columns[:MAX_LISTED_COLUMNS]
        comparisons = [self._explanation.columns[name] for name in names]
        cells = {
            "column": [*map(str, names)],
            "effect size": [f"{comparison.effect_size:.2f}" for comparison in comparisons],
            "p": [f"{self._column_pvalues[name]:.3g}" for name in names],
            "change": [comparison.change for comparison in comparisons],
        }
        for key in ("missing_rate", "unseen_rate", "out_of_range_rate"):
            rates = [getattr(comparison, key) for comparison in comparisons]
            if any(rate > 0 for rate in rates):
                cells[key.removesuffix("_rate").replace("_", " ")] = [*map(format_rate, rates)]
        return TextTable([*cells], [*zip(*cells.values(), strict=True)])

    def _tabulate_top_rows(self) -> TextTable:
        """The most drifted columns come first."""
        indices = self.top_rows()
        rows = self._explanation.select_top_rows(indices)
        names = [*dict.fromkeys([*self.columns, *rows.kinds])][:MAX_ROW_COLUMN_COUNT]
        cells = zip(indices.tolist(), format_cells(rows, names), strict=True)
        return TextTable(("row", *map(str, names)), [(str(index), *row) for index, row in cells])

    def _format_conclusion(self) -> str:
        if self.reject:
            return "Drift test: the data has drifted"
        if self.inconclusive:
            return f"Drift test: {INCONCLUSIVE_CONCLUSION}"
        if self.pvalue > self.alpha:
            return "Drift test: no evidence of drift"
        min_effect = Option("min_effect", self.min_effect)
        return Message(t"Drift test: a change, but not clearly above {min_effect}")

    def _list_details(self) -> list[str | TextTable]:
        statistic_line, *other_lines = super()._list_details()
        if self.threshold == -math.inf:
            n, m = self.sizes
            statistic_line = (
                f"MMD^2 = {self.statistic:.4g}, no alarm alone, on {n:,} and {m:,} rows"
            )
        effect = self.effect
        lines: list[str | TextTable] = [
            statistic_line,
            f"{100 * effect.confidence:g}% interval: {effect.low:.4g} to {effect.high:.4g}",
        ]
        if self.reject:
            drifted_names = format_names(self.drifted_columns, MAX_LISTED_COLUMNS)
            lines.append(f"drifted columns: {drifted_names or 'none on its own'}")
            if drifted_names:
                lines.append(self._tabulate_drifted_columns())
            lines += ["most drifted rows, counted from 0:", self._tabulate_top_rows()]
        return [*lines, *other_lines]

    def __copy__(self) -> Self:
        result = object.__new__(type(self))
        vars(result).update(vars(self))
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Shares the rows behind the explanations, which are read-only and which a pickle drops."""
        memo[id(self._explanation)] = self._explanation
        result = copy.copy(self)
        vars(result).update(copy.deepcopy(vars(self), memo))
        return result

    def __getstate__(self) -> dict[str, Any]:
        explanation = self._explanation.detach_data(self.top_rows(MAX_PICKLED_ROW_COUNT))
        return vars(self) | {"_explanation": explanation}
