"""The plot of a ranking of segments."""

from matplotlib.axes import Axes

from .._display import format_label
from .._drift.segment_ranking import SegmentRanking
from .style import FIRST_COLOR, SECOND_COLOR, format_name, resolve_axes

MAX_BAR_COUNT, MAX_CHANGE_LENGTH = 15, 48
_STATUS_COLORS = frozendict(present=SECOND_COLOR, new="#c77700", vanished=FIRST_COLOR)


def plot_segments(ranking: SegmentRanking, ax: Axes | None = None) -> Axes:
    count = min(len(ranking.segments), MAX_BAR_COUNT)
    ax = resolve_axes(ax, height=1.2 + 0.26 * count, width=8)
    colors = [_STATUS_COLORS[status] for status in ranking.status[:count]]
    ax.barh(range(count), ranking.score[:count], height=0.7, color=colors)
    labels = [
        f"{format_name(label)} ({size:,})"
        for label, size in zip(ranking._format_labels()[:count], ranking.batch_size, strict=False)
    ]
    ax.set_yticks(range(count), labels, fontsize="small", parse_math=False)
    changes = [
        format_label(x.replace("->", "→"), MAX_CHANGE_LENGTH) for x in ranking.change[:count]
    ]
    change_axis = ax.secondary_yaxis("right")
    change_axis.set_yticks(range(count), changes, fontsize="small", parse_math=False)
    change_axis.spines[:].set_visible(False)
    for axes in (ax, change_axis):
        axes.tick_params(axis="y", length=0)
    ax.set(xlim=(0, 1), ylim=(count - 0.5, -0.5), xlabel="score", axisbelow=True)
    ax.grid(axis="y", color="0.92")
    title = f"Segments by {', '.join(map(format_name, ranking.by))} (rows in the batch)"
    ax.set_title(title, fontsize="medium", parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
