"""The form in which backends evaluate a kernel: a weighted sum of products of factors."""

import enum
from typing import NamedTuple


class Metric(enum.Enum):
    """A function of two rows that is a sum over their columns."""

    SQUARED_EUCLIDEAN = enum.auto()
    CITYBLOCK = enum.auto()
    DOT = enum.auto()

    __hash__ = object.__hash__  # Enum hashes the name in Python code, which small calls notice


class ProfileKind(enum.Enum):
    """A scalar function of a metric's value m. Below, s is the scale and t = s √m."""

    EXPONENTIAL = enum.auto()  # exp(-s m)
    ROOT_EXPONENTIAL = enum.auto()  # exp(-t)
    MATERN_3_2 = enum.auto()  # (1 + t) exp(-t)
    MATERN_5_2 = enum.auto()  # (1 + t + t² / 3) exp(-t)
    INVERSE_POWER = enum.auto()  # (1 + s m)^-exponent
    POWER = enum.auto()  # (s m + offset)^exponent
    NEGATIVE_ROOT = enum.auto()  # -√m
    IS_ZERO = enum.auto()  # 1 where m = 0, else 0

    __hash__ = object.__hash__


# The profiles of the kernels that have a bandwidth.
RADIAL_PROFILES = frozenset(ProfileKind) - {
    ProfileKind.POWER,
    ProfileKind.NEGATIVE_ROOT,
    ProfileKind.IS_ZERO,
}


class Factor(NamedTuple):
    """A profile applied to a metric."""

    metric: Metric
    profile: ProfileKind
    scale: float = 1.0
    exponent: float = 1.0
    offset: float = 0.0
    is_relative: bool = False  # the metric is first multiplied by `GramOperator.metric_factors`


class Term(NamedTuple):
    """`weight` times the product of `factors`."""

    weight: float
    factors: tuple[Factor, ...]


type KernelTerms = tuple[Term, ...]

LINEAR_TERM = Term(1.0, (Factor(Metric.DOT, ProfileKind.POWER),))
