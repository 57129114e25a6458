"""Tests that combine a grid of kernels, over shared distances and shared assignments."""

import math
from typing import Literal

import numpy as np

from .._backends.protocol import Backend
from .._data.rows import PooledSamples, RowSet
from .._gram.bandwidth import compute_distance_quantiles, select_median_rows
from .._gram.construction import build_gram_operator
from .._kernels.base import Kernel
from .._kernels.families import Gaussian, Laplacian
from .._kernels.terms import Metric
from .._resampling.combination import combine_by_minimum_pvalue
from .._resampling.options import TestOptions
from .._resampling.pvalues import NullSamples
from .algorithm_selection import compute_permutation_nulls
from .dependence import widen_grid_if_dependent
from .permutation_algorithms import KernelNulls

# Per metric. The widest bandwidths are an octave apart, even if the limit makes the others sparser.
MAX_BANDWIDTH_COUNT, DENSE_BANDWIDTH_COUNT = 10, 3

type AdaptiveMethod = Literal["fuse", "aggregate"]


def list_dyadic_bandwidths(low: float, high: float) -> list[float]:
    """Returns `low` times descending powers of two, from about `high`, which is at least 4 `low`.

    Each kernel is then a power of the one before it, which the CPU backend computes by squaring.
    """
    # Rounding at 0.5 would be unstable for the ratio √2, which is common in discrete data.
    max_exponent = math.ceil(math.log2(high) - math.log2(low) - 0.4)
    sparse_start = max_exponent - DENSE_BANDWIDTH_COUNT
    sparse_count = min(sparse_start + 1, MAX_BANDWIDTH_COUNT - DENSE_BANDWIDTH_COUNT)
    exponents = [
        *range(max_exponent, sparse_start, -1),
        *np.linspace(sparse_start, 0, sparse_count),
    ]
    return [math.ldexp(low, round(exponent)) for exponent in exponents]


def build_kernel_grid(backend: Backend, rows: RowSet, method: AdaptiveMethod) -> list[Kernel]:
    """Bandwidths run from half the 5% quantile of the distances to twice the 95% quantile."""
    rows = select_median_rows(backend, rows)

    def list_bandwidths(metric: Metric, factor: float) -> list[float]:
        low, high = compute_distance_quantiles(backend, rows, metric, [0.05, 0.95])
        return list_dyadic_bandwidths(factor * low / 2, factor * high * 2)

    # Each method's authors scale one of the two kernels by √2.
    l1_factor, l2_factor = (0.5**0.5, 1) if method == "fuse" else (1, 0.5**0.5)
    return [
        *(Laplacian(value, norm="l1") for value in list_bandwidths(Metric.CITYBLOCK, l1_factor)),
        *(Gaussian(value) for value in list_bandwidths(Metric.SQUARED_EUCLIDEAN, l2_factor)),
    ]


def find_central_gaussian(kernels: list[Kernel]) -> int:
    """Returns the index of the kernel that detects serial dependence."""
    indices = [index for index, kernel in enumerate(kernels) if isinstance(kernel, Gaussian)]
    return indices[(len(indices) - 1) // 2]


def compute_adaptive_null(
    backend: Backend, samples: PooledSamples, method: AdaptiveMethod, options: TestOptions
) -> tuple[NullSamples, Kernel]:
    """Returns the combined null, and the kernel with the strongest evidence."""
    kernels = build_kernel_grid(backend, samples.rows, method)
    gram = build_gram_operator(backend, samples.rows, *kernels, power=2)
    options = options._replace(with_squares=method == "fuse")
    nulls, _ = compute_permutation_nulls(backend, gram, samples.m, True, options)
    kernel_nulls = widen_grid_if_dependent(
        backend, gram, find_central_gaussian(kernels), nulls.samples, options
    )
    nulls = nulls._replace(samples=kernel_nulls)
    null, best_index = combine_kernel_nulls(nulls, method, samples.m)
    return null, kernels[best_index]


def combine_kernel_nulls(
    nulls: KernelNulls, method: AdaptiveMethod, smaller_size: float
) -> tuple[NullSamples, int]:
    """Returns the combined null, and the index of the kernel with the strongest evidence."""
    if method == "fuse":
        return _combine_by_soft_maximum(nulls, smaller_size)
    return combine_by_minimum_pvalue(nulls.samples)


def _combine_by_soft_maximum(nulls: KernelNulls, smaller_size: float) -> tuple[NullSamples, int]:
    """MMD-FUSE: a soft maximum of each MMD² divided by its kernel's root mean square."""
    pair_count = smaller_size * (smaller_size - 1)
    weights = pair_count / np.sqrt(nulls.squares / pair_count)
    scores = weights[:, None] * np.array([null.values for null in nulls.samples])
    maximum = scores.max(axis=0)
    fused = maximum + np.log(np.exp(scores - maximum).mean(axis=0))
    tolerance = (weights * [null.tolerance for null in nulls.samples]).max()
    combined = nulls.samples[0]._replace(statistic=fused[0], values=fused, tolerance=tolerance)
    return combined, int(scores[:, 0].argmax())
