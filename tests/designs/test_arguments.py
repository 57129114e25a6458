"""The forms that a design's arguments take, missing values, errors, and what the result records."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import mmdkit as mk
from mmdkit.exceptions import (
    ColumnMismatchError,
    DataError,
    DroppedRowsWarning,
    InconclusiveWarning,
    MissingValueError,
    OptionError,
    SampleSizeError,
)

X, Y = np.random.default_rng(0).exponential(size=(2, 60, 3))
CODES = np.arange(60) % 12
DISJOINT, SHARED = (CODES, CODES + 12), (CODES, CODES[::-1])
WEIGHTS = (1.0 + CODES % 3, 1.0 + CODES % 2)
CONTINUOUS = tuple(np.random.default_rng(1).normal(size=(2, 60)))
FREQUENCY = {"weights": WEIGHTS, "weight_type": "frequency"}
IMPORTANCE = {"weights": WEIGHTS, "weight_type": "importance"}
DESIGNS = [{"groups": DISJOINT}, {"paired": True}, {"given": SHARED}, FREQUENCY, IMPORTANCE]


def assert_same_result(actual, expected):
    assert actual.statistic == pytest.approx(expected.statistic, abs=1e-12)
    assert (actual.pvalue, actual.sizes) == (expected.pvalue, expected.sizes)


@pytest.mark.parametrize("option", ["groups", "given"])
@pytest.mark.parametrize(
    "convert",
    [
        lambda codes: codes.tolist(),
        lambda codes: codes.astype(np.uint64) + 2**63,
        lambda codes: codes * -(10**15),
        lambda codes: pd.Series(codes).map("user {}".format),
        lambda codes: pl.Series(codes.astype(str)),
        lambda codes: pd.Categorical(codes),
        lambda codes: np.datetime64("2020-01-01") + (codes % 6).astype("m8[D]"),
        lambda codes: codes % 6 / 4,
        lambda codes: pd.DataFrame({"a": codes // 3, "b": (codes % 3).astype(str)}),
    ],
)
def test_identifiers_of_any_type(option, convert):
    values = tuple(map(convert, SHARED))
    codes = tuple(codes % len(np.unique(np.array(values[0], str), axis=0)) for codes in SHARED)
    expected = mk.mmd_test(X, Y, **{option: codes}, rng=0).statistic
    assert mk.mmd_test(X, Y, **{option: values}, rng=0).statistic == pytest.approx(expected)


def test_integers_match_equal_floats_and_named_columns_match_in_any_order():
    expected = mk.mmd_test(X, Y, given=(CODES % 6, CODES % 6), rng=0).statistic
    frame = pd.DataFrame({"a": CODES % 2, "b": CODES % 3})
    for given in ((CODES % 6, CODES % 6.0), (frame, frame[["b", "a"]])):
        assert mk.mmd_test(X, Y, given=given, rng=0).statistic == pytest.approx(expected)


def test_only_many_distinct_floats_are_a_continuous_context():
    assert mk.mmd_test(X, Y, given=CONTINUOUS, rng=0).method == "regression"
    rounded = tuple(np.round(values / 2) for values in CONTINUOUS)
    assert mk.mmd_test(X, Y, given=rounded, rng=0).level == "exact"


@pytest.mark.parametrize("design", DESIGNS, ids=lambda design: str([*design.values()][-1])[:10])
def test_omitting_a_row_omits_its_design_entries(design):
    x, y = X.copy(), Y.copy()
    x[3, 1] = y[[7, 20], 0] = np.nan
    dropped = ([3, 7, 20],) * 2 if "paired" in design else ([3], [7, 20])

    def drop_rows(arrays):
        return tuple(np.delete(a, rows, axis=0) for a, rows in zip(arrays, dropped, strict=True))

    complete = {key: drop_rows(v) if type(v) is tuple else v for key, v in design.items()}
    actual = mk.mmd_test(x, y, nan_policy="omit", rng=0, **design)
    assert_same_result(actual, mk.mmd_test(*drop_rows((x, y)), rng=0, **complete))
    assert actual.dropped == tuple(map(len, dropped))


@pytest.mark.parametrize("option", ["groups", "given", "weights"])
def test_a_missing_design_entry(option):
    values = pd.Series(1 + CODES % 6, dtype="Int64").mask(np.arange(60) == 5)
    options = {"weight_type": "frequency", "rng": 0}
    with pytest.raises(MissingValueError, match="nan_policy") as error:
        mk.mmd_test(X, Y, **{option: (1 + CODES % 6, values)}, **options)
    assert (error.value.argument, error.value.row) == (f"{option}[1]", 5)
    actual = mk.mmd_test(X, Y, **{option: (1 + CODES % 6, values)}, nan_policy="omit", **options)
    complete = {option: (1 + CODES % 6, values.dropna())}
    assert_same_result(actual, mk.mmd_test(X, np.delete(Y, 5, axis=0), **complete, **options))
    assert actual.dropped == (0, 1)


def test_zero_weights_are_not_missing_values():
    weights = (np.where(CODES == 0, 0, 1.5), None)
    assert mk.mmd2(X, Y, weights=weights) == pytest.approx(mk.mmd2(X[CODES > 0], Y))
    assert mk.mmd_test(X, Y, weights=weights, weight_type="importance").dropped == (0, 0)
    with pytest.warns(DroppedRowsWarning, match="5 rows"):
        mk.mmd2(X, Y, weights=(np.where(CODES == 0, np.nan, 1), None), nan_policy="omit")


def test_a_zero_importance_weight_keeps_the_other_row_of_its_pair():
    weights = (np.minimum(CODES, 1), None)
    assert mk.mmd_test(X, Y, paired=True, weights=weights, weight_type="importance").sizes == (
        55,
        60,
    )


def test_paired_groups_need_both_samples():
    groups = (CODES, np.maximum(CODES, 1))
    with pytest.raises(MissingValueError, match=r"row 0 of groups\[0\]"):
        mk.mmd_test(X, Y, groups=groups, paired=True)
    result = mk.mmd_test(X, Y, groups=groups, paired=True, nan_policy="omit")
    assert (result.dropped, result.effective_sizes) == ((5, 0), (11, 11))


@pytest.mark.parametrize(
    ("options", "error", "pattern"),
    [
        ({"weights": WEIGHTS}, OptionError, "frequency.*importance"),
        ({"weights": WEIGHTS, "weight_type": "survey"}, OptionError, "weight_type must be"),
        ({"groups": CODES}, OptionError, "tuple of two arrays"),
        ({"given": (CODES, None)}, OptionError, "tuple of two arrays"),
        ({"groups": ("a", "b")}, OptionError, "tuple of two arrays"),
        ({"paired": "yes"}, OptionError, "True or False"),
        ({"paired": True, "given": SHARED}, OptionError, "within each pair"),
        ({"given": SHARED, **IMPORTANCE}, OptionError, "invalid with weight_type"),
        ({"given": CONTINUOUS, "groups": DISJOINT}, OptionError, "does not support groups"),
        ({"given": SHARED, "tolerance": 0.1}, OptionError, "continuous column"),
        ({"tolerance": 0.1}, OptionError, "continuous column"),
        ({"paired": True, "method": "spectral"}, OptionError, "independent, unweighted"),
        ({"paired": True, "method": "learned"}, OptionError, "random half"),
        ({"paired": True, "block_size": 5}, OptionError, "block number in groups"),
        ({"groups": (CODES, CODES[1:])}, SampleSizeError, r"groups\[1\] has 59"),
        ({"given": (CODES, np.c_[CODES, CODES])}, ColumnMismatchError, "same columns"),
        ({"groups": DISJOINT, "given": (np.arange(60) % 5,) * 2}, DataError, "constant within"),
        ({"paired": True, **FREQUENCY}, DataError, "3 and 1 at row 2"),
        ({**FREQUENCY, "weights": (None, CODES / 2)}, DataError, "integers.*0.5 at row 1"),
        ({**FREQUENCY, "weights": (None, CODES * 10**8)}, DataError, "at most 999,999,999"),
        ({**IMPORTANCE, "weights": (-CODES, None)}, DataError, "non-negative, got -1 at row 1"),
        ({**IMPORTANCE, "weights": (CODES + np.inf, None)}, DataError, "finite"),
        ({**IMPORTANCE, "weights": (0 * CODES, None)}, DataError, "positive value"),
        ({**IMPORTANCE, "weights": (X, None)}, DataError, "one number per row"),
    ],
)
def test_errors_give_the_reason(options, error, pattern):
    with pytest.raises(error, match=pattern):
        mk.mmd_test(X, Y, **options)


def test_errors_of_other_arguments():
    with pytest.raises(SampleSizeError, match="60 rows and y has 59"):
        mk.mmd_test(X, Y[1:], paired=True)
    frame = pd.DataFrame(X)
    with pytest.raises(DataError, match="different orders"):
        mk.mmd_test(frame, frame[::-1], paired=True)
    with pytest.raises(DataError, match="different orders"):
        mk.mmd_test(frame, Y, groups=(pd.Series(CODES)[::-1], CODES))
    with pytest.raises(OptionError, match="does not use weights"):
        mk.mmd2(X, Y, weights=WEIGHTS, estimator="linear")
    with pytest.raises(OptionError, match="assumes independent rows"):
        mk.mmd_interval(X, Y, paired=True, method="bernstein")
    with pytest.raises(SampleSizeError, match="one has 3"):
        mk.mmd_interval(X, Y, groups=(CODES % 3, CODES + 3))


def test_the_result_records_the_design():
    assert mk.mmd_test(X, Y).design == ()
    result = mk.mmd_test(X, Y, groups=DISJOINT, given=(CODES % 2, CODES % 3), rng=0)
    record = json.loads(json.dumps(result.to_dict()))
    assert (record["design"], record["effective_sizes"]) == (["groups", "given"], [12, 8])
    assert record["unmatched_fraction"] == pytest.approx(20 / 120)
    assert "design: groups, given; 12 and 8 independent units" in repr(result)
    assert "20 of 120 rows (16.7%)" in result.notes[0]
    assert "12 of 12 groups occur in both" in mk.mmd_test(X, Y, groups=SHARED, rng=0).notes[0]
    assert mk.mmd_interval(X, Y, paired=True).to_dict()["design"] == ["paired"]


@pytest.mark.parametrize(
    ("design", "pattern"),
    [
        ({"groups": (CODES % 3, CODES % 3 + 3)}, "groups have only 20 arrangements"),
        ({"groups": (CODES % 1, CODES + 1)}, "at least 2 groups"),
        ({"groups": (CODES % 5, CODES % 5), "paired": True}, "pairs have only 32 arrangements"),
        ({"given": DISJOINT}, r"120 of 120 rows"),
        ({**IMPORTANCE, "weights": (2.0**CODES, None)}, "effective sample size of 15"),
        ({**IMPORTANCE, "weights": (10.0 ** (-5 * np.arange(60)), None)}, "sample size of 1,"),
    ],
)
def test_too_few_units_are_inconclusive(design, pattern):
    with pytest.warns(InconclusiveWarning, match=pattern):
        result = mk.mmd_test(X, Y + 10, **design)
    assert result.inconclusive


@pytest.mark.parametrize("design", DESIGNS, ids=lambda design: str([*design.values()][-1])[:10])
@pytest.mark.parametrize("method", ["auto", "fuse", "aggregate", "nystrom"])
def test_constant_samples_and_mixed_tables(design, method):
    options = {"method": method, "rng": 0, "n_resamples": 99, **design}
    assert mk.mmd_test(*np.ones((2, 60, 2), np.float32), **options).pvalue == 1
    x, y = (
        pd.DataFrame({"large": 1e6 * rows[:, 0], "small": rows[:, 1], "flag": rows[:, 2] > 1})
        for rows in (X, Y + np.array([0, 3, 0]))
    )
    assert mk.mmd_test(x, y, **options).pvalue <= 0.02


@pytest.mark.parametrize("option", ["groups", "given", "weights"])
def test_bins_give_the_same_bits_on_any_threads(option):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 1100, 4)).astype(np.float32)
    design = {option: tuple(rng.integers(1, 90, size=(2, 1100))), "weight_type": "importance"}
    first, second = (mk.mmd_test(x, y, rng=1, n_threads=count, **design) for count in (1, 2))
    assert first.statistic == second.statistic
    np.testing.assert_array_equal(first.null_distribution, second.null_distribution)
