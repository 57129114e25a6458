"""The mapping between a detector's objects and the keys of its file (docs/file-format.md).

Every key of a saved detector is written out here, so renaming an attribute cannot change a file.
The order of the keys fixes the order of the arrays. A malformed document raises `ValueError`,
`TypeError` or `LookupError`, which `Detector.load` reports as a damaged file.
"""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._backends.neighbor_lists import NeighborLists
from .._data.column_statistics import ColumnStatistics
from .._data.encoding import TableEncoder
from .._data.options import check_choice, check_count
from .._data.tables import ColumnKind, ColumnName
from .._kernels.base import Kernel
from .._kernels.specification import KernelSpec, has_unset_bandwidth
from .._types import Array, BlockSize, BoolArray, FloatArray
from .._version import __version__
from .archive import Document
from .calibration import check_run_time
from .contamination import MIN_NODE_COUNT, ReferenceNeighbors
from .neighbor_graph import NEIGHBOR_COUNT, NeighborGraph
from .reference import MIN_ROW_COUNT, Reference
from .sliding_window import MIN_HISTORY_ROWS, SlidingWindow, check_window_size
from .thresholds import TieBreaker

DETECTOR_KEY, KERNEL_KEY, STATE_KEY = "detector", "kernel", "state"

SAVED_KINDS: frozendict[ColumnKind, str] = frozendict(
    {
        "number": "number",
        "date": "date",
        "duration": "duration",
        "vector": "vector",
        "category": "label",
    }
)
LOADED_KINDS = frozendict({saved_kind: kind for kind, saved_kind in SAVED_KINDS.items()})
MAX_SUM_OF_SQUARES = 1e300  # beyond what any accepted kernel gives
MAX_TIME = 2**61  # leaves room to add row counts in int64


class BatchState(NamedTuple):
    """The options of a `DriftDetector`, before validation."""

    alpha: float
    min_effect: float | None
    block_size: BlockSize
    resample_count: int
    seed: int


class OnlineState(NamedTuple):
    """The options and the mutable state of an `OnlineDriftDetector`."""

    window_size: int
    expected_run_time: float
    block_size: int | None
    seed: int
    thresholds: FloatArray  # for a window that holds 2, 3, ... `window_size` rows
    tie_breaker: TieBreaker
    reset_time: int
    sliding_window: SlidingWindow


def upgrade_format_1(document: Document) -> None:
    """Adds the keys of format 2, with the values that keep the behavior of format 1."""
    document["metadata"] = "null"
    document["encoding"] |= {"vector_sizes": [], "compresses_tails": False}
    if document[DETECTOR_KEY] == "OnlineDriftDetector":
        document[STATE_KEY] |= {"tie_threshold": 0.0, "tie_probability": 0.0, "reset_time": 0}


def build_document(
    detector_name: str, reference: Reference, state: Document, metadata: Document | None
) -> Document:
    """Returns every section but the kernel, which comes last."""
    mask = reference.subsample_mask
    return {
        DETECTOR_KEY: detector_name,
        "written_by": __version__,
        # As text, so that no key of the metadata can be mistaken for an array's entry.
        "metadata": json.dumps(metadata),
        "encoding": _serialize_encoder(reference.encoder),
        "reference": {
            "rows": reference.encoded_array,
            "gaps": np.packbits(reference.missing_mask),
            "fitted": np.packbits(reference.fit_mask),
            "row_sums": reference.row_sums,
            "squares": reference.sum_of_squares,
            "diagonal": reference.diagonal,
            "correlation_times": reference.correlation_times,
            **({} if mask is None else {"subsample": np.packbits(mask)}),
        },
        STATE_KEY: state,
    }


def deserialize_reference(document: Document, kernel: Kernel) -> Reference:
    section = document["reference"]
    if "subsample" in section and document[DETECTOR_KEY] == "OnlineDriftDetector":
        raise ValueError("an OnlineDriftDetector has no subsample")
    row_count, dtype = len(section["rows"]), np.asarray(section["rows"]).dtype
    encoder = _deserialize_encoder(document["encoding"], dtype)
    fit_mask = _read_mask(section, "fitted", row_count)
    subsample_mask = _read_mask(section, "subsample", row_count) if "subsample" in section else None
    is_fit_row = fit_mask if subsample_mask is None else fit_mask[subsample_mask]
    summed_count = len(is_fit_row)
    if dtype.kind != "f" or summed_count < max(MIN_ROW_COUNT, 2 * int(is_fit_row.sum())):
        raise ValueError("the reference has too few rows, or they are not floating-point")
    if not 0 <= section["squares"] <= MAX_SUM_OF_SQUARES:
        raise ValueError("squares is out of range")
    if has_unset_bandwidth(kernel):
        raise ValueError("the kernel has an unset bandwidth")
    column_count = encoder.encoded_column_count
    array = read_array(section, "rows", row_count, column_count, dtype=dtype)
    codes = array[:, column_count - len(encoder.categories) :]
    if ((codes < -1) | (codes >= [*map(len, encoder.categories.values())]) | (codes % 1 > 0)).any():
        raise ValueError("a category code is out of range")
    return Reference(
        encoder=encoder,
        rows=encoder.build_row_set(array),
        missing_mask=_read_mask(section, "gaps", row_count, encoder.numeric_column_count),
        fit_mask=fit_mask,
        kernel=kernel,
        row_sums=read_array(section, "row_sums", summed_count),
        sum_of_squares=float(section["squares"]),
        diagonal=read_array(section, "diagonal", summed_count),
        correlation_times=np.maximum(read_array(section, "correlation_times", column_count), 1),
        subsample_mask=subsample_mask,
    )


def deserialize_metadata(document: Document) -> Document | None:
    metadata = json.loads(document["metadata"])
    if not isinstance(metadata, dict | None):
        raise ValueError("metadata is neither an object nor null")
    return metadata


def serialize_kernel(kernel: Kernel) -> list[Any]:
    return KernelSpec.from_kernel(kernel).to_json()


def deserialize_kernel(node: list[Any]) -> Kernel:
    return KernelSpec.from_json(node).to_kernel()


def serialize_batch_state(state: BatchState) -> Document:
    return {
        "alpha": state.alpha,
        "min_effect": state.min_effect,
        "block_size": state.block_size,
        "n_resamples": state.resample_count,
        "seed": state.seed,
    }


def deserialize_batch_state(section: Document) -> BatchState:
    return BatchState(
        alpha=section["alpha"],
        min_effect=section["min_effect"],
        block_size=section["block_size"],
        resample_count=section["n_resamples"],
        seed=section["seed"],
    )


def serialize_neighbors(neighbors: ReferenceNeighbors | None) -> Document:
    """Returns further keys of a `DriftDetector`'s state."""
    if neighbors is None:
        return {}
    row_indices, (distances, indices) = neighbors.graph
    return {
        "neighbors": {
            "rows": row_indices.astype(np.int32),
            "indices": indices.astype(np.int32),
            "distances": distances.astype(np.float32),
            "bursts": neighbors.has_bursts,
        }
    }


def deserialize_neighbors(state: Document, reference: Reference) -> ReferenceNeighbors | None:
    if "neighbors" not in state:
        return None
    section, subsample = state["neighbors"], reference.subsample
    count = len(section["rows"])
    rows = read_array(section, "rows", count, dtype=np.int32).astype(np.int64)
    indices = read_array(section, "indices", count, NEIGHBOR_COUNT, dtype=np.int32)
    distances = read_array(section, "distances", count, NEIGHBOR_COUNT, dtype=np.float32)
    if count < MIN_NODE_COUNT or not reference.encoder.numeric_column_count:
        raise ValueError("the neighbor lists are too few, or the reference has no numeric column")
    for values, limit in ((rows, subsample.row_count), (indices, count)):
        if values.min() < 0 or values.max() >= limit:
            raise ValueError("an index of the neighbor lists is out of range")
    lists = NeighborLists(distances.astype(np.float64), indices.astype(np.int64))
    return ReferenceNeighbors(subsample, NeighborGraph(rows, lists), bool(section["bursts"]))


def serialize_online_state(state: OnlineState) -> Document:
    return {
        "window": state.window_size,
        "ert": state.expected_run_time,
        "block_size": state.block_size,
        "seed": state.seed,
        "thresholds": state.thresholds,
        "tie_threshold": state.tie_breaker.threshold,
        "tie_probability": state.tie_breaker.probability,
        "reset_time": state.reset_time,
        "time": state.sliding_window.time,
        "recent_rows": state.sliding_window.history,
        "sums_over_later": state.sliding_window.later_sums,
        "sums_over_reference": state.sliding_window.reference_sums,
    }


def deserialize_online_state(section: Document, encoder: TableEncoder) -> OnlineState:
    window_size, block_size = check_window_size(section["window"]), section["block_size"]
    time = check_count("time", section["time"], 0, MAX_TIME)
    fill_count, max_history = min(time, window_size), max(window_size, MIN_HISTORY_ROWS)
    history_length = min(max(len(section["recent_rows"]), fill_count), max_history)
    history_shape = history_length, encoder.encoded_column_count
    tie_breaker = TieBreaker(float(section["tie_threshold"]), float(section["tie_probability"]))
    if not (math.isfinite(tie_breaker.threshold) and 0 <= tie_breaker.probability <= 1):
        raise ValueError("tie_threshold or tie_probability is out of range")
    return OnlineState(
        window_size=window_size,
        expected_run_time=check_run_time(section["ert"]),
        block_size=None if block_size is None else check_count("block_size", block_size),
        seed=check_count("seed", section["seed"], 0),
        thresholds=read_array(section, "thresholds", window_size - 1),
        tie_breaker=tie_breaker,
        reset_time=check_count("reset_time", section["reset_time"], 0, MAX_TIME),
        sliding_window=SlidingWindow(
            history=read_array(section, "recent_rows", *history_shape, dtype=encoder.dtype),
            later_sums=read_array(section, "sums_over_later", fill_count),
            reference_sums=read_array(section, "sums_over_reference", fill_count),
            time=time,
        ),
    )


def _serialize_encoder(encoder: TableEncoder) -> Document:
    return {
        "columns": [
            [name, SAVED_KINDS[kind], encoder.categories.get(name)]
            for name, kind in encoder.kinds.items()
        ],
        "named": encoder.is_named,
        "from_table": encoder.missing_policy == "indicator",
        "scaled": encoder.standardize,
        "vector_sizes": [
            encoder.vector_sizes[name] for name, kind in encoder.kinds.items() if kind == "vector"
        ],
        "compresses_tails": encoder.compresses_tails,
        "centres": encoder.statistics.means,
        "spreads": encoder.statistics.standard_deviations,
        "gap_shares": encoder.statistics.missing_fractions,
    }


def _deserialize_encoder(section: Document, dtype: np.dtype[Any]) -> TableEncoder:
    columns = section["columns"]
    kinds = {
        name: LOADED_KINDS[check_choice("kind", saved_kind, LOADED_KINDS)]
        for name, saved_kind, _ in columns
    }
    if not (0 < len(kinds) == len(columns) and all(isinstance(name, str | int) for name in kinds)):
        raise ValueError("the column names are missing, repeated, or neither strings nor integers")
    categories = {name: [*values] for name, _, values in columns if kinds[name] == "category"}
    check_categories(categories)
    vector_names = [name for name, kind in kinds.items() if kind == "vector"]
    sizes = [check_count("vector_sizes", size) for size in section["vector_sizes"]]
    numeric_count = len(kinds) - len(categories) - len(sizes) + sum(sizes)
    means = read_array(section, "centres", numeric_count)
    deviations = read_array(section, "spreads", numeric_count)
    fractions = read_array(section, "gap_shares", numeric_count)
    if (deviations < 0).any() or ((fractions < 0) | (fractions > 1)).any():
        raise ValueError("a standard deviation or a missing fraction is out of range")
    return TableEncoder(
        kinds=kinds,
        is_named=bool(section["named"]),
        categories=categories,
        statistics=ColumnStatistics(
            means=means, standard_deviations=deviations, missing_fractions=fractions
        ),
        dtype=dtype,
        standardize=bool(section["scaled"]),
        missing_policy="indicator" if section["from_table"] else "raise",
        vector_sizes=dict(zip(vector_names, sizes, strict=True)),
        compresses_tails=bool(section["compresses_tails"]),
    )


def check_categories(categories: Mapping[ColumnName, Sequence[object]]) -> None:
    for name, values in categories.items():
        if not all(isinstance(value, str | int | float) for value in values):
            raise ValueError(f"a category of column {name!r} is neither a string nor a number")


def read_array(section: Document, key: str, *shape: int, dtype: DTypeLike = np.float64) -> Array:
    array = section[key]
    is_compatible = isinstance(array, np.ndarray) and array.shape == shape and array.dtype == dtype
    if not (is_compatible and np.isfinite(array).all()):
        raise ValueError(f"{key} is not a finite {np.dtype(dtype)} array of shape {shape}")
    return np.ascontiguousarray(array)


def _read_mask(section: Document, key: str, *shape: int) -> BoolArray:
    bit_count = math.prod(shape)
    packed = read_array(section, key, -(-bit_count // 8), dtype=np.uint8)
    return np.unpackbits(packed, count=bit_count).reshape(shape).astype(bool)
