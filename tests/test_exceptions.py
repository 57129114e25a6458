"""The error classes and warning categories, and the calls that raise them."""

import pickle

import numpy as np
import pytest

import mmdkit as mk
from mmdkit import exceptions
from mmdkit._messages import Option
from tabular import generate_autoregressive

X, Y = np.random.default_rng(0).normal(size=(2, 20, 3))


def replace_entry(array, row, column, value):
    array = array.copy()
    array[row, column] = value
    return array


FAILING_CALLS = {
    exceptions.OptionError: (lambda: mk.mmd_test(X, Y, alpha=2), {"option": "alpha", "value": 2}),
    exceptions.DataError: (lambda: mk.mmd2(X, Y * 1j), {"argument": "y", "row": None}),
    exceptions.MissingValueError: (
        lambda: mk.mmd2(X, replace_entry(Y, 7, 1, np.nan)),
        {"argument": "y", "row": 7, "column": 1},
    ),
    exceptions.InfiniteValueError: (
        lambda: mk.hsic(replace_entry(X, 4, 2, np.inf), Y),
        {"argument": "x", "row": 4, "column": 2},
    ),
    exceptions.SampleSizeError: (lambda: mk.mmd2(X, Y[:1]), {"argument": "y"}),
    exceptions.ColumnMismatchError: (lambda: mk.mmd2(X, Y[:, :2]), {"argument": "y"}),
    exceptions.NumericRangeError: (lambda: mk.mmd2(X * 1e200, Y * 1e200), {}),
    exceptions.KernelError: (lambda: mk.mmd_test(X, Y, kernel="energy", method="mcdiarmid"), {}),
    exceptions.FileFormatError: (lambda: mk.DriftDetector.load(__file__), {"path": __file__}),
}


@pytest.mark.parametrize("error_class", FAILING_CALLS)
def test_error_has_class_and_fields_before_and_after_pickling(error_class):
    call, expected_fields = FAILING_CALLS[error_class]
    with pytest.raises(error_class) as raised:
        call()
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert type(error) is error_class
        assert {name: getattr(error, name) for name in expected_fields} == expected_fields
        assert str(error) == error.message == str(raised.value)


@pytest.mark.parametrize("name", exceptions.__all__)
def test_class_derives_from_builtin_base(name):
    bases = (
        {exceptions.MmdkitWarning, UserWarning}
        if name.endswith("Warning")
        else {exceptions.MmdkitError, ValueError}
    )
    assert bases <= set(getattr(exceptions, name).__mro__)


def test_pickled_error_keeps_options_of_its_message():
    error = exceptions.MissingValueError(t"pass {Option('nan_policy', 'omit')}")
    restored = pickle.loads(pickle.dumps(error))
    assert str(restored) == 'pass nan_policy="omit"'
    assert restored.message.format_options(lambda option: option.value) == "pass omit"


def test_dropped_rows_warning():
    with pytest.warns(exceptions.DroppedRowsWarning) as records:
        mk.mmd2(X, replace_entry(Y, 7, 1, np.nan), nan_policy="omit")
    assert [record.filename for record in records] == [__file__]


def test_autocorrelation_warning():
    series = generate_autoregressive(np.random.default_rng(0), 500)
    with pytest.warns(exceptions.AutocorrelationWarning) as records:
        mk.DriftDetector(series, block_size=1, rng=0).test(series + 5)
    assert [record.filename for record in records] == [__file__]
