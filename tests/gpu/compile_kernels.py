"""Compiles the Triton kernels for the compute capability in sys.argv[1], without a GPU.

The backend runs as usual on CPU tensors, but each launch only compiles. Prints one JSON object per
compiled kernel. Together, the calls use every reduction, metric, profile and geometry.
"""

import json
import sys

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

import mmdkit as mk
from mmdkit._backends.blocks import build_two_sample_blocks
from mmdkit._backends.triton.backend import TritonBackend
from mmdkit._backends.triton.packing import project_rows
from mmdkit._data.rows import RowSet
from mmdkit._execution.context import ExecutionContext
from mmdkit._gram.construction import build_gram_operator

BLOCKS = build_two_sample_blocks(100, 100)


class TargetOnlyDriver:
    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_without_launching():
    """Returns the dictionary in which the compiled kernels will collect."""
    kernels, run = {}, triton.JITFunction.run

    def compile_kernel(function, *arguments, warmup, **options):
        kernel = run(function, *arguments, warmup=True, **options)
        kernels[kernel.hash] = kernel

    triton.runtime.driver.set_active(TargetOnlyDriver())
    triton.JITFunction.run = compile_kernel
    TritonBackend.min_device_work = 0
    return kernels


def build_operator(backend, kernel, column_count, dtype=np.float32):
    rows = RowSet((np.ones((200, column_count), dtype),), 1.0)
    return build_gram_operator(backend, rows, kernel)._replace(use_float32=dtype is np.float32)


def run_operations(backend):
    gaussian, wide = (build_operator(backend, mk.Gaussian(1), count) for count in (16, 128))
    double = build_operator(backend, mk.Gaussian(1), 16, np.float64)
    families = [mk.Laplacian(1), mk.Matern(1), mk.Matern(1, nu=2.5), mk.Energy(), mk.Delta()]
    families += [mk.RationalQuadratic(1, alpha=alpha) for alpha in (0.5, 1, 3)]
    mixture = build_operator(backend, sum(families) + 2 * mk.Polynomial(), 1)
    centered = wide._replace(centering_offsets=np.zeros((1, 200)))
    backend.compute_sums([gaussian], BLOCKS, totals=[(0,)])
    backend.compute_sums([centered], BLOCKS, totals=[(0, 0)], row_sums=[(0,)])
    backend.compute_gradient(gaussian, BLOCKS, [1, 1, 1], (0, 100))
    backend.multiply_gram(double, BLOCKS, np.ones((200, 40)))
    backend.evaluate_block(mixture, BLOCKS[0])
    project_rows(torch.ones(3, 3), torch.ones(3, dtype=torch.float64))


if __name__ == "__main__":
    kernels = compile_without_launching()
    run_operations(TritonBackend(ExecutionContext(), torch.device("cpu")))
    for kernel in kernels.values():
        summary = {
            "name": kernel.name,
            "binary_bytes": len(kernel.asm["cubin"]),
            "shared_bytes": kernel.metadata.shared,
            "uses_tensor_cores": "mma" in kernel.asm["ptx"],
        }
        print(json.dumps(summary))
