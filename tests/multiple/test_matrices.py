"""`compute_mmd_matrix` and `compute_hsic_matrix` agree with the statistics of single pairs."""

import datetime
import itertools

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
from mmdkit.exceptions import DroppedRowsWarning, MissingValueError, SampleSizeError
from support import TOLERANCE

RNG = np.random.default_rng(0)
LABELS = RNG.permutation(np.repeat(["c", "a", "d", "b"], [2, 70, 200, 33]))
DATA = RNG.normal(size=(len(LABELS), 3)) + (LABELS == "a")[:, None]


@pytest.mark.parametrize("estimator", ["unbiased", "biased"])
@pytest.mark.parametrize("kernel", [mk.Gaussian(2), "energy", "linear", lambda a, b: a @ b.T])
def test_mmd_matrix_matches_mmd2(kernel, estimator):
    matrix = mk.compute_mmd_matrix(DATA, LABELS, kernel=kernel, estimator=estimator)
    assert matrix.names == ("a", "b", "c", "d")
    assert (matrix.values == matrix.values.T).all()
    assert not matrix.values.diagonal().any()
    for (i, a), (j, b) in itertools.combinations(enumerate(matrix.names), 2):
        expected = mk.mmd2(DATA[a == LABELS], DATA[b == LABELS], kernel=kernel, estimator=estimator)
        assert matrix.values[i, j] == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_two_groups_have_the_default_bandwidth_and_scales_of_mmd2(dtype):
    frame, is_first = pd.DataFrame((DATA * [1, 1, 1e4]).astype(dtype)), LABELS == "a"
    frame["sign"] = DATA[:, 0] > 0
    value = mk.compute_mmd_matrix(frame, is_first).values[0, 1]
    assert value == pytest.approx(mk.mmd2(frame[is_first], frame[~is_first]), abs=TOLERANCE[dtype])


def test_labels_may_be_dates_or_several_columns():
    days = np.arange(len(DATA)) % 2
    dates = (np.datetime64("2024-03-01") + days.astype("m8[D]")).astype("M8[ns]")
    expected = (datetime.datetime(2024, 3, 1), datetime.datetime(2024, 3, 2))
    assert mk.compute_mmd_matrix(DATA, dates).names == expected
    labels = pd.DataFrame({"day": days, "kind": np.where(LABELS == "a", "a", "other")})
    expected = ((0, "a"), (0, "other"), (1, "a"), (1, "other"))
    assert mk.compute_mmd_matrix(DATA, labels).names == expected


def test_mmd_matrix_omits_missing_values_and_labels():
    data = np.where((LABELS == "b")[:, None], np.nan, DATA)
    labels = np.where(LABELS == "c", None, LABELS)
    with pytest.raises(MissingValueError, match=r"labels .*nan_policy"):
        mk.compute_mmd_matrix(DATA, labels)
    with pytest.warns(DroppedRowsWarning, match="35 rows"):
        matrix = mk.compute_mmd_matrix(data, labels, nan_policy="omit")
    assert matrix.names == ("a", "d")
    expected = mk.mmd2(DATA[LABELS == "a"], DATA[LABELS == "d"])
    assert matrix.values[0, 1] == pytest.approx(expected, abs=1e-12)


def test_mmd_matrix_refuses_unusable_labels():
    with pytest.raises(SampleSizeError, match="label 'b' has only one"):
        mk.compute_mmd_matrix([0, 1, 2], list("aab"))
    with pytest.raises(SampleSizeError, match="labels has 2 values"):
        mk.compute_mmd_matrix([0, 1, 2], [0, 0])
    with pytest.raises(SampleSizeError, match="10,001 distinct"):
        mk.compute_mmd_matrix(np.arange(10_001), np.arange(10_001), estimator="biased")


@pytest.mark.parametrize("row_count", [7, 1100])
def test_hsic_matrix_matches_hsic_on_mixed_types(row_count):
    rng = np.random.default_rng(0)
    shared, noise = rng.normal(size=(2, row_count))
    columns = {
        "normal": shared + noise,
        "cauchy": shared + rng.standard_cauchy(row_count),
        "count": rng.poisson(np.exp(shared)),
        "one flag": np.arange(row_count) == 3,
        "few categories": np.sign(shared).astype(str),
        "many categories": np.floor(150 * shared).astype(str),
        "vector": list(rng.normal(size=(row_count, 3)) + shared[:, None]),
        "constant": 2.5,
    }
    frame = pd.DataFrame(columns)
    matrix = mk.compute_hsic_matrix(frame)
    assert matrix.names == tuple(columns)
    assert (matrix.values == matrix.values.T).all()
    for (i, a), (j, b) in itertools.combinations_with_replacement(enumerate(columns), 2):
        expected = mk.hsic(frame[a], frame[b], normalize=True)
        assert matrix.values[i, j] == pytest.approx(expected, abs=2e-6)


def test_hsic_matrix_of_many_columns():
    values = np.random.default_rng(0).normal(size=(40, 70)).cumsum(axis=1)
    expected = [mk.hsic(values[:, 66], column, normalize=True) for column in values.T]
    np.testing.assert_allclose(mk.compute_hsic_matrix(values).values[66], expected, atol=2e-6)


def test_hsic_matrix_uses_the_common_rows_of_each_pair():
    values = DATA.cumsum(axis=1)
    values[:100, 0], values[250:, 1], values[102:, 2] = np.nan, np.nan, np.nan
    with pytest.warns(DroppedRowsWarning):
        matrix = mk.compute_hsic_matrix(values, nan_policy="omit")
    x, y = values[100:, 0], values[:250, 1]
    kernel_x, kernel_y = (mk.hsic_test(v, v, rng=0).kernel[0] for v in (x, y))
    expected = mk.hsic(x[:150], y[100:], kernel_x=kernel_x, kernel_y=kernel_y, normalize=True)
    assert matrix.values[0, 1] == pytest.approx(expected, abs=2e-6)
    assert np.argwhere(np.isnan(matrix.values)).tolist() == [[0, 2], [2, 0]]
    assert matrix.to_dict()["values"][0][2] is None
