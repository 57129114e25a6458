"""Backend selection."""

import functools
import importlib.util
import sys
from collections.abc import Iterable
from typing import Any

from .._execution.context import ExecutionContext
from .._types import Client, Data
from .cpu import CpuBackend
from .protocol import Backend
lazy from .triton.backend import TritonBackend
lazy from .triton.self_check import is_working_device

MIN_COMPUTE_CAPABILITY = (8, 0)  # Triton's


def create_backend(
    n_threads: int | None = None,
    progress: bool | None = None,
    client: Client = None,
    inputs: Iterable[Data] = (),
) -> Backend:
    """Returns the backend for one public call: a GPU's if one of `inputs` is in its memory."""
    context = ExecutionContext(n_threads, progress, client)
    if client is None and "torch" in sys.modules and (device := select_device(inputs)) is not None:
        return TritonBackend(context, device)
    return CpuBackend(context)


def select_device(inputs: Iterable[Data]) -> Any:
    """Returns the result of `find_device`, or None if that device does not work."""
    device = find_device(inputs)
    return device if device is not None and is_working_device(device) else None


def find_device(inputs: Iterable[Data]) -> Any:
    """Returns the first supported `torch.device` among tensors and lists of them, or None."""
    for data in inputs:
        item = data[0] if isinstance(data, list | tuple) and data else data
        if isinstance(item, sys.modules["torch"].Tensor) and is_supported_device(item.device):
            return item.device
    return None


@functools.cache
def is_supported_device(device: Any) -> bool:
    torch = sys.modules["torch"]
    return (
        device.type == "cuda"
        and torch.version.hip is None
        and torch.cuda.is_available()  # a traced tensor can name a device that is absent
        and torch.cuda.get_device_capability(device) >= MIN_COMPUTE_CAPABILITY
        and importlib.util.find_spec("triton") is not None
    )
