"""Validation and encoding of data arguments and options. This package does not know kernels."""
