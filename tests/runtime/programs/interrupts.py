"""Sends SIGINT during calls that would each take minutes."""

import itertools
import signal
import sys
from functools import partial

import numpy as np
import scipy.special  # noqa: F401 (so that the signal does not arrive during this import)
from workload import X, Y, run_workload
lazy import torch

import mmdkit as mk
from harness import limit_cpu_time, run_scenario
lazy import mmdkit.torch as losses

A, B = np.random.default_rng(1).normal(size=(2, 600_000, 2))
KERNEL = mk.Gaussian(1)
RESAMPLE_COUNT = 10**7
TIMER_INTERVAL_SECONDS = 0.1


def assert_interruptible(*calls):
    """Each call must raise KeyboardInterrupt, and leave the next call's result unchanged."""
    expected = run_workload()

    # Python runs this handler only when the core polls for signals, so reaching the third tick
    # shows that it polls repeatedly. The timer counts CPU time.
    def handle_tick(*_):
        if next(tick_counter) == 3:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGVTALRM, handle_tick)
    for index, call in enumerate(calls):
        print(f"call {index}", file=sys.stderr)
        tick_counter = itertools.count(1)
        limit_cpu_time()
        signal.setitimer(signal.ITIMER_VIRTUAL, TIMER_INTERVAL_SECONDS, TIMER_INTERVAL_SECONDS)
        try:
            call()
        except KeyboardInterrupt:
            assert run_workload() == expected
        else:
            sys.exit("the call returned without KeyboardInterrupt")


def interrupt_estimates():
    assert_interruptible(
        lambda: mk.mmd2(A, B, kernel=KERNEL),
        lambda: mk.mmd2(A, B, kernel=KERNEL, n_threads=1),
        lambda: mk.mmd2(A, B, kernel=lambda a, b: a @ b.T),
        lambda: mk.mmd_interval(A, B, kernel=KERNEL),
        lambda: mk.witness(A, B, kernel=KERNEL)(A),
        lambda: mk.witness(A, B, kernel=KERNEL).top_rows(),
        lambda: mk.hsic(A, B, kernel_x=KERNEL, kernel_y=KERNEL),
    )


def interrupt_mmd_tests():
    run_long_test = partial(mk.mmd_test, n_resamples=RESAMPLE_COUNT)
    assert_interruptible(
        lambda: mk.mmd_test(A, B, kernel=KERNEL),
        lambda: mk.mmd_test(A, B, kernel=KERNEL, method="permutation"),
        lambda: run_long_test(A[:200], B[:9000], kernel=KERNEL),
        lambda: run_long_test(A[:50_000, 0], B[:50_000, 0], kernel="energy"),
        lambda: run_long_test(A[:50_000], B[:50_000], kernel="linear", method="permutation"),
        lambda: mk.mmd_test(A, B, method="fuse"),
        lambda: mk.mmd_test(A, B, method="aggregate"),
        lambda: mk.mmd_test(A, B, kernel=KERNEL, method="spectral"),
        lambda: mk.mmd_test(A, B, kernel=KERNEL, method="mcdiarmid"),
        lambda: mk.mmd_test(A, B, kernel=KERNEL, method="bernstein"),
        lambda: run_long_test(A[:9000], B, kernel=KERNEL, method="nystrom"),
    )


def interrupt_hsic_tests():
    run_long_test = partial(mk.hsic_test, n_resamples=RESAMPLE_COUNT)
    assert_interruptible(
        lambda: mk.hsic_test(A, B),
        lambda: run_long_test(A[:2000], B[:2000]),
        lambda: run_long_test(A[:4000], B[:4000], method="permutation"),
        lambda: mk.hsic_test(A, B, method="gamma"),
        lambda: run_long_test(A[:9000], B[:9000], method="nystrom", rank=128),
    )


def interrupt_scores():
    assert_interruptible(
        lambda: mk.kid(A, B),
        lambda: mk.cmmd(A, B, normalize=True),
        lambda: mk.relative_test(A, B, B + 1),
    )


def interrupt_detectors():
    assert_interruptible(
        lambda: mk.DriftDetector(A),
        lambda: mk.DriftDetector(A[:500]).test(B),
        lambda: mk.OnlineDriftDetector(A[:4000], window=100, ert=1000, n_simulations=100_000),
    )


def interrupt_losses():
    a, b = (torch.tensor(values, requires_grad=True) for values in (A, B))
    mmd2, hsic = losses.mmd2, losses.hsic  # imported before the timer starts
    assert_interruptible(lambda: mmd2(a, b).backward(), lambda: hsic(a, b).backward())


def interrupt_online_update():
    detector = mk.OnlineDriftDetector(X, window=100, ert=500, n_simulations=200)
    assert_interruptible(lambda: detector.update(np.tile(Y, (10_000, 1))))
    assert detector.time == 0


if __name__ == "__main__":
    run_scenario(globals())
