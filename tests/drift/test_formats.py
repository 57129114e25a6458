"""Files saved in each format load and give the same results. Never rewrite the fixtures.

All have `KERNEL` and rng=1. Those of format 1 were built on `build_table(0, 60)`, and online-1
was then updated with `build_table(60, 75)`. For format 2, batch-2 was built on
`build_extended_table(0, 60)`, and online-2 on `build_flags(0, 400)`, with an update of 30 rows, a
reset, and an update with `build_flags(400, 415)`. periods-2 was built on `build_days(0, 120)`
with the options that its test checks, and history-2 is its history of `build_days(108, 146)`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
from mmdkit._drift.archive import read_archive
from mmdkit.exceptions import InconclusiveWarning

FIXTURES = Path(__file__).parent / "fixtures"
FIXTURE_NAMES = [(mk.DriftDetector, "batch"), (mk.OnlineDriftDetector, "online")]
KERNEL = 0.5 * mk.Gaussian(1.5) + mk.Laplacian(2, norm="l1") * mk.Matern(3, nu=2.5)


def build_table(start, stop):
    """Use a formula, since NumPy's random streams may change. Unseen values start at row 70."""
    index = np.arange(start, stop)
    a, b, c = (index**3 * factor % 101 for factor in (7, 31, 58))
    return pd.DataFrame(
        {
            "amount": np.where((index >= 70) & (index % 4 == 0), np.nan, a / 8),
            "rate": np.where(b % 5 == 0, np.nan, b / 1024),
            "version": 3,
            "plan": np.where(
                (index >= 70) & (index % 2 == 0), "unseen", np.array(["free", "pro", None])[c % 3]
            ),
            "new": b % 2 == 0,
            "joined": np.datetime64("2020-01-01") + c.astype("m8[D]"),
        }
    )


def build_extended_table(start, stop):
    """Add what format 1 cannot hold: infinity, a sentinel and a vector."""
    table, index = build_table(start, stop), np.arange(start, stop)
    return table.assign(
        amount=table.amount.mask(index % 17 == 3, np.inf).mask(index % 19 == 5, -999),
        embedding=list(index[:, None] ** 3 * [11, 13, 17] % 103 / 64),
    )


def build_days(start, stop):
    table = build_extended_table(start, stop)
    day = np.datetime64("2024-01-01") + (np.arange(start, stop) // 12).astype("m8[D]")
    return table.assign(day=day, rate=table.rate.mask(day == np.datetime64("2024-01-12"), 9.0))


def build_flags(start, stop):
    return 1.0 * (np.arange(start, stop)[:, None] ** 3 * 58 % 1009 < 30)


def test_format_1_batch_fixture_gives_the_recorded_result():
    detector = mk.DriftDetector.load(FIXTURES / "batch-1.mmdkit")
    assert detector.block_size is None
    options = (detector.alpha, detector.min_effect, detector.n_resamples, detector.seed)
    assert options == (0.1, 0.001, 199, 1) and detector.kernel == KERNEL
    result = detector.test(build_table(60, 100))
    assert result.statistic == pytest.approx(0.02710498220744, abs=1e-12)
    assert result.effect.low == pytest.approx(-0.005641795727, abs=1e-10)
    assert result.reject and result.drifted_columns == ["plan", "amount"]


@pytest.mark.parametrize("rows_per_update", [1, 4])
def test_format_1_online_fixture_gives_the_recorded_statistics(rows_per_update):
    detector = mk.OnlineDriftDetector.load(FIXTURES / "online-1.mmdkit")
    assert (detector.window, detector.ert, detector.time) == (8, 50, 15)
    starts = range(75, 79, rows_per_update)
    results = [detector.update(build_table(start, start + rows_per_update)) for start in starts]
    expected = [0.00508973243325, 0.06184328634109, 0.05650837003397, 0.07608155114105]
    statistics = np.concatenate([result.statistic for result in results])
    assert statistics == pytest.approx(expected, abs=1e-12)
    assert results[-1].threshold[-1] == 0.07456330012856836


@pytest.mark.parametrize(("detector_class", "name"), FIXTURE_NAMES)
def test_format_1_fixture_is_saved_as_format_2_without_loss(detector_class, name, tmp_path):
    detector_class.load(FIXTURES / f"{name}-1.mmdkit").save(tmp_path / name)
    (old, old_version), (new, new_version) = (
        read_archive(path) for path in (FIXTURES / f"{name}-1.mmdkit", tmp_path / name)
    )
    assert (old_version, new_version) == (1, 2) and old["kernel"] == new["kernel"]
    for section in ("encoding", "reference", "state"):
        np.testing.assert_equal({key: new[section][key] for key in old[section]}, old[section])
    assert not new["encoding"]["compresses_tails"] and not new["state"].get("tie_probability")


def test_format_2_batch_fixture_gives_the_recorded_result():
    detector = mk.DriftDetector.load(FIXTURES / "batch-2.mmdkit")
    options = (detector.alpha, detector.min_effect, detector.n_resamples, detector.block_size)
    assert options == (0.1, 0.001, 199, "auto") and detector.kernel == KERNEL
    assert detector._metadata == {"source": "fixture"}
    result = detector.test(build_extended_table(60, 100))
    assert result.statistic == pytest.approx(0.01060999361767, abs=1e-12)
    assert result.reject and result.drifted_columns[0] == "plan"


@pytest.mark.parametrize("rows_per_update", [1, 200])
def test_format_2_online_fixture_gives_the_recorded_alarms(rows_per_update):
    detector = mk.OnlineDriftDetector.load(FIXTURES / "online-2.mmdkit")
    assert (detector.window, detector.ert, detector.time) == (8, 50, 15)
    starts = range(415, 615, rows_per_update)
    results = [detector.update(build_flags(start, start + rows_per_update)) for start in starts]
    alarms = np.flatnonzero(np.concatenate([result.drift for result in results]))
    assert alarms.tolist() == [10, 11, 12, 14, 15, 16, 17, 99]
    assert results[-1].statistic[-1] == pytest.approx(-0.00879715105244, abs=1e-12)


@pytest.mark.parametrize(
    ("detector_class", "name"),
    [*FIXTURE_NAMES, (mk.DriftDetector, "periods"), (mk.DriftHistory, "history")],
)
def test_saving_a_format_2_fixture_reproduces_its_bytes(
    detector_class, name, tmp_path, monkeypatch
):
    monkeypatch.setattr("mmdkit._drift.serialization.__version__", "0.1.0")
    detector_class.load(FIXTURES / f"{name}-2.mmdkit").save(tmp_path / name)
    assert (tmp_path / name).read_bytes() == (FIXTURES / f"{name}-2.mmdkit").read_bytes()


def test_period_fixtures_give_the_recorded_history():
    detector = mk.DriftDetector.load(FIXTURES / "periods-2.mmdkit")
    options = (detector.period, detector.columns, detector.alpha)
    assert options == ("day", ["amount", "rate", "plan", "embedding"], 0.1)
    with pytest.warns(InconclusiveWarning):
        repeated = detector.test_periods(build_days(108, 146))
    for history in (repeated, mk.DriftHistory.load(FIXTURES / "history-2.mmdkit")):
        assert history.score[1:] == pytest.approx(
            [1.7680845, 14.6572421, np.nan], abs=1e-6, nan_ok=True
        )
        assert history["2024-01-12"].drifted_columns == ["rate"]
        assert len(history["2024-01-12"].rank_segments(by="new").to_frame()) == 2
