"""Fast, exact kernel tests: do two samples differ (MMD), and are two variables dependent (HSIC)?"""

from ._version import __version__
lazy from . import bounds, exceptions
lazy from ._backends.cpu.config import show_config
lazy from ._change_points.api import find_change_points
lazy from ._change_points.result import ChangePoints
lazy from ._drift.batch import DriftDetector
lazy from ._drift.history import DriftHistory
lazy from ._drift.online import OnlineDriftDetector
lazy from ._drift.online_result import OnlineResult
lazy from ._drift.results import DriftResult
lazy from ._drift.segment_ranking import SegmentRanking
lazy from ._generative.relative import relative_test
lazy from ._generative.scores import Score, cmmd, kid
lazy from ._independence.api import hsic, hsic_test
lazy from ._kernels.base import Kernel
lazy from ._kernels.families import (
    Delta,
    Energy,
    Gaussian,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    RationalQuadratic,
)
lazy from ._multiple.hsic_matrix import compute_hsic_matrix
lazy from ._multiple.mmd_matrix import compute_mmd_matrix
lazy from ._multiple.results import MultipleTestResult, StatisticMatrix
lazy from ._multiple.screening import screen_features
lazy from ._multiple.two_sample import run_mmd_tests
lazy from ._results import Interval, TestResult
lazy from ._two_sample.api import mmd2, mmd_test
lazy from ._two_sample.embedding import MeanEmbedding
lazy from ._two_sample.interval import mmd_interval
lazy from ._two_sample.mean_matching import estimate_importance_weights
lazy from ._two_sample.sequential import SequentialTest
lazy from ._two_sample.witness import Witness, witness

__all__ = [
    "ChangePoints",
    "Delta",
    "DriftDetector",
    "DriftHistory",
    "DriftResult",
    "Energy",
    "Gaussian",
    "Interval",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern",
    "MeanEmbedding",
    "MultipleTestResult",
    "OnlineDriftDetector",
    "OnlineResult",
    "Polynomial",
    "RationalQuadratic",
    "Score",
    "SegmentRanking",
    "SequentialTest",
    "StatisticMatrix",
    "TestResult",
    "Witness",
    "__version__",
    "bounds",
    "cmmd",
    "compute_hsic_matrix",
    "compute_mmd_matrix",
    "estimate_importance_weights",
    "exceptions",
    "find_change_points",
    "hsic",
    "hsic_test",
    "kid",
    "mmd2",
    "mmd_interval",
    "mmd_test",
    "relative_test",
    "run_mmd_tests",
    "screen_features",
    "show_config",
    "witness",
]
