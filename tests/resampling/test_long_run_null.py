"""The cosine coefficients and the spectrum model, against their definitions."""

import numpy as np
import pytest
from scipy.linalg import toeplitz

import mmdkit as mk
import reference
from mmdkit._backends.dispatch import create_backend
from mmdkit._data.rows import RowSet
from mmdkit._gram.construction import build_gram_operator
from mmdkit._resampling import cosine_transform, long_run_null, spectrum_fit
from mmdkit._resampling.serial_dependence import measure_steps
from tabular import generate_autoregressive


def compute_products(x, y, kernel):
    with create_backend() as backend:
        rows = RowSet((x, y), max(np.abs(x).max(), np.abs(y).max()))
        gram = build_gram_operator(backend, rows, kernel, allow_shift=False)
        return cosine_transform.compute_cosine_products(backend, gram), measure_steps(backend, gram)


def build_cosines(row_count, coefficient_count):
    times = (np.arange(row_count) + 0.5) / row_count
    cosines = np.sqrt(2) * np.cos(np.pi * np.arange(coefficient_count)[:, None] * times)
    cosines[0] = 1
    return cosines / row_count


def test_cosine_products_match_the_definition():
    x, y = np.random.default_rng(0).normal(size=(2, 64, 3))
    products, _ = compute_products(x, y, mk.Gaussian(2))
    cosines = build_cosines(64, 33)
    for first, second, (a, b) in ((x, x, (0, 0)), (x, y, (0, 1)), (y, y, (1, 1))):
        gram = reference.compute_gram(mk.Gaussian(2), first, second).astype(float)
        np.testing.assert_allclose(products[0, a, :, b], cosines @ gram @ cosines.T, atol=1e-13)


def test_features_and_kernel_sums_give_the_same_products():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(150, 3)), rng.normal(size=(211, 3))
    edges = cosine_transform.compute_time_edges((150, 211))
    bin_sums = np.add.reduceat(np.vstack([x, y]), edges[:-1])
    np.testing.assert_allclose(
        cosine_transform.project_features(bin_sums[None], (150, 211)),
        compute_products(x, y, mk.Linear())[0],
        atol=1e-14,
    )


@pytest.mark.parametrize("corner_index", [0, 10, 25])
def test_model_matches_the_covariance_of_an_ar1_series(corner_index):
    row_count, cell = 1000, corner_index - spectrum_fit.CORNER_COUNT - 1  # the least noise
    _, powers = spectrum_fit.build_spectrum_grid([row_count], 9)
    phi = np.exp(-np.pi * spectrum_fit.list_corners([row_count])[corner_index] / row_count)
    cosines = build_cosines(row_count, 9)
    expected = np.diag(cosines @ toeplitz(phi ** np.arange(row_count)) @ cosines.T)
    assert powers[0, cell] / powers[0, cell, 0] == pytest.approx(expected / expected[0], rel=0.01)


def test_draws_and_tail_probability_agree():
    rng = np.random.default_rng(0)
    x, y = (generate_autoregressive(rng, row_count, 2, 0.7) for row_count in (300, 500))
    products, steps = compute_products(x, y + 0.4, mk.Gaussian(2))
    observed, draws = long_run_null.sample_difference_null(products, (300, 500), steps, 10**5, rng)
    (pvalue,) = long_run_null.compute_difference_pvalues(products, (300, 500), steps)
    assert observed[0] == pytest.approx(
        reference.compute_mmd2(x, y + 0.4, mk.Gaussian(2), "biased")
    )
    assert np.mean(draws >= observed[0]) == pytest.approx(pvalue, abs=4 * np.sqrt(pvalue / 1e5))


def test_widening_keeps_ranks_and_never_lowers_a_draw():
    widened = long_run_null.widen_draws(np.array([5.0, 3, 1, 2]), 7, np.array([9.0, 0, 4.5]))
    assert widened.tolist() == [5, 7, 1, 2.5]
