"""The autograd functions of a loss and of its gradients.

The forward pass computes the gradients with the value, and the backward pass only scales them.
They are outputs, so differentiating them reaches the backward pass as a direction.
"""

import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from ._evaluation import evaluate_loss, select_output_device, select_output_dtype
from ._operators import call_operator, encode_options
from ._problem import VARIABLE_COUNT, LossInputs, LossOptions, LossOutputs

# Takes the inputs, and whether each variable requires a gradient.
type LossEvaluator = Callable[[LossInputs, tuple[bool, ...]], LossOutputs]

_PLAIN_TENSOR_TYPES = (Tensor, torch.nn.Parameter)


def compute_loss(inputs: LossInputs, options: LossOptions) -> Tensor:
    """Returns the differentiable value of the loss."""
    if torch.compiler.is_compiling():
        loss: Tensor = _record_loss_in_graph(*inputs, **encode_options(options))
        return loss
    return _record_loss(inputs, functools.partial(_evaluate_eagerly, options=options))


def _evaluate_eagerly(
    inputs: LossInputs, requires_grad: tuple[bool, ...], options: LossOptions
) -> LossOutputs:
    """Bypasses the operator, whose overhead is significant, unless PyTorch must see the call."""
    if is_in_torch_dispatch_mode() or any(
        tensor.is_meta or type(tensor) not in _PLAIN_TENSOR_TYPES
        for tensor in inputs
        if tensor is not None
    ):
        return call_operator(inputs, requires_grad, **encode_options(options))
    return evaluate_loss(inputs, requires_grad, options)


# If Dynamo traced this function, it would miss that a torch.func transform requires a gradient.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _record_loss_in_graph(*inputs: Tensor | None, **operator_arguments: Any) -> Tensor:
    return _record_loss(
        LossInputs._make(inputs), functools.partial(call_operator, **operator_arguments)
    )


def _record_loss(inputs: LossInputs, evaluator: LossEvaluator) -> Tensor:
    is_recording = torch.is_grad_enabled()
    requires_grad = [
        is_recording and v is not None and v.requires_grad for v in inputs[:VARIABLE_COUNT]
    ]
    return _apply_loss_function(_Call(evaluator, tuple(requires_grad)), *inputs)[0]


@dataclass(frozen=True)
class _Call:
    """One argument for everything but the tensors, which PyTorch's transforms leave unopened."""

    evaluator: LossEvaluator
    requires_grad: tuple[bool, ...]


class _LossFunction(torch.autograd.Function):
    @staticmethod
    def forward(*arguments: Any) -> LossOutputs:
        call: _Call = arguments[0]
        return call.evaluator(LossInputs._make(arguments[1:]), call.requires_grad)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: LossOutputs) -> None:
        ctx.call = inputs[0]
        ctx.save_for_backward(*inputs[1:], *output[1:])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(
        ctx: Any, grad_output: Tensor | None, *directions: Tensor | None
    ) -> tuple[Any, ...]:
        saved, requires_grad = ctx.saved_tensors, ctx.needs_input_grad[1 : 1 + VARIABLE_COUNT]
        inputs, gradients = LossInputs._make(saved[:-VARIABLE_COUNT]), saved[-VARIABLE_COUNT:]
        call = _Call(ctx.call.evaluator, requires_grad)
        input_grads: list[Tensor | None] = [None] * len(inputs)
        if any(direction is not None for direction in inputs.directions):
            # These outputs are Hessian products, which are linear in the directions and symmetric.
            call = _Call(call.evaluator, ctx.needs_input_grad[-VARIABLE_COUNT:])
            input_grads[-VARIABLE_COUNT:] = _multiply_hessian(call, inputs, directions)
            return None, *input_grads
        input_grads[:VARIABLE_COUNT] = _multiply_hessian(call, inputs, directions)
        if grad_output is None:
            return None, *input_grads
        # Inside a torch.func transform, Tensor.requires_grad ignores the outer transforms, so the
        # forward pass can omit a required gradient.
        if any(map(operator.gt, requires_grad, ctx.call.requires_grad, strict=True)):
            gradients = _apply_loss_function(call, *inputs)[1:]
        # Under vmap, PyTorch cannot broadcast an empty batch of scalars, hence the reshape.
        scale = grad_output.reshape(1)
        for index in itertools.compress(range(VARIABLE_COUNT), requires_grad):
            addend = gradients[index] * scale.to(gradients[index])
            input_grads[index] = (
                addend if input_grads[index] is None else input_grads[index] + addend
            )
        return None, *input_grads

    @staticmethod
    def vmap(
        info: Any, in_dims: tuple[int | None, ...], call: _Call, *inputs: Tensor | None
    ) -> tuple[tuple[Tensor | None, ...], tuple[int | None, ...]]:
        if info.batch_size:
            slices = [
                [tensor] * info.batch_size
                if tensor is None or axis is None
                else tensor.unbind(axis)
                for tensor, axis in zip(inputs, in_dims[1:], strict=True)
            ]
            results = [
                _apply_loss_function(call, *tensors) for tensors in zip(*slices, strict=True)
            ]
            outputs = [
                None if parts[0] is None else torch.stack(parts)
                for parts in zip(*results, strict=True)
            ]
        else:
            outputs = _create_empty_batch(LossInputs._make(inputs), in_dims[1:], call.requires_grad)
        return tuple(outputs), tuple(None if output is None else 0 for output in outputs)


def _multiply_hessian(
    call: _Call, inputs: LossInputs, directions: Sequence[Tensor | None]
) -> Sequence[Tensor | None]:
    if not any(call.requires_grad) or all(direction is None for direction in directions):
        return [None] * VARIABLE_COUNT
    variables = [None if v is None else _apply_derivative_limit(v) for v in inputs[:VARIABLE_COUNT]]
    return _apply_loss_function(
        call, *variables, *inputs[VARIABLE_COUNT:-VARIABLE_COUNT], *directions
    )[1:]


class _DerivativeLimit(torch.autograd.Function):
    """The identity. It raises only if autograd goes on to a Hessian product's variables."""

    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: Tensor) -> Tensor:
        return tensor.view_as(tensor)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> NoReturn:
        raise NotImplementedError("mmdkit.torch does not support third derivatives")


def _create_empty_batch(
    inputs: LossInputs, axes: tuple[int | None, ...], requires_grad: tuple[bool, ...]
) -> list[Tensor | None]:
    """Returns the outputs for no slices. The value depends on the inputs, so it has a backward."""
    dtype, device = (
        select_output_dtype(inputs.x, inputs.y),
        select_output_device(inputs.x, inputs.y),
    )
    value = torch.zeros(0, dtype=dtype, device=device)
    gradients: list[Tensor | None] = [None] * VARIABLE_COUNT
    for index, (tensor, axis) in enumerate(zip(inputs[:VARIABLE_COUNT], axes, strict=False)):
        if tensor is None:
            continue
        value = value + tensor.sum().to(value)
        if requires_grad[index]:
            shape = tensor.shape if axis is None else tensor.movedim(axis, 0).shape[1:]
            gradients[index] = tensor.new_zeros((0, *shape), dtype=select_output_dtype(tensor))
    return [value, *gradients]


# `apply` inspects this signature on every call, which would take a tenth of a small loss's time.
vars(_LossFunction.forward)["__signature__"] = inspect.signature(_LossFunction.forward)

_apply_loss_function: Callable[..., LossOutputs] = _LossFunction.apply
_apply_derivative_limit: Callable[[Tensor], Tensor] = _DerivativeLimit.apply
