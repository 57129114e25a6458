"""Permutations of blocks of consecutive rows, for an integer `block_size`."""

import numpy as np
import pytest

import mmdkit as mk
import reference
from mmdkit._backends.dispatch import create_backend
from mmdkit._resampling.binned_null import compute_adjacent_block_correction
from mmdkit._resampling.permutations import GroupAssignments, unpack_bits
from mmdkit.exceptions import OptionError
from support import assert_valid_pvalues, count_rejections, simulate_pvalues
from tabular import generate_autoregressive

TESTS = [mk.mmd_test, mk.hsic_test]


def make_trial(test, block_size):
    def run_trial(rng):
        x, y = (generate_autoregressive(rng, 300, 100, 0.5) for _ in "xy")
        return test(x, y, block_size=block_size, n_resamples=19, rng=rng)

    return run_trial


@pytest.mark.parametrize("test", TESTS)
def test_blocks_hold_level_with_correlated_boundaries_in_many_columns(test):
    pvalues = simulate_pvalues(make_trial(test, 25), 100)
    assert_valid_pvalues(pvalues, 19)
    assert np.mean(pvalues <= 0.05) <= 0.1
    assert count_rejections(make_trial(test, 1), 5) == 5


@pytest.mark.parametrize("test", TESTS)
def test_result_reports_block_size_and_level(test):
    x, y = np.random.default_rng(1).normal(size=(2, 500))
    automatic, explicit = test(x, y, rng=0), test(x, y, block_size=10, rng=0)
    assert (automatic.block_size, automatic.level) == (None, "exact")
    assert (explicit.block_size, explicit.level) == (10, "approximate")


@pytest.mark.parametrize("test", TESTS)
def test_independent_rows_give_the_same_draws_for_auto_one_and_none(test):
    x, y = np.random.default_rng(1).normal(size=(2, 600))
    expected, *others = (test(x, y, block_size=size, rng=0) for size in ("auto", 1, None))
    for result in others:
        np.testing.assert_array_equal(result.null_distribution, expected.null_distribution)


@pytest.mark.parametrize("block_size", [0, 2.5, "long", True, 501])
@pytest.mark.parametrize("test", TESTS)
def test_invalid_block_size_raises(test, block_size):
    x, y = np.random.default_rng(1).normal(size=(2, 500))
    with pytest.raises(OptionError, match="block_size") as error:
        test(x, y, block_size=block_size)
    assert (error.value.option, error.value.value) == ("block_size", block_size)


@pytest.mark.parametrize(("x_block_count", "y_block_count"), [(3, 3), (4, 9), (20, 50)])
def test_adjacent_block_correction_matches_reference(x_block_count, y_block_count):
    """Corrected values differ from the observed one as if k were 0 between adjacent blocks."""
    block_size, block_count = 3, x_block_count + y_block_count
    rows = generate_autoregressive(np.random.default_rng(0), block_count * block_size, 2)
    gram = reference.compute_gram(mk.Gaussian(2), rows, rows)
    centered = reference.apply_u_centering(gram).astype(float)
    block_indices = np.arange(len(rows)) // block_size
    without_adjacent = np.where(np.abs(block_indices[:, None] - block_indices) == 1, 0, centered)
    adjacent_sums = [
        centered[np.ix_(block_indices == index, block_indices == index + 1)].sum()
        for index in range(block_count - 1)
    ]

    assignments = GroupAssignments(block_count, x_block_count, resample_count=30, seed=5)
    m, n = x_block_count * block_size, y_block_count * block_size
    with create_backend() as backend:
        (correction,) = compute_adjacent_block_correction(
            backend, assignments, np.array([adjacent_sums]), m, n
        )
        bits = np.concatenate(list(assignments.generate_batches(backend.context)))
    masks = unpack_bits(bits, block_count).astype(bool)[:, block_indices]
    uncorrected, expected = (
        np.array([reference.compute_mmd2_from_gram(matrix, mask) for mask in masks])
        for matrix in (centered, without_adjacent)
    )
    assert correction[0] == 0 and np.abs(correction).max() > 1e-4
    actual = uncorrected + correction
    assert actual - actual[0] == pytest.approx(expected - expected[0], abs=1e-12)
