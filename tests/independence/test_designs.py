"""The study designs of `hsic_test`: their arguments, and their verdicts on awkward data."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import mmdkit as mk
from mmdkit.exceptions import (
    DataError,
    DroppedRowsWarning,
    InconclusiveWarning,
    MissingValueError,
    OptionError,
    SampleSizeError,
)
from support import assert_valid_pvalues, simulate_pvalues

RESAMPLE_COUNT = 39
ROW_COUNT = 120
INDICES = np.arange(ROW_COUNT)
DESIGNS = {
    "groups": {"groups": INDICES % 30},
    "given": {"given": INDICES % 4},
    "both": {"groups": INDICES % 30, "given": INDICES % 2},
    "frequency": {"weights": 1 + INDICES % 3, "weight_type": "frequency"},
    "importance": {"weights": 1 + INDICES % 3, "weight_type": "importance"},
}
IMPORTANCE = DESIGNS["importance"]
parametrize_designs = pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)


def generate_noise(row_count=ROW_COUNT, seed=0):
    return np.random.default_rng(seed).normal(size=(2, row_count))


def generate_series(rng, row_count):
    return lfilter([0.5], [1, -0.85], rng.normal(size=(2, row_count)))


def generate_groups(rng):
    groups = np.repeat(np.arange(16), np.ceil(rng.lognormal(1.5, 0.7, 16)).astype(int))
    x, y = rng.lognormal(size=(2, 16))[:, groups] + 0.3 * rng.normal(size=(2, len(groups)))
    return x, y, {"groups": groups}


def generate_sorted_groups(rng):
    groups, (x, y) = np.arange(90) // 15, rng.integers(3, size=(2, 90))
    order = np.lexsort((y, x, groups))
    return x[order], y[order], {"groups": groups}


def generate_contexts(rng):
    contexts = rng.geometric(0.15, 60)
    return *(contexts + rng.lognormal(size=(2, 60))), {"given": contexts}


def generate_copies(rng):
    x, y, design = generate_contexts(rng)
    order = rng.permutation(np.arange(180) // 3)
    return x[order], y[order], {"given": design["given"][order]}


def generate_survey(rng):
    x, y = rng.normal(size=(2, 300))
    weights = np.where(x * y > 0, 1, 4)
    mask = rng.random(300) * weights < 1
    return np.exp(x[mask]), y[mask], {"weights": weights[mask], "weight_type": "importance"}


def generate_rare_flags(rng):
    return *(rng.random((2, ROW_COUNT)) < 0.08), IMPORTANCE


@pytest.mark.parametrize(
    ("generate", "method"),
    [
        (generate_groups, "auto"),
        (generate_groups, "nystrom"),
        (generate_sorted_groups, "auto"),
        (generate_contexts, "auto"),
        (generate_contexts, "nystrom"),
        (generate_copies, "auto"),
        (generate_survey, "auto"),
        (generate_rare_flags, "nystrom"),
    ],
)
def test_pvalues_are_valid(generate, method):
    def run_trial(rng):
        x, y, design = generate(rng)
        return mk.hsic_test(x, y, method=method, n_resamples=RESAMPLE_COUNT, rng=rng, **design)

    assert_valid_pvalues(simulate_pvalues(run_trial, 100), RESAMPLE_COUNT)


@pytest.mark.parametrize("method", ["auto", "nystrom"])
@parametrize_designs
def test_nonlinear_dependence_is_detected(design, method):
    x, noise = generate_noise()
    assert mk.hsic_test(x, np.abs(x) + 0.2 * noise, method=method, rng=0, **design).pvalue < 0.01


@pytest.mark.parametrize("row_count", [400, 2000])
def test_groups_of_distinct_sizes_keep_power(row_count):
    rng = np.random.default_rng(0)
    groups = np.searchsorted(np.cumsum(np.arange(1, 64)), np.arange(row_count), side="right")
    x, y = rng.normal(size=64)[groups] + 0.5 * generate_noise(row_count, seed=1)
    result = mk.hsic_test(x, y, groups=groups, rng=0)
    assert (result.pvalue, result.level) == (0.001, "exact")
    assert 0.75 * row_count < result.sizes[0] < row_count
    assert result.effective_sizes == (groups.max() + 1,)
    assert f"{row_count - result.sizes[0]} of the {row_count:,} rows" in result.notes[0]


@pytest.mark.parametrize("row_count", [400, 1200])
def test_conditional_test_has_power_for_small_and_large_contexts(row_count):
    (x, noise), indices = generate_noise(row_count), np.arange(row_count)
    pairs, parity = indices // 2, indices % 2
    cases = {
        "pairs": (pairs + x, pairs + 0.5 * x + noise, pairs),
        "opposite signs": (x, (-1) ** parity * 0.5 * x + noise, parity),
        "distant contexts": (100 * parity + x, 100 * parity + np.abs(x) + noise, parity),
    }
    for name, (a, b, contexts) in cases.items():
        assert mk.hsic_test(a, b, given=contexts, rng=0).pvalue < 0.01, name


def test_features_include_a_rare_value():
    x, indices = generate_noise(3000)[0], np.arange(3000)
    result = mk.hsic_test(x, x > 2.6, given=indices % 3, rng=0)
    assert (result.method, result.pvalue) == ("nystrom", 0.001)


@pytest.mark.parametrize("method", ["auto", "nystrom"])
@pytest.mark.parametrize(
    "design",
    [
        {"given": np.arange(400) % 3},
        {"groups": np.arange(400) // 2},
        {"weights": 1 + np.arange(400) % 3, "weight_type": "importance"},
    ],
    ids=["given", "groups", "importance"],
)
def test_serial_dependence_widens_the_null(design, method):
    x, y = generate_series(np.random.default_rng(0), 400)
    default, declared = (
        mk.hsic_test(x, y, method=method, block_size=size, rng=0, **design) for size in ("auto", 1)
    )
    assert default.threshold > 1.3 * declared.threshold
    assert default.level == "approximate"
    assert any("widened" in note for note in default.notes)


def test_rows_sorted_by_x_keep_the_exact_level():
    x, noise = generate_noise()
    result = mk.hsic_test(np.sort(x), np.sort(x) + noise, given=INDICES % 2, rng=0)
    assert (result.pvalue, result.level) == (0.001, "exact")


def test_copies_count_once_in_a_context_but_not_in_a_group():
    x, y = generate_noise(40).repeat(3, axis=1)
    assert mk.hsic_test(x, y, given=INDICES // 30, rng=0).sizes == (40,)
    assert mk.hsic_test(x, y, groups=INDICES // 3, rng=0).sizes == (120,)


@pytest.mark.parametrize(
    ("design", "expected"),
    [
        ({"groups": INDICES * 0}, "No two groups"),
        ({"groups": INDICES % 3}, "only 6 arrangements"),
        ({"given": INDICES}, "leaves out 120 of the 120 rows"),
        ({"given": np.where(INDICES < 10, INDICES // 2, INDICES)}, "only 32 arrangements"),
        ({"weights": 0.8**INDICES, "weight_type": "importance"}, "effective sample size of 9"),
        ({"groups": INDICES * 0, **IMPORTANCE}, "effective sample size of 1"),
    ],
)
def test_too_few_units_are_inconclusive(design, expected):
    x, _ = generate_noise()
    with pytest.warns(InconclusiveWarning, match=expected):
        assert mk.hsic_test(x, x, rng=0, **design).inconclusive


@pytest.mark.parametrize("method", ["auto", "nystrom"])
@parametrize_designs
def test_constant_variable_gives_no_evidence(design, method):
    x, _ = generate_noise()
    result = mk.hsic_test(x, np.full(ROW_COUNT, 0.3), method=method, rng=0, **design)
    assert (result.pvalue, result.inconclusive) == (1, False)


@pytest.mark.parametrize("method", ["auto", "nystrom"])
def test_function_of_the_context_gives_no_evidence(method):
    contexts = INDICES % 7
    assert mk.hsic_test(0.1 * contexts, contexts**0.5, given=contexts, method=method).pvalue == 1


@parametrize_designs
def test_omit_drops_the_design_values_with_their_rows(design):
    x, y = generate_noise()
    frame = pd.DataFrame({"x": x, "flag": np.where(y > 1, "a", "b")})
    columns = {name: pd.Series(values) for name, values in design.items() if name != "weight_type"}
    expected_columns = {name: values.drop(index=[3, 8]) for name, values in columns.items()}
    expected = mk.hsic_test(
        frame.drop(index=[3, 8]), np.delete(y, [3, 8]), rng=0, **design | expected_columns
    )
    y[3], name = np.nan, next(iter(columns))
    columns[name] = columns[name].astype("Int64").where(INDICES != 8)
    with pytest.raises(MissingValueError, match=f'{name} .* row 8.*nan_policy="omit"'):
        mk.hsic_test(frame, y, **design | columns)
    result = mk.hsic_test(frame, y, nan_policy="omit", rng=0, **design | columns)
    assert result.to_dict() == expected.to_dict() | {"dropped": [2]}


def test_weighted_hsic_warns_of_missing_rows_but_not_of_zero_weights():
    (x, y), weights = generate_noise(), np.append([np.nan, 0], INDICES[2:])
    with pytest.warns(DroppedRowsWarning, match="dropped 1 row "):
        value = mk.hsic(x, y, weights=weights, nan_policy="omit")
    assert value == mk.hsic(x[2:], y[2:], weights=weights[2:])


def test_type_of_given_selects_the_test():
    x, y = generate_noise()
    frame = pd.DataFrame({"city": np.where(INDICES % 2, "a", "b"), "is_new": INDICES % 3 == 0})
    exact = mk.hsic_test(x, y, given=frame, rng=0)
    coded = mk.hsic_test(x, y, given=INDICES % 2 + 2 * frame.is_new, rng=0)
    assert exact.statistic == pytest.approx(coded.statistic)
    regression = mk.hsic_test(x, y, given=frame.assign(z=generate_noise(seed=1)[0]), rng=0)
    assert (exact.level, exact.design) == ("exact", ("given",))
    assert (regression.method, regression.level) == ("regression", "approximate")


@parametrize_designs
def test_results_ignore_the_thread_count_and_leave_inputs_unchanged(design):
    data = np.random.default_rng(0).normal(size=(2, 720, 3)).astype(np.float32)
    data.flags.writeable = False
    design = {k: v if k == "weight_type" else np.tile(v, 6) for k, v in design.items()}
    first, second = (mk.hsic_test(*data, rng=0, n_threads=count, **design) for count in (1, 2))
    np.testing.assert_array_equal(first.null_distribution, second.null_distribution)


@pytest.mark.parametrize(
    ("arguments", "error_class", "expected"),
    [
        ({"weights": INDICES}, OptionError, "weight_type"),
        ({"weights": INDICES, "weight_type": "survey"}, OptionError, "weight_type must be"),
        ({"weights": INDICES / 2, "weight_type": "frequency"}, DataError, "integers"),
        ({"weights": INDICES * 10**4, "weight_type": "frequency"}, SampleSizeError, "repeats each"),
        ({"groups": INDICES[1:]}, SampleSizeError, "groups has 119 values"),
        ({"groups": INDICES % 30, "given": INDICES % 4}, DataError, "several contexts"),
        ({"groups": INDICES % 30, "given": INDICES / 7}, OptionError, "omit groups"),
        ({"groups": INDICES % 30, "block_size": 4}, OptionError, "block_size=4"),
        ({"given": INDICES % 4, "method": "gamma"}, OptionError, "within contexts"),
        ({"given": INDICES % 4, "tolerance": 0.01}, OptionError, "tolerance applies"),
        ({"tolerance": 0.01}, OptionError, "tolerance applies"),
        ({"given": INDICES % 4, **IMPORTANCE}, OptionError, "invalid with"),
        ({"method": "permutation", **IMPORTANCE}, OptionError, "multiplier"),
    ],
)
def test_invalid_design_states_the_reason(arguments, error_class, expected):
    with pytest.raises(error_class, match=expected):
        mk.hsic_test(*generate_noise(), **arguments)


def test_stored_matrices_have_a_row_limit():
    with pytest.raises(OptionError, match="3,072 rows, got 4,000"):
        mk.hsic_test(*generate_noise(4000), given=np.arange(4000) % 2, method="permutation")


def test_identifiers_in_another_index_order_are_refused():
    x, y = map(pd.Series, generate_noise())
    with pytest.raises(DataError, match="different orders"):
        mk.hsic_test(x, y, groups=pd.Series(INDICES % 30).iloc[::-1])
