"""Every function, kernel and dtype over irregular shapes, compared with NumPy.

Each cell is the baseline's time divided by mmdkit's: the lower ratio of float32 and float64.
"""

import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

import mmdkit as mk
from baselines import dense
from harness import (
    IDLE_DELAY_SECONDS,
    format_ratio,
    generate_normal,
    measure_call,
    print_header,
    print_row,
)

COLUMN_COUNTS = (1, 7, 50, 1000)
MAX_BASELINE_ROWS = 2000
type CallFactory = Callable[[np.ndarray, np.ndarray], tuple[Callable[[], object], ...]]


def _pair_mmd2_with_baseline(create_kernel: Callable[[float], mk.Kernel]) -> CallFactory:
    def create_calls(x: np.ndarray, y: np.ndarray) -> tuple[Callable[[], object], ...]:
        kernel = create_kernel(x.shape[1] ** 0.5)
        return partial(mk.mmd2, x, y, kernel=kernel), partial(dense.compute_mmd2, x, y, kernel)

    return create_calls


def _pair_with_baseline(
    function: Callable[..., object], baseline: Callable[..., object]
) -> CallFactory:
    return lambda x, y: (partial(function, x, y), partial(baseline, x, y))


CALL_FACTORIES: dict[str, CallFactory] = {
    "mmd2, median rule": _pair_with_baseline(mk.mmd2, dense.compute_default_mmd2),
    "mmd2, Gaussian": _pair_mmd2_with_baseline(mk.Gaussian),
    "mmd2, tiny bandwidth": _pair_mmd2_with_baseline(lambda h: mk.Gaussian(h / 1000)),
    "mmd2, Laplacian": _pair_mmd2_with_baseline(mk.Laplacian),
    "mmd2, Laplacian L1": _pair_mmd2_with_baseline(lambda h: mk.Laplacian(h * h, norm="l1")),
    "mmd2, Matern": _pair_mmd2_with_baseline(mk.Matern),
    "mmd2, rational quadratic": _pair_mmd2_with_baseline(mk.RationalQuadratic),
    "mmd2, linear": _pair_with_baseline(
        partial(mk.mmd2, kernel="linear"), dense.compute_linear_mmd2
    ),
    "mmd2, polynomial": _pair_mmd2_with_baseline(lambda _: mk.Polynomial()),
    "mmd2, energy": _pair_mmd2_with_baseline(lambda _: mk.Energy()),
    "mmd2, delta": _pair_mmd2_with_baseline(lambda _: mk.Delta()),
    "mmd_test": _pair_with_baseline(mk.mmd_test, dense.run_permutation_test),
    "mmd_test, fuse": _pair_with_baseline(partial(mk.mmd_test, method="fuse"), dense.run_fuse_test),
    "mmd_interval": _pair_with_baseline(mk.mmd_interval, dense.compute_mmd2_and_variance),
    "witness": _pair_with_baseline(lambda x, y: mk.witness(x, y)(x), dense.evaluate_witness),
    "hsic": _pair_with_baseline(mk.hsic, partial(dense.run_hsic_test, resample_count=0)),
    "hsic_test": _pair_with_baseline(
        partial(mk.hsic_test, n_resamples=199), partial(dense.run_hsic_test, resample_count=199)
    ),
}


def _print_table(
    m: int, n: int, names: Sequence[str], column_counts: Sequence[int] = COLUMN_COUNTS
) -> None:
    """The baseline runs on at most MAX_BASELINE_ROWS per sample, and its time is extrapolated."""
    baseline_m, baseline_n = min(m, MAX_BASELINE_ROWS), min(n, MAX_BASELINE_ROWS)
    print_header(f"{m:,} and {n:,} rows", ["", *(f"d={d}" for d in column_counts)])
    for name in names:
        shapes = list(itertools.product(column_counts, (np.float32, np.float64)))
        data = [
            (generate_normal(m, d, dtype=t), generate_normal(n, d, dtype=t, seed=1))
            for d, t in shapes
        ]
        time.sleep(IDLE_DELAY_SECONDS)
        mmdkit_seconds = [
            measure_call(CALL_FACTORIES[name](x, y)[0], 0.02).seconds for x, y in data
        ]
        baseline_seconds = [
            measure_call(CALL_FACTORIES[name](x[:baseline_m], y[:baseline_n])[1], 0.02).seconds
            for x, y in data
        ]
        scale_factor = ((m + n) / (baseline_m + baseline_n)) ** (
            1 if name.endswith("linear") else 2
        )
        print_row(
            name,
            *map(
                format_ratio,
                scale_factor
                * np.divide(baseline_seconds, mmdkit_seconds).reshape(-1, 2).min(axis=1),
            ),
        )


def benchmark_tiny() -> None:
    _print_table(20, 20, list(CALL_FACTORIES))


def benchmark_medium() -> None:
    _print_table(1000, 1000, list(CALL_FACTORIES))


def benchmark_unbalanced() -> None:
    _print_table(20, 2000, [name for name in CALL_FACTORIES if "hsic" not in name])


def benchmark_irregular() -> None:
    """Sizes that are no multiple of a tile, and just above the thresholds of the algorithms."""
    _print_table(137, 137, list(CALL_FACTORIES), (3, 9, 101))
    _print_table(517, 1203, [name for name in CALL_FACTORIES if "hsic" not in name], (3, 9, 101))


def benchmark_large() -> None:
    fixed_kernel_names = [
        name for name in CALL_FACTORIES if name.startswith("mmd2") and "median" not in name
    ]
    _print_table(30_000, 30_000, [*fixed_kernel_names, "mmd_test"], COLUMN_COUNTS[:3])
    _print_table(30_000, 30_000, ["mmd2, Gaussian"], COLUMN_COUNTS[3:])
