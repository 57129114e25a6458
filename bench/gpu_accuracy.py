"""The errors of the public functions on CUDA tensors, against the CPU core in float64."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import torch
from scipy.spatial.distance import pdist
from torch import Tensor

import mmdkit as mk
import mmdkit.torch
from harness import generate_normal, print_header, print_row

DEVICE = "cuda"
X_ROW_COUNT, Y_ROW_COUNT, SUBSAMPLE_STEP = 2311, 2050, 16
TOLERANCES = frozendict(float32=1e-6, float64=1e-12)
MAX_OFFSETS = frozendict(float32=1e3, float64=1e6)
NULL_TOLERANCE, GRADIENT_TOLERANCE_FACTOR = 1e-3, 3
THREADS_PER_PROCESS = 2
ERROR_NAMES = (
    *("mmd2", "mmd_test", "null draws", "hsic", "MMD loss", "gradient", "HSIC loss", "gradient"),
    *("kid", "cmmd"),
)
KERNELS = frozendict(
    gaussian=mk.Gaussian,
    laplacian=mk.Laplacian,
    laplacian_l1=partial(mk.Laplacian, norm="l1"),
    matern=mk.Matern,
    rational_quadratic=mk.RationalQuadratic,
    energy=lambda bandwidth: mk.Energy(),
    polynomial=lambda bandwidth: mk.Polynomial(),
    gaussian_sum=lambda bandwidth: 0.5 * mk.Gaussian(bandwidth) + 0.5 * mk.Gaussian(bandwidth / 2),
)
ALL_DATA = (
    *("normal", "far from the origin", "distant tight clusters", "well separated"),
    *("repeated rows", "rectified", "binary", "heavy tails", "narrow bandwidth"),
)
BASIC_DATA = ("normal", "repeated rows", "far from the origin")
# (kernel, column count, dtype, data). Each entry compiles its own GPU kernels.
CONFIGURATIONS = (
    *(("gaussian", width, "float32", ALL_DATA) for width in (2, 16, 768)),
    *(("gaussian", width, "float32", BASIC_DATA) for width in (64, 2048)),
    ("gaussian", 16, "float64", ALL_DATA),
    *(("gaussian", width, "float64", BASIC_DATA) for width in (2, 768)),
    ("laplacian", 100, "float32", ALL_DATA),
    *((kernel, 16, "float32", BASIC_DATA) for kernel in KERNELS if kernel != "gaussian"),
    *((kernel, 16, "float64", BASIC_DATA) for kernel in ("matern", "energy")),
)


def generate_data(name: str, width: int, dtype: str) -> tuple[np.ndarray, float]:
    """Returns the pooled rows and a bandwidth."""
    rng, rows = np.random.default_rng(1), generate_normal(X_ROW_COUNT + Y_ROW_COUNT, width)
    rows[X_ROW_COUNT:] += 0.05
    bandwidth = None
    match name:
        case "far from the origin":
            rows += MAX_OFFSETS[dtype]
        case "distant tight clusters":
            rows += 100 * rng.choice(rng.normal(size=(4, width)), len(rows))
            bandwidth = (2 * width) ** 0.5
        case "well separated":
            rows[X_ROW_COUNT:] += 30
            bandwidth = (2 * width) ** 0.5
        case "repeated rows":
            rows = rng.choice(rows[:3], len(rows))
        case "rectified":
            rows = np.maximum(rows, 0)
        case "binary":
            rows = rows > 0.5
        case "heavy tails":
            rows /= np.abs(rng.normal(size=(len(rows), 1)))
        case "narrow bandwidth":
            bandwidth = (2 * width) ** 0.5 / 5
    rows = rows.astype(dtype)
    distances = pdist(rows[::SUBSAMPLE_STEP])
    return rows, bandwidth or float(np.median(distances[distances > 0]))


def compute_kernel_scale(kernel: mk.Kernel, rows: np.ndarray) -> float:
    if np.isfinite(kernel.range).all():
        return kernel.range[1]
    subsample = rows[::SUBSAMPLE_STEP].astype(np.float64)
    return float(np.abs(kernel(subsample, subsample)).mean())


def compute_loss_and_gradient(loss: Callable[..., Tensor], *samples: Tensor) -> list[np.ndarray]:
    inputs = [torch.as_tensor(sample).detach().requires_grad_() for sample in samples]
    value = loss(*inputs)
    gradient = torch.cat(torch.autograd.grad(value, inputs))
    return [tensor.detach().cpu().double().numpy() for tensor in (value, gradient)]


def measure_errors(kernel_name: str, width: int, dtype: str, data_name: str) -> Iterator[object]:
    """Yields each error of ERROR_NAMES divided by its bound, or the exception that prevented it."""
    rows, bandwidth = generate_data(data_name, width, dtype)
    kernel = KERNELS[kernel_name](bandwidth * (width**0.5 if kernel_name == "laplacian_l1" else 1))
    scale = compute_kernel_scale(kernel, rows)
    bound = TOLERANCES[dtype] * scale
    # The terms of a row's gradient sum to about scale / (sample size × bandwidth).
    gradient_bound = GRADIENT_TOLERANCE_FACTOR * bound / (Y_ROW_COUNT * bandwidth)
    threads = {"n_threads": THREADS_PER_PROCESS}
    options, kernels = {"kernel": kernel} | threads, {"kernel_x": kernel, "kernel_y": kernel}

    def run_test(x: Tensor, y: Tensor) -> list[np.ndarray]:
        result = mk.mmd_test(x, y, scale=False, block_size=1, rng=0, **options)
        return [result.statistic, result.null_distribution]

    def compute_hsic(x: Tensor, y: Tensor) -> list[float]:
        return [mk.hsic(x[: len(y)], y, scale=False, **kernels, **threads)]

    def compute_hsic_loss(x: Tensor, y: Tensor) -> Tensor:
        return mk.torch.hsic(x[: len(y)], y, **kernels, **threads)

    # A bound of None is relative to the standard deviation of the expected values.
    checks = [
        (lambda x, y: [mk.mmd2(x, y, scale=False, **options)], [bound]),
        (run_test, [bound, None]),
        (compute_hsic, [bound * scale]),
        (
            partial(compute_loss_and_gradient, partial(mk.torch.mmd2, **options)),
            [bound, gradient_bound],
        ),
        (
            partial(compute_loss_and_gradient, compute_hsic_loss),
            [bound * scale, gradient_bound * scale],
        ),
    ]
    if kernel_name == "gaussian":
        kid_bound = TOLERANCES[dtype] * compute_kernel_scale(mk.Polynomial(), rows)
        checks += [
            (
                lambda x, y: [mk.kid(x, y, scale=False, block_size=1, **threads).estimate],
                [kid_bound],
            ),
            (lambda x, y: [mk.cmmd(x, y, block_size=1, **threads).estimate / 1000], [bound]),
        ]
    host_rows, device_rows = rows.astype(np.float64), torch.from_numpy(rows).to(DEVICE)
    for function, bounds in checks:
        try:
            results = [function(z[:X_ROW_COUNT], z[X_ROW_COUNT:]) for z in (host_rows, device_rows)]
            yield from [
                float(np.abs(actual - expected).max() / (limit or NULL_TOLERANCE * expected.std()))
                for expected, actual, limit in zip(*results, bounds, strict=True)
            ]
        except Exception as error:
            yield from [f"{type(error).__name__}: {str(error)[-300:]}"] * len(bounds)


def measure_configuration(configuration: tuple) -> list[list[object]]:
    torch.set_num_threads(THREADS_PER_PROCESS)
    *arguments, data_names = configuration
    return [list(measure_errors(*arguments, name)) for name in data_names]


def format_error(error: object) -> str:
    if isinstance(error, str):
        return "**failed**"
    return f"{error:.2f}" if error <= 1 else f"**{error:.3g}**"


def print_errors() -> None:
    print_header(
        f"Largest error over its bound, {X_ROW_COUNT:,} and {Y_ROW_COUNT:,} rows (above 1 in bold)",
        ["kernel", "d", "dtype", "data", *ERROR_NAMES],
    )
    errors = []
    # Processes compile their kernels concurrently. CUDA does not support fork.
    process_count = max(1, os.process_cpu_count() // THREADS_PER_PROCESS)
    with ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn")) as executor:
        tables = executor.map(measure_configuration, CONFIGURATIONS)
        for (*labels, data_names), table in zip(CONFIGURATIONS, tables, strict=True):
            for name, row in zip(data_names, table, strict=True):
                print_row(*labels, name, *map(format_error, row))
                errors += row
    violation_count = sum(isinstance(error, str) or not error <= 1 for error in errors)
    print(f"\n{violation_count} of {len(errors)} checks failed or exceeded their bound.")
    print(*sorted({error for error in errors if isinstance(error, str)}), sep="\n", flush=True)
