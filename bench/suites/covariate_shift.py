"""The accuracy and cost of `estimate_importance_weights`."""

from functools import partial

import numpy as np

import mmdkit as mk
from harness import format_duration, generate_normal, measure_call, print_header, print_row


def benchmark_accuracy() -> None:
    row_count, run_count = 3000, 10
    scenarios = {
        "Gaussian, 1 column": (1, lambda rows: rows),
        "Gaussian, 10 columns": (10, lambda rows: rows),
        "Gaussian, 50 columns": (50, lambda rows: rows),
        "Gaussian, 300 columns": (300, lambda rows: rows),
        "Lognormal with σ = 2, 10 columns": (10, lambda rows: np.exp(2 * rows)),
    }
    title = f"Mean absolute error of the weights, {row_count:,} rows a side, {run_count} runs"
    print_header(title, ["data, with means 1 apart", "estimated", "all ones"])
    for name, (column_count, transform) in scenarios.items():
        errors, shift = np.zeros(2), column_count**-0.5
        for seed in range(run_count):
            source, target = generate_normal(2, row_count, column_count, seed=seed)
            ratios = np.exp(shift * source.sum(axis=1) - 0.5)
            weights = mk.estimate_importance_weights(transform(source), transform(target + shift))
            errors += np.abs(weights - ratios).mean(), np.abs(1 - ratios).mean()
        print_row(name, *(f"{error / run_count:.2f}" for error in errors))


def benchmark_cost() -> None:
    print_header("estimate_importance_weights, 10 columns", ["rows a side", "time", "peak memory"])
    for row_count in (2000, 200_000):
        source, target = generate_normal(2, row_count, 10)
        timing = measure_call(partial(mk.estimate_importance_weights, source, target + 0.3), 0.2)
        print_row(f"{row_count:,}", format_duration(timing.seconds), f"{timing.megabytes:,.0f} MB")
