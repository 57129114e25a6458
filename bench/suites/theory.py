"""The adaptive tests, intervals, and each method's power and cost."""

from collections.abc import Callable
from functools import partial

import numpy as np

import mmdkit as mk
from baselines import dense
from harness import (
    compare_implementations,
    format_duration,
    generate_normal,
    measure_call,
    print_header,
    print_row,
)

SIGMAS = (0.5, 0.7, 1, 1.4, 1.6, 2)
# Biggs, Schrab and Gretton (2023), "MMD-FUSE": the authors' stored results, from 200 runs.
PUBLISHED_POWERS = {
    "fuse": (0.995, 0.510, 0.035, 0.235, 0.635, 0.905),
    "aggregate": (0.995, 0.460, 0.050, 0.250, 0.675, 0.945),
    "auto": (0.055, 0.030, 0.035, 0.040, 0.030, 0.050),
}
METHODS = ("permutation", "binned", "fuse", "aggregate", "nystrom", "spectral", "linear")
METHODS += ("bernstein", "mcdiarmid")

type Sampler = Callable[[np.random.Generator], np.ndarray]


def generate_mixture(rng: np.random.Generator, row_count: int, sigma: float) -> np.ndarray:
    """Samples four Gaussians at (±20, ±20); one has standard deviation sigma, the others 1."""
    corner = rng.integers(4, size=row_count)
    centers = 20 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    return centers[corner] + rng.normal(size=(row_count, 2)) * np.where(corner, 1, sigma)[:, None]


def estimate_power(x: Sampler, y: Sampler, run_count: int, **options: object) -> float:
    rng = np.random.default_rng(0)
    tests = (
        mk.mmd_test(np.float32(x(rng)), np.float32(y(rng)), rng=seed, **options)
        for seed in range(run_count)
    )
    return sum(test.reject for test in tests) / run_count


def benchmark_fuse() -> None:
    for n in (500, 5000):
        x, y = generate_normal(2, n, 16, dtype=np.float32)
        compare_implementations(
            f"fuse, n={n}, d=16, float32, 999 draws",
            {
                "mmdkit": partial(mk.mmd_test, x, y, method="fuse"),
                "dense NumPy": partial(dense.run_fuse_test, x, y),
            },
        )


def benchmark_interval() -> None:
    for n, d, dtype in ((10_000, 16, np.float32), (10_000, 2, np.float32), (3000, 5, np.float64)):
        x, y = generate_normal(2, n, d, dtype=dtype)
        compare_implementations(
            f"An interval, n={n:,}, d={d}, {dtype.__name__}",
            {"mmd2": partial(mk.mmd2, x, y), "mmd_interval": partial(mk.mmd_interval, x, y)},
        )


def benchmark_published() -> None:
    run_count = 400
    print_header(f"Power from {run_count} runs (published in brackets)", ["σ", *map(str, SIGMAS)])
    for method, published in PUBLISHED_POWERS.items():
        x = partial(generate_mixture, row_count=500, sigma=1)
        powers = (
            estimate_power(
                x, partial(generate_mixture, row_count=500, sigma=s), run_count, method=method
            )
            for s in SIGMAS
        )
        print_row(method, *(f"{a:.3f} ({b:.3f})" for a, b in zip(powers, published, strict=True)))


def benchmark_power() -> None:
    row_count, run_count = 1000, 200

    def create_gaussian_sampler(mean: float = 0, scale: float = 1) -> Sampler:
        return lambda rng: rng.normal(mean, scale, size=(row_count, 10))

    problems = {
        "mean": (create_gaussian_sampler(), create_gaussian_sampler(mean=0.05)),
        "scale": (create_gaussian_sampler(), create_gaussian_sampler(scale=1.05)),
        "one cluster": tuple(
            partial(generate_mixture, row_count=row_count, sigma=sigma) for sigma in (1, 1.4)
        ),
        "large shift": (create_gaussian_sampler(), create_gaussian_sampler(mean=1)),
    }
    title = f"Rejection rate in {run_count} runs ({5 * run_count} under the null), n={row_count}"
    print_header(title, ["method", "no difference", *problems])
    for method in METHODS:
        level = estimate_power(
            create_gaussian_sampler(), create_gaussian_sampler(), 5 * run_count, method=method
        )
        powers = (
            estimate_power(*samplers, run_count, method=method) for samplers in problems.values()
        )
        print_row(method, f"{level:.3f}", *(f"{power:.2f}" for power in powers))


def benchmark_cost() -> None:
    sizes = (1000, 10_000)
    print_header("Time of mmd_test, d=10, float32", ["method", *(f"n={n:,}" for n in sizes)])
    for method in METHODS:
        calls = (
            partial(mk.mmd_test, *generate_normal(2, n, 10, dtype=np.float32), method=method)
            for n in sizes
        )
        print_row(method, *(format_duration(measure_call(call, 0.3).seconds) for call in calls))
