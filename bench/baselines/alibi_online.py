"""alibi-detect's MMDDriftOnline (torch): `alibi_online.py REFERENCE STREAM ERT WINDOW SIMULATIONS`.

`seconds` is the construction time, and `value` the median update time per row.
"""

import json
import sys
import time

import numpy as np
from alibi_detect.cd import MMDDriftOnline

reference, stream = np.load(sys.argv[1]), np.load(sys.argv[2])
ert, window, simulation_count = map(int, sys.argv[3:6])
start = time.perf_counter()
detector = MMDDriftOnline(
    reference, ert, window, backend="pytorch", n_bootstraps=simulation_count, verbose=False
)
seconds, update_seconds = time.perf_counter() - start, []
for row in stream:
    start = time.perf_counter()
    detector.predict(row)
    update_seconds.append(time.perf_counter() - start)
print(json.dumps({"seconds": seconds, "value": float(np.median(update_seconds))}))
