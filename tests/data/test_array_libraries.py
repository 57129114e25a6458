"""Arrays of other libraries give the values of the same numbers in NumPy."""

import tracemalloc

import numpy as np
import pytest
from numpy.dtypes import StringDType
from scipy import sparse

import mmdkit as mk
from mmdkit._data import storage
from mmdkit.exceptions import ColumnMismatchError, DataError, MissingValueError

# Small integers, which every low-precision type represents exactly.
X, Y = np.random.default_rng(0).integers(0, 4, size=(2, 70, 6)).astype(np.float32)


def compute_results(x, y):
    return (
        mk.mmd2(x, y),
        mk.hsic(x, y),
        mk.kid(x, y).estimate,
        mk.mmd_test(x, y, method="nystrom", rng=0, n_resamples=39).statistic,
        mk.DriftDetector(x, rng=0, n_resamples=39).test(y).statistic,
    )


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "float8_e4m3fn", "int4"])
def test_ml_dtypes_are_read_as_float32(name):
    dtype = getattr(pytest.importorskip("ml_dtypes"), name)
    assert compute_results(X.astype(dtype), Y.astype(dtype)) == compute_results(X, Y)


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e5m2"])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_tensors_are_read_as_float32(name, requires_grad):
    torch = pytest.importorskip("torch")
    x, y = (torch.tensor(a, requires_grad=requires_grad).to(getattr(torch, name)) for a in (X, Y))
    assert compute_results(x, y) == compute_results(X, Y)
    assert mk.mmd2(list(x), y) == mk.mmd2(X, Y)


def test_tensor_without_values_raises():
    torch = pytest.importorskip("torch")
    with pytest.raises(DataError, match="y cannot be converted"):
        mk.mmd2(X, torch.empty(5, 6, device="meta"))


def test_dlpack_producer_is_read():
    class Producer:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    assert compute_results(Producer(X), Producer(Y)) == compute_results(X, Y)


@pytest.mark.parametrize("na_object", [None, np.nan, "n/a", object()])
def test_missing_string_follows_nan_policy(na_object):
    x = np.array(["a", "b", na_object, "a"], StringDType(na_object=na_object))
    with pytest.raises(MissingValueError) as raised:
        mk.mmd2(x, list("abb"), kernel="delta")
    assert (raised.value.argument, raised.value.row) == ("x", 2)
    result = mk.mmd_test(x, list("abbba"), kernel="delta", nan_policy="omit")
    assert result.dropped == (1, 0)
    assert result.statistic == pytest.approx(mk.mmd2(list("aba"), list("abbba"), kernel="delta"))


def generate_counts(row_count=60):
    rng = np.random.default_rng(0)
    return rng.poisson(0.4, size=(2, row_count, 40)) * (rng.random(40) < 0.5) * 1.0


@pytest.mark.parametrize("convert", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_matrices_give_the_dense_values(convert):
    x, y = generate_counts()
    assert compute_results(convert(x), convert(y)) == pytest.approx(compute_results(x, y))
    for kernel in ("energy", "polynomial", "delta", lambda a, b: a[:, 20:] @ b[:, 20:].T):
        expected = pytest.approx(mk.mmd2(x, y, kernel=kernel))
        assert mk.mmd2(convert(x), convert(y), kernel=kernel) == expected
        assert mk.mmd2(convert(x), y, kernel=kernel) == expected
    np.testing.assert_allclose(mk.witness(convert(x), convert(y))(x + 1), mk.witness(x, y)(x + 1))
    assert mk.mmd2(convert(0 * x), convert(0 * y)) == 0


def test_sparse_median_rule_selects_the_dense_rows():
    x, y = generate_counts(700) * np.random.default_rng(1).random((2, 700, 40))
    assert mk.mmd2(sparse.csr_array(x), sparse.csr_array(y)) == pytest.approx(mk.mmd2(x, y))


def test_sparse_errors_have_original_indices():
    x, y = generate_counts()
    with pytest.raises(ColumnMismatchError, match="x has 40 columns and y has 39"):
        mk.mmd2(sparse.csr_array(x), sparse.csr_array(y[:, 1:]))
    y[7, 33] = np.nan
    with pytest.raises(MissingValueError) as raised:
        mk.mmd2(sparse.csr_array(x), sparse.csr_array(y))
    assert (raised.value.argument, raised.value.row, raised.value.column) == ("y", 7, 33)
    result = mk.mmd_test(sparse.csr_array(x), sparse.csr_array(y), nan_policy="omit", rng=0)
    assert result.dropped == (0, 1)


def test_sparse_matrix_is_never_dense_in_memory():
    """A dense copy would take 1.6 GB, and one of the non-empty columns 38 MB."""
    x = sparse.random_array((200, 1_000_000), density=1.2e-4, rng=0).tocsr()
    tracemalloc.start()
    value = mk.mmd2(x, 2 * x, kernel="linear", estimator="biased")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert value == pytest.approx(((x.sum(axis=0) / 200) ** 2).sum())
    assert peak_bytes < 25e6


def test_dense_copy_beyond_free_space_raises(monkeypatch):
    monkeypatch.setattr(storage, "get_temporary_capacity", lambda: 1e6)
    with pytest.raises(DataError, match="set TMPDIR"):
        mk.mmd2(sparse.eye_array(2000), sparse.eye_array(2000))
