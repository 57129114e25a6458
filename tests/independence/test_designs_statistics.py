"""The statistics and null draws of the study designs, against their formulas."""

import itertools

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
from reference import compute_gram, compute_hsic
from support import list_kernels

KERNELS = {"kernel_x": mk.Gaussian(1.5), "kernel_y": mk.Gaussian(2.0)}


def generate_pairs(row_count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 2))
    return x, np.abs(x[:, :1]) + rng.normal(size=(row_count, 1))


def compute_grams(x, y):
    return [
        compute_gram(kernel, values, values).astype(float)
        for kernel, values in zip(KERNELS.values(), (x, y), strict=True)
    ]


def compute_biased_hsic(a, b, weights):
    w = weights / weights.sum()
    return w @ (a * b) @ w - 2 * w @ ((a @ w) * (b @ w)) + (w @ a @ w) * (w @ b @ w)


def compute_unbiased_hsic(a, b, weights):
    i, j, q, r = indices = np.array(list(itertools.permutations(range(len(a)), 4))).T
    terms = a[i, j] * (b[i, j] - 2 * b[i, q] + b[q, r])
    return np.average(terms, weights=weights[indices].prod(axis=0))


def center_within(matrix, strata):
    is_same = strata == strata[:, None]
    projection = np.eye(len(strata)) - is_same / is_same.sum(axis=1)
    return projection @ matrix @ projection


def compute_conditional_hsic(a, b, contexts):
    products = center_within(a, contexts) * center_within(b, contexts)
    masks = [contexts == context for context in np.unique(contexts)]
    within = sum(products[mask][:, mask].sum() / mask.sum() for mask in masks) / len(a)
    fraction = 1 / (1 + np.sqrt(len(masks)))
    return (1 - fraction) * products.mean() + fraction * within


@pytest.mark.parametrize("kernel", list_kernels(1.5), ids=repr)
@pytest.mark.parametrize(
    ("estimator", "formula"), [("biased", compute_biased_hsic), ("unbiased", compute_unbiased_hsic)]
)
def test_importance_weighted_hsic_matches_formula(kernel, estimator, formula):
    x, y = (values.round() for values in generate_pairs(9))
    weights = np.random.default_rng(1).lognormal(size=9)
    a, b = compute_gram(kernel, x, x), compute_gram(kernel, y, y)
    options = {"kernel_x": kernel, "kernel_y": kernel, "estimator": estimator, "weights": weights}
    expected = formula(a, b, weights)
    assert mk.hsic(x, y, **options) == pytest.approx(expected, rel=1e-10, abs=1e-13)
    norm = np.sqrt(formula(a, a, weights) * formula(b, b, weights))
    assert mk.hsic(x, y, normalize=True, **options) == pytest.approx(expected / norm, rel=1e-9)


@pytest.mark.parametrize("estimator", ["biased", "unbiased"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-6)])
def test_equal_weights_give_the_unweighted_hsic(estimator, dtype, tolerance):
    x, y = (values.astype(dtype) for values in generate_pairs(300))
    weighted = mk.hsic(x, y, estimator=estimator, weights=np.full(300, 1e-200))
    assert weighted == pytest.approx(mk.hsic(x, y, estimator=estimator), abs=tolerance)


@pytest.mark.parametrize("estimator", ["biased", "unbiased"])
@pytest.mark.parametrize("normalize", [False, True])
def test_frequency_weighted_hsic_equals_repeated_rows(estimator, normalize):
    x, y = generate_pairs(400)
    frame = pd.DataFrame({"small": x[:, 0], "large": 1e3 * x[:, 1], "flag": x[:, 0] > 0})
    counts = np.random.default_rng(1).integers(0, 8, 400)
    options = {"estimator": estimator, "normalize": normalize}
    weighted = mk.hsic(frame, y, weights=counts, weight_type="frequency", **options)
    expected = mk.hsic(frame.loc[frame.index.repeat(counts)], y.repeat(counts, axis=0), **options)
    assert weighted == pytest.approx(expected, abs=1e-12)


def test_two_rows_suffice_with_frequency_weights():
    weighted = mk.hsic([0, 1], [0, 2], weights=[3, 4], weight_type="frequency", **KERNELS)
    x = np.repeat([0, 1], [3, 4])
    assert weighted == pytest.approx(compute_hsic(x, 2 * x, *KERNELS.values()), abs=1e-14)


def test_normalized_weighted_hsic_of_a_constant_is_zero():
    x, _ = generate_pairs(50)
    assert mk.hsic(x, np.full(50, 0.3), weights=np.arange(1, 51), normalize=True) == 0


@pytest.mark.parametrize("method", ["auto", "gamma", "nystrom", "aggregate"])
def test_frequency_weighted_test_equals_repeated_rows(method):
    x, y = np.random.default_rng(0).normal(size=(2, 60))
    counts = np.random.default_rng(1).integers(0, 4, 60)
    result = mk.hsic_test(x, y, weights=counts, weight_type="frequency", method=method, rng=0)
    expected = mk.hsic_test(x.repeat(counts), y.repeat(counts), method=method, block_size=1, rng=0)
    assert (result.statistic, result.pvalue) == (expected.statistic, expected.pvalue)
    assert (result.sizes, result.design) == (expected.sizes, ("frequency weights",))


def test_large_counts_have_the_permutation_moments():
    x, y = np.divmod(np.arange(12.0), 4)
    counts = np.random.default_rng(0).multinomial(
        10**8, np.outer([2, 3, 5], [1, 2, 3, 4]).ravel() / 100
    )
    options = {"weights": counts, "weight_type": "frequency", **KERNELS}
    result = mk.hsic_test(x, y, n_resamples=20_000, rng=0, **options)
    assert result.statistic == pytest.approx(mk.hsic(x, y, **options), abs=1e-14)
    squares = [
        mk.hsic(v, v, **options | {"kernel_x": kernel, "kernel_y": kernel})
        for v, kernel in zip((x, y), KERNELS.values(), strict=True)
    ]
    deviation = np.sqrt(2 * np.prod(squares)) / 10**8
    assert result.null_distribution.std() == pytest.approx(deviation, rel=0.05)
    assert abs(result.null_distribution.mean()) < 0.03 * deviation
    assert (result.level, result.sizes) == ("exact", (10**8,))


@pytest.mark.parametrize(("method", "tolerance"), [("auto", 1e-10), ("nystrom", 0.01)])
def test_importance_test_reports_the_biased_weighted_hsic(method, tolerance):
    x, y = generate_pairs(300)
    weights = np.random.default_rng(1).lognormal(0, 0.5, 300)
    result = mk.hsic_test(
        x, y, weights=weights, weight_type="importance", method=method, rng=0, **KERNELS
    )
    expected = compute_biased_hsic(*compute_grams(x, y), weights)
    assert result.statistic == pytest.approx(expected, rel=tolerance)
    assert result.effective_sizes == pytest.approx((weights.sum() ** 2 / (weights**2).sum(),))
    assert result.level == "approximate"


def test_conditional_draws_are_all_the_permutations_within_contexts():
    x, y = generate_pairs(9)
    contexts = np.array([0, 1, 2, 0, 1, 0, 2, 1, 1])
    a, b = compute_grams(x, y)
    members = [np.flatnonzero(contexts == context) for context in range(3)]
    expected = []
    for choice in itertools.product(*map(itertools.permutations, members)):
        order = np.empty(9, dtype=int)
        order[np.concatenate(members)] = np.concatenate(choice)
        expected.append(compute_conditional_hsic(a, b[order][:, order], contexts))
    result = mk.hsic_test(x, y, given=contexts, **KERNELS)
    assert result.statistic == pytest.approx(expected[0], rel=1e-12)
    np.testing.assert_allclose(np.sort(result.null_distribution), np.sort(expected), rtol=1e-5)
    assert result.pvalue == np.mean(np.array(expected) >= expected[0] * (1 - 1e-9))


def test_group_draws_are_all_the_exchanges_of_whole_groups():
    """Equal groups have equal weights, so the statistic is the mean of the products."""
    x, y = generate_pairs(15)
    row_in_group, groups = np.divmod(np.arange(15), 5)
    a, b = (center_within(matrix, row_in_group) for matrix in compute_grams(x, y))
    orders = [5 * row_in_group + np.take(p, groups) for p in itertools.permutations(range(5))]
    expected = [(a * b[order][:, order]).mean() for order in orders]
    result = mk.hsic_test(x, y, groups=groups, **KERNELS)
    assert result.statistic == pytest.approx(expected[0], rel=1e-12)
    np.testing.assert_allclose(np.sort(result.null_distribution), np.sort(expected), rtol=1e-5)


@pytest.mark.parametrize("context_count", [1, 3, 30])
def test_features_approximate_the_conditional_statistic(context_count):
    x, y = generate_pairs(400)
    contexts = np.random.default_rng(1).integers(context_count, size=400)
    result = mk.hsic_test(x, y, given=contexts, method="nystrom", rng=0, **KERNELS)
    expected = compute_conditional_hsic(*compute_grams(x, y), contexts)
    assert result.statistic == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("design", ["given", "groups"])
def test_feature_draws_equal_matrix_draws_for_a_kernel_of_finite_rank(design):
    """Small classes fill one layer, so both methods enumerate the same permutations."""
    x, y = np.random.default_rng(0).integers(3, size=(2, 14))
    identifiers = np.arange(14) % 5 if design == "groups" else np.arange(14) // 2
    options = {design: identifiers, "kernel_x": "delta", "kernel_y": "delta", "rng": 0}
    stored, features = (
        mk.hsic_test(x, y, method=method, **options) for method in ("permutation", "nystrom")
    )
    assert features.statistic == pytest.approx(stored.statistic, rel=1e-10)
    assert features.pvalue == stored.pvalue
    np.testing.assert_allclose(
        np.sort(features.null_distribution), np.sort(stored.null_distribution), atol=1e-7
    )
