"""`SegmentRanking`: the result of `DriftResult.rank_segments`."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._data.tables import ColumnName
from .._display import (
    Displayable,
    Summary,
    TextTable,
    convert_to_json,
    create_frame,
    describe_omitted_rows,
)
from .._messages import format_names
from .._types import FloatArray, IndexArray
lazy from .._plots.segments import plot_segments

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MAX_PRINTED_SEGMENTS = 10
_FIELD_NAMES = (
    *("score", "status", "column", "change", "effect_size", "baseline_effect_size"),
    *("reference_size", "batch_size", "reference_fraction", "batch_fraction"),
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SegmentRanking(Displayable):
    """The segments of a drift test. Each sequence has one entry per segment, the most moved first.

    Attributes
    ----------
    by : tuple
        The columns that define the segments.
    segments : tuple
        The categories, values or bins, with None for missing values. Tuples of them if `by` has
        several columns.
    score : numpy.ndarray
        From 0 to 1: how much a column within the segment, or the segment's fraction of the rows,
        moved beyond chance and beyond its variation among the reference's periods.
    status : tuple of {"present", "new", "vanished"}
        A new segment has no row in the reference, and a vanished one has none in the batch.
    column : tuple
        The column that moved most within the segment, or None if none moved.
    change : tuple of str
        What moved most, in the original units.
    effect_size : numpy.ndarray
        Of `column` within the segment, times the probability that it changed at all. NaN for a new
        or vanished segment.
    baseline_effect_size : numpy.ndarray
        Its 95th percentile over the reference's periods. NaN without `period` or `column`.
    reference_size, batch_size : numpy.ndarray
        The segment's row counts.
    reference_fraction, batch_fraction : numpy.ndarray
        Its fractions of the rows.

    Examples
    --------
    >>> import numpy as np, pandas as pd, mmdkit as mk
    >>> prices = np.random.default_rng(0).integers(7, size=900)
    >>> table = pd.DataFrame({"shop": [*"abc"] * 300, "price": prices})
    >>> batch = table[600:].assign(price=lambda rows: rows.price + 10 * (rows.shop == "b"))
    >>> ranking = mk.DriftDetector(table[:600], rng=0).test(batch).rank_segments(by="shop")
    >>> ranking.segments[0], ranking.change[0]
    ('b', 'price: median 3 -> 13')
    """

    by: tuple[ColumnName, ...]
    segments: tuple[Hashable, ...]
    score: FloatArray
    status: tuple[str, ...]
    column: tuple[ColumnName | None, ...]
    change: tuple[str, ...]
    effect_size: FloatArray
    baseline_effect_size: FloatArray
    reference_size: IndexArray
    batch_size: IndexArray

    @property
    def reference_fraction(self) -> FloatArray:
        return self.reference_size / int(self.reference_size.sum())

    @property
    def batch_fraction(self) -> FloatArray:
        return self.batch_size / int(self.batch_size.sum())

    def to_dict(self) -> dict[str, Any]:
        """Converts the ranking to values that `json.dumps` accepts.

        Returns
        -------
        dict
            The attributes as lists, with None for NaN.

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> rows = np.random.default_rng(0).integers(3, size=(600, 2))
        >>> result = mk.DriftDetector(rows[:400], rng=0).test(rows[400:] + [1, 0])
        >>> result.rank_segments(by=0).to_dict()["status"]
        ['new', 'vanished', 'present', 'present']
        """
        segments = [
            [*map(convert_to_json, label)] if isinstance(label, tuple) else convert_to_json(label)
            for label in self.segments
        ]
        columns = {name: [*map(convert_to_json, values)] for name, values in self._list_fields()}
        return {"by": [*self.by], "segments": segments} | columns

    def to_frame(self) -> pd.DataFrame:
        """Converts the ranking to a pandas data frame.

        Returns
        -------
        pandas.DataFrame
            One row per segment, the most moved first, with the other attributes as columns.

        Raises
        ------
        ImportError
            If pandas is not installed.

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> rows = np.random.default_rng(0).integers(3, size=(600, 2))
        >>> result = mk.DriftDetector(rows[:400], rng=0).test(rows[400:] + [1, 0])
        >>> result.rank_segments(by=0).to_frame().status[3]
        'new'
        """
        index_name = self.by if len(self.by) > 1 else self.by[0]
        return create_frame(dict(self._list_fields()), self.segments, index_name)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plots the scores of the 15 segments that moved most, each with its change.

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
        >>> rows = np.random.default_rng(0).integers(3, size=(600, 2))
        >>> result = mk.DriftDetector(rows[:400], rng=0).test(rows[400:] + [1, 0])
        >>> axes = result.rank_segments(by=0).plot()
        """
        return plot_segments(self, ax)

    def _list_fields(self) -> list[tuple[str, list[Any]]]:
        fields = ((name, getattr(self, name)) for name in _FIELD_NAMES)
        return [(name, [*x] if isinstance(x, tuple) else x.tolist()) for name, x in fields]

    def _format_labels(self) -> list[str]:
        return [
            ", ".join("(missing)" if value is None else str(value) for value in values)
            for values in (s if isinstance(s, tuple) else (s,) for s in self.segments)
        ]

    def _build_summary(self) -> Summary:
        rows = [
            (
                label,
                f"{self.score[index]:.2f}",
                f"{self.reference_size[index]:,}",
                f"{self.batch_size[index]:,}",
                self.change[index],
            )
            for index, label in enumerate(self._format_labels()[:MAX_PRINTED_SEGMENTS])
        ]
        items: list[str | TextTable] = [
            TextTable(("segment", "score", "reference rows", "batch rows", "change"), rows),
            *describe_omitted_rows(len(self.segments) - len(rows)),
        ]
        for status in ("new", "vanished"):
            if labels := [
                x for x, s in zip(self.segments, self.status, strict=True) if s == status
            ]:
                items.append(f"{status}: {format_names(labels)}")
        return Summary(f"Segments by {format_names(self.by)}, the most moved first", None, items)
