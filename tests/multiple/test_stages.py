"""Staged p-values are valid, and decide each test as the last stage would."""

import numpy as np
import pytest
from scipy.stats import false_discovery_control

from mmdkit._multiple.stages import run_stages
from mmdkit._resampling.corrections import adjust_pvalues
from mmdkit._resampling.options import TestOptions
from support import assert_level

OPTIONS = TestOptions(resample_count=99, alpha=0.05, seed=0)


def run_simulated_stages(exact_pvalues, correction):
    """Return the p-values, and the number of draws made for each test."""
    rng, draw_counts = np.random.default_rng(1), np.zeros(len(exact_pvalues))

    def run_stage(indices, count):
        draw_counts[indices] += count
        return (1 + rng.binomial(count, exact_pvalues[indices])) / (count + 1)

    return run_stages(run_stage, len(exact_pvalues), OPTIONS, correction), draw_counts


@pytest.mark.parametrize("threshold", [0.3, 0.05, 0.03, 0.0125, 2e-3, 2e-4])
def test_null_pvalues_are_valid_and_nearly_uniform_at_and_between_the_limits(threshold):
    pvalues, _ = run_simulated_stages(np.random.default_rng(0).random(200_000), "fdr")
    count = np.sum(pvalues <= threshold)
    assert_level(count, len(pvalues), threshold, allow_conservative=True)
    assert count > 0.7 * threshold * len(pvalues)


@pytest.mark.parametrize("correction", ["fdr", "fwer"])
def test_one_discovery_among_many_is_found_with_few_draws_on_the_others(correction):
    exact_pvalues = np.append(1e-12, np.linspace(0.01, 1, 9999))
    pvalues, draw_counts = run_simulated_stages(exact_pvalues, correction)
    assert np.flatnonzero(adjust_pvalues(pvalues, correction) <= 0.05).tolist() == [0]
    assert draw_counts[1:].mean() < 150


def test_draws_stop_once_the_tests_are_rejected():
    pvalues, draw_counts = run_simulated_stages(np.zeros(10_000), "fdr")
    assert (adjust_pvalues(pvalues, "fdr") <= 0.05).all()
    assert draw_counts.max() == 99


def test_corrections_match_their_definitions():
    pvalues = np.random.default_rng(0).random(50) ** 4
    np.testing.assert_allclose(adjust_pvalues(pvalues, "fdr"), false_discovery_control(pvalues))
    np.testing.assert_array_equal(adjust_pvalues(pvalues, None), pvalues)
    holm_pvalues = adjust_pvalues(np.array([0.04, 0.01, 0.6, 0.03]), "fwer")
    np.testing.assert_allclose(holm_pvalues, [0.09, 0.04, 0.6, 0.09])
