"""When 16-bit integer products meet the accuracy contract.

The core rounds stochastically, so the errors of different rows are independent and have zero mean
on any data. This module bounds their size; cpp/tiling/integer_tiles.cpp enforces the bound.
"""

import math
from collections.abc import Sequence

from ..._kernels.terms import Factor, Metric, ProfileKind
from ..blocks import Block
from ..operator import GramOperator
from .cost_model import CHUNK_SIZE_STEP

# Below these sizes, quantization costs more than it saves.
MIN_INTEGER_COLUMNS = 96
MIN_INTEGER_ROWS = 1000  # in each sample, and on each side of each block
MIN_INTEGER_WORK = 1e6  # cycles
# Each chunk quantizes its rows and its columns again.
MIN_INTEGER_CHUNK_SIZE = 2 * CHUNK_SIZE_STEP

# With an RMS error e in the entries, a statistic of n rows errs with a standard deviation of at
# most about e / √n. This is a fifth of the contract's 1e-6.
MAX_STATISTIC_DEVIATION = 2e-7
# The limit for any n. It keeps the small entries of a narrow kernel accurate in relative terms.
MAX_ENTRY_ERROR = 2.5e-5


def compute_max_metric_error(gram: GramOperator, blocks: Sequence[Block]) -> float:
    """Returns the RMS error of the metric that sums over `blocks` tolerate; 0 requires floats."""
    rows = gram.rows
    if not (gram.is_averaged and gram.use_float32 and gram.kernels):
        return 0.0
    if rows.column_count < MIN_INTEGER_COLUMNS or rows.categorical_column_count:
        return 0.0
    row_count = min(map(len, rows.arrays))
    for block in blocks:
        row_count = min(
            row_count, block.row_stop - block.row_start, block.column_stop - block.column_start
        )
        if row_count < MIN_INTEGER_ROWS:
            return 0.0
    entry_error = min(MAX_STATISTIC_DEVIATION * math.sqrt(row_count), MAX_ENTRY_ERROR)
    return entry_error / max(
        sum(map(_get_max_slope, term.factors)) for terms in gram.kernels for term in terms
    )


def _get_max_slope(factor: Factor) -> float:
    """Returns a bound on the profile's derivative, relative to the kernel's scale."""
    match factor.metric, factor.profile:
        case Metric.SQUARED_EUCLIDEAN, ProfileKind.EXPONENTIAL:
            return factor.scale
        case Metric.SQUARED_EUCLIDEAN, ProfileKind.INVERSE_POWER:
            return factor.scale * factor.exponent
        case Metric.SQUARED_EUCLIDEAN, ProfileKind.MATERN_3_2:
            return factor.scale**2 / 2
        case Metric.SQUARED_EUCLIDEAN, ProfileKind.MATERN_5_2:
            return factor.scale**2 / 6
        case Metric.DOT, ProfileKind.POWER if factor.offset > 0:
            # The mean inner product is nonnegative, so the mean base is at least the offset.
            return factor.scale * factor.exponent / factor.offset
        case _:  # a cusp at 0, a scale that depends on the data, or no inner product
            return math.inf
