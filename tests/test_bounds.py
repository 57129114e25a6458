"""The bounds' values, and their tails against simulation."""

import math

import numpy as np
import pytest
from scipy.stats import binom

from mmdkit import bounds
from mmdkit.exceptions import OptionError

M, N, P, Q = 400, 600, 0.85, 0.15
TRUE_MMD2 = 2 * (P - Q) ** 2
# h = 2 (x - y)(x' - y') for Bernoulli samples under the delta kernel, which spans its full range.
VARIANCE = 4 * (P * (1 - Q) + Q * (1 - P)) ** 2 - TRUE_MMD2**2


def compute_within_mean(ones, row_count):
    """Return the mean of the delta kernel over the pairs of a binary sample."""
    zeros = row_count - ones
    return (ones * (ones - 1) + zeros * (zeros - 1)) / (row_count * (row_count - 1))


@pytest.fixture(scope="module")
def errors():
    rng = np.random.default_rng(0)
    a, b = rng.binomial(M, P, 200_000), rng.binomial(N, Q, 200_000)
    unbiased = (
        compute_within_mean(a, M)
        + compute_within_mean(b, N)
        - 2 * (a * b + (M - a) * (N - b)) / (M * N)
    )
    return unbiased - TRUE_MMD2, 2**0.5 * np.abs(a / M - b / N) - TRUE_MMD2**0.5


@pytest.mark.parametrize("t", [0.02, 0.1, 0.2, 0.3])
def test_simulated_tails_are_below_the_bounds(errors, t):
    unbiased, biased = errors
    upper, lower = np.mean(unbiased > t), np.mean(unbiased < -t)
    assert max(upper, lower) <= bounds.mcdiarmid_tail(t, M, N) <= bounds.gretton_tail(t, M, N)
    assert upper + lower <= bounds.hoeffding_tail(t, M, N)
    assert upper <= bounds.bernstein_tail(t, M, N, variance=VARIANCE)
    assert lower <= bounds.bernstein_tail(t, M, N, variance=VARIANCE, side="lower")
    assert upper <= bounds.empirical_bernstein_tail(t, M, N, variance=VARIANCE)
    assert np.mean(np.abs(biased) > t) <= bounds.biased_tail(t, M, N)


def test_kappa_must_be_the_full_range_of_a_signed_kernel():
    """With k = xy on ±1, kappa = sup |k| gives a bound below the exact tail."""
    ones = np.arange(M + 1)
    error = np.abs(2 * compute_within_mean(ones, M) - 1 - (2 * P - 1) ** 2)
    exact = binom.pmf(ones, M, P)[error > 0.15].sum()
    assert (
        bounds.hoeffding_mean_tail(0.15, M) < exact < bounds.hoeffding_mean_tail(0.15, M, kappa=2)
    )


@pytest.mark.parametrize(
    ("tail", "inverse", "options"),
    [
        (bounds.mcdiarmid_tail, bounds.mcdiarmid_threshold, {}),
        (bounds.gretton_tail, bounds.gretton_threshold, {}),
        (bounds.bernstein_tail, bounds.bernstein_radius, {"variance": 0.3}),
        (bounds.bernstein_tail, bounds.bernstein_radius, {"variance": 0.3, "side": "lower"}),
        (bounds.empirical_bernstein_tail, bounds.empirical_bernstein_radius, {"variance": 0.3}),
        (bounds.biased_tail, bounds.biased_radius, {}),
    ],
)
def test_thresholds_invert_their_tails(tail, inverse, options):
    t = inverse(0.03, M, N, kappa=2.5, **options)
    assert tail(t, M, N, kappa=2.5, **options) == pytest.approx(0.03)


def test_known_values():
    assert bounds.mcdiarmid_tail(0.5, 100, 300) == pytest.approx(math.exp(-0.25 * 75 / 8))
    assert bounds.gretton_threshold(0.05, 100, 100) == pytest.approx(0.4 * math.log(20) ** 0.5)
    assert bounds.biased_threshold(0.05, 50, 50) == pytest.approx(
        0.2 * (1 + (2 * math.log(20)) ** 0.5)
    )
    assert bounds.empirical_bernstein_radius(0.05, 202, 300, variance=0) == pytest.approx(
        0.3443, abs=1e-4
    )


def test_sample_size_is_the_smallest_that_suffices():
    n = bounds.sample_size(0.01, confidence=0.9)
    assert (
        2 * bounds.mcdiarmid_tail(0.01, n, n) <= 0.1 < 2 * bounds.mcdiarmid_tail(0.01, n - 1, n - 1)
    )


@pytest.mark.parametrize(
    ("call", "option", "value"),
    [
        (lambda: bounds.mcdiarmid_tail(0.1, M, N, kappa=math.inf), "kappa", math.inf),
        (lambda: bounds.mcdiarmid_threshold(0.05, 1, N), "m", 1),
        (lambda: bounds.empirical_bernstein_radius(0.05, M, 3, variance=1), "n", 3),
        (lambda: bounds.bernstein_tail(0.1, M, N, variance=1, side="both"), "side", "both"),
    ],
)
def test_invalid_argument_raises(call, option, value):
    with pytest.raises(OptionError, match=f"^{option} must be") as exception_info:
        call()
    assert (exception_info.value.option, exception_info.value.value) == (option, value)
