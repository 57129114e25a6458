"""Callable kernels give the results of the equivalent built-in kernels."""

import numpy as np
import pytest

import mmdkit as mk
from mmdkit.exceptions import KernelError

KERNEL = mk.Gaussian(2)
X, Y = np.random.default_rng(0).normal(size=(2, 600, 3))


def evaluate_gaussian(a, b):
    return np.exp(-((a[:, None] - b) ** 2).sum(axis=2) / 8)


@pytest.mark.parametrize("estimator", ["unbiased", "biased", "linear"])
def test_estimates_match_the_built_in(estimator):
    expected, actual = (
        mk.mmd2(X, Y[:450], kernel=k, estimator=estimator) for k in (KERNEL, evaluate_gaussian)
    )
    assert actual == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("method", ["permutation", "binned", "spectral", "linear", "nystrom"])
def test_tests_match_the_built_in(method):
    expected, actual = (
        mk.mmd_test(X, Y, kernel=k, method=method, rng=1) for k in (KERNEL, evaluate_gaussian)
    )
    assert actual.statistic == pytest.approx(expected.statistic, abs=1e-9)
    assert actual.pvalue == pytest.approx(expected.pvalue, abs=1e-9)


def test_hsic_interval_and_witness_match_the_built_in():
    def compute_outputs(kernel):
        result = mk.hsic_test(X[:99], Y[:99], kernel_x=kernel, rng=0)
        high = mk.mmd_interval(X, Y, kernel=kernel).high
        return [result.statistic, result.pvalue, high, *mk.witness(X, Y, kernel=kernel)(X[:3])]

    np.testing.assert_allclose(
        compute_outputs(evaluate_gaussian), compute_outputs(KERNEL), atol=1e-12
    )


def test_chunk_size_is_bounded():
    entry_counts = []

    def evaluate_linear(a, b):
        entry_counts.append(len(a) * len(b))
        return a @ b.T

    mk.mmd2(np.arange(6000.0), np.arange(6000.0), kernel=evaluate_linear)
    assert 0 < max(entry_counts) <= 1536**2


@pytest.mark.parametrize(
    ("function", "error_class", "message"),
    [
        (lambda a, b: np.ones(len(a)), KernelError, "one value for each pair"),
        (lambda a, b: np.full((len(a), len(b)), np.nan), KernelError, "returned NaN"),
        (lambda a, b: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_invalid_function_raises(function, error_class, message):
    with pytest.raises(error_class, match=message):
        mk.mmd2(X, Y, kernel=function)


def test_callable_cannot_be_combined():
    kernel = mk.mmd_test(X[:9], Y[:9], kernel=evaluate_gaussian, rng=0).kernel
    with pytest.raises(KernelError, match="evaluate_gaussian cannot be combined"):
        mk.mmd2(X, Y, kernel=kernel + KERNEL)
