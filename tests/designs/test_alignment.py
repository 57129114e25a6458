"""Rows and identifiers that do not line up give an error, never a silently different design."""

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
from mmdkit.exceptions import ColumnMismatchError, DataError
from mmdkit.sklearn import score_hsic

X, Y = np.random.default_rng(0).normal(size=(2, 200))
CODES = np.arange(200) // 5


@pytest.mark.parametrize("option", ["groups", "given"])
def test_text_identifiers_are_not_matched_with_numbers(option):
    with pytest.raises(ColumnMismatchError, match="holds text"):
        mk.mmd_test(X, Y, **{option: (CODES, CODES.astype(str))})


def test_float32_contexts_match_float64_ones():
    contexts = CODES % 3 / 10
    result = mk.mmd_test(X, Y, given=(contexts, contexts.astype(np.float32)), rng=0)
    assert result.unmatched_fraction == 0


def test_shuffled_index_is_refused_for_class_labels():
    target = pd.Series((X > 0) * 1).sample(frac=1, random_state=0)
    with pytest.raises(DataError, match="different orders"):
        score_hsic(pd.DataFrame({"x": X}), target)


def test_shuffled_index_is_refused_for_sequential_groups():
    rows, ids = pd.DataFrame({"x": X}), pd.Series(CODES)
    with pytest.raises(DataError, match="different orders"):
        mk.SequentialTest().update(rows, rows, groups=(ids.sample(frac=1, random_state=0), ids))


def test_shuffled_index_is_refused_although_a_label_differs_but_a_lag_is_not():
    series = pd.Series(X)
    assert mk.hsic_test(series[:-1], series[1:], rng=0).sizes == (199,)
    with pytest.raises(DataError, match="different orders"):
        mk.hsic_test(series[:-1], series[1:].sample(frac=1, random_state=0))


@pytest.mark.parametrize("group_size", [2, 5])
def test_groups_keep_dependence_on_a_visit_number(group_size):
    groups, visits = np.divmod(np.arange(200), group_size)
    assert mk.hsic_test(visits, visits + Y, groups=groups, rng=0).pvalue <= 0.005


def test_visit_number_against_autocorrelated_rows_holds_the_level():
    rng, (groups, visits) = np.random.default_rng(1), np.divmod(np.arange(120), 6)
    pvalues = []
    for _ in range(200):
        # A moving average within each group, which is stationary.
        noise = rng.normal(size=(20, 9)).cumsum(axis=1)
        values = (noise[:, 3:] - noise[:, :-3]).ravel()
        pvalues.append(mk.hsic_test(visits, values, groups=groups, n_resamples=19, rng=rng).pvalue)
    assert np.mean(np.array(pvalues) <= 0.05) <= 0.09
