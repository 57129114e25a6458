"""A test that no data could make reject says so."""

import json

import numpy as np
import pytest

import mmdkit as mk
from mmdkit.exceptions import InconclusiveWarning

X = np.random.default_rng(0).normal(size=60)


@pytest.mark.parametrize(
    ("test", "m", "n", "options", "reason"),
    [
        (mk.mmd_test, 3, 3, {}, "20 arrangements, so no p-value can be below 0.1"),
        (mk.mmd_test, 3, 3, {"method": "fuse"}, "below 0.1"),
        (mk.mmd_test, 3, 3, {"method": "nystrom"}, "below 0.1"),
        (mk.mmd_test, 2, 4, {}, "15 arrangements"),
        (mk.mmd_test, 60, 60, {"block_size": 20}, "20 arrangements"),
        (mk.mmd_test, 60, 60, {"n_resamples": 9}, "n_resamples=9"),
        (mk.mmd_test, 60, 60, {"alpha": 1e-4}, "n_resamples=999"),
        (mk.mmd_test, 8, 8, {"method": "linear"}, "4 terms"),
        (mk.mmd_test, 5, 5, {"method": "mcdiarmid"}, "bound exceeds"),
        (mk.hsic_test, 4, 4, {}, "24 arrangements, so no p-value can be below 0.167"),
        (mk.hsic_test, 60, 60, {"block_size": 20}, "6 arrangements"),
    ],
)
def test_unreachable_alpha_is_inconclusive(test, m, n, options, reason):
    with pytest.warns(InconclusiveWarning, match=reason) as warnings:
        result = test(X[:m], X[:n] + 100, rng=0, **options)
    assert warnings[0].filename == __file__
    assert result.inconclusive and not result.reject and result.threshold == np.inf
    assert "inconclusive" in result.verdict and reason in repr(result)
    fields = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert fields["inconclusive"] and reason in fields["notes"][-1]


@pytest.mark.parametrize(
    ("test", "m", "n"), [(mk.mmd_test, 3, 4), (mk.mmd_test, 2, 5), (mk.hsic_test, 5, 5)]
)
def test_smallest_sufficient_samples_can_reject(test, m, n):
    result = test(X[:m], X[:n] + 100)
    assert result.reject and not result.inconclusive and not result.notes


def test_equal_constants_are_conclusive():
    result = mk.mmd_test(np.ones(30), np.ones(30))
    assert (result.pvalue, result.inconclusive) == (1, False)
