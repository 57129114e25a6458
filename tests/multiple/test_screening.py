"""`screen_features` and `score_hsic`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import hypergeom

import mmdkit as mk
from mmdkit._backends import host, host_features
from mmdkit._execution.context import ExecutionContext
from mmdkit.exceptions import (
    InconclusiveWarning,
    InfiniteValueError,
    MissingValueError,
    OptionError,
    SampleSizeError,
)
from mmdkit.sklearn import score_hsic
from simulation.generators import generate_autoregressive
from support import assert_level

CONTEXT = ExecutionContext(progress=False)


def generate_regression(row_count, column_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, column_count))
    return x, x[:, 0] + x[:, 1] ** 2 + 1.5 * np.sin(2 * x[:, 2]) + rng.normal(size=row_count)


def list_xor_partners(row_count, group_size):
    """Return the [draw, row] partners, for interleaved blocks of decreasing powers of two."""
    partners, start, size = [], 0, group_size
    while start < row_count:
        count = (row_count - start) // size
        indices, blocks = np.divmod(np.arange(size * count), max(count, 1))
        shifts = np.arange(group_size)[:, None] % size
        partners.append(start + (indices ^ shifts) * count + blocks)
        start, size = start + size * count, size // 2
    return np.hstack(partners)


@pytest.mark.parametrize(("row_count", "group_size"), [(5, 4), (23, 16), (151, 128), (421, 128)])
def test_draws_match_brute_force(row_count, group_size):
    rng = np.random.default_rng(row_count)
    x, y = rng.normal(size=(row_count, 11)), rng.normal(size=(row_count, 9))
    _, (pvalue,) = host_features.screen_variables(
        CONTEXT,
        [host_features.ScreenedVariable(x, None, None)],
        np.array([7], dtype=np.uint64),
        y,
        host_features.FactorOptions(1, 0.0),
        127,
    )
    orders = host.generate_permutations(CONTEXT, 7, 0, 128 // group_size, row_count)
    centered_x = (x - x.mean(axis=0))[orders[0]]
    partners = np.vstack([order[list_xor_partners(row_count, group_size)] for order in orders])
    values = ((centered_x.T @ y[partners]) ** 2).sum(axis=(1, 2))
    # Draws within 1e-4 of the observed value may count as ties.
    assert (
        np.mean(values >= values[0] * (1 - 1e-9)) <= pvalue <= np.mean(values >= values[0] * 0.9999)
    )


def test_statistics_match_hsic_on_mixed_types():
    rng = np.random.default_rng(0)
    target, noise = rng.normal(size=(2, 300))
    columns = {
        "normal": target + noise,
        "lognormal": np.exp(target + noise),
        "count": rng.poisson(np.exp(target)),
        "flag": target + noise > 2.5,
        "category": np.floor(3 * target + noise).astype(str),
        "date": np.datetime64("2020-01-01") + (50 * target).astype("m8[D]"),
        "vector": list(rng.normal(size=(300, 3)) + target[:, None]),
        "constant": 1.0,
        "rounded constant": np.where(target > 0, 0.3, 0.1 + 0.2),
        "identifier": np.arange(300).astype(str),
    }
    frame = pd.DataFrame(columns)
    result = mk.screen_features(frame, target, rng=0)
    expected = [mk.hsic(frame[name], target, normalize=True) for name in frame]
    np.testing.assert_allclose(result.statistic, expected, atol=2e-3)
    assert result.names == tuple(columns)
    assert result.reject.tolist() == [True] * 7 + [False] * 3
    assert result.pvalue[7:].tolist() == [1, 1, 1]
    assert list(result.notes) == ["vector"]


def test_categorical_and_multivariate_targets():
    x = np.random.default_rng(0).normal(size=(200, 6))
    classes = np.where(np.abs(x[:, 4]) > 1, "far", "near")
    assert mk.screen_features(x, classes, rng=0).rejected_names == (4,)
    target = pl.DataFrame({"class": classes, "amount": 1e6 * x[:, 1]})
    assert set(mk.screen_features(x, target, rng=0).rejected_names) == {1, 4}


@pytest.mark.parametrize("correction", ["fdr", "fwer"])
def test_three_signals_among_500_columns(correction):
    result = mk.screen_features(*generate_regression(500, 500), correction=correction, rng=0)
    assert set(result.rejected_names) == {0, 1, 2}


def test_level_far_into_the_tail_on_lognormal_rows():
    values = np.random.default_rng(0).lognormal(sigma=1.5, size=(64, 4001))
    pvalues = mk.screen_features(values[:, 1:], values[:, 0], n_resamples=99, rng=0).pvalue
    for alpha in (0.3, 0.05, 0.006):
        assert_level(np.sum(pvalues <= alpha), len(pvalues), alpha, allow_conservative=True)


def test_rare_flags_have_the_pvalue_of_fishers_exact_test():
    flag, target = np.isin(np.arange(300), [0, 1, 200]), np.arange(300) < 6
    order = np.random.default_rng(0).permutation(300)
    result = mk.screen_features(flag[order], target[order], n_resamples=200_000, rng=0)
    assert result.pvalue[0] == pytest.approx(hypergeom.sf(1, 300, 6, 3), rel=0.25)


def test_each_column_drops_only_its_own_missing_rows():
    x, y = generate_regression(200, 4)
    x[:50, 0], x[2:, 3], y[-10:] = np.nan, np.nan, np.nan
    with pytest.raises(MissingValueError, match=r"features .* row 0, column 0.*nan_policy"):
        mk.screen_features(x, y)
    with pytest.warns(InconclusiveWarning, match="Test 3"):
        result = mk.screen_features(x, y, nan_policy="omit", rng=0)
    assert result.dropped.tolist() == [60, 10, 10, 198]
    assert result.inconclusive.tolist() == [False, False, False, True]
    expected = mk.hsic(x[50:-10, 0], y[50:-10], normalize=True)
    assert result.statistic[0] == pytest.approx(expected, abs=5e-3)


def test_autocorrelated_columns_keep_their_level_and_power():
    series = generate_autoregressive(np.random.default_rng(0), 1000, 41)
    x, y = series[:, 1:], series[:, 0]
    x[:, 0] += y
    assert mk.screen_features(x, y, block_size=1, rng=0).reject.sum() > 20
    result = mk.screen_features(x, y, rng=0)
    assert result.rejected_names == (0,)
    assert "Consecutive rows" in result.notes[0][0]


def test_random_walks_are_inconclusive():
    walks = np.random.default_rng(0).normal(size=(300, 21)).cumsum(axis=0)
    with pytest.warns(InconclusiveWarning):
        result = mk.screen_features(walks[:, 1:], walks[:, 0], rng=0)
    assert not result.reject.any()
    assert result.inconclusive.sum() > 10


def test_rows_sorted_by_the_target_keep_their_power():
    x, y = generate_regression(400, 30)
    result = mk.screen_features(x[np.argsort(y)], np.sort(y), rng=0)
    assert set(result.rejected_names) == {0, 1, 2}
    assert not result.notes


@pytest.mark.parametrize("is_discrete", [False, True])
def test_duplicated_rows_count_once(is_discrete):
    rng = np.random.default_rng(0)
    values = rng.permutation(rng.normal(size=(100, 41)).repeat(4, axis=0))
    if is_discrete:  # only whole rows reveal the copies
        values = values > 0
    else:  # only single columns do
        values[:, -1] = np.arange(400)
    x, y = values[:, 1:], values[:, 0]
    assert mk.screen_features(x, y, block_size=1, rng=0).reject.sum() > 5
    result = mk.screen_features(x, y, rng=0)
    assert not result.reject.any()
    assert any("300 rows repeat" in notes[0] for notes in result.notes.values())


def test_same_bits_on_any_number_of_threads():
    x, y = generate_regression(300, 40)
    x[::7, ::3] = np.nan
    first, second = (
        mk.screen_features(x, y, nan_policy="omit", rng=1, n_threads=count) for count in (1, 3)
    )
    assert first.to_dict() == second.to_dict()


def test_invalid_arguments():
    x, y = generate_regression(20, 3)
    with pytest.raises(SampleSizeError, match="features has 20 rows and target has 19"):
        mk.screen_features(x, y[1:])
    with pytest.raises(SampleSizeError, match="at least 4"):
        mk.screen_features(x[:3], y[:3])
    with pytest.raises(InfiniteValueError, match="target"):
        mk.screen_features(x, np.append(y[1:], np.inf))
    with pytest.raises(OptionError, match="block_size"):
        mk.screen_features(x, y, block_size=4)


def test_score_hsic_in_selectors():
    selection = pytest.importorskip("sklearn.feature_selection")
    x, y = generate_regression(400, 60)
    for selector in (selection.SelectKBest(score_hsic, k=3), selection.SelectFwe(score_hsic)):
        assert selector.fit(x, y).get_support(indices=True).tolist() == [0, 1, 2]


def test_score_hsic_ignores_the_numbering_of_classes():
    x, y = generate_regression(200, 4)
    classes = np.digitize(y, [0, 1, 2, 3])
    scores, _ = score_hsic(x, classes)
    np.testing.assert_allclose(score_hsic(x, np.array([40, 0, 7, 1, 3])[classes])[0], scores)
