"""Loops that start on the calling thread alone, because earlier ones waited for a busy core."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mmdkit as mk


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_results_are_unchanged_when_threads_share_one_core():
    x, y = np.random.default_rng(0).normal(size=(2, 5000, 16))

    def run_tests(thread_count):
        # The long loop adds threads after some tasks, and the short ones never do.
        row_counts = [*range(200, 220), len(x), 200]
        return [
            mk.mmd_test(x[:n], y[:n], rng=0, n_threads=thread_count).null_distribution.tobytes()
            for n in row_counts
        ]

    def run_on_one_core():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # this thread and its new pool
        return run_tests(2)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(run_on_one_core).result() == run_tests(1)
