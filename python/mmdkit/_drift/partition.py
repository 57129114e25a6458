"""The rows that a batch test permutes."""

import math

import numpy as np

from .._backends.host import generate_permutation
from .._messages import Option
from .._resampling.options import TestOptions
from .._resampling.partitions import MIN_BIN_COUNT, BinPartition
from .._resampling.streams import Stream
from .._types import BoolArray
from ..exceptions import OptionError

# The smaller sample is permuted with a pool of this many times as many bins of the larger.
POOL_FACTOR = 4
MIN_POOL_ROWS, MIN_POOL_BINS = 256, 64


def partition_batch(
    batch_size: int,
    is_fixed: BoolArray,
    options: TestOptions,
    *,
    keep_mask: BoolArray | None = None,
    pool_factor: int = POOL_FACTOR,
) -> BinPartition:
    """Partitions a batch, followed by a reference whose `is_fixed` rows are never permuted.

    The draws permute the smaller sample with a random pool of the larger one's rows, so their cost
    does not grow with the larger sample. They need a U-centered kernel. Only the pooled rows in
    `keep_mask` take part.
    """
    block_size, seed = options.block_size or 1, options.seed
    if keep_mask is None:
        keep_mask = np.ones(batch_size + len(is_fixed), dtype=bool)
    smaller = np.flatnonzero(keep_mask[:batch_size])
    larger = batch_size + np.flatnonzero(keep_mask[batch_size:] & ~is_fixed)
    fixed = np.zeros(0, dtype=np.int64)
    if len(larger) < len(smaller):
        smaller, larger = larger, smaller
        fixed = batch_size + np.flatnonzero(keep_mask[batch_size:] & is_fixed)
    if block_size > len(smaller):
        raise OptionError(
            t"{Option('block_size', block_size)} exceeds the {len(smaller):,} rows of the smaller "
            t"sample; decrease it, or pass more rows",
            option="block_size",
            value=block_size,
        )
    bin_size = block_size * max(1, len(smaller) // block_size // MIN_BIN_COUNT)
    first_count = len(smaller) // bin_size
    pool_count = max(pool_factor * first_count, MIN_POOL_BINS, MIN_POOL_ROWS // bin_size)
    pool_count = _enlarge_pool(pool_count, first_count, len(larger) // bin_size, options.alpha)

    pool_size = pool_count * bin_size
    pool = generate_permutation(seed, Stream.SHUFFLE_Y, len(larger))[:pool_size]
    if block_size == 1:
        smaller = smaller[generate_permutation(seed, Stream.SHUFFLE_X, len(smaller))]
    else:  # consecutive rows from a random start, so that adjacent rows stay adjacent
        pool = pool[0] % (len(larger) - pool_size + 1) + np.arange(pool_size)
    binned, remainder = np.split(smaller, [first_count * bin_size])
    m = len(smaller) + len(fixed)
    return BinPartition(
        m,
        int(np.count_nonzero(keep_mask)) - m,
        bin_size,
        first_count,
        pool_count,
        (len(remainder) + len(fixed),),
        np.concatenate([binned, larger[pool], remainder, fixed]),
    )


def _enlarge_pool(count: int, first_count: int, max_count: int, alpha: float) -> int:
    """Returns enough bins for the smallest possible p-value to be below `alpha`."""
    while count < max_count and math.comb(count + first_count, min(first_count, 8)) * alpha < 3:
        count *= 2
    return min(count, max_count)
