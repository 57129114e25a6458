"""The multiplier bootstrap: the null of a squared weighted mean, where permutation is invalid.

With G[a, b] the inner product of the centered, weighted feature sums of independent units a and b,
the draws are the sums of e[a] e[b] G[a, b] over a != b, for independent random signs e,
with a heavier tail where few units determine their variance.
"""

import numpy as np

from .._backends.blocks import build_upper_block
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._messages import Message
from .._types import FloatArray
from .options import TestOptions
from .permutations import pack_bits
from .pvalues import TestDecision

# Below these effective sizes of a sample, a test is inconclusive, and its level is noted as rough.
MIN_EFFECTIVE_SIZE, RELIABLE_EFFECTIVE_SIZE = 30, 500
BATCH_SIZE = 1 << 12


def compute_effective_size(weights: FloatArray) -> float:
    """Returns Kish's effective size: the count of equal weights with the same variance."""
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / np.square(scaled).sum())


def sample_multiplier_null(backend: Backend, table: FloatArray, options: TestOptions) -> FloatArray:
    """Returns the [kernel, draw] values for a symmetric [kernel, unit, unit] `table`."""
    unit_count, rng = table.shape[1], np.random.default_rng(options.seed)
    gram = GramOperator.from_table(table, float(np.abs(table).max()) or 1.0)
    blocks, batches = [build_upper_block(0, unit_count)], []
    for start in range(0, options.resample_count, BATCH_SIZE):
        shape = (min(BATCH_SIZE, options.resample_count - start), unit_count)
        bits = pack_bits(rng.integers(2, size=shape, dtype=bool))
        batches.append(backend.compute_quadratic_forms(gram, blocks, bits, 0.5)[1])
    draws = 8 * np.concatenate(batches, axis=1)  # e = 2 (bit - 1/2), and each pair occurs twice
    return _studentize_draws(draws, table, rng)


def _studentize_draws(draws: FloatArray, table: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Allows for the error in the draws' variance, as Student's t does for that of a mean.

    It is large where a few heavy units carry the variance. The degrees of freedom are half of
    Satterthwaite's, which a sample of heavy-tailed contributions overestimates.
    """
    scales = np.abs(table).max(axis=(1, 2), keepdims=True) + 1e-300  # so that no square overflows
    contributions = np.array([_sum_off_diagonal_squares(matrix) for matrix in table / scales])
    totals = contributions.sum(axis=1, keepdims=True)
    relative_variance = (contributions / np.maximum(totals, 1e-300)).var(axis=1).max()
    if not relative_variance:
        return draws
    degrees = 1 / (relative_variance * table.shape[1])
    offsets = np.sqrt(totals) * scales[:, 0]  # with which one feature's draws are squared means
    factors = degrees / rng.chisquare(degrees, draws.shape[1])
    studentized: FloatArray = (draws + offsets) * factors - offsets
    return studentized


def _sum_off_diagonal_squares(matrix: FloatArray) -> FloatArray:
    np.fill_diagonal(matrix, 0)
    sums: FloatArray = np.einsum("ab,ab->a", matrix, matrix)
    return sums


def apply_effective_size(decision: TestDecision, effective_size: float) -> TestDecision:
    """Makes `decision` inconclusive, or adds a note, if few units carry the weight."""
    size = f"The weights leave an effective sample size of {effective_size:,.0f}"
    if effective_size < MIN_EFFECTIVE_SIZE:
        note = Message(
            f"{size}, but the null distribution requires {MIN_EFFECTIVE_SIZE}. Add rows, or clip "
            "the largest weights."
        )
        return decision._replace(pvalue=1.0, threshold=np.inf, notes=(*decision.notes, note))
    if effective_size < RELIABLE_EFFECTIVE_SIZE:
        note = Message(f"{size}. Below {RELIABLE_EFFECTIVE_SIZE}, the level is less accurate.")
        return decision._replace(notes=(*decision.notes, note))
    return decision
