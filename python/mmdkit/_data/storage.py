"""Passes over arrays, and copies of them, in bounded memory."""

import math
import mmap
from collections.abc import Callable, Iterator
lazy import shutil
lazy import tempfile

import numpy as np
from numpy.typing import DTypeLike

from .._types import Array
from ..exceptions import DataError

CHUNK_BYTES = 1 << 22
MAX_IN_MEMORY_BYTES = 1 << 24


def iterate_chunks(array: Array) -> Iterator[tuple[int, Array]]:
    """Yields each chunk's first row index and rows.

    A chunk fits in cache, so a memory-mapped file is read once and never copied in full.
    """
    step = max(1, CHUNK_BYTES // (max(array.shape[1], 1) * array.itemsize))
    return ((start, array[start : start + step]) for start in range(0, len(array), step))


def is_memory_mapped(array: object) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def get_temporary_capacity() -> int:
    """Returns the bytes that one temporary file may take: half of the free space."""
    return shutil.disk_usage(tempfile.gettempdir()).free // 2


def allocate_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Returns an array that, if it is large, maps an anonymous temporary file."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    if byte_count <= MAX_IN_MEMORY_BYTES:
        return np.zeros(shape, dtype)
    # A write to a mapped file on a full disk would terminate the process.
    if byte_count > get_temporary_capacity():
        raise DataError(
            f"a dense copy of shape {shape} takes {byte_count / 1e9:.3g} GB, more than half of the "
            f"free space in {tempfile.gettempdir()}; set TMPDIR to a larger disk, or pass less data"
        )
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def transform_rows(array: Array, transform: Callable[[Array], Array]) -> Array:
    """Applies a row-wise `transform` by chunks. The copy of a mapped array is mapped too."""
    if array.nbytes <= CHUNK_BYTES:
        return transform(array)
    allocate = allocate_zeros if is_memory_mapped(array) else np.empty
    output = allocate(array.shape, transform(array[:1]).dtype)
    for start, chunk in iterate_chunks(array):
        output[start : start + len(chunk)] = transform(chunk)
    return output
