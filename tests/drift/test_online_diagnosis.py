"""The estimated start and the columns of an online alarm."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
from mmdkit._drift import online


def generate_frame(row_count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "version": 3.0,
            "amount": rng.lognormal(8, 0.5, row_count),
            "rate": rng.normal(0.02, 0.001, row_count),
            "score": np.where(rng.random(row_count) < 0.05, np.nan, rng.normal(size=row_count)),
            "plan": rng.choice(["free", "pro"], row_count),
        }
    )


def generate_stream(row_count, start):
    rows = np.random.default_rng(1).normal(size=(row_count, 3))
    rows[start:, 1] += 5
    return rows


def build_detector(reference, ert=3000, **options):
    return mk.OnlineDriftDetector(
        reference, window=20, ert=ert, n_simulations=100, rng=0, **options
    )


@pytest.fixture(scope="module")
def fitted_detectors():
    array = np.random.default_rng(0).normal(size=(600, 3))
    return build_detector(array), build_detector(generate_frame(600, 0))


@pytest.fixture
def detector(fitted_detectors):
    return copy.copy(fitted_detectors[0])


def summarize_result(result):
    return result.start, result.start_is_censored, result.drifted_columns, result.column_scores


def test_an_alarm_has_its_start_and_column(detector):
    rows = generate_stream(300, 250)
    assert summarize_result(detector.update(rows[:240])) == (None, False, [], {})
    result = detector.update(rows[240:])
    assert summarize_result(result)[:3] == (250, False, [1])
    assert next(iter(result.column_scores)) == 1
    assert f"start at row 250, alarm at row {240 + result.first_alarm}" in repr(result)
    assert "drifted columns: 1" in repr(result)


def test_an_indefinite_kernel_has_a_start():
    reference = np.random.default_rng(0).normal(size=(100, 3))
    detector = build_detector(reference, 200, kernel=lambda a, b: np.tanh(a @ b.T))
    assert detector.update(generate_stream(30, 10)).start == pytest.approx(10, abs=2)


def test_the_start_counts_from_the_last_reset(detector):
    rows = generate_stream(150, 100)
    detector.update(rows[:70])
    detector.reset()
    assert detector.update(rows[70:]).start == 30
    detector.reset()
    assert summarize_result(detector.update(rows[100:]))[:2] == (0, False)


def test_a_start_before_the_retained_rows_is_censored(detector):
    rows = generate_stream(402, 50)
    detector.update(rows[:200])
    assert summarize_result(detector.update(rows[200:400]))[:2] == (50, False)
    result = detector.update(rows[400:])
    assert summarize_result(result)[:3] == (201, True, [1])
    assert "201 or earlier" in repr(result)


def test_updates_of_any_size_and_saved_detectors_agree(detector, tmp_path):
    rows = generate_stream(300, 250)
    expected = summarize_result(copy.copy(detector).update(rows))
    detector.update(rows[:252])
    detector.save(tmp_path / "detector.mmdkit")
    for size in (1, 5):
        loaded = mk.OnlineDriftDetector.load(tmp_path / "detector.mmdkit")
        results = [loaded.update(rows[start : start + size]) for start in range(252, 300, size)]
        assert summarize_result(next(filter(None, results))) == expected


def test_the_diagnosis_is_computed_once_on_demand_from_a_copy(detector, monkeypatch):
    calls, diagnose_alarm = [], online.diagnose_alarm
    monkeypatch.setattr(
        online, "diagnose_alarm", lambda *args: calls.append(args) or diagnose_alarm(*args)
    )
    rows = generate_stream(100, 50)
    result = detector.update(rows)
    rows[:] = 0
    detector.reset()
    assert not calls
    assert result.start == pickle.loads(pickle.dumps(result)).start == 50
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("column", "value"),
    [("rate", 0.03), ("plan", "trial"), ("score", np.nan), ("rate", np.nan), ("version", np.nan)],
)
def test_columns_of_a_frame_are_named(fitted_detectors, column, value):
    rows = generate_frame(100, 1)
    rows.loc[60:, column] = value
    result = copy.copy(fitted_detectors[1]).update(rows)
    assert result.start == pytest.approx(60, abs=2)
    assert result.drifted_columns == [column]
