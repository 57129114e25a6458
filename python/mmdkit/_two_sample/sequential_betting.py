"""An e-process for the hypothesis that swapping the rows of a pair leaves its law unchanged.

A pair's score d is f(x) - f(y), for the witness f of the earlier blocks. Swapping the pair negates
d, and hence u = tanh(d / (2 s)), where s is the root mean square of the scores so far. For each bet
λ, the product of 1 + λ u is then a martingale, and so is their weighted mean E. By Ville's
inequality, E ever reaches 1 / alpha with probability at most alpha.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from .._backends.protocol import Backend
from .._data.rows import RowSet
from .._gram.construction import build_gram_operator
from .._kernels.base import Kernel
from .._resampling.duplicates import find_sample_duplicates, hash_rows
from .._resampling.pvalues import MIN_PVALUE
from .._resampling.serial_dependence import is_serially_dependent
from .._types import FloatArray
from .sequential_witness import FeatureOptions, StreamWitness, compute_mean_square
lazy from .._resampling.cosine_transform import compute_time_edges, project_features
lazy from .._resampling.spectrum_fit import (
    SpectrumModel,
    build_spectrum_grid,
    estimate_dimensions,
    fit_spectrum,
)

# The best bet is about twice the scores' mean over their deviation; small ones serve small effects.
BETS = 0.9 * 0.5 ** np.arange(10)
BET_WEIGHTS = 0.7 ** np.arange(len(BETS))
LOG_BET_WEIGHTS = np.log(BET_WEIGHTS / BET_WEIGHTS.sum())
MAX_LOG_E_VALUE = -math.log(MIN_PVALUE)

# All are powers of two. A block holds at most 1 / BLOCKS_PER_DOUBLING of the earlier pairs.
INITIAL_PAIR_COUNT, WINDOW_PAIR_COUNT = 16, 1024
MIN_BLOCK_PAIRS, MAX_BLOCK_PAIRS, BLOCKS_PER_DOUBLING = 4, 1024, 16
# If the squared kernel differences fall to this fraction, the rows have left the landmarks' region,
# and the witness restarts from the latest block.
MIN_MEAN_SQUARE_RATIO = 1 / 16

# A copy within this many rows of its original is left to the check for serial dependence.
MAX_SERIAL_COPY_LAG = 4
MAX_COPY_FRACTION = 0.05
# Repeated checks would each be a chance to miss dependence, so a detection lasts until the pair
# count has grown by this factor.
DETECTION_LIFETIME = 1.25


class BettingState(NamedTuple):
    """Immutable, so that a failed update leaves the earlier state valid."""

    pair_count: int = 0
    window: FloatArray | None = None  # the latest pairs
    witness: StreamWitness | None = None
    log_wealths: FloatArray = np.zeros(len(BETS))
    score_squares: float = 0.0
    log_e_value: float = 0.0
    max_log_e_value: float = 0.0
    # The results of the latest check, which ran when the e-value last passed its maximum.
    is_dependent: bool = False
    has_copies: bool = False
    detection_pair_count: int = 0

    @property
    def block_pair_count(self) -> int:
        """The size of the next block, which depends only on the number of earlier pairs."""
        if not self.pair_count:
            return INITIAL_PAIR_COUNT
        size = (1 << self.pair_count.bit_length() - 1) // BLOCKS_PER_DOUBLING
        return min(max(size, MIN_BLOCK_PAIRS), MAX_BLOCK_PAIRS)

    def process_block(
        self,
        backend: Backend,
        pairs: FloatArray,
        options: FeatureOptions,
        checks_independence: bool,
    ) -> BettingState:
        state, witness, pair_count = self, self.witness, self.pair_count + len(pairs)
        window = pairs if self.window is None else np.concatenate([self.window, pairs])
        window = window[-WINDOW_PAIR_COUNT:]
        is_stale = pair_count.bit_count() == 1  # while the window holds every pair
        if witness is not None:
            differences = witness.feature_map.compute_differences(backend, pairs)
            state = self._update_wealths(witness.compute_scores(differences))
            witness = witness._replace(bins=witness.bins.append_values(differences))
            if pair_count > WINDOW_PAIR_COUNT:
                min_mean_square = MIN_MEAN_SQUARE_RATIO * witness.mean_square
                is_stale = compute_mean_square(differences) <= min_mean_square
                window = pairs if is_stale else window
        if is_stale:
            witness = StreamWitness.from_pairs(backend, window, options)
        state = state._replace(pair_count=pair_count, window=window, witness=witness)
        if state.log_e_value > state.max_log_e_value:
            if checks_independence:
                state = state._apply_independence_checks(backend)
            state = state._replace(max_log_e_value=max(state.log_e_value, state.max_log_e_value))
        return state

    def _update_wealths(self, scores: FloatArray) -> BettingState:
        squares = self.score_squares + np.cumsum(scores * scores)
        counts = self.pair_count - INITIAL_PAIR_COUNT + np.arange(1, len(scores) + 1)
        payoffs = np.tanh(scores / (2 * np.sqrt(squares / counts) + 1e-300))
        log_wealths = self.log_wealths + np.log1p(BETS[:, None] * payoffs).sum(axis=1)
        with np.errstate(under="ignore"):
            log_e_value = float(np.logaddexp.reduce(log_wealths + LOG_BET_WEIGHTS))
        return self._replace(
            log_wealths=log_wealths,
            score_squares=float(squares[-1]),
            log_e_value=min(log_e_value, MAX_LOG_E_VALUE),
        )

    def _apply_independence_checks(self, backend: Backend) -> BettingState:
        """Only ever lowers the e-value, so it stays valid for independent rows."""
        assert self.window is not None and self.witness is not None
        feature_map = self.witness.feature_map
        rows, kernel = feature_map.build_rows(self.window), feature_map.landmarks.kernel
        if _estimate_copy_fraction(backend, rows, kernel, self.pair_count) > MAX_COPY_FRACTION:
            return self._replace(log_e_value=0.0, has_copies=True, is_dependent=False)
        state = self._replace(has_copies=False)
        if is_serially_dependent(backend, build_gram_operator(backend, rows, kernel, power=2)):
            state = state._replace(detection_pair_count=self.pair_count)
        elif self.pair_count > DETECTION_LIFETIME * self.detection_pair_count:
            return state._replace(is_dependent=False)
        # Alpha is spent over the doublings of the pair count, as 1 / (k (k + 1)) sums to 1.
        doubling_count = math.log2(self.pair_count / INITIAL_PAIR_COUNT) + 1
        pvalue = doubling_count * (doubling_count + 1) * _compute_long_run_pvalue(self.witness)
        log_e_value = min(self.log_e_value, -math.log(max(pvalue, MIN_PVALUE)))
        return state._replace(log_e_value=log_e_value, is_dependent=True)


def _estimate_copy_fraction(
    backend: Backend, rows: RowSet, kernel: Kernel, pair_count: int
) -> float:
    """Extrapolates from the window: a row can repeat any earlier row, as a returning user does."""
    if (duplicates := find_sample_duplicates(backend, rows, kernel)) is None:
        return 0.0
    order = np.argsort(hash_rows(backend, rows), kind="stable")
    is_distant_copy = (np.diff(order) > MAX_SERIAL_COPY_LAG) & ~duplicates.keep_mask[order[1:]]
    return float(is_distant_copy.mean()) * pair_count / len(rows.arrays[0])


@functools.cache
def _build_spectrum_model(coefficient_count: int) -> SpectrumModel:
    log_prior, (powers,) = build_spectrum_grid((1,), coefficient_count)
    return SpectrumModel.from_powers(log_prior, powers)


def _compute_long_run_pvalue(witness: StreamWitness) -> float:
    """Tests at the present size that a dependent series of feature differences has mean 0."""
    sums, bin_size, pair_count = witness.bins
    features = np.einsum("bl,lf->bf", sums[: pair_count // bin_size], witness.whitening_matrix)
    if not features.any():
        return 1.0
    sizes = (len(features),)
    bin_sums = np.add.reduceat(features / np.abs(features).max(), compute_time_edges(sizes)[:-1])
    products = project_features(bin_sums[None], sizes)[:, 0, :, 0]
    model = _build_spectrum_model(products.shape[1])
    fit = fit_spectrum([products], [model], estimate_dimensions([products]))
    return fit.predict_mean(0, model, 1.0).compute_tail(float(products[0, 0, 0]))
