"""`compute_hsic_matrix`: normalized HSIC between all columns, from explicit features."""

import functools
import itertools
import math
import warnings
from collections.abc import Sequence

import numpy as np

from .._backends import host
from .._backends.dispatch import create_backend
from .._backends.host_features import FactorOptions
from .._backends.protocol import Backend
from .._data.rows import PairedSamples
from .._data.samples import check_row_count
from .._independence.estimators import build_paired_operators, compute_hsic_terms
from .._kernels.families import Gaussian
from .._types import Array, BoolArray, Data, FloatArray, NanPolicy
from ..exceptions import DroppedRowsWarning
from .results import StatisticMatrix
from .variables import (
    MIN_ROWS,
    Variable,
    compute_features,
    has_accurate_features,
    read_columns,
    split_variables,
)

FACTOR_OPTIONS = FactorOptions(128, 1e-6)
MAX_GROUP_COLUMNS, CHUNK_ROWS = 64, 2048
# A U-centered product below this fraction of the biased one is rounding error.
MIN_PRODUCT_FRACTION = 1e-6


def compute_hsic_matrix(
    table: Data,
    *,
    nan_policy: NanPolicy = "raise",
    n_threads: int | None = None,
    progress: bool | None = None,
) -> StatisticMatrix:
    """Estimate the dependence between every two columns, as `hsic` does with `normalize=True`.

    Low-rank factors of the kernels give the same values to about six decimals, in time linear in
    the rows. Vector columns and those with hundreds of categories take quadratic time.

    Parameters
    ----------
    table : array_like or data frame
        Columns of numbers, dates, categories or vectors.
    nan_policy : {"raise", "omit"}, default "raise"
        With "omit", each entry uses the rows that have both its columns, with a
        `DroppedRowsWarning`. It is NaN if those are fewer than 4.
    n_threads : int, optional
        By default, all the cores that the process may use.
    progress : bool, optional
        Whether to show a progress bar. By default, after two seconds in an interactive session.

    Returns
    -------
    StatisticMatrix
        Values are near 0 for independent columns and at most 1. A constant column has only zeros.

    Raises
    ------
    DataError
        If the table has missing or infinite values or too few rows.
    OptionError
        If an option is invalid.

    Examples
    --------
    >>> import mmdkit as mk
    >>> table = [[-3, 9], [-2, 4], [-1, 1], [0, 0], [1, 1], [2, 4], [3, 9]] * 10
    >>> round(float(mk.compute_hsic_matrix(table).values[0, 1]), 3)
    0.332
    """
    columns = read_columns(table, "table", nan_policy)
    check_row_count(len(columns), "table", MIN_ROWS)
    if count := int(columns.find_incomplete_rows().sum()):
        message = f"each entry drops the rows that lack one of its columns, of {count:,} such rows"
        warnings.warn(message, DroppedRowsWarning, stacklevel=2)
    with create_backend(n_threads, progress) as backend:
        variables = split_variables(backend, columns, "table")
        values = np.full((len(variables), len(variables)), np.nan)
        usable = [i for i, variable in enumerate(variables) if variable.row_count >= MIN_ROWS]
        factored = [i for i in usable if has_accurate_features(variables[i])]
        groups = _build_groups(backend, variables, factored)
        work = sum(group.features.shape[1] for group in groups) ** 2 * len(columns) / 2
        backend.progress.expect_work(backend.costs.estimate_matrix_product(work))
        for a, b in itertools.combinations_with_replacement(groups, 2):
            if np.count_nonzero(mask := a.row_mask & b.row_mask) >= MIN_ROWS:
                block = np.ix_(a.column_indices, b.column_indices)
                values[block] = values.T[block] = a.select_rows(mask).align_with(
                    b.select_rows(mask)
                )
        for i in sorted({*usable} - {*factored}):
            for j in usable:
                if math.isnan(values[i, j]):
                    values[i, j] = values[j, i] = _align_exactly(
                        backend, variables[i], variables[j]
                    )
    return StatisticMatrix(kind="hsic", names=tuple(columns.kinds), values=values)


class _FeatureGroup:
    """The centered features of some columns that have the same rows, side by side."""

    def __init__(self, backend: Backend, features: dict[int, Array], row_mask: BoolArray) -> None:
        """`features` maps each column's index to its [row, feature] values."""
        self._backend, self.column_indices, self.row_mask = backend, list(features), row_mask
        self._edges = np.cumsum([0, *(values.shape[1] for values in features.values())])
        self._slices = list(itertools.starmap(slice, itertools.pairwise(self._edges)))
        row_count = np.count_nonzero(row_mask)
        self.features = np.empty((row_count, self._edges[-1]), dtype=np.float32)
        self._squared_norms = np.empty((row_count, len(features)))
        for index, values in enumerate(features.values()):
            centered = np.subtract(values, values[0], dtype=np.float64)  # exactly zero if constant
            centered -= centered.mean(axis=0)
            self.features[:, self._slices[index]] = centered
            self._squared_norms[:, index] = np.einsum("ia,ia->i", centered, centered)

    def select_rows(self, row_mask: BoolArray) -> _FeatureGroup:
        if (is_kept := row_mask[self.row_mask]).all():
            return self
        features = [self.features[is_kept, columns] for columns in self._slices]
        return _FeatureGroup(
            self._backend, dict(zip(self.column_indices, features, strict=True)), row_mask
        )

    def align_with(self, other: _FeatureGroup) -> FloatArray:
        """Returns the [own column, other column] normalized HSIC."""
        squares = self._multiply_features(self.features, other.features) ** 2
        biased = np.add.reduceat(np.add.reduceat(squares, self._edges[:-1]), other._edges[:-1], 1)
        context, norms, other_norms = (
            self._backend.context,
            self._squared_norms,
            other._squared_norms,
        )
        products = self._remove_diagonal(
            biased,
            host.multiply_transposed(context, norms, other_norms),
            np.outer(norms.sum(axis=0), other_norms.sum(axis=0)),
        )
        values: FloatArray = (products / np.outer(self._gram_norms, other._gram_norms)).clip(-1, 1)
        if other is self:
            values = np.triu(values, 1)
            values += values.T + np.diag(np.isfinite(self._gram_norms))
        return values

    @functools.cached_property
    def _gram_norms(self) -> FloatArray:
        """The norms of the U-centered Gram matrices. Infinite in place of 0, which gives HSIC 0."""
        blocks = [self.features[:, columns] for columns in self._slices]
        biased = np.array([(self._multiply_features(block, block) ** 2).sum() for block in blocks])
        norms = self._squared_norms
        squares = self._remove_diagonal(biased, (norms**2).sum(axis=0), norms.sum(axis=0) ** 2)
        return np.sqrt(np.where(squares > MIN_PRODUCT_FRACTION * biased, squares, np.inf))

    def _multiply_features(self, a: Array, b: Array) -> FloatArray:
        product = np.zeros((a.shape[1], b.shape[1]))
        for start in range(0, len(a), CHUNK_ROWS):
            chunks = [values[start : start + CHUNK_ROWS].astype(np.float64) for values in (a, b)]
            product += host.multiply_transposed(self._backend.context, *chunks)
        return product

    def _remove_diagonal(
        self, biased: FloatArray, diagonal_products: FloatArray, trace_products: FloatArray
    ) -> FloatArray:
        """Converts the inner product of double-centered matrices to that of U-centered ones."""
        n = len(self.features)
        return biased - diagonal_products * n / (n - 2) + trace_products / ((n - 1) * (n - 2))


def _build_groups(
    backend: Backend, variables: Sequence[Variable], indices: Sequence[int]
) -> list[_FeatureGroup]:
    indices_by_rows: dict[bytes, list[int]] = {}
    for index in indices:
        indices_by_rows.setdefault(variables[index].get_row_mask().tobytes(), []).append(index)
    groups = []
    for similar_indices in indices_by_rows.values():
        for batch in itertools.batched(similar_indices, MAX_GROUP_COLUMNS, strict=False):
            features = {
                index: compute_features(backend, variables[index], FACTOR_OPTIONS).astype(
                    np.float32
                )
                for index in batch
            }
            groups.append(_FeatureGroup(backend, features, variables[batch[0]].get_row_mask()))
    return groups


def _align_exactly(backend: Backend, x: Variable, y: Variable) -> float:
    indices = np.flatnonzero(x.get_row_mask() & y.get_row_mask())
    if len(indices) < MIN_ROWS:
        return math.nan
    x_rows, y_rows = (variable._replace(row_indices=indices).build_rows() for variable in (x, y))
    samples = PairedSamples(x_rows, y_rows)
    kernels = (Gaussian(x.bandwidth), Gaussian(y.bandwidth))
    x_gram, y_gram, _ = build_paired_operators(backend, samples, kernels, power=2)
    return compute_hsic_terms(backend, x_gram, y_gram, "unbiased").normalize_hsic()
