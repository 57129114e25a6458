"""Joint validation of the data arguments of one call."""

import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple, NoReturn, cast

import numpy as np

from .._messages import Option
from .._types import Array, BoolArray, Data, IndexArray, NanPolicy
from ..exceptions import DroppedRowsWarning, MissingValueError, SampleSizeError
from .arrays import convert_to_matrix, find_incomplete_rows, is_sparse
from .dataframes import (
    NO_DECLARED_CATEGORIES,
    DeclaredCategories,
    check_same_index,
    convert_array_to_table,
    is_table,
    read_table,
)
from .lazy_arrays import SchedulerOptions
from .options import check_choice
from .row_sets import RowSetOptions, build_array_rows, build_table_rows
from .rows import ColumnSubset, PairedSamples, PooledSamples, RowSet
from .scaling import ColumnScaler, RepeatedScaling, Scaling, ScalingPolicy
from .tables import Table, align_tables
lazy from .sparse import remove_empty_columns

# The default of `nan_policy`, for a public function that does not have that argument.
NO_NAN_POLICY = sentinel("NO_NAN_POLICY")


class CompleteRows(NamedTuple):
    sample: Array | Table
    row_indices: IndexArray  # in the original data


def validate_samples(
    samples: Mapping[str, Data],
    *,
    allow_categories: bool = False,
    min_rows: int = 1,
    nan_policy: NanPolicy | NO_NAN_POLICY = NO_NAN_POLICY,
    scaling: Scaling = ScalingPolicy.NEVER,
    keep_lazy: bool = False,
    seed: int = 0,
    context: SchedulerOptions | None = None,
) -> tuple[RowSet, list[int]]:
    """Validates samples that must have the same columns, keyed by argument name.

    Returns a row set with one array per sample, and the number of rows dropped from each sample.
    `allow_categories` accepts non-numeric arrays. `keep_lazy` is for a method that reads segments:
    Dask arrays are not gathered, and scales come from a subsample that `seed` selects.
    """
    omit_missing = should_omit_missing(nan_policy)
    options = RowSetOptions(allow_categories, scaling, (seed, 0) if keep_lazy else None, context)
    try:
        aligned, subset = read_samples(samples, options, omit_missing)
        aligned, dropped_counts = _apply_nan_policy(aligned, omit_missing, min_rows)
        return build_sample_rows(aligned, options, subset), dropped_counts
    except MissingValueError as error:
        raise_with_nan_policy(error, nan_policy)


def validate_two_samples(
    x: Data,
    y: Data,
    *,
    allow_categories: bool = False,
    min_rows: int = 2,
    nan_policy: NanPolicy | NO_NAN_POLICY = NO_NAN_POLICY,
    scaling: Scaling = ScalingPolicy.NEVER,
    keep_lazy: bool = False,
    seed: int = 0,
    context: SchedulerOptions | None = None,
) -> PooledSamples:
    rows, (x_dropped_count, y_dropped_count) = validate_samples(
        {"x": x, "y": y},
        allow_categories=allow_categories,
        min_rows=min_rows,
        nan_policy=nan_policy,
        scaling=scaling,
        keep_lazy=keep_lazy,
        seed=seed,
        context=context,
    )
    x_array, y_array = rows.arrays
    return PooledSamples(rows, len(x_array), len(y_array), (x_dropped_count, y_dropped_count))


def validate_paired_samples(
    x: Data,
    y: Data,
    *,
    allow_categories: tuple[bool, bool] = (False, False),
    min_rows: int = 4,
    nan_policy: NanPolicy | NO_NAN_POLICY = NO_NAN_POLICY,
    scalings: tuple[Scaling, Scaling] = (ScalingPolicy.NEVER, ScalingPolicy.NEVER),
    keep_lazy: bool = False,
    seed: int = 0,
    context: SchedulerOptions | None = None,
    find_excluded_rows: Callable[[int], BoolArray] | None = None,
) -> PairedSamples:
    """Validates two variables with one row per observation; their columns may differ.

    `find_excluded_rows` maps the row count to a mask of further rows to drop.
    """
    omit_missing = should_omit_missing(nan_policy)
    if type(x) is not np.ndarray:
        check_same_index(x, "x", y, "y")
    # The same subsample for both variables would make the scales depend on the observed pairing.
    x_options = RowSetOptions(
        allow_categories[0], scalings[0], (seed, 1) if keep_lazy else None, context
    )
    y_options = RowSetOptions(
        allow_categories[1], scalings[1], (seed, 2) if keep_lazy else None, context
    )
    try:
        x_sample, x_subset = _read_sample(x, "x", x_options, omit_missing)
        y_sample, y_subset = _read_sample(y, "y", y_options, omit_missing)
        row_count = len(x_sample)
        if row_count != len(y_sample):
            raise SampleSizeError(
                f"x has {row_count} rows and y has {len(y_sample)}, but they must have the same "
                "length: row i of x is paired with row i of y",
                argument="y",
            )
        drop_mask = None if find_excluded_rows is None else find_excluded_rows(row_count)
        if omit_missing:
            missing_mask = find_incomplete_sample_rows(x_sample) | find_incomplete_sample_rows(
                y_sample
            )
            drop_mask = missing_mask if drop_mask is None else drop_mask | missing_mask
        if drop_mask is not None:
            x_sample = drop_sample_rows(x_sample, "x", drop_mask)
            y_sample = drop_sample_rows(y_sample, "y", drop_mask)
        check_row_count(len(x_sample), "x", min_rows)
        x_rows = build_sample_rows({"x": x_sample}, x_options, x_subset)
        y_rows = build_sample_rows({"y": y_sample}, y_options, y_subset)
    except MissingValueError as error:
        raise_with_nan_policy(error, nan_policy)
    if x_rows.is_scaled != y_rows.is_scaled:
        x_rows = _match_scaling(x_rows, x_sample, "x", x_options, x_subset)
        y_rows = _match_scaling(y_rows, y_sample, "y", y_options, y_subset)
    return PairedSamples(x_rows, y_rows, row_count - len(x_sample), drop_mask)


def select_complete_rows(
    data: Data, name: str, allow_categories: bool, keep_mask: BoolArray | None = None
) -> CompleteRows:
    """Returns the complete rows, or those in `keep_mask`, as an argument for later calls."""
    options = RowSetOptions(allow_categories, ScalingPolicy.ALWAYS)  # keeps all sparse columns
    sample, _ = _read_sample(data, name, options, omit_missing=True)
    drop_mask = find_incomplete_sample_rows(sample) if keep_mask is None else ~keep_mask
    return CompleteRows(drop_sample_rows(sample, name, drop_mask), np.flatnonzero(~drop_mask))


def check_row_count(row_count: int, name: str, min_rows: int) -> None:
    if row_count < min_rows:
        raise SampleSizeError(
            f"{name} has {row_count} usable row{'s' * (row_count != 1)}, but must have at least "
            f"{min_rows}; rows are observations",
            argument=name,
        )


def warn_dropped_rows(count: int) -> None:
    """Reports dropped rows to the caller of a public function that returns only a number."""
    if count:
        message = f"dropped {count} row{'s' * (count != 1)} with missing values"
        warnings.warn(message, DroppedRowsWarning, stacklevel=3)


def raise_with_nan_policy(
    error: MissingValueError, nan_policy: NanPolicy | NO_NAN_POLICY
) -> NoReturn:
    """Adds `nan_policy` to the remedies, if the public function has that argument."""
    if nan_policy is NO_NAN_POLICY:
        raise error
    raise MissingValueError(
        t"{error.message} with {Option('nan_policy', 'omit')}",
        argument=error.argument,
        row=error.row,
        column=error.column,
    ) from None


def should_omit_missing(nan_policy: NanPolicy | NO_NAN_POLICY) -> bool:
    if nan_policy is NO_NAN_POLICY:
        return False
    return check_choice("nan_policy", nan_policy, ("raise", "omit")) == "omit"


def _apply_nan_policy[Sample: Array | Table](
    samples: Mapping[str, Sample], omit_missing: bool, min_rows: int
) -> tuple[dict[str, Sample], list[int]]:
    """Returns the remaining rows of each sample, and the number dropped from each."""
    complete_samples, dropped_counts = {}, []
    for name, sample in samples.items():
        rows = (
            drop_sample_rows(sample, name, find_incomplete_sample_rows(sample))
            if omit_missing
            else sample
        )
        check_row_count(len(rows), name, min_rows)
        complete_samples[name] = rows
        dropped_counts.append(len(sample) - len(rows))
    return complete_samples, dropped_counts


def find_incomplete_sample_rows(sample: Array | Table) -> BoolArray:
    if isinstance(sample, Table):
        return sample.find_incomplete_rows()
    return find_incomplete_rows(sample)


def drop_sample_rows[Sample: Array | Table](
    sample: Sample, name: str, drop_mask: BoolArray
) -> Sample:
    if not drop_mask.any():
        return sample
    # Check for infinite values first, so that the error has the caller's row index.
    keep_mask = ~drop_mask
    if isinstance(sample, Table):
        sample.check_no_infinite(name, keep_mask)
        return cast(Sample, sample.select_rows(keep_mask))
    if sample.dtype.kind == "f":
        convert_array_to_table(sample, name).check_no_infinite(name, keep_mask)
    return cast(Sample, sample[keep_mask])


def _requires_table(scaling: Scaling) -> bool:
    return isinstance(scaling, ColumnScaler) and scaling.schema is not None


def read_samples(
    samples: Mapping[str, Data], options: RowSetOptions, omit_missing: bool
) -> tuple[Mapping[str, Array | Table], ColumnSubset | None]:
    """Returns all the samples as tables with one schema, or all as arrays."""
    if any(map(is_table, samples.values())) or _requires_table(options.scaling):
        return _read_tables(samples, options), None
    return _read_arrays(samples, options, omit_missing)


def _read_sample(
    data: Data, name: str, options: RowSetOptions, omit_missing: bool
) -> tuple[Array | Table, ColumnSubset | None]:
    samples, subset = read_samples({name: data}, options, omit_missing)
    return samples[name], subset


def _read_arrays(
    samples: Mapping[str, Data], options: RowSetOptions, omit_missing: bool
) -> tuple[dict[str, Array], ColumnSubset | None]:
    allow_categories, scaling, subsample_seed, context = options
    keep_lazy, subset = subsample_seed is not None and not (omit_missing or allow_categories), None
    # A scaler that can be applied to other data needs all the columns.
    is_reusable = scaling is ScalingPolicy.ALWAYS or isinstance(scaling, ColumnScaler)
    if not is_reusable and all(map(is_sparse, samples.values())):
        samples, subset = remove_empty_columns(samples, omit_missing)
    arrays = {
        name: convert_to_matrix(
            data, name, allow_categories=allow_categories, keep_lazy=keep_lazy, context=context
        )
        for name, data in samples.items()
    }
    return arrays, subset


def _read_tables(samples: Mapping[str, Data], options: RowSetOptions) -> dict[str, Table]:
    """Returns the samples as tables with one schema."""
    tables, declared, as_categories = {}, NO_DECLARED_CATEGORIES, options.allow_categories
    for name, data in samples.items():
        read = read_table
        if not is_table(data):
            data = convert_to_matrix(data, name, allow_categories=True, context=options.context)
            read = convert_array_to_table  # type: ignore[assignment]
        tables[name] = read(data, name, integers_as_categories=as_categories, declared=declared)
        if len(tables) == 1:
            declared = DeclaredCategories.from_schema(tables[name].schema)
    return dict(zip(tables, align_tables(tables), strict=True))


def build_sample_rows(
    samples: Mapping[str, Array | Table], options: RowSetOptions, subset: ColumnSubset | None
) -> RowSet:
    """Converts the result of `read_samples`."""
    if isinstance(next(iter(samples.values())), Table):
        return build_table_rows(cast("Mapping[str, Table]", samples), options.scaling)
    return build_array_rows(cast("Mapping[str, Array]", samples), options, subset)


def _match_scaling(
    rows: RowSet,
    sample: Array | Table,
    name: str,
    options: RowSetOptions,
    subset: ColumnSubset | None,
) -> RowSet:
    """Standardizes a single column whose paired variable is, so that `scale=True` does the same."""
    is_single = (len(rows.schema.kinds) if rows.schema else rows.column_count) == 1
    policy = (
        options.scaling.policy if isinstance(options.scaling, RepeatedScaling) else options.scaling
    )
    if rows.is_scaled or not is_single or policy is ScalingPolicy.NEVER:
        return rows
    scaling: Scaling = ScalingPolicy.ALWAYS
    if isinstance(options.scaling, RepeatedScaling):
        scaling = options.scaling._replace(policy=ScalingPolicy.ALWAYS)
    return build_sample_rows({name: sample}, options._replace(scaling=scaling), subset)
