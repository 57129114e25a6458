"""The drift detectors: their speed, and the attribution of a shift. Simulations are seeded."""

import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import mmdkit as mk
from harness import (
    Timing,
    compare_implementations,
    format_duration,
    generate_normal,
    measure_call,
    print_header,
    print_row,
    run_alibi_script,
)
from mmdkit._backends.blocks import Block
from mmdkit._backends.dispatch import create_backend
from simulation import generators


def generate_gaussian(
    rng: np.random.Generator, row_count: int, column_count: int = 8
) -> np.ndarray:
    return rng.normal(size=(row_count, column_count))


def generate_mixed_table(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "amount": rng.lognormal(8, 1.5, row_count),
            "rate": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(0, 1e-3, row_count)),
            "visits": rng.poisson(0.3, row_count),
            "version": 3,
            "plan": rng.choice(["free", "pro", "team", None], row_count, p=[0.6, 0.3, 0.05, 0.05]),
            "shop": rng.zipf(1.3, row_count).astype(str),
            "new": rng.random(row_count) < 0.03,
            "joined": np.datetime64("2020-01-01") + rng.integers(0, 900, row_count).astype("m8[D]"),
        }
    )


def _time_median_update(
    detector: mk.OnlineDriftDetector, stream: np.ndarray | pd.DataFrame
) -> Timing:
    times = []
    for row in [stream[k : k + 1] for k in range(len(stream))]:
        start = time.perf_counter()
        detector.update(row)
        times.append(time.perf_counter() - start)
    return Timing(float(np.median(times)))


def benchmark_online() -> None:
    ert, window, simulation_count = 250, 50, 2500
    reference, stream = np.split(generate_normal(7000, 16, dtype=np.float32), [5000])
    constructors = {
        name: partial(
            mk.OnlineDriftDetector,
            data,
            window=window,
            ert=ert,
            n_simulations=simulation_count,
            rng=0,
        )
        for name, data in {"mmdkit": reference, "mmdkit, float64": reference.astype(float)}.items()
    }
    setup_timings = {name: measure_call(construct) for name, construct in constructors.items()}
    updates = {
        name: _time_median_update(construct(), stream) for name, construct in constructors.items()
    }
    with tempfile.TemporaryDirectory() as directory:
        paths = Path(directory, "reference.npy"), Path(directory, "stream.npy")
        np.save(paths[0], reference)
        np.save(paths[1], stream)
        alibi_timing = run_alibi_script("alibi_online.py", *paths, ert, window, simulation_count)
    compare_implementations(
        f"online setup, 5,000 rows, d=16, float32, {window=}, {ert=}, {simulation_count=}",
        {**setup_timings, "alibi-detect": alibi_timing and Timing(alibi_timing.seconds)},
    )
    batched_seconds = measure_call(partial(constructors["mmdkit"]().update, stream)).seconds / len(
        stream
    )
    rng = np.random.default_rng(0)
    table_detector = mk.OnlineDriftDetector(
        generate_mixed_table(rng, 5000), window=window, ert=ert, rng=0
    )
    compare_implementations(
        "online update, per row",
        {
            **updates,
            "mmdkit, 2,000 rows a call": Timing(batched_seconds),
            "mmdkit, one pandas row of 8 mixed columns": _time_median_update(
                table_detector, generate_mixed_table(rng, 200)
            ),
            "alibi-detect": alibi_timing and Timing(alibi_timing.value),
        },
    )


def _time_cross_sum(detector: mk.DriftDetector, batch: np.ndarray | pd.DataFrame) -> Timing:
    """Times the kernel sum between `batch` and the reference, a lower bound on a test's time."""
    reference = detector._reference.subsample
    rows = reference.pool_rows(reference.encoder.encode(batch, "batch").rows)
    block = Block(len(batch), rows.row_count, 0, len(batch))
    with create_backend(progress=False) as backend:
        gram = reference.build_gram(backend, rows)
        return measure_call(partial(backend.compute_sums, [gram], [block], totals=[(0,)]))


def benchmark_batch() -> None:
    rng = np.random.default_rng(0)
    for name, data in {
        "d=16, float32": generate_normal(30_500, 16, dtype=np.float32),
        "d=16, float64": generate_normal(30_500, 16),
        "d=2, float32": generate_normal(30_500, 2, dtype=np.float32),
        "8 mixed columns": generate_mixed_table(rng, 30_500),
    }.items():
        start = time.perf_counter()
        detector, batch = mk.DriftDetector(data[500:], rng=0), data[:500]
        setup_timing = Timing(time.perf_counter() - start)
        compare_implementations(
            f"500 rows against 30,000, {name}",
            {
                "cross kernel sum alone": _time_cross_sum(detector, batch),
                "test": partial(detector.test, batch),
                "setup": setup_timing,
            },
        )


def _generate_large_table(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    """Returns 12 numeric columns, one with missing values, and 4 of up to 5,000 categories."""
    table = pd.DataFrame(generate_gaussian(rng, row_count, 12)).add_prefix("sensor")
    table["sensor0"] = table.sensor0.mask(rng.random(row_count) < 0.1)
    for count in (3, 20, 300, 5000):
        categories = np.array([f"kind {chr(97 + index % 26)}{index}" for index in range(count)])
        table[f"kind{count}"] = pd.Series(categories).array[rng.integers(count, size=row_count)]
    return table


def _time_command(*arguments: object) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-m", "mmdkit", *map(str, arguments)]
    completed = subprocess.run(command, capture_output=True, text=True, check=False)
    if completed.returncode > 1:  # 1 is an alarm
        raise RuntimeError(completed.stderr)
    return format_duration(time.perf_counter() - start)


def benchmark_large_reference(row_count: int = 1_000_000, batch_size: int = 1000) -> None:
    """Times the first test of each detector, which also fills its caches."""
    print_header(
        f"{batch_size:,} rows against {row_count:,}, d=16",
        ["", "construction", "test", "`mmdkit fit`, Parquet", "`mmdkit test`"],
    )
    rng = np.random.default_rng(0)
    for name, generate_rows in {
        "float32": partial(generators.generate_gaussian, column_count=16, dtype=np.float32),
        "float64": partial(generate_gaussian, column_count=16),
        "AR(1), φ = 0.9": partial(generators.generate_autoregressive, column_count=16),
        "data frame, 4 categorical columns": _generate_large_table,
    }.items():
        rows = generate_rows(rng, row_count + batch_size)
        reference, batch = rows[:row_count], rows[row_count:]
        start = time.perf_counter()
        detector = mk.DriftDetector(reference, rng=0)
        fit_seconds = time.perf_counter() - start
        detector.test(batch)
        test_seconds = time.perf_counter() - start - fit_seconds
        with tempfile.TemporaryDirectory() as directory:
            paths = Path(directory, "reference.parquet"), Path(directory, "batch.parquet")
            for sample, path in zip((reference, batch), paths, strict=True):
                pd.DataFrame(sample).add_prefix("c").to_parquet(path, index=False)
            detector_path = Path(directory, "detector.mmdkit")
            command_times = (
                _time_command("fit", paths[0], "--output", detector_path),
                _time_command("test", detector_path, paths[1]),
            )
        print_row(name, format_duration(fit_seconds), format_duration(test_seconds), *command_times)


def benchmark_subsample_level(run_count: int = 1000) -> None:
    """A subsample this sparse hides the autocorrelation. Every run is a new fit."""
    print_header(
        f"False alarms at alpha=0.05: 100 rows against 1,000 of 20,000, {run_count:,} runs",
        ["data", "rate"],
    )
    autoregressive = generators.generate_autoregressive
    for name, (generate_rows, select_rows, block_size) in {
        "Gaussian": (generators.generate_gaussian, generators.select_all_rows, "auto"),
        "mixed types": (generators.generate_mixed_types, generators.select_all_rows, "auto"),
        "sorted rows": (generators.generate_gaussian, generators.sort_by_last_column, "auto"),
        "every row twice": (generators.generate_gaussian, generators.repeat_rows, "auto"),
        "AR(1), φ = 0.9": (autoregressive, generators.select_all_rows, "auto"),
        "AR(1), φ = 0.5, block_size=10": (
            partial(autoregressive, phi=0.5),
            generators.select_all_rows,
            10,
        ),
    }.items():
        rng, alarm_count = np.random.default_rng(0), 0
        for _ in range(run_count):
            reference, batch = (
                generators.take_rows(rows, select_rows(rng, rows))
                for rows in (generate_rows(rng, 20_000), generate_rows(rng, 100))
            )
            detector = mk.DriftDetector(
                reference, block_size=block_size, n_resamples=99, subsample_size=1000, rng=rng
            )
            with warnings.catch_warnings(action="ignore"):
                alarm_count += detector.test(batch).reject
        print_row(name, f"{alarm_count / run_count:.3f}")


def benchmark_attribution(run_count: int = 500) -> None:
    print_header(
        f"One of 30 columns shifts; 500 rows against 2,000, {run_count} runs",
        ["shift, in standard deviations", "alarm", "column named", "another named", "covered"],
    )
    column_scales = np.logspace(-3, 3, 30)
    rng = np.random.default_rng(0)
    for shift in (0.2, 0.3, 0.5):
        outcomes = []
        for _ in range(run_count):
            data = generate_gaussian(rng, 2500, 30)
            data[2000:, 0] += shift
            detector = mk.DriftDetector(data[:2000] * column_scales, rng=rng)
            result = detector.test(data[2000:] * column_scales)
            drifted_columns = set(result.drifted_columns)
            # The population's MMD², for the scales and bandwidth that the detector chose.
            deviations = detector._reference.encoder.statistics.standard_deviations / column_scales
            squared_bandwidths = (detector.kernel.bandwidth * deviations) ** 2
            shift_term = 1 - np.exp(-(shift**2) / (2 * squared_bandwidths[0] + 4))
            population_mmd2 = (
                2 * np.prod(squared_bandwidths / (squared_bandwidths + 2)) ** 0.5 * shift_term
            )
            is_covered = result.effect.low <= population_mmd2 <= result.effect.high
            outcomes.append(
                (result.reject, 0 in drifted_columns, bool(drifted_columns - {0}), is_covered)
            )
        print_row(shift, *(f"{rate:.3f}" for rate in np.mean(outcomes, axis=0)))
