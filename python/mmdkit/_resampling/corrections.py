"""Corrections of p-values for multiple testing."""

from typing import Literal

import numpy as np

from .._types import FloatArray

type Correction = Literal["fdr", "fwer"] | None


def adjust_pvalues(pvalues: FloatArray, correction: Correction) -> FloatArray:
    """Applies the procedure of Benjamini and Hochberg for "fdr", and that of Holm for "fwer"."""
    order, adjusted = np.argsort(pvalues, kind="stable"), np.empty(len(pvalues))
    products = pvalues[order] * list_multipliers(len(pvalues), correction)
    if correction == "fdr":
        adjusted[order[::-1]] = np.minimum.accumulate(products[::-1])
    else:
        adjusted[order] = np.maximum.accumulate(products)
    return np.minimum(adjusted, 1)


def list_multipliers(test_count: int, correction: Correction) -> FloatArray:
    """Returns the factor of each p-value, from the smallest p-value to the largest."""
    ranks = np.arange(1.0, test_count + 1)
    if correction is None:
        return np.ones(test_count)
    return test_count / ranks if correction == "fdr" else ranks[::-1]
