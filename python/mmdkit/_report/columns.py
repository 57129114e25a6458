"""Summarizes each column of a drift test, in the reference and in the batch."""

from typing import NamedTuple

import numpy as np

from .._data.tables import CategoricalColumn, Column, ColumnKind
from .._display import format_label
from .._drift.column_comparison import ColumnComparison
from .._drift.descriptions import (
    MAX_CATEGORY_LENGTH,
    compute_category_fractions,
    compute_discrimination,
    format_value,
    get_finite_values,
)
from .._drift.explanation import Explanation
from .._drift.results import DriftResult

MAX_CATEGORY_BAR_COUNT = 6
HISTOGRAM_BIN_COUNT = 24
# Values beyond these quantiles go to the outer bins, so that an outlier does not flatten the rest.
HISTOGRAM_QUANTILES = (0.005, 0.995)


class Bar(NamedTuple):
    label: str
    fractions: tuple[float, float]  # of the rows of the reference and of the batch


class Chart(NamedTuple):
    bars: list[Bar]
    axis_labels: tuple[str, str] | None = None  # of a histogram

    @property
    def max_fraction(self) -> float:
        return max((max(bar.fractions) for bar in self.bars), default=0) or 1


class ColumnSummary(NamedTuple):
    name: str
    pvalue: float
    is_drifted: bool
    comparison: ColumnComparison
    chart: Chart | None


def summarize_columns(result: DriftResult, max_chart_count: int) -> list[ColumnSummary]:
    """Returns one summary per column, the most drifted first. A pickle keeps no data to chart."""
    explanation, charts = result._explanation, {}
    if isinstance(explanation, Explanation):
        summary = explanation.summary
        batch_columns = summary.simplify_columns(explanation.batch)
        charts = {
            name: _build_chart(
                explanation.batch.kinds[name], summary.decoded_columns[name], batch_columns[name]
            )
            for name in result.drifted_columns[:max_chart_count]
        }
    drifted_names = {*result.drifted_columns}
    return [
        ColumnSummary(
            str(name), pvalue, name in drifted_names, explanation.columns[name], charts.get(name)
        )
        for name, pvalue in result.columns.items()
    ]


def _build_chart(kind: ColumnKind, reference: Column, batch: Column) -> Chart | None:
    if isinstance(reference, CategoricalColumn) and isinstance(batch, CategoricalColumn):
        before, after = map(compute_category_fractions, (reference, batch))
        bars = [
            Bar(
                format_label(category, MAX_CATEGORY_LENGTH),
                (before.get(category, 0), after.get(category, 0)),
            )
            for category in before | after
        ]
        bars.sort(key=lambda bar: -compute_discrimination(*bar.fractions))
        return Chart(bars[:MAX_CATEGORY_BAR_COUNT])
    samples = [get_finite_values(column) for column in (reference, batch)]
    ends = [np.quantile(sample, HISTOGRAM_QUANTILES) for sample in samples if len(sample)]
    if not ends:
        return None
    low, high = float(np.min(ends)), float(np.max(ends))
    # Integers get whole bins, because bins that hold unequal numbers of them look like a comb.
    # The decoded reference differs from its integers by rounding.
    is_integral = 0.5 < high - low < 1e9 and all(
        np.allclose(sample, sample.round(), rtol=0, atol=1e-4) for sample in samples
    )
    if is_integral:
        samples, low, high = [sample.round() for sample in samples], round(low), round(high)
    span = high - low + is_integral or 1
    width = -(-span // HISTOGRAM_BIN_COUNT) if is_integral else span / HISTOGRAM_BIN_COUNT
    bin_count = round(-(-span // width)) if is_integral else HISTOGRAM_BIN_COUNT
    before_fractions, after_fractions = (
        np.bincount(
            ((sample.clip(low, high) - low) // width).clip(0, bin_count - 1).astype(np.int64),
            minlength=bin_count,
        )
        / max(len(sample), 1)
        for sample in samples
    )
    bars = [
        Bar(format_value(kind, low + index * width), fractions)
        for index, fractions in enumerate(zip(before_fractions, after_fractions, strict=True))
    ]
    return Chart(bars, (format_value(kind, low), format_value(kind, high)))
