"""Values, gradients and input handling of the PyTorch losses."""

import copy
import pickle
import sys

import numpy as np
import pytest
import torch

import mmdkit as mk
import mmdkit.torch as mkt
from mmdkit.exceptions import (
    ColumnMismatchError,
    DataError,
    KernelError,
    MissingValueError,
    NumericRangeError,
    OptionError,
    SampleSizeError,
)
from support import list_kernels, run_python
from tensors import compute_dense_hsic, compute_dense_mmd2, generate_tensor


def compute_value_and_gradients(loss, *inputs):
    value = loss(*inputs)
    return value.detach(), *torch.autograd.grad(value, inputs)


@pytest.mark.parametrize("estimator", ["unbiased", "biased", "linear"])
@pytest.mark.parametrize("kernel", list_kernels(1.5), ids=repr)
def test_gradcheck_mmd2(kernel, estimator):
    loss = mkt.MMDLoss(kernel=kernel, estimator=estimator)
    assert torch.autograd.gradcheck(loss, (generate_tensor(5, 2), generate_tensor(7, 2, seed=1)))


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("estimator", ["unbiased", "biased"])
@pytest.mark.parametrize("kernel", [k for k in list_kernels(1.5) if k != mk.Delta()], ids=repr)
def test_gradcheck_hsic(kernel, estimator, normalize):
    loss = mkt.HSICLoss(kernel_x=kernel, kernel_y=kernel, estimator=estimator, normalize=normalize)
    assert torch.autograd.gradcheck(loss, (generate_tensor(6, 2), generate_tensor(6, 1, seed=1)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-6)])
def test_agrees_with_dense_torch(dtype, tolerance):
    x, y = (
        generate_tensor(210, 12, dtype=dtype),
        generate_tensor(330, 12, seed=1, dtype=dtype, shift=0.3),
    )
    loss_pairs = [
        (
            mkt.MMDLoss(kernel=sum(map(mk.Gaussian, (1, 4, 16)))),
            lambda a, b: compute_dense_mmd2(a.double(), b.double(), (1, 4, 16)),
        ),
        (
            lambda a, b: mkt.hsic(
                a, b[:210, :3], kernel_x=mk.Gaussian(4), kernel_y=mk.Gaussian(2), estimator="biased"
            ),
            lambda a, b: compute_dense_hsic(a.double(), b[:210, :3].double(), 4, 2),
        ),
    ]
    for loss, dense_loss in loss_pairs:
        actual, expected = (
            compute_value_and_gradients(loss, x, y),
            compute_value_and_gradients(dense_loss, x, y),
        )
        assert all(tensor.dtype == dtype for tensor in actual)
        assert abs(actual[0] - expected[0]) < tolerance
        for gradient, expected_gradient in zip(actual[1:], expected[1:], strict=True):
            assert (
                gradient - expected_gradient
            ).abs().max() < 10 * tolerance * expected_gradient.abs().max()


def test_known_gradient():
    x, y = torch.zeros(1, requires_grad=True), torch.ones(1, requires_grad=True)
    actual = compute_value_and_gradients(
        mkt.MMDLoss(kernel=mk.Gaussian(1), estimator="biased"), x, y
    )
    assert [tensor.item() for tensor in actual] == pytest.approx([0.7869387, -1.2130613, 1.2130613])
    with pytest.raises(SampleSizeError) as exception_info:
        mkt.mmd2(x, y)
    assert exception_info.value.argument == "x"


def test_energy_of_a_sample_against_itself():
    x = torch.tensor([0.0, 1.0], requires_grad=True)
    loss = mkt.MMDLoss(kernel="energy", estimator="biased")
    value, gradient = compute_value_and_gradients(lambda a: loss(a, x.detach()), x)
    assert value == 0 and gradient.tolist() == [0, 0]


def test_a_median_bandwidth_is_a_constant():
    x, y = generate_tensor(20, 3), generate_tensor(30, 3, seed=1)
    median = mk.mmd_test(x.detach(), y.detach()).kernel.bandwidth
    for multiples, bandwidths in ((None, [median]), ((0.5, 2), [median / 2, 2 * median])):
        actual = compute_value_and_gradients(mkt.MMDLoss(median_multiples=multiples), x, y)
        expected = compute_value_and_gradients(
            lambda a, b, h=bandwidths: compute_dense_mmd2(a, b, h), x, y
        )
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-12)


def test_values_match_the_numpy_interface():
    x, y = generate_tensor(40, 3), generate_tensor(40, 2, seed=1)
    for is_recording in (True, False):
        with torch.set_grad_enabled(is_recording):
            value = mkt.hsic(x, y, normalize=True)
            assert value.requires_grad == is_recording and value.shape == ()
            assert value.item() == mk.hsic(x.detach(), y.detach(), normalize=True)
            assert mkt.mmd2(x, x**2).item() == pytest.approx(mk.mmd2(x.detach(), x.detach() ** 2))


def test_shapes_strides_and_shared_inputs():
    images, y = generate_tensor(12, 2, 3, 2), generate_tensor(9, 12, seed=1)
    views = [
        lambda a: (a, y),
        lambda a: (a.permute(0, 3, 1, 2), y),
        lambda a: (a[::2, 0, 0, 0], a[1::2, 1, 1, 1]),
        lambda a: (a.view(12, 12).T, a[:1].view(1, 12).expand(4, 12)),
    ]
    for view in views:
        actual = compute_value_and_gradients(
            lambda a, v=view: mkt.mmd2(*v(a), kernel=mk.Gaussian(3)), images
        )
        expected = compute_value_and_gradients(
            lambda a, v=view: compute_dense_mmd2(*(z.reshape(len(z), -1) for z in v(a)), [3]),
            images,
        )
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("convert", [torch.tensor, np.array, list, lambda v: torch.tensor(v) > 0])
def test_class_labels(convert):
    x, labels = generate_tensor(90, 3, dtype=torch.float32), [0, 1, 1] * 30
    one_hot = torch.eye(2)[labels]
    actual = compute_value_and_gradients(
        lambda a: mkt.hsic(a, convert(labels), kernel_y="delta"), x
    )
    expected = compute_value_and_gradients(lambda a: mkt.hsic(a, one_hot, kernel_y="linear"), x)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-8)


def test_list_input_stays_float64():
    x, y = torch.tensor([0.0, 1, 2], dtype=torch.float64) + 1e8, [1e8 + 3, 1e8 + 4, 1e8 + 5]
    assert mkt.mmd2(x, y, kernel=mk.Gaussian(1)).item() == pytest.approx(0.6964415)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(dtype):
    x, y = generate_tensor(300, 8, dtype=dtype), generate_tensor(200, 8, seed=1, dtype=dtype)
    # Unscaled, these gradients are below float16's smallest normal number.
    actual = compute_value_and_gradients(lambda a, b: 4096 * mkt.mmd2(a, b), x, y)
    expected = compute_value_and_gradients(lambda a, b: 4096 * mkt.mmd2(a, b), x.float(), y.float())
    assert actual[0].dtype == torch.float32 and actual[0] == expected[0]
    assert torch.equal(actual[1], expected[1].to(dtype)) and torch.equal(
        actual[2], expected[2].to(dtype)
    )


def test_autocast():
    weight = generate_tensor(6, 4, dtype=torch.float32)
    x, y = generate_tensor(2, 100, 6, seed=1, dtype=torch.float32).detach()

    def compute_loss(w):
        return mkt.mmd2(x @ w, (y + 1) @ w) + mkt.hsic(x @ w, x)

    full = compute_value_and_gradients(compute_loss, weight)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        reduced = compute_value_and_gradients(compute_loss, weight)
    assert reduced[0] != full[0]
    torch.testing.assert_close(reduced, full, rtol=0.02, atol=1e-3)


def test_non_cpu_device():
    """PyTorch's lazy device, like a GPU, holds tensors that NumPy cannot access."""
    output = run_python("""
        import torch, torch._lazy.ts_backend, mmdkit.torch as mkt
        torch._lazy.ts_backend.init()
        data = torch.randn(2, 30, 3, generator=torch.Generator().manual_seed(0))
        for loss in (mkt.mmd2, mkt.hsic):
            actual = []
            for devices in (("cpu", "cpu"), ("lazy", "lazy"), ("cpu", "lazy")):
                x, y = (z.to(device).requires_grad_() for z, device in zip(data, devices))
                value = loss(x, y)
                value.backward()
                assert (x.grad.device.type, y.grad.device.type) == devices
                assert value.device.type == devices[1]
                actual.append([tensor.detach().cpu() for tensor in (value, x.grad, y.grad)])
            print(all(all(map(torch.equal, actual[0], other)) for other in actual[1:]))
    """)
    assert output.split() == ["True", "True"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_is_linear():
    """One dense Gram matrix would take 900 MB."""
    output = run_python("""
        import torch, mmdkit.torch as mkt

        def measure_peak_megabytes(row_count):
            x, y = torch.randn(2, row_count, 4, requires_grad=True)
            (mkt.mmd2(x, y) + mkt.hsic(x, y)).backward()
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1000

        print(-measure_peak_megabytes(100) + measure_peak_megabytes(15_000))
    """)
    assert float(output) < 50


def test_inputs_are_unchanged_and_backward_can_repeat():
    x, y = generate_tensor(10, 2), generate_tensor(12, 2, seed=1)
    original, value = x.detach().clone(), mkt.mmd2(x, y)
    value.backward(retain_graph=True)
    first_gradient = x.grad.clone()
    value.backward()
    assert torch.equal(x, original) and torch.equal(x.grad, 2 * first_gradient)


def test_modules_print_copy_and_pickle():
    x, y = generate_tensor(10, 2), generate_tensor(10, 2, seed=1)
    for loss in (mkt.MMDLoss(median_multiples=(1, 2)), mkt.HSICLoss(kernel_y="energy")):
        assert pickle.loads(pickle.dumps(loss))(x, y) == copy.deepcopy(loss)(x, y) == loss(x, y)
    assert "kernel_y=Energy()" in repr(loss)


@pytest.mark.parametrize(
    ("call", "option"),
    [
        (lambda x: mkt.mmd2(x, x, estimator="u"), "estimator"),
        (lambda x: mkt.hsic(x, x, estimator="linear"), "estimator"),
        (lambda x: mkt.mmd2(x, x, median_multiples=[]), "median_multiples"),
        (lambda x: mkt.mmd2(x, x, median_multiples=2), "median_multiples"),
        (lambda x: mkt.mmd2(x, x, median_multiples=[1, 0]), "median_multiples"),
        (lambda x: mkt.mmd2(x, x, kernel="energy", median_multiples=[1]), "median_multiples"),
    ],
)
def test_invalid_option_raises(call, option):
    with pytest.raises(OptionError, match=option) as exception_info:
        call(generate_tensor(8, 2))
    assert exception_info.value.option == option


def test_callable_kernel_raises():
    x = generate_tensor(8, 2)
    with pytest.raises(KernelError, match="cannot be differentiated"):
        mkt.mmd2(x, x, kernel=lambda a, b: a @ b.T)
    with pytest.raises(KernelError, match="kernel_y is the callable"):
        mkt.HSICLoss(kernel_y=np.dot)


@pytest.mark.parametrize(
    ("call", "error_class", "expected_fields"),
    [
        (lambda x: mkt.mmd2(x, x[:, :1]), ColumnMismatchError, {}),
        (lambda x: mkt.hsic(x, x[:5]), SampleSizeError, {}),
        (
            lambda x: mkt.mmd2(x, x.log()),
            MissingValueError,
            {"argument": "y", "row": 0, "column": 1},
        ),
        (
            lambda x: mkt.mmd2(1e10 * x.float(), x.float(), kernel="polynomial"),
            NumericRangeError,
            {},
        ),
    ],
)
def test_invalid_data_raises_a_specific_error(call, error_class, expected_fields):
    with pytest.raises(error_class) as exception_info:
        call(generate_tensor(8, 2))
    assert expected_fields.items() <= vars(exception_info.value).items()


@pytest.mark.parametrize(
    ("call", "argument", "message"),
    [
        (lambda x: mkt.mmd2(x.to(torch.complex64), x), "x", "complex"),
        (lambda x: mkt.mmd2(x, x.to_sparse()), "y", "sparse"),
        (lambda x: mkt.mmd2(x.detach().to_sparse_csr(), x), "x", "sparse"),
        (lambda x: mkt.mmd2(list(x[:, 0]), x[:, 1]), "x", "must be a tensor"),
        (lambda x: mkt.mmd2(x[0, 0], x), "x", "one row per observation"),
        (lambda x: mkt.hsic(x, list("abababab"), kernel_y="delta"), "y", "must be a tensor"),
    ],
)
@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_invalid_data_error_names_the_argument(call, argument, message):
    with pytest.raises(DataError, match=message) as exception_info:
        call(generate_tensor(8, 2))
    assert exception_info.value.argument == argument


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("row_count", [32, 200])
@pytest.mark.parametrize(
    ("minority_count", "estimator"), [(0, "biased"), (0, "unbiased"), (1, "unbiased")]
)
@pytest.mark.parametrize("kernel", ["delta", "gaussian", "energy", "linear"])
def test_normalized_hsic_of_a_zero_centered_matrix(
    kernel, minority_count, estimator, row_count, dtype
):
    features = generate_tensor(row_count, 8, dtype=dtype).requires_grad_()
    labels = (0.3 + (torch.arange(row_count) < minority_count)).to(dtype).requires_grad_()
    options = {"kernel_y": kernel, "estimator": estimator, "normalize": True}
    value = mkt.hsic(features, labels, **options)
    value.backward()
    assert value == 0 and not features.grad.any() and not labels.grad.any()
    assert mk.hsic(features.detach().numpy(), labels.detach().numpy(), **options) == 0
