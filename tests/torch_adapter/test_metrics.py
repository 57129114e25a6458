"""KID and CMMD as torchmetrics metrics."""

import pytest
import torch
import torchmetrics

import mmdkit as mk
import mmdkit.torch as mkt
from mmdkit.exceptions import ColumnMismatchError, DataError, OptionError, SampleSizeError
from tensors import generate_tensor

REAL, FAKE = generate_tensor(90, 2, 3), generate_tensor(70, 6, seed=1, shift=0.5)


def fill_metric(metric, real=REAL, fake=FAKE):
    for features, is_real in ((real, True), (fake, False)):
        for batch in features.split(32):
            metric.update(batch, real=is_real)
    return metric


@pytest.mark.parametrize(
    ("metric_class", "function", "options"),
    [
        (mkt.KID, mk.kid, {}),
        (mkt.KID, mk.kid, {"subsets": 3, "subset_size": 20, "rng": 0}),
        (mkt.CMMD, mk.cmmd, {"estimator": "biased", "normalize": True}),
    ],
)
def test_batches_give_the_score_of_all_rows(metric_class, function, options):
    metric, expected = fill_metric(metric_class(**options)), function(REAL, FAKE, **options)
    assert metric.compute().item() == expected.estimate and not metric.compute().requires_grad
    assert metric.compute_score().to_dict() == expected.to_dict()


def test_update_copies_the_batch_and_invalidates_the_result():
    metric, buffer = mkt.KID(), FAKE.detach().clone()
    first_value = fill_metric(metric, fake=buffer).compute()
    buffer += 1
    metric(buffer, real=False)
    assert first_value != metric.compute() == mk.kid(REAL, torch.cat([FAKE, buffer])).estimate


@pytest.mark.parametrize("reset_real_features", [False, True])
def test_reset(reset_real_features):
    metric = fill_metric(mkt.CMMD(reset_real_features=reset_real_features))
    metric.reset()
    metric.update(2 * FAKE, real=False)
    if reset_real_features:
        with pytest.raises(SampleSizeError, match="real has 0"):
            metric.compute()
    else:
        assert metric.compute() == mk.cmmd(REAL, 2 * FAKE).estimate


def test_metric_collection():
    collection = fill_metric(torchmetrics.MetricCollection([mkt.KID(), mkt.CMMD()]))
    expected = {"KID": mk.kid(REAL, FAKE).estimate, "CMMD": mk.cmmd(REAL, FAKE).estimate}
    assert collection.compute() == expected
    collection.reset()
    assert fill_metric(collection).compute() == expected


def test_distributed_states_are_gathered():
    metric = mkt.KID(
        dist_sync_fn=lambda rows, group: [rows, rows + 1], distributed_available_fn=lambda: True
    )
    expected = mk.kid(torch.cat([REAL, REAL + 1]), torch.cat([FAKE, FAKE + 1])).estimate
    assert fill_metric(metric).compute() == metric.compute_score().estimate == expected


@pytest.mark.parametrize(
    ("features", "real", "error_class"),
    [
        (FAKE[0], True, DataError),
        (FAKE[:, :5], False, ColumnMismatchError),
        (FAKE, "no", OptionError),
    ],
)
def test_invalid_batch_raises_and_is_not_stored(features, real, error_class):
    metric = fill_metric(mkt.KID())
    with pytest.raises(error_class):
        metric.update(features, real=real)
    assert metric.compute() == mk.kid(REAL, FAKE).estimate


def test_collection_keeps_each_metrics_reset_option():
    collection = torchmetrics.MetricCollection([mkt.KID(), mkt.CMMD(reset_real_features=False)])
    fill_metric(collection).compute()
    collection.reset()
    assert fill_metric(collection, real=2 * REAL).compute() == {
        "KID": mk.kid(2 * REAL, FAKE).estimate,
        "CMMD": mk.cmmd(torch.cat([REAL, 2 * REAL]), FAKE).estimate,
    }


def test_both_results_use_the_same_subsets():
    metric = fill_metric(mkt.KID(subsets=2, subset_size=10))
    assert metric.compute() == metric.compute_score().estimate
