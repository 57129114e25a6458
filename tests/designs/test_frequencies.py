"""Frequency weights give the results of repeated rows."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp

import mmdkit as mk


def generate_counted_samples(m, n, max_count, as_table=False):
    """Return skewed samples in mixed units, their counts, and the repeated samples."""
    rng = np.random.default_rng(m)
    rows = rng.lognormal(size=(m + n, 3)) * [1, 1000, 0.01]
    counts = np.split(rng.integers(max_count + 1, size=m + n), [m])
    samples = np.split(rows, [m])
    if as_table:
        table = pd.DataFrame(rows, columns=[*"abc"]).assign(d=rng.choice([*"pqr"], m + n))
        samples = table[:m], table[m:]
    repeated = [
        sample.take(np.arange(len(sample)).repeat(count), axis=0)
        for sample, count in zip(samples, counts, strict=True)
    ]
    return samples, {"weights": tuple(counts), "weight_type": "frequency"}, repeated


@pytest.mark.parametrize("estimator", ["unbiased", "biased"])
@pytest.mark.parametrize("as_table", [False, True])
@pytest.mark.parametrize(("max_count", "scale"), [(4, "auto"), (60, True), (60, False)])
def test_mmd2(estimator, as_table, max_count, scale):
    samples, design, repeated = generate_counted_samples(40, 25, max_count, as_table)
    expected = mk.mmd2(*repeated, estimator=estimator, scale=scale)
    actual = mk.mmd2(*samples, estimator=estimator, scale=scale, **design)
    assert actual == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("method", ["auto", "permutation", "fuse", "aggregate", "nystrom"])
@pytest.mark.parametrize(("m", "n"), [(40, 25), (12, 30)])
def test_small_counts_give_the_same_draws(method, m, n):
    samples, design, repeated = generate_counted_samples(m, n, 4)
    options = {"method": method, "rng": 0, "n_resamples": 99}
    expected = mk.mmd_test(*repeated, block_size=1, **options)
    actual = mk.mmd_test(*samples, **design, **options)
    assert (actual.sizes, actual.scaled, actual.method) == (expected.sizes, True, expected.method)
    assert actual.statistic == pytest.approx(expected.statistic, rel=1e-6)
    assert actual.pvalue == expected.pvalue


@pytest.mark.parametrize("method", ["auto", "fuse"])
def test_large_counts_give_the_same_null_distribution(method):
    rng = np.random.default_rng(0)
    rows, probabilities = rng.exponential(size=(20, 3)), rng.dirichlet([1] * 20)
    counts = tuple(rng.multinomial(total, probabilities) for total in (900, 1300))
    samples, design = (rows, rows), {"weights": counts, "weight_type": "frequency"}
    repeated = [rows.repeat(sample_counts, axis=0) for sample_counts in counts]
    expected = mk.mmd_test(*repeated, method=method, block_size=1, rng=0)
    actual = mk.mmd_test(*samples, method=method, rng=0, **design)
    assert actual.statistic == pytest.approx(expected.statistic, rel=1e-4)
    assert ks_2samp(actual.null_distribution, expected.null_distribution).pvalue > 0.001


@pytest.mark.parametrize("option", ["given", "groups", "paired"])
def test_counts_combine_with_other_designs(option):
    (x, y), design, _ = generate_counted_samples(30, 30, 4)
    counts, codes = design["weights"][0], (np.arange(30) % 10, np.arange(30) % 7 + 6)
    indices, design["weights"] = np.arange(30).repeat(counts), (counts, counts)
    repeated_codes = tuple(values[indices] for values in codes)
    value, repeated_value = (True, True) if option == "paired" else (codes, repeated_codes)
    expected = mk.mmd_test(x[indices], y[indices], **{option: repeated_value}, block_size=1, rng=0)
    actual = mk.mmd_test(x, y, **{option: value}, rng=0, **design)
    assert actual.statistic == pytest.approx(expected.statistic, abs=1e-12)
    assert (actual.pvalue, actual.sizes) == (expected.pvalue, expected.sizes)


def test_a_contingency_table_of_many_observations_is_not_expanded():
    values, probabilities = np.arange(12.0).reshape(6, 2), np.arange(1, 7) / 21
    rng = np.random.default_rng(0)
    x_counts, y_counts = rng.multinomial(10**8, probabilities, size=2)
    options = {"weight_type": "frequency", "rng": 0, "scale": True}
    tracemalloc.start()
    equal = mk.mmd_test(values, values, weights=(x_counts, y_counts), **options)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1e8
    assert not equal.reject
    assert equal.sizes == (10**8, 10**8)
    y_counts[0] += 10**5
    assert mk.mmd_test(values, values, weights=(x_counts, y_counts), **options).pvalue == 0.001


@pytest.mark.parametrize("as_table", [False, True])
def test_witness(as_table):
    samples, design, repeated = generate_counted_samples(40, 25, 4, as_table)
    actual, expected = mk.witness(*samples, **design), mk.witness(*repeated)
    np.testing.assert_allclose(actual(samples[0]), expected(samples[0]), atol=1e-12)
    for counts, actual_rows, expected_rows in zip(
        design["weights"], actual.top_rows(3), expected.top_rows(20), strict=True
    ):
        originals = np.arange(len(counts)).repeat(counts)[expected_rows]
        assert actual_rows.tolist() == list(dict.fromkeys(originals))[:3]


def test_the_importance_weighted_witness_attains_the_biased_mmd2():
    (x, y), design, _ = generate_counted_samples(40, 25, 4)
    weights = tuple(counts / 7 for counts in design["weights"])
    function = mk.witness(x, y, weights=weights)
    difference = np.average(function(x), weights=weights[0]) - np.average(
        function(y), weights=weights[1]
    )
    assert difference == pytest.approx(mk.mmd2(x, y, weights=weights, estimator="biased"))
