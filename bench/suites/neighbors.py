"""The detector's neighbor statistics: power on small contaminations, false alarms, and cost.

The cases on sentences need `transformers`, a download, and the text that sentences.py lists.
"""

import functools
import os
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import mmdkit as mk
import sentences
from harness import format_duration, format_ratio, measure_call, print_header, print_row

type Rng = np.random.Generator
type Sampler = Callable[[Rng], tuple[np.ndarray, np.ndarray]]

REFERENCE_SIZE, BATCH_SIZE, NEW_ROW_COUNT = 2000, 1000, 20
POWER_RUN_COUNT, LEVEL_RUN_COUNT, DEPENDENCE_RUN_COUNT = 100, 200, 60
FALSE_ALARM_HEADER = ("rows", "runs", "alarms", "by the neighbors", "with neighbors=False")
MAX_TOKEN_COUNT = 24
TOPICS = frozendict(
    licenses="software licenses (compact)",
    definitions="dictionary definitions (diffuse)",
    networkx="NetworkX docstrings (compact, like the reference)",
    stdlib="standard library docstrings (diffuse, like the reference)",
)
SYNTHETIC_COLUMN_COUNT, SYNTHETIC_SIZES = 64, (1000, 500)


@functools.cache
def load_embeddings() -> dict[str, np.ndarray]:
    """Returns them by topic. The file named by EMBEDDING_CACHE, if any, keeps them between runs."""
    path = os.environ.get("EMBEDDING_CACHE")
    if path and Path(path).exists():
        return dict(np.load(path))
    packages = "numpy", "scipy", "pandas", "sklearn", "matplotlib"
    background, documents = sentences.select_sentences(
        sentences.read_package_docstrings(*packages), 5000
    )
    texts = {
        "background": background,
        "licenses": sentences.select_sentences(sentences.read_licenses(), 150)[0],
        "definitions": sentences.select_sentences(sentences.read_definitions(), 300)[0],
        "networkx": sentences.select_sentences(sentences.read_package_docstrings("networkx"), 250)[
            0
        ],
        "stdlib": sentences.select_sentences(sentences.read_standard_library_docstrings(), 250)[0],
    }
    arrays = {
        key: sentences.compute_embeddings(text, MAX_TOKEN_COUNT) for key, text in texts.items()
    }
    arrays["documents"] = np.array(documents)
    if path:
        with open(path, "wb") as file:
            np.savez(file, **arrays)
    return arrays


def sample_sentences(rng: Rng, by_document: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """With `by_document`, the sentences of each docstring stay together, in order."""
    rows, documents = load_embeddings()["background"], load_embeddings()["documents"]
    units = documents if by_document else np.arange(len(rows))
    rows = rows[np.argsort(rng.random(units.max() + 1)[units], kind="stable")]
    return rows[:REFERENCE_SIZE], rows[-BATCH_SIZE:]


def run_tests(sampler: Sampler, run_count: int, **options: object) -> list[mk.DriftResult]:
    """Each run has a new reference."""
    results = []
    for seed in range(run_count):
        reference, batch = sampler(np.random.default_rng(seed))
        with warnings.catch_warnings(action="ignore"):
            results.append(mk.DriftDetector(reference, rng=seed, **options).test(batch))
    return results


def format_alarm_rate(results: list[mk.DriftResult]) -> str:
    return f"{np.mean([result.reject for result in results]):.3f}"


def _print_false_alarms(name: str, sampler: Sampler, run_count: int) -> None:
    """Where the rate is high, it also measures the detector without neighbors."""
    results = run_tests(sampler, run_count)
    neighbor_rate = np.mean([(result.neighbor_pvalue or 1) <= result.alpha for result in results])
    baseline = ""
    if np.mean([result.reject for result in results]) > 0.1:
        baseline = format_alarm_rate(run_tests(sampler, run_count, neighbors=False))
    print_row(name, run_count, format_alarm_rate(results), f"{neighbor_rate:.3f}", baseline)


def _print_power(topic: str, run_count: int, by_document: bool = False, **options: object) -> None:
    new_indices = []

    def sample_rows(rng: Rng) -> tuple[np.ndarray, np.ndarray]:
        reference, batch = sample_sentences(rng, by_document)
        new_indices.append(rng.choice(BATCH_SIZE, NEW_ROW_COUNT, replace=False))
        batch[new_indices[-1]] = rng.choice(load_embeddings()[topic], NEW_ROW_COUNT, replace=False)
        return reference, batch

    results = run_tests(sample_rows, run_count, **options)
    precisions = [
        np.isin(result.top_rows(NEW_ROW_COUNT), indices).mean()
        for result, indices in zip(results, new_indices, strict=True)
        if result.reject
    ]
    print_row(
        TOPICS[topic],
        "by document" if by_document else "random",
        ", ".join(f"{name}={value}" for name, value in options.items()),
        run_count,
        format_alarm_rate(results),
        f"{np.mean(precisions):.2f}" if precisions else "",
    )


def benchmark_power() -> None:
    print_header(
        f"{NEW_ROW_COUNT} new sentences among {BATCH_SIZE:,}, against {REFERENCE_SIZE:,}",
        ["topic", "order", "options", "runs", "alarms", "precision of top_rows(20) in an alarm"],
    )
    for topic in ("licenses", "definitions"):
        _print_power(topic, POWER_RUN_COUNT)
        _print_power(topic, 30, scale=False)
        _print_power(topic, 30, neighbors=False)
        _print_power(topic, 20, by_document=True)
    for topic in ("networkx", "stdlib"):
        _print_power(topic, 15)


def benchmark_level() -> None:
    print_header("False alarms on sentences", FALSE_ALARM_HEADER)
    sample_documents = functools.partial(sample_sentences, by_document=True)
    _print_false_alarms("in random order", sample_sentences, LEVEL_RUN_COUNT)
    _print_false_alarms("by document", sample_documents, 60)
    _print_false_alarms("by document, then shuffled", _shuffle_samples(sample_documents), 20)


def generate_rows(rng: Rng, count: int) -> np.ndarray:
    """Returns a mixture of 20 Gaussians with fixed centers."""
    centers = np.random.default_rng(0).normal(size=(20, SYNTHETIC_COLUMN_COUNT))
    noise = rng.normal(size=(count, SYNTHETIC_COLUMN_COUNT))
    return (0.7 * rng.choice(centers, count) + noise).astype(np.float32)


def _generate_groups(
    rng: Rng, count: int, size: int, correlation: float, probability: float = 1
) -> np.ndarray:
    """A source gives about `size` consecutive rows with `probability`, and otherwise one."""
    sizes = np.where(rng.random(count) < probability, 1 + rng.poisson(size - 1, count), 1)
    sources = generate_rows(rng, count).repeat(sizes, axis=0)[:count]
    return correlation**0.5 * sources + (1 - correlation) ** 0.5 * generate_rows(rng, count)


def _generate_autoregression(rng: Rng, shape: tuple[int, int], coefficient: float) -> np.ndarray:
    noise = rng.normal(size=(shape[0] + 500, shape[1]))
    return lfilter([(1 - coefficient**2) ** 0.5], [1, -coefficient], noise, axis=0)[500:]


def _sample_both(generate: Callable[..., np.ndarray], *arguments: float) -> Sampler:
    n, m = SYNTHETIC_SIZES
    return lambda rng: (generate(rng, n, *arguments), generate(rng, m, *arguments))


def _shuffle_samples(sampler: Sampler) -> Sampler:
    return lambda rng: tuple(map(rng.permutation, sampler(rng)))


def _sample_repeated_rows(rng: Rng, replace: bool) -> tuple[np.ndarray, np.ndarray]:
    reference = generate_rows(rng, SYNTHETIC_SIZES[0])
    return reference, rng.choice(reference, SYNTHETIC_SIZES[1], replace=replace)


def list_null_samplers() -> dict[str, Sampler]:
    (n, m), width = SYNTHETIC_SIZES, SYNTHETIC_COLUMN_COUNT
    samplers = {
        "independent rows": _sample_both(generate_rows),
        "sparse binary rows": _sample_both(lambda rng, k: 1.0 * (rng.random((k, width)) < 0.04)),
        "a batch of reference rows": lambda rng: _sample_repeated_rows(rng, False),
        "a bootstrap sample of the reference": lambda rng: _sample_repeated_rows(rng, True),
        "AR(1), coefficient 0.9": _sample_both(
            lambda rng, k: _generate_autoregression(rng, (k, width), 0.9)
        ),
        "clustered variance": _sample_both(
            lambda rng, k: (
                generate_rows(rng, k) * np.exp(0.2 * _generate_autoregression(rng, (k, 1), 0.9))
            )
        ),
        "groups of 10 in the batch only": lambda rng: (
            _generate_groups(rng, n, 1, 0.5),
            _generate_groups(rng, m, 10, 0.5),
        ),
        "groups of 10 in the reference only": lambda rng: (
            _generate_groups(rng, n, 10, 0.5),
            _generate_groups(rng, m, 1, 0.5),
        ),
    }
    for name, arguments in {
        "groups of 3 near-duplicates": (3, 0.99),
        "rare groups of 10 near-duplicates": (10, 0.99, 0.005),
        "groups of 5, correlation 0.3": (5, 0.3),
        "groups of 30, correlation 0.6": (30, 0.6),
    }.items():
        samplers[name] = _sample_both(_generate_groups, *arguments)
        samplers[f"{name}, shuffled"] = _shuffle_samples(samplers[name])
    return samplers


def benchmark_dependence() -> None:
    print_header(f"False alarms on {SYNTHETIC_COLUMN_COUNT} columns", FALSE_ALARM_HEADER)
    for name, sampler in list_null_samplers().items():
        _print_false_alarms(name, sampler, DEPENDENCE_RUN_COUNT)


def benchmark_shifts() -> None:
    print_header("Power on ordinary shifts", ["shift", "with neighbors", "without"])
    first_column = np.arange(SYNTHETIC_COLUMN_COUNT) == 0
    for name, factor, offset in [
        ("every mean", 1, 0.055),
        ("one mean", 1, 0.27 * first_column),
        ("every scale", 1.015, 0),
    ]:

        def sample_rows(rng: Rng, factor=factor, offset=offset) -> tuple[np.ndarray, np.ndarray]:
            reference, batch = _sample_both(generate_rows)(rng)
            return reference, factor * batch + offset

        runs = (run_tests(sample_rows, POWER_RUN_COUNT, neighbors=flag) for flag in (True, False))
        print_row(name, *map(format_alarm_rate, runs))


def _print_cost(name: str, reference: np.ndarray, batch: np.ndarray) -> None:
    fit_seconds, test_seconds = [], []
    for flag in (True, False):
        fit = functools.partial(mk.DriftDetector, reference, neighbors=flag, rng=0)
        fit_seconds.append(measure_call(fit, 0.3).seconds)
        test_seconds.append(measure_call(functools.partial(fit().test, batch)).seconds)
    print_row(
        name,
        *map(format_duration, fit_seconds + test_seconds),
        format_ratio(test_seconds[0] / test_seconds[1]),
    )


def benchmark_cost() -> None:
    print_header("Time", ["rows", "fit", "without", "test", "without", "ratio of the tests"])
    rng = np.random.default_rng(0)
    _print_cost("sentences, 2,000 and 1,000", *sample_sentences(np.random.default_rng(1)))
    _print_cost("the same by document", *sample_sentences(rng, True))
    for n, m, width in [(2000, 100, 384), (2000, 1000, 64), (30_000, 1000, 384)]:
        rows = rng.standard_normal((n + m, width), dtype=np.float32)
        _print_cost(f"{width} Gaussian columns, {n:,} and {m:,}", rows[:n], rows[n:])
