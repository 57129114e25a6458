"""The backend for NVIDIA GPUs. Its modules import PyTorch and Triton, so this one imports none."""
