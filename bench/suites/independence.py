"""`hsic` and `hsic_test` compared with dense NumPy and other packages, and their calibration."""

from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import numpy as np
lazy from causallearn.utils.KCI.KCI import KCI_UInd
lazy from dcor import u_distance_correlation_sqr
lazy from dcor.independence import distance_covariance_test
lazy from hyppo.independence import Hsic

import mmdkit as mk
from baselines import dense
from harness import (
    compare_implementations,
    format_duration,
    format_ratio,
    generate_normal,
    is_installed,
    measure_call,
    print_header,
    print_row,
)
from mmdkit._independence import permutation_algorithms

type Sampler = Callable[[np.random.Generator, int], np.ndarray]

NULL_SAMPLERS: dict[str, Sampler] = {
    "Gaussian, d=2": lambda rng, n: rng.normal(size=(2, n, 2)),
    "Cauchy, d=2": lambda rng, n: rng.standard_cauchy(size=(2, n, 2)),
    "Poisson(1), d=1": lambda rng, n: rng.poisson(1, size=(2, n, 1)),
}


def benchmark_exact() -> None:
    print_header(
        "The exact test and the statistic, 999 draws",
        ["n", "d", "dtype", "hsic", "hsic_test", "ratio", "aggregate"],
    )
    for n, d, dtype in (
        (200, 4, np.float64),
        (3000, 4, np.float32),
        (3000, 4, np.float64),
        (20_000, 4, np.float32),
        (20_000, 4, np.float64),
        (5000, 256, np.float32),
    ):
        x, y = generate_normal(2, n, d, dtype=dtype)
        statistic, test, aggregate = (
            measure_call(partial(function, x, y), 0.5).seconds
            for function in (mk.hsic, mk.hsic_test, partial(mk.hsic_test, method="aggregate"))
        )
        print_row(
            f"{n:,}",
            d,
            dtype.__name__,
            *map(format_duration, (statistic, test)),
            format_ratio(test / statistic),
            format_duration(aggregate),
        )


def benchmark_permutation() -> None:
    for n in (1000, 2500):
        x, y = generate_normal(2, n, 4)
        resample_count = 999 if n == 1000 else 199
        compare_implementations(
            f"hsic_test by permutation, n={n}, d=4, float64, {resample_count} draws",
            {
                "mmdkit": partial(
                    mk.hsic_test, x, y, method="permutation", n_resamples=resample_count
                ),
                "dense NumPy": partial(dense.run_hsic_test, x, y, resample_count),
            },
        )


def benchmark_statistic() -> None:
    for d, dtype in ((4, np.float32), (4, np.float64), (16, np.float32)):
        x, y = generate_normal(2, 20_000, d, dtype=dtype)
        compare_implementations(
            f"hsic on 20,000 pairs and mmd2 on 20,000 pooled rows, d={d}, {dtype.__name__}",
            {"mmd2": partial(mk.mmd2, *np.split(x, 2)), "hsic": partial(mk.hsic, x, y)},
        )


def benchmark_large() -> None:
    x, y = generate_normal(2, 50_000, 4)
    compare_implementations(
        "50,000 pairs, d=4, float64",
        {"hsic": partial(mk.hsic, x, y), "default hsic_test": partial(mk.hsic_test, x, y)},
    )


def _run_hyppo(x: np.ndarray, y: np.ndarray) -> None:
    Hsic().test(x, y)


def _run_causal_learn(x: np.ndarray, y: np.ndarray) -> None:
    KCI_UInd(est_width="median").compute_pvalue(x, y)


def _run_dcor_test(x: np.ndarray, y: np.ndarray) -> None:
    distance_covariance_test(x, y, num_resamples=999)


def _compute_dcor(x: np.ndarray, y: np.ndarray) -> float:
    return u_distance_correlation_sqr(x, y)


def benchmark_peers() -> None:
    x, y = generate_normal(2, 1000, 4)
    compare_implementations(
        "Tests without permutations, n=1000, d=4",
        {
            "mmdkit, gamma": partial(mk.hsic_test, x, y, method="gamma"),
            "hyppo, chi-square": partial(_run_hyppo, x, y) if is_installed("hyppo") else None,
            "causal-learn, gamma": partial(_run_causal_learn, x, y)
            if is_installed("causallearn")
            else None,
        },
    )
    energy = {"kernel_x": "energy", "kernel_y": "energy"}
    compare_implementations(
        "Distance covariance test, n=1000, d=4, 999 draws",
        {
            "mmdkit": partial(mk.hsic_test, x, y, **energy),
            "dcor": partial(_run_dcor_test, x, y) if is_installed("dcor") else None,
        },
    )
    for n, d in ((5000, 4), (100_000, 1)):
        x, y = generate_normal(2, n, d)
        compare_implementations(
            f"Squared distance correlation, n={n:,}, d={d}",
            {
                "mmdkit": partial(mk.hsic, x, x + y, normalize=True, **energy),
                "dcor": partial(_compute_dcor, x, x + y) if is_installed("dcor") else None,
            },
        )


def _print_false_positive_rates(problems: dict[str, Sampler], n: int, method: str) -> None:
    run_count = 2000
    print_header(
        f"False positive rate of method={method!r}, n={n}, {run_count} runs",
        ["", "at 0.05", "at 0.01"],
    )
    rng = np.random.default_rng(0)
    for name, generate in problems.items():
        pvalues = np.array(
            [
                mk.hsic_test(*np.float32(generate(rng, n)), method=method, rng=rng).pvalue
                for _ in range(run_count)
            ]
        )
        print_row(name, *(f"{np.mean(pvalues <= alpha):.3f}" for alpha in (0.05, 0.01)))


def benchmark_level() -> None:
    problems = NULL_SAMPLERS | {"Flags, 3% of rows": lambda rng, n: rng.random((2, n)) < 0.03}
    _print_false_positive_rates(problems, 1151, "auto")  # with segments of every size up to 64
    _print_false_positive_rates(problems, 543, "aggregate")


def benchmark_spectral_level() -> None:
    problems = NULL_SAMPLERS | {"Gaussian, d=100": lambda rng, n: rng.normal(size=(2, n, 100))}
    _print_false_positive_rates(problems, 3200, "spectral")


def benchmark_power() -> None:
    """All XOR draws come from one coset, the case least like independent permutations."""
    n, run_count, resample_count = 575, 1000, 499
    alternatives = {
        "Linear": lambda x, noise: (x, 0.11 * x + noise),
        "Heteroscedastic": lambda x, noise: (x, noise * (1 + 0.3 * np.abs(x))),
        "Heavy-tailed": lambda x, noise: (1 / x, (0.17 * np.sign(x) + noise) ** 3),
        "Rare flags": lambda x, noise: (x > 1.9, 0.45 * x + 0.89 * noise > 1.9),
        "Oscillating": lambda x, noise: (x, 0.5 * np.sin(8 * x) + noise),
    }
    print_header(
        f"Power at 0.05, n={n}, {resample_count} draws, {run_count} runs",
        ["", "XOR permutations", "independent permutations", "aggregate"],
    )

    def estimate_power(transform: Callable[..., tuple], method: str = "auto") -> str:
        results = (
            mk.hsic_test(
                *np.float32(transform(*generate_normal(2, n, seed=seed))),
                method=method,
                n_resamples=resample_count,
                rng=seed,
            )
            for seed in range(run_count)
        )
        return f"{np.mean([result.reject for result in results]):.3f}"

    for name, transform in alternatives.items():
        with patch.object(permutation_algorithms, "MIN_XOR_ROWS", n + 1):
            independent_power = estimate_power(transform)
        print_row(
            name,
            estimate_power(transform),
            independent_power,
            estimate_power(transform, "aggregate"),
        )
