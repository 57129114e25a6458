"""A call that is large enough to run in parallel."""

import numpy as np

import mmdkit as mk

X, Y = np.random.default_rng(0).normal(size=(2, 800, 4))


def run_workload(n_threads=2):
    result = mk.mmd_test(X, Y, n_resamples=99, rng=0, n_threads=n_threads)
    return result.statistic, result.null_distribution.tobytes()
