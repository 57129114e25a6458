"""Forward and backward passes of `mmdkit.torch` compared with dense PyTorch and geomloss."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
lazy from geomloss import SamplesLoss

import mmdkit as mk
import mmdkit.torch
from harness import (
    compare_implementations,
    format_duration,
    format_ratio,
    generate_normal,
    is_installed,
    measure_call,
    measure_peak_memory,
    print_header,
    print_row,
)

type Loss = Callable[[Tensor, Tensor], Tensor]


def generate_batches(n: int, d: int, *, y_requires_grad: bool = True) -> tuple[Tensor, Tensor]:
    x, y = torch.from_numpy(generate_normal(2, n, d, dtype="float32"))
    return x.requires_grad_(), (y + 0.05).requires_grad_(y_requires_grad)


def run_training_step(loss: Loss, x: Tensor, y: Tensor) -> float:
    x.grad = y.grad = None
    value = loss(x, y)
    value.backward()
    return value.item()


def compute_squares_with_cdist(a: Tensor, b: Tensor) -> Tensor:
    return torch.cdist(a, b).square()


def compute_squares_with_addmm(a: Tensor, b: Tensor) -> Tensor:
    return torch.addmm(a.square().sum(1)[:, None] + b.square().sum(1), a, b.T, alpha=-2)


def compute_dense_mmd2(
    x: Tensor, y: Tensor, bandwidths: Sequence[float], compute_squares: Loss
) -> Tensor:
    def sum_kernel(a: Tensor, b: Tensor) -> Tensor:
        distances = compute_squares(a, b)
        return sum((distances * (-0.5 / bandwidth**2)).exp().sum() for bandwidth in bandwidths)

    m, n, diagonal = len(x), len(y), len(bandwidths)
    within = (sum_kernel(x, x) - diagonal * m) / (m * (m - 1)) + (
        sum_kernel(y, y) - diagonal * n
    ) / (n * (n - 1))
    return within - 2 * sum_kernel(x, y) / (m * n)


def compute_dense_hsic(
    x: Tensor, y: Tensor, bandwidths: Sequence[float], compute_squares: Loss
) -> Tensor:
    """Returns the biased estimate, which is the cheaper one on dense matrices."""
    first, second = (
        (compute_squares(z, z) * (-0.5 / bandwidth**2)).exp()
        for z, bandwidth in zip((x, y), bandwidths, strict=True)
    )
    means = second.mean(0)
    return (first * (second - means - (means - means.mean())[:, None])).mean()


def create_geomloss_mmd2(bandwidth: float) -> Loss:
    """Returns the biased MMD² loss on the dense backend; the KeOps backend compiles at run time."""
    loss = SamplesLoss("gaussian", blur=bandwidth, backend="tensorized")
    return lambda x, y: 2 * loss(x, y)


def compare_mmd2(n: int, d: int, multiples: Sequence[float] = (1,)) -> None:
    x, y = generate_batches(n, d)
    bandwidths = [multiple * (2 * d) ** 0.5 for multiple in multiples]
    losses = {
        "mmdkit": mk.torch.MMDLoss(kernel=sum(map(mk.Gaussian, bandwidths))),
        "torch.cdist": partial(
            compute_dense_mmd2, bandwidths=bandwidths, compute_squares=compute_squares_with_cdist
        ),
        "torch.addmm": partial(
            compute_dense_mmd2, bandwidths=bandwidths, compute_squares=compute_squares_with_addmm
        ),
    }
    implementations = {
        name: partial(run_training_step, loss, x, y) for name, loss in losses.items()
    }
    if len(multiples) == 1:
        implementations["geomloss (biased)"] = (
            partial(run_training_step, create_geomloss_mmd2(*bandwidths), x, y)
            if is_installed("geomloss")
            else None
        )
    kernels = f"{len(multiples)} bandwidth{'s' * (len(multiples) > 1)}"
    compare_implementations(
        f"MMD loss forward and backward, n={n:,}, d={d}, float32, {kernels}", implementations
    )


def benchmark_mmd() -> None:
    compare_mmd2(4096, 64)
    compare_mmd2(256, 256)


def benchmark_shapes() -> None:
    for n, d in ((64, 32), (128, 2048), (1000, 3), (2000, 500)):
        compare_mmd2(n, d)
    compare_mmd2(1024, 64, (0.25, 0.5, 1, 2, 4))


def benchmark_hsic() -> None:
    for n, d in ((256, 64), (4096, 64)):
        x, y = generate_batches(n, d)[0], generate_batches(n, 4, y_requires_grad=False)[1]
        bandwidths = ((2 * d) ** 0.5, 8**0.5)
        kernel_x, kernel_y = map(mk.Gaussian, bandwidths)
        losses = {
            "mmdkit": mk.torch.HSICLoss(kernel_x=kernel_x, kernel_y=kernel_y, estimator="biased"),
            "torch.cdist": partial(
                compute_dense_hsic,
                bandwidths=bandwidths,
                compute_squares=compute_squares_with_cdist,
            ),
            "torch.addmm": partial(
                compute_dense_hsic,
                bandwidths=bandwidths,
                compute_squares=compute_squares_with_addmm,
            ),
        }
        compare_implementations(
            f"HSIC loss forward and backward, n={n:,}, d={d} against 4 fixed columns, float32",
            {name: partial(run_training_step, loss, x, y) for name, loss in losses.items()},
        )


def benchmark_median() -> None:
    print_header("The cost of a median bandwidth", ["", "fixed", "median", "ratio"])
    for n, d in ((256, 256), (4096, 64)):
        fixed_seconds, median_seconds = (
            measure_call(
                partial(run_training_step, mk.torch.MMDLoss(kernel=kernel), *generate_batches(n, d))
            ).seconds
            for kernel in (mk.Gaussian((2 * d) ** 0.5), mk.Gaussian())
        )
        print_row(
            f"n={n:,}, d={d}",
            format_duration(fixed_seconds),
            format_duration(median_seconds),
            format_ratio(median_seconds / fixed_seconds),
        )


def benchmark_memory() -> None:
    print_header(
        "MMD loss forward and backward, n=50,000, float32", ["", "input", "peak beyond it"]
    )
    for d in (64, 128):
        x, y = generate_batches(50_000, d)
        _, megabytes = measure_peak_memory(partial(run_training_step, mk.torch.mmd2, x, y))
        print_row(f"d={d}", f"{(x.nbytes + y.nbytes) / 1e6:.0f} MB", f"{megabytes:.0f} MB")
