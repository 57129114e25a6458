"""Excess power at the low frequencies of a sample's kernel features, in linear time.

It reveals weak, slow signals and interleaved sources, which the first lag hardly shows. The
features are Nyström features of a few landmark rows, so that each direction has the weight that it
has in the statistic.
"""

import functools
import math

import numpy as np

from .._backends.blocks import Block
from .._backends.host import whiten_rows
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._types import FloatArray, IndexArray

LANDMARK_COUNT, RIDGE = 16, 1e-3
TARGET_BIN_SIZE, MIN_BIN_COUNT, MAX_BIN_COUNT = 8, 128, 4096
# Each score weights the cosine coefficients by the spectrum of an AR(1) series, which is the most
# powerful choice against it. These are the coefficient indices at which the weights are halved.
CORNERS = 1.5 * 2.6 ** np.arange(8)
MAX_CHANGE_POINTS = 2  # the start and the end of a pulse


class BinnedFeatures:
    """One sample's centered features in consecutive bins, with equal variance in every bin."""

    def __init__(self, bin_sums: FloatArray, bin_sizes: IndexArray) -> None:
        """`bin_sums` is [feature, bin]."""
        roots = np.sqrt(bin_sizes)
        self._values = bin_sums / roots
        self._min_variance = 1e-13 * float(np.einsum("ib,ib", self._values, self._values))
        self._values -= bin_sums.sum(axis=1, keepdims=True) * (roots / bin_sizes.sum())

    def compute_scores(self) -> FloatArray:
        """Returns a z-score for each of the first few `CORNERS`."""
        return self._score_values(self._values)

    def compute_residual_scores(self) -> FloatArray:
        """The same after removing what a change explains: a few steps, and a linear trend."""
        values, bin_count = self._values, self._values.shape[1]
        # The regressors are the ramp, and the step after each bin, all centered.
        indices = np.arange(bin_count)
        left_counts = indices[1:]
        step_squares = left_counts * (bin_count - left_counts) / bin_count
        basis: list[FloatArray] = [np.full(bin_count, 1 / math.sqrt(bin_count))]

        def remove_regressor(values: FloatArray, regressor: FloatArray) -> FloatArray:
            for vector in basis:
                regressor = regressor - (regressor * vector).sum() * vector
            basis.append(regressor / math.sqrt((regressor**2).sum()))
            residuals: FloatArray = values - np.outer((values * basis[-1]).sum(axis=1), basis[-1])
            return residuals

        for _ in range(MAX_CHANGE_POINTS):
            gains = (values.cumsum(axis=1)[:, :-1] ** 2).sum(axis=0)
            gains /= np.where(step_squares > 1e-9, step_squares, np.inf)
            values = remove_regressor(values, 1.0 * (indices > gains.argmax()))
            step_squares = step_squares - basis[-1].cumsum()[:-1] ** 2
        return self._score_values(remove_regressor(values, indices.astype(np.float64)))

    def _score_values(self, values: FloatArray) -> FloatArray:
        bin_count = values.shape[1]
        phases, weights, unit_variances = _build_weights(bin_count)
        # Not `@`: OpenBLAS exits the process when it cannot allocate its buffer.
        covariance = np.einsum("ib,jb->ij", values, values)
        trace = float(covariance.trace())
        if trace <= self._min_variance:
            return np.zeros(len(weights))
        covariance /= trace
        coefficients = (np.fft.rfft(values, 2 * bin_count)[:, 1 : len(phases) + 1] * phases).real
        powers = np.einsum("ij,ij->j", coefficients, coefficients)
        variances = unit_variances * float(np.einsum("ij,ij", covariance, covariance))
        # The cube root of a chi-square variable is nearly normal (Wilson and Hilferty).
        roots = np.cbrt(np.einsum("cj,j->c", weights, powers) / trace)
        scores: FloatArray = (roots - 1 + variances) / np.sqrt(variances)
        return scores


@functools.lru_cache(maxsize=8)
def _build_weights(bin_count: int) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Returns the cosine transform's phases, the weights, and their variances for one feature."""
    indices = np.arange(1, bin_count // 2 + 1)
    phases = np.exp(-0.5j * math.pi * indices / bin_count) * math.sqrt(2 - 2 / bin_count)
    weights = 1 / (1 + (indices / CORNERS[bin_count >= 4 * CORNERS, None]) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    return phases, weights, 2 / 9 * ((weights**2).sum(axis=1) - 1 / (bin_count - 1))


def compute_binned_features(backend: Backend, gram: GramOperator) -> list[BinnedFeatures]:
    """Each array of `gram.rows` is one sample, and `gram` has one kernel."""
    samples, row_count = gram.rows.arrays, gram.row_count
    per_sample = LANDMARK_COUNT // len(samples)
    # Under a narrow kernel a landmark's feature is one spike, which in a sample's first row would
    # double its cosine coefficients' power. So they are the middle rows of equal segments.
    steps = [max(1, len(sample) // per_sample) for sample in samples]
    landmarks = [a[step // 2 :: step][:per_sample] for a, step in zip(samples, steps, strict=True)]
    gram = gram._replace(rows=gram.rows._replace(arrays=(*samples, *landmarks, *landmarks)))
    landmark_count = (gram.row_count - row_count) // 2
    bin_sizes = [_choose_bin_sizes(len(sample)) for sample in samples]
    # The first copy of the landmarks follows the samples, one to a bin.
    edges = np.concatenate([[0], *bin_sizes, np.ones(landmark_count, np.int64)]).cumsum()
    stop = row_count + landmark_count
    _, (table,) = backend.compute_bin_sums(
        gram, Block(0, stop, stop, gram.row_count), edges, np.arange(stop, gram.row_count + 1)
    )
    table *= gram.scale_factor
    bin_sums, landmark_gram = table[:, :-landmark_count], table[:, -landmark_count:]
    # A constant changes no centered feature, and makes a negated distance positive definite.
    landmark_gram = landmark_gram + max(0.0, -2 * float(landmark_gram.min()))
    spread = float(landmark_gram.max() - landmark_gram.min())
    landmark_gram.flat[:: landmark_count + 1] += RIDGE * spread
    if spread and (whitened := whiten_rows(landmark_gram, bin_sums.T)) is not None:
        bin_sums = np.ascontiguousarray(whitened.T)
    features, start = [], 0
    for sizes in bin_sizes:
        features.append(BinnedFeatures(bin_sums[:, start : start + len(sizes)], sizes))
        start += len(sizes)
    return features


@functools.lru_cache(maxsize=8)
def _choose_bin_sizes(row_count: int) -> IndexArray:
    """Returns nearly equal sizes. Their count is a power of two, for a fast transform."""
    bin_count = 1 << (row_count // TARGET_BIN_SIZE).bit_length()
    bin_count = min(max(bin_count, MIN_BIN_COUNT), MAX_BIN_COUNT, row_count)
    return np.diff(np.arange(bin_count + 1) * row_count // bin_count)
