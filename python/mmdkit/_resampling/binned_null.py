"""The permutation null of MMD² from a table of kernel sums between bins.

Under an assignment a, with a[b] = 1 for the bins of the first group, MMD² is a multiple of the
polynomial a'Ba + l'a + c. Two-sample tests and detectors differ only in how they obtain B, l and c.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends.blocks import Block, build_upper_block
from .._backends.operator import GramOperator, KernelProduct
from .._backends.protocol import Backend, GramSums
from .._types import FloatArray
from .coefficients import MMDCoefficients, compute_block_weights
from .options import TestOptions
from .partitions import BinPartition, compute_bin_edges
from .permutations import GroupAssignments, unpack_bits

# A batch holds all the assignments of a default test, and more while they fit in MAX_BATCH_BITS.
MIN_BATCH_SIZE, MAX_BATCH_BITS = 1024, 1 << 29


class BinPolynomial(NamedTuple):
    """B, l and c. Each array has one entry per kernel on its first axis."""

    between_bins: GramOperator
    linear: FloatArray
    constant: FloatArray
    has_zero_row_sums: bool  # B is U-centered over the permuted bins


def compute_assignment_forms(
    backend: Backend, gram: GramOperator, blocks: Sequence[Block], assignments: GroupAssignments
) -> tuple[GramSums, FloatArray]:
    """Returns the blocks' sums, and [kernel, assignment] sums of w[i] w[j] k(i, j) over i != j.

    w is the assignment's indicator vector minus its mean.
    """
    unit_count = assignments.unit_count
    backend.progress.expect_work(
        backend.costs.estimate_quadratic_forms(unit_count, gram.kernel_count, assignments.count)
    )
    batch_size, batches = max(MIN_BATCH_SIZE, MAX_BATCH_BITS // unit_count), []
    for bits in assignments.generate_batches(backend.context, batch_size):
        sums, forms = backend.compute_quadratic_forms(gram, blocks, bits, assignments.fraction)
        batches.append(forms)
    return sums, 2 * np.concatenate(batches, axis=1)


def compute_bin_table(
    backend: Backend,
    gram: GramOperator,
    partition: BinPartition,
    totals: Sequence[KernelProduct] = (),
) -> tuple[FloatArray, FloatArray]:
    """Returns `totals` and the [kernel, later bin, earlier bin] sums, with each pair counted once.

    The rows of `gram` must be in the order of the partition.
    """
    edges = compute_bin_edges(partition.list_bin_sizes())
    block = build_upper_block(0, gram.row_count)
    return backend.compute_bin_sums(gram, block, edges, edges, totals=totals)


def evaluate_bin_polynomial(
    backend: Backend, polynomial: BinPolynomial, partition: BinPartition, options: TestOptions
) -> tuple[GramSums, FloatArray]:
    """Returns the sums of B, and the [kernel, assignment] values of MMD²."""
    assignments, bin_count = partition.create_assignments(options), partition.permuted_bin_count
    between_bins, linear, constant, has_zero_row_sums = polynomial
    blocks = [build_upper_block(0, bin_count)]
    sums, values = compute_assignment_forms(backend, between_bins, blocks, assignments)
    if has_zero_row_sums:
        values += assignments.sum_members(backend.context, linear)
        values += constant[:, None]
    else:  # a'Ba = w'Bw + 2 f r'a - f² sum(r), where r holds B's row sums and w = a - f
        fraction, row_sums = assignments.fraction, sums.row_sums[:, 0, :bin_count]
        values += constant[:, None]
        values -= fraction**2 * row_sums.sum(axis=1, keepdims=True)
        values += assignments.sum_members(backend.context, linear + 2 * fraction * row_sums)
    values *= MMDCoefficients.from_sizes(partition.m, partition.n).scale
    if options.uses_blocks:
        adjacent_sums = _get_adjacent_sums(between_bins, bin_count)
        values += compute_adjacent_block_correction(
            backend, assignments, adjacent_sums, partition.m, partition.n
        )
    return sums, values


def compute_centered_null(
    backend: Backend, centered_gram: GramOperator, partition: BinPartition, options: TestOptions
) -> FloatArray:
    """Returns MMD² under each assignment, for a kernel that is U-centered over all pooled rows.

    `centered_gram` has the partition's rows, in its order. MMD² is a multiple of the kernel's sum
    within the first group, so the second sample's fixed rows are not needed.
    """
    bin_count = partition.permuted_bin_count
    polynomial = BinPolynomial(centered_gram, np.zeros((1, bin_count)), np.zeros(1), False)
    if centered_gram.row_count > bin_count:
        _, table = compute_bin_table(backend, centered_gram, partition)
        polynomial = BinPolynomial(
            GramOperator.from_table(table, centered_gram.magnitude * partition.bin_size),
            2 * (np.diagonal(table, axis1=1, axis2=2)[:, :-1] + table[:, -1, :-1]),
            2 * table[:, -1, -1],
            has_zero_row_sums=False,
        )
    values: FloatArray = evaluate_bin_polynomial(backend, polynomial, partition, options)[1][0]
    return values


def _get_adjacent_sums(between_bins: GramOperator, bin_count: int) -> FloatArray:
    """Returns the centered [kernel, bin] sums between each permuted bin and the next."""
    assert between_bins.table is not None
    sums: FloatArray = np.diagonal(between_bins.table, -1, 1, 2)[:, : bin_count - 1]
    if (offsets := between_bins.centering_offsets) is None:
        return sums
    return sums - offsets[:, 1:bin_count] - offsets[:, : bin_count - 1]


def compute_adjacent_block_correction(
    backend: Backend, assignments: GroupAssignments, adjacent_sums: FloatArray, m: int, n: int
) -> FloatArray:
    """Returns the [kernel, assignment] terms that give adjacent blocks their observed weight.

    Adjacent blocks are correlated. They share a sample in the observed assignment but often not in
    a draw, which inflates the observed value alone, most of all with many columns.
    """
    within_first, within_second, across = compute_block_weights(m, n)
    weights = np.array([within_second, across, within_first])  # by members of the first group
    batches = []
    for bits in assignments.generate_batches(backend.context, MIN_BATCH_SIZE):
        mask = unpack_bits(bits, assignments.unit_count)
        batches.append(np.einsum("bk,lk->lb", weights[mask[:, 1:] + mask[:, :-1]], adjacent_sums))
    terms = np.concatenate(batches, axis=1)
    correction: FloatArray = terms[:, :1] - terms
    return correction
