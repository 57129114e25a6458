"""The variance of a split's contrast on correlated rows.

A change looks like correlation, so only Haar contrasts that lie within one segment are used: they
ignore the segments' means. Their variances, one per scale, are fitted by white noise plus an AR(1)
component, which extrapolates them to the split's own scale. The model is that of
`_resampling/spectrum_fit.py`, for any number of segments of any lengths.
"""

import functools
from typing import NamedTuple

import numpy as np
lazy from scipy.special import fdtrc

from .._backends import host
from .._backends.protocol import Backend
from .._resampling.spectrum_fit import PERSISTENCE_EXPONENT
from .._types import FloatArray, IndexArray
from .features import FeatureSeries, Splits
from .scan import MIN_LOG_LIKELIHOOD
from .significance import SplitMoments, correct_for_skewness

MAX_CONTRASTS_PER_SCALE = 512
SPLIT_BATCH_SIZE = 32  # bounds the [split, contrast] arrays
OVERLAP_DEGREES = 2 / 3  # of freedom, for a contrast that shares half its rows with the next
# The z-score that counts as correlation, between these row counts. In a short series, even a
# correlation that would give many false changes has a low score.
Z_THRESHOLDS, Z_THRESHOLD_ROW_COUNTS = (1.25, 2.5), (300, 1200)
# A contrast counts half if it is this many times narrower than the split, or this many times the
# split's length away, because real series follow the model only locally.
HALF_WEIGHT_RATIO, HALF_WEIGHT_DISTANCE = 48.0, 4.0
# The grid: the AR(1) component's decay time, and its power at frequency zero over the noise's.
MIN_DECAY_TIME, DECAY_TIME_COUNT = 0.3, 18
POWER_RATIOS = np.geomspace(0.05, 1e6, 16)
MIN_DEGREES = 6.0  # with fewer, no step of any size would be significant
COLUMN_DIMENSION = 3.0  # this many directions of features may be functions of one column
MAX_KURTOSIS_RATIO = 8  # of a segment's length to the width of the contrasts that predict its tails


class _VarianceFit(NamedTuple):
    """One entry per split."""

    variances: FloatArray
    degrees: FloatArray  # of freedom of each estimate


class Residuals:
    """The Haar contrasts within the segments between `edges`, ordered by width."""

    def __init__(self, backend: Backend, series: FeatureSeries, edges: IndexArray) -> None:
        self._backend, self._series, self._edges = backend, series, edges
        self._widths = 1 << np.arange((int(np.diff(edges).max()) // 2).bit_length())
        centers = [_list_centers(edges, width) for width in self._widths.tolist()]
        self._counts = np.array([len(indices) for indices in centers])
        self._degrees = np.where(self._counts < MAX_CONTRASTS_PER_SCALE, OVERLAP_DEGREES, 1.0)
        self._centers, widths = np.concatenate(centers), self._widths.repeat(self._counts)
        splits = Splits(self._centers - widths, self._centers, self._centers + widths)
        self._contrasts = np.ascontiguousarray(series.compute_contrasts(splits).T)
        self._squared_norms = np.einsum("fc,fc->c", self._contrasts, self._contrasts)
        self._squared_norms += series.min_variance

    @property
    def noise_variance(self) -> float:
        """The part of the variance that adjacent rows do not share."""
        return float(self._squared_norms[: self._counts[0]].mean())

    def is_dependent(self, splits: Splits) -> bool:
        """Whether wide contrasts exceed narrow ones, overall or along the splits' witnesses."""
        if len(self._widths) < 2:
            return False
        step = -(-len(splits.indices) // SPLIT_BATCH_SIZE)
        splits = Splits._make(field[::step] for field in splits)
        edges, segments = self._edges, np.searchsorted(self._edges, self._centers) - 1
        variances = self._series.compute_variances(edges[:-1], edges[1:])[segments]
        threshold = np.interp(self._series.row_count, Z_THRESHOLD_ROW_COUNTS, Z_THRESHOLDS)
        return any(
            self._score_excess(squares / variances) > threshold
            for squares in (self._squared_norms, self._project_contrasts(splits).mean(axis=0))
        )

    def compute_tails(self, splits: Splits, moments: SplitMoments[FloatArray]) -> FloatArray:
        """Returns the probability of each gain at a split that was fixed in advance."""
        tails = []
        for start in range(0, len(splits.indices), SPLIT_BATCH_SIZE):
            batch = slice(start, start + SPLIT_BATCH_SIZE)
            batch_splits = Splits._make(field[batch] for field in splits)
            batch_moments = SplitMoments(*(field[batch] for field in moments))
            tails.append(self._compute_batch_tails(batch_splits, batch_moments))
        return np.concatenate(tails)

    def _compute_batch_tails(self, splits: Splits, moments: SplitMoments[FloatArray]) -> FloatArray:
        gains, _, dimensions, _ = moments
        distances = (self._centers - splits.indices[:, None]) / splits.lengths[:, None]
        weights = 1 / (1 + (distances / HALF_WEIGHT_DISTANCE) ** 2)
        counts, squares = self._sum_by_width(weights), self._project_contrasts(splits)
        powers = self._sum_by_width(weights * squares) / counts
        along = self._fit_variances(splits, powers, counts)
        total_powers = self._sum_by_width(weights * self._squared_norms) / counts
        total = self._fit_variances(splits, total_powers, counts * dimensions[:, None])

        # Rare bursts give contrasts an excess kurtosis, which is a short sum's squared skewness.
        squares /= powers.repeat(self._counts, axis=1)
        kurtoses = self._sum_by_width(weights * squares**2) / counts - 3 - np.sqrt(24 / counts)
        ratios = np.minimum(*splits.sizes)[:, None] / self._widths
        kurtoses *= (ratios >= 1) * (ratios < MAX_KURTOSIS_RATIO) / ratios
        skewness = np.sqrt(kurtoses.max(axis=1, initial=0))

        # A witness is steepest between the two sides' values, and flatter where the residuals lie.
        # The variance in all directions does not depend on the position.
        scores = gains / np.maximum(along.variances, total.variances / dimensions)
        degrees = np.maximum(along.degrees, MIN_DEGREES)
        # In many dimensions the errors of the variances average out, unless one slow direction
        # holds all of the gain that the others do not explain.
        pooled_degrees = degrees * np.maximum(dimensions / COLUMN_DIMENSION, 1)
        excess = np.maximum(gains - np.maximum(total.variances - along.variances, 0), 0)
        tails: FloatArray = np.maximum(
            _compute_f_tails(scores, dimensions, pooled_degrees, skewness),
            _compute_f_tails(excess / along.variances, np.ones(len(gains)), degrees, skewness),
        )
        return tails

    def _project_contrasts(self, splits: Splits) -> FloatArray:
        """Returns [split, contrast] squares along each split's witness function."""
        context, directions = self._backend.context, self._series.compute_contrasts(splits).T
        norms = np.sqrt(np.einsum("fs,fs->s", directions, directions))
        directions = np.ascontiguousarray(directions / np.where(norms > 0, norms, 1))
        work = self._backend.costs.estimate_matrix_product(len(norms) * self._contrasts.size)
        self._backend.progress.expect_work(work)
        projections = host.multiply_transposed(context, directions, self._contrasts)
        return projections * projections + self._series.min_variance

    def _sum_by_width(self, values: FloatArray) -> FloatArray:
        """Weights each of the [..., contrast] `values` by its degrees of freedom."""
        starts = self._counts.cumsum() - self._counts
        sums: FloatArray = np.add.reduceat(values, starts, axis=-1) * self._degrees
        return sums

    def _score_excess(self, squares: FloatArray) -> float:
        """Returns the largest z-score of the contrasts above some width against the others."""
        narrowest = squares[: self._counts[0]]
        dimension = 2 / max(float((narrowest / narrowest.mean()).var()), 1e-3)
        sums, counts = self._sum_by_width(squares), self._counts * self._degrees
        narrow_counts, wide_counts = counts.cumsum()[:-1], counts[:0:-1].cumsum()[::-1]
        wide_means = sums[:0:-1].cumsum()[::-1] / wide_counts
        # Paulson's approximation: the cube root of an F variable is nearly normal.
        roots = np.cbrt(wide_means / (sums.cumsum()[:-1] / narrow_counts))
        wide, narrow = 2 / (9 * max(dimension, 1) * np.array([wide_counts, narrow_counts]))
        return float(((roots * (1 - narrow) - 1 + wide) / np.sqrt(wide + narrow * roots**2)).max())

    def _fit_variances(
        self, splits: Splits, powers: FloatArray, counts: FloatArray
    ) -> _VarianceFit:
        """Fits [split, width] mean squares, which have `counts` degrees of freedom."""
        ratios = 2 * splits.effective_sizes[:, None] / self._widths
        counts = counts / (1 + (ratios / HALF_WEIGHT_RATIO) ** 2)
        degrees = counts.sum(axis=1, keepdims=True)
        decay_times, log_prior = _build_grid(self._series.row_count)
        expected = _predict_variances(decay_times, self._widths, self._widths)
        scales = np.einsum("sw,wc->sc", counts * powers / degrees, 1 / expected)
        log_scales = np.log(scales)
        deviances = np.einsum("sw,wc->sc", counts, np.log(expected)) + degrees * log_scales
        log_density = log_prior - deviances / 2
        log_density -= log_density.max(axis=1, keepdims=True)
        posterior = np.exp(np.maximum(log_density, MIN_LOG_LIKELIHOOD))
        posterior /= posterior.sum(axis=1, keepdims=True)
        logs = log_scales + np.log(_predict_variances(decay_times, *splits.sizes))
        means = np.einsum("sc,sc->s", posterior, logs)
        log_variances = np.einsum("sc,sc->s", posterior, (logs - means[:, None]) ** 2)
        # The logarithm of a chi-square variable has a variance of about 2 / degrees.
        return _VarianceFit(np.exp(means), 1 / (1 / degrees[:, 0] + log_variances / 2))


def _compute_f_tails(
    scores: FloatArray, dimensions: FloatArray, degrees: FloatArray, skewness: FloatArray
) -> FloatArray:
    ratios = correct_for_skewness(scores, dimensions, skewness) / dimensions
    tails: FloatArray = fdtrc(dimensions, degrees, ratios)
    return tails


def _list_centers(edges: IndexArray, width: int) -> IndexArray:
    """Returns indices that are `width` or more apart, and as far from both ends of a segment."""
    lengths = np.diff(edges)
    counts = np.maximum(lengths // width - 1, 0)
    stops = counts.cumsum()
    count = min(int(stops[-1]), MAX_CONTRASTS_PER_SCALE)
    ranks = np.arange(count) * stops[-1] // count
    segments = np.searchsorted(stops, ranks, side="right")
    firsts = edges[:-1] + width + lengths % width // 2
    centers: IndexArray = firsts[segments] + (ranks - (stops - counts)[segments]) * width
    return centers


@functools.lru_cache(maxsize=4)
def _build_grid(row_count: int) -> tuple[FloatArray, FloatArray]:
    """Returns the decay times, and the log prior of each [decay time, power ratio] cell."""
    decay_times = np.geomspace(MIN_DECAY_TIME, row_count, DECAY_TIME_COUNT)
    return decay_times, -PERSISTENCE_EXPONENT * np.log(decay_times).repeat(len(POWER_RATIOS))


def _predict_variances(decay_times: FloatArray, m: IndexArray, n: IndexArray) -> FloatArray:
    """Returns [split, cell] variances of contrasts between m and n rows, for unit white noise."""
    m_times, n_times = m[:, None] / decay_times, n[:, None] / decay_times
    first, second = np.expm1(-m_times), np.expm1(-n_times)
    # Of the difference between two adjacent means of an Ornstein-Uhlenbeck process.
    variances = (m_times + first) / m_times**2 + (n_times + second) / n_times**2
    variances -= first * second / (m_times * n_times)
    variances *= (m * n / (m + n))[:, None] / decay_times
    return 1 + (variances[:, :, None] * POWER_RATIOS).reshape(len(m), -1)
