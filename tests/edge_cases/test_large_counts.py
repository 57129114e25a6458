"""Pair counts and byte offsets above 2³². Binary data gives the statistics closed forms."""

import math
import sys

import numpy as np
import pytest

import mmdkit as mk

ROW_COUNT = 66_000  # its square exceeds 2³²
GAUSSIAN, GAUSSIAN_CONTRAST = mk.Gaussian(1), 1 - math.exp(-0.5)  # k(0, 0) - k(0, 1)


def generate_binary_sample(row_count, one_count):
    return (np.random.default_rng(one_count).permutation(row_count) < one_count).astype(np.float32)


def compute_expected_mmd2(row_count, x_one_count, y_one_count, contrast):
    within = sum(2 * count * (row_count - count) for count in (x_one_count, y_one_count)) / (
        row_count * (row_count - 1)
    )
    across = (
        x_one_count * (row_count - y_one_count) + y_one_count * (row_count - x_one_count)
    ) / row_count**2
    return contrast * (2 * across - within)


def test_default_test_matches_closed_form():
    result = mk.mmd_test(
        generate_binary_sample(ROW_COUNT, 1000),
        generate_binary_sample(ROW_COUNT, 40_000),
        kernel=GAUSSIAN,
        rng=0,
    )
    assert result.statistic == pytest.approx(
        compute_expected_mmd2(ROW_COUNT, 1000, 40_000, GAUSSIAN_CONTRAST), abs=1e-6
    )
    assert result.pvalue == 0.001


@pytest.mark.parametrize(("kernel", "contrast"), [("energy", 1), ("linear", 0.5)])
def test_specialized_algorithms_match_closed_form(kernel, contrast):
    row_count = 5 * ROW_COUNT
    x, y = generate_binary_sample(row_count, 1000), generate_binary_sample(row_count, 40_000)
    expected = pytest.approx(compute_expected_mmd2(row_count, 1000, 40_000, contrast), abs=1e-12)
    result = mk.mmd_test(x, y, kernel=kernel, n_resamples=19, rng=0)
    assert mk.mmd2(x, y, kernel=kernel) == expected
    assert result.statistic == expected and result.pvalue == 0.05


@pytest.mark.parametrize(
    ("kernel", "contrast"), [(GAUSSIAN, GAUSSIAN_CONTRAST), ("energy", 1), ("linear", 0.5)]
)
def test_hsic_matches_closed_form(kernel, contrast):
    x = generate_binary_sample(ROW_COUNT, ROW_COUNT // 4)
    actual = mk.hsic(x, x, kernel_x=kernel, kernel_y=kernel, estimator="biased")
    assert actual == pytest.approx((2 * contrast * 0.25 * 0.75) ** 2, abs=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
def test_memory_map_with_large_row_stride(tmp_path):
    mapped = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(10, 2**27))
    x, y = mapped[:, :3], mapped[::-1, -3:]
    x[:], y[:] = np.random.default_rng(0).normal(size=(2, 10, 3))
    assert mk.mmd2(x, y) == mk.mmd2(np.array(x), np.array(y))
    (tmp_path / "sparse").unlink()
