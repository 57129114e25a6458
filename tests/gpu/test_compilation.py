"""Every Triton kernel compiles for Ampere and Hopper. That needs no GPU."""

import json
from pathlib import Path

import pytest

from support import run_python

SCRIPT = Path(__file__).with_name("compile_kernels.py")
# The shared memory that a block may use on the A100 and on the H100.
MAX_SHARED_BYTES = {80: 163 * 1024, 90: 227 * 1024}


@pytest.mark.parametrize("capability", MAX_SHARED_BYTES)
def test_kernels_compile(capability):
    pytest.importorskip("triton")
    code = f"""
        import runpy, sys
        sys.argv = ["", "{capability}"]
        runpy.run_path({str(SCRIPT)!r}, run_name="__main__")
    """
    kernels = list(map(json.loads, run_python(code, 600, TRITON_INTERPRET="0").splitlines()))
    names = {kernel["name"] for kernel in kernels}
    assert names == {"reduce_tiles", "pack_row_tiles", "project_row_tiles"}
    assert all(kernel["binary_bytes"] > 0 for kernel in kernels)
    assert max(kernel["shared_bytes"] for kernel in kernels) <= MAX_SHARED_BYTES[capability]
    tensor_core_flags = [k["uses_tensor_cores"] for k in kernels if k["name"] == "reduce_tiles"]
    assert tensor_core_flags == [True] * 4 + [False]  # the last has one column
