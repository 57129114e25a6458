"""The aggregated HSIC test: the smallest p-value over a grid of bandwidths for each variable."""

import itertools
import math

from .._backends.protocol import Backend
from .._data.rows import PairedSamples, RowSet
from .._gram.bandwidth import create_median_rule
from .._gram.construction import build_gram_operator
from .._kernels.base import Kernel
from .._kernels.specification import fill_bandwidths, has_unset_bandwidth
from .._resampling.combination import combine_by_minimum_pvalue
from .._resampling.options import TestOptions
from .._resampling.pvalues import NullSamples
from .._resampling.serial_dependence import are_both_serially_dependent
from ..exceptions import OptionError
from .estimators import KernelPair
from .permutation import compute_permutation_nulls
from .xor_draws import select_kernel
lazy from .dependence import widen_hsic_null

# Multiples of the median: h = 4, 2, 1, 1/2 and 1/4 in exp(-d² / h²). They decrease, because the
# core derives a kernel from that of twice its bandwidth.
BANDWIDTH_FACTORS = tuple(2.0**exponent / math.sqrt(2) for exponent in range(2, -3, -1))


def compute_aggregate_null(
    backend: Backend, samples: PairedSamples, kernels: KernelPair, options: TestOptions
) -> tuple[NullSamples, KernelPair]:
    """Returns the combined null, and the pair of kernels with the strongest evidence."""
    if not any(map(has_unset_bandwidth, kernels)):
        raise OptionError(
            f"method='aggregate' varies each unset bandwidth, but kernel_x={kernels[0]!r} and "
            f"kernel_y={kernels[1]!r} have none; unset a bandwidth, or omit method",
            option="method",
            value="aggregate",
        )
    x_grid = _build_kernel_grid(backend, samples.x, kernels[0])
    y_grid = _build_kernel_grid(backend, samples.y, kernels[1])
    x = build_gram_operator(backend, samples.x, *x_grid, power=2)
    y = build_gram_operator(backend, samples.y, *y_grid, power=2)
    pairs = compute_permutation_nulls(backend, x, y, options)
    is_dependent = (
        options.checks_independence
        and not all(terms.is_degenerate for terms, _ in pairs)
        and are_both_serially_dependent(
            backend, select_kernel(x, len(x_grid) // 2), select_kernel(y, len(y_grid) // 2)
        )
    )
    nulls = [
        widen_hsic_null(backend, terms, null, options)
        if is_dependent and not terms.is_degenerate
        else null
        for terms, null in pairs
    ]
    combined, best_index = combine_by_minimum_pvalue(nulls)
    # A series is too short for its correlation if no pair of kernels could reject by itself.
    is_attainable = not is_dependent or any(
        math.isfinite(null.make_decision(options.alpha, "aggregate").threshold) for null in nulls
    )
    combined = combined._replace(
        is_widened=is_dependent, max_value=math.inf if is_attainable else -math.inf
    )
    return combined, list(itertools.product(x_grid, y_grid))[best_index]


def _build_kernel_grid(backend: Backend, rows: RowSet, kernel: Kernel) -> list[Kernel]:
    if not has_unset_bandwidth(kernel):
        return [kernel]
    median_rule = create_median_rule(backend, rows)

    def scale_bandwidths(factor: float) -> Kernel:
        return fill_bandwidths(kernel, lambda metric: factor * median_rule(metric))

    return [scale_bandwidths(factor) for factor in BANDWIDTH_FACTORS]
