"""The results of many tests, and matrices of statistics."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._data.options import MAX_RESAMPLE_COUNT
from .._display import (
    Displayable,
    Summary,
    TextTable,
    convert_to_json,
    create_frame,
    describe_omitted_rows,
    get_status,
)
from .._messages import Message, format_names
from .._resampling.corrections import Correction, adjust_pvalues, list_multipliers
from .._resampling.options import TestOptions
from .._types import BoolArray, FloatArray, IndexArray
from ..exceptions import InconclusiveWarning
from .stages import TestRecords
lazy from .._plots.results import plot_matrix, plot_pvalues

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

type TestKind = Literal["mmd", "hsic"]

STATISTIC_NAMES = frozendict(mmd="MMD^2", hsic="normalized HSIC")
CRITERIA = frozendict(
    {"fdr": "false discovery rate", "fwer": "family-wise error rate", None: "uncorrected level"}
)
MAX_PRINTED_TESTS, MAX_DISPLAYED_MATRIX_SIZE = 10, 12
_ARRAY_NAMES = ("statistic", "pvalue", "adjusted_pvalue", "reject", "inconclusive", "dropped")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultipleTestResult(Displayable):
    """The outcomes of many tests. Each array has one entry per test, in the order of the input.

    Attributes
    ----------
    test : {"mmd", "hsic"}
        The kind of the tests.
    names : tuple
        The keys, column names or indices of the input.
    statistic : numpy.ndarray
        The unbiased MMD², or the unbiased, normalized HSIC.
    pvalue, adjusted_pvalue : numpy.ndarray
        Before and after the correction. Draws may stop once a test is rejected, so more of them
        could lower its p-value.
    reject : numpy.ndarray
        Whether the adjusted p-value is at most `alpha`.
    inconclusive : numpy.ndarray
        Whether no data of the test's size and order could have been rejected, given the others.
    dropped : numpy.ndarray
        The rows dropped for missing values.
    notes : mapping of name to tuple of str
        For some tests, what was done about the data, and why the test is inconclusive if it is.
    alpha : float
        The bound on the error rate that `correction` selects.
    correction : {"fdr", "fwer"} or None
        Benjamini-Hochberg, Holm, or none.
    seed : int
        Pass it as ``rng`` to repeat the tests bit for bit.
    rejected_names : tuple
        From the strongest evidence to the weakest.
    verdict : str
        The decisions, in one line.

    Examples
    --------
    >>> import numpy as np, mmdkit as mk
    >>> x = np.random.default_rng(0).normal(size=(100, 3))
    >>> mk.screen_features(x, x[:, 1] ** 2, rng=0).verdict
    '1 of 3 HSIC tests rejected (false discovery rate 0.05)'
    """

    test: TestKind
    names: tuple[Hashable, ...]
    statistic: FloatArray
    pvalue: FloatArray
    adjusted_pvalue: FloatArray
    reject: BoolArray
    inconclusive: BoolArray
    dropped: IndexArray
    notes: Mapping[Hashable, tuple[Message, ...]]
    alpha: float
    correction: Correction
    seed: int

    @property
    def rejected_names(self) -> tuple[Hashable, ...]:
        return tuple(self.names[index] for index in self._rank_tests() if self.reject[index])

    @property
    def verdict(self) -> str:
        count, inconclusive_count = len(self.names), self.inconclusive.sum()
        suffix = f", {inconclusive_count:,} inconclusive" if inconclusive_count else ""
        return (
            f"{self.reject.sum():,} of {count:,} {self.test.upper()} test{'s' * (count != 1)} "
            f"rejected{suffix} ({CRITERIA[self.correction]} {self.alpha:g})"
        )

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to values that `json.dumps` accepts.

        Returns
        -------
        dict
            The attributes. Arrays become lists, and "notes" has one list per test.

        Examples
        --------
        >>> import mmdkit as mk
        >>> mk.run_mmd_tests({"a": (range(9), range(20, 29))}, rng=0).to_dict()["reject"]
        [True]
        """
        return {
            "test": self.test,
            "names": [*map(convert_to_json, self.names)],
            **{name: getattr(self, name).tolist() for name in _ARRAY_NAMES},
            "notes": [list(map(str, self.notes.get(name, ()))) for name in self.names],
            "alpha": self.alpha,
            "correction": self.correction,
            "seed": self.seed,
        }

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a pandas data frame.

        Returns
        -------
        pandas.DataFrame
            One row per test, indexed by name, with the arrays and the notes as columns.

        Raises
        ------
        ImportError
            If pandas is not installed.

        Examples
        --------
        >>> import mmdkit as mk
        >>> frame = mk.run_mmd_tests({"a": (range(9), range(20, 29))}, rng=0).to_frame()
        >>> frame["reject"].to_dict()
        {'a': True}
        """
        columns = {name: getattr(self, name) for name in _ARRAY_NAMES}
        notes = [" ".join(self.notes.get(name, ())) for name in self.names]
        return create_frame(columns | {"notes": notes}, self.names)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plots the p-values by rank against the correction's thresholds, and names the smallest.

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
        >>> import mmdkit as mk
        >>> axes = mk.run_mmd_tests({"a": (range(9), range(20, 29))}).plot()
        """
        thresholds = self.alpha / list_multipliers(len(self.names), self.correction)
        pvalues = self.pvalue[self._rank_tests()]
        return plot_pvalues(pvalues, thresholds, self.rejected_names, self.verdict, ax)

    def _build_summary(self) -> Summary:
        indices, rows = self._rank_tests()[:MAX_PRINTED_TESTS], []
        for index in indices:
            values = (self.statistic[index], self.pvalue[index], self.adjusted_pvalue[index])
            status = "rejected" * bool(self.reject[index])
            status += "inconclusive" * bool(self.inconclusive[index])
            rows.append((str(self.names[index]), *(f"{value:.3g}" for value in values), status))
        header = ("name", STATISTIC_NAMES[self.test], "p", "adjusted p", "")
        items: list[str | TextTable] = [
            TextTable(header, rows, np.flatnonzero(self.reject[indices]).tolist()),
            *describe_omitted_rows(len(self.names) - len(indices)),
        ]
        if self.notes:
            items.append(f"with notes: {format_names(list(self.notes))}")
        outcomes = bool(self.reject.any()), bool(self.inconclusive.all())
        return Summary(self.verdict, get_status(*outcomes), items)

    def _rank_tests(self) -> list[int]:
        order: list[int] = np.lexsort((-self.statistic, self.pvalue)).tolist()
        return order


def build_result(
    test: TestKind,
    names: tuple[Hashable, ...],
    pvalues: FloatArray,
    records: TestRecords,
    options: TestOptions,
    correction: Correction,
) -> MultipleTestResult:
    """Applies the correction, and warns the public function's caller of inconclusive tests."""
    adjusted_pvalues = adjust_pvalues(pvalues, correction)
    reject = adjusted_pvalues <= options.alpha
    # The p-value that one more rejection needs.
    rank = min(int(reject.sum()), len(names) - 1)
    threshold = options.alpha / list_multipliers(len(names), correction)[rank]
    min_pvalues = np.maximum(records.min_pvalues, 1 / (MAX_RESAMPLE_COUNT + 1))
    inconclusive, notes = ~reject & (min_pvalues > threshold), dict(records.notes)
    inconclusive_indices = np.flatnonzero(inconclusive).tolist()
    for index in inconclusive_indices:
        note = Message(
            f"A rejection needs p <= {threshold:.3g}, but these rows cannot give less than "
            f"{min_pvalues[index]:.3g}. Add rows, or run fewer tests."
        )
        notes[index] = (*notes.get(index, ()), note)
    result = MultipleTestResult(
        test=test,
        names=names,
        statistic=records.statistics,
        pvalue=pvalues,
        adjusted_pvalue=adjusted_pvalues,
        reject=reject,
        inconclusive=inconclusive,
        dropped=records.dropped_counts,
        notes={names[index]: notes[index] for index in sorted(notes)},
        alpha=options.alpha,
        correction=correction,
        seed=options.seed,
    )
    if inconclusive_indices:
        first = inconclusive_indices[0]
        message = f"{result.verdict}. Test {names[first]!r}: {' '.join(notes[first])}"
        warnings.warn(message, InconclusiveWarning, stacklevel=3)
    return result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StatisticMatrix(Displayable):
    """A statistic between all groups of rows, or between all columns.

    Attributes
    ----------
    kind : {"mmd", "hsic"}
        MMD² between groups, or normalized HSIC between columns.
    names : tuple
        The labels of the groups, or the names of the columns.
    values : numpy.ndarray
        The symmetric matrix, in the order of `names`.

    Examples
    --------
    >>> import mmdkit as mk
    >>> mk.compute_mmd_matrix([0, 1, 3, 7, 2, 4, 5, 11], list("aaaabbbb"))
    MMD^2 between 'a', 'b'
    [[ 0.     -0.1005]
     [-0.1005  0.    ]]
    """

    kind: TestKind
    names: tuple[Hashable, ...]
    values: FloatArray

    def to_dict(self) -> dict[str, Any]:
        """Convert the matrix to values that `json.dumps` accepts.

        Returns
        -------
        dict
            The attributes, with the matrix as a list of rows and None for NaN.

        Examples
        --------
        >>> import mmdkit as mk
        >>> mk.compute_mmd_matrix([0, 1, 3, 7], list("aabb")).to_dict()["names"]
        ['a', 'b']
        """
        rows = [[*map(convert_to_json, row)] for row in self.values.tolist()]
        return {"kind": self.kind, "names": [*map(convert_to_json, self.names)], "values": rows}

    def to_frame(self) -> pd.DataFrame:
        """Convert the matrix to a pandas data frame.

        Returns
        -------
        pandas.DataFrame
            With the names as its index and its columns.

        Raises
        ------
        ImportError
            If pandas is not installed.

        Examples
        --------
        >>> import mmdkit as mk
        >>> mk.compute_mmd_matrix([0, 1, 3, 7], list("aabb")).to_frame().index.tolist()
        ['a', 'b']
        """
        frame = create_frame(self.values, self.names)
        return frame.set_axis(frame.index, axis="columns")

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plots the matrix as a heat map, without its diagonal.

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
        >>> import mmdkit as mk
        >>> axes = mk.compute_mmd_matrix([0, 1, 3, 7], list("aabb")).plot()
        """
        return plot_matrix(self.values, self.names, STATISTIC_NAMES[self.kind], ax)

    def __repr__(self) -> str:
        table = np.array2string(self.values, precision=4, suppress_small=True, threshold=100)
        return f"{self._build_summary().title}\n{table}"

    def _build_summary(self) -> Summary:
        names = [*map(str, self.names[:MAX_DISPLAYED_MATRIX_SIZE])]
        rows = [
            (name, *(f"{value:z.4f}" for value in self.values[index, : len(names)]))
            for index, name in enumerate(names)
        ]
        return Summary(
            f"{STATISTIC_NAMES[self.kind]} between {format_names(self.names)}",
            None,
            [TextTable(("", *names), rows), *describe_omitted_rows(len(self.names) - len(names))],
        )
