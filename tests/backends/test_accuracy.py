"""The accuracy contract of the public functions, at the boundaries of vectors, tiles and chunks."""

import numpy as np
import pytest

import mmdkit as mk
import reference
from mmdkit._backends.blocks import Block
from mmdkit._backends.dispatch import create_backend
from mmdkit._data.samples import validate_two_samples
from mmdkit._gram.construction import build_gram_operator
from support import TOLERANCE, list_kernels

parametrize_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])
parametrize_kernel = pytest.mark.parametrize(
    "kernel_index", range(len(list_kernels())), ids=[repr(kernel) for kernel in list_kernels()]
)
# (m, n, column count)
SHAPES = [
    (2, 3, 1),
    (7, 9, 2),
    (31, 33, 8),
    (32, 33, 9),
    (47, 49, 15),
    (48, 64, 16),
    (63, 65, 17),
    (65, 97, 3),
    (5, 193, 4),
    (191, 194, 5),
    (17, 50, 127),
    (33, 48, 129),
    (20, 47, 260),
]


def assert_meets_contract(x, y, kernel):
    matrix = reference.compute_pooled_gram(kernel, x, y)
    max_error = TOLERANCE[x.dtype.type] * reference.get_kernel_scale(kernel, matrix)
    for estimator in ("unbiased", "biased"):
        expected = reference.compute_mmd2_from_gram(matrix, len(x), estimator)
        assert abs(mk.mmd2(x, y, kernel=kernel, estimator=estimator) - expected) <= max_error
    statistic = mk.mmd_test(x, y, kernel=kernel, n_resamples=9, alpha=0.5, rng=0).statistic
    assert abs(statistic - reference.compute_mmd2_from_gram(matrix, len(x))) <= max_error


@parametrize_dtype
@parametrize_kernel
def test_boundary_shapes(kernel_index, dtype):
    rng = np.random.default_rng(kernel_index)
    for m, n, column_count in SHAPES:
        x = rng.normal(size=(m, column_count)).astype(dtype)
        y = rng.normal(0.3, size=(n, column_count)).astype(dtype)
        y[1] = x[0]
        assert_meets_contract(x, y, list_kernels(column_count**0.5)[kernel_index])


@parametrize_dtype
@parametrize_kernel
@pytest.mark.parametrize("column_count", [2, 24])
def test_data_far_from_the_origin(kernel_index, dtype, column_count):
    offset = 1e3 if dtype is np.float32 else 1e6
    x, y = np.random.default_rng(1).normal(offset, size=(2, 110, column_count)).astype(dtype)
    assert_meets_contract(x, y + dtype(0.5), list_kernels(column_count**0.5)[kernel_index])


@parametrize_dtype
@parametrize_kernel
def test_small_bandwidth(kernel_index, dtype):
    x, y = np.random.default_rng(2).normal(size=(2, 70, 12)).astype(dtype)
    y[:20] = x[:20] + dtype(1e-4)
    assert_meets_contract(x, y, list_kernels(1e-3)[kernel_index])


@parametrize_dtype
def test_kernels_that_are_powers_of_their_predecessors(dtype):
    x, y = np.random.default_rng(4).normal(size=(2, 70, 3)).astype(dtype)
    bandwidths = [2.0**exponent for exponent in (9, 8, 7, 6, 5, 4, 2, 1, -2, -3, -4, -5)]
    kernels = [mk.Laplacian(value, norm="l1") for value in bandwidths]
    kernels += [*map(mk.Gaussian, bandwidths), 2 * mk.Gaussian(2), mk.Gaussian(1), mk.Matern(0.5)]
    backend = create_backend()
    gram = build_gram_operator(backend, validate_two_samples(x, y).rows, *kernels)
    assert gram.use_float32 == (dtype is np.float32)
    matrices = backend.evaluate_block(gram, Block(0, 70, 70, 140)).reshape(-1, 70, 70)
    for kernel, matrix in zip(kernels, matrices, strict=True):
        assert np.abs(matrix - reference.compute_gram(kernel, y, x)).max() <= TOLERANCE[dtype] / 2
    # A subnormal square would slow the sums of products on some CPUs.
    assert matrices[matrices > 0].min() ** 2 >= np.finfo(dtype).tiny


@parametrize_dtype
@parametrize_kernel
@pytest.mark.parametrize("estimator", ["unbiased", "biased"])
def test_hsic(kernel_index, dtype, estimator):
    rng = np.random.default_rng(kernel_index)
    for row_count, column_count in [(4, 1), (65, 3), (200, 11)]:
        x = rng.normal(size=(row_count, column_count)).round(1).astype(dtype)
        y = (x[:, :1] ** 2 + rng.normal(size=(row_count, 2))).astype(dtype)
        kernel_x = list_kernels(column_count**0.5)[kernel_index]
        kernel_y = list_kernels()[kernel_index - 3]
        gram_x = reference.compute_gram(kernel_x, x, x)
        gram_y = reference.compute_gram(kernel_y, y, y)
        scale_x = reference.get_kernel_scale(kernel_x, gram_x)
        scale_y = reference.get_kernel_scale(kernel_y, gram_y)
        actual = mk.hsic(x, y, kernel_x=kernel_x, kernel_y=kernel_y, estimator=estimator)
        expected = reference.compute_hsic_from_grams(gram_x, gram_y, estimator)
        assert abs(actual - expected) <= TOLERANCE[dtype] * scale_x * scale_y


@parametrize_dtype
@pytest.mark.parametrize(
    "kernel", [mk.Laplacian(0.7), 3 * mk.Laplacian(1e-3, norm="l1"), mk.Energy(), mk.Linear()]
)
def test_univariate_closed_forms(kernel, dtype):
    rng = np.random.default_rng(3)
    x, y = rng.normal(1e3, size=230).astype(dtype), rng.normal(1e3, 2, 400).round(1).astype(dtype)
    assert_meets_contract(x, y, kernel)
