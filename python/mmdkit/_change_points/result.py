"""The result of `find_change_points`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from .._display import (
    Displayable,
    Summary,
    TextTable,
    create_frame,
    describe_omitted_rows,
    get_status,
)
from .._kernels.base import Kernel
from .._messages import Message
from .._results import INCONCLUSIVE_CONCLUSION
from .._types import FloatArray, IndexArray
lazy from .._plots.change_points import plot_change_points

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MAX_PRINTED_CHANGES = 10


class Trajectory(NamedTuple):
    """The series along the direction in feature space in which it varies most."""

    indices: IndexArray  # the middle row of each bin
    bin_means: FloatArray
    segment_means: FloatArray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ChangePoints(Displayable):
    """The changes in a series. It is true if there is one. Each array has one entry per change.

    Attributes
    ----------
    indices : numpy.ndarray
        The first row after each change, ascending, so ``np.split(rows, indices)`` gives the
        segments. They count the rows of the input, including any that were dropped.
    pvalues : numpy.ndarray
        Adjusted for the search over the whole series. Each is at most `alpha`.
    statistics : numpy.ndarray
        The size of each change: the biased MMD² between the segments on its two sides.
    inconclusive : bool
        Whether the rows are too few, or too correlated, to show a change. `notes` says why.
    notes : tuple of str
        What the search did about the data, such as correlation, cycles and time columns.
    alpha : float
        The probability of reporting a change that does not exist.
    kernel : Kernel
        With its bandwidth set.
    seed : int
        Pass it as ``rng`` to repeat the search bit for bit.
    size, dropped : int
        The rows used, and the rows dropped for missing values.
    min_size : int
        The smallest number of rows in a segment.
    scaled : bool
        Whether the columns were standardized. The kernel's bandwidth is then in those units.
    verdict : str
        The outcome, in one line.

    Examples
    --------
    >>> import mmdkit as mk
    >>> mk.find_change_points([0] * 30 + [1] * 20, rng=0).verdict
    'Change points: 1 in 50 rows (alpha = 0.05)'
    """

    indices: IndexArray
    pvalues: FloatArray
    statistics: FloatArray
    inconclusive: bool
    notes: tuple[Message, ...]
    alpha: float
    kernel: Kernel
    seed: int
    size: int
    dropped: int
    min_size: int
    scaled: bool
    _trajectory: Trajectory

    def __bool__(self) -> bool:
        return bool(len(self.indices))

    @property
    def verdict(self) -> str:
        count = f"{len(self.indices):,}" if self else "none found"
        outcome = INCONCLUSIVE_CONCLUSION if self.inconclusive else f"{count} in {self.size:,} rows"
        return f"Change points: {outcome} (alpha = {self.alpha:g})"

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to values that `json.dumps` accepts.

        Returns
        -------
        dict
            The attributes. Arrays become lists, and the kernel becomes text.

        Examples
        --------
        >>> import mmdkit as mk
        >>> mk.find_change_points([0] * 30 + [1] * 20, rng=0).to_dict()["indices"]
        [30]
        """
        attributes = {name: value for name, value in vars(self).items() if name != "_trajectory"}
        return attributes | {
            "indices": self.indices.tolist(),
            "pvalues": self.pvalues.tolist(),
            "statistics": self.statistics.tolist(),
            "notes": [str(note) for note in self.notes],
            "kernel": repr(self.kernel),
        }

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a pandas data frame.

        Returns
        -------
        pandas.DataFrame
            One row per change, indexed by `indices`, with the columns "pvalue" and "statistic".

        Raises
        ------
        ImportError
            If pandas is not installed.

        Examples
        --------
        >>> import mmdkit as mk
        >>> mk.find_change_points([0] * 30 + [1] * 20, rng=0).to_frame().index.tolist()
        [30]
        """
        columns = {"pvalue": self.pvalues, "statistic": self.statistics}
        return create_frame(columns, self.indices, "row")

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plots the series as the kernel sees it, with each segment's mean and the changes.

        The curve is the first principal component of the kernel's features over time.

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
        >>> axes = mk.find_change_points([0] * 30 + [1] * 20, rng=0).plot()
        """
        return plot_change_points(self, ax)

    def _build_summary(self) -> Summary:
        changes = zip(self.indices, self.pvalues, self.statistics, strict=True)
        rows = [(f"{index:,}", f"{p:.2g}", f"{size:.3g}") for index, p, size in changes]
        items: list[str | TextTable] = []
        if rows:
            items.append(TextTable(("row", "p-value", "MMD^2"), rows[:MAX_PRINTED_CHANGES]))
        items += describe_omitted_rows(len(rows) - MAX_PRINTED_CHANGES)
        items.append(f"segments of at least {self.min_size:,} rows, seed {self.seed}")
        items.append(f"kernel: {self.kernel!r}{', on standardized columns' * self.scaled}")
        if self.dropped:
            items.append(f"dropped for missing values: {self.dropped:,} rows")
        status = get_status(bool(self), self.inconclusive)
        return Summary(self.verdict, status, [*items, *self.notes])
