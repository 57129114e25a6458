"""`run_mmd_tests` agrees with `mmd_test`, and finds discoveries below its p-value floor."""

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
from backends.dense_backend import DenseBackend
from mmdkit._backends import dispatch
from mmdkit._multiple.stages import generate_seeds
from mmdkit._resampling.options import TestOptions
from mmdkit.exceptions import (
    DataError,
    InconclusiveWarning,
    MissingValueError,
    NumericRangeError,
    OptionError,
)
from simulation.generators import generate_autoregressive
from support import assert_level, list_kernels


def generate_pairs(count, shifts=(), shape=(40, 2), seed=0):
    """The first pairs differ by `shifts`."""
    x, y = np.random.default_rng(seed).normal(size=(2, count, *shape))
    y[: len(shifts)] += np.reshape(shifts, (-1,) + (1,) * len(shape))
    return list(zip(x, y, strict=True))


def assert_matches_single_tests(pairs, **options):
    """At alpha = 0.5 there is one stage, whose draws are those of `mmd_test` with its seeds."""
    result = mk.run_mmd_tests(pairs, correction=None, alpha=0.5, rng=0, **options)
    seeds = generate_seeds(TestOptions(999, 0.5, 0), 999, len(pairs)).tolist()
    for index, (pair, seed) in enumerate(zip(pairs, seeds, strict=True)):
        expected = mk.mmd_test(*pair, alpha=0.5, rng=seed, **options)
        assert result.statistic[index] == pytest.approx(expected.statistic, rel=1e-12, abs=1e-12)
        assert result.pvalue[index] == pytest.approx(expected.pvalue, abs=1e-12)
        assert result.dropped[index] == sum(expected.dropped)


@pytest.mark.parametrize("kernel", list_kernels(None), ids=repr)
def test_each_kernel_matches_the_single_test(kernel):
    x, y = np.random.default_rng(0).normal(size=(2, 70, 3))
    pairs = [(x, y + 0.2), (x[:17], y[:48]), (x.round(), y[:33].round())]
    assert_matches_single_tests(pairs, kernel=kernel, block_size=1)


def test_awkward_sizes_and_types_match_the_single_test():
    rng = np.random.default_rng(1)
    sizes = [(2, 3, 1), (2, 62, 2), (16, 16, 9), (47, 2, 1), (65, 64, 30), (96, 97, 4), (9, 300, 2)]
    pairs = [(rng.normal(size=(m, d)), rng.normal(size=(n, d))) for m, n, d in sizes]
    x, y = pairs[4]
    pairs += [(x > 1.5, y > 1.5), (x[:, ::-3] + 1e6, y[:, :10] + 1e6), (np.ones(9), np.ones(30))]
    pairs += [(rng.normal(size=(510, 2)), rng.normal(size=(510, 2)))]
    assert_matches_single_tests(pairs, block_size=1)
    assert_matches_single_tests(pairs[:5], block_size=1, kernel=mk.Gaussian(30.0))


def test_frames_mixed_units_and_rounded_constants_match_the_single_test():
    ((x, y),) = generate_pairs(1, [0.3], (60, 3))
    frames = [
        pd.DataFrame(
            {"a": np.where(v[:, 0] > 2, np.nan, v[:, 0]), "b": v[:, 1] * 1e4, "c": v[:, 2] > 0}
        )
        for v in (x, y)
    ]
    pairs = [frames, (x * [1, 1, 1e5], y * [1, 1, 1e5]), (np.full(30, 0.3), np.full(30, 0.1 + 0.2))]
    assert_matches_single_tests(pairs, nan_policy="omit", block_size=1)
    assert_matches_single_tests([(x, y)], scale=True, block_size=1)
    assert_matches_single_tests([(x, y)], block_size=5)


def test_float32_rows_meet_the_accuracy_contract():
    pairs = [(x.astype("f"), y.astype("f")) for x, y in generate_pairs(2, [0.5], (80, 20))]
    expected = [mk.mmd2(x.astype(float), y.astype(float)) for x, y in pairs]
    np.testing.assert_allclose(mk.run_mmd_tests(pairs, rng=0).statistic, expected, atol=1e-6)


def test_backend_without_batches_runs_each_test_by_itself(monkeypatch):
    pairs = generate_pairs(3, [2.0], (15, 2))
    expected = mk.run_mmd_tests(pairs, rng=0)
    monkeypatch.setattr(dispatch, "CpuBackend", DenseBackend)
    result = mk.run_mmd_tests(pairs, rng=0)
    np.testing.assert_allclose(result.statistic, expected.statistic, atol=1e-12)
    assert result.rejected_names == expected.rejected_names == (0,)


def test_level_on_null_pairs():
    pvalues = mk.run_mmd_tests(generate_pairs(4000, shape=(15,)), rng=0).pvalue
    for alpha in (0.3, 0.05, 0.01):
        assert_level(np.sum(pvalues <= alpha), len(pvalues), alpha)


@pytest.mark.parametrize("correction", ["fdr", "fwer"])
def test_discovery_below_the_floor_of_a_single_test(correction):
    result = mk.run_mmd_tests(generate_pairs(400, [1.5]), correction=correction, rng=0)
    assert result.rejected_names == (0,)
    assert result.pvalue[0] < 0.05 / 400


def test_same_bits_on_any_number_of_threads():
    pairs = generate_pairs(200, [1.5, 1.0, 0.6])
    first, second = (mk.run_mmd_tests(pairs, rng=3, n_threads=count) for count in (1, 3))
    assert first.to_dict() == second.to_dict()
    assert mk.run_mmd_tests(pairs, rng=4).pvalue.tolist() != first.pvalue.tolist()


@pytest.mark.parametrize(
    ("generate", "note"),
    [
        (lambda rng: generate_autoregressive(rng, 200, 2, 0.8), "Consecutive rows"),
        (lambda rng: rng.permutation(rng.random((40, 2)).repeat(4, axis=0)), "repeat an earlier"),
    ],
)
def test_dependent_rows_give_no_false_discoveries(generate, note):
    rng = np.random.default_rng(0)
    pairs = [(generate(rng), generate(rng)) for _ in range(30)]
    assert mk.run_mmd_tests(pairs, block_size=1, rng=0).reject.sum() >= 10
    result = mk.run_mmd_tests(pairs, rng=0)
    assert not result.reject.any()
    assert sum(note in notes[0] for notes in result.notes.values()) >= 10


def test_pairs_too_small_for_the_corrected_threshold_are_inconclusive():
    pairs = [*generate_pairs(1, [9.0], (5,)), *generate_pairs(19)]
    assert mk.run_mmd_tests(pairs, correction=None, rng=0).pvalue[0] == 2 / 252
    with pytest.warns(InconclusiveWarning, match=r"needs p <= 0.0025.*less than 0.00794"):
        result = mk.run_mmd_tests(pairs, rng=0)
    assert np.flatnonzero(result.inconclusive).tolist() == [0]
    assert "1 inconclusive" in result.verdict


def test_errors_name_the_pair():
    (x, y), invalid = generate_pairs(1)[0], np.full((40, 2), np.nan)
    with pytest.raises(MissingValueError, match="nan_policy") as error:
        mk.run_mmd_tests({"a": (x, y), "b": (x, invalid)})
    assert error.value.argument == "pairs['b'][1]"
    with pytest.raises(NumericRangeError):
        mk.run_mmd_tests([(x * 1e200, y * 1e200)])
    for pairs in ([], 3, (x, y), [(x, y, y)], pd.DataFrame(x)):
        with pytest.raises(DataError, match="sequence or a mapping"):
            mk.run_mmd_tests(pairs)


@pytest.mark.parametrize(
    "options", [{"correction": "bh"}, {"n_resamples": 9}, {"alpha": 1}, {"nan_policy": "drop"}]
)
def test_invalid_options(options):
    with pytest.raises(OptionError) as error:
        mk.run_mmd_tests(generate_pairs(1), **options)
    assert [error.value.option] == list(options)
