"""False-positive rates and power, by seeded simulation."""

import numpy as np
import pytest

import mmdkit as mk
from support import assert_level, count_rejections

UNIT_GAUSSIAN = mk.Gaussian(1)


def make_normal_sampler(m, n, column_count=2):
    return lambda rng: (rng.normal(size=(m, column_count)), rng.normal(size=(n, column_count)))


def make_discrete_sampler(m, n):
    return lambda rng: (rng.poisson(2, size=(m, 2)), rng.poisson(2, size=(n, 2)))


def make_sorted_sampler(m, n):
    return lambda rng: (np.sort(rng.normal(size=m)), np.sort(rng.normal(size=n)))


def count_mmd_rejections(sampler, run_count, **options):
    return count_rejections(lambda rng: mk.mmd_test(*sampler(rng), rng=rng, **options), run_count)


@pytest.mark.parametrize(
    "make_sampler", [make_normal_sampler, make_discrete_sampler, make_sorted_sampler]
)
@pytest.mark.parametrize(("m", "n"), [(25, 25), (5, 400)])
def test_level_of_default_method(make_sampler, m, n):
    assert_level(count_mmd_rejections(make_sampler(m, n), 1000, n_resamples=99), 1000)


@pytest.mark.parametrize(
    "make_sampler", [make_normal_sampler, make_discrete_sampler, make_sorted_sampler]
)
@pytest.mark.parametrize(("m", "n"), [(520, 520), (515, 1300)])
def test_level_with_bins(make_sampler, m, n):
    assert mk.mmd_test(*make_sampler(m, n)(np.random.default_rng(0))).method == "binned"
    assert_level(
        count_mmd_rejections(make_sampler(m, n), 400, kernel=UNIT_GAUSSIAN, n_resamples=39), 400
    )


@pytest.mark.parametrize(
    "sampler",
    [make_normal_sampler(40, 70), make_discrete_sampler(60, 60), make_sorted_sampler(30, 200)],
)
@pytest.mark.parametrize(
    "options",
    [
        {"method": "fuse", "n_resamples": 39},
        {"method": "aggregate", "n_resamples": 39},
        {"method": "spectral", "n_resamples": 199},
        {"method": "linear"},
        {"method": "nystrom", "n_resamples": 39, "rank": 16},
    ],
    ids=lambda options: options["method"],
)
def test_level_of_other_methods(sampler, options):
    assert_level(count_mmd_rejections(sampler, 500, **options), 500)


@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (make_sorted_sampler(300, 400), {"kernel": "energy"}),
        (make_sorted_sampler(300, 400), {"kernel": mk.Laplacian(1)}),
        (make_sorted_sampler(600, 900), {"kernel": "linear"}),
        (make_sorted_sampler(600, 900), {"kernel": UNIT_GAUSSIAN, "method": "nystrom", "rank": 8}),
    ],
)
def test_level_of_linear_time_algorithms(sampler, options):
    assert_level(count_mmd_rejections(sampler, 600, n_resamples=39, **options), 600)


@pytest.mark.parametrize("method", ["mcdiarmid", "bernstein"])
def test_bounds_are_conservative(method):
    assert count_mmd_rejections(make_normal_sampler(100, 150), 200, method=method) == 0


def test_binning_preserves_power():
    rng, run_count, decisions = np.random.default_rng(0), 200, []
    for seed in range(run_count):
        x, y = np.sort(rng.normal(size=(2, 1024)), axis=1)
        decisions.append(
            [
                mk.mmd_test(
                    x, y + 0.11, kernel=UNIT_GAUSSIAN, method=method, n_resamples=199, rng=seed
                ).reject
                for method in ("binned", "permutation")
            ]
        )
    binned_power, permutation_power = np.mean(decisions, axis=0)
    assert 0.4 < permutation_power < 0.8
    assert abs(binned_power - permutation_power) < 0.05


@pytest.mark.parametrize(
    ("method", "row_count", "shift"),
    [
        ("auto", 100, 0.6),
        ("fuse", 100, 0.6),
        ("aggregate", 100, 0.6),
        ("spectral", 100, 0.6),
        ("nystrom", 100, 0.6),
        ("linear", 2000, 0.6),
        ("mcdiarmid", 1000, 1.5),
        ("bernstein", 2000, 1.5),
    ],
)
def test_every_method_detects_mean_shift(method, row_count, shift):
    def sample_shifted(rng):
        return rng.normal(size=(row_count, 2)), rng.normal(shift, size=(row_count + 30, 2))

    assert count_mmd_rejections(sample_shifted, 20, method=method) >= 19


def test_unequal_sizes_keep_their_power():
    def sample_unequal_variances(rng):
        return rng.normal(0, 0.5, size=32), rng.normal(size=96)

    assert count_mmd_rejections(sample_unequal_variances, 100, kernel=UNIT_GAUSSIAN) >= 70
