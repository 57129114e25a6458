"""A loss in the CPU core, on validated NumPy arrays."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from .._backends.cpu.thread_limits import get_default_thread_count
from .._backends.dispatch import create_backend
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.identifiers import validate_weights
from .._data.rows import RowSet
from .._data.samples import check_row_count, validate_paired_samples, validate_two_samples
from .._gram.bandwidth import create_median_rule
from .._gram.construction import build_gram_operator
from .._gram.gradients import ValueAndGradients
from .._independence.estimators import compute_hsic_terms
from .._independence.gradients import HSICProblem
from .._kernels.base import Kernel
from .._kernels.multiples import apply_median_multiples
from .._kernels.specification import accepts_categories, fill_bandwidths
from .._two_sample.api import mmd2
from .._types import Array, FloatArray, QuadraticEstimator
from ..exceptions import NumericRangeError
from ._derivatives import compute_hsic_derivatives, compute_mmd_derivatives
from ._problem import LossInputs, LossOptions

# One weight that dominates the others has a feature whose square could overflow.
MAX_FLOAT32_FEATURE = 1e15


def evaluate_on_host(
    inputs: LossInputs, requires_grad: tuple[bool, ...], options: LossOptions
) -> ValueAndGradients:
    if options.n_threads is None:
        n_threads = min(get_default_thread_count(), torch.get_num_threads())
        options = options._replace(n_threads=n_threads)
    evaluate = _evaluate_mmd2 if options.kernel_y is None else _evaluate_hsic
    with create_backend(options.n_threads, options.progress) as backend:
        result = evaluate(backend, inputs, requires_grad, options)
    is_float32 = torch.float64 not in (inputs.x.dtype, inputs.y.dtype)
    if is_float32 and abs(result.value) > torch.finfo(torch.float32).max:
        raise NumericRangeError(
            f"the loss {result.value:.3g} overflows float32; rescale the data, or pass float64"
        )
    return result


def _evaluate_mmd2(
    backend: Backend, inputs: LossInputs, requires_grad: tuple[bool, ...], options: LossOptions
) -> ValueAndGradients:
    x, y = _convert_to_array(inputs.x), _convert_to_array(inputs.y)
    kernel = apply_median_multiples(options.kernel_x, options.median_multiples)
    estimator, n_threads, progress = options.estimator, options.n_threads, options.progress
    if not any(requires_grad) and inputs.weights is None and inputs.median_factors is None:
        # `mmd2` has faster algorithms for the value alone.
        value = mmd2(
            x, y, kernel=kernel, estimator=estimator, n_threads=n_threads, progress=progress
        )
        return ValueAndGradients(value)
    rows, m, n, _ = validate_two_samples(x, y, min_rows=options.min_rows)
    median_rows = rows
    if inputs.weights is not None:
        x_weights, y_weights = np.split(_convert_to_array(inputs.weights), [m])
        named_weights = {"weights[0]": x_weights, "weights[1]": y_weights}
        weights = validate_weights(named_weights, (m, n), "importance", omit_missing=False)
        for name, values in (("x", x_weights), ("y", y_weights)):
            check_row_count(int(np.count_nonzero(values)), name, options.min_rows)
        median_rows = rows.select_rows(np.flatnonzero(weights))
    kernel = _resolve_bandwidths(backend, kernel, median_rows, inputs, 0)
    # The weighted unbiased estimate changes with the origin of the linear kernel.
    gram = build_gram_operator(backend, rows, kernel, allow_shift=inputs.weights is None)
    if inputs.weight_features is not None and inputs.weight_features.max() > MAX_FLOAT32_FEATURE:
        gram = gram.to_float64()
    return compute_mmd_derivatives(backend, gram, estimator, inputs, requires_grad, _convert_rows)


def _evaluate_hsic(
    backend: Backend, inputs: LossInputs, requires_grad: tuple[bool, ...], options: LossOptions
) -> ValueAndGradients:
    kernels = options.kernel_x, cast(Kernel, options.kernel_y)
    samples = validate_paired_samples(
        _convert_to_array(inputs.x),
        _convert_to_array(inputs.y),
        allow_categories=(accepts_categories(kernels[0]), accepts_categories(kernels[1])),
        min_rows=options.min_rows,
    )

    def build_operator(index: int, rows: RowSet) -> GramOperator:
        kernel = _resolve_bandwidths(backend, kernels[index], rows, inputs, index)
        return build_gram_operator(backend, rows, kernel, power=2)

    grams = build_operator(0, samples.x), build_operator(1, samples.y)
    estimator = cast(QuadraticEstimator, options.estimator)
    # The norms detect a nearly constant kernel, whose centered entries require float64.
    with_norms = options.normalize or any(requires_grad)
    terms = compute_hsic_terms(backend, *grams, estimator, with_norms=with_norms)
    problem = HSICProblem(terms, estimator, options.normalize)
    return compute_hsic_derivatives(backend, problem, inputs, requires_grad, _convert_rows)


def _resolve_bandwidths(
    backend: Backend, kernel: Kernel, rows: RowSet, inputs: LossInputs, index: int
) -> Kernel:
    median_rule = create_median_rule(backend, rows)
    factor = 1.0 if inputs.median_factors is None else float(inputs.median_factors[index])
    return fill_bandwidths(kernel, lambda metric: factor * median_rule(metric))


def _convert_to_array(tensor: Tensor) -> Array:
    if tensor.dtype.itemsize < 4 and tensor.is_floating_point():
        tensor = tensor.float()  # NumPy has no bfloat16
    return tensor.numpy(force=True)


def _convert_rows(tensor: Tensor) -> FloatArray:
    return _convert_to_array(tensor).reshape(len(tensor), -1).astype(np.float64)
