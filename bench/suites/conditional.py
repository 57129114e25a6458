"""`hsic_test` and `mmd_test` given numeric variables: level, power and time."""

import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import pandas as pd
lazy from causallearn.search.ConstraintBased.PC import pc
lazy from causallearn.utils.cit import CIT

import mmdkit as mk
from harness import (
    compare_implementations,
    format_duration,
    measure_call,
    print_header,
    print_row,
)
from mmdkit.exceptions import InconclusiveWarning
from simulation.confounded import (
    GRAPH_EDGES,
    MODELS,
    Sample,
    generate_graph_data,
    generate_sample,
    generate_series,
    list_directed_edges,
)
lazy from mmdkit.causal_learn import register_test

ALPHA = 0.05
# The correlation of the two noise terms under the alternative, times the root of the row count.
SIGNAL = 4.0

type Test = Callable[[Sample, int], float]


def _run_mmdkit(sample: Sample, seed: int) -> float:
    given = sample.z
    if given.shape[1:] == (6,):
        given = pd.DataFrame(given).astype({5: "category"})
    return mk.hsic_test(sample.x, sample.y, given=given, rng=seed).pvalue


def _run_causal_learn(name: str, sample: Sample, seed: int, **options: object) -> float:
    np.random.seed(seed)  # noqa: NPY002 - causal-learn draws from the global generator
    data = np.column_stack(sample)
    return CIT(data, name, **options)(0, 1, range(2, data.shape[1]))


def _compute_rate(pvalues: Iterable[float]) -> str:
    with warnings.catch_warnings(action="ignore", category=InconclusiveWarning):
        return f"{np.mean([pvalue <= ALPHA for pvalue in pvalues]):.3f}"


def _print_rates(row_count: int, tests: dict[str, tuple[Test, int]], signal: float = 0.0) -> None:
    """`tests` holds each test with its number of runs."""
    title = f"{'Power' if signal else 'Level'} at {row_count:,} rows"
    print_header(
        title, ["model", *(f"{name} ({count} runs)" for name, (_, count) in tests.items())]
    )
    for model in list(MODELS)[: 2 if signal else None]:
        generate = partial(generate_sample, model, row_count, correlation=signal / row_count**0.5)
        rates = [
            _compute_rate(test(generate(seed), seed) for seed in range(count))
            for test, count in tests.values()
        ]
        print_row(model, *rates)


def benchmark_small_level() -> None:
    _print_rates(500, {"mmdkit": (_run_mmdkit, 400)})


def benchmark_medium_level() -> None:
    _print_rates(4096, {"mmdkit": (_run_mmdkit, 100)})


def benchmark_large_level() -> None:
    _print_rates(100_000, {"mmdkit": (_run_mmdkit, 25)})


def benchmark_peers() -> None:
    tests = {
        "KCI": (partial(_run_causal_learn, "kci"), 25),
        "RCIT": (partial(_run_causal_learn, "rcit"), 100),
        "RCoT": (partial(_run_causal_learn, "rcit", rcit=False), 100),
    }
    _print_rates(500, tests)


def benchmark_power() -> None:
    for row_count, run_count in ((500, 400), (4096, 50)):
        rcot = partial(_run_causal_learn, "rcit", rcit=False)
        tests = {"mmdkit": (_run_mmdkit, run_count), "RCoT": (rcot, run_count)}
        _print_rates(row_count, tests, SIGNAL)


def benchmark_series() -> None:
    print_header("AR(1) rows, n=500 (200 runs)", ["coefficient", "level", "power at 0.5"])
    for coefficient in (0.5, 0.9, 0.99):
        rates = [
            _compute_rate(
                _run_mmdkit(generate_series(np.random.default_rng(seed), 500, coefficient, r), seed)
                for seed in range(200)
            )
            for r in (0.0, 0.5)
        ]
        print_row(coefficient, *rates)


def _run_two_sample_test(column_count: int, shift: float, seed: int) -> float:
    rng = np.random.default_rng(seed)
    contexts = rng.normal(size=(2, 250, column_count))
    contexts[1] += column_count**-0.5
    x, y = np.sin(contexts).sum(axis=2) + 0.5 * rng.normal(size=(2, 250))
    return mk.mmd_test(x, y + shift, given=tuple(contexts), rng=seed).pvalue


def benchmark_two_sample() -> None:
    title = "mmd_test, 250 rows a side, contexts 1 apart (200 runs)"
    print_header(title, ["context columns", "level", "power at a shift of 0.2"])
    for column_count in (1, 3):
        rates = [
            _compute_rate(map(partial(_run_two_sample_test, column_count, shift), range(200)))
            for shift in (0.0, 0.2)
        ]
        print_row(column_count, *rates)


def benchmark_speed() -> None:
    sample = generate_sample("five sines", 2000, 0)
    implementations = {"mmdkit": partial(_run_mmdkit, sample, 0)} | {
        name.upper(): partial(_run_causal_learn, name, sample, 0) for name in ("rcit", "kci")
    }
    timings = {name: measure_call(call, 0.4) for name, call in implementations.items()}
    compare_implementations("2,000 rows, 5 conditioning columns", timings)


def benchmark_scale() -> None:
    print_header("5 conditioning columns", ["rows", "time", "peak memory"])
    for row_count in (500, 100_000, 1_000_000):
        sample = generate_sample("five sines", row_count, 0)
        timing = measure_call(partial(_run_mmdkit, sample, 0), 0.3)
        print_row(f"{row_count:,}", format_duration(timing.seconds), f"{timing.megabytes:,.0f} MB")


def benchmark_search() -> None:
    register_test()
    print_header("PC on 5 variables, alpha=0.01", ["test", "rows", "exact graphs", "mean time"])
    for name, row_count, run_count in (("mmdkit", 500, 20), ("mmdkit", 1500, 20), ("kci", 500, 3)):
        start = time.perf_counter()
        graphs = [
            pc(generate_graph_data(row_count, seed), 0.01, name, show_progress=False).G.graph
            for seed in range(run_count)
        ]
        duration = format_duration((time.perf_counter() - start) / run_count)
        exact_count = sum(list_directed_edges(graph) == GRAPH_EDGES for graph in graphs)
        print_row(name, f"{row_count:,}", f"{exact_count} of {run_count}", duration)
