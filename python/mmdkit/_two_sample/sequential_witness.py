"""The witness function of a stream of pairs, in Nyström features of its recent rows.

A pair is two rows, indexed [pair, arm, column]. Everything here is fitted to earlier pairs only.
"""

import math
from typing import NamedTuple

import numpy as np

from .._backends.protocol import Backend
from .._data.rows import RowSet
from .._data.scaling import ColumnScaler, Scaling, fit_scaler
from .._data.tables import Schema
from .._gram.nystrom import Landmarks, choose_landmarks
from .._kernels.base import Kernel
from .._resampling.streams import Stream, create_rng
from .._types import FloatArray

RANK = 128
MAX_TIME_BINS = 128


class FeatureOptions(NamedTuple):
    kernel: Kernel
    scaling: Scaling
    schema: Schema

    @property
    def categorical_column_count(self) -> int:
        return list(self.schema.kinds.values()).count("category")


class TimeBins(NamedTuple):
    """Sums over equal runs of consecutive pairs. Adjacent bins merge, so memory is constant."""

    sums: FloatArray  # [bin, landmark]
    bin_size: int = 1
    pair_count: int = 0

    def append_values(self, values: FloatArray) -> TimeBins:
        sums, bin_size, stop = self.sums.copy(), self.bin_size, self.pair_count + len(values)
        while stop > MAX_TIME_BINS * bin_size:
            merged = sums[::2] + sums[1::2]
            sums, bin_size = np.concatenate([merged, np.zeros_like(merged)]), 2 * bin_size
        first, last = self.pair_count // bin_size, (stop - 1) // bin_size
        starts = np.maximum(np.arange(first, last + 1) * bin_size - self.pair_count, 0)
        sums[first : last + 1] += np.add.reduceat(values, starts)
        return TimeBins(sums, bin_size, stop)


class FeatureMap(NamedTuple):
    scaler: ColumnScaler | None
    categorical_column_count: int
    landmarks: Landmarks

    def build_rows(self, pairs: FloatArray) -> RowSet:
        return _build_rows(pairs, self.scaler, self.categorical_column_count)

    def compute_differences(self, backend: Backend, pairs: FloatArray) -> FloatArray:
        """Returns the [pair, landmark] values k(x, z) - k(y, z)."""
        rows = self.build_rows(pairs)
        (x, y), max_value = rows.arrays, max(rows.max_abs_value, self.landmarks.rows.max_abs_value)
        landmarks = self.landmarks._replace(
            rows=self.landmarks.rows._replace(max_abs_value=max_value)
        )
        differences = landmarks.evaluate_kernel(backend, x)
        differences -= landmarks.evaluate_kernel(backend, y)
        differences[(x == y).all(axis=1)] = 0
        return differences


class StreamWitness(NamedTuple):
    feature_map: FeatureMap
    whitening_matrix: FloatArray  # [landmark, feature]
    bins: TimeBins  # of `FeatureMap.compute_differences`
    mean_square: float  # of those differences, in the pairs that the features were fitted to

    @classmethod
    def from_pairs(
        cls, backend: Backend, pairs: FloatArray, options: FeatureOptions
    ) -> StreamWitness:
        kernel, scaling, schema = options
        code_count = options.categorical_column_count
        numeric_values = pairs.reshape(2 * len(pairs), -1)[:, : pairs.shape[2] - code_count]
        scaler = fit_scaler([numeric_values], scaling, schema)
        rows, rng = _build_rows(pairs, scaler, code_count), create_rng(0, Stream.LANDMARKS_X)
        landmarks = choose_landmarks(backend, rows, kernel, RANK, rng)
        feature_map = FeatureMap(scaler, code_count, landmarks)
        differences = feature_map.compute_differences(backend, pairs)
        return cls(
            feature_map,
            landmarks.whiten_values(np.eye(landmarks.rank)),
            TimeBins(np.zeros((MAX_TIME_BINS, landmarks.rank))).append_values(differences),
            compute_mean_square(differences),
        )

    def compute_scores(self, differences: FloatArray) -> FloatArray:
        """Returns f(x) - f(y) for each pair, where the witness f has unit norm."""
        direction = np.einsum("l,lf->f", self.bins.sums.sum(axis=0), self.whitening_matrix)
        direction /= math.hypot(*direction.tolist()) or 1.0
        coefficients = np.einsum("lf,f->l", self.whitening_matrix, direction)
        scores: FloatArray = np.einsum("pl,l->p", differences, coefficients)
        return scores


def compute_mean_square(values: FloatArray) -> float:
    return float(np.einsum("ij,ij", values, values)) / values.size


def _build_rows(pairs: FloatArray, scaler: ColumnScaler | None, code_count: int) -> RowSet:
    values = pairs.transpose(1, 0, 2).reshape(2 * len(pairs), -1).copy()
    numeric_values = values[:, : values.shape[1] - code_count]
    if scaler is not None:
        numeric_values[:] = scaler.scale_values(numeric_values, uses_float32=True)
    max_abs_value = float(np.abs(numeric_values).max(initial=float(code_count > 0)))
    return RowSet((values[: len(pairs)], values[len(pairs) :]), max_abs_value, code_count)
