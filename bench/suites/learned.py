"""The level, power and cost of `mmd_test(method="learned")`."""

import warnings
from functools import partial

import numpy as np

import mmdkit as mk
from harness import format_duration, generate_normal, measure_call, print_header, print_row
from simulation import generators


def generate_one_correlated_column(rng: np.random.Generator, row_count: int) -> np.ndarray:
    series = generators.generate_autoregressive(rng, row_count, phi=0.95)
    return np.hstack([series, rng.normal(size=(row_count, 9))])


def generate_repeated_rows(rng: np.random.Generator, row_count: int) -> np.ndarray:
    return rng.permutation(np.repeat(rng.normal(size=(row_count // 3, 5)), 3, axis=0))


def benchmark_level() -> None:
    gaussian = partial(generators.generate_gaussian, column_count=5)
    scenarios = {
        "Gaussian, 5 columns": (gaussian, 40, 40, 2000),
        "Lognormal, 4 columns": (generators.generate_lognormal, 25, 75, 2000),
        "Frame of mixed types": (generators.generate_mixed_types, 60, 60, 500),
        "Each row 3 times, shuffled": (generate_repeated_rows, 150, 150, 400),
        "10 consecutive rows per user": (generators.generate_user_rows, 300, 300, 400),
        "AR(1) at 0.9": (generators.generate_autoregressive, 300, 300, 400),
        "AR(1) at 0.95 in 1 of 10 columns": (generate_one_correlated_column, 300, 300, 400),
        "Clustered volatility": (generators.generate_clustered_volatility, 300, 300, 400),
    }
    print_header("False alarms at alpha = 0.05", ["data", "rows", "runs", "learned"])
    warnings.simplefilter("ignore", mk.exceptions.InconclusiveWarning)
    for name, (generate, m, n, run_count) in scenarios.items():
        rng = np.random.default_rng(0)
        rejection_count = sum(
            mk.mmd_test(
                generate(rng, m), generate(rng, n), method="learned", nan_policy="omit", rng=seed
            ).reject
            for seed in range(run_count)
        )
        print_row(name, f"{m} and {n}", run_count, f"{rejection_count / run_count:.3f}")


def benchmark_power() -> None:
    run_count, first, mixing = 300, np.eye(50)[0], np.eye(20)
    mixing[:2, 1] = 0.7, np.sqrt(0.51)
    scenarios = {
        "1 of 50 means + 0.3": (50, lambda y: y + 0.3 * first, {0}),
        "1 of 50 deviations × 1.5": (50, lambda y: y * (1 + 0.5 * first), {0}),
        "2 of 20 columns correlated 0.7": (20, lambda y: y @ mixing, {0, 1}),
        "All 50 means + 0.05": (50, lambda y: y + 0.05, None),
    }
    title = f"Power at 500 rows a side, from {run_count} runs"
    print_header(title, ["difference", "default", "learned", "rejections with the right columns"])
    for name, (column_count, transform, expected_columns) in scenarios.items():
        default_count = learned_count = correct_count = 0
        for seed in range(run_count):
            x, y = generate_normal(2, 500, column_count, seed=1000 + seed)
            default_count += mk.mmd_test(x, transform(y), rng=seed).reject
            result = mk.mmd_test(x, transform(y), method="learned", rng=seed)
            learned_count += result.reject
            correct_count += set(result.evidence_columns) == expected_columns
        print_row(
            name,
            f"{default_count / run_count:.2f}",
            f"{learned_count / run_count:.2f}",
            f"{correct_count / learned_count:.2f}" if expected_columns else "",
        )


def benchmark_cost() -> None:
    print_header("Time of mmd_test, float32", ["rows a side", "columns", "default", "learned"])
    for row_count, column_count in ((500, 50), (10_000, 10)):
        x, y = generate_normal(2, row_count, column_count, dtype=np.float32)
        calls = (partial(mk.mmd_test, x, y, method=method, rng=0) for method in ("auto", "learned"))
        times = (format_duration(measure_call(call, 0.3).seconds) for call in calls)
        print_row(f"{row_count:,}", column_count, *times)
