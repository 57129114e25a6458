"""The study designs of `hsic_test`: level, power beside a workaround, and cost."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy.signal import lfilter

import mmdkit as mk
from harness import format_duration, format_ratio, measure_call, print_header, print_row

ALPHA, RESAMPLE_COUNT = 0.05, 99
LEVEL_RUN_COUNT, POWER_RUN_COUNT = 2000, 500

type Rng = np.random.Generator
type Study = tuple[np.ndarray, np.ndarray, dict[str, Any]]  # x, y and the design's arguments
type Generator = Callable[[Rng], Study]
type Test = Callable[[Study, Rng], bool]


def sample_noise(rng: Rng, row_count: int, correlation: Any = 0.0, memory: float = 0.0) -> Any:
    """Returns two normal series with this `correlation`, and the lag-1 autocorrelation `memory`."""
    a, b = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(2, row_count)))
    return np.array([a, correlation * a + np.sqrt(1 - np.square(correlation)) * b])


def generate_groups(
    rng: Rng,
    group_count: int = 30,
    size_spread: float = 1.0,
    between: float = 0.0,
    within: float = 0.0,
    memory: float = 0.0,
    group_scale: float = 1.0,
) -> Study:
    """Lognormal values and group sizes; `between` and `within` are correlations."""
    sizes = np.ceil(rng.lognormal(1, size_spread, group_count)).astype(int)
    groups = np.repeat(np.arange(group_count), sizes)
    effects = group_scale * sample_noise(rng, group_count, between)[:, groups]
    x, y = np.exp(0.7 * (effects + sample_noise(rng, len(groups), within, memory)))
    return x, y, {"groups": groups}


def generate_contexts(
    rng: Rng,
    context_count: int,
    row_count: int = 150,
    correlation: float = 0.0,
    alternates: bool = False,
    memory: float = 0.0,
) -> Study:
    """Lognormal values in contexts of unequal size, each of which shifts both variables."""
    probabilities = rng.dirichlet(np.full(context_count, 4))
    contexts = rng.choice(context_count, row_count, p=probabilities)
    signs = (-1) ** (contexts * alternates)
    noise = sample_noise(rng, row_count, correlation * signs, memory)
    x, y = 2 * rng.normal(size=context_count)[contexts] + np.exp(0.7 * noise)
    return x, y, {"given": contexts}


def generate_survey(
    rng: Rng, row_count: int = 200, correlation: float = 0.0, group_size: int = 1
) -> Study:
    """Lognormal values, sampled four times as often where both are on one side of the median."""
    unit_count = row_count // group_size
    units = sample_noise(rng, 4 * unit_count, correlation)
    probabilities = np.where(units.prod(axis=0) > 0, 1, 0.25)
    indices = np.flatnonzero(rng.random(len(probabilities)) < probabilities)[:unit_count]
    groups = np.repeat(indices, group_size)
    x, y = np.exp(0.7 * units[:, groups] + 0.2 * sample_noise(rng, len(groups)))
    arguments = {"weights": 1 / probabilities[groups], "weight_type": "importance"}
    return x, y, arguments | ({"groups": groups} if group_size > 1 else {})


def generate_skewed_weights(rng: Rng, row_count: int, weight_spread: float) -> Study:
    x, y = np.exp(0.7 * sample_noise(rng, row_count))
    weights = rng.lognormal(0, weight_spread, row_count)
    return x, y, {"weights": weights, "weight_type": "importance"}


def generate_counts(rng: Rng, total: int) -> Study:
    """A 4 × 5 contingency table with skewed margins."""
    x, y = np.divmod(np.arange(20), 5)
    probabilities = np.exp(-x - 0.7 * y)
    counts = rng.multinomial(total, probabilities / probabilities.sum())
    return x, y, {"weights": counts, "weight_type": "frequency"}


def run_design(study: Study, rng: Rng, **options: Any) -> bool:
    x, y, arguments = study
    return mk.hsic_test(x, y, n_resamples=RESAMPLE_COUNT, rng=rng, **arguments, **options).reject


def ignore_design(study: Study, rng: Rng) -> bool:
    return run_design((*study[:2], {}), rng, block_size=1)


def compare_group_means(study: Study, rng: Rng) -> bool:
    x, y, arguments = study
    groups = arguments["groups"]
    x, y = (np.bincount(groups, values) / np.bincount(groups) for values in (x, y))
    return ignore_design((x, y, {}), rng)


def apply_bonferroni(study: Study, rng: Rng) -> bool:
    """Tests each context of at least 4 rows, with enough draws for the corrected level."""
    x, y, arguments = study
    contexts = np.flatnonzero(np.bincount(arguments["given"]) >= 4)
    return any(
        mk.hsic_test(x[mask], y[mask], block_size=1, rng=rng).pvalue <= ALPHA / len(contexts)
        for mask in arguments["given"] == contexts[:, None]
    )


def subsample_by_weight(study: Study, rng: Rng) -> bool:
    """Keeps each row with a probability proportional to its weight."""
    x, y, arguments = study
    mask = rng.random(len(x)) * arguments["weights"].max() < arguments["weights"]
    return ignore_design((x[mask], y[mask], {}), rng)


def estimate_rate(generate: Generator, test: Test, run_count: int) -> str:
    """Every test of a scenario sees the same data."""
    rngs = (np.random.default_rng([run, 0]) for run in range(run_count))
    return f"{np.mean([test(generate(rng), rng) for rng in rngs]):.3f}"


LEVEL_SCENARIOS: Mapping[str, Generator] = {
    "30 groups, autocorrelated rows": partial(generate_groups, memory=0.5),
    "12 groups": partial(generate_groups, group_count=12),
    "3 contexts": partial(generate_contexts, context_count=3),
    "50 contexts": partial(generate_contexts, context_count=50),
    "3 contexts, autocorrelated rows": partial(generate_contexts, context_count=3, memory=0.8),
    "survey": generate_survey,
    "survey of 50 clusters": partial(generate_survey, group_size=4),
    "lognormal weights": partial(generate_skewed_weights, row_count=250, weight_spread=1.0),
    "counts of 100": partial(generate_counts, total=100),
    "counts of 1,000,000": partial(generate_counts, total=10**6),
}
POWER_SCENARIOS: Mapping[str, tuple[Generator, Test]] = {
    "30 groups, between groups": (partial(generate_groups, between=0.7), compare_group_means),
    "30 groups, within groups": (
        partial(generate_groups, within=0.4, group_scale=0.5),
        compare_group_means,
    ),
    "60 very unequal groups, between groups": (
        partial(generate_groups, group_count=60, size_spread=1.5, between=0.6),
        compare_group_means,
    ),
    "3 contexts": (partial(generate_contexts, context_count=3, correlation=0.3), apply_bonferroni),
    "3 contexts, alternating sign": (
        partial(generate_contexts, context_count=3, correlation=0.4, alternates=True),
        apply_bonferroni,
    ),
    "15 contexts": (
        partial(generate_contexts, context_count=15, correlation=0.3),
        apply_bonferroni,
    ),
    "15 contexts, alternating sign": (
        partial(generate_contexts, context_count=15, correlation=0.5, alternates=True),
        apply_bonferroni,
    ),
    "survey": (partial(generate_survey, correlation=0.3), subsample_by_weight),
}
run_nystrom = partial(run_design, method="nystrom")


def benchmark_level() -> None:
    print_header(
        f"False alarms at {ALPHA}, {LEVEL_RUN_COUNT} runs",
        ["", "default", '"nystrom"', f"design ignored ({POWER_RUN_COUNT} runs)"],
    )
    for name, generate in LEVEL_SCENARIOS.items():
        rates = [estimate_rate(generate, run_design, LEVEL_RUN_COUNT), "", ""]
        if "groups" in name or name == "50 contexts":  # here it permutes different units
            rates[1] = estimate_rate(generate, run_nystrom, LEVEL_RUN_COUNT)
        if not name.startswith("counts"):
            rates[2] = estimate_rate(generate, ignore_design, POWER_RUN_COUNT)
        print_row(name, *rates)


def benchmark_power() -> None:
    print_header(
        f"Power at {ALPHA}, {POWER_RUN_COUNT} runs", ["", "default", '"nystrom"', "workaround"]
    )
    for name, (generate, workaround) in POWER_SCENARIOS.items():
        tests = run_design, run_nystrom, workaround
        print_row(name, *(estimate_rate(generate, test, POWER_RUN_COUNT) for test in tests))


def benchmark_cost() -> None:
    row_count, rng = 10_000, np.random.default_rng(0)
    sizes = rng.lognormal(0, 1, 500)
    designs: dict[str, dict[str, Any]] = {
        "no design": {},
        "500 unequal groups": {"groups": rng.choice(500, row_count, p=sizes / sizes.sum())},
        "3 contexts": {"given": rng.integers(3, size=row_count)},
        "2,500 contexts": {"given": rng.integers(2500, size=row_count)},
        "importance weights": {"weights": rng.random(row_count), "weight_type": "importance"},
        "frequency weights": {
            "weights": rng.multinomial(row_count, np.full(row_count, 1 / row_count)),
            "weight_type": "frequency",
        },
    }
    shapes = [(1, np.float64), (4, np.float64), (4, np.float32), (50, np.float64)]
    pairs = [rng.standard_normal((2, row_count, d), dtype=dtype) for d, dtype in shapes]
    print_header(
        f"hsic_test on {row_count:,} pairs",
        ["", *(f"d={d}, {dtype.__name__}" for d, dtype in shapes)],
    )
    plain_times: list[float] = []
    for name, arguments in designs.items():
        times = [
            measure_call(partial(mk.hsic_test, x, y, rng=0, **arguments), 0.5).seconds
            for x, y in pairs
        ]
        plain_times = plain_times or times
        print_row(
            name,
            *(
                f"{format_duration(time)} ({format_ratio(time / plain)})"
                for time, plain in zip(times, plain_times, strict=True)
            ),
        )
