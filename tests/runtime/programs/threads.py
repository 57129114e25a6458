"""Calls mmdkit from Python threads, and counts the threads that it starts."""

import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from workload import X, Y, run_workload
lazy from threadpoolctl import threadpool_limits

import mmdkit as mk
from harness import count_threads, run_scenario
from mmdkit._backends.cpu import thread_limits


def call_concurrently():
    witness, detector = mk.witness(X, Y), mk.DriftDetector(X, rng=0)
    calls = [
        run_workload,
        lambda: run_workload(3),
        lambda: mk.hsic_test(X, Y, n_resamples=19, rng=0).to_dict(),
        lambda: mk.mmd2(X, Y, kernel=lambda a, b: mk.Laplacian(1)(a, b)),
        lambda: witness(Y).tobytes(),
        lambda: detector.test(Y[:99]).to_dict(),
    ]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda call: call(), calls * 4))
    assert results == [call() for call in calls] * 4


def evaluate_slow_kernel(a, b):
    time.sleep(0.01)
    return a @ b.T


class SlowFinalizer:
    """Prolongs interpreter shutdown, so that a daemon thread requests the GIL during it."""

    def __del__(self, sleep=time.sleep):
        sleep(0.2)


def exit_during_daemon_call(call_name):
    call = {
        "short": lambda: mk.mmd2(X, Y),
        "long": lambda: mk.mmd2(np.tile(X, (500, 1)), np.tile(Y, (500, 1)), kernel=mk.Gaussian(1)),
        "callable": lambda: mk.mmd2(X, Y, kernel=evaluate_slow_kernel),
    }[call_name]

    def repeat_call():
        while True:
            call()

    mk.mmd2(X[:9], Y[:9])  # completes the lazy imports, so that the thread reaches the core
    sys.modules["slow_finalizer"] = SlowFinalizer()
    thread = threading.Thread(target=repeat_call, daemon=True)
    thread.start()
    time.sleep(0.2)
    assert thread.is_alive()


def limit_with_threadpoolctl():
    with threadpool_limits(1):
        expected = run_workload(None)
    assert count_threads() == 1
    assert run_workload(None) == expected
    assert count_threads() > 1


def show_config():
    mk.show_config()


def show_config_on_one_cpu():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    mk.show_config()


def show_config_under_cgroup(paths):
    vars(thread_limits).update(paths)
    run_workload(None)
    assert count_threads() == 1
    mk.show_config()


def request_three_threads():
    run_workload(3)
    assert count_threads() >= 3


def show_progress_bar():
    mk.mmd2(X, Y, progress=True)
    assert threading.active_count() == 1
    assert multiprocessing.get_start_method(allow_none=True) is None


if __name__ == "__main__":
    run_scenario(globals())
