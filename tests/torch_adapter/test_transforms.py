"""The losses under torch.func and torch.compile."""

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import mmdkit as mk
import mmdkit.torch as mkt
from mmdkit.exceptions import OptionError
from support import list_kernels


@pytest.fixture
def data():
    torch.compiler.reset()
    return torch.randn(2, 24, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def sum_losses(x, y):
    return mkt.mmd2(x.tanh(), y, median_multiples=(0.5, 2)) + mkt.hsic(x, y, normalize=True)


def run_autograd(loss, x, y, *arguments):
    x, y = x.clone().requires_grad_(), y.clone().requires_grad_()
    value = loss(x, y, *arguments)
    return value, *torch.autograd.grad(value, (x, y))


def test_grad_and_jacrev(data):
    _, *expected = run_autograd(sum_losses, *data)
    for transform in (torch.func.grad, torch.func.jacrev):
        torch.testing.assert_close(transform(sum_losses, argnums=(0, 1))(*data), expected)
        torch.testing.assert_close(transform(sum_losses, argnums=1)(*data), expected[1])


def test_vmap(data):
    y = data[0] ** 2
    values, gradients, _ = zip(*(run_autograd(sum_losses, x, y) for x in data), strict=True)
    actual = torch.vmap(torch.func.grad_and_value(sum_losses), in_dims=(0, None))(data, y)
    torch.testing.assert_close(actual, (torch.stack(gradients), torch.stack(values)))


def test_an_outer_gradient_passes_through_a_transform(data):
    def evaluate_under_grad(x, y):
        return torch.func.grad_and_value(lambda a: sum_losses(a, 1 * y))(x)[1]

    def evaluate_under_vmap(x, y):
        return torch.vmap(sum_losses)(x[None], y[None])[0]

    for loss in (evaluate_under_grad, evaluate_under_vmap):
        torch.testing.assert_close(run_autograd(loss, *data), run_autograd(sum_losses, *data))


def test_nested_transforms_give_the_hessian(data):
    x, y = data[:, :6, :2]
    expected = torch.autograd.functional.hessian(lambda a: sum_losses(a, y), x)
    torch.testing.assert_close(torch.func.jacrev(torch.func.grad(sum_losses))(x, y), expected)
    actual = torch.func.grad(lambda a: torch.func.grad(sum_losses)(a, y)[0, 0])(x)
    torch.testing.assert_close(actual, expected[0, 0])


def test_compile_with_the_default_backend(data):
    compiled = torch.compile(sum_losses, fullgraph=True)
    torch.testing.assert_close(run_autograd(compiled, *data), run_autograd(sum_losses, *data))


def test_compile_of_grad(data):
    gradient = torch.func.grad(sum_losses)
    compiled = torch.compile(gradient, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*data), gradient(*data))


@pytest.mark.parametrize("dynamic", [None, True])
def test_compiled_function_accepts_new_kernels_and_sizes(data, dynamic):
    def compute_loss(x, y, kernel):
        return mkt.mmd2(x, y, kernel=kernel)

    compiled = torch.compile(compute_loss, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for row_count, kernel in [(9, mk.Gaussian(1)), (12, mk.Gaussian(2.5)), (12, mk.Gaussian(4))]:
        arguments = (data[0, :row_count], data[1], kernel)
        torch.testing.assert_close(
            run_autograd(compiled, *arguments), run_autograd(compute_loss, *arguments)
        )


def test_compiled_modules_with_every_kernel(data):
    module = mkt.HSICLoss(kernel_x=sum(list_kernels(2.0)), kernel_y="delta", estimator="biased")

    def compute_loss(x, y):
        return module(x, y[:, 0] > 0) + mkt.mmd2(x, y, kernel=mk.Gaussian(1.0) + mk.Linear())

    compiled = torch.compile(compute_loss, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(run_autograd(compiled, *data), run_autograd(compute_loss, *data))
    with torch.no_grad():
        torch.testing.assert_close(compiled(*data), compute_loss(*data))


@pytest.mark.parametrize(("option", "value"), [("normalize", 1), ("n_threads", 1.5)])
@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
def test_compiled_function_validates_options(data, option, value):
    compiled = torch.compile(lambda x, y: mkt.hsic(x, y, **{option: value}), backend="aot_eager")
    with pytest.raises(OptionError) as exception_info:
        compiled(*data)
    assert exception_info.value.option == option


@pytest.mark.parametrize(
    "options",
    [{"tracing_mode": "real"}, {"tracing_mode": "symbolic"}, {"pre_dispatch": True}],
    ids=repr,
)
def test_make_fx_records_the_loss(data, options):
    x, y = data
    graph = make_fx(sum_losses, **options)(x, y)
    torch.testing.assert_close(graph(2 * x + 1, y), sum_losses(2 * x + 1, y))


def test_make_fx_records_the_gradient(data):
    x, y = data
    gradient = torch.func.grad(sum_losses)
    torch.testing.assert_close(make_fx(gradient)(x, y)(2 * x + 1, y), gradient(2 * x + 1, y))


def test_meta_tensors_give_shapes_and_dtypes(data):
    actual = run_autograd(sum_losses, *data.to("meta"))
    for tensor, expected in zip(actual, run_autograd(sum_losses, *data), strict=True):
        assert (tensor.is_meta, tensor.shape, tensor.dtype) == (
            True,
            expected.shape,
            expected.dtype,
        )


def test_operator_is_excluded_from_cuda_graphs():
    assert torch.Tag.cudagraph_unsafe in torch.ops.mmdkit.statistic.default.tags


def test_vmap_on_an_empty_batch(data):
    batch, y = data[:0].clone().requires_grad_(), data[1].clone().requires_grad_()
    transform = torch.vmap(torch.func.grad_and_value(sum_losses), in_dims=(1, None))
    gradients, values = transform(batch.movedim(0, 1), y)
    assert (gradients.shape, values.shape) == ((0, 24, 3), (0,))
    torch.vmap(sum_losses, in_dims=(0, None))(batch, y).sum().backward()
    assert batch.grad.shape == batch.shape and not y.grad.any()


@pytest.mark.parametrize(
    ("function", "option", "values"),
    [
        (mkt.mmd2, "median_multiples", [np.array([0.5, 2]), np.array([1.0, 3])]),
        (mkt.mmd2, "median_multiples", [(np.float32(0.5), 2), (np.float32(1), 2)]),
        (mkt.mmd2, "n_threads", [np.int64(1)]),
        (mkt.mmd2, "progress", [np.False_]),
        (mkt.hsic, "normalize", [np.True_, np.False_]),
    ],
)
def test_fullgraph_accepts_numpy_options(data, function, option, values):
    def compute_loss(x, y, value):
        return function(x, y, **{option: value})

    compiled = torch.compile(compute_loss, fullgraph=True, backend="aot_eager")
    for value in values:
        torch.testing.assert_close(
            run_autograd(compiled, *data, value), run_autograd(compute_loss, *data, value)
        )


def test_fullgraph_validates_numpy_options(data):
    multiples = np.array([1.0, -1.0])
    compiled = torch.compile(
        lambda x, y: mkt.mmd2(x, y, median_multiples=multiples), fullgraph=True, backend="aot_eager"
    )
    with pytest.raises(OptionError, match="median_multiples"):
        compiled(*data)


def test_fullgraph_accepts_a_module_with_numpy_options(data):
    module = mkt.MMDLoss(estimator=np.str_("biased"), median_multiples=np.geomspace(0.5, 2, 3))
    compiled = torch.compile(lambda x, y: module(x, y), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(run_autograd(compiled, *data), run_autograd(module, *data))
