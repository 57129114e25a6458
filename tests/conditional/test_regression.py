"""`hsic_test` given a continuous variable."""

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
from mmdkit._conditional import regression
from mmdkit.exceptions import InconclusiveWarning, MissingValueError, OptionError
from simulation.confounded import MODELS, generate_noise, generate_sample, generate_series


def generate_confounded(row_count=300, correlation=0.0, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=row_count)
    x, y = np.sin(2 * z) + 0.5 * generate_noise(rng, row_count, correlation)
    return x, y, z


def count_rejections(samples, **options):
    return sum(mk.hsic_test(x, y, given=z, rng=0, **options).reject for x, y, z in samples)


def test_conditioning_removes_only_the_confounding():
    x, y, z = generate_confounded()
    assert mk.hsic_test(x, y, rng=0).reject
    result = mk.hsic_test(x, y, given=z, rng=0)
    assert (result.reject, result.inconclusive, result.notes) == (False, False, ())
    assert (result.method, result.level, result.design) == ("regression", "approximate", ("given",))
    assert result.statistic < result.threshold

    x, y, z = generate_confounded(correlation=0.6)
    result = mk.hsic_test(x, y, given=z, rng=0)
    assert 0 < result.pvalue < 1e-4
    assert result.statistic > result.threshold


@pytest.mark.parametrize("model", list(MODELS)[:6])
def test_level_holds_for_every_pair_of_links(model):
    assert count_rejections(generate_sample(model, 400, seed) for seed in range(25)) <= 3


def test_conditioning_on_a_collider_creates_dependence():
    x, y, noise = np.random.default_rng(0).normal(size=(3, 300))
    assert mk.hsic_test(x, y, given=x + y + 0.5 * noise, rng=0).pvalue < 1e-4


@pytest.mark.parametrize("dependence", ["square", "variance", "varying sign"])
def test_dependence_without_partial_correlation_is_detected(dependence):
    z, a, b = np.random.default_rng(0).normal(size=(3, 2000))
    noise = {"square": a**2 + b, "variance": a * b, "varying sign": np.sign(z) * a + b}[dependence]
    assert mk.hsic_test(z + a, z + noise, given=z, rng=0).pvalue < 0.01


def test_tolerance_hides_only_a_smaller_partial_correlation():
    x, y, z = generate_confounded(20_000, correlation=0.1)
    assert mk.hsic_test(x, y, given=z, rng=0, tolerance=0.01).reject
    result = mk.hsic_test(x, y, given=z, rng=0, tolerance=0.1)
    assert not result.reject and not result.inconclusive


def test_rows_outside_the_fit_are_predicted(monkeypatch):
    monkeypatch.setattr(regression, "MIN_FIT_ROWS", 0)
    monkeypatch.setattr(regression, "FIT_ROWS_PER_ROOT_ROW", 25)
    for correlation in (0.0, 0.3):
        x, y, z = generate_sample("five sines", 5000, 0, correlation)
        result = mk.hsic_test(x, y, given=z, rng=0)
        assert (result.reject, result.notes) == (correlation > 0, ())


def test_result_ignores_units_constant_columns_and_monotone_maps():
    x, y, z = generate_confounded(correlation=0.2)
    expected = mk.hsic_test(x, y, given=z, rng=0)
    given = np.column_stack([1e6 * z + 3, np.full(len(z), 7.0)])
    result = mk.hsic_test(np.exp(x), y**3, given=given, rng=0)
    assert result.statistic == pytest.approx(expected.statistic, rel=1e-4)


def test_seed_repeats_the_result_on_any_thread_count():
    x, y, z = generate_sample("sum", 1000, 0)
    first = mk.hsic_test(x, y, given=z, n_threads=1)
    assert mk.hsic_test(x, y, given=z, rng=first.seed, n_threads=2).statistic == first.statistic


@pytest.mark.parametrize("category_count", [3, 150])
@pytest.mark.parametrize("correlation", [0.0, 0.5])
def test_categories_in_given_are_conditioned_on(category_count, correlation):
    rng = np.random.default_rng(1)
    age, codes = rng.normal(size=800), rng.integers(category_count, size=800)
    x, y = age + 2 * rng.normal(size=category_count)[codes] + generate_noise(rng, 800, correlation)
    given = pd.DataFrame({"age": age, "store": [f"store {code}" for code in codes]})
    assert mk.hsic_test(x, y, given=age, rng=0).reject
    assert mk.hsic_test(x, y, given=given, rng=0).reject == (correlation > 0)


@pytest.mark.parametrize("correlation", [0.0, 0.7])
def test_tested_variables_may_be_mixed_tables(correlation):
    x, y, z = generate_confounded(600, correlation)
    x_table = pd.DataFrame({"grade": np.where(x > 0, "high", "low"), "z": z + np.roll(x, 300)})
    y_labels = pd.Series(pd.cut(y, 6).astype(str))
    assert mk.hsic_test(x_table, y_labels, given=z, rng=0).reject == (correlation > 0)


def test_rare_events_that_never_coincide_are_not_evidence():
    rng = np.random.default_rng(0)
    samples = [(*(rng.random((2, 1000)) < 0.04), rng.normal(size=1000)) for _ in range(100)]
    assert count_rejections(samples) <= 7


def test_wide_given_holds_the_level_and_has_power():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(500, 40))
    for correlation in (0.0, 0.4):
        x, y = z.sum(axis=1) / 5 + generate_noise(rng, 500, correlation)
        assert mk.hsic_test(x, y, given=z, rng=0).reject == (correlation > 0)


def test_autocorrelated_rows_widen_the_null():
    rng = np.random.default_rng(0)
    samples = [generate_series(rng, 500, 0.9) for _ in range(40)]
    assert count_rejections(samples) <= 4 < 15 <= count_rejections(samples, block_size=1)
    x, y, z = generate_series(rng, 2000, 0.9, correlation=0.6)
    result = mk.hsic_test(x, y, given=z, rng=0)
    assert result.reject and "Consecutive rows" in result.notes[0]


@pytest.mark.parametrize("key_index", range(3))
def test_sorted_rows_are_not_autocorrelated(key_index):
    variables = np.array(generate_confounded(correlation=0.5))
    x, y, z = variables[:, variables[key_index].argsort()]
    result = mk.hsic_test(x, y, given=z, rng=0)
    assert result.reject and result.notes == ()


def test_duplicated_rows_count_once():
    variables = np.tile(generate_confounded(), 3)
    x, y, z = np.random.default_rng(0).permutation(variables, axis=1)
    result = mk.hsic_test(x, y, given=z, rng=0)
    assert (result.sizes, result.reject) == ((300,), False)
    assert "600 rows repeat" in result.notes[0]


@pytest.mark.parametrize("column_count", [1, 2, 5])
def test_functions_of_given_are_inconclusive(column_count):
    z = np.random.default_rng(0).normal(size=(500, column_count))
    with pytest.warns(InconclusiveWarning, match="function of given"):
        result = mk.hsic_test(z.sum(axis=1), np.tanh(z.sum(axis=1)), given=z, rng=0)
    assert result.inconclusive


def test_one_function_of_given_is_not_rejected():
    _, y, z = generate_confounded()
    assert not mk.hsic_test(np.sin(2 * z), y, given=z, rng=0).reject


def test_constant_variable_is_independent():
    _, y, z = generate_confounded()
    result = mk.hsic_test(np.ones(len(y)), y, given=z, rng=0)
    assert (result.pvalue, result.inconclusive) == (1.0, False)


@pytest.mark.parametrize("shape", [(15, 1), (100, 80)])
def test_too_few_rows_are_inconclusive(shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape[0])
    with pytest.warns(InconclusiveWarning, match="too few rows"):
        assert mk.hsic_test(x, x, given=rng.normal(size=shape), rng=0).inconclusive


def test_missing_values_follow_nan_policy():
    x, y, z = np.array(generate_confounded(), dtype=np.float32)
    x[0], z[1] = np.nan, np.nan
    with pytest.raises(MissingValueError):
        mk.hsic_test(x, y, given=z)
    result = mk.hsic_test(x, y, given=z, rng=0, nan_policy="omit")
    assert result.dropped == (2,)
    assert result.statistic == mk.hsic_test(x[2:], y[2:], given=z[2:], rng=0).statistic


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("tolerance", -0.1),
        ("tolerance", 1),
        ("tolerance", "low"),
        ("method", "gamma"),
        ("kernel_y", "laplacian"),
        ("block_size", 10),
    ],
)
def test_invalid_option_is_named(option, value):
    x, y, z = generate_confounded()
    with pytest.raises(OptionError) as error:
        mk.hsic_test(x, y, given=z, **{option: value})
    assert error.value.option == option
