"""Millions of rows: Nyström's test, mapped files, scaling with size, and a local cluster."""

import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
lazy from dask.distributed import Client
lazy from goodpoints.ctt import ctt
lazy from matplotlib.figure import Figure
lazy from sklearn.kernel_approximation import Nystroem

import mmdkit as mk
from baselines import dense
from harness import (
    compare_implementations,
    format_duration,
    format_ratio,
    generate_normal,
    is_installed,
    measure_call,
    measure_peak_memory,
    print_header,
    print_row,
)

ROW_COUNT = 262_144
TILED_ROW_COUNT = 25_000


def _run_scikit_learn(x: np.ndarray, y: np.ndarray, kernel: mk.Gaussian) -> float:
    features = Nystroem(gamma=kernel.gamma, n_components=256).fit_transform(np.concatenate([x, y]))
    signs = 2 * dense.generate_assignments(len(x), len(y), 199, features.dtype) - 1
    return ((signs @ features / len(x)) ** 2).sum(axis=1)[0]


def benchmark_nystrom() -> None:
    for dtype in (np.float32, np.float64):
        (x, y), kernel = generate_normal(2, ROW_COUNT, 10, dtype=dtype), mk.Gaussian(20**0.5)
        y += dtype(0.05)
        compare_implementations(
            f"nystrom, n={ROW_COUNT:,}, d=10, {dtype.__name__}, rank 256, 199 draws",
            {
                "mmdkit": partial(
                    mk.mmd_test, x, y, kernel=kernel, method="nystrom", n_resamples=199
                ),
                "scikit-learn": partial(_run_scikit_learn, x, y, kernel),
            },
        )


def benchmark_low_dimension() -> None:
    """The tile loop's time is extrapolated from TILED_ROW_COUNT rows, as it is quadratic."""
    row_count = 1_000_000
    print_header(
        f"Gaussian kernel, n={row_count:,}",
        ["data", "mmd2", "mmd_test", "memory", "tiles, extrapolated", "speedup", "mmd2 error"],
    )
    for name, column_count, dtype in (
        ("normal", 1, np.float64),
        ("normal", 2, np.float64),
        ("normal", 3, np.float32),
        ("normal", 3, np.float64),
        ("lognormal", 2, np.float64),
    ):
        x, y = generate_normal(2, row_count, column_count, dtype=dtype)
        x, y = (np.exp(x), np.exp(y)) if name == "lognormal" else (x, y)
        estimate = measure_call(partial(mk.mmd2, x, y))
        test = measure_call(partial(mk.mmd_test, x, y, rng=0))
        subsamples = x[:TILED_ROW_COUNT], y[:TILED_ROW_COUNT]
        with mock.patch("mmdkit._backends.cpu.backend.MIN_EXPANSION_WORK", np.inf):
            tiled = measure_call(partial(mk.mmd2, *subsamples))
        tiled_seconds = tiled.seconds * (row_count / TILED_ROW_COUNT) ** 2
        print_row(
            f"{name}, d={column_count}, {dtype.__name__}",
            format_duration(estimate.seconds),
            format_duration(test.seconds),
            f"{test.megabytes:,.0f} MB",
            format_duration(tiled_seconds),
            format_ratio(tiled_seconds / test.seconds),
            f"{abs(mk.mmd2(*subsamples) - tiled.value):.0e}",
        )


def _run_nystrom_test(x: np.ndarray, y: np.ndarray, seed: int, rank: int) -> bool:
    return mk.mmd_test(
        x, y, kernel=mk.Gaussian(20**0.5), method="nystrom", rank=rank, rng=seed
    ).reject


def _run_ctt_test(x: np.ndarray, y: np.ndarray, seed: int, g: int) -> bool:
    # Its Gaussian kernel is exp(-r² / lam²).
    return bool(ctt(x, y, g, lam=40**0.5, null_seed=seed, statistic_seed=seed).rejects)


def benchmark_power() -> None:
    """Also writes docs/power-against-time.png. With goodpoints installed it takes ten minutes."""
    curves = {"mmdkit nystrom": ("rank", _run_nystrom_test, dict.fromkeys((4, 8, 16, 256), 100))}
    if is_installed("goodpoints"):
        curves["goodpoints ctt"] = ("g", _run_ctt_test, {0: 60, 1: 60, 2: 40})
    print_header(f"Power on N(±0.006 e₁, I), d=10, n={ROW_COUNT:,}", ["", "time", "power", "runs"])
    points = {name: {} for name in curves}
    for name, (parameter_name, run_test, run_counts) in curves.items():
        for value, run_count in run_counts.items():
            times, rejection_count = [], 0
            for seed in range(run_count):
                x, y = generate_normal(2, ROW_COUNT, 10, seed=seed)
                x[:, 0] += 0.006
                y[:, 0] -= 0.006
                start = time.perf_counter()
                rejection_count += run_test(x, y, seed, value)
                times.append(time.perf_counter() - start)
            power = rejection_count / run_count
            points[name][f"{parameter_name}={value}"] = (min(times), power, run_count)
            print_row(
                f"{name}, {parameter_name}={value}",
                format_duration(min(times)),
                f"{power:.2f}",
                run_count,
            )
    _plot_power(points)


def _plot_power(curves: dict[str, dict[str, tuple[float, float, int]]]) -> None:
    ax = Figure(figsize=(6, 3.6), layout="constrained").subplots()
    for name, points in curves.items():
        seconds, powers, run_count = np.transpose([*points.values()])
        errors = np.sqrt(powers * (1 - powers) / run_count)
        ax.errorbar(seconds, powers, errors, marker="o", capsize=2, label=name)
        for label, point in points.items():
            ax.annotate(label, point[:2], (5, -11), textcoords="offset points")
    ax.set(xscale="log", xlabel="seconds per test", ylabel="power", ylim=(0, 1))
    ax.margins(x=0.12)
    ax.legend(loc="upper right")
    ax.figure.savefig(Path(__file__).parents[2] / "docs" / "power-against-time.png", dpi=110)


def benchmark_mapped() -> None:
    print_header(
        "nystrom on mapped files, d=16, float32", ["rows per sample", "time", "private memory"]
    )
    for n in (500_000, 5_000_000):
        with tempfile.TemporaryDirectory() as directory:
            paths = Path(directory, "x.npy"), Path(directory, "y.npy")
            for seed, path in enumerate(paths):
                np.save(path, generate_normal(n, 16, dtype=np.float32, seed=seed))
            call = partial(
                mk.mmd_test, *(np.load(path, mmap_mode="r") for path in paths), method="nystrom"
            )
            megabytes = measure_peak_memory(call, exclude_shared=True)[1]
            print_row(f"{n:,}", format_duration(measure_call(call).seconds), f"{megabytes:.0f} MB")


def benchmark_growth() -> None:
    sizes = (10**3, 10**4, 10**5, 10**6)
    print_header("Time against rows per sample, d=16, float32", ["", *(f"{n:,}" for n in sizes)])
    for name, call, column_count, max_row_count in (
        ("`mmd2`", mk.mmd2, 16, 10**5),
        ("`mmd_test`", mk.mmd_test, 16, 10**5),
        ('`method="permutation"`', partial(mk.mmd_test, method="permutation"), 16, 10**4),
        ('`method="nystrom"`', partial(mk.mmd_test, method="nystrom"), 16, 10**6),
        ('`method="linear"`', partial(mk.mmd_test, method="linear"), 16, 10**6),
        ('`kernel="linear"`', partial(mk.mmd_test, kernel="linear"), 16, 10**6),
        ('`kernel="energy"`, one column', partial(mk.mmd_test, kernel="energy"), 1, 10**6),
        ("`hsic_test`", mk.hsic_test, 16, 10**5),
        ('`hsic_test(method="nystrom")`', partial(mk.hsic_test, method="nystrom"), 16, 10**6),
    ):
        calls = (
            partial(call, *generate_normal(2, n, column_count, dtype=np.float32))
            for n in sizes
            if n <= max_row_count
        )
        cells = [format_duration(measure_call(sized_call, 0.2).seconds) for sized_call in calls]
        print_row(name, *cells, *[""] * (len(sizes) - len(cells)))


def benchmark_cluster() -> None:
    x, y = generate_normal(2, 220_000, 16, dtype=np.float32)
    print_header("mmd_test, n=220,000, d=16, float32", ["", "time", "relative time", "statistic"])
    threaded = measure_call(partial(mk.mmd_test, x, y, rng=0))
    print_row("threads", format_duration(threaded.seconds), format_ratio(1), repr(threaded.value))
    with Client(threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        distributed = measure_call(partial(mk.mmd_test, x, y, rng=0, client=client))
    print_row(
        "worker processes",
        format_duration(distributed.seconds),
        format_ratio(distributed.seconds / threaded.seconds),
        repr(distributed.value),
    )
