"""DriftDetector."""

import json

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
import reference
from mmdkit._backends.blocks import BlockShape
from mmdkit._backends.cpu import CpuBackend
from mmdkit._backends.dispatch import create_backend
from mmdkit._drift.comparison import BatchComparison
from mmdkit._resampling.options import TestOptions
from mmdkit.exceptions import (
    ColumnMismatchError,
    InfiniteValueError,
    MissingValueError,
    OptionError,
    SampleSizeError,
)
from support import TOLERANCE, assert_level, list_kernels
from tabular import generate_autoregressive, generate_mixed_table


def generate_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.fixture(scope="module")
def mixed_table():
    return generate_mixed_table(np.random.default_rng(0), 1300)


@pytest.fixture(scope="module")
def table_detector(mixed_table):
    return mk.DriftDetector(mixed_table[:1000], rng=0)


@pytest.fixture(scope="module")
def table_batch(mixed_table):
    return mixed_table[1000:]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kernel", list_kernels(1.5), ids=repr)
def test_statistic_and_row_scores_match_the_formula(kernel, dtype):
    x, y = np.split(generate_normal(130, 3).round(1).astype(dtype), [90])
    result = mk.DriftDetector(x, kernel=kernel, scale=False, rng=0).test(y)
    matrix = reference.compute_pooled_gram(kernel, y, x)
    tolerance = TOLERANCE[dtype] * reference.get_kernel_scale(kernel, matrix)
    expected_statistic = reference.compute_mmd2_from_gram(matrix, 40)
    assert result.statistic == pytest.approx(expected_statistic, abs=tolerance)
    np.fill_diagonal(matrix, 0)
    expected_scores = matrix[:40, :40].sum(axis=1) / 39 - matrix[:40, 40:].mean(axis=1)
    assert result.row_scores == pytest.approx(expected_scores.astype(float), abs=10 * tolerance)


@pytest.mark.parametrize(("n", "m"), [(12, 4), (500, 20), (40, 90), (420, 263)])
def test_null_statistics_match_the_formula(n, m):
    x, y = np.split(generate_normal(n + m, 2), [n])
    fitted_reference = mk.DriftDetector(x, kernel=mk.Gaussian(1), scale=False)._reference
    options = TestOptions(resample_count=20, alpha=0.05, seed=3)
    with create_backend() as backend:
        batch = fitted_reference.encoder.encode(y, "batch")
        comparison = BatchComparison(backend, fitted_reference, batch)
        partition = comparison.partition_rows(options, duplicates=None)
        assignments = partition.create_assignments(options)
        null_samples = comparison.compute_null(partition, options)
        bits = np.concatenate(list(assignments.generate_batches(backend.context)))
    bin_masks = np.unpackbits(bits.view(np.uint8), axis=1, bitorder="little").astype(bool)
    matrix = reference.compute_pooled_gram(mk.Gaussian(1), y, x)
    expected = []
    for bin_mask in bin_masks:
        row_mask = np.repeat(
            np.append(bin_mask[: assignments.unit_count], True), partition.list_bin_sizes()
        )
        x_mask = np.isin(np.arange(n + m), partition.get_row_indices()[row_mask])
        expected.append(reference.compute_mmd2_from_gram(matrix, x_mask))
    assert null_samples.statistic == pytest.approx(expected[0], abs=1e-12)
    assert null_samples.values == pytest.approx(expected, abs=1e-3 * np.std(expected))


@pytest.mark.parametrize(
    ("generate_rows", "n", "m"),
    [
        (lambda rng, row_count: rng.normal(size=(row_count, 5)), 600, 30),
        (lambda rng, row_count: rng.lognormal(0, 2, (row_count, 10)), 30, 60),
        (lambda rng, row_count: rng.random((row_count, 30)) < 0.03, 60, 60),
        (generate_mixed_table, 120, 40),
    ],
    ids=["normal", "skewed", "sparse", "mixed"],
)
def test_false_alarm_rate_is_alpha(generate_rows, n, m):
    rng, run_count = np.random.default_rng(0), 400
    alarm_count = attribution_count = 0
    for _ in range(run_count):
        data = generate_rows(rng, n + m)
        result = mk.DriftDetector(data[:n], n_resamples=99, rng=rng).test(data[n:])
        alarm_count += result.reject
        attribution_count += bool(result.drifted_columns)
    assert_level(alarm_count, run_count)
    assert 0 < attribution_count <= alarm_count


def test_shift_in_the_smallest_of_30_columns_is_detected_and_attributed():
    rng, false_attribution_count = np.random.default_rng(0), 0
    for _ in range(20):
        data = rng.normal(size=(1300, 30))
        data[1000:, 0] += 0.7
        frame = pd.DataFrame(data * np.logspace(-4, 4, 30)).add_prefix("c")
        result = mk.DriftDetector(frame[:1000], rng=rng).test(frame[1000:])
        assert result.reject and result.drifted_columns[0] == "c0"
        false_attribution_count += len(result.drifted_columns) > 1
    assert false_attribution_count <= 5  # the 0.999 quantile of Binomial(20, 0.05)
    unscaled = mk.DriftDetector(frame[:1000], scale=False, rng=0).test(frame[1000:])
    assert unscaled.effect.low < 0 and unscaled.drifted_columns == ["c0"]  # ranks have no unit


@pytest.mark.parametrize(
    ("name", "transform"),
    [
        ("amount", lambda column: column * 3),
        ("amount", lambda column: column.mask(column.index % 4 == 0)),  # none missing before
        ("rate", lambda column: column.mask(column.index % 3 == 0)),
        ("rate", lambda column: column.bfill().ffill()),  # none missing after
        ("rate", lambda column: None),
        ("rate", lambda column: column.mask(column.index % 10 == 0, np.inf)),
        ("version", lambda column: column + (column.index % 5 == 0)),
        ("plan", lambda column: column.mask(column.index % 2 == 0)),
        ("plan", lambda column: column.replace("pro", "unseen")),
        ("plan", lambda column: np.nan),
        ("shop", lambda column: [f"new {index}" for index in column.index]),
        ("new", lambda column: column | (column.index % 2 == 0)),
        ("joined", lambda column: column + pd.Timedelta(days=200)),
    ],
)
def test_each_kind_of_drift_is_detected_and_attributed(
    table_detector, table_batch, name, transform
):
    assert not table_detector.test(table_batch).reject
    result = table_detector.test(table_batch.assign(**{name: transform(table_batch[name])}))
    assert result.reject and result.drifted_columns == [name] and not result.notes


def test_result_is_invariant_to_units_category_names_and_column_order(
    mixed_table, table_detector, table_batch
):
    frame = mixed_table.assign(
        amount=mixed_table.amount * 1e6 - 5, plan=mixed_table.plan.str[::-1], new=~mixed_table.new
    )
    actual = mk.DriftDetector(frame[:1000], rng=0).test(frame[1000:].iloc[:, ::-1])
    expected = table_detector.test(table_batch)
    assert actual.statistic == pytest.approx(expected.statistic, abs=1e-12)
    assert (actual.pvalue, actual.columns) == (expected.pvalue, expected.columns)


def test_conversion_to_float32_is_not_drift():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"tax": 0.19, "tip": rng.choice([0.1, 0.2, 0.7], 900), "n": 20240101})
    detector, batch = mk.DriftDetector(frame[:600], rng=0), frame[600:]
    result = detector.test(batch.astype({"tax": np.float32, "tip": np.float32}))
    assert not result.reject
    assert result.columns == pytest.approx(detector.test(batch).columns, abs=0.02)
    assert detector.test(batch.assign(n=20240102)).drifted_columns == ["n"]


def test_outlier_in_the_reference_does_not_mask_a_shift():
    data = generate_normal(700, 2)
    for row in range(8):  # some of these rows are among those that set the scales
        contaminated = np.where(np.arange(500)[:, None] == row, [1e12, 0], data[:500])
        assert mk.DriftDetector(contaminated, rng=0).test(data[500:] + np.array([1, 0])).reject


def test_constant_data_drifts_only_when_a_value_changes():
    detector = mk.DriftDetector(np.ones((50, 2)), rng=0)
    result = detector.test(np.ones((20, 2)))
    assert (result.statistic, result.pvalue, result.columns) == (0, 1, {0: 1, 1: 1})
    assert detector.test(np.tile([1, 1.001], (20, 1))).drifted_columns == [1]


def test_top_rows_are_the_shifted_rows():
    batch, shifted_indices = generate_normal(200, 4, seed=1), np.arange(5, 200, 10)
    batch[shifted_indices] += 4
    result = mk.DriftDetector(generate_normal(800, 4), rng=0).test(batch)
    assert set(result.top_rows(15)) <= set(shifted_indices)


@pytest.mark.parametrize("shift", [0, 0.3, 2])
def test_interval_covers_the_population_mmd2(shift):
    rng, run_count, miss_count = np.random.default_rng(0), 400, 0
    population_mmd2 = 2 / np.sqrt(3) * (1 - np.exp(-(shift**2) / 6))
    for _ in range(run_count):
        x, y = rng.normal(size=300), rng.normal(shift, size=80)
        detector = mk.DriftDetector(x, kernel=mk.Gaussian(1), scale=False, n_resamples=19, rng=0)
        effect = detector.test(y).effect
        miss_count += not effect.low <= population_mmd2 <= effect.high
    assert_level(miss_count, run_count, allow_conservative=True)


def test_min_effect_suppresses_the_alarm_for_a_small_shift():
    detector = mk.DriftDetector(generate_normal(2000), min_effect=0.05, block_size=1, rng=0)
    small, large = (detector.test(generate_normal(1000, seed=1) + shift) for shift in (0.3, 1))
    assert small.pvalue == large.pvalue == 0.001
    assert (small.reject, large.reject) == (False, True)
    assert "not clearly above min_effect=0.05" in small.verdict


@pytest.mark.parametrize("phi", [0, 0.9])
def test_batch_does_not_recompute_the_reference_sums(monkeypatch, phi):
    rows = generate_autoregressive(np.random.default_rng(0), 10_200, 2, phi)
    detector, blocks = mk.DriftDetector(rows[:10_000], rng=0), []

    def record_blocks(method):
        def call_method(backend, grams, argument, *arguments, **options):
            blocks.extend(argument if isinstance(argument, list) else [argument])
            return method(backend, grams, argument, *arguments, **options)

        return call_method

    for name in ("compute_sums", "compute_bin_sums", "compute_quadratic_forms", "evaluate_block"):
        monkeypatch.setattr(CpuBackend, name, record_blocks(getattr(CpuBackend, name)))
    assert detector.test(rows[-50:]).columns
    pair_count = sum(
        (block.row_stop - block.row_start) * (block.column_stop - block.column_start)
        for block in blocks
        if block.shape is not BlockShape.DIAGONAL
    )
    assert 50 * 10_000 <= pair_count < 10_000**2 / 30


def test_result_depends_only_on_the_batch_and_the_seed():
    x, y = generate_normal(900, 3), generate_normal(400, 3, seed=1)
    detector = mk.DriftDetector(x, rng=7, n_threads=1)
    expected, unevaluated_result = detector.test(y).to_dict(), detector.test(y)
    assert mk.DriftDetector(x, rng=7, n_threads=3).test(y).to_dict() == expected
    batch = y.copy()
    x[:] = y[:] = 0  # the caller reuses its buffers
    assert unevaluated_result.to_dict() == expected
    assert detector.test(batch).to_dict() == json.loads(json.dumps(expected))


@pytest.mark.parametrize(("name", "value"), [("amount", 1e5), ("plan", "gone"), ("rate", np.nan)])
def test_column_that_becomes_constant_is_drift_not_autocorrelation(
    table_detector, table_batch, name, value
):
    column = table_batch[name].mask(table_batch.index > 1120, value)
    result = table_detector.test(table_batch.assign(**{name: column}))
    assert result.reject and result.drifted_columns == [name]


@pytest.mark.parametrize(
    ("options", "option", "message"),
    [
        ({"alpha": 1.5}, "alpha", "between 0 and 1"),
        ({"alpha": 1e-4}, "n_resamples", "no p-value can reach"),
        ({"min_effect": -1}, "min_effect", "min_effect must be"),
        ({"scale": "yes"}, "scale", "scale must be True or False"),
        ({"n_resamples": 10**9}, "n_resamples", "100,000"),
        ({"block_size": 30}, "block_size", "fewer than two blocks"),
    ],
)
def test_invalid_option_raises(options, option, message):
    with pytest.raises(OptionError, match=message) as caught:
        mk.DriftDetector(generate_normal(50, 2), **options)
    assert caught.value.option == option


@pytest.mark.parametrize(
    ("transform", "error_class", "fields"),
    [
        (lambda batch: batch[:3], SampleSizeError, {}),
        (lambda batch: batch.drop(columns="rate"), ColumnMismatchError, {"column": "rate"}),
        (lambda batch: batch.assign(visits="many"), ColumnMismatchError, {"column": "visits"}),
        (lambda batch: generate_normal(20, 3), ColumnMismatchError, {}),
    ],
)
def test_invalid_batch_raises(table_detector, table_batch, transform, error_class, fields):
    with pytest.raises(error_class, match="batch") as caught:
        table_detector.test(transform(table_batch))
    assert caught.value.argument == "batch"
    assert {name: getattr(caught.value, name) for name in fields} == fields


@pytest.mark.parametrize(
    ("value", "error_class"), [(np.nan, MissingValueError), (np.inf, InfiniteValueError)]
)
def test_nonfinite_value_in_an_array_raises(value, error_class):
    with pytest.raises(error_class) as caught:
        mk.DriftDetector(generate_normal(50)).test([0, value, 1, 2])
    assert (caught.value.argument, caught.value.row, caught.value.column) == ("batch", 1, 0)


def test_result_keeps_both_tables_for_its_report(mixed_table, table_detector, table_batch):
    explanation = table_detector.test(table_batch)._explanation
    reference_table, batch_table = explanation.summary.reference.decode_table(), explanation.batch
    for table, frame in ((reference_table, mixed_table[:1000]), (batch_table, table_batch)):
        columns = table.get_columns()
        assert columns["rate"][1] == pytest.approx(frame.rate.to_numpy(), nan_ok=True)
        codes, categories = columns["shop"][1]
        assert [categories[code] for code in codes] == frame.shop.tolist()


def test_rounding_variants_in_the_reference_do_not_set_the_bandwidth():
    rng = np.random.default_rng(0)
    reference_values = rng.choice([0.1] + [0.3, 0.1 + 0.2] * 5, 150)
    detector = mk.DriftDetector(reference_values, rng=0)
    assert detector.kernel.bandwidth > 0.1
    assert not detector.test(rng.choice([0.1] + [0.3] * 10, 150)).reject
