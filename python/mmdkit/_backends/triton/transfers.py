"""Copies to the device that do not wait for it, and that a CUDA graph can replay."""

import functools

import numpy as np
import torch
from torch import Tensor

from ..._types import Array

# A graph reads its copies' sources on every replay, and does not tell when it is destroyed.
_captured_buffers: dict[int, Tensor] = {}


def pin_array(values: Array, device: torch.device) -> Tensor:
    """Returns a copy in page-locked memory, which a GPU reads asynchronously."""
    buffer = torch.from_numpy(np.array(values))
    return buffer.pin_memory() if device.type == "cuda" else buffer


def load_constant(values: Array, device: torch.device) -> Tensor:
    """Copies a vector through a cached buffer, since a graph's capture may not allocate one."""
    return copy_to_device(_pin_bytes(values.tobytes(), values.dtype, device), device)


@functools.lru_cache(maxsize=16)
def _pin_bytes(content: bytes, dtype: np.dtype[np.generic], device: torch.device) -> Tensor:
    return pin_array(np.frombuffer(content, dtype), device)


def copy_to_device(buffer: Tensor, device: torch.device) -> Tensor:
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        _captured_buffers[id(buffer)] = buffer
    return buffer.to(device, non_blocking=True)
