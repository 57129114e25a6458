"""Measures the time and memory of calls, and prints Markdown tables."""

import ctypes
import gc
import importlib.util
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

# Each call is repeated for about this long, and its minimum time is reported.
DEFAULT_DURATION_SECONDS = 1.0
# Idle thread pools spin-wait briefly, which would slow the next measurement.
IDLE_DELAY_SECONDS = 0.15


class Timing(NamedTuple):
    seconds: float
    megabytes: float | None = None  # the increase in resident memory during the first call
    value: float | None = None


type Implementation = Callable[[], object] | Timing | None


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def generate_normal(*shape: int, dtype: type = np.float64, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, dtype=dtype)


def measure_peak_memory(
    call: Callable[[], object], exclude_shared: bool = False
) -> tuple[object, float]:
    """Returns the result of `call` and its peak memory in megabytes, sampled every millisecond.

    `exclude_shared` excludes the pages of memory-mapped files.
    """
    process, stop_event = psutil.Process(), threading.Event()

    def get_resident_bytes() -> int:
        memory = process.memory_info()
        return memory.rss - (memory.shared if exclude_shared else 0)

    gc.collect()
    if sys.platform == "linux":  # release freed memory, so that its reuse is counted
        getattr(ctypes.CDLL(None), "malloc_trim", id)(0)
    initial_bytes = peak_bytes = get_resident_bytes()

    def poll_memory() -> None:
        nonlocal peak_bytes
        while not stop_event.wait(0.001):
            peak_bytes = max(peak_bytes, get_resident_bytes())

    polling_thread = threading.Thread(target=poll_memory)
    polling_thread.start()
    try:
        result = call()
    finally:
        stop_event.set()
        polling_thread.join()
    return result, (max(peak_bytes, get_resident_bytes()) - initial_bytes) / 1e6


def measure_call(call: Callable[[], object], seconds: float = DEFAULT_DURATION_SECONDS) -> Timing:
    """Returns the minimum time over repeated calls. One over 10 * `seconds` is not repeated."""
    time.sleep(IDLE_DELAY_SECONDS * min(1.0, seconds))
    start = time.perf_counter()
    result, megabytes = measure_peak_memory(call)
    times = [time.perf_counter() - start]
    while times[0] < 10 * seconds and (len(times) < 2 or sum(times[1:]) < seconds):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    value = getattr(result, "statistic", getattr(result, "estimate", result))
    return Timing(min(times), megabytes, float(value) if np.isscalar(value) else None)


def run_alibi_script(script: str, *arguments: object) -> Timing | None:
    """Runs a script in baselines/ that prints a Timing's fields as JSON.

    alibi-detect pins an old NumPy, so it runs in the interpreter named by ALIBI_PYTHON.
    """
    python = os.environ.get("ALIBI_PYTHON")
    if not python:
        return None
    command = [python, str(Path(__file__).parent / "baselines" / script), *map(str, arguments)]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return Timing(**json.loads(output.splitlines()[-1]))


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= unit_seconds:
            return f"{seconds / unit_seconds:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def format_ratio(value: float) -> str:
    return f"{value:,.0f}×" if value >= 100 else f"{value:.3g}×"


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |")
    sys.stdout.flush()


def print_header(title: str, columns: Sequence[str]) -> None:
    print(f"\n### {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def compare_implementations(
    title: str, implementations: Mapping[str, Implementation]
) -> dict[str, Timing]:
    """Prints one table, with times relative to the first entry. None means not installed."""
    print_header(title, ["", "time", "relative time", "peak memory", "value"])
    timings: dict[str, Timing] = {}
    for name, implementation in implementations.items():
        if implementation is None:
            print_row(name, "not installed", "", "", "")
            continue
        timing = timings[name] = (
            implementation if isinstance(implementation, Timing) else measure_call(implementation)
        )
        print_row(
            name,
            format_duration(timing.seconds),
            format_ratio(timing.seconds / next(iter(timings.values())).seconds),
            "" if timing.megabytes is None else f"{timing.megabytes:,.0f} MB",
            "" if timing.value is None else f"{timing.value:.7g}",
        )
    return timings
