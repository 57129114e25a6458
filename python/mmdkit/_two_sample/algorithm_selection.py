"""Selects the cheapest permutation algorithm that loses no power, and runs it."""

from typing import Literal, NamedTuple

import numpy as np

from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._gram.precision import run_with_float64_retry
from .._gram.univariate import supports_univariate
from .._resampling.options import TestOptions
from .._resampling.partitions import MIN_BIN_COUNT, TARGET_BIN_COUNT, BinPartition
from .permutation_algorithms import (
    KernelNulls,
    NullFunction,
    compute_binned_null,
    compute_row_null,
    compute_subset_null,
    compute_univariate_null,
)

# The table of bin sums is the only square array, and these limit it to about 64 MB.
MAX_BIN_COUNT = 2560
MAX_TABLE_ENTRIES = 1 << 23

type AlgorithmName = Literal["permutation", "binned"]


class PermutationAlgorithm(NamedTuple):
    compute_null: NullFunction
    partition: BinPartition

    @property
    def name(self) -> AlgorithmName:
        return "binned" if self.compute_null is compute_binned_null else "permutation"


def select_permutation_algorithm(
    backend: Backend, gram: GramOperator, m: int, allow_bins: bool, options: TestOptions
) -> PermutationAlgorithm:
    row_count, block_size = gram.row_count, options.block_size or 1
    blocks = BinPartition.from_sizes(m, row_count - m, block_size)
    if (
        block_size == 1
        and supports_univariate(backend, gram)
        and not blocks.create_assignments(options).is_exhaustive
    ):
        return PermutationAlgorithm(compute_univariate_null, blocks)

    blocks_per_bin = max(
        blocks.first_bin_count // TARGET_BIN_COUNT, -(-blocks.permuted_bin_count // MAX_BIN_COUNT)
    )
    bins = BinPartition.from_sizes(m, row_count - m, block_size * blocks_per_bin)
    keeps_power = blocks_per_bin == 1 or bins.first_bin_count >= MIN_BIN_COUNT
    if keeps_power and (block_size > 1 or (allow_bins and blocks_per_bin > 1)):
        return PermutationAlgorithm(compute_binned_null, bins)

    count, costs = options.resample_count, backend.costs
    subset_work = costs.estimate_subset_sums(gram, m, count)
    row_work = costs.estimate_quadratic_forms(row_count, gram.kernel_count, count)
    if block_size > 1 or subset_work < row_work:
        return PermutationAlgorithm(compute_subset_null, blocks)
    return PermutationAlgorithm(compute_row_null, blocks)


def compute_permutation_nulls(
    backend: Backend, gram: GramOperator, m: int, allow_bins: bool, options: TestOptions
) -> tuple[KernelNulls, AlgorithmName]:
    """Returns each kernel's null under shared assignments. The first `m` rows are the fewer."""

    def compute_at_precision(gram: GramOperator) -> tuple[KernelNulls, AlgorithmName]:
        algorithm = select_permutation_algorithm(backend, gram, m, allow_bins, options)
        compute_null, partition = algorithm
        max_kernel_count = MAX_TABLE_ENTRIES // (partition.permuted_bin_count + 2) ** 2
        if compute_null is not compute_binned_null or gram.kernel_count <= max_kernel_count:
            return compute_null(backend, gram, partition, options), algorithm.name
        passes = [
            compute_null(backend, group, partition, options)
            for group in gram.split_kernels(max_kernel_count)
        ]
        samples = [samples for nulls in passes for samples in nulls.samples]
        squares = np.concatenate([nulls.squares for nulls in passes])
        return KernelNulls(samples, squares), algorithm.name

    return run_with_float64_retry(compute_at_precision, gram)
