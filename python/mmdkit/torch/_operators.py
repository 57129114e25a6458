"""The custom operators that traced and compiled graphs call."""

import itertools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from .._backends.dispatch import find_device
from .._data.options import check_choice, check_count, check_flag
from .._execution.context import MAX_THREADS
from .._kernels.multiples import apply_median_multiples
from .._kernels.specification import KernelSpec
from .._types import MMDEstimator
from ._evaluation import evaluate_loss, select_output_device, select_output_dtype
from ._problem import LossInputs, LossOptions, LossOutputs

# The options that may hold NumPy numbers, and their defaults.
_DEFERRABLE_OPTIONS: dict[str, Any] = {
    "median_multiples": None,
    "normalize": False,
    "n_threads": None,
    "progress": None,
}


def call_operator(
    inputs: LossInputs, requires_grad: tuple[bool, ...], **options: Any
) -> LossOutputs:
    """`evaluate_loss` with the result of `encode_options`."""
    operator = _host_operator if find_device(inputs[:2]) is None else _device_operator
    value, *gradients = operator(list(inputs), list(requires_grad), **options)
    remaining = iter(gradients)
    return value, *[next(remaining) if is_required else None for is_required in requires_grad]


def encode_options(options: LossOptions) -> dict[str, Any]:
    """Returns the operator's keyword arguments."""
    # Dynamo traces NumPy numbers as arrays of unknown values, so they are validated at run time.
    deferred = {}
    for name, default in _DEFERRABLE_OPTIONS.items():
        if (tensor := _convert_numpy_option(getattr(options, name))) is not None:
            deferred[name], options = tensor, options._replace(**{name: default})
    x_spec = KernelSpec.from_kernel(
        apply_median_multiples(options.kernel_x, options.median_multiples)
    )
    y_spec = None if options.kernel_y is None else KernelSpec.from_kernel(options.kernel_y)
    # The operator's schema would coerce an option of the wrong type, or reject it as a torch error.
    n_threads, progress = options.n_threads, options.progress
    if n_threads is not None:
        n_threads = check_count("n_threads", n_threads, 1, MAX_THREADS)
    return {
        "x_structure": x_spec.structure,
        "x_parameters": list(x_spec.parameters),
        "y_structure": None if y_spec is None else y_spec.structure,
        "y_parameters": [] if y_spec is None else list(y_spec.parameters),
        "estimator": check_choice("estimator", options.estimator, ("unbiased", "biased", "linear")),
        "normalize": check_flag("normalize", options.normalize),
        "n_threads": n_threads,
        "progress": None if progress is None else check_flag("progress", progress),
        "deferred_names": " ".join(deferred),
        "deferred_values": list(deferred.values()),
    }


def _convert_numpy_option(value: object) -> Tensor | None:
    """Returns None unless Dynamo sees a NumPy array, or a sequence that contains one."""
    if not torch.compiler.is_dynamo_compiling():
        return None
    if isinstance(value, np.ndarray):
        return torch.as_tensor(value)
    if isinstance(value, list | tuple) and any(isinstance(item, np.ndarray) for item in value):
        return torch.stack([torch.as_tensor(item, dtype=torch.float64) for item in value])
    return None


# Kernel parameters are float arguments, so that Dynamo can trace them as symbolic values.
def _evaluate_operator(
    inputs: list[Tensor | None],
    requires_grad: list[bool],
    x_structure: str,
    x_parameters: list[float],
    y_structure: str | None,
    y_parameters: list[float],
    estimator: str,
    normalize: bool,
    n_threads: int | None,
    progress: bool | None,
    deferred_names: str,
    deferred_values: list[Tensor],
) -> list[Tensor]:
    """Returns the value and the required gradients."""
    options = LossOptions(
        KernelSpec(x_structure, tuple(x_parameters)).to_kernel(),
        None if y_structure is None else KernelSpec(y_structure, tuple(y_parameters)).to_kernel(),
        cast(MMDEstimator, estimator),
        normalize,
        n_threads,
        progress,
    )
    for name, tensor in zip(deferred_names.split(), deferred_values, strict=True):
        value: Any = tensor.tolist()
        options = options._replace(**{name: value})
    outputs = evaluate_loss(LossInputs._make(inputs), tuple(requires_grad), options)
    # Copies, because a compiled graph assumes that outputs are aligned and share no memory.
    return [
        output.clone(memory_format=torch.contiguous_format)
        for output in outputs
        if output is not None
    ]


def _create_fake_outputs(
    inputs: Sequence[Any], requires_grad: Sequence[bool], *options: object
) -> list[Tensor]:
    x, y = inputs[:2]
    value = torch.empty((), dtype=select_output_dtype(x, y), device=select_output_device(x, y))
    variables = itertools.compress(inputs, requires_grad)
    return [value, *[v.new_empty(v.shape, dtype=select_output_dtype(v)) for v in variables]]


# A CUDA graph could not replay the host operator's copies to and from the host.
_host_operator = torch.library.custom_op(
    "mmdkit::statistic", _evaluate_operator, mutates_args=(), tags=[torch.Tag.cudagraph_unsafe]
)
_device_operator = torch.library.custom_op(
    "mmdkit::device_statistic", _evaluate_operator, mutates_args=()
)
_host_operator.register_fake(_create_fake_outputs)
_device_operator.register_fake(_create_fake_outputs)
