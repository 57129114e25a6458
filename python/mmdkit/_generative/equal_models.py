"""The permutation null of the relative test, which is exact when the two models are equal."""

import numpy as np

from .._backends.blocks import build_upper_block
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.options import DEFAULT_RESAMPLE_COUNT
from .._gram.centering import center_approximately
from .._resampling.coefficients import compute_unbiased_mmd2
from .._resampling.permutations import GroupAssignments
from .._resampling.pvalues import NullSamples
from .._types import FloatArray

SEED = 0  # relative_test takes no rng, so its result depends on the data alone
DRAW_ACCURACY = 1e-3  # of quadratic forms, relative to their standard deviation


def compute_equal_models_null(
    backend: Backend, gram: GramOperator, reference_sums: FloatArray, m: int, a_count: int
) -> NullSamples:
    """Returns MMD²(reference, a) - MMD²(reference, b) as rows are exchanged between a and b.

    `gram` has the `m` reference rows, then those of a and b, whose kernel sums over the reference
    are `reference_sums`.
    """
    row_count = len(reference_sums)
    # Each model's rows are sorted, so that the draws are independent of the row order.
    order = np.lexsort((reference_sums, np.arange(row_count) >= a_count))
    gram = center_approximately(backend, gram.select_rows(m + order))
    assert gram.centering_offsets is not None
    reference_sums = reference_sums[order] - m * gram.centering_offsets[0]

    assignments = GroupAssignments(row_count, a_count, DEFAULT_RESAMPLE_COUNT, SEED)
    fraction, blocks, forms = assignments.fraction, [build_upper_block(0, row_count)], []
    for bits in assignments.generate_batches(backend.context):
        sums, batch_forms = backend.compute_quadratic_forms(gram, blocks, bits, fraction)
        forms.append(batch_forms[0])
    row_sums = sums.row_sums[0, 0]
    a_row_sums, a_across = assignments.sum_members(
        backend.context, np.array([row_sums, reference_sums])
    )
    total = row_sums.sum() / 2
    a_within = np.concatenate(forms) + fraction * a_row_sums - fraction**2 * total
    b_within, b_across = total - a_row_sums + a_within, reference_sums.sum() - a_across
    # The pairs within the reference cancel.
    zeros = np.zeros_like(a_within)
    values = compute_unbiased_mmd2(zeros, a_within, a_across, m, a_count)
    values -= compute_unbiased_mmd2(zeros, b_within, b_across, m, row_count - a_count)
    tolerance = 2 * DRAW_ACCURACY * float(values.std())
    return NullSamples(float(values[0]), values, tolerance, assignments.is_exhaustive)
