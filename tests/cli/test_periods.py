"""`--period`: histories, nightly runs against a saved detector, and the spellings of labels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk

ROWS_PER_DAY, REFERENCE_DAY_COUNT = 20, 26
PERIOD = "--period", "date"
FAULTY_DAY = "2024-02-02"


def generate_days(start, day_count, seed):
    rng = np.random.default_rng(seed)
    dates = pd.date_range(start, periods=day_count).repeat(ROWS_PER_DAY)
    offsets = rng.normal(size=day_count).repeat(ROWS_PER_DAY)
    columns = {
        "date": dates,
        "amount": (100 + 5 * offsets + 10 * rng.normal(size=len(dates))).round(2),
        "city": rng.choice(["Oslo", "Lima"], len(dates)),
    }
    return pd.DataFrame(columns)


@pytest.fixture
def days(command):
    """A reference in x.csv, and in y.csv four days, of which one has another unit."""
    reference = generate_days("2024-01-01", REFERENCE_DAY_COUNT, 0)
    batch = generate_days("2024-01-31", 4, 1)
    batch.loc[batch.date == FAULTY_DAY, "amount"] *= 100
    command.write_pair(reference, batch)
    return reference, batch


@pytest.fixture
def expected(command, days):
    """The results for y.csv, whose detector is also saved."""
    command.get_json("fit", "x.csv", *PERIOD, "--output", "detector")
    return get_results(command, "x.csv", "y.csv", *PERIOD)


def get_results(command, *arguments):
    status, stdout, stderr = command.run_seeded("test", *arguments, "--json")
    results = [json.loads(line) for line in stdout.splitlines()]
    assert (status, stderr) == (any(result["reject"] for result in results), "")
    return results


def select_verdicts(results, keys=("period", "reject", "pvalue", "drifted_columns")):
    return [{key: result[key] for key in keys} for result in results]


def assert_same_verdicts(results, expected):
    expected = select_verdicts(expected)
    assert select_verdicts(results) == [
        verdict | {"pvalue": pytest.approx(verdict["pvalue"], rel=1e-4)} for verdict in expected
    ]


def test_history_matches_library(command, days, expected):
    history = mk.DriftDetector(days[0], period="date", rng=0).test_periods(days[1])
    assert_same_verdicts(expected, history.to_dict()["periods"])
    assert [result["period"] for result in expected if result["reject"]] == [FAULTY_DAY]
    assert expected[2]["column_details"]["amount"]["out_of_range_rate"] == 1
    assert (expected[2]["left_out"], list(expected[2]["column_types"])) == ({}, ["amount", "city"])
    assert get_results(command, "detector", "y.csv") == expected


def test_text_and_report_list_only_alarms(command, days):
    arguments = "test", "x.csv", "y.csv", "--period", "DATE", "--report", "history.html"
    status, stdout, _ = command.run_seeded(*arguments)
    title, _, _, alarm, *others = stdout.splitlines()
    assert (status, title) == (1, "Drift history: 1 alarm in 4 periods (alpha = 0.05)")
    assert alarm.split()[0] == FAULTY_DAY and "amount: median" in alarm and len(others) == 2
    assert f"<strong>{FAULTY_DAY}</strong>" in Path("history.html").read_text()


@pytest.mark.parametrize("options", [(), PERIOD])
def test_nightly_file_needs_no_period_column(command, days, expected, options):
    day = days[1][days[1].date == FAULTY_DAY]
    day.to_csv("day.csv", index=False)
    day.drop(columns="date").to_csv("unlabeled.csv", index=False)
    for path, period in (("day.csv", FAULTY_DAY), ("unlabeled.csv", "unlabeled.csv")):
        result = command.get_json("test", "detector", path, *options)
        assert result == expected[2] | {"file": path, "period": period}
    stdout = command.run_seeded("test", "detector", "day.csv").stdout
    assert f"date: {FAULTY_DAY}, score" in stdout and "most drifted rows" in stdout


def test_files_join_and_an_error_spares_the_others(command, days, expected):
    batch = days[1]
    batch[:30].to_parquet("a.parquet")
    batch[30:].to_csv("b.csv", sep=";", decimal=",", index=False)
    batch.drop(columns="date").to_csv("c.csv", index=False)
    paths = "a.parquet", "c.csv", "absent.csv", "b.csv"
    status, stdout, stderr = command.run_seeded("test", "detector", *paths, "--json")
    absent, unlabeled, *results = map(json.loads, stdout.splitlines())
    assert (status, stderr.count("\n"), absent["file"]) == (2, 2, "absent.csv")
    assert "c.csv lacks the column 'date' of --period" in unlabeled["error"]
    assert_same_verdicts(results, expected)
    assert [x["file"] for x in results] == ["a.parquet", "a.parquet and 1 more", "b.csv", "b.csv"]


def test_few_rows_of_next_period_do_not_decide_status(command, days, expected):
    days[1][: ROWS_PER_DAY + 2].to_csv("y.csv", index=False)
    first, second = get_results(command, "detector", "y.csv")
    assert (first, second["inconclusive"], second["statistic"]) == (expected[0], True, None)


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%m/%d/%y", "%b %d, %Y", "%Y%m%d"])
def test_dates_as_text_sort_as_dates(command, days, expected, date_format):
    batch = days[1].assign(date=days[1].date.dt.strftime(date_format)).rename(columns=str.upper)
    lines = batch.to_csv(index=False, sep=";").splitlines()
    Path("y.csv").write_text("\n".join(["Orders", "", *lines[:9], ";;", *lines[9:]]))
    batch.to_parquet("y.parquet")
    for path in "y.csv", "y.parquet":
        assert_same_verdicts(get_results(command, "detector", path), expected)


@pytest.mark.parametrize("month_format", ["%Y-%m", "%m/%Y", "%b %Y"])
def test_months_sort_as_dates(command, days, expected, month_format):
    months = pd.date_range("2024-11-01", periods=4, freq="MS")
    days[1].assign(date=months.repeat(ROWS_PER_DAY).strftime(month_format)).to_csv("y.csv")
    periods = [result["period"] for result in get_results(command, "detector", "y.csv")]
    assert periods == list(months.strftime("%Y-%m-%d"))


def test_labels_with_time_zone_are_local(command, days, expected):
    batch = days[1].assign(date=days[1].date.dt.tz_localize("Europe/Oslo"))
    batch.to_csv("y.csv", index=False)
    batch.to_parquet("y.parquet")
    for path in "y.csv", "y.parquet":
        assert_same_verdicts(get_results(command, "detector", path), expected)


def test_ambiguous_label_follows_evidence_or_is_an_error(command, days, expected):
    reference, batch = days
    batch[batch.date == "2024-02-01"].to_csv("y.csv", index=False, date_format="%m/%d/%Y")
    assert "--dates day-first or --dates month-first" in command.get_error(
        "test", "detector", "y.csv"
    )
    reference.to_csv("x.csv", index=False, date_format="%m/%d/%Y")
    command.get_json("fit", "x.csv", *PERIOD, "--output", "detector")
    assert command.get_json("test", "detector", "y.csv") == expected[1]


def test_period_unit_rounds_timestamps(command, days, expected):
    def add_times(frame):
        return frame.assign(date=frame.date + pd.to_timedelta(frame.index % ROWS_PER_DAY, "h"))

    command.write_pair(*map(add_times, days))
    assert "--period-unit" in command.get_error("test", "x.csv", "y.csv", *PERIOD)
    command.get_json("fit", "x.csv", *PERIOD, "--period-unit", "day", "--output", "rounded")
    assert get_results(command, "rounded", "y.csv") == expected
    assert "cannot change" in command.get_error("test", "rounded", "y.csv", "--period-unit", "week")
    for unit, periods in (("week", ["2024-01-29"]), ("month", ["2024-01-01", "2024-02-01"])):
        results = get_results(command, "detector", "y.csv", "--period-unit", unit)
        assert [result["period"] for result in results] == periods


def test_columns_that_follow_periods_are_left_out(command, days, expected):
    def add_columns(frame):
        row = frame.index % ROWS_PER_DAY
        shipped = frame.date + pd.to_timedelta(row * 7 % 48, "h")
        return frame.assign(month=frame.date.dt.month, shipped=shipped, line=row)

    command.write_pair(*map(add_columns, days))
    results = get_results(command, "x.csv", "y.csv", *PERIOD)
    assert list(results[0]["left_out"]) == ["month", "shipped", "line"]
    assert_same_verdicts(results, expected)


def test_doubtful_column_and_repeated_key_name_their_period(command, days):
    reference, batch = days
    arguments = command.write_pair(reference.assign(batch_id=41), batch.assign(batch_id=42))
    assert "on period 2024-01-31 is drift" in command.get_error(*arguments, *PERIOD)
    keys = np.where(batch.date == "2024-02-01", 7, batch.index)
    command.write_pair(reference.assign(id=reference.index), batch.assign(id=keys))
    assert "period 2024-02-01 of y.csv repeats" in command.get_error(*arguments, *PERIOD)


def test_codes_that_shift_as_numbers_are_an_error(command, days):
    def add_codes(frame, offset):
        codes = np.random.default_rng(offset).integers(3000, size=len(frame)) + offset
        return frame.assign(size=[f"{code:05}" for code in codes])

    arguments = command.write_pair(add_codes(days[0], 0), add_codes(days[1], 9000))
    assert "--numeric size" in command.get_error(*arguments, *PERIOD)


def test_column_options_refit_saved_periods(command, days, expected):
    results = get_results(command, "x.csv", "y.csv", *PERIOD, "--columns", "date,amount")
    assert list(results[0]["columns"]) == ["amount"]
    assert_same_verdicts(get_results(command, "detector", "y.csv", "--ignore", "city"), results)


def test_saved_periods_must_suffice_for_new_alpha(command, expected):
    assert "--alpha 0.01 needs 99" in command.get_error(
        "test", "detector", "y.csv", "--alpha", 0.01
    )


@pytest.mark.parametrize("columns", [None, ["amount"]])
def test_detector_from_library(command, days, columns):
    detector = mk.DriftDetector(days[0], period="date", columns=columns, rng=0)
    detector.save("detector")
    history = detector.test_periods(days[1]).to_dict()["periods"]
    assert_same_verdicts(get_results(command, "detector", "y.csv"), history)


def test_detector_of_array_matches_columns_by_index(command, days):
    reference, batch = (np.c_[x.amount, x.index // ROWS_PER_DAY, x.city == "Oslo"] for x in days)
    detector = mk.DriftDetector(reference, period=1, columns=[2, 0], rng=0)
    detector.save("detector")
    np.save("y.npy", batch)
    history = detector.test_periods(batch).to_dict()["periods"]
    assert_same_verdicts(get_results(command, "detector", "y.npy"), history)


def test_detector_without_periods_tests_each_period_by_permutation(command, days):
    command.get_json("fit", "x.csv", "--keep", "date", "--output", "detector")
    results = get_results(command, "detector", "y.csv", *PERIOD)
    assert (results[2]["method"], results[2]["drifted_columns"]) == ("permutation", ["amount"])
    assert "pass --period to mmdkit fit" in results[0]["notes"][0]
    assert "lacks the column 'day'" in command.get_error(
        "test", "detector", "y.csv", "--period", "day"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--period day", "--period names 'day', which x.csv lacks"),
        ("--period date --alpha 0.01", "--period date divides the reference into 26 periods"),
        ("--period date --keep date", "the column of --period is not compared"),
        ("--period date --groups city", "--period is an option of the drift detector"),
        ("--period date --block-size 5", "--block-size 5 configures a permutation test"),
        ("--period amount", "name another column"),
        ("--period city --period-unit day", "needs dates"),
        ("--period-unit day", "needs --period"),
        ("--period date --missing 2024-02-01", "rows of y.csv, first in data row 21"),
    ],
)
def test_errors(command, days, options, message):
    assert message in command.get_error("test", "x.csv", "y.csv", *options.split())
