"""Thresholds that give the online detector its expected run time (after Cobb et al., 2022).

Streams without drift are simulated from the reference itself: its rows pass through the window in
a random cyclic order, and each window is compared with the rows outside it. Each step then costs
one window of kernel evaluations and gives one more statistic, and a run may start at any window.
"""

import math
from collections.abc import Iterator

import numpy as np

from .._backends.host import generate_permutation
from .._backends.protocol import Backend
from .._data.options import check_count, check_number
from .._gram.centering import compute_centered_product
from .._gram.precision import get_accuracy_bound
from .._resampling.coefficients import MMDCoefficients, compute_unbiased_mmd2
from .._resampling.streams import Stream
from .._types import FloatArray, IndexArray
from ..exceptions import OptionError
from .reference import Reference
from .sliding_window import compute_window_sums
from .thresholds import SimulatedScores, TieBreaker, compute_score_thresholds

MIN_RUN_TIME, MAX_RUN_TIME = 3, 1_000_000
MIN_RUN_COUNT, MAX_RUN_COUNT = 100, 1_000_000
MIN_DEFAULT_RUN_COUNT, MAX_DEFAULT_RUN_COUNT = 200, 2000

# The simulation budget, in kernel evaluations. It fixes the default number of runs and hence the
# thresholds, so it must not depend on the backend.
DEFAULT_EVALUATION_BUDGET, MAX_EVALUATION_BUDGET = 4e9, 6e11
EVALUATIONS_PER_WINDOW_ROW = 2.5  # in each step
STEP_OVERHEAD, WINDOW_OVERHEAD = 200, 4000  # per step, and per window length of steps
MAX_RETAINED_SCORES = 2e7

MIN_WINDOWS_IN_REFERENCE = 4
STEPS_PER_BATCH = 1 << 17
# The true hazard varies with the reference's sampling error, so the mean run time over references
# is too high by about 1 + REFERENCE_BIAS * window_size / row_count (found by simulation).
REFERENCE_BIAS = 1.2
# Blocks are this many times the mean lag of the correlated pairs in a window. Longer ones give few
# distinct windows, and hence noisy thresholds.
BLOCK_LAG_RATIO = 10
MAX_OMITTED_FRACTION = 0.5
# The windows with the largest scores have fewer block boundaries than others (found by simulation).
TAIL_BOUNDARY_RATIO = 0.6


def check_run_time(ert: object) -> float:
    expected = f"a number of rows from {MIN_RUN_TIME} to {MAX_RUN_TIME:,}"
    run_time = check_number("ert", ert, expected)
    if not MIN_RUN_TIME <= run_time <= MAX_RUN_TIME:
        raise OptionError(f"ert must be {expected}, got {ert!r}", option="ert", value=ert)
    return run_time


def choose_run_count(window_size: int, ert: float, n_simulations: int | None) -> int:
    """Returns the validated `n_simulations`, or the number of runs that fits the default budget."""
    evaluations_per_run = _estimate_evaluations_per_run(window_size, ert)
    if n_simulations is None:
        run_count = int(DEFAULT_EVALUATION_BUDGET / evaluations_per_run)
        run_count = min(max(run_count, MIN_DEFAULT_RUN_COUNT), MAX_DEFAULT_RUN_COUNT)
    else:
        run_count = check_count("n_simulations", n_simulations, MIN_RUN_COUNT, MAX_RUN_COUNT)
    if (
        run_count * evaluations_per_run > MAX_EVALUATION_BUDGET
        or run_count * window_size > MAX_RETAINED_SCORES
    ):
        raise OptionError(
            f"simulating {run_count:,} runs with window={window_size:,} and ert={ert:,.0f} exceeds "
            "the simulation budget; decrease window, ert or n_simulations",
            option="n_simulations",
            value=n_simulations,
        )
    return run_count


def choose_block_size(reference: Reference, window_size: int) -> int:
    """Returns the number of consecutive rows that a simulated stream keeps together."""
    lags = np.arange(1, window_size)
    weights = _compute_lag_correlations(reference, window_size) * (window_size - lags)
    if not weights.any():
        return 1
    block_size = round(BLOCK_LAG_RATIO * float(np.average(lags, weights=weights)))
    return max(1, min(block_size, reference.row_count // MIN_WINDOWS_IN_REFERENCE))


def _compute_lag_correlations(reference: Reference, window_size: int) -> FloatArray:
    """Returns the columns' summed autocorrelation at lags 1, 2, ..., as if each were AR(1)."""
    times, counts = np.unique(reference.correlation_times, return_counts=True)
    correlations, lags = np.zeros(window_size - 1), np.arange(1, window_size)
    with np.errstate(under="ignore"):
        for time, count in zip(times, counts, strict=True):
            correlations += count * ((time - 1) / (time + 1)) ** lags
    return correlations


def _estimate_omitted_fractions(
    reference: Reference, window_size: int, block_size: int
) -> FloatArray:
    """Returns the fraction of the correlation within 2, 3, ... rows that block boundaries cut."""
    correlations = _compute_lag_correlations(reference, window_size)
    if block_size == 1 or not correlations.any():
        return np.zeros(window_size - 1)
    cut_correlations = correlations * np.minimum(np.arange(1, window_size) / block_size, 1)
    fractions: FloatArray = cut_correlations.cumsum().cumsum() / correlations.cumsum().cumsum()
    return np.minimum(fractions, MAX_OMITTED_FRACTION)


def calibrate_thresholds(
    backend: Backend,
    reference: Reference,
    window_size: int,
    ert: float,
    run_count: int,
    block_size: int,
    seed: int,
) -> tuple[FloatArray, TieBreaker]:
    """Returns the thresholds for a window of 2, 3, ... `window_size` rows, and a tie breaker."""
    row_count, raw_squares = reference.row_count, 2 * reference.sum_of_squares
    gram = reference.build_centered_gram(
        backend, reference.rows, np.arange(row_count), reference.row_sums, raw_squares
    )

    # A score is MMD² in units of its null standard deviation. That corrects for the rows which a
    # simulated window removes from the reference.
    fill_counts = np.arange(2.0, window_size + 1)
    mmd_scales = np.array(
        [MMDCoefficients.from_sizes(m, row_count - m).scale for m in range(2, window_size + 1)]
    )
    score_scales = 2 * mmd_scales / _compute_null_deviation(fill_counts, row_count - fill_counts)
    centered_squares = compute_centered_product(raw_squares, reference.row_sums, reference.row_sums)
    score_deviation = math.sqrt(2 * max(centered_squares, 0)) / row_count
    scores = SimulatedScores(run_count * (window_size + 2), score_deviation)
    evaluation_count = run_count * _estimate_evaluations_per_run(window_size, ert)
    backend.progress.expect_work(backend.costs.estimate_sums([gram], evaluation_count))
    step_count = run_count * max(ert, window_size)
    score_totals, group_count = np.zeros(window_size - 1), 0
    for groups, previous in _generate_streams(row_count, window_size, block_size, step_count, seed):
        prefix_sums, window_sums = compute_window_sums(backend, gram, groups, previous)
        score_totals += prefix_sums[:, 1:].sum(axis=0) * score_scales
        group_count += len(groups)
        scores.append_scores(
            (prefix_sums[:, 1:-1] * score_scales[:-1]).ravel(),
            window_sums.ravel() * score_scales[-1],
        )

    bias_factor = 1 + REFERENCE_BIAS * window_size / row_count if block_size == 1 else 1
    score_thresholds, tie_breaker = compute_score_thresholds(
        scores, window_size, max(ert / bias_factor, 2.5)
    )
    # Correlated pairs raise the mean score, in many columns by several standard deviations.
    omitted_fractions = _estimate_omitted_fractions(reference, window_size, block_size)
    omitted_fractions *= TAIL_BOUNDARY_RATIO
    shifts = np.maximum(score_totals / group_count, 0) * omitted_fractions / (1 - omitted_fractions)
    # The tolerance keeps rounding errors from raising an alarm when all rows are equal.
    accuracy = get_accuracy_bound(reference.encoder.dtype == np.float32)
    tolerance = accuracy * math.sqrt(raw_squares) / row_count
    null_deviations = _compute_null_deviation(fill_counts, row_count)
    thresholds: FloatArray = (score_thresholds + shifts) * null_deviations + tolerance
    if thresholds[-1] > 10 * tolerance:
        _check_alarm_is_possible(reference, thresholds[-1], window_size, ert)
    lower_threshold = float((tie_breaker.threshold + shifts[-1]) * null_deviations[-1] + tolerance)
    return thresholds, tie_breaker._replace(threshold=lower_threshold)


def _check_alarm_is_possible(
    reference: Reference, threshold: float, window_size: int, ert: float
) -> None:
    """Of all windows of the reference's values, copies of one row have the largest statistic."""
    row_count, diagonal = reference.row_count, reference.diagonal
    statistics = compute_unbiased_mmd2(
        math.comb(window_size, 2) * diagonal,
        reference.pair_sum,
        window_size * (reference.row_sums + diagonal),
        window_size,
        row_count,
    )
    if statistics.max() <= threshold:
        raise OptionError(
            f"with window={window_size}, even the most extreme window of the reference's values "
            f"occurs more often than once in ert={ert:,.0f} rows, so the detector could not tell "
            "it from drift; increase window, or decrease ert",
            option="window",
            value=window_size,
        )


def _estimate_evaluations_per_run(window_size: int, ert: float) -> float:
    per_step = EVALUATIONS_PER_WINDOW_ROW * window_size + STEP_OVERHEAD
    return max(ert, window_size) * (per_step + WINDOW_OVERHEAD / window_size)


def _compute_null_deviation(m: FloatArray, n: FloatArray | int) -> FloatArray:
    """The standard deviation of MMD² without drift, up to a constant factor."""
    return np.sqrt(1 / (m * (m - 1)) + 1 / (n * (n - 1)) + 2 / (m * n))


def _generate_streams(
    row_count: int, window_size: int, block_size: int, step_count: float, seed: int
) -> Iterator[tuple[IndexArray, IndexArray]]:
    """Yields batches of random cycles through the rows, as arguments of `compute_window_sums`."""
    block_count = row_count // block_size
    groups_per_cycle = block_count * block_size // window_size
    cycle_length = groups_per_cycle * window_size
    cycle_count = math.ceil(step_count / cycle_length)
    cycles_per_batch = max(1, STEPS_PER_BATCH // row_count)
    for start in range(0, cycle_count, cycles_per_batch):
        cycles = []
        for cycle_index in range(start, min(start + cycles_per_batch, cycle_count)):
            stream = Stream.SEGMENTS + cycle_index
            cycle = generate_permutation(seed, stream, row_count)
            if block_size > 1:
                block_order = generate_permutation((seed + 1) % 2**64, stream, block_count)
                block_starts = block_order * block_size + cycle[0]
                cycle = (block_starts[:, None] + np.arange(block_size)).ravel() % row_count
            cycles.append(cycle[:cycle_length])
        group_indices = np.arange(len(cycles) * groups_per_cycle).reshape(-1, groups_per_cycle)
        previous_groups = np.roll(group_indices, 1, axis=1).ravel()
        yield np.concatenate(cycles).reshape(-1, window_size), previous_groups
