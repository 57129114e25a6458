"""The gamma method: the moments of the permutation null, and the tails fitted to them."""

import itertools

import numpy as np
import pytest
from scipy import stats

import mmdkit as mk
import reference
from mmdkit._backends.dispatch import create_backend
from mmdkit._data.samples import validate_paired_samples
from mmdkit._independence.estimators import build_paired_operators, compute_hsic_terms
from mmdkit._independence.null_moments import estimate_null_shape

SAMPLERS = {
    "lognormal": lambda rng: rng.lognormal(size=(2, 200)),
    "gaussian": lambda rng: rng.normal(size=(2, 200)),
    "discrete": lambda rng: rng.poisson(1, size=(2, 200)),
    "flags": lambda rng: rng.random((2, 200)) < 0.1,
    "wide": lambda rng: rng.normal(size=(2, 200, 60)),
}


@pytest.mark.parametrize("row_count", [6, 8])
def test_moments_match_enumeration(row_count):
    x, y = np.random.default_rng(0).lognormal(size=(2, row_count, 2))
    kernels = (mk.Gaussian(1), mk.Energy())
    a, b = (
        reference.apply_u_centering(reference.compute_gram(kernel, rows, rows)).astype(float)
        for kernel, rows in zip(kernels, (x, y), strict=True)
    )
    orders = np.array(list(itertools.permutations(range(row_count))))
    products = (a * b[orders[:, :, None], orders[:, None, :]]).sum(axis=(1, 2))
    with create_backend() as backend:
        *grams, _ = build_paired_operators(backend, validate_paired_samples(x, y), kernels, 3)
        actual = estimate_null_shape(backend, compute_hsic_terms(backend, *grams, "unbiased"))
    assert actual == pytest.approx((stats.skew(products), stats.kurtosis(products)), abs=1e-9)


@pytest.mark.parametrize(
    ("resample_count", "alpha"),
    [(10_000, 1e-3), pytest.param(200_000, 1e-4, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("distribution", SAMPLERS)
def test_tail_is_within_twice_nominal(distribution, resample_count, alpha):
    """Given the rows, the rejection rate is the fraction of permutations above the threshold."""
    rng, rates = np.random.default_rng(0), []
    for _ in range(8):
        x, y = SAMPLERS[distribution](rng)
        draws = mk.hsic_test(x, y, n_resamples=resample_count, block_size=1, rng=rng)
        threshold = mk.hsic_test(x, y, method="gamma", alpha=alpha).threshold
        rates.append(np.mean(draws.null_distribution > threshold))
    assert alpha / 4 < np.mean(rates) < 2 * alpha


def test_threshold_agrees_with_the_pvalue():
    x, y = SAMPLERS["lognormal"](np.random.default_rng(1))
    pvalue = mk.hsic_test(x, y + 0.3 * x, method="gamma").pvalue
    result = mk.hsic_test(x, y + 0.3 * x, method="gamma", alpha=pvalue)
    assert result.threshold == pytest.approx(result.statistic)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_pvalue_is_invariant_to_units_and_row_order(scale):
    x, y = SAMPLERS["lognormal"](np.random.default_rng(2))
    options = {"kernel_x": "energy", "kernel_y": "energy", "method": "gamma"}
    expected = mk.hsic_test(x, y, **options).pvalue
    assert mk.hsic_test(scale * x[::-1], y[::-1], **options).pvalue == pytest.approx(expected)


def test_very_rare_flags_that_never_coincide_are_not_rejected():
    x, y = np.zeros((2, 3000))
    x[[5, 900]] = y[[70, 2000]] = 1
    assert mk.hsic_test(x, y, method="gamma").pvalue > 0.2
