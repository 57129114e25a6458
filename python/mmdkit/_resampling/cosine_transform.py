"""Inner products between the cosine coefficients of samples' features, from time-ordered bins.

Coefficient 0 is the mean. A series is one kernel or one column.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from .._backends.blocks import Block, BlockShape, build_upper_block
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.rows import RowSet
from .._gram.construction import shift_origin
from .._gram.precision import check_precision, run_with_float64_retry
from .._types import FloatArray, IndexArray

BIN_COUNT, COEFFICIENT_COUNT = 64, 32


def compute_time_edges(sizes: Sequence[int]) -> IndexArray:
    """Returns the pooled row indices that divide each sample into equally many bins."""
    bin_count, starts = min(BIN_COUNT, *sizes), np.cumsum([0, *sizes])
    edges = [
        start + np.arange(bin_count) * size // bin_count
        for start, size in zip(starts, sizes, strict=False)
    ]
    return np.concatenate([*edges, starts[-1:]])


@functools.lru_cache(maxsize=4)
def _build_cosine_weights(*sizes: int) -> FloatArray:
    """Returns [sample, coefficient, bin] weights for bin sums. Coefficient 0 is the mean."""
    weights = []
    for size, bin_sizes in zip(
        sizes, np.diff(compute_time_edges(sizes)).reshape(len(sizes), -1), strict=True
    ):
        indices = np.arange(min(COEFFICIENT_COUNT, len(bin_sizes) - 1) + 1)
        centers = (bin_sizes.cumsum() - bin_sizes / 2) / size
        # Unequal bins leave the cosines slightly correlated, which high dimensions would notice.
        roots = np.sqrt(bin_sizes / size)
        basis, triangle = np.linalg.qr((np.cos(math.pi * indices[:, None] * centers) * roots).T)
        weights.append((basis * np.sign(triangle.diagonal())).T / roots / size)
    return np.array(weights)


def project_table(table: FloatArray, sizes: Sequence[int]) -> FloatArray:
    """Returns [series, sample, j, sample, k] inner products of the cosine coefficients.

    `table` has [series, bin, bin] kernel sums over all ordered pairs, the diagonal included.
    """
    weights = _build_cosine_weights(*sizes)
    table = table.reshape(len(table), len(sizes), -1, len(sizes), weights.shape[2])
    products: FloatArray = np.einsum(
        "ajb,sabck->sajck", weights, np.einsum("sabcd,ckd->sabck", table, weights)
    )
    return products


def project_features(bin_sums: FloatArray, sizes: Sequence[int]) -> FloatArray:
    """The same as `project_table`, from [series, bin, feature] sums."""
    weights = _build_cosine_weights(*sizes)
    bin_sums = bin_sums.reshape(len(bin_sums), len(sizes), weights.shape[2], -1)
    coefficients = np.einsum("ajb,sabf->sajf", weights, bin_sums)
    products: FloatArray = np.einsum("sajf,sckf->sajck", coefficients, coefficients)
    return products


def compute_cosine_products(backend: Backend, gram: GramOperator) -> FloatArray:
    """Returns `project_table` for each kernel, from one pass. Each array of rows is a sample."""
    sizes, row_count = [len(sample) for sample in gram.rows.arrays], gram.row_count
    edges = compute_time_edges(sizes)

    def compute_at_precision(gram: GramOperator) -> FloatArray:
        _, table = backend.compute_bin_sums(gram, build_upper_block(0, row_count), edges, edges)
        table = table + table.swapaxes(1, 2)
        block = Block(0, row_count, 0, row_count, BlockShape.DIAGONAL)
        diagonals = np.add.reduceat(backend.evaluate_block(gram, block), edges[:-1], axis=1)
        np.einsum("sbb->sb", table)[:] += diagonals
        products = project_table(table, sizes)
        variances = np.einsum("sajaj,a->s", products[:, :, 1:, :, 1:], sizes) / COEFFICIENT_COUNT
        check_precision(gram, variances**2, (diagonals.sum(axis=1) / row_count) ** 2)
        return products

    return run_with_float64_retry(compute_at_precision, gram)


def project_columns(backend: Backend, rows: RowSet) -> FloatArray:
    """Returns `project_features` for the numeric columns of the samples that `rows` holds."""
    sizes = [len(sample) for sample in rows.arrays]
    rows = shift_origin(backend, rows) if rows.origin is None else rows
    bin_sums = backend.compute_column_sums(rows, compute_time_edges(sizes))
    return project_features(bin_sums[None, :, : rows.numeric_column_count], sizes)
