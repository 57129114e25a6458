"""The columns of a table as separate variables, and explicit features of their kernels."""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._backends import host, host_features
from .._backends.host_features import FactorOptions
from .._backends.protocol import Backend
from .._data.identifiers import read_as_table
from .._data.rounding import FLOAT32_TOLERANCE, find_rounded_constants
from .._data.row_sets import build_table_rows
from .._data.rows import RowSet
from .._data.samples import raise_with_nan_policy, should_omit_missing
from .._data.scaling import ScalingPolicy
from .._data.tables import (
    MISSING_CODE,
    CategoricalColumn,
    Column,
    ColumnKind,
    ColumnName,
    Table,
    find_missing_values,
)
from .._gram.bandwidth import MAX_MEDIAN_ROWS
from .._gram.nystrom import choose_landmarks
from .._kernels.families import Gaussian
from .._types import Array, BoolArray, Data, FloatArray, IndexArray, NanPolicy
from ..exceptions import MissingValueError, NumericRangeError

MIN_ROWS = 4  # of the unbiased HSIC
MAX_BATCH_VALUES = 1 << 23
# A categorical variable has one feature per category, up to a count within these limits that gives
# about `MAX_BATCH_VALUES` values.
MIN_CATEGORY_LIMIT, MAX_CATEGORY_LIMIT = 64, 256
LANDMARK_COUNT = 64
# Compression keeps all but this fraction of the squared norm of the centered Gram matrix.
COMPRESSION_TOLERANCE = 1e-5


class Variable(NamedTuple):
    """One column of a table, in the rows that have a value."""

    name: ColumnName
    kind: ColumnKind
    column: Column  # with all the table's rows
    row_indices: IndexArray | None = None  # None stands for all
    bandwidth: float | None = None  # of the Gaussian kernel, if the variable is scalar

    @property
    def is_scalar(self) -> bool:
        return self.kind not in ("category", "vector")

    @property
    def row_count(self) -> int:
        return len(self._get_array() if self.row_indices is None else self.row_indices)

    def _get_array(self) -> Array:
        return self.column.codes if isinstance(self.column, CategoricalColumn) else self.column

    def get_row_mask(self) -> BoolArray:
        mask = np.zeros(len(self._get_array()), dtype=bool)
        mask[slice(None) if self.row_indices is None else self.row_indices] = True
        return mask

    def select_rows(self, mask: BoolArray) -> Variable:
        """`mask` has one entry for each row that the variable now has."""
        indices = np.flatnonzero(mask) if self.row_indices is None else self.row_indices[mask]
        return self._replace(row_indices=indices)

    def gather_values(self) -> FloatArray:
        """Returns the numbers, or the codes of the categories."""
        values = self._get_array()
        selection = values if self.row_indices is None else values[self.row_indices]
        return np.ascontiguousarray(selection, dtype=np.float64)

    def build_rows(self) -> RowSet:
        table = Table.from_columns({self.name: (self.kind, self.column)})
        if self.row_indices is not None:
            table = table.select_rows(self.row_indices)
        return build_table_rows({str(self.name): table}, ScalingPolicy.NEVER)


def read_columns(data: Data, name: str, nan_policy: NanPolicy) -> Table:
    """Returns an array or a data frame as a table, which keeps any missing values."""
    omit_missing = should_omit_missing(nan_policy)
    table = read_as_table(data, name, integers_as_categories=False)
    table.check_no_infinite(name)
    if not omit_missing:
        try:
            table.check_no_missing(name)
        except MissingValueError as error:
            raise_with_nan_policy(error, nan_policy)
    return table


def split_variables(backend: Backend, table: Table, argument: str) -> list[Variable]:
    """Returns the columns with their bandwidths, by the median rule."""
    variables, has_missing = [], table.find_incomplete_rows().any()
    for name, (kind, column) in table.get_columns().items():
        variables.append(Variable(name, kind, column))
        if has_missing and (missing_mask := find_missing_values(column)).any():
            variables[-1] = variables[-1].select_rows(~missing_mask)
    scalar_indices = [index for index, variable in enumerate(variables) if variable.is_scalar]
    for indices in split_batches(scalar_indices, min(len(table), MAX_MEDIAN_ROWS)):
        samples = [_select_order_statistics(variables[index]) for index in indices]
        medians = host_features.compute_median_differences(backend.context, samples).tolist()
        for index, sample, median in zip(indices, samples, medians, strict=True):
            variables[index] = _set_bandwidth(backend, variables[index], sample, median, argument)
    return variables


def split_batches(indices: Sequence[int], value_count: int) -> Iterator[tuple[int, ...]]:
    """Yields batches that fit in memory, if each index takes `value_count` values."""
    return itertools.batched(indices, max(1, MAX_BATCH_VALUES // value_count), strict=False)


def _select_order_statistics(variable: Variable) -> FloatArray:
    """Returns the values that `select_median_rows` would, in ascending order."""
    values = np.sort(variable.gather_values())
    if len(values) <= MAX_MEDIAN_ROWS:
        return values
    return values[np.arange(MAX_MEDIAN_ROWS) * (len(values) - 1) // (MAX_MEDIAN_ROWS - 1)]


def _set_bandwidth(
    backend: Backend, variable: Variable, sample: FloatArray, median: float, argument: str
) -> Variable:
    if median and median < 2 * FLOAT32_TOLERANCE * abs(sample[len(sample) // 2]):
        column = variable._get_array()[:, None]
        if constants := find_rounded_constants([column[np.isfinite(column[:, 0])]]):
            variable = variable._replace(column=constants.merge_values(column)[:, 0])
            samples = [_select_order_statistics(variable)]
            median = host_features.compute_median_differences(backend.context, samples).item()
    if median and not sys.float_info.min <= median < math.inf:
        raise NumericRangeError(
            f"the median distance in column {variable.name!r} of {argument} is {median:.3g}, "
            "outside the range of float64; rescale the data",
            argument=argument,
            column=variable.name,
        )
    return variable._replace(bandwidth=median or 1.0)


def compute_features(backend: Backend, variable: Variable, options: FactorOptions) -> FloatArray:
    """Returns [row, feature] values whose inner products approximate the variable's kernel.

    For categories that holds up to an affine map, which normalized HSIC ignores.
    """
    if variable.bandwidth is not None:
        values = variable.gather_values()
        return host_features.factor_gaussian_kernel(values, variable.bandwidth, options)
    if variable.kind == "vector":
        return compute_nystrom_features(backend, variable.build_rows())
    codes = variable.gather_values()
    categories = _list_repeated_categories(codes)[: _get_category_limit(len(codes))]
    return (codes[:, None] == (categories if len(categories) else MISSING_CODE)).astype(np.float64)


def has_accurate_features(variable: Variable) -> bool:
    """False for vectors, and for more categories than there are features."""
    if variable.kind != "category":
        return variable.is_scalar
    codes = variable.gather_values()
    return len(_list_repeated_categories(codes)) <= _get_category_limit(len(codes))


def _list_repeated_categories(codes: FloatArray) -> IndexArray:
    """Returns the most frequent first. A category of one row adds nothing to the unbiased HSIC."""
    counts = np.bincount(codes.astype(np.int64))
    return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts > 1)]


def _get_category_limit(row_count: int) -> int:
    return min(max(MAX_BATCH_VALUES // row_count, MIN_CATEGORY_LIMIT), MAX_CATEGORY_LIMIT)


def compute_nystrom_features(backend: Backend, rows: RowSet) -> FloatArray:
    """For the Gaussian kernel on several columns. A fixed seed keeps `rng` out of the statistic."""
    rank, rng = min(LANDMARK_COUNT, rows.row_count), np.random.default_rng(0)
    landmarks = choose_landmarks(backend, rows, Gaussian(), rank, rng)
    return compress_features(backend, landmarks.compute_features(backend, rows.arrays[0]))


def compress_features(backend: Backend, features: FloatArray) -> FloatArray:
    """Returns the leading principal components."""
    centered = np.ascontiguousarray(features - features[0])  # exactly zero if constant
    centered -= centered.mean(axis=0)
    covariance = host.multiply_transposed(backend.context, centered, centered)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    squares = np.cumsum(eigenvalues**2)
    is_kept = squares > COMPRESSION_TOLERANCE * squares[-1]
    is_kept[-1] = True
    components: FloatArray = np.einsum("ia,ab->ib", centered, eigenvectors[:, is_kept][:, ::-1])
    return components
