"""The input of a sequential test: rows of one schema, and the queues in which they wait."""

import dataclasses
from collections.abc import Hashable, Set
from typing import NamedTuple

import numpy as np

from .._data.arrays import compute_max_abs_value
from .._data.dataframes import is_table
from .._data.identifiers import read_as_table
from .._data.row_sets import cast_for_scaler
from .._data.samples import (
    raise_with_nan_policy,
)
from .._data.scaling import ColumnScaler, Scaling
from .._data.tables import (
    CategoricalColumn,
    ColumnName,
    Schema,
    Table,
    cast_to_categorical,
    cast_to_schema,
    find_numeric_categoricals,
)
from .._types import BoolArray, Data, FloatArray, NanPolicy
from ..exceptions import DataError, MissingValueError, NumericRangeError, SampleSizeError

MIN_QUEUE_CAPACITY = 64
MAX_ABS_VALUE = 1e150  # so that squared distances fit in float64


class RowQueue(NamedTuple):
    """A first-in, first-out queue. Its methods return a new queue and leave this one valid."""

    buffer: FloatArray = np.empty(0)
    start: int = 0
    stop: int = 0

    @property
    def rows(self) -> FloatArray:
        return self.buffer[self.start : self.stop]

    @property
    def row_count(self) -> int:
        return self.stop - self.start

    def append_rows(self, rows: FloatArray) -> RowQueue:
        """Takes amortized constant time per row."""
        buffer, start, stop = self
        if not len(rows):
            return self
        if stop + len(rows) > len(buffer):
            capacity = max(2 * (stop - start) + len(rows), MIN_QUEUE_CAPACITY)
            buffer, start, stop = np.empty((capacity, *rows.shape[1:])), 0, stop - start
            if stop:
                buffer[:stop] = self.rows
        buffer[stop : stop + len(rows)] = rows
        return RowQueue(buffer, start, stop + len(rows))

    def remove_rows(self, count: int) -> RowQueue:
        queue = RowQueue(self.buffer, self.start + count, self.stop)
        if len(self.buffer) > 4 * max(queue.row_count, MIN_QUEUE_CAPACITY):
            return RowQueue(queue.rows.copy(), 0, queue.row_count)
        return queue

    def subsample_rows(self, start: int, count: int) -> RowQueue:
        """Keeps `count` rows: the first `start`, and evenly spaced ones of the others."""
        if count == self.row_count:
            return self
        offsets = np.arange(1, count - start + 1) * (self.row_count - start) // (count - start)
        return RowQueue().append_rows(self.rows[np.r_[:start, start + offsets - 1]])

    def __reduce__(self) -> tuple[type[RowQueue], tuple[FloatArray, int, int]]:
        return RowQueue, (self.rows, 0, self.row_count)


@dataclasses.dataclass(frozen=True)
class StreamEncoder:
    """Maps tables to float64 rows: the numeric columns, then one code per categorical column."""

    schema: Schema
    numeric_categoricals: list[ColumnName]
    code_maps: dict[ColumnName, dict[Hashable, int]]  # each grows with its column's categories
    float_column_count: int | None  # None unless a float array is a valid input as it is

    @classmethod
    def from_table(cls, table: Table, name: str, scaling: Scaling) -> StreamEncoder:
        """Takes the schema from the first rows, unless the kernel holds fitted column scales."""
        if isinstance(scaling, ColumnScaler):
            table = cast_for_scaler(table, name, scaling)
        is_numeric = set(table.kinds.values()) == {"number"}
        return cls(
            table.schema,
            find_numeric_categoricals(table.get_categories()),
            {name: {} for name in table.categorical_columns},
            len(table.kinds) if is_numeric else None,
        )

    def try_encode_float_array(self, data: Data) -> FloatArray | None:
        """The fast path for a few rows. Returns None unless `data` needs no further validation."""
        if (
            type(data) is not np.ndarray
            or data.shape[1:] != (self.float_column_count,)
            or data.dtype.char not in "fd"
        ):
            return None
        values = data.astype(np.float64, copy=False)
        return values if np.vdot(values, values) < MAX_ABS_VALUE else None

    def encode_table(self, table: Table, name: str) -> FloatArray:
        kinds, is_named, vector_sizes = self.schema
        table = cast_to_categorical(table, self.numeric_categoricals)
        table = cast_to_schema(table, name, kinds, "the earlier data", is_named, vector_sizes)
        codes = []
        for column_name, code_map in self.code_maps.items():
            column = table.categorical_columns[column_name]
            new_codes = [code_map.setdefault(key, len(code_map)) for key in column.categories]
            codes.append(column.map_codes(new_codes))
        return np.column_stack([table.numeric_values, *codes]).astype(np.float64, copy=False)


def read_stream_rows(
    data: Data, name: str, nan_policy: NanPolicy, allow_categories: bool
) -> tuple[Table, BoolArray]:
    """Returns the complete rows, and their mask over the rows of `data`."""
    if not is_table(data):
        if np.isscalar(data):
            data = [data]
        elif (isinstance(data, list | tuple) or hasattr(data, "ndim")) and _is_flat(data):
            raise DataError(
                f"{name} is 1-D with {len(data):,} values, which may be one row or one column; "
                f"pass np.reshape({name}, (1, -1)) for one row, or np.reshape({name}, (-1, 1)) for "
                "one column",
                argument=name,
            )
    table = read_as_table(data, name, allow_categories)
    complete_mask = ~table.find_incomplete_rows()
    if nan_policy == "raise":
        try:
            table.check_no_missing(name)
        except MissingValueError as error:
            raise_with_nan_policy(error, nan_policy)
    table.check_no_infinite(name, complete_mask)
    if not complete_mask.all():
        table = table.select_rows(complete_mask)
    values = table.numeric_values
    if values.size and compute_max_abs_value(values, name) > MAX_ABS_VALUE:
        raise NumericRangeError(
            f"{name} has a value above {MAX_ABS_VALUE:g} in magnitude; rescale or clip the data",
            argument=name,
        )
    return table, complete_mask


def _is_flat(data: Data) -> bool:
    if isinstance(data, list | tuple):
        return len(data) > 1 and np.isscalar(data[0])
    return bool(data.ndim == 1 and len(data) > 1)


def find_new_groups(
    ids: Data, name: str, complete_mask: BoolArray, seen_ids: Set[Hashable]
) -> dict[Hashable, int]:
    """Maps each id that is not in `seen_ids` to its first index among the complete rows."""
    table = read_as_table([ids] if np.isscalar(ids) else ids, name, True)
    if len(table) != len(complete_mask):
        raise SampleSizeError(
            f"{name} has {len(table):,} values, but its sample has {len(complete_mask):,} rows; "
            "pass one value per row",
            argument=name,
        )
    table.check_no_missing(name)
    columns = [
        map(column.categories.__getitem__, column.codes.tolist())
        if isinstance(column, CategoricalColumn)
        else column.tolist()
        for _, column in table.select_rows(complete_mask).get_columns().values()
    ]
    indices: dict[Hashable, int] = {}
    for index, key in enumerate(zip(*columns, strict=True)):
        if key not in seen_ids:
            indices.setdefault(key, index)
    return indices
