"""The spectral null, the linear estimate, Nyström features and the bounds as tests."""

import numpy as np
import pytest

import mmdkit as mk
from mmdkit.exceptions import KernelError

UNIT_GAUSSIAN = mk.Gaussian(1)


@pytest.mark.parametrize(
    ("m", "n", "column_count", "kernel"),
    [(200, 300, 1, "gaussian"), (40, 900, 5, "energy"), (700, 700, 100, "laplacian")],
)
def test_spectral_null_matches_permutation_null(m, n, column_count, kernel):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(m, column_count)), rng.normal(size=(n, column_count))
    spectral, exact = (
        mk.mmd_test(x, y, kernel=kernel, method=method, n_resamples=20_000, rng=0)
        for method in ("spectral", "permutation")
    )
    assert spectral.statistic == pytest.approx(exact.statistic, abs=1e-12)
    assert not spectral.exact_level
    for alpha in (0.5, 0.05, 0.01):
        threshold = np.quantile(spectral.null_distribution, 1 - alpha)
        assert np.mean(exact.null_distribution > threshold) == pytest.approx(alpha, rel=0.25)


def test_linear_estimate_is_unbiased_on_sorted_rows():
    x, y = np.sort(np.random.default_rng(0).normal(size=(2, 200_000)), axis=1)
    expected = 2 / 3**0.5 * (1 - np.exp(-1 / 6))
    assert mk.mmd2(x, y + 1, kernel=UNIT_GAUSSIAN, estimator="linear") == pytest.approx(
        expected, abs=0.006
    )


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian", "energy", "linear", "polynomial"])
def test_nystrom_at_full_rank_is_the_biased_estimate(kernel):
    x, y = np.random.default_rng(0).normal(size=(2, 90, 3))
    result = mk.mmd_test(x, y[:70] + 0.3, kernel=kernel, method="nystrom", rng=0)
    expected = mk.mmd2(x, y[:70] + 0.3, kernel=result.kernel, estimator="biased")
    assert result.statistic == pytest.approx(expected, rel=1e-4)


def test_nystrom_approximates_biased_estimate_at_default_rank():
    x, y = np.random.default_rng(0).normal(size=(2, 5000, 5)).astype(np.float32)
    result = mk.mmd_test(x[:3001], y + 0.2, method="nystrom", rng=0)
    expected = mk.mmd2(x[:3001], y + 0.2, kernel=result.kernel, estimator="biased")
    assert result.statistic == pytest.approx(expected, rel=0.01)


def test_bound_uses_kernel_range():
    x, y = np.random.default_rng(0).normal(size=(2, 100))
    result = mk.mmd_test(x, y + 9, kernel=3 * UNIT_GAUSSIAN, method="mcdiarmid")
    assert result.threshold == mk.bounds.mcdiarmid_threshold(0.05, 100, 100, kappa=3)
    assert result.pvalue == mk.bounds.mcdiarmid_tail(result.statistic, 100, 100, kappa=3)


@pytest.mark.parametrize("method", ["mcdiarmid", "bernstein"])
def test_bound_requires_fixed_bounded_kernel(method):
    x, y = np.random.default_rng(0).normal(size=(2, 100))
    assert mk.mmd_test(x, y, method=method).sizes == (90, 90)
    assert mk.mmd_test(x, y, kernel=UNIT_GAUSSIAN, method=method).sizes == (100, 100)
    with pytest.raises(KernelError, match=r"bounded.*Energy\(\)"):
        mk.mmd_test(x, y, kernel="energy", method=method)
