"""The inputs of `period` and `columns`, and `DriftHistory`: lookup, conversion and saving."""

import copy
import datetime
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mmdkit as mk
from mmdkit._drift.archive import read_archive, write_archive
from mmdkit._drift.selection import ColumnSource
from mmdkit.exceptions import (
    ColumnMismatchError,
    DataError,
    FileFormatError,
    InconclusiveWarning,
    MissingValueError,
    OptionError,
    SampleSizeError,
)

DATES = pd.date_range("2024-03-20", periods=24)
COMPARED = ["x", "plan"]


def build_table(labels=DATES):
    """The rows are shuffled, and `x` changes its unit in the last period."""
    rng = np.random.default_rng(0)
    index = rng.permutation(np.arange(24).repeat(30))
    return pd.DataFrame(
        {
            "date": pd.Series(labels).iloc[index].reset_index(drop=True),
            "x": rng.normal(size=720) * np.where(index == 23, 100, 1),
            "plan": rng.choice(["free", "pro", None], 720),
            "region": rng.choice(["north", "south"], 720),
            "email": [f"user{k}@example.com" for k in range(720)],
        }
    ), index < 20


@pytest.fixture(scope="module")
def table():
    return build_table()[0]


@pytest.fixture(scope="module")
def detector():
    table, is_reference = build_table()
    return mk.DriftDetector(table[is_reference], period="date", columns=COMPARED, rng=0)


@pytest.fixture(scope="module")
def history(detector, table):
    later = table[table.date >= DATES[19]]
    later = pd.concat([later, later[:2].assign(date=pd.Timestamp("2024-05-01"))])
    with pytest.warns(InconclusiveWarning, match="'2024-05-01'.*needs 4 rows") as records:
        history = detector.test_periods(later)
    assert [record.filename for record in records] == [__file__]
    return history


NAMES = [f"{chr(122 - k)}q" for k in range(24)]
LABELS = {
    "datetime": (DATES, "2024-04-12"),
    "date": (DATES.date, "2024-04-12"),
    "time zone": (DATES.tz_localize("Europe/Berlin"), "2024-04-12"),
    "hour": (pd.date_range("2024-01-01", periods=24, freq="h"), "2024-01-01T23:00"),
    "nanosecond": (DATES[0] + pd.to_timedelta(np.arange(24)), "2024-03-20T00:00:00.000000023"),
    "text": (DATES.strftime("%Y-%m-%d"), "2024-04-12"),
    "numbered text": ([f"week {k}" for k in range(24)], "week 23"),
    "integer": (np.arange(24) + 2**60, str(2**60 + 23)),
    "float": (np.arange(24) / 2, "11.5"),
    "duration": (pd.to_timedelta(np.arange(24), "h"), "23:00:00"),
    "ordered categorical": (pd.Categorical(NAMES, [*NAMES, "unused"], ordered=True), "cq"),
    "categorical dates": (pd.Categorical(DATES), "2024-04-12"),
    "month": (pd.period_range("2020-01", periods=24, freq="M"), "2021-12"),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_each_type_give_the_same_ordered_history(kind, history, tmp_path):
    labels, last_label = LABELS[kind]
    table, is_reference = build_table(labels)
    detector = mk.DriftDetector(table[is_reference], period="date", columns=COMPARED, rng=0)
    detector.test_periods(table[~is_reference]).save(tmp_path / "history")
    actual = mk.DriftHistory.load(tmp_path / "history")
    assert actual.format_periods()[-1] == last_label
    assert actual.score.tolist() == history.score[1:5].tolist()
    assert actual[labels[23]] is actual[last_label] is actual[actual.periods[3]]
    assert actual[labels[23]] is actual.results[3]


@pytest.mark.parametrize("time_zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, lambda t: pl.from_pandas(t).lazy()])
def test_polars_and_arrow_give_the_same_history(convert, time_zone, history):
    table, is_reference = build_table(DATES.tz_localize(time_zone))
    reference = convert(table[is_reference].reset_index(drop=True))
    detector = mk.DriftDetector(reference, period="date", columns=COMPARED, rng=0)
    actual = detector.test_periods(convert(table[~is_reference].reset_index(drop=True)))
    assert actual.format_periods() == history.format_periods()[1:5]
    assert actual.score.tolist() == history.score[1:5].tolist()


def test_repeated_local_hour_is_two_periods(detector, table):
    hours = pd.date_range("2024-10-27 00:00", periods=2, freq="h", tz="UTC")
    local_hours = hours.tz_convert("Europe/Berlin").repeat(20)
    history = detector.test_periods(table[:40].assign(date=local_hours))
    assert [history[hour] for hour in hours] == [*history] and len(history) == 2
    labels = ["2024-10-27T02:00+02:00", "2024-10-27T02:00+01:00"]
    assert history.format_periods() == history.to_frame().index.tolist() == labels
    assert [history[label] for label in labels] == [*history]
    with pytest.raises(KeyError, match=r"matches several periods.*02:00\+01:00"):
        history[history.periods[1]]


@pytest.mark.parametrize(
    ("labels", "is_order_known"),
    [
        (["12/31/2012", "01/01/2013", "02/01/2013"], True),
        (["30/01/2013", "01/02/2013", "2/2/2013"], True),
        (["Dec 31 2012", "Jan 01 2013", "Feb 01 2013"], True),
        (["Jan 31", "Feb 01", "Feb 02"], True),
        (["Dec 2012", "Jan 2013", "Feb 2013"], True),
        (["Q4 2012", "Q1 2013", "Q2 2013"], True),
        (["2012-W52", "2013-W1", "2013-W10"], True),
        (["11:30 AM", "1:00 PM", "2:00 PM"], True),
        (["01/02/2013", "02/01/2013", "03/01/2013"], False),
        (["Dec 31", "Jan 01", "Jan 02"], False),
        (["31/12", "01/01", "02/01"], False),
    ],
)
def test_text_labels_are_in_time_order_or_else_in_row_order(labels, is_order_known):
    for ordered in (labels, labels[::-1]):
        source = ColumnSource(pd.DataFrame({"date": ordered}), "table")
        actual = source.read_periods("date").labels.format_values()
        assert actual == (labels if is_order_known else ordered)


@pytest.mark.parametrize(
    ("frequency", "label", "is_period"),
    [
        ("D", "2024-04", False),
        ("D", "2024-W14", False),
        ("h", "2024-04-01", False),
        ("MS", "2024-04", True),
        ("W-MON", "2024-W14", True),
    ],
)
def test_label_of_a_longer_unit_is_not_a_period(detector, table, frequency, label, is_period):
    dates = pd.date_range("2024-04-01", periods=2, freq=frequency)
    for values in (dates, dates.astype(str)):
        assert (
            label in detector.test_periods(table[:20].assign(date=values.repeat(10)))
        ) == is_period


def test_history_is_reversible_and_true_only_with_an_alarm(detector, table, history):
    assert [*reversed(history)] == [*history][::-1]
    assert history and not detector.test_periods(table[table.date == DATES[21]])


@pytest.mark.parametrize("day_count", [1, 5])
def test_only_small_periods_are_inconclusive(detector, table, day_count):
    with pytest.warns(InconclusiveWarning):
        history = detector.test_periods(
            table[table.date < DATES[day_count]].groupby("date").head(3)
        )
    assert history.inconclusive.tolist() == [True] * day_count


@pytest.mark.parametrize("copy_result", [copy.copy, copy.deepcopy])
def test_copied_result_keeps_its_rows(history, copy_result):
    expected = history["2024-04-12"]
    actual = copy_result(expected)
    assert (actual.row_scores is expected.row_scores) == (copy_result is copy.copy)
    assert (
        actual.rank_segments(by="region").to_dict() == expected.rank_segments(by="region").to_dict()
    )


def test_history_has_the_result_of_each_period(detector, table, history):
    assert history.sizes.tolist() == [30] * 5 + [2] and history.columns == COMPARED
    assert history.in_reference.tolist() == [True] + [False] * 5
    assert history.inconclusive.tolist() == [False] * 5 + [True]
    assert (history.reject == (history.score >= history.score_threshold)).all()
    assert history.column_drifted[:, 4].tolist() == [True, False]
    rows = table[table.date == "2024-04-12"]
    for batch in (rows, rows[["plan", "x"]]):
        assert detector.test(batch).to_dict() == history["2024-04-12"].to_dict()
    frame = history.to_frame()
    assert frame.loc["2024-04-12", "drifted_columns"] == ["x"] and frame.index.name == "date"
    content = json.loads(json.dumps(history.to_dict(), allow_nan=False))
    assert content["periods"][4]["columns"] == history["2024-04-12"].columns
    assert content["periods"][5]["score"] is None


def test_history_accepts_each_spelling_of_a_date(history):
    date = datetime.date(2024, 4, 12)
    for label in (date, "20240412", np.datetime64(date, "ns"), pd.Period(date, "D")):
        assert label in history and history[label] is history.results[4]
    for label in ("2024-04-13", "April", 4, None):
        with pytest.raises(KeyError, match="from 2024-04-08 to 2024-05-01"):
            history[label]


def test_detector_without_period_tests_each_period_by_permutation(table, tmp_path):
    detector = mk.DriftDetector(table[table.date < DATES[20]][COMPARED], n_resamples=99, rng=0)
    later = table[table.date >= DATES[22]][["date", *COMPARED]]
    detector.test_periods(later, period="date").save(tmp_path / "history")
    history = mk.DriftHistory.load(tmp_path / "history")
    expected = detector.test(later[later.date == DATES[23]][COMPARED])
    assert expected.reject and history[DATES[23]].to_dict() == expected.to_dict()
    assert (history.reject == (history.score >= history.score_threshold)).all()
    with pytest.raises(OptionError, match="has no period"):
        detector.test_periods(later)
    with pytest.raises(OptionError, match="a column that the detector compares"):
        detector.test_periods(later, period="plan")


def test_columns_ignores_other_columns_of_any_type(table):
    reference, batch = table[:500].assign(record=[{"a": 1}] * 500), table[500:]
    detector = mk.DriftDetector(reference, columns=COMPARED, rng=0)
    expected = mk.DriftDetector(reference[COMPARED], rng=0).test(batch[COMPARED])
    assert detector.test(batch.assign(region=1.5, other=1j)).to_dict() == expected.to_dict()
    assert (detector.columns, detector.period) == (COMPARED, None)
    with pytest.raises(ColumnMismatchError, match="batch lacks 'plan'"):
        detector.test(batch[["x"]])


def test_columns_of_an_array_keep_their_indices():
    rows = np.random.default_rng(0).normal(size=(300, 4))
    rows[:, 0] = np.nan
    detector = mk.DriftDetector(rows[:200], columns=[3, 1], rng=0)
    rows[200:, 3] += 2
    assert detector.test(rows[200:]).drifted_columns == [3]
    assert detector.test(rows[200:, [3, 1]]).drifted_columns == [3]
    with pytest.raises(MissingValueError):
        mk.DriftDetector(rows, columns=[0, 1])


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        ({}, {"period": "day"}, OptionError, "'day', which is not a column.*'date', 'x'"),
        ({}, {"period": DATES}, OptionError, "name of a column"),
        ({}, {"columns": ["x", "y"]}, OptionError, "columns names 'y'"),
        ({}, {"columns": "date"}, OptionError, "no column of the reference is left"),
        ({"date": lambda t: t.date.mask(t.index == 7)}, {}, MissingValueError, "at row 7"),
        ({"date": pd.date_range("2024", periods=720, freq="s")}, {}, SampleSizeError, "floor"),
        ({"date": [[1.0, 2.0]] * 720}, {}, DataError, "column of vectors"),
    ],
)
def test_invalid_period_or_columns_is_an_error(table, change, options, error, message):
    with pytest.raises(error, match=message):
        mk.DriftDetector(table.assign(**change), **{"period": "date"} | options)


def test_invalid_table_is_an_error(detector, table):
    with pytest.raises(SampleSizeError, match="720 distinct values"):
        detector.test_periods(table.assign(date=range(720)))
    with pytest.raises(OptionError, match="not a column of table"):
        detector.test_periods(table[COMPARED])
    with pytest.raises(SampleSizeError):
        detector.test_periods(table[:0])


def copy_through_file(value, path):
    value.save(path)
    return type(value).load(path)


def copy_through_pickle(value, path):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("restore", [copy_through_file, copy_through_pickle])
def test_restored_detector_and_history_give_the_same_bits(
    restore, detector, table, history, tmp_path
):
    restored = restore(detector, tmp_path / "detector")
    assert (restored.period, restored.columns) == ("date", COMPARED)
    assert restored.test_periods(table).to_dict() == detector.test_periods(table).to_dict()
    restored = restore(history, tmp_path / "history")
    assert restored.to_dict() == history.to_dict() and repr(restored) == repr(history)
    for actual, expected in zip(restored, history, strict=True):
        assert repr(actual) == repr(expected)
        assert actual.row_scores.tolist() == expected.row_scores.tolist()
    rankings = (h["2024-04-12"].rank_segments(by="region").to_dict() for h in (restored, history))
    assert next(rankings) == next(rankings)


def test_loaded_history_writes_the_same_report(history, tmp_path):
    history.save_report(tmp_path / "expected.html")
    copy_through_file(history, tmp_path / "history").save_report(tmp_path / "actual.html")
    assert (tmp_path / "actual.html").read_text() == (tmp_path / "expected.html").read_text()


def test_saved_files_omit_identifiers_that_are_not_compared(detector, history, tmp_path):
    for value in (detector, history):
        value.save(tmp_path / "file")
        content = (tmp_path / "file").read_bytes()
        assert b"north" in content and b"example.com" not in content
    with pytest.raises(FileFormatError, match=r"call DriftHistory\.load"):
        mk.DriftDetector.load(tmp_path / "file")


@pytest.mark.parametrize("key", ["segments", "category_cells", "fit", "scores", "digests"])
def test_inconsistent_period_null_is_a_damaged_file(detector, key, tmp_path):
    detector.save(tmp_path / "file")
    document, _ = read_archive(tmp_path / "file")
    section = document["state"]["period_null"]
    section[key] = section[key] + 99 if key in ("segments", "category_cells") else section[key][1:]
    write_archive(tmp_path / "file", document)
    with pytest.raises(FileFormatError, match=key):
        mk.DriftDetector.load(tmp_path / "file")
