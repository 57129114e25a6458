"""The built-in kernels. Their class and field names are keys of the saved-file format."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from .._data.options import check_choice, check_count, check_positive
from ..exceptions import NumericRangeError, OptionError
from .base import Kernel, MedianRule
from .terms import LINEAR_TERM, Factor, KernelTerms, Metric, ProfileKind, Term

# The square of a bandwidth in this range fits in float64.
MIN_BANDWIDTH, MAX_BANDWIDTH = 1e-153, 1e153
MAX_DEGREE = 100


def _build_single_term(factor: Factor) -> KernelTerms:
    return (Term(1.0, (factor,)),)


def _format_range_error(description: str, bandwidth: float) -> str:
    return (
        f"{description} {bandwidth:.3g} is outside the range {MIN_BANDWIDTH:g} to "
        f"{MAX_BANDWIDTH:g}, in which its square fits in float64; rescale the data"
    )


@dataclass(frozen=True)
class _RadialKernel(Kernel):
    """A function of distance / bandwidth that decreases from 1 to 0."""

    bandwidth: float | None = None

    def __post_init__(self) -> None:
        if self.bandwidth is None:
            return
        bandwidth = check_positive("bandwidth", self.bandwidth)
        if not MIN_BANDWIDTH <= bandwidth <= MAX_BANDWIDTH:
            raise OptionError(
                _format_range_error("bandwidth", bandwidth), option="bandwidth", value=bandwidth
            )
        object.__setattr__(self, "bandwidth", bandwidth)

    @property
    def range(self) -> tuple[float, float]:
        """The infimum and supremum of the kernel's values."""
        return (0.0, 1.0)

    @property
    def _metric(self) -> Metric:
        return Metric.SQUARED_EUCLIDEAN

    def _build_factor(self, bandwidth: float) -> Factor:
        raise NotImplementedError

    def _build_terms(self, column_count: int) -> KernelTerms:
        assert self.bandwidth is not None
        return _build_single_term(self._build_factor(self.bandwidth))

    def _fill_bandwidths(self, median_rule: MedianRule) -> Kernel:
        if self.bandwidth is not None:
            return self
        bandwidth = float(median_rule(self._metric))
        if not MIN_BANDWIDTH <= bandwidth <= MAX_BANDWIDTH:
            raise NumericRangeError(_format_range_error("the median bandwidth", bandwidth))
        # Bypasses __init__, because the other fields are already validated.
        kernel = object.__new__(type(self))
        vars(kernel).update(vars(self), bandwidth=bandwidth)
        return kernel


@dataclass(frozen=True, init=False)
class Gaussian(_RadialKernel):
    """The Gaussian (RBF) kernel exp(-r² / (2 bandwidth²)) of the Euclidean distance r.

    Parameters
    ----------
    bandwidth : float, optional
        The length scale. By default, the median of the positive distances between rows.
    gamma : float, optional
        An alternative to `bandwidth` that gives exp(-gamma r²).

    Raises
    ------
    OptionError
        If a parameter is not positive and finite, or both are given.

    Examples
    --------
    >>> import mmdkit as mk
    >>> mk.Gaussian(gamma=0.125)
    Gaussian(bandwidth=2.0)
    >>> mk.Gaussian(2)([0], [0, 2]).round(4).tolist()
    [[1.0, 0.6065]]
    """

    def __init__(self, bandwidth: float | None = None, *, gamma: float | None = None) -> None:
        if gamma is not None:
            if bandwidth is not None:
                raise OptionError(
                    f"pass either bandwidth={bandwidth!r} or gamma={gamma!r}, not both",
                    option="gamma",
                    value=gamma,
                )
            bandwidth = math.sqrt(0.5 / check_positive("gamma", gamma))
        super().__init__(bandwidth)

    @property
    def gamma(self) -> float | None:
        """1 / (2 bandwidth²), or None if the bandwidth is unset."""
        return None if self.bandwidth is None else 0.5 / self.bandwidth**2

    def _build_factor(self, bandwidth: float) -> Factor:
        return Factor(self._metric, ProfileKind.EXPONENTIAL, 0.5 / bandwidth**2)


@dataclass(frozen=True)
class Laplacian(_RadialKernel):
    """The Laplacian kernel exp(-r / bandwidth) of the distance r.

    Parameters
    ----------
    bandwidth : float, optional
        The length scale. By default, the median of the positive distances between rows.
    norm : {"l2", "l1"}, default "l2"
        The norm of r and of the median distance.

    Raises
    ------
    OptionError
        If `bandwidth` is not positive and finite, or `norm` is unknown.

    Examples
    --------
    >>> import mmdkit as mk
    >>> mk.Laplacian(7, norm="l1")([[0, 0]], [[3, 4]]).round(4).tolist()
    [[0.3679]]
    """

    _: KW_ONLY
    norm: Literal["l1", "l2"] = "l2"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("norm", self.norm, ("l1", "l2"))

    @property
    def _metric(self) -> Metric:
        return Metric.CITYBLOCK if self.norm == "l1" else Metric.SQUARED_EUCLIDEAN

    def _build_factor(self, bandwidth: float) -> Factor:
        profile = ProfileKind.EXPONENTIAL if self.norm == "l1" else ProfileKind.ROOT_EXPONENTIAL
        return Factor(self._metric, profile, 1 / bandwidth)


@dataclass(frozen=True)
class Matern(_RadialKernel):
    """The Matérn kernel of t = √(2 nu) r / bandwidth, where r is the Euclidean distance.

    Parameters
    ----------
    bandwidth : float, optional
        The length scale. By default, the median of the positive distances between rows.
    nu : {1.5, 2.5}, default 1.5
        The smoothness: 1.5 gives (1 + t) exp(-t), and 2.5 gives (1 + t + t² / 3) exp(-t).

    Raises
    ------
    OptionError
        If `bandwidth` is not positive and finite, or `nu` has another value.

    Examples
    --------
    >>> import mmdkit as mk
    >>> mk.Matern(1, nu=2.5)([0], [0, 1]).round(4).tolist()
    [[1.0, 0.524]]
    """

    _: KW_ONLY
    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu not in (1.5, 2.5):
            raise OptionError(
                f"nu must be 1.5 or 2.5, not {self.nu!r}; for nu=0.5, use Laplacian()",
                option="nu",
                value=self.nu,
            )

    def _build_factor(self, bandwidth: float) -> Factor:
        profile = ProfileKind.MATERN_3_2 if self.nu == 1.5 else ProfileKind.MATERN_5_2
        return Factor(self._metric, profile, (2 * self.nu) ** 0.5 / bandwidth)


@dataclass(frozen=True)
class RationalQuadratic(_RadialKernel):
    """The kernel (1 + r² / (2 alpha bandwidth²))^-alpha of the Euclidean distance r.

    Parameters
    ----------
    bandwidth : float, optional
        The length scale. By default, the median of the positive distances between rows.
    alpha : float, default 1
        The exponent of the tail; 0.5 gives the inverse multiquadric kernel.

    Raises
    ------
    OptionError
        If a parameter is not positive and finite.

    Examples
    --------
    >>> import mmdkit as mk
    >>> mk.RationalQuadratic(1)([0], [0, 2]).round(4).tolist()
    [[1.0, 0.3333]]
    """

    _: KW_ONLY
    alpha: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "alpha", check_positive("alpha", self.alpha))

    def _build_factor(self, bandwidth: float) -> Factor:
        scale = 0.5 / self.alpha / bandwidth**2
        return Factor(self._metric, ProfileKind.INVERSE_POWER, scale, self.alpha)


@dataclass(frozen=True)
class Linear(Kernel):
    """The linear kernel a · b, whose MMD² is the squared distance between the means.

    Examples
    --------
    >>> import mmdkit as mk
    >>> mk.Linear()([[1, 2]], [[3, 4]]).tolist()
    [[11.0]]
    """

    def _build_terms(self, column_count: int) -> KernelTerms:
        return (LINEAR_TERM,)

    def _compute_magnitude(self, column_count: int, max_abs_value: float) -> float:
        return column_count * max_abs_value * max_abs_value


@dataclass(frozen=True)
class Polynomial(Kernel):
    """The polynomial kernel (gamma a · b + coef0)^degree.

    Parameters
    ----------
    degree : int, default 3
        From 1 to 100.
    gamma : float, optional
        The positive scale of the inner product. By default, 1 / the number of columns.
    coef0 : float, default 1
        The non-negative offset.

    Raises
    ------
    OptionError
        If a parameter is outside its range.

    Examples
    --------
    >>> import mmdkit as mk
    >>> mk.Polynomial(2, gamma=1)([[1, 2]], [[3, 4]]).tolist()
    [[144.0]]
    """

    degree: int = 3
    _: KW_ONLY
    gamma: float | None = None
    coef0: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "degree", check_count("degree", self.degree, 1, MAX_DEGREE))
        object.__setattr__(self, "coef0", check_positive("coef0", self.coef0, allow_zero=True))
        if self.gamma is not None:
            object.__setattr__(self, "gamma", check_positive("gamma", self.gamma))

    def _resolve_gamma(self, column_count: int) -> float:
        return self.gamma or 1 / column_count

    def _build_terms(self, column_count: int) -> KernelTerms:
        gamma = self._resolve_gamma(column_count)
        return _build_single_term(
            Factor(Metric.DOT, ProfileKind.POWER, gamma, self.degree, self.coef0)
        )

    def _compute_magnitude(self, column_count: int, max_abs_value: float) -> float:
        gamma = self._resolve_gamma(column_count)
        base = gamma * column_count * max_abs_value * max_abs_value + self.coef0
        return math.prod([base] * self.degree)  # overflows to infinity, whereas ** raises


@dataclass(frozen=True)
class Energy(Kernel):
    """The kernel -r of the Euclidean distance r.

    Its MMD² is the energy distance, and its normalized HSIC is the squared distance correlation.

    Examples
    --------
    >>> import mmdkit as mk
    >>> mk.Energy()([[0, 0]], [[3, 4]]).tolist()
    [[-5.0]]
    """

    @property
    def range(self) -> tuple[float, float]:
        """The infimum and supremum of the kernel's values."""
        return (-math.inf, 0.0)

    def _build_terms(self, column_count: int) -> KernelTerms:
        return _build_single_term(Factor(Metric.SQUARED_EUCLIDEAN, ProfileKind.NEGATIVE_ROOT))

    def _compute_magnitude(self, column_count: int, max_abs_value: float) -> float:
        return 2 * max_abs_value * math.sqrt(column_count)


@dataclass(frozen=True)
class Delta(Kernel):
    """The kernel that is 1 for equal rows and 0 otherwise. Rows may hold strings or categories.

    Examples
    --------
    >>> import mmdkit as mk
    >>> mk.Delta()(["cat"], ["cat", "dog"]).tolist()
    [[1.0, 0.0]]
    """

    @property
    def range(self) -> tuple[float, float]:
        """The infimum and supremum of the kernel's values."""
        return (0.0, 1.0)

    def _build_terms(self, column_count: int) -> KernelTerms:
        return _build_single_term(Factor(Metric.CITYBLOCK, ProfileKind.IS_ZERO))

    def _accepts_categories(self) -> bool:
        return True
