"""KID and CMMD: their values, their conventions and their standard errors."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from torchmetrics.image.kid import KernelInceptionDistance

import mmdkit as mk
import reference
from mmdkit._generative import estimators
from mmdkit.exceptions import (
    ColumnMismatchError,
    DataError,
    InfiniteValueError,
    NumericRangeError,
    OptionError,
    SampleSizeError,
)
from support import TOLERANCE

X, Y = [0, 1, 3, 7], [2, 4, 5, 11]


def generate_embeddings(rng, row_count, shift=0.0, column_count=16):
    """Return skewed, non-negative rows, like pooled activations."""
    return np.maximum(rng.normal(0.2 + shift, 0.5, size=(row_count, column_count)), 0)


def normalize_rows(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def test_known_values_of_other_implementations():
    assert mk.kid(X, Y).estimate == pytest.approx(-24383.83333, abs=1e-5)
    assert mk.kid(X, Y, subsets=3).subset_estimates == pytest.approx([-24383.83333] * 3, abs=1e-5)
    assert mk.cmmd(X, Y, estimator="biased").estimate == pytest.approx(54.716817, abs=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sizes", [(4, 4), (5, 70), (260, 130)])
def test_scores_match_the_reference(sizes, dtype):
    rng = np.random.default_rng(0)
    real, fake = (
        normalize_rows(generate_embeddings(rng, size, 1 / size, 64)).astype(dtype) for size in sizes
    )
    for score, kernel, factor, estimator in [
        (mk.kid(real, fake), mk.Polynomial(), 1, "unbiased"),
        (mk.kid(real, fake, kernel=mk.Polynomial(2, gamma=1)), None, 1, "unbiased"),
        (mk.cmmd(real, fake), mk.Gaussian(10), 1000, "unbiased"),
        (mk.cmmd(real, fake, estimator="biased"), mk.Gaussian(10), 1000, "biased"),
    ]:
        kernel = kernel or mk.Polynomial(2, gamma=1)
        matrix = reference.compute_pooled_gram(kernel, real, fake)
        expected = reference.compute_mmd2_from_gram(matrix, len(real), estimator)
        tolerance = TOLERANCE[dtype] * reference.get_kernel_scale(kernel, matrix)
        assert score.estimate / factor == pytest.approx(expected, abs=tolerance)
        error = reference.compute_mmd2_variance(matrix, len(real)) ** 0.5
        assert score.standard_error / factor == pytest.approx(error, rel=1e-3)
        assert (score.kernel, score.sizes, score.note) == (kernel, sizes, None)


@pytest.mark.filterwarnings("ignore:.*will save all extracted features")
def test_kid_matches_torchmetrics_on_the_full_sample():
    rng = np.random.default_rng(1)
    real, fake = generate_embeddings(rng, 80), generate_embeddings(rng, 80, 0.1)
    features = torch.nn.Identity()
    metric = KernelInceptionDistance(features, subsets=2, subset_size=80)
    metric.update(torch.from_numpy(real), real=True)
    metric.update(torch.from_numpy(fake), real=False)
    expected = metric.compute()[0].item()
    assert mk.kid(real, fake).estimate == pytest.approx(expected, abs=1e-12)
    assert mk.kid(real, fake, subset_size=80).estimate == pytest.approx(expected, abs=1e-12)


def test_subsets_are_sampled_uniformly_without_replacement():
    rng = np.random.default_rng(2)
    real, fake = generate_embeddings(rng, 5), generate_embeddings(rng, 5, 0.3)
    possible_estimates = [
        reference.compute_mmd2(np.delete(real, i, 0), np.delete(fake, j, 0), mk.Polynomial())
        for i, j in np.ndindex(5, 5)
    ]
    subset_estimates = mk.kid(real, fake, subsets=2500, subset_size=4, rng=0).subset_estimates
    counts = np.isclose(subset_estimates[:, None], possible_estimates, rtol=0, atol=1e-12).sum(
        axis=0
    )
    assert counts.sum() == 2500 and counts.min() > 60 and counts.max() < 140


def test_seed_reproduces_the_subsets(monkeypatch):
    real, fake = generate_embeddings(np.random.default_rng(3), 600).reshape(2, 300, 16)
    first = mk.kid(real, fake, subset_size=200, n_threads=1)
    repeated = mk.kid(real, fake, subset_size=200, rng=first.seed, n_threads=3)
    assert len(first.subset_estimates) == 100 and first.estimate == first.subset_estimates.mean()
    assert first.to_dict() == repeated.to_dict()
    monkeypatch.setattr(estimators, "MAX_BATCH_ROWS", 3000)
    batched = mk.kid(real, fake, subset_size=200, rng=first.seed)
    assert batched.subset_estimates == pytest.approx(first.subset_estimates, abs=1e-13)


@pytest.mark.parametrize("shift", [0.0, 0.25])
@pytest.mark.parametrize(
    ("sizes", "compute_score"),
    [
        ((12, 20), lambda real, fake, rng: mk.kid(real, fake)),
        ((250, 60), lambda real, fake, rng: mk.kid(real, fake)),
        ((250, 60), lambda real, fake, rng: mk.kid(real, fake, subsets=4, subset_size=30, rng=rng)),
        ((60, 250), lambda real, fake, rng: mk.cmmd(real, fake, normalize=True)),
    ],
    ids=["small", "unequal", "subsets", "cmmd"],
)
def test_standard_error_matches_the_simulated_standard_deviation(sizes, compute_score, shift):
    rng = np.random.default_rng(4)
    scores = [
        compute_score(
            generate_embeddings(rng, sizes[0]), generate_embeddings(rng, sizes[1], shift), rng
        )
        for _ in range(500)
    ]
    # A false detection of correlated rows raises the error on purpose, and must be rare.
    errors = [score.standard_error for score in scores if "correlated" not in (score.note or "")]
    assert len(errors) >= 0.93 * len(scores)
    rms_error = np.mean(np.square(errors)) ** 0.5
    # For equal distributions, clipping the first-order variance at 0 biases the error upward.
    max_ratio = 1.12 if shift else 1.35
    assert 0.88 < rms_error / np.std([result.estimate for result in scores]) < max_ratio


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int32])
def test_normalize(dtype):
    real, fake = (
        (300 * generate_embeddings(np.random.default_rng(5), 100)).astype(dtype).reshape(2, 50, 16)
    )
    original, expected = (
        real.copy(),
        mk.cmmd(normalize_rows(real.astype(float)), normalize_rows(fake.astype(float))),
    )
    actual = mk.cmmd(real, fake, normalize=True)
    assert actual.estimate == pytest.approx(expected.estimate, abs=1e-3 * expected.standard_error)
    assert np.array_equal(real, original)
    assert "unit length" in repr(mk.cmmd(real, fake)) and "unit length" not in repr(actual)


def test_constant_samples():
    score = mk.kid(np.ones((9, 3)), np.zeros((7, 3)))
    assert (score.estimate, score.standard_error) == pytest.approx((7, 0), abs=1e-7)


def test_repr_and_to_dict():
    score = mk.kid([*X, np.nan], Y, subsets=2, rng=7, nan_policy="omit")
    text = repr(score)
    assert text.startswith("KID = -2.438e+04, standard error ")
    assert all(
        phrase in text for phrase in ("2 subsets, seed 7", "1 and 0 rows", "can be negative")
    )
    assert json.loads(json.dumps(score.to_dict()))["sizes"] == [4, 4]


@pytest.mark.parametrize(
    ("call", "error_class", "expected_fields"),
    [
        (lambda: mk.kid(X, Y[:1]), SampleSizeError, {"argument": "fake"}),
        (lambda: mk.kid([np.ones((4, 2, 1, 1))] * 3, Y), DataError, {"argument": "real"}),
        (lambda: mk.cmmd(X, [np.ones((4, 1))] * 3), DataError, {"argument": "fake"}),
        (lambda: mk.kid([pd.DataFrame({"a": X})] * 2, Y), DataError, {"argument": "real"}),
        (lambda: mk.kid([np.eye(2), np.eye(3)], Y), ColumnMismatchError, {"argument": "real"}),
        (lambda: mk.kid(X, np.ones((4, 2))), ColumnMismatchError, {}),
        (lambda: mk.cmmd([*X, np.inf], Y), InfiniteValueError, {"argument": "real", "row": 4}),
        (lambda: mk.kid(X, Y, subset_size=1000), OptionError, {"option": "subset_size"}),
        (lambda: mk.kid(X, Y, subsets=0), OptionError, {"option": "subsets"}),
        (lambda: mk.kid(X, Y, subsets=10**9), OptionError, {"option": "subsets"}),
        (lambda: mk.kid(X, Y, rng=0), OptionError, {"option": "rng", "value": 0}),
        (lambda: mk.kid(np.multiply(X, 1e40), Y), NumericRangeError, {}),
        (lambda: mk.cmmd(X, Y, normalize=True), DataError, {"argument": "real", "row": 0}),
        (lambda: mk.cmmd(X, Y, estimator="linear"), OptionError, {"option": "estimator"}),
    ],
)
def test_invalid_input_raises(call, error_class, expected_fields):
    with pytest.raises(error_class) as exception_info:
        call()
    assert expected_fields.items() <= vars(exception_info.value).items()


@pytest.mark.parametrize("compute_score", [mk.kid, mk.cmmd])
@pytest.mark.parametrize(
    "split",
    [
        lambda rows: np.split(rows, 8),
        lambda rows: np.array_split(rows, 7),
        lambda rows: torch.from_numpy(rows).split(10),
        lambda rows: np.array_split(rows[:, :, None, None], 7),
        lambda rows: rows.reshape(8, 8, -1).tolist(),
        list,
    ],
    ids=["equal", "unequal", "tensors", "pooled maps", "nested lists", "rows"],
)
def test_batches_are_joined(split, compute_score):
    real, fake = generate_embeddings(np.random.default_rng(6), 128).reshape(2, 64, 16)
    assert compute_score(split(real), split(fake)).to_dict() == compute_score(real, fake).to_dict()


@pytest.mark.parametrize("compute_score", [mk.kid, mk.cmmd])
def test_shared_rows_get_a_note(compute_score):
    rows = normalize_rows(generate_embeddings(np.random.default_rng(7), 200))
    assert "200 of the 200" in compute_score(rows, rows).note
    assert "10 of the 100" in compute_score(rows[:110], rows[100:]).note
    assert "share" not in compute_score(np.repeat(rows[:100], 2, axis=0), rows[100:]).note


def test_ties_in_discrete_data_get_no_note():
    assert mk.kid(*np.random.default_rng(8).poisson(3, size=(2, 200, 3))).note is None


@pytest.mark.parametrize("sizes", [(2, 2), (3, 2), (3, 50), (50, 3)])
def test_two_or_three_rows_give_no_standard_error(sizes):
    rng = np.random.default_rng(9)
    real, fake = (generate_embeddings(rng, size) for size in sizes)
    for score, expected in [
        (mk.kid(real, fake), reference.compute_mmd2(real, fake, mk.Polynomial())),
        (mk.cmmd(real, fake), 1000 * reference.compute_mmd2(real, fake, mk.Gaussian(10))),
    ]:
        assert score.estimate == pytest.approx(expected, abs=1e-9)
        assert score.to_dict()["standard_error"] is None and "no standard error" in repr(score)
    assert mk.kid(real, fake, subsets=3, rng=0).standard_error is None


def test_kid_standardizes_frames_only_for_an_unset_bandwidth():
    real, fake = map(pd.DataFrame, np.random.default_rng(10).normal(size=(2, 50, 2)))
    expected = mk.kid(real, fake, kernel="gaussian")
    actual = mk.kid(real * [1, 1e4], fake * [1, 1e4], kernel="gaussian")
    assert actual.scaled and actual.estimate == pytest.approx(expected.estimate)
    assert not mk.kid(real, fake, kernel="gaussian", scale=False).scaled
    assert not mk.kid(real, fake).scaled and mk.kid(real, fake, scale=True).scaled
