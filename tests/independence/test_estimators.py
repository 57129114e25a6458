import numpy as np
import pytest

import mmdkit as mk
import reference

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 3))
Y = np.abs(X[:, :2]) + RNG.normal(size=(150, 2))


@pytest.mark.parametrize("estimator", ["unbiased", "biased"])
@pytest.mark.parametrize("normalize", [False, True])
def test_each_variable_has_its_own_median_bandwidth(estimator, normalize):
    kernel_x, kernel_y = (
        mk.Gaussian(reference.compute_median_distance(variable)) for variable in (X, Y)
    )
    expected = reference.compute_hsic(X, Y, kernel_x, kernel_y, estimator, normalize)
    actual = mk.hsic(1e-7 * X, 1e7 * Y, estimator=estimator, normalize=normalize)
    assert actual == pytest.approx(expected, abs=1e-12)


def test_linear_kernels_give_the_squared_correlation():
    x, y = X[:, 0] + 1e6, X[:, 0] + Y[:, 0]
    actual = mk.hsic(x, y, kernel_x="linear", kernel_y="linear", estimator="biased", normalize=True)
    assert actual == pytest.approx(np.corrcoef(x, y)[0, 1] ** 2, rel=1e-9)


def test_labels_give_a_k_sample_test():
    codes = np.arange(150) % 3
    names, x = np.array(["b", "c", "a"])[codes], X + (codes == 1)[:, None]
    by_name, by_code = (
        mk.hsic_test(x, variable, kernel_y="delta", rng=0) for variable in (names, codes)
    )
    assert by_name.statistic == by_code.statistic
    assert by_name.pvalue == 0.001


def test_result_reports_method_and_level():
    x, y = np.random.default_rng(1).normal(size=(2, 3500))
    for row_count in (100, 3500):
        result = mk.hsic_test(x[:row_count], y[:row_count], rng=0)
        assert (result.method, result.exact_level) == ("permutation", True)
        assert result.statistic == pytest.approx(mk.hsic(x[:row_count], y[:row_count]), abs=1e-14)


def test_auto_permutes_when_few_rows_dominate():
    x, y = np.zeros((2, 3500))
    x[:5] = y[4:9] = 1
    assert mk.hsic_test(x, y, n_resamples=19, rng=0).method == "permutation"


@pytest.mark.parametrize("estimator", ["unbiased", "biased"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("kernel", "column_count"), [(mk.Energy(), 1), (mk.Linear(), 1), (mk.Linear(), 9)]
)
@pytest.mark.parametrize("outlier", [0, 1e7])
def test_closed_forms_match_reference(kernel, column_count, dtype, estimator, outlier):
    x, y = np.random.default_rng(2).normal(size=(2, 601, column_count))
    x, y = (x.round(1) + 1e3).astype(dtype), (x + y**2).astype(dtype)
    y[300] += outlier
    options = {"kernel_x": kernel, "kernel_y": kernel, "estimator": estimator, "normalize": True}
    expected, tolerance = reference.compute_hsic(x - 1e3, y, **options), 1e-6 if outlier else 1e-12
    assert mk.hsic(x, y, **options) == pytest.approx(expected, abs=tolerance)


def test_distance_covariance_of_million_binary_rows():
    x = np.arange(10**6) % 2 * 0.1
    actual = mk.hsic(x, 3 * x, kernel_x="energy", kernel_y="energy", estimator="biased")
    assert actual == pytest.approx(0.1 * 0.3 / 4, rel=1e-12)


def test_nearly_constant_kernel_keeps_precision():
    options = {"kernel_x": mk.Gaussian(1e3), "kernel_y": mk.Gaussian(1e3), "normalize": True}
    assert mk.hsic(X, Y, **options) == pytest.approx(
        reference.compute_hsic(X, Y, **options), abs=1e-8
    )
