"""A local Dask cluster gives bitwise the same results as one process."""

import os
import sys
import threading
import time

import dask.array as da
import numpy as np
import psutil
import pytest
from dask.distributed import Client, LocalCluster

import mmdkit as mk
from mmdkit._data import lazy_arrays
from mmdkit._execution.context import ExecutionContext
from mmdkit._execution.distributed import map_with_dask
from mmdkit._gram import nystrom
from mmdkit.exceptions import MissingValueError, OptionError

X, Y = np.random.default_rng(0).normal(size=(2, 40_000, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def get_result_values(result):
    if isinstance(result, float):
        return result
    return result.statistic, result.pvalue, result.threshold


def count_executed_tasks(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize(
    ("function", "row_count", "options"),
    [
        (mk.mmd2, 40_000, {}),
        (mk.mmd2, 300, {"kernel": lambda a, b: a @ b.T}),
        (mk.mmd_test, 30_000, {"rng": 0}),
        (mk.mmd_test, 8000, {"rng": 0, "method": "permutation"}),
        (mk.mmd_test, 2000, {"rng": 0, "method": "fuse"}),
        (mk.mmd_test, 40_000, {"rng": 0, "method": "nystrom"}),
        (mk.hsic, 40_000, {}),
        (mk.hsic_test, 40_000, {"rng": 0}),
        (mk.hsic_test, 4000, {"rng": 0, "block_size": 400, "n_resamples": 99}),
        (mk.hsic_test, 4000, {"rng": 0, "method": "aggregate"}),
        (mk.hsic_test, 40_000, {"rng": 0, "method": "nystrom"}),
    ],
)
def test_cluster_result_is_bitwise_identical(client, function, row_count, options):
    x, y, initial_task_count = X[:row_count], Y[:row_count], count_executed_tasks(client)
    assert get_result_values(function(x, y, client=client, **options)) == get_result_values(
        function(x, y, **options)
    )
    assert count_executed_tasks(client) > initial_task_count


@pytest.mark.parametrize("function", [mk.mmd_test, mk.hsic_test])
@pytest.mark.parametrize("method", ["auto", "nystrom"])
def test_dask_arrays_match_numpy_arrays(client, function, method):
    x, y = da.from_array(X[:5000], chunks=(700, 3)), da.from_array(Y[:5000], chunks=(2000, 4))
    expected = get_result_values(function(X[:5000], Y[:5000], method=method, rng=0))
    assert get_result_values(function(x, y, method=method, rng=0, client=client)) == expected
    assert get_result_values(function(x, y, method=method, rng=0)) == expected


@pytest.mark.parametrize("function", [mk.mmd_test, mk.hsic_test])
def test_nystrom_never_gathers_a_dask_array(client, function, monkeypatch):
    x, y = (da.from_array(sample, chunks=(10_000, 4)) for sample in (X, Y))
    gather, row_counts = Client.gather, []

    def gather_and_record(self, *arguments, **options):
        results = gather(self, *arguments, **options)
        row_counts.extend(
            len(array) for array in _flatten_arrays(results) if array.shape[1:] == (4,)
        )
        return results

    monkeypatch.setattr(nystrom, "MAX_LEADING_ROWS", 1000)
    monkeypatch.setattr(Client, "gather", gather_and_record)
    function(x, y, method="nystrom", rng=0, client=client)
    assert 0 < sum(row_counts) <= 6000  # the leading rows and two subsamples of each variable


def _flatten_arrays(nested):
    if isinstance(nested, list | tuple):
        return [array for item in nested for array in _flatten_arrays(item)]
    return [nested] if isinstance(nested, np.ndarray) else []


def test_missing_value_in_dask_array_reports_row_and_column(client):
    y = Y.copy()
    y[25_000, 3] = np.nan
    with pytest.raises(MissingValueError) as error:
        mk.mmd_test(X, da.from_array(y, chunks=(10_000, 4)), method="nystrom", client=client)
    assert (error.value.argument, error.value.row, error.value.column) == ("y", 25_000, 3)


@pytest.mark.parametrize("function", [mk.mmd_test, mk.hsic_test])
@pytest.mark.parametrize("method", ["auto", "nystrom"])
def test_arrays_persisted_on_the_client_are_read(client, function, method):
    x, y = X[:3000] * np.float32([1000, 1, 1, 1]), Y[:3000] * np.float32([1000, 1, 1, 1])
    persisted = client.persist([da.from_array(sample, chunks=(700, 4)) + 0 for sample in (x, y)])
    filtered = [sample[sample[:, 1] < 100] for sample in persisted]  # of unknown size
    expected = function(x, y, method=method, rng=0, n_resamples=39)
    assert expected.scaled
    for samples in (persisted, filtered):
        actual = function(*samples, method=method, rng=0, n_resamples=39, client=client)
        assert get_result_values(actual) == get_result_values(expected)


@pytest.mark.parametrize("function", [mk.mmd_test, mk.hsic_test])
@pytest.mark.parametrize("uses_client", [False, True])
def test_lazy_array_is_computed_once(client, function, uses_client, tmp_path):
    def log_chunk(chunk):
        with open(tmp_path / "log", "a") as log:
            log.write(".")
        return chunk

    x = da.from_array(X, chunks=(10_000, 4)).map_blocks(log_chunk, meta=X[:0])
    function(x, Y, method="nystrom", rng=0, client=client if uses_client else None)
    assert (tmp_path / "log").read_text() == "...."


@pytest.mark.parametrize("method", ["auto", "nystrom"])
@pytest.mark.parametrize("fits_in_cache", [False, True])
def test_n_threads_limits_the_local_scheduler(method, fits_in_cache, monkeypatch):
    if not fits_in_cache:
        monkeypatch.setattr(lazy_arrays, "MAX_IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(lazy_arrays, "get_temporary_capacity", lambda: 0)
    thread_ids = set()

    def record_thread(chunk):
        thread_ids.add(threading.get_ident())
        time.sleep(0.002)  # lets another thread take the next chunk
        return chunk

    x = da.from_array(X[:2000], chunks=(200, 4)).map_blocks(record_thread, meta=X[:0])
    actual = mk.mmd_test(x, Y[:2000], method=method, rng=0, n_threads=1)
    assert len(thread_ids) == 1
    assert actual.to_dict() == mk.mmd_test(X[:2000], Y[:2000], method=method, rng=0).to_dict()


def test_worker_with_another_version_raises(client):
    def set_version(version):
        sys.modules["mmdkit"].__version__ = version

    mk.mmd2(X[:9000], Y[:9000], client=client)  # imports mmdkit on the workers
    address = next(iter(client.nthreads()))
    client.run(set_version, "0.0.1", workers=[address])
    try:
        with pytest.raises(OptionError, match=f"{address} has 0.0.1"):
            mk.mmd2(X[:9000], Y[:9000], client=client)
    finally:
        client.run(set_version, mk.__version__, workers=[address])


def test_few_tasks_use_every_worker(client):
    def get_process_id(shared):
        return os.getpid()

    context = ExecutionContext(client=client, progress=False)
    for _ in range(3):
        assert len(set(map_with_dask(context, get_process_id, X, [()] * 2, work=1))) == 2


def test_result_survives_worker_failure(client):
    x, y, workers = np.float64(X), np.float64(Y), list(client.cluster.workers.values())
    initial_task_count, killed = count_executed_tasks(client), threading.Event()

    def kill_first_worker():
        while count_executed_tasks(client) < initial_task_count + 2:
            time.sleep(0.01)
        psutil.Process(workers[0].pid).kill()
        killed.set()

    threading.Thread(target=kill_first_worker, daemon=True).start()
    result = mk.mmd_test(x, y, rng=0, client=client)
    assert killed.is_set()
    assert get_result_values(result) == get_result_values(mk.mmd_test(x, y, rng=0))
