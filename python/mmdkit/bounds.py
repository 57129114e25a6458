"""Finite-sample bounds on estimates of MMD².

All assume independent rows and a kernel that was fixed before the data was seen. A `_tail` is a
probability, a `_threshold` is the critical value of a level-`alpha` test of P = Q, and a `_radius`
is a deviation that is exceeded with probability at most `delta`.

In the formulas, U is the unbiased estimate of MMD² and D the square root of the biased estimate;
h = k(x, x') + k(y, y') - k(x, y') - k(x', y); and q = ⌊min(m, n) / 2⌋ is the number of
independent terms h.
"""

import math
from typing import Literal

from ._data.options import (
    check_choice,
    check_count,
    check_number,
    check_positive,
    check_probability,
)

__all__ = [
    "bernstein_radius",
    "bernstein_tail",
    "biased_radius",
    "biased_tail",
    "biased_threshold",
    "empirical_bernstein_radius",
    "empirical_bernstein_tail",
    "gretton_tail",
    "gretton_threshold",
    "hoeffding_mean_tail",
    "hoeffding_tail",
    "mcdiarmid_tail",
    "mcdiarmid_threshold",
    "sample_size",
]

type _Side = Literal["upper", "lower"]


def _compute_effective_size(m: int, n: int, min_rows: int = 2) -> float:
    m, n = check_count("m", m, min_rows), check_count("n", n, min_rows)
    return m * n / (m + n)


def _count_independent_terms(m: int, n: int, min_rows: int = 2) -> int:
    return min(check_count("m", m, min_rows), check_count("n", n, min_rows)) // 2


def _normalize_deviation(t: float, kappa: float) -> float:
    """Returns t / kappa, clipped to [0, 1e100] so that its square is monotonic and finite."""
    return min(max(check_number("t", t), 0.0) / check_positive("kappa", kappa), 1e100)


def _normalize_variance(variance: float, kappa: float) -> float:
    variance = check_positive("variance", variance, allow_zero=True)
    return variance / check_positive("kappa", kappa) ** 2


def _compute_negative_log(name: str, probability: float) -> float:
    return -math.log(check_probability(name, probability))


def mcdiarmid_tail(t: float, m: int, n: int, *, kappa: float = 1.0) -> float:
    """Bounds P(U - MMD² > t), and likewise the lower tail, by McDiarmid's inequality.

    Parameters
    ----------
    t : float
        The deviation. A negative value counts as 0.
    m, n : int
        The sample sizes, at least 2.
    kappa : float, default 1
        The width of the kernel's range; 1 for the Gaussian kernel.

    Returns
    -------
    float
        exp(-t² mn / (8 kappa² (m + n))).

    Raises
    ------
    OptionError
        If an argument is outside its range.

    Examples
    --------
    >>> from mmdkit import bounds
    >>> round(bounds.mcdiarmid_tail(0.2, 1000, 4000), 4)
    0.0183
    """
    return math.exp(-(_normalize_deviation(t, kappa) ** 2) * _compute_effective_size(m, n) / 8)


def mcdiarmid_threshold(alpha: float, m: int, n: int, *, kappa: float = 1.0) -> float:
    """Computes the critical value of U at which `mcdiarmid_tail` equals `alpha`.

    Parameters
    ----------
    alpha : float
        The significance level, strictly between 0 and 1.
    m, n : int
        The sample sizes, at least 2.
    kappa : float, default 1
        The width of the kernel's range; 1 for the Gaussian kernel.

    Returns
    -------
    float
        kappa √(8 ln(1 / alpha) (m + n) / (mn)).

    Raises
    ------
    OptionError
        If an argument is outside its range.

    Examples
    --------
    >>> from mmdkit import bounds
    >>> round(bounds.mcdiarmid_threshold(0.05, 1000, 4000), 4)
    0.1731
    """
    kappa, log_term = check_positive("kappa", kappa), _compute_negative_log("alpha", alpha)
    return kappa * math.sqrt(8 * log_term / _compute_effective_size(m, n))


def gretton_tail(t: float, m: int, n: int, *, kappa: float = 1.0) -> float:
    """Bounds P(U - MMD² > t) by Theorem 10 of Gretton et al. (2012).

    Parameters
    ----------
    t : float
        The deviation. A negative value counts as 0.
    m, n : int
        The sample sizes, at least 2.
    kappa : float, default 1
        The width of the kernel's range; 1 for the Gaussian kernel.

    Returns
    -------
    float
        exp(-t² q / (8 kappa²)), where q = ⌊min(m, n) / 2⌋.

    Raises
    ------
    OptionError
        If an argument is outside its range.

    Examples
    --------
    >>> from mmdkit import bounds
    >>> round(bounds.gretton_tail(0.2, 1000, 4000), 4)
    0.0821
    """
    return math.exp(-(_normalize_deviation(t, kappa) ** 2) * _count_independent_terms(m, n) / 8)


def gretton_threshold(alpha: float, m: int, n: int, *, kappa: float = 1.0) -> float:
    """Computes the critical value of U by Corollary 11 of Gretton et al. (2012).

    Parameters
    ----------
    alpha : float
        The significance level, strictly between 0 and 1.
    m, n : int
        The sample sizes, at least 2.
    kappa : float, default 1
        The width of the kernel's range; 1 for the Gaussian kernel.

    Returns
    -------
    float
        4 kappa √(ln(1 / alpha) / min(m, n)).

    Raises
    ------
    OptionError
        If an argument is outside its range.

    Examples
    --------
    >>> from mmdkit import bounds
    >>> round(bounds.gretton_threshold(0.05, 1000, 4000), 4)
    0.2189
    """
    min_size = min(check_count("m", m, 2), check_count("n", n, 2))
    kappa = check_positive("kappa", kappa)
    return 4 * kappa * math.sqrt(_compute_negative_log("alpha", alpha) / min_size)


def _get_deviation_bound(side: _Side) -> float:
    """Returns the maximum deviation of h from its mean on `side`, in units of kappa."""
    return 2.0 if check_choice("side", side, ("upper", "lower")) == "upper" else 4.0


def bernstein_tail(
    t: float, m: int, n: int, *, variance: float, kappa: float = 1.0, side: _Side = "upper"
) -> float:
    """Bounds P(U - MMD² > t) by Bernstein's inequality, also called Bennett's.

    Parameters
    ----------
    t : float
        The deviation. A negative value counts as 0.
    m, n : int
        The sample sizes, at least 2.
    variance : float
        The known variance of h.
    kappa : float, default 1
        The width of the kernel's range; 1 for the Gaussian kernel.
    side : {"upper", "lower"}, default "upper"
        Whether to bound U - MMD² or MMD² - U.

    Returns
    -------
    float
        exp(-q t² / (2 variance + 4 kappa t / 3)). For the lower side, the last term doubles.

    Raises
    ------
    OptionError
        If an argument is outside its range.

    Examples
    --------
    >>> from mmdkit import bounds
    >>> round(bounds.bernstein_tail(0.05, 1000, 4000, variance=0.1), 4)
    0.0092
    """
    t = _normalize_deviation(t, kappa)
    denominator = 2 * (_normalize_variance(variance, kappa) + _get_deviation_bound(side) * t / 3)
    return math.exp(-_count_independent_terms(m, n) * t * t / (denominator or 1.0))


def bernstein_radius(
    delta: float, m: int, n: int, *, variance: float, kappa: float = 1.0, side: _Side = "upper"
) -> float:
    """Bounds the one-sided error of U by Bernstein's inequality.

    Parameters
    ----------
    delta : float
        The probability of a larger error, strictly between 0 and 1.
    m, n : int
        The sample sizes, at least 2.
    variance : float
        The known variance of h.
    kappa : float, default 1
        The width of the kernel's range; 1 for the Gaussian kernel.
    side : {"upper", "lower"}, default "upper"
        Whether to bound U - MMD² or MMD² - U.

    Returns
    -------
    float
        The t at which `bernstein_tail` equals `delta`.

    Raises
    ------
    OptionError
        If an argument is outside its range.

    Examples
    --------
    >>> from mmdkit import bounds
    >>> round(bounds.bernstein_radius(0.05, 1000, 4000, variance=0.1), 4)
    0.0388
    """
    log_term = _compute_negative_log("delta", delta) / _count_independent_terms(m, n)
    range_term = _get_deviation_bound(side) * log_term / 3
    variance_term = 2 * _normalize_variance(variance, kappa) * log_term
    return kappa * (range_term + math.sqrt(range_term**2 + variance_term))


def _compute_empirical_coefficients(
    m: int, n: int, variance: float, kappa: float
) -> tuple[float, float]:
    """Returns a and b of the radius kappa (a √L + b L), where L = ln(2 / delta)."""
    q = _count_independent_terms(m, n, min_rows=4)
    return math.sqrt(2 * _normalize_variance(variance, kappa) / q), 28 / (3 * (q - 1))


def empirical_bernstein_radius(
    delta: float, m: int, n: int, *, variance: float, kappa: float = 1.0
) -> float:
    """Bounds the one-sided error of U by the empirical Bernstein inequality.

    Parameters
    ----------
    delta : float
        The probability of a larger error, strictly between 0 and 1.
    m, n : int
        The sample sizes, at least 4.
    variance : float
        The sample variance of q = ⌊min(m, n) / 2⌋ terms h on disjoint rows.
    kappa : float, default 1
        The width of the kernel's range; 1 for the Gaussian kernel.

    Returns
    -------
    float
        √(2 variance L / q) + 28 kappa L / (3 (q - 1)), where L = ln(2 / delta).

    Raises
    ------
    OptionError
        If an argument is outside its range.

    Examples
    --------
    >>> from mmdkit import bounds
    >>> round(bounds.empirical_bernstein_radius(0.05, 1000, 4000, variance=0.1), 4)
    0.1074
    """
    a, b = _compute_empirical_coefficients(m, n, variance, kappa)
    log_term = _compute_negative_log("delta", delta) + math.log(2)
    return kappa * (a * math.sqrt(log_term) + b * log_term)


def empirical_bernstein_tail(
    t: float, m: int, n: int, *, variance: float, kappa: float = 1.0
) -> float:
    """Bounds P(U - MMD² > t) by the empirical Bernstein inequality.

    Parameters
    ----------
    t : float
        The deviation. A negative value counts as 0.
    m, n : int
        The sample sizes, at least 4.
    variance : float
        The sample variance of q = ⌊min(m, n) / 2⌋ terms h on disjoint rows.
    kappa : float, default 1
        The width of the kernel's range; 1 for the Gaussian kernel.

    Returns
    -------
    float
        The delta at which `empirical_bernstein_radius` equals `t`, at most 1.

    Raises
    ------
    OptionError
        If an argument is outside its range.

    Examples
    --------
    >>> from mmdkit import bounds
    >>> round(bounds.empirical_bernstein_tail(0.1, 1000, 4000, variance=0.1), 4)
    0.0681
    """
    a, b = _compute_empirical_coefficients(m, n, variance, kappa)
    sqrt_log_term = (math.sqrt(a**2 + 4 * b * _normalize_deviation(t, kappa)) - a) / (2 * b)
    return min(1.0, 2 * math.exp(-(sqrt_log_term**2)))


def hoeffding_mean_tail(t: float, m: int, *, kappa: float = 1.0) -> float:
    """Bounds P(|error| > t) for the mean of k over the pairs of distinct rows of one sample.

    Parameters
    ----------
    t : float
        The deviation. A negative value counts as 0.
    m : int
        The sample size, at least 2.
    kappa : float, default 1
        The width of the kernel's range; 1 for the Gaussian kernel.

    Returns
    -------
    float
        2 exp(-2 ⌊m / 2⌋ t² / kappa²), at most 1.

    Raises
    ------
    OptionError
        If an argument is outside its range.

    Examples
    --------
    >>> from mmdkit import bounds
    >>> round(bounds.hoeffding_mean_tail(0.05, 1000), 4)
    0.1642
    """
    pair_count = _count_independent_terms(m, m)
    return min(1.0, 2 * math.exp(-2 * pair_count * _normalize_deviation(t, kappa) ** 2))


def hoeffding_tail(t: float, m: int, n: int, *, kappa: float = 1.0) -> float:
    """Bounds P(|U - MMD²| > t) by a union bound over the three kernel means.

    Parameters
    ----------
    t : float
        The deviation. A negative value counts as 0.
    m, n : int
        The sample sizes, at least 2.
    kappa : float, default 1
        The width of the kernel's range; 1 for the Gaussian kernel.

    Returns
    -------
    float
        6 exp(-q t² / (8 kappa²)), at most 1, where q = ⌊min(m, n) / 2⌋.

    Raises
    ------
    OptionError
        If an argument is outside its range.

    Examples
    --------
    >>> from mmdkit import bounds
    >>> round(bounds.hoeffding_tail(0.3, 1000, 4000), 4)
    0.0216
    """
    return min(1.0, 6 * gretton_tail(t, m, n, kappa=kappa))


def _compute_biased_scale(m: int, n: int, kappa: float) -> float:
    return math.sqrt(check_positive("kappa", kappa) / _compute_effective_size(m, n, min_rows=1))


def biased_tail(t: float, m: int, n: int, *, kappa: float = 1.0) -> float:
    """Bounds P(|D - MMD| > t), where D is the square root of the biased estimate.

    Parameters
    ----------
    t : float
        The deviation. A negative value counts as 0.
    m, n : int
        The sample sizes, at least 1.
    kappa : float, default 1
        The width of the kernel's range; 1 for the Gaussian kernel.

    Returns
    -------
    float
        exp(-(t / s - 1)²) for t > s, otherwise 1, where s = √(kappa (m + n) / (mn)).

    Raises
    ------
    OptionError
        If an argument is outside its range.

    Examples
    --------
    >>> from mmdkit import bounds
    >>> round(bounds.biased_tail(0.1, 1000, 4000), 4)
    0.0353
    """
    deviation = _normalize_deviation(t, _compute_biased_scale(m, n, kappa))
    return math.exp(-(max(deviation - 1, 0.0) ** 2))


def biased_radius(delta: float, m: int, n: int, *, kappa: float = 1.0) -> float:
    """Bounds the two-sided error of D, the square root of the biased estimate.

    Parameters
    ----------
    delta : float
        The probability of a larger error, strictly between 0 and 1.
    m, n : int
        The sample sizes, at least 1.
    kappa : float, default 1
        The width of the kernel's range; 1 for the Gaussian kernel.

    Returns
    -------
    float
        √(kappa (m + n) / (mn)) (1 + √ln(1 / delta)), at which `biased_tail` equals `delta`.

    Raises
    ------
    OptionError
        If an argument is outside its range.

    Examples
    --------
    >>> from mmdkit import bounds
    >>> round(bounds.biased_radius(0.05, 1000, 4000), 4)
    0.0965
    """
    scale = _compute_biased_scale(m, n, kappa)
    return scale * (1 + math.sqrt(_compute_negative_log("delta", delta)))


def biased_threshold(alpha: float, m: int, n: int, *, kappa: float = 1.0) -> float:
    """Computes the critical value of D by Corollary 9 of Gretton et al. (2012).

    Parameters
    ----------
    alpha : float
        The significance level, strictly between 0 and 1.
    m, n : int
        The sample sizes, at least 1.
    kappa : float, default 1
        The width of the kernel's range; 1 for the Gaussian kernel.

    Returns
    -------
    float
        √(kappa (m + n) / (mn)) (1 + √(2 ln(1 / alpha))). `biased_radius` is tighter.

    Raises
    ------
    OptionError
        If an argument is outside its range.

    Examples
    --------
    >>> from mmdkit import bounds
    >>> round(bounds.biased_threshold(0.05, 1000, 4000), 4)
    0.1219
    """
    scale = _compute_biased_scale(m, n, kappa)
    return scale * (1 + math.sqrt(2 * _compute_negative_log("alpha", alpha)))


def sample_size(precision: float, *, confidence: float = 0.95, kappa: float = 1.0) -> int:
    """Computes the rows per sample that give |U - MMD²| <= precision, by McDiarmid's inequality.

    Parameters
    ----------
    precision : float
        The positive bound on the absolute error.
    confidence : float, default 0.95
        The minimum probability that the bound holds, strictly between 0 and 1.
    kappa : float, default 1
        The width of the kernel's range; 1 for the Gaussian kernel.

    Returns
    -------
    int
        ⌈16 kappa² ln(2 / (1 - confidence)) / precision²⌉, at least 2.

    Raises
    ------
    OptionError
        If an argument is outside its range.

    Examples
    --------
    >>> from mmdkit import bounds
    >>> bounds.sample_size(0.05)
    23609
    """
    delta = 1 - check_probability("confidence", confidence)
    ratio = check_positive("kappa", kappa) / check_positive("precision", precision)
    return max(2, math.ceil(16 * ratio**2 * math.log(2 / delta)))
