"""The table encoder: a fitted map from tables to the numeric rows that backends read.

An encoded row has these columns, in order:

1. The numeric columns, optionally standardized. A missing value is imputed with the column mean,
   and an infinite value with an extreme finite one. A vector has one column per component.
2. One missing indicator for each numeric column that has missing values in the fit rows.
3. If missing values are allowed, one shared indicator for all other numeric columns.
4. One code for each categorical column.
"""

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple
lazy import zlib

import numpy as np

from .._types import Array, BoolArray, Data, FloatArray, IndexArray
from ..exceptions import NumericRangeError
from .arrays import NUMERIC_DTYPE_KINDS, compute_max_abs_value, convert_to_matrix
from .categories import sort_table_categories
from .column_statistics import MIN_INDICATOR_DEVIATION, ColumnStatistics
from .dataframes import (
    NO_DECLARED_CATEGORIES,
    DeclaredCategories,
    convert_array_to_table,
    is_table,
    read_table,
)
from .rounding import FLOAT32_TOLERANCE
from .rows import RowSet
from .scaling import CLIP_LIMIT, MAX_COMPRESSED_VALUE, ColumnScaler
from .tables import (
    CategoricalColumn,
    ColumnKind,
    ColumnName,
    Schema,
    Table,
    cast_to_categorical,
    cast_to_schema,
    find_missing_values,
    find_numeric_categoricals,
)

type MissingPolicy = Literal["raise", "indicator"]

MAX_FLOAT32_MAGNITUDE = 1e30
CODE_LIMIT = 1 << 24  # float32 represents every integer up to this exactly
CHUNK_VALUE_COUNT = 1 << 18  # bounds the float64 temporaries


class EncodedTable(NamedTuple):
    rows: RowSet
    missing_mask: BoolArray  # [row, numeric column]


@dataclass(frozen=True)
class TableEncoder:
    kinds: dict[ColumnName, ColumnKind]
    is_named: bool
    categories: dict[ColumnName, list[Hashable]]  # a category's code is its index
    statistics: ColumnStatistics
    dtype: np.dtype[Any]
    standardize: bool
    missing_policy: MissingPolicy
    vector_sizes: Mapping[ColumnName, int] = frozendict()
    compresses_tails: bool = False

    @classmethod
    def fit(
        cls,
        table: Table,
        fit_indices: IndexArray | None = None,
        *,
        standardize: bool,
        missing_policy: MissingPolicy,
    ) -> TableEncoder:
        """Fits an encoder that can be saved and applied to new data.

        The column statistics come from the rows in `fit_indices`, or from all rows.
        """
        # A column without values has an unknown kind; a categorical column accepts any value.
        empty_names = [
            name
            for name, (_, column) in table.get_columns().items()
            if find_missing_values(column).all()
        ]
        table = make_categories_serializable(cast_to_categorical(table, empty_names))
        # Half of the codes are reserved for unseen categories.
        use_float32 = table.numeric_values.dtype.char in "ef" and len(table) < CODE_LIMIT // 2
        fit_values = table.numeric_values[slice(None) if fit_indices is None else fit_indices]
        return cls(
            table.kinds,
            table.is_named,
            table.get_categories(),
            ColumnStatistics.from_values([fit_values], table.schema.list_vector_slices()),
            np.dtype(np.float32 if use_float32 else np.float64),
            standardize,
            missing_policy,
            table.vector_sizes,
            compresses_tails=True,
        )

    @classmethod
    def encode_pooled(cls, tables: Sequence[Table], row_counts: IndexArray | None = None) -> RowSet:
        """Encodes aligned, finite `tables` with common category codes, and without scaling.

        The codes do not depend on the assignment of rows to tables, so a permutation test stays
        exact.
        """
        if not tables[0].categorical_columns:
            # The encoding is the identity, so row-major data needs no copy.
            arrays = [np.ascontiguousarray(table.numeric_values) for table in tables]
            return _build_row_set(arrays, 0)
        pooled = sort_table_categories(Table.concatenate_rows(tables), row_counts)
        values = pooled.numeric_values
        use_float32 = values.dtype == np.float32 and len(pooled) < CODE_LIMIT
        encoder = cls(
            pooled.kinds,
            pooled.is_named,
            pooled.get_categories(),
            ColumnStatistics.create_identity(values.shape[1]),
            np.dtype(np.float32 if use_float32 else np.float64),
            standardize=False,
            missing_policy="raise",
            vector_sizes=pooled.vector_sizes,
        )
        array, _ = encoder._encode_aligned(pooled)
        offsets = np.cumsum([len(table) for table in tables])[:-1]
        return _build_row_set(np.split(array, offsets), len(encoder.categories))

    @property
    def schema(self) -> Schema:
        return Schema(self.kinds, self.is_named, self.vector_sizes)

    @functools.cached_property
    def encoded_column_names(self) -> list[ColumnName | None]:
        """The source column of each encoded column; None for the shared missing indicator."""
        numeric_names = self.schema.list_numeric_names()
        indicator_names = [numeric_names[index] for index in self._indicator_indices]
        shared_indicator = [None] * self._has_shared_indicator
        return [*numeric_names, *indicator_names, *shared_indicator, *self.categories]

    @functools.cached_property
    def encoded_column_count(self) -> int:
        return len(self.encoded_column_names)

    @functools.cached_property
    def numeric_column_count(self) -> int:
        """The number of numeric columns and vector components, without the missing indicators."""
        return len(self.statistics.means)

    def encode(self, data: Data, name: str, *, stable_codes: bool = False) -> EncodedTable:
        """Validates and encodes the argument `name`.

        With `stable_codes`, an unseen category has the same code in every call.
        """
        return self.encode_table(self.align_table(data, name), stable_codes=stable_codes)

    def align_table(self, data: Data, name: str) -> Table:
        """Validates the argument `name`, and returns it with this encoder's schema."""
        allow_missing = self.missing_policy == "indicator"
        table = validate_table(
            data, name, allow_missing=allow_missing, declared=self._declared_categories
        )
        table = cast_to_categorical(table, self._numeric_categoricals)
        table = cast_to_schema(
            table, name, self.kinds, "the reference", self.is_named, self.vector_sizes
        )
        if self.dtype == np.float32 and not self.standardize:
            _check_float32_range(table.numeric_values, name)
        return make_categories_serializable(table)

    def encode_table(self, table: Table, *, stable_codes: bool = False) -> EncodedTable:
        """Encodes the result of `align_table`."""
        array, missing_mask = self._encode_aligned(table, stable_codes)
        return EncodedTable(self.build_row_set(array), missing_mask)

    def try_encode_float_array(self, data: Data) -> Array | None:
        """The fast path of `encode` for a few rows, with the same values.

        Returns None unless `data` is a finite float array that needs no special handling.
        """
        if type(data) is not np.ndarray or data.dtype.kind != "f" or data.ndim != 2:
            return None
        if data.shape[1] != self._fast_path_column_count or data.itemsize > 8:
            return None
        # Operands of one dtype and, for one row, one shape avoid NumPy's casting and broadcasting.
        values = data.astype(np.float64, order="C")
        if data.itemsize == 8 and not np.vdot(values, values) < MAX_FLOAT32_MAGNITUDE:
            return None  # standardization might overflow
        scaler, (means, divisors) = self._scaler, self._standardization_rows
        if len(indices := scaler.constant_indices) and (values != means)[:, indices].any():
            return None
        limit = CLIP_LIMIT
        if self.standardize:
            values -= means
            values /= divisors
            limit = scaler.linear_limit
        if not (np.vdot(values, values) < limit**2 or np.abs(values).max() < limit):
            return None
        if self._has_shared_indicator:
            values = np.concatenate((values, np.zeros((len(values), 1))), axis=1)
        return values.astype(self.dtype, copy=False)

    def decode(self, encoded: EncodedTable) -> Table:
        """Inverts `encode`, up to rounding and clipping, for rows without unseen categories."""
        (array,) = encoded.rows.arrays
        numbers = array[:, : self.numeric_column_count]
        values = self._scaler.restore_values(numbers) if self.standardize else numbers.astype(float)
        values[encoded.missing_mask] = np.nan
        for sign, substitutes in zip((-1, 1), self._infinity_substitutes, strict=True):
            values[numbers == substitutes.astype(self.dtype)] = sign * np.inf
        codes = array[:, encoded.rows.numeric_column_count :].astype(np.int64)
        categorical_columns = {
            name: CategoricalColumn(column, categories)
            for column, (name, categories) in zip(codes.T, self.categories.items(), strict=True)
        }
        return Table(self.kinds, values, categorical_columns, self.is_named, {}, self.vector_sizes)

    def build_row_set(self, array: Array) -> RowSet:
        """Wraps rows that this encoder has encoded."""
        return _build_row_set([array], len(self.categories))

    def compute_tolerance(self, column_index: int) -> float:
        """Returns how much float32 storage can change an encoded value of a numeric column.

        The tolerance is at most 0.001 standard deviations.
        """
        mean = float(self.statistics.means[column_index])
        deviation = float(self.statistics.standard_deviations[column_index])
        tolerance = min(FLOAT32_TOLERANCE * (abs(mean) + 4 * deviation), 1e-3 * deviation)
        return tolerance / float(self._scaler.divisors[column_index] if self.standardize else 1)

    @functools.cached_property
    def _indicator_indices(self) -> IndexArray:
        return np.flatnonzero(self.statistics.missing_fractions)

    @functools.cached_property
    def _has_shared_indicator(self) -> bool:
        has_complete_column = len(self._indicator_indices) < self.numeric_column_count
        return self.missing_policy == "indicator" and has_complete_column

    @functools.cached_property
    def _scaler(self) -> ColumnScaler:
        return ColumnScaler(self.statistics, bool(self.categories), self.compresses_tails)

    @functools.cached_property
    def _declared_categories(self) -> DeclaredCategories:
        return DeclaredCategories.from_schema(self.schema)

    @functools.cached_property
    def _numeric_categoricals(self) -> list[ColumnName]:
        return find_numeric_categoricals(self.categories)

    @functools.cached_property
    def _infinity_substitutes(self) -> FloatArray:
        """The [sign, column] encoded values of -inf and inf, beyond those of finite values."""
        means, deviations, _ = self.statistics
        if self.standardize:
            limit = MAX_COMPRESSED_VALUE if self.compresses_tails else CLIP_LIMIT
            magnitudes = np.full(len(means), 1.1 * limit)
        else:
            magnitudes = CLIP_LIMIT * (np.maximum(deviations, np.abs(means)) + (deviations == 0))
        return np.array([-magnitudes, magnitudes])

    @functools.cached_property
    def _indicator_divisors(self) -> FloatArray:
        """A missing vector is as far from a present one as a missing number is."""
        fractions, names = self.statistics.missing_fractions, self.schema.list_numeric_names()
        divisors: FloatArray = np.sqrt([self.vector_sizes.get(name, 1) for name in names])
        if self.standardize:
            deviations = np.maximum(np.sqrt(fractions * (1 - fractions)), MIN_INDICATOR_DEVIATION)
            divisors *= deviations * self._scaler.deviations_per_unit
        return divisors

    @functools.cached_property
    def _standardization_rows(self) -> tuple[FloatArray, FloatArray]:
        return self.statistics.means[None], self._scaler.divisors[None]

    @functools.cached_property
    def _fast_path_column_count(self) -> int | None:
        """None if the fast path does not apply to this encoder."""
        is_supported = set(self.kinds.values()) == {"number"} and not len(self._indicator_indices)
        return len(self.kinds) if is_supported and self._scaler.divisors.min() > 1e-100 else None

    @functools.cached_property
    def _code_maps(self) -> dict[ColumnName, dict[Hashable, int]]:
        return {
            name: {category: code for code, category in enumerate(categories)}
            for name, categories in self.categories.items()
        }

    def _encode_aligned(self, table: Table, stable_codes: bool = False) -> tuple[Array, BoolArray]:
        """Returns the encoded rows and the missing mask of a table with this encoder's schema."""
        numeric_count, missing_mask = self.numeric_column_count, np.isnan(table.numeric_values)
        array = np.zeros((len(table), self.encoded_column_count), self.dtype)
        step = max(1, CHUNK_VALUE_COUNT // max(numeric_count, 1))
        for start in range(0, len(table), step):
            chunk = slice(start, start + step)
            array[chunk, :numeric_count] = self._encode_numeric(
                table.numeric_values[chunk], missing_mask[chunk]
            )
        if missing_mask.any():
            self._write_missing_indicators(missing_mask, array[:, numeric_count:])
        first_code_index = self.encoded_column_count - len(self.categories)
        for index, name in enumerate(self.categories, first_code_index):
            column = table.categorical_columns[name]
            array[:, index] = self._encode_categorical(name, column, stable_codes)
        return array, missing_mask

    def _encode_numeric(self, source: Array, missing_mask: BoolArray) -> FloatArray:
        scaler, means = self._scaler, self.statistics.means
        uses_float32 = np.float32 in (self.dtype, source.dtype)
        values: FloatArray = np.where(missing_mask, means, source)
        if self.standardize:
            values = scaler.scale_values(values, uses_float32=uses_float32)
        elif len(indices := scaler.constant_indices):
            columns, constants = values[:, indices], means[indices]
            is_equal = abs(columns - constants) <= scaler.compute_constant_tolerances(uses_float32)
            values[:, indices] = np.where(is_equal, constants, columns)
        if (infinite_mask := np.isinf(source)).any():
            negative, positive = self._infinity_substitutes
            np.copyto(values, np.where(source < 0, negative, positive), where=infinite_mask)
        return values

    def _write_missing_indicators(self, missing_mask: BoolArray, output: Array) -> None:
        fractions, count = self.statistics.missing_fractions, len(self._indicator_indices)
        rows = np.flatnonzero(missing_mask.any(axis=1))  # `output` is already 0 in the others
        indicators = missing_mask[rows] / self._indicator_divisors
        output[rows, :count] = indicators[:, self._indicator_indices]
        if self._has_shared_indicator:
            # The norm gives the same distance to a complete row as separate indicators would.
            output[rows, count] = np.linalg.norm(indicators[:, fractions == 0], axis=1)

    def _encode_categorical(
        self, name: ColumnName, column: CategoricalColumn, stable_codes: bool
    ) -> IndexArray:
        if column.categories is self.categories[name]:
            return column.codes
        code_map, codes = self._code_maps[name], []
        unseen_code_count = max(CODE_LIMIT - len(code_map), len(column.categories))
        for index, category in enumerate(column.categories):
            if (code := code_map.get(category)) is None:
                offset = _hash_category(category) if stable_codes else index
                code = len(code_map) + offset % unseen_code_count
            codes.append(code)
        return column.map_codes(codes)


def validate_table(
    data: Data,
    name: str,
    *,
    allow_missing: bool = True,
    declared: DeclaredCategories = NO_DECLARED_CATEGORIES,
) -> Table:
    """Reads a table or an array.

    `allow_missing` accepts missing and infinite values in a table. An array must have neither.
    """
    if is_table(data):
        table = read_table(data, name, declared=declared)
    else:
        array = convert_to_matrix(data, name, allow_categories=True)
        if array.dtype.kind in NUMERIC_DTYPE_KINDS and len(array):
            compute_max_abs_value(array, name)  # reports the first value that is not finite
        table, allow_missing = convert_array_to_table(array, name, declared=declared), False
    if not allow_missing:
        table.check_no_missing(name)
        table.check_no_infinite(name)
    return table


def _build_row_set(arrays: list[Array], categorical_column_count: int) -> RowSet:
    # The magnitude of a code is irrelevant: two categories are at distance 0 or 1.
    max_abs_value = 1.0 if categorical_column_count else 0.0
    for array in arrays:
        numeric_values = array[:, : array.shape[1] - categorical_column_count]
        if numeric_values.size:
            max_abs_value = max(max_abs_value, compute_max_abs_value(numeric_values, "the data"))
    return RowSet(tuple(arrays), max_abs_value, categorical_column_count)


def _check_float32_range(values: Array, name: str) -> None:
    if (np.abs(values[np.isfinite(values)]) > np.float64(MAX_FLOAT32_MAGNITUDE)).any():
        raise NumericRangeError(
            f"{name} has values too large for a float32 reference, whose limit is "
            f"{MAX_FLOAT32_MAGNITUDE:g}; rescale the data, or use a float64 reference",
            argument=name,
        )


def make_categories_serializable(table: Table) -> Table:
    """Converts each category that JSON cannot store to its string."""
    if not table.categorical_columns:
        return table
    columns = {
        name: CategoricalColumn(
            codes,
            [value if isinstance(value, str | int | float) else str(value) for value in categories],
        )
        for name, (codes, categories) in table.categorical_columns.items()
    }
    return replace(table, categorical_columns=columns)


def _hash_category(category: Hashable) -> int:
    """Hashes 1 and 1.0 equally, because a missing value turns an integer column into floats."""
    key = int(category) if isinstance(category, int | float) and category % 1 == 0 else category
    return zlib.crc32(ascii(key).encode())
