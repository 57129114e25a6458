"""U-centering: subtracting u[i] + u[j] from a Gram matrix, which no unbiased estimate notices."""

from .._backends.blocks import Block, BlockShape
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._backends.scalars import unwrap_scalar
from .._types import FloatArray

LANDMARK_COUNT = 32


def compute_centering_offsets(row_sums: FloatArray, row_count: int) -> FloatArray:
    """Returns the u for which k(i, j) - u[i] - u[j] has zero sums over j != i, given those of k."""
    total = row_sums.sum(axis=-1, keepdims=True)
    offsets: FloatArray = (row_sums - total / (2 * (row_count - 1))) / (row_count - 2)
    return offsets


def compute_centered_product(
    product_sum: float, first_row_sums: FloatArray, second_row_sums: FloatArray
) -> float:
    """Returns the sum of U(K) U(L) over i != j, from that of K L and the row sums of K and L."""
    row_count = len(first_row_sums)
    row_product = unwrap_scalar((first_row_sums * second_row_sums).sum())
    total_product = unwrap_scalar(first_row_sums.sum() * second_row_sums.sum())
    return product_sum - (2 * row_product - total_product / (row_count - 1)) / (row_count - 2)


def add_centering_offsets(gram: GramOperator, offsets: FloatArray) -> GramOperator:
    current = gram.centering_offsets
    return gram._replace(centering_offsets=offsets if current is None else offsets + current)


def center_exactly(gram: GramOperator, row_sums: FloatArray) -> GramOperator:
    """Returns the U-centered operator, given the [kernel, row] sums of `gram`."""
    return add_centering_offsets(gram, compute_centering_offsets(row_sums, gram.row_count))


def center_approximately(
    backend: Backend, gram: GramOperator, landmark_count: int = LANDMARK_COUNT
) -> GramOperator:
    """Centers on the first `landmark_count` rows, in linear time, so that sums do not cancel."""
    row_count = gram.row_count
    if row_count < 3:
        return gram
    count = min(row_count, landmark_count)
    block = Block(0, row_count, 0, count, BlockShape.OFF_DIAGONAL, column_output=None)
    sums = backend.compute_sums([gram], [block], row_sums=gram.list_powers()).row_sums[:, 0]
    landmark_offsets = compute_centering_offsets(sums[:, :count], count)
    offsets = (sums - landmark_offsets.sum(axis=1, keepdims=True)) / count
    offsets[:, :count] = landmark_offsets
    return gram._replace(centering_offsets=offsets)


def compute_raw_squares(
    offsets: FloatArray | None, squares: FloatArray, row_sums: FloatArray
) -> FloatArray:
    """Returns each kernel's sum of k² over i != j before `offsets` were subtracted.

    `squares` and `row_sums` are the sums after the subtraction.
    """
    if offsets is None:
        return squares
    row_terms = (offsets * (4 * row_sums + 2 * (offsets.shape[1] - 2) * offsets)).sum(axis=1)
    raw_squares: FloatArray = squares + row_terms + 2 * offsets.sum(axis=1) ** 2
    return raw_squares.clip(min=0)
