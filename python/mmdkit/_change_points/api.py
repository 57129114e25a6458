"""`find_change_points`."""

import math
import warnings

import numpy as np

from .._backends.dispatch import create_backend
from .._backends.protocol import Backend
from .._data.options import (
    DEFAULT_RESAMPLE_COUNT,
    MAX_RESAMPLE_COUNT,
    check_count,
    check_probability,
    resolve_seed,
)
from .._data.row_sets import RowSetOptions
from .._data.rows import ColumnSubset, RowSet
from .._data.samples import (
    build_sample_rows,
    check_row_count,
    drop_sample_rows,
    find_incomplete_sample_rows,
    raise_with_nan_policy,
    read_samples,
    should_omit_missing,
)
from .._data.scaling import Scale, ScalingPolicy
from .._data.tables import Table
from .._kernels.specification import KernelLike, accepts_categories, resolve_kernel, resolve_scaling
from .._messages import Message, format_names
from .._resampling.options import TestOptions, check_block_size
from .._types import Array, BlockSize, BoolArray, Data, IndexArray, NanPolicy, Rng
from ..exceptions import DataError, InconclusiveWarning, MissingValueError
from .features import FeatureSeries, check_series_length
from .result import ChangePoints, Trajectory
from .search import MIN_SEGMENT_SIZE, Searcher, SearchOutcome
from .time_columns import TimeColumns, TimeColumnsOption, clear_columns, select_time_columns

# The default `min_size`, unless it would leave room for fewer segments than this.
DEFAULT_MIN_SIZE, MIN_SEGMENT_COUNT = 20, 8
PLOTTED_BIN_COUNT, POWER_ITERATION_COUNT = 500, 20


def find_change_points(
    rows: Data,
    *,
    alpha: float = 0.05,
    min_size: int | None = None,
    time_columns: TimeColumnsOption = "auto",
    kernel: KernelLike = "gaussian",
    n_resamples: int = DEFAULT_RESAMPLE_COUNT,
    rng: Rng = None,
    block_size: BlockSize = "auto",
    scale: Scale = "auto",
    nan_policy: NanPolicy = "raise",
    n_threads: int | None = None,
    progress: bool | None = None,
) -> ChangePoints:
    """Find the rows at which the distribution of a series changes.

    The number of changes follows from `alpha`. Time and memory are about linear in the rows.

    Parameters
    ----------
    rows : array_like or data frame
        The observations in time order, from 4 to 16,777,216.
    alpha : float, default 0.05
        The probability of reporting any change that does not exist.
    min_size : int, optional
        The smallest number of rows in a segment, at least 2. The default is 20, or an eighth of a
        shorter series. Shorter events count as noise.
    time_columns : "auto", or names or indices of columns, default "auto"
        The columns to ignore, because they differ between any two segments. "auto" detects dates,
        row numbers and batch numbers that follow the row order. ``[]`` compares every column.
    kernel : Kernel, str or callable, default "gaussian"
        An unset bandwidth is the median distance between the rows.
    n_resamples : int, default 999
        The number of null draws in a permutation test, which decides a change of moderate evidence.
    rng : int or numpy.random.Generator, optional
        One seed gives the same bits on any number of threads.
    block_size : int or "auto", default "auto"
        "auto" estimates the correlation between consecutive rows within the segments, and widens
        the null distribution for it. It also detects a cycle of up to 31 rows, such as a week.
        1 or None declares the rows independent. A larger number declares blocks of that many
        consecutive rows independent; a segment then has at least two.
    scale : bool or "auto", default "auto"
        Whether to standardize each column. With an unset bandwidth, "auto" does so for data frames,
        and for arrays in which a few columns hold nearly all the variance.
    nan_policy : {"raise", "omit"}, default "raise"
        "omit" drops rows with a missing value. The indices still count them.
    n_threads : int, optional
        By default, all the cores that the process may use.
    progress : bool, optional
        Whether to show a progress bar. By default, after two seconds in an interactive session.

    Returns
    -------
    ChangePoints
        The first row after each change, and its p-value.

    Raises
    ------
    DataError
        If `rows` has missing or infinite values, or too few or too many rows. Also if the number of
        changes depends on whether a sorted column is a measurement or a batch number.
    OptionError
        If an option is invalid.
    KernelError
        If the kernel does not support the data.

    Warns
    -----
    InconclusiveWarning
        If the rows are too few, or too correlated, to show a change.

    Examples
    --------
    >>> import numpy as np, mmdkit as mk
    >>> rows = np.random.default_rng(0).normal(size=(1000, 3))
    >>> rows[400:450] += 3
    >>> mk.find_change_points(rows, rng=0).indices
    array([400, 450])
    """
    block_size = check_block_size(block_size)
    options = TestOptions(
        check_count("n_resamples", n_resamples, 1, MAX_RESAMPLE_COUNT),
        check_probability("alpha", alpha),
        resolve_seed(rng),
        block_size=None if isinstance(block_size, str) else block_size,
        checks_independence=block_size == "auto",
    )
    kernel, scaling = resolve_scaling(resolve_kernel(kernel), scale, is_test=True)
    row_options = RowSetOptions(accepts_categories(kernel), scaling)
    sample, subset, drop_mask = _read_series(rows, row_options, nan_policy)
    row_count, input_indices = len(sample), np.flatnonzero(~drop_mask)
    if min_size is None:
        min_size = min(max(row_count // MIN_SEGMENT_COUNT, MIN_SEGMENT_SIZE), DEFAULT_MIN_SIZE)
    min_size = check_count("min_size", min_size, MIN_SEGMENT_SIZE, row_count // 2)
    options.check_block_fits(row_count // (2 * MIN_SEGMENT_SIZE), "a quarter of the rows")
    names = select_time_columns(sample, subset, time_columns)
    sample, notes = clear_columns(sample, subset, names.certain), []
    if names.certain:
        notes.append(Message(f"Time columns were ignored: {format_names(names.certain)}."))

    with create_backend(n_threads, progress) as backend:
        searcher = Searcher(backend, kernel, row_options, subset, min_size, options)
        outcome = searcher.search_sample(sample, input_indices)
        if names.ambiguous:
            sample = clear_columns(sample, subset, names.ambiguous)
            _check_same_verdict(outcome, searcher.search_sample(sample, input_indices), names)
        indices = np.array([*outcome.changes], dtype=np.int64)
        trajectory = _compute_trajectory(backend, outcome.series, outcome.rows, indices)
    result = ChangePoints(
        indices=input_indices[indices],
        pvalues=np.array([*outcome.changes.values()]),
        statistics=outcome.compute_statistics(),
        inconclusive=outcome.is_inconclusive,
        notes=(*notes, *outcome.notes),
        alpha=options.alpha,
        kernel=outcome.kernel,
        seed=options.seed,
        size=row_count,
        dropped=len(drop_mask) - row_count,
        min_size=min_size,
        scaled=outcome.rows.is_scaled,
        _trajectory=trajectory._replace(indices=input_indices[trajectory.indices]),
    )
    if result.inconclusive:
        message = " ".join([f"{result.verdict}.", *result.notes])
        warnings.warn(message, InconclusiveWarning, stacklevel=2)
    return result


def _read_series(
    rows: Data, options: RowSetOptions, nan_policy: NanPolicy
) -> tuple[Array | Table, ColumnSubset | None, BoolArray]:
    """Returns the usable rows, and the mask of the input's rows that were dropped."""
    omit_missing = should_omit_missing(nan_policy)
    try:
        samples, subset = read_samples({"rows": rows}, options, omit_missing)
        sample = samples["rows"]
        drop_mask = find_incomplete_sample_rows(sample) & omit_missing
        sample = drop_sample_rows(sample, "rows", drop_mask)
        check_row_count(len(sample), "rows", 2 * MIN_SEGMENT_SIZE)
        check_series_length(len(sample))
        # Reports missing and infinite values, also in the columns that will be ignored.
        build_sample_rows({"rows": sample}, options._replace(scaling=ScalingPolicy.NEVER), subset)
    except MissingValueError as error:
        raise_with_nan_policy(error, nan_policy)
    return sample, subset, drop_mask


def _check_same_verdict(
    compared: SearchOutcome, ignored: SearchOutcome, names: TimeColumns
) -> None:
    """Raises unless the `names.ambiguous` columns leave the number of changes as it is."""
    first, second = (
        "an inconclusive result"
        if outcome.is_inconclusive
        else f"{len(outcome.changes)} change{'s' * (len(outcome.changes) != 1)}"
        for outcome in (compared, ignored)
    )
    if first != second:
        raise DataError(
            f"rows is sorted by {format_names(names.ambiguous)}, which gives {first} as a "
            f"measurement, and {second} as a time or batch number; pass "
            f"time_columns={names.certain!r} to compare it, or "
            f"time_columns={names.certain + names.ambiguous!r} to ignore it",
            argument="rows",
            column=names.ambiguous[0],
        )


def _compute_trajectory(
    backend: Backend, series: FeatureSeries, rows: RowSet, indices: IndexArray
) -> Trajectory:
    row_count = series.row_count
    bin_count = min(PLOTTED_BIN_COUNT, row_count)
    bin_edges = np.arange(bin_count + 1) * row_count // bin_count
    center = series.sums[-1] / row_count
    bin_means, segment_means = (
        np.diff(series.sums[edges], axis=0) / np.diff(edges)[:, None] - center
        for edges in (bin_edges, np.array([0, *indices, row_count]))
    )
    # The power iteration starts from the sum of the columns, so that the curve rises with it.
    middles = (bin_edges[:-1] + bin_edges[1:]) // 2
    values = backend.gather_rows(rows.select_rows(middles)).sum(axis=1)
    for _ in range(POWER_ITERATION_COUNT):
        direction = np.einsum("bf,b->f", bin_means, values / (np.abs(values).max() or 1.0))
        direction /= math.sqrt((direction * direction).sum()) or 1.0
        values = np.einsum("bf,f->b", bin_means, direction)
    return Trajectory(middles, values, np.einsum("sf,f->s", segment_means, direction))
