"""The Gaussian kernel on an interval, as a double series of Chebyshev polynomials."""

import math

import numpy as np

from ..._types import FloatArray


def count_terms(scale: float, half_width: float, tolerance: float) -> float:
    """Returns enough terms for exp(-scale (a - b)²) to be within `tolerance` on the interval.

    The coefficients fall as a normal density does, with the half-width in bandwidths as its
    standard deviation. The count is a float because it may be too large to use, or infinite.
    """
    log_tolerance = -math.log(tolerance)
    return float(np.ceil(2 * half_width * math.sqrt(scale * log_tolerance) + log_tolerance / 3))


def compute_coefficients(scale: float, half_width: float, term_count: int) -> FloatArray:
    """Returns C with exp(-scale (a - b)²) ≈ sum of C[j, k] T_j(a / half_width) T_k(b / half_width).

    It interpolates the kernel at the Chebyshev nodes.
    """
    odd_numbers = 2 * np.arange(term_count) + 1
    # Integer arithmetic keeps the angles small, and so the cosines accurate at high degrees.
    multiples = np.arange(term_count)[:, None] * odd_numbers % (4 * term_count)
    cosines = np.cos(multiples * (math.pi / 2 / term_count))
    nodes = cosines[1] * (half_width * math.sqrt(scale))
    with np.errstate(under="ignore"):
        values = np.exp(-((nodes[:, None] - nodes) ** 2))
    transform = cosines * (2 / term_count)
    transform[0] /= 2
    coefficients: FloatArray = np.einsum(
        "ja,ak->jk", transform, np.einsum("ab,kb->ak", values, transform)
    )
    return coefficients
