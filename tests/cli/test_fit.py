"""Saved detectors, and runs with several files."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"


def test_saved_detector_gives_result_of_reference_file(command, frames):
    arguments = command.write_pair(*(frame.assign(id=frame.index) for frame in frames))
    expected = command.get_json(*arguments)
    summary = command.get_json("fit", "x.csv", "--output", "detector")
    assert (summary["rows"], list(summary["left_out"])) == (120, ["id"])
    os.remove("x.csv")
    assert command.get_json("test", "detector", "y.csv") == expected
    assert mk.DriftDetector.load("detector").test(frames[1]).pvalue == expected["pvalue"]


def test_fit_joins_files_of_any_format(command, frames):
    frames[0][:50].to_parquet("first.parquet")
    frames[0][50:].iloc[:, ::-1].to_csv("second.csv.gz", sep=";", decimal=",", index=False)
    command.get_json("fit", "first.parquet", "second.csv.gz", "--output", "detector")
    command.assert_matches_library(command.get_json("test", "detector", "b.csv"), *frames)


def test_schema_and_options_are_saved(command, frames):
    reference = frames[0].assign(code=["01234", "56789"] * 60, remark="x")
    reference.to_csv("x.csv", index=False, date_format="%d/%m/%Y", encoding="cp1252", na_rep="**")
    options = "--encoding cp1252 --missing ** --ignore remark --alpha 0.1 --no-scale"
    command.get_json("fit", "x.csv", "--output", "detector", *options.split())
    # On its own, this file has numbers in `code` and dates that can be read in two ways.
    batch = frames[1].assign(code="56789", born=frames[1].born.map(lambda day: day.replace(day=5)))
    batch.to_csv("y.csv", index=False, date_format="%d/%m/%Y", encoding="cp1252", na_rep="**")
    result = command.get_json("test", "detector", "y.csv")
    reference = reference.drop(columns="remark")
    command.assert_matches_library(result, reference, batch, alpha=0.1, scale=False)


def test_assumed_decimal_mark_is_not_contradicted_later(command):
    Path("x.tsv").write_text("v\tw\n" + "1.234\t2\n987\t3\n" * 10)
    Path("y.tsv").write_text("v\tw\n" + "1.234\t2,5\n987\t3\n" * 10)
    command.get_json("fit", "x.tsv", "--output", "detector")
    assert "two ways" in command.get_error("test", "detector", "y.tsv")


def test_doubtful_column_in_saved_detector(command, frames):
    command.write_pair(frames[0].assign(batch_id=41), frames[1].assign(batch_id=42))
    assert "'batch_id' may be" in command.run_seeded("fit", "x.csv", "--output", "detector").stdout
    arguments = "test", "detector", "y.csv"
    assert "--keep batch_id or --ignore batch_id" in command.get_error(*arguments)
    assert command.get_json(*arguments, "--keep", "batch_id")["reject"]
    command.assert_matches_library(command.get_json(*arguments, "--ignore", "batch_id"), *frames)


def test_saved_detector_notices_missing_keys(command, frames):
    command.write_pair(frames[0].assign(id=frames[0].index), frames[1].assign(id=None))
    command.get_json("fit", "x.csv", "--output", "detector")
    result = command.get_json("test", "detector", "y.csv")
    assert (result["reject"], next(iter(result["columns"]))) == (True, "id")


def test_options_of_saved_detector(command, frames):
    command.get_json("fit", "a.csv", "--output", "detector")
    arguments = "test", "detector", "b.csv"
    result = command.get_json(*arguments, "--alpha", 0.2, "--seed", 5)
    command.assert_matches_library(result, *frames, alpha=0.2, rng=5)
    defaults = command.get_json(*arguments, "--kernel", "gaussian", "--block-size", "auto")
    command.assert_matches_library(defaults, *frames)
    assert "--alpha" in command.get_error(*arguments, "--alpha", 5)
    for option in ("--no-scale", "--kernel energy", "--categorical age", "--numeric city"):
        assert "pass it to mmdkit fit" in command.get_error(*arguments, *option.split())


def test_detector_saved_by_library(command, frames):
    frames = [frame.astype({"age": "category"}) for frame in frames]
    mk.DriftDetector(frames[0]).save("table")
    command.assert_matches_library(command.get_json("test", "table", "b.csv"), *frames)

    x, y = np.random.default_rng(0).normal(size=(2, 60, 3))
    mk.DriftDetector(x).save("array")
    np.save("y.npy", y)
    command.assert_matches_library(command.get_json("test", "array", "y.npy"), x, y)


def test_detector_of_format_1(command):
    path = FIXTURE_DIRECTORY.parent.parent / "drift" / "fixtures" / "batch-1.mmdkit"
    rng = np.random.default_rng(0)
    batch = pd.DataFrame({"amount": rng.random(40).round(4), "rate": 0.05, "version": 3}).assign(
        plan=["free", "pro"] * 20, new=rng.random(40) < 0.5, joined=pd.Timestamp("2020-02-01")
    )
    batch.to_csv("y.csv", index=False)
    result = json.loads(command.run_main("test", path, "y.csv", "--json").stdout)
    expected = mk.DriftDetector.load(path).test(batch).to_dict()
    assert {key: result[key] for key in expected} == expected


def test_fixture_of_format_2_stays_readable(command):
    """`mmdkit fit` wrote the fixture, with `--missing '**'`. Never rewrite it."""
    arguments = "test", FIXTURE_DIRECTORY / "orders.mmdkit", FIXTURE_DIRECTORY / "orders.csv"
    result = command.get_json(*arguments)
    kinds = {"region": "category", "price": "number", "code": "category", "born": "date"}
    assert (result["column_types"], list(result["left_out"])) == (kinds, ["order_id"])
    assert (result["reject"], next(iter(result["columns"]))) == (True, "price")


@pytest.mark.parametrize("reference", ["a.csv", "detector"])
def test_each_batch_has_one_json_line(command, frames, reference):
    command.get_json("fit", "a.csv", "--output", "detector")
    frames[1].assign(age=frames[1].age + 50).to_csv("drifted.csv", index=False)
    frames[1].assign(amount="much").to_csv("invalid.csv", index=False)
    paths = ["b.csv", "absent.csv", "drifted.csv", "invalid.csv"]
    status, stdout, stderr = command.run_seeded("test", reference, *paths, "--json")
    lines = list(map(json.loads, stdout.splitlines()))
    assert (status, stderr.count("\n")) == (2, 2)
    assert [line["file"] for line in lines] == paths
    assert [line.get("reject") for line in lines] == [False, None, True, None]
    assert "'much'" in lines[3]["error"]
    assert lines[2] == command.get_json("test", reference, "drifted.csv")

    status, stdout, _ = command.run_seeded("test", reference, "drifted.csv", "b.csv")
    headings = [line.split(":")[0] for line in stdout.splitlines() if line[0] != " "]
    assert (status, headings) == (1, ["drifted.csv", "b.csv"])


def test_rejection_outranks_inconclusive_result(command):
    values = np.random.default_rng(0).normal(size=(3, 40))
    for path, column in (("x", values[0, :4]), ("small", values[1, :4]), ("large", values[2] + 9)):
        pd.DataFrame({"v": column}).to_csv(path, index=False)
    assert command.run_seeded("test", "x", "small", "small", "--alpha", 0.01).status == 3
    assert command.run_seeded("test", "x", "small", "large", "--alpha", 0.01).status == 1


def test_invalid_reference_writes_no_detector(command, frames):
    frames[0].assign(amount=["1.5", "2.5", "3.5", "**"] * 30).to_csv("x.csv", index=False)
    assert "--missing '**'" in command.get_error("fit", "x.csv", "--output", "detector")
    assert not os.path.exists("detector")


@pytest.mark.parametrize("reference", ["x.csv", "detector"])
def test_batch_without_left_out_column_requires_ignore(command, frames, reference):
    command.write_pair(frames[0].assign(id=frames[0].index), frames[1])
    command.get_json("fit", "x.csv", "--output", "detector")
    assert "y.csv lacks the column 'id'" in command.get_error("test", reference, "y.csv")
    result = command.get_json("test", reference, "y.csv", "--ignore", "id")
    command.assert_same_result(result, command.get_json("test", "a.csv", "b.csv"))


def test_detector_as_batch_is_named(command, frames):
    command.get_json("fit", "a.csv", "--output", "detector")
    assert "detector is a saved detector" in command.get_error("test", "b.csv", "detector")
