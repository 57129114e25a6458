"""One small problem against the CPU core, before a device is trusted with a user's.

Triton compiles on the user's machine, for GPUs and in versions that no release was tested with, and
needs a C compiler there.
"""

import contextlib
import warnings
from collections.abc import Iterator

import numpy as np
import torch

from ..._data.rows import RowSet
from ..._execution.context import ExecutionContext
from ..._kernels.terms import Factor, Metric, ProfileKind, Term
from ...exceptions import DeviceWarning
from ..blocks import build_two_sample_blocks
from ..cpu import CpuBackend
from ..operator import GramOperator
from .backend import TritonBackend

SAMPLE_SIZE, COLUMN_COUNT, TOLERANCE = 40, 16, 1e-5

_results: dict[torch.device, bool] = {}


def is_working_device(device: torch.device) -> bool:
    """Checks each device once, and warns if it fails. The check waits for the device."""
    if device not in _results:
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return True
        try:
            _check_gradient(device)
        except torch.OutOfMemoryError:
            raise  # it may pass later
        except Exception as error:
            _results[device] = False
            message = (
                f"mmdkit uses the CPU in place of {device}, which failed a check: {error!r:.300}"
            )
            warnings.warn(message, DeviceWarning, stacklevel=2)
        else:
            _results[device] = True
    return _results[device]


def _check_gradient(device: torch.device) -> None:
    values = np.random.default_rng(0).normal(size=(2 * SAMPLE_SIZE, COLUMN_COUNT))
    factor = Factor(Metric.SQUARED_EUCLIDEAN, ProfileKind.EXPONENTIAL, 1 / COLUMN_COUNT)
    gram = GramOperator(RowSet((values,), 9.0), 1.0, ((Term(1.0, (factor,)),),))
    problem = build_two_sample_blocks(SAMPLE_SIZE, SAMPLE_SIZE), (1, 2, 3), (0, len(values))
    backend = TritonBackend(ExecutionContext(progress=False), device)
    backend.min_device_work = 0
    with _allow_synchronization(device):
        actual = backend.compute_gradient(gram._replace(use_float32=True), *problem)
    expected = CpuBackend(backend.context).compute_gradient(gram, *problem)
    for result, expected_result in zip(
        map(np.asarray, actual), map(np.asarray, expected), strict=True
    ):
        error = np.abs(result - expected_result).max() / np.abs(expected_result).max()
        if not error <= TOLERANCE:
            raise ArithmeticError(f"a result has the relative error {error:.2g}")


@contextlib.contextmanager
def _allow_synchronization(device: torch.device) -> Iterator[None]:
    """PyTorch's debug mode would otherwise turn the check's wait into a failure."""
    with contextlib.ExitStack() as stack:
        if device.type == "cuda" and (mode := torch.cuda.get_sync_debug_mode()):
            torch.cuda.set_sync_debug_mode(0)
            stack.callback(torch.cuda.set_sync_debug_mode, mode)
        yield
