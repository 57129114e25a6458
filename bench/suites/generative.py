"""KID, CMMD and the relative test: time against torchmetrics and dense PyTorch, and calibration."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
lazy from torchmetrics.image.kid import KernelInceptionDistance

import mmdkit as mk
from harness import compare_implementations, generate_normal, is_installed, print_header, print_row


def generate_embeddings(n: int, d: int, shift: float = 0.0, seed: int = 0) -> np.ndarray:
    """Returns skewed nonnegative rows that resemble pooled activations."""
    return np.maximum(0.5 * generate_normal(n, d, dtype=np.float32, seed=seed) + 0.2 + shift, 0)


def prepare_torchmetrics_kid(
    real: np.ndarray, fake: np.ndarray, **options: int
) -> Callable[[], float]:
    metric = KernelInceptionDistance(torch.nn.Identity(), compute_with_cache=False, **options)
    metric.update(torch.from_numpy(real), real=True)
    metric.update(torch.from_numpy(fake), real=False)
    return lambda: metric.compute()[0].item()


def compare_kid(n: int, d: int, **options: int) -> None:
    real, fake = generate_embeddings(n, d), generate_embeddings(n, d, 0.05, seed=1)
    peer = prepare_torchmetrics_kid(real, fake, **options) if is_installed("torchmetrics") else None
    compare_implementations(
        f"KID, n={n:,}, d={d}, float32, {options['subsets']} subsets of {options['subset_size']:,}",
        {
            "mmdkit": partial(mk.kid, real, fake, **options),
            "torchmetrics": peer,
            "mmdkit, whole samples": partial(mk.kid, real, fake),
        },
    )


def benchmark_kid() -> None:
    compare_kid(10_000, 2048, subsets=100, subset_size=1000)


def benchmark_small() -> None:
    compare_kid(500, 2048, subsets=100, subset_size=50)
    compare_kid(3000, 192, subsets=50, subset_size=700)


def compute_dense_cmmd(real: np.ndarray, fake: np.ndarray) -> float:
    """Returns the biased CMMD from three dense Gram matrices."""

    def compute_kernel_mean(a: torch.Tensor, b: torch.Tensor) -> float:
        squares = torch.addmm(a.square().sum(1)[:, None] + b.square().sum(1), a, b.T, alpha=-2)
        return squares.mul_(-1 / 200).exp_().mean().item()

    x, y = torch.from_numpy(real), torch.from_numpy(fake)
    return 1000 * (
        compute_kernel_mean(x, x) + compute_kernel_mean(y, y) - 2 * compute_kernel_mean(x, y)
    )


def benchmark_cmmd() -> None:
    real, fake = generate_embeddings(5000, 768), generate_embeddings(5000, 768, 0.2, seed=1)
    real, fake = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (real, fake))
    compare_implementations(
        "Biased CMMD, n=5,000, d=768, float32",
        {
            "mmdkit, with its standard error": partial(mk.cmmd, real, fake, estimator="biased"),
            "dense PyTorch": partial(compute_dense_cmmd, real, fake),
        },
    )


def benchmark_relative() -> None:
    x, a, b = (
        generate_embeddings(5000, 256, shift, seed) for seed, shift in enumerate((0, 0.1, 0.05))
    )
    kernel = mk.Gaussian(8)
    compare_implementations(
        "Relative test, n=5,000, d=256, float32",
        {
            "relative_test": partial(mk.relative_test, x, a, b, kernel=kernel),
            "two calls of mmd2": lambda: (
                mk.mmd2(x, a, kernel=kernel) - mk.mmd2(x, b, kernel=kernel)
            ),
        },
    )


def benchmark_errors() -> None:
    title = (
        "Root mean square standard error divided by the standard deviation of 1,000 estimates, d=16"
    )
    print_header(title, ["", "rows", "different distributions", "equal distributions"])
    for name, m, n, score in [
        ("`kid`", 12, 20, mk.kid),
        ("`kid`", 400, 100, mk.kid),
        ("`kid`, 10 subsets of 50", 400, 100, partial(mk.kid, subsets=10, subset_size=50, rng=0)),
        ("`cmmd`", 400, 100, partial(mk.cmmd, normalize=True)),
    ]:
        ratios = []
        for shift in (0.25, 0.0):
            scores = [
                score(
                    generate_embeddings(m, 16, 0, 2 * seed),
                    generate_embeddings(n, 16, shift, 2 * seed + 1),
                )
                for seed in range(1000)
            ]
            rms_error = np.mean([result.standard_error**2 for result in scores]) ** 0.5
            ratios.append(f"{rms_error / np.std([result.estimate for result in scores]):.2f}")
        print_row(name, f"{m} and {n}", *ratios)
