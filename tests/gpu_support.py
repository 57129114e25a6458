"""Runs the Triton backend in its interpreter on the CPU, or with TRITON_INTERPRET=0 on a GPU."""

import contextlib
import os
import warnings

import numpy as np
import pytest

from mmdkit._backends import dispatch
lazy from mmdkit._backends.triton import launch, packing, planning

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if IS_INTERPRETED else "cuda"

requires_gpu = pytest.mark.skipif(IS_INTERPRETED, reason="requires a GPU and TRITON_INTERPRET=0")


@contextlib.contextmanager
def use_triton(tile_size=128):
    """Sends every covered operation on tensors of `DEVICE` to the tile kernel, however small.

    The interpreter's time is per tile, so it gets tiles of `tile_size`, and unsplit columns.
    """
    pytest.importorskip("triton")
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        patch.setattr(dispatch.TritonBackend, "min_device_work", 0)
        if IS_INTERPRETED:
            patch.setattr(dispatch, "is_supported_device", lambda device: device.type == "cpu")
            patch.setattr(dispatch, "is_working_device", lambda device: True)
            patch.setattr(packing, "ROWS_PER_PROGRAM", type(packing.ROWS_PER_PROGRAM)(512))
            geometry = planning.Geometry(tile_size, tile_size, 4, 1, None, 1)
            patch.setattr(planning, "choose_geometry", lambda *_: geometry)
            patch.setattr(launch, "plan_launches", planning.plan_launches.__wrapped__)
            # NumPy warns of the masked entries that a GPU discards.
            stack.enter_context(np.errstate(all="ignore"))
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "All-NaN slice")
        yield


def create_triton_backend(context):
    return dispatch.TritonBackend(context, pytest.importorskip("torch").device(DEVICE))
