import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
from mmdkit._cli.main import main

pytest.importorskip("pyarrow")

# Fewer draws than the default keep the many runs of these tests quick.
RESAMPLE_COUNT = 199


class CompletedRun(NamedTuple):
    status: int
    stdout: str
    stderr: str


class CommandRunner:
    """Runs the command in this process, in an empty directory."""

    def __init__(self, capsys):
        self.capsys = capsys

    def run_main(self, *arguments):
        return CompletedRun(main(list(map(str, arguments))), *self.capsys.readouterr())

    def run_seeded(self, command, *arguments):
        return self.run_main(command, "--seed", 0, "--resamples", RESAMPLE_COUNT, *arguments)

    def get_json(self, *arguments):
        status, stdout, stderr = self.run_seeded(*arguments, "--json")
        assert (stderr, stdout.count("\n")) == ("", 1)
        result = json.loads(stdout)
        assert status == (3 if result.get("inconclusive") else result.get("reject", 0))
        return result

    def get_error(self, *arguments):
        status, stdout, stderr = (self.run_seeded if arguments else self.run_main)(*arguments)
        assert (status, stdout, stderr.count("\n")) == (2, "", 1)
        assert stderr.startswith("mmdkit: error: ")
        return stderr

    def write_pair(self, reference, batch):
        """Writes two frames, or two mappings of columns, and returns the arguments to test them."""
        pd.DataFrame(reference).to_csv("x.csv", index=False)
        pd.DataFrame(batch).to_csv("y.csv", index=False)
        return "test", "x.csv", "y.csv"

    def assert_matches_library(self, result, reference, batch, **options):
        options = {"rng": 0, "n_resamples": RESAMPLE_COUNT} | options
        expected = mk.DriftDetector(reference, **options).test(batch).to_dict()
        assert result["statistic"] == pytest.approx(expected["statistic"], rel=1e-9, abs=1e-12)
        for key in ("pvalue", "reject", "sizes", "columns", "alpha", "draws", "block_size"):
            assert result[key] == expected[key], key

    def assert_same_result(self, result, expected):
        excluded = {"file": None, "notes": None}
        assert result | excluded == expected | excluded


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return CommandRunner(capsys)


@pytest.fixture
def frames(command):
    """Two tables from one distribution, also saved as a.csv and b.csv."""
    frames = []
    for seed, (path, row_count) in enumerate([("a.csv", 120), ("b.csv", 80)]):
        rng = np.random.default_rng(seed)
        columns = {
            "city": rng.choice(["Zürich", "New York", "Oslo"], row_count),
            "amount": rng.lognormal(7, 0.5, row_count).round(2),
            "age": rng.integers(18, 80, row_count),
            "score": np.where(
                rng.random(row_count) < 0.1, np.nan, rng.normal(size=row_count).round(3)
            ),
            "member": rng.random(row_count) < 0.4,
            "born": np.datetime64("1975-01-01", "s")
            + rng.integers(0, 9000, row_count).astype("m8[D]"),
        }
        frames.append(pd.DataFrame(columns))
        frames[-1].to_csv(path, index=False)
    return frames
