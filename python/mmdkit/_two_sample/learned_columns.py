"""The column maximum: the largest difference in the distribution of any single column.

Each column has a few features of its pooled ranks or categories. They ignore the samples' labels,
so no rows are held out.
"""

import math
from typing import NamedTuple

import numpy as np

from .._backends.protocol import Backend
from .._data.ranks import gather_column, map_midranks
from .._data.rows import PooledSamples, RowSet
from .._gram.construction import build_gram_operator
from .._kernels.families import Linear
from .._resampling.options import TestOptions
from .._resampling.partitions import BinPartition, compute_bin_edges
from .._resampling.serial_dependence import is_serially_dependent, measure_steps
from .._types import Array, FloatArray
from .feature_space import partition_samples
lazy from .._resampling.cosine_transform import project_columns
lazy from .._resampling.long_run_null import compute_difference_pvalues, detect_common_path

COSINE_COUNT = 4
# The most frequent categories have an indicator each, and the others share as many again.
DEDICATED_CELL_COUNT = 16
SCORE_TOLERANCE = 1e-4  # the cube root magnifies the rounding error of a zero statistic
MAX_BATCH_VALUES = 1 << 21


class ColumnTests(NamedTuple):
    """One entry per encoded column."""

    pvalues: FloatArray  # adjusted for the number of columns
    scores: FloatArray
    is_widened: bool  # the smallest p-value allows for serial dependence


def encode_categories(codes: Array) -> FloatArray:
    """Returns [cell, row] indicators. The codes of a `RowSet` are in order of frequency."""
    cells = codes.astype(np.int64)
    cells = np.minimum(cells, DEDICATED_CELL_COUNT + cells % DEDICATED_CELL_COUNT)
    return (cells == np.arange(cells.max() + 1)[:, None]).astype(np.float64)


def compute_column_features(rows: RowSet, index: int) -> FloatArray:
    """Returns [feature, row] values: cos(π k u) / √k of the midranks u, or indicators."""
    values = gather_column(rows, index)
    if index >= rows.numeric_column_count:
        return encode_categories(values)
    cosines = np.ones((COSINE_COUNT + 1, len(values)))
    cosines[1] = map_midranks(values, lambda ranks: np.cos(math.pi * ranks))
    for order in range(2, COSINE_COUNT + 1):
        cosines[order] = 2 * cosines[1] * cosines[order - 1] - cosines[order - 2]
    features: FloatArray = cosines[1:] / np.sqrt(np.arange(1, COSINE_COUNT + 1))[:, None]
    return features


def run_column_tests(
    backend: Backend, samples: PooledSamples, options: TestOptions, is_dependent: bool
) -> ColumnTests:
    """Compares each column's score with the permutation null of the largest score.

    Only p-values up to `options.alpha`, and the smallest, are checked for serial dependence.
    `is_dependent` says that it has been detected already.
    """
    rows, m, n, _ = samples
    partition = partition_samples(m, n).assign_rows(options.seed)
    scores = _compute_scores(backend, rows, partition, options)
    maxima = np.sort(scores.max(axis=0))
    pvalues = (len(maxima) - np.searchsorted(maxima, scores[:, 0] - SCORE_TOLERANCE)) / len(maxima)
    is_widened = np.zeros(len(pvalues), dtype=bool)
    if options.checks_independence:
        min_pvalue = 1.0
        for index in np.argsort(pvalues, kind="stable").tolist():
            if pvalues[index] > options.alpha and pvalues[index] >= min_pvalue:
                break
            pvalue = _compute_long_run_pvalue(backend, samples, index, is_dependent)
            if pvalue is not None:
                pvalues[index] = min(1.0, max(pvalues[index], len(pvalues) * pvalue))
                is_widened[index] = True
            min_pvalue = min(min_pvalue, pvalues[index])
    return ColumnTests(pvalues, scores[:, 0], bool(is_widened[pvalues.argmin()]))


def _compute_scores(
    backend: Backend, rows: RowSet, partition: BinPartition, options: TestOptions
) -> FloatArray:
    """Returns [column, assignment] scores, which are comparable between kinds of columns."""
    assignments = partition.create_assignments(options)
    edges = compute_bin_edges(partition.list_bin_sizes()[: partition.permuted_bin_count])
    row_indices = partition.get_row_indices()[: edges[-1]]
    scores = np.empty((rows.column_count, assignments.count))
    step = max(1, MAX_BATCH_VALUES // COSINE_COUNT // max(assignments.count, len(edges)))
    for start in range(0, rows.column_count, step):
        tables = [
            np.add.reduceat(compute_column_features(rows, index)[:, row_indices], edges[:-1], 1)
            for index in range(start, min(start + step, rows.column_count))
        ]
        table = np.concatenate(tables)
        table -= table[:, :1].copy()  # a constant feature becomes exactly 0
        table -= table.mean(axis=1, keepdims=True)
        squares = assignments.sum_members(backend.context, table) ** 2
        starts = compute_bin_edges([len(table) for table in tables])[:-1]
        # Wilson and Hilferty: the cube root of a sum of squares is nearly normal.
        scores[start : start + step] = np.cbrt(np.add.reduceat(squares, starts))
    scores -= scores.mean(axis=1, keepdims=True)
    deviations = scores.std(axis=1, keepdims=True)
    standardized: FloatArray = scores / np.where(deviations > SCORE_TOLERANCE, deviations, np.inf)
    return standardized


def _compute_long_run_pvalue(
    backend: Backend, samples: PooledSamples, index: int, is_dependent: bool
) -> float | None:
    """Returns None unless the column is serially dependent, which a joint kernel may not show."""
    features = np.ascontiguousarray(compute_column_features(samples.rows, index).T)
    rows = RowSet((features[: samples.m], features[samples.m :]), 1.0)
    gram = build_gram_operator(backend, rows, Linear(), power=2)
    if not (is_dependent or is_serially_dependent(backend, gram)):
        return None
    (pvalue,) = compute_difference_pvalues(
        project_columns(backend, rows),
        (samples.m, samples.n),
        measure_steps(backend, gram),
        has_common_path=detect_common_path(backend, rows),
    )
    return float(pvalue)
