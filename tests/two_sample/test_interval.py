import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
import reference
from mmdkit._backends.host import generate_permutation
from mmdkit._resampling.streams import Stream
from support import assert_level, list_kernels

UNIT_GAUSSIAN = mk.Gaussian(1)


def compute_true_mmd2(shift):
    """Return the population MMD² between N(0, 1) and N(shift, 1)."""
    return 2 / 3**0.5 * (1 - np.exp(-(shift**2) / 6))


def simulate_intervals(run_count, m, n, shift, method="normal"):
    rng = np.random.default_rng(0)
    return [
        mk.mmd_interval(
            rng.normal(size=m),
            rng.normal(shift, size=n),
            kernel=UNIT_GAUSSIAN,
            method=method,
            rng=rng,
        )
        for _ in range(run_count)
    ]


@pytest.mark.parametrize("kernel", list_kernels(), ids=repr)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-9)])
def test_variance_matches_reference(kernel, dtype, tolerance):
    rng = np.random.default_rng(0)
    x, y = (
        rng.normal(mean, size=(row_count, 2)).round().astype(dtype)
        for mean, row_count in ((0, 37), (1, 90))
    )
    matrix, interval = (
        reference.compute_pooled_gram(kernel, x, y),
        mk.mmd_interval(x, y, kernel=kernel),
    )
    assert interval.estimate == pytest.approx(
        reference.compute_mmd2_from_gram(matrix, 37), rel=tolerance
    )
    assert interval.standard_error**2 == pytest.approx(
        reference.compute_mmd2_variance(matrix, 37), rel=tolerance
    )


@pytest.mark.parametrize("shift", [0, 0.15, 0.4, 2])
@pytest.mark.parametrize(("m", "n"), [(100, 100), (40, 200)])
def test_normal_coverage(m, n, shift):
    intervals = simulate_intervals(600, m, n, shift)
    miss_count = sum(
        not interval.low <= compute_true_mmd2(shift) <= interval.high for interval in intervals
    )
    assert_level(miss_count, 600, allow_conservative=shift < 2)


def test_standard_error_matches_standard_deviation():
    intervals = simulate_intervals(600, 60, 150, 1)
    rms_standard_error = np.sqrt(np.mean([interval.standard_error**2 for interval in intervals]))
    assert rms_standard_error == pytest.approx(
        np.std([interval.estimate for interval in intervals]), rel=0.08
    )


@pytest.mark.parametrize("shift", [0, 0.3, 2])
@pytest.mark.parametrize("method", ["mcdiarmid", "bernstein"])
def test_distribution_free_coverage(method, shift):
    assert all(
        interval.low <= compute_true_mmd2(shift) <= interval.high
        for interval in simulate_intervals(50, 80, 200, shift, method)
    )


def test_bernstein_is_narrower_for_many_rows_and_a_small_variance():
    x, y = np.random.default_rng(0).normal(0, 0.3, size=(2, 5000))
    narrow, wide = (
        mk.mmd_interval(x, y, kernel=UNIT_GAUSSIAN, method=m, rng=0)
        for m in ("bernstein", "mcdiarmid")
    )
    assert wide.low < narrow.low < 0 < narrow.high < wide.high


@pytest.mark.parametrize(
    ("m", "x_rate", "n", "y_rate"),
    [(30, 0.05, 200, 0.95), (30, 0.05, 300, 0.01), (30, 0.05, 30, 0), (10, 0.2, 30, 1)],
)
def test_coverage_on_a_rare_flag(m, x_rate, n, y_rate):
    rng, expected = np.random.default_rng(0), 2 * (1 - np.exp(-0.5)) * (x_rate - y_rate) ** 2
    intervals = [
        mk.mmd_interval(rng.random(m) < x_rate, rng.random(n) < y_rate, kernel=UNIT_GAUSSIAN)
        for _ in range(400)
    ]
    assert np.mean([item.low <= expected <= item.high for item in intervals]) >= 0.93


def test_coverage_on_a_small_skewed_sample():
    rng, expected = np.random.default_rng(0), (np.exp(1.5) - np.exp(0.5)) ** 2
    intervals = [
        mk.mmd_interval(rng.lognormal(size=200), rng.lognormal(1, size=30), kernel="linear")
        for _ in range(600)
    ]
    assert np.mean([item.low <= expected <= item.high for item in intervals]) >= 0.93


def test_frames_are_standardized():
    x, y = np.random.default_rng(0).normal(size=(2, 200, 2))
    x, y = pd.DataFrame(x * [1, 1e4]), pd.DataFrame((y + np.array([2, 0])) * [1, 1e4])
    interval, unscaled_interval = mk.mmd_interval(x, y), mk.mmd_interval(x, y, scale=False)
    assert interval.scaled and interval.low > 0.1
    assert not unscaled_interval.scaled and unscaled_interval.high < 0.1


def test_distribution_free_scales_come_from_the_held_out_rows():
    x, y = np.random.default_rng(0).normal(size=(2, 200, 2)) * [1, 1e4]
    options = {"method": "mcdiarmid", "rng": 0}
    expected = mk.mmd_interval(pd.DataFrame(x), pd.DataFrame(y), **options)
    remaining_indices = generate_permutation(0, Stream.HOLD_OUT_X, 200)[20:]
    x[remaining_indices, 0] *= 3
    actual = mk.mmd_interval(pd.DataFrame(x), pd.DataFrame(y), **options)
    assert actual.scaled and actual.estimate > expected.estimate + 0.05
    assert actual.kernel.bandwidth == pytest.approx(expected.kernel.bandwidth)
