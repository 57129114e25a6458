"""Runs mmdkit under limits on memory and CPU time."""

import gc
import importlib
import itertools
import pkgutil
import resource
import sys
from pathlib import Path

import numpy as np
import scipy.special  # noqa: F401 (an address space limit can make an import fail)
from workload import X, Y, run_workload
lazy import pytest

import mmdkit as mk
from harness import limit_cpu_time, run_scenario, succeeds_in_child
from mmdkit.exceptions import OptionError


def read_memory_usage():
    """Returns the sizes of the address space and the resident set, in bytes."""
    page_counts = Path("/proc/self/statm").read_text().split()[:2]
    return [int(count) * resource.getpagesize() for count in page_counts]


def import_lazy_modules():
    for package in ("_backends", "_gram", "_resampling", "_two_sample", "_independence", "_drift"):
        path = importlib.import_module(f"mmdkit.{package}").__path__
        for module in pkgutil.iter_modules(path):
            importlib.import_module(f"mmdkit.{package}.{module.name}")


def call_with_memory_limit(call, n_threads, megabytes):
    """Returns None if the call fails for lack of `megabytes` more address space."""
    limit = read_memory_usage()[0] + int(megabytes * 2**20)
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
    try:
        return call(n_threads=n_threads).to_dict()
    except MemoryError:
        return None
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)


def sweep_memory_limits(call_name, n_threads, pool_state):
    """Raises the limit in steps, so that one allocation after another is the first to fail."""
    import_lazy_modules()
    a, b = np.random.default_rng(1).normal(size=(2, 300, 12_000))
    call = {
        "wide_rows": lambda **options: mk.mmd_test(
            a[:200], b[:20], kernel=mk.Gaussian(150), rng=0, **options
        ),
        "stored_matrices": lambda **options: mk.hsic_test(
            a.flat[:1500], b.flat[:1500], n_resamples=9, rng=0, **options
        ),
        "detector": lambda **options: mk.DriftDetector(a[:, :60], rng=0, **options).test(
            b[:, :60] + 1
        ),
    }[call_name]
    if pool_state != "absent":
        run_workload(n_threads)
    if pool_state == "forked":
        assert succeeds_in_child(lambda: True)
    results = [call_with_memory_limit(call, n_threads, 2 ** (step / 2)) for step in range(-4, 19)]
    assert results[0] is None and results[-1] is not None, list(map(bool, results))
    expected = call(n_threads=1).to_dict()
    assert all(result in (None, expected) for result in results)


def pass_out_of_range_options():
    sample = np.zeros((10**6, 1)) + X[0]
    methods_and_options = [
        ("auto", "n_resamples"),
        ("spectral", "n_resamples"),
        ("nystrom", "n_resamples"),
        ("spectral", "rank"),
        ("nystrom", "rank"),
        ("auto", "n_threads"),
        ("auto", "block_size"),
    ]
    limit_cpu_time()
    for run_test, (method, option), value in itertools.product(
        (mk.mmd_test, mk.hsic_test), methods_and_options, (10**8, 10**30, -1)
    ):
        with pytest.raises(OptionError) as raised:
            run_test(sample, sample, method=method, **{option: value})
        assert (raised.value.option, raised.value.value) == (option, value)


def repeat_small_calls():
    a, b, kernel = X[:8].copy(), Y[:8].copy(), mk.Gaussian(1)

    def measure_usage(call_count):
        for index in range(call_count):
            mk.mmd2(a.copy(), b, kernel=kernel)
            if index % 100 == 0:
                mk.mmd_test(a, b, n_resamples=9)
                mk.hsic_test(a, b, n_resamples=9)
                mk.mmd2(a, b, kernel=lambda p, q: p @ q.T)
                mk.witness(a, b)(a)
                mk.mmd2(X[:300], Y[:300], kernel=kernel, n_threads=2)
        gc.collect()
        sys._clear_internal_caches()
        return np.array([read_memory_usage()[1], sys.getallocatedblocks(), sys.getrefcount(b)])

    initial_usage = measure_usage(5000)
    growth = measure_usage(100_000) - initial_usage
    assert (growth <= [1_000_000, 900, 0]).all(), growth


if __name__ == "__main__":
    run_scenario(globals())
