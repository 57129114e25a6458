"""alibi-detect's MMDDrift (torch) on two .npy files: `alibi_mmd.py X Y BANDWIDTH`."""

import json
import sys
import time

import numpy as np
from alibi_detect.cd import MMDDrift

x, y, bandwidth = np.load(sys.argv[1]), np.load(sys.argv[2]), float(sys.argv[3])
start = time.perf_counter()
detector = MMDDrift(x, backend="pytorch", sigma=np.array([bandwidth]), n_permutations=999)
value = float(detector.predict(y)["data"]["distance"])
print(json.dumps({"seconds": time.perf_counter() - start, "value": value}))
