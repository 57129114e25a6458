"""How much each feature varies between periods, and the scores that follow from that.

A feature of n rows has the variance a/n + b, of which b is the variation between periods. A square
has (a/n + b)². Each reference period is scored by a fit to the other periods, and a new period by
the fit to all, so the scores are comparable. The model only has to put features and sizes on one
scale: the p-value comes from the rank of a score among the reference's.
"""

import math
import sys
from typing import NamedTuple

import numpy as np
lazy from scipy.special import betaln, rel_entr

from .._types import FloatArray, IndexArray
from .period_features import FeatureKind, FeatureLayout, FeatureValues

# The values of b/(a/n + b), at the mean size n, that the fit averages by their likelihood.
BETWEEN_FRACTIONS = (0.0, 0.1, 0.3, 0.6, 0.85, 0.97, 1.0)
# The reference says little about periods whose size is outside these quantiles of its own.
SIZE_QUANTILES = (0.1, 0.9)
MIN_PERIOD_COUNT = 3  # that define a feature; otherwise its score is 0
# Variation between periods has the tails of Student's t with at most these degrees of freedom.
MAX_DEGREES_OF_FREEDOM = 30
MIN_GAMMA_SHAPE = 0.5  # of a squared normal variable
# The trend of the scores in the size is fitted to those below this quantile. A ridge penalty halves
# it if the logarithms of the sizes have this variance.
TREND_QUANTILE, TREND_PENALTY = 0.95, 0.25
# Discrete columns have ties without repeated rows, so the ties' estimate is bounded.
MAX_REPETITION_COUNT = 4
CHUNK_VALUE_COUNT = 1 << 15


class FeatureFit(NamedTuple):
    """[..., feature] arrays."""

    centers: FloatArray
    within_variances: FloatArray  # a
    between_variances: FloatArray  # b
    period_counts: FloatArray  # the periods that define the feature
    mean_sizes: FloatArray


class FeatureDistributions(NamedTuple):
    """The [..., feature] parameters of the features of a normal period of some size."""

    variances: FloatArray
    degrees_of_freedom: FloatArray  # of the variances
    rates: FloatArray  # the expected value of a rate
    gamma_shapes: FloatArray  # of a square before its bias is subtracted


class PeriodModel(NamedTuple):
    """Scores periods. Each squared score is about -2 log p."""

    layout: FeatureLayout
    fit: FeatureFit
    size_range: tuple[float, float]
    has_independent_rows: bool
    design_effect: float = 1.0  # the number of rows that carry the information of one
    size_exponent: float = 0.0  # of the trend in the size, by which scores are divided

    def compute_evidence(self, features: FeatureValues) -> FloatArray:
        """Returns each feature's -log p, approximately, plus the logarithm of its weight."""
        return self._compute_squared_deviations(features) / 2 + np.log(self.layout.weights)

    def compute_scores(self, features: FeatureValues, exponents: FloatArray) -> FloatArray:
        """Returns [..., column] scores, followed by that of the MMD², from `compute_evidence`."""
        layout, starts = self.layout, self.layout.column_starts
        maxima = np.maximum.reduceat(exponents, starts, axis=-1)
        terms = np.exp(exponents - maxima[..., layout.column_indices])
        evidence = maxima + np.log(np.add.reduceat(terms, starts, axis=-1))
        # The MMD² weighs as much as all columns together: exp(e) - 1 is multiplied by their count.
        evidence[..., -1] += np.log1p((2 - len(starts)) * np.expm1(-evidence[..., -1]))
        scores: FloatArray = np.sqrt(2 * np.maximum(evidence, 0))
        return scores / self.compute_relative_sizes(features) ** self.size_exponent

    def compute_relative_sizes(self, features: FeatureValues) -> FloatArray:
        """Returns [..., 1] period sizes within `size_range`, relative to its geometric mean."""
        low, high = self.size_range
        sizes: FloatArray = features.sizes.max(axis=-1, keepdims=True).clip(low, high)
        return sizes / math.sqrt(low * high)

    def find_mmd2_threshold(self, features: FeatureValues, score: float) -> float:
        """Returns the MMD² that has `score` in a period of the size of `features`."""
        null = self._predict_distributions(features)
        degrees, shape = null.degrees_of_freedom[-1], null.gamma_shapes[-1]
        score *= float(self.compute_relative_sizes(features)[0]) ** self.size_exponent
        evidence, column_count = score**2 / 2, int(self.layout.column_indices[-1])
        evidence += math.log1p((1 - 1 / column_count) * math.expm1(-evidence))
        with np.errstate(over="ignore"):
            deviation = np.sqrt(degrees * np.expm1(2 * evidence / degrees))
            ratio = (1 + deviation / (3 * np.sqrt(shape))) ** 3
            threshold = self.fit.centers[-1] + np.sqrt(shape * null.variances[-1]) * (ratio - 1)
        return min(float(threshold), sys.float_info.max)  # infinity would mean inconclusive

    def _compute_squared_deviations(self, features: FeatureValues) -> FloatArray:
        """Returns each feature's squared z-score, transformed to have about normal tails."""
        variances, degrees, rates, shapes = self._predict_distributions(features)
        values, differences = features.values, features.values - self.fit.centers
        # The deviance of a binomial with the same variance. A value between the center and
        # `rates`, which is kept away from 0 and 1, does not deviate.
        fractions = values.clip(0, 1)
        deviances = rel_entr(fractions, rates) + rel_entr(1 - fractions, 1 - rates)
        deviances *= (values - rates) * differences > 0
        # Wilson and Hilferty: the cube root of a gamma variable is nearly normal.
        roots = np.cbrt(1 + np.maximum(differences, 0) / np.sqrt(shapes * variances))
        squares_by_kind = [
            differences**2 / variances,
            2 * rates * (1 - rates) / variances * np.maximum(deviances, 0),
            9 * shapes * (roots - 1) ** 2,
        ]
        squares = np.choose(self.layout.kinds, squares_by_kind)
        is_defined = (features.sizes > 0) & (self.fit.period_counts >= MIN_PERIOD_COUNT)
        squares = degrees * np.log1p(squares / degrees)
        # The deviance understates how rarely an overdispersed event affects every row.
        is_saturated = self.layout.is_fault_rate & (values >= 1) & (deviances > 0)
        squares[is_saturated] = -2 * _compute_log_saturation_probabilities(
            *(part[is_saturated] for part in (rates, variances, features.sizes))
        )
        scores: FloatArray = np.where(is_defined, squares, 0.0)
        return scores

    def _predict_distributions(self, features: FeatureValues) -> FeatureDistributions:
        fit, layout, (low, high) = self.fit, self.layout, self.size_range
        sizes, powers = _limit_sizes(features.sizes, high), _get_powers(layout.kinds)
        correlations = self._estimate_rate_correlations() * ~layout.is_fault_rate
        design_effects = np.where(
            layout.is_fault_rate, self._estimate_repetition_count(), self.design_effect
        )
        counts = np.maximum(fit.period_counts, 1) / (design_effects / fit.mean_sizes + correlations)
        # An allowance moves the expected rate toward the value. Ties between the rows of a cluster
        # have a rate proportional to 1/n.
        size_ratios = fit.mean_sizes / np.maximum(features.sizes, 1)
        allowances = layout.offsets + layout.is_tie_rate * fit.centers * (size_ratios - 1)
        allowances *= allowances * (features.values - fit.centers) > 0
        rates = (fit.centers + allowances).clip(0, 1)
        rates = (rates * counts + 0.5) / (counts + 1)
        min_variances = np.where(
            layout.kinds == FeatureKind.RATE,
            rates * (1 - rates) * (design_effects / sizes + correlations),
            layout.row_variances * (self.design_effect / sizes) ** powers,
        )
        between_variances = fit.between_variances
        period_sizes = features.sizes.max(axis=-1, keepdims=True)
        if not self.has_independent_rows:
            # Within the reference's sizes, dependent rows look like variation between periods.
            between_variances = between_variances * np.maximum(low / period_sizes, 1)
        variances = (fit.within_variances / sizes + between_variances) ** powers
        variances = np.maximum(variances, min_variances)
        # Satterthwaite's approximation, for a variance of which `min_variances` is known.
        degrees = (fit.period_counts - 1).clip(1, MAX_DEGREES_OF_FREEDOM)
        degrees = degrees / np.maximum(1 - min_variances / variances, 1e-4) ** 2
        biased_means = np.maximum(fit.centers, 0) + layout.offsets / sizes
        shapes = np.maximum(biased_means**2 / variances, MIN_GAMMA_SHAPE)
        return FeatureDistributions(variances, degrees, rates, shapes)

    def _estimate_repetition_count(self) -> FloatArray:
        """Returns the [..., 1] design effect of a fault rate.

        If every column varies between periods, `design_effect` measures that variation. Repeated
        rows also tie in every column, so the column with the fewest ties bounds their count.
        """
        fit, is_tie_rate = self.fit, self.layout.is_tie_rate
        counts = (1 + fit.centers * (fit.mean_sizes - 1))[..., is_tie_rate]
        max_count = min(self.design_effect, MAX_REPETITION_COUNT)
        min_counts: FloatArray = counts.min(axis=-1, keepdims=True, initial=max_count)
        return np.maximum(min_counts, 1.0)

    def _estimate_rate_correlations(self) -> FloatArray:
        """Returns a lower bound on the correlation of a rare event between the rows of a period.

        A column such as the day's temperature enters a tail with all its rows at once, even if it
        never did in the reference. The bound is the square of the column's intraclass correlation.
        """
        fit, layout = self.fit, self.layout
        is_rate = layout.kinds == FeatureKind.RATE
        totals = np.where(is_rate, fit.centers * (1 - fit.centers), layout.row_variances)
        excess = fit.between_variances + (fit.within_variances - totals) / fit.mean_sizes
        excess, totals = (
            np.add.reduceat(part * layout.is_primary, layout.column_starts, axis=-1)
            for part in (excess, totals)
        )
        correlations: FloatArray = (excess / np.maximum(totals, 1e-9)).clip(0, 1)
        return correlations[..., layout.column_indices] ** 2


def fit_period_model(
    layout: FeatureLayout, features: FeatureValues, has_independent_rows: bool
) -> tuple[PeriodModel, FloatArray]:
    """Returns the model of all periods, and each period's scores under the model of the others."""
    low, high = np.quantile(features.sizes.max(axis=1), SIZE_QUANTILES).tolist()
    sizes = np.where(features.sizes > 0, _limit_sizes(features.sizes, high), 0)
    period_count, feature_count = sizes.shape
    fits = np.empty((len(FeatureFit._fields), period_count + 1, feature_count))
    step = max(1, CHUNK_VALUE_COUNT // period_count)
    for start in range(0, feature_count, step):
        chunk = slice(start, start + step)
        fits[:, :, chunk] = _fit_features(
            features.values[:, chunk], sizes[:, chunk], layout.kinds[chunk]
        )
    model = PeriodModel(layout, FeatureFit(*fits[:, -1].copy()), (low, high), has_independent_rows)
    if not has_independent_rows:
        model = model._replace(
            design_effect=_estimate_design_effect(
                layout, model.fit, low / features.sizes.max(axis=1).mean()
            )
        )
    evidence = model._replace(fit=FeatureFit(*fits[:, :-1])).compute_evidence(features)
    scores, relative_sizes = (
        model.compute_scores(features, evidence),
        model.compute_relative_sizes(features),
    )
    exponents = _fit_size_trend(scores.max(axis=1), np.log(relative_sizes[:, 0]))
    scores /= relative_sizes ** exponents[:-1, None]
    return model._replace(size_exponent=float(exponents[-1])), scores


def _estimate_design_effect(layout: FeatureLayout, fit: FeatureFit, size_ratio: float) -> float:
    """Returns the factor by which repeated or clustered rows multiply every sampling variance.

    A rare event is too rare to show that factor itself. Variation between periods may inflate any
    column, so the least variable one gives the factor, at `size_ratio` times the mean size.
    """
    is_rate = (layout.kinds == FeatureKind.RATE) & ~layout.is_tie_rate
    row_variances = np.where(is_rate, fit.centers * (1 - fit.centers), layout.row_variances)
    is_common = is_rate & (row_variances * fit.mean_sizes >= 1) | (layout.kinds == FeatureKind.MEAN)
    variances = fit.within_variances + fit.between_variances * fit.mean_sizes * size_ratio
    # A constant or empty column has no variance at all.
    is_common &= variances > 1e-9
    ratios = variances[is_common] / row_variances[is_common]
    starts = np.flatnonzero(np.diff(layout.column_indices[is_common])) + 1
    medians = [float(np.median(part)) for part in np.split(ratios, starts) if len(part)]
    return max(min(medians, default=1.0), 1.0)


def _fit_size_trend(scores: FloatArray, log_sizes: FloatArray) -> FloatArray:
    """Returns the exponent of the size in the score: without each period, and then with all.

    It removes what the variances leave, such as heavier tails in the large periods.
    """
    squares = np.maximum(np.minimum(scores, np.quantile(scores, TREND_QUANTILE)), 1) ** 2
    terms = np.column_stack([squares, log_sizes, squares * log_sizes, log_sizes**2])
    counts = _sum_others(np.ones((len(scores), 1)))
    mean_square, mean_size, mean_product, mean_squared_size = (_sum_others(terms) / counts).T
    covariances = mean_product / mean_square - mean_size
    exponents: FloatArray = covariances / (mean_squared_size - mean_size**2 + TREND_PENALTY) / 2
    return exponents


def _sum_others(terms: FloatArray) -> FloatArray:
    """Returns the column sums without each row, followed by those of all rows."""
    totals = terms.sum(axis=0)
    return np.vstack([totals - terms, totals])


def _fit_features(values: FloatArray, sizes: FloatArray, kinds: IndexArray) -> FeatureFit:
    """Returns one fit without each period, followed by the fit to all."""
    is_defined, powers = sizes > 0, _get_powers(kinds)
    counts = _sum_others(is_defined.astype(np.float64))
    mean_sizes = np.maximum(sizes.sum(axis=0) / np.maximum(counts[-1], 1), 0.5)
    inverse_sizes = mean_sizes / np.where(is_defined, sizes, 1)
    medians = np.median(values, axis=0)
    offsets, degrees = values - medians, np.maximum(counts - 1, 1)
    log_likelihoods, parameters = [], []
    for fraction in BETWEEN_FRACTIONS:
        weights = ((1 - fraction) * inverse_sizes + fraction) ** -powers
        log_weights = _sum_others(np.log(weights) * is_defined)
        weights *= is_defined
        totals = np.maximum(_sum_others(weights), 1e-12)
        means = _sum_others(weights * offsets) / totals
        squares = np.maximum(_sum_others(weights * offsets**2) - totals * means**2, 1e-300)
        # The restricted likelihood of normal values, maximized over their scale.
        log_likelihoods.append((log_weights - np.log(totals) - degrees * np.log(squares)) / 2)
        scales = (squares / degrees) ** (1 / powers)
        parameters.append([means, scales * (1 - fraction) * mean_sizes, scales * fraction])
    posterior = np.exp(np.array(log_likelihoods) - np.max(log_likelihoods, axis=0))
    means, within, between = np.einsum("gkf,gpkf->pkf", posterior, parameters) / posterior.sum(0)
    return FeatureFit(
        means + medians, within, between, counts, np.broadcast_to(mean_sizes, counts.shape)
    )


def _compute_log_saturation_probabilities(
    rates: FloatArray, variances: FloatArray, sizes: FloatArray
) -> FloatArray:
    """Returns log P(rate = 1) for the beta-binomial rate with these means and variances."""
    correlations = (sizes * variances / (rates * (1 - rates)) - 1) / np.maximum(sizes - 1, 1)
    concentrations = 1 / correlations.clip(1e-9, 1 - 1e-9) - 1
    a, b = rates * concentrations, (1 - rates) * concentrations
    logarithms: FloatArray = betaln(a + sizes, b) - betaln(a, b)
    return logarithms


def _get_powers(kinds: IndexArray) -> FloatArray:
    return np.where(kinds == FeatureKind.SQUARE, 2.0, 1.0)


def _limit_sizes(sizes: FloatArray, max_period_size: float) -> FloatArray:
    """Returns positive sizes, scaled down in a period above `max_period_size` rows.

    The reference cannot show variation between periods that is far below its own sampling error.
    """
    factors = np.minimum(max_period_size / sizes.max(axis=-1, keepdims=True), 1)
    return np.where(sizes > 0, sizes * factors, 1.0)
