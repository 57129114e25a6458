"""The statistics behind find_change_points, against their formulas."""

import itertools

import numpy as np
import pytest

from mmdkit._backends.dispatch import create_backend
from mmdkit._change_points.dependence import POWER_RATIOS, _predict_variances
from mmdkit._change_points.features import FeatureSeries
from mmdkit._change_points.scan import compute_gains
from mmdkit._change_points.significance import compute_permutation_pvalue, measure_split
from mmdkit._resampling.options import TestOptions


def build_series(features):
    return FeatureSeries(np.vstack([0 * features[:1], features.cumsum(axis=0)]), 1e-20)


def compute_scatter(features):
    return ((features - features.mean(axis=0)) ** 2).sum()


def compute_gain(features, index):
    return compute_scatter(features) - sum(map(compute_scatter, np.split(features, [index])))


def test_a_gain_is_the_scatter_that_the_split_removes():
    features = np.random.default_rng(0).normal(1, 1, size=(50, 4))
    series = build_series(features)
    expected = [compute_gain(features[10:40], index) for index in range(1, 30)]
    assert compute_gains(series, 10, 40) == pytest.approx([0, *expected, 0])
    assert measure_split(series, 10, 17, 40).gain == pytest.approx(expected[6])


def test_the_permutation_pvalue_equals_that_of_enumeration():
    features = np.random.default_rng(0).normal(size=(6, 2)) + (np.arange(6) > 2)[:, None]
    maxima = [
        max(compute_gain(features[[*order]], index) for index in (2, 3, 4))
        for order in itertools.permutations(range(6))
    ]
    expected = np.mean(np.array(maxima) >= maxima[0] - 1e-9)
    options = TestOptions(resample_count=999, alpha=0.99, seed=0)
    with create_backend() as backend:
        pvalue = compute_permutation_pvalue(backend, build_series(features), 0, 6, 2, options)
    assert pvalue == pytest.approx(expected)


def test_predicted_variances_match_the_covariance_matrix():
    m, n, decay_time = 300, 500, 80.0
    weights = np.repeat([-1 / m, 1 / n], [m, n]) * np.sqrt(m * n / (m + n))
    correlations = np.exp(-np.abs(np.subtract.outer(*[np.arange(m + n)] * 2)) / decay_time)
    # The power of a unit-variance process at frequency zero is twice its decay time.
    expected = 1 + POWER_RATIOS * (weights @ correlations @ weights) / (2 * decay_time)
    (variances,) = _predict_variances(np.array([decay_time]), np.array([m]), np.array([n]))
    assert variances == pytest.approx(expected, rel=1e-3)
