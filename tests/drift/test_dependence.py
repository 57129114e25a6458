"""DriftDetector on autocorrelated, sorted and duplicated rows."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
from mmdkit._data.rows import RowSet
from mmdkit._drift.autocorrelation import estimate_correlation_times
from mmdkit.exceptions import AutocorrelationWarning, InconclusiveWarning, OptionError
from support import assert_level, assert_valid_pvalues, count_rejections, simulate_pvalues
from tabular import generate_autoregressive

RESAMPLE_COUNT = 99

pytestmark = pytest.mark.filterwarnings("ignore::mmdkit.exceptions.InconclusiveWarning")


def make_trial(generate_rows, n, m, change=lambda batch: batch, **options):
    def run_trial(rng):
        reference, batch = generate_rows(rng, n), change(generate_rows(rng, m))
        detector = mk.DriftDetector(reference, n_resamples=RESAMPLE_COUNT, rng=rng, **options)
        return detector.test(batch)

    return run_trial


def generate_users(rng, row_count):
    return np.repeat(rng.normal(size=(row_count // 10, 3)), 10, 0) + rng.normal(size=(row_count, 3))


def generate_duplicates(rng, row_count, column_count, fraction):
    rows, count = rng.normal(size=(row_count, column_count)), int(row_count * fraction)
    rows[:count] = rows[count : 2 * count]
    return rng.permutation(rows)


def generate_one_slow_column(rng, row_count):
    return np.hstack([rng.normal(size=(row_count, 29)), generate_autoregressive(rng, row_count)])


def generate_weak_signal(rng, row_count):
    return 0.1 * generate_autoregressive(rng, row_count, 5, 0.95) + rng.normal(size=(row_count, 5))


def generate_sorted(rng, row_count):
    rows = rng.normal(size=(row_count, 3))
    return rows[np.argsort(rows[:, -1])]


DEPENDENT_CASES = {
    "phi=0.9": (generate_autoregressive, 500, 500),
    "phi=0.1 in 100 columns": (
        partial(generate_autoregressive, column_count=100, phi=0.1),
        200,
        100,
    ),
    "phi=0.5 in 100 columns": (
        partial(generate_autoregressive, column_count=100, phi=0.5),
        300,
        300,
    ),
    "one slow column of 30": (generate_one_slow_column, 300, 150),
    "weak signal in every column": (generate_weak_signal, 400, 200),
    "10 rows per user": (generate_users, 300, 300),
    "5% duplicates": (partial(generate_duplicates, column_count=256, fraction=0.05), 200, 200),
    "every row twice": (partial(generate_duplicates, column_count=5, fraction=0.5), 200, 200),
}


@pytest.mark.filterwarnings("ignore::mmdkit.exceptions.AutocorrelationWarning")
@pytest.mark.parametrize("case", DEPENDENT_CASES)
def test_level_on_dependent_rows(case):
    pvalues = simulate_pvalues(make_trial(*DEPENDENT_CASES[case]), 100)
    if case != "5% duplicates":  # so few copies are dropped only to confirm a rejection
        assert_valid_pvalues(pvalues, RESAMPLE_COUNT)
    assert np.mean(pvalues <= 0.05) <= 0.1
    assert count_rejections(make_trial(*DEPENDENT_CASES[case], block_size=1), 30) >= 6


@pytest.mark.slow
@pytest.mark.parametrize("case", DEPENDENT_CASES)
def test_level_on_dependent_rows_over_many_runs(case):
    assert count_rejections(make_trial(*DEPENDENT_CASES[case]), 2000) <= 0.065 * 2000


def test_explicit_blocks_restore_the_level():
    trial = make_trial(partial(generate_autoregressive, phi=0.5), 1200, 400, block_size=25)
    assert_level(count_rejections(trial, 400), 400)


def test_large_shift_of_a_very_slow_series_is_rejected_or_inconclusive():
    generate_rows = partial(generate_autoregressive, phi=0.99)
    trial = make_trial(generate_rows, 8000, 500, lambda batch: batch + 100 * 7.1)
    results = [trial(np.random.default_rng(seed)) for seed in range(10)]
    assert sum(result.reject for result in results) >= 9
    assert all(result.reject or result.inconclusive for result in results)


def test_series_that_is_too_short_for_its_correlation_is_inconclusive():
    rng, results = np.random.default_rng(0), []
    with pytest.warns(InconclusiveWarning, match="too short"):
        for _ in range(10):
            reference, batch = rng.normal(size=(2, 200, 1)).cumsum(axis=1)
            results.append(mk.DriftDetector(reference, rng=rng).test(batch))
    assert sum(result.inconclusive for result in results) >= 5


def shift_first_column(batch, shift):
    batch[:, 0] += shift
    return batch


def test_sorted_rows_keep_their_power():
    change = partial(shift_first_column, shift=0.35)
    assert count_rejections(make_trial(generate_sorted, 300, 300, change), 40) >= 34


def test_slow_column_does_not_hide_a_shift_of_an_independent_one():
    change = partial(shift_first_column, shift=0.5)
    assert count_rejections(make_trial(generate_one_slow_column, 1000, 300, change), 10) >= 9


@pytest.mark.parametrize("start", [0, 50, 400])
@pytest.mark.parametrize("phi", [0, 0.9])
def test_column_that_gets_stuck_is_named(phi, start):
    rng = np.random.default_rng(0)
    reference, batch = (generate_autoregressive(rng, count, 20, phi) for count in (2000, 500))
    batch[start:, 7] = 0
    assert mk.DriftDetector(reference, rng=0).test(batch).drifted_columns == [7]


MEAN_CHANGES = {
    "step": lambda t: 10 * (t > 0.5),
    "small step": lambda t: 2 * (t > 0.3),
    "trend": lambda t: 6 * t,
    "pulse": lambda t: 5 * (abs(t - 0.5) < 0.35),
}


@pytest.mark.parametrize("phi", [0, 0.9])
@pytest.mark.parametrize("change", MEAN_CHANGES)
def test_drift_that_begins_within_the_batch_is_detected(change, phi):
    shifts = MEAN_CHANGES[change](np.linspace(0, 1, 500))[:, None] / np.sqrt(1 - phi**2)
    generate_rows = partial(generate_autoregressive, phi=phi)
    assert count_rejections(make_trial(generate_rows, 2000, 500, shifts.__add__), 10) >= 8


def test_shuffled_reference_keeps_the_level_on_an_ordered_batch():
    def run_trial(rng):
        reference, batch = (generate_autoregressive(rng, count, 3) for count in (600, 200))
        detector = mk.DriftDetector(rng.permutation(reference), n_resamples=RESAMPLE_COUNT, rng=rng)
        return detector.test(batch)

    assert count_rejections(run_trial, 100) <= 10


def test_values_that_are_held_for_many_rows_are_not_stuck():
    def generate_held_values(rng, row_count):
        return np.repeat(rng.normal(size=(row_count, 2)), rng.geometric(0.05, row_count), 0)[
            :row_count
        ]

    assert count_rejections(make_trial(generate_held_values, 1000, 300), 100) <= 10


def test_point_mass_is_detected_among_duplicates():
    rng = np.random.default_rng(0)
    reference, batch = (generate_duplicates(rng, 400, 5, 0.25) for _ in range(2))
    detector = mk.DriftDetector(reference, rng=0)
    result = detector.test(batch)
    assert not result.reject and "200 rows repeat" in result.notes[0]
    batch[rng.permutation(400)[:60]] = rng.normal(size=5)
    assert detector.test(batch).reject


@pytest.mark.parametrize("loader_name", ["load_iris", "load_wine"])
def test_level_on_random_splits_of_real_tables(loader_name):
    data = getattr(pytest.importorskip("sklearn.datasets"), loader_name)().data

    def run_trial(rng):
        reference, batch = np.split(rng.permutation(data), [100])
        return mk.DriftDetector(reference, n_resamples=RESAMPLE_COUNT, rng=rng).test(batch)

    assert_level(count_rejections(run_trial, 400), 400)


@pytest.fixture(scope="module")
def time_series():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=4000)
    return pd.DataFrame({"noise": noise, "level": generate_autoregressive(rng, 4000)[:, 0]})


@pytest.mark.parametrize(
    ("block_size", "message"),
    [(None, 'pass block_size="auto"'), (1, 'pass block_size="auto"'), (2, "=2 is too short")],
)
def test_alarm_warns_of_autocorrelation_that_block_size_ignores(time_series, block_size, message):
    detector = mk.DriftDetector(time_series[:3000], block_size=block_size, rng=0)
    with pytest.warns(AutocorrelationWarning, match=f"in 'level'.*{message}") as records:
        result = detector.test(time_series[3000:] + 2)
    (note,) = result.notes
    assert note in repr(result) and records[0].filename == __file__
    assert "<block_size>" in note.format_options(lambda option: f"<{option.name}>")


def test_result_reports_block_size_and_level(time_series):
    for columns, block_size, expected in [
        (["noise"], "auto", (None, "exact", 0)),
        (["noise"], 10, (10, "approximate", 0)),
        (["noise", "level"], "auto", (None, "approximate", 1)),
    ]:
        table = time_series[columns]
        result = mk.DriftDetector(table[:3000], block_size=block_size, rng=0).test(table[3000:])
        assert (result.block_size, result.level, len(result.notes)) == expected


def test_alarm_on_a_row_number_has_a_note(time_series):
    table = time_series[["noise"]].assign(row=time_series.index)
    result = mk.DriftDetector(table[:3000], rng=0).test(table[3000:])
    assert result.drifted_columns[0] == "row" and "'row' only increase" in result.notes[-1]


@pytest.mark.parametrize("block_size", [0, 2.5, "long", True, 101])
def test_invalid_block_size_raises(time_series, block_size):
    with pytest.raises(OptionError, match="block_size") as caught:
        mk.DriftDetector(time_series[:500], block_size=block_size).test(time_series[500:600])
    assert (caught.value.option, caught.value.value) == ("block_size", block_size)


def estimate_times(columns, categorical_column_count=0):
    rows = RowSet((columns,), np.abs(columns).max(), categorical_column_count)
    return estimate_correlation_times(rows)


def test_correlation_times_match_theory():
    rng, row_count = np.random.default_rng(0), 20_000
    persistent, noise = generate_autoregressive(rng, row_count)[:, 0], rng.normal(size=row_count)
    moderate = generate_autoregressive(rng, row_count, phi=0.5)[:, 0]
    with_outlier = np.where(np.arange(row_count) == 9, 1e9, persistent)
    clustered_variance = np.exp(persistent / 3) * noise
    columns = [persistent, moderate, with_outlier, np.ones(row_count), noise, clustered_variance]
    times = estimate_times(np.column_stack(columns))
    assert times[:5] == pytest.approx([19, 3, 19, 1, 1], rel=0.2)  # (1 + phi) / (1 - phi)
    assert times[5] > 4  # its values are uncorrelated, but its variance is autocorrelated


def test_every_one_of_many_columns_is_examined():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(500, 600))
    columns[:, 401] = generate_autoregressive(rng, 500)[:, 0]
    assert np.flatnonzero(estimate_times(columns) > 1).tolist() == [401]


def test_category_runs_are_autocorrelated_and_one_adjacent_pair_is_not():
    runs_of_five, one_pair = np.arange(1000) // 5, np.isin(np.arange(1000), [70, 71])
    codes = np.column_stack([runs_of_five, one_pair]).astype(float)
    assert estimate_times(codes, categorical_column_count=2) == pytest.approx([5, 1], rel=0.4)


@pytest.mark.parametrize("row_count", [200, 2000])
def test_independent_rows_have_short_correlation_times(row_count):
    rng, shape = np.random.default_rng(0), (row_count, 20)
    columns = [rng.normal(size=shape), rng.lognormal(0, 2, shape), rng.random(shape) < 0.02]
    assert estimate_times(np.hstack(columns)).max() < 2


def test_correlated_columns_are_not_mistaken_for_correlated_rows():
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(8, 96))
    samples = rng.normal(size=(40, 300, 8)) @ loadings + 0.3 * rng.normal(size=(40, 300, 96))
    times = [estimate_correlation_times(RowSet((rows,), 99.0)) for rows in samples]
    assert sum(column_times.min() > 1 for column_times in times) <= 1
