"""`mmd2` and `mmd_test` compared with tiled BLAS, dense NumPy, peak GEMM and other packages."""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
lazy import torch
lazy from dcor.homogeneity import energy_test
lazy from hyppo.ksample import MMD
lazy from matplotlib.figure import Figure

import mmdkit as mk
from harness import (
    DEFAULT_DURATION_SECONDS,
    Timing,
    compare_implementations,
    format_duration,
    format_ratio,
    generate_normal,
    is_installed,
    measure_call,
    measure_peak_memory,
    print_header,
    print_row,
    run_alibi_script,
)
lazy from baselines import dense, tiled_blas

ROW_COUNT = 10_000


def generate_samples(
    n: int, d: int, dtype: type = np.float32
) -> tuple[np.ndarray, np.ndarray, mk.Gaussian]:
    x, y = generate_normal(2, n, d, dtype=dtype)
    return x, y + dtype(0.05), mk.Gaussian((2 * d) ** 0.5)


def measure_peak_flops(dtype: type) -> float:
    """Returns the FLOP/s of a large square matrix product, in the faster of NumPy and PyTorch."""
    a, b = generate_normal(2, 3072, 3072, dtype=dtype)
    products = partial(np.matmul, a, b), partial(torch.mm, *map(torch.from_numpy, (a, b)))
    return 2 * len(a) ** 3 / min(measure_call(product).seconds for product in products)


def measure_tiled_blas(
    function: Callable[..., float],
    x: np.ndarray,
    y: np.ndarray,
    bandwidth: float,
    seconds: float = DEFAULT_DURATION_SECONDS,
) -> Timing:
    """Returns the timing of the fastest form of a function in `tiled_blas`."""
    timings = [
        measure_call(partial(function, x, y, bandwidth, library, tile_size), seconds)
        for library, tile_size in (("NumPy", 512), ("NumPy", 1024), ("PyTorch", 1024))
    ]
    return min(timings, key=lambda timing: timing.seconds)


def benchmark_mmd2() -> None:
    for d, dtype in ((2, np.float32), (16, np.float32), (16, np.float64)):
        x, y, kernel = generate_samples(ROW_COUNT, d, dtype)
        compare_implementations(
            f"mmd2, n={ROW_COUNT:,}, d={d}, {dtype.__name__}",
            {
                "mmdkit": partial(mk.mmd2, x, y, kernel=kernel),
                "tiled BLAS": measure_tiled_blas(tiled_blas.compute_mmd2, x, y, kernel.bandwidth),
                "dense NumPy": partial(dense.compute_mmd2, x, y, kernel),
            },
        )


def benchmark_wide() -> None:
    flops = measure_peak_flops(np.float32)
    for d in (128, 768, 2048):
        x, y, kernel = generate_samples(ROW_COUNT, d)
        compare_implementations(
            f"mmd2, n={ROW_COUNT:,}, d={d}, float32",
            {
                "mmdkit": partial(mk.mmd2, x, y, kernel=kernel),
                "mmdkit, default test": partial(mk.mmd_test, x, y),
                f"float32 products alone, at {flops / 1e9:.0f} GFLOP/s": Timing(
                    4 * ROW_COUNT**2 * d / flops
                ),
                "tiled BLAS": measure_tiled_blas(tiled_blas.compute_mmd2, x, y, kernel.bandwidth),
            },
        )


def benchmark_tests() -> None:
    for dtype in (np.float32, np.float64):
        x, y, kernel = generate_samples(ROW_COUNT, 16, dtype)
        compare_implementations(
            f"mmd_test, n={ROW_COUNT:,}, d=16, {dtype.__name__}, 999 draws",
            {
                "mmdkit, all defaults": partial(mk.mmd_test, x, y),
                "mmdkit, permutation": partial(
                    mk.mmd_test, x, y, kernel=kernel, method="permutation"
                ),
                "tiled BLAS": measure_tiled_blas(
                    tiled_blas.run_permutation_test, x, y, kernel.bandwidth
                ),
            },
        )


def benchmark_adaptive() -> None:
    for n, dtype in itertools.product((1000, ROW_COUNT), (np.float32, np.float64)):
        x, y, _ = generate_samples(n, 16, dtype)
        compare_implementations(
            f"mmd_test by method, n={n:,}, d=16, {dtype.__name__}",
            {
                method: measure_call(partial(mk.mmd_test, x, y, method=method, rng=0), 0.3)
                for method in ("auto", "fuse", "aggregate")
            },
        )


def benchmark_small() -> None:
    for n in (200, 1000):
        x, y, _ = generate_samples(n, 16, np.float64)
        compare_implementations(
            f"default mmd_test, n={n}, d=16, float64",
            {
                "mmdkit": partial(mk.mmd_test, x, y),
                "dense NumPy": partial(dense.run_permutation_test, x, y),
            },
        )


def benchmark_small_calls() -> None:
    """Measures the fixed cost of each public call, on inputs too small for the kernel to matter."""
    print_header("Small calls, n=20, d=4, one thread", ["", "float32", "float64"])
    kernel = mk.Gaussian(2)
    for name, function in {
        "`mmd2`, fixed bandwidth": partial(mk.mmd2, kernel=kernel),
        "`mmd2`": mk.mmd2,
        "`mmd_test`": partial(mk.mmd_test, rng=0),
        "`mmd_interval`": mk.mmd_interval,
        "`hsic`": mk.hsic,
        "`hsic_test`": partial(mk.hsic_test, rng=0),
        "`kid`": mk.kid,
    }.items():
        calls = (
            partial(function, *generate_samples(20, 4, dtype)[:2], n_threads=1)
            for dtype in (np.float32, np.float64)
        )
        print_row(name, *(format_duration(measure_call(call, 0.2).seconds) for call in calls))


def _time_in_new_process(statement: str, setup: str) -> float:
    code = (
        f"import time; {setup}; start = time.perf_counter(); {statement}; "
        "print(time.perf_counter() - start)"
    )
    return float(subprocess.check_output([sys.executable, "-c", code]))


def benchmark_import_time(process_count: int = 21) -> None:
    """Includes the first call, because lazy imports move their cost there."""
    print_header(f"Time in a new process, of {process_count}", ["", "minimum", "median"])
    for name, statement, setup in (
        ("`import numpy`", "import numpy", "pass"),
        ("`import mmdkit`, after NumPy", "import mmdkit", "import numpy"),
        (
            "the same, and a first `mmd2`",
            "import mmdkit; mmdkit.mmd2([0, 1], [2, 3])",
            "import numpy",
        ),
    ):
        times = [_time_in_new_process(statement, setup) for _ in range(process_count)]
        print_row(name, format_duration(min(times)), format_duration(statistics.median(times)))


def _run_hyppo(x: np.ndarray, y: np.ndarray) -> None:
    MMD().test(x, y, reps=999, auto=False)


def _run_dcor(x: np.ndarray, y: np.ndarray) -> None:
    energy_test(x, y, num_resamples=999)


def _time_alibi(x: np.ndarray, y: np.ndarray) -> Timing | None:
    with tempfile.TemporaryDirectory() as directory:
        paths = Path(directory, "x.npy"), Path(directory, "y.npy")
        np.save(paths[0], x), np.save(paths[1], y)
        return run_alibi_script("alibi_mmd.py", *paths, mk.mmd_test(x, y).kernel.bandwidth)


def benchmark_peers() -> None:
    x, y, _ = generate_samples(1000, 16)
    compare_implementations(
        "default mmd_test, n=1000, d=16, float32",
        {"mmdkit": partial(mk.mmd_test, x, y), "alibi-detect": _time_alibi(x, y)},
    )
    compare_implementations(
        "energy test, n=1000, d=16, float32",
        {
            "mmdkit": partial(mk.mmd_test, x, y, kernel="energy"),
            "dcor": partial(_run_dcor, x, y) if is_installed("dcor") else None,
        },
    )
    x, y, _ = generate_samples(200, 16, np.float64)
    compare_implementations(
        "default mmd_test, n=200, d=16, float64",
        {
            "mmdkit": partial(mk.mmd_test, x, y),
            "hyppo": partial(_run_hyppo, x, y) if is_installed("hyppo") else None,
        },
    )


def benchmark_threads() -> None:
    print_header(
        f"Two threads against one, n={ROW_COUNT:,}, d=16, float32", ["", "one", "two", "speed-up"]
    )
    x, y, kernel = generate_samples(ROW_COUNT, 16)
    for name, call in {
        "mmd2": mk.mmd2,
        "default test": mk.mmd_test,
        "permutation": partial(mk.mmd_test, method="permutation"),
    }.items():
        serial_seconds, parallel_seconds = (
            measure_call(partial(call, x, y, kernel=kernel, n_threads=thread_count)).seconds
            for thread_count in (1, 2)
        )
        print_row(
            name,
            format_duration(serial_seconds),
            format_duration(parallel_seconds),
            format_ratio(serial_seconds / parallel_seconds),
        )


def benchmark_busy_cores(round_count: int = 4, round_seconds: float = 0.4) -> None:
    """Reports mean times, because a minimum would hide the waits for a time slice."""

    def measure_mean_seconds(n: int, thread_count: int | None) -> float:
        x, y, _ = generate_samples(n, 16)
        start, call_count = time.perf_counter(), 0
        while (elapsed_seconds := time.perf_counter() - start) < round_seconds:
            mk.mmd_test(x, y, rng=call_count, n_threads=thread_count)
            call_count += 1
        return elapsed_seconds / call_count

    print_header(
        "default mmd_test beside busy processes, d=16, float32",
        ["busy processes", "n", "one thread", "default threads", "relative time"],
    )
    mk.mmd_test(*generate_samples(1000, 16)[:2])  # completes the lazy imports
    command, core_count = [sys.executable, "-c", "while True: pass"], os.process_cpu_count() or 1
    for process_count in sorted({0, core_count - 1, core_count}):
        processes = [subprocess.Popen(command) for _ in range(process_count)]
        try:
            for n in (100, 1000):
                rounds = [
                    [measure_mean_seconds(n, thread_count) for thread_count in (1, None)]
                    for _ in range(round_count)
                ]
                serial_seconds, default_seconds = np.mean(rounds, axis=0)
                print_row(
                    process_count,
                    n,
                    format_duration(serial_seconds),
                    format_duration(default_seconds),
                    format_ratio(default_seconds / serial_seconds),
                )
        finally:
            for process in processes:
                process.kill()
                process.wait()


def benchmark_kernels() -> None:
    print_header(f"mmd2 by kernel, n={ROW_COUNT:,}, d=16", ["", "float32", "float64"])
    for kernel in (
        mk.Gaussian(5),
        mk.Gaussian(0.01),
        mk.Laplacian(5),
        mk.Laplacian(5, norm="l1"),
        mk.Matern(5),
        mk.Matern(5, nu=2.5),
        mk.RationalQuadratic(5),
        mk.RationalQuadratic(5, alpha=0.5),
        mk.RationalQuadratic(5, alpha=2.7),
        mk.Linear(),
        mk.Polynomial(),
        mk.Energy(),
        mk.Delta(),
    ):
        calls = (
            partial(mk.mmd2, *generate_samples(ROW_COUNT, 16, dtype)[:2], kernel=kernel)
            for dtype in (np.float32, np.float64)
        )
        print_row(
            f"`{kernel!r}`", *(format_duration(measure_call(call, 0.3).seconds) for call in calls)
        )


def benchmark_memory() -> None:
    x, y, _ = generate_samples(200_000, 16)
    print_header("Peak memory beyond the input, n=200,000, d=16, float32", ["", "input", "peak"])
    _, megabytes = measure_peak_memory(partial(mk.mmd_test, x, y))
    print_row("default test", f"{(x.nbytes + y.nbytes) / 1e6:.0f} MB", f"{megabytes:.0f} MB")


def benchmark_figure() -> None:
    """Writes docs/benchmark.png."""

    def create_timer(test: Callable[..., object]) -> Callable[..., Timing]:
        return lambda x, y: measure_call(partial(test, x, y), 0.3)

    curves = {
        "alibi-detect": (_time_alibi, 1000),
        "dense NumPy": (create_timer(dense.run_permutation_test), 3000),
        "tiled BLAS": (
            partial(
                measure_tiled_blas, tiled_blas.run_permutation_test, bandwidth=32**0.5, seconds=0.3
            ),
            10_000,
        ),
        "mmdkit, permutation": (create_timer(partial(mk.mmd_test, method="permutation")), 30_000),
        "mmdkit, default": (create_timer(mk.mmd_test), 100_000),
    }
    ax = Figure(figsize=(7, 3.8), layout="constrained").subplots()
    for name, (timer, max_row_count) in curves.items():
        sizes = [n for n in (100, 300, 1000, 3000, 10_000, 30_000, 100_000) if n <= max_row_count]
        timings = [timer(*generate_samples(n, 16)[:2]) for n in sizes]
        if None not in timings:
            seconds, line_width = (
                [timing.seconds for timing in timings],
                2.5 if "mmdkit" in name else 1,
            )
            ax.loglog(sizes, seconds, marker="o", markersize=4, linewidth=line_width, label=name)
    ax.set(xlabel="rows in each sample", ylabel="seconds")
    ax.set_title("An MMD test with 999 draws, 16 float32 columns")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.grid(alpha=0.3)
    ax.legend(loc="lower right")
    ax.figure.savefig(Path(__file__).parents[2] / "docs" / "benchmark.png", dpi=110)
