"""find_change_points: the detection of time columns, and the `time_columns` option."""

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
from mmdkit.exceptions import DataError, OptionError

ROW_COUNT = 400
INDICES = np.arange(ROW_COUNT)
DATES = pd.date_range("2020", periods=20).repeat(20)
DELAYS = np.random.default_rng(1).exponential(5, ROW_COUNT)

TIME_COLUMNS = {
    "swapped rows": np.r_[:10, 11, 10, 12:ROW_COUNT],
    "local time": pd.date_range(
        "2013-11-01", periods=ROW_COUNT, freq="15min", tz="America/New_York"
    ).tz_localize(None),
    "late timestamps": pd.to_datetime(INDICES - DELAYS, unit="s"),
    "late row numbers": INDICES - 50.5 * (INDICES % 25 == 7),
    "descending": -0.5 * INDICES,
    "ISO dates": DATES.astype(str),
    "3 ISO dates": np.array(["2020-01-01", "2020-01-02", "2020-01-03"])[INDICES // 150],
    "US dates": DATES.strftime("%m/%d/%Y"),
    "date objects": DATES.date,
    "8 dates": pd.date_range("2020", periods=8).repeat(50),
    "2 dates": pd.date_range("2020", periods=2).repeat([300, 100]),
    "batch names": [f"batch {index // 25}" for index in INDICES],
    "day of the month": (DATES + pd.Timedelta(days=22)).day,
}


def create_frame(column, shift=0):
    noise = np.random.default_rng(0).normal(size=ROW_COUNT)
    return pd.DataFrame({"value": noise + shift * (INDICES >= 130), "extra": column})


@pytest.mark.parametrize("name", TIME_COLUMNS)
def test_time_columns_are_ignored(name):
    result = mk.find_change_points(create_frame(TIME_COLUMNS[name], shift=4), rng=0)
    assert result.indices.tolist() == [130]
    assert result.notes[0] == "Time columns were ignored: 'extra'."


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (INDICES >= 200, [200]),
        (np.where(INDICES < 200, "free", "pro"), [200]),
        (np.repeat([9.99, 12.99, 14.99], [100, 150, 150]), [100, 250]),
        (DELAYS + 100 * (INDICES // 100), [100, 200, 300]),
        (np.ceil(DELAYS) * (INDICES >= 360), [360]),
        (pd.to_datetime(DELAYS + 100 * (INDICES >= 200), unit="D"), [200]),
    ],
    ids=["flag", "category", "price", "noisy steps", "error count", "unsorted dates"],
)
def test_steps_in_measurements_are_found(column, expected):
    assert mk.find_change_points(create_frame(column), rng=0).indices.tolist() == expected


@pytest.mark.parametrize("values", [[1, 2, 3, 4], [9, 7, 4, 2], ["v1", "v2", "v3", "v4"]])
def test_an_ambiguous_column_requires_time_columns(values):
    frame = create_frame(np.repeat(values, 100))
    message = r"3 changes as a measurement, and 0 changes .*=\[\] .*=\['extra'\]"
    with pytest.raises(DataError, match=message) as caught:
        mk.find_change_points(frame, rng=0)
    assert caught.value.column == "extra"
    assert mk.find_change_points(frame, time_columns=[], rng=0).indices.tolist() == [100, 200, 300]
    assert not mk.find_change_points(frame, time_columns="extra", rng=0)


def test_an_ambiguous_column_is_accepted_if_the_verdicts_agree():
    batches = INDICES // 100
    frame = create_frame(batches)
    frame["value"] += 8 * (batches % 2)
    assert mk.find_change_points(frame, rng=0).indices.tolist() == [100, 200, 300]


def test_time_columns_takes_the_indices_of_an_array():
    rows = create_frame(INDICES // 100, shift=4).to_numpy()
    assert mk.find_change_points(rows, time_columns=[1], rng=0).indices.tolist() == [130]


@pytest.mark.parametrize(
    ("time_columns", "message"), [(["date"], "'date'"), (["value", "extra"], "every column")]
)
def test_invalid_time_columns(time_columns, message):
    with pytest.raises(OptionError, match=message):
        mk.find_change_points(create_frame(INDICES), time_columns=time_columns)
