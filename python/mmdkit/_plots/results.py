"""Plots of one test, of many tests and of a matrix of statistics."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._results import TestResult
from .._types import FloatArray
from .style import FIRST_COLOR, MAX_TICK_COUNT, NULL_COLOR, SECOND_COLOR, format_name, resolve_axes

# A statistic more than this many null ranges above the null is drawn as an off-scale marker.
MAX_STATISTIC_OFFSET = 3.0
# The fraction of the axes' height that holds data; the rest is for the legend.
DATA_HEIGHT = 0.76
MAX_LISTED_NAMES = 8
MAX_ANNOTATED_SIZE = 10  # larger matrices have no printed values


def plot_null(result: TestResult, ax: Axes | None = None) -> Axes:
    """Plots the statistic and the threshold over the null distribution, if there is one."""
    ax, null, statistic = resolve_axes(ax), result.null_distribution, result.statistic
    marker_x, label = statistic, f"observed, {statistic:.3g}"
    if null is not None and np.ptp(null) > 1e-9 * np.abs(null).max():
        ax.hist(null, bins=min(40, len(null)), color=NULL_COLOR, label=f"{len(null):,} null draws")
        ax.set(ylabel="draws", ylim=(0, ax.get_ylim()[1] / DATA_HEIGHT))
        ax.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        if statistic > null.max() + MAX_STATISTIC_OFFSET * np.ptp(null):
            marker_x, label = float(null.max() + np.ptp(null) / 2), f"{label} (off the scale)"
    else:
        ax.set(yticks=[], ylim=(0, 1))
        ax.plot([0, 0], [0, DATA_HEIGHT], color=NULL_COLOR, linewidth=3, label="no effect")
        ax.margins(x=0.3)
        ax.update_datalim([(x, 0) for x in (statistic, result.threshold) if math.isfinite(x)])
    if math.isfinite(result.threshold):
        ax.axvline(
            result.threshold,
            ymax=DATA_HEIGHT,
            color="black",
            ls="--",
            zorder=3,
            label=f"threshold at alpha = {result.alpha:g}",
        )
    if marker_x == statistic:
        ax.axvline(marker_x, ymax=DATA_HEIGHT, color=SECOND_COLOR, linewidth=2.5, label=label)
    else:
        ax.plot(
            marker_x, ax.get_ylim()[1] / 10, ">", color=SECOND_COLOR, markersize=12, label=label
        )
    ax.set_xlabel(result.statistic_name.replace("^2", "²"))
    ax.set_title(result.verdict.replace("<=", "≤").replace(" (p", "\n(p"), fontsize="medium")
    # Each tick has its own exponent, to match the format of the value in the legend.
    ax.xaxis.set_major_formatter("{x:.4g}")
    ax.locator_params(axis="x", nbins=5)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="upper right", frameon=False, fontsize="small", borderaxespad=0)
    return ax


def plot_pvalues(
    pvalues: FloatArray,
    thresholds: FloatArray,
    rejected_names: Sequence[Hashable],
    title: str,
    ax: Axes | None = None,
) -> Axes:
    """Plots ascending p-values against their ranks. The leading ones are those rejected."""
    ax, ranks, count = resolve_axes(ax), np.arange(1, len(pvalues) + 1), len(rejected_names)
    ax.plot(ranks, ranks / (len(ranks) + 1), color=NULL_COLOR, label="expected with no effect")
    ax.plot(
        ranks, thresholds, color="black", ls="--", marker="_" * (len(ranks) == 1), label="threshold"
    )
    ax.plot(ranks[count:], pvalues[count:], ".", color=FIRST_COLOR, label="not rejected")
    ax.plot(ranks[:count], pvalues[:count], "o", color=SECOND_COLOR, ms=5, label="rejected")
    ax.set(xscale="log", yscale="log", xlabel="rank", ylabel="p-value")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    if len(ranks) < 10:
        ax.set_xticks(ranks)
    ax.set_xticks([], minor=True)
    ax.set_xlim(0.9, 1.1 * len(ranks))
    ax.set_title(title, fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    lines = [
        f"{rank}. {format_name(name)}"
        for rank, name in enumerate(rejected_names[:MAX_LISTED_NAMES], start=1)
    ]
    if count > len(lines):
        lines.append(f"and {count - len(lines):,} more")
    style: dict[str, Any] = {"color": SECOND_COLOR, "fontsize": "small", "va": "top"}
    ax.text(1.04, 0.65, "\n".join(lines), transform=ax.transAxes, parse_math=False, **style)
    return ax


def plot_matrix(
    values: FloatArray, names: Sequence[Hashable], statistic_name: str, ax: Axes | None = None
) -> Axes:
    """Plots a heat map. The diagonal is omitted, because it would set the color scale."""
    ax, size = resolve_axes(ax, height=5.4), len(names)
    values = np.where(np.eye(size, dtype=bool), np.nan, values)
    limit = float(np.fmax.reduce(values, axis=None, initial=0)) or 1.0
    ax.set_facecolor("0.9")
    image = ax.imshow(values, cmap="Reds", vmin=0, vmax=limit, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label=statistic_name.replace("^2", "²"), shrink=0.8)
    ticks = range(0, size, math.ceil(size / MAX_TICK_COUNT))
    labels = [format_name(names[index]) for index in ticks]
    style: dict[str, Any] = {"fontsize": "small", "parse_math": False}
    ax.set_xticks(ticks, labels, rotation=45, ha="right", rotation_mode="anchor", **style)
    ax.set_yticks(ticks, labels, **style)
    if size <= MAX_ANNOTATED_SIZE:
        decimals = max(0, 1 - math.floor(math.log10(limit)))
        for row, column in np.argwhere(np.isfinite(values)).tolist():
            value = values[row, column]
            color = "white" if value > 0.6 * limit else "black"
            text = f"{value:z.{decimals}f}"
            ax.text(column, row, text, ha="center", va="center", color=color, fontsize="x-small")
    return ax
