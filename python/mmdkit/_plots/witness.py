"""The plot of a witness function."""

import math
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from .._data.tables import Schema
from .._types import Array, FloatArray
from .style import FIRST_COLOR, SECOND_COLOR, resolve_axes, set_date_ticks

type WitnessFunction = Callable[[FloatArray], FloatArray]

# Lighter than the samples' colors, so that the points remain visible on it.
WITNESS_COLORMAP = LinearSegmentedColormap.from_list("witness", ["#ee9a80", "white", "#7db4d8"])
MAX_PLOTTED_ROWS = 1000


def plot_witness(
    witness: WitnessFunction, x: Array, y: Array, schema: Schema | None, ax: Axes | None = None
) -> Axes:
    """Plots the witness function of samples with one or two columns."""
    ax = resolve_axes(ax)
    x, y = (
        np.asarray(sample[:: math.ceil(len(sample) / MAX_PLOTTED_ROWS)], dtype=float)
        for sample in (x, y)
    )
    is_univariate = x.shape[1] == 1
    low, high = np.quantile(np.vstack([x, y]), [0.002, 0.998], axis=0)
    margin = np.where(high > low, (high - low) / 10, 1.0)
    grids = np.linspace(low - margin, high + margin, 400 if is_univariate else 80).T
    (_draw_curve if is_univariate else _draw_heatmap)(ax, witness, grids, x, y)
    ax.set_xlim(grids[0, 0], grids[0, -1])
    ax.set_title("Witness: blue where x has more mass, red where y has", fontsize="medium")
    _label_axes(ax, schema, x.shape[1])
    ax.legend(loc="upper right", bbox_to_anchor=(1, 0.94), markerscale=2)
    return ax


def _label_axes(ax: Axes, schema: Schema | None, column_count: int) -> None:
    for index, axis in enumerate((ax.xaxis, ax.yaxis)[:column_count]):
        label, kind = "value" if column_count == 1 else f"column {index}", "number"
        if schema is not None:
            name = schema.list_numeric_names()[index]
            kind = schema.kinds[name]
            if schema.is_named:
                label = f"{name}[{index}]" if schema.vector_sizes.get(name, 1) > 1 else str(name)
        axis.set_label_text(f"{label} (days)" if kind == "duration" else label, parse_math=False)
        if kind == "date":  # Matplotlib also counts days from 1970
            set_date_ticks(axis)


def _draw_curve(
    ax: Axes, witness: WitnessFunction, grids: FloatArray, x: FloatArray, y: FloatArray
) -> None:
    grid, values = grids[0], witness(grids.T)
    ax.plot(grid, values, color="black")
    for name, sample, color, sign in (("x", x, FIRST_COLOR, 1), ("y", y, SECOND_COLOR, -1)):
        clipped_values = sign * np.maximum(sign * values, 0)
        ax.fill_between(grid, clipped_values, color=color, alpha=0.25, linewidth=0, label=name)
        rug_heights = np.full(len(sample), 0.5 + 0.47 * sign)
        transform = ax.get_xaxis_transform()
        ax.plot(sample[:, 0], rug_heights, "|", color=color, alpha=0.4, transform=transform)
    ax.margins(y=0.15)
    ax.set_ylabel("witness")


def _draw_heatmap(
    ax: Axes, witness: WitnessFunction, grids: FloatArray, x: FloatArray, y: FloatArray
) -> None:
    horizontal, vertical = np.meshgrid(grids[0], grids[1])
    points = np.column_stack([horizontal.ravel(), vertical.ravel()])
    values = witness(points).reshape(vertical.shape)
    limit = float(np.abs(values).max()) or 1.0
    mesh = ax.pcolormesh(
        horizontal,
        vertical,
        values,
        cmap=WITNESS_COLORMAP,
        vmin=-limit,
        vmax=limit,
        shading="gouraud",
    )
    ax.figure.colorbar(mesh, ax=ax, label="witness")
    for name, sample, color in (("x", x, FIRST_COLOR), ("y", y, SECOND_COLOR)):
        ax.scatter(
            sample[:, 0],
            sample[:, 1],
            s=9,
            color=color,
            edgecolors="white",
            linewidths=0.3,
            label=name,
        )
    ax.set_ylim(grids[1, 0], grids[1, -1])
