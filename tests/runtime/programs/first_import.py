"""Compares the state of the process before and after the first import of mmdkit."""

import importlib
import os
import signal
import sys
import warnings

import numpy as np

from harness import count_threads, run_scenario


def get_process_state():
    handler = signal.getsignal(signal.SIGINT)
    return count_threads(), handler, dict(os.environ), warnings.filters[:], np.geterr()


def import_mmdkit():
    # The parent process has imported mmdkit, so it would pass on any variable that mmdkit sets.
    for name in os.environ.keys() - {"MMDKIT_ISA"}:
        del os.environ[name]
    initial_state, initial_modules = get_process_state(), set(sys.modules)
    importlib.import_module("mmdkit").show_config()  # which loads the compiled core
    assert get_process_state() == initial_state
    added_packages = {name.partition(".")[0] for name in sys.modules.keys() - initial_modules}
    assert added_packages - sys.stdlib_module_names <= {"mmdkit", "numpy"}, added_packages
    assert np.float64(5e-324) * 2 > 0  # subnormals are not flushed to zero


if __name__ == "__main__":
    run_scenario(globals())
