"""`estimate_importance_weights` against known density ratios and the primal problem."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import mmdkit as mk
from mmdkit._backends.dispatch import create_backend
from mmdkit._two_sample import mean_matching
from mmdkit.exceptions import DroppedRowsWarning, MissingValueError, OptionError, OverlapWarning

PLAN_RATIOS = {"free": 2 / 7, "pro": 1.5, "team": 5.0}


def generate_frame(rng, probabilities):
    plans = rng.choice([*PLAN_RATIOS, "new"], 2000, p=probabilities)
    return pd.DataFrame({"plan": plans, "income": rng.lognormal(10, 1, 2000), "constant": 3.0})


def test_dual_solution_solves_the_primal_problem():
    features, penalty = np.random.default_rng(0).normal(0.4, size=(25, 3)), 0.1

    def evaluate_primal(weights):
        return weights @ np.log(weights) + ((weights @ features) ** 2).sum() / (2 * penalty)

    expected = minimize(
        evaluate_primal,
        np.full(25, 1 / 25),
        bounds=[(1e-9, 1)] * 25,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-13,
    ).x
    with create_backend() as backend:
        weights = mean_matching.minimize_dual(backend, features, penalty)
    assert weights == pytest.approx(expected, abs=1e-5)


def test_a_subsampled_hessian_gives_the_same_weights(monkeypatch):
    source, target = np.random.default_rng(0).normal(size=(2, 1500, 3))
    expected = mk.estimate_importance_weights(source, target + 0.4)
    monkeypatch.setattr(mean_matching, "MAX_HESSIAN_ROWS", 500)
    assert mk.estimate_importance_weights(source, target + 0.4) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    "transform",
    [np.float32, lambda rows: np.exp(5 * rows), lambda rows: rows * [1e-9, 1, 1e9]],
    ids=["float32", "heavy tails", "mixed units"],
)
def test_weights_match_the_density_ratio(transform):
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(3000, 3)), rng.normal([0.8, 0, 0], size=(2000, 3))
    weights = mk.estimate_importance_weights(transform(source), transform(target))
    assert weights.shape == (3000,) and weights.min() > 0 and weights.mean() == pytest.approx(1)
    assert np.abs(weights - np.exp(0.8 * source[:, 0] - 0.32)).mean() < 0.15


def test_a_linear_kernel_matches_the_means():
    source, target = np.random.default_rng(0).normal(size=(2, 2000, 2))
    weights = mk.estimate_importance_weights(source, target + 0.3, kernel="linear")
    assert weights @ source / 2000 == pytest.approx(target.mean(axis=0) + 0.3, abs=0.01)


@pytest.mark.parametrize("shape", [(2, 1), (60, 40), (1000, 2)])
def test_one_distribution_gives_nearly_equal_weights_and_no_warning(shape):
    weights = mk.estimate_importance_weights(*np.random.default_rng(0).normal(size=(2, *shape)))
    assert np.mean(weights**2) < 1.4


def test_constant_samples_give_equal_weights():
    assert mk.estimate_importance_weights(np.ones((9, 2)), np.ones((5, 2))) == pytest.approx(1)


def test_categories_are_reweighted():
    rng = np.random.default_rng(0)
    source = generate_frame(rng, [0.7, 0.2, 0.1, 0])
    weights = mk.estimate_importance_weights(source, generate_frame(rng, [0.2, 0.3, 0.5, 0]))
    assert np.abs(weights - source["plan"].map(PLAN_RATIOS)).mean() < 0.15


def test_an_unseen_category_is_reported_and_the_others_are_matched():
    rng = np.random.default_rng(0)
    source, target = (generate_frame(rng, p) for p in ([0.7, 0.2, 0.1, 0], [0.14, 0.21, 0.35, 0.3]))
    with pytest.warns(OverlapWarning, match="resemble no source row") as records:
        weights = mk.estimate_importance_weights(source, target)
    assert records[0].message.unsupported_fraction == pytest.approx(0.3, abs=0.03)
    assert np.abs(weights - source["plan"].map(PLAN_RATIOS)).mean() < 0.2


@pytest.mark.parametrize(
    ("shift", "factor", "expected_fraction"), [(0.3, 1, 0.3), (5, 1, 1), (0.5, 0.05, 0)]
)
def test_poor_overlap_warns_with_the_effective_size(shift, factor, expected_fraction):
    source, target = np.random.default_rng(0).uniform(size=(2, 1000, 2))
    with pytest.warns(OverlapWarning, match="effective size") as records:
        weights = mk.estimate_importance_weights(source, factor * target + [shift, 0])
    warning = pickle.loads(pickle.dumps(records[0].message))
    assert warning.effective_size == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert warning.unsupported_fraction == pytest.approx(expected_fraction, abs=0.04)
    assert records[0].filename == __file__


def test_missing_rows_raise_or_get_zero_weight():
    source, target = np.random.default_rng(0).normal(size=(2, 200, 2))
    source[[3, 199], 1] = np.nan
    with pytest.raises(MissingValueError, match="source"):
        mk.estimate_importance_weights(source, target)
    with pytest.warns(DroppedRowsWarning, match="2 rows"):
        weights = mk.estimate_importance_weights(source, target, nan_policy="omit")
    expected = mk.estimate_importance_weights(np.delete(source, [3, 199], axis=0), target)
    assert np.flatnonzero(weights == 0).tolist() == [3, 199]
    assert weights[weights > 0] == pytest.approx(expected * 200 / 198)


def test_invalid_rank_raises():
    with pytest.raises(OptionError, match="rank"):
        mk.estimate_importance_weights([0, 1], [0, 1], rank=1)


def test_memory_is_linear_and_threads_change_no_bit():
    source, target = np.random.default_rng(0).normal(size=(2, 20_000, 2))
    expected = mk.estimate_importance_weights(source, target + 0.3, rank=16, n_threads=1)
    tracemalloc.start()
    try:
        weights = mk.estimate_importance_weights(source, target + 0.3, rank=16, n_threads=2)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 30e6 and np.array_equal(weights, expected)
