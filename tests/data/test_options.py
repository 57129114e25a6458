"""An invalid keyword argument raises an `OptionError` that names it."""

import numpy as np
import pytest

import mmdkit as mk
from mmdkit.exceptions import OptionError

X, Y = np.random.default_rng(0).normal(size=(2, 60, 3))


@pytest.mark.parametrize(
    ("option", "value", "expected"),
    [
        ("method", "exact", "one of"),
        ("alpha", 5, "a number strictly between 0 and 1"),
        ("n_resamples", 0, "an integer"),
        ("n_threads", -1, "an integer"),
        ("rng", "seed", "None, a non-negative integer"),
        ("progress", "yes", ""),
        ("client", 4, ""),
        ("nan_policy", "propagate", "one of"),
    ],
)
def test_invalid_value_raises(option, value, expected):
    with pytest.raises(OptionError, match=f"{option} must be {expected}") as raised:
        mk.mmd_test(X, Y, **{option: value})
    assert (raised.value.option, raised.value.value) == (option, value)


@pytest.mark.parametrize(
    ("method", "option", "value", "message"),
    [
        ("auto", "rank", 10, "does not use rank.*'spectral', 'nystrom'"),
        ("fuse", "kernel", "energy", "does not use kernel"),
        ("linear", "n_resamples", 99, "does not use n_resamples"),
        ("nystrom", "block_size", 5, "does not use block_size"),
        ("auto", "block_size", 61, "exceeds 60,"),
    ],
)
def test_inapplicable_option_raises(method, option, value, message):
    with pytest.raises(OptionError, match=message) as raised:
        mk.mmd_test(X, Y, method=method, **{option: value})
    assert raised.value.option == option


@pytest.mark.parametrize("function", [mk.hsic, mk.cmmd])
def test_flag_must_be_boolean(function):
    with pytest.raises(OptionError, match="normalize must be True or False"):
        function([1, 2, 3, 5], [2, 1, 4, 4], normalize="no")
