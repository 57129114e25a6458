"""The public functions on device tensors, against the same functions on arrays."""

import warnings

import numpy as np
import pytest
import torch

import mmdkit as mk
import mmdkit.torch as mkt
from gpu_support import DEVICE, IS_INTERPRETED, use_triton
from mmdkit._backends import dispatch
from mmdkit._backends.triton import launch, self_check
from mmdkit._data.device_arrays import DeviceArray
from mmdkit._two_sample.methods import METHODS
from mmdkit.exceptions import InfiniteValueError, MissingValueError

ROW_COUNT = 66 if IS_INTERPRETED else 3000


def generate_samples(dtype=np.float32):
    x, y = np.random.default_rng(0).normal(size=(2, ROW_COUNT, 5))
    return x.astype(dtype), (y + 0.2 * x**2).astype(dtype)


def call_on_device(function, *arrays, **options):
    with use_triton():
        return function(*[torch.tensor(array, device=DEVICE) for array in arrays], **options)


@pytest.fixture
def launches(monkeypatch):
    """The number of programs in each launch of the tile kernel."""
    counts, launch_kernel = [], launch._launch_kernel

    def record_launch(program_count, *arguments):
        counts.append(program_count)
        launch_kernel(program_count, *arguments)

    monkeypatch.setattr(launch, "_launch_kernel", record_launch)
    return counts


@pytest.mark.parametrize(
    ("function", "options", "tolerance"),
    [
        (mk.mmd2, {"estimator": "biased"}, 1e-6),
        (mk.hsic, {}, 1e-6),
        (mk.kid, {"block_size": 1}, 1e-6),
        (mk.cmmd, {"block_size": 1}, 1e-3),
    ],
)
def test_statistic_is_computed_without_a_host_copy(
    monkeypatch, launches, function, options, tolerance
):
    x, y = generate_samples()
    monkeypatch.delattr(DeviceArray, "_host_copy")
    actual, expected = call_on_device(function, x, y, **options), function(x, y, **options)
    assert launches and type(actual) is type(expected)
    if isinstance(expected, mk.Score):
        assert actual.standard_error == pytest.approx(expected.standard_error, rel=1e-4)
        actual, expected = actual.estimate, expected.estimate
    assert actual == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("method", ["auto"] if IS_INTERPRETED else METHODS)
def test_a_seed_gives_the_same_permutations(launches, method):
    x, y = generate_samples()
    options = {"method": method, "rng": 0}
    if "n_resamples" in METHODS[method].options:
        options["n_resamples"] = 199
    with warnings.catch_warnings(action="ignore", category=mk.exceptions.InconclusiveWarning):
        actual, expected = (
            call_on_device(mk.mmd_test, x, y, **options),
            mk.mmd_test(x, y, **options),
        )
    assert launches and actual.pvalue == pytest.approx(expected.pvalue, rel=1e-3)
    assert actual.statistic == pytest.approx(expected.statistic, rel=1e-4, abs=1e-6)
    if (draws := expected.null_distribution) is not None:
        assert np.abs(actual.null_distribution - draws).max() <= 1e-3 * draws.std()


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": lambda a, b: np.tanh(a @ b.T)},
        {"kernel": "linear"},
        {"scale": True},
        {"weights": (np.arange(ROW_COUNT), None)},
    ],
    ids=["callable", "linear", "scale", "weights"],
)
def test_options_that_read_the_rows_on_the_host(options):
    x, y = generate_samples(np.float64)
    assert call_on_device(mk.mmd2, x, y, **options) == pytest.approx(
        mk.mmd2(x, y, **options), abs=1e-12
    )


@pytest.mark.parametrize(
    ("value", "error_class"), [(np.nan, MissingValueError), (-np.inf, InfiniteValueError)]
)
def test_nonfinite_value_is_located(value, error_class):
    x, y = generate_samples()
    y[40, 3] = value
    with pytest.raises(error_class) as exception_info:
        call_on_device(mk.mmd2, x, y)
    assert (exception_info.value.argument, exception_info.value.row) == ("y", 40)


def test_integers_beside_float32_are_not_rounded():
    x, y = 2**24 + np.arange(8), np.float32(2**24 + 2 * np.arange(6))
    assert call_on_device(mk.mmd2, x, y) == pytest.approx(mk.mmd2(x, y), abs=1e-12)


def test_missing_rows_are_omitted():
    x, y = generate_samples()
    y[0, 3] = np.nan
    with pytest.warns(mk.exceptions.DroppedRowsWarning):
        actual = call_on_device(mk.mmd2, x, y, nan_policy="omit")
    assert actual == pytest.approx(mk.mmd2(x, y[1:]), abs=1e-6)


def test_host_tensors_select_the_cpu_backend():
    assert type(dispatch.create_backend(inputs=[torch.ones(3)])) is dispatch.CpuBackend


@pytest.mark.parametrize("fault", [None, "wrong_result", "no_compiler"])
def test_device_that_fails_its_check_is_replaced_by_the_cpu(monkeypatch, fault):
    def fail_to_compile(*arguments):
        raise RuntimeError("Failed to find C compiler")

    x, y = generate_samples()
    tensors = [torch.tensor(array, device=DEVICE) for array in (x, y)]
    monkeypatch.setattr(self_check, "_results", {})
    with use_triton(), monkeypatch.context() as patch:
        patch.setattr(dispatch, "is_working_device", self_check.is_working_device)
        if fault is None:
            assert type(dispatch.create_backend(inputs=tensors)) is dispatch.TritonBackend
            return
        if fault == "no_compiler":
            patch.setattr(launch, "_launch_kernel", fail_to_compile)
        else:
            patch.setattr(
                dispatch.TritonBackend, "_export_scalar", lambda _, total: 1.001 * float(total)
            )
        with pytest.warns(mk.exceptions.DeviceWarning):
            assert mk.mmd2(*tensors) == mk.mmd2(x, y)
        assert mkt.mmd2(*tensors).item() == pytest.approx(mk.mmd2(x, y))
