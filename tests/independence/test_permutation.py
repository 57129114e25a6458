"""HSIC's null statistics match the reference under the same permutations."""

import itertools

import numpy as np
import pytest

import mmdkit as mk
import reference
from mmdkit._backends import host
from mmdkit._backends.cpu import cost_model
from mmdkit._execution.context import ExecutionContext

KERNEL_X, KERNEL_Y = mk.Gaussian(2), mk.Energy()


def compute_permuted_hsic(x, y, permutations):
    gram_x, gram_y = reference.compute_gram(KERNEL_X, x, x), reference.compute_gram(KERNEL_Y, y, y)
    return np.array(
        [reference.compute_hsic_from_grams(gram_x, gram_y[np.ix_(p, p)]) for p in permutations]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("stores_matrices", [True, False])
@pytest.mark.parametrize(("n", "block_size"), [(15, 1), (64, 1), (127, 1), (203, 14)])
def test_null_statistics_match_reference(n, block_size, stores_matrices, dtype, monkeypatch):
    if not stores_matrices:
        monkeypatch.setattr(cost_model, "MAX_STORED_ROWS", 0)
    x, y = np.random.default_rng(n).normal(size=(2, n, 3)).astype(dtype)
    result = mk.hsic_test(
        x, y, kernel_x=KERNEL_X, kernel_y=KERNEL_Y, n_resamples=20, block_size=block_size, rng=1
    )
    block_indices = host.generate_permutations(ExecutionContext(), 1, 1, 20, n // block_size)
    row_indices = block_indices[:, :, None] * block_size + np.arange(block_size)
    expected = compute_permuted_hsic(
        x, y, [np.r_[p.ravel(), n - n % block_size : n] for p in row_indices]
    )
    if block_size > 1:  # the boundary correction adds the pairs within five rows of a boundary
        a, b = (
            reference.apply_u_centering(reference.compute_gram(k, v, v))
            for k, v in ((KERNEL_X, x), (KERNEL_Y, y))
        )
        boundary_sum = sum(
            (a * b)[k - 5 : k, k : k + 5].sum() for k in range(block_size, n, block_size)
        )
        expected += float(2 * boundary_sum / (n * (n - 3)))
    assert np.abs(result.null_distribution - expected).max() <= 1e-3 * expected.std()


def test_enumeration_gives_the_exact_pvalue_with_ties():
    x, y = [0, 0, 1, 1, 2, 5], [1, 0, 1, 3, 3, 4]
    expected = compute_permuted_hsic(x, y, itertools.permutations(range(6)))
    result = mk.hsic_test(x, y, kernel_x=KERNEL_X, kernel_y=KERNEL_Y)
    assert len(result.null_distribution) == 720
    assert result.pvalue == pytest.approx(np.mean(expected >= expected[0] - 1e-12))


def test_nystrom_at_full_rank_is_the_biased_estimate():
    x, y = np.random.default_rng(0).normal(size=(2, 101, 2))
    result = mk.hsic_test(
        x, x + y, kernel_x=KERNEL_X, kernel_y=KERNEL_Y, method="nystrom", rank=128, rng=0
    )
    assert result.statistic == pytest.approx(
        reference.compute_hsic(x, x + y, KERNEL_X, KERNEL_Y, "biased"), rel=1e-4
    )
