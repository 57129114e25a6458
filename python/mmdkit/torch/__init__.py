"""MMD² and HSIC as differentiable PyTorch losses, and KID and CMMD as torchmetrics metrics.

Memory is linear in the batch size. CUDA tensors stay on their GPU, and others use the CPU core.
"""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ImportError("mmdkit.torch requires PyTorch: install mmdkit's torch extra, or torch")

from ._functions import hsic, mmd2
from ._losses import HSICLoss, MMDLoss
lazy from ._metrics import CMMD, KID

__all__ = ["CMMD", "KID", "HSICLoss", "MMDLoss", "hsic", "mmd2"]
