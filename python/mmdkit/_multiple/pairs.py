"""Validation of the argument `pairs` of `run_mmd_tests`."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from .._data.dataframes import is_table
from .._data.lazy_arrays import SchedulerOptions
from .._data.rounding import FLOAT32_TOLERANCE
from .._data.rows import PooledSamples, RowSet
from .._data.samples import should_omit_missing, validate_samples
from .._data.scaling import Scaling, ScalingPolicy
from .._types import Data, NanPolicy
from ..exceptions import DataError

type Pairs = Iterable[Sequence[Data]] | Mapping[Hashable, Sequence[Data]]

MIN_ROWS = 2
MAX_BATCH_VALUES = 1 << 16  # fits the L2 cache
# Columns whose central ranges are within this factor never count as mixed units.
MAX_RANGE_RATIO = 3.0
MAX_PLAIN_MAGNITUDE = 1e30


def validate_pairs(
    pairs: Pairs,
    allow_categories: bool,
    nan_policy: NanPolicy,
    scaling: Scaling,
    context: SchedulerOptions,
) -> dict[Hashable, PooledSamples]:
    """Returns what `validate_two_samples` would for each pair, by key or index."""
    should_omit_missing(nan_policy)
    named_pairs = _index_pairs(pairs)
    may_be_plain = scaling in (ScalingPolicy.NEVER, ScalingPolicy.MIXED_UNITS)
    plain_rows = _find_plain_pairs(named_pairs) if may_be_plain else {}
    problems = {}
    for name, (x, y) in named_pairs.items():
        rows, x_dropped_count, y_dropped_count = plain_rows.get(name), 0, 0
        if rows is None:
            rows, (x_dropped_count, y_dropped_count) = validate_samples(
                {f"pairs[{name!r}][0]": x, f"pairs[{name!r}][1]": y},
                allow_categories=allow_categories,
                min_rows=MIN_ROWS,
                nan_policy=nan_policy,
                scaling=scaling,
                context=context,
            )
        m, n = map(len, rows.arrays)
        problems[name] = PooledSamples(rows, m, n, (x_dropped_count, y_dropped_count))
    return problems


def _index_pairs(pairs: Pairs) -> dict[Hashable, Sequence[Data]]:
    expected = "pairs must be a sequence or a mapping of (x, y)"
    if is_table(pairs) or not isinstance(pairs, Iterable):
        raise DataError(f"{expected}, got {type(pairs).__name__}", argument="pairs")
    named_pairs: dict[Hashable, Sequence[Data]] = dict(
        pairs if isinstance(pairs, Mapping) else enumerate(pairs)
    )
    if not named_pairs:
        raise DataError(f"{expected}, but it is empty", argument="pairs")
    for name, pair in named_pairs.items():
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise DataError(
                f"{expected}, but pairs[{name!r}] is not a tuple or list of two samples; "
                "zip(xs, ys) pairs two collections of samples",
                argument="pairs",
            )
    return named_pairs


def _find_plain_pairs(pairs: Mapping[Hashable, Sequence[Data]]) -> dict[Hashable, RowSet]:
    """Returns the pairs of small float arrays that validation would leave as they are.

    It examines many of one shape together, because validating each costs a third of its test.
    """
    keys_by_shape: dict[tuple[tuple[int, ...], tuple[int, ...]], list[Hashable]] = {}
    for key, (x, y) in pairs.items():
        if _is_small_float_array(x) and _is_small_float_array(y) and x.shape[1:] == y.shape[1:]:
            keys_by_shape.setdefault((x.shape, y.shape), []).append(key)
    plain_rows = {}
    for ((m, *columns), (n, *_)), keys in keys_by_shape.items():
        column_count = columns[0] if columns else 1
        batch_size = max(1, MAX_BATCH_VALUES // ((m + n) * column_count))
        for start in range(0, len(keys), batch_size):
            batch = keys[start : start + batch_size]
            arrays = [sample.reshape(-1, column_count) for key in batch for sample in pairs[key]]
            values = np.concatenate(arrays).reshape(len(batch), m + n, -1).swapaxes(1, 2).copy()
            values.sort()  # NaN is last
            magnitudes = np.maximum(-values[..., 0], values[..., -1]).max(axis=1)
            tail_count = (m + n) // 8
            with np.errstate(all="ignore"):
                ranges = values[..., -1 - tail_count] - values[..., tail_count]
                is_plain = ranges.max(axis=1) < MAX_RANGE_RATIO * ranges.min(axis=1)
                # A tie across the middle half may be a constant with rounding errors.
                halves = np.diff(values[..., [(m + n) // 4, (m + n) // 2, -1 - (m + n) // 4]])
                is_plain &= halves.min(axis=(1, 2)) > 2 * FLOAT32_TOLERANCE * magnitudes
            for index in np.flatnonzero(is_plain & (magnitudes < MAX_PLAIN_MAGNITUDE)).tolist():
                samples = tuple(arrays[2 * index : 2 * index + 2])
                plain_rows[batch[index]] = RowSet(samples, float(magnitudes[index]))
    return plain_rows


def _is_small_float_array(data: Data) -> bool:
    return (
        type(data) is np.ndarray
        and data.dtype in (np.float64, np.float32)
        and data.ndim in (1, 2)
        and len(data) >= MIN_ROWS
        and 0 < data.size <= MAX_BATCH_VALUES
    )
