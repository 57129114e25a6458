"""The other tests use the fastest instruction set; these repeat the exact ones on the others."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import mmdkit as mk
from mmdkit._backends.cpu.extension import ACTIVE_ISA, SUPPORTED_ISAS
from runtime.launcher import run_program

TEST_DIRECTORY = Path(__file__).parent.parent
EXACT_TEST_PATHS = [
    "backends/test_accuracy.py",
    "backends/test_conformance.py",
    "two_sample/test_permutation_algorithms.py",
    "independence/test_permutation.py",
]


@pytest.mark.parametrize("isa", [isa for isa in SUPPORTED_ISAS if isa != ACTIVE_ISA])
def test_statistics_and_null_samples_match_the_reference(isa):
    assert f"instruction set: {isa} " in run_program("threads", "show_config", MMDKIT_ISA=isa)
    options = ["-qx", "-p", "no:cacheprovider", "-k", "not dense and not triton"]
    process = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *EXACT_TEST_PATHS],
        cwd=TEST_DIRECTORY,
        env={**os.environ, "MMDKIT_ISA": isa},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr


def test_unknown_instruction_set_raises_import_error():
    with pytest.raises(AssertionError, match="ImportError: MMDKIT_ISA='v9'"):
        run_program("threads", "show_config", MMDKIT_ISA="v9")


def test_show_config(capsys):
    mk.show_config()
    output = capsys.readouterr().out
    assert mk.__version__ in output and ACTIVE_ISA in output and "threads: " in output
