"""The median heuristic for the bandwidth."""

import numpy as np
import pytest

import mmdkit as mk
import reference


def select_bandwidth(x, y, kernel="gaussian"):
    return mk.witness(x, y, kernel=kernel).kernel.bandwidth


@pytest.mark.parametrize(
    ("m", "n", "column_count"), [(2, 2, 1), (3, 4, 2), (60, 71, 30), (400, 600, 3)]
)
@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_median_is_exact_up_to_a_thousand_rows(m, n, column_count, norm):
    rng = np.random.default_rng(m)
    x, y = (rng.normal(size=(row_count, column_count)).round(1) for row_count in (m, n))
    expected = reference.compute_median_distance(x, y, norm=norm)
    assert select_bandwidth(x, y, mk.Laplacian(norm=norm)) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("is_discrete", [False, True])
def test_subsampled_median_ignores_groups_row_order_and_units(is_discrete):
    rng = np.random.default_rng(0)
    pooled = rng.integers(3, size=(2400, 6)) if is_discrete else rng.exponential(size=(2400, 6))
    bandwidth = select_bandwidth(pooled[:900], pooled[900:])
    assert bandwidth == pytest.approx(reference.compute_median_distance(pooled), rel=0.03)
    assert select_bandwidth(*np.split(rng.permutation(pooled), 2)) == bandwidth
    assert select_bandwidth(*np.split(pooled * 1e-6, 2)) == pytest.approx(
        bandwidth * 1e-6, rel=1e-12
    )


def test_statistic_ignores_sample_order_and_units():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(700, 4)), rng.normal(0.1, size=(1500, 4))
    statistics = [mk.mmd2(y, x), mk.mmd_test(y, x).statistic, mk.mmd2(1e5 * x, 1e5 * y)]
    np.testing.assert_allclose(statistics, mk.mmd2(x, y), rtol=0, atol=1e-13)


@pytest.mark.parametrize("period", [1, 2, 61, 121, 122])
def test_median_is_exact_on_periodic_rows_with_ties(period):
    pooled = np.random.default_rng(period).integers(4, size=(1000, 2)).astype(float)
    pooled[::period] *= 50
    expected = reference.compute_median_distance(pooled)
    assert select_bandwidth(pooled[:500], pooled[500:]) == pytest.approx(expected, rel=1e-13)
