"""The Chebyshev expansion of Gaussian kernels on up to three columns."""

import numpy as np
import pytest
from numpy.polynomial.chebyshev import chebvander

import mmdkit as mk
import reference
from mmdkit._backends.cpu import backend, chebyshev, low_dimensional
from support import TOLERANCE


@pytest.fixture
def expansions(monkeypatch):
    """Collect each expansion that runs."""
    calls, sum_inside_box = [], low_dimensional._sum_inside_box

    def record_call(*arguments):
        calls.append(arguments[4])
        return sum_inside_box(*arguments)

    monkeypatch.setattr(low_dimensional, "_sum_inside_box", record_call)
    return calls


@pytest.fixture
def forced_expansions(monkeypatch, expansions):
    """Expand whatever the work, so that inputs can be small enough for the reference."""
    monkeypatch.setattr(backend, "MIN_EXPANSION_WORK", 0)
    monkeypatch.setattr(low_dimensional, "MAX_WORK_FRACTION", np.inf)
    return expansions


def add_outlier(rows):
    rows[7] = 1e5
    return rows


DATA_KINDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_t(2, size=shape),
    "offset": lambda rng, shape: 1e3 + rng.normal(size=shape),
    "binary": lambda rng, shape: 1.0 * (rng.random(shape) < 0.3),
    "sparse": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 0.05),
    "far clusters": lambda rng, shape: rng.normal(size=shape) + 12 * rng.integers(2, size=shape),
    "duplicates": lambda rng, shape: rng.normal(size=(3, shape[1]))[rng.integers(0, 3, shape[0])],
    "near-equal": lambda rng, shape: 1 + 1e-4 * rng.normal(size=shape),
    "one huge outlier": lambda rng, shape: add_outlier(rng.normal(size=shape)),
    "constant column": lambda rng, shape: rng.normal(size=shape) * (np.arange(shape[1]) != 1),
}


@pytest.mark.parametrize("tolerance", [1e-8, 2e-14])
@pytest.mark.parametrize("half_width", [0, 0.1, 0.3, 0.6, 1, 2, 5, 20, 60])
def test_series_is_within_its_tolerance(half_width, tolerance):
    points = np.append([-1, 1], np.random.default_rng(0).uniform(-1, 1, 200))
    term_count = int(chebyshev.count_terms(0.5, half_width, tolerance))
    terms = chebvander(points, term_count - 1)
    actual = terms @ chebyshev.compute_coefficients(0.5, half_width, term_count) @ terms.T
    expected = np.exp(-0.5 * (half_width * (points[:, None] - points)) ** 2)
    assert np.abs(actual - expected).max() <= tolerance


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("column_count", [1, 2, 3])
@pytest.mark.parametrize("kind", DATA_KINDS)
def test_estimate_meets_the_accuracy_contract(forced_expansions, kind, column_count, dtype):
    rows = DATA_KINDS[kind](np.random.default_rng(0), (420, column_count)).astype(dtype)
    x, y, kernel = rows[:150], rows[150:] + dtype(0.25), mk.Gaussian(1.5)
    expected = reference.compute_mmd2(x, y, kernel)
    assert mk.mmd2(x, y, kernel=kernel) == pytest.approx(expected, abs=TOLERANCE[dtype], rel=0)
    assert len(forced_expansions) == 1


@pytest.mark.parametrize("estimator", ["unbiased", "biased"])
def test_sums_and_products_of_gaussians_are_expanded(forced_expansions, estimator):
    x, y = np.random.default_rng(0).lognormal(size=(2, 200, 2))
    kernel = 0.5 * mk.Gaussian(0.7) + mk.Gaussian(2) * mk.Gaussian(3)
    expected = reference.compute_mmd2(x, y, kernel, estimator)
    assert mk.mmd2(x, y, kernel=kernel, estimator=estimator) == pytest.approx(expected, abs=1e-12)
    assert len(forced_expansions) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("kind", "column_count", "bandwidth"),
    [
        *((kind, 2, None) for kind in DATA_KINDS),
        ("normal", 3, None),
        ("normal", 1, 0.1),
        ("near-equal", 2, 1.5),
        ("far clusters", 2, 1.5),
    ],
)
def test_null_draws_match_those_of_the_tile_loop(
    monkeypatch, forced_expansions, kind, column_count, bandwidth, dtype
):
    rows = DATA_KINDS[kind](np.random.default_rng(0), (1100, column_count)).astype(dtype)
    options = {"kernel": mk.Gaussian(bandwidth), "scale": False, "block_size": 1, "rng": 0}
    actual = mk.mmd_test(rows[:520], rows[520:], **options)
    assert forced_expansions
    monkeypatch.setattr(backend, "MIN_EXPANSION_WORK", np.inf)
    expected = mk.mmd_test(*np.split(rows.astype(float), [520]), **options)
    assert actual.statistic == pytest.approx(expected.statistic, abs=TOLERANCE[dtype], rel=0)
    errors = actual.null_distribution - expected.null_distribution
    assert np.abs(errors).max() <= 1e-3 * expected.null_distribution.std()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("bandwidth", "cluster_distance"), [(1e-3, 0), (0.1, 0), (1, 1e4)])
def test_narrow_bandwidth_meets_the_contract(forced_expansions, bandwidth, cluster_distance, dtype):
    """The box shrinks to the rows that the series can resolve, or the tile loop takes over."""
    rows = np.random.default_rng(0).normal(size=(420, 1)).astype(dtype)
    rows[::3] += dtype(cluster_distance)
    x, y, kernel = rows[:150], rows[150:], mk.Gaussian(bandwidth)
    expected = reference.compute_mmd2(x, y, kernel)
    assert mk.mmd2(x, y, kernel=kernel) == pytest.approx(expected, abs=TOLERANCE[dtype], rel=0)


def test_large_input_is_expanded_with_the_same_bits_on_any_threads(expansions):
    x, y = np.random.default_rng(0).standard_t(3, size=(2, 30_000, 2))
    one, three = (mk.mmd_test(x, y, rng=0, n_threads=count, block_size=1) for count in (1, 3))
    np.testing.assert_array_equal(one.null_distribution, three.null_distribution)
    assert one.statistic == three.statistic == pytest.approx(mk.mmd2(x, y), abs=1e-12)
    assert len(expansions) == 3
    assert all(high < np.abs(x).max() for high in expansions[0].highs)


@pytest.mark.parametrize(
    ("kernel", "cluster_distance"), [(mk.Gaussian(1e-3), 0), (mk.Gaussian(1), 1e4), ("matern", 0)]
)
def test_unsuitable_input_takes_the_tile_loop(expansions, kernel, cluster_distance):
    x, y = np.random.default_rng(0).normal(size=(2, 4000, 2))
    mk.mmd2(x, y + cluster_distance, kernel=kernel)
    assert not expansions
    mk.mmd2(x, y)
    assert expansions
