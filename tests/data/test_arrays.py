"""Array arguments: the storage format does not affect results, and errors locate invalid data."""

from decimal import Decimal

import numpy as np
import pytest

import mmdkit as mk
from mmdkit._data.storage import CHUNK_BYTES
from mmdkit.exceptions import (
    ColumnMismatchError,
    DataError,
    DroppedRowsWarning,
    InfiniteValueError,
    MissingValueError,
    NumericRangeError,
    SampleSizeError,
)

X, Y = np.random.default_rng(0).integers(0, 100, size=(2, 60, 12)).astype(float)


def copy_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


CONVERTERS = {
    "fortran": np.asfortranarray,
    "strided": lambda array: array.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "negative strides": lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": copy_read_only,
    "big-endian": lambda array: array.astype(">f8"),
    "lists": lambda array: array.tolist(),
    "objects": lambda array: array.astype(object),
    "decimals": np.frompyfunc(Decimal, 1, 1),
    "a column of vectors": lambda array: np.fromiter(array, dtype=object),
    "images": lambda array: array.reshape(-1, 3, 4),
    **{code: lambda array, code=code: array.astype(code) for code in "bhilBHILg"},
}


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_storage_format_does_not_affect_results(convert):
    x, y = convert(X), convert(Y)
    assert mk.mmd2(x, y) == mk.mmd2(X, Y) == mk.mmd2(x, Y)
    assert mk.hsic(x, y) == mk.hsic(X, Y)
    assert mk.mmd_test(x, y, rng=0).pvalue == mk.mmd_test(X, Y, rng=0).pvalue


@pytest.mark.parametrize("kernel", ["gaussian", "energy", "linear"])
@pytest.mark.parametrize("method", ["auto", "nystrom"])
def test_inputs_are_not_modified(kernel, method):
    x, y = X.reshape(-1, 1).copy(), Y.reshape(-1, 1).copy()
    mk.mmd_test(x, y, kernel=kernel, method=method)
    assert (x.ravel() == X.ravel()).all() and (y.ravel() == Y.ravel()).all()


def replace_value(value):
    y = Y.copy()
    y[7, 2] = value
    return y


@pytest.mark.parametrize(
    "function", [mk.mmd2, mk.mmd_test, mk.mmd_interval, mk.witness, mk.hsic, mk.hsic_test]
)
@pytest.mark.parametrize(
    ("y", "error_class", "location", "message"),
    [
        (replace_value(np.nan), MissingValueError, (7, 2), "at row 7, column 2.*nan_policy"),
        (replace_value(-np.inf), InfiniteValueError, (7, 2), "at row 7, column 2"),
        (Y.astype(str), DataError, (0, 0), "at row 0, column 0, which is not a number"),
        (list(np.ma.masked_invalid(replace_value(np.inf))), MissingValueError, (7, 2), "missing"),
        (np.ma.array(Y * 1j, mask=Y > 50), DataError, None, "is complex"),
        (Y.astype(int).astype(object) * 10**400, NumericRangeError, None, "range of float64"),
        (Y[:, :0], DataError, None, "has no columns"),
        (Y[:0], SampleSizeError, None, "has 0"),
        (3.0, DataError, None, "must be an array"),
        ([[1, 2], [3]], DataError, None, "cannot be converted to an array"),
    ],
)
def test_invalid_data_raises_with_location(function, y, error_class, location, message):
    with pytest.raises(error_class, match=rf"\by\b.*{message}") as raised:
        function(X, y)
    assert raised.value.argument == "y"
    assert (raised.value.row, raised.value.column) == (location or (None, None))


def test_error_row_index_includes_earlier_chunks():
    y = np.zeros(CHUNK_BYTES // 8 + 5)
    y[-1] = np.nan
    with pytest.raises(MissingValueError) as raised:
        mk.mmd2(X[:, 0], y)
    assert raised.value.row == len(y) - 1


def test_column_counts_and_paired_row_counts_must_match():
    with pytest.raises(ColumnMismatchError, match="x has 12 columns and y has 11"):
        mk.mmd_test(X, Y[:, 1:])
    with pytest.raises(SampleSizeError, match="x has 60 rows and y has 59"):
        mk.hsic_test(X, Y[1:])


def test_large_integers_are_resolved_or_rejected():
    x, y, offset = X.astype(np.int64), Y.astype(np.int64), 2**60
    assert mk.mmd2(x * 2**40 + offset, y * 2**40 + offset) == pytest.approx(mk.mmd2(X, Y))
    with pytest.raises(NumericRangeError, match=r"of x and y .* subtract a common") as raised:
        mk.mmd2(x + offset, y + offset)
    assert raised.value.column == 0
    categories = np.ma.array(x[:, 0] + offset, mask=np.arange(60) == 0)
    expected = pytest.approx(mk.mmd2(x[1:, 0], y[:, 0], kernel="delta"))
    result = mk.mmd_test(categories, y[:, 0] + offset, kernel="delta", nan_policy="omit")
    assert result.statistic == expected
    assert mk.mmd2(x[1:, 0] + offset, y[:, 0] + offset, kernel="delta") == expected


def test_dropped_rows_are_reported():
    complete_x, complete_y = np.delete(X, 7, axis=0), np.delete(Y, 7, axis=0)
    result = mk.mmd_test(X, replace_value(np.nan), nan_policy="omit", rng=0)
    assert (result.dropped, result.sizes) == ((0, 1), (60, 59))
    assert result.pvalue == mk.mmd_test(X, complete_y, rng=0).pvalue
    assert "dropped" in repr(result)
    with pytest.warns(DroppedRowsWarning, match="dropped 1 row with") as records:
        actual = mk.hsic(X, replace_value(np.nan), nan_policy="omit")
    assert actual == mk.hsic(complete_x, complete_y)
    assert records[0].filename == __file__
