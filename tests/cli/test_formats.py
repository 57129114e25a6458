"""A file in any format gives the result that the library gives for the same data frame."""

import io
import json
import os
import sys
import threading
import warnings
from compression import zstd
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import mmdkit as mk
from mmdkit._cli import input_tables


def write_partitions(frame, path):
    for index, rows in enumerate(np.array_split(np.arange(len(frame)), 11)):
        os.makedirs(path, exist_ok=True)
        frame.iloc[rows].to_parquet(f"{path}/part-{index}.parquet")
    Path(path, "_SUCCESS").touch()


def write_arrays(frame, path):
    arrays = {name: np.array(column.tolist()) for name, column in frame.items()}
    np.savez(
        path, **{k: frame[k].to_numpy() if a.dtype == object else a for k, a in arrays.items()}
    )


def write_json(frame, path, **options):
    frame.to_json(path, orient="records", date_format="iso", date_unit="us", **options)


def write_csv(frame, path, **options):
    frame.to_csv(path, index=False, **options)


WRITERS = {
    **dict.fromkeys(["csv", "csv.gz", "csv.bz2", "csv.xz", "csv.zip"], write_csv),
    "csv.zst": lambda frame, path: Path(path).write_bytes(
        zstd.compress(frame.to_csv(index=False).encode())
    ),
    "tsv": lambda frame, path: write_csv(frame, path, sep="\t"),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "feather": lambda frame, path: frame.to_feather(path),
    "arrow": lambda frame, path: pl.from_pandas(frame).write_ipc(path),
    "jsonl": lambda frame, path: write_json(frame, path, lines=True),
    "jsonl.gz": lambda frame, path: write_json(frame, path, lines=True),
    "json": write_json,
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="xlsxwriter"),
    "npz": write_arrays,
    "directory": write_partitions,
}
GENERATORS = {
    "number": lambda rng, count: (rng.normal(size=count) * 10 ** rng.integers(4)).round(4),
    "integer": lambda rng, count: rng.integers(-50, 50, count),
    "text": lambda rng, count: rng.choice(["NA", "a, b", 'say "x"', "é", "two\nlines"], count),
    "flag": lambda rng, count: rng.random(count) < 0.3,
    "moment": lambda rng, count: np.datetime64("2020-01-01", "s") + rng.integers(0, 10**8, count),
    "embedding": lambda rng, count: rng.normal(size=(count, 3)).round(4).tolist(),
}


def generate_frames(seed, allow_missing):
    rng = np.random.default_rng(seed)
    names = rng.permutation(list(GENERATORS))[: rng.integers(2, len(GENERATORS) + 1)]
    frame = pd.DataFrame({str(name): GENERATORS[name](rng, 110) for name in names})
    if allow_missing:
        for name in names[1:]:
            frame[name] = frame[name].mask(rng.random(110) < rng.choice([0, 0.2]), None)
    return frame[:60].reset_index(drop=True), frame[60:].reset_index(drop=True)


@pytest.mark.parametrize("suffix", WRITERS)
def test_random_frames_give_library_result(command, suffix):
    paths = f"x.{suffix}", f"y.{suffix}"
    for seed in np.arange(3) + 3 * list(WRITERS).index(suffix):
        frames = generate_frames(seed, allow_missing=suffix != "npz")
        for frame, path in zip(frames, paths, strict=True):
            WRITERS[suffix](frame, path)
        command.assert_matches_library(command.get_json("test", *paths), *frames)


@pytest.mark.parametrize("suffix", ["parquet", "feather", "jsonl", "xlsx", "npz"])
def test_formats_can_be_mixed(command, frames, suffix):
    for name, frame in zip("ab", frames, strict=True):
        WRITERS[suffix](frame, f"{name}.{suffix}")
    command.assert_matches_library(command.get_json("test", "a.csv", f"b.{suffix}"), *frames)
    command.assert_matches_library(command.get_json("test", f"a.{suffix}", "b.csv"), *frames)


PANDAS_COLUMNS = {
    "integer categorical": lambda age: {"v": (age // 20).astype("category")},
    "period": lambda age: {"v": pd.PeriodIndex.from_ordinals(600 + age // 20, freq="M")},
    "quarter": lambda age: {"v": pd.PeriodIndex.from_ordinals(200 + age // 20, freq="Q")},
    "interval": lambda age: {"v": pd.arrays.IntervalArray.from_arrays(age // 20, age // 20 + 1)},
    "names in two cases": lambda age: {"a": age, "A": age % 7},
    "digits in strings": lambda age: {"v": (age // 20).astype(str).replace("0", "NA")},
    "time zone": lambda age: {
        "v": pd.to_datetime(age, unit="h", utc=True).dt.tz_convert("Asia/Tokyo")
    },
    "duration": lambda age: {"v": pd.to_timedelta(age, unit="h")},
    "time": lambda age: {"v": pd.to_datetime(age, unit="m").dt.time},
    "infinity": lambda age: {"v": 1 / (age % 5)},
    "float32": lambda age: {"v": age.astype(np.float32)},
}


@pytest.mark.parametrize("case", PANDAS_COLUMNS)
def test_parquet_keeps_pandas_types(command, frames, case):
    frames = [frame[["amount"]].assign(**PANDAS_COLUMNS[case](frame.age)) for frame in frames]
    frames[0].to_parquet("x.parquet")
    frames[1].set_axis(frames[1].index ** 2).to_parquet("y.parquet")  # an index in one file
    command.assert_matches_library(command.get_json("test", "x.parquet", "y.parquet"), *frames)


@pytest.mark.parametrize("suffix", ["parquet", "ipc"])
def test_128_bit_integers_are_numbers(command, frames, suffix):
    frames = [pl.from_pandas(frame[["amount", "age"]]).cast({"age": pl.Int128}) for frame in frames]
    for name, frame in zip("xy", frames, strict=True):
        getattr(frame, f"write_{suffix}")(f"{name}.{suffix}")
    command.assert_matches_library(command.get_json("test", f"x.{suffix}", f"y.{suffix}"), *frames)


def test_integers_near_1e18_give_library_outcome(command):
    rng = np.random.default_rng(0)
    frames = [pd.DataFrame({"v": 10**18 + rng.integers(low, low + 3, 60)}) for low in (0, 5)]
    assert "'v'" in command.get_error(*command.write_pair(*frames))
    with pytest.raises(mk.exceptions.NumericRangeError):
        mk.DriftDetector(frames[0]).test(frames[1])


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_parquet_durations_keep_their_unit(command, frames, unit):
    frame = frames[0][["amount"]].assign(wait=frames[0].age.to_numpy().astype("m8[h]"))
    frame.to_csv("c.csv", index=False)
    frame.astype({"wait": f"m8[{unit}]"}).to_parquet("c.parquet")
    result = command.get_json("test", "c.csv", "c.parquet")
    assert result["column_types"]["wait"] == "duration"
    command.assert_same_result(result, command.get_json("test", "c.csv", "c.csv"))


def test_categorical_numbers_match_in_any_spelling(command, frames):
    reference, batch = (frame[["age"]] // 20 for frame in frames)
    command.write_pair(reference, batch)
    (batch * 1.0).to_csv("points.csv", index=False)
    (batch * 1.0).to_parquet("points.parquet")
    np.save("points.npy", batch * 1.0)
    for path in ("y.csv", "points.csv", "points.parquet", "points.npy"):
        result = command.get_json("test", "x.csv", path, "--categorical", "age")
        command.assert_matches_library(result, reference.astype(str), batch.astype(str))


def test_partition_keys_are_columns(command, frames):
    frames[1].to_parquet("b.parquet", partition_cols=["city", "member"])
    result = command.get_json("test", "a.csv", "b.parquet")
    with warnings.catch_warnings(action="ignore"):
        batch = frames[1].sort_values(["city", "member"], kind="stable")
        command.assert_matches_library(result, frames[0], batch)


def test_directory_error_names_file_and_row(command, frames):
    os.mkdir("parts")
    frames[1].to_csv("parts/1.csv", index=False)
    frames[1].assign(amount=["1.5", "?!"] * 40).to_csv("parts/2.csv", index=False)
    path = os.path.join("parts", "2.csv")
    assert f"data row 2 of {path} has '?!'" in command.get_error("test", "a.csv", "parts")
    frames[1].assign(extra=1).to_csv(path, index=False)
    assert "lacks the column 'extra'" in command.get_error("test", "a.csv", "parts")


def test_workbook_with_title_and_several_sheets(command, frames):
    with pd.ExcelWriter("b.xlsx", engine="xlsxwriter") as writer:
        frames[0].to_excel(writer, sheet_name="Old", index=False)
        frames[1].to_excel(writer, sheet_name="New", index=False, startrow=2, startcol=1)
        writer.sheets["New"].write(0, 1, "Customers in March")
    assert "'Old', 'New'; name one" in command.get_error("test", "a.csv", "b.xlsx")
    result = command.get_json("test", "a.csv", "b.xlsx", "--sheet", "New")
    command.assert_matches_library(result, *frames)


def test_json_lines_as_python_writes_them(command, frames):
    records = frames[1].astype({"born": str}).to_dict("records")  # `score` has NaN
    records[3]["amount"] = str(records[3]["amount"])
    del records[0]["city"], records[-1]["city"]
    frames[1].loc[[0, 79], "city"] = None
    Path("b.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    command.assert_matches_library(command.get_json("test", "a.csv", "b.jsonl"), *frames)
    Path("b.jsonl").write_text('{"a": 1}\n{"a": }\n')
    assert "line 2 column 7" in command.get_error("test", "a.csv", "b.jsonl")


def test_records_are_flattened_and_ragged_lists_refused(command, frames):
    for name, frame in zip("xy", frames, strict=True):
        columns = {
            "user": frame[["age", "city"]].to_dict("records"),
            "tags": frame.city.str.split(),
        }
        write_json(pd.DataFrame(columns), f"{name}.jsonl", lines=True)
    assert "'tags' of x.jsonl holds lists" in command.get_error("test", "x.jsonl", "y.jsonl")
    result = command.get_json("test", "x.jsonl", "y.jsonl", "--ignore", "tags")
    assert result["column_types"] == {"user.age": "number", "user.city": "category"}


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet", "xlsx"])
def test_standard_input(command, frames, monkeypatch, suffix):
    WRITERS[suffix](frames[1], f"y.{suffix}")
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(f"y.{suffix}").read_bytes()))
    )
    command.assert_matches_library(
        command.get_json("test", "a.csv", "-", "--format", suffix), *frames
    )


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no FIFOs")
def test_named_pipe_as_reference(command, frames):
    os.mkfifo("pipe")
    content = Path("a.csv").read_bytes()
    threading.Thread(target=Path("pipe").write_bytes, args=[content], daemon=True).start()
    command.assert_matches_library(command.get_json("test", "pipe", "b.csv"), *frames)


@pytest.mark.parametrize("suffix", ["parquet", "feather", "npy", "npz", "xlsx", "jsonl", "csv.gz"])
def test_damaged_file_names_its_format(command, frames, suffix):
    Path(f"x.{suffix}").write_text("not what the name says")
    assert f"x.{suffix} cannot be read as {suffix}" in command.get_error(
        "test", "a.csv", f"x.{suffix}"
    )


def test_object_arrays_are_not_unpickled(command):
    np.save("x.npy", np.array([{}] * 9))
    assert "allow_pickle=False" in command.get_error("test", "x.npy", "x.npy")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids these names")
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "name", ["*", "[ab]", 'it\'s "b"; --', "~/b", "age=3/b", "s3:/b", "données"]
)
def test_path_is_taken_literally(command, frames, name, suffix):
    frames[0].to_parquet("a.parquet")  # a pattern would match it
    path = Path(f"{name}.{suffix}")
    path.parent.mkdir(exist_ok=True)
    WRITERS[suffix](frames[1], path.absolute())
    command.assert_matches_library(command.get_json("test", "a.csv", path), *frames)


def test_url_or_pattern_is_a_missing_file(command, frames):
    for name in ("*.csv", Path("b.csv").absolute().as_uri()):
        assert name in command.get_error("test", "a.csv", name)


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet", "npz"])
@pytest.mark.parametrize(
    ("limit", "value", "noun"),
    [
        ("MAX_ROW_COUNT", 119, "rows"),
        ("MAX_COLUMN_COUNT", 5, "columns"),
        ("MAX_FILE_BYTES", 999, "bytes"),
    ],
)
def test_size_limits(command, frames, monkeypatch, suffix, limit, value, noun):
    WRITERS[suffix](frames[0], f"x.{suffix}")
    monkeypatch.setattr(input_tables, limit, value)
    assert f"x.{suffix} has more than {value} {noun}" in command.get_error(
        "test", f"x.{suffix}", "b.csv"
    )


@pytest.mark.parametrize("file_format", ["csv", "jsonl"])
def test_row_limit_stops_reading(command, frames, monkeypatch, file_format):
    stream = io.BytesIO(b'{"v": 1}\n' * 100_000)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(stream))
    monkeypatch.setattr(input_tables, "MAX_ROW_COUNT", 200)
    monkeypatch.setattr("mmdkit._cli.sources.READ_CHUNK_BYTES", 1000)
    assert "more than 200 rows" in command.get_error("test", "a.csv", "-", "--format", file_format)
    assert stream.tell() <= 4000


def test_empty_file_in_directory_is_skipped(command, frames):
    os.mkdir("parts")
    Path("parts/part-0.csv").touch()
    frames[1].to_csv("parts/part-1.csv", index=False)
    command.assert_matches_library(command.get_json("test", "a.csv", "parts"), *frames)
