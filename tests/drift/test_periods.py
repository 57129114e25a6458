"""The null of a detector with `period`: its level, its power, and what it names."""

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
from mmdkit._drift.period_null import _compute_pvalues
from mmdkit.exceptions import DataError, OptionError, SampleSizeError


def generate_days(day_count, sizes=(80,), deviation=0.3, seed=0):
    """Each day has a random effect on `delay`, which all its rows share."""
    rng = np.random.default_rng(seed)
    day = np.arange(day_count).repeat(np.resize(sizes, day_count))
    return pd.DataFrame(
        {
            "day": day,
            "delay": rng.normal(deviation * rng.normal(size=day_count)[day]),
            "distance": rng.lognormal(6, 0.5, len(day)),
            "carrier": rng.choice(["AA", "B6", "UA"], len(day)),
        }
    )


def fit_detector(reference, **options):
    return mk.DriftDetector(reference, period="day", subsample_size=1000, rng=0, **options)


@pytest.fixture(scope="module")
def days():
    return generate_days(40, sizes=(300,))


@pytest.fixture(scope="module")
def detector(days):
    return fit_detector(days[days.day < 30])


def test_variation_between_periods_alarms_only_without_period(days, detector):
    reference, later = days[days.day < 30].drop(columns="day"), days[days.day >= 30]
    row_detector = mk.DriftDetector(reference.sample(frac=0.2, random_state=0), rng=0)
    assert row_detector.test_periods(later, period="day").reject.sum() >= 5
    assert detector.test_periods(later).reject.sum() <= 1


@pytest.mark.parametrize("deviation", [0, 0.3])
def test_false_alarm_rate_is_near_alpha_for_small_and_large_periods(deviation):
    alarms = []
    for seed in range(8):
        table = generate_days(100, sizes=(10, 120), deviation=deviation, seed=seed)
        detector = fit_detector(table[table.day < 60], alpha=0.2)
        alarms.append(detector.test_periods(table[table.day >= 60]).reject)
    for rate in np.reshape(alarms, (-1, 2)).mean(axis=0):
        assert 0.1 < rate < 0.3


def test_small_period_of_duplicated_rows_does_not_alarm_more_often():
    reference = generate_days(30, sizes=(25,), deviation=0)
    later = generate_days(40, sizes=(2,), deviation=0, seed=1)
    reference, later = (table.loc[table.index.repeat(4)] for table in (reference, later))
    assert fit_detector(reference).test_periods(later).reject.sum() <= 4


def test_rare_events_in_repeated_rows_count_once():
    alarms = []
    for seed in range(5):
        table = generate_days(50, sizes=[*[3, 15, 75] * 10, *[3] * 20], deviation=0, seed=seed)
        table = table.loc[table.index.repeat(4)]
        detector = fit_detector(table[table.day < 30])
        assert 2 < detector._period_null.model.design_effect < 5
        alarms.append(detector.test_periods(table[table.day >= 30]).reject)
    assert np.mean(alarms) <= 0.07


def test_columns_that_are_constant_or_unique_in_each_period_do_not_alarm():
    table = generate_days(70, sizes=(40,))
    table["temperature"] = np.random.default_rng(1).normal(size=70)[table.day]
    table["run"], table["identifier"] = table.day.astype(str), table.index.astype(str)
    detector, later = fit_detector(table[table.day < 30]), table[table.day >= 30]
    assert detector.test_periods(later).reject.sum() <= 4
    shifted = later[later.day < 34].assign(distance=lambda table: table.distance * 1.6)
    assert detector.test_periods(shifted).column_drifted[1].all()


CHANGES = {
    "unit": ("distance", lambda table: table.distance * 1.609),
    "new category": ("carrier", lambda table: table.carrier.mask(table.index % 20 == 0, "ZZ")),
    "segment": ("delay", lambda table: table.delay + 2 * (table.carrier == "UA")),
    "missing": ("distance", lambda table: table.distance.mask(table.index % 10 == 0)),
    "stuck": ("distance", lambda table: table.distance.mask(table.index % 5 == 0, 400.0)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_planted_change_is_named_despite_unusual_reference_periods(days, change):
    reference = days[days.day < 30]
    is_unusual = reference.day.isin([3, 17, 18])
    reference = reference.assign(delay=reference.delay + 2 * is_unusual)
    column, transform = CHANGES[change]
    batch = days[days.day == 35]
    result = fit_detector(reference).test(batch.assign(**{column: transform}))
    assert result.drifted_columns == [column] and result.pvalue == 1 / 31
    assert (result.method, result.level) == ("periods", "approximate")
    if change == "segment":
        assert "Where 'carrier' is 'UA', 'delay' is unusually high" in result.notes[0]


def test_change_of_dependence_alarms_through_mmd_at_its_threshold():
    rng = np.random.default_rng(0)
    table = np.c_[np.arange(3100) // 100, rng.normal(rng.normal(size=(3100, 1)), 0.2, (3100, 2))]
    detector, batch = mk.DriftDetector(table[:3000], period=0, rng=0), table[3000:].copy()
    assert detector.test(batch).statistic < detector.test(batch).threshold
    batch[:, 1] = rng.permutation(batch[:, 1])
    result = detector.test(batch)
    assert result.reject and not result.drifted_columns and 0 < result.threshold < result.statistic
    model = detector._period_null.model
    encoded = detector._reference.encoder.encode(batch[:, 1:], "batch")
    values = detector._period_null.features.compute_values(
        encoded.rows.arrays[0], encoded.missing_mask, result.threshold, is_reference_period=False
    )
    score = model.compute_scores(values, model.compute_evidence(values))[-1]
    assert score == pytest.approx(detector._period_null.find_threshold(0.05))


def test_small_shift_of_every_component_names_the_vector():
    vectors = np.random.default_rng(0).normal(size=(2100, 64)).astype(np.float32)
    vectors[2000:] += 0.15
    table = pd.DataFrame({"day": np.arange(2100) // 100, "embedding": list(vectors)})
    detector = fit_detector(table[:2000])
    assert not detector.neighbors and detector.test(table[2000:]).drifted_columns == ["embedding"]


def test_reference_period_is_compared_with_the_other_periods():
    rng = np.random.default_rng(0)
    day = rng.permutation(np.arange(20).repeat(np.arange(10, 30)))
    rows, kernel = rng.normal(size=(len(day), 2)), mk.Gaussian(1.0)
    table = np.c_[day, rows]
    detector = mk.DriftDetector(table, period=0, kernel=kernel, scale=False)
    history = detector.test_periods(table[::-1])
    expected = [mk.mmd2(rows[day == k], rows[day != k], kernel=kernel) for k in range(20)]
    assert history.in_reference.all() and history.statistic == pytest.approx(expected, abs=1e-12)
    assert "period '7' of the reference" in history[7].notes[-1]
    assert not detector.test_periods(table + np.array([0, 0.1, 0])).in_reference.any()


def test_pvalue_is_the_interpolated_rank_among_the_reference_scores():
    null_scores = np.expm1([[1.0], [2.0], [3.0], [4.0]]).repeat(5, axis=1)
    pvalues = _compute_pvalues(null_scores, np.expm1([9.0, 4.0, 3.5, 2.0, 0.1]))
    assert pvalues == pytest.approx([1 / 5, 1 / 5, 1.5 / 5, 3 / 5, 1])


def test_one_broken_reference_period_is_noted_and_does_not_hide_other_changes(days):
    reference = days[days.day < 31]
    reference = reference.assign(distance=reference.distance * np.where(reference.day == 3, 100, 1))
    batch = days[days.day == 35]
    result = fit_detector(reference).test(batch.assign(carrier="ZZ"))
    assert result.drifted_columns == ["carrier"]
    assert "most unusual periods: '3'" in result.notes[-1]


def test_constant_columns_alarm_only_when_they_change():
    table = pd.DataFrame({"day": np.arange(20).repeat(range(5, 25)), "a": 0.1, "b": "x"})
    detector = fit_detector(table)
    batch = pd.DataFrame({"a": [0.1] * 100, "b": "x"})
    assert detector.test(batch).pvalue == 1
    assert detector.test(batch.assign(a=0.2)).drifted_columns == ["a"]


def test_large_period_has_a_score_for_every_row(days, detector):
    batch = generate_days(1, sizes=(6000,), deviation=0, seed=1)
    batch.loc[5000:, "delay"] += 8
    result = detector.test(batch)
    assert result.reject and result.sizes[1] == len(result.row_scores) == 6000
    assert (result.top_rows(800) >= 5000).all()


def test_min_effect_ignores_a_small_significant_change(days, detector):
    batch = days[days.day == 35].assign(distance=lambda table: table.distance * 1.3)
    result = fit_detector(days[days.day < 30], min_effect=0.2).test(batch)
    assert detector.test(batch).reject and result.pvalue <= 0.05 and not result.reject


def test_too_few_periods_is_an_error_that_counts_them():
    table = generate_days(20, sizes=[*[10] * 18, 3, 2])
    with pytest.raises(SampleSizeError, match=r"18 periods.*alpha=0.05 needs 19.*alpha to 0.053"):
        fit_detector(table)
    assert "18 periods of 'day'" in repr(fit_detector(table, alpha=0.053))


@pytest.mark.parametrize("options", [{"block_size": 5}, {"neighbors": True}])
def test_options_of_the_permutation_test_are_rejected(days, options):
    with pytest.raises(OptionError, match="configures a permutation test") as error:
        fit_detector(days, **options)
    assert error.value.option in options


def test_batch_of_several_periods_is_an_error(days, detector):
    with pytest.raises(DataError, match=r"10 values.*call test_periods"):
        detector.test(days[days.day >= 30])


def generate_weather(day_count, seed=0):
    """Every column varies more between days than within them. `pressure` has normal gaps."""
    rng = np.random.default_rng(seed)
    day = np.arange(day_count).repeat(48)
    values = rng.normal(size=(len(day), 3)) + 3 * rng.normal(size=(day_count, 3))[day]
    is_missing = rng.random(len(day)) < rng.beta(0.5, 4, day_count)[day]
    return pd.DataFrame(
        {
            "day": day,
            "temp": values[:, 0],
            "pressure": np.where(is_missing, np.nan, values[:, 1]),
            "sky": np.digitize(values[:, 2], [-1, 1]).astype(str),
        }
    )


@pytest.fixture(scope="module")
def weather_detector():
    return fit_detector(generate_weather(60))


@pytest.mark.parametrize(
    ("column", "value", "step", "row_count"),
    [
        ("temp", -999, 10, 48),
        ("temp", np.nan, 10, 48),
        ("temp", np.nan, 1, 48),
        ("temp", 0, 1, 48),
        ("temp", 1e4, 1, 5),
        ("pressure", np.nan, 1, 48),
        ("sky", None, 10, 48),
        ("sky", "unknown", 10, 48),
    ],
)
def test_fault_is_named_in_a_column_whose_level_varies(
    weather_detector, column, value, step, row_count
):
    table = generate_weather(4, seed=1).groupby("day").head(row_count)
    table[column] = table[column].mask(table.index % step == 0, value)
    assert all(column in result.drifted_columns for result in weather_detector.test_periods(table))


def test_varying_levels_do_not_alarm(weather_detector):
    assert weather_detector.test_periods(generate_weather(60, seed=2)).reject.sum() <= 6


def test_running_timestamp_is_named_and_noted_in_any_row_order():
    table = generate_days(33, sizes=(30,))
    table["time"] = pd.date_range("2024", periods=len(table), freq="48min")
    table = table.sample(frac=1, random_state=0)
    for result in fit_detector(table[table.day < 30]).test_periods(table[table.day >= 30]):
        assert result.drifted_columns == ["time"] and "'time' only increase" in result.notes[-1]


def test_heavy_tailed_levels_are_not_outliers():
    rng = np.random.default_rng(0)
    day = np.arange(40).repeat(30)
    levels = rng.standard_cauchy((40, 10))[day] + rng.normal(0, 0.1, (len(day), 10))
    table = np.c_[day, rng.normal(1.5 * (day >= 36)), levels]
    history = mk.DriftDetector(table[day < 30], period=0, rng=0).test_periods(table[day >= 30])
    assert history.reject[:6].sum() <= 1 and history.column_drifted[0, 6:].all()
