"""The three-sample test: its statistic, level and power."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import mmdkit as mk
import reference
from mmdkit._backends.dispatch import create_backend
from mmdkit._data.samples import validate_samples
from mmdkit._generative.equal_models import compute_equal_models_null
from mmdkit._gram.construction import build_gram_operator
from mmdkit.exceptions import InconclusiveWarning, MissingValueError, OptionError, SampleSizeError
from support import TOLERANCE, assert_level, count_rejections, list_kernels


def generate_samples(rng, sizes, shifts, column_count=1):
    """Return three standard normal samples, the last two shifted in column 0."""
    return [
        rng.normal(size=(row_count, column_count)) + shift * np.eye(column_count)[0]
        for row_count, shift in zip(sizes, (0, *shifts), strict=True)
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kernel", list_kernels(2.0), ids=repr)
def test_the_statistic_is_a_difference_of_mmds(kernel, dtype):
    x, a, b = (
        z.astype(dtype)
        for z in generate_samples(np.random.default_rng(0), (50, 70, 33), (1, 0.5), 3)
    )
    expected = reference.compute_mmd2(x, a, kernel) - reference.compute_mmd2(x, b, kernel)
    tolerance = TOLERANCE[dtype] * reference.get_kernel_scale(
        kernel, reference.compute_pooled_gram(kernel, x, a)
    )
    result = mk.relative_test(x, a, b, kernel=kernel)
    assert result.statistic == pytest.approx(expected, abs=tolerance)
    assert result.sizes == (50, 70, 33)


def test_pvalue_converges_to_the_normal_approximation():
    x, a, b = generate_samples(np.random.default_rng(1), (500, 300, 400), (1.2, -0.9))
    kernel = mk.Gaussian(1)

    def compute_influences(z):
        within = (reference.compute_gram(kernel, z, z).sum(axis=1) - 1) / (len(z) - 2)
        across = reference.compute_gram(kernel, z, x)
        return within - across.mean(axis=1), across.mean(axis=0)

    (a_influence, a_means), (b_influence, b_means) = compute_influences(a), compute_influences(b)
    influences = (a_influence, b_influence, b_means - a_means)
    variance = float(sum(4 * values.var(ddof=1) / len(values) for values in influences))
    result = mk.relative_test(x, a, b, kernel=kernel)
    assert 0.001 < result.pvalue < 0.4
    assert norm.isf(result.pvalue) == pytest.approx(result.statistic / variance**0.5, rel=0.01)


@pytest.mark.parametrize("sizes", [(300, 150, 80), (30, 200, 120), (200, 70, 300)])
def test_level_with_unequal_sizes(sizes):
    def run_trial(rng):
        return mk.relative_test(*generate_samples(rng, sizes, (1, -1), 3), kernel=mk.Gaussian(2))

    assert_level(count_rejections(run_trial, 800), 800)


@pytest.mark.parametrize(
    ("sizes", "shift"), [((300, 300, 20), 0.3), ((200, 200, 6), 1), ((60, 40, 90), 0)]
)
def test_level_with_a_small_or_perfect_candidate(sizes, shift):
    def run_trial(rng):
        return mk.relative_test(
            *generate_samples(rng, sizes, (shift, -shift)), kernel=mk.Gaussian(1.2)
        )

    assert_level(count_rejections(run_trial, 600), 600, allow_conservative=True)


def test_power_and_direction():
    def build_trial(shifts):
        return lambda rng: mk.relative_test(*generate_samples(rng, (300, 150, 200), shifts, 2))

    assert count_rejections(build_trial((1, 0.4)), 50) >= 45
    assert count_rejections(build_trial((0.6, 0)), 50) >= 45
    assert count_rejections(build_trial((0.4, 1)), 50) == 0


def test_the_threshold_agrees_with_the_pvalue():
    rng = np.random.default_rng(2)
    for _ in range(20):
        samples = generate_samples(rng, rng.integers(4, 80, 3), rng.uniform(0, 1.5, 2))
        pvalue = mk.relative_test(*samples).pvalue
        result = mk.relative_test(*samples, alpha=pvalue)
        assert result.threshold == pytest.approx(result.statistic, rel=1e-5)


def test_invariance_to_units_and_row_order():
    rng = np.random.default_rng(3)
    samples = generate_samples(rng, (200, 60, 25), (1, 0.5), 2)
    result = mk.relative_test(*samples)
    assert result.kernel.bandwidth == pytest.approx(reference.compute_median_distance(*samples))
    transformed_result = mk.relative_test(*(1e4 * rng.permutation(z) + 1e6 for z in samples))
    assert transformed_result.pvalue == pytest.approx(result.pvalue, rel=1e-8)
    assert repr(result).startswith("Relative test: ") and result.level == "approximate"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_errors_do_not_cause_a_rejection(dtype):
    x, a, b = (np.full((row_count, 2), 0.7, dtype) for row_count in (90, 57, 131))
    assert mk.relative_test(x, a, b).pvalue == pytest.approx(0.5, abs=0.01)
    assert mk.relative_test(x * 0, a, -b).pvalue == pytest.approx(0.5, abs=0.01)
    assert mk.relative_test(x, a + 1, b).pvalue * math.comb(57 + 131, 57) == pytest.approx(1)


def test_categories_and_callable_kernels():
    x, a, b = list("aab" * 30), list("abc" * 20), list("aab" * 25)
    assert mk.relative_test(x, a, b, kernel="delta").reject
    samples = generate_samples(np.random.default_rng(4), (40, 30, 20), (1, 0.5))
    result = mk.relative_test(*samples, kernel=lambda p, q: np.exp(-((p - q.T) ** 2) / 2))
    assert result.pvalue == pytest.approx(mk.relative_test(*samples, kernel=mk.Gaussian(1)).pvalue)


@pytest.mark.parametrize(
    ("arguments", "error_class", "expected_fields"),
    [
        ({"b": range(3)}, SampleSizeError, {"argument": "b"}),
        ({"a": [*range(8), np.nan]}, MissingValueError, {"argument": "a", "row": 8}),
        ({"alpha": 5}, OptionError, {"option": "alpha", "value": 5}),
    ],
)
def test_invalid_input_raises(arguments, error_class, expected_fields):
    x = np.arange(8.0)
    with pytest.raises(error_class) as exception_info:
        mk.relative_test(**{"reference": x, "a": x, "b": x} | arguments)
    assert expected_fields.items() <= vars(exception_info.value).items()


def test_dropped_rows_are_counted():
    x = np.arange(8.0)
    assert mk.relative_test(x, [*x, np.nan], x, nan_policy="omit").dropped == (0, 1, 0)


def sample_lognormal(rng, mean, row_count):
    return rng.lognormal(mean, 0.7, size=(row_count, 4))


def sample_flag(rng, probability, row_count):
    return rng.random(row_count) < probability


@pytest.mark.parametrize(
    ("sample", "parameters", "sizes", "kernel"),
    [
        (sample_lognormal, (0, 0.3, 0.3), (100, 200, 20), "polynomial"),
        (sample_flag, (0.5, 0.05, 0.05), (200, 30, 200), "gaussian"),
        (sample_flag, (0.5, 0.05, 0.05), (200, 10, 200), "gaussian"),
        (sample_flag, (0, 0.1, 0.1), (100, 200, 30), "gaussian"),
    ],
)
def test_level_for_equal_skewed_or_discrete_models(sample, parameters, sizes, kernel):
    def run_trial(rng):
        return mk.relative_test(
            *map(sample, [rng] * 3, parameters, sizes, strict=True), kernel=kernel
        )

    assert count_rejections(run_trial, 400) <= 0.065 * 400


def test_power_for_a_small_sample_against_heavy_tails():
    def run_trial(rng):
        samples = map(sample_lognormal, [rng] * 3, (0, 0.4, 0.1), (200, 200, 50), strict=True)
        return mk.relative_test(*samples, kernel="polynomial")

    assert count_rejections(run_trial, 100) >= 80


def test_equal_models_null_matches_enumeration():
    x, a, b = generate_samples(np.random.default_rng(5), (20, 6, 4), (1, 0.5), 2)
    kernel, pooled = mk.Polynomial(), np.concatenate([a, b])
    expected = [
        reference.compute_mmd2(x, pooled[[*indices]], kernel)
        - reference.compute_mmd2(x, np.delete(pooled, indices, axis=0), kernel)
        for indices in itertools.combinations(range(10), 6)
    ]
    with create_backend() as backend:
        gram = build_gram_operator(backend, validate_samples({"x": x, "a": a, "b": b})[0], kernel)
        null = compute_equal_models_null(backend, gram, kernel(pooled, x).sum(axis=1), 20, 6)
    tolerance = 1e-3 * np.std(expected)
    assert null.statistic == pytest.approx(expected[0], abs=tolerance)
    assert np.sort(null.values) == pytest.approx(np.sort(expected), abs=tolerance)


def test_inconclusive_if_no_data_could_reach_alpha():
    x, a, b = np.zeros(50), np.ones(4), np.zeros(4)
    assert mk.relative_test(x, a, b).reject
    with pytest.warns(InconclusiveWarning):
        result = mk.relative_test(x, a, b, alpha=0.01)
    assert result.inconclusive and result.threshold == math.inf and result.notes
    assert result.pvalue == pytest.approx(1 / 70)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_columns_in_mixed_units_are_standardized(convert):
    samples = generate_samples(np.random.default_rng(7), (100, 100, 100), (2, 0), 2)
    samples = [convert(rows * [1, 1e4]) for rows in samples]
    result, unscaled_result = mk.relative_test(*samples), mk.relative_test(*samples, scale=False)
    assert result.scaled and result.pvalue < 1e-4
    assert not unscaled_result.scaled and not unscaled_result.reject


def test_batches_are_joined():
    samples = generate_samples(np.random.default_rng(8), (40, 32, 24), (1, 0.5), 2)
    result = mk.relative_test(*(np.split(rows, 8) for rows in samples))
    assert result.to_dict() == mk.relative_test(*samples).to_dict()
