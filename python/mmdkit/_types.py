"""Type aliases that recur across the package."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type FloatArray = NDArray[np.float64]
type IndexArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]
type BitArray = NDArray[np.uint64]

# Anything NumPy can read as an array, a Dask array, or a data frame.
type Data = Any
type Rng = int | np.random.Generator | np.random.SeedSequence | None
# A dask.distributed.Client; Dask is optional, so its class is not named here.
type Client = Any

type NanPolicy = Literal["raise", "omit"]
type BlockSize = int | Literal["auto"] | None
type QuadraticEstimator = Literal["unbiased", "biased"]
type MMDEstimator = Literal["unbiased", "biased", "linear"]
