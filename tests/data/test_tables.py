"""Data frames in the statistics and tests."""

import datetime
import decimal
import importlib
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mmdkit as mk
import reference
from mmdkit.exceptions import (
    ColumnMismatchError,
    DataError,
    DroppedRowsWarning,
    InfiniteValueError,
    KernelError,
    MissingValueError,
    NumericRangeError,
    SampleSizeError,
)
from tabular import generate_mixed_table

LIBRARIES = {
    "pandas": lambda frame: frame,
    "pandas, nullable": lambda frame: frame.convert_dtypes(),
    "pandas on Arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "polars, lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "arrow batch": lambda frame: pa.RecordBatch.from_pandas(frame, preserve_index=False),
}
NUMBERS = np.array([0.0, 1, 3, 7, 2, 4, 5, 11])
DAYS = [datetime.date(2024, 2, 25) + datetime.timedelta(days) for days in NUMBERS]
MIDNIGHTS = pd.Series(pd.to_datetime(DAYS))


def generate_samples(row_count=120):
    frame = generate_mixed_table(np.random.default_rng(0), row_count)
    return frame[: row_count // 2], frame[row_count // 2 :]


def test_different_categories_are_at_distance_one():
    rng = np.random.default_rng(0)
    numbers, colors, flags = rng.normal(size=50), rng.integers(0, 4, 50), rng.random(50) < 0.5
    frame = pd.DataFrame(
        {"color": [f"c{code}" for code in colors], "number": numbers, "flag": flags}
    )
    one_hot = np.column_stack([numbers, np.eye(4)[colors] / np.sqrt(2), flags])
    for kernel in (
        mk.Gaussian(1.3),
        mk.Energy(),
        mk.Gaussian(reference.compute_median_distance(one_hot)),
    ):
        expected = reference.compute_mmd2(one_hot[:20], one_hot[20:], kernel)
        assert mk.mmd2(frame[:20], frame[20:], kernel=kernel) == pytest.approx(expected, abs=1e-12)
    assert mk.mmd2(frame[:20], frame[20:], scale=False) == pytest.approx(expected, abs=1e-12)
    target = rng.normal(size=50) + colors
    assert mk.hsic(frame, target, scale=False) == pytest.approx(mk.hsic(one_hot, target), abs=1e-12)


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_library_gives_the_same_result(library):
    x, y = generate_samples()
    expected = mk.mmd_test(x, y, nan_policy="omit", rng=0)
    actual = mk.mmd_test(LIBRARIES[library](x), y, nan_policy="omit", rng=0)
    assert actual.to_dict() == expected.to_dict()
    assert actual.dropped == (x.isna().any(axis=1).sum(), y.isna().any(axis=1).sum())
    detector = mk.DriftDetector(LIBRARIES[library](x), rng=0)
    assert detector.test(y).to_dict() == mk.DriftDetector(x, rng=0).test(y).to_dict()


def test_columns_match_by_name():
    frame = generate_samples()[0].dropna()
    assert mk.mmd2(frame, frame.iloc[:, ::-1], estimator="biased") == pytest.approx(0, abs=1e-14)
    with pytest.raises(ColumnMismatchError, match="y lacks the column 'plan' of x") as raised:
        mk.mmd2(frame, frame.drop(columns="plan"))
    assert raised.value.column == "plan"
    with pytest.raises(ColumnMismatchError, match="x lacks the column 'extra' of y") as raised:
        mk.mmd2(frame, frame.assign(extra=1))
    assert raised.value.column == "extra"


def test_arrays_and_series_match_by_index():
    x, y = np.random.default_rng(0).normal(size=(2, 30, 2))
    assert mk.mmd2(pd.DataFrame(x, columns=["b", "a"]), y) == mk.mmd2(x, y, scale=True)
    assert mk.mmd2(pd.Series(x[:, 0], name="a"), pl.Series("b", y[:, 0])) == mk.mmd2(
        x[:, 0], y[:, 0]
    )


@pytest.mark.parametrize("row_count", [120, 2400])  # the median heuristic subsamples 2,400 rows
def test_category_names_do_not_affect_results(row_count):
    x, y = (sample.dropna() for sample in generate_samples(row_count))

    def rename_categories(frame, order):
        plan = frame.plan.map({"free": 30, "pro": 2, "team": -7})
        shop = frame.shop.map(lambda name: name[::-1])
        return frame.assign(plan=pd.Categorical(plan, order), shop=shop, new=~frame.new)

    first, second = rename_categories(x, [2, 30, -7]), rename_categories(y, [99, -7, 30, 2])
    assert mk.mmd_test(first, second, rng=0).to_dict() == mk.mmd_test(x, y, rng=0).to_dict()
    assert mk.mmd2(second[::-1], first) == pytest.approx(mk.mmd2(x, y), abs=1e-12)


def test_delta_kernel_accepts_series():
    value = mk.mmd2(pd.Series(list("aab")), pa.array(list("bcc")), kernel="delta")
    assert value == pytest.approx(4 / 9)


def test_peak_memory_is_independent_of_category_count():
    def measure_peak_memory(category_count):
        frame = pd.DataFrame({"id": [f"u{row % category_count}" for row in range(4000)]})
        tracemalloc.start()
        mk.mmd2(frame[:2000], frame[2000:], kernel=mk.Gaussian(1))
        mk.DriftDetector(frame.sample(frac=1, random_state=0), kernel=mk.Gaussian(1))
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    measure_peak_memory(2)  # triggers the lazy imports
    assert (
        measure_peak_memory(4000) < measure_peak_memory(2) + 2e6
    )  # indicator columns would take 128 MB


@pytest.mark.parametrize(
    "column",
    [
        pl.Series(DAYS),
        pd.Series(DAYS),
        MIDNIGHTS.astype("datetime64[s]"),
        MIDNIGHTS.astype("datetime64[ns]"),
        MIDNIGHTS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        pd.Series(list(MIDNIGHTS.to_numpy("datetime64[ns]")), dtype=object),
    ],
)
def test_dates_convert_to_days_from_any_dtype(column):
    actual = mk.mmd2(MIDNIGHTS[:4], column[4:], kernel=mk.Gaussian(3.5))
    assert actual == pytest.approx(-0.1004818, abs=1e-7)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(pd.to_timedelta(NUMBERS, unit="D")),
        pd.Series([decimal.Decimal(number) for number in NUMBERS]),
        pl.Series(NUMBERS).cast(pl.Decimal(10, 2)),
        pl.Series(NUMBERS).cast(pl.Int128),
        pd.Series(NUMBERS, dtype=object),
        pd.Series(NUMBERS, dtype="UInt8"),
        pd.Series(NUMBERS, dtype="float16"),
    ],
)
def test_numeric_dtypes_are_not_categorical(column):
    actual = mk.mmd2(column[:4], column[4:], kernel=mk.Gaussian(3.5))
    assert actual == pytest.approx(-0.1004818, abs=1e-6)


@pytest.mark.parametrize("column", ["amount", "plan", "joined"])
def test_missing_value_raises_with_location(column):
    x = generate_samples()[0].dropna().reset_index(drop=True)
    y = x.copy()
    y.loc[7, column] = None
    message = f"y has a missing value at row 7, column '{column}'"
    for call in (mk.mmd2, mk.mmd_test, mk.mmd_interval, mk.hsic, mk.hsic_test, mk.witness):
        with pytest.raises(MissingValueError, match=message) as raised:
            call(x, y)
        assert (raised.value.argument, raised.value.row, raised.value.column) == ("y", 7, column)
    with pytest.warns(DroppedRowsWarning, match="dropped 1 row "):
        assert mk.mmd2(x, y, nan_policy="omit") == mk.mmd2(x, x.drop(7))
    result = mk.hsic_test(x, y, nan_policy="omit", rng=0)
    assert result.statistic == mk.hsic_test(x.drop(7), x.drop(7), rng=0).statistic
    assert sum(result.dropped) == 1


@pytest.mark.parametrize("container", [np.array, pd.Series])
def test_error_has_original_row_index_after_dropping_rows(container):
    y = container([np.nan, 1, 2, np.inf, 4, 5])
    for call in (mk.mmd_test, mk.hsic_test):
        with pytest.raises(InfiniteValueError) as raised:
            call(np.arange(6), y, nan_policy="omit")
        assert (raised.value.argument, raised.value.row) == ("y", 3)


@pytest.mark.parametrize(
    ("y", "error_class", "column", "message"),
    [
        (pd.DataFrame({"a": list("wxyz")}), ColumnMismatchError, "a", "in x and categories in y"),
        (pd.DataFrame({"a": DAYS}), ColumnMismatchError, "a", "numbers in x and dates in y"),
        (pd.DataFrame({"a": [1, 2, "n/a", 4]}), DataError, "a", "column 'a' of y mixes values"),
        (pd.Series([1, 2, "n/a", 4]), DataError, None, "^y mixes values"),
        (pd.DataFrame({"a": [1, 2, np.inf, 4]}), InfiniteValueError, "a", "row 2, column 'a'"),
        (pd.DataFrame({"a": [1j, 2, 3, 4]}), DataError, "a", "column 'a' of y is complex"),
        (pl.DataFrame({"a": [{"b": 1}] * 2}), DataError, "a", "column 'a' of y contains records"),
        (pd.DataFrame(np.eye(2), columns=["a", "a"]), DataError, None, "duplicate column names"),
        (pd.DataFrame({"a": []}), SampleSizeError, None, "y has 0 usable rows"),
        (pd.DataFrame(), DataError, None, "y has no columns"),
    ],
)
def test_invalid_table_raises(y, error_class, column, message):
    with pytest.raises(error_class, match=message) as raised:
        mk.mmd2(pd.DataFrame({"a": NUMBERS}), y)
    assert (raised.value.argument, raised.value.column) == ("y", column)


def test_large_integers_are_not_merged_by_rounding():
    x, y = (pd.DataFrame({"key": np.full(20, 2**60 + offset)}) for offset in (0, 1))
    pooled = pd.concat([x, y])
    for call in (
        lambda: mk.mmd2(x, y),
        lambda: mk.hsic(pooled, np.arange(40)),
        lambda: mk.DriftDetector(pooled),
        lambda: mk.DriftDetector(pooled.to_numpy()),
    ):
        with pytest.raises(NumericRangeError, match="differ too little for float64"):
            call()
    assert mk.mmd2(x, y, kernel="delta") == pytest.approx(2)


def test_large_integers_match_equal_categories():
    rng = np.random.default_rng(0)
    hashes = pd.DataFrame({"hash": rng.choice(rng.integers(2**60, 2**63, 5), 100)})
    categorical_hashes = hashes.astype("category")
    assert mk.mmd2(categorical_hashes, hashes, estimator="biased") == pytest.approx(0, abs=1e-14)
    assert mk.DriftDetector(categorical_hashes, rng=0).test(hashes).pvalue > 0.5


def test_data_frames_are_not_modified():
    x, y = generate_samples()
    copies = x.copy(deep=True), y.copy(deep=True)
    mk.mmd_test(x, y, nan_policy="omit")
    assert mk.DriftDetector(x).test(y).columns
    assert x.equals(copies[0]) and y.equals(copies[1])


@pytest.mark.parametrize("call", [mk.mmd2, mk.hsic, lambda x, y: mk.DriftDetector(x).test(y)])
def test_unsupported_data_frame_raises(call):
    frame = pd.DataFrame({"a": np.arange(9.0) % 4, "b": np.arange(9.0) % 3})
    dask_frame = pytest.importorskip("dask.dataframe").from_pandas(frame[["b", "a"]], 2)
    with pytest.raises(DataError, match="convert it to pandas"):
        call(frame, dask_frame)


def test_torch_losses_reject_tables():
    pytest.importorskip("torch")
    losses = importlib.import_module("mmdkit.torch")
    with pytest.raises(DataError, match="x is a table"):
        losses.mmd2(pd.DataFrame({"a": [1.0, 2]}), [3.0, 4])


def test_callable_kernel_rejects_categorical_columns():
    frame = pd.DataFrame({"a": [1.0, 2, 3], "b": ["u", "v", "u"]})
    with pytest.raises(KernelError, match="categor"):
        mk.mmd2(frame, frame, kernel=lambda a, b: a @ b.T)
