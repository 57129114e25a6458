"""find_change_points: locations, level, options and the result."""

import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.signal import lfilter

import mmdkit as mk
from mmdkit.exceptions import (
    InconclusiveWarning,
    KernelError,
    MissingValueError,
    OptionError,
    SampleSizeError,
)
from support import assert_level


def generate_noise(rng, row_count, phi=0.0, column_count=1):
    innovations = rng.normal(size=(row_count, column_count))
    innovations[1:] *= np.sqrt(1 - phi**2)
    return lfilter([1], [1, -phi], innovations, axis=0)


def generate_series(row_count, changes, shift, seed=0, **options):
    """Every other segment is shifted."""
    rows = generate_noise(np.random.default_rng(seed), row_count, **options)
    return rows + shift * (np.searchsorted(changes, np.arange(row_count), "right") % 2)[:, None]


def find_indices(rows, **options):
    return mk.find_change_points(rows, rng=0, **options).indices.tolist()


@pytest.mark.parametrize(
    ("row_count", "changes"),
    [
        (40, [15]),
        (1000, [20]),
        (1000, [980]),
        (20_000, [10_007, 10_037]),
        (3000, list(range(50, 3000, 50))),
    ],
    ids=["short", "first", "last", "short segment", "alternating"],
)
def test_clear_changes_are_located_to_the_row(row_count, changes):
    assert find_indices(generate_series(row_count, changes, 4, column_count=3)) == changes


def test_weak_alternating_segments_are_not_attributed_to_correlation():
    changes = list(range(100, 1000, 100))
    counts = [len(find_indices(generate_series(1000, changes, 1.2, seed))) for seed in range(20)]
    assert counts.count(9) >= 16


@pytest.mark.parametrize(("column_count", "factor"), [(1, 3), (100, 1.15)])
def test_a_change_of_variance_is_found(column_count, factor):
    rows = generate_series(1000, [], 0, column_count=column_count)
    rows[600:] *= factor
    assert find_indices(rows) == pytest.approx([600], abs=5)


def test_a_weak_change_is_found_beside_a_large_one():
    step = (np.arange(3000) >= 2000)[:, None] * 0.3
    series = (generate_series(3000, [1000], 8, seed) + step for seed in range(10))
    index_pairs = [indices for indices in map(find_indices, series) if len(indices) == 2]
    assert len(index_pairs) >= 8
    assert np.median(np.abs(np.subtract(index_pairs, [1000, 2000])), axis=0).max() <= 60


@pytest.mark.parametrize(("factor", "shift"), [(1, 50), (1, 1e6), (0, -999), (100, 0)])
def test_a_large_change_does_not_hide_another_in_its_column(factor, shift):
    rows = generate_series(1000, [], 0, seed=1, column_count=2)
    rows[300:, 0] += 2
    rows[600:, 0] = factor * rows[600:, 0] + shift
    assert find_indices(rows) == pytest.approx([300, 600], abs=4)


def generate_weekly_series(seed, phi):
    return generate_series(365, [], 0, seed, phi=phi)[:, 0] + (np.arange(365) % 7 >= 5)


@pytest.mark.filterwarnings("ignore::mmdkit.exceptions.InconclusiveWarning")
def test_level_with_a_weekly_cycle():
    count = sum(bool(find_indices(generate_weekly_series(seed, 0.9))) for seed in range(150))
    assert count <= 0.05 * 150


def test_correlated_cycles_suggest_the_period_as_block_size():
    rows = generate_series(365, [], 0)[:, 0].cumsum() + 5 * (np.arange(365) % 7 >= 5)
    with pytest.warns(InconclusiveWarning, match="block_size=7"):
        mk.find_change_points(rows, rng=0)


def test_a_change_is_located_within_a_cycle_despite_missing_rows():
    rows = generate_weekly_series(0, 0.5) * 3 + 20 * (np.arange(365) >= 200)
    rows[[30, 90, 91, 250]] = np.nan
    result = mk.find_change_points(rows, nan_policy="omit", rng=0)
    assert result.indices.tolist() == [200]
    assert "cycle of 7 rows" in result.notes[0]


@pytest.mark.parametrize(
    ("phi", "changes", "shift"), [(0.5, [400, 900, 1500], 1.5), (0.9, [800], 2.5)]
)
def test_changes_are_found_in_correlated_rows(phi, changes, shift):
    series = (generate_series(2000, changes, shift, seed, phi=phi) for seed in range(5))
    results = [mk.find_change_points(rows, rng=0) for rows in series]
    assert sum(result.indices == pytest.approx(changes, abs=25) for result in results) >= 4
    assert "block_size=1" in results[0].notes[0]


def test_a_jump_is_found_in_a_slowly_varying_series():
    assert find_indices(generate_series(500, [200], 3, phi=0.999)) == [200]


def generate_bursts(rng):
    is_raised = np.convolve(rng.random(607) < 0.01, np.ones(8), "valid") > 0
    return 3 * is_raised + rng.normal(size=600)


UNCHANGED_SERIES = {
    "heavy tails": lambda rng: rng.standard_cauchy(200),
    "rare flag": lambda rng: rng.random(600) < 0.01,
    "repeated rows": lambda rng: rng.normal(size=150).repeat(2),
    "short AR(1)": lambda rng: generate_noise(rng, 100, 0.5),
    "AR(1) at 0.9": lambda rng: generate_noise(rng, 200, 0.9),
    "AR(1) at 0.99": lambda rng: generate_noise(rng, 100, 0.99),
    "volatility": lambda rng: np.exp(generate_noise(rng, 600, 0.9)[:, 0]) * rng.normal(size=600),
    "bursts": generate_bursts,
}


@pytest.mark.filterwarnings("ignore::mmdkit.exceptions.InconclusiveWarning")
def test_level_on_unchanged_series():
    rng = np.random.default_rng(0)
    counts = {
        name: sum(bool(find_indices(generate(rng), n_resamples=99)) for _ in range(50))
        for name, generate in UNCHANGED_SERIES.items()
    }
    assert_level(sum(counts.values()), 50 * len(counts), allow_conservative=True)
    assert max(counts.values()) <= 9, counts  # exceeded with probability 2e-4 at the level 0.05


def test_spurious_changes_beside_a_true_one_are_rare():
    series = (generate_series(120, [50], 4, seed) for seed in range(400))
    counts = [len(find_indices(rows, n_resamples=99)) for rows in series]
    assert min(counts) == 1
    assert_level(sum(count > 1 for count in counts), 400, allow_conservative=True)


def test_correlation_is_reported_as_changes_if_the_rows_are_declared_independent():
    rows = generate_series(4000, [], 0, phi=0.8)
    assert len(find_indices(rows, block_size=1)) > 5
    assert find_indices(rows) == find_indices(rows, block_size=100) == []


def test_blocks_do_not_round_the_location():
    assert find_indices(generate_series(1000, [333], 8, seed=1), block_size=25) == [333]


def test_min_size_selects_the_shortest_segment():
    rows = generate_series(500, [200, 212], 8)
    assert find_indices(rows, min_size=10) == [200, 212]
    assert np.diff([0, *find_indices(rows, min_size=50), 500]).min() >= 50


@pytest.mark.parametrize(
    ("rows", "options", "reason"),
    [
        ([0, 0, 0, 9, 9, 9], {}, "No order of 6 rows"),
        (np.arange(60) // 30, {"block_size": 10}, "No order of 6 blocks"),
        (np.arange(60) // 30, {"n_resamples": 19}, "n_resamples=19"),
        (generate_series(500, [], 0).cumsum(), {}, "too short"),
    ],
    ids=["rows", "blocks", "draws", "random walk"],
)
def test_inconclusive_results_warn_with_the_reason(rows, options, reason):
    with pytest.warns(InconclusiveWarning, match=reason):
        result = mk.find_change_points(rows, rng=0, **options)
    assert result.inconclusive
    assert not result
    assert "inconclusive" in result.verdict


@pytest.mark.parametrize("kernel", ["gaussian", "linear", "energy"])
def test_constant_segments_have_no_changes_within_them(kernel):
    with np.errstate(all="raise"):
        assert find_indices(np.full(200, 0.1), kernel=kernel) == []
        assert find_indices(np.repeat([0.1, 0.7, 0.1], 300), kernel=kernel) == [300, 600]


@pytest.mark.parametrize("kernel", ["laplacian", "energy", "linear", lambda a, b: a @ b.T])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_other_kernels(kernel, dtype):
    rows = generate_series(400, [250], 4, column_count=3).astype(dtype)
    assert find_indices(rows, kernel=kernel) == [250]


def test_frames_with_mixed_units_categories_timestamps_and_missing_values():
    rng, indices = np.random.default_rng(1), np.arange(900)
    frame = pd.DataFrame(
        {
            "date": pd.date_range("2024-01-01", periods=900),
            "income": rng.normal(5e4, 1e4, 900),
            "rate": rng.normal(0, 1e-3, 900) + 8e-3 * (indices >= 300),
            "plan": np.where(indices < 600, "free", "pro"),
        }
    )
    frame.loc[100:149, "income"] = np.nan
    original = frame.copy()
    with pytest.raises(MissingValueError, match="nan_policy"):
        mk.find_change_points(frame)
    result = mk.find_change_points(frame, nan_policy="omit", rng=0)
    assert result.indices.tolist() == [300, 600]
    assert (result.size, result.dropped, result.scaled) == (850, 50, True)
    assert "'date'" in result.notes[0]
    pd.testing.assert_frame_equal(frame, original)


def test_a_row_number_is_ignored_without_modifying_the_input():
    rows = np.column_stack([np.arange(300.0), generate_series(300, [100], 8)])
    assert find_indices(rows, scale=False) == [100]
    assert rows[-1, 0] == 299


def test_statistics_are_the_biased_mmd2_of_adjacent_segments():
    rows = generate_series(600, [200, 450], 3)
    result = mk.find_change_points(rows, rng=0)
    a, b, c = np.split(rows, result.indices)
    expected = [
        mk.mmd2(*pair, kernel=result.kernel, estimator="biased") for pair in ((a, b), (b, c))
    ]
    assert result.statistics == pytest.approx(expected, rel=1e-4)


def test_the_seed_reproduces_the_result_on_any_number_of_threads():
    rows = generate_series(5000, [2000], 0.06, column_count=20)
    result = mk.find_change_points(rows, n_threads=1)
    repeated = mk.find_change_points(rows, rng=result.seed, n_threads=2)
    assert repeated.to_dict() == result.to_dict()


def test_result_conversions():
    result = mk.find_change_points(generate_series(300, [100, 200], 8), rng=0)
    document = json.loads(json.dumps(result.to_dict()))
    assert document["indices"] == result.to_frame().index.tolist() == [100, 200]
    assert document["pvalues"] == result.to_frame()["pvalue"].tolist()
    assert 0 < min(result.pvalues) <= max(result.pvalues) < 1e-6
    assert repr(result).startswith("Change points: 2 in 300 rows")
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)

    curve, *markers = result.plot(Figure().add_subplot()).lines
    assert [marker.get_xdata()[0] for marker in markers] == [100, 200]
    assert curve.get_ydata()[100:200].mean() > 0 > curve.get_ydata()[:100].mean()


def test_an_empty_result_converts():
    result = mk.find_change_points(np.ones(50), rng=0)
    assert result.to_frame().shape == (0, 2)
    assert "none found" in repr(result)
    assert len(result.plot(Figure().add_subplot()).lines) == 1


@pytest.mark.parametrize(
    "options",
    [{"alpha": 1}, {"min_size": 1}, {"min_size": 51}, {"block_size": 26}, {"n_resamples": 0}],
)
def test_invalid_options(options):
    with pytest.raises(OptionError) as caught:
        mk.find_change_points(generate_series(100, [], 0), **options)
    assert caught.value.option in options


def test_invalid_data():
    with pytest.raises(SampleSizeError, match="at least 4"):
        mk.find_change_points([1, 2, 3])
    with pytest.raises(SampleSizeError, match="limit is 16,777,216"):
        mk.find_change_points(np.zeros(2**24 + 1, dtype=np.int8))
    with pytest.raises(KernelError, match="positive definite"):
        mk.find_change_points(generate_series(100, [], 0), kernel=lambda a, b: -a @ b.T)


def test_memory_is_linear():
    rows = generate_series(100_000, [60_001], 8)
    tracemalloc.start()
    try:
        assert find_indices(rows) == [60_001]
        assert tracemalloc.get_traced_memory()[1] < 500 * len(rows)
    finally:
        tracemalloc.stop()
