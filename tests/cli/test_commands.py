"""Verdicts, options, output and exit status."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mmdkit as mk
from mmdkit._cli import commands
from tabular import generate_autoregressive


def test_json_contains_library_result(command, frames):
    expected = mk.DriftDetector(frames[0], rng=0).test(frames[1]).to_dict()
    result = json.loads(command.run_main("test", "a.csv", "b.csv", "--json", "--seed", 0).stdout)
    assert {key: result[key] for key in expected} == expected
    kinds = ["category", "number", "number", "number", "category", "date"]
    assert result["column_types"] == dict(zip(frames[0], kinds, strict=True))
    assert (result["file"], result["left_out"]) == ("b.csv", {})


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--alpha 0.2 --resamples 99", {"alpha": 0.2, "n_resamples": 99}),
        ("--kernel laplacian --no-scale --threads 1", {"kernel": "laplacian", "scale": False}),
        ("--block-size 5 --min-effect 0.5", {"block_size": 5, "min_effect": 0.5}),
    ],
)
def test_options_on_arrays(command, flags, options):
    x, y = np.random.default_rng(0).normal(size=(2, 100, 3)).astype(np.float32) * [1, 5, 1]
    np.save("x.npy", x)
    np.save("y.npy", y + 1)
    result = command.get_json("test", *flags.split(), "x.npy", "y.npy")
    command.assert_matches_library(result, x, y + 1, **options)


def test_shift_in_one_of_thirty_columns_is_named(command):
    x, y = np.random.default_rng(0).normal(size=(2, 400, 30))
    y[:, 17] += 1
    frames = (pd.DataFrame(rows * np.logspace(9, -9, 30)).add_prefix("f") for rows in (x, y))
    status, stdout, _ = command.run_seeded(*command.write_pair(*frames))
    assert status == 1
    assert "has drifted" in stdout.splitlines()[0]
    assert "drifted columns: 'f17'\n" in stdout


def test_stuck_column_gives_status_1(command):
    x, y = np.random.default_rng(0).normal(size=(2, 200, 50))
    y[:, 0] = 0
    result = command.get_json(
        *command.write_pair(*(pd.DataFrame(rows).add_prefix("s") for rows in (x, y)))
    )
    assert (result["reject"], next(iter(result["columns"]))) == (True, "s0")


def test_change_in_missing_values_is_drift(command, frames):
    result = command.get_json(
        *command.write_pair(frames[0], frames[1].assign(amount=frames[1].amount[::2]))
    )
    assert result["reject"]
    assert [name for name, pvalue in result["columns"].items() if pvalue <= 0.05] == ["amount"]


def test_inconclusive_result_gives_status_3(command):
    arguments = command.write_pair({"v": [1.5, 3.5, 2.5, 0.5]}, {"v": [9.5, 7.5, 8.5, 6.5]})
    status, stdout, stderr = command.run_seeded(*arguments, "--alpha", 0.01)
    assert (status, stderr) == (3, "")
    assert "inconclusive" in stdout.splitlines()[0]


def test_column_selection(command, frames):
    frames[1].assign(extra=1).to_csv("c.csv", index=False)

    def list_compared(*options):
        return list(command.get_json("test", *options, "a.csv", "c.csv")["column_types"])

    assert list_compared("--columns", "AGE, city", "--columns", "born") == ["age", "city", "born"]
    assert list_compared("--ignore", "extra,born,member,city") == ["amount", "age", "score"]
    assert "--ignore" in command.get_error("test", "a.csv", "c.csv")


def test_column_names_stay_text(command, frames):
    names = ['a"; DROP TABLE cells; --', "it's", "x, y", "n_threads", "c0", "*"]
    frames[1]["score"] += 5
    arguments = command.write_pair(*(frame.set_axis(names, axis=1) for frame in frames))
    assert list(command.get_json(*arguments)["column_types"]) == names
    assert list(command.get_json(*arguments, "--columns", "x, y")["columns"]) == ["x, y"]
    assert "drifted columns: 'n_threads'" in command.run_seeded(*arguments).stdout


def test_repeated_names_match_in_order(command, frames):
    names = ["other", "other", "age", "other", "member", "born"]
    result = command.get_json(
        *command.write_pair(*(frame.set_axis(names, axis=1) for frame in frames))
    )
    names = ["other", "other.1", "age", "other.2", "member", "born"]
    command.assert_matches_library(result, *(frame.set_axis(names, axis=1) for frame in frames))


def test_autocorrelation_is_handled_by_default(command):
    rng = np.random.default_rng(0)
    x, y = (generate_autoregressive(rng, 1000, phi=0.97) for _ in range(2))
    np.save("x.npy", x)
    np.save("y.npy", y)
    np.save("both.npy", np.c_[x, y])
    for arguments in ("test x.npy y.npy", "independence both.npy --x 0 --y 1"):
        assert not command.get_json(*arguments.split())["reject"]
        assert command.get_json(*arguments.split(), "--block-size", 1)["reject"]


def test_independence(command, frames):
    frame = frames[0].assign(curve=(frames[0].age - 49) ** 2, blank=frames[0].score.isna())
    frame.assign(price=frame.curve.map("R$ {}".format)).to_csv("c.csv", index=False)

    def run_test(x, y):
        return command.get_json("independence", "c.csv", "--x", x, "--y", y)

    x, y = frame[["age", "city"]], frame[["amount", "born"]]
    expected = mk.hsic_test(x, y, rng=0, n_resamples=199).to_dict()
    result = run_test("age,city", "amount,born")
    assert (result["statistic"], result["pvalue"]) == (expected["statistic"], expected["pvalue"])
    assert not result["reject"]
    assert run_test("age", "curve")["reject"]
    assert run_test("age", "price")["reject"]
    assert run_test("score", "blank")["reject"]


def test_independence_does_not_miss_numeric_codes(command, frames):
    frames[0].assign(code=frames[0].amount.map(lambda value: f"{100 * value:08.0f}")).to_csv(
        "c.csv"
    )
    arguments = "independence", "c.csv", "--x", "code", "--y", "amount"
    assert "--numeric code" in command.get_error(*arguments)
    assert command.get_json(*arguments, "--numeric", "code")["reject"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "required"),
        ("test a.csv", "required: PATH"),
        ("test a.csv absent.csv", "absent.csv: "),
        ("test - -", "only once"),
        ("test a.csv b.csv --columns agee", "'agee', which a.csv lacks"),
        ("test a.csv b.csv --columns age --ignore age", "no column is left"),
        ("test a.csv b.csv --keep age --ignore age", "both name 'age'"),
        ("test a.csv b.csv --numeric city", "must hold numbers"),
        ("test a.csv b.csv --alpha 5", "--alpha"),
        ("test a.csv b.csv --seed -1", "--seed"),
        ("test a.csv b.csv --resamples 5", "--resamples 5"),
        ("test a.csv b.csv --threads 0", "--threads"),
        ("test a.csv b.csv --block-size 100", "--block-size 100"),
        ("test a.csv b.csv --min-effect -1", "--min-effect"),
        ("test a.csv b.csv --kernel rbf", "gaussian"),
        ("test a.csv b.csv --encoding utf-9", "utf-9"),
        ("test a.csv b.csv --format doc", "--format must be one of"),
        ("test a.csv b.csv --delimiter ab", "--delimiter"),
        ("test a.csv b.csv b.csv --report r.html", "one batch"),
        ("fit a.csv", "--output"),
        ("fit a.csv --output b.csv", "names a data file"),
        ("independence a.csv --x age", "--y"),
        ("independence a.csv --x age --y city,age", "both name 'age'"),
    ],
)
def test_error_is_one_line(command, frames, arguments, cause):
    assert cause in command.get_error(*arguments.split())


def test_crash_is_not_taken_for_drift(command, frames, monkeypatch):
    monkeypatch.setattr(mk.DriftDetector, "test", lambda *_: bytearray(1 << 62))
    assert "MemoryError" in command.get_error("test", "a.csv", "b.csv")


def test_thread_limit_reaches_readers(command, frames, monkeypatch):
    counts, read_input, previous_count = [], commands.read_input, pa.cpu_count()

    def record_counts(*arguments):
        counts.append((pa.cpu_count(), pa.io_thread_count()))
        return read_input(*arguments)

    monkeypatch.setattr(commands, "read_input", record_counts)
    command.get_json("test", "a.csv", "b.csv", "--threads", 3)
    assert (counts, pa.cpu_count()) == ([(3, 3)] * 2, previous_count)


def test_missing_extra_is_named(command, frames, tmp_path):
    (tmp_path / "pyarrow.py").write_text("raise ModuleNotFoundError(name='pyarrow')")
    arguments = [sys.executable, "-m", "mmdkit", "test", "a.csv", "b.csv"]
    process = subprocess.run(arguments, capture_output=True, text=True, timeout=120)
    assert process.returncode == 2
    assert "pyarrow; install mmdkit's cli extra" in process.stderr


def test_process_with_pipe_and_ascii_terminal(command, frames):
    """Without pandas, which the process does not import, Arrow reads its types differently."""
    frames = [
        frame.assign(größe=index, quarter=pd.Period("2024-03"))
        for index, frame in enumerate(frames)
    ]
    frames[0].to_parquet("x.parquet")
    process = subprocess.run(
        [sys.executable, "-m", "mmdkit", "test", "x.parquet", "-", "--seed", "0"],
        input=frames[1].to_csv(index=False).encode(),
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
        timeout=120,
    )
    assert (process.returncode, process.stderr) == (1, b"")
    assert b"drifted columns: 'gr\\xf6\\xdfe'\n" in process.stdout.replace(b"\r", b"")


def test_printed_seed_repeats_run(command, frames):
    stdout = command.run_main("test", "a.csv", "b.csv", "--json").stdout
    seed = json.loads(stdout)["seed"]
    assert command.run_main("test", "a.csv", "b.csv", "--json", "--seed", seed).stdout == stdout


def test_unwritable_standard_error_is_not_taken_for_drift(command, frames, monkeypatch):
    with open("a.csv") as read_only_file:
        for stream in (read_only_file, None):
            monkeypatch.setattr("sys.stderr", stream)
            assert command.run_main("test", "a.csv", "absent.csv") == (2, "", "")
