"""Analytic gradients against central differences of the extended-precision reference."""

import numpy as np
import pytest

import mmdkit as mk
import reference
from mmdkit._backends.dispatch import create_backend
from mmdkit._data.samples import validate_paired_samples, validate_two_samples
from mmdkit._gram.bandwidth import resolve_bandwidths
from mmdkit._gram.construction import build_gram_operator
from mmdkit._independence import gradients as hsic_gradients
from mmdkit._independence.estimators import build_paired_operators, compute_hsic_terms
from mmdkit._kernels.multiples import apply_median_multiples
from mmdkit._two_sample import gradients as mmd_gradients
from support import TOLERANCE, list_kernels

STEP = reference.ExtendedFloat(1e-6)


def differentiate_mmd2(
    x, y, kernel, estimator="unbiased", requires_grad=(True, True), n_threads=None
):
    backend, (rows, m, *_) = create_backend(n_threads), validate_two_samples(x, y)
    gram = build_gram_operator(backend, rows, resolve_bandwidths(backend, kernel, rows))
    problem = mmd_gradients.MMDProblem(gram, m, estimator)
    return mmd_gradients.differentiate_mmd2(backend, problem, (*requires_grad, False))


def differentiate_hsic(x, y, *kernels, estimator="unbiased", normalize=False, n_threads=None):
    backend, samples = create_backend(n_threads), validate_paired_samples(x, y, min_rows=2)
    *grams, _ = build_paired_operators(backend, samples, kernels, power=2)
    terms = compute_hsic_terms(backend, *grams, estimator)
    problem = hsic_gradients.HSICProblem(terms, estimator, normalize)
    return hsic_gradients.differentiate_hsic(backend, problem, (True, True))


def assert_gradients_match(compute_statistic, x, y, result, rng):
    """Compare with a central difference along one random direction for each argument."""
    x, y = x.astype(reference.ExtendedFloat), y.astype(reference.ExtendedFloat)
    for gradient, evaluate_perturbed in (
        (result.x_gradient, lambda delta: compute_statistic(x + delta, y)),
        (result.y_gradient, lambda delta: compute_statistic(x, y + delta)),
    ):
        direction = rng.normal(size=gradient.shape)
        difference = evaluate_perturbed(STEP * direction) - evaluate_perturbed(-STEP * direction)
        tolerance = 1e-6 * np.linalg.norm(gradient) + 1e-9
        expected = float(difference / (2 * STEP))
        assert (gradient * direction).sum() == pytest.approx(expected, abs=tolerance)


def compute_dense_gaussian_gradient(x, y, bandwidth):
    """Return the gradient of the unbiased MMD² with respect to the pooled rows."""
    m, n, pooled = len(x), len(y), np.concatenate([x, y]).astype(np.float64)
    weights = np.full((m + n, m + n), -1 / (m * n))
    weights[:m, :m], weights[m:, m:] = 1 / (m * (m - 1)), 1 / (n * (n - 1))
    gradient = np.empty_like(pooled)
    for i, row in enumerate(pooled):
        differences = pooled - row
        pair_weights = weights[i] * np.exp(-(differences**2).sum(axis=1) / (2 * bandwidth**2))
        gradient[i] = 2 * pair_weights @ differences / bandwidth**2
    return gradient


@pytest.mark.parametrize("estimator", ["unbiased", "biased"])
@pytest.mark.parametrize("column_count", [2, 19])
@pytest.mark.parametrize("kernel", list_kernels(3.0), ids=repr)
def test_mmd2(kernel, column_count, estimator):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(37, column_count)), rng.normal(0.3, 1.2, size=(53, column_count))
    result = differentiate_mmd2(x, y, kernel, estimator=estimator)
    assert result.value == pytest.approx(reference.compute_mmd2(x, y, kernel, estimator), abs=1e-11)
    assert_gradients_match(
        lambda a, b: reference.compute_mmd2(a, b, kernel, estimator), x, y, result, rng
    )


@pytest.mark.parametrize("sizes", [(2, 3), (141, 190), (500, 451)])
def test_linear_estimator(sizes):
    rng, kernel = np.random.default_rng(1), mk.Gaussian(2) + mk.Polynomial(2)
    x, y = (rng.normal(size=(size, 3)) for size in sizes)

    def compute_statistic(a, b):
        return mk.mmd2(a, b, kernel=kernel, estimator="linear")

    result = differentiate_mmd2(x, y, kernel, estimator="linear")
    assert result.value == pytest.approx(compute_statistic(x, y), abs=1e-13)
    assert_gradients_match(compute_statistic, x, y, result, rng)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("estimator", ["unbiased", "biased"])
@pytest.mark.parametrize("kernel", [k for k in list_kernels(3.0) if k != mk.Delta()], ids=repr)
def test_hsic(kernel, estimator, normalize):
    rng, kernel_y = np.random.default_rng(2), mk.Gaussian(1) + mk.Linear()
    x = rng.normal(size=(70, 10))
    y = x[:, :2] ** 2 + rng.normal(size=(70, 2))

    def compute_statistic(a, b):
        return reference.compute_hsic(a, b, kernel, kernel_y, estimator, normalize)

    result = differentiate_hsic(x, y, kernel, kernel_y, estimator=estimator, normalize=normalize)
    assert result.value == pytest.approx(compute_statistic(x, y), abs=1e-11)
    assert_gradients_match(compute_statistic, x, y, result, rng)


@pytest.mark.parametrize("row_count", [2, 3, 450])
def test_biased_hsic_at_any_size(row_count):
    rng, kernels = np.random.default_rng(3), (mk.Polynomial(2), mk.Gaussian(1))
    x, y = rng.normal(size=(2, row_count, 2))
    result = differentiate_hsic(x, y, *kernels, estimator="biased")
    assert_gradients_match(
        lambda a, b: reference.compute_hsic(a, b, *kernels, "biased"), x, y, result, rng
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_shapes_at_tile_boundaries(dtype):
    rng = np.random.default_rng(4)
    row_counts = [2, 15, 16, 17, 31, 33, 47, 48, 49, 63, 64, 65, 97, 191, 193, 401]
    for column_count in [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 129, 200]:
        m, n = rng.choice(row_counts, 2)
        x, y = (
            rng.normal(size=(m, column_count)).astype(dtype),
            rng.normal(size=(n, column_count)).astype(dtype),
        )
        result = differentiate_mmd2(x, y, mk.Gaussian(column_count**0.5))
        expected = compute_dense_gaussian_gradient(x, y, column_count**0.5)
        # The terms of a row's gradient sum to about 1 / (sample size × bandwidth).
        errors = np.concatenate(
            [(result.x_gradient - expected[:m]) * m, (result.y_gradient - expected[m:]) * n]
        )
        assert np.abs(errors).max() * column_count**0.5 < 3 * TOLERANCE[dtype], (m, n, column_count)


@pytest.mark.parametrize("column_count", [3, 40])
def test_float32_far_from_the_origin(column_count):
    x, y = (np.random.default_rng(5).normal(size=(2, 300, column_count)) + 1e4).astype(np.float32)
    result = differentiate_mmd2(x, y, mk.Gaussian(column_count**0.5))
    expected = compute_dense_gaussian_gradient(x, y, column_count**0.5)
    assert np.abs(result.x_gradient - expected[:300]).max() < 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("column_count", [1, 30])
@pytest.mark.parametrize("kernel", list_kernels(3.0), ids=repr)
def test_repeated_rows_give_a_finite_gradient(kernel, column_count, dtype):
    x = np.repeat(np.random.default_rng(6).normal(size=(20, column_count)), 4, axis=0).astype(dtype)
    result = differentiate_mmd2(x, x, kernel, estimator="biased")
    assert np.abs(result.x_gradient).max() < 1e-6  # equal samples minimize the biased estimate
    assert np.isfinite(differentiate_hsic(x, x**2, kernel, kernel).x_gradient).all()


@pytest.mark.parametrize("column_count", [2, 30])
def test_energy_gradient_is_accurate_for_nearly_equal_rows(column_count):
    x = np.random.default_rng(7).normal(size=(80, column_count)).astype(np.float32)
    y = np.nextafter(x, np.float32(9))
    differences = y.astype(np.float64) - x
    result = differentiate_mmd2(x, y, mk.Energy(), estimator="biased")
    expected = -2 / 80**2 * differences / np.linalg.norm(differences, axis=1, keepdims=True)
    assert result.x_gradient == pytest.approx(expected, abs=1e-3 * 2 / 80**2)


@pytest.mark.parametrize("estimator", ["unbiased", "biased", "linear"])
def test_gradient_is_independent_of_the_other_requires_grad_flag(estimator):
    rng, kernel = np.random.default_rng(8), mk.Gaussian(2) * mk.Linear()
    x, y = rng.normal(size=(230, 5)), rng.normal(size=(410, 5))
    both, only_x, only_y, neither = (
        differentiate_mmd2(x, y, kernel, estimator=estimator, requires_grad=requires_grad)
        for requires_grad in [(True, True), (True, False), (False, True), (False, False)]
    )
    assert np.array_equal(only_x.x_gradient, both.x_gradient) and np.array_equal(
        only_y.y_gradient, both.y_gradient
    )
    assert (
        only_x.y_gradient is only_y.x_gradient is neither.x_gradient is neither.y_gradient is None
    )
    assert only_x.value == only_y.value == both.value == pytest.approx(neither.value, abs=1e-12)


def test_bits_do_not_depend_on_threads():
    x, y = np.random.default_rng(9).normal(size=(2, 900, 12)).astype(np.float32)
    for differentiate in (
        lambda **options: differentiate_mmd2(x, y, mk.Gaussian(), **options),
        lambda **options: differentiate_hsic(x, y, mk.Gaussian(), mk.Energy(), **options),
    ):
        serial, parallel = differentiate(n_threads=1), differentiate(n_threads=3)
        assert all(map(np.array_equal, serial, parallel, strict=True))


def test_median_multiples_sum_the_kernel():
    x, y = np.random.default_rng(10).normal(size=(2, 30, 3))
    median = reference.compute_median_distance(x, y)
    result = differentiate_mmd2(x, y, apply_median_multiples(mk.Matern(), [0.5, 3]))
    expected = differentiate_mmd2(x, y, mk.Matern(median / 2) + mk.Matern(3 * median))
    for actual_field, expected_field in zip(result, expected, strict=True):
        assert actual_field == pytest.approx(expected_field, abs=1e-13)


@pytest.mark.parametrize("estimator", ["unbiased", "biased"])
def test_float32_hsic_with_a_flat_kernel(estimator):
    x = np.random.default_rng(11).normal(size=(200, 2)).astype(np.float32)
    y, kernels = x + x**2, (mk.Gaussian(1), mk.Gaussian(3000))
    actual, expected = (
        differentiate_hsic(
            x.astype(dtype), y.astype(dtype), *kernels, estimator=estimator
        ).x_gradient
        for dtype in (np.float32, np.float64)
    )
    assert np.abs(actual - expected).max() < 1e-4 * np.abs(expected).max()


def test_constant_variable_gives_zero_gradients():
    result = differentiate_hsic(np.zeros(10), np.arange(10.0), mk.Gaussian(), mk.Gaussian())
    assert result.value == 0 and not result.x_gradient.any() and not result.y_gradient.any()
