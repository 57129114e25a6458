"""The colors, figures and labels that all plots share."""

from collections.abc import Hashable

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
lazy from matplotlib import pyplot

from .._display import format_label

# As in the reports: the first sample or the reference is blue, the second or the batch red.
FIRST_COLOR, SECOND_COLOR, NULL_COLOR = "#2166ac", "#b2182b", "#b8c4ce"
MAX_NAME_LENGTH, MAX_TICK_COUNT = 24, 30


def resolve_axes(ax: Axes | None, height: float = 4.0, width: float = 6.4) -> Axes:
    if ax is not None:
        return ax
    return pyplot.figure(figsize=(width, height), layout="constrained").add_subplot()


def format_name(name: Hashable) -> str:
    """Draw the result with `parse_math=False`, since it may contain dollar signs."""
    return format_label(name, MAX_NAME_LENGTH)


def set_date_ticks(axis: Axis) -> None:
    """For an axis in days since 1970."""
    locator = AutoDateLocator()  # type: ignore[no-untyped-call]
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
