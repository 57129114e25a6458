"""Calls mmdkit in forked children and process pools."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from workload import X, Y, run_workload
lazy from joblib import Parallel, delayed

import mmdkit as mk
from harness import run_scenario, succeeds_in_child


def fork_after_use():
    expected = run_workload()

    def matches_parent():
        return run_workload() == expected

    assert succeeds_in_child(matches_parent)
    assert succeeds_in_child(lambda: matches_parent() and succeeds_in_child(matches_parent))
    assert run_workload() == expected


def fork_during_calls():
    expected = run_workload()
    with ThreadPoolExecutor(1) as pool:
        futures = [pool.submit(run_workload) for _ in range(30)]
        assert all(succeeds_in_child(lambda: run_workload() == expected) for _ in range(5))
    assert all(future.result() == expected for future in futures)


def call_in_process_pool(start_method):
    run_test = partial(mk.mmd_test, X, rng=0, n_threads=2)
    samples = [Y + shift for shift in range(3)]
    expected = [run_test(sample).to_dict() for sample in samples]
    with multiprocessing.get_context(start_method).Pool(2) as pool:
        results = pool.map(run_test, samples)
    assert [result.to_dict() for result in results] == expected


def call_with_joblib():
    calls = [delayed(mk.mmd2)(X, Y + shift, n_threads=2) for shift in range(3)]
    expected = Parallel(1)(calls)
    assert Parallel(2, max_nbytes=1000)(calls) == expected  # the arrays are memory-mapped
    assert Parallel(2, backend="threading")(calls) == expected


if __name__ == "__main__":
    run_scenario(globals())
