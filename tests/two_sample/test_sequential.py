"""`SequentialTest`: its e-value against the formula, its guarantees, and its state."""

import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import mmdkit as mk
from mmdkit import exceptions
from mmdkit._two_sample.sequential_witness import TimeBins


def generate_arms(row_count, shift=0.0, column_count=3, seed=0):
    x, y = np.random.default_rng(seed).normal(size=(2, row_count, column_count))
    y[:, 0] += shift
    return x, y


def generate_frame(rng, row_count, plans):
    return pd.DataFrame(
        {"plan": rng.choice(plans, row_count), "income": rng.lognormal(10, 1, row_count)}
    )


def test_e_value_matches_the_formula():
    # The landmarks span the linear kernel's features, so the witness is the sum of the differences.
    x, y = generate_arms(200, 0.5)
    differences, edges = x - y, [*range(16, 128, 4), *range(128, 201, 8)]
    scores = np.concatenate([
        differences[start:stop] @ (total := differences[:start].sum(axis=0)) / np.linalg.norm(total)
        for start, stop in itertools.pairwise(edges)
    ])  # fmt: skip
    payoffs = np.tanh(scores / (2 * np.sqrt(np.cumsum(scores**2) / np.arange(1, 185))))
    wealths = np.cumprod(1 + np.outer(payoffs, 0.9 * 0.5 ** np.arange(10)), axis=0)
    e_values = np.average(wealths, axis=1, weights=0.7 ** np.arange(10))[np.array(edges[1:]) - 17]
    test = mk.SequentialTest(kernel="linear", block_size=1).update(x, y)
    assert test.e_value == pytest.approx(e_values[-1], rel=1e-5)
    assert test.pvalue == pytest.approx(1 / e_values.max(), rel=1e-5)
    assert test.stopping_time == edges[1 + np.argmax(e_values >= 20)]


def test_e_values_average_1_over_all_swaps_of_the_latest_pairs():
    x, y = generate_arms(24, 1.0)
    saved, e_values = pickle.dumps(mk.SequentialTest(block_size=1).update(x[:20], y[:20])), []
    for is_swapped in np.arange(16)[:, None, None] >> np.arange(4)[:, None] & 1:
        test = pickle.loads(saved)
        test.update(np.where(is_swapped, y[20:], x[20:]), np.where(is_swapped, x[20:], y[20:]))
        e_values.append(test.e_value)
    assert np.mean(e_values) == pytest.approx(pickle.loads(saved).e_value, rel=1e-9)
    assert np.ptp(e_values) > 0.5


def test_false_alarms_stay_under_alpha():
    tests = [mk.SequentialTest(0.2).update(*generate_arms(60, seed=seed)) for seed in range(100)]
    assert sum(test.reject for test in tests) <= 20


def test_it_stops_within_200_pairs_on_average():
    stopping_times = []
    for seed in range(30):
        test, (x, y) = mk.SequentialTest(), generate_arms(1000, 0.5, 10, seed)
        while not test.update(*(rows[test.pair_count :][:20] for rows in (x, y))):
            assert test.pair_count < 1000
        stopping_times.append(test.stopping_time)
    assert np.mean(stopping_times) < 200


def test_batches_unequal_arrivals_and_pickling_change_no_bit():
    (x, y), rng = generate_arms(1300, 0.2), np.random.default_rng(1)
    y[::3] = x[::3]
    expected = mk.SequentialTest().update(x, y)
    by_row, uneven = mk.SequentialTest(), mk.SequentialTest()
    for index in range(1300):
        by_row.update(x[index : index + 1], y[index : index + 1])
    x_batches, y_batches = (np.split(rows, np.sort(rng.integers(1300, size=9))) for rows in (x, y))
    for x_batch, y_batch in zip(x_batches, y_batches, strict=True):
        uneven = pickle.loads(pickle.dumps(uneven.update(x=x_batch))).update(
            y=y_batch.tolist() or None
        )
    assert expected.reject and expected.pair_count == 1300
    assert by_row.to_dict() == uneven.to_dict() == json.loads(json.dumps(expected.to_dict()))


def test_frames_with_unseen_categories_do_not_depend_on_the_batches():
    rng = np.random.default_rng(0)
    x = generate_frame(rng, 240, ["free", "pro"])
    y = pd.concat([generate_frame(rng, 70, ["free", "pro"]), generate_frame(rng, 170, ["a", "b"])])
    expected, test = mk.SequentialTest().update(x, y), mk.SequentialTest()
    for start in range(0, 240, 30):
        test.update(x[start : start + 30], y[start : start + 30][["income", "plan"]])
    assert test.stopping_time > 70 and test.to_dict() == expected.to_dict()


def test_a_fitted_kernel_matches_its_columns_by_name():
    x, y = (pd.DataFrame(rows * [1, 1e3, 1e6], columns=[*"abc"]) for rows in generate_arms(60, 1))
    kernel = mk.Gaussian().fit_bandwidth(x)
    expected = mk.SequentialTest(kernel=kernel).update(x, y)
    assert mk.SequentialTest(kernel=kernel).update(x[[*"cba"]], y).e_value == expected.e_value
    with pytest.raises(exceptions.ColumnMismatchError, match="'c'"):
        mk.SequentialTest(kernel=kernel).update(x[[*"ab"]])


@pytest.mark.parametrize("start", ["constant", "rounding errors", "another regime"])
def test_an_uninformative_start_leaves_power(start):
    x, y = {
        "constant": np.zeros((2, 1100, 3)),
        "rounding errors": (np.full((1100, 3), 0.1 + 0.2), np.full((1100, 3), 0.3)),
        "another regime": np.array(generate_arms(1100, seed=1)) - 1e4,
    }[start]
    test = mk.SequentialTest().update(x, y)
    assert not test.reject
    assert test.update(*generate_arms(1500, 1.0)).reject


@pytest.mark.parametrize(
    ("rows", "error_class", "message"),
    [
        ([[0, np.nan, 0]], exceptions.MissingValueError, "nan_policy"),
        ([[0, np.inf, 0]], exceptions.InfiniteValueError, "y"),
        ([[0, 1e200, 0]], exceptions.NumericRangeError, "rescale"),
        ([[0.0, 0.0]], exceptions.ColumnMismatchError, "3 columns"),
        ([["a", "b", "c"]], exceptions.ColumnMismatchError, "categories"),
        ([0.0, 0.0, 0.0], exceptions.DataError, "one row or one column"),
    ],
)
def test_invalid_rows_change_nothing(rows, error_class, message):
    x, y = generate_arms(60, 0.5)
    test = mk.SequentialTest().update(x[:31], y[:30])
    with pytest.raises(error_class, match=message):
        test.update(x[:1], np.array(rows))
    assert test.update(x[31:], y[30:]).to_dict() == mk.SequentialTest().update(x, y).to_dict()


def test_a_failure_within_a_batch_changes_nothing():
    x, y = generate_arms(100, 0.5)

    def compute_kernel(a, b):
        if (b == 99).any() or (a == 99).any():
            raise RuntimeError("unsupported row")
        return a @ b.T

    test = mk.SequentialTest(kernel=compute_kernel).update(x[:30], y[:30])
    with pytest.raises(RuntimeError, match="unsupported row"):
        test.update(np.vstack([y[:40], np.full((20, 3), 99.0)]), x[:60])
    expected = mk.SequentialTest(kernel=compute_kernel).update(x, y)
    assert test.update(x[30:], y[30:]).to_dict() == expected.to_dict()


def test_missing_rows_are_omitted_and_counted():
    x, y = generate_arms(50, 0.5)
    test = mk.SequentialTest(nan_policy="omit").update(pd.DataFrame([[None, 1, 2]]))
    test.update(np.insert(x, 7, np.nan, axis=0), y)
    assert test.dropped == (2, 0) and test.e_value == mk.SequentialTest().update(x, y).e_value


def test_autocorrelated_streams_raise_no_false_alarm_but_keep_power():
    default_count = textbook_count = 0
    for seed in range(8):
        x, y = lfilter([0.44], [1, -0.9], generate_arms(128, seed=seed), axis=1)
        default_count += mk.SequentialTest().update(x, y).reject
        textbook_count += mk.SequentialTest(block_size=1).update(x, y).reject
    assert default_count <= 1 and textbook_count >= 6
    test = mk.SequentialTest().update(x, y + 3)
    assert test.reject and test.level == "approximate" and "correlated" in repr(test)


def test_returning_users_are_inconclusive_unless_groups_are_given():
    (x, y), (x_ids, y_ids) = generate_arms(50), np.random.default_rng(0).integers(50, size=(2, 300))
    assert mk.SequentialTest(block_size=1).update(x[x_ids], y[y_ids]).reject
    with pytest.warns(exceptions.InconclusiveWarning, match="groups"):
        test = mk.SequentialTest().update(x[x_ids], y[y_ids])
    assert test.inconclusive and not test.reject and "inconclusive" in test.verdict

    test = mk.SequentialTest()
    for batch in np.split(np.arange(300), 3):
        groups = x_ids[batch], pd.Series(y_ids[batch]).astype(str)
        test.update(x[x_ids[batch]], y[y_ids[batch]], groups=groups)
    expected = mk.SequentialTest().update(x[pd.unique(x_ids)], y[pd.unique(y_ids)])
    assert test.to_dict() == expected.to_dict()
    with pytest.raises(exceptions.SampleSizeError, match=r"groups\[1\]"):
        test.update(x, y, groups=(np.arange(50), [1]))


def test_ties_in_discrete_data_are_not_copies():
    rng = np.random.default_rng(0)
    assert mk.SequentialTest().update(rng.poisson(1, (400, 1)), rng.poisson(1.5, (400, 1))).reject


def test_dropping_the_surplus_keeps_unequal_traffic_simultaneous():
    x, y = generate_arms(900) + np.linspace(0, 3, 900)[:, None]
    queueing = mk.SequentialTest(block_size=1).update(x, y[8::9])
    dropping = mk.SequentialTest(block_size=1, surplus="drop")
    for x_batch, y_batch in zip(np.split(x, 20), np.split(y[8::9], 20), strict=True):
        dropping.update(x_batch).update(y=y_batch)
    assert queueing.reject and queueing.unpaired_counts == (800, 0)
    assert dropping.to_dict() == mk.SequentialTest(block_size=1).update(x[8::9], y[8::9]).to_dict()
    assert not dropping.reject


def test_the_state_does_not_grow_with_the_stream():
    test = mk.SequentialTest().update(*generate_arms(2048))
    size = len(pickle.dumps(test))
    assert len(pickle.dumps(test.update(*generate_arms(6144, seed=1)))) < 1.01 * size


def test_time_bins_sum_consecutive_pairs():
    values = np.random.default_rng(0).normal(size=(700, 2))
    bins = TimeBins(np.zeros((128, 2)))
    for batch in np.split(values, [5, 130, 131, 600]):
        bins = bins.append_values(batch)
    assert bins.sums[:88] == pytest.approx(np.add.reduceat(values, np.arange(0, 700, 8)))


@pytest.mark.parametrize(
    "option", [{"alpha": 1}, {"block_size": 5}, {"surplus": "keep"}, {"nan_policy": "drop"}]
)
def test_invalid_options_raise(option):
    with pytest.raises(exceptions.OptionError, match=next(iter(option))):
        mk.SequentialTest(**option)
