"""The base class of kernels, and their sums, products and multiples."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from .._data.options import check_positive
from .._data.scaling import Scale
from .._types import Data, FloatArray
from .terms import KernelTerms, Metric, Term
lazy from .._gram.matrices import compute_kernel_matrix, fit_kernel

# Returns the median distance between the rows under a metric.
type MedianRule = Callable[[Metric], float]


class Kernel:
    """The base class of all kernels, which are immutable and hashable.

    Combine kernels as ``k1 + k2``, ``k1 * k2`` and ``weight * k1``, with a positive weight.

    Examples
    --------
    >>> import mmdkit as mk
    >>> mk.Gaussian(1) + 0.5 * mk.Linear()
    Gaussian(bandwidth=1.0) + 0.5 * Linear()
    """

    __array_ufunc__ = None  # so that a NumPy scalar times a kernel is a kernel

    @property
    def range(self) -> tuple[float, float]:
        """The infimum and supremum of the kernel's values; infinite on an unbounded side."""
        return (-math.inf, math.inf)

    def __call__(self, a: Data, b: Data, *, scale: Scale = "auto") -> FloatArray:
        """Computes the explicit kernel matrix, for small inputs.

        An unset bandwidth is the median distance between the pooled rows of `a` and `b`, so it
        differs from call to call. For matrices that must be consistent, such as those of training
        and test data, call the result of `fit_bandwidth`.

        Parameters
        ----------
        a, b : array-like or data frame
            One observation per row, with the same columns.
        scale : bool or "auto", default "auto"
            Whether to standardize each column over the pooled rows. With an unset bandwidth,
            "auto" does so for data frames.

        Returns
        -------
        numpy.ndarray
            The float64 matrix k(a[i], b[j]).

        Raises
        ------
        DataError
            If the data is invalid, or the matrix would have more than 2²⁸ entries.

        Examples
        --------
        >>> import mmdkit as mk
        >>> mk.Linear()([1, 2], [3, 4, 5]).tolist()
        [[3.0, 4.0, 5.0], [6.0, 8.0, 10.0]]
        """
        return compute_kernel_matrix(self, a, b, scale)

    def fit_bandwidth(self, x: Data, y: Data = None, *, scale: Scale = "auto") -> Kernel:
        """Fixes each unset bandwidth, and the column scales, from data.

        Parameters
        ----------
        x : array-like or data frame
            One observation per row.
        y : array-like or data frame, optional
            More rows with the same columns, pooled with `x` as in `mmd2`.
        scale : bool or "auto", default "auto"
            Whether to standardize each column. With an unset bandwidth, "auto" does so for data
            frames.

        Returns
        -------
        Kernel
            The same function on all later data. If columns were standardized, it applies the
            fitted scales itself, and its bandwidth is in standardized units.

        Raises
        ------
        DataError
            If the data is invalid.
        OptionError
            If `scale` is invalid.

        Examples
        --------
        >>> import mmdkit as mk
        >>> mk.Gaussian().fit_bandwidth([0, 1, 3])
        Gaussian(bandwidth=2.0)
        """
        return fit_kernel(self, {"x": x} if y is None else {"x": x, "y": y}, scale)

    def __add__(self, other: Kernel) -> Kernel:
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: int) -> Kernel:
        return self if other == 0 else NotImplemented  # 0 is the initial value of sum()

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Kernel):
            return Product(self, other)
        return Scaled(check_positive("weight", other), self)

    __rmul__ = __mul__

    def _build_terms(self, column_count: int) -> KernelTerms:
        """Returns the kernel as a weighted sum of products."""
        raise NotImplementedError

    def _fill_bandwidths(self, median_rule: MedianRule) -> Kernel:
        return self

    def _compute_magnitude(self, column_count: int, max_abs_value: float) -> float:
        """Returns a bound on |k| over rows with no value above `max_abs_value` in magnitude."""
        return self.range[1]

    def _accepts_categories(self) -> bool:
        return False


@dataclass(frozen=True, repr=False)
class Scaled(Kernel):
    """`weight` times `kernel`."""

    weight: float
    kernel: Kernel

    def __repr__(self) -> str:
        return f"{self.weight!r} * {_format_operand(self.kernel)}"

    @property
    def range(self) -> tuple[float, float]:
        low, high = self.kernel.range
        return (self.weight * low, self.weight * high)

    def _build_terms(self, column_count: int) -> KernelTerms:
        terms = self.kernel._build_terms(column_count)
        return tuple([Term(self.weight * weight, factors) for weight, factors in terms])

    def _fill_bandwidths(self, median_rule: MedianRule) -> Kernel:
        return Scaled(self.weight, self.kernel._fill_bandwidths(median_rule))

    def _compute_magnitude(self, column_count: int, max_abs_value: float) -> float:
        return self.weight * self.kernel._compute_magnitude(column_count, max_abs_value)

    def _accepts_categories(self) -> bool:
        return self.kernel._accepts_categories()


@dataclass(frozen=True, repr=False)
class _BinaryKernel(Kernel):
    """A combination of two kernels."""

    left: Kernel
    right: Kernel

    def _fill_bandwidths(self, median_rule: MedianRule) -> Kernel:
        return type(self)(
            self.left._fill_bandwidths(median_rule), self.right._fill_bandwidths(median_rule)
        )

    def _accepts_categories(self) -> bool:
        return self.left._accepts_categories() and self.right._accepts_categories()


class Sum(_BinaryKernel):
    def __repr__(self) -> str:
        return f"{self.left!r} + {self.right!r}"

    @property
    def range(self) -> tuple[float, float]:
        (left_low, left_high), (right_low, right_high) = self.left.range, self.right.range
        return (left_low + right_low, left_high + right_high)

    def _build_terms(self, column_count: int) -> KernelTerms:
        return self.left._build_terms(column_count) + self.right._build_terms(column_count)

    def _compute_magnitude(self, column_count: int, max_abs_value: float) -> float:
        left_magnitude = self.left._compute_magnitude(column_count, max_abs_value)
        return left_magnitude + self.right._compute_magnitude(column_count, max_abs_value)


class Product(_BinaryKernel):
    def __repr__(self) -> str:
        return f"{_format_operand(self.left)} * {_format_operand(self.right)}"

    @property
    def range(self) -> tuple[float, float]:
        (left_low, left_high), (right_low, right_high) = self.left.range, self.right.range
        if min(left_low, right_low) < 0:
            return (-math.inf, math.inf)
        return (left_low * right_low, left_high * right_high)

    def _build_terms(self, column_count: int) -> KernelTerms:
        return tuple(
            Term(left.weight * right.weight, left.factors + right.factors)
            for left in self.left._build_terms(column_count)
            for right in self.right._build_terms(column_count)
        )

    def _compute_magnitude(self, column_count: int, max_abs_value: float) -> float:
        left_magnitude = self.left._compute_magnitude(column_count, max_abs_value)
        return left_magnitude * self.right._compute_magnitude(column_count, max_abs_value)


def _format_operand(kernel: Kernel) -> str:
    """Returns the repr of an operand of `*`, in parentheses if it is a sum."""
    return f"({kernel!r})" if isinstance(kernel, Sum) else repr(kernel)
