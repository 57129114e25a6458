"""Copies of rows count once; ties in discrete data and point masses are kept."""

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
from support import count_rejections

TESTS = [mk.mmd_test, mk.hsic_test]


def assert_same_test(actual, expected):
    assert (actual.statistic, actual.pvalue) == (expected.statistic, expected.pvalue)
    assert actual.sizes == expected.sizes


@pytest.mark.parametrize("method", ["auto", "spectral", "nystrom"])
@pytest.mark.parametrize("copy_count", [2, 5])
@pytest.mark.parametrize("test", TESTS)
def test_repeated_rows_give_the_result_of_the_distinct_rows(test, copy_count, method):
    x, y = np.random.default_rng(1).normal(size=(2, 80, 3))
    repeated = (np.repeat(rows, copy_count, axis=0) for rows in (x, y))
    result = test(*repeated, method=method, rng=0)
    assert_same_test(result, test(x, y, method=method, rng=0))
    assert "counted once" in result.notes[0]


@pytest.mark.parametrize("test", TESTS)
def test_block_size_one_counts_every_row(test):
    x, y = np.random.default_rng(1).normal(size=(2, 80, 3)).repeat(2, axis=1)
    result = test(x, y, block_size=1, rng=0)
    assert result.sizes[0] == 160 and not result.notes


def test_a_few_copies_in_many_columns_raise_no_false_alarms():
    def run_trial(rng, **options):
        x, y = rng.normal(size=(2, 40, 1000))
        x[:2], y[:2] = x[20:22], y[20:22]
        return mk.mmd_test(x, y, n_resamples=99, rng=rng, **options)

    assert count_rejections(run_trial, 40) <= 5
    assert count_rejections(lambda rng: run_trial(rng, block_size=1), 40) >= 10


def test_copies_in_a_small_batch_count_once():
    def run_trial(rng):
        x, y = rng.normal(size=(600, 10)), np.tile(rng.normal(size=(15, 10)), (3, 1))
        return mk.mmd_test(x, rng.permutation(y), n_resamples=99, rng=rng)

    assert count_rejections(run_trial, 30) <= 4


def test_copied_features_with_a_class_label_count_once():
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(100, 4)), rng.choice(["a", "b"], 100)
    result = mk.hsic_test(np.tile(features, (2, 1)), np.tile(labels, 2), kernel_y="delta", rng=0)
    assert result.sizes == (100,)


DISCRETE_PAIRS = {
    "counts": lambda rng: (rng.poisson(3, 300), rng.poisson(3.5, 300)),
    "rounded": lambda rng: rng.normal(size=(2, 300)).round(2),
    "one rounded": lambda rng: (rng.normal(size=300), rng.normal(0, 2, 300).round(1)),
    "disjoint integers": lambda rng: (rng.integers(0, 60, 300), rng.integers(60, 120, 300)),
    "few rows": lambda rng: (np.array([0, 1, 1, 2, 0, 2]), np.array([5, 6, 6, 7, 5, 7])),
    "function": lambda rng: (values := rng.integers(0, 80, 300), values % 7),
    "categories": lambda rng: (
        pd.Series(rng.integers(0, 90, 300)).astype(str),
        pd.Series(rng.integers(90, 180, 300)).astype(str),
    ),
}


@pytest.mark.parametrize("kind", DISCRETE_PAIRS)
@pytest.mark.parametrize("test", TESTS)
def test_discrete_data_keeps_its_exact_test(test, kind):
    x, y = DISCRETE_PAIRS[kind](np.random.default_rng(1))
    assert_same_test(test(x, y, rng=0), test(x, y, block_size=1, rng=0))


@pytest.mark.parametrize("copy_count", [1, 2])
def test_point_mass_in_one_sample_is_detected(copy_count):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 200, 5)).repeat(copy_count, axis=1)
    y[rng.choice(len(y), 50, replace=False)] = 1.25
    assert mk.mmd_test(x, y, rng=0).pvalue == 0.001
