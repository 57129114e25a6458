"""The aggregated HSIC test over a grid of bandwidths."""

import itertools

import numpy as np
import pytest
from scipy.signal import lfilter

import mmdkit as mk
from mmdkit.exceptions import InconclusiveWarning, OptionError
from support import assert_valid_pvalues, count_rejections, simulate_pvalues


def list_grid_kernels(rows):
    median = mk.Gaussian().fit_bandwidth(rows).bandwidth
    return [mk.Gaussian(median * factor / 2**0.5) for factor in (4, 2, 1, 0.5, 0.25)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("row_count", [12, 150])
def test_result_follows_from_each_pair_of_kernels_on_shared_draws(row_count, dtype):
    x, y = np.random.default_rng(0).normal(size=(2, row_count, 2)).astype(dtype)
    options = {"n_resamples": 199, "block_size": 1, "rng": 0}
    result = mk.hsic_test(x, y, method="aggregate", **options)
    pairs = list(itertools.product(list_grid_kernels(x), list_grid_kernels(y)))
    tests = [mk.hsic_test(x, y, kernel_x=a, kernel_y=b, **options) for a, b in pairs]
    values = np.array([np.append(test.statistic, test.null_distribution) for test in tests])
    ranks = (values[:, None] >= values[:, :, None]).sum(axis=2)
    min_ranks = ranks.min(axis=0)
    assert np.mean(min_ranks < min_ranks[0]) < result.pvalue <= np.mean(min_ranks <= min_ranks[0])
    best_bandwidths = [[kernel.bandwidth for kernel in pair] for pair in pairs]
    assert any(
        [kernel.bandwidth for kernel in result.kernel] == pytest.approx(best_bandwidths[index])
        for index in np.flatnonzero(ranks[:, 0] == min_ranks[0])
    )
    assert (result.method, result.level) == ("aggregate", "exact")


def test_pvalues_are_valid_under_independence():
    def run_trial(rng):
        x, y = rng.standard_cauchy(70), rng.poisson(1, 70)
        return mk.hsic_test(x, y, method="aggregate", n_resamples=99, rng=rng)

    assert_valid_pvalues(simulate_pvalues(run_trial, 200), 99)


def test_finds_fine_structure_that_the_median_bandwidth_misses():
    def run_trial(rng, method):
        x = rng.uniform(-1, 1, 200)
        y = np.sin(16 * x) + rng.normal(0, 0.7, 200)
        return mk.hsic_test(x, y, method=method, n_resamples=199, rng=rng)

    assert count_rejections(lambda rng: run_trial(rng, "aggregate"), 20) >= 16
    assert count_rejections(lambda rng: run_trial(rng, "auto"), 20) <= 6


def test_kernel_without_an_unset_bandwidth_is_kept():
    rng = np.random.default_rng(0)
    labels = rng.choice(["a", "b"], 200)
    x = rng.normal(size=200) + (labels == "a")
    result = mk.hsic_test(x, labels, kernel_y="delta", method="aggregate", rng=0)
    assert result.reject
    assert result.kernel[1] == mk.Delta()
    with pytest.raises(OptionError, match="unset bandwidth") as error:
        mk.hsic_test(x, labels, kernel_x=mk.Gaussian(1), kernel_y="delta", method="aggregate")
    assert error.value.option == "method"


@pytest.mark.parametrize("row_count", [10, 200])
def test_constant_variable_is_independent(row_count):
    x = np.random.default_rng(0).normal(size=row_count)
    assert mk.hsic_test(x, np.ones(row_count), method="aggregate", rng=0).pvalue == 1


def test_four_rows_are_inconclusive():
    with pytest.warns(InconclusiveWarning):
        assert mk.hsic_test([0, 1, 3, 7], [0, 1, 3, 7], method="aggregate").inconclusive


def test_null_is_widened_for_two_correlated_series():
    x, y = lfilter([1], [1, -0.95], np.random.default_rng(0).normal(size=(2, 1000)))
    assert mk.hsic_test(x, y, method="aggregate", block_size=1, rng=0).reject
    result = mk.hsic_test(x, y, method="aggregate", rng=0)
    assert (result.reject, result.level) == (False, "approximate")
    assert mk.hsic_test(x, x + y / 2, method="aggregate", rng=0).reject
