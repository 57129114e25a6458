"""Counts how often another Python thread runs during one call into the compiled core."""

import sys
import threading
import time
from unittest import mock

import numpy as np

import mmdkit as mk
from harness import run_scenario
from mmdkit._backends.blocks import build_upper_block
from mmdkit._backends.cpu.extension import core
from mmdkit._backends.dispatch import create_backend
from mmdkit._backends.operator import GramOperator
from mmdkit._data.rows import RowSet
from mmdkit._kernels.specification import compile_kernel

ROW_COUNT = 4000
# NumPy may release the GIL briefly to allocate a result, which allows one wakeup per array.
MIN_WAKEUP_COUNT = 20
# On a busy machine the other thread may get no CPU during a call. A held GIL fails every attempt.
MAX_ATTEMPTS = 50


class WakeupCounter(threading.Thread):
    def __init__(self):
        super().__init__(daemon=True)
        self.count = 0

    def run(self):
        while True:
            time.sleep(1e-4)
            self.count += 1


def assert_releases_gil(counter, name, call):
    """`call` must call the core's function `name`."""
    function, wakeup_counts = getattr(core, name), []

    def count_wakeups(*arguments, **keywords):
        initial_count = counter.count
        result = function(*arguments, **keywords)
        wakeup_counts.append(counter.count - initial_count)
        return result

    count_wakeups.__name__ = name
    with mock.patch.object(core, name, count_wakeups):
        for _ in range(MAX_ATTEMPTS):
            call()
            if max(wakeup_counts) >= MIN_WAKEUP_COUNT:
                return
    sys.exit(f"core.{name} holds the GIL: at most {max(wakeup_counts)} wakeups in one call")


def run_reductions():
    values = np.random.default_rng(0).normal(size=(ROW_COUNT, 64))
    terms, magnitude = compile_kernel(mk.Laplacian(50, norm="l1"), 64, 10.0)
    gram = GramOperator(RowSet((values,), 10.0), magnitude, (terms,))
    blocks, edges = [build_upper_block(0, ROW_COUNT)], np.array([0, ROW_COUNT])
    assignments = np.ones((1, ROW_COUNT // 64 + 1), dtype=np.uint64)
    backend = create_backend(n_threads=1, progress=False)
    calls = {
        "compute_sums": lambda: backend.compute_sums([gram], blocks, totals=[(0,)]),
        "multiply_gram": lambda: backend.multiply_gram(gram, blocks, values),
        "compute_gradient": lambda: backend.compute_gradient(gram, blocks, [1.0], (0, ROW_COUNT)),
        "compute_bin_sums": lambda: backend.compute_bin_sums(gram, blocks[0], edges, edges),
        "compute_quadratic_forms": lambda: backend.compute_quadratic_forms(
            gram, blocks, assignments, 0.5
        ),
    }
    sys.setswitchinterval(1000)  # another thread now runs only while this one releases the GIL
    counter = WakeupCounter()
    counter.start()
    for name, call in calls.items():
        assert_releases_gil(counter, name, call)


if __name__ == "__main__":
    run_scenario(globals())
