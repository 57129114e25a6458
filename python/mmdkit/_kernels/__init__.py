"""Kernels are immutable values. Other packages inspect and compile them through `specification`."""
