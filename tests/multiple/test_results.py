"""The conversions and plots of `MultipleTestResult` and `StatisticMatrix`."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure

import mmdkit as mk

X, Y, Z = np.random.default_rng(0).normal(size=(3, 40, 2))
NAME = r"$\cost$"  # not valid as Matplotlib's math text


@pytest.fixture(scope="module")
def result():
    return mk.run_mmd_tests({"same": (X, Y), NAME: (X, Z + 2)}, rng=0)


def test_result_conversions(result):
    record, frame = json.loads(json.dumps(result.to_dict())), result.to_frame()
    assert record["names"] == frame.index.tolist() == ["same", NAME]
    for name in ("statistic", "pvalue", "adjusted_pvalue", "reject", "inconclusive", "dropped"):
        assert record[name] == frame[name].tolist() == getattr(result, name).tolist()
    verdict, _, first_row, _ = repr(result).splitlines()
    assert verdict == "1 of 2 MMD tests rejected (false discovery rate 0.05)"
    assert first_row.split()[::4] == [NAME, "rejected"]


def test_result_plot_shows_the_pvalues_and_the_thresholds(result):
    axes = result.plot(Figure().add_subplot())
    axes.figure.draw_without_rendering()
    lines = {line.get_label(): list(line.get_ydata()) for line in axes.lines}
    assert lines["not rejected"] + lines["rejected"] == result.pvalue.tolist()
    assert lines["threshold"] == [0.025, 0.05]
    assert axes.texts[0].get_text() == f"1. {NAME}"


def test_matrix_conversions_and_plot():
    matrix = mk.compute_mmd_matrix(np.vstack([X, Y + 1]), [NAME] * 40 + ["b"] * 40)
    value = matrix.values[0, 1]
    assert matrix.to_frame().loc["b", NAME] == matrix.to_dict()["values"][1][0] == value
    axes = matrix.plot(Figure().add_subplot())
    axes.figure.draw_without_rendering()
    assert axes.images[0].get_array().compressed().tolist() == [value, value]
    assert [label.get_text() for label in axes.get_yticklabels()] == [NAME, "b"]
