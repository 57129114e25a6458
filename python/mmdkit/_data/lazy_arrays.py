"""Evaluation of Dask arrays on the scheduler that the caller chose."""

import contextlib
import math
import sys
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
lazy import dask.base

from .._types import Array, Client, Data, IndexArray
from .storage import MAX_IN_MEMORY_BYTES, allocate_zeros, get_temporary_capacity


class SchedulerOptions(Protocol):
    """The part of an `ExecutionContext` that selects the scheduler."""

    @property
    def client(self) -> Client: ...

    @property
    def n_threads(self) -> int | None: ...


def is_dask_array(data: object) -> bool:
    return "dask.array" in sys.modules and isinstance(data, sys.modules["dask.array"].Array)


def compute_values(values: Sequence[Any], context: SchedulerOptions | None) -> Sequence[Any]:
    """Computes the Dask collections among `values`, in one pass over their common inputs."""
    options: dict[str, object] = {}
    if context is not None:
        has_client = context.client is not None
        options = (
            {"scheduler": context.client} if has_client else {"num_workers": context.n_threads}
        )
    results: Sequence[Any] = dask.base.compute(*values, **options)  # type: ignore[no-untyped-call]
    return results


def cache_array(array: Data, context: SchedulerOptions | None) -> Array:
    """Computes a Dask array once for several passes: on the cluster, or into a temporary file.

    An array that fits in neither stays lazy.
    """
    client = (context and context.client) or _get_default_client()
    # The size of an array with unknown chunks is NaN.
    if client is not None and not array.nbytes > _get_cluster_capacity(client):
        array = client.persist(array)
    if np.isnan(array.shape).any():
        with client.as_current() if client is not None else contextlib.nullcontext():
            array = array[:].compute_chunk_sizes()
    max_bytes = max(MAX_IN_MEMORY_BYTES, get_temporary_capacity())
    if client is None and not array.dtype.hasobject and array.nbytes <= max_bytes:
        output = allocate_zeros(array.shape, array.dtype)
        thread_count = None if context is None else context.n_threads
        # Only threads can write to this process's array.
        array.store(output, lock=False, scheduler="threads", num_workers=thread_count)
        return output
    cached_array: Array = array
    return cached_array


def select_pooled_rows(arrays: Sequence[Array], sorted_indices: IndexArray) -> list[Array]:
    """Returns each array's part of the concatenated rows; a Dask array's part is still lazy."""
    selections, start = [], 0
    for array in arrays:
        is_inside = (sorted_indices >= start) & (sorted_indices < start + len(array))
        selections.append(array[sorted_indices[is_inside] - start])
        start += len(array)
    return selections


def read_rows(
    arrays: Sequence[Array], indices: IndexArray, context: SchedulerOptions | None
) -> Array:
    """Returns the concatenated rows at `indices`, reading each array in ascending order."""
    sorted_indices = np.sort(indices)
    selections: Sequence[Array] = select_pooled_rows(arrays, sorted_indices)
    if any(map(is_dask_array, selections)):
        selections = compute_values(selections, context)
    rows: Array = np.concatenate(selections)[np.searchsorted(sorted_indices, indices)]
    return rows


def _get_default_client() -> Client:
    with contextlib.suppress(KeyError, ValueError):
        return sys.modules["distributed"].default_client()
    return None


def _get_cluster_capacity(client: Client) -> float:
    """Returns half of the workers' memory, in bytes."""
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return sum(worker["memory_limit"] or math.inf for worker in workers) / 2
