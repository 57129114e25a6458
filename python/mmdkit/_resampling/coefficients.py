"""MMD² as a linear combination of kernel sums, for samples of m and n rows."""

from typing import NamedTuple

from .._types import FloatArray


def compute_unbiased_mmd2[Number: (float, FloatArray)](
    within_x: Number, within_y: Number | float, across: Number, m: Number | int, n: Number | int
) -> Number:
    """From sums that count each pair of distinct rows once."""
    return 2 * (within_x / (m * (m - 1)) + within_y / (n * (n - 1)) - across / (m * n))


def compute_biased_mmd2(
    within_x: float, within_y: float, across: float, diagonal: FloatArray, m: int, n: int
) -> float:
    """From the same sums, and the pooled rows' k(i, i)."""
    x_mean = (2 * within_x + float(diagonal[:m].sum())) / (m * m)
    y_mean = (2 * within_y + float(diagonal[m:].sum())) / (n * n)
    return x_mean + y_mean - 2 * across / (m * n)


def compute_block_weights(m: int, n: int, is_unbiased: bool = True) -> tuple[float, float, float]:
    """Returns the derivatives of MMD² in `within_x`, `within_y` and `across`."""
    return 2 / (m * (m - is_unbiased)), 2 / (n * (n - is_unbiased)), -2 / (m * n)


class MMDCoefficients(NamedTuple):
    """The unbiased MMD² of any assignment is scale * (S - row_sum * R + total * T).

    S sums the kernel over the ordered pairs within the first group, R sums that group's pooled row
    sums, and T sums all the row sums. For a U-centered kernel, R = T = 0.
    """

    scale: float
    row_sum: float
    total: float

    @classmethod
    def from_sizes(cls, m: int, n: int) -> MMDCoefficients:
        first_pairs, pooled_pairs = m * (m - 1), (m + n - 1) * (m + n - 2)
        return cls(
            pooled_pairs / (first_pairs * n * (n - 1)),
            2 * (m - 1) / (m + n - 2),
            first_pairs / pooled_pairs,
        )
