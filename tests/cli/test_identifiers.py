"""No guess about a column decides a verdict."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

ROWS = np.arange(200)
IS_BATCH = ROWS >= 120
START = np.datetime64("2024-01-01T00:00:00")
rng = np.random.default_rng(0)
SHUFFLED = np.r_[rng.permutation(120), 120 + rng.permutation(80)]
SECONDS = rng.integers(1, 5000, 200).cumsum()
NOISE = rng.normal(size=200)


def sort_each_file(values):
    return np.r_[np.sort(values[:120]), np.sort(values[120:])]


UNMISTAKABLE = {
    "n": ROWS,
    "": ROWS,
    "token": [f"u{index * 7919:x}" for index in SHUFFLED],
    "userId": SECONDS[SHUFFLED],
    "when": START + SECONDS.astype("m8[s]"),
    "period": (np.datetime64("2000-01") + ROWS.astype("m8[M]")).astype("M8[D]"),
    "date": np.datetime64("2024-01-01") + (ROWS // 10).astype("m8[D]"),
    "timestamp": 1_700_000_000_000 + SECONDS,
}
DOUBTFUL = {
    "number": SHUFFLED + 5000,
    "InvoiceNo": 536_365 + SECONDS // 10_000,
    "orderid": SECONDS[SHUFFLED],
    "order_number": SECONDS[SHUFFLED],
    "order_id": [f"A-{index // 4}" for index in SHUFFLED],
    "batch_id": 41 + IS_BATCH,
    "seen": START + SECONDS[SHUFFLED].astype("m8[s]"),
    "logged": 1_700_000_000_000 + SECONDS,
    "created": 1_700_000_000 + SECONDS[SHUFFLED],
    "elapsed": SECONDS / 7,
    "day": np.where(IS_BATCH, "2024-03-02", "2024-03-01"),
    "month": np.where(IS_BATCH, "2024-04", "2024-03"),
    "birth_date": np.datetime64("1950-01-01")
    + (rng.integers(0, 5000, 200) + 16_000 * IS_BATCH).astype("m8[D]"),
}
MEASURED = {
    "response_time": rng.exponential(size=200) + 9 * IS_BATCH,
    "price_index": NOISE + 9 * IS_BATCH,
    "salary": rng.integers(30_000, 90_000, 200) * (1 + IS_BATCH),
    "uric_acid": NOISE + 9 * IS_BATCH,
    "version": 1 + IS_BATCH,
    "paid": (rng.random(200) < 0.1 + 0.8 * IS_BATCH).astype(int),
    "wait_time": np.where(IS_BATCH, "long", "short"),
    "queue_time": np.where(IS_BATCH, "30-60 min", "0-5 min"),
    "weekday": np.where(IS_BATCH, rng.choice(["Sat", "Sun"], 200), rng.choice(["Mon", "Tue"], 200)),
    "air_quality_index": SHUFFLED % 40 + 140 * IS_BATCH,
    "idle_time": 5 * IS_BATCH,
    "mem_limit": 2**30 * (1 + IS_BATCH),
    "cost": [f"CHF {value:.0f}" for value in np.exp(12 + NOISE) * (1 + 9 * IS_BATCH)],
    "embedding": list(map(str, (rng.normal(size=(200, 8)) + 2 * IS_BATCH[:, None]).tolist())),
}
SORTED = {
    "response_time": sort_each_file(np.exp(NOISE / 2) * (1 + 2 * IS_BATCH)),
    "price": sort_each_file((np.exp(13 + NOISE / 2) * (1 + IS_BATCH)).astype(int)),
    "revenue": sort_each_file(rng.uniform(6e8, 1e9, 200) * (1 + 2 * IS_BATCH)),
    "year": sort_each_file(rng.integers(1990, 2010, 200) + 12 * IS_BATCH),
    "store_id": sort_each_file(rng.choice([1, 1, 1, 1, 2, 3], 200) ^ 2 * IS_BATCH),
    "finish": pd.to_timedelta(sort_each_file(12_000 + 900 * NOISE + 4000 * IS_BATCH) // 1, "s"),
    "birth_date": sort_each_file(DOUBTFUL["birth_date"]),
}
# Numbers in a notation that is also one of codes.
NUMERIC_CODES = {
    "padded": [f"{value:08.0f}" for value in np.exp(9 + NOISE) * (1 + 9 * IS_BATCH)],
    "prefixed": [f"kr {value:.0f}" for value in np.exp(9 + NOISE) * (1 + 9 * IS_BATCH)],
}


def write_with_column(command, frames, name, values):
    parts = np.split(np.array(values), [120])
    return command.write_pair(
        *(frame.assign(**{name: part}) for frame, part in zip(frames, parts, strict=True))
    )


@pytest.mark.parametrize("name", UNMISTAKABLE)
def test_unmistakable_identifier_is_left_out(command, frames, name):
    result = command.get_json(*write_with_column(command, frames, name, UNMISTAKABLE[name]))
    name = name or "unnamed_6"
    assert list(result["left_out"]) == [name]
    assert f"Left out {name!r}" in result["notes"][0]
    command.assert_matches_library(result, *frames)


@pytest.mark.parametrize("name", DOUBTFUL)
def test_doubtful_column_that_decides_is_an_error(command, frames, name):
    arguments = write_with_column(command, frames, name, DOUBTFUL[name])
    assert f"pass --keep {name} or --ignore {name}" in command.get_error(*arguments)
    assert command.run_seeded(*arguments, "--keep", name).status in (1, 3)
    command.assert_matches_library(command.get_json(*arguments, "--ignore", name), *frames)


@pytest.mark.parametrize("name", ["InvoiceNo", "batch_id", "elapsed"])
def test_doubtful_column_that_does_not_decide_is_compared(command, frames, name):
    frames[1]["age"] += 200
    result = command.get_json(*write_with_column(command, frames, name, DOUBTFUL[name]))
    assert (result["reject"], result["left_out"]) == (True, {})


@pytest.mark.parametrize("name", MEASURED)
def test_measurement_is_compared(command, frames, name):
    result = command.get_json(*write_with_column(command, frames, name, MEASURED[name]))
    assert (result["left_out"], result["reject"], next(iter(result["columns"]))) == ({}, True, name)


@pytest.mark.parametrize("name", SORTED)
def test_sorted_measurement_never_gives_status_0(command, frames, name):
    status, _, stderr = command.run_seeded(*write_with_column(command, frames, name, SORTED[name]))
    assert status == 1 or (status == 2 and f"--keep {name}" in stderr)


@pytest.mark.parametrize("name", NUMERIC_CODES)
def test_shift_in_numeric_codes_is_not_missed(command, frames, name):
    arguments = write_with_column(command, frames, name, NUMERIC_CODES[name])
    assert f"--numeric {name}" in command.get_error(*arguments)
    result = command.get_json(*arguments, "--numeric", name)
    assert (result["reject"], result["column_types"][name]) == (True, "number")
    assert not command.get_json(*arguments, "--categorical", name)["reject"]


def test_left_out_columns_do_not_depend_on_batch(command, frames):
    for name, values in (UNMISTAKABLE | DOUBTFUL | SORTED).items():
        frames[0][name or "unnamed"] = np.array(values)[:120]
    outcomes = []
    for batch in (frames[0], frames[0].assign(price=ROWS[:120], revenue=ROWS[:120] + 10**12)):
        arguments = command.write_pair(frames[0], batch.assign(age=batch.age + 200))
        outcomes.append(command.get_json(*arguments, "--block-size", 1)["left_out"])
    assert list(outcomes[0]) == list(outcomes[1]) == [name or "unnamed" for name in UNMISTAKABLE]


@pytest.mark.parametrize("option", ["--keep", "--columns"])
def test_identifier_is_compared_on_request(command, frames, option):
    arguments = write_with_column(command, frames, "n", ROWS)
    result = command.get_json(*arguments, option, "n", "--block-size", 1)
    assert (result["reject"], result["left_out"]) == (True, {})


def test_identifier_that_goes_missing_is_drift(command, frames):
    values = [f"u{row}@example.org" * int(row < 125) for row in ROWS]
    result = command.get_json(*write_with_column(command, frames, "email", values))
    assert (list(result["left_out"]), result["reject"]) == (["email"], True)
    assert next(iter(result["columns"])) == "email"


def test_key_that_becomes_constant_is_not_missed(command, frames):
    values = np.where(IS_BATCH, "error", UNMISTAKABLE["token"])
    arguments = write_with_column(command, frames, "token", values)
    assert "--keep token" in command.get_error(*arguments)
    assert command.get_json(*arguments, "--keep", "token")["reject"]


def test_pandas_index_is_left_out(command, frames):
    frames[0].set_axis(SHUFFLED[:120]).to_parquet("x.parquet")
    frames[1].set_axis(SHUFFLED[120:]).to_parquet("y.parquet")
    result = command.get_json("test", "x.parquet", "y.parquet")
    assert list(result["left_out"]) == ["__index_level_0__"]
    command.assert_matches_library(result, *frames)


def test_advice_quotes_names_for_the_shell(command, frames):
    arguments = write_with_column(command, frames, "it's, an id", DOUBTFUL["batch_id"])
    advice = shlex.split(re.search(r" or (--ignore .*)", command.get_error(*arguments))[1])
    command.assert_matches_library(command.get_json(*arguments, *advice), *frames)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("name", ["n", "when"])
def test_left_out_column_of_another_type_is_not_missing(command, frames, name, suffix):
    batch = frames[1].assign(**{name: [f"A-{row}" for row in range(80)] if name == "n" else 7})
    command.write_pair(frames[0].assign(**{name: UNMISTAKABLE[name][:120]}), batch)
    batch.to_parquet("y.parquet")
    command.assert_matches_library(command.get_json("test", "x.csv", f"y.{suffix}"), *frames)


def test_codes_in_batch_do_not_make_stored_numbers_an_identifier(command, frames):
    frames[0].assign(price=SECONDS[SHUFFLED[:120]]).to_parquet("x.parquet")
    frames[1].assign(price=[f"0{9 * value}" for value in SECONDS[120:]]).to_csv(
        "y.csv", index=False
    )
    status, _, stderr = command.run_seeded("test", "x.parquet", "y.csv")
    assert status == 1 or (status == 2 and "--numeric price" in stderr)


def test_stored_categorical_is_not_tested_as_numbers(command, frames):
    frame = frames[0].assign(code=pd.Categorical(SHUFFLED[:120]), rank=SHUFFLED[:120] + NOISE[:120])
    frame.to_parquet("x.parquet")
    assert not command.get_json("independence", "x.parquet", "--x", "code", "--y", "rank")["reject"]


def test_most_drifted_rows_show_their_identifiers(command):
    rng = np.random.default_rng(0)
    reference, batch = (
        {"key": [f"{prefix}-{index}" for index in range(60)], "x": rng.normal(mean, size=60)}
        for prefix, mean in (("old", 0), ("new", 3))
    )
    arguments = command.write_pair(reference, batch)
    row = command.get_json(*arguments)["top_rows"][0]
    assert f"  new-{row}\n" in command.run_seeded(*arguments).stdout
