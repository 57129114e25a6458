"""The level and the power under each design, and the default checks of the rows.

The quick form runs the cells of bench/simulation/designs.py on enough runs to detect a gross
failure. The slow form runs every cell on 2,000 runs.
"""

import numpy as np
import pytest
from scipy.stats import binom

import mmdkit as mk
from mmdkit._resampling import matched_sets
from simulation import designs
from simulation.trials import RUN_COUNT
from support import FALSE_FAILURE_RATE, assert_valid_pvalues, simulate_pvalues

MAX_LEVEL, MIN_POWER = 0.065, 0.4
# Weights with an infinite third moment leave the multiplier null liberal at this size.
MAX_LEVEL_BY_DATA = {"heavy importance weights, 120 rows": 0.07}
QUICK_RUN_COUNT = 60
QUICK_DATA = [
    "30 and 50 groups, shift",
    "40 groups in both samples",
    "60 pairs",
    "30 paired groups",
    "8 contexts, opposite shifts",
    "importance weights, 80 rows",
    "100 pairs with AR(1) differences",
    "8 contexts, AR(1) rows",
]


def assert_rates(cell, run_count):
    rates = designs.simulate_rates(cell._replace(workaround=None), run_count)
    max_level = MAX_LEVEL_BY_DATA.get(cell.data, MAX_LEVEL)
    assert rates.level <= binom.isf(FALSE_FAILURE_RATE, run_count, max_level) / run_count
    power_run_count = run_count // designs.RUNS_PER_POWER_RUN
    assert rates.power > binom.ppf(FALSE_FAILURE_RATE, power_run_count, MIN_POWER) / power_run_count


@pytest.mark.parametrize("data", QUICK_DATA)
def test_rates(data):
    assert_rates(designs.CELLS[f"design, {data}: auto"], QUICK_RUN_COUNT)


@pytest.mark.slow
@pytest.mark.parametrize("name", designs.CELLS)
def test_rates_on_all_runs(name):
    assert_rates(designs.CELLS[name], RUN_COUNT)


@pytest.mark.parametrize(
    "generate", [designs.generate_groups, designs.generate_shared_groups, designs.generate_contexts]
)
def test_bins_keep_the_level_of_sorted_rows(monkeypatch, generate):
    monkeypatch.setattr(matched_sets, "MAX_BIN_COUNT", 50)

    def run_trial(rng):
        x, y, design = generate(rng, 0)
        orders = np.argsort(x[:, 0]), np.argsort(y[:, 0])
        design = {key: (a[orders[0]], b[orders[1]]) for key, (a, b) in design.items()}
        result = mk.mmd_test(
            x[orders[0]], y[orders[1]], rng=rng, n_resamples=99, block_size=1, **design
        )
        assert result.method == "binned"
        return result

    assert_valid_pvalues(simulate_pvalues(run_trial, 100), 99)


def list_structured_studies():
    """Return studies whose row order follows the design, with independent units."""
    rng = np.random.default_rng(0)
    yield designs.generate_groups(rng, 1)
    yield designs.generate_pairs(rng, 0.5, 200, persistence=(0.95, 0))
    x, y, design = designs.generate_pairs(rng, 0.5, 200)
    order = np.argsort(x[:, 0])
    yield x[order], y[order], design
    x, y, design = designs.generate_contexts(rng, 1.5, row_count=200, pattern=(1, -1))
    x_order, y_order = (np.argsort(codes, kind="stable") for codes in design["given"])
    yield x[x_order], y[y_order], {"given": tuple(map(np.sort, design["given"]))}


@pytest.mark.parametrize(("x", "y", "design"), list(list_structured_studies()))
def test_the_order_of_a_design_is_not_serial_dependence(x, y, design):
    result = mk.mmd_test(x, y, rng=0, **design)
    assert (result.reject, result.level, result.notes) == (True, "exact", ())


@pytest.mark.parametrize(
    "design",
    [
        {"paired": True},
        {"given": (np.arange(400) // 100,) * 2},
        {"groups": (np.arange(400) // 4, np.arange(400, 800) // 4)},
        {"weights": (1 + np.arange(400) % 3, None), "weight_type": "importance"},
    ],
    ids=lambda design: next(iter(design)),
)
def test_correlated_units_widen_the_null(design):
    x, y, _ = designs.generate_pairs(np.random.default_rng(0), 0, 400, persistence=(0, 0.95))
    assert mk.mmd_test(x, y, rng=0, block_size=1, **design).reject
    result = mk.mmd_test(x, y, rng=0, **design)
    assert not result.reject
    assert "appear correlated" in result.notes[0]


@pytest.mark.parametrize("generate", [designs.generate_pairs, designs.generate_contexts])
def test_copies_count_once(generate):
    x, y, design = generate(np.random.default_rng(0), 0)
    repeated = {
        key: value if key == "paired" else tuple(np.tile(codes, 3) for codes in value)
        for key, value in design.items()
    }
    result = mk.mmd_test(np.tile(x, (3, 1)), np.tile(y, (3, 1)), rng=0, **repeated)
    assert result.pvalue == mk.mmd_test(x, y, rng=0, **design).pvalue
    assert "repeat an earlier row" in result.notes[0]


def test_repeating_the_rows_of_some_groups_changes_nothing():
    x, y, design = designs.generate_groups(np.random.default_rng(0), 0.5)
    x_ids, y_ids = design["groups"]
    indices, options = np.arange(len(x)).repeat(1 + x_ids % 3), {"kernel": mk.Gaussian(2), "rng": 0}
    actual = mk.mmd_test(x[indices], y, groups=(x_ids[indices], y_ids), **options)
    assert actual.statistic == pytest.approx(mk.mmd_test(x, y, **design, **options).statistic)


@pytest.mark.parametrize(
    "generate", [designs.generate_groups, designs.generate_pairs, designs.generate_paired_groups]
)
def test_the_interval_is_centered_on_the_statistic_and_covers(generate):
    x, y, design = generate(np.random.default_rng(0), 1)
    expected = mk.mmd_test(x, y, **design).statistic
    assert mk.mmd_interval(x, y, **design).estimate == pytest.approx(expected, abs=1e-12)
    assert designs.simulate_coverage(designs.DesignCell("quick", generate, 1), 1, 60) >= 0.85


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(("persistence", "copy_count"), [(0.9, 1), (0, 4)])
def test_the_interval_covers_with_dependent_rows(paired, persistence, copy_count):
    rng, counts = np.random.default_rng(0), np.zeros(2)
    for _ in range(20):
        x, y = (
            np.tile(designs.generate_skewed(rng, 200 // copy_count, persistence), (copy_count, 1))
            for _ in range(2)
        )
        intervals = [mk.mmd_interval(x, y, paired=paired, block_size=size) for size in ("auto", 1)]
        counts += [interval.low <= 0 for interval in intervals]
    assert counts[0] >= 17 > counts[1]
    assert intervals[0].notes
    assert intervals[0].standard_error > intervals[1].standard_error


def test_the_interval_of_equal_pairs_allows_for_unseen_ones():
    x = np.random.default_rng(0).normal(size=100)
    interval = mk.mmd_interval(x, x, paired=True)
    assert interval.low == interval.estimate == 0
    assert interval.high == pytest.approx(2 * 0.03**2, rel=0.05)
