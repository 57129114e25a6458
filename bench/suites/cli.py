"""The command as a process: its wall time beside a script's, and its growth with file size."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
lazy import polars as pl

from harness import format_duration, format_ratio, generate_normal, print_header, print_row
lazy from mmdkit._cli.arguments import parse_arguments
lazy from mmdkit._cli.drift_plan import DriftPlan
lazy from mmdkit._cli.reference import fit_reference
lazy from mmdkit._cli.schema import raise_column_problems
lazy from mmdkit._cli.sources import read_input
lazy from suites.explanations import load_flights

COLUMN_COUNTS = (1, 7, 50, 1000)
BASELINE_SCRIPT = Path(__file__).parent.parent / "baselines" / "file_script.py"


def _time_process(*arguments: object) -> float:
    """Returns the minimum of up to three runs. A run of over two seconds is not repeated."""
    times: list[float] = []
    while len(times) < 3 and min(times, default=0) < 2:
        start = time.perf_counter()
        process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True)
        times.append(time.perf_counter() - start)
        if not process.stdout:
            raise RuntimeError(process.stderr.decode())
    return min(times)


def _print_table(row_count: int, column_counts: tuple[int, ...] = COLUMN_COUNTS) -> None:
    # On large files the per-column tests take a negligible fraction of the baseline's time.
    scripts = {"script, verdict only": ()} | (
        {"with columns": ("--columns",)} if row_count < 10_000 else {}
    )
    print_header(f"Two CSV files of {row_count:,} rows", ["columns", "mmdkit test", *scripts])
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{name}.csv") for name in "ab"]
        for column_count in column_counts:
            for seed, path in enumerate(paths):
                frame = pl.DataFrame(
                    generate_normal(row_count, column_count, seed=seed).round(5), orient="row"
                )
                frame.write_csv(path)
            mmdkit_seconds = _time_process("-m", "mmdkit", "test", *paths)
            baseline_seconds = [
                _time_process(BASELINE_SCRIPT, *paths, *options) for options in scripts.values()
            ]
            print_row(
                column_count,
                format_duration(mmdkit_seconds),
                *(
                    f"{format_duration(t)} ({format_ratio(t / mmdkit_seconds)})"
                    for t in baseline_seconds
                ),
            )


def benchmark_tiny() -> None:
    _print_table(20)


def benchmark_medium() -> None:
    _print_table(1000)


def benchmark_large() -> None:
    _print_table(30_000, COLUMN_COUNTS[:3])


def benchmark_huge() -> None:
    _print_table(30_000, COLUMN_COUNTS[3:])


def benchmark_periods() -> None:
    """January's flights are the reference, and days are the periods."""
    flights = load_flights()
    print_header("The flights of 2013 with --period date", ["command", "input", "wall time"])
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        reference, detector = directory / "january.csv", directory / "detector.mmdkit"
        flights[flights.date.dt.month == 1].to_csv(reference, index=False)
        flights.to_csv(directory / "year.csv", index=False)
        flights.to_parquet(directory / "year.parquet")
        day_paths = []
        for date, rows in flights.groupby("date"):
            day_paths.append(directory / f"{date:%Y-%m-%d}.csv")
            rows.to_csv(day_paths[-1], index=False)
        for label, (command, *arguments) in {
            "January, CSV": ["fit", reference, "--period", "date", "--output", detector],
            "one day, CSV": ["test", detector, day_paths[38]],
            "the year, CSV": ["test", detector, directory / "year.csv"],
            "the year, Parquet": ["test", detector, directory / "year.parquet"],
            "the year, Parquet, --json": ["test", detector, directory / "year.parquet", "--json"],
            "the year, 365 CSV files": ["test", detector, *day_paths],
        }.items():
            seconds = _time_process("-m", "mmdkit", command, *arguments)
            print_row(command, label, format_duration(seconds))


def _generate_mixed_frame(row_count: int, seed: int = 0) -> pl.DataFrame:
    """Returns 10 columns: a key, a timestamp, amounts in dollars, two categories, five numbers."""
    rng = np.random.default_rng(seed)
    columns = {
        "id": np.arange(row_count),
        "created": np.datetime64("2024-01-01", "ms")
        + rng.integers(1, 9000, row_count).cumsum().astype("m8[ms]"),
        "price": [f"${value:,.2f}" for value in rng.lognormal(6, 1, row_count)],
        "city": rng.choice(["Oslo", "New York", "Lima"], row_count),
        "member": rng.random(row_count) < 0.3,
    }
    return pl.DataFrame(columns | {f"x{k}": rng.normal(size=row_count).round(5) for k in range(5)})


def _measure_process(*arguments: object) -> tuple[str, str]:
    """Returns the CPU time and the peak resident memory of one run."""
    # A child inherits the peak of its parent, so a small process starts the measured one.
    launcher = (
        "import resource, subprocess, sys;"
        "status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode;"
        "usage = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss); sys.exit(status > 1)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, *map(str, arguments)]
    seconds, peak = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()
    peak_bytes = int(peak) * (1 if sys.platform == "darwin" else 1024)
    return format_duration(float(seconds)), f"{peak_bytes / 1e6:,.0f} MB"


def read_reference(path: str) -> None:
    """Does what `mmdkit fit` does before the detector's own work, which is quadratic in rows."""
    options = parse_arguments(["fit", path, "--output", os.devnull])
    source = read_input(path, options.read)
    plan = DriftPlan.from_sources([source], [], options.read, options.columns)
    _, converted = fit_reference(plan, [plan.load_table(source)], [], options)
    raise_column_problems(converted.problems)


def benchmark_rows() -> None:
    print_header(
        "Reading one file of 10 mixed columns", ["format", "rows", "file", "CPU time", "memory"]
    )
    with tempfile.TemporaryDirectory() as directory:
        for suffix in ("csv", "parquet"):
            for row_count in (10_000, 100_000, 1_000_000):
                path = Path(directory, f"a.{suffix}")
                getattr(_generate_mixed_frame(row_count), f"write_{suffix}")(path)
                program = (
                    f"import sys; sys.path.insert(0, {str(Path(__file__).parent.parent)!r});"
                    "from suites.cli import read_reference; read_reference(sys.argv[1])"
                )
                size = f"{path.stat().st_size / 1e6:,.1f} MB"
                print_row(suffix, f"{row_count:,}", size, *_measure_process("-c", program, path))


def benchmark_columns() -> None:
    print_header(
        "mmdkit test on two CSV files of 200 rows", ["cells", "columns", "CPU time", "memory"]
    )
    rng = np.random.default_rng(0)
    generators = {
        "numbers": lambda shape: rng.normal(size=shape).round(5),
        "text": lambda shape: rng.choice(["AA", "AG", "GG"], shape),
    }
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{name}.csv") for name in "ab"]
        for name, generate_cells in generators.items():
            for column_count in (500, 1000, 5000):
                for path in paths:
                    pl.DataFrame(generate_cells((200, column_count)), orient="row").write_csv(path)
                print_row(
                    name, f"{column_count:,}", *_measure_process("-m", "mmdkit", "test", *paths)
                )
