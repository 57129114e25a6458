"""P-values from stages of more and more draws, so that no floor hides a discovery.

Stage k gives a test a valid p-value p_k, and has a fixed limit t_k, below that of the stage before.
The test continues while p_k <= t_k, and ends with min(p_k, t_(k-1)). That is valid, as in the
method of Besag and Clifford: for t between t_k and t_(k-1), it is at most t only if p_k is. Until
the end, t_k bounds it from above, so a test that this bound already rejects may stop.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._data.options import MAX_RESAMPLE_COUNT, check_choice, check_count
from .._messages import Message
from .._resampling.corrections import Correction, adjust_pvalues, list_multipliers
from .._resampling.options import TestOptions
from .._types import BitArray, FloatArray, IndexArray

MIN_RESAMPLE_COUNT = 99
# A stage's limit is this multiple of its smallest p-value. The last stage has so many draws that
# its limit is the correction's lowest threshold.
LIMIT_RANK = 5
GROWTH_FACTOR = 4
# Rejected tests continue too, for a smaller p-value, if a stage then has at most this many draws.
MAX_OPTIONAL_DRAWS = 1 << 18
# Corrections for dependent rows raise p-values, so tests above this and alpha are not checked.
MIN_CHECKED_PVALUE = 0.05

# Maps the indices of some tests and a number of draws to their p-values.
type StageFunction = Callable[[IndexArray, int], FloatArray]


class TestRecords(NamedTuple):
    """What the stages record about each test, apart from its p-value."""

    statistics: FloatArray
    min_pvalues: FloatArray  # the smallest that any data of this size and order could give
    dropped_counts: IndexArray
    notes: dict[int, tuple[Message, ...]]


def check_stage_options(n_resamples: int, correction: Correction) -> None:
    check_count("n_resamples", n_resamples, MIN_RESAMPLE_COUNT, MAX_RESAMPLE_COUNT)
    if correction is not None:
        check_choice("correction", correction, ("fdr", "fwer"))


def get_checked_pvalue(options: TestOptions) -> float:
    """Returns the p-value up to which a test's rows are checked for dependence and duplicates."""
    return max(options.alpha, MIN_CHECKED_PVALUE) if options.checks_independence else 0.0


def generate_seeds(options: TestOptions, draw_count: int, test_count: int) -> BitArray:
    """Returns one seed per test, for the stage of `draw_count` draws."""
    return np.random.SeedSequence([options.seed, draw_count]).generate_state(test_count, np.uint64)


def run_stages(
    run_stage: StageFunction, test_count: int, options: TestOptions, correction: Correction
) -> FloatArray:
    """Returns p-values that decide every test as the last stage would have."""
    min_threshold = options.alpha / list_multipliers(test_count, correction)[0]
    max_count = math.ceil(min(LIMIT_RANK / min_threshold - 1, MAX_RESAMPLE_COUNT))
    pvalues, indices, count = np.ones(test_count), np.arange(test_count), options.resample_count
    while len(indices):
        pvalues[indices] = np.minimum(pvalues[indices], run_stage(indices, count))
        if count >= max_count:
            break
        limit = LIMIT_RANK / (count + 1)
        indices = indices[pvalues[indices] <= limit]
        pvalues[indices] = limit
        count = min(GROWTH_FACTOR * (count + 1) - 1, max_count)
        if len(indices) * count > MAX_OPTIONAL_DRAWS:
            indices = indices[adjust_pvalues(pvalues, correction)[indices] > options.alpha]
    return pvalues
