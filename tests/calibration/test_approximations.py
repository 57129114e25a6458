"""Approximate null distributions and intervals, on data that is far from Gaussian."""

import numpy as np
import pytest
from scipy.stats import binom

import mmdkit as mk
from simulation.generators import generate_flag
from support import FALSE_FAILURE_RATE, simulate_pvalues

MIN_COVERAGE = 0.93


def test_interval_covers_on_a_rare_flag():
    rng, run_count = np.random.default_rng(0), 1000
    # Under the delta kernel, MMD² is the squared distance between the probability vectors.
    expected_mmd2 = 2 * (0.5 - 0.05) ** 2
    intervals = (
        mk.mmd_interval(generate_flag(rng, 500, 0.5), generate_flag(rng, 30, 0.05), kernel="delta")
        for _ in range(run_count)
    )
    covered_count = sum(interval.low <= expected_mmd2 <= interval.high for interval in intervals)
    assert covered_count >= binom.ppf(FALSE_FAILURE_RATE, run_count, MIN_COVERAGE)


@pytest.mark.slow
def test_gamma_tails_are_within_twice_nominal():
    def run_trial(rng):
        return mk.hsic_test(*rng.lognormal(size=(2, 200)), method="gamma")

    run_count = 100_000
    pvalues = simulate_pvalues(run_trial, run_count)
    for alpha in (1e-2, 1e-3, 1e-4):
        assert np.sum(pvalues <= alpha) <= binom.isf(FALSE_FAILURE_RATE, run_count, 2 * alpha)
