"""The study designs on which `mmd_test` is calibrated, each beside the obvious workaround.

Rows have three skewed columns. An alternative hypothesis changes the first column of y.
"""

import warnings
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

import mmdkit as mk

from .trials import ALPHA, RESAMPLE_COUNT, RUN_COUNT

COLUMN_COUNT = 3
RUNS_PER_POWER_RUN = 5


class Study(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    design: dict[str, Any]  # keyword arguments of mmd_test


class Workaround(NamedTuple):
    name: str
    compute_pvalue: Callable[[Study, int], float]


class DesignCell(NamedTuple):
    data: str  # also seeds the data, so renaming a cell invalidates its saved results
    generate: Callable[[Generator, float], Study]  # from an effect, which is 0 under the null
    effect: float
    workaround: Workaround | None = None
    method: str = "auto"

    @property
    def name(self) -> str:
        return f"design, {self.data}: {self.method}"


class DesignRates(NamedTuple):
    level: float
    power: float
    inconclusive: float
    workaround_level: float
    workaround_power: float


def generate_skewed(rng: Generator, row_count: int, persistence: float = 0.0) -> np.ndarray:
    """Returns rows of mean 0 and variance 1, with this lag-1 autocorrelation."""
    rows = rng.exponential(size=(row_count + 50 * bool(persistence), COLUMN_COUNT)) - 1
    if persistence:
        rows[1:] *= np.sqrt(1 - persistence**2)
        for index in range(1, len(rows)):
            rows[index] += persistence * rows[index - 1]
    return rows[-row_count:]


def _generate_users(rng: Generator, user_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's user and the user's own mean. Row counts are log-normal, of mean 5."""
    row_counts = np.ceil(rng.lognormal(1, 1, user_count)).astype(int)
    users = np.arange(user_count).repeat(row_counts)
    return users, generate_skewed(rng, user_count)[users]


def generate_groups(
    rng: Generator, effect: float, user_counts: tuple[int, int] = (30, 50), is_spread: bool = False
) -> Study:
    """Each user is in one sample. The effect shifts y, or widens its variation within users."""
    users, means = _generate_users(rng, sum(user_counts))
    noise, is_x = generate_skewed(rng, len(users)), users < user_counts[0]
    noise[~is_x, 0] += effect * (rng.normal(size=np.sum(~is_x)) if is_spread else 1)
    return _split_rows(means + noise, is_x, groups=users)


def generate_shared_groups(rng: Generator, effect: float, user_count: int = 40) -> Study:
    """Each row is assigned at random, and the users with most rows have the largest values."""
    users, means = _generate_users(rng, user_count)
    rows = means + np.log(np.bincount(users))[users, None] + generate_skewed(rng, len(users))
    is_x = rng.random(len(users)) < 0.3
    rows[~is_x, 0] += effect
    return _split_rows(rows, is_x, groups=users)


def generate_pairs(
    rng: Generator, effect: float, pair_count: int = 60, persistence: tuple[float, float] = (0, 0)
) -> Study:
    """`persistence` is the autocorrelation of what a pair shares, and that of its noise."""
    shared = generate_skewed(rng, pair_count, persistence[0])
    x, y = (shared + 0.5 * generate_skewed(rng, pair_count, persistence[1]) for _ in range(2))
    y[:, 0] += effect
    return Study(x, y, {"paired": True})


def generate_paired_groups(rng: Generator, effect: float, user_count: int = 30) -> Study:
    """Each user has two periods, with their own row counts and their own means."""
    means, samples, groups = generate_skewed(rng, user_count), [], []
    for _ in range(2):
        users, period_means = _generate_users(rng, user_count)
        samples.append(means[users] + 0.5 * (period_means + generate_skewed(rng, len(users))))
        groups.append(users)
    samples[1][:, 0] += effect
    return Study(*samples, {"groups": tuple(groups), "paired": True})


def generate_contexts(
    rng: Generator,
    effect: float,
    context_count: int = 8,
    row_count: int = 80,
    pattern: tuple[float, ...] = (1,),
    persistence: float = 0.0,
) -> Study:
    """The contexts' frequencies differ between the samples. Their effects cycle in `pattern`."""
    means, samples, contexts = generate_skewed(rng, context_count), [], []
    for _ in range(2):
        contexts.append(rng.choice(context_count, row_count, p=rng.dirichlet([3] * context_count)))
        samples.append(means[contexts[-1]] + generate_skewed(rng, row_count, persistence))
    samples[1][:, 0] += effect * np.resize(pattern, context_count)[contexts[1]]
    return Study(*samples, {"given": tuple(contexts)})


def generate_frequencies(rng: Generator, effect: float, observation_count: int = 300) -> Study:
    """Each sample counts the same 30 rows, whose probabilities the effect tilts."""
    rows, probabilities = generate_skewed(rng, 30), rng.dirichlet([1] * 30)
    tilted = probabilities * np.exp(effect * rows[:, 0])
    counts = (
        rng.multinomial(observation_count, probabilities),
        rng.multinomial(2 * observation_count, tilted / tilted.sum()),
    )
    return Study(rows, rows, {"weights": counts, "weight_type": "frequency"})


def generate_survey(
    rng: Generator, effect: float, row_count: int = 80, scale: float = 0.7
) -> Study:
    """x has too few large values in its first column, and weights that correct for that."""
    x, y = generate_skewed(rng, row_count) + 1, generate_skewed(rng, row_count) + 1
    x[:, 0] *= scale
    y[:, 0] += effect
    weights = np.exp(x[:, 0] * (1 / scale - 1)), None
    return Study(x, y, {"weights": weights, "weight_type": "importance"})


def generate_clustered_survey(rng: Generator, effect: float) -> Study:
    x, y, design = generate_groups(rng, effect, (150, 200))
    weights = tuple(rng.lognormal(0, 0.5, len(sample)) for sample in (x, y))
    return Study(x, y, {**design, "weights": weights, "weight_type": "importance"})


def _split_rows(rows: np.ndarray, is_x: np.ndarray, **codes: np.ndarray) -> Study:
    design = {name: (values[is_x], values[~is_x]) for name, values in codes.items()}
    return Study(rows[is_x], rows[~is_x], design)


def _run_test(x: np.ndarray, y: np.ndarray, seed: int, **options: Any) -> mk.TestResult:
    return mk.mmd_test(x, y, n_resamples=RESAMPLE_COUNT, rng=seed, n_threads=1, **options)


def _test_group_means(study: Study, seed: int, paired: bool = False) -> float:
    x, y = (
        np.array([rows[users == user].mean(axis=0) for user in np.unique(users)])
        for rows, users in zip(study[:2], study.design["groups"], strict=True)
    )
    return _run_test(x, y, seed, paired=paired).pvalue


def _test_each_stratum(study: Study, seed: int) -> float:
    """Each test has enough draws for its share of alpha."""
    (x_codes, y_codes), x, y = *study.design.values(), study.x, study.y
    pairs = [(x[x_codes == code], y[y_codes == code]) for code in np.unique(x_codes)]
    pairs = [pair for pair in pairs if min(map(len, pair)) >= 2]
    options = {"n_resamples": 999, "rng": seed, "block_size": 1, "n_threads": 1}
    return min(len(pairs) * mk.mmd_test(*pair, **options).pvalue for pair in pairs)


def _test_resampled_rows(study: Study, seed: int) -> float:
    weights, _ = study.design["weights"]
    x = np.random.default_rng(seed).choice(study.x, len(study.x), p=weights / weights.sum())
    return _run_test(x, study.y, seed).pvalue


def _test_repeated_rows(study: Study, seed: int) -> float:
    x, y = map(np.repeat, study[:2], study.design["weights"], (0, 0), strict=True)
    return _run_test(x, y, seed, block_size=1).pvalue


NO_DESIGN = Workaround("no design", lambda study, seed: _run_test(*study[:2], seed).pvalue)
GROUP_MEANS = Workaround("group means", _test_group_means)
PAIRED_MEANS = Workaround("paired group means", partial(_test_group_means, paired=True))
BONFERRONI = Workaround("per stratum, Bonferroni", _test_each_stratum)
RESAMPLING = Workaround("rows resampled by weight", _test_resampled_rows)
REPETITION = Workaround("repeated rows", _test_repeated_rows)

_MAIN_CELLS = [
    DesignCell("30 and 50 groups, shift", generate_groups, 0.7, GROUP_MEANS),
    DesignCell("60 pairs", generate_pairs, 0.3, NO_DESIGN),
    DesignCell("8 contexts, shift in all", generate_contexts, 0.55, BONFERRONI),
    DesignCell("importance weights, 80 rows", generate_survey, 0.45, RESAMPLING),
]
_OTHER_CELLS = [
    DesignCell(
        "30 and 50 groups, spread", partial(generate_groups, is_spread=True), 2.0, GROUP_MEANS
    ),
    DesignCell("40 groups in both samples", generate_shared_groups, 0.6, BONFERRONI),
    DesignCell("30 paired groups", generate_paired_groups, 0.5, PAIRED_MEANS),
    DesignCell(
        "8 contexts, opposite shifts", partial(generate_contexts, pattern=(1, -1)), 0.8, BONFERRONI
    ),
    DesignCell(
        "8 contexts, shift in one",
        partial(generate_contexts, pattern=(1, *[0] * 7)),
        2.0,
        BONFERRONI,
    ),
    DesignCell("30 contexts", partial(generate_contexts, context_count=30), 0.6, NO_DESIGN),
    DesignCell(
        "60 contexts, 1,200 rows in bins",
        partial(generate_contexts, context_count=60, row_count=600),
        0.2,
    ),
    DesignCell("frequency weights, total 900", generate_frequencies, 0.2, REPETITION),
    DesignCell(
        "frequency weights, total 90,000",
        partial(generate_frequencies, observation_count=30_000),
        0.02,
    ),
    DesignCell(
        "heavy importance weights, 120 rows",
        partial(generate_survey, row_count=120, scale=0.55),
        0.4,
        RESAMPLING,
    ),
    DesignCell("importance weights, 150 and 200 groups", generate_clustered_survey, 0.45),
    DesignCell(
        "100 pairs on a common AR(1) path",
        partial(generate_pairs, pair_count=100, persistence=(0.9, 0)),
        0.24,
        NO_DESIGN,
    ),
    DesignCell(
        "100 pairs with AR(1) differences",
        partial(generate_pairs, pair_count=100, persistence=(0, 0.7)),
        0.6,
    ),
    DesignCell("8 contexts, AR(1) rows", partial(generate_contexts, persistence=0.7), 1.5),
]
_GROUPS, _PAIRS, _CONTEXTS, _SURVEY = _MAIN_CELLS
_METHOD_CELLS = [
    cell._replace(method=method, workaround=None)
    for method, cells in (
        ("fuse", (_GROUPS, _SURVEY)),
        ("aggregate", (_PAIRS, _CONTEXTS)),
        ("nystrom", (_CONTEXTS, _SURVEY)),
    )
    for cell in cells
]
CELLS = frozendict((cell.name, cell) for cell in (*_MAIN_CELLS, *_OTHER_CELLS, *_METHOD_CELLS))


def _create_rng(name: str, run_index: int) -> Generator:
    return np.random.default_rng([zlib.crc32(name.encode()), run_index])


def _simulate_hypothesis(cell: DesignCell, effect: float, run_count: int) -> list[float]:
    """Returns the test's rates of rejection and of inconclusive results."""
    options = {"method": cell.method, "rank": 32 if cell.method == "nystrom" else None}
    outcomes = []
    for run_index in range(run_count):
        x, y, design = cell.generate(_create_rng(cell.data, run_index), effect)
        result = _run_test(x, y, run_index, **design, **options)
        outcomes.append((result.reject, result.inconclusive))
    return np.mean(outcomes, axis=0).tolist()


def _simulate_workaround(cell: DesignCell, effect: float, run_count: int) -> float:
    if cell.workaround is None:
        return 0.0
    pvalues = [
        cell.workaround.compute_pvalue(cell.generate(_create_rng(cell.data, index), effect), index)
        for index in range(run_count)
    ]
    return float(np.mean(np.array(pvalues) <= ALPHA))


def simulate_rates(cell: DesignCell, run_count: int = RUN_COUNT) -> DesignRates:
    """The level takes `run_count` runs, and the other rates a fraction of them, on shared data."""
    power_run_count = max(1, run_count // RUNS_PER_POWER_RUN)
    with warnings.catch_warnings(action="ignore"):
        level, inconclusive = _simulate_hypothesis(cell, 0, run_count)
        return DesignRates(
            level,
            _simulate_hypothesis(cell, cell.effect, power_run_count)[0],
            inconclusive,
            *(_simulate_workaround(cell, effect, power_run_count) for effect in (0, cell.effect)),
        )


def simulate_coverage(cell: DesignCell, effect: float, run_count: int) -> float:
    """Returns the coverage of `mmd_interval`. Its estimates are unbiased, so their mean is MMD²."""
    intervals = [
        mk.mmd_interval(x, y, kernel=mk.Gaussian(2), n_threads=1, **design)
        for x, y, design in (
            cell.generate(_create_rng(cell.data, index), effect) for index in range(run_count)
        )
    ]
    target = np.mean([interval.estimate for interval in intervals]) if effect else 0.0
    return float(np.mean([interval.low <= target <= interval.high for interval in intervals]))
