"""Each algorithm's null statistics match the reference under the same group assignments."""

import numpy as np
import pytest

import mmdkit as mk
import reference
from mmdkit._backends.dispatch import create_backend
from mmdkit._data.samples import validate_two_samples
from mmdkit._gram.construction import build_gram_operator
from mmdkit._resampling import binned_null
from mmdkit._resampling.options import TestOptions
from mmdkit._resampling.partitions import BinPartition
from mmdkit._resampling.permutations import unpack_bits
from mmdkit._two_sample import permutation_algorithms
from mmdkit._two_sample.algorithm_selection import select_permutation_algorithm
from mmdkit._two_sample.permutation_algorithms import (
    compute_binned_null,
    compute_row_null,
    compute_subset_null,
    compute_univariate_null,
)
from support import list_kernels

OPTIONS = TestOptions(resample_count=40, alpha=0.05, seed=5)
parametrize_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def list_first_group_masks(partition, row_indices):
    """Return an [assignment, pooled row] mask of the first group."""
    (bits,) = partition.create_assignments(OPTIONS).generate_batches(create_backend().context)
    bin_masks = unpack_bits(bits, partition.permuted_bin_count)
    bin_masks = np.hstack([bin_masks, np.tile([1, 0], (len(bits), 1))]).astype(bool)
    return bin_masks.repeat(partition.list_bin_sizes(), axis=1)[:, np.argsort(row_indices)]


def assert_matches_reference(null, kernel, x, y, masks):
    matrix = reference.compute_pooled_gram(kernel, x, y)
    expected = np.array([reference.compute_mmd2_from_gram(matrix, mask) for mask in masks])
    error = np.abs(null.values - expected).max()
    assert error <= 1e-3 * expected[1:].std()
    assert error <= max(null.tolerance, 1e-15)


@parametrize_dtypes
@pytest.mark.parametrize("kernel", [list_kernels(2)[k] for k in (0, 1, 9, 10, 12)], ids=repr)
@pytest.mark.parametrize(
    ("compute_null", "m", "n", "bin_size", "uses_blocks"),
    [
        (compute_row_null, 49, 49, 1, False),
        (compute_row_null, 70, 151, 1, False),
        (compute_binned_null, 100, 133, 3, False),
        (compute_binned_null, 100, 133, 7, True),
        (compute_subset_null, 9, 200, 1, False),
        (compute_subset_null, 23, 200, 5, True),
    ],
)
def test_null_statistics_match_reference(
    monkeypatch, compute_null, m, n, bin_size, uses_blocks, kernel, dtype
):
    rng = np.random.default_rng(m)
    x, y = rng.normal(size=(m, 10)).astype(dtype), rng.normal(0.2, size=(n, 10)).astype(dtype)
    partition = BinPartition.from_sizes(m, n, bin_size)
    # The draws of blocks are compared without their adjacent-block correction.
    monkeypatch.setattr(binned_null, "compute_adjacent_block_correction", lambda *arguments: 0)
    monkeypatch.setattr(permutation_algorithms, "_sum_adjacent_blocks", lambda *arguments: 0)
    options = OPTIONS._replace(block_size=bin_size if uses_blocks else None)
    with create_backend() as backend:
        gram = build_gram_operator(backend, validate_two_samples(x, y).rows, kernel, power=2)
        (null,) = compute_null(backend, gram, partition, options).samples
    is_shuffled = compute_null is compute_binned_null and not uses_blocks
    row_indices = partition.assign_rows(OPTIONS.seed if is_shuffled else None).get_row_indices()
    assert_matches_reference(null, kernel, x, y, list_first_group_masks(partition, row_indices))


@pytest.mark.parametrize("kernel", [mk.Laplacian(0.5), mk.Energy()])
def test_univariate_null_matches_reference(kernel):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=90), rng.normal(size=141)
    partition = BinPartition.from_sizes(90, 141, 1)
    with create_backend() as backend:
        gram = build_gram_operator(backend, validate_two_samples(x, y).rows, kernel)
        (null,) = compute_univariate_null(backend, gram, partition, OPTIONS).samples
    masks = list_first_group_masks(partition, np.argsort(np.r_[x, y]))
    masks[0] = np.arange(231) < 90
    assert_matches_reference(null, kernel, x, y, masks)


@pytest.mark.parametrize("bandwidth", [30, 3000])
def test_nearly_constant_kernel_is_accurate_on_float32_input(bandwidth):
    x, y = np.random.default_rng(0).normal(size=(2, 80, 3)).astype(np.float32)
    result_float32, result_float64 = (
        mk.mmd_test(x.astype(dtype), y.astype(dtype), kernel=mk.Gaussian(bandwidth), rng=0)
        for dtype in (np.float32, np.float64)
    )
    error = np.abs(result_float32.null_distribution - result_float64.null_distribution).max()
    assert error <= 1e-3 * result_float64.null_distribution.std()


@pytest.mark.parametrize("kernel", list_kernels(), ids=repr)
@pytest.mark.parametrize(("m", "n"), [(2, 2), (3, 6), (5, 5), (7, 2)])
@pytest.mark.filterwarnings("ignore::mmdkit.exceptions.InconclusiveWarning")
def test_enumeration_gives_the_exact_pvalue_with_ties(kernel, m, n):
    rng = np.random.default_rng(m + n)
    x, y = rng.integers(3, size=(m, 2)), rng.integers(1, 4, size=(n, 2))
    expected = reference.enumerate_mmd2(x, y, kernel)
    result = mk.mmd_test(x, y, kernel=kernel)
    assert result.pvalue == pytest.approx(np.mean(expected >= expected[0] - 1e-10))
    np.testing.assert_allclose(
        np.sort(result.null_distribution), np.sort(expected), atol=1e-5 * expected.std() + 1e-12
    )


@pytest.mark.parametrize(
    ("m", "n", "column_count", "kernel", "expected"),
    [
        (300, 300, 4, mk.Gaussian(1), compute_row_null),
        (10_000, 10_000, 4, mk.Gaussian(1), compute_binned_null),
        (200, 200_000, 4, mk.Gaussian(1), compute_subset_null),
        (10_000, 10_000, 1, mk.Energy(), compute_univariate_null),
    ],
)
def test_cheapest_algorithm_is_selected(m, n, column_count, kernel, expected):
    rows = validate_two_samples(np.ones((m, column_count)), np.ones((n, column_count))).rows
    options = OPTIONS._replace(resample_count=999)
    with create_backend() as backend:
        gram = build_gram_operator(backend, rows, kernel)
        algorithm = select_permutation_algorithm(backend, gram, m, allow_bins=True, options=options)
    assert algorithm.compute_null is expected
