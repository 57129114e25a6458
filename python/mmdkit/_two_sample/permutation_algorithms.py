"""Four algorithms for the permutation null of the unbiased MMD². The first sample is the smaller.

Each evaluates the expression of `MMDCoefficients` for every assignment of rows or bins.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backends import host
from .._backends.blocks import Block, build_two_sample_blocks, build_upper_block
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._gram.centering import (
    center_approximately,
    center_exactly,
    compute_centering_offsets,
    compute_raw_squares,
)
from .._gram.precision import check_precision, get_kernel_rounding
from .._gram.univariate import sort_pooled_samples
from .._resampling.binned_null import (
    MAX_BATCH_BITS,
    BinPolynomial,
    compute_assignment_forms,
    compute_bin_table,
    evaluate_bin_polynomial,
)
from .._resampling.coefficients import MMDCoefficients, compute_unbiased_mmd2
from .._resampling.options import TestOptions
from .._resampling.partitions import BinPartition
from .._resampling.permutations import GroupAssignments
from .._resampling.pvalues import NullSamples, compute_tie_tolerance
from .._types import FloatArray, IndexArray
from .estimators import compute_univariate_sums

MAX_SUBSET_BATCH_ROWS = 1 << 20


class KernelNulls(NamedTuple):
    """One entry per kernel, under shared assignments."""

    samples: list[NullSamples]
    squares: FloatArray  # the sum of k² over i != j, if `options.with_squares`


type NullFunction = Callable[[Backend, GramOperator, BinPartition, TestOptions], KernelNulls]


def compute_row_null(
    backend: Backend, gram: GramOperator, partition: BinPartition, options: TestOptions
) -> KernelNulls:
    """Evaluates each kernel value once, and applies every assignment to it."""
    assignments, m, n = partition.create_assignments(options), partition.m, partition.n
    gram = center_approximately(backend, gram)
    sums, forms = compute_assignment_forms(
        backend, gram, build_two_sample_blocks(m, n), assignments
    )
    row_sums, squares = sums.row_sums[:, 0], 2 * sums.totals.sum(axis=1)
    raw_squares = compute_raw_squares(gram.centering_offsets, squares, row_sums)
    check_precision(gram, squares, raw_squares)
    samples = _collect_samples(
        gram,
        partition,
        assignments,
        _compute_statistics(sums.row_sum_totals, partition),
        _convert_forms_to_mmd2(backend, assignments, forms, row_sums),
        _estimate_null_deviation(partition, squares),
        _estimate_null_deviation(partition, raw_squares),
    )
    return KernelNulls(samples, raw_squares)


def compute_binned_null(
    backend: Backend, gram: GramOperator, partition: BinPartition, options: TestOptions
) -> KernelNulls:
    """Sums the kernel between bins in one pass, and then permutes whole bins."""
    partition = partition.assign_rows(None if options.uses_blocks else options.seed)
    squares, table = compute_bin_table(
        backend,
        gram.select_rows(partition.get_row_indices()),
        partition,
        gram.list_powers(2) if options.with_squares else (),
    )
    statistics, polynomial = _summarize_bin_table(table, partition, gram.magnitude)
    sums, values = evaluate_bin_polynomial(backend, polynomial, partition, options)

    bin_count, offsets = partition.permuted_bin_count, polynomial.between_bins.centering_offsets
    assert offsets is not None
    centered_squares = 2 * sums.totals[:, 0]
    raw_squares = compute_raw_squares(
        offsets[:, :bin_count], centered_squares, sums.row_sums[:, 0, :bin_count]
    ) / (partition.bin_size**2)
    check_precision(gram, centered_squares, raw_squares)
    samples = _collect_samples(
        gram,
        partition,
        partition.create_assignments(options),
        statistics,
        values,
        _estimate_null_deviation(partition, centered_squares),
        _estimate_null_deviation(partition, raw_squares),
    )
    return KernelNulls(samples, 2 * squares)


def _summarize_bin_table(
    table: FloatArray, partition: BinPartition, magnitude: float
) -> tuple[FloatArray, BinPolynomial]:
    """Returns each kernel's observed MMD², and its polynomial with the table U-centered."""
    x_count, bin_count = partition.first_bin_count, partition.permuted_bin_count
    x_fixed_bin = bin_count  # and y's is the last

    def sum_with_bins(bins: slice) -> FloatArray:
        sums: FloatArray = table[:, :, bins].sum(axis=2) + table[:, bins].sum(axis=1)
        return sums

    to_fixed_x = table[:, x_fixed_bin] + table[:, :, x_fixed_bin]
    to_x = sum_with_bins(slice(x_count)) + to_fixed_x
    to_y = sum_with_bins(slice(x_count, bin_count))
    to_y += table[:, -1] + table[:, :, -1]
    is_x = np.arange(bin_count + 2) < x_count
    is_x[x_fixed_bin] = True
    statistics = compute_unbiased_mmd2(
        to_x[:, is_x].sum(axis=1) / 2,
        to_y[:, ~is_x].sum(axis=1) / 2,
        to_y[:, is_x].sum(axis=1),
        partition.m,
        partition.n,
    )

    row_sums, coefficients = to_x + to_y, MMDCoefficients.from_sizes(partition.m, partition.n)
    within_bin = 2 * np.diagonal(table, axis1=1, axis2=2)[:, :bin_count]
    between = row_sums[:, :bin_count] - within_bin - table[:, bin_count:, :bin_count].sum(axis=1)
    offsets = compute_centering_offsets(between, bin_count) if bin_count > 2 else between / 2
    per_bin = 2 * (x_count - 1) * offsets + within_bin + 2 * to_fixed_x[:, :bin_count]
    return statistics, BinPolynomial(
        GramOperator.from_table(table, magnitude, np.pad(offsets, ((0, 0), (0, 2)))),
        linear=per_bin - coefficients.row_sum * row_sums[:, :bin_count],
        constant=to_fixed_x[:, x_fixed_bin]
        - coefficients.row_sum * row_sums[:, x_fixed_bin]
        + coefficients.total * row_sums.sum(axis=1),
        has_zero_row_sums=True,
    )


def compute_subset_null(
    backend: Backend, gram: GramOperator, partition: BinPartition, options: TestOptions
) -> KernelNulls:
    """Computes the row sums in one pass. Each draw then evaluates only its first group's pairs."""
    assignments, m, n = partition.create_assignments(options), partition.m, partition.n
    coefficients, kernels = MMDCoefficients.from_sizes(m, n), gram.list_powers()
    sums = backend.compute_sums(
        [gram],
        build_two_sample_blocks(m, n),
        totals=gram.list_powers(2) if options.with_squares else (),
        row_sums=kernels,
    )
    row_sums = sums.row_sums[:, 0]
    if partition.bin_size > 1:
        partition = partition.assign_rows(None)

    backend.progress.expect_work(backend.costs.estimate_sums([gram], assignments.count * m * m / 2))
    batch_size = max(1, min(MAX_SUBSET_BATCH_ROWS // m, MAX_BATCH_BITS // 4 // gram.row_count))
    batches = []
    for bits in assignments.generate_batches(backend.context, batch_size):
        bins = host.list_members(backend.context, bits, assignments.first_group_size)
        members = _list_first_group_rows(partition, bins)
        blocks = [build_upper_block(start, start + m) for start in range(0, members.size, m)]
        subsets = gram.select_rows(members.ravel())
        within = backend.compute_sums([subsets], blocks, totals=kernels).totals
        member_sums = np.array([kernel_sums[members].sum(axis=1) for kernel_sums in row_sums])
        batches.append(2 * within - coefficients.row_sum * member_sums)
    values = np.concatenate(batches, axis=1)
    values += coefficients.total * row_sums.sum(axis=1, keepdims=True)
    if options.uses_blocks and partition.first_bin_count > 1:
        values[:, 1:] += _sum_adjacent_blocks(backend, center_exactly(gram, row_sums), partition)
    values *= coefficients.scale

    deviations = values[:, 1:].std(axis=1)
    raw_deviations = _estimate_null_deviation(partition, np.abs(row_sums).max(axis=1) ** 2)
    check_precision(gram, deviations**2, raw_deviations**2)
    statistics = _compute_statistics(sums.row_sum_totals, partition)
    samples = _collect_samples(
        gram, partition, assignments, statistics, values, deviations, raw_deviations
    )
    return KernelNulls(samples, 2 * sums.totals.sum(axis=1))


def _list_first_group_rows(partition: BinPartition, bins: IndexArray) -> IndexArray:
    """Returns the [assignment, member] rows, given the [assignment, member] bins."""
    if partition.bin_size == 1:
        return bins
    permuted_row_count = partition.permuted_bin_count * partition.bin_size
    permuted_rows, fixed_rows = np.split(partition.get_row_indices(), [permuted_row_count])
    members = permuted_rows.reshape(-1, partition.bin_size)[bins].reshape(len(bins), -1)
    fixed_members = fixed_rows[: partition.fixed_row_counts[0]]
    return np.hstack([members, np.tile(fixed_members, (len(bins), 1))])


def _sum_adjacent_blocks(
    backend: Backend, centered_gram: GramOperator, partition: BinPartition
) -> FloatArray:
    """Returns the first sample's part of `compute_adjacent_block_correction`.

    That suffices here, because almost no draw has adjacent blocks in its first group.
    """
    size = partition.bin_size
    boundaries = range(size, partition.first_bin_count * size, size)
    blocks = [Block(index - size, index, index, index + size) for index in boundaries]
    sums = backend.compute_sums([centered_gram], blocks, totals=centered_gram.list_powers())
    correction: FloatArray = 2 * sums.totals.sum(axis=1, keepdims=True)
    return correction


def compute_univariate_null(
    backend: Backend, gram: GramOperator, partition: BinPartition, options: TestOptions
) -> KernelNulls:
    """Sorts the rows once. Each draw then takes linear time."""
    sample, is_x = sort_pooled_samples(backend, gram, partition.m)
    (within_x, within_y, across), row_sums = compute_univariate_sums(backend, sample, is_x)
    statistic = compute_unbiased_mmd2(within_x, within_y, across, partition.m, partition.n)
    assignments = partition.create_assignments(options)
    assignments.observed_mask = is_x
    backend.progress.expect_work(
        backend.costs.estimate_univariate_forms(gram.row_count, assignments.count)
    )
    batches = [
        sample.compute_quadratic_forms(backend, bits, assignments.fraction)
        for bits in assignments.generate_batches(backend.context)
    ]
    forms = 2 * np.concatenate(batches)[None]
    values = _convert_forms_to_mmd2(backend, assignments, forms, row_sums[None])[0]
    unit_deviation = float(_estimate_null_deviation(partition, np.ones(1))[0])
    raw_deviation = unit_deviation * float(np.abs(row_sums).mean())
    tolerance = compute_tie_tolerance(
        values, 0.0, raw_deviation, partition.m, get_kernel_rounding()
    )
    return KernelNulls([NullSamples(statistic, values, tolerance)], np.zeros(0))


def _compute_statistics(block_sums: FloatArray, partition: BinPartition) -> FloatArray:
    within_x, within_y, across = block_sums.T
    statistics: FloatArray = compute_unbiased_mmd2(
        within_x, within_y, across, partition.m, partition.n
    )
    return statistics


def _convert_forms_to_mmd2(
    backend: Backend, assignments: GroupAssignments, forms: FloatArray, row_sums: FloatArray
) -> FloatArray:
    """Expanding the forms in centered indicators gives S in terms of R and T."""
    m, fraction = assignments.first_group_size, assignments.fraction
    coefficients = MMDCoefficients.from_sizes(m, assignments.unit_count - m)
    forms += (coefficients.total - fraction**2) * row_sums.sum(axis=1, keepdims=True)
    if 2 * m != assignments.unit_count:
        member_sums = assignments.sum_members(backend.context, row_sums)
        forms += (2 * fraction - coefficients.row_sum) * member_sums
    return coefficients.scale * forms


def _estimate_null_deviation(partition: BinPartition, squares: FloatArray) -> FloatArray:
    """Returns about the draws' standard deviation, given the centered matrix's sum of squares."""
    m, n = partition.m, partition.n
    return MMDCoefficients.from_sizes(m, n).scale * m * n / (m + n) ** 2 * np.sqrt(2 * squares)


def _collect_samples(
    gram: GramOperator,
    partition: BinPartition,
    assignments: GroupAssignments,
    statistics: FloatArray,
    values: FloatArray,
    deviations: FloatArray,
    raw_deviations: FloatArray,
) -> list[NullSamples]:
    rounding = get_kernel_rounding(gram)
    return [
        NullSamples(
            statistic,
            kernel_values,
            compute_tie_tolerance(kernel_values, deviation, raw_deviation, partition.m, rounding),
            assignments.is_exhaustive,
        )
        for statistic, kernel_values, deviation, raw_deviation in zip(
            statistics, values, deviations, raw_deviations, strict=True
        )
    ]
