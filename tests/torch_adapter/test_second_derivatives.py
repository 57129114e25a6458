"""Second derivatives, row weights and learned bandwidths."""

import io
import math

import numpy as np
import pytest
import torch

import mmdkit as mk
import mmdkit.torch as mkt
from mmdkit.exceptions import DataError, MissingValueError, OptionError, SampleSizeError
from tensors import compute_dense_mmd2, generate_tensor

SMOOTH_KERNELS = [
    mk.Gaussian(1.5),
    mk.Matern(1.5),
    mk.Matern(1.5, nu=2.5),
    mk.RationalQuadratic(1.5, alpha=0.5),
    mk.Linear(),
    mk.Polynomial(),
    mk.Delta() + 0.5 * mk.Gaussian(1) + mk.RationalQuadratic(2) * mk.Polynomial(2),
]
parametrize_kernel = pytest.mark.parametrize("kernel", SMOOTH_KERNELS, ids=repr)


def check_derivatives(loss, *inputs):
    assert torch.autograd.gradcheck(loss, inputs)
    assert torch.autograd.gradgradcheck(loss, inputs, atol=1e-7, rtol=1e-5, fast_mode=True)


def compute_penalty_gradients(loss, x, y):
    (gradient,) = torch.autograd.grad(loss(x, y), x, create_graph=True)
    return torch.autograd.grad(gradient.square().sum(), (x, y))


@pytest.mark.parametrize("estimator", ["unbiased", "biased", "linear"])
@parametrize_kernel
def test_gradgradcheck_mmd2(kernel, estimator):
    inputs = generate_tensor(4, 2), generate_tensor(5, 2, seed=1)
    assert torch.autograd.gradgradcheck(mkt.MMDLoss(kernel=kernel, estimator=estimator), inputs)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("estimator", ["unbiased", "biased"])
@parametrize_kernel
def test_gradgradcheck_hsic(kernel, estimator, normalize):
    loss = mkt.HSICLoss(kernel_x=kernel, kernel_y=kernel, estimator=estimator, normalize=normalize)
    inputs = generate_tensor(6, 2), generate_tensor(6, 1, seed=1)
    assert torch.autograd.gradgradcheck(loss, inputs, atol=1e-7, rtol=1e-5, fast_mode=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-11), (torch.float32, 1e-4)])
def test_gradient_penalty_agrees_with_dense_torch(dtype, tolerance):
    x = generate_tensor(150, 4, 3, dtype=dtype, shift=100)
    y = generate_tensor(110, 12, seed=1, dtype=dtype, shift=100.3)
    actual = compute_penalty_gradients(mkt.MMDLoss(kernel=mk.Gaussian(2) + mk.Gaussian(5)), x, y)
    expected = compute_penalty_gradients(
        lambda a, b: compute_dense_mmd2(a.flatten(1).double(), b.double(), (2, 5)), x, y
    )
    for gradient, expected_gradient in zip(actual, expected, strict=True):
        assert (
            gradient - expected_gradient
        ).abs().max() < tolerance * expected_gradient.abs().max()


def test_labels_need_no_smooth_kernel():
    labels = torch.tensor([0.0, 1, 1, 0, 2, 2])
    for kernel in ("delta", "energy"):
        loss = mkt.HSICLoss(kernel_x=mk.Gaussian(1), kernel_y=kernel, normalize=True)
        check_derivatives(lambda x, loss=loss: loss(x, labels), generate_tensor(6, 2))


def test_hessian_vector_product_by_double_backward():
    x, y, direction = (generate_tensor(7, 2, seed=seed) for seed in range(3))
    actual, expected = (
        torch.autograd.functional.hvp(loss, x, direction)
        for loss in (
            lambda a: mkt.mmd2(a, y, kernel=mk.Gaussian(1)),
            lambda a: compute_dense_mmd2(a, y, [1]),
        )
    )
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("kernel", [mk.Energy(), mk.Laplacian(), mk.Laplacian(norm="l1")], ids=repr)
def test_second_derivative_of_a_kernel_with_a_cusp_raises(kernel):
    with pytest.raises(NotImplementedError, match="cusp"):
        compute_penalty_gradients(
            mkt.MMDLoss(kernel=kernel), generate_tensor(5, 2), generate_tensor(6, 2)
        )


def test_third_derivative_raises():
    x, y = generate_tensor(5, 2), generate_tensor(6, 2, seed=1)
    value = mkt.mmd2(x, y)
    for _ in range(2):
        value = torch.autograd.grad(value, x, create_graph=True)[0].square().sum()
    with pytest.raises(NotImplementedError, match="third derivatives"):
        value.backward()


@pytest.mark.parametrize("estimator", ["unbiased", "biased"])
@pytest.mark.parametrize("kernel", ["gaussian", "linear", "energy"])
def test_weighted_value_matches_the_numpy_interface(kernel, estimator):
    rng = np.random.default_rng(0)
    x, y = rng.normal(3, size=(40, 3)), rng.normal(2.5, size=(1100, 3))
    for weights in (
        (rng.lognormal(size=40), None),
        (rng.integers(3, size=40), 1e-9 * rng.random(1100)),
    ):
        options = {"kernel": kernel, "estimator": estimator, "weights": weights}
        assert mkt.mmd2(x, y, **options).item() == pytest.approx(
            mk.mmd2(x, y, **options), abs=1e-12
        )


@pytest.mark.parametrize("estimator", ["unbiased", "biased"])
@pytest.mark.parametrize("kernel", [mk.Gaussian(1.5), mk.Polynomial(2)], ids=repr)
def test_derivatives_in_rows_and_weights(kernel, estimator):
    module = mkt.MMDLoss(kernel=kernel, estimator=estimator)

    def compute_loss(x, y, x_logits, y_logits):
        return module(x, y, weights=(x_logits.exp(), y_logits.exp()))

    shapes = (4, 2), (5, 2), (4,), (5, 1)
    inputs = [generate_tensor(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    check_derivatives(compute_loss, *inputs)
    check_derivatives(compute_loss, inputs[0].detach(), inputs[1].detach(), *inputs[2:])


@pytest.mark.parametrize(
    ("weights", "error_class", "message"),
    [
        (torch.ones(8), OptionError, "tuple of two"),
        ((None, torch.ones(7)), SampleSizeError, r"weights\[1\] has shape"),
        ((torch.arange(8.0) - 1, None), DataError, "non-negative"),
        ((torch.arange(8.0) / 0, None), MissingValueError, "row 0"),
        ((torch.zeros(8), None), DataError, "positive value"),
        ((torch.eye(8)[0], None), SampleSizeError, "1 usable row"),
    ],
)
def test_invalid_weights_raise(weights, error_class, message):
    x = generate_tensor(8, 2)
    with pytest.raises(error_class, match=message):
        mkt.mmd2(x, x, weights=weights)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("logit_gap", [38, 80, 200])
def test_one_dominant_weight(dtype, logit_gap):
    x, y = (generate_tensor(70, 2, seed=seed, dtype=dtype) for seed in (0, 1))
    logits = generate_tensor(70, seed=2)
    weights = (logits + logit_gap * torch.eye(70)[5]).softmax(0), None
    value = mkt.mmd2(x, y, weights=weights)
    assert value.item() == pytest.approx(mk.mmd2(x, y, weights=weights), abs=1e-6)
    assert all(0 < g.abs().max() < 1 for g in torch.autograd.grad(value, (x, logits)))


def test_linear_estimator_refuses_weights():
    x = generate_tensor(8, 2)
    with pytest.raises(OptionError, match="weights"):
        mkt.mmd2(x, x, estimator="linear", weights=(None, None))


def test_learned_factor_multiplies_fixed_and_median_bandwidths():
    x, y = generate_tensor(20, 3), generate_tensor(30, 3, seed=1)
    median = mk.Gaussian().fit_bandwidth(x.detach(), y.detach()).bandwidth
    module = mkt.MMDLoss(kernel=mk.Gaussian() + mk.Gaussian(0.7), learn_bandwidth=True).double()
    log_factor = torch.nn.init.constant_(module.log_bandwidth_factor, 0.4)
    values = (
        module(x, y),
        compute_dense_mmd2(x, y, [median * log_factor.exp(), 0.7 * log_factor.exp()]),
    )
    torch.testing.assert_close(*values)
    torch.testing.assert_close(
        *[torch.autograd.grad(value, (x, y, log_factor)) for value in values]
    )


def test_hsic_learns_only_the_bandwidths_that_exist():
    x, labels = generate_tensor(12, 2).detach(), torch.arange(12) % 3
    module = mkt.HSICLoss(kernel_y="delta", normalize=True, learn_bandwidth=True)
    assert [*module.state_dict()] == ["log_bandwidth_factor_x"] and "learn_bandwidth" in repr(
        module
    )

    def compute_loss(log_factor):
        return torch.func.functional_call(
            module, {"log_bandwidth_factor_x": log_factor}, (x, labels)
        )

    check_derivatives(compute_loss, generate_tensor())
    kernel = mk.Gaussian(2 * mk.Gaussian().fit_bandwidth(x).bandwidth)
    expected = mk.hsic(x, labels, kernel_x=kernel, kernel_y="delta", normalize=True)
    assert compute_loss(torch.tensor(math.log(2))).item() == pytest.approx(expected)


def test_maximizing_finds_the_scale_of_a_fine_difference():
    """The samples are the same two distant clusters, with different widths."""
    rng = np.random.default_rng(0)
    x, y = (
        torch.tensor(rng.choice([0, 9, 18], 300) + rng.normal(0, width, 300)) for width in (0.1, 1)
    )
    module = mkt.MMDLoss(median_multiples=[0.25], learn_bandwidth=True)
    optimizer, initial_value = (
        torch.optim.Adam(module.parameters(), 0.2, maximize=True),
        module(x, y),
    )
    for _ in range(20):
        optimizer.zero_grad()
        module(x, y).backward()
        optimizer.step()
    assert module.log_bandwidth_factor < -1 and module(x, y) > 5 * initial_value.abs()
    torch.save(module, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=False)(x, y) == module(x, y)


@pytest.mark.parametrize("kernel", [mk.Energy(), mk.Gaussian() + mk.Linear()], ids=repr)
def test_learn_bandwidth_requires_a_bandwidth(kernel):
    with pytest.raises(OptionError, match="learn_bandwidth"):
        mkt.MMDLoss(kernel=kernel, learn_bandwidth=True)


def test_weights_and_learned_bandwidth_compile():
    torch.compiler.reset()
    module, x, y = (
        mkt.MMDLoss(learn_bandwidth=True),
        generate_tensor(9, 2),
        generate_tensor(8, 2, seed=1),
    )

    def compute_loss(x, y):
        return module(x, y, weights=(x[:, 0].exp(), None))

    compiled = torch.compile(compute_loss, fullgraph=True, backend="aot_eager")
    variables = x, y, module.log_bandwidth_factor
    torch.testing.assert_close(
        *[torch.autograd.grad(f(x, y), variables) for f in (compiled, compute_loss)]
    )
