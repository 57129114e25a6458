"""`DriftDetector`: tests batches against a reference whose own kernel sums are computed once."""

import warnings
from collections.abc import Iterable

from .._backends.protocol import Backend
from .._data.dataframes import is_table
from .._data.options import (
    DEFAULT_RESAMPLE_COUNT,
    check_auto_flag,
    check_count,
    check_positive,
    check_probability,
    resolve_seed,
)
from .._data.samples import check_row_count
from .._data.tables import ColumnName
from .._kernels.specification import KernelLike, resolve_kernel
from .._messages import Option
from .._resampling.options import check_block_size
from .._results import warn_if_inconclusive
from .._types import BlockSize, Data, Rng
from ..exceptions import AutocorrelationWarning, OptionError
from .archive import Document
from .base import Detector
from .contamination import NeighborOption, fit_neighbors
from .history import DriftHistory
from .inputs import ReferenceData, read_reference
from .period_mmd import choose_subsample_size
from .period_null import PeriodNull, check_period_count, check_period_options
from .period_runs import run_period_tests
from .period_serialization import deserialize_period_state, serialize_period_state
from .reference import MIN_ROW_COUNT, fit_reference
from .results import DriftResult
from .serialization import (
    BatchState,
    deserialize_batch_state,
    deserialize_neighbors,
    serialize_batch_state,
    serialize_neighbors,
)
from .tester import BatchTester

MAX_RESAMPLE_COUNT = 100_000
DEFAULT_SUBSAMPLE_SIZE, MIN_SUBSAMPLE_SIZE = 30_000, 1000


class DriftDetector(Detector):
    """Tests whether batches of new rows come from the distribution of a reference.

    The alarm is one permutation test over the unbiased MMD² of whole rows and over each column.
    The kernel is summed over the reference once, in quadratic time; a test then takes time linear
    in the reference. `subsample_size` bounds both.

    Parameters
    ----------
    reference : array_like or data frame
        At least 4 rows. It is copied. In a data frame, a missing or infinite value is a value of
        its own.
    period : str or int, optional
        A column of labels, such as dates, that divides the rows into periods. It is not compared.
        A batch is then one period, and raises the alarm if it differs from the reference by more
        than the reference's own periods do. That takes at least 1/`alpha` - 1 periods.
    columns : iterable of str or int, optional
        The columns to compare. The default is all but `period`.
    alpha : float, default 0.05
        The false alarm rate per batch, on average over references.
    kernel : str, Kernel or callable, default "gaussian"
        Applied to the scaled rows. An unset bandwidth is the median distance in the reference.
    scale : bool, default True
        Whether to divide each numeric column by its standard deviation in the reference.
    min_effect : float, optional
        Raise an alarm only if the whole confidence interval of MMD² lies above this value, or the
        square of the fraction of a column that became stuck, out of range, unseen or missing does.
    neighbors : "auto" or bool, default "auto"
        Whether the alarm includes nearest-neighbor statistics, which find a few new rows. "auto"
        uses them for 64 or more numeric columns, or a vector column of that size.
    block_size : "auto", int or None, default "auto"
        "auto" allows for autocorrelation and for duplicate rows where it detects them. 1 or None
        declares the rows independent. A larger integer permutes blocks of consecutive rows, and
        cannot be combined with `period`.
    n_resamples : int, default 999
        The number of permutations, at most 100,000. It must let the p-value reach `alpha`.
    subsample_size : int, default 30_000
        The statistics of a larger reference use a subsample of this many rows, at least 1,000. The
        level is the same, and the result has a note. With `period`, MMD² uses at most 10,000 rows,
        and the columns use all.
    rng : int, numpy.random.Generator or numpy.random.SeedSequence, optional
        The seed of the permutations and the subsample. Testing the same batch again gives the same
        result.
    n_threads : int, optional
        The number of threads. The default is all available CPUs.
    progress : bool, optional
        Whether to show a progress bar. By default, a long call shows one in a terminal or notebook.

    Attributes
    ----------
    period, alpha, min_effect, block_size, n_resamples, n_threads, progress
        The validated arguments.
    columns : list
        The columns that are compared.
    kernel : Kernel
        The kernel with its bandwidth filled in.
    neighbors : bool
        Whether the alarm includes the neighbor statistics.
    seed : int
        Pass it as `rng` to reproduce the results.

    Raises
    ------
    OptionError
        If an option is invalid, `n_resamples` is too small for `alpha`, or `reference` has fewer
        than two blocks.
    DataError
        If `reference` has fewer than 4 rows, too few periods for `alpha` or a missing period label,
        or is an array with a missing or infinite value.
    KernelError
        If the kernel does not support the data.

    Examples
    --------
    >>> import numpy as np, mmdkit as mk
    >>> rows = np.random.default_rng(0).normal(size=(1200, 3))
    >>> detector = mk.DriftDetector(rows[:1000], rng=0)
    >>> result = detector.test(rows[1000:] + [0, 0, 1])
    >>> result.reject, result.drifted_columns
    (True, [2])
    """

    _SAVED_NAME = "DriftDetector"

    def __init__(
        self,
        reference: Data,
        *,
        period: ColumnName | None = None,
        columns: Iterable[ColumnName] | None = None,
        alpha: float = 0.05,
        kernel: KernelLike = "gaussian",
        scale: bool = True,
        min_effect: float | None = None,
        neighbors: NeighborOption = "auto",
        block_size: BlockSize = "auto",
        n_resamples: int = DEFAULT_RESAMPLE_COUNT,
        subsample_size: int = DEFAULT_SUBSAMPLE_SIZE,
        rng: Rng = None,
        n_threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self._set_options(BatchState(alpha, min_effect, block_size, n_resamples, resolve_seed(rng)))
        self.n_threads, self.progress, kernel = n_threads, progress, resolve_kernel(kernel)
        subsample_size = check_count("subsample_size", subsample_size, MIN_SUBSAMPLE_SIZE)
        neighbors = check_auto_flag("neighbors", neighbors)
        table, self._selection, groups, extra_table = read_reference(reference, period, columns)
        block_size = self.block_size
        if groups is not None:
            check_period_options(block_size, neighbors)
            check_period_count(groups, self.period, self.alpha)
            subsample_size = min(subsample_size, choose_subsample_size(groups))
            block_size, neighbors = 1, False
        if isinstance(block_size, int) and 2 * block_size > len(table):
            raise OptionError(
                t"{Option('block_size', block_size)} leaves fewer than two blocks in the "
                t"reference's {len(table):,} rows; decrease it to at most {len(table) // 2:,}",
                option="block_size",
                value=block_size,
            )
        with self._create_backend() as backend:
            self._reference = fit_reference(
                backend,
                table,
                kernel,
                scale=scale,
                allow_missing=is_table(reference),
                block_size=block_size,
                subsample_size=subsample_size,
                seed=self.seed,
            )
            self._neighbors = fit_neighbors(backend, self._reference, neighbors)
            self._period_null = groups and PeriodNull.fit(
                backend, self._reference, groups, self.block_size != "auto", self.seed
            )
        self._data = ReferenceData(self._reference, groups and groups.codes, extra_table)

    @property
    def period(self) -> ColumnName | None:
        """The column that divides the reference into periods."""
        return self._selection and self._selection.period

    @property
    def columns(self) -> list[ColumnName]:
        """The columns that are compared."""
        return [*self._reference.encoder.kinds]

    @property
    def neighbors(self) -> bool:
        """Whether the alarm includes the neighbor statistics."""
        return self._neighbors is not None

    def _set_options(self, state: BatchState) -> None:
        self.alpha = check_probability("alpha", state.alpha)
        self.min_effect: float | None = None
        if state.min_effect is not None:
            self.min_effect = check_positive("min_effect", state.min_effect, allow_zero=True)
        self.block_size = check_block_size(state.block_size)
        self.n_resamples = check_count("n_resamples", state.resample_count, 1, MAX_RESAMPLE_COUNT)
        self.seed = check_count("seed", state.seed, 0, 2**64 - 1)
        if 1 / (self.n_resamples + 1) > self.alpha:
            raise OptionError(
                t"with {Option('n_resamples', self.n_resamples)} no p-value can reach "
                t"{Option('alpha', self.alpha)}, so the detector could never alarm; increase "
                t"{Option('n_resamples')} to {10 / self.alpha:,.0f} (at most "
                t"{MAX_RESAMPLE_COUNT:,}), or increase {Option('alpha')}",
                option="n_resamples",
                value=self.n_resamples,
            )

    def __repr__(self) -> str:
        null = self._period_null
        periods = f", {len(null.labels):,} periods of {self.period!r}" if null else ""
        return (
            f"DriftDetector({self._format_shape()}{periods}, alpha={self.alpha:g}, "
            f"kernel={self.kernel!r})"
        )

    def test(
        self, batch: Data, *, n_threads: int | None = None, progress: bool | None = None
    ) -> DriftResult:
        """Tests a batch against the reference. It does not change the detector.

        Parameters
        ----------
        batch : array_like or data frame
            At least 4 rows, with the columns of the reference. With `period`, the rows of one
            period; its label column is optional.
        n_threads, progress : optional
            Override the detector's options for this call.

        Returns
        -------
        DriftResult
            The alarm, the p-value, the effect size, and the columns and rows that drifted.

        Raises
        ------
        ColumnMismatchError
            If the columns of `batch` differ from those of the reference.
        DataError
            If `batch` has fewer than 4 rows or several periods, or has a missing or infinite value
            when either it or the reference is an array.
        OptionError
            If `n_threads` or `progress` is invalid, or `block_size` exceeds the batch's row count.

        Warns
        -----
        InconclusiveWarning
            If the rows are too few, or too autocorrelated, for MMD² to reach `alpha`.
        AutocorrelationWarning
            If `block_size` is not "auto", and autocorrelation could explain the alarm.

        Examples
        --------
        >>> import numpy as np, mmdkit as mk
        >>> rows = np.random.default_rng(0).normal(size=(600, 2))
        >>> detector = mk.DriftDetector(rows[:500], rng=0)
        >>> detector.test(rows[500:]).reject, detector.test(2 * rows[500:]).reject
        (False, True)
        """
        data = self._data.read_batch(batch, self._selection)
        check_row_count(len(data.table), "batch", MIN_ROW_COUNT)
        encoded = self._reference.encoder.encode_table(data.table)
        with self._create_backend(n_threads, progress) as backend:
            result, _, _, warning = self._create_tester(backend).test_batch(data, encoded)
        if warning:
            warnings.warn(warning, AutocorrelationWarning, stacklevel=2)
        warn_if_inconclusive(result)
        return result

    def test_periods(
        self,
        table: Data,
        *,
        period: ColumnName | None = None,
        n_threads: int | None = None,
        progress: bool | None = None,
    ) -> DriftHistory:
        """Tests each period of a table as `test` would. It does not change the detector.

        Parameters
        ----------
        table : array_like or data frame
            Rows in any order, with the columns of the reference and the period column.
        period : str or int, optional
            The column of period labels. The default is the detector's `period`.
        n_threads, progress : optional
            Override the detector's options for this call.

        Returns
        -------
        DriftHistory
            One result per period. A period with fewer than 4 rows is inconclusive.

        Raises
        ------
        OptionError
            If neither the detector nor the call has a `period`, or `table` lacks that column.
        DataError
            If a label is missing, the labels identify single rows, or as for `test`.

        Warns
        -----
        InconclusiveWarning, AutocorrelationWarning
            As for `test`, but once for all periods.

        Examples
        --------
        >>> import numpy as np, pandas as pd, mmdkit as mk
        >>> rng, day = np.random.default_rng(0), np.arange(6000) // 100
        >>> table = pd.DataFrame({"day": day, "x": rng.normal(rng.normal(size=60)[day] / 4)})
        >>> table.loc[day == 55, "x"] *= 10
        >>> history = mk.DriftDetector(table[:5000], period="day", rng=0).test_periods(table[5000:])
        >>> history.periods[history.reject].tolist(), history[55].drifted_columns
        ([55], ['x'])
        """
        data, period, groups = self._data.read_periods(table, self._selection, period)
        with self._create_backend(n_threads, progress) as backend:
            return run_period_tests(self._create_tester(backend), data, period, groups)

    def _create_tester(self, backend: Backend) -> BatchTester:
        return BatchTester(
            backend=backend,
            data=self._data,
            neighbors=self._neighbors,
            period_null=self._period_null,
            alpha=self.alpha,
            min_effect=self.min_effect,
            block_size=self.block_size,
            resample_count=self.n_resamples,
            seed=self.seed,
        )

    def _serialize_state(self) -> Document:
        return (
            serialize_batch_state(
                BatchState(
                    self.alpha, self.min_effect, self.block_size, self.n_resamples, self.seed
                )
            )
            | serialize_neighbors(self._neighbors)
            | serialize_period_state(self._data, self._selection, self._period_null)
        )

    def _restore_state(self, section: Document) -> None:
        self._set_options(deserialize_batch_state(section))
        self._data, self._selection, self._period_null = deserialize_period_state(
            section, self._reference
        )
        self._neighbors = deserialize_neighbors(section, self._reference)
