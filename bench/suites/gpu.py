"""Accuracy and speed on a CUDA device, against KeOps and compiled PyTorch."""

import functools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

lazy import torch
lazy from torch import Tensor

import mmdkit as mk
from harness import (
    format_duration,
    format_ratio,
    generate_normal,
    is_installed,
    print_header,
    print_row,
)
lazy import mmdkit.torch as losses
lazy from baselines import gpu as peers
lazy from gpu_accuracy import print_errors
lazy from suites.losses import compute_dense_hsic, compute_dense_mmd2, compute_squares_with_addmm

DEVICE = "cuda"
ROW_COUNT, RESAMPLE_COUNT = 100_000, 999
LOSS_SHAPES = ((4096, 64), (8192, 64), (16_384, 64), (256, 256))
TILE_SIZES, STRIP_COUNTS, KEOPS_BACKENDS = (4096, 8192, 16_384), (1, 4), ("GPU_1D", "GPU_2D")
# A call is repeated for about this long, so a slower one is timed once.
DURATION_SECONDS = 0.2
MAX_KEOPS_SECONDS, KEOPS_PROBE_ROW_COUNT = 3.0, 384

type Call = Callable[[], object]


class Measurement(NamedTuple):
    seconds: float
    megabytes: float | None = None  # from PyTorch's allocator, beyond the inputs
    value: float | None = None  # None if `seconds` is extrapolated


type Benchmark = Callable[[], Measurement]


def require_cuda(case: Callable[[], None]) -> Callable[[], None]:
    @functools.wraps(case)
    def run_case() -> None:
        if not (is_installed("torch") and torch.cuda.is_available()):
            print(f"Skipped {case.__name__}: it needs PyTorch and a CUDA device.")
            return
        print(f"\n## {torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
        case()

    return run_case


def measure_call(call: Call) -> Measurement:
    """Returns the median time of synchronized calls, after one call that compiles."""
    result = call()
    value = float(getattr(result, "statistic", getattr(result, "estimate", result)))
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    initial_bytes, times = torch.cuda.memory_allocated(), []
    deadline = time.perf_counter() + DURATION_SECONDS
    while (start := time.perf_counter()) < deadline:
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    megabytes = (torch.cuda.max_memory_allocated() - initial_bytes) / 1e6
    return Measurement(statistics.median(times), megabytes, value)


def measure_fastest(function: Callable[..., object], settings: Sequence[object]) -> Measurement:
    """Raises the first error only if every setting fails."""
    measurements, errors = [], []
    for setting in settings:
        try:
            measurements.append(measure_call(partial(function, setting)))
        except Exception as error:
            errors.append(error)
    if not measurements:
        raise errors[0]
    return min(measurements)


def measure_graph_replay(call: Call) -> Measurement:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        # A synchronization during the capture would leave the later measurements unusable.
        torch.cuda.set_sync_debug_mode("error")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        with torch.cuda.graph(graph, stream=stream):
            value = call()

    def replay_graph() -> Tensor:
        graph.replay()
        return value

    return measure_call(replay_graph)._replace(megabytes=None)


def measure_with_tf32(call: Call) -> Measurement:
    torch.set_float32_matmul_precision("high")
    try:
        return measure_call(call)
    finally:
        torch.set_float32_matmul_precision("highest")


def compare_benchmarks(
    title: str, benchmarks: Mapping[str, Benchmark], expected: float | None = None
) -> None:
    """Prints one table, with times relative to the first entry and errors from `expected`."""
    print_header(title, ["", "time", "relative time", "peak memory", "value", "error"])
    first_seconds = None
    for index, (name, benchmark) in enumerate(benchmarks.items()):
        try:
            seconds, megabytes, value = benchmark()
        except Exception as error:
            print_row(name, f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")
            continue
        first_seconds = first_seconds if index else seconds
        has_error = not (value is None or expected is None or "median" in name)
        print_row(
            name,
            format_duration(seconds) + " (extrapolated)" * (value is None),
            format_ratio(seconds / first_seconds) if first_seconds else "",
            "" if megabytes is None else f"{megabytes:,.0f} MB",
            "" if value is None else f"{value:.7g}",
            f"{abs(value - expected):.0e}" if has_error else "",
        )


def generate_samples(m: int, n: int, d: int, dtype: str = "float32") -> tuple[Tensor, Tensor]:
    """Returns rows whose median distance is about 1, the bandwidth of every implementation."""
    rows = torch.from_numpy(generate_normal(m + n, d, dtype=dtype)).to(DEVICE)
    return rows[:m] / (2 * d) ** 0.5, (rows[m:] + 0.05) / (2 * d) ** 0.5


def compute_expected_mmd2(x: Tensor, y: Tensor, profile: peers.Profile) -> float:
    x, y = x.detach().double(), y.detach().double()
    return float(peers.compute_tiled_mmd2(x, y, profile, TILE_SIZES[1], should_compile=False))


def measure_keops(
    function: Callable[[int], Tensor], x: Tensor, y: Tensor, labels: Tensor | None = None
) -> Measurement:
    """Extrapolates from a few columns to half the Gram matrix, if that exceeds the time limit."""
    pooled = torch.cat([x, y])

    def compute_columns() -> Tensor:
        gram = peers.build_keops_gram(pooled, pooled[:KEOPS_PROBE_ROW_COUNT])
        return (gram.sum(1) if labels is None else gram @ labels[:KEOPS_PROBE_ROW_COUNT])[0, 0]

    seconds = measure_call(compute_columns).seconds * len(pooled) / KEOPS_PROBE_ROW_COUNT / 2
    if seconds > MAX_KEOPS_SECONDS:
        return Measurement(seconds)
    return measure_fastest(function, STRIP_COUNTS if seconds < 1 else STRIP_COUNTS[-1:])


def compare_statistic(
    name: str,
    x: Tensor,
    y: Tensor,
    call: Callable[..., object],
    kernel: mk.Kernel,
    profile: peers.Profile,
    *,
    labels: Tensor | None = None,
    is_target: bool = False,
) -> None:
    """Compares the statistic, or with `labels` the test. The peers get their labels untimed."""

    def run_tiled(tile_size: int) -> Tensor:
        if labels is None:
            return peers.compute_tiled_mmd2(x, y, profile, tile_size)
        return peers.compute_tiled_null(x, y, labels, tile_size)[0]

    def run_keops(strip_count: int) -> Tensor:
        if labels is None:
            return peers.compute_keops_mmd2(x, y, profile, strip_count)
        return peers.compute_keops_null(x, y, labels, strip_count)[0]

    tile_sizes = TILE_SIZES if is_target else TILE_SIZES[1:2]
    benchmarks = {
        "mmdkit": partial(measure_call, partial(call, x, y, kernel=kernel)),
        "tiled, compiled PyTorch": partial(measure_fastest, run_tiled, tile_sizes),
        "KeOps": partial(measure_keops, run_keops, x, y, labels),
    }
    if is_target:
        benchmarks |= {
            "mmdkit, median bandwidth": partial(measure_call, partial(call, x, y)),
            "PyTorch with TF32": partial(measure_with_tf32, partial(run_tiled, TILE_SIZES[1])),
        }
    compare_benchmarks(
        f"{name}, {kernel}, {len(x):,} and {len(y):,} rows, d={x.shape[1]}, {x.dtype}",
        benchmarks,
        compute_expected_mmd2(x, y, profile),
    )


def run_training_step(loss: Callable[..., Tensor], x: Tensor, y: Tensor, *options: str) -> Tensor:
    value = loss(x, y, *options)
    torch.autograd.grad(value, [rows for rows in (x, y) if rows.requires_grad])
    return value.detach()


def compare_mmd_loss(n: int, d: int, *, y_requires_grad: bool) -> None:
    x, y = generate_samples(n, n, d)
    x.requires_grad_(), y.requires_grad_(y_requires_grad)
    fixed, median, dense, keops, analytic_keops = (
        partial(run_training_step, loss, x, y)
        for loss in (
            partial(losses.mmd2, kernel=mk.Gaussian(1)),
            losses.mmd2,
            peers.compile_function(peers.compute_dense_loss),
            peers.compute_keops_loss,
            peers.compute_analytic_keops_loss,
        )
    )
    compare_benchmarks(
        f"MMD loss and gradient for {'x and y' if y_requires_grad else 'x'}, n={n:,}, d={d}",
        {
            "mmdkit": partial(measure_call, fixed),
            "compiled dense PyTorch": partial(measure_call, dense),
            "KeOps": partial(measure_fastest, keops, KEOPS_BACKENDS),
            "KeOps, analytic gradient": partial(measure_fastest, analytic_keops, KEOPS_BACKENDS),
            "mmdkit, median bandwidth": partial(measure_call, median),
            "compiled dense PyTorch, CUDA graph": partial(measure_graph_replay, dense),
            "mmdkit, CUDA graph": partial(measure_graph_replay, fixed),
            "mmdkit, median bandwidth, CUDA graph": partial(measure_graph_replay, median),
        },
        compute_expected_mmd2(x, y, peers.evaluate_gaussian),
    )


def compute_gradient_penalty(loss: Callable[..., Tensor], x: Tensor, y: Tensor) -> Tensor:
    return torch.autograd.grad(loss(x, y), x, create_graph=True)[0].square().sum()


def compare_other_losses(n: int, d: int) -> None:
    x, y = generate_samples(n, n, d)
    x.requires_grad_()
    kernel, squares = mk.Gaussian(1), {"compute_squares": compute_squares_with_addmm}
    dense_mmd2 = partial(compute_dense_mmd2, bandwidths=(1,), **squares)
    dense_hsic = partial(compute_dense_hsic, bandwidths=(1, 1), **squares)
    for title, implementations in {
        "HSIC loss": (
            partial(losses.hsic, kernel_x=kernel, kernel_y=kernel, estimator="biased"),
            dense_hsic,
            peers.compile_function(lambda x, y: dense_hsic(x, y)),
        ),
        "Gradient penalty": (
            partial(compute_gradient_penalty, partial(losses.mmd2, kernel=kernel)),
            partial(compute_gradient_penalty, dense_mmd2),
            # A compiled function has no second derivative, so the first is traced into it.
            peers.compile_function(lambda x, y: torch.func.grad(dense_mmd2)(x, y).square().sum()),
        ),
    }.items():
        names = ("mmdkit", "dense PyTorch", "compiled dense PyTorch")
        compare_benchmarks(
            f"{title} and gradient for x, n={n:,}, d={d}",
            {
                name: partial(measure_call, partial(run_training_step, loss, x, y))
                for name, loss in zip(names, implementations, strict=True)
            },
        )


def compare_hsic(n: int, x_width: int, y_width: int) -> None:
    x, y = generate_samples(n, 0, x_width)[0], generate_samples(n, 0, y_width)[0]
    y[:, 0] += x[:, 0]
    kernels = {"kernel_x": mk.Gaussian(1), "kernel_y": mk.Gaussian(1)}
    compare_benchmarks(
        f"hsic, n={n:,}, d={x_width} and {y_width}",
        {
            "mmdkit": partial(measure_call, partial(mk.hsic, x, y, **kernels)),
            "tiled, compiled PyTorch": partial(
                measure_call, partial(peers.compute_tiled_hsic, x, y, TILE_SIZES[1])
            ),
            "KeOps": partial(
                measure_fastest, partial(peers.compute_keops_hsic, x, y), KEOPS_BACKENDS
            ),
        },
    )


@require_cuda
def benchmark_accuracy() -> None:
    print_errors()


@require_cuda
def benchmark_statistics() -> None:
    gaussian = mk.Gaussian(1), peers.evaluate_gaussian
    for d in (16, 768):
        x, y = generate_samples(ROW_COUNT, ROW_COUNT, d)
        compare_statistic("mmd2", x, y, mk.mmd2, *gaussian, is_target=True)
        labels, test = peers.generate_labels(len(x), RESAMPLE_COUNT, x), partial(mk.mmd_test, rng=0)
        compare_statistic("mmd_test", x, y, test, *gaussian, labels=labels, is_target=True)


@require_cuda
def benchmark_losses() -> None:
    for y_requires_grad in (True, False):
        for n, d in LOSS_SHAPES:
            compare_mmd_loss(n, d, y_requires_grad=y_requires_grad)
    compare_other_losses(*LOSS_SHAPES[0])


@require_cuda
def benchmark_shapes() -> None:
    m, n, gaussian = 30_011, 17_389, (mk.Gaussian(1), peers.evaluate_gaussian)
    for shape in ((m, n, 3), (m, n, 100), (3001, 1777, 1000), (m, n, 33, "float64")):
        compare_statistic("mmd2", *generate_samples(*shape), mk.mmd2, *gaussian)
    for kernel, profile in (
        (mk.Laplacian(1), peers.evaluate_laplacian),
        (mk.Matern(1), peers.evaluate_matern),
        (mk.Energy(), peers.evaluate_energy),
    ):
        compare_statistic("mmd2", *generate_samples(m, n, 33), mk.mmd2, kernel, profile)
    polynomial = mk.Polynomial(gamma=1), peers.evaluate_polynomial
    compare_statistic("kid", *generate_samples(m, n, 2048), mk.kid, *polynomial)
    compare_hsic(m, 33, 4)
