"""Plots of a drift history: the score over time, and a heat map of columns by periods."""

import math

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from .._data.dataframes import convert_to_days
from .._drift.history import DriftHistory
from .._drift.history_summary import describe_alarm_count, select_alarms
from .._types import FloatArray
from .style import (
    FIRST_COLOR,
    MAX_TICK_COUNT,
    SECOND_COLOR,
    format_name,
    resolve_axes,
    set_date_ticks,
)

FIGURE_WIDTH, SCORE_PLOT_HEIGHT = 9.0, 3.6
REFERENCE_COLOR = "#8d99a6"
MAX_PERIOD_TICK_COUNT, MAX_UNROTATED_LENGTH = 12, 70
# Dates are spaced by time unless gaps would take more than this fraction of the axis.
MAX_GAP_FRACTION = 0.8
# Labeled alarms are at least this fraction of the axis apart.
MAX_LABEL_COUNT, MIN_LABEL_DISTANCE = 4, 0.16
# The heat map's colors span these multiples of the threshold.
COLOR_RANGE = (0.4, 8.0)
DEFAULT_THRESHOLD = 5.0  # sets the scales if no period has a finite threshold


def plot_history(history: DriftHistory, ax: Axes | None = None) -> Axes:
    ax = resolve_axes(ax, height=SCORE_PLOT_HEIGHT, width=FIGURE_WIDTH)
    x, edges = _set_period_axis(ax, history)
    top = _set_score_axis(ax, history)
    scores, size = np.nan_to_num(history.score).clip(0, top), _get_marker_size(history)
    is_normal = ~history.reject & ~history.inconclusive
    for label, mask, color, marker in (
        ("no alarm", is_normal & ~history.in_reference, FIRST_COLOR, "o"),
        ("in the reference", is_normal & history.in_reference, REFERENCE_COLOR, "o"),
        ("inconclusive", history.inconclusive, "#c77700", "x"),
        ("alarm", history.reject, SECOND_COLOR, "D"),
    ):
        if mask.any():
            ax.vlines(x[mask], 0, scores[mask], color=color, alpha=0.3, linewidth=size / 5)
            marker_size = max(size, 4) if label == "alarm" else size
            ax.plot(
                x[mask],
                scores[mask],
                marker,
                color=color,
                ms=marker_size,
                label=label,
                clip_on=False,
            )
    if (mask := np.isfinite(history.score_threshold)).any():
        thresholds = history.score_threshold[mask].repeat(2)
        ax.plot(edges[mask].ravel(), thresholds, "--", color="black", lw=1, label="threshold")
    _label_alarms(ax, history, x, scores)
    ax.set_title(describe_alarm_count(history), fontsize="medium", loc="left")
    ax.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=5 if len(ax.lines) < 4 else 3,
        frameon=False,
        fontsize="small",
        borderaxespad=0,
        columnspacing=1,
    )
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plot_column_history(history: DriftHistory, ax: Axes | None = None) -> Axes:
    """Shows the columns that drifted most often, and then those with the highest scores."""
    max_scores = np.fmax.reduce(history.column_scores, axis=1, initial=0)
    order = np.lexsort((-max_scores, -history.column_drifted.sum(axis=1)))[:MAX_TICK_COUNT]
    ax = resolve_axes(ax, height=_get_heat_map_height(history), width=FIGURE_WIDTH)
    x, edges = _set_period_axis(ax, history)
    low, high = np.multiply(COLOR_RANGE, _get_typical_threshold(history))
    # Every second cell is the gap between two periods.
    values = np.full((len(order), 2 * len(history) - 1), np.nan)
    values[:, ::2] = history.column_scores[order].clip(low, high)
    ax.set_facecolor("0.88")
    mesh = ax.pcolormesh(
        edges.ravel(),
        np.arange(len(order) + 1) - 0.5,
        values,
        cmap=colormaps["OrRd"],
        norm=LogNorm(low, high),
    )
    ax.hlines(np.arange(1, len(order)) - 0.5, edges.min(), edges.max(), color="white", lw=1)
    rows, periods = np.nonzero(history.column_drifted[order])
    size = max(_get_marker_size(history), 3)
    ax.plot(x[periods], rows, "o", color="black", mec="white", mew=size / 8, ms=size)
    ticks = LogLocator(subs=(1, 2, 5))
    ax.figure.colorbar(
        mesh,
        ax=ax,
        label="score",
        extend="max",
        ticks=ticks,
        format="{x:g}",
        pad=0.015,
        aspect=6 + len(order),
    ).minorticks_off()
    names = [format_name(history.columns[index]) for index in order]
    ax.set_yticks(range(len(order)), names, fontsize="small", parse_math=False)
    ax.set_ylim(len(order) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.spines[:].set_visible(False)
    subject = "Columns"
    if len(order) < len(history.columns):
        subject = f"The {len(order)} most drifted of {len(history.columns):,} columns"
    ax.set_title(f"{subject}, with a dot where an alarm names one", fontsize="medium", loc="left")
    return ax


def create_history_figure(history: DriftHistory) -> Figure:
    """Stacks both plots, so that their periods line up."""
    heights = SCORE_PLOT_HEIGHT, _get_heat_map_height(history)
    figure = Figure(figsize=(FIGURE_WIDTH, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(2, height_ratios=[height - 1 for height in heights])
    plot_history(history, figure.add_subplot(grid[0])).set_xlabel("")
    plot_column_history(history, figure.add_subplot(grid[1]))
    return figure


def _get_heat_map_height(history: DriftHistory) -> float:
    return 1.8 + 0.24 * min(len(history.columns), MAX_TICK_COUNT)


def _get_marker_size(history: DriftHistory) -> float:
    return min(6, max(1.5, 60 / math.sqrt(len(history))))


def _get_typical_threshold(history: DriftHistory) -> float:
    thresholds = history.score_threshold[np.isfinite(history.score_threshold)]
    return max(float(np.median(thresholds)), 1) if len(thresholds) else DEFAULT_THRESHOLD


def _set_period_axis(ax: Axes, history: DriftHistory) -> tuple[FloatArray, FloatArray]:
    """Returns each period's position, and its [period, left or right] edges."""
    count = len(history)
    x, step = np.arange(count, dtype=np.float64), 1.0
    is_temporal = False
    if history.periods.dtype.kind == "M" and count > MAX_PERIOD_TICK_COUNT:
        days = convert_to_days(history.periods)
        day_step = float(np.quantile(np.diff(days), 0.25))
        is_increasing = (np.diff(days) > 0).all()  # a local time may be repeated
        if is_increasing and count * day_step >= (1 - MAX_GAP_FRACTION) * np.ptp(days):
            is_temporal = True
            x, step = days, day_step
    if is_temporal:
        set_date_ticks(ax.xaxis)
    else:
        locator = MaxNLocator(MAX_PERIOD_TICK_COUNT, steps=[1, 2, 5, 10], integer=True)
        indices = range(0, count, max(1, round(np.diff(locator.tick_values(0, count))[0])))
        all_labels = history.format_periods()
        labels = [format_name(all_labels[index]) for index in indices]
        ax.set_xticks(indices, labels, parse_math=False)
        if len(labels) * max(map(len, labels)) > MAX_UNROTATED_LENGTH:
            for text in ax.get_xticklabels():
                text.set(rotation=30, ha="right", rotation_mode="anchor", fontsize="small")
    # Neighbors touch unless a period is absent between them; months vary in length.
    distances = np.diff(x)
    margins = (
        np.concatenate([[step], np.where(distances < 1.5 * step, distances, step), [step]]) / 2
    )
    edges = np.column_stack([x - margins[:-1], x + margins[1:]])
    edges = np.maximum.accumulate(edges.ravel()).reshape(-1, 2)  # rounding must not reorder them
    ax.set_xlim(edges[0, 0], edges[-1, 1])
    ax.set_xlabel(format_name(history.period_column), parse_math=False)
    return x, edges


def _set_score_axis(ax: Axes, history: DriftHistory) -> float:
    """Makes the axis logarithmic above the threshold if needed, and returns the highest score."""
    threshold = _get_typical_threshold(history)
    values = np.concatenate([history.score, history.score_threshold])
    top = float(values[np.isfinite(values)].max(initial=threshold))
    if top <= 3 * threshold:
        ax.set(ylabel="score", ylim=(0, 1.25 * top))
        return top
    decades = math.log10(top / threshold)
    ax.set_yscale("symlog", linthresh=threshold, linscale=0.7 * decades)
    linear_ticks = np.asarray(MaxNLocator(3, steps=[1, 2, 5, 10]).tick_values(0, threshold))
    locator = LogLocator(
        subs=(1, 2, 5) if decades < 2.2 else (1,), numticks=8 if decades > 6 else 30
    )
    ticks = np.asarray(locator.tick_values(threshold, top))
    ticks = np.append(
        linear_ticks[linear_ticks <= threshold], ticks[ticks > threshold * 10 ** (decades / 10)]
    )
    ax.set_yticks(ticks, [f"{tick:,g}" for tick in ticks])
    ax.set(ylabel="score (logarithmic above the threshold)", ylim=(0, top * 10 ** (0.3 * decades)))
    ax.yaxis.label.set_fontsize("small")
    return top


def _label_alarms(ax: Axes, history: DriftHistory, x: FloatArray, scores: FloatArray) -> None:
    """Names the period and the leading column of the strongest alarms."""
    left, right = ax.get_xlim()
    positions, labels = (x - left) / (right - left), history.format_periods()
    labeled: list[int] = []
    for index in sorted(select_alarms(history, 5 * MAX_LABEL_COUNT), key=lambda i: -scores[i]):
        distances = np.abs(positions[labeled] - positions[index])
        if len(labeled) == MAX_LABEL_COUNT or (distances < MIN_LABEL_DISTANCE).any():
            continue
        labeled.append(index)
        names = [labels[index], *history.results[index].drifted_columns[:1]]
        position = positions[index]
        ax.annotate(
            "\n".join(map(format_name, names)),
            (x[index], scores[index]),
            xytext=(0, 5),
            textcoords="offset points",
            ha="left" if position < 0.04 else "right" if position > 0.96 else "center",
            va="bottom",
            color=SECOND_COLOR,
            fontsize="x-small",
            parse_math=False,
        )
