"""`mmd_test` given continuous contexts."""

import numpy as np
import pytest

import mmdkit as mk
from mmdkit.exceptions import InconclusiveWarning
from simulation.confounded import generate_series


def generate_samples(context_shift, seed=0, sizes=(400, 300), column_count=1):
    """The contexts are uniform on [0, 1], and on that range plus `context_shift`."""
    rng = np.random.default_rng(seed)
    contexts = (rng.random(sizes[0]), rng.random(sizes[1]) + context_shift)
    x, y = (2 * c[:, None] + 0.5 * rng.normal(size=(len(c), column_count)) for c in contexts)
    return x, y, contexts


@pytest.mark.parametrize("column_count", [1, 10])
def test_only_a_shift_within_contexts_is_detected(column_count):
    x, y, contexts = generate_samples(0.3, seed=1, column_count=column_count)
    assert mk.mmd_test(x, y, rng=0).reject
    result = mk.mmd_test(x, y, given=contexts, rng=0)
    assert (result.reject, result.test, result.sizes) == (False, "mmd", (400, 300))
    y[:, -1] += 0.5
    assert mk.mmd_test(x, y, given=contexts, rng=0).pvalue < 0.001


def test_level_holds_when_the_contexts_shift():
    samples = (generate_samples(0.5, seed) for seed in range(60))
    assert sum(mk.mmd_test(x, y, given=c, rng=0).reject for x, y, c in samples) <= 6


@pytest.mark.parametrize("sizes", [(2000, 2000), (4000, 400)])
@pytest.mark.parametrize("context_shift", [0.0, 0.3, 0.7])
def test_unmatched_fraction_is_the_share_outside_the_common_range(context_shift, sizes):
    x, y, contexts = generate_samples(context_shift, sizes=sizes)
    result = mk.mmd_test(x, y, given=contexts, rng=0)
    assert result.unmatched_fraction == pytest.approx(context_shift, abs=0.05)
    assert any("does not cover" in note for note in result.notes) == (context_shift > 0)


def test_disjoint_contexts_are_inconclusive():
    x, y, contexts = generate_samples(1.0)
    with pytest.warns(InconclusiveWarning, match="separate the samples"):
        result = mk.mmd_test(x, y + 5, given=contexts, rng=0)
    assert result.inconclusive and result.unmatched_fraction > 0.9


def test_autocorrelated_samples_widen_the_null():
    rng, counts = np.random.default_rng(0), {"auto": 0, 1: 0}
    for _ in range(30):
        (_, x, x_context), (_, y, y_context) = (generate_series(rng, 400, 0.9) for _ in range(2))
        for block_size in counts:
            result = mk.mmd_test(x, y, given=(x_context, y_context), block_size=block_size, rng=0)
            counts[block_size] += result.reject
    assert counts["auto"] <= 4 < 12 <= counts[1]


def test_duplicated_rows_count_once():
    x, y, (x_context, y_context) = generate_samples(0.3)
    given = (np.tile(x_context, 2), y_context)
    assert mk.mmd_test(np.vstack([x, x]), y, given=given, rng=0).sizes == (400, 300)


def test_tiny_sample_is_inconclusive():
    x, y, contexts = generate_samples(0.0, sizes=(400, 3))
    with pytest.warns(InconclusiveWarning, match="too few rows"):
        assert mk.mmd_test(x, y + 5, given=contexts, rng=0).inconclusive
