"""`compute_mmd_matrix`: MMD² between all groups of rows, from one pass over the pairs of rows."""

import contextlib
from collections.abc import Hashable

import numpy as np

from .._backends.blocks import build_upper_block
from .._backends.dispatch import create_backend
from .._data.dataframes import check_same_index
from .._data.identifiers import encode_identifiers
from .._data.options import check_choice
from .._data.samples import (
    check_row_count,
    raise_with_nan_policy,
    select_complete_rows,
    should_omit_missing,
    validate_samples,
    warn_dropped_rows,
)
from .._data.scaling import Scale
from .._data.tables import MISSING_CODE
from .._gram.bandwidth import resolve_bandwidths
from .._gram.construction import build_gram_operator
from .._kernels.specification import KernelLike, accepts_categories, resolve_kernel, resolve_scaling
from .._resampling.partitions import compute_bin_edges
from .._types import Client, Data, IndexArray, NanPolicy, QuadraticEstimator
from ..exceptions import MissingValueError, SampleSizeError
from .results import StatisticMatrix

MAX_GROUP_COUNT = 10_000  # whose matrix takes 800 MB


def compute_mmd_matrix(
    data: Data,
    labels: Data,
    *,
    kernel: KernelLike = "gaussian",
    estimator: QuadraticEstimator = "unbiased",
    scale: Scale = "auto",
    nan_policy: NanPolicy = "raise",
    client: Client = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> StatisticMatrix:
    """Estimate MMD² between every two groups of rows, with one kernel for all.

    Parameters
    ----------
    data : array_like or data frame
        Rows are observations.
    labels : array_like
        Each row's group: a number, a string, a date, or a row of several of them.
    kernel : Kernel, str or callable, default "gaussian"
        An unset bandwidth is the median distance between all the rows.
    estimator : {"unbiased", "biased"}, default "unbiased"
        "unbiased" can be negative. "biased" is a squared Euclidean distance between the groups,
        as clustering and multidimensional scaling require.
    scale : bool or "auto", default "auto"
        Whether to standardize each column. With an unset bandwidth, "auto" does so for data frames.
    nan_policy : {"raise", "omit"}, default "raise"
        "omit" drops rows with a missing value or label, with a `DroppedRowsWarning`.
    client : dask.distributed.Client, optional
        Distributes the work over the client's workers.
    n_threads : int, optional
        By default, all the cores that the process may use.
    progress : bool, optional
        Whether to show a progress bar. By default, after two seconds in an interactive session.

    Returns
    -------
    StatisticMatrix
        With the labels in ascending order, and a zero diagonal.

    Raises
    ------
    DataError
        If the data has missing or infinite values, a group has too few rows, or the lengths differ.
    OptionError
        If an option is invalid.
    KernelError
        If the kernel does not support the data.

    Examples
    --------
    >>> import mmdkit as mk
    >>> matrix = mk.compute_mmd_matrix([0, 1, 3, 7, 2, 4, 5, 11], list("aaaabbbb"))
    >>> matrix.names, round(float(matrix.values[0, 1]), 7)
    (('a', 'b'), -0.1004818)
    """
    is_unbiased = check_choice("estimator", estimator, ("unbiased", "biased")) == "unbiased"
    kernel, scaling = resolve_scaling(resolve_kernel(kernel), scale)
    check_same_index(data, "data", labels, "labels")
    with create_backend(n_threads, progress, client) as backend:
        rows, (dropped_count,) = validate_samples(
            {"data": data},
            allow_categories=accepts_categories(kernel),
            nan_policy=nan_policy,
            scaling=scaling,
            context=backend.context,
        )
        row_count = rows.row_count + dropped_count
        source_rows = np.arange(row_count)
        if dropped_count:
            source_rows = select_complete_rows(data, "data", accepts_categories(kernel)).row_indices
        groups = _group_rows(labels, row_count, source_rows, nan_policy)
        _check_groups(groups, is_unbiased)
        sizes = np.array([len(indices) for indices in groups.values()])
        edges = compute_bin_edges(sizes)
        warn_dropped_rows(row_count - int(edges[-1]))

        # With one array per group, the precision policy sees the size of each.
        rows = rows._replace(arrays=tuple(rows.arrays[0][indices] for indices in groups.values()))
        gram = build_gram_operator(backend, rows, resolve_bandwidths(backend, kernel, rows))
        _, (table,) = backend.compute_bin_sums(
            gram, build_upper_block(0, gram.row_count), edges, edges
        )
        sums, pair_counts = table + table.T, np.outer(sizes, sizes)
        if is_unbiased:
            pair_counts -= np.diag(sizes)
        else:
            sums += np.diag(np.add.reduceat(backend.evaluate_diagonal(gram), edges[:-1]))
    means = sums / pair_counts
    values = np.add.outer(means.diagonal(), means.diagonal()) - 2 * means
    if not (is_unbiased or gram.callback):
        values = values.clip(min=0)  # a negative squared norm is rounding error
    return StatisticMatrix(kind="mmd", names=tuple(groups), values=values)


def _group_rows(
    labels: Data, row_count: int, source_rows: IndexArray, nan_policy: NanPolicy
) -> dict[Hashable, IndexArray]:
    """Returns each label's indices into `source_rows`. The labels are sorted if they can be."""
    try:
        codes, _ = encode_identifiers(
            {"labels": labels}, [row_count], should_omit_missing(nan_policy)
        )
    except MissingValueError as error:
        raise_with_nan_policy(error, nan_policy)
    codes = codes[source_rows]
    order = np.argsort(codes, kind="stable")[np.count_nonzero(codes == MISSING_CODE) :]
    check_row_count(len(order), "labels", 1)
    _, starts = np.unique(codes[order], return_index=True)
    array = np.asarray(labels, dtype=object if isinstance(labels, list | tuple) else None)
    values = array.reshape(row_count, -1)[source_rows[order[starts]]]
    if values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] == "ns":
        values = values.astype(f"{values.dtype.kind}8[us]")  # else tolist() gives integers
    names = [row[0] if len(row) == 1 else tuple(row) for row in values.tolist()]
    groups = list(zip(names, np.split(order, starts[1:]), strict=True))
    with contextlib.suppress(TypeError):
        groups = sorted(groups, key=lambda group: group[0])
    return dict(groups)


def _check_groups(groups: dict[Hashable, IndexArray], is_unbiased: bool) -> None:
    if len(groups) > MAX_GROUP_COUNT:
        raise SampleSizeError(
            f"labels has {len(groups):,} distinct values, but may have at most "
            f"{MAX_GROUP_COUNT:,}; merge them into groups",
            argument="labels",
        )
    for name, indices in groups.items():
        if is_unbiased and len(indices) == 1:
            raise SampleSizeError(
                f'the label {name!r} has only one usable row, but estimator="unbiased" needs two; '
                'drop that row, or pass estimator="biased"',
                argument="labels",
            )
