"""`method="learned"`: its parts against their formulas, and its level, power and columns."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.signal import lfilter
from scipy.stats import rankdata

import mmdkit as mk
from mmdkit._backends.dispatch import create_backend
from mmdkit._data.rows import PooledSamples, RowSet
from mmdkit._resampling.options import TestOptions as Options
from mmdkit._two_sample import learned_bandwidths
from mmdkit._two_sample.learned_columns import run_column_tests
from reference import compute_gram
from support import assert_valid_pvalues


def run_learned(x, y, **options):
    return mk.mmd_test(x, y, method="learned", **{"rng": 0} | options)


def compute_reference_criterion(x, y):
    terms = [
        (compute_gram(mk.Gaussian(1), a, a).sum(axis=1) - 1) / (len(a) - 1)
        - compute_gram(mk.Gaussian(1), a, b).mean(axis=1)
        for a, b in ((x, y), (y, x))
    ]
    variance = sum(4 * values.var() / len(values) for values in terms) + 1e-8
    return sum(values.mean() for values in terms) / np.sqrt(variance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-6), (np.float32, 1e-3)])
def test_criterion_and_gradient_match_the_formula(dtype, tolerance):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(50, 3)), rng.normal(0, 1.3, size=(71, 3))
    rows = RowSet((x.astype(dtype), y.astype(dtype)), 6.0)
    expected_gradient = [
        (compute_reference_criterion(x * s, y * s) - compute_reference_criterion(x / s, y / s))
        / 2e-5
        for s in np.exp(1e-5 * np.eye(3))
    ]
    with create_backend() as backend:
        value = learned_bandwidths.compute_power_criterion(backend, rows).value
        gradient = learned_bandwidths.differentiate_power_criterion(backend, rows)
    assert value == pytest.approx(compute_reference_criterion(x, y), abs=tolerance)
    assert gradient == pytest.approx(expected_gradient, abs=tolerance)


def test_column_pvalues_match_an_enumeration():
    pooled = np.random.default_rng(1).normal(size=(11, 3)).round(1)
    pooled[:4, 1] += 3
    orders = np.arange(1, 5)
    quantiles = (rankdata(pooled, axis=0) - 0.5) / len(pooled)
    features = np.cos(np.pi * quantiles[..., None] * orders) / np.sqrt(orders)
    features -= features.mean(axis=0)
    subsets = np.array(list(itertools.combinations(range(11), 4)))
    scores = np.cbrt((features[subsets].sum(axis=1) ** 2).sum(axis=2))
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0)
    expected = (scores.max(axis=1)[:, None] >= scores[0] - 1e-4).mean(axis=0)
    samples = PooledSamples(RowSet((pooled[:4], pooled[4:]), 6.0), 4, 7)
    with create_backend() as backend:
        result = run_column_tests(backend, samples, Options(999, 0.05, 0), is_dependent=False)
    assert result.pvalues == pytest.approx(expected)
    assert result.pvalues.argmin() == 1


def test_pvalues_are_valid():
    rng = np.random.default_rng(0)
    pvalues = [
        run_learned(rng.lognormal(size=(16, 6)), rng.lognormal(size=(24, 6)), rng=seed).pvalue
        for seed in range(100)
    ]
    assert_valid_pvalues(np.array(pvalues))


@pytest.mark.parametrize("difference", ["deviation", "correlation"])
def test_it_names_columns_that_the_default_misses(difference):
    x, y = np.random.default_rng(2).normal(size=(2, 500, 20))
    if difference == "deviation":
        y[:, 7] *= 1.5
    else:
        y[:, 7] = 0.7 * y[:, 3] + np.sqrt(0.51) * y[:, 7]
    result = run_learned(x, y)
    assert result.reject and result.statistic > result.threshold and result.level == "exact"
    assert set(result.evidence_columns) == ({7} if difference == "deviation" else {3, 7})
    assert not mk.mmd_test(x, y, alpha=0.01, rng=0).reject


def test_a_dense_shift_is_left_to_the_median_kernel():
    x, y = np.random.default_rng(0).normal(size=(2, 200, 50))
    default, result = mk.mmd_test(x, y + 0.1, rng=0), run_learned(x, y + 0.1)
    assert result.pvalue == pytest.approx(3 * default.pvalue) and result.reject
    assert result.kernel == default.kernel


def test_a_frame_reports_an_interaction_by_name():
    rng = np.random.default_rng(0)

    def generate_frame(row_count, sign):
        is_pro = rng.random(row_count) < 0.5
        amounts = np.exp(3 * (rng.normal(size=row_count) + sign * (is_pro - 0.5)))
        noise = {f"noise{index}": rng.standard_cauchy(row_count) for index in range(6)}
        plans = np.where(is_pro, "pro", "free")
        return pd.DataFrame({"plan": plans, **noise, "constant": 1.0, "amount": amounts})

    result = run_learned(generate_frame(400, 1), generate_frame(300, -1))
    assert sorted(result.evidence_columns) == ["amount", "plan"]
    assert sorted(result.to_dict()["evidence_columns"]) == ["amount", "plan"]


def test_sparse_input_reports_the_original_column():
    x, y = np.zeros((2, 60, 30))
    x[:, [4, 20]], y[:, [4, 20]] = np.random.default_rng(0).normal(size=(2, 60, 2))
    y[:, 20] += 2
    result = run_learned(scipy.sparse.csr_array(x), scipy.sparse.csr_array(y))
    assert result.evidence_columns == (20,)


@pytest.mark.parametrize("dependence", ["serial", "copies"])
def test_dependent_rows_raise_no_false_alarm(dependence):
    default_count = textbook_count = 0
    for seed in range(10):
        samples = np.random.default_rng(seed).normal(size=(2, 240, 8))
        if dependence == "serial":
            samples[..., 0] = lfilter([0.3], [1, -0.95], samples[..., 0])
        else:
            samples = samples[:, np.random.default_rng(seed).permutation(240) % 60]
        default_count += run_learned(*samples).reject
        textbook_count += run_learned(*samples, block_size=1).reject
    assert default_count <= 2 and textbook_count >= 8


def test_constant_rows_give_no_evidence():
    result = run_learned(np.ones((30, 2)), np.ones((40, 2)))
    assert (result.pvalue, result.evidence_columns, result.inconclusive) == (1, (), False)


@pytest.mark.parametrize(("row_count", "resample_count"), [(4, 999), (50, 39)])
def test_too_few_arrangements_for_three_tests_are_inconclusive(row_count, resample_count):
    x, y = np.random.default_rng(0).normal(size=(2, row_count, 2))
    with pytest.warns(mk.exceptions.InconclusiveWarning, match="multiplied by 3"):
        assert run_learned(x, y + 10, n_resamples=resample_count).inconclusive


def test_the_thread_count_changes_no_result():
    x, y = np.random.default_rng(0).normal(size=(2, 400, 10))
    assert len({repr(run_learned(x, 1.1 * y, n_threads=count)) for count in (1, 2)}) == 1


@pytest.mark.parametrize("option", [{"kernel": "laplacian"}, {"block_size": 5}, {"paired": True}])
def test_unsupported_options_raise(option):
    x, y = np.random.default_rng(0).normal(size=(2, 40, 2))
    with pytest.raises(mk.exceptions.OptionError, match="learned"):
        run_learned(x, y, **option)
