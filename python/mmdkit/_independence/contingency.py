"""The permutation null of HSIC for counts of a few distinct values, in time independent of them.

A permutation matters only through its contingency table, which is drawn directly.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.rows import PairedSamples
from .._gram.matrices import evaluate_square_matrix
from .._resampling.options import TestOptions
from .._resampling.pvalues import NullSamples
from .._types import FloatArray, IndexArray

MAX_CELL_COUNT, MAX_VALUE_COUNT = 4096, 256
DRAW_BATCH_SIZE = 1024


class ContingencyTable(NamedTuple):
    counts: IndexArray  # [value of x, value of y]
    first_rows: tuple[IndexArray, IndexArray]  # of each value of x and of y


def build_contingency_table(
    backend: Backend, samples: PairedSamples, counts: IndexArray
) -> ContingencyTable | None:
    """Returns None if the variables have too many distinct values."""
    (_, x_rows, x_codes), (_, y_rows, y_codes) = (
        np.unique(backend.gather_rows(rows), axis=0, return_index=True, return_inverse=True)
        for rows in (samples.x, samples.y)
    )
    shape = len(x_rows), len(y_rows)
    if max(shape) > MAX_VALUE_COUNT or shape[0] * shape[1] > MAX_CELL_COUNT:
        return None
    table = np.zeros(shape, dtype=np.int64)
    np.add.at(table, (x_codes, y_codes), counts)
    return ContingencyTable(table, (x_rows, y_rows))


def compute_contingency_null(
    backend: Backend, grams: Sequence[GramOperator], table: ContingencyTable, options: TestOptions
) -> NullSamples:
    """The statistic is the unbiased HSIC of the repeated rows."""
    counts, total = table.counts, int(table.counts.sum())
    x_counts, y_counts = counts.sum(axis=1), counts.sum(axis=0)
    a, b = (
        _center_matrix(evaluate_square_matrix(backend, gram.to_float64().select_rows(rows)), margin)
        for gram, rows, margin in zip(grams, table.first_rows, (x_counts, y_counts), strict=True)
    )
    expected = np.outer(x_counts, y_counts / total)
    diagonal = np.outer(a.diagonal(), b.diagonal())

    def compute_hsic(tables: IndexArray) -> FloatArray:
        # The rows of a U-centered matrix sum to its diagonal, so the expected counts separate
        # from the deviations, and large counts do not cancel.
        deviations = tables - expected
        left = np.einsum("tij,ik->tkj", deviations, a)
        terms = np.einsum("tkj,jl->tkl", left, b) - (1 - 2 / total) * diagonal
        constant = (1 / total - 1) * (expected * diagonal).sum()
        hsic: FloatArray = (np.einsum("tij,tij->t", terms, deviations) + constant) / total
        return hsic / (total - 3)

    rng, batches = np.random.default_rng(options.seed), [compute_hsic(counts[None])]
    for start in range(0, options.resample_count, DRAW_BATCH_SIZE):
        batch_size = min(DRAW_BATCH_SIZE, options.resample_count - start)
        batches.append(compute_hsic(_sample_tables(x_counts, y_counts, batch_size, rng)))
    values = np.concatenate(batches)
    return NullSamples(values[0], values, 1e-9 * float(np.abs(values[1:]).max()))


def _center_matrix(matrix: FloatArray, counts: IndexArray) -> FloatArray:
    """Returns the U-centered entry between two of the repeated rows, by their values."""
    total, row_sums = counts.sum(), (matrix * counts).sum(axis=1) - matrix.diagonal()
    offsets = (row_sums - (row_sums * counts).sum() / (2 * (total - 1))) / (total - 2)
    centered: FloatArray = matrix - offsets - offsets[:, None]
    return centered


def _sample_tables(
    x_counts: IndexArray, y_counts: IndexArray, count: int, rng: np.random.Generator
) -> IndexArray:
    """Returns [draw, value of x, value of y] tables with these margins, one cell at a time."""
    tables = np.empty((count, len(x_counts), len(y_counts)), dtype=np.int64)
    available = np.tile(y_counts, (count, 1))
    for i, x_count in enumerate(x_counts):
        remaining, later_total = np.full(count, x_count), available.sum(axis=1)
        for j in range(len(y_counts)):
            later_total -= available[:, j]
            tables[:, i, j] = rng.hypergeometric(available[:, j], later_total, remaining)
            remaining -= tables[:, i, j]
        available -= tables[:, i]
    return tables
