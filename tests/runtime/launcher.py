"""Runs the scenarios in `programs`, each in its own process, where it may hang or crash."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mmdkit._backends.cpu.extension import core
from mmdkit._backends.cpu.thread_limits import get_default_thread_count

PROGRAM_DIRECTORY = Path(__file__).parent / "programs"
TIMEOUT_SECONDS = 300

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, /proc or setrlimit")
requires_two_cores = pytest.mark.skipif(get_default_thread_count() < 2, reason="needs two cores")
requires_openmp = pytest.mark.skipif(not core.has_openmp(), reason="built without OpenMP")
requires_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")


def run_program(program, scenario, *arguments, **environment):
    """Calls scenario(*arguments) in programs/<program>.py, asserts success, and returns stdout."""
    process = subprocess.run(
        [sys.executable, PROGRAM_DIRECTORY / f"{program}.py", scenario, json.dumps(arguments)],
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        # BLAS threads would change the thread counts.
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "PYTHONOPTIMIZE": "", **environment},
    )
    assert process.returncode == 0, process.stderr
    return process.stdout
