"""Quantiles of positive values, against NumPy's."""

import math

import numpy as np
import pytest

from mmdkit._backends.host import copy_range
from mmdkit._gram.quantiles import SAMPLE_SIZE, compute_positive_quantiles

VALUE_COUNT = 20 * SAMPLE_SIZE
GENERATORS = {
    "continuous": lambda rng: rng.exponential(size=VALUE_COUNT),
    "short": lambda rng: rng.exponential(size=7),
    "ties and zeros": lambda rng: rng.poisson(0.7, VALUE_COUNT).astype(float),
    "one positive value": lambda rng: 1.0 * (np.arange(VALUE_COUNT) == 3),
    "unrepresentative sample": lambda rng: (
        rng.random(VALUE_COUNT) + 9 * (np.arange(VALUE_COUNT) % 20 == 0)
    ),
}


@pytest.mark.parametrize("probabilities", [[0.5], [0.05, 0.95], [0.0, 0.3, 0.3, 1.0]])
@pytest.mark.parametrize("kind", GENERATORS)
def test_quantiles_equal_numpy(kind, probabilities):
    values = GENERATORS[kind](np.random.default_rng(0))
    expected = np.quantile(np.sqrt(values[values > 0]), probabilities)
    quantiles = compute_positive_quantiles(values, probabilities, math.sqrt)
    np.testing.assert_allclose(quantiles, expected, rtol=1e-14)


def test_zeros_have_no_quantiles():
    assert compute_positive_quantiles(np.zeros(VALUE_COUNT), [0.5], float) is None


@pytest.mark.parametrize(("low", "high"), [(0, 1), (2, 1), (math.nan, 1)])
def test_invalid_range_is_refused(low, high):
    with pytest.raises(ValueError, match="low <= high"):
        copy_range(np.ones(3), low, high)
