"""The MMD² of a period against the reference, from a bounded number of rows of each.

More rows would cost quadratic time, and their sampling error is small beside the variation between
periods. The column features use every row.
"""

import numpy as np

from .._backends.blocks import Block, build_upper_block
from .._backends.host import generate_permutation
from .._backends.operator import KERNEL
from .._backends.protocol import Backend
from .._data.encoding import EncodedTable
from .._data.rows import RowSet
from .._resampling.coefficients import compute_unbiased_mmd2
from .._resampling.streams import Stream
from .._results import Interval
from .._types import BoolArray, FloatArray, IndexArray
from .comparison import BatchComparison
from .period_labels import PeriodGroups
from .reference import Reference

MAX_PERIOD_SAMPLE_SIZE = 2500
# The reference's subsample has the rows of this many typical periods, and at least a minimum.
SUBSAMPLE_PERIOD_COUNT, MIN_SUBSAMPLE_ROW_COUNT = 4, 4000
# The rows outside a period's sample are scored against this many rows of each side.
SCORING_ROW_COUNT = 500


def choose_subsample_size(groups: PeriodGroups) -> int:
    typical_size = min(int(np.median(groups.sizes)), MAX_PERIOD_SAMPLE_SIZE)
    return max(SUBSAMPLE_PERIOD_COUNT * typical_size, MIN_SUBSAMPLE_ROW_COUNT)


def compare_period(
    backend: Backend, reference: Reference, batch: EncodedTable, confidence: float, seed: int
) -> tuple[Interval, FloatArray]:
    """Returns the MMD² with its interval, and every row's score."""
    array, subsample = batch.rows.arrays[0], reference.subsample
    is_sampled = _draw_sample_mask(len(array), MAX_PERIOD_SAMPLE_SIZE, seed)
    sample = EncodedTable(
        batch.rows._replace(arrays=(array[is_sampled],)), batch.missing_mask[is_sampled]
    )
    comparison, row_scores = BatchComparison(backend, subsample, sample), np.empty(len(array))
    row_scores[is_sampled] = comparison.row_scores
    if not is_sampled.all():
        other_rows = batch.rows._replace(arrays=(array[~is_sampled],))
        row_scores[~is_sampled] = _score_rows(backend, subsample, sample.rows, other_rows, seed)
    return comparison.estimate_effect(confidence, None), row_scores


def compare_reference_periods(
    backend: Backend, reference: Reference, groups: PeriodGroups, periods: IndexArray, seed: int
) -> FloatArray:
    """Returns the unbiased MMD² of each of `periods` against the subsample's other periods."""
    subsample, all_indices = reference.subsample, groups.list_row_indices()
    samples = [
        indices[_draw_sample_mask(len(indices), MAX_PERIOD_SAMPLE_SIZE, seed)]
        for indices in map(all_indices.__getitem__, periods)
    ]
    mask, m = reference.subsample_mask, np.array([*map(len, samples)])
    codes = groups.codes if mask is None else groups.codes[mask]
    counts = np.bincount(codes, minlength=len(all_indices))
    # The subsample ordered by period, followed by the samples.
    arrays = (
        subsample.encoded_array[np.argsort(codes, kind="stable")],
        reference.encoded_array[np.concatenate(samples)],
    )
    edges, blocks, stop = [0, *np.cumsum(counts).tolist()], [], len(codes)
    for period, size in zip(periods.tolist(), m.tolist(), strict=True):
        start, stop, (excluded_start, excluded_stop) = stop, stop + size, edges[period : period + 2]
        blocks += [
            build_upper_block(start, stop),
            Block(start, stop, 0, excluded_start),
            Block(start, stop, excluded_stop, len(codes)),
            build_upper_block(excluded_start, excluded_stop),
        ]
    gram = reference.build_gram(backend, reference.rows._replace(arrays=arrays))
    sums = backend.compute_sums([gram._replace(is_averaged=True)], blocks, totals=[KERNEL])
    within, before, after, excluded_pairs = sums.totals[0].reshape(-1, 4).T
    excluded_sums = np.bincount(codes, subsample.row_sums, len(counts))[periods]
    other_pairs, n = (
        subsample.pair_sum - excluded_sums + excluded_pairs,
        len(codes) - counts[periods],
    )
    n = np.maximum(n, 2)  # one period may hold nearly all rows
    statistics: FloatArray = compute_unbiased_mmd2(
        within, other_pairs, before + after, m.astype(np.float64), n.astype(np.float64)
    )
    return statistics


def _draw_sample_mask(row_count: int, size: int, seed: int) -> BoolArray:
    return generate_permutation(seed, Stream.HOLD_OUT_X, row_count) < size


def _score_rows(
    backend: Backend, reference: Reference, sample: RowSet, rows: RowSet, seed: int
) -> FloatArray:
    """Returns each row's mean kernel value with `sample` minus that with `reference`."""
    new, old = (
        array[_draw_sample_mask(len(array), SCORING_ROW_COUNT, seed)]
        for array in (sample.arrays[0], reference.encoded_array)
    )
    pooled_rows = reference.pool_rows(rows)._replace(arrays=(*rows.arrays, new, old))
    count, middle = rows.row_count, rows.row_count + len(new)
    blocks = [
        Block(0, count, count, middle, row_output=0, column_output=None),
        Block(0, count, middle, middle + len(old), row_output=1, column_output=None),
    ]
    gram = reference.build_gram(backend, pooled_rows)
    sums = backend.compute_sums([gram], blocks, row_sums=[KERNEL]).row_sums[0, :, :count]
    scores: FloatArray = sums[0] / len(new) - sums[1] / len(old)
    return scores
