"""Splits the pooled rows of a drift test into segments, and measures how much each one moved."""

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._data.encoding import EncodedTable
from .._data.tables import MISSING_CODE, CategoricalColumn, Column, ColumnKind, ColumnName, Table
from .._messages import format_names
from .._types import Array, FloatArray, IndexArray
from ..exceptions import OptionError
from .column_comparison import CellPair, locate_encoded_columns
from .descriptions import ColumnDigest, describe_change, format_rate, format_value, list_categories
from .effect_size import (
    MISSING_CELL,
    GroupEffects,
    compare_group_fractions,
    compare_groups,
    shrink_effects,
)
from .explanation import Explanation
from .segment_ranking import SegmentRanking

MAX_SEGMENT_COUNT = 5000
# A numeric column with more distinct values is cut at the reference's quantiles.
MAX_DISTINCT_VALUE_COUNT, BIN_COUNT = 31, 5
COARSE_QUANTILES = (0.2, 0.8)
BASELINE_QUANTILE = 0.95  # of a segment's effect sizes in the reference's periods
MIN_SCORE = 0.01  # below it, no change is named


class _Effects(NamedTuple):
    """Shrunk effect sizes, with one entry per segment."""

    observed: FloatArray
    baseline: FloatArray

    def compute_scores(self) -> FloatArray:
        return np.sqrt(np.maximum(self.observed**2 - self.baseline**2, 0))


def rank_segments(
    explanation: Explanation, by: ColumnName | Sequence[ColumnName]
) -> SegmentRanking:
    summary = explanation.summary
    tables = summary.reference.decode_table(), explanation.batch
    encoded = summary.reference.encoder.encode_table(explanation.batch)
    by_names, segments, labels = _assign_segments(explanation, tables, encoded, by)
    is_batch = np.arange(len(segments)) >= len(tables[0])
    old_sizes, new_sizes = (
        np.bincount(segments[mask], minlength=len(labels)) for mask in (~is_batch, is_batch)
    )
    cell_columns = [
        (name, cells)
        for name, pairs in summary.generate_cell_pairs(encoded)
        if name not in by_names
        for pair in pairs
        for cells in _list_pooled_cells(pair, tables[0].kinds[name])
    ]
    comparison_count = len(labels) * (len(cell_columns) + 1)
    old_segments, periods = segments[~is_batch], summary.period_indices

    def summarize_effects(observed: GroupEffects, baseline: GroupEffects | None) -> _Effects:
        effects = _Effects(np.zeros(len(labels)), np.zeros(len(labels)))
        effects.observed[observed.segments] = shrink_effects(observed, comparison_count)
        if baseline is not None:
            values = shrink_effects(baseline, comparison_count)
            present, counts = np.unique(baseline.segments, return_counts=True)
            ranks = counts.cumsum() - counts + np.ceil(BASELINE_QUANTILE * counts).astype(int) - 1
            effects.baseline[present] = values[np.lexsort((values, baseline.segments))][ranks]
        return effects

    # The effect size is symmetric, and the Bayes factor is more powerful for the smaller sample.
    groups = np.where(is_batch == (new_sizes <= old_sizes)[segments], 0, -1)
    column_effects = [
        summarize_effects(
            compare_groups(cells, segments, groups),
            None if periods is None else compare_groups(cells[~is_batch], old_segments, periods),
        )
        for _, cells in cell_columns
    ]
    baseline_fractions = None
    if periods is not None:
        keys = np.unique(periods, return_inverse=True)[1] * len(labels) + old_segments
        counts = np.bincount(keys, minlength=(keys.max() // len(labels) + 1) * len(labels))
        baseline_fractions = compare_group_fractions(counts.reshape(-1, len(labels)), old_sizes)
    fraction_scores = summarize_effects(
        compare_group_fractions(new_sizes[None], old_sizes + new_sizes), baseline_fractions
    ).compute_scores()

    # The first entry stands for no column, and is selected unless a column reaches MIN_SCORE.
    effects = _Effects(*np.stack([np.zeros((2, len(labels))), *column_effects], axis=1))
    scores = effects.compute_scores()
    best = np.where(scores.max(axis=0) >= MIN_SCORE, scores.argmax(axis=0), 0)
    columns = [cell_columns[index - 1][0] if index else None for index in best.tolist()]
    effect_sizes, baseline_sizes = (values[best, np.arange(len(labels))] for values in effects)
    changes = _describe_changes(explanation, tables, segments, columns, effect_sizes)
    old_fractions, new_fractions = old_sizes / old_sizes.sum(), new_sizes / new_sizes.sum()
    statuses = np.select([old_sizes == 0, new_sizes == 0], ["new", "vanished"], "present")
    column_scores = scores.max(axis=0)
    for index in np.flatnonzero(
        (fraction_scores > column_scores.clip(MIN_SCORE)) | (statuses != "present")
    ):
        rates = f"{format_rate(old_fractions[index])} -> {format_rate(new_fractions[index])}"
        prefix = "" if statuses[index] == "present" else f"{statuses[index]}: "
        changes[index] = f"{prefix}{rates} of the rows"
    scores = np.maximum(column_scores, fraction_scores)
    order = np.lexsort((-old_sizes, -new_sizes, -scores.round(12)))
    return SegmentRanking(
        by=by_names,
        segments=tuple(labels[index] for index in order),
        score=scores[order],
        status=tuple(statuses[order].tolist()),
        column=tuple(columns[index] for index in order),
        change=tuple(changes[index] for index in order),
        effect_size=np.where(statuses == "present", effect_sizes, math.nan)[order],
        baseline_effect_size=np.where(best * (periods is not None), baseline_sizes, math.nan)[
            order
        ],
        reference_size=old_sizes[order],
        batch_size=new_sizes[order],
    )


def _list_pooled_cells(pair: CellPair, kind: ColumnKind) -> list[Array]:
    """Ordered cells also come merged into three, in which a few rows are enough to show a shift."""
    cells = np.concatenate([sample.indices for sample in pair])
    if kind == "category":
        return [cells]
    counts = np.bincount(cells)[1:]
    midranks = (counts.cumsum() - counts / 2) / max(int(counts.sum()), 1)
    merged_cells = np.append(MISSING_CELL, 1 + np.searchsorted(COARSE_QUANTILES, midranks))
    return [cells, merged_cells.astype(cells.dtype)[cells]]


def _describe_changes(
    explanation: Explanation,
    tables: tuple[Table, Table],
    segments: IndexArray,
    names: Sequence[ColumnName | None],
    effect_sizes: FloatArray,
) -> list[str]:
    """Describes the change of the column `names[i]` within segment i."""
    samples = [*map(explanation.summary.simplify_columns, tables)]
    changes, sample_segments = [], np.split(segments, [len(tables[0])])
    for segment, name in enumerate(names):
        if name is None:
            changes.append("")
            continue
        before, after = (
            ColumnDigest.from_column(tables[0].kinds[name], _select_rows(sample[name], mask))
            for sample, mask in zip(samples, (s == segment for s in sample_segments), strict=True)
        )
        changes.append(f"{name}: {describe_change(before, after, effect_sizes[segment])}")
    return changes


def _select_rows(column: Column, mask: Array) -> Column:
    if isinstance(column, CategoricalColumn):
        return column._replace(codes=column.codes[mask])
    return np.asarray(column[mask])


def _assign_segments(
    explanation: Explanation,
    tables: tuple[Table, Table],
    encoded: EncodedTable,
    by: ColumnName | Sequence[ColumnName],
) -> tuple[tuple[ColumnName, ...], IndexArray, list[Hashable]]:
    """Returns the names in `by`, the segment of each pooled row, and the segments' labels."""
    old_columns, new_columns = (table.get_columns() for table in tables)
    if explanation.get_extra_tables is not None:
        for columns, table in zip(
            (old_columns, new_columns), explanation.get_extra_tables(), strict=True
        ):
            columns.update(table.get_columns())
    names = _check_segment_columns(by, {name: kind for name, (kind, _) in old_columns.items()})
    reference = explanation.summary.reference
    locations, factors = locate_encoded_columns(reference.encoder), []
    segments = np.zeros(sum(map(len, tables)), dtype=np.int64)
    for name in names:
        (kind, old), (_, new) = old_columns[name], new_columns[name]
        if isinstance(old, CategoricalColumn) and isinstance(new, CategoricalColumn):
            factor = CategoricalColumn.concatenate_rows([old, new])
        else:
            keys = values = np.concatenate([np.asarray(old), np.asarray(new)])
            if name in locations:
                arrays = reference.encoded_array, encoded.rows.arrays[0]
                keys = np.concatenate([array[:, locations[name].start] for array in arrays])
            factor = _bin_values(kind, keys, values, len(tables[0]))
        factors.append(factor)
        keys = segments * (len(factor.categories) + 1) + factor.codes + 1
        _, first_rows, segments = np.unique(keys, return_index=True, return_inverse=True)
    if len(first_rows) > MAX_SEGMENT_COUNT:
        raise OptionError(
            f"by={by!r} gives {len(first_rows):,} segments, but at most {MAX_SEGMENT_COUNT:,} can "
            "be ranked; select a column with fewer categories, or fewer columns",
            option="by",
            value=by,
        )
    labels = [factor._replace(codes=factor.codes[first_rows]) for factor in factors]
    rows = zip(*map(list_categories, labels), strict=True)
    return names, segments, [row if len(names) > 1 else row[0] for row in rows]


def _check_segment_columns(
    by: ColumnName | Sequence[ColumnName], kinds: dict[ColumnName, ColumnKind]
) -> tuple[ColumnName, ...]:
    names: list[Any] = [*by] if isinstance(by, list | tuple) else [by]
    valid_names = [name for name, kind in kinds.items() if kind != "vector"]
    if not names or not all(isinstance(name, Hashable) and name in valid_names for name in names):
        raise OptionError(
            f"by={by!r} must be a column or a list of columns that both samples have, other than "
            f"vectors; select among {format_names(valid_names, 20) or 'none'}",
            option="by",
            value=by,
        )
    return tuple(dict.fromkeys(valid_names[valid_names.index(name)] for name in names))


def _bin_values(
    kind: ColumnKind, keys: Array, values: Array, reference_size: int
) -> CategoricalColumn:
    """`keys` order the rows without the rounding of decoding, and `values` give the labels."""
    present_indices = np.flatnonzero(~np.isnan(values))
    # The last row of each value is in the batch, whose values are exact, if any is.
    indices = present_indices[::-1]
    distinct_keys, first_indices = np.unique(keys[indices], return_index=True)
    distinct_values = values[indices[first_indices]]
    if len(distinct_keys) <= MAX_DISTINCT_VALUE_COUNT:
        cuts = distinct_keys
        labels: list[Hashable] = [_convert_label(kind, value) for value in distinct_values.tolist()]
    else:
        old_indices = present_indices[present_indices < reference_size]
        levels = np.arange(1, BIN_COUNT) / BIN_COUNT
        sample = keys[old_indices if len(old_indices) else present_indices]
        cuts = np.unique(np.quantile(sample, levels, method="lower"))
        cut_values = distinct_values[np.searchsorted(distinct_keys, cuts)].tolist()
        texts = [format_value(kind, value, 6) for value in cut_values]
        inner_labels = (f"({low}, {high}]" for low, high in itertools.pairwise(texts))
        labels = [f"<= {texts[0]}", *inner_labels, f"> {texts[-1]}"]
    return CategoricalColumn(
        np.where(np.isnan(values), MISSING_CODE, np.searchsorted(cuts, keys)), labels
    )


def _convert_label(kind: ColumnKind, value: float) -> Hashable:
    if kind != "number":
        return format_value(kind, value)
    value = float(f"{round(value, 12):.13g}")
    return int(value) if value.is_integer() else value
