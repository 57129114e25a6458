"""Properties that every kernel must have."""

import pickle

import numpy as np
import pytest

import mmdkit as mk
import reference
from mmdkit.exceptions import DataError, OptionError
from support import list_kernels

parametrize_kernels = pytest.mark.parametrize("kernel", list_kernels(1.3), ids=repr)
ROWS = np.random.default_rng(0).normal(size=(40, 3)).round()  # rounded, so that some rows repeat


@parametrize_kernels
def test_values_follow_the_formula(kernel):
    expected = reference.compute_gram(kernel, ROWS[:15], ROWS).astype(float)
    np.testing.assert_allclose(kernel(ROWS[:15], ROWS), expected, rtol=1e-13, atol=1e-15)


@parametrize_kernels
def test_matrix_is_symmetric_in_range_and_conditionally_positive_definite(kernel):
    matrix = kernel(ROWS, ROWS)
    np.testing.assert_array_equal(matrix, matrix.T)
    assert kernel.range[0] <= matrix.min() <= matrix.max() <= kernel.range[1]
    assert np.linalg.eigvalsh(reference.apply_double_centering(matrix)).min() > -1e-10


@parametrize_kernels
def test_kernels_are_immutable_hashable_and_picklable(kernel):
    for copy in (pickle.loads(pickle.dumps(kernel)), eval(repr(kernel), vars(mk))):
        assert copy == kernel and hash(copy) == hash(kernel)
    with pytest.raises(AttributeError):
        kernel.range = (0, 2)


def test_ranges_combine():
    assert (2 * mk.Gaussian() + mk.Delta() * mk.Laplacian()).range == (0, 3)
    assert (mk.Gaussian() * mk.Linear()).range == (-np.inf, np.inf)


def test_sum_and_numpy_weights():
    mixture = sum(weight * mk.Gaussian(weight) for weight in np.array([1.0, 2.0]))
    assert mixture == 1.0 * mk.Gaussian(1) + 2.0 * mk.Gaussian(2)


@pytest.mark.parametrize(
    ("call", "option", "message"),
    [
        (lambda: mk.Gaussian(0), "bandwidth", "positive"),
        (lambda: mk.Gaussian(np.nan), "bandwidth", "positive"),
        (lambda: mk.Gaussian(1e200), "bandwidth", "square fits in float64"),
        (lambda: mk.Gaussian(1, gamma=1), "gamma", "not both"),
        (lambda: mk.Laplacian(norm="l3"), "norm", "one of"),
        (lambda: mk.Matern(nu=0.5), "nu", "Laplacian"),
        (lambda: mk.Polynomial(2.5), "degree", "from 1 to 100"),
        (lambda: -1 * mk.Gaussian(), "weight", "positive"),
        (lambda: mk.mmd2(ROWS, ROWS, kernel="rbf"), "kernel", "one of 'gaussian'"),
        (lambda: mk.mmd2(ROWS, ROWS, kernel=mk.Gaussian), "kernel", r"pass Gaussian\(\)"),
    ],
)
def test_invalid_option_raises(call, option, message):
    with pytest.raises(OptionError, match=message) as exception_info:
        call()
    assert exception_info.value.option == option


def test_explicit_matrix_size_is_limited():
    with pytest.raises(DataError, match="exceeds the limit"):
        mk.Linear()(np.zeros(20_000), np.zeros(20_000))
