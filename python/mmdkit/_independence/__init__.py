"""HSIC: estimators and tests, from sums of two kernels K and L and of their products."""
