"""`find_change_points` against ruptures' KernelCPD, and the start and columns of online alarms.

ruptures gets the same Gaussian kernel and `min_size`, so it does not pay for its own median
heuristic, which stores all pairwise distances.
"""

import functools
import math
import warnings
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
lazy import ruptures

import mmdkit as mk
from harness import (
    format_duration,
    format_ratio,
    is_installed,
    measure_call,
    print_header,
    print_row,
)
from simulation import generators
from simulation.generators import (
    RowGenerator,
    generate_autoregressive,
    generate_gaussian,
    overwrite_first_column,
    shift_first_column,
)

HAS_RUPTURES = is_installed("ruptures")
SPEED_PENALTIES = {1: 5.0, 10: 1.5, 100: 0.7}  # by column count; they give the true changes
generate_white_noise = partial(generate_gaussian, column_count=1)


def generate_repeated(rng: np.random.Generator, row_count: int) -> np.ndarray:
    return generate_gaussian(rng, row_count // 2).repeat(2, axis=0)


def generate_shuffled_copies(rng: np.random.Generator, row_count: int) -> np.ndarray:
    return rng.permutation(generate_repeated(rng, row_count))


def create_autoregressive(phi: float, column_count: int = 1) -> RowGenerator:
    return partial(generate_autoregressive, column_count=column_count, phi=phi)


def generate_weekly(rng: np.random.Generator, row_count: int, amplitude: float) -> np.ndarray:
    cycle = amplitude * np.sin(2 * np.pi * np.arange(row_count) / 7)
    return create_autoregressive(0.9)(rng, row_count) + cycle[:, None]


def list_even_changes(row_count: int, change_count: int) -> list[int]:
    return [(index + 1) * row_count // (change_count + 1) for index in range(change_count)]


def apply_changes(
    rows: np.ndarray, changes: Sequence[int], shift: float = 0.0, factor: float = 1.0
) -> np.ndarray:
    """Changes every other segment. `shift` is the length of a shift of all columns."""
    is_changed = np.searchsorted(changes, np.arange(len(rows)), side="right")[:, None] % 2
    return np.where(is_changed, factor * rows + shift / math.sqrt(rows.shape[1]), rows)


def run_ruptures(
    rows: np.ndarray,
    result: mk.ChangePoints,
    *,
    change_count: int | None = None,
    penalty: float | None = None,
) -> list[int]:
    gamma = 1 / (2 * result.kernel.bandwidth**2)
    model = ruptures.KernelCPD("rbf", min_size=result.min_size, params={"gamma": gamma}).fit(rows)
    return model.predict(n_bkps=change_count, pen=penalty)[:-1]


@functools.cache
def calibrate_penalty(row_count: int, column_count: int) -> float:
    """Returns the penalty at which PELT finds a change in 5% of independent Gaussian series."""
    runs = [*generate_results(create_autoregressive(0, column_count), row_count, 100)]
    penalty = 0.35 + 0.15 * math.log(row_count) / column_count
    while len(runs) > 5:  # a series without a change has none at a higher penalty
        penalty *= 1.05
        runs = [run for run in runs if run_ruptures(*run, penalty=penalty)]
    return penalty


def generate_results(
    generate: RowGenerator, row_count: int, run_count: int, **options: object
) -> Iterator[tuple[np.ndarray, mk.ChangePoints]]:
    rng = np.random.default_rng(0)
    for seed in range(run_count):
        rows = generate(rng, row_count)
        with warnings.catch_warnings(action="ignore", category=mk.exceptions.InconclusiveWarning):
            result = mk.find_change_points(rows, rng=seed, nan_policy="omit", **options)
        yield rows, result


LEVEL_SCENARIOS = {
    "Gaussian": (generate_white_noise, 1000, 1000),
    "Gaussian, 10 columns": (partial(generate_gaussian, column_count=10), 1000, 400),
    "Gaussian, long": (generate_white_noise, 20_000, 300),
    "Gaussian, short": (generate_gaussian, 30, 1000),
    "Heavy tails": (generators.generate_heavy_tailed, 1000, 400),
    "Counts": (generators.generate_counts, 1000, 400),
    "A flag in 1% of the rows": (partial(generators.generate_flag, probability=0.01), 1000, 400),
    "Frame of mixed types": (generators.generate_mixed_types, 1000, 400),
    "Each row twice, shuffled": (generate_shuffled_copies, 1000, 400),
    "Each row twice, in order": (generate_repeated, 1000, 400),
    "AR(1) at 0.5": (create_autoregressive(0.5), 1000, 400),
    "AR(1) at 0.5, short": (create_autoregressive(0.5), 60, 400),
    "AR(1) at 0.9": (create_autoregressive(0.9), 1000, 400),
    "AR(1) at 0.9, short": (create_autoregressive(0.9), 100, 400),
    "AR(1) at 0.9, very short": (create_autoregressive(0.9), 30, 400),
    "AR(1) at 0.9, 10 columns": (create_autoregressive(0.9, 10), 1000, 200),
    "AR(1) at 0.99": (create_autoregressive(0.99), 1000, 400),
    "AR(1) at 0.99, long": (create_autoregressive(0.99), 10_000, 100),
    "AR(1) at 0.9, a weekly cycle of amplitude 1": (
        partial(generate_weekly, amplitude=1),
        365,
        400,
    ),
    "The same, amplitude 0.2": (partial(generate_weekly, amplitude=0.2), 365, 400),
    "Clustered volatility": (generators.generate_clustered_volatility, 1000, 400),
    "Clustered volatility, short": (generators.generate_clustered_volatility, 300, 400),
    "Bursts of 8 rows": (generators.generate_bursts, 1000, 400),
    "A slow signal with 10% of the variance": (generators.generate_slow_signal, 1000, 400),
    "The same, short": (generators.generate_slow_signal, 300, 400),
}


def benchmark_level() -> None:
    columns = ["data", "rows", "runs", "mmdkit", "inconclusive", "ruptures, first 100 runs"]
    print_header("Unchanged series with a reported change, at alpha = 0.05", columns)
    for name, (generate, row_count, run_count) in LEVEL_SCENARIOS.items():
        outcomes, peer_outcomes = [], []
        for rows, result in generate_results(generate, row_count, run_count):
            outcomes.append((bool(result), result.inconclusive))
            is_comparable = HAS_RUPTURES and row_count <= 1000 and not result.scaled
            if is_comparable and len(outcomes) <= 100:
                penalty = calibrate_penalty(*rows.shape)
                peer_outcomes.append(bool(run_ruptures(rows, result, penalty=penalty)))
        rates = [f"{rate:.3f}" for rate in np.mean(outcomes, axis=0)]
        peer_rate = f"{np.mean(peer_outcomes):.2f}" if peer_outcomes else ""
        print_row(name, f"{row_count:,}", run_count, *rates, peer_rate)


# name -> (noise, changes in 1,000 rows, their size)
LOCATION_SCENARIOS = {
    "One shift of 0.5": (generate_white_noise, [400], {"shift": 0.5}),
    "One shift of 1": (generate_white_noise, [400], {"shift": 1}),
    "Deviation × 2": (generate_white_noise, [400], {"factor": 2}),
    "A-B-A, 40 rows shifted by 1.5": (generate_white_noise, [500, 540], {"shift": 1.5}),
    "9 shifts of 1.25": (generate_white_noise, list_even_changes(1000, 9), {"shift": 1.25}),
    "19 shifts of 2": (generate_white_noise, list_even_changes(1000, 19), {"shift": 2}),
    "3 shifts of 1.25, 10 columns": (
        create_autoregressive(0, 10),
        [200, 500, 750],
        {"shift": 1.25},
    ),
    "Deviations × 1.3, 10 columns": (create_autoregressive(0, 10), [400], {"factor": 1.3}),
    "3 shifts of 2, 100 columns": (create_autoregressive(0, 100), [200, 500, 750], {"shift": 2}),
    "3 shifts of 2, heavy tails": (generators.generate_heavy_tailed, [200, 500, 750], {"shift": 2}),
    "3 shifts of 1, AR(1) at 0.5": (create_autoregressive(0.5), [200, 500, 750], {"shift": 1}),
    "One shift of 2, AR(1) at 0.9": (create_autoregressive(0.9), [400], {"shift": 2}),
    "3 shifts of 3, AR(1) at 0.9": (create_autoregressive(0.9), [200, 500, 750], {"shift": 3}),
    "One shift of 4, AR(1) at 0.99": (create_autoregressive(0.99), [400], {"shift": 4}),
}


def benchmark_location(run_count: int = 200) -> None:
    columns = ["changes", "right count", "too many", "error"]
    if HAS_RUPTURES:
        columns += ["ruptures, given the count: error", "with a penalty: right count"]
    title = f"{run_count} series of 1,000 rows; mean absolute errors where mmdkit's count is right"
    print_header(title, columns)
    for name, (generate_noise, changes, size) in LOCATION_SCENARIOS.items():

        def generate(rng, row_count, noise=generate_noise, changes=changes, size=size):
            return apply_changes(noise(rng, row_count), changes, **size)

        excess_counts, errors, peer_errors, peer_outcomes = [], [], [], []
        for rows, result in generate_results(generate, 1000, run_count):
            excess_counts.append(len(result.indices) - len(changes))
            if HAS_RUPTURES and result.scaled:
                rows = rows / rows.std(axis=0)
            if HAS_RUPTURES:
                peer_indices = run_ruptures(rows, result, penalty=calibrate_penalty(*rows.shape))
                peer_outcomes.append(len(peer_indices) == len(changes))
            if not excess_counts[-1]:
                errors.append(result.indices - changes)
                if HAS_RUPTURES:
                    peer_indices = run_ruptures(rows, result, change_count=len(changes))
                    peer_errors.append(np.subtract(peer_indices, changes))
        values = [np.equal(excess_counts, 0), np.greater(excess_counts, 0), np.abs(errors)]
        values += [np.abs(peer_errors), peer_outcomes] * HAS_RUPTURES
        print_row(name, *(f"{np.mean(value):.2f}" for value in values))


def benchmark_short_series() -> None:
    columns = ["rows", "shift", "default", "inconclusive", "block_size=1"]
    print_header("Power on independent rows with one shift in the middle, 200 runs", columns)
    for row_count, shift in ((30, 2), (100, 1), (100, 2), (300, 0.5), (1000, 0.25)):

        def generate(rng, row_count, shift=shift):
            return apply_changes(generate_white_noise(rng, row_count), [row_count // 2], shift)

        default, declared = (
            [result for _, result in generate_results(generate, row_count, 200, block_size=size)]
            for size in ("auto", 1)
        )
        outcomes = map(bool, default), (run.inconclusive for run in default), map(bool, declared)
        print_row(f"{row_count:,}", shift, *(f"{np.mean([*values]):.2f}" for values in outcomes))


def benchmark_flights() -> None:
    flights = generators.load_table("flights", "distance")
    days = flights.groupby(flights.time_hour.dt.tz_convert("America/New_York").dt.date)
    daily_series = {
        "Flights of Virgin America": days.carrier.agg(lambda codes: (codes == "VX").sum()),
        "Mean distance": days.distance.mean(),
        "Mean departure delay": days.dep_delay.mean(),
    }
    print_header("New York's flights of 2013, by day", ["series", "default", "block_size=7"])
    warnings.simplefilter("ignore", mk.exceptions.InconclusiveWarning)
    for name, series in daily_series.items():
        cells = []
        for block_size in ("auto", 7):
            result = mk.find_change_points(series, block_size=block_size, rng=0)
            dates = ", ".join(f"{date:%d %b}" for date in series.index[result.indices])
            cells.append("inconclusive" if result.inconclusive else dates or "none")
        print_row(name, *cells)


def benchmark_speed() -> None:
    columns = ["rows", "columns", "changes", "found", "mmdkit", "ruptures", "ratio"]
    print_header("Time on one thread; ruptures by the faster of its two algorithms", columns)
    shapes = [(1, 0), (1, 1), (1, 5), (1, 10), (1, 20), (1, 100), (10, 5), (10, 20), (100, 5)]
    for column_count, change_count in shapes:
        rows = generate_gaussian(np.random.default_rng(0), 20_000, column_count)
        rows = apply_changes(rows, list_even_changes(len(rows), change_count), shift=2)
        search = partial(mk.find_change_points, rows, rng=0, n_threads=1)
        result, seconds, cells = search(), measure_call(search, 0.2).seconds, ["", ""]
        if HAS_RUPTURES:
            calls = [partial(run_ruptures, rows, result, penalty=SPEED_PENALTIES[column_count])]
            if change_count == 1:  # with more changes, PELT's pruning wins
                calls.append(partial(run_ruptures, rows, result, change_count=change_count))
            peer_seconds = min(measure_call(call, 0.1).seconds for call in calls)
            cells = [format_duration(peer_seconds), format_ratio(peer_seconds / seconds)]
        sizes = (f"{len(rows):,}", column_count, change_count, len(result.indices))
        print_row(*sizes, format_duration(seconds), *cells)


def benchmark_scale() -> None:
    print_header("5 changes, one thread", ["rows", "columns", "AR(1)", "found", "time", "memory"])
    for row_count, column_count, phi in ((20_000, 1, 0.9), (1_000_000, 3, 0), (1_000_000, 1, 0.9)):
        rows = generate_autoregressive(np.random.default_rng(0), row_count, column_count, phi)
        rows, results = apply_changes(rows, list_even_changes(row_count, 5), shift=2), []
        timing = measure_call(
            lambda rows=rows, results=results: results.append(
                mk.find_change_points(rows, rng=0, n_threads=1)
            ),
            0.1,
        )
        cells = format_duration(timing.seconds), f"{timing.megabytes:,.0f} MB"
        print_row(f"{row_count:,}", column_count, phi, len(results[0].indices), *cells)


# name -> (rows, a change of the first column, the window)
ONLINE_SCENARIOS = {
    "1 of 3 means + 3": (generate_gaussian, partial(shift_first_column, shift=3), 30),
    "1 of 3 means + 1": (generate_gaussian, partial(shift_first_column, shift=1), 50),
    "1 of 10 means + 2": (create_autoregressive(0, 10), partial(shift_first_column, shift=2), 30),
    "1 of 3 means + 3, AR(1) at 0.5": (
        create_autoregressive(0.5, 3),
        partial(shift_first_column, shift=3),
        30,
    ),
    "A new category, 16 columns": (
        generators.generate_categories,
        partial(overwrite_first_column, fraction=1, value="trial"),
        50,
    ),
    "A column goes missing, mixed types": (
        generators.generate_mixed_types,
        partial(overwrite_first_column, fraction=1, value=np.nan),
        30,
    ),
}


def benchmark_online(run_count: int = 100) -> None:
    columns = ["change", "window", "alarms", "mean delay", "start: median error", "mean error"]
    columns += ["right column first", "named", "another named"]
    print_header("The first alarm after a change at row 300, with ert = 5,000", columns)
    for name, (generate, change, window) in ONLINE_SCENARIOS.items():
        rng, records = np.random.default_rng(0), []
        reference = generate(rng, 3000)
        detector = mk.OnlineDriftDetector(reference, window=window, ert=5000, rng=0)
        column = getattr(reference, "columns", [0])[0]
        for _ in range(run_count):
            detector.reset()
            rows = generate(rng, 450)
            if not detector.update(rows[:300]) and (
                result := detector.update(change(rng, rows[300:]))
            ):
                is_first, names = next(iter(result.column_scores)) == column, result.drifted_columns
                naming = is_first, column in names, bool({*names} - {column})
                records.append((result.first_alarm + 1, abs(result.start - 300), *naming))
        delays, errors, *rates = np.transpose(records)
        cells = f"{delays.mean():.1f}", f"{np.median(errors):.0f}", f"{errors.mean():.1f}"
        print_row(name, window, len(records), *cells, *(f"{rate.mean():.2f}" for rate in rates))
