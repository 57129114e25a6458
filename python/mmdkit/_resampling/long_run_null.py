"""Null distributions for serially dependent rows.

A statistic here is the squared norm of a mean of features. `spectrum_fit` predicts its distribution
from the `products` of `cosine_transform`.
"""

import enum
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends.protocol import Backend
from .._data.rows import RowSet
from .._types import FloatArray, IndexArray
from .cosine_transform import project_columns
from .pvalues import NullSamples
from .serial_dependence import StepLengths
from .spectrum_fit import (
    FMixture,
    SpectrumFit,
    SpectrumModel,
    build_spectrum_grid,
    estimate_dimensions,
    fit_spectrum,
    list_corners,
)

# Log Bayes factors that a model needs against that of one process. Each includes log 10 for its
# second scale.
COMMON_PATH_PENALTY, SEPARATE_SPECTRA_PENALTY = 3.3, 5.3
# Noise around a common path is white up to this multiple of the power that the steps imply.
MAX_WHITE_NOISE_RATIO = 1.6
CENTERING_EXCESS = 0.7  # at a corner of 1; set by simulation


class LongRunNull(NamedTuple):
    observed: FloatArray  # [series]
    draws: FloatArray  # [series, draw]


def sample_mean_null(
    products: FloatArray, row_count: int, count: int, rng: np.random.Generator
) -> LongRunNull:
    """For the hypothesis that products of centered features have mean zero."""
    observed, nulls = fit_mean_nulls(products, row_count)
    return LongRunNull(observed, np.array([null.sample_values(count, rng) for null in nulls]))


def fit_mean_nulls(products: FloatArray, row_count: int) -> tuple[FloatArray, list[FMixture]]:
    """Returns each series' statistic and null distribution under that hypothesis."""
    products, units = _normalize_products(products)
    inner = products[:, 0, :, 0]
    (model,) = _build_models((row_count,), inner.shape[1])
    fit = fit_spectrum([inner], [model], estimate_dimensions([inner]))
    # Centering both factors of a product moves power from its slowest coefficients to its mean.
    slow_fractions = 1 - model.mean_powers[-1] / model.mean_powers
    excess = CENTERING_EXCESS * slow_fractions / np.append(list_corners((row_count,)), 1)
    model = model._replace(mean_powers=model.mean_powers * (1 + excess))
    nulls = [fit.predict_mean(series, model, unit) for series, unit in enumerate(units)]
    return inner[:, 0, 0] * units, nulls


def sample_squared_errors(
    inner: FloatArray, row_count: int, count: int, rng: np.random.Generator
) -> FloatArray:
    """Returns draws of the squared error of one sample's mean, from its [j, k] inner products."""
    products, (unit,) = _normalize_products(inner[None, None, :, None])
    (model,), inner = _build_models((row_count,), len(inner)), products[:, 0, :, 0]
    fit = fit_spectrum([inner], [model], estimate_dimensions([inner]))
    return fit.predict_mean(0, model, unit).sample_values(count, rng)


def sample_difference_null(
    products: FloatArray,
    sizes: tuple[int, int],
    steps: StepLengths,
    count: int,
    rng: np.random.Generator,
    *,
    has_common_path: bool = False,
) -> LongRunNull:
    """For the hypothesis that two samples' features have equal means: the biased MMD²."""
    observed, nulls = _fit_difference_nulls(products, sizes, steps, has_common_path)
    return LongRunNull(observed, np.array([null.sample_values(count, rng) for null in nulls]))


def compute_difference_pvalues(
    products: FloatArray,
    sizes: tuple[int, int],
    steps: StepLengths,
    *,
    has_common_path: bool = False,
) -> FloatArray:
    """Returns each series' p-value under the same null, with no floor from a number of draws."""
    observed, nulls = _fit_difference_nulls(products, sizes, steps, has_common_path)
    return np.array([null.compute_tail(value) for value, null in zip(observed, nulls, strict=True)])


@functools.lru_cache(maxsize=8)
def _build_models(sizes: tuple[int, ...], coefficient_count: int) -> list[SpectrumModel]:
    """Returns each sample's model and, for two, those of their difference and their total."""
    log_prior, sample_powers = build_spectrum_grid(sizes, coefficient_count)
    powers = list(sample_powers)
    if len(sizes) == 2:
        (m, n), (x, y) = sizes, powers
        powers += [x + y, (m * m * x + n * n * y) / (m + n) ** 2]
    return [SpectrumModel.from_powers(log_prior, model_powers) for model_powers in powers]


class _Hypothesis(enum.IntEnum):
    """How the spectra of two samples are related."""

    ONE_PROCESS = 0  # independent runs of it
    COMMON_PATH = 1  # as the arms of an experiment follow the time of day
    SEPARATE_SPECTRA = 2


class _SpectrumComparison(NamedTuple):
    """[series, j, k] inner products, and the fits that select each series' hypothesis."""

    difference: FloatArray
    total: FloatArray
    joint_fit: SpectrumFit
    sample_fits: tuple[SpectrumFit, SpectrumFit]
    hypotheses: IndexArray


def _compare_spectra(products: FloatArray, sizes: tuple[int, int]) -> _SpectrumComparison:
    (m, n), x, y = sizes, products[:, 0, :, 0], products[:, 1, :, 1]
    cross = products[:, 0, :, 1] + products[:, 1, :, 0]
    difference, total = x + y - cross, (m * m * x + n * n * y + m * n * cross) / (m + n) ** 2
    models, dimensions = _build_models(sizes, x.shape[1]), estimate_dimensions([m * x, n * y])
    joint_fit = fit_spectrum([x, y], models[:2], dimensions)
    x_fit, y_fit, difference_fit, total_fit = (
        fit_spectrum([inner], [model], dimensions)
        for inner, model in zip((x, y, difference, total), models, strict=True)
    )
    evidence = [
        joint_fit.log_evidence,
        difference_fit.log_evidence + total_fit.log_evidence - COMMON_PATH_PENALTY,
        x_fit.log_evidence + y_fit.log_evidence - SEPARATE_SPECTRA_PENALTY,
    ]
    hypotheses = np.argmax(evidence, axis=0)
    return _SpectrumComparison(difference, total, joint_fit, (x_fit, y_fit), hypotheses)


def detect_common_path(backend: Backend, rows: RowSet) -> bool:
    """Whether two samples' columns follow a common path.

    A large shift between the samples hides that from a local kernel, but not from the columns.
    """
    if not rows.numeric_column_count:
        return False
    (x, y), (products, _) = rows.arrays, _normalize_products(project_columns(backend, rows))
    (hypothesis,) = _compare_spectra(products, (len(x), len(y))).hypotheses
    return bool(hypothesis == _Hypothesis.COMMON_PATH)


def _fit_difference_nulls(
    products: FloatArray, sizes: tuple[int, int], steps: StepLengths, has_common_path: bool
) -> tuple[FloatArray, list[FMixture]]:
    """Returns each series' statistic and null distribution.

    Samples of one process are fitted together, and any others through their difference, with two
    exceptions in which a real difference would widen the null:

    - Around a common path, the noise may be white.
    - One sample may be more persistent although its steps are no shorter, as they would be had the
      other been shuffled. That is a change within it, so the other is fitted alone.
    """
    products, units = _normalize_products(products)
    difference, total, joint_fit, sample_fits, hypotheses = _compare_spectra(products, sizes)
    target = _build_models(sizes, difference.shape[1])[2]
    difference_fit = fit_spectrum([difference], [target], estimate_dimensions([difference]))
    log_means = np.array([fit.estimate_log_mean(target) for fit in (*sample_fits, difference_fit)])

    step_powers = (steps.means / sizes).sum(axis=1) / 2  # of the difference, were it white noise
    high_powers = np.einsum("sjj->sj", difference)[:, difference.shape[1] // 2 :].mean(axis=1)
    is_noisy = high_powers * units <= MAX_WHITE_NOISE_RATIO * step_powers

    def fit_series(series: int) -> FMixture:
        if has_common_path or hypotheses[series] == _Hypothesis.COMMON_PATH:
            noise = _fit_white_noise(
                difference[series], total[series], joint_fit.dimensions[series], units[series]
            )
            if noise.scales[0] <= MAX_WHITE_NOISE_RATIO * step_powers[series]:
                return noise
        fit, factor = difference_fit, 1.0
        if hypotheses[series] == _Hypothesis.ONE_PROCESS:
            fit = joint_fit
        elif hypotheses[series] == _Hypothesis.SEPARATE_SPECTRA:
            stable = int(log_means[:2, series].argmin())
            step_factor = _compute_step_factor(steps, series, stable)
            if log_means[stable, series] + math.log(step_factor) < log_means[2, series]:
                fit, factor = sample_fits[stable], step_factor
        null = fit.predict_mean(series, target, factor * units[series])
        return null.favor_slow_signals(sizes) if is_noisy[series] else null

    return difference[:, 0, 0] * units, [fit_series(series) for series in range(len(products))]


def _fit_white_noise(
    difference: FloatArray, total: FloatArray, dimension: float, unit: float
) -> FMixture:
    """Estimates the noise from the half of the coefficients in which a common path is weakest.

    A real difference between the samples varies along that path, and must not count as noise.
    """
    indices = 1 + np.argsort(total.diagonal()[1:], kind="stable")[: len(total) // 2]
    power = np.maximum(difference.diagonal()[indices].mean(keepdims=True), 1e-30)
    return FMixture(np.ones(1), power * unit, dimension, dimension * len(indices))


def _compute_step_factor(steps: StepLengths, series: int, stable: int) -> float:
    """Returns a bound on how much larger the other sample's long-run variance is than `stable`'s.

    It is infinite if the other's steps are significantly shorter.
    """
    shortest, longest = sorted(steps.means[series].tolist())
    if shortest <= 0 or steps.is_shorter(series, 1 - stable):
        return math.inf
    return float(min(longest / shortest, 1e100) ** 2)


def _normalize_products(products: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Divides each series by its mean power, so that no square overflows."""
    units = np.abs(np.einsum("sajaj->s", products[:, :, 1:, :, 1:]))
    units = np.maximum(units, 1e-20 * np.abs(products).max(axis=(1, 2, 3, 4)) + 1e-300)
    return products / units[:, None, None, None, None], units


def widen_draws(values: FloatArray, observed: float, draws: FloatArray) -> FloatArray:
    """Raises each permutation draw in values[1:] to the long-run draw of the same rank.

    The p-value is then at least that of either null, so it stays valid for exchangeable rows
    whatever the detection of dependence decides. The ranks keep the correlation between series.
    `observed` corresponds to values[0], which may differ from it by a constant such as a bias.
    """
    widened, order = values.copy(), np.argsort(values[1:], kind="stable") + 1
    widened[order] = np.maximum(values[order], np.sort(draws) + (values[0] - observed))
    return widened


def widen_nulls(nulls: Sequence[NullSamples], long_run: LongRunNull) -> list[NullSamples]:
    return [
        null._replace(values=widen_draws(null.values, observed, draws), is_widened=True)
        for null, observed, draws in zip(nulls, *long_run, strict=True)
    ]
