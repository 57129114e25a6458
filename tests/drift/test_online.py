"""OnlineDriftDetector."""

import functools
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
import reference
from mmdkit.exceptions import (
    ColumnMismatchError,
    DataError,
    InfiniteValueError,
    MissingValueError,
    OptionError,
    SampleSizeError,
)
from support import TOLERANCE, list_kernels
from tabular import generate_autoregressive, generate_mixed_table


def generate_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def build_detector(rows, window=10, ert=50, **options):
    return mk.OnlineDriftDetector(rows, window=window, ert=ert, n_simulations=100, rng=0, **options)


def collect_statistics(detector, stream, split_indices):
    bounds = itertools.pairwise([0, *split_indices, len(stream)])
    return np.concatenate([detector.update(stream[start:stop]).statistic for start, stop in bounds])


def measure_mean_run_time(detector, stream):
    """Average the runs that start in the first half of `stream`, so that none is truncated."""
    offset, run_count, rows_per_update = 0, 0, 2 * int(detector.ert)
    while offset < len(stream) / 2:
        detector.reset()
        run_count, alarm = run_count + 1, None
        while alarm is None and offset < len(stream):
            alarm = detector.update(stream[offset : offset + rows_per_update]).first_alarm
            offset += rows_per_update if alarm is None else alarm + 1
    return offset / run_count


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "kernel", [*list_kernels(1.5), pytest.param(lambda a, b: a @ b.T, id="callable")], ids=repr
)
def test_statistic_matches_the_formula(kernel, dtype):
    x, stream = np.split(generate_normal(165, 3).round(1).astype(dtype), [75])
    expected_kernel = kernel if isinstance(kernel, mk.Kernel) else mk.Linear()
    matrix = reference.compute_pooled_gram(expected_kernel, x, stream)
    windows = [np.r_[:75, max(75, stop - 7) : stop] for stop in range(77, 166)]
    expected = [
        0,
        *(reference.compute_mmd2_from_gram(matrix[np.ix_(rows, rows)], 75) for rows in windows),
    ]
    tolerance = TOLERANCE[dtype] * reference.get_kernel_scale(expected_kernel, matrix)
    detector = build_detector(x, 7, 10, kernel=kernel, scale=False)
    for split_indices in (range(1, 90), [], [1, 3, 3, 45, 46, 50]):
        detector.reset()
        assert collect_statistics(detector, stream, split_indices) == pytest.approx(
            expected, abs=4 * tolerance
        )
        assert detector.time == 90


@pytest.mark.parametrize(("row_count", "column_count", "window"), [(2101, 1, 2), (1100, 131, 230)])
def test_single_row_and_block_updates_agree_across_tile_edges(row_count, column_count, window):
    detector, stream = (
        build_detector(generate_normal(row_count, column_count), window),
        generate_normal(300, column_count, seed=1),
    )
    single_row_statistics = collect_statistics(detector, stream, range(1, 300))
    detector.reset()
    assert detector.update(stream).statistic == pytest.approx(single_row_statistics, abs=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arrays_and_tables_give_the_same_bits(dtype):
    x, stream = np.split((generate_normal(140, 3) * [1, 1e-3, 0] + 0.1).astype(dtype), [100])
    stream[[5, 20, 30], [2, 0, 1]] = 0.2, 1e30, -50
    detector = build_detector(pd.DataFrame(x))
    expected = collect_statistics(detector, pd.DataFrame(stream), range(1, 40))
    detector.reset()
    assert (collect_statistics(detector, stream, range(1, 40)) == expected).all()


def test_unseen_category_has_one_code_as_an_integer_and_as_a_float():
    detector = build_detector(
        pd.Series(np.random.default_rng(0).integers(0, 3, 100), dtype="category")
    )
    expected = detector.update(pd.Series([7, 7, None])).statistic
    detector.reset()
    detector.update(pd.Series([7]))
    assert (detector.update(pd.Series([7, None])).statistic == expected[1:]).all()


def test_unseen_categories_keep_their_codes_across_updates():
    frame = generate_mixed_table(np.random.default_rng(0), 260)
    detector, stream = build_detector(frame[:200]), frame[200:].assign(plan=["x", "y", "x"] * 20)
    single_row_statistics = collect_statistics(detector, stream, range(1, 60))
    detector.reset()
    assert detector.update(stream).statistic == pytest.approx(single_row_statistics, abs=1e-12)


@pytest.mark.parametrize(
    ("generate_rows", "window", "ert"),
    [
        (lambda rng, row_count: rng.normal(size=(row_count, 4)), 10, 60),
        (lambda rng, row_count: rng.lognormal(0, 2, (row_count, 3)), 40, 20),  # ert < window
        (generate_mixed_table, 10, 40),
    ],
)
def test_mean_run_time_is_within_15_percent_of_ert(generate_rows, window, ert):
    rng, run_times = np.random.default_rng(0), []
    for _ in range(10):
        detector = mk.OnlineDriftDetector(generate_rows(rng, 1500), window=window, ert=ert, rng=rng)
        run_times.append(measure_mean_run_time(detector, generate_rows(rng, 120 * ert)))
    assert np.mean(run_times) == pytest.approx(ert, rel=0.15)


def test_drift_is_detected_within_a_window():
    frame = generate_mixed_table(np.random.default_rng(0), 1100)
    detector = mk.OnlineDriftDetector(frame[:1000], window=20, ert=1000, n_simulations=200, rng=0)
    for replacement in ({"amount": np.nan}, {"version": 4}, {"plan": "unseen"}):
        detector.reset()
        assert not detector.update(frame[1000:1080])
        result = detector.update(frame[1080:].assign(**replacement))
        assert result and result.drift[result.first_alarm] and not result.notes
        assert (result.drift == (result.statistic > result.threshold)).all()


def test_constant_stream_raises_no_alarm():
    detector = build_detector(np.full((100, 2), 0.1))
    assert not detector.update(np.full((300, 2), 0.1))
    assert not any(detector.update(np.full((1, 2), 0.1)) for _ in range(30))
    assert detector.update(np.full((5, 2), 0.2))


def test_memory_is_constant_and_rounding_errors_do_not_accumulate():
    detector, last_rows = (
        build_detector(generate_normal(100, 2), kernel="linear", scale=False),
        generate_normal(30, 2, seed=2),
    )
    detector.update(generate_normal(300, 2, seed=1))
    pickle_size, expected = (
        len(pickle.dumps(detector)),
        collect_statistics(detector, last_rows, range(1, 30)),
    )
    detector.update(generate_normal(20_000, 2, seed=3))
    collect_statistics(detector, generate_normal(300, 2) * 1e12, range(1, 300))
    assert collect_statistics(detector, last_rows, range(1, 30))[9:] == pytest.approx(
        expected[9:], abs=1e-12
    )
    assert len(pickle.dumps(detector)) == pytest.approx(pickle_size, abs=20)


@pytest.mark.parametrize("row_count", [25, 300])
def test_outlier_has_no_effect_after_it_leaves_the_window(row_count):
    detector, stream = (
        build_detector(generate_normal(100, 2), kernel="energy", scale=False),
        generate_normal(row_count, 2, seed=1),
    )
    expected = detector.update(stream).statistic
    detector.reset()
    stream[2] = 1e15
    assert detector.update(stream).statistic[12:] == pytest.approx(expected[12:], abs=1e-10)


@pytest.mark.parametrize(("kernel", "outlier"), [(mk.Polynomial(4), 4e5), ("energy", 1e25)])
def test_row_that_overflows_float32_gives_finite_statistics(kernel, outlier):
    x, stream = np.split(generate_normal(130, 2).astype(np.float32), [100])
    stream[[0, 4]] = outlier
    float32_statistics, float64_statistics = (
        collect_statistics(build_detector(rows, kernel=kernel, scale=False), stream, range(1, 30))
        for rows in (x, x.astype(float))
    )
    assert np.isfinite(float32_statistics).all()
    assert float32_statistics[14:] == pytest.approx(float64_statistics[14:], rel=1e-4, abs=1e-4)


def test_failed_update_leaves_the_detector_unchanged():
    detector, stream = build_detector(generate_normal(100, 2)), generate_normal(40, 2, seed=1)
    detector.update(stream[:15])
    snapshot = pickle.loads(pickle.dumps(detector))
    for invalid_rows, error_class, location in [
        (np.array([[0, 1], [2, np.nan]]), MissingValueError, (1, 1)),
        (np.array([[np.inf, 0]]), InfiniteValueError, (0, 0)),
        (np.zeros((1, 3)), ColumnMismatchError, (None, None)),
        (np.zeros(2), DataError, (None, None)),
    ]:
        with pytest.raises(error_class) as caught:
            detector.update(invalid_rows)
        error = caught.value
        assert (type(error), error.argument) == (error_class, "rows")
        assert (error.row, error.column) == location
    assert detector.time == 15
    assert (detector.update(stream).statistic == snapshot.update(stream).statistic).all()


def test_result_does_not_depend_on_n_threads():
    x, stream = generate_normal(900, 3), generate_normal(700, 3, seed=1)
    serial, parallel = (
        build_detector(x, n_threads=n_threads).update(stream) for n_threads in (1, 3)
    )
    assert (serial.statistic == parallel.statistic).all()
    assert (serial.threshold == parallel.threshold).all()


@pytest.mark.parametrize("rows_per_update", [1, 300])
def test_autocorrelated_stream_is_noted_even_with_a_short_window(rows_per_update):
    rng = np.random.default_rng(0)
    series = pd.DataFrame({"level": generate_autoregressive(rng, 2300)[:, 0]})
    detector = build_detector(series[:2000].sample(frac=1, random_state=0))
    for start in range(2000, 2300, rows_per_update):
        if result := detector.update(series[start : start + rows_per_update]):
            alarm = result
            detector.reset()
    if rows_per_update > 1:
        alarm = detector.update(series[:300])
    assert "rows are strongly autocorrelated in 'level'" in repr(alarm)
    assert pickle.loads(pickle.dumps(alarm)).notes == alarm.notes


def generate_adjacent_duplicates(rng, row_count):
    return np.repeat(rng.normal(size=(row_count // 2, 5)), 2, axis=0)


@pytest.mark.parametrize(
    ("generate_rows", "max_unblocked_run_time"),
    [
        (functools.partial(generate_autoregressive, column_count=2, phi=0.9), 30),
        (functools.partial(generate_autoregressive, column_count=100, phi=0.1), 60),
        (functools.partial(generate_autoregressive, column_count=60, phi=0.5), 30),
        (generate_adjacent_duplicates, 30),
    ],
    ids=["phi=0.9", "phi=0.1", "phi=0.5", "duplicates"],
)
def test_run_time_of_dependent_rows_is_within_25_percent_of_ert(
    generate_rows, max_unblocked_run_time
):
    rng, run_times = np.random.default_rng(0), []
    for _ in range(12):
        x, stream = generate_rows(rng, 2000), generate_rows(rng, 6000)
        detector = mk.OnlineDriftDetector(x, window=20, ert=100, n_simulations=300, rng=rng)
        run_times.append(measure_mean_run_time(detector, stream))
    assert np.mean(run_times) == pytest.approx(100, rel=0.25)
    unblocked_detector = build_detector(x, 20, 100, block_size=1)
    assert measure_mean_run_time(unblocked_detector, stream[:3000]) < max_unblocked_run_time


def test_sorted_reference_has_the_thresholds_of_a_shuffled_one():
    x = generate_normal(2000, 3)
    x[:, 1] += x[:, 0]
    shuffled, ordered = (
        mk.OnlineDriftDetector(rows, window=20, ert=100, rng=0)
        for rows in (x, x[np.argsort(x[:, 0])])
    )
    assert ordered.block_size == shuffled.block_size == 1
    thresholds = [detector.update(x[:20]).threshold[-1] for detector in (ordered, shuffled)]
    assert thresholds[0] == pytest.approx(thresholds[1], rel=0.1)


def generate_flag(rng, row_count, probability=0.02):
    return 1.0 * (rng.random((row_count, 1)) < probability)


@pytest.mark.parametrize(("probability", "window"), [(0.01, 20), (0.02, 20), (0.5, 12)])
def test_run_time_of_a_flag_is_within_25_percent_of_ert(probability, window):
    rng, run_times = np.random.default_rng(0), []
    for _ in range(20):
        x, stream = (generate_flag(rng, row_count, probability) for row_count in (2000, 6000))
        detector = mk.OnlineDriftDetector(x, window=window, ert=100, n_simulations=300, rng=rng)
        run_times.append(measure_mean_run_time(detector, stream))
    assert np.mean(run_times) == pytest.approx(100, rel=0.25)


def test_ties_break_alike_in_single_row_updates_block_updates_and_loaded_detectors(tmp_path):
    rng = np.random.default_rng(0)
    detector, stream = build_detector(generate_flag(rng, 1000), 20, 100), generate_flag(rng, 2000)
    first_run_thresholds = detector.update(stream).threshold
    detector.reset()
    detector.save(tmp_path / "detector")
    loaded = mk.OnlineDriftDetector.load(tmp_path / "detector")
    expected = detector.update(stream)
    assert len(np.unique(expected.threshold[19:])) == 2
    assert (expected.threshold != first_run_thresholds).any()  # a reset does not repeat the draws
    results = [loaded.update(row[None]) for row in stream]
    assert [result.threshold.item() for result in results] == expected.threshold.tolist()
    assert [bool(result) for result in results] == expected.drift.tolist()


def test_shift_is_detected_beside_sentinels():
    rng, alarm_count = np.random.default_rng(0), 0
    for _ in range(20):
        rows = rng.normal(37, 0.5, (1040, 3))
        rows[1020:, 0] += 1
        rows[rng.random(len(rows)) < 0.03, 0] = -999
        alarm_count += build_detector(rows[:1000], 20, 1000).update(rows[1000:]).drift[-1]
    assert alarm_count >= 19


@pytest.mark.parametrize(
    ("options", "option", "message"),
    [
        ({"window": 1}, "window", "window must be"),
        ({"ert": 1}, "ert", "ert must be"),
        ({"ert": np.nan}, "ert", "ert must be"),
        ({"ert": 1e6, "n_simulations": 10**6}, "n_simulations", "exceeds the simulation budget"),
    ],
)
def test_invalid_option_raises(options, option, message):
    with pytest.raises(OptionError, match=message) as caught:
        mk.OnlineDriftDetector(generate_normal(100, 2), **{"window": 10, "ert": 50} | options)
    assert caught.value.option == option


@pytest.mark.parametrize("option", ["window", "block_size"])
def test_reference_shorter_than_four_windows_or_blocks_raises(option):
    message = f"{option}=26 needs a reference of at least 104 rows"
    with pytest.raises(SampleSizeError, match=message) as caught:
        mk.OnlineDriftDetector(generate_normal(100, 2), **{"window": 10, "ert": 50, option: 26})
    assert caught.value.argument == "reference"


def test_detector_that_cannot_raise_an_alarm_is_an_error():
    binary_rows = 1.0 * (generate_normal(1000, 1) > 0)
    with pytest.raises(OptionError, match="increase window") as caught:
        mk.OnlineDriftDetector(binary_rows, window=5, ert=100, rng=0)
    assert (caught.value.option, caught.value.value) == ("window", 5)
    assert mk.OnlineDriftDetector(binary_rows, window=30, ert=100, rng=0).update(np.ones((30, 1)))
