"""Operands for the conformance tests. Each operator comes with its exact dense matrices."""

import functools
from typing import NamedTuple

import numpy as np

import mmdkit as mk
import reference
from mmdkit._backends.blocks import Block, BlockShape
from mmdkit._backends.operator import GramOperator
from mmdkit._data.rows import RowSet
from mmdkit._kernels.specification import compile_kernel
from mmdkit._kernels.terms import Metric
from support import TOLERANCE, list_kernels


class Case(NamedTuple):
    gram: GramOperator
    matrices: np.ndarray  # [kernel, row, column] exact entries
    # The accuracy contract allows each entry an error of `tolerance` times its scale: that of the
    # kernel, or its own absolute value if that is larger.
    scales: np.ndarray

    @property
    def tolerance(self):
        return TOLERANCE[np.float32 if self.gram.use_float32 else np.float64]

    def select_precision(self, backend):
        """Switches to float32 if `backend` claims that it meets the contract."""
        gram = self.gram
        if gram.kernels and backend.supports_float32(gram.rows, gram.kernels, gram.magnitude, 3):
            return self._replace(gram=gram._replace(use_float32=True))
        return self


def generate_rows(row_count, column_count, dtype, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, column_count)).astype(dtype)


def build_case(rows, kernels, reference_rows):
    """`reference_rows` has, for each kernel, the plain array that `rows` stands for."""
    compiled = [compile_kernel(kernel, rows.column_count, rows.max_abs_value) for kernel in kernels]
    terms, magnitudes = zip(*compiled, strict=True)
    matrices, scales = [], []
    for kernel, values in zip(kernels, reference_rows, strict=True):
        matrix = reference.compute_gram(kernel, values, values)
        matrices.append(matrix)
        scales.append(np.maximum(abs(matrix), reference.get_kernel_scale(kernel, matrix)))
    gram = GramOperator(rows, max(magnitudes), terms, metric_count=len(Metric))
    return Case(gram, np.array(matrices), np.array(scales))


def build_array_case(values, *kernels):
    return build_case(RowSet((values,), float(abs(values).max())), kernels, [values] * len(kernels))


def build_single_kernel_case(values):
    return build_array_case(values, mk.Gaussian(values.shape[1] ** 0.5))


def build_multiple_kernel_case(values):
    kernels = list_kernels(values.shape[1] ** 0.5)
    return build_array_case(values, kernels[0], mk.Energy(), kernels[-1])


def build_centered_case(values):
    case = build_multiple_kernel_case(values)
    offsets = case.matrices.mean(axis=2).astype(np.float64) / 2
    return case._replace(
        gram=case.gram._replace(centering_offsets=offsets),
        matrices=case.matrices - offsets[:, :, None] - offsets[:, None, :],
    )


def build_indexed_case(values):
    """Two arrays with different layouts, and row indices that reorder, repeat and omit rows."""
    indices = np.random.default_rng(1).integers(len(values), size=len(values))
    first, second = np.array_split(values, 2)
    rows = RowSet((first, np.asfortranarray(second)), float(abs(values).max()), row_indices=indices)
    return build_case(rows, [mk.Laplacian(values.shape[1] ** 0.5)], [values[indices]])


def build_origin_case(values):
    origin = np.full(values.shape[1], 1e3)
    shifted = (values + origin).astype(values.dtype)
    rows = RowSet((shifted,), float(abs(shifted - origin).max()), origin=origin)
    return build_case(rows, [mk.Linear()], [shifted - origin])


def build_categorical_case(values):
    codes = np.random.default_rng(1).integers(4, size=(len(values), 2))
    one_hot = np.eye(4, dtype=np.longdouble)[codes].reshape(len(values), -1)
    bandwidth = values.shape[1] ** 0.5
    kernels = [mk.Gaussian(bandwidth), mk.Laplacian(bandwidth, norm="l1"), mk.Linear()]
    # One-hot vectors scaled so that a mismatch adds 1 to a distance, and a match 1 to a product.
    encoded = [np.hstack([values, one_hot * factor]) for factor in (0.5**0.5, 0.5, 1)]
    combined = np.hstack([values, codes], dtype=values.dtype)
    rows = RowSet((combined,), float(abs(combined).max()), categorical_column_count=2)
    return build_case(rows, kernels, encoded)


def build_table_case(values):
    """The table is asymmetric, so that exchanging rows and columns changes the results."""
    rng = np.random.default_rng(1)
    matrices = rng.uniform(-1, 1, size=(2, len(values), len(values)))
    offsets = rng.uniform(-0.1, 0.1, size=(2, len(values)))
    gram = GramOperator.from_table(matrices.transpose(0, 2, 1).copy(), 1.0, offsets)
    centered = matrices - offsets[:, :, None] - offsets[:, None, :]
    return Case(gram, centered, np.ones_like(centered))


def build_callback_case(values):
    kernel = mk.Laplacian(values.shape[1] ** 0.5)
    case = build_array_case(values, kernel)

    def evaluate_matrix(a, b):
        assert a.dtype == b.dtype == np.float64
        return reference.compute_gram(kernel, a, b).astype(np.float64)

    return case._replace(gram=case.gram._replace(kernels=(), callback=evaluate_matrix))


CASE_BUILDERS = frozendict(
    single_kernel=build_single_kernel_case,
    multiple_kernels=build_multiple_kernel_case,
    centered=build_centered_case,
    row_indices=build_indexed_case,
    origin=build_origin_case,
    categories=build_categorical_case,
    table=build_table_case,
    callback=build_callback_case,
)


@functools.lru_cache(maxsize=32)
def get_case(name, row_count, column_count, dtype, seed=0):
    return CASE_BUILDERS[name](generate_rows(row_count, column_count, dtype, seed))


class StoredPermutations(NamedTuple):
    indices: np.ndarray

    @property
    def count(self):
        return len(self.indices)

    def generate_batch(self, context, start, count):
        return self.indices[start : start + count]


def generate_permutations(count, row_count):
    identities = np.tile(np.arange(row_count), (count, 1))
    return StoredPermutations(np.random.default_rng(2).permuted(identities, axis=1))


def generate_assignments(count, row_count):
    """Returns random [assignment, row] bits, and the same bits packed into 64-bit words."""
    bits = np.random.default_rng(2).random((count, row_count)) < 0.3
    padded = np.pad(bits, ((0, 0), (0, -row_count % 64)))
    return bits, np.packbits(padded, axis=1, bitorder="little").view(np.uint64)


def generate_edges(start, stop, bin_count, seed):
    """Returns the edges of bins of random sizes. The first and the last bin are empty."""
    inner_edges = np.random.default_rng(seed).integers(start, stop + 1, size=bin_count - 3)
    return np.array([start, start, *np.sort(inner_edges), stop, stop])


def list_blocks(row_count):
    """Returns overlapping blocks of each shape but DIAGONAL, with each combination of outputs."""
    split = row_count // 3 + 1
    return [
        Block(0, row_count, 0, row_count, BlockShape.UPPER),
        Block(split, row_count, split, row_count, BlockShape.UPPER, 2, None),
        Block(0, split, 0, split, BlockShape.UPPER, None, 1),
        Block(split, row_count, 0, split, BlockShape.FULL, 1, 2),
        Block(1, split + 1, 0, row_count, BlockShape.FULL, 0, None),
        Block(0, row_count, row_count - 1, row_count, BlockShape.FULL, None, 0),
        Block(1, row_count, 1, row_count, BlockShape.OFF_DIAGONAL, 1, 0),
        Block(0, split, split, row_count, BlockShape.FULL, None, None),
    ]


def list_diagonal_blocks(row_count):
    half = row_count // 2
    return [
        Block(0, row_count, 0, row_count, BlockShape.DIAGONAL),
        Block(0, half, row_count - half, row_count, BlockShape.DIAGONAL),
        Block(row_count - half, row_count, 0, half, BlockShape.DIAGONAL),
    ]


def build_row_set(row_count, column_count, dtype):
    """Returns rows with several arrays, row indices and an origin, and their float64 values."""
    values = (20 * abs(generate_rows(row_count, column_count, np.float64))).astype(dtype)
    indices = np.random.default_rng(1).integers(row_count, size=row_count)
    origin = np.arange(column_count) / 4
    arrays = (values[:2], np.asfortranarray(values[2:4]), values[4:].repeat(2, axis=0)[::2])
    rows = RowSet(arrays, 100.0, row_indices=indices, origin=origin)
    return rows, values[indices] - origin
