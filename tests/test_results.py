"""The repr, serialization and plots of results."""

import json
import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure

import mmdkit as mk
from mmdkit.exceptions import DataError, InconclusiveWarning

X, Y = np.random.default_rng(0).normal(size=(2, 80, 2))


def run_inconclusive_test():
    with pytest.warns(InconclusiveWarning):
        return mk.mmd_test([1, 1], [1, 1])


RESULTS = [
    *(mk.mmd_test(X, Y + 0.3, method=m, rng=0) for m in ("auto", "fuse", "linear", "mcdiarmid")),
    mk.mmd_test(X, Y + 30, rng=0),
    mk.mmd_test([1] * 5, [1] * 5),
    run_inconclusive_test(),
    mk.hsic_test(X, Y, rng=0),
]


def test_repr_starts_with_verdict():
    first, *details = repr(mk.mmd_test(X, Y + 3, rng=0)).splitlines()
    assert first == "MMD test: the samples differ (p = 0.001 <= alpha = 0.05)"
    assert "  method: permutation, exact level, 999 draws, seed 0" in details


@pytest.mark.parametrize("result", RESULTS)
def test_result_survives_json_and_pickle(result):
    fields = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (fields["pvalue"], fields["reject"]) == (result.pvalue, result.reject)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


@pytest.mark.parametrize("result", RESULTS)
def test_plot_marks_threshold_and_statistic(result):
    labels = " ".join(result.plot(Figure().subplots()).get_legend_handles_labels()[1])
    assert f"observed, {result.statistic:.3g}" in labels
    assert ("threshold" in labels) == np.isfinite(result.threshold)


def test_witness_plot_in_one_dimension():
    witness = mk.witness(X[:, 0], Y[:, 0] + 1)
    grid, values = witness.plot(Figure().subplots()).lines[0].get_data()
    np.testing.assert_allclose(values, witness(grid))


def test_witness_plot_supports_at_most_two_columns():
    grid_values = mk.witness(X, Y + 2).plot(Figure().subplots()).collections[0].get_array()
    assert grid_values[20, 20] > 0 > grid_values[60, 60]
    with pytest.raises(DataError, match="one or two numeric columns"):
        mk.witness(np.hstack([X, X]), np.hstack([Y, Y])).plot()


def test_truth_value_equals_reject():
    assert [bool(result) for result in RESULTS] == [result.reject for result in RESULTS]
    detector = mk.DriftDetector(X, min_effect=0.3, rng=0)
    assert [bool(detector.test(Y + shift)) for shift in (0, 0.7, 9)] == [False, False, True]


def test_interval_is_json_serializable():
    interval = mk.mmd_interval(X, Y)
    assert json.loads(json.dumps(interval.to_dict()))["high"] == interval.high
