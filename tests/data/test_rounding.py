"""Constants that differ only by rounding are equal."""

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk

CONSTANTS = {
    "float64": (0.7 - 0.4, 0.1 + 0.2),
    "float32": (np.float32(0.3), np.nextafter(np.float32(0.3), np.float32(1))),
    "float32 copy": (np.float32(0.3), 0.3),
    "large": ((0.7 - 0.4) * 1e20, (0.1 + 0.2) * 1e20),
    "integer": (3, 3.0000000000000004),
}
OTHER_COLUMNS = {
    "none": np.empty((50, 0), np.float32),
    "constant": np.ones((50, 60), np.float32),
    "rare flag": np.eye(50, 1, dtype=np.float32),
    "continuous": np.random.default_rng(0).random((50, 2), np.float32),
}


@pytest.mark.parametrize("constants", CONSTANTS.values(), ids=CONSTANTS)
@pytest.mark.parametrize("others", OTHER_COLUMNS.values(), ids=OTHER_COLUMNS)
@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_rounded_constants_give_the_result_of_equal_ones(constants, others, convert):
    x, y = (convert(np.column_stack([others, np.full(50, value)])) for value in constants)
    original_y = y.copy()
    for kernel in ("gaussian", "energy", "delta"):
        assert mk.mmd2(x, y, kernel=kernel, estimator="biased") == pytest.approx(0, abs=1e-6)
    for method in ("auto", "fuse", "nystrom"):
        assert mk.mmd_test(x, y, method=method, n_resamples=39, rng=0).pvalue > 0.5
    assert mk.mmd_interval(x, y).low <= 0
    np.testing.assert_allclose(mk.witness(x, y)(x), 0, atol=1e-6)
    for scale in (True, False):
        assert not mk.DriftDetector(x, scale=scale, n_resamples=99, rng=0).test(y).reject
    assert np.array_equal(y, original_y)


@pytest.mark.parametrize("convert", [np.asarray, pd.Series])
def test_rounded_constant_is_independent_of_everything(convert):
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1], 30))
    constant = convert(np.where(labels, 0.7 - 0.4, 0.1 + 0.2))
    assert mk.hsic(constant, labels) == 0
    assert mk.hsic_test(constant, labels, rng=0).pvalue == 1


@pytest.mark.parametrize(
    "constants", [(0.3, 0.3 + 1e-14), (1e-30, 2e-30), (2.0**52, 2.0**52 + 1), (1e9, 1e9 + 0.5)]
)
@pytest.mark.parametrize("scale", [False, True])
def test_small_real_differences_are_found(constants, scale):
    x, y = (np.full(50, value) for value in constants)
    assert mk.mmd_test(x, y, scale=scale, rng=0).pvalue == 0.001


@pytest.mark.parametrize("constants", CONSTANTS.values(), ids=CONSTANTS)
@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_rounded_mode_of_discrete_column_does_not_set_bandwidth(constants, convert):
    # The first and the last row are not the mode.
    x, y = (np.full((57, 1), value) * (np.arange(57) % 7 > 0)[:, None] for value in constants)
    result = mk.mmd_test(convert(x), convert(y), rng=0)
    assert result.kernel.bandwidth == pytest.approx(constants[1], rel=1e-6)
    assert result.pvalue > 0.5
