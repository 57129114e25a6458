"""One test from several statistics that were computed under the same permutations."""

import math
from collections.abc import Sequence

import numpy as np

from .pvalues import NullSamples


def combine_by_minimum_pvalue(nulls: Sequence[NullSamples]) -> tuple[NullSamples, int]:
    """Returns the null of the smallest p-value, and the index of the kernel that attains it.

    Each kernel can rank a different assignment first. Ties go to the larger standardized
    statistic, a rule that is symmetric in the assignments, so the level stays exact.
    """
    count = len(nulls[0].values)
    ranks, relative_tolerance = [], 0.0
    for _, values, tolerance, *_ in nulls:
        exceedance_counts = count - np.searchsorted(np.sort(values), values - tolerance)
        deviation = values.std() + 1e3 * tolerance or 1.0
        tie_breakers = (np.arctan((values - values.mean()) / deviation) / math.pi + 0.5) / 2
        ranks.append(exceedance_counts - tie_breakers)
        relative_tolerance = max(relative_tolerance, tolerance / deviation)
    min_ranks = np.min(ranks, axis=0)
    scores = -np.log(min_ranks / count)
    tolerance = relative_tolerance / min_ranks[0] + 1e-12
    combined = nulls[0]._replace(statistic=scores[0], values=scores, tolerance=tolerance)
    return combined, int(np.argmin([kernel_ranks[0] for kernel_ranks in ranks]))
