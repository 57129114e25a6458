"""The losses on the Triton backend, against the CPU core in float64."""

import functools
import math

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import mmdkit as mk
import mmdkit.torch as mkt
from gpu_support import DEVICE, requires_gpu, use_triton
from mmdkit.exceptions import ColumnMismatchError, SampleSizeError
from mmdkit.torch import _median

ROW_COUNT = 66  # enough for float32


def generate_samples(row_count=ROW_COUNT, column_count=5, dtype=torch.float32, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, row_count, column_count))
    return torch.tensor(x).to(dtype), torch.tensor(0.3 + x**2 + noise).to(dtype)


def compute_weighted_mmd2(x, y, **options):
    """The weights depend on the rows, and some are zero."""
    return mkt.mmd2(x, y, weights=(x[:, 0].relu(), y[:, 1].sigmoid()), **options)


def compute_learned_mmd2(x, y):
    module = mkt.MMDLoss(learn_bandwidth=True)
    factor = 0.5 + y.detach().new_zeros(()) + x[0, 0] / 10
    return torch.func.functional_call(module, {"log_bandwidth_factor": factor}, (x, y))


def compute_label_hsic(x, y):
    labels = 2**40 + (y[:, 0] > 1).long()
    return mkt.hsic(x, labels, kernel_y="delta", normalize=True) + 0 * y.sum()


LOSSES = {
    "median": mkt.mmd2,
    "multiples": functools.partial(mkt.mmd2, kernel="matern", median_multiples=(0.5, 2)),
    "mixed_metrics": functools.partial(
        mkt.mmd2, kernel=mk.Gaussian() + mk.Gaussian(3) * mk.Polynomial(2), estimator="biased"
    ),
    "cityblock": functools.partial(mkt.mmd2, kernel=mk.Laplacian(norm="l1")),
    "linear_kernel": lambda x, y: mkt.mmd2(x + 100, y + 100, kernel="linear"),
    "linear_estimator": functools.partial(mkt.mmd2, estimator="linear"),
    "weights": compute_weighted_mmd2,
    "learned_bandwidth": compute_learned_mmd2,
    "hsic": mkt.hsic,
    "normalized_hsic": functools.partial(
        mkt.hsic, kernel_x=mk.Polynomial(2), estimator="biased", normalize=True
    ),
    "labels": compute_label_hsic,
    "flat_kernel": functools.partial(mkt.hsic, kernel_y=mk.Gaussian(3000), normalize=True),
}
parametrize_loss = pytest.mark.parametrize("name", LOSSES)


def differentiate_loss(loss, x, y, order=1):
    """Returns the value and the gradients, or with `order` 2 those of a gradient penalty."""
    x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
    value = loss(x, y)
    if order == 2:
        gradients = torch.autograd.grad(value, (x, y), create_graph=True)
        value = gradients[0].square().sum() + gradients[1].square().sum()
    return value.detach(), *torch.autograd.grad(value, (x, y))


def assert_matches_host(loss, x, y, order=1, tolerance=2e-5):
    expected = differentiate_loss(loss, x.double(), y.double(), order)
    with use_triton(), HostReadGuard():
        actual = differentiate_loss(loss, x.to(DEVICE), y.to(DEVICE), order)
    for tensor, expected_tensor in zip(actual, expected, strict=True):
        assert (tensor.dtype, tensor.device.type) == (x.dtype, DEVICE)
        assert (
            tensor.cpu() - expected_tensor
        ).abs().max() <= tolerance * expected_tensor.abs().max()


class HostReadGuard(TorchFunctionMode):
    """Fails on the calls that would wait for a GPU, so that the interpreter detects them too."""

    NAMES = frozenset(["item", "tolist", "numpy", "nonzero", "__bool__", "__float__", "__index__"])

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        assert function.__name__ not in self.NAMES
        return function(*arguments, **(keywords or {}))


@parametrize_loss
def test_value_and_gradients(name):
    assert_matches_host(LOSSES[name], *generate_samples())


@pytest.mark.parametrize(
    "name",
    ["weights", "hsic"]
    + [
        pytest.param(name, marks=requires_gpu)  # slow in the interpreter
        for name in ("multiples", "mixed_metrics", "linear_estimator", "normalized_hsic", "labels")
    ],
)
def test_second_derivatives(name):
    assert_matches_host(LOSSES[name], *generate_samples(column_count=4), order=2, tolerance=1e-4)


def test_host_read_guard_detects_the_cpu_path():
    with pytest.raises(AssertionError), HostReadGuard():
        mkt.mmd2(*generate_samples())


@pytest.mark.parametrize("check", [torch.autograd.gradcheck, torch.autograd.gradgradcheck])
def test_numerical_derivatives(check):
    inputs = [rows.to(DEVICE).requires_grad_() for rows in generate_samples(5, 2, torch.float64)]
    with use_triton():
        assert check(mkt.MMDLoss(kernel=mk.Gaussian(2)), inputs, fast_mode=True)


def test_wide_rows_with_duplicates_and_a_distant_cluster():
    x, y = generate_samples(33, 70)
    y[:3], y[3:6], x[-20:] = x[:3], x[3:6] + 1e-3, x[-20:] + 1e3
    assert_matches_host(mkt.MMDLoss(kernel=mk.Laplacian(12), estimator="biased"), x, y)


@pytest.mark.parametrize("used_count", [7, 30])
def test_median_of_a_selection_of_the_weighted_rows(monkeypatch, used_count):
    monkeypatch.setattr(_median, "MAX_MEDIAN_ROWS", 20)
    monkeypatch.setattr("mmdkit._gram.bandwidth.MAX_MEDIAN_ROWS", 20)

    def compute_loss(x, y):
        weights = (torch.arange(len(x), device=x.device) < used_count).double()
        return mkt.mmd2(x, y, weights=(weights, weights)) + mkt.mmd2(x, y)

    assert_matches_host(compute_loss, *generate_samples(31, 2, torch.float64), tolerance=1e-12)


@pytest.mark.parametrize("minority_count", [0, 1])
def test_normalized_hsic_of_a_zero_centered_matrix(minority_count):
    x, labels = generate_samples()[0], 0.3 + (torch.arange(ROW_COUNT) < minority_count)
    with use_triton():
        results = differentiate_loss(mkt.HSICLoss(normalize=True), x.to(DEVICE), labels.to(DEVICE))
    assert not any(tensor.any() for tensor in results)


@pytest.mark.parametrize(
    ("name", "column_count", "value"),
    [("median", 5, math.inf), ("cityblock", 2, -math.inf), ("labels", 2, math.nan)],
)
def test_nonfinite_input_gives_a_nonfinite_loss_and_gradient(name, column_count, value):
    x, y = (rows.to(DEVICE) for rows in generate_samples(column_count=column_count))
    x[41, 1] = value
    with use_triton():
        loss, x_gradient, _ = differentiate_loss(LOSSES[name], x, y)
    assert not loss.isfinite() and not x_gradient.isfinite().all()


def test_invalid_shapes_raise():
    x, y = (rows.to(DEVICE) for rows in generate_samples())
    with use_triton():
        with pytest.raises(ColumnMismatchError):
            mkt.mmd2(x, y[:, :2])
        with pytest.raises(SampleSizeError):
            mkt.hsic(x[:3], y[:3])


def test_compiled_graph_calls_the_operator_that_cuda_graphs_may_capture():
    x, y = (rows.to(DEVICE) for rows in generate_samples(8, 2))
    with use_triton():
        graph = torch.fx.experimental.proxy_tensor.make_fx(lambda x, y: mkt.mmd2(x, y))(x, y)
        assert graph(2 * x, y) == mkt.mmd2(2 * x, y)
    operator = torch.ops.mmdkit.device_statistic.default
    assert operator in [node.target for node in graph.graph.nodes]
    assert torch.Tag.cudagraph_unsafe not in operator.tags


@requires_gpu
@parametrize_loss
def test_large_batch_replays_from_a_cuda_graph_without_synchronizing(name):
    x, y = (rows.cuda() for rows in generate_samples(1500))
    assert_matches_host(LOSSES[name], x.cpu(), y.cpu(), tolerance=1e-4)
    torch.cuda.set_sync_debug_mode("error")
    try:
        differentiate_loss(LOSSES[name], x, y)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = differentiate_loss(LOSSES[name], x, y)
    x.mul_(3)
    graph.replay()
    assert all(map(torch.equal, replayed, differentiate_loss(LOSSES[name], x, y), strict=True))


@requires_gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compile(mode):
    def compute_loss(x, y):
        return mkt.mmd2(x.tanh(), y) + mkt.hsic(x, y) + compute_weighted_mmd2(x, y)

    torch.compiler.reset()
    compiled = torch.compile(compute_loss, fullgraph=True, mode=mode)
    for seed in range(4):
        x, y = (rows.cuda() for rows in generate_samples(300, seed=seed))
        torch.testing.assert_close(
            differentiate_loss(compiled, x, y), differentiate_loss(compute_loss, x, y)
        )
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@requires_gpu
def test_grad_scaler_skips_a_nonfinite_batch():
    x, y = (rows.cuda() for rows in generate_samples(300))
    layer, scaler = torch.nn.Linear(5, 5).cuda(), torch.amp.GradScaler(init_scale=1024)
    optimizer, steps = torch.optim.SGD(layer.parameters(), lr=1), []
    for factor in (1, 1e6, 1):  # the second overflows float16
        before = layer.weight.detach().clone()
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = mkt.mmd2(layer(factor * x), y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        steps.append((bool(loss.isfinite()), not torch.equal(before, layer.weight)))
    assert steps == [(True, True), (False, False), (True, True)]


@requires_gpu
def test_labels_may_stay_on_the_host():
    x, y = generate_samples()
    actual = differentiate_loss(mkt.hsic, x.cuda(), y)
    assert [tensor.device.type for tensor in actual] == ["cuda", "cuda", "cpu"]
    torch.testing.assert_close(actual, differentiate_loss(mkt.hsic, x, y), check_device=False)


@requires_gpu
def test_memory_is_linear():
    """One dense Gram matrix would take 40 GB."""
    x, y = (rows.cuda() for rows in generate_samples(100_000))
    torch.cuda.reset_peak_memory_stats()
    initial_bytes = torch.cuda.memory_allocated()
    differentiate_loss(lambda x, y: mkt.mmd2(x, y) + mkt.hsic(x, y), x, y)
    assert torch.cuda.max_memory_allocated() - initial_bytes < 200e6
