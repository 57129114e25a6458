"""Runs tasks through Dask, which does the scheduling and the retries."""

import itertools
import pkgutil
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dask.base import annotate
from dask.delayed import delayed

from .._data.lazy_arrays import compute_values, is_dask_array
from .._messages import format_names
from .._types import Client
from .._version import __version__
from ..exceptions import OptionError
from .context import ExecutionContext

# Results that are not yet added up hold memory, so tasks are submitted in batches.
MAX_PENDING_TASKS = 1024


class _OpaqueValue:
    """Prevents Dask from traversing or hashing `value`."""

    def __init__(self, value: object) -> None:
        self.value = value


def _call_unwrapped[Result](
    function: Callable[..., Result], shared: _OpaqueValue, *task: object
) -> Result:
    return function(shared.value, *task)


def map_with_dask[Result](
    context: ExecutionContext,
    function: Callable[..., Result],
    shared: object,
    tasks: Iterable[tuple[Any, ...]],
    work: float,
) -> Iterator[Result]:
    """Yields function(shared, *task) for each task, in order."""
    client = context.client
    if client is not None:
        _check_worker_versions(client)
    # The data is a node of the graph, because scattered data would be lost with its worker.
    node = delayed(_OpaqueValue(shared), name=f"mmdkit-data-{uuid.uuid4().hex}", traverse=False)
    calls, placements = [], _generate_placements(client)
    for task in tasks:
        # A task on a Dask array should run where its chunk is.
        with annotate(**({} if any(map(is_dask_array, task)) else next(placements))):
            calls.append(delayed(_call_unwrapped)(function, node, *task))
    for start in range(0, len(calls), MAX_PENDING_TASKS):
        batch = calls[start : start + MAX_PENDING_TASKS]
        results = compute_values(batch, context) if client is None else _submit_calls(client, batch)
        for result in results:
            context.progress.complete_work(work / len(calls))
            yield result


def _check_worker_versions(client: Client) -> None:
    # A function of the standard library also runs on a worker that lacks this module.
    versions = client.run(pkgutil.resolve_name, "mmdkit:__version__", on_error="return")
    if mismatches := [
        f"{address} has {version if isinstance(version, str) else 'none'}"
        for address, version in versions.items()
        if version != __version__
    ]:
        raise OptionError(
            f"every worker of client must have mmdkit {__version__}, but "
            f"{format_names(mismatches)}; install that version on the workers",
            option="client",
            value=client,
        )


def _generate_placements(client: Client) -> Iterator[dict[str, object]]:
    """Returns annotations that prefer each of the workers' threads in turn.

    Dask does not know the tasks' durations, and would keep a few on the worker with their data.
    """
    thread_counts = {} if client is None else client.nthreads()
    placements: list[dict[str, object]] = [
        {"workers": [address], "allow_other_workers": True}
        for thread_index in range(max(thread_counts.values(), default=0))
        for address, thread_count in thread_counts.items()
        if thread_index < thread_count
    ]
    return itertools.cycle(placements or [{}])


def _submit_calls(client: Client, calls: list[Any]) -> Iterator[Any]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        futures = client.compute(calls)
    try:
        for future in futures:
            yield future.result()
    finally:
        client.cancel(futures)
