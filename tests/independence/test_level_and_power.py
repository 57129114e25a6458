"""False-positive rates and power, by seeded simulation."""

import numpy as np
import pytest

import mmdkit as mk
from mmdkit._independence import permutation_algorithms
from support import assert_level, count_rejections

NULL_SAMPLERS = {
    "gaussian": lambda rng, n: rng.normal(size=(2, n, 2)),
    "heavy-tailed": lambda rng, n: rng.standard_cauchy(size=(2, n, 2)),
    "discrete": lambda rng, n: rng.poisson(1, size=(2, n, 1)),
    "high-dimensional": lambda rng, n: rng.normal(size=(2, n, 60)),
}
OPTIONS = {
    "permutation": {"n_resamples": 99},
    "gamma": {},
    "spectral": {"n_resamples": 199},
    "nystrom": {"n_resamples": 39, "rank": 6},
}


@pytest.mark.parametrize("distribution", NULL_SAMPLERS)
@pytest.mark.parametrize("method", OPTIONS)
def test_method_has_nominal_level(method, distribution):
    def run_trial(rng):
        return mk.hsic_test(
            *NULL_SAMPLERS[distribution](rng, 72), method=method, rng=rng, **OPTIONS[method]
        )

    assert_level(count_rejections(run_trial, 500), 500)


@pytest.mark.parametrize("distribution", NULL_SAMPLERS)
def test_level_of_auto_on_few_pairs_at_one_percent(distribution):
    def run_trial(rng):
        return mk.hsic_test(*NULL_SAMPLERS[distribution](rng, 32), n_resamples=99, rng=rng)

    assert_level(count_rejections(run_trial, 2000, alpha=0.01), 2000, 0.01)


@pytest.mark.parametrize(
    ("sampler", "has_ties"),
    [
        (NULL_SAMPLERS["discrete"], False),
        (NULL_SAMPLERS["heavy-tailed"], False),
        (lambda rng, n: rng.random((2, n)) < 0.05, True),
    ],
    ids=["discrete", "heavy-tailed", "rare flags"],
)
def test_level_of_xor_permutations(sampler, has_ties):
    """199 draws are a subset of two cosets of a group of 128."""

    def run_trial(rng):
        return mk.hsic_test(*sampler(rng, 151), n_resamples=199, rng=rng)

    assert_level(count_rejections(run_trial, 500), 500, allow_conservative=has_ties)


def test_xor_permutations_have_the_power_of_independent_ones(monkeypatch):
    def run_trial(seed):
        x, noise = np.random.default_rng(seed).normal(size=(2, 151))
        return mk.hsic_test(x, 0.22 * x + noise, n_resamples=127, block_size=1, rng=seed).reject

    xor_rejections = np.array([run_trial(seed) for seed in range(300)])
    monkeypatch.setattr(permutation_algorithms, "MIN_XOR_ROWS", np.inf)
    rejections = np.array([run_trial(seed) for seed in range(300)])
    assert 0.3 < rejections.mean() < 0.7
    # McNemar's test on the data sets with different verdicts.
    loss_count, gain_count = sum(rejections > xor_rejections), sum(rejections < xor_rejections)
    assert loss_count - gain_count <= 3 * (loss_count + gain_count) ** 0.5


@pytest.mark.parametrize("distribution", NULL_SAMPLERS)
def test_spectral_null_matches_permutation_null(distribution):
    """Given the rows, the rejection rate is the fraction of permutations above the threshold."""
    x, y = NULL_SAMPLERS[distribution](np.random.default_rng(0), 600)
    spectral, exact = (
        mk.hsic_test(x, y, method=method, n_resamples=resample_count, rng=0).null_distribution
        for method, resample_count in (("spectral", 50_000), ("permutation", 10_000))
    )
    for alpha in (0.05, 0.01):
        assert_level(np.sum(exact > np.quantile(spectral, 1 - alpha)), len(exact), alpha)


def sample_circle(rng, n):
    angle = rng.uniform(0, 2 * np.pi, n)
    return np.array([np.cos(angle), np.sin(angle)]) + rng.normal(0, 0.05, size=(2, n))


def sample_parabola(rng, n):
    x = rng.uniform(-1, 1, n)
    return x, x**2 + rng.normal(0, 0.3, n)


def sample_heteroscedastic(rng, n):
    x = rng.normal(size=n)
    return x, x * rng.normal(size=n)


@pytest.mark.parametrize("sampler", [sample_circle, sample_parabola, sample_heteroscedastic])
@pytest.mark.parametrize("method", OPTIONS)
def test_power_on_uncorrelated_data(method, sampler):
    assert (
        count_rejections(lambda rng: mk.hsic_test(*sampler(rng, 250), method=method, rng=rng), 20)
        >= 19
    )
