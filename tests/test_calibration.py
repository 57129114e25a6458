"""Rejection rates under the null hypothesis, over enough runs to detect 6.5% in place of 5%."""

import numpy as np
import pytest

import mmdkit as mk
from support import assert_level, count_rejections

pytestmark = pytest.mark.slow

RUN_COUNT = 5000
# alpha * (n_resamples + 1) is an integer, so an exact test rejects at exactly alpha.
OPTIONS = {"n_resamples": 99}


def generate_rows(rng, row_count):
    """Return skewed float32 rows."""
    return rng.exponential(size=(row_count, 3)).astype(np.float32)


@pytest.mark.parametrize(
    ("m", "n", "options"),
    [
        (40, 70, {"method": "permutation"}),
        (10, 1000, {"method": "permutation"}),
        (1100, 1300, {"method": "binned"}),
        (40, 70, {"method": "fuse"}),
        (200, 300, {"method": "nystrom", "rank": 16}),
        (200, 300, {"method": "spectral", "rank": 100}),
        (200, 300, {"kernel": "linear"}),
    ],
    ids=str,
)
def test_mmd_test_level(m, n, options):
    def run_trial(rng):
        x, y = generate_rows(rng, m), generate_rows(rng, n)
        return mk.mmd_test(x, y, rng=rng, **OPTIONS, **options)

    assert_level(count_rejections(run_trial, RUN_COUNT), RUN_COUNT)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "permutation", **OPTIONS},
        {"method": "nystrom", "rank": 8, **OPTIONS},
        {"method": "spectral", "rank": 100, **OPTIONS},
        {"method": "gamma"},
    ],
    ids=lambda options: options["method"],
)
def test_hsic_test_level(options):
    def run_trial(rng):
        return mk.hsic_test(generate_rows(rng, 200), generate_rows(rng, 200), rng=rng, **options)

    assert_level(count_rejections(run_trial, RUN_COUNT), RUN_COUNT)


# In thousands of runs, a few independent samples exceed the autocorrelation threshold by chance.
@pytest.mark.filterwarnings("ignore::mmdkit.exceptions.AutocorrelationWarning")
@pytest.mark.parametrize(("reference_size", "batch_size"), [(60, 60), (1000, 100)])
def test_drift_detector_level(reference_size, batch_size):
    def run_trial(rng):
        detector = mk.DriftDetector(generate_rows(rng, reference_size), rng=rng, **OPTIONS)
        return detector.test(generate_rows(rng, batch_size))

    assert_level(count_rejections(run_trial, RUN_COUNT), RUN_COUNT)
