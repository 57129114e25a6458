"""float32 input meets the accuracy contract on small, unbalanced and heavy-tailed samples."""

import numpy as np
import pytest

import mmdkit as mk
import reference
from mmdkit._backends.dispatch import create_backend
from mmdkit._data.samples import validate_two_samples
from mmdkit._gram.construction import build_gram_operator
from support import TOLERANCE

KERNELS = [mk.Linear(), mk.Polynomial(), mk.Polynomial(4, coef0=0), mk.Energy(), mk.Gaussian(6)]
SAMPLERS = [
    lambda rng, shape: rng.normal(size=shape),
    lambda rng, shape: rng.lognormal(size=shape),
    lambda rng, shape: rng.standard_cauchy(shape),
    lambda rng, shape: np.maximum(rng.normal(0.2, 0.5, shape), 0),
    lambda rng, shape: 0.7 * (rng.random(shape) < 0.3),
]


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize(
    ("m", "n", "column_count"),
    [(64, 3, 257), (200, 1, 257), (2, 300, 65), (300, 16, 1), (70, 80, 65), (950, 65, 3)],
)
def test_two_samples(m, n, column_count, kernel):
    rng = np.random.default_rng(0)
    for sample in SAMPLERS:
        for shift in (0, 0.3, 100):
            x = sample(rng, (m, column_count)).astype(np.float32)
            y = (sample(rng, (n, column_count)) + shift).astype(np.float32)
            pooled = np.concatenate([x, y], dtype=np.float64)
            max_error = TOLERANCE[np.float32] * reference.get_kernel_scale(
                kernel, kernel(pooled, pooled)
            )
            estimates = [
                lambda a, b: mk.mmd2(a, b, kernel=kernel, estimator="biased"),
                lambda a, b: mk.kid(a, b, kernel=kernel).estimate,
            ]
            for estimate in estimates[: min(m, n)]:
                assert abs(estimate(x, y) - estimate(pooled[:m], pooled[m:])) <= max_error


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize(("row_count", "column_count"), [(70, 3), (70, 65), (200, 8)])
def test_hsic_of_equal_variables(row_count, column_count, kernel):
    rng = np.random.default_rng(0)
    for sample in 4 * SAMPLERS:
        x = sample(rng, (row_count, column_count)).astype(np.float32)
        actual, expected = (
            mk.hsic(rows, rows, kernel_x=kernel, kernel_y=kernel) for rows in (x, x.astype(float))
        )
        scale = reference.get_kernel_scale(kernel, kernel(x, x))
        assert abs(actual - expected) <= TOLERANCE[np.float32] * scale**2


@pytest.mark.parametrize("kernel", [mk.Linear(), mk.Polynomial(), mk.Energy(), mk.Gaussian(6)])
@pytest.mark.parametrize("sizes", [(100, 100), (2000, 100)])
def test_typical_embeddings_stay_in_float32(sizes, kernel):
    rng = np.random.default_rng(0)
    x, y = (SAMPLERS[3](rng, (size, 64)).astype(np.float32) for size in sizes)
    with create_backend() as backend:
        assert build_gram_operator(backend, validate_two_samples(x, y).rows, kernel).use_float32
