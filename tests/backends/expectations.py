"""The expected results of backend operations, from dense matrices, and their error bounds."""

import numpy as np

import reference
from backends.cases import generate_rows
from mmdkit._backends.blocks import BlockShape


def build_mask(block, row_count):
    """Returns the boolean [row, column] matrix of the block's entries."""
    i, j = np.indices((row_count, row_count))
    in_shape = {
        BlockShape.FULL: True,
        BlockShape.UPPER: i < j,
        BlockShape.OFF_DIAGONAL: i != j,
        BlockShape.DIAGONAL: i - block.row_start == j - block.column_start,
    }[block.shape]
    in_rows = (block.row_start <= i) & (i < block.row_stop)
    return in_shape & in_rows & (block.column_start <= j) & (j < block.column_stop)


def build_indicators(edges, row_count):
    """Returns the [bin, row] matrix that is 1 where the bin holds the row."""
    return np.diff(np.arange(row_count) < edges[:, None], axis=0).astype(np.float64)


def compute_reference_gradient(kernel, values, weights):
    """Returns the gradient of the sum of weights[i, j] k(i, j), by central differences."""
    values = reference.as_rows(values)

    def estimate_derivative(step):
        after, before = (reference.compute_gram(kernel, values + s, values) for s in (step, -step))
        return ((weights + weights.T) * (after - before)).sum(axis=1) / (2 * step.sum())

    # Extrapolation cancels the first-order error where a kernel is not smooth, at distance 0.
    steps = 2.0**-21 * np.eye(values.shape[1])
    return np.column_stack(
        [2 * estimate_derivative(step) - estimate_derivative(2 * step) for step in steps]
    )


def assert_within(actual, expected, max_error):
    assert isinstance(actual, np.ndarray)
    assert (actual.dtype, actual.shape) == (np.float64, np.shape(expected))
    assert (abs(actual - expected) <= max_error).all(), (abs(actual - expected) - max_error).max()


def assert_sums_match(actual, cases, blocks, totals, row_sums):
    """Compares `GramSums` with the sums of the dense matrices of `cases`."""
    row_count, tolerance = cases[0].gram.row_count, max(case.tolerance for case in cases)
    masks = [build_mask(block, row_count) for block in blocks]

    def sum_blocks(matrix):
        return np.array([matrix[mask].sum() for mask in masks])

    def sum_rows(matrix):
        outputs = {}
        for block, mask in zip(blocks, masks, strict=True):
            for output, axis in ((block.row_output, 1), (block.column_output, 0)):
                if output is not None:
                    outputs[output] = outputs.get(output, 0) + (matrix * mask).sum(axis=axis)
        return np.array([outputs[output] for output in range(len(outputs))])

    matrices = np.concatenate([case.matrices for case in cases])
    scales = np.concatenate([case.scales for case in cases])
    for results, products, reduce in (
        (actual.totals, totals, sum_blocks),
        (actual.row_sum_totals, row_sums, sum_blocks),
        (actual.row_sums, row_sums, sum_rows),
    ):
        for result, product in zip(results, map(list, products), strict=True):
            max_error = len(product) * tolerance * reduce(scales[product].prod(axis=0))
            assert_within(result, reduce(matrices[product].prod(axis=0)), max_error)


def assert_product_matches(backend, case, blocks, column_count):
    row_count = case.gram.row_count
    matrix = generate_rows(row_count, column_count, np.float64, seed=3)

    def apply_blocks(matrices):
        total = np.zeros(matrices.shape)
        for block in blocks:
            masked = matrices * build_mask(block, row_count)
            total += masked * (block.row_output is not None)
            total += masked.mT * (block.column_output is not None)
        return total

    assert_within(
        backend.multiply_gram(case.gram, blocks, matrix),
        apply_blocks(case.matrices) @ matrix,
        case.tolerance * apply_blocks(case.scales) @ abs(matrix),
    )
