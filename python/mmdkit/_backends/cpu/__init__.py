"""The CPU backend: plans each reduction and runs it in the compiled core."""

from .backend import CpuBackend

__all__ = ["CpuBackend"]
