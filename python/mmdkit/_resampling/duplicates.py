"""Detection of rows that were recorded more than once, which are not independent observations.

Ties in discrete data look the same, but fall into both samples as chance has it, whereas copies
stay in one. A point mass is a group of equal rows far larger than the others, and is kept.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backends.protocol import Backend
from .._data.rows import PairedSamples, RowSet, get_projection_direction
from .._kernels.base import Kernel
from .._kernels.specification import accepts_categories
from .._messages import Message, Option
from .._results import TestResult
from .._types import BoolArray, FloatArray, IndexArray

# Copies form this many groups, or else are at most this fraction of the rows.
MIN_GROUP_COUNT, MAX_SPARSE_FRACTION = 10, 0.1
# A group of copies has at most MIN_GROUP_LIMIT rows, or twice those of the group of this rank.
TYPICAL_GROUP_RANK, MIN_GROUP_LIMIT = 5, 3
# The largest ratio of observed to expected mixed groups that indicates copies.
MAX_MIXED_RATIO = 0.25
# With this many mixed groups expected, exchangeable rows pass that ratio with probability < 1e-5.
DECISIVE_MIXED_COUNT = 30
# The data is discrete if its resolution explains more than this fraction of the tied pairs.
MAX_CHANCE_RATIO = 0.1
MIN_KEPT_ROWS = 4  # per sample
MAX_BATCH_VALUES = 1 << 20


class RowGroups(NamedTuple):
    """The rows that equal another, by a projection that distinct rows share only by accident."""

    row_indices: IndexArray  # group after group, ascending within each
    starts: IndexArray  # of each group in `row_indices`
    sizes: IndexArray


class Duplicates(NamedTuple):
    keep_mask: BoolArray  # false for each copy but the first
    is_decisive: bool  # else exchangeable rows may look like this, and the full test must agree

    def create_note(self) -> Message:
        count = len(self.keep_mask) - int(np.count_nonzero(self.keep_mask))
        subject = "1 row repeats" if count == 1 else f"{count:,} rows repeat"
        return Message(
            t"{subject} an earlier row, which ties between independent observations do not "
            t"explain, so each was counted once. To count every row, pass "
            t"{Option('block_size', 1)}."
        )


def run_without_duplicates[Result: TestResult](
    duplicates: Duplicates | None, run_test: Callable[[Duplicates | None], Result]
) -> Result:
    """Calls `run_test` on the rows without their copies, or with None on all the rows.

    Where the ties may be chance, a rejection needs both, so exchangeable rows keep their level.
    """
    if duplicates is None or duplicates.is_decisive:
        return run_test(duplicates)
    result = run_test(None)
    if not result.reject:
        return result
    return max(result, run_test(duplicates), key=lambda result: result.pvalue)


def hash_rows(backend: Backend, rows: RowSet) -> FloatArray:
    """Returns one number per row, which is the same for equal rows."""
    return backend.project_rows(rows, get_projection_direction(rows.column_count))


def group_equal_rows(hashes: FloatArray) -> RowGroups | None:
    """Returns None if all the rows are distinct."""
    sorted_hashes = np.sort(hashes)
    is_repeat = sorted_hashes[1:] == sorted_hashes[:-1]
    if not is_repeat.any():
        return None
    has_previous, has_next = np.append(False, is_repeat), np.append(is_repeat, False)
    is_member = has_previous | has_next
    starts = np.flatnonzero(~has_previous[is_member])
    row_indices = np.argsort(hashes, kind="stable")[is_member]
    return RowGroups(row_indices, starts, np.diff(starts, append=len(row_indices)))


def find_sample_duplicates(backend: Backend, rows: RowSet, kernel: Kernel) -> Duplicates | None:
    """Finds copies within the samples that are the arrays of `rows`."""
    if _is_categorical(rows, kernel) or not (groups := group_equal_rows(hash_rows(backend, rows))):
        return None
    sizes = [len(sample) for sample in rows.arrays]
    sample_indices = np.searchsorted(np.cumsum(sizes), groups.row_indices, side="right")
    duplicates = _select_copies(backend, [rows], groups, sample_indices, np.array(sizes))
    if duplicates is None:
        return None
    kept_counts = np.add.reduceat(duplicates.keep_mask, np.cumsum([0, *sizes[:-1]]), dtype=int)
    return duplicates if kept_counts.min() >= MIN_KEPT_ROWS else None


def find_paired_duplicates(
    backend: Backend, samples: PairedSamples, kernels: tuple[Kernel, Kernel]
) -> Duplicates | None:
    """Finds copies of pairs: ties in one variable that are ties in the other too."""
    variables, hashes, groups = [samples.x, samples.y], [], []
    for rows in variables:
        hashes.append(hash_rows(backend, rows))
        if (variable_groups := group_equal_rows(hashes[-1])) is None:
            return None
        groups.append(variable_groups)
    # The groups come from the variable with fewer ties, and the other's values label their rows.
    index = int(np.argmin([(sizes * (sizes - 1)).sum() for _, _, sizes in groups]))
    if _is_categorical(variables[index], kernels[index]):
        return None
    _, label_counts = np.unique(hashes[1 - index], return_counts=True)
    labels = hashes[1 - index][groups[index].row_indices]
    return _select_copies(
        backend, [variables[index], variables[1 - index]], groups[index], labels, label_counts
    )


def _is_categorical(rows: RowSet, kernel: Kernel) -> bool:
    """Ties are all that a kernel sees of categories, so they are never copies."""
    return not rows.numeric_column_count or accepts_categories(kernel)


def _select_copies(
    backend: Backend,
    variables: list[RowSet],
    groups: RowGroups,
    labels: IndexArray | FloatArray,
    label_counts: IndexArray,
) -> Duplicates | None:
    """`groups` are those of the first variable. One is mixed if its members' `labels` differ."""
    row_count, (row_indices, starts, sizes) = int(label_counts.sum()), groups
    is_mixed = np.minimum.reduceat(labels, starts) != np.maximum.reduceat(labels, starts)
    expected_mixed_count = _count_expected_mixed(sizes, label_counts)
    typical_size = np.sort(sizes)[-TYPICAL_GROUP_RANK] if len(sizes) >= TYPICAL_GROUP_RANK else 0
    max_size = max(MIN_GROUP_LIMIT, min(2 * typical_size, math.isqrt(row_count)))
    is_copied = ~is_mixed & (sizes <= max_size)
    if is_mixed.sum() > MAX_MIXED_RATIO * expected_mixed_count or not is_copied.any():
        return None
    is_copy = np.repeat(is_copied, sizes)
    is_copy[starts] = False
    if is_copied.sum() < MIN_GROUP_COUNT and is_copy.sum() > MAX_SPARSE_FRACTION * row_count:
        return None

    copied_sizes = sizes[is_copied]
    copy_pair_count = (copied_sizes * (copied_sizes - 1) // 2).sum()
    chance_pair_count = sum(
        _estimate_tie_probability(backend, variables[0]._replace(arrays=(sample,)))
        * math.comb(len(sample), 2)
        for sample in variables[0].arrays
    )
    if chance_pair_count > MAX_CHANCE_RATIO * copy_pair_count:
        return None

    copies, originals = row_indices[is_copy], np.repeat(row_indices[starts], sizes)[is_copy]
    is_equal = np.all([compare_rows(backend, rows, copies, originals) for rows in variables], 0)
    if not is_equal.any():
        return None
    keep_mask = np.ones(row_count, dtype=bool)
    keep_mask[copies[is_equal]] = False
    return Duplicates(keep_mask, expected_mixed_count >= DECISIVE_MIXED_COUNT)


def _estimate_tie_probability(backend: Backend, rows: RowSet) -> float:
    """Returns the probability that two independent rows are equal, were the columns independent."""
    step = -(-rows.row_count * rows.column_count // MAX_BATCH_VALUES)
    sample = rows.select_rows(np.arange(0, rows.row_count, step))
    _, distinct_indices = np.unique(hash_rows(backend, sample), return_index=True)
    values = np.sort(backend.gather_rows(sample.select_rows(distinct_indices)), axis=0)
    count, gaps = len(values), np.diff(values, axis=0)
    if count < 4:
        return 1.0
    # A column's ties among distinct rows, and its smallest gap over its spread, both estimate it.
    indices = np.arange(1, count)[:, None]
    run_starts = np.maximum.accumulate(np.where(gaps > 0, indices, 0))
    tie_fractions = (indices - run_starts).sum(axis=0) / math.comb(count, 2)
    spreads = 2 * (values[3 * count // 4] - values[count // 4])
    resolutions = np.minimum(np.where(gaps > 0, gaps, np.inf).min(axis=0), spreads)
    resolution_fractions = resolutions / np.where(spreads > 0, spreads, 1)
    with np.errstate(under="ignore"):
        return float(np.where(tie_fractions > 0.01, tie_fractions, resolution_fractions).prod())


def _count_expected_mixed(group_sizes: IndexArray, label_counts: IndexArray) -> float:
    sizes, group_counts = np.unique(group_sizes, return_counts=True)
    counts, multiplicities = np.unique(label_counts, return_counts=True)
    with np.errstate(under="ignore"):
        pure_probabilities = multiplicities * (counts / label_counts.sum()) ** sizes[:, None]
    return float((group_counts * (1 - pure_probabilities.sum(axis=1))).sum())


def compare_rows(backend: Backend, rows: RowSet, a: IndexArray, b: IndexArray) -> BoolArray:
    batch_count = -(-len(a) * rows.column_count // MAX_BATCH_VALUES)
    is_equal = []
    for indices in zip(np.array_split(a, batch_count), np.array_split(b, batch_count), strict=True):
        first, second = (backend.gather_rows(rows.select_rows(batch)) for batch in indices)
        is_equal.append((first == second).all(axis=1))
    return np.concatenate(is_equal)


def drop_rows(rows: RowSet, keep_mask: BoolArray) -> RowSet:
    """Returns copies of the arrays with only the pooled rows in `keep_mask`."""
    masks = np.split(keep_mask, np.cumsum([len(array) for array in rows.arrays[:-1]], dtype=int))
    return rows._replace(arrays=tuple(a[mask] for a, mask in zip(rows.arrays, masks, strict=True)))
