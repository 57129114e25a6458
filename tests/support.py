"""Helpers shared by the test modules."""

import os
import subprocess
import sys
import textwrap

import numpy as np
from scipy.stats import binom, gamma

import mmdkit as mk

TOLERANCE = {np.float32: 1e-6, np.float64: 1e-12}

FALSE_FAILURE_RATE = 1e-3  # of each one-sided statistical assertion
MIN_POWER = 0.75  # against a rejection rate of twice the nominal level
MIN_PVALUE_COUNT = 100


def list_kernels(bandwidth=1.0):
    """Return one kernel of each family. A kernel added here is covered by the contract tests."""
    return [
        mk.Gaussian(bandwidth),
        mk.Laplacian(bandwidth),
        mk.Laplacian(bandwidth, norm="l1"),
        mk.Matern(bandwidth),
        mk.Matern(bandwidth, nu=2.5),
        mk.RationalQuadratic(bandwidth),
        mk.RationalQuadratic(bandwidth, alpha=0.5),
        mk.RationalQuadratic(bandwidth, alpha=2.7),
        mk.Linear(),
        mk.Polynomial(),
        mk.Energy(),
        mk.Delta(),
        0.5 * mk.Gaussian(bandwidth) + mk.Laplacian(bandwidth, norm="l1") * mk.Polynomial(2),
    ]


def simulate_pvalues(trial, run_count, seed=0):
    """Return the p-values of `run_count` calls of `trial(rng)`."""
    rng = np.random.default_rng(seed)
    return np.array([trial(rng).pvalue for _ in range(run_count)])


def count_rejections(trial, run_count, seed=0, alpha=0.05):
    """Count the p-values of at most `alpha` in `run_count` calls of `trial(rng)`."""
    return int(np.sum(simulate_pvalues(trial, run_count, seed) <= alpha))


def assert_level(count, run_count, alpha=0.05, allow_conservative=False):
    """Assert that `count` rejections in `run_count` runs are consistent with the rate `alpha`.

    Raises ValueError if `run_count` is too small to detect a rate of 2 * alpha. About 20 / alpha
    runs suffice. Where those cost too much, use `assert_valid_pvalues`.
    """
    max_count = binom.isf(FALSE_FAILURE_RATE, run_count, alpha)
    power = binom.sf(max_count, run_count, 2 * alpha)
    if power < MIN_POWER:
        raise ValueError(f"{run_count=} detects twice {alpha=} with a probability of {power:.2f}")
    assert count <= max_count
    assert allow_conservative or count >= binom.ppf(FALSE_FAILURE_RATE, run_count, alpha)


def assert_valid_pvalues(pvalues, resample_count=None):
    """Assert that `pvalues` are not stochastically smaller than uniform, by Fisher's method.

    It uses the whole distribution, so on few runs it has more power than a count of rejections.
    `resample_count` is the `n_resamples` of a permutation test, whose p-values are discrete.
    """
    run_count = len(pvalues)
    if run_count < MIN_PVALUE_COUNT:
        raise ValueError(f"pvalues must have at least {MIN_PVALUE_COUNT} entries, got {run_count}")
    if resample_count is not None:
        # Subtracting a uniform fraction of the grid step makes an exact test's p-values uniform.
        pvalues = pvalues - np.random.default_rng(0).random(run_count) / (resample_count + 1)
    assert -np.log(pvalues).sum() <= gamma.isf(FALSE_FAILURE_RATE, run_count)


def run_python(code, timeout=120, **environment):
    """Run `code` in a new interpreter, assert that it exits with status 0, and return stdout."""
    process = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, **environment},
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()
