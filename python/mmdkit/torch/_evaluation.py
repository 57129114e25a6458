"""Evaluation of a loss and its derivatives on plain tensors, on the host or on a GPU."""

from typing import Any

import torch
from torch import Tensor

from .._backends.dispatch import select_device
from .._data.options import check_choice, check_flag
from ._host import evaluate_on_host
from ._problem import LossInputs, LossOptions, LossOutputs
lazy from ._device import evaluate_on_device


def evaluate_loss(
    inputs: LossInputs, requires_grad: tuple[bool, ...], options: LossOptions
) -> LossOutputs:
    """With `inputs.directions`, the gradients are replaced by their derivatives along those."""
    estimators = ("unbiased", "biased", "linear")[: 2 if options.kernel_y else 3]
    check_choice("estimator", options.estimator, estimators)
    check_flag("normalize", options.normalize)
    x, y = inputs[:2]
    results = None
    if (device := select_device((x, y))) is not None:
        results = evaluate_on_device(device, inputs, requires_grad, options)
    value: Any
    value, *gradients = results or evaluate_on_host(inputs, requires_grad, options)
    dtype, device = select_output_dtype(x, y), select_output_device(x, y)
    # `full` copies nothing from the host, so it does not wait for a GPU.
    is_tensor = isinstance(value, Tensor)
    return (
        value.to(device, dtype) if is_tensor else torch.full((), value, dtype=dtype, device=device),
        *map(_convert_gradient, gradients, inputs[:3], strict=True),
    )


def select_output_dtype(*tensors: Tensor) -> torch.dtype:
    """At least float32: a half-precision gradient would underflow before loss scaling applies."""
    return torch.float64 if torch.float64 in [tensor.dtype for tensor in tensors] else torch.float32


def select_output_device(x: Tensor, y: Tensor) -> torch.device:
    return y.device if x.device.type == "cpu" else x.device


def _convert_gradient(gradient: Any, tensor: Tensor | None) -> Tensor | None:
    """Returns `gradient` with the shape and device of the input `tensor`."""
    if gradient is None or tensor is None:
        return None
    gradient = gradient if tensor.ndim == 2 else gradient.reshape(tensor.shape)
    return torch.as_tensor(gradient, dtype=select_output_dtype(tensor), device=tensor.device)
