"""Conversion of SciPy sparse matrices to the dense rows that backends read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._types import Array
from .arrays import raise_infinite_value_error, raise_missing_value_error
from .rows import ColumnSubset
from .storage import CHUNK_BYTES, allocate_zeros
from .tables import check_column_count


def densify_matrix(matrix: Any) -> Array:
    """Returns the dense values, written by chunks to a temporary file if they are large."""
    matrix = _convert_to_csr(matrix)
    output = allocate_zeros(matrix.shape, matrix.dtype)
    step = max(1, CHUNK_BYTES // max(matrix.shape[1] * matrix.dtype.itemsize, 1))
    for start in range(0, len(output), step):
        matrix[start : start + step].toarray(out=output[start : start + step])
    return output


def remove_empty_columns(
    matrices: Mapping[str, Any], allow_missing: bool
) -> tuple[dict[str, Any], ColumnSubset | None]:
    """Removes the columns that are empty in every matrix, which affect no distance or product."""
    matrices = {name: _convert_to_csr(matrix) for name, matrix in matrices.items()}
    first_name = next(iter(matrices))
    column_count = matrices[first_name].shape[1]
    for name, matrix in matrices.items():
        check_column_count(matrix.shape[1], name, column_count, first_name)
        _check_values(matrix, name, allow_missing)
    indices = np.unique(np.concatenate([matrix.indices for matrix in matrices.values()]))
    if len(indices) == column_count:
        return matrices, None
    subset = ColumnSubset(indices if len(indices) else np.zeros(1, np.int64), column_count)
    return {name: matrix[:, subset.indices] for name, matrix in matrices.items()}, subset


def _convert_to_csr(matrix: Any) -> Any:
    if matrix.ndim != 2:
        matrix = matrix.tocoo().reshape((matrix.shape[0], int(np.prod(matrix.shape[1:]))))
    return matrix.tocsr()


def _check_values(matrix: Any, name: str, allow_missing: bool) -> None:
    """Reports a non-finite value while the column indices are still the caller's."""
    invalid_mask = np.isinf(matrix.data) if allow_missing else ~np.isfinite(matrix.data)
    if invalid_mask.any():
        index = int(invalid_mask.argmax())
        row = int(np.searchsorted(matrix.indptr, index, side="right")) - 1
        is_infinite = np.isinf(matrix.data[index])
        raise_error = raise_infinite_value_error if is_infinite else raise_missing_value_error
        raise_error(name, row, int(matrix.indices[index]))
