"""A seed determines every bit of a result, whatever the thread count."""

import numpy as np
import pytest

import mmdkit as mk

MMD_METHODS = [
    "permutation",
    "binned",
    "fuse",
    "aggregate",
    "spectral",
    "linear",
    "bernstein",
    "nystrom",
]
X, Y = np.random.default_rng(0).normal(size=(2, 900, 10))


def extract_bits(result):
    null_samples = result.null_distribution
    return result.statistic, result.pvalue, None if null_samples is None else null_samples.tobytes()


def assert_thread_invariant(call):
    assert call(1) == call(2) == call(5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("method", MMD_METHODS)
def test_mmd_tests(method, dtype):
    x, y = X[:600].astype(dtype), Y.astype(dtype)
    assert_thread_invariant(
        lambda n_threads: extract_bits(mk.mmd_test(x, y, method=method, rng=7, n_threads=n_threads))
    )


@pytest.mark.parametrize(
    ("x", "y", "kernel"),
    [
        (X[:20], Y.reshape(-1, 2).repeat(5, 1), "gaussian"),
        (X.ravel(), Y.ravel(), "energy"),
        (X, Y, "linear"),
    ],
    ids=["unbalanced", "univariate", "linear_kernel"],
)
def test_specialized_algorithms(x, y, kernel):
    assert_thread_invariant(
        lambda n_threads: extract_bits(mk.mmd_test(x, y, kernel=kernel, rng=7, n_threads=n_threads))
    )


@pytest.mark.parametrize("method", ["permutation", "aggregate", "gamma", "spectral", "nystrom"])
def test_hsic_tests(method):
    assert_thread_invariant(
        lambda n_threads: extract_bits(
            mk.hsic_test(X, Y, method=method, rng=7, n_threads=n_threads)
        )
    )


@pytest.mark.parametrize("function", [mk.mmd2, mk.hsic, mk.mmd_interval])
def test_estimates(function):
    assert_thread_invariant(
        lambda n_threads: function(np.float32(X), np.float32(Y), n_threads=n_threads)
    )


def test_reported_seed_reproduces_a_test():
    for rng in (None, np.random.default_rng(1), np.random.SeedSequence(1)):
        first = mk.mmd_test(X[:50], Y[:50], rng=rng)
        assert extract_bits(mk.mmd_test(X[:50], Y[:50], rng=first.seed)) == extract_bits(first)
        assert extract_bits(mk.mmd_test(X[:50], Y[:50], rng=first.seed + 1)) != extract_bits(first)


def test_more_resamples_extend_the_same_sequence():
    short, long = (mk.mmd_test(X[:50], Y[:60], n_resamples=count, rng=3) for count in (99, 20_000))
    np.testing.assert_array_equal(short.null_distribution, long.null_distribution[:99])


def test_global_random_state_is_unchanged():
    initial_state = np.random.get_state()[1].copy()  # noqa: NPY002
    mk.mmd_test(X, Y, method="nystrom")
    np.testing.assert_array_equal(np.random.get_state()[1], initial_state)  # noqa: NPY002
