"""The default tests on time-ordered, sorted and changing rows. See also tests/calibration."""

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
from support import assert_valid_pvalues, count_rejections, simulate_pvalues
from tabular import generate_autoregressive

pytestmark = pytest.mark.filterwarnings("ignore::mmdkit.exceptions.InconclusiveWarning")


def generate_series(rng, phi, row_count):
    """Return an AR(1) series of unit variance."""
    return generate_autoregressive(rng, row_count, 1, phi)[:, 0] * np.sqrt(1 - phi**2)


def is_widened(result):
    return any("correlated" in note for note in result.notes)


VARIANTS = [
    *((mk.mmd_test, {"method": name}) for name in ("permutation", "spectral", "fuse", "aggregate")),
    (mk.mmd_test, {"method": "nystrom", "rank": 16}),
    (mk.mmd_test, {"kernel": "linear"}),
    (mk.mmd_test, {"kernel": "energy"}),
    (mk.hsic_test, {"method": "spectral", "rank": 32}),
    (mk.hsic_test, {"method": "gamma"}),
    (mk.hsic_test, {"method": "nystrom", "rank": 8}),
]


@pytest.mark.parametrize(("test", "options"), VARIANTS)
def test_every_algorithm_allows_for_dependence(test, options):
    def run_trial(rng, shift=0, **declared):
        x, y = (generate_series(rng, 0.85, 260) for _ in "xy")
        y = y + shift * (1 if test is mk.mmd_test else x)
        draws = {} if options.get("method") == "gamma" else {"n_resamples": 99}
        return test(x, y, rng=rng, **draws, **options, **declared)

    assert count_rejections(run_trial, 25) <= 4
    assert count_rejections(lambda rng: run_trial(rng, block_size=1), 25) >= 9
    assert count_rejections(lambda rng: run_trial(rng, shift=3), 5) >= 4


PROCESSES = {
    "rare bursts": lambda rng: 1.0 * (generate_series(rng, 0.95, 2000) > 1.6),
    "interleaved sensors": lambda rng: np.ravel(
        [generate_series(rng, 0.9, 300) for _ in "ab"], "F"
    ),
    "weak persistent signal": lambda rng: (
        0.3 * generate_series(rng, 0.95, 2000) + rng.normal(size=2000)
    ),
    "runs of categories": lambda rng: pd.Series(np.repeat(rng.choice(["a", "b", "c"], 40), 10)),
}


@pytest.mark.parametrize("process", PROCESSES)
def test_level_on_processes_other_than_ar1(process):
    def run_trial(rng):
        return mk.mmd_test(*(PROCESSES[process](rng) for _ in "xy"), n_resamples=19, rng=rng)

    pvalues = simulate_pvalues(run_trial, 100)
    assert_valid_pvalues(pvalues, 19)
    assert np.mean(pvalues <= 0.05) <= 0.11


def test_shuffled_reference_against_ordered_batch_holds_level():
    def run_trial(rng):
        x, y = rng.normal(size=600), generate_series(rng, 0.9, 400)
        return mk.mmd_test(x, y, n_resamples=99, rng=rng)

    assert count_rejections(run_trial, 40) <= 5


@pytest.mark.parametrize("test", [mk.mmd_test, mk.hsic_test])
def test_widened_draws_are_never_below_the_permutation_draws(test):
    x, y = (generate_series(np.random.default_rng(seed), 0.5, 300) for seed in (0, 1))
    widened, plain = test(x, y, rng=0), test(x, y, rng=0, block_size=1)
    assert is_widened(widened) and widened.level == "approximate" and not plain.notes
    assert widened.statistic == plain.statistic
    assert (widened.null_distribution >= plain.null_distribution).all()
    assert widened.threshold > 1.3 * plain.threshold


MEAN_CHANGES = {
    "step": lambda t: 10 * (t > 0.5),
    "small step": lambda t: 2 * (t > 0.3),
    "trend": lambda t: 6 * t,
    "pulse": lambda t: 5 * (abs(t - 0.5) < 0.35),
}


@pytest.mark.parametrize("phi", [0, 0.9])
@pytest.mark.parametrize("change", MEAN_CHANGES)
def test_change_within_a_sample_is_detected(change, phi):
    def run_trial(rng):
        x, y = (generate_series(rng, phi, row_count) for row_count in (2000, 500))
        y = y + MEAN_CHANGES[change](np.linspace(0, 1, 500))
        return mk.mmd_test(x, y, n_resamples=199, rng=rng)

    assert count_rejections(run_trial, 10) >= 8


def generate_sorted_table(rng, key):
    values = {
        "continuous": rng.normal(size=300),
        "integer": rng.integers(18, 60, 300),
        "category": rng.choice(list("abcdefghijklmnopqrst"), 300),
    }[key]
    effects = pd.Series(values).rank(method="dense", pct=True).to_numpy()
    table = pd.DataFrame({"key": values, "related": 3 * effects + rng.normal(size=300)})
    return table.sort_values("key", ascending=key != "integer")


@pytest.mark.parametrize("key", ["continuous", "integer", "category"])
def test_sorted_independent_rows_keep_the_exact_test(key):
    rng = np.random.default_rng(0)
    for _ in range(5):
        x, y = (generate_sorted_table(rng, key) for _ in "xy")
        assert mk.mmd_test(x, y, n_resamples=19, rng=0).level == "exact"
        assert mk.hsic_test(x.key, x.related, n_resamples=19, rng=0).level == "exact"


def test_sorted_rare_flags_keep_the_exact_test():
    x, y = np.arange(3000) >= 2950, np.arange(3000) >= 2700
    assert mk.mmd_test(x, y, rng=0).pvalue == 0.001


def test_function_of_a_grid_is_dependent():
    x = np.linspace(-1, 1, 100)
    result = mk.hsic_test(x, x**2, rng=0)
    assert (result.pvalue, result.level) == (0.001, "exact")


def test_timestamp_column_does_not_pass_as_sorting():
    rng, time = np.random.default_rng(0), np.linspace(0, 3, 400)
    x, y = (np.column_stack([time, generate_series(rng, 0.9, 400)]) for _ in "xy")
    assert is_widened(mk.mmd_test(x, y, rng=0))
    assert is_widened(mk.hsic_test(time, y[:, 1], rng=0))


@pytest.mark.parametrize("shift", [0.45, 1, 2, 5])
def test_pattern_shared_by_both_samples_keeps_power(shift):
    def run_trial(rng):
        x, y = np.sin(np.linspace(0, 9, 500)) + rng.normal(size=(2, 500))
        return mk.mmd_test(x, y + shift, n_resamples=199, rng=rng)

    assert count_rejections(run_trial, 10) >= 8


def test_short_persistent_series_far_apart_are_never_reported_as_equal():
    rng, results = np.random.default_rng(0), []
    for _ in range(20):
        x, y = (generate_series(rng, 0.99, 300) for _ in "xy")
        results.append(mk.mmd_test(x, y + 100, rng=0))
    assert all(result.reject != result.inconclusive for result in results)


@pytest.mark.parametrize("test", [mk.mmd_test, mk.hsic_test])
def test_short_persistent_series_are_often_inconclusive(test):
    rng = np.random.default_rng(0)
    results = [test(*(generate_series(rng, 0.99, 300) for _ in "xy"), rng=0) for _ in range(20)]
    inconclusive = [result for result in results if result.inconclusive]
    assert len(inconclusive) >= 3
    assert all("too short" in result.notes[-1] for result in inconclusive)


@pytest.mark.parametrize("factor", [2.0**-100, 2.0**100])
@pytest.mark.parametrize("kernel", ["gaussian", "linear"])
def test_widened_pvalue_ignores_units(kernel, factor):
    x, y = (generate_series(np.random.default_rng(seed), 0.8, 150) for seed in (0, 1))
    expected = mk.mmd_test(x, y, kernel=kernel, rng=0)
    assert is_widened(expected)
    assert mk.mmd_test(x * factor, y * factor, kernel=kernel, rng=0).pvalue == expected.pvalue


@pytest.mark.parametrize(("raised_segments", "is_change"), [([3], True), ([1, 4, 7, 11], False)])
def test_one_pulse_is_a_change_and_several_are_dependence(raised_segments, is_change):
    rng, widened_count = np.random.default_rng(0), 0
    is_raised = np.isin(np.arange(400) // 30, raised_segments)
    for _ in range(10):
        x, y = rng.normal(size=(2, 400))
        widened_count += is_widened(mk.mmd_test(x, y + 3 * is_raised, n_resamples=19, rng=0))
    assert widened_count <= 4 if is_change else widened_count == 10


@pytest.mark.parametrize("row_count", [130, 200, 300, 500])
def test_narrow_kernel_does_not_mistake_its_landmarks_for_a_signal(row_count):
    x, y = np.random.default_rng(0).normal(size=(2, row_count, 3))
    assert mk.mmd_test(x, y, kernel=mk.Delta(), n_resamples=19, rng=0).level == "exact"
