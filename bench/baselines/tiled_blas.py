"""The strongest general baseline: BLAS over tiles of the upper triangle, in NumPy or PyTorch.

Squared norms are folded into one matrix product, the exponential is taken in place, and one
further product applies every group assignment to a tile. NumPy gives each thread one row of tiles,
with BLAS on one thread. PyTorch parallelizes each operation.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Literal

import numpy as np
lazy import torch
lazy from threadpoolctl import threadpool_limits

type Library = Literal["NumPy", "PyTorch"]
type Matrix = np.ndarray | torch.Tensor

DEFAULT_TILE_SIZE = 1024


def _get_module(library: Library) -> ModuleType:
    return np if library == "NumPy" else torch


def _sum_tiles(
    pooled: np.ndarray,
    bandwidth: float,
    reduce_tile: Callable[[slice, slice, Matrix], np.ndarray],
    library: Library,
    tile_size: int,
) -> np.ndarray:
    """Adds `reduce_tile` over the Gaussian Gram tiles. Diagonal tiles are halved."""
    module, z = _get_module(library), pooled / bandwidth
    negative_half_norms = np.einsum("ij,ij->i", z, z)[:, None] / -2
    ones = np.ones_like(negative_half_norms)
    left = module.asarray(np.hstack([z, negative_half_norms, ones]))
    right = module.asarray(np.hstack([z, ones, negative_half_norms]))

    def reduce_tiles(row_start: int) -> Iterator[np.ndarray]:
        rows = slice(row_start, row_start + tile_size)
        for start in range(row_start, len(z), tile_size):
            columns = slice(start, start + tile_size)
            tile = left[rows] @ right[columns].T
            module.exp(tile, out=tile)
            if start == row_start:
                np.fill_diagonal(np.asarray(tile), 0)
                tile *= 0.5
            yield reduce_tile(rows, columns, tile)

    def sum_tile_row(row_start: int) -> np.ndarray:
        return np.sum(list(reduce_tiles(row_start)), axis=0, dtype=np.float64)

    row_starts = range(0, len(z), tile_size)
    if library == "PyTorch":
        return np.sum(list(map(sum_tile_row, row_starts)), axis=0)
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(os.process_cpu_count()) as pool:
        return np.sum(list(pool.map(sum_tile_row, row_starts)), axis=0)


def compute_mmd2(
    x: np.ndarray,
    y: np.ndarray,
    bandwidth: float,
    library: Library = "PyTorch",
    tile_size: int = DEFAULT_TILE_SIZE,
) -> float:
    m, n = len(x), len(y)

    def sum_blocks(rows: slice, columns: slice, tile: Matrix) -> np.ndarray:
        row_split, column_split = max(0, m - rows.start), max(0, m - columns.start)
        return np.array(
            [
                float(tile[block_rows, block_columns].sum())
                for block_rows in (slice(row_split), slice(row_split, None))
                for block_columns in (slice(column_split), slice(column_split, None))
            ]
        )

    xx, xy, yx, yy = _sum_tiles(np.concatenate([x, y]), bandwidth, sum_blocks, library, tile_size)
    return float(2 * (xx / (m * (m - 1)) + yy / (n * (n - 1)) - (xy + yx) / (m * n)))


def run_permutation_test(
    x: np.ndarray,
    y: np.ndarray,
    bandwidth: float,
    library: Library = "PyTorch",
    tile_size: int = DEFAULT_TILE_SIZE,
    resample_count: int = 999,
) -> float:
    """Computes all null statistics, and returns the observed one. Requires equal sample sizes."""
    n = len(x)
    signs = np.tile(np.repeat(np.array([1, -1], dtype=x.dtype), n), (resample_count + 1, 1))
    np.random.default_rng(0).permuted(signs[1:], axis=1, out=signs[1:])
    sign_matrix = _get_module(library).asarray(signs.T.copy())

    def apply_assignments(rows: slice, columns: slice, tile: Matrix) -> np.ndarray:
        products = tile @ sign_matrix[columns]
        products *= sign_matrix[rows]
        return np.append(np.asarray(products.sum(0)), float(tile.sum()))

    sums = _sum_tiles(np.concatenate([x, y]), bandwidth, apply_assignments, library, tile_size)
    quadratic_forms, total = sums[:-1], sums[-1]
    return float(
        ((total + quadratic_forms) / (n * (n - 1)) - (total - quadratic_forms) / (n * n))[0]
    )
