"""The distribution-free bounds, applied to data."""

import functools
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from .. import bounds
from .._backends.host import generate_permutation
from .._backends.protocol import Backend
from .._data.rows import PooledSamples, RowSet
from .._data.scaling import ScalingPolicy, fit_scaler
from .._gram.bandwidth import MAX_MEDIAN_ROWS, resolve_bandwidths
from .._gram.construction import build_gram_operator
from .._kernels.base import Kernel
from .._kernels.specification import has_unset_bandwidth
from .._resampling.streams import Stream
from .._types import IndexArray
from ..exceptions import KernelError, SampleSizeError
from .estimators import compute_linear_terms, estimate_quadratic_mmd2

type BoundMethod = Literal["mcdiarmid", "bernstein"]


class BoundedEstimate(NamedTuple):
    estimate: float
    kernel: Kernel
    sizes: tuple[int, int]  # without the held-out rows
    compute_tail: Callable[[float], float]  # the probability of a one-sided deviation
    compute_radius: Callable[[float], float]  # the inverse of `compute_tail`


def compute_bounded_estimate(
    backend: Backend,
    samples: PooledSamples,
    kernel: Kernel,
    method: BoundMethod,
    min_rows: int,
    seed: int,
) -> BoundedEstimate:
    kappa = kernel.range[1] - kernel.range[0]
    if math.isinf(kappa):
        raise KernelError(
            f"method={method!r} requires a kernel with a known, bounded range, which {kernel!r} "
            "lacks; use a Gaussian, Laplacian, Matern, rational quadratic or delta kernel"
        )
    if has_unset_bandwidth(kernel):
        samples, kernel = _resolve_on_held_out_rows(backend, samples, kernel, min_rows, seed)
    rows, m, n, _ = samples
    gram = build_gram_operator(backend, rows, kernel)
    estimate = estimate_quadratic_mmd2(backend, gram, m, "unbiased")
    if method == "mcdiarmid":
        tail = functools.partial(bounds.mcdiarmid_tail, m=m, n=n, kappa=kappa)
        radius = functools.partial(bounds.mcdiarmid_threshold, m=m, n=n, kappa=kappa)
    else:
        variance = float(compute_linear_terms(backend, gram, m, seed).var(ddof=1))
        tail = functools.partial(
            bounds.empirical_bernstein_tail, m=m, n=n, variance=variance, kappa=kappa
        )
        radius = functools.partial(
            bounds.empirical_bernstein_radius, m=m, n=n, variance=variance, kappa=kappa
        )
    return BoundedEstimate(estimate, kernel, (m, n), tail, radius)


def _resolve_on_held_out_rows(
    backend: Backend, samples: PooledSamples, kernel: Kernel, min_rows: int, seed: int
) -> tuple[PooledSamples, Kernel]:
    """The bounds require a kernel that is independent of the rows that they are applied to."""
    rows, m, n, _ = samples
    if min(m, n) <= min_rows:
        raise SampleSizeError(
            f"each sample needs more than {min_rows} rows, because some are held out to choose "
            "the bandwidth; add rows, or give the kernel a bandwidth",
            argument="x" if m <= n else "y",
        )
    x = generate_permutation(seed, Stream.HOLD_OUT_X, m)
    y = generate_permutation(seed, Stream.HOLD_OUT_Y, n) + m
    x_count, y_count = (min(max(1, size // 10), MAX_MEDIAN_ROWS // 2) for size in (m, n))
    held_out_indices = np.concatenate([x[:x_count], y[:y_count]])
    rows = _refit_scales(backend, rows, held_out_indices)
    held_out_rows = rows.select_rows(held_out_indices)
    remaining_rows = rows.select_rows(np.sort(np.concatenate([x[x_count:], y[y_count:]])))
    return (
        samples._replace(rows=remaining_rows, m=m - x_count, n=n - y_count),
        resolve_bandwidths(backend, kernel, held_out_rows),
    )


def _refit_scales(backend: Backend, rows: RowSet, indices: IndexArray) -> RowSet:
    """Column scales are part of the kernel, so they too must come from the held-out rows."""
    if rows.scaler is None:
        return rows
    values, numeric_columns = backend.gather_rows(rows), slice(rows.numeric_column_count)
    raw_values = rows.scaler.restore_values(values[:, numeric_columns])
    scaler = fit_scaler([raw_values[indices]], ScalingPolicy.ALWAYS, rows.scaler.schema)
    assert scaler is not None
    uses_float32 = rows.arrays[0].dtype == np.float32
    values[:, numeric_columns] = scaler.scale_values(raw_values, uses_float32=uses_float32)
    return rows._replace(
        arrays=(values,), max_abs_value=float(np.abs(values).max()), scaler=scaler, row_indices=None
    )
