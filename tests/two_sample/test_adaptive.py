import numpy as np
import pytest
from scipy.special import logsumexp

import mmdkit as mk
import reference
from mmdkit._backends.dispatch import create_backend
from mmdkit._data.samples import validate_two_samples
from mmdkit._two_sample.adaptive import build_kernel_grid, list_dyadic_bandwidths

parametrize_methods = pytest.mark.parametrize("method", ["fuse", "aggregate"])


def sample_mixture(rng, row_count, standard_deviation):
    components = rng.integers(4, size=row_count)
    centers = 20 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    return (
        centers[components]
        + rng.normal(size=(row_count, 2)) * np.where(components, 1, standard_deviation)[:, None]
    )


@pytest.mark.parametrize(
    ("high", "exponents"),
    [
        (4, [2, 1, 0]),
        (4 * 2**0.5, [3, 2, 1, 0]),
        (500, [9, 8, 7, 6, 5, 4, 3, 2, 1, 0]),
        (2**39, [39, 38, 37, 36, 30, 24, 18, 12, 6, 0]),
    ],
)
def test_bandwidths_are_dyadic_and_dense_near_the_widest(high, exponents):
    assert list_dyadic_bandwidths(0.3, 0.3 * high) == [0.3 * 2**exponent for exponent in exponents]


@pytest.mark.parametrize(("m", "n"), [(30, 45), (6, 400), (520, 530)])
def test_fused_statistic_matches_reference(m, n):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(m, 2)), rng.normal(0.1, size=(n, 2))
    scores, pair_count = [], m * (m - 1)
    for kernel in build_kernel_grid(create_backend(), validate_two_samples(x, y).rows, "fuse"):
        matrix = kernel(np.vstack([x, y]), np.vstack([x, y]))
        norm = ((matrix**2).sum() - len(matrix)) / pair_count
        scores.append(pair_count * reference.compute_mmd2_from_gram(matrix, m) / np.sqrt(norm))
    expected = logsumexp(scores, b=1 / len(scores))
    assert mk.mmd_test(x, y, method="fuse", rng=0).statistic == pytest.approx(expected, rel=1e-4)


@parametrize_methods
def test_narrow_kernel_detects_what_median_bandwidth_misses(method):
    rng = np.random.default_rng(0)
    x, y = sample_mixture(rng, 500, 1), sample_mixture(rng, 500, 0.3)
    median, adaptive = mk.mmd_test(x, y, rng=0), mk.mmd_test(x, y, method=method, rng=0)
    assert adaptive.reject and not median.reject
    assert adaptive.kernel.bandwidth < median.kernel.bandwidth / 10


@parametrize_methods
def test_pvalue_is_scale_invariant(method):
    x, y = np.random.default_rng(1).normal(size=(2, 80, 3))
    pvalues = {
        mk.mmd_test(x * scale, (y + 0.1) * scale, method=method, rng=0).pvalue
        for scale in (1e-9, 1, 1e9)
    }
    assert len(pvalues) == 1


@parametrize_methods
def test_constant_and_mostly_equal_rows(method):
    assert mk.mmd_test(np.ones(30), np.ones(30), method=method).pvalue == 1
    assert mk.mmd_test([0] * 29 + [1], [0] * 29 + [1], method=method).pvalue == 1
