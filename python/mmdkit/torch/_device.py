"""A loss on a GPU, without waiting for it. The host reads no value, so it validates only shapes."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from .._backends.operator import GramOperator
from .._backends.triton.resident import ResidentBackend
from .._backends.triton.tasks import MAX_ROW_COUNT
from .._data.rows import RowSet
from .._execution.context import ExecutionContext
from .._gram.gradients import ValueAndGradients
from .._gram.precision import MIN_FLOAT32_RATIO
from .._independence.estimators import compute_centered_terms
from .._independence.gradients import HSICProblem
from .._kernels.base import Kernel
from .._kernels.families import Linear
from .._kernels.multiples import apply_median_multiples
from .._kernels.specification import (
    CompiledKernel,
    accepts_categories,
    compile_kernel,
    fill_bandwidths,
)
from .._kernels.terms import RADIAL_PROFILES, Metric, Term
from .._types import FloatArray, QuadraticEstimator
from ._derivatives import compute_hsic_derivatives, compute_mmd_derivatives
from ._median import compute_median_distance
from ._problem import LossInputs, LossOptions


def evaluate_on_device(
    device: torch.device, inputs: LossInputs, requires_grad: tuple[bool, ...], options: LossOptions
) -> ValueAndGradients | None:
    """Returns None for invalid shapes or types, for which the host path raises the error."""
    x, y = inputs.x, inputs.y
    for tensor in (x, y):
        if tensor.is_complex() or not (tensor.ndim and tensor.numel()):
            return None
        if not options.min_rows <= len(tensor) <= MAX_ROW_COUNT // 2:
            return None
    if options.kernel_y is None:
        evaluate, shapes_match = _evaluate_mmd2, x.numel() * len(y) == y.numel() * len(x)
    else:
        evaluate, shapes_match = _evaluate_hsic, len(x) == len(y)
    if not shapes_match:
        return None
    backend = ResidentBackend(ExecutionContext(options.n_threads, options.progress), device)
    return evaluate(backend, inputs, requires_grad, options)


def _evaluate_mmd2(
    backend: ResidentBackend,
    inputs: LossInputs,
    requires_grad: tuple[bool, ...],
    options: LossOptions,
) -> ValueAndGradients:
    kernel = apply_median_multiples(options.kernel_x, options.median_multiples)
    gram = _build_operator(backend, inputs[:2], kernel, inputs, 0, power=1)
    convert_rows = functools.partial(_convert_rows, backend)
    return compute_mmd_derivatives(
        backend, gram, options.estimator, inputs, requires_grad, convert_rows
    )


def _evaluate_hsic(
    backend: ResidentBackend,
    inputs: LossInputs,
    requires_grad: tuple[bool, ...],
    options: LossOptions,
) -> ValueAndGradients:
    estimator = cast(QuadraticEstimator, options.estimator)
    x = _build_operator(backend, [inputs.x], options.kernel_x, inputs, 0, power=2)
    y = _build_operator(backend, [inputs.y], cast(Kernel, options.kernel_y), inputs, 1, power=2)
    convert_rows = functools.partial(_convert_rows, backend)

    def evaluate(x: GramOperator, y: GramOperator) -> tuple[HSICProblem, ValueAndGradients]:
        terms = compute_centered_terms(backend, x, y, estimator)
        problem = HSICProblem(terms, estimator, options.normalize)
        return problem, compute_hsic_derivatives(
            backend, problem, inputs, requires_grad, convert_rows
        )

    if not (x.use_float32 and y.use_float32):
        return evaluate(x.to_float64(), y.to_float64())[1]
    problem, result = evaluate(x, y)
    flags: list[Any] = [
        variable.squares < MIN_FLOAT32_RATIO**2 * variable.raw_squares
        for variable in problem.terms[:2]
        if _may_be_nearly_constant(variable.gram) or inputs.median_factors is not None
    ]
    if not flags:
        return result
    # The retry in float64 is always launched, and the device skips it unless a flag is set.
    backend.condition = needs_retry = flags[0] | flags[-1]
    fields: list[Any] = [
        torch.where(needs_retry, retried, first) if isinstance(first, Tensor) else first
        for first, retried in zip(result, evaluate(x.to_float64(), y.to_float64())[1], strict=True)
    ]
    return ValueAndGradients(*fields)


def _may_be_nearly_constant(gram: GramOperator) -> bool:
    """Whether the kernel has a length scale that does not follow the spread of the rows."""
    return any(
        not factor.is_relative and (factor.offset or factor.profile in RADIAL_PROFILES)
        for term in gram.kernels[0]
        for factor in term.factors
    )


def _build_operator(
    backend: ResidentBackend,
    tensors: Sequence[Tensor],
    kernel: Kernel,
    inputs: LossInputs,
    index: int,
    power: int,
) -> GramOperator:
    """Returns the operator of kernel number `index` on the pooled `tensors`."""
    has_labels = accepts_categories(kernel) and not any(map(torch.is_floating_point, tensors))
    arrays: Any = tuple([_flatten_rows(tensor, backend.device, has_labels) for tensor in tensors])
    rows = RowSet(arrays, 1.0)
    (terms, magnitude), median_metrics = _compile_kernel(kernel, rows.column_count)
    use_float32 = backend.supports_float32(rows, [terms], magnitude, power)
    if type(kernel) is Linear and inputs.weights is None:  # so that inner products do not cancel
        rows = rows._replace(origin=arrays[0].mean(0, dtype=torch.float64))
    metric_factors = {}
    for metric in median_metrics:
        median = compute_median_distance(backend, torch.cat(arrays), metric, inputs.weights)
        if inputs.median_factors is not None:
            median = median * inputs.median_factors[index]
        metric_factors[metric] = median ** (-2 if metric is Metric.SQUARED_EUCLIDEAN else -1)
    return GramOperator(
        rows, magnitude, (terms,), use_float32=use_float32, metric_factors=metric_factors
    )


@functools.lru_cache(maxsize=64)
def _compile_kernel(kernel: Kernel, column_count: int) -> tuple[CompiledKernel, set[Metric]]:
    """Returns the kernel for a median distance of 1, and the metrics whose median it needs."""
    unit = compile_kernel(fill_bandwidths(kernel, lambda _: 1.0), column_count, 1.0)
    doubled = compile_kernel(fill_bandwidths(kernel, lambda _: 2.0), column_count, 1.0)
    terms = tuple(
        Term(
            weight,
            tuple(
                a._replace(is_relative=a != b) for a, b in zip(factors, other.factors, strict=True)
            ),
        )
        for (weight, factors), other in zip(unit.terms, doubled.terms, strict=True)
    )
    metrics = {factor.metric for term in terms for factor in term.factors if factor.is_relative}
    return unit._replace(terms=terms), metrics


def _flatten_rows(tensor: Tensor, device: torch.device, has_labels: bool) -> Tensor:
    if not tensor.is_floating_point():
        dtype = torch.int64 if has_labels else torch.float64
    else:
        dtype = torch.float64 if tensor.dtype == torch.float64 else torch.float32
    return (tensor if tensor.ndim == 2 else tensor.reshape(len(tensor), -1)).to(device, dtype)


def _convert_rows(backend: ResidentBackend, tensor: Tensor) -> FloatArray:
    return cast(FloatArray, tensor.reshape(len(tensor), -1).to(backend.device, torch.float64))
