"""A minimal script equivalent to `mmdkit test A B`, which reads the files with Polars.

It imports only what it uses, since imports take most of a small run. It gives no interval, and a
p-value for each column only with --columns.
"""

import sys

import numpy as np
import polars as pl
lazy from scipy.stats import ks_2samp
lazy from tiled_blas import run_permutation_test

MAX_DENSE_ROWS = 5000


def compute_null_statistics(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Replaces dense.run_permutation_test, which imports SciPy and mmdkit. Requires equal sizes."""
    pooled = np.concatenate([x, y])
    norms = (pooled * pooled).sum(axis=1)
    squares = norms[:, None] + norms - 2 * (pooled @ pooled.T)
    gram = np.exp(squares / (-2 * np.median(squares[::4, 1::4])))
    np.fill_diagonal(gram, 0)
    signs = np.tile(np.repeat(np.float32([1, -1]), len(x)), (1000, 1))
    np.random.default_rng(0).permuted(signs[1:], axis=1, out=signs[1:])
    return np.einsum("ij,ij->i", signs @ gram, signs)


def main(reference_path: str, new_path: str, *options: str) -> None:
    x, y = (pl.read_csv(path).to_numpy(order="c") for path in (reference_path, new_path))
    means, standard_deviations = x.mean(axis=0), x.std(axis=0)
    x, y = (((sample - means) / standard_deviations).astype(np.float32) for sample in (x, y))
    if len(x) <= MAX_DENSE_ROWS:
        null_statistics = compute_null_statistics(x, y)
        print(np.mean(null_statistics >= null_statistics[0]))
    else:
        print(run_permutation_test(x, y, (2 * x.shape[1]) ** 0.5))
    if "--columns" in options:
        print(np.flatnonzero(ks_2samp(x, y, method="asymp").pvalue * x.shape[1] <= 0.05))


if __name__ == "__main__":
    main(*sys.argv[1:])
