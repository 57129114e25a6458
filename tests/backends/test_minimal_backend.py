"""The public functions need nothing of a backend but the abstract methods of the protocol."""

import numpy as np
import pytest

import mmdkit as mk
from backends.dense_backend import DenseBackend
from mmdkit._backends import dispatch
from mmdkit._backends.cpu import CpuBackend

X, NOISE = np.random.default_rng(0).normal(size=(2, 150, 3))
Y = 0.2 * X + NOISE + 0.1
MMD_METHODS = [
    "auto",
    "permutation",
    "binned",
    "fuse",
    "aggregate",
    "spectral",
    "linear",
    "nystrom",
    "mcdiarmid",
    "bernstein",
]
HSIC_METHODS = ["auto", "permutation", "aggregate", "gamma", "spectral", "nystrom"]


@pytest.fixture
def run_on_both_backends(monkeypatch):
    """Returns a function that gives the results of a call on DenseBackend and on CpuBackend."""

    def run_call(call):
        expected, backends = call(), []

        def create_dense_backend(context):
            backends.append(DenseBackend(context))
            return backends[-1]

        monkeypatch.setattr(dispatch, "CpuBackend", create_dense_backend)
        monkeypatch.setattr(CpuBackend, "__init__", lambda *_: pytest.fail("created a CpuBackend"))
        actual = call()
        assert backends
        return actual, expected

    return run_call


def assert_results_match(actual, expected):
    assert actual.method == expected.method
    # The adaptive statistics are standardized by null samples, and share their rounding errors.
    tolerance = 1e-5 if expected.method in ("fuse", "aggregate") else 1e-9
    assert actual.statistic == pytest.approx(expected.statistic, rel=tolerance, abs=1e-12)
    assert actual.pvalue == pytest.approx(expected.pvalue, rel=1e-6)
    if (null_samples := expected.null_distribution) is not None:
        np.testing.assert_allclose(
            actual.null_distribution, null_samples, rtol=0, atol=1e-3 * null_samples.std()
        )


def compute_cosine_kernel(a, b):
    return np.cos(a[:, None] - b).mean(axis=2)


ESTIMATES = {
    "mmd2": lambda: mk.mmd2(X, Y),
    "mmd2_biased": lambda: mk.mmd2(X, Y, kernel="polynomial", estimator="biased"),
    "mmd2_linear_estimator": lambda: mk.mmd2(X, Y, estimator="linear"),
    "mmd2_linear_kernel": lambda: mk.mmd2(X.repeat(9, axis=0), Y, kernel="linear"),
    "mmd2_univariate": lambda: mk.mmd2(X.ravel(), Y.ravel(), kernel="energy"),
    "mmd2_callable": lambda: mk.mmd2(X, Y, kernel=compute_cosine_kernel),
    "mmd2_subsampled_median": lambda: mk.mmd2(np.tile(X, (6, 1)) + Y[0], Y),
    "mmd_interval": lambda: [(interval := mk.mmd_interval(X, Y)).low, interval.high],
    "witness": lambda: mk.witness(X, Y)(NOISE),
    "hsic": lambda: mk.hsic(X, Y),
    "hsic_normalized": lambda: mk.hsic(X, Y, estimator="biased", normalize=True),
    "kid": lambda: [(score := mk.kid(X, Y)).estimate, score.standard_error],
    "kid_subsets": lambda: mk.kid(X, Y, subsets=3, subset_size=40, rng=0).subset_estimates,
    "cmmd": lambda: mk.cmmd(X, Y, normalize=True).estimate,
    "kernel_matrix": lambda: mk.Matern(1.0)(X, Y[:7]),
}


@pytest.mark.parametrize("name", ESTIMATES)
def test_estimates(run_on_both_backends, name):
    np.testing.assert_allclose(*run_on_both_backends(ESTIMATES[name]), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("method", MMD_METHODS)
def test_mmd_test_methods(run_on_both_backends, method):
    assert_results_match(*run_on_both_backends(lambda: mk.mmd_test(X, Y, method=method, rng=0)))


@pytest.mark.parametrize(
    ("x", "y", "options"),
    [
        (X[:4], np.vstack([Y, NOISE]), {}),
        (X.ravel(), Y.ravel(), {"kernel": "energy"}),
        (X.repeat(4, axis=0), Y, {"kernel": "linear"}),
        (X, Y, {"block_size": 4}),
    ],
    ids=["unbalanced", "univariate", "linear_kernel", "blocks"],
)
def test_mmd_test_algorithms(run_on_both_backends, x, y, options):
    assert_results_match(*run_on_both_backends(lambda: mk.mmd_test(x, y, rng=0, **options)))


@pytest.mark.parametrize("method", HSIC_METHODS)
def test_hsic_test_methods(run_on_both_backends, method):
    options = {} if method == "gamma" else {"n_resamples": 39}
    results = run_on_both_backends(lambda: mk.hsic_test(X, Y, method=method, rng=0, **options))
    assert_results_match(*results)


def test_relative_test(run_on_both_backends):
    assert_results_match(*run_on_both_backends(lambda: mk.relative_test(X, Y, NOISE)))


def test_drift_detector(run_on_both_backends):
    actual, expected = run_on_both_backends(lambda: mk.DriftDetector(X, rng=0).test(Y[:60]))
    assert actual.statistic == pytest.approx(expected.statistic, abs=1e-12)
    assert actual.pvalue == expected.pvalue


def test_online_drift_detector(run_on_both_backends):
    def monitor_stream():
        detector = mk.OnlineDriftDetector(X, window=10, ert=50, n_simulations=200, rng=0)
        results = [detector.update(rows) for rows in np.split(Y[:20], [1, 2, 18, 19])]
        return np.hstack([(result.statistic, result.threshold) for result in results])

    actual, expected = run_on_both_backends(monitor_stream)
    np.testing.assert_allclose(actual[0], expected[0], rtol=0, atol=1e-12)
    # The thresholds are quantiles of null samples, which may be computed in float32.
    np.testing.assert_allclose(actual[1], expected[1], rtol=1e-5)
