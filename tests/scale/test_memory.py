"""Memory is at most linear in the input, and memory-mapped files are never copied."""

import sys

import numpy as np
import pytest

from support import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MEASUREMENT_SCRIPT = """
import threading, time
import numpy as np, scipy.special, mmdkit as mk

def read_private_megabytes():
    fields = dict(line.split(":") for line in open("/proc/self/status"))
    return int(fields["RssAnon"].split()[0]) / 1000

def poll_memory():
    while True:
        readings.append(read_private_megabytes())
        time.sleep(0.001)

x, y = (np.load(path, mmap_mode="r") for path in {paths})
readings = [read_private_megabytes()]
threading.Thread(target=poll_memory, daemon=True).start()
{call}
print(max(*readings, read_private_megabytes()) - readings[0])
"""


def measure_peak_megabytes(call, directory, shape):
    paths = [str(directory / name) for name in ("x.npy", "y.npy")]
    for seed, path in enumerate(paths):
        np.save(path, np.random.default_rng(seed).random(shape, dtype=np.float32))
    return float(run_python(MEASUREMENT_SCRIPT.format(paths=paths, call=call), timeout=600))


@pytest.mark.parametrize(
    "call",
    [
        "mk.mmd2(x, y)",
        "mk.mmd_test(x, y)",
        "mk.mmd_test(x[:200], y)",
        "mk.mmd_test(x[:5000], y[:5000], method='permutation')",
        "mk.mmd_test(x, y, method='spectral')",
        "mk.mmd_interval(x, y)",
        "mk.hsic_test(x, y)",
        "mk.hsic_test(x[:6000], y[:6000], method='aggregate')",
    ],
)
def test_no_gram_matrix_is_allocated(call, tmp_path):
    assert measure_peak_megabytes(call, tmp_path, (20_000, 4)) < 50


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("mk.mmd2(x, y); mk.mmd_test(x, y); mk.hsic(x, y)", (2500, 8000)),
        ("mk.mmd_test(x, y, method='nystrom'); mk.mmd2(x, y, kernel='linear')", (1_250_000, 16)),
        ("mk.mmd_test(x, y, method='nystrom', scale=True, rank=32)", (1_250_000, 16)),
        ("mk.mmd2(x, y, kernel='linear', scale=True)", (1_250_000, 16)),
    ],
)
def test_memory_mapped_files_are_not_copied(call, shape, tmp_path):
    """Each file holds 80 MB."""
    assert measure_peak_megabytes(call, tmp_path, shape) < 70
