"""Small inputs with known answers, and the conventions of other packages."""

import math

import numpy as np
import pytest

import mmdkit as mk
from mmdkit.exceptions import SampleSizeError

UNIT_GAUSSIAN = mk.Gaussian(1)
X, Y = [0, 1, 3, 7], [2, 4, 5, 11]
PAIRS = ([0, 1, 3, 7, 8, 12], [2, 4, 5, 11, 9, 20])


@pytest.mark.parametrize(
    ("x", "y", "kernel", "estimator", "expected"),
    [
        pytest.param(
            np.zeros(20_000), np.ones(20_000), UNIT_GAUSSIAN, "unbiased", 0.7869387, id="large"
        ),
        ([0, 1], [0, 1], UNIT_GAUSSIAN, "unbiased", -0.3934693),
        ([0, 1], [0, 1], UNIT_GAUSSIAN, "biased", 0),
        ([0, 1], [0, 1, 2], UNIT_GAUSSIAN, "unbiased", -0.2623129),
        ([0, 1], [0, 1, 2], UNIT_GAUSSIAN, "biased", 0.1179333),
        ([0], [1], UNIT_GAUSSIAN, "biased", 0.7869387),
        (
            np.float32([0, 1, 2]) + 1e4,
            np.float32([3, 4, 5]) + 1e4,
            UNIT_GAUSSIAN,
            "unbiased",
            0.6964415,
        ),
        ([1, 2], [3, 5], "linear", "unbiased", 5),
        (list("aab"), list("bcc"), "delta", "unbiased", 4 / 9),
        ([7, 7, -2], [-2, 0, 0], "delta", "unbiased", 4 / 9),
        (np.array([0, 0, 1]) + 2**60, np.array([1, 2, 2]) + 2**60, "delta", "unbiased", 4 / 9),
        ([0, 1], [0, 1], "energy", "biased", 0),
        (X, Y, "gaussian", "unbiased", -0.1004818),
        pytest.param(X, Y, mk.Gaussian(4.5**0.5), "unbiased", -0.0766376, id="alibi-detect"),
        pytest.param(X, Y, "energy", "biased", 1.875, id="dcor"),
        pytest.param(X, Y, "energy", "unbiased", -0.25, id="dcor-unbiased"),
    ],
)
def test_mmd2_known_values_in_both_argument_orders(x, y, kernel, estimator, expected):
    for a, b in ((x, y), (y, x)):
        assert mk.mmd2(a, b, kernel=kernel, estimator=estimator) == pytest.approx(
            expected, abs=6e-8
        )


def test_pvalue_is_never_zero():
    result = mk.mmd_test(
        np.arange(20), np.arange(100, 120), kernel=UNIT_GAUSSIAN, n_resamples=99, rng=0
    )
    assert result.pvalue == 0.01


@pytest.mark.filterwarnings("ignore::mmdkit.exceptions.InconclusiveWarning")
def test_tiny_samples_are_enumerated():
    result = mk.mmd_test([0, 1, 2], [10, 11, 12], kernel=UNIT_GAUSSIAN)
    assert (result.pvalue, len(result.null_distribution)) == (0.1, 20)
    assert result.threshold > result.statistic


def test_median_bandwidth_ignores_zero_distances():
    result = mk.mmd_test([0, 0, 0, 0, 1], [0, 0, 0, 0, 1])
    assert (result.kernel.bandwidth, result.pvalue) == (1, 1)
    assert result.statistic == pytest.approx(-0.0629551, abs=1e-7)


@pytest.mark.parametrize("kernel", ["gaussian", "energy", "linear", "polynomial", "delta"])
@pytest.mark.parametrize("method", ["auto", "permutation", "spectral", "linear", "nystrom"])
@pytest.mark.parametrize(("m", "n"), [(5, 5), (30, 900), (700, 900)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.filterwarnings("ignore::mmdkit.exceptions.InconclusiveWarning")
def test_equal_constant_samples_have_pvalue_one(kernel, method, m, n, dtype):
    x, y = np.full((m, 11), 0.1, dtype), np.full((n, 11), 0.1, dtype)
    result = mk.mmd_test(x, y, kernel=kernel, method=method, rng=0)
    assert result.statistic == pytest.approx(0, abs=1e-12)
    assert result.pvalue == 1


@pytest.mark.filterwarnings("ignore::mmdkit.exceptions.InconclusiveWarning")
def test_repr_explains_negative_estimate():
    assert "can be negative" in repr(mk.mmd_test([0, 1], [0, 1], kernel=UNIT_GAUSSIAN))


def test_unbiased_estimator_requires_two_rows():
    with pytest.raises(SampleSizeError, match="at least 2") as error:
        mk.mmd2([0], [1])
    assert error.value.argument == "x"


def test_default_bandwidth_is_pooled_median():
    assert mk.mmd_test(X, Y).kernel == mk.Gaussian(3.5)


def test_gamma_multiplies_squared_distance():
    assert mk.Gaussian(gamma=1 / 4)([0], [3])[0, 0] == pytest.approx(math.exp(-9 / 4), rel=1e-14)


@pytest.mark.parametrize(
    ("kernel", "estimator", "expected"),
    [
        pytest.param("energy", "biased", 0.9228676, id="dcor"),
        pytest.param("energy", "unbiased", 0.92, id="dcor-unbiased"),
        pytest.param(mk.Gaussian(5), "unbiased", 0.8433331, id="hyppo"),
    ],
)
def test_normalized_hsic_known_values(kernel, estimator, expected):
    value = mk.hsic(*PAIRS, kernel_x=kernel, kernel_y=kernel, estimator=estimator, normalize=True)
    assert value == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("method", ["auto", "gamma", "spectral", "nystrom"])
def test_constant_variable_has_pvalue_one(method):
    result = mk.hsic_test(np.zeros(10), np.arange(10), method=method, rng=0)
    assert (result.statistic, result.pvalue) == (0, 1)


def test_hsic_with_a_constant_variable_is_zero():
    assert mk.hsic(np.zeros(10), np.arange(10)) == 0
    assert mk.hsic(np.arange(10), np.zeros(10), normalize=True) == 0


def test_hsic_is_scale_invariant():
    x = np.arange(30)
    first, second = mk.hsic_test(x, x, rng=0), mk.hsic_test(x, 1e4 * x, rng=0)
    assert first.statistic == pytest.approx(second.statistic, rel=1e-12)
    assert first.pvalue == second.pvalue
