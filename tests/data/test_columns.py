"""Vector columns, infinite values, mixed objects and pandas indexes."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mmdkit as mk
from mmdkit._data.samples import validate_two_samples
from mmdkit._data.scaling import ScalingPolicy
from mmdkit.exceptions import ColumnMismatchError, DataError, InfiniteValueError, MissingValueError

X, Y = np.random.default_rng(0).normal(size=(2, 200, 8)) * np.arange(1, 9)
AGES = np.random.default_rng(1).normal(40, 10, (2, 200))


def build_arrow_table(vectors, ages, list_type):
    values = [None if vector is None else vector.tolist() for vector in vectors]
    return pa.table({"text": pa.array(values, list_type), "age": ages})


BUILDERS = {
    "pandas arrays": lambda vectors, ages: pd.DataFrame({"text": list(vectors), "age": ages}),
    "arrow list": lambda *data: build_arrow_table(*data, pa.list_(pa.float64())),
    "arrow array": lambda *data: build_arrow_table(*data, pa.list_(pa.float64(), 8)),
    "polars list": lambda *data: pl.from_arrow(BUILDERS["arrow list"](*data)),
    "polars array": lambda *data: pl.from_arrow(BUILDERS["arrow array"](*data)),
    "pandas lists": lambda *data: pd.DataFrame(BUILDERS["arrow list"](*data).to_pydict()),
    "pandas on Arrow": lambda *data: BUILDERS["arrow list"](*data).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
}
build_frame = BUILDERS["pandas arrays"]


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_vector_column_is_scaled_as_one(build):
    x, y = build(X, AGES[0]), build(Y, AGES[1])
    expected = mk.mmd2(np.column_stack([X, AGES[0]]), np.column_stack([Y, AGES[1]]))
    assert mk.mmd2(x, y, scale=False) == pytest.approx(expected, abs=1e-14)
    rows = np.vstack(validate_two_samples(x, y, scaling=ScalingPolicy.TABLES).rows.arrays)
    variances = np.vstack([X, Y]).var(axis=0)
    np.testing.assert_allclose(rows.var(axis=0), [*variances / variances.sum(), 1])
    assert mk.mmd2(x["text"], y["text"]) == mk.mmd2(X, y["text"]) == mk.mmd2(X, Y)


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_missing_vector_is_a_missing_value(build):
    x, y = build(X, AGES[0]), build([None] * 60 + list(Y[60:]), AGES[1])
    with pytest.raises(MissingValueError) as raised:
        mk.mmd2(x, y)
    assert (raised.value.row, raised.value.column) == (0, "text")
    assert mk.mmd_test(x, y, nan_policy="omit", n_resamples=39).dropped == (0, 60)
    assert mk.DriftDetector(x, rng=0).test(y).drifted_columns == ["text"]


@pytest.mark.parametrize(
    ("vectors", "ages", "expected"),
    [
        (Y + 3 * np.eye(8)[0], AGES[1], "text"),
        (Y, AGES[1] + 10, "age"),
        ([None] * 200, AGES[1], "text"),
    ],
)
def test_detector_reports_vector_as_one_column(vectors, ages, expected, tmp_path):
    detector, batch = mk.DriftDetector(build_frame(X, AGES[0]), rng=0), build_frame(vectors, ages)
    result = detector.test(batch)
    assert result.drifted_columns == [expected] and set(result.columns) == {"text", "age"}
    detector.save(tmp_path / "detector")
    assert mk.DriftDetector.load(tmp_path / "detector").test(batch).to_dict() == result.to_dict()


def test_invalid_vectors_name_the_column():
    x = build_frame(X, AGES[0])
    with pytest.raises(ColumnMismatchError, match="length 8 in x and 7 in y") as raised:
        mk.mmd2(x, build_frame(Y[:, 1:], AGES[1]))
    assert raised.value.column == "text"
    for vectors in ([[1.0], [1.0, 2.0]], [["a"], ["b"]], [[], []]):
        with pytest.raises(DataError, match="not numeric vectors of one length") as raised:
            mk.mmd2(x, build_frame(vectors, [1, 2]))
        assert (raised.value.argument, raised.value.column) == ("y", "text")


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_infinity_is_a_value_in_a_detector_table(scale, dtype):
    def build_ratios(rows, value):
        frame = pd.DataFrame({"ratio": rows[:, 0], "other": rows[:, 1]})
        frame.loc[np.random.default_rng(0).random(200) < 0.2, "ratio"] = value
        return frame.astype(dtype)

    detector = mk.DriftDetector(build_ratios(X, np.inf), scale=scale, rng=0)
    assert not detector.test(build_ratios(Y, np.inf)).reject
    for value in (-np.inf, np.nan, 0.0):
        assert detector.test(build_ratios(Y, value)).drifted_columns == ["ratio"]
    finite_detector = mk.DriftDetector(build_ratios(X, 0.0), scale=scale, rng=0)
    assert finite_detector.test(build_ratios(Y, np.inf)).drifted_columns == ["ratio"]
    with pytest.raises(InfiniteValueError):
        detector.test(build_ratios(Y, np.inf).to_numpy())


@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray, lambda frame: frame["code"]])
def test_mixed_objects_are_categories_if_the_reference_has_those(convert):
    codes = np.random.default_rng(0).choice(np.array(["a", 1, 2.5], object), 400)
    reference = pd.DataFrame({"code": pd.Categorical(codes[:200])})
    batch = pd.DataFrame({"code": codes[200:]})
    detector, declared_batch = mk.DriftDetector(reference, rng=0), batch.astype("category")
    assert detector.test(convert(batch)).to_dict() == detector.test(declared_batch).to_dict()
    assert mk.mmd2(reference, convert(batch)) == mk.mmd2(reference, declared_batch)
    assert detector.test(pd.DataFrame({"code": np.ones(50)})).drifted_columns == ["code"]


@pytest.mark.parametrize("function", [mk.hsic, mk.hsic_test])
def test_indexes_in_different_orders_raise(function):
    frame = pd.DataFrame(X[:50, :2], columns=["a", "b"])
    shuffled = frame.b.sample(frac=1, random_state=0)
    with pytest.raises(DataError, match=r"x\.index \(0, 1, 2, .* y\.index .* different orders"):
        function(frame[["a"]], shuffled)


def test_other_indexes_pair_by_position():
    frame = pd.DataFrame(X[:50, :2], columns=["a", "b"]).sample(frac=1, random_state=0)
    a, b = frame.a.to_numpy(), frame.b.to_numpy()
    assert mk.hsic(frame.a, frame.b) == mk.hsic(frame.a, b) == mk.hsic(a, b)
    assert mk.hsic(frame.a.iloc[1:], frame.b.iloc[:-1]) == mk.hsic(a[1:], b[:-1])


@pytest.mark.parametrize(
    "call",
    [
        lambda rows: mk.DriftDetector(rows),
        lambda rows: mk.DriftDetector(X).test(rows),
        lambda rows: mk.Gaussian()(X, rows),
        lambda rows: mk.witness(X, Y, nan_policy="omit")(rows),
    ],
)
def test_error_names_no_option_that_the_caller_lacks(call):
    with pytest.raises(MissingValueError) as raised:
        call(np.where(Y > 3, np.nan, Y))
    assert "nan_policy" not in str(raised.value)
