"""A detector's reference: its encoded rows, its kernel, and the sums that are computed once."""

import functools
import sys
from dataclasses import dataclass, replace

import numpy as np

from .._backends.blocks import build_upper_block
from .._backends.host import generate_permutation
from .._backends.operator import KERNEL, SQUARED_KERNEL, GramOperator
from .._backends.protocol import Backend
from .._data.arrays import check_integer_resolution
from .._data.encoding import EncodedTable, MissingPolicy, TableEncoder
from .._data.options import check_flag
from .._data.rounding import find_rounded_constants
from .._data.rows import RowSet
from .._data.tables import Table, check_table_integer_resolution
from .._gram.bandwidth import resolve_bandwidths
from .._gram.centering import compute_centered_product, compute_centering_offsets
from .._gram.construction import build_gram_operator
from .._gram.precision import is_resolved_in_float32
from .._kernels.base import Kernel
from .._resampling.duplicates import drop_rows
from .._resampling.serial_dependence import find_sort_key, has_local_dependence
from .._resampling.streams import Stream
from .._types import Array, BlockSize, BoolArray, FloatArray, IndexArray
from .autocorrelation import STRONG_CORRELATION_TIME, estimate_correlation_times
from .column_profile import ColumnProfile

MIN_ROW_COUNT = 4  # of a reference and of a batch; the variance estimate needs as many
MIN_FIT_ROW_COUNT = 10
MIN_RELATIVE_VARIANCE = 1e-12  # of kernel values; less is lost when their squares are centered
# With time blocks, a subsample has at least this many runs of this many consecutive blocks.
MIN_RUN_COUNT, BLOCKS_PER_RUN = 4, 16


@dataclass(frozen=True)
class Reference:
    encoder: TableEncoder
    rows: RowSet
    missing_mask: BoolArray  # [row, numeric column]
    fit_mask: BoolArray  # the rows that set the column scales and the bandwidth
    kernel: Kernel
    # The next three fields describe only the rows in `subsample_mask`, if there is one.
    row_sums: FloatArray  # of k(i, j) over j != i
    sum_of_squares: float  # of k(i, j) over i < j
    diagonal: FloatArray  # k(i, i)
    correlation_times: FloatArray  # one per encoded column; all 1 for rows that are only sorted
    subsample_mask: BoolArray | None = None

    @property
    def subsample(self) -> Reference:
        """The reference that the statistics use, which is this one unless it is large."""
        return self._proper_subsample or self

    @functools.cached_property
    def _proper_subsample(self) -> Reference | None:
        if (mask := self.subsample_mask) is None:
            return None
        return replace(
            self,
            rows=drop_rows(self.rows, mask),
            missing_mask=self.missing_mask[mask],
            fit_mask=self.fit_mask[mask],
            subsample_mask=None,
        )

    @property
    def row_count(self) -> int:
        return self.rows.row_count

    @property
    def encoded_array(self) -> Array:
        return self.rows.arrays[0]

    @functools.cached_property
    def pair_sum(self) -> float:
        """The sum of k(i, j) over i < j."""
        return float(self.row_sums.sum()) / 2

    @functools.cached_property
    def column_profile(self) -> ColumnProfile:
        if self.subsample is not self:
            return self.subsample.column_profile
        return ColumnProfile.from_rows(
            self.encoder, self.encoded_array, self.missing_mask, self.fit_mask
        )

    def compute_null_moments(self) -> tuple[float, float]:
        """Returns n² times the variance of the MMD² of n independent rows, and n times its bias.

        Both are against a much larger sample. The bias is that of the biased estimator.
        """
        subsample = self.subsample
        count, sums, squares = subsample.row_count, self.row_sums, 2 * self.sum_of_squares
        centered_squares = max(compute_centered_product(squares, sums, sums), 0.0)
        rounding = MIN_RELATIVE_VARIANCE * squares / count**2 + sys.float_info.epsilon**2
        bias = float(self.diagonal.mean() - sums.mean() / (count - 1))
        return 2 * centered_squares / (count * (count - 3)) + rounding, max(bias, 0.0)

    def decode_table(self) -> Table:
        """Returns the rows in their original units, up to rounding and clipping."""
        return self.encoder.decode(EncodedTable(self.rows, self.missing_mask))

    def pool_rows(self, new_rows: RowSet) -> RowSet:
        """Returns `new_rows` followed by the reference's rows, without a copy."""
        return RowSet(
            (*new_rows.arrays, *self.rows.arrays),
            max(new_rows.max_abs_value, self.rows.max_abs_value),
            self.rows.categorical_column_count,
        )

    def expand_keep_mask(self, keep_mask: BoolArray) -> BoolArray:
        """Maps a mask of a batch and the subsample to a mask of the batch and all the rows."""
        if self.subsample_mask is None:
            return keep_mask
        batch_size = len(keep_mask) - self.subsample.row_count
        reference_mask = np.ones(self.row_count, dtype=bool)
        reference_mask[self.subsample_mask] = keep_mask[batch_size:]
        return np.append(keep_mask[:batch_size], reference_mask)

    def build_gram(self, backend: Backend, rows: RowSet) -> GramOperator:
        return _build_unshifted_gram(backend, rows, self.kernel)

    def build_centered_gram(
        self,
        backend: Backend,
        rows: RowSet,
        indices: IndexArray,
        row_sums: FloatArray,
        raw_squares: float,
    ) -> GramOperator:
        """Returns the Gram matrix of `rows`, U-centered and then restricted to `indices`.

        `row_sums` and `raw_squares` sum k and k² over i != j. The result serves only for null
        statistics, so it uses float32 wherever that resolves the centered entries.
        """
        centered_squares = compute_centered_product(raw_squares, row_sums, row_sums)
        float32_is_sufficient = is_resolved_in_float32(centered_squares, raw_squares)
        offsets = compute_centering_offsets(row_sums, rows.row_count)
        rows = rows.select_rows(indices)
        if float32_is_sufficient and self.encoder.standardize:
            array = backend.gather_rows(rows).astype(np.float32)
            rows = rows._replace(arrays=(array,), row_indices=None)
        gram = self.build_gram(backend, rows)._replace(centering_offsets=offsets[None, indices])
        return gram if float32_is_sufficient else gram.to_float64()


def fit_reference(
    backend: Backend,
    table: Table,
    kernel: Kernel,
    *,
    scale: bool,
    allow_missing: bool,
    block_size: BlockSize,
    subsample_size: int | None = None,
    seed: int = 0,
) -> Reference:
    scale = check_flag("scale", scale)
    check_table_integer_resolution({"reference": table})
    check_integer_resolution([table.numeric_values], ["reference"])

    def fit_encoding(fit_mask: BoolArray) -> tuple[TableEncoder, EncodedTable, Kernel]:
        fit_indices = np.flatnonzero(fit_mask)
        missing_policy: MissingPolicy = "indicator" if allow_missing else "raise"
        encoder = TableEncoder.fit(
            table, fit_indices, standardize=scale, missing_policy=missing_policy
        )
        encoded = encoder.encode(table, "reference")
        fit_rows = encoded.rows.select_rows(fit_indices)
        if (merged := _merge_rounded_values(table.select_rows(fit_mask))) is not None:
            fit_rows = encoder.encode(merged, "reference").rows
        return encoder, encoded, resolve_bandwidths(backend, kernel, fit_rows)

    fit_mask = _select_fit_rows(len(table), block_size not in (None, 1, "auto"))
    encoder, (rows, missing_mask), fitted_kernel = fit_encoding(fit_mask)
    times = estimate_correlation_times(rows)
    if times.max() > 1 and is_only_sorted(
        backend, _build_unshifted_gram(backend, rows, fitted_kernel)
    ):
        times[:] = 1
    if block_size == "auto" and times.max() >= STRONG_CORRELATION_TIME:
        fit_mask = _select_fit_rows(len(table), is_time_ordered=True)
        encoder, (rows, missing_mask), fitted_kernel = fit_encoding(fit_mask)
        times = estimate_correlation_times(rows)  # the missing indicators may have changed
    subsample_mask = _select_subsample(len(table), subsample_size or len(table), block_size, seed)
    summed_rows = rows if subsample_mask is None else drop_rows(rows, subsample_mask)
    gram = _build_unshifted_gram(backend, summed_rows, fitted_kernel)._replace(is_averaged=True)
    sums = backend.compute_sums(
        [gram], [build_upper_block(0, gram.row_count)], totals=[SQUARED_KERNEL], row_sums=[KERNEL]
    )
    return Reference(
        encoder=encoder,
        rows=rows,
        missing_mask=missing_mask,
        fit_mask=fit_mask,
        kernel=fitted_kernel,
        row_sums=sums.row_sums[0, 0],
        sum_of_squares=float(sums.totals[0, 0]),
        diagonal=backend.evaluate_diagonal(gram),
        correlation_times=times,
        subsample_mask=subsample_mask,
    )


def _merge_rounded_values(table: Table) -> Table | None:
    """Returns None unless differences that are only rounding could set the bandwidth."""
    values = table.numeric_values
    constants = find_rounded_constants([np.where(np.isfinite(values), values, 0)])
    return constants and replace(table, numeric_values=constants.merge_values(values))


def is_only_sorted(backend: Backend, gram: GramOperator) -> bool:
    """Whether the rows are sorted by a column, and show no dependence apart from that order."""
    key = find_sort_key(gram)
    return key is not None and not has_local_dependence(backend, gram, key)


def _select_fit_rows(row_count: int, is_time_ordered: bool) -> BoolArray:
    """Returns the mask of the quarter of the rows that sets the column scales and the bandwidth.

    A test never permutes these rows. They are closer together under scales fitted to them than new
    rows are, which multiplies the false alarm rate where a column is skewed or sparse. Rows in
    time order share that with their neighbors, so their quarter is the first.
    """
    if is_time_ordered:
        ranks = np.arange(row_count)
    else:
        ranks = generate_permutation(0, Stream.HOLD_OUT_X, row_count)
    return ranks < max(row_count // 4, min(row_count // 2, MIN_FIT_ROW_COUNT))


def _select_subsample(
    row_count: int, size: int, block_size: BlockSize, seed: int
) -> BoolArray | None:
    """Returns the mask of about `size` rows, or None for all. It does not depend on the values.

    Random rows represent the reference in any order. Time blocks need runs of consecutive rows,
    which are evenly spaced.
    """
    if size >= row_count:
        return None
    if not isinstance(block_size, int) or block_size == 1:
        return generate_permutation(seed, Stream.HOLD_OUT_Y, row_count) < size
    run_length = BLOCKS_PER_RUN * block_size
    run_count = max(MIN_RUN_COUNT, -(-size // run_length))
    if run_count * run_length >= row_count:
        return None
    mask = np.zeros(row_count, dtype=bool)
    for index in range(run_count):
        start = index * (row_count - run_length) // (run_count - 1)
        mask[start : start + run_length] = True
    return mask


def _build_unshifted_gram(backend: Backend, rows: RowSet, kernel: Kernel) -> GramOperator:
    # A shift would depend on `rows`, and be inconsistent with the stored sums.
    return build_gram_operator(backend, rows, kernel, power=2, allow_shift=False)
