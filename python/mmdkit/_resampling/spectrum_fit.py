"""The variance of a dependent sample's mean, extrapolated from its low-frequency spectrum.

The cosine coefficients 1, 2, ... of a stationary series are nearly independent and ignore its mean,
which is coefficient 0. Their squared norms are fitted by white noise plus an AR(1) component. The
fit is a posterior distribution on a grid, so its uncertainty widens the null distribution: a short
or very persistent series gives a heavy tail, and no block length has to be chosen.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.special import fdtrc

from .._types import FloatArray

# The grid: the coefficient index at which the AR(1) component has half its power, and the ratio of
# that component's power at frequency zero to that of the noise.
MIN_CORNER, MAX_CORNER, CORNER_COUNT = 0.5, 128.0, 48
MIN_POWER_RATIO, MAX_POWER_RATIO, POWER_RATIO_COUNT = 0.03, 3e5, 24
# The prior, set by simulation to hold the level from white noise to a few correlation times.
WHITE_NOISE_PROBABILITY, PERSISTENCE_EXPONENT = 0.3, 0.3
# White noise masks the tail of a signal's spectrum, and with it the evidence that the signal is
# slow. Where there is such noise, strong slow signals get this multiple of their prior.
SLOW_SIGNAL_WEIGHT, MAX_SLOW_CORNER, MIN_SLOW_POWER_RATIO = 4.0, 4.0, 5.0
# Coefficients above this index count less, because real spectra follow the model only locally.
HALF_WEIGHT_INDEX = 12
# A slow component often has fewer dimensions than the noise, and shows in these coefficients alone.
LOW_FREQUENCY_COUNT = 6


class SpectrumModel(NamedTuple):
    """Expected squared norms of a series' coefficients in each cell, up to a common factor."""

    log_prior: FloatArray  # [cell]
    mean_powers: FloatArray  # [cell] of coefficient 0
    weights: FloatArray  # [coefficient] in the likelihood, from coefficient 1
    precisions: FloatArray  # [cell, coefficient] the weights over the expected values
    log_determinants: FloatArray  # [cell] weighted sums of the expected values' logarithms

    @classmethod
    def from_powers(cls, log_prior: FloatArray, powers: FloatArray) -> SpectrumModel:
        weights = 1 / (1 + (np.arange(1, powers.shape[1]) / HALF_WEIGHT_INDEX) ** 2)
        log_determinants = np.einsum("cj,j->c", np.log(powers[:, 1:]), weights)
        return cls(log_prior, powers[:, 0], weights, weights / powers[:, 1:], log_determinants)


class SpectrumFit(NamedTuple):
    """A posterior for each series."""

    probabilities: FloatArray  # [series, cell]
    scales: FloatArray  # [series, cell] estimates of the common factor
    dimensions: FloatArray  # [series] degrees of freedom of one coefficient
    coefficient_count: float  # after weighting
    log_evidence: FloatArray  # [series]; comparable between fits to equivalent data

    def estimate_log_mean(self, target: SpectrumModel) -> FloatArray:
        """Returns each series' posterior mean of the log of the target's coefficient 0."""
        log_means = np.log(self.scales * target.mean_powers)
        means: FloatArray = np.einsum("sc,sc->s", self.probabilities, log_means)
        return means

    def predict_mean(self, series: int, target: SpectrumModel, factor: float) -> FMixture:
        """Returns the distribution of `factor` times the target's squared coefficient 0."""
        scales, dimension = self.scales[series] * target.mean_powers, float(self.dimensions[series])
        return FMixture(
            self.probabilities[series],
            factor * scales,
            dimension,
            dimension * self.coefficient_count,
        )


class FMixture(NamedTuple):
    """A mixture of multiples of one F distribution."""

    probabilities: FloatArray
    scales: FloatArray
    numerator_degrees: float
    denominator_degrees: float

    def favor_slow_signals(self, sizes: Sequence[int]) -> FMixture:
        """Changes the prior of a mixture over the grid to that for a signal under white noise."""
        probabilities = self.probabilities * _build_slow_weights(*sizes)
        return self._replace(probabilities=probabilities / probabilities.sum())

    def sample_values(self, count: int, rng: np.random.Generator) -> FloatArray:
        scales = rng.choice(self.scales, count, p=self.probabilities)
        return scales * rng.f(self.numerator_degrees, self.denominator_degrees, count)

    def compute_tail(self, value: float) -> float:
        """Returns the probability of at least `value`."""
        cells = np.flatnonzero(self.probabilities > 1e-10)
        ratios = max(value, 0.0) / self.scales[cells]
        tails = fdtrc(self.numerator_degrees, self.denominator_degrees, ratios)
        return float((self.probabilities[cells] * tails).sum())


def list_corners(sizes: Sequence[int]) -> FloatArray:
    """Returns the corner in the longest sample, for each cell but the last, which is white."""
    corners = np.geomspace(MIN_CORNER, MAX_CORNER * max(sizes) / min(sizes), CORNER_COUNT)
    return np.tile(corners, POWER_RATIO_COUNT)


@functools.lru_cache(maxsize=4)
def _build_slow_weights(*sizes: int) -> FloatArray:
    ratios = np.repeat(list_power_ratios(), CORNER_COUNT)
    is_slow = (list_corners(sizes) < MAX_SLOW_CORNER) & (ratios > MIN_SLOW_POWER_RATIO)
    return np.append(np.where(is_slow, SLOW_SIGNAL_WEIGHT, 1.0), 1.0)


def list_power_ratios() -> FloatArray:
    return np.geomspace(MIN_POWER_RATIO, MAX_POWER_RATIO, POWER_RATIO_COUNT)


def build_spectrum_grid(
    sizes: Sequence[int], coefficient_count: int
) -> tuple[FloatArray, FloatArray]:
    """Returns the log prior, and [sample, cell, coefficient] powers for samples of one process."""
    longest, corners = max(sizes), list_corners(sizes)[:CORNER_COUNT]
    ratios = list_power_ratios()
    indices = np.arange(coefficient_count)
    shapes = np.ones((len(sizes), CORNER_COUNT * POWER_RATIO_COUNT + 1, coefficient_count))
    for shape, size in zip(shapes, sizes, strict=True):
        # The exact variances for an Ornstein-Uhlenbeck process observed for `length` decay times.
        length = math.pi * corners[:, None] * size / longest
        denominator = length**2 + (math.pi * indices) ** 2
        end_effect = length * (1 - (-1.0) ** indices * np.exp(-length)) / denominator
        power = length**2 / denominator * (1 - np.where(indices, 2, 1) * end_effect)
        shape[:-1] += (ratios[:, None, None] * power).reshape(-1, coefficient_count)
        shape /= size
    prior = list_corners(sizes) ** -PERSISTENCE_EXPONENT
    prior *= (1 - WHITE_NOISE_PROBABILITY) / prior.sum()
    return np.log(np.append(prior, WHITE_NOISE_PROBABILITY)), shapes


def estimate_dimensions(products: Sequence[FloatArray]) -> FloatArray:
    """Returns each series' tr(C)² / tr(C²), for the covariance C that `products` share."""
    estimates = []
    for stop in (LOW_FREQUENCY_COUNT + 1, None):
        squared_trace = trace_of_square = np.zeros(len(products[0]))
        for sample_products in products:
            inner = sample_products[:, 1:stop, 1:stop]
            powers = np.diagonal(inner, axis1=1, axis2=2)
            diagonal_squares = (powers**2).sum(axis=1)
            squared_trace = squared_trace + powers.sum(axis=1) ** 2 - diagonal_squares
            trace_of_square = trace_of_square + (inner**2).sum(axis=(1, 2)) - diagonal_squares
        estimates.append(squared_trace / np.maximum(trace_of_square, 1e-6 * squared_trace + 1e-300))
    dimensions: FloatArray = np.maximum(np.minimum(*estimates), 1)
    return dimensions


def fit_spectrum(
    products: Sequence[FloatArray], models: Sequence[SpectrumModel], dimensions: FloatArray
) -> SpectrumFit:
    """Fits one cell and one scale to independent sets of [series, j, k] inner products.

    The scale has the prior 1 / scale, and is integrated out.
    """
    count, log_prior = float(models[0].weights.sum()) * len(models), models[0].log_prior
    scales = np.zeros((len(dimensions), len(log_prior)))
    for inner, model in zip(products, models, strict=True):
        powers = np.maximum(np.diagonal(inner, axis1=1, axis2=2)[:, 1:], 1e-30)
        scales += np.einsum("sj,cj->sc", powers / count, model.precisions)
    log_determinants = sum(model.log_determinants for model in models)
    halves = dimensions[:, None] / 2
    log_density = log_prior - halves * (count * np.log(scales * count * halves) + log_determinants)
    peak = log_density.max(axis=1)
    probabilities = np.exp(log_density - peak[:, None])
    total = probabilities.sum(axis=1)
    log_evidence = peak + np.log(total) + [math.lgamma(count * half) for half in halves[:, 0]]
    return SpectrumFit(probabilities / total[:, None], scales, dimensions, count, log_evidence)
