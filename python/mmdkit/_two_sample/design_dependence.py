"""The checks for duplicates and serial dependence, on the units of a study design.

Rows may depend on each other within a unit, and may follow their stratum in any pattern. Only
dependence between the residuals of consecutive units invalidates a design's null distribution.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backends.protocol import Backend
from .._data.identifiers import combine_codes
from .._data.rows import PairedSamples, RowSet
from .._data.study_designs import StudyDesign
from .._gram.bandwidth import resolve_bandwidths
from .._gram.construction import build_gram_operator
from .._gram.nystrom import choose_landmarks
from .._kernels.base import Kernel
from .._kernels.families import Gaussian, Linear
from .._resampling.duplicates import Duplicates, find_paired_duplicates, find_sample_duplicates
from .._resampling.partitions import compute_bin_edges
from .._resampling.pvalues import NullSamples
from .._resampling.serial_dependence import (
    MIN_ROWS,
    are_both_serially_dependent,
    find_sort_key,
    is_serially_dependent,
)
from .._resampling.streams import Stream, create_rng
from .._resampling.units import UNUSED, BinnedRows, Units, find_shared_codes, sort_codes
from .._types import BoolArray, FloatArray, IndexArray
from .bin_tables import sum_landmark_kernels
from .clusters import Clusters
lazy from .._resampling.cosine_transform import compute_time_edges, project_features
lazy from .._resampling.long_run_null import LongRunNull, sample_squared_errors, widen_nulls

DETECTION_RANK, MAX_PRODUCT_RANK = 16, 128
MAX_FEATURE_VALUES = 1 << 24


class UnitSeries(NamedTuple):
    """The units of x and then those of y, each in the order of their first rows."""

    rows: BinnedRows  # one bin per unit, whose weights sum to 1
    masses: FloatArray  # each unit's weight in its sample's mean
    strata: IndexArray
    x_count: int
    is_paired: bool  # if so, both samples list their units in the order of x

    @classmethod
    def from_units(cls, units: Units, is_paired: bool) -> UnitSeries:
        first_sizes, second_sizes = units.count_by_stratum()
        fractions = (first_sizes / (first_sizes + second_sizes))[units.strata]
        masses = np.abs(units.is_first - fractions)
        return cls._sort_units(units, 2 * masses / masses.sum(), is_paired)

    @classmethod
    def from_clusters(cls, clusters: Clusters, is_paired: bool) -> UnitSeries:
        row_units = combine_codes(clusters.codes, clusters.is_first.astype(np.int64))
        masses = np.bincount(row_units, clusters.weights)
        is_first = np.bincount(row_units, clusters.is_first) > 0
        zeros = np.zeros(len(masses), dtype=np.int64)
        strata = np.arange(len(masses)) // 2 if is_paired else zeros
        units = Units(row_units, clusters.weights / masses[row_units], is_first, strata, zeros)
        return cls._sort_units(units, masses, is_paired)._replace(strata=zeros)

    @classmethod
    def _sort_units(cls, units: Units, masses: FloatArray, is_paired: bool) -> UnitSeries:
        row_count, is_used = len(units.row_units), units.row_units != UNUSED
        keys = np.full(len(masses), row_count)
        np.minimum.at(keys, units.row_units[is_used], np.flatnonzero(is_used))
        if is_paired:
            pair_keys = np.full(len(masses) // 2, row_count)
            np.minimum.at(pair_keys, units.strata, keys)
            keys = pair_keys[units.strata] + row_count * ~units.is_first
        order = sort_codes(keys)
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        rows = BinnedRows.from_codes(units.map_rows(ranks), units.row_weights)
        return cls(rows, masses[order], units.strata[order], int(units.is_first.sum()), is_paired)

    @property
    def sizes(self) -> tuple[int, int]:
        return self.x_count, len(self.masses) - self.x_count


def find_design_duplicates(
    backend: Backend, rows: RowSet, design: StudyDesign, kernel: Kernel
) -> Duplicates | None:
    """Finds copied rows or pairs. Copies within a group that is exchanged whole do no harm."""
    if design.groups is None:
        return find_sample_duplicates(backend, rows, kernel)
    if design.has_row_pairs:
        x, y = (rows._replace(arrays=(array,)) for array in rows.arrays)
        duplicates = find_paired_duplicates(backend, PairedSamples(x, y), (kernel, kernel))
        return duplicates and duplicates._replace(keep_mask=np.tile(duplicates.keep_mask, 2))
    if design.is_paired or design.weights is not None:
        return None
    is_split = find_shared_codes(design.groups, design.is_first).any()
    return find_sample_duplicates(backend, rows, kernel) if is_split else None


def widen_design_nulls(
    backend: Backend,
    rows: RowSet,
    design: StudyDesign,
    create_series: Callable[[], UnitSeries],
    kernel: Kernel,
    nulls: list[NullSamples],
    seed: int,
) -> list[NullSamples]:
    """If units are correlated, a rejection also needs that of a long-run test on `kernel`."""
    if not may_be_dependent(backend, rows, design, kernel):
        return nulls
    series = create_series()
    if (inner := compute_dependent_products(backend, rows, series, kernel, seed)) is None:
        return nulls
    rng, count = create_rng(seed, Stream.LONG_RUN), len(nulls[0].values) - 1
    draws = sample_squared_errors(inner, min(series.sizes), count, rng)
    observed = np.full(len(nulls), inner[0, 0])
    return widen_nulls(nulls, LongRunNull(observed, np.tile(draws, (len(nulls), 1))))


def compute_dependent_products(
    backend: Backend, rows: RowSet, series: UnitSeries, kernel: Kernel, seed: int
) -> FloatArray | None:
    """Returns None unless consecutive units are correlated.

    Otherwise returns the [j, k] inner products of the cosine coefficients of the difference between
    the samples' features, of which coefficient 0 is the difference that the design tests.
    """
    if min(series.sizes) < MIN_ROWS:
        return None
    rng = create_rng(seed, Stream.LANDMARKS_Y)
    landmarks = choose_landmarks(backend, rows, kernel, DETECTION_RANK, rng)
    if not _are_residuals_dependent(
        backend, series, sum_landmark_kernels(backend, rows, landmarks, series.rows)
    ):
        return None
    if series.is_paired and not _are_differences_dependent(backend, rows, series):
        return None
    rank = max(DETECTION_RANK, min(MAX_PRODUCT_RANK, MAX_FEATURE_VALUES // len(series.masses)))
    landmarks = choose_landmarks(backend, rows, kernel, rank, rng)
    values = sum_landmark_kernels(backend, rows, landmarks, series.rows)
    terms = _compute_terms(series, values, series.strata)
    bin_sums = np.add.reduceat(terms, compute_time_edges(series.sizes)[:-1])
    (products,) = project_features(landmarks.whiten_values(bin_sums)[None], series.sizes)
    difference: FloatArray = np.einsum("a,ajbk,b->jk", [1, -1], products, [1, -1])
    return difference


def may_be_dependent(backend: Backend, rows: RowSet, design: StudyDesign, kernel: Kernel) -> bool:
    """A screen by the check without a design, which tells dependence from sorting."""
    if min(map(len, rows.arrays)) < MIN_ROWS:
        return False
    gram = build_gram_operator(backend, rows, kernel, power=2, allow_shift=False)
    if not design.has_row_pairs and design.contexts is None:
        return is_serially_dependent(backend, gram)
    x, y = (gram._replace(rows=rows._replace(arrays=(array,))) for array in rows.arrays)
    if not (find_sort_key(x) or find_sort_key(y)):
        return True  # the variation between strata can hide dependence from that check
    if design.has_row_pairs:  # sorting pairs by one sample puts a trend in the other
        return are_both_serially_dependent(backend, x, y)
    return is_serially_dependent(backend, gram)


def _are_residuals_dependent(backend: Backend, series: UnitSeries, values: FloatArray) -> bool:
    """`values` holds each unit's mean kernel against a few landmarks."""
    values -= values.mean(axis=1, keepdims=True)
    is_second: BoolArray = np.arange(len(values)) >= series.x_count
    cells = is_second.astype(np.int64)
    if not series.is_paired:
        cells = combine_codes(series.strata, cells)
    x, y = np.split(_compute_terms(series, values, cells), [series.x_count])
    return _is_series_dependent(backend, [x - y] if series.is_paired else [x, y], Linear())


def _are_differences_dependent(backend: Backend, rows: RowSet, series: UnitSeries) -> bool:
    """Under a real shift the features' differences follow the pairs' path, but these do not."""
    row_indices, edges, _ = series.rows
    sums = backend.compute_column_sums(rows.select_rows(row_indices), edges)[:, :-1]
    x, y = np.split(sums / np.diff(edges)[:, None], 2)
    return _is_series_dependent(backend, [x - y], Gaussian())


def _is_series_dependent(backend: Backend, arrays: list[FloatArray], kernel: Kernel) -> bool:
    if not (largest := max(float(np.abs(array).max()) for array in arrays)):
        return False
    rows = RowSet(tuple(array / largest for array in arrays), 1.0)
    kernel = resolve_bandwidths(backend, kernel, rows)
    return is_serially_dependent(backend, build_gram_operator(backend, rows, kernel, power=2))


def _compute_terms(series: UnitSeries, values: FloatArray, cells: IndexArray) -> FloatArray:
    """Centers the units' `values` in their `cells`, and weights them for a plain mean by sample."""
    order, starts = sort_codes(cells), compute_bin_edges(np.bincount(cells))[:-1]
    masses = series.masses[:, None]
    sums = np.add.reduceat((masses * values)[order], starts)
    values -= (sums / np.bincount(cells, series.masses)[:, None])[cells]
    values *= masses * np.repeat(series.sizes, series.sizes)[:, None]
    return values
