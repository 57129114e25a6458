"""Effect sizes, rates and row values of a drift result."""

import itertools
import json
import pickle
import sys
import warnings

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
from mmdkit._drift.column_comparison import ReferenceSummary
from mmdkit._drift.effect_size import compare_groups, estimate_effect_size
from mmdkit.exceptions import AutocorrelationWarning, DataError, OptionError


def create_detector(reference, **options):
    return mk.DriftDetector(reference, n_resamples=99, rng=0, **options)


def compute_expected_divergence(x, y):
    """Average over all pairs of rows, with the witness estimated from the other rows."""

    def estimate_witness(value, xs, ys):
        p, q = (sample.count(value) / max(len(sample), 1) for sample in (xs, ys))
        return (p - q) / (p + q) if p + q else 0

    total = 0
    for i, j in itertools.product(range(len(x)), range(len(y))):
        others = x[:i] + x[i + 1 :], y[:j] + y[j + 1 :]
        total += estimate_witness(x[i], *others) - estimate_witness(y[j], *others)
    return total / (2 * len(x) * len(y))


def generate_table(row_count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "number": rng.normal(size=row_count),
            "count": rng.poisson(3, row_count) * 0.1,
            "date": np.datetime64("2024-01-01") + rng.integers(0, 90, row_count).astype("m8[D]"),
            "category": rng.choice([*"abcdefgh"], row_count),
            "vector": [*rng.normal(size=(row_count, 6))],
        }
    )


@pytest.fixture(scope="module")
def detector():
    return create_detector(generate_table(2000, 0))


@pytest.mark.parametrize("batch_size", [1, 2, 15, 60])
def test_effect_size_matches_its_definition(batch_size):
    rng = np.random.default_rng(batch_size)
    x, y = rng.geometric(0.5, batch_size) + 2 + 4 // batch_size, rng.geometric(0.5, 30)
    expected = compute_expected_divergence(x.tolist(), y.tolist())
    assert expected > 0
    assert estimate_effect_size(np.bincount(y), np.bincount(x)) ** 2 == pytest.approx(expected)


def test_effect_sizes_of_groups_match_the_definition():
    rng = np.random.default_rng(0)
    segments, groups = rng.integers(3, size=150), rng.integers(-1, 2, 150)
    cells = rng.geometric(0.3, 150) + 2 * groups + 2
    effects = compare_groups(cells, segments, groups)
    expected = [
        compute_expected_divergence(
            cells[(segments == segment) & (groups == group)].tolist(),
            cells[(segments == segment) & (groups != group)].tolist(),
        )
        for group, segment in itertools.product(range(2), range(3))
    ]
    assert effects.segments.tolist() == [0, 1, 2] * 2
    assert effects.effect_sizes**2 == pytest.approx(np.clip(expected, 0, 1))


def test_bayes_factor_has_a_mean_of_at_most_one_without_a_change():
    cells = np.array([0, 0, 0, 0, 0, 1, 1, 1, 2, 2, 2, 2])
    factors = [
        compare_groups(cells, np.zeros(12, int), np.isin(range(12), rows) - 1).log_bayes_factors
        for rows in itertools.combinations(range(12), 2)
    ]
    assert np.exp(factors).mean() == pytest.approx(1)  # every pair of cells can be drawn


def test_same_change_has_the_same_effect_size_in_every_kind_of_column(detector):
    batch = generate_table(1500, 1)
    mask = np.arange(1500) % 10 < 3
    batch.loc[mask, ["number", "count"]] = 50
    batch.loc[mask, "date"] = np.datetime64("2030-01-01")
    batch.loc[mask, "category"] = "new"
    batch["vector"] = [*(np.stack(batch.vector) + 10 * mask[:, None])]
    frame = detector.test(batch).to_frame()
    assert frame.effect_size.to_numpy() == pytest.approx((0.3 / 1.7) ** 0.5, abs=0.02)
    rates = frame.out_of_range_rate.fillna(frame.unseen_rate).to_numpy()
    assert rates == pytest.approx(0.3, abs=0.005)
    assert frame.change["category"] == "'new' 0% -> 30.0%"


def test_shift_of_a_vector_has_the_effect_size_of_that_of_a_number(detector):
    batch = generate_table(1500, 1)
    batch = batch.assign(number=batch.number + 0.6, vector=[*(np.stack(batch.vector) + 0.245)])
    sizes = detector.test(batch).to_frame().effect_size
    assert sizes[["number", "vector"]].to_numpy() == pytest.approx(0.287, abs=0.04)
    assert sizes[["count", "date", "category"]].max() < 0.06


@pytest.mark.parametrize(("reference_size", "batch_size"), [(600, 30), (60, 60), (60, 600)])
def test_many_categories_and_few_rows_do_not_inflate_effect_sizes(reference_size, batch_size):
    def generate_rows(row_count, seed):
        rng = np.random.default_rng([seed, 1])
        return generate_table(row_count, seed).assign(
            shop=rng.integers(300, size=row_count).astype(str),
            key=[f"{seed}-{index}" for index in range(row_count)],
            one_hot=[*np.eye(3)[rng.integers(3, size=row_count)]],
        )

    sizes = []
    for seed in range(15):
        summary = ReferenceSummary(create_detector(generate_rows(reference_size, seed))._reference)
        batch = summary.reference.encoder.align_table(generate_rows(batch_size, seed + 15), "batch")
        sizes.append([column.effect_size for column in summary.compare_columns(batch).values()])
    # The plug-in estimates for "shop" and "key" are above 0.8.
    assert np.median(sizes, axis=0).max() < 0.25
    assert np.mean(sizes) < 0.12


def test_rates_match_pandas():
    rng = np.random.default_rng(0)
    reference, batch = (
        pd.DataFrame({"x": rng.integers(-limit, limit, 300) * 0.1 + 7, "shop": rng.zipf(1.5, 300)})
        .astype({"shop": str})
        .mask(rng.random((300, 2)) < 1 / limit)
        for limit in (10, 12)
    )
    frame = create_detector(reference).test(batch).to_frame().loc[["x", "shop"]]
    assert frame.missing_rate.tolist() == batch.isna().mean().tolist()
    assert frame.reference_missing_rate.tolist() == reference.isna().mean().tolist()
    is_outside = (batch.x < reference.x.min()) | (batch.x > reference.x.max())
    assert frame.out_of_range_rate["x"] == is_outside.mean() > 0
    is_unseen = batch.shop.notna() & ~batch.shop.isin(reference.shop)
    assert frame.unseen_rate["shop"] == is_unseen.mean() > 0
    assert frame.reference_unseen_rate["shop"] == (reference.shop.value_counts() == 1).sum() / 300
    assert np.isnan([frame.unseen_rate["x"], frame.out_of_range_rate["shop"]]).all()


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_is_no_change(dtype, scale):
    rows = np.random.default_rng(0).integers(5, size=(400, 3)) * [0.1, 0, 1 / 3] + [0, 0.7, 9]
    detector = create_detector(rows.astype(dtype), scale=scale, block_size=1)
    frame = detector.test(rows.astype(np.float32 if dtype is np.float64 else np.float64)).to_frame()
    assert frame.effect_size.max() == frame.out_of_range_rate.max() == 0


def test_tied_columns_rank_by_effect_size():
    rows = np.random.default_rng(0).normal(size=(900, 4))
    batch = rows[600:] + np.array([0.7, 0, 2, 0])
    batch[:, 3] *= 3
    result = create_detector(rows[:600]).test(batch)
    assert [*result.columns.values()][:3] == [0.01] * 3
    assert result.drifted_columns == [2, 3, 0]
    assert [*result.columns] == result.to_frame().index.tolist() == [2, 3, 0, 1]
    details = json.loads(json.dumps(result.to_dict(), allow_nan=False))["column_details"]
    assert [*details] == [*"2301"] and details["2"]["drifted"] and not details["1"]["drifted"]
    assert "percentile" in details["3"]["change"] and "median" in details["2"]["change"]


def test_rows_that_gather_in_one_range_are_described_by_it():
    reference = np.random.default_rng(0).permutation(np.arange(1001) / 10)
    batch = reference[:500]
    batch = np.where((batch > 30) & (batch <= 40), batch + 10, batch)
    expected_rate = np.mean((batch > 40) & (batch <= 50))
    change = create_detector(reference).test(batch).to_frame().change[0]
    assert change == f"in (40, 50] 10.0% -> {expected_rate:.1%}"


def test_values_that_the_detector_does_not_keep_are_not_invented():
    reference = np.full(200, 3.0)
    reference[np.flatnonzero(~create_detector(reference)._reference.fit_mask)[:120]] = 4
    with warnings.catch_warnings(action="ignore", category=AutocorrelationWarning):
        result = create_detector(reference, block_size=1).test(np.full(50, 3.0))
    assert result.to_frame().change[0] == "'above 3' 60.0% -> 0%"


def test_test_computes_no_explanation(detector):
    result = detector.test(generate_table(100, 1).assign(number=9, count=9))
    assert result.reject and "columns" not in vars(result._explanation)


def test_top_rows_have_their_original_values():
    def generate_rows(row_count, seed):
        rng = np.random.default_rng(seed)
        times = rng.integers(10**13, size=row_count).astype("m8[us]")
        table = generate_table(row_count, seed).assign(
            date=np.datetime64("2024-01-01") + times, wait=-times, flag=rng.random(row_count) < 0.5
        )
        table.loc[::7, ["number", "date", "category", "wait"]] = None
        return table

    batch = generate_rows(60, 1).assign(count=1234.5)
    result = create_detector(generate_rows(300, 0)).test(batch)
    expected = batch.iloc[result.top_rows(60)].rename_axis("row")
    pd.testing.assert_frame_equal(result.get_top_rows_frame(60), expected, check_exact=True)
    row = next(line for line in repr(result).splitlines() if "1234.5  " in line)
    assert row.split()[:2] == [str(result.top_rows()[0]), "1234.5"]


def test_top_rows_follow_a_column_that_alone_raises_the_alarm():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1500, 12))).assign(shop=rng.choice([*"abc"], 1500))
    batch = table[1000:].copy()
    batch.iloc[::25, -1] = "new"
    result = create_detector(table[:1000]).test(batch)
    assert (result.threshold, result.drifted_columns) == (-np.inf, ["shop"])
    for candidate in (pickle.loads(pickle.dumps(result)), result):
        assert {*candidate.get_top_rows_frame(20).shop} == {"new"}


def test_pickle_keeps_the_explanations_and_drops_the_reference(detector):
    result = detector.test(generate_table(300, 1).assign(number=9, category="z"))
    content = pickle.dumps(result)
    unpickled = pickle.loads(pickle.dumps(pickle.loads(content)))
    assert len(content) < detector._reference.encoded_array.nbytes / 5
    assert (repr(unpickled), unpickled.to_dict()) == (repr(result), result.to_dict())
    pd.testing.assert_frame_equal(unpickled.get_top_rows_frame(100), result.get_top_rows_frame(100))
    with pytest.raises(OptionError, match="keeps the values of 100 rows"):
        unpickled.get_top_rows_frame(101)
    with pytest.raises(DataError, match="before pickling"):
        unpickled.rank_segments(by="category")


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300, -0.0])
def test_degenerate_columns_are_explained(value):
    reference = generate_table(100, 0).assign(constant=1.0, empty=None)
    batch = generate_table(20, 1).assign(number=value, constant=value, empty="a", vector=None)
    result = create_detector(reference).test(batch)
    sizes = result.to_frame().effect_size
    assert sizes[["constant", "empty", "vector"]].min() == 1 and sizes["number"] > 0.9
    assert "nan" not in repr(result) + repr(result.rank_segments(by=["number", "empty"]))


def test_missing_pandas_names_the_extra(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(100, 2))
    result = create_detector(rows[:70]).test(rows[70:] + 3)
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert result.to_dict()["column_details"] and "<table" in result._repr_html_()
    with pytest.raises(ImportError, match="pandas extra"):
        result.to_frame()


def test_out_of_range_rate_is_nan_where_reference_range_is_unknown():
    values = np.zeros(200)
    values[~create_detector(values[:, None])._reference.fit_mask] = np.arange(150) % 50 == 0
    detector = create_detector(values[:, None], block_size=1)
    rates = [
        detector.test(np.repeat([[0], [value]], 10, axis=0)).to_frame().out_of_range_rate[0]
        for value in (100, -1)
    ]
    np.testing.assert_array_equal(rates, [np.nan, 0.5])


@pytest.mark.parametrize(
    ("value", "expected"),
    [(pd.Timestamp("2020-01-01"), "2020-01-01"), (pd.Timedelta(hours=2), "2:00:00")],
)
def test_time_in_a_column_that_is_empty_in_the_reference_is_shown_as_text(value, expected):
    table = pd.DataFrame({"x": np.arange(40) % 7, "time": value})
    detector = mk.DriftDetector(table.assign(time=table.time.mask(table.x >= 0)), rng=0)
    assert detector.test(table).get_top_rows_frame(1).time.tolist() == [expected]
