"""Many tests in one call, compared with loops over single tests, and their error rates."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator

import mmdkit as mk
from harness import (
    format_duration,
    format_ratio,
    generate_normal,
    measure_call,
    print_header,
    print_row,
)
from simulation.generators import generate_autoregressive

# A loop's time is extrapolated from this many tests.
LOOP_TEST_COUNT = 100
SPEED_COLUMNS = ["workload", "one call", "loop", "speedup", "rejected"]


def _print_speedup(
    workload: str, call: Callable[[], mk.MultipleTestResult], loop: Callable[[], list[object]]
) -> None:
    result, seconds = call(), measure_call(call, 0.3).seconds
    loop_seconds = measure_call(loop, 0.1).seconds * len(result.names) / len(loop())
    durations = map(format_duration, (seconds, loop_seconds))
    print_row(workload, *durations, format_ratio(loop_seconds / seconds), result.reject.sum())


def benchmark_two_sample() -> None:
    print_header("run_mmd_tests on 2,000 pairs of n=100, d=10, float64", SPEED_COLUMNS)
    x, y = generate_normal(2, 2000, 100, 10)
    for period, workload in ((0, "no pair"), (10, "a tenth"), (1, "every pair")):
        is_shifted = np.arange(len(x)) % period == 0 if period else np.zeros(len(x))
        pairs = list(zip(x, y + 0.4 * is_shifted[:, None, None], strict=True))
        _print_speedup(
            f"{workload} shifted",
            partial(mk.run_mmd_tests, pairs, rng=0),
            lambda pairs=pairs: [mk.mmd_test(*pair) for pair in pairs[:LOOP_TEST_COUNT]],
        )


def _generate_regression(
    rng: Generator, row_count: int, column_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The target depends on the first three columns: linearly, evenly and periodically."""
    x = rng.standard_normal((row_count, column_count))
    return x, x[:, 0] + x[:, 1] ** 2 + 1.5 * np.sin(2 * x[:, 2]) + rng.standard_normal(row_count)


def benchmark_screening() -> None:
    print_header("screen_features with three signals", SPEED_COLUMNS)
    for row_count, column_count, loop_count in ((1000, 500, 24), (200, 10_000, 100)):
        x, y = _generate_regression(np.random.default_rng(0), row_count, column_count)
        _print_speedup(
            f"{row_count:,} rows, {column_count:,} columns",
            partial(mk.screen_features, x, y, rng=0),
            lambda x=x[:, :loop_count], y=y: [mk.hsic_test(column, y) for column in x.T],
        )


def benchmark_large() -> None:
    print_header("Long tables and matrices", ["workload", "time", "peak memory"])
    x, y = _generate_regression(np.random.default_rng(0), 100_000, 100)
    rows, labels = generate_normal(20_000, 16, dtype=np.float32), np.arange(20_000) % 100
    for workload, call in {
        "screen_features, 100,000 rows, 100 columns": partial(mk.screen_features, x, y, rng=0),
        "compute_hsic_matrix, 100,000 rows, 20 columns": partial(mk.compute_hsic_matrix, x[:, :20]),
        "compute_hsic_matrix, 1,000 rows, 100 columns": partial(mk.compute_hsic_matrix, x[:1000]),
        "compute_mmd_matrix, 100 groups of 200 rows, d=16, float32": partial(
            mk.compute_mmd_matrix, rows, labels
        ),
        "mmd2 of two halves of those rows": partial(mk.mmd2, *np.split(rows, 2)),
    }.items():
        timing = measure_call(call, 0.1)
        print_row(workload, format_duration(timing.seconds), f"{timing.megabytes:,.0f} MB")


def _print_error_rates(
    title: str,
    trials: Mapping[str, Callable[[Generator], mk.MultipleTestResult]],
    signal_count: int,
    run_counts: Sequence[int],
) -> None:
    """In each trial, the first `signal_count` null hypotheses are false."""
    print_header(
        f"{title}, at a false discovery rate of 0.05",
        [
            "data",
            "runs",
            "false discovery rate",
            "standard error",
            "power",
            "nulls with p <= 0.001",
        ],
    )
    for (name, trial), run_count in zip(trials.items(), run_counts, strict=True):
        rng = np.random.default_rng(0)
        with warnings.catch_warnings(action="ignore", category=mk.exceptions.InconclusiveWarning):
            results = [trial(rng) for _ in range(run_count)]
        reject = np.array([result.reject for result in results])
        null_pvalues = np.array([result.pvalue[signal_count:] for result in results])
        fractions = reject[:, signal_count:].sum(axis=1) / np.maximum(reject.sum(axis=1), 1)
        print_row(
            name,
            run_count,
            f"{fractions.mean():.3f}",
            f"{fractions.std() / np.sqrt(run_count):.3f}",
            f"{reject[:, :signal_count].mean():.2f}",
            f"{(null_pvalues <= 0.001).mean():.4f}",
        )


def _screen_latent_columns(
    rng: Generator,
    row_count: int,
    transform: Callable[[Generator, np.ndarray], np.ndarray] = lambda _, values: values,
    correlation: float = 0.0,
) -> mk.MultipleTestResult:
    """Transforms 200 normal columns and a target, which the first three depend on."""
    values = generate_autoregressive(rng, row_count, 201, correlation)
    values[:, 1:4] = 0.6 * values[:, :1] + 0.8 * values[:, 1:4]
    values = transform(rng, values)
    return mk.screen_features(values[:, 1:], values[:, 0], rng=rng, nan_policy="omit")


def benchmark_screening_error_rates() -> None:
    screen = _screen_latent_columns
    trials = {
        "200 normal rows": partial(screen, row_count=200),
        "200 lognormal rows": partial(screen, row_count=200, transform=lambda _, v: np.exp(v)),
        "500 rows of 3% flags": partial(screen, row_count=500, transform=lambda _, v: v > 1.88),
        "200 rows, 20% missing": partial(
            screen,
            row_count=200,
            transform=lambda rng, v: np.where(rng.random(v.shape) < 0.2, np.nan, v),
        ),
        "200 rounded rows, each twice": partial(
            screen, row_count=200, transform=lambda rng, v: rng.permutation(v.round().repeat(2, 0))
        ),
        "1,000 rows, AR(1) of 0.3": partial(screen, row_count=1000, correlation=0.3),
        "1,000 rows, AR(1) of 0.9": partial(screen, row_count=1000, correlation=0.9),
    }
    _print_error_rates(
        "screen_features, 3 signals in 200 columns", trials, 3, (300, 300, 100, 100, 100, 40, 40)
    )


def _test_shifted_pairs(
    rng: Generator, generate: Callable[[Generator], np.ndarray], shift: float
) -> mk.MultipleTestResult:
    pairs = [(generate(rng), generate(rng) + shift * (index < 10)) for index in range(200)]
    return mk.run_mmd_tests(pairs, rng=rng)


def benchmark_two_sample_error_rates() -> None:
    sources: dict[str, tuple[Callable[[Generator], np.ndarray], float]] = {
        "normal": (lambda rng: rng.standard_normal((100, 3)), 0.5),
        "each row twice": (lambda rng: rng.permutation(rng.random((50, 3)).repeat(2, 0)), 0.2),
        "AR(1) of 0.3": (
            partial(generate_autoregressive, row_count=100, column_count=3, phi=0.3),
            0.7,
        ),
        "AR(1) of 0.7": (
            partial(generate_autoregressive, row_count=100, column_count=3, phi=0.7),
            1.5,
        ),
    }
    trials = {
        name: partial(_test_shifted_pairs, generate=generate, shift=shift)
        for name, (generate, shift) in sources.items()
    }
    _print_error_rates(
        "run_mmd_tests, 10 of 200 pairs shifted, n=100, d=3", trials, 10, (50, 20, 20, 15)
    )
