"""The plot of a series and its change points."""

from matplotlib.axes import Axes

from .._change_points.result import ChangePoints
from .style import FIRST_COLOR, NULL_COLOR, SECOND_COLOR, resolve_axes


def plot_change_points(result: ChangePoints, ax: Axes | None = None) -> Axes:
    ax, (indices, bin_means, segment_means) = resolve_axes(ax, 3.2, 8.0), result._trajectory
    edges = [0, *result.indices, result.size + result.dropped]
    ax.plot(indices, bin_means, color=NULL_COLOR, linewidth=1)
    ax.hlines(segment_means, edges[:-1], edges[1:], color=FIRST_COLOR, linewidth=2, zorder=3)
    for index in result.indices:
        ax.axvline(index, color=SECOND_COLOR, linewidth=1, linestyle="--")
    ax.set(xlabel="row", ylabel="first kernel component", xlim=(0, edges[-1]))
    ax.set_title(result.verdict, fontsize="medium", wrap=True)
    return ax
