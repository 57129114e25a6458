"""The sampling error of MMD² at any true value, if rows are serially correlated or duplicated.

A sample's mean embedding has an error e. MMD² is a squared distance between embeddings, so its own
error has a term that is linear in each e and a term in |e|². The cosine coefficients of the
features predict both, as they do for the long-run null.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.rows import RowSet
from .._gram.construction import build_gram_operator
from .._kernels.base import Kernel
from .._messages import Message, Option
from .._resampling.duplicates import drop_rows, find_sample_duplicates
from .._resampling.options import check_block_size
from .._resampling.pvalues import NullSamples
from .._resampling.serial_dependence import is_serially_dependent, measure_steps
from .._resampling.streams import Stream, create_rng
from .._types import FloatArray
from ..exceptions import OptionError
lazy from .._resampling.cosine_transform import compute_cosine_products
lazy from .._resampling.long_run_null import (
    detect_common_path,
    sample_difference_null,
    sample_squared_errors,
)

type IndependenceOption = Literal["auto", 1] | None

DRAW_COUNT = 9999
SEED = 0  # the callers take no rng for this, so their results depend on the data alone

CORRELATION_NOTE = Message(
    t"Consecutive rows appear correlated, so the uncertainty was increased to match. If the rows "
    t"are independent, pass {Option('block_size', 1)}."
)
DUPLICATES_NOTE = Message(
    t"Some rows repeat an earlier row, so the uncertainty was increased to include the estimate "
    t"without the copies. If the rows are independent, pass {Option('block_size', 1)}."
)


class WidenedInterval(NamedTuple):
    low: float
    high: float
    notes: tuple[Message, ...]


def check_independence_option(block_size: IndependenceOption) -> bool:
    """Returns whether to check the rows, for a function that permutes no blocks."""
    if check_block_size(block_size) not in ("auto", 1, None):
        raise OptionError(
            t'{Option("block_size")} must be "auto", or 1 for independent rows, not {block_size!r}',
            option="block_size",
            value=block_size,
        )
    return block_size == "auto"


def widen_interval(
    backend: Backend,
    rows: RowSet,
    kernel: Kernel,
    interval: tuple[float, float],
    confidence: float,
    compute_interval: Callable[[RowSet], tuple[float, float]],
    max_rows: int | None = None,
) -> WidenedInterval:
    """Extends an `interval` for independent rows, which `compute_interval` gives for other rows.

    Copies may be an error in the data or a property of its source, as of a collapsed generative
    model, so the result covers both. A second pass reads at most `max_rows` rows of each sample.
    """
    intervals, notes = [interval], []
    if (duplicates := find_sample_duplicates(backend, rows, kernel)) is not None:
        rows = drop_rows(rows, duplicates.keep_mask)
        intervals.append(compute_interval(rows))
        notes.append(DUPLICATES_NOTE)
    if is_serially_dependent(backend, gram := build_gram_operator(backend, rows, kernel)):
        gram = gram._replace(rows=limit_rows(gram.rows, max_rows))
        intervals.append(_compute_long_run_interval(backend, gram, confidence))
        notes.append(CORRELATION_NOTE)
    lows, highs = zip(*intervals, strict=True)
    return WidenedInterval(min(lows), max(highs), tuple(notes))


def limit_rows(rows: RowSet, max_rows: int | None) -> RowSet:
    """Returns evenly spaced rows of each sample, whose mean is no more precise than that of all."""
    if max_rows is None:
        return rows
    return rows._replace(arrays=tuple(a[:: -(-len(a) // max_rows)] for a in rows.arrays))


def _compute_long_run_interval(
    backend: Backend, gram: GramOperator, confidence: float
) -> tuple[float, float]:
    (m, n), rng = map(len, gram.rows.arrays), create_rng(SEED, Stream.LONG_RUN)
    products = compute_cosine_products(backend, gram)
    steps, has_common_path = measure_steps(backend, gram), detect_common_path(backend, gram.rows)
    (estimate,), (squares,) = sample_difference_null(
        products, (m, n), steps, DRAW_COUNT, rng, has_common_path=has_common_path
    )
    components = np.zeros(DRAW_COUNT)
    if estimate > 0:
        directions = np.array([[1, -1], [1, -1]]) / np.sqrt(estimate)
        components = _sample_linear_errors(products[0], (m, n), directions, rng)
    return _solve_for_interval(estimate, squares, components, confidence)


def compute_difference_interval(
    inner: FloatArray, row_count: int, confidence: float
) -> tuple[float, float]:
    """The same, from the [j, k] inner products of the coefficients of the samples' difference."""
    rng, estimate = create_rng(SEED, Stream.LONG_RUN), float(inner[0, 0])
    squares = sample_squared_errors(inner, row_count, DRAW_COUNT, rng)
    direction = np.full((1, 1), estimate**-0.5 if estimate > 0 else 0.0)
    components = _sample_linear_errors(inner[None, :, None], (row_count,), direction, rng)
    return _solve_for_interval(estimate, squares, components, confidence)


def _solve_for_interval(
    estimate: float, squares: FloatArray, components: FloatArray, confidence: float
) -> tuple[float, float]:
    """Solves estimate = MMD² + 2 MMD z + |e|² for MMD², under each draw of the errors.

    z is the component of e along the difference between the samples.
    """
    roots = np.sqrt(np.maximum(components**2 + estimate - squares, 0)) - components
    tail = (1 - confidence) / 2
    # As for independent rows, the lower end is negative where |e|² may exceed the estimate.
    low = np.quantile(np.where(squares < estimate, roots**2, estimate - squares), tail)
    return float(low), float(np.quantile(roots, 1 - tail) ** 2)


def compute_relative_null(backend: Backend, gram: GramOperator, statistic: float) -> NullSamples:
    """Returns the null of `statistic`, MMD²(reference, a) - MMD²(reference, b), for such rows."""
    sizes, rng = tuple(map(len, gram.rows.arrays)), create_rng(SEED, Stream.LONG_RUN)
    (products,) = compute_cosine_products(backend, gram)
    # Row s combines the three embeddings into the gradient with respect to embedding s.
    gradients = 2.0 * np.array([[0, -1, 1], [-1, 1, 0], [1, 0, -1]])
    errors = _sample_linear_errors(products, sizes, gradients, rng)
    if not detect_common_path(backend, gram.rows._replace(arrays=gram.rows.arrays[1:])):
        errors += sample_squared_errors(products[1, :, 1], sizes[1], DRAW_COUNT, rng)
        errors -= sample_squared_errors(products[2, :, 2], sizes[2], DRAW_COUNT, rng)
    means = products[:, 0, :, 0]
    biased_statistic = means[1, 1] - means[2, 2] - 2 * (means[0, 1] - means[0, 2])
    values = np.append(statistic, errors + (statistic - biased_statistic))
    return NullSamples(statistic, values, 0.0, is_widened=True)


def _sample_linear_errors(
    products: FloatArray, sizes: tuple[int, ...], directions: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Returns draws of the sum over the samples of the inner product of e with a direction.

    `directions` has [sample, sample] coefficients of the mean embeddings. The sum is fitted as one
    series, in which a pattern that the samples share cancels.
    """
    values = np.einsum("sjt,st->j", products[..., 0], directions)
    scale = float(np.abs(values[1:]).max()) or 1.0  # so that no square overflows
    inner = np.outer(values / scale, values / scale)
    errors = scale * np.sqrt(sample_squared_errors(inner, min(sizes), DRAW_COUNT, rng))
    return np.where(rng.random(DRAW_COUNT) < 0.5, errors, -errors)
