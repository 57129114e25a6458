"""The far tail of HSIC between two serially correlated variables, from their features.

HSIC is the squared norm of the mean of the products of the centered features. The long-run null of
`hsic_test` infers the persistence of that series from its own spectrum, and the uncertainty leaves
few p-values below 0.001. But under independence its autocovariance is the product of those of the
variables (Bartlett's formula). That tells how many of its cosine coefficients have about the
variance of its mean, and they give an F test.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.fft import dct, next_fast_len
from scipy.special import fdtrc

from .._backends import host
from .._backends.protocol import Backend
from .._resampling.cosine_transform import compute_time_edges, project_features
from .._resampling.long_run_null import fit_mean_nulls
from .._resampling.pvalues import MIN_PVALUE
from .._types import FloatArray, IndexArray

MAX_RANK = 16
# The F test has one coefficient per this many effective rows, within these limits. With fewer, the
# autocovariances are too uncertain.
ROWS_PER_COEFFICIENT, MIN_COEFFICIENT_COUNT, MAX_COEFFICIENT_COUNT = 3, 12, 128
BINS_PER_COEFFICIENT = 4


class LongRunPvalues(NamedTuple):
    observed: float
    minimum: float  # for the strongest dependence that these series could have


def compute_long_run_pvalues(backend: Backend, x: FloatArray, y: FloatArray) -> LongRunPvalues:
    """`x` and `y` are [row, feature] values in time order, with the leading features first."""
    x, y = (values[:, :MAX_RANK] - values[:, :MAX_RANK].mean(axis=0) for values in (x, y))
    row_count = len(x)
    autocovariances = _compute_autocovariances(x) * _compute_autocovariances(y)
    spectrum = dct(np.append(autocovariances, 0), type=1)
    count = 0
    if spectrum[0] > 0:
        effective_row_count = row_count * min(1.0, autocovariances[0] / spectrum[0])
        count = min(int(effective_row_count / ROWS_PER_COEFFICIENT), MAX_COEFFICIENT_COUNT)
    if count < MIN_COEFFICIENT_COUNT:
        return _apply_long_run_null(backend, x, y)

    bin_count = min(row_count, BINS_PER_COEFFICIENT * count)
    edges = np.arange(bin_count + 1) * row_count // bin_count
    bin_sums = _sum_products(x, y, edges)
    total = bin_sums.sum(axis=0)
    bin_sums -= np.outer(np.diff(edges) / row_count, total)  # or unequal bins would leak the mean
    coefficients = np.ascontiguousarray(dct(bin_sums, axis=0, norm="ortho")[1 : count + 1].T)
    eigenvalues = host.compute_eigenvalues(
        host.multiply_transposed(backend.context, coefficients, coefficients)
    )
    if eigenvalues[-1] <= 0:
        return _apply_long_run_null(backend, x, y)
    variance = eigenvalues.sum() / count * max(1.0, spectrum[0] / spectrum[1 : count + 1].mean())
    dimension = eigenvalues.sum() / eigenvalues[-1]  # the largest eigenvalue governs the far tail
    pvalue = fdtrc(dimension, dimension * count, (total**2).sum() / bin_count / variance)
    return LongRunPvalues(max(float(pvalue), MIN_PVALUE), 0.0)


def _compute_autocovariances(features: FloatArray) -> FloatArray:
    """Returns the sum of the inner products of the rows at each lag."""
    size = next_fast_len(2 * len(features), real=True)
    powers = (np.abs(np.fft.rfft(features.T, size)) ** 2).sum(axis=0)
    return np.fft.irfft(powers, size)[: len(features)]


def _sum_products(x: FloatArray, y: FloatArray, edges: IndexArray) -> FloatArray:
    """Returns the [bin, x feature and y feature] sums."""
    return np.hstack([np.add.reduceat(feature[:, None] * y, edges[:-1]) for feature in x.T])


def _apply_long_run_null(backend: Backend, x: FloatArray, y: FloatArray) -> LongRunPvalues:
    bin_sums = _sum_products(x, y, compute_time_edges([len(x)]))
    (observed,), (null,) = fit_mean_nulls(project_features(bin_sums[None], [len(x)]), len(x))
    norms = [np.sqrt((host.multiply_transposed(backend.context, a, a) ** 2).sum()) for a in (x, y)]
    max_statistic = max(math.prod(norms) / len(x) ** 2, observed)  # by Cauchy-Schwarz
    return LongRunPvalues(
        max(null.compute_tail(observed), MIN_PVALUE), null.compute_tail(max_statistic)
    )
