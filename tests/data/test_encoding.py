"""The table encoder's column layout, and agreement between its entry points."""

import numpy as np
import pandas as pd
import pytest

from mmdkit._data.column_statistics import MIN_INDICATOR_DEVIATION
from mmdkit._data.encoding import TableEncoder, validate_table
from mmdkit._data.samples import validate_samples, validate_two_samples
from mmdkit._data.scaling import ScalingPolicy
from mmdkit.exceptions import MissingValueError, NumericRangeError
from tabular import generate_mixed_table

FRAME = pd.DataFrame(
    {"color": ["red", "blue", None, "red"], "a": [1, np.nan, 3, 5], "b": [0.0, 0, 4, 4]}
)


def fit_encoder(data, standardize=True, missing_policy="indicator"):
    table = validate_table(data, "reference")
    return TableEncoder.fit(table, standardize=standardize, missing_policy=missing_policy)


def encode_to_array(encoder, data, **options):
    (array,) = encoder.encode(data, "batch", **options).rows.arrays
    return array


def test_layout_is_numbers_then_indicators_then_codes():
    encoder = fit_encoder(FRAME, standardize=False)
    assert encoder.encoded_column_names == ["a", "b", "a", None, "color"]
    assert encode_to_array(encoder, FRAME.assign(b=[0, 0, 4, np.nan])).tolist() == [
        [1, 0, 0, 0, 0],
        [3, 0, 1, 0, 1],
        [3, 4, 0, 0, -1],
        [5, 2, 0, 1, 0],
    ]


@pytest.mark.parametrize(("columns", "expected"), [(["b"], 1), (["b", "color"], 0.5)])
def test_standard_deviation_is_halved_with_categorical_columns(columns, expected):
    array = encode_to_array(fit_encoder(FRAME[columns]), FRAME[columns])
    assert array[:, 0].tolist() == [-expected, -expected, expected, expected]


def test_statistics_use_only_fit_indices():
    table = validate_table([1.0, 100, 3, 200], "reference")
    encoder = TableEncoder.fit(table, np.array([0, 2]), standardize=True, missing_policy="raise")
    assert np.concatenate(encoder.statistics).tolist() == [2, 1, 0]


def test_constant_column_becomes_signed_indicator():
    encoder = fit_encoder(np.full(5, 0.1), missing_policy="raise")
    array = encode_to_array(encoder, np.array([0.1, np.float32(0.1), 0.2, -1e9]))
    assert array[:, 0] * MIN_INDICATOR_DEVIATION == pytest.approx([0, 0, 1, -1])


def test_missing_policy_raise_rejects_missing_values():
    encoder = fit_encoder(FRAME.dropna(), missing_policy="raise")
    with pytest.raises(MissingValueError) as raised:
        encoder.encode(FRAME, "batch")
    assert (raised.value.argument, raised.value.row, raised.value.column) == ("batch", 1, "a")


def test_values_beyond_float32_reference_raise():
    encoder = fit_encoder(np.arange(4, dtype=np.float32), standardize=False)
    with pytest.raises(NumericRangeError, match="batch has values too large for a float32"):
        encoder.encode([1e31], "batch")


def test_stable_codes_of_unseen_categories_are_independent_of_order():
    encoder = fit_encoder(FRAME.color)
    forward, backward = (
        encode_to_array(encoder, pd.Series(values), stable_codes=True)[:, 0].tolist()
        for values in (["green", "gray"], ["gray", "green"])
    )
    assert forward == backward[::-1]
    assert len({0, 1, *forward}) == 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("missing_policy", ["raise", "indicator"])
def test_fast_path_matches_encode(dtype, standardize, missing_policy):
    reference, batch = np.random.default_rng(0).normal(3, 5, size=(2, 30, 4)).astype(dtype)
    encoder = fit_encoder(reference, standardize, missing_policy)
    expected = encode_to_array(encoder, batch)
    np.testing.assert_array_equal(encoder.try_encode_float_array(batch), expected, strict=True)
    for value in (np.nan, np.inf, 1e9):
        batch[0, 0] = value
        assert encoder.try_encode_float_array(batch) is None


@pytest.mark.parametrize("standardize", [False, True])
def test_decode_inverts_encode(standardize):
    frame = generate_mixed_table(np.random.default_rng(0), 200).assign(text=list(np.eye(200, 3)))
    frame.loc[:3, "amount"] = [np.inf, -np.inf, 1e9, -999]
    encoder, table = fit_encoder(frame, standardize), validate_table(frame, "frame")
    decoded = encoder.decode(encoder.encode(frame, "frame"))
    assert decoded.schema == table.schema
    np.testing.assert_allclose(decoded.numeric_values, table.numeric_values, atol=1e-9)
    np.testing.assert_equal(decoded.categorical_columns, table.categorical_columns)


def test_pooled_numeric_tables_are_not_copied():
    x, y = np.random.default_rng(0).normal(size=(2, 10, 3))
    rows = validate_two_samples(pd.DataFrame(x, copy=False), y).rows
    assert np.shares_memory(rows.arrays[0], x) and np.shares_memory(rows.arrays[1], y)


@pytest.mark.parametrize("standardize", [False, True])
def test_pooled_encoding_is_independent_of_sample_assignment(standardize):
    table = validate_table(generate_mixed_table(np.random.default_rng(0), 90).dropna(), "x")
    order = np.random.default_rng(1).permutation(len(table))
    samples = [table.select_rows(indices) for indices in np.split(order, [20])]
    scaling = ScalingPolicy.TABLES if standardize else ScalingPolicy.NEVER
    (expected,) = validate_samples({"x": table}, scaling=scaling)[0].arrays
    actual = np.vstack(validate_two_samples(*samples, scaling=scaling).rows.arrays)
    np.testing.assert_array_equal(actual, expected[order])
    assert (expected[:, 0].std() < 1) == standardize
