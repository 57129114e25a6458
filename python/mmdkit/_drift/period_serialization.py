"""The saved keys of the options `period` and `columns`, and of a history (docs/file-format.md).

As in `serialization`, a malformed document raises `ValueError`, `TypeError` or `LookupError`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._data.options import check_choice, check_count, check_probability
from .._data.tables import CategoricalColumn, ColumnName, Table
from .._kernels.base import Kernel
from .._messages import Message
from .._resampling.pvalues import TestDecision
from .._types import BoolArray, FloatArray, IndexArray
from .archive import Document
from .column_features import DEDICATED_CELL_COUNT
from .inputs import Batch, ReferenceData
from .period_features import (
    MISSING_CELL,
    QUANTILE_COUNT,
    FeatureParameters,
    PeriodFeatures,
)
from .period_labels import PeriodGroups, PeriodLabels
from .period_model import FeatureFit, PeriodModel
from .period_null import PeriodNull
from .reference import Reference
from .results import DriftResult
from .selection import ColumnSelection, check_column_name
from .serialization import (
    LOADED_KINDS,
    SAVED_KINDS,
    STATE_KEY,
    build_document,
    check_categories,
    deserialize_reference,
    read_array,
)

HISTORY_NAME = "DriftHistory"
MAX_DESIGN_EFFECT, MAX_SIZE_EXPONENT = 1e15, 10  # beyond what any fit gives
LABEL_DTYPES = (
    *("<M8[D]", "<M8[us]", "<M8[ns]", "<m8[D]", "<m8[us]", "<m8[ns]"),
    *("<i8", "<f8", "|O"),
)


class HistoryRecord(NamedTuple):
    """What a `DriftHistory` is built from."""

    data: ReferenceData
    batch: Batch  # the rows of all periods
    period_column: ColumnName
    groups: PeriodGroups
    results: Sequence[DriftResult]
    scores: FloatArray  # [column or alarm, period]
    score_threshold: float
    in_reference: BoolArray


def serialize_period_state(
    data: ReferenceData, selection: ColumnSelection | None, null: PeriodNull | None
) -> Document:
    """Returns the optional keys of a `DriftDetector`'s state."""
    section = _serialize_reference_data(data)
    if selection is not None:
        section["selection"] = _serialize_selection(selection)
    if null is not None:
        section["period_null"] = _serialize_period_null(null)
    return section


def deserialize_period_state(
    section: Document, reference: Reference
) -> tuple[ReferenceData, ColumnSelection | None, PeriodNull | None]:
    data, selection, null = _deserialize_reference_data(section, reference), None, None
    if "selection" in section:
        selection = _deserialize_selection(section["selection"], reference)
        if selection.period is not None:
            null = _deserialize_period_null(section["period_null"], data)
    return data, selection, null


def _serialize_reference_data(data: ReferenceData) -> Document:
    section: Document = {}
    if data.period_codes is not None:
        section["row_periods"] = data.period_codes.astype(np.int32)
    if data.extra_table is not None:
        section["extra_table"] = _serialize_table(data.extra_table)
    return section


def _deserialize_reference_data(section: Document, reference: Reference) -> ReferenceData:
    row_count, codes, table = reference.row_count, None, None
    if "row_periods" in section:
        codes = _read_indices(section, "row_periods", row_count, limit=row_count)
    if "extra_table" in section:
        table = _deserialize_table(section["extra_table"], row_count)
    return ReferenceData(reference, codes, table)


def _serialize_selection(selection: ColumnSelection) -> Document:
    return {
        "reference_columns": selection.reference_names,
        "named": selection.is_named,
        "period": selection.period,
        "columns": selection.columns,
    }


def _deserialize_selection(section: Document, reference: Reference) -> ColumnSelection:
    period, columns = section["period"], section["columns"]
    selection = ColumnSelection(
        [check_column_name("columns", name) for name in section["reference_columns"]],
        bool(section["named"]),
        None if period is None else check_column_name("period", period),
        None if columns is None else [*columns],
    )
    if selection.list_compared_names() != [*reference.encoder.kinds]:
        raise ValueError("the selected columns are not those of the encoding")
    return selection


def _serialize_period_null(null: PeriodNull) -> Document:
    parameters, model = null.features.parameters, null.model
    return {
        "labels": null.labels,
        "digests": null.digests,
        "statistics": null.statistics,
        "scores": null.scores,
        "quantiles": parameters.quantiles,
        "outlier_limits": parameters.outlier_limits,
        "running_columns": parameters.running_indices.astype(np.int32),
        "category_cells": parameters.category_cells.astype(np.int32),
        "category_period_counts": parameters.period_counts.astype(np.int32),
        "rare_fractions": parameters.rare_fractions,
        "segments": parameters.segments.astype(np.int32),
        "size_range": model.size_range,
        "design_effect": model.design_effect,
        "size_exponent": model.size_exponent,
        "independent_rows": model.has_independent_rows,
        "fit": np.array(model.fit),
    }


def _deserialize_period_null(section: Document, data: ReferenceData) -> PeriodNull:
    if data.period_codes is None:
        raise ValueError("row_periods is missing")
    reference, period_count = data.reference, int(data.period_codes.max()) + 1
    encoder, scored_count = reference.encoder, check_count("labels", len(section["labels"]))
    category_count = sum(map(len, encoder.categories.values()))
    numeric_count, running_count = encoder.numeric_column_count, len(section["running_columns"])
    segment_limits = np.array([len(encoder.categories), DEDICATED_CELL_COUNT])
    parameters = FeatureParameters(
        read_array(section, "quantiles", numeric_count, QUANTILE_COUNT),
        read_array(section, "outlier_limits", 2, numeric_count),
        _read_indices(section, "running_columns", running_count, limit=numeric_count),
        _read_indices(section, "category_cells", category_count, limit=MISSING_CELL),
        _read_indices(section, "category_period_counts", category_count, limit=period_count + 1),
        read_array(section, "rare_fractions", len(encoder.categories)),
        _read_indices(section, "segments", len(section["segments"]), 2, limit=segment_limits),
    )
    features = PeriodFeatures(reference, parameters, period_count)
    fit = read_array(section, "fit", len(FeatureFit._fields), len(features.layout.kinds))
    low, high = map(float, section["size_range"])
    design_effect, exponent = float(section["design_effect"]), float(section["size_exponent"])
    if not (
        1 <= low <= high <= reference.row_count
        and 1 <= design_effect <= MAX_DESIGN_EFFECT
        and abs(exponent) < MAX_SIZE_EXPONENT
    ):
        raise ValueError("size_range, design_effect or size_exponent is out of range")
    if len(section["digests"]) != scored_count:
        raise ValueError("labels and digests differ in length")
    return PeriodNull(
        features,
        PeriodModel(
            features.layout,
            FeatureFit(*fit),
            (low, high),
            bool(section["independent_rows"]),
            design_effect,
            exponent,
        ),
        [*map(str, section["labels"])],
        [*map(str, section["digests"])],
        read_array(section, "statistics", scored_count),
        read_array(section, "scores", scored_count, len(encoder.kinds) + 1),
    )


def serialize_history(record: HistoryRecord) -> Document:
    (values, utc_times), (table, extra_table) = record.groups.labels, record.batch
    first = record.results[0]
    # With `period`, all results share the same two null distributions.
    nulls = {
        id(null): null
        for result in record.results
        for null in (result.null_distribution, result._column_decision.null_distribution)
    }
    null_indices = {key: index for index, key in enumerate(nulls)}
    state = _serialize_reference_data(record.data) | {
        "alpha": first.alpha,
        "min_effect": first.min_effect,
        "seed": first.seed,
        "period": record.period_column,
        "label_dtype": values.dtype.str,
        "labels": (values.view(np.int64) if values.dtype.kind in "mM" else values).tolist(),
        "utc_times": None if utc_times is None else utc_times.view(np.int64).tolist(),
        "tested_table": _serialize_table(table),
        "tested_extra_table": extra_table and _serialize_table(extra_table),
        "tested_row_periods": record.groups.codes.astype(np.int32),
        "scores": record.scores,
        "score_threshold": record.score_threshold,
        "in_reference": record.in_reference.tolist(),
        "nulls": [*nulls.values()],
        "results": [_serialize_result(result, null_indices) for result in record.results],
    }
    return build_document(HISTORY_NAME, record.data.reference, state, None)


def deserialize_history(document: Document, kernel: Kernel) -> HistoryRecord:
    state, reference = document[STATE_KEY], deserialize_reference(document, kernel)
    data = _deserialize_reference_data(state, reference)
    labels = PeriodLabels(
        np.array(state["labels"], check_choice("label_dtype", state["label_dtype"], LABEL_DTYPES)),
        None if state["utc_times"] is None else np.array(state["utc_times"], "M8[ms]"),
    )
    if (labels.values != labels.values).any():
        raise ValueError("a label is missing")
    row_count, period_count = len(state["tested_row_periods"]), len(labels.values)
    codes = _read_indices(state, "tested_row_periods", row_count, limit=period_count)
    groups, extra_section = PeriodGroups(labels, codes), state["tested_extra_table"]
    batch = Batch(
        _deserialize_table(state["tested_table"], row_count),
        extra_section and _deserialize_table(extra_section, row_count),
    )
    scores = np.asarray(state["scores"], np.float64).reshape(-1, period_count)
    if batch.table.kinds != reference.encoder.kinds or len(scores) != len(batch.table.kinds) + 1:
        raise ValueError("the tested columns are not those of the encoding")
    results = [
        _deserialize_result(section, state, data, batch.select_rows(indices))
        for section, indices in zip(state["results"], groups.list_row_indices(), strict=True)
    ]
    return HistoryRecord(
        data=data,
        batch=batch,
        period_column=check_column_name("period", state["period"]),
        groups=groups,
        results=results,
        scores=scores,
        score_threshold=float(state["score_threshold"]),
        in_reference=np.array(state["in_reference"], dtype=bool).reshape(period_count),
    )


def _serialize_result(result: DriftResult, null_indices: Mapping[int, int]) -> Document:
    effect, decision = result.effect, result._column_decision
    return {
        "decision": [result.statistic, result.pvalue, result.threshold],
        "null": null_indices[id(result.null_distribution)],
        "score_decision": [decision.statistic, decision.pvalue, decision.threshold],
        "score_null": null_indices[id(decision.null_distribution)],
        "method": result.method,
        "level": result.level,
        "block_size": result.block_size,
        "notes": [*map(str, result.notes)],
        "effect": [effect.estimate, effect.low, effect.high, effect.standard_error],
        "columns": [*result._column_pvalues.items()],
        "drifted_columns": result._drifted_names,
        "neighbor_pvalue": result.neighbor_pvalue,
        "row_scores": result.row_scores,
    }


def _deserialize_result(
    section: Document, state: Document, data: ReferenceData, batch: Batch
) -> DriftResult:
    alpha = check_probability("alpha", state["alpha"])
    statistic, pvalue, threshold = map(float, section["decision"])
    score, score_pvalue, score_threshold = map(float, section["score_decision"])
    level = check_choice("level", section["level"], ("exact", "approximate"))
    pvalues = {name: float(value) for name, value in section["columns"]}
    if not {*section["drifted_columns"]} <= pvalues.keys() == batch.table.kinds.keys():
        raise ValueError("a result's columns are not those of the encoding")
    return data.create_result(
        batch,
        statistic=statistic,
        pvalue=pvalue,
        alpha=alpha,
        threshold=threshold,
        null_distribution=state["nulls"][section["null"]],
        method=str(section["method"]),
        level=level,
        seed=state["seed"],
        block_size=section["block_size"],
        notes=tuple(Message(str(note)) for note in section["notes"]),
        effect=data.create_effect(1 - alpha, *map(float, section["effect"])),
        min_effect=state["min_effect"],
        row_scores=read_array(section, "row_scores", len(batch.table)),
        neighbor_pvalue=section["neighbor_pvalue"],
        _column_pvalues=pvalues,
        _drifted_names=[*section["drifted_columns"]],
        _column_decision=TestDecision(
            score, score_pvalue, score_threshold, state["nulls"][section["score_null"]], "", level
        ),
    )


def _serialize_table(table: Table) -> Document:
    categories = table.get_categories()
    codes = [column.codes for column in table.categorical_columns.values()]
    values = table.numeric_values
    return {
        "columns": [
            [name, SAVED_KINDS[kind], categories.get(name), table.vector_sizes.get(name)]
            for name, kind in table.kinds.items()
        ],
        "named": table.is_named,
        "numbers": values if values.dtype == np.float32 else values.astype(np.float64, copy=False),
        "codes": np.array(codes, np.int32).reshape(len(codes), len(table)) + 1,
    }


def _deserialize_table(section: Document, row_count: int) -> Table:
    columns, values = section["columns"], np.asarray(section["numbers"])
    kinds = {
        check_column_name("columns", name): LOADED_KINDS[check_choice("kind", kind, LOADED_KINDS)]
        for name, kind, *_ in columns
    }
    categories = {name: [*values] for name, _, values, _ in columns if kinds[name] == "category"}
    check_categories(categories)
    sizes = {
        name: check_count("size", size) for name, *_, size in columns if kinds[name] == "vector"
    }
    limits = np.array([len(values) + 1 for values in categories.values()]).reshape(-1, 1)
    codes = _read_indices(section, "codes", len(categories), row_count, limit=limits) - 1
    categorical_columns = {
        name: CategoricalColumn(column_codes, categories[name])
        for name, column_codes in zip(categories, codes, strict=True)
    }
    numeric_count = len(kinds) - len(categories) - len(sizes) + sum(sizes.values())
    if values.dtype.kind != "f" or values.shape != (row_count, numeric_count):
        raise ValueError("numbers does not match the columns")
    return Table(kinds, values, categorical_columns, bool(section["named"]), {}, sizes)


def _read_indices(section: Document, key: str, *shape: int, limit: int | IndexArray) -> IndexArray:
    array = read_array(section, key, *shape, dtype=np.int32)
    if ((array < 0) | (array >= limit)).any():
        raise ValueError(f"{key} has an index that is out of range")
    return array.astype(np.int64)
