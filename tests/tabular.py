"""Mixed tables and time-ordered rows for the tests."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

BURN_IN_ROWS = 200


def generate_mixed_table(rng, row_count):
    """Returns skewed, small-scale, discrete, constant, categorical, boolean and date columns."""
    return pd.DataFrame(
        {
            "amount": rng.lognormal(8, 1.5, row_count),
            "rate": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(0, 1e-3, row_count)),
            "visits": rng.poisson(0.3, row_count),
            "version": 3,
            "plan": rng.choice(["free", "pro", "team", None], row_count, p=[0.6, 0.3, 0.05, 0.05]),
            "shop": [f"s{number}" for number in rng.zipf(1.3, row_count)],
            "new": rng.random(row_count) < 0.03,
            "joined": np.datetime64("2020-01-01") + rng.integers(0, 900, row_count).astype("m8[D]"),
        }
    )


def generate_autoregressive(rng, row_count, column_count=1, phi=0.9):
    """Returns independent AR(1) columns with coefficient `phi`."""
    noise = rng.normal(size=(BURN_IN_ROWS + row_count, column_count))
    return lfilter([1], [1, -phi], noise, axis=0)[BURN_IN_ROWS:]
