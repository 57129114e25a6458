"""Widens the null distribution of HSIC if the rows of both variables are serially dependent.

HSIC is the squared norm of the mean of the products of the two variables' centered features.
"""

import math

import numpy as np

from .._backends.protocol import Backend
from .._resampling.cosine_transform import compute_time_edges, project_table
from .._resampling.long_run_null import sample_mean_null, widen_nulls
from .._resampling.options import TestOptions
from .._resampling.pvalues import NullSamples
from .._resampling.streams import Stream, create_rng
from .._types import FloatArray
from .estimators import HSICTerms, compute_product_table


def widen_hsic_null(
    backend: Backend, terms: HSICTerms, null: NullSamples, options: TestOptions
) -> NullSamples:
    x, y, row_count = terms.x.gram, terms.y.gram, terms.x.gram.row_count
    edges = compute_time_edges([row_count])
    # The unbiased statistic has no diagonal, so the diagonal's variation must not widen its null.
    diagonal_mean = (backend.evaluate_diagonal(x) * backend.evaluate_diagonal(y)).mean()
    table = compute_product_table(backend, [x, y], edges) + np.diag(diagonal_mean * np.diff(edges))
    null = widen_from_products(null, project_table(table[None], [row_count]), row_count, options)
    max_value = math.sqrt(terms.x.squares) * math.sqrt(terms.y.squares) / terms.divisor
    return null._replace(max_value=max_value)


def widen_from_products(
    null: NullSamples, products: FloatArray, row_count: int, options: TestOptions
) -> NullSamples:
    rng = create_rng(options.seed, Stream.LONG_RUN)
    return widen_nulls([null], sample_mean_null(products, row_count, len(null.values) - 1, rng))[0]
