"""The batch alarm as one test over the joint MMD² and the columns."""

import math

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.stats import rankdata

import mmdkit as mk
from mmdkit._drift import attribution
from mmdkit._drift.alarm import decide_alarm
from mmdkit._drift.column_features import _rank_values
from mmdkit._resampling.pvalues import NullSamples
from mmdkit.exceptions import InconclusiveWarning
from support import assert_level
from tabular import generate_mixed_table


def count_attributions(change, n, m, column_count, run_count=20, **options):
    """Count the alarms that name column 0 after `change(rng, reference, batch)`."""
    rng, count = np.random.default_rng(0), 0
    for _ in range(run_count):
        reference, batch = np.split(rng.normal(size=(n + m, column_count)), [n])
        change(rng, reference, batch)
        result = mk.DriftDetector(reference, rng=rng, **options).test(batch)
        count += result.reject and result.drifted_columns[:1] == [0]
    return count


def stick_at_mean(rng, reference, batch):
    batch[:, 0] = 0


def stick_in_last_third(rng, reference, batch):
    batch[-len(batch) // 3 :, 0] = 0


def shift_beside_sentinels(rng, reference, batch):
    batch[:, 0] += 2
    for rows in (reference, batch):
        rows[rng.random(len(rows)) < 0.03, 0] = -999


def add_outliers(rng, reference, batch):
    batch[: len(batch) // 100, 0] = 1e9


@pytest.mark.parametrize(
    ("change", "n", "m", "column_count"),
    [
        (stick_at_mean, 500, 500, 50),
        (stick_in_last_third, 500, 500, 50),
        (shift_beside_sentinels, 1000, 1000, 3),
        (add_outliers, 1000, 1000, 20),
        (add_outliers, 1000, 500, 10),
        (add_outliers, 3000, 200, 10),
    ],
)
def test_change_of_one_column_raises_an_alarm_that_names_it(change, n, m, column_count):
    assert count_attributions(change, n, m, column_count) >= 19


def test_fewest_resamples_still_let_a_column_raise_the_alarm():
    assert count_attributions(stick_at_mean, 200, 200, 50, n_resamples=19) >= 19


def test_exactly_alpha_of_the_assignments_would_raise_the_alarm():
    """The scores must treat every assignment alike, whichever is the observed one."""
    rng, count = np.random.default_rng(0), 200
    joint, columns = rng.chisquare(1, count), rng.chisquare(2, (6, count))
    outliers, alarm_count = 1.0 * rng.binomial(3, 0.2, (1, count)), 0
    for shift in range(count):
        values, *scores = (np.roll(array, shift, axis=-1) for array in (joint, columns, outliers))
        alarm = decide_alarm(
            NullSamples(values[0], values, 0.0),
            attribution.ColumnScores(scores[0], np.array([2]), scores[1]),
            0.1,
            np.zeros(6),
        )
        alarm_count += alarm.pvalue <= 0.1
    assert 18 <= alarm_count <= 20


def test_outliers_in_both_samples_keep_the_level():
    rng, run_count, alarm_count = np.random.default_rng(0), 400, 0
    for _ in range(run_count):
        rows = np.where(rng.random((200, 4)) < 0.015, 1e9, rng.normal(size=(200, 4)))
        detector = mk.DriftDetector(rows[:160], n_resamples=99, block_size=1, rng=rng)
        alarm_count += detector.test(rows[160:]).reject
    assert_level(alarm_count, run_count)


def test_shift_in_all_columns_loses_little_power_against_the_joint_test_alone():
    rng, run_count, alarm_count, joint_count = np.random.default_rng(0), 200, 0, 0
    for _ in range(run_count):
        x, y = rng.normal(size=(200, 10)), rng.normal(0.14, size=(100, 10))
        result = mk.DriftDetector(x, n_resamples=199, rng=rng).test(y)
        alarm_count += result.reject
        joint_count += np.sum(result.null_distribution >= result.statistic) < 10
    assert 0.4 * run_count < joint_count < 0.8 * run_count
    assert joint_count - alarm_count <= 0.1 * run_count


@pytest.mark.parametrize("min_effect", [None, 0.01])
def test_all_members_of_the_result_agree(min_effect):
    rng, outcomes = np.random.default_rng(0), set()
    detector = mk.DriftDetector(rng.normal(size=(300, 12)), min_effect=min_effect, rng=0)
    for _ in range(60):
        batch = rng.normal(rng.choice([0, 0, 0.1, 0.4]), size=(100, 12))
        batch[: rng.choice([0, 10, 40]), 0] = 0.25
        result = detector.test(rng.permutation(batch))
        assert result.reject == (result.statistic > result.threshold)
        assert result.reject == ("has drifted" in result.verdict)
        assert result.pvalue <= min(result.columns.values())
        assert [*result.columns.values()] == sorted(result.columns.values())
        significant = [name for name, pvalue in result.columns.items() if pvalue <= 0.05]
        if min_effect is None:
            assert result.reject == (result.pvalue <= 0.05)
            assert result.drifted_columns == significant
        assert {*result.drifted_columns} <= {*significant}
        assert result.reject or not result.drifted_columns
        assert result.threshold > -math.inf or result.drifted_columns
        outcomes.add((result.reject, result.threshold == -math.inf))
    assert outcomes == {(False, False), (True, False), (True, True)}


def test_plot_shows_the_column_score_if_a_column_raises_the_alarm():
    reference, batch = np.random.default_rng(0).normal(size=(2, 300, 50))
    batch[:40, 0] = 0
    result = mk.DriftDetector(reference, rng=0).test(np.random.default_rng(0).permutation(batch))
    assert result.threshold == -math.inf and "-inf" not in repr(result)
    assert result.to_dict()["drifted_columns"] == ["0"] and not result.inconclusive
    axes = result.plot(Figure().add_subplot())
    threshold, observed = (line.get_xdata()[0] for line in axes.lines)
    assert observed > threshold and axes.get_xlabel() == "largest column score"
    assert "has drifted" in axes.get_title()


@pytest.fixture(scope="module")
def wide_table():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(1300, 60))).add_prefix("noise")
    return pd.concat([generate_mixed_table(rng, 1300), noise], axis=1)


@pytest.mark.parametrize(
    ("name", "transform", "has_alarm"),
    [
        ("plan", lambda column: "unseen " + column.fillna(""), True),
        ("shop", lambda column: "unseen " + column, True),
        ("noise0", lambda column: 0.0, True),
        ("noise0", lambda column: np.nan, True),
        ("noise0", lambda column: column.mask(column.index % 2 == 0, 5), True),
        ("noise0", lambda column: column.mask(column.index % 10 == 0), False),
        ("noise0", lambda column: column + 0.7, False),
        ("plan", lambda column: column.mask(column.index % 10 == 0, "unseen"), False),
    ],
)
def test_min_effect_keeps_the_alarm_for_a_broken_column(wide_table, name, transform, has_alarm):
    batch = wide_table[1000:].assign(**{name: transform(wide_table[name][1000:])})
    result = mk.DriftDetector(wide_table[:1000], min_effect=0.1, rng=0).test(batch)
    assert result.columns[name] <= 0.05 and result.effect.low < 0.1
    assert (result.reject, result.drifted_columns) == (has_alarm, [name] * has_alarm)


def test_vector_column_is_reported_as_one():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(900, 80))
    frame = pd.DataFrame({"a": rng.normal(size=900), "embedding": list(vectors), "b": 1.0})
    detector = mk.DriftDetector(frame[:600], rng=0)
    assert not detector.test(frame[600:]).reject
    result = detector.test(frame[600:].assign(embedding=list(vectors[600:] + 0.08)))
    assert result.drifted_columns == ["embedding"] and result.columns.keys() == {*frame}


def test_columns_share_calls_of_the_core(monkeypatch):
    calls, sum_members = [], attribution.sum_members
    monkeypatch.setattr(
        attribution, "sum_members", lambda *arguments: calls.append(1) or sum_members(*arguments)
    )
    reference, batch = np.random.default_rng(0).normal(size=(2, 50, 1000))
    batch[:, 777] += 3
    assert mk.DriftDetector(reference, rng=0).test(batch).drifted_columns == [777]
    assert 0 < len(calls) < 50


def test_too_few_rows_are_inconclusive():
    detector = mk.DriftDetector([0.0, 1, 2, 3], rng=0)
    with pytest.warns(InconclusiveWarning, match="15 arrangements") as records:
        result = detector.test([10.0, 11, 12, 13])
    assert result.inconclusive and not result.reject and "inconclusive" in result.verdict
    assert records[0].filename == __file__


def test_ranks_tie_isolated_close_values_but_not_dense_ones():
    rng = np.random.default_rng(0)
    discrete, dense = rng.choice([1.0, 2, 2, 3], 200), rng.integers(0, 50, 200) * 1e-7
    with_missing = np.where(np.arange(200) % 4, rng.normal(size=200), np.nan)
    values = np.array([discrete + rng.uniform(0, 1e-7, 200), dense, with_missing])
    ranks, mode_mask = _rank_values(values, np.full(3, 1e-6))
    midranks = rankdata([discrete, dense, with_missing], axis=1, nan_policy="omit") - 0.5
    assert ranks == pytest.approx(np.nan_to_num(midranks / [[200], [200], [150]] - 0.5))
    assert (mode_mask[0] == (discrete == 2)).all() and not mode_mask[2].any()
