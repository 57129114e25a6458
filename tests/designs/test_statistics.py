"""Each design's statistic and draws equal those of a plain implementation of its formula."""

import itertools

import numpy as np
import pytest

import mmdkit as mk
from mmdkit._backends.dispatch import create_backend
from mmdkit._data.study_designs import StudyDesign
from mmdkit._resampling import matched_sets
from mmdkit._resampling.options import TestOptions
from mmdkit._resampling.permutations import unpack_bits
from mmdkit._resampling.strata import create_assignments
from mmdkit._resampling.units import UNUSED, build_units
from reference import compute_mmd2_from_gram, compute_pooled_gram, get_kernel_scale
from support import list_kernels

KERNEL = mk.Gaussian(1.5)
OPTIONS = {"kernel": KERNEL, "rng": 0, "block_size": 1}


def generate_samples(m, n, column_count=4, dtype=np.float64):
    rows = np.random.default_rng(m).exponential(size=(m + n, column_count)).astype(dtype)
    return rows[:m], rows[m:] + dtype(0.25)


def average_units(matrix, row_units):
    """Return the mean kernel between the rows of each two units."""
    members = row_units == np.unique(row_units)[:, None]
    members = members / members.sum(axis=1, keepdims=True)
    return members @ np.float64(matrix) @ members.T


def compute_stratified_mmd2(matrix, is_first, strata, contexts=None):
    """Return the weighted mean of the inner products between the strata's differences."""
    masks = [strata == code for code in np.unique(strata)]
    sizes = [(np.sum(mask & is_first), np.sum(mask & ~is_first)) for mask in masks]
    used = [(mask, m, n) for mask, (m, n) in zip(masks, sizes, strict=True) if m and n]
    labels = [0 if contexts is None else contexts[mask][0] for mask, _, _ in used]
    totals = np.bincount(labels, [m * n / (m + n) for _, m, n in used])
    context_weight = 1 + totals.sum() / np.linalg.norm(totals)
    terms, weights = [], []
    for (a, (s, m, n)), (b, (t, p, q)) in itertools.product(enumerate(used), repeat=2):
        factor = context_weight if labels[a] == labels[b] else 1
        if a != b:
            first = s * np.where(is_first, 1 / m, -1 / n)
            terms.append(first @ matrix @ (t * np.where(is_first, 1 / p, -1 / q)))
            weights.append(factor * m * n / (m + n) * p * q / (p + q))
        elif min(m, n) > 1:
            terms.append(compute_mmd2_from_gram(matrix[np.ix_(s, s)], is_first[s]))
            weights.append(factor * m * (m - 1) * n * (n - 1) / ((m + n - 1) * (m + n - 2)))
    return float(np.average(terms, weights=weights))


def assert_same_null(result, expected):
    assert result.statistic == pytest.approx(expected[0], abs=1e-12)
    actual = result.null_distribution
    np.testing.assert_allclose(np.sort(actual), np.sort(expected), atol=1e-3 * np.std(expected))
    assert result.pvalue == np.mean(np.array(expected) >= expected[0] - 1e-10)


def test_groups_in_one_sample_enumerate_the_assignments_of_whole_groups():
    ids = np.repeat(np.arange(9), [1, 5, 2, 7, 3, 1, 4, 2, 6])
    x, y = generate_samples(15, 16)
    matrix = average_units(compute_pooled_gram(KERNEL, x, y), ids)
    expected = [
        compute_mmd2_from_gram(matrix, np.isin(np.arange(9), subset))
        for subset in itertools.combinations(range(9), 4)
    ]
    assert_same_null(mk.mmd_test(x, y, groups=(ids[:15], ids[15:]), **OPTIONS), expected)


@pytest.mark.parametrize("has_groups", [False, True])
def test_pairs_enumerate_the_signs_of_the_differences(has_groups):
    x_ids = y_ids = np.arange(7)
    if has_groups:
        x_ids, y_ids = x_ids.repeat([1, 3, 2, 1, 4, 2, 2]), np.tile(y_ids[::-1], 3)
    x, y = generate_samples(len(x_ids), len(y_ids))
    matrix = average_units(compute_pooled_gram(KERNEL, x, y), np.append(x_ids, y_ids + 7))
    products = matrix[:7, :7] + matrix[7:, 7:] - matrix[:7, 7:] - matrix[7:, :7]
    np.fill_diagonal(products, 0)
    expected = [e @ products @ e / 42 for e in map(np.array, itertools.product([1, -1], repeat=7))]
    groups = (x_ids, y_ids) if has_groups else None
    assert_same_null(mk.mmd_test(x, y, paired=True, groups=groups, **OPTIONS), expected)


@pytest.mark.parametrize("option", ["given", "groups"])
def test_strata_enumerate_the_permutations_within_them(option):
    x_codes, y_codes = np.array([0, 1, 0, 2, 1, 0, 3]), np.array([2, 0, 1, 1, 0, 2])
    strata, is_first = np.append(x_codes, y_codes), np.arange(13) < 7
    x, y = generate_samples(7, 6)
    matrix = np.float64(compute_pooled_gram(KERNEL, x, y))
    choices = [
        itertools.combinations(np.flatnonzero(strata == code), np.sum(is_first[strata == code]))
        for code in range(4)
    ]
    masks = [np.isin(range(13), np.concatenate(choice)) for choice in itertools.product(*choices)]
    contexts = strata if option == "given" else None
    expected = [compute_stratified_mmd2(matrix, mask, strata, contexts) for mask in masks]
    assert_same_null(mk.mmd_test(x, y, **{option: (x_codes, y_codes)}, **OPTIONS), expected)


@pytest.mark.parametrize(
    "kernel", [*list_kernels(), pytest.param(lambda a, b: (a @ b.T) ** 2, id="callable")], ids=repr
)
def test_trivial_designs_give_the_unbiased_estimate(kernel):
    x, y = (np.round(sample) for sample in generate_samples(40, 30))
    expected = mk.mmd2(x, y, kernel=kernel)
    for design in (
        {"groups": (np.arange(40), np.arange(40, 70))},
        {"given": (["a"] * 40, ["a"] * 30)},
        {"weights": (None, np.full(30, 1e-200)), "weight_type": "importance"},
    ):
        result = mk.mmd_test(x, y, kernel=kernel, rng=0, block_size=1, **design)
        assert result.statistic == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("has_groups", [False, True])
def test_binned_draws_follow_the_formula_on_the_matched_sets(monkeypatch, has_groups, dtype):
    """One large context has its own bins, and the others share theirs."""
    for name, value in (("MAX_BIN_COUNT", 64), ("BATCHES_PER_CONTEXT", 4)):
        monkeypatch.setattr(matched_sets, name, value)
    rng, (x, y) = np.random.default_rng(1), generate_samples(200, 330, dtype=dtype)
    is_first = np.arange(530) < 200
    groups = np.unique(rng.integers(200, size=530) + 200 * is_first, return_inverse=True)[1]
    groups = groups if has_groups else np.arange(530)
    contexts = np.maximum(rng.integers(-20, 20, size=530), 0)[groups]
    design = {"given": np.split(contexts, [200]), "groups": np.split(groups, [200])}
    result = mk.mmd_test(x, y, n_resamples=49, **design, **OPTIONS)

    units = build_units(StudyDesign(is_first, groups, contexts=contexts))
    bins = matched_sets.assign_bins(units, 0)
    assert len(set(bins.contexts)) == 2
    (bits,) = create_assignments(
        bins.strata, bins.is_first, TestOptions(49, 0.05, 0)
    ).generate_batches(create_backend().context)
    fractions = np.bincount(bins.strata, bins.is_first) / np.bincount(bins.strata)
    coefficients = (unpack_bits(bits, len(bins.strata)) - fractions[bins.strata])[:, bins.unit_bins]
    coefficients *= bins.unit_bins != UNUSED
    has_unit = units.row_units != UNUSED
    matrix = compute_pooled_gram(KERNEL, x, y)[np.ix_(has_unit, has_unit)]
    matrix = average_units(matrix, units.row_units[has_unit])
    batches, totals = bins.strata[bins.unit_bins], np.bincount(units.contexts, coefficients[0] ** 2)
    same_context = units.contexts[:, None] == units.contexts
    weights = (1 + totals.sum() / np.linalg.norm(totals) * same_context) * (
        batches[:, None] != batches
    )
    observed = coefficients[0] * units.is_first
    expected = (coefficients @ (weights * matrix) * coefficients).sum(axis=1)
    expected /= observed @ weights @ observed
    assert result.method == "binned"
    assert result.statistic == pytest.approx(
        expected[0], abs=1e-12 if dtype == np.float64 else 1e-6
    )
    np.testing.assert_allclose(
        result.null_distribution, expected[1:], atol=1e-3 * expected[1:].std()
    )


@pytest.mark.parametrize("seed", range(6))
def test_each_bin_of_a_batch_has_the_same_strata(seed):
    """That makes the permutations of the bins a subgroup of those within the strata."""
    rng = np.random.default_rng(seed)
    contexts = np.unique(rng.zipf(1.2 + seed / 5, 6000), return_inverse=True)[1]
    is_first = rng.random(6000) < rng.beta(0.7, 0.7, 6000)[contexts]
    units = build_units(StudyDesign(is_first, contexts=contexts))
    bins = matched_sets.assign_bins(units, seed)
    is_used = bins.unit_bins != UNUSED
    counts = np.zeros((len(bins.strata), units.strata.max() + 1), dtype=int)
    np.add.at(counts, (bins.unit_bins[is_used], units.strata[is_used]), 1)
    np.testing.assert_array_equal(counts, counts[np.searchsorted(bins.strata, bins.strata)])
    np.testing.assert_array_equal(bins.is_first[bins.unit_bins[is_used]], units.is_first[is_used])
    assert len(bins.strata) <= 2 * matched_sets.MAX_BIN_COUNT


def test_nystrom_with_every_row_as_a_landmark_is_the_full_test():
    x, y = generate_samples(30, 30)
    for design in (
        {"paired": True},
        {"groups": (np.arange(30) // 4, np.arange(40, 70) // 3)},
        {"given": (np.arange(30) % 4, np.arange(30) % 3)},
    ):
        expected = mk.mmd_test(x, y, **design, **OPTIONS)
        actual = mk.mmd_test(x, y, method="nystrom", rank=60, **design, **OPTIONS)
        assert actual.statistic == pytest.approx(expected.statistic, rel=1e-4)
        assert actual.pvalue == pytest.approx(expected.pvalue, abs=0.002)


def compute_weighted_mmd2(matrix, x_weights, y_weights, estimator):
    m, within = len(x_weights), 0
    for rows, weights in ((slice(m), x_weights), (slice(m, None), y_weights)):
        pairs = np.outer(weights, weights) * (1 - np.eye(len(weights)) * (estimator == "unbiased"))
        within += np.average(matrix[rows, rows], weights=pairs)
    return float(within - 2 * np.average(matrix[:m, m:], weights=np.outer(x_weights, y_weights)))


@pytest.mark.parametrize("kernel", list_kernels(), ids=repr)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-6)])
def test_importance_weighted_mmd2(kernel, dtype, tolerance):
    x, y = (sample + dtype(3) for sample in generate_samples(70, 45, dtype=dtype))
    weights = np.exp(np.float64(x[:, 0])), 1e30 * np.random.default_rng(0).lognormal(size=45)
    matrix = compute_pooled_gram(kernel, x, y)
    for estimator in ("unbiased", "biased"):
        actual = mk.mmd2(x, y, kernel=kernel, estimator=estimator, weights=weights)
        expected = compute_weighted_mmd2(matrix, *weights, estimator)
        assert actual == pytest.approx(expected, abs=tolerance * get_kernel_scale(kernel, matrix))


def test_weighted_mmd2_of_one_column_with_outliers():
    """This size selects the Chebyshev expansion, and zero columns prevent it."""
    rng = np.random.default_rng(0)
    x, y = rng.standard_t(2, size=(2, 4000, 1))
    options = {"kernel": KERNEL, "weights": tuple(rng.lognormal(size=(2, 4000)))}
    expected = mk.mmd2(*(np.pad(sample, ((0, 0), (0, 3))) for sample in (x, y)), **options)
    assert mk.mmd2(x, y, **options) == pytest.approx(expected, abs=1e-12)


def test_importance_statistic_removes_each_residual_norm():
    x, y = generate_samples(60, 80)
    weights = 1 + x[:, 0], 2 + y[:, 1]
    matrix = np.float64(compute_pooled_gram(KERNEL, x, y))
    expected = compute_weighted_mmd2(matrix, *weights, "biased")
    for block, values in zip((matrix[:60, :60], matrix[60:, 60:]), weights, strict=True):
        w = values / values.sum()
        squared_residuals = block.diagonal() - 2 * block @ w + w @ block @ w
        expected -= np.sum(w**2 * squared_residuals / (1 - 2 * w + w @ w))
    result = mk.mmd_test(x, y, weights=weights, weight_type="importance", **OPTIONS)
    assert result.statistic == pytest.approx(expected, abs=1e-12)
    assert result.effective_sizes == pytest.approx([w.sum() ** 2 / (w @ w) for w in weights])
    assert (result.method, result.level) == ("multiplier", "approximate")
