"""`screen_features`: permutation tests of HSIC between each column and a target."""

import math

import numpy as np

from .._backends import host_features
from .._backends.dispatch import create_backend
from .._backends.host_features import FactorOptions, ScreenedVariable
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.dataframes import check_same_index
from .._data.options import DEFAULT_RESAMPLE_COUNT
from .._data.row_sets import build_table_rows
from .._data.rows import PairedSamples, RowSet
from .._data.samples import check_row_count
from .._data.scaling import ScalingPolicy
from .._data.tables import Table
from .._gram.bandwidth import resolve_bandwidths
from .._gram.construction import build_gram_operator
from .._independence.methods import METHODS
from .._kernels.families import Gaussian
from .._messages import Message, Option
from .._resampling.corrections import Correction
from .._resampling.duplicates import Duplicates, find_paired_duplicates
from .._resampling.options import TestOptions, validate_test_options
from .._resampling.pvalues import SERIAL_DEPENDENCE_NOTE
from .._resampling.serial_dependence import are_both_serially_dependent, score_correlation
from .._types import BitArray, BlockSize, Data, FloatArray, IndexArray, NanPolicy, Rng
from ..exceptions import OptionError, SampleSizeError
from .results import MultipleTestResult, build_result
from .stages import TestRecords, check_stage_options, generate_seeds, get_checked_pvalue, run_stages
from .variables import (
    MAX_CATEGORY_LIMIT,
    MIN_ROWS,
    Variable,
    compress_features,
    compute_features,
    compute_nystrom_features,
    has_accurate_features,
    read_columns,
    split_batches,
    split_variables,
)
lazy from .long_run import compute_long_run_pvalues

# The target is factored once, so it can afford a higher rank before its compression.
COLUMN_FACTOR_OPTIONS, TARGET_FACTOR_OPTIONS = FactorOptions(16, 1e-3), FactorOptions(64, 1e-4)
MAX_ACCURATE_COLUMNS = 8  # of a target, for its Nyström features
TRUNCATION_NOTE = Message(
    "The kernel of this column or of the target has more dimensions than the screen keeps. The "
    "p-value is valid, but hsic_test may have more power."
)
_KERNELS = (Gaussian(), Gaussian())


def screen_features(
    features: Data,
    target: Data,
    *,
    correction: Correction = "fdr",
    n_resamples: int = DEFAULT_RESAMPLE_COUNT,
    alpha: float = 0.05,
    rng: Rng = None,
    block_size: BlockSize = "auto",
    nan_policy: NanPolicy = "raise",
    n_threads: int | None = None,
    progress: bool | None = None,
) -> MultipleTestResult:
    """Test each column for dependence on a target, and correct for the number of columns.

    The kernels are low-rank approximations of the defaults of `hsic_test`, so the time is linear
    in the rows. The p-values come from permutations, and are exact at any threshold.

    Parameters
    ----------
    features : array_like or data frame
        One test per column, of numbers, dates, categories or vectors.
    target : array_like or data frame
        One or more columns, with a row for each row of `features`. Integers count as numbers, so
        pass class labels as strings or as a categorical column.
    correction : {"fdr", "fwer"} or None, default "fdr"
        "fdr" controls the false discovery rate (Benjamini-Hochberg), and "fwer" the probability of
        any false rejection (Holm).
    n_resamples : int, default 999
        The minimum number of draws per column, at least 99. Draws continue until the corrected
        decision no longer depends on their number.
    alpha : float, default 0.05
        A test rejects when its adjusted p-value is at most this.
    rng : int or numpy.random.Generator, optional
        One seed gives the same bits on any number of threads.
    block_size : "auto", 1 or None, default "auto"
        "auto" widens the null distribution where both a column and the target are serially
        correlated, and counts duplicated rows once. 1 or None declares the rows independent.
    nan_policy : {"raise", "omit"}, default "raise"
        With "omit", each test drops the rows that lack its own column or the target.
    n_threads : int, optional
        By default, all the cores that the process may use.
    progress : bool, optional
        Whether to show a progress bar. By default, after two seconds in an interactive session.

    Returns
    -------
    MultipleTestResult
        Each column's normalized HSIC, p-value, adjusted p-value and decision.

    Raises
    ------
    DataError
        If the data has missing or infinite values or too few rows, or the lengths differ.
    OptionError
        If an option is invalid.

    Warns
    -----
    InconclusiveWarning
        If no data of some column's size could have been rejected.

    Examples
    --------
    >>> import numpy as np, mmdkit as mk
    >>> x = np.random.default_rng(0).normal(size=(300, 50))
    >>> mk.screen_features(x, x[:, 7] ** 2 + np.sin(2 * x[:, 20]), rng=0).rejected_names
    (7, 20)
    """
    check_stage_options(n_resamples, correction)
    options = validate_test_options(METHODS, "auto", n_resamples, alpha, rng, block_size, None)
    if options.uses_blocks:
        raise OptionError(
            t'screen_features does not permute blocks; {Option("block_size")} must be "auto", 1 '
            t"or None, got {block_size!r}",
            option="block_size",
            value=block_size,
        )
    table, target_table, dropped_count = _read_arguments(features, target, nan_policy)
    with create_backend(n_threads, progress) as backend:
        runner = _StageRunner(backend, table, target_table, options)
        pvalues = run_stages(runner.run_stage, len(table.kinds), options, correction)
    records = runner.records._replace(dropped_counts=runner.records.dropped_counts + dropped_count)
    return build_result("hsic", tuple(table.kinds), pvalues, records, options, correction)


def _read_arguments(
    features: Data, target: Data, nan_policy: NanPolicy
) -> tuple[Table, Table, int]:
    """Returns both in the rows that have a target, and the number of other rows."""
    check_same_index(features, "features", target, "target")
    table = read_columns(features, "features", nan_policy)
    target_table = read_columns(target, "target", nan_policy)
    if len(table) != len(target_table):
        raise SampleSizeError(
            f"features has {len(table)} rows and target has {len(target_table)}, but they must "
            "have the same length",
            argument="target",
        )
    drop_mask = target_table.find_incomplete_rows()
    if dropped_count := int(drop_mask.sum()):
        table, target_table = table.select_rows(~drop_mask), target_table.select_rows(~drop_mask)
    check_row_count(len(table), "target", MIN_ROWS)
    return table, target_table, dropped_count


def _find_table_duplicates(backend: Backend, table: Table, target: RowSet) -> Duplicates | None:
    """Whole rows reveal copies that no single discrete column can tell from ties."""
    values = table.numeric_values
    if np.isnan(values).any():
        values = np.nan_to_num(values, nan=-math.pi)
    if codes := [column.codes for column in table.categorical_columns.values()]:
        values = np.column_stack([values, *codes])
    rows = RowSet((values,), math.inf, len(codes))
    return find_paired_duplicates(backend, PairedSamples(rows, target), _KERNELS)


class _StageRunner:
    """Runs the permutations, and checks the rows of the columns that could be rejected."""

    def __init__(
        self, backend: Backend, table: Table, target_table: Table, options: TestOptions
    ) -> None:
        self._backend, self._options = backend, options
        self._variables = variables = split_variables(backend, table, "features")
        self._target_rows = build_table_rows({"target": target_table}, ScalingPolicy.TABLES)
        self._target_features, is_accurate = self._compute_target_features(target_table)
        self._is_checked = np.zeros(len(variables), dtype=bool)
        self._deduplicated: dict[int, Variable] = {}  # tested as well as all the rows
        self._long_run_pvalues = np.zeros(len(variables))

        row_counts = np.array([variable.row_count for variable in variables])
        min_pvalues = [1 / math.factorial(min(count, 20)) for count in row_counts.tolist()]
        self.records = TestRecords(
            np.zeros(len(variables)),
            np.where(row_counts >= MIN_ROWS, min_pvalues, 1.0),
            len(table) - row_counts,
            {},
        )
        for index, variable in enumerate(variables):
            if variable.row_count and not (is_accurate and has_accurate_features(variable)):
                self._add_note(index, TRUNCATION_NOTE)
        self._serial_target: GramOperator | None = None
        if options.checks_independence:
            if duplicates := _find_table_duplicates(backend, table, self._target_rows):
                self._drop_table_duplicates(duplicates)
            target_gram = self._build_operator(self._target_rows, self._target_bandwidth)
            if score_correlation(backend, target_gram)[0].is_significant:
                self._serial_target = target_gram

    def run_stage(self, indices: IndexArray, draw_count: int) -> FloatArray:
        seeds = generate_seeds(self._options, draw_count, len(self._variables))
        pvalues = np.ones(len(self._variables))
        selection = {index: self._variables[index] for index in indices.tolist()}
        self._permute_variables(selection, seeds, draw_count, pvalues)

        candidates = indices[pvalues[indices] <= get_checked_pvalue(self._options)]
        for index in candidates[~self._is_checked[candidates]].tolist():
            self._check_rows(index)
        self._is_checked[candidates] = True
        # Where ties may be chance, a rejection needs the rows both with and without the copies.
        deduplicated_pvalues = np.zeros(len(pvalues))
        selection = {key: self._deduplicated[key] for key in selection.keys() & self._deduplicated}
        self._permute_variables(selection, seeds, draw_count, deduplicated_pvalues)
        largest: FloatArray = np.max(
            [pvalues, deduplicated_pvalues, self._long_run_pvalues], axis=0
        )[indices]
        return largest

    def _compute_target_features(self, table: Table) -> tuple[FloatArray, bool]:
        """Returns the features, and whether they represent the kernel accurately."""
        self._target_bandwidth = None
        if len(table.kinds) > 1:
            is_narrow = self._target_rows.column_count <= MAX_ACCURATE_COLUMNS
            return compute_nystrom_features(self._backend, self._target_rows), is_narrow
        (target,) = split_variables(self._backend, table, "target")
        features = compute_features(self._backend, target, TARGET_FACTOR_OPTIONS)
        if target.is_scalar:
            self._target_bandwidth = target.bandwidth
            features = compress_features(self._backend, features)
        return features, has_accurate_features(target)

    def _add_note(self, index: int, note: Message) -> None:
        self.records.notes[index] = (*self.records.notes.get(index, ()), note)

    def _drop_table_duplicates(self, duplicates: Duplicates) -> None:
        note, mask = duplicates.create_note(), duplicates.keep_mask
        for index, variable in enumerate(self._variables):
            rows = variable.row_indices
            variable = variable.select_rows(mask if rows is None else mask[rows])
            if duplicates.is_decisive:
                self._variables[index] = variable
            else:
                self._deduplicated[index] = variable
            self._add_note(index, note)

    def _permute_variables(
        self, variables: dict[int, Variable], seeds: BitArray, draw_count: int, pvalues: FloatArray
    ) -> None:
        """Writes the p-values and the statistics at the variables' keys."""
        row_count, context = len(self._target_features), self._backend.context
        work = host_features.estimate_screening_work(row_count, draw_count)
        self._backend.progress.expect_work(len(variables) * work)
        pvalues[list(variables)] = 1
        for is_scalar, width in ((True, 1), (False, MAX_CATEGORY_LIMIT // 4)):
            keys = [
                key
                for key, variable in variables.items()
                if variable.is_scalar == is_scalar and variable.row_count >= MIN_ROWS
            ]
            for batch in map(list, split_batches(keys, row_count * width)):
                self.records.statistics[batch], pvalues[batch] = host_features.screen_variables(
                    context,
                    [self._prepare_variable(variables[key]) for key in batch],
                    seeds[batch],
                    self._target_features,
                    COLUMN_FACTOR_OPTIONS,
                    draw_count,
                )

    def _prepare_variable(self, variable: Variable) -> ScreenedVariable:
        if variable.is_scalar:
            values = variable.gather_values()[:, None]
        else:
            values = compute_features(self._backend, variable, COLUMN_FACTOR_OPTIONS)
        return ScreenedVariable(values, variable.bandwidth, variable.row_indices)

    def _check_rows(self, index: int) -> None:
        variable = self._deduplicated.get(index, self._variables[index])
        samples = PairedSamples(variable.build_rows(), self._select_target_rows(variable))
        if duplicates := find_paired_duplicates(self._backend, samples, _KERNELS):
            variable = self._deduplicated[index] = variable.select_rows(duplicates.keep_mask)
            self._add_note(index, duplicates.create_note())
        if self._serial_target is not None and are_both_serially_dependent(
            self._backend,
            self._build_operator(variable.build_rows(), variable.bandwidth),
            self._serial_target._replace(rows=self._select_target_rows(variable)),
        ):
            self._test_long_run(index, variable)
            self._add_note(index, SERIAL_DEPENDENCE_NOTE)

    def _select_target_rows(self, variable: Variable) -> RowSet:
        rows, indices = self._target_rows, variable.row_indices
        return rows if indices is None else rows._replace(arrays=(rows.arrays[0][indices],))

    def _build_operator(self, rows: RowSet, bandwidth: float | None) -> GramOperator:
        kernel = resolve_bandwidths(self._backend, Gaussian(bandwidth), rows)
        return build_gram_operator(self._backend, rows, kernel, power=2)

    def _test_long_run(self, index: int, variable: Variable) -> None:
        x, y = (
            compute_features(self._backend, variable, COLUMN_FACTOR_OPTIONS),
            self._target_features,
        )
        self._long_run_pvalues[index], self.records.min_pvalues[index] = compute_long_run_pvalues(
            self._backend,
            compress_features(self._backend, x),
            y if variable.row_indices is None else y[variable.row_indices],
        )
