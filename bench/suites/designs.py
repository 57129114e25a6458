"""The time of `mmd_test` and the coverage of `mmd_interval` under each study design.

The level and the power are cells of bench/calibrate.py, whose names start with "design".
"""

from functools import partial
from timeit import timeit

import numpy as np

import mmdkit as mk
from harness import format_duration, generate_normal, print_header, print_row
from simulation.designs import CELLS, simulate_coverage

ROW_COUNT, ROUND_COUNT = 10_000, 4
COVERAGE_RUN_COUNT = 200
COVERAGE_DATA = (
    "30 and 50 groups, shift",
    "40 groups in both samples",
    "60 pairs",
    "30 paired groups",
    "100 pairs with AR(1) differences",
)


def list_designs(row_count: int) -> dict[str, dict[str, object]]:
    """Returns the keyword arguments of each design, for samples of `row_count` rows each."""
    rng = np.random.default_rng(0)

    def generate_codes(count: int) -> tuple[np.ndarray, ...]:
        probabilities = rng.lognormal(size=count)
        return tuple(rng.choice(count, (2, row_count), p=probabilities / probabilities.sum()))

    user_count = row_count // 5
    x_users, y_users = generate_codes(user_count)
    return {
        "no design": {},
        "groups of 5 rows, in one sample": {"groups": (x_users, y_users + user_count)},
        "groups of 10 rows, in both": {"groups": (x_users, y_users)},
        "pairs": {"paired": True},
        "5 contexts": {"given": generate_codes(5)},
        "100 contexts": {"given": generate_codes(100)},
        "contexts of 10 rows": {"given": generate_codes(user_count)},
        "importance weights": {
            "weights": tuple(rng.lognormal(size=(2, row_count))),
            "weight_type": "importance",
        },
    }


def benchmark_coverage() -> None:
    effects = (0.0, 1.0)
    title = f"Coverage of the 95% mmd_interval, {COVERAGE_RUN_COUNT} runs"
    print_header(title, ["data", *(f"shift of {effect:g}" for effect in effects)])
    for data in COVERAGE_DATA:
        cell = CELLS[f"design, {data}: auto"]
        rates = (simulate_coverage(cell, effect, COVERAGE_RUN_COUNT) for effect in effects)
        print_row(data, *(f"{rate:.3f}" for rate in rates))


def _print_times(column_count: int, dtype: type) -> None:
    x, y = generate_normal(2, ROW_COUNT, column_count, dtype=dtype)
    calls = {
        name: partial(mk.mmd_test, x, y, rng=0, **design)
        for name, design in list_designs(ROW_COUNT).items()
    }
    row_count, counts = ROW_COUNT // 2, np.tile([1, 3], ROW_COUNT // 4)
    calls["frequency weights that total 10,000"] = partial(
        mk.mmd_test,
        x[:row_count],
        y[:row_count],
        weights=(counts, counts),
        weight_type="frequency",
        rng=0,
    )
    title = f"mmd_test, {ROW_COUNT:,} rows a side, {column_count} {np.dtype(dtype)} columns"
    print_header(title, ["design", "time", "relative time"])
    # The calls alternate, so that a change in the machine's speed affects them alike.
    rounds = [[timeit(call, number=1) for call in calls.values()] for _ in range(ROUND_COUNT)]
    times = dict(zip(calls, np.min(rounds, axis=0).tolist(), strict=True))
    for name, seconds in times.items():
        print_row(name, format_duration(seconds), f"{seconds / times['no design']:.2f}")


def benchmark_time() -> None:
    _print_times(10, np.float64)


def benchmark_time_float32() -> None:
    _print_times(10, np.float32)


def benchmark_time_wide() -> None:
    _print_times(128, np.float32)


def benchmark_time_narrow() -> None:
    _print_times(2, np.float64)
