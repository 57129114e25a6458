"""The level, stopping times and cost of `SequentialTest`."""

import warnings
from functools import partial

import numpy as np
import pandas as pd

import mmdkit as mk
from harness import format_duration, generate_normal, measure_call, print_header, print_row
from simulation import generators


def run_stream(x, y, batch_size: int, **options: object) -> mk.SequentialTest:
    """Stops at the first rejection. The result is that of a look after every row."""
    test = mk.SequentialTest(**options)
    for start in range(0, len(x), batch_size):
        if test.update(x[start : start + batch_size], y[start : start + batch_size]):
            break
    return test


def generate_common_trend(rng: np.random.Generator, row_count: int) -> np.ndarray:
    return rng.normal(size=(row_count, 3)) + np.linspace(0, 5, row_count)[:, None]


def generate_returning_users(rng: np.random.Generator, row_count: int) -> np.ndarray:
    return rng.normal(size=(100, 3))[rng.integers(100, size=row_count)]


def benchmark_level() -> None:
    pair_count, autoregressive = 512, generators.generate_autoregressive
    scenarios = {
        "Gaussian, 10 columns": (partial(generators.generate_gaussian, column_count=10), 2000),
        "Heavy tails": (generators.generate_heavy_tailed, 500),
        "Frame of mixed types": (generators.generate_mixed_types, 300),
        "A trend in both arms": (generate_common_trend, 300),
        "AR(1) at 0.9": (autoregressive, 300),
        "AR(1) at 0.5, 10 columns": (partial(autoregressive, column_count=10, phi=0.5), 300),
        "10 consecutive rows per user": (generators.generate_user_rows, 300),
        "100 users who return with equal rows": (generate_returning_users, 300),
        "Noise plus a slow signal with 10% of the variance": (generators.generate_slow_signal, 300),
    }
    title = f"False alarms within {pair_count} pairs at alpha = 0.05"
    print_header(title, ["data", "runs", "default", "inconclusive"])
    warnings.simplefilter("ignore", mk.exceptions.InconclusiveWarning)
    for name, (generate, run_count) in scenarios.items():
        rng, counts = np.random.default_rng(0), np.zeros(2)
        for _ in range(run_count):
            x, y = generate(rng, pair_count), generate(rng, pair_count)
            test = run_stream(x, y, pair_count, nan_policy="omit")
            counts += test.reject, test.inconclusive
        print_row(name, run_count, *(f"{count / run_count:.3f}" for count in counts))


def benchmark_stopping() -> None:
    scenarios = {
        "1 of 10 means + 0.5": (10, lambda y: y + 0.5 * np.eye(10)[0], 400),
        "1 of 10 means + 0.2": (10, lambda y: y + 0.2 * np.eye(10)[0], 100),
        "3 deviations × 1.5": (3, lambda y: 1.5 * y, 100),
    }
    print_header("Pairs until rejection", ["difference", "runs", "mean", "90th percentile"])
    for name, (column_count, transform, run_count) in scenarios.items():
        times = []
        for seed in range(run_count):
            x, y = generate_normal(2, 10_000, column_count, seed=1000 + seed)
            times.append(run_stream(x, transform(y), 32).stopping_time)
        print_row(name, run_count, f"{np.mean(times):,.0f}", f"{np.percentile(times, 90):,.0f}")


def benchmark_cost() -> None:
    x, y = generate_normal(2, 200_000, 10)
    frames = [pd.DataFrame(rows[:500]) for rows in (x, y)]
    cases = {
        "Arrays, one pair per call": (x[:20_000], y[:20_000], 1),
        "Arrays, all in one call": (x, y, len(x)),
        "Data frames, one pair per call": (*frames, 1),
    }
    print_header("Time per pair, 10 columns", ["input", "pairs", "time"])
    for name, (x_rows, y_rows, batch_size) in cases.items():
        timing = measure_call(partial(run_stream, x_rows, y_rows, batch_size, alpha=1e-9), 0.3)
        print_row(name, f"{len(x_rows):,}", format_duration(timing.seconds / len(x_rows)))
