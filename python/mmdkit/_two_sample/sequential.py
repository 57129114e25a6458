"""`SequentialTest`: pairs the rows of two streams, and reports the evidence so far."""

import math
import warnings
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from .._backends.dispatch import create_backend
from .._data.dataframes import check_same_index
from .._data.options import check_choice, check_probability
from .._data.scaling import Scale, ScalingPolicy
from .._kernels.specification import (
    KernelLike,
    accepts_categories,
    resolve_kernel,
    resolve_scaling,
)
from .._messages import Message, Option
from .._resampling.options import check_block_size
from .._resampling.pvalues import SERIAL_DEPENDENCE_NOTE
from .._results import Level
from .._types import Data, FloatArray, NanPolicy
from ..exceptions import InconclusiveWarning, OptionError
from .sequential_betting import BettingState
from .sequential_input import RowQueue, StreamEncoder, find_new_groups, read_stream_rows
from .sequential_witness import FeatureOptions

COPIES_NOTE = Message(
    t"Rows repeat earlier rows of their arm, as those of returning users do, so the evidence is "
    t"not counted. Start a new test and pass {Option('groups')} to update, or pass "
    t"{Option('block_size', 1)} if the rows are independent."
)
NO_ROWS = np.empty((0, 0))


class _Pairing(NamedTuple):
    """The rows on their way into blocks."""

    x: RowQueue = RowQueue()
    y: RowQueue = RowQueue()
    pairs: RowQueue = RowQueue()  # of unequal rows, too few for a block
    removed_count: int = 0  # the pairs that have left `x` and `y`


class SequentialTest:
    """A two-sample test that stays valid however often one looks, and whenever one stops.

    Row t of one arm is paired with row t of the other. The evidence is updated after each block of
    pairs, at constant cost per pair. Blocks grow from 4 to 1,024 pairs. The test is true once it
    has rejected, and can be pickled.

    Parameters
    ----------
    alpha : float, default 0.05
        The probability of ever rejecting if the arms have one distribution.
    kernel : Kernel, str or callable, default "gaussian"
        A positive definite kernel. An unset bandwidth is the median distance between earlier rows.
    scale : bool or "auto", default "auto"
        Whether to standardize each column. "auto" does so if the bandwidth is unset.
    block_size : "auto", 1 or None, default "auto"
        "auto" allows for correlation between consecutive rows, and is inconclusive if rows repeat.
        1 or None declares the rows independent.
    surplus : {"queue", "drop"}, default "queue"
        What becomes of the rows by which one arm is ahead. "queue" keeps them for later pairs, so
        the result does not depend on the batches. "drop" pairs evenly spaced ones and drops the
        others, which keeps pairs simultaneous if the arms have unequal traffic.
    nan_policy : {"raise", "omit"}, default "raise"
        "omit" drops rows with missing values, and `dropped` counts them.

    Attributes
    ----------
    stopping_time : int or None
        The number of pairs after which the test first rejected.
    dropped : tuple of int
        Per arm, the rows dropped for missing values.

    Raises
    ------
    OptionError
        If an option is invalid.

    Examples
    --------
    >>> import numpy as np, mmdkit as mk
    >>> rng, test = np.random.default_rng(0), mk.SequentialTest(alpha=0.05)
    >>> while not test.reject:
    ...     test = test.update(rng.normal(size=(10, 3)), rng.normal(1, size=(10, 3)))
    >>> test.pair_count < 100
    True
    """

    def __init__(
        self,
        alpha: float = 0.05,
        *,
        kernel: KernelLike = "gaussian",
        scale: Scale = "auto",
        block_size: Literal["auto", 1] | None = "auto",
        surplus: Literal["queue", "drop"] = "queue",
        nan_policy: NanPolicy = "raise",
    ) -> None:
        self._alpha = check_probability("alpha", alpha)
        self._kernel, scaling = resolve_scaling(resolve_kernel(kernel), scale)
        # The first rows cannot show whether an array has mixed units.
        self._scaling = ScalingPolicy.ALWAYS if scaling is ScalingPolicy.TABLES else scaling
        if check_block_size(block_size) not in ("auto", 1, None):
            raise OptionError(
                t'{Option("block_size")} must be "auto", 1 or None in a sequential test, got '
                t"{block_size!r}; to test blocks of rows, pass their means as rows",
                option="block_size",
                value=block_size,
            )
        self._checks_independence = block_size == "auto"
        self._drops_surplus = check_choice("surplus", surplus, ("queue", "drop")) == "drop"
        self._nan_policy = check_choice("nan_policy", nan_policy, ("raise", "omit"))
        self._encoder: StreamEncoder | None = None
        self._seen_ids: tuple[set[Hashable], set[Hashable]] = set(), set()
        self._pairing, self._state = _Pairing(), BettingState()
        self.stopping_time: int | None = None
        self.dropped = (0, 0)

    @property
    def alpha(self) -> float:
        """The significance level."""
        return self._alpha

    @property
    def e_value(self) -> float:
        """The present evidence against equal distributions. Unlike `pvalue`, it can fall back."""
        return math.exp(self._state.log_e_value)

    @property
    def pvalue(self) -> float:
        """The inverse of the largest e-value so far, and at most 1."""
        return math.exp(-self._state.max_log_e_value)

    @property
    def reject(self) -> bool:
        """Whether `pvalue` is at most `alpha`. It never changes back."""
        return self.stopping_time is not None

    @property
    def inconclusive(self) -> bool:
        """Whether repeated rows keep the evidence from being counted."""
        return self._state.has_copies and not self.reject

    @property
    def level(self) -> Level:
        """The value is "approximate" if the evidence allows for serial dependence, else "exact"."""
        return "approximate" if self._state.is_dependent else "exact"

    @property
    def notes(self) -> tuple[Message, ...]:
        """What the latest check for dependent rows found."""
        state = self._state
        return (SERIAL_DEPENDENCE_NOTE,) * state.is_dependent + (COPIES_NOTE,) * state.has_copies

    @property
    def pair_count(self) -> int:
        """The number of pairs so far, with those of an incomplete block."""
        x, y, _, removed_count = self._pairing
        return removed_count + min(x.row_count, y.row_count)

    @property
    def unpaired_counts(self) -> tuple[int, int]:
        """Per arm, the rows that wait for a row of the other arm."""
        difference = self._pairing.x.row_count - self._pairing.y.row_count
        return max(difference, 0), max(-difference, 0)

    @property
    def verdict(self) -> str:
        """The decision, in one line."""
        conclusion = "no evidence so far that the samples differ"
        if self.reject or self.inconclusive:
            conclusion = "the samples differ" if self.reject else "inconclusive, rows are repeated"
        return (
            f"Sequential MMD test: {conclusion} (p = {self.pvalue:.3g} "
            f"{'<=' if self.reject else '>'} alpha = {self.alpha:g})"
        )

    def __bool__(self) -> bool:
        return self.reject

    def __repr__(self) -> str:
        counts = f"e-value {self.e_value:.4g} after {self.pair_count:,} pairs, {self.level} level"
        for name, count in zip("xy", self.unpaired_counts, strict=True):
            counts += f", {count:,} unpaired in {name}" * (count > 0)
        return "\n  ".join([self.verdict, counts, *self.notes])

    def to_dict(self) -> dict[str, Any]:
        """Convert the present result to values that `json.dumps` accepts.

        Returns
        -------
        dict
            The attributes.

        Examples
        --------
        >>> import mmdkit as mk
        >>> mk.SequentialTest().update([[0], [1]], [[2]]).to_dict()["unpaired_counts"]
        [1, 0]
        """
        names = ("pvalue", "e_value", "alpha", "reject", "inconclusive", "level", "pair_count")
        return {name: getattr(self, name) for name in names} | {
            "stopping_time": self.stopping_time,
            "unpaired_counts": list(self.unpaired_counts),
            "dropped": list(self.dropped),
            "notes": [str(note) for note in self.notes],
        }

    def update(
        self, x: Data = None, y: Data = None, *, groups: tuple[Data, Data] | None = None
    ) -> Self:
        """Append the next rows of either arm or both. A call that raises an error changes nothing.

        Parameters
        ----------
        x, y : array_like or data frame, optional
            Any number of new rows, in order of arrival. An array must be 2-D, also for one row.
        groups : pair of array_like, optional
            One id per row of `x` and of `y`, such as the user. Only the first row of each id in an
            arm is used, and the ids are stored.

        Returns
        -------
        SequentialTest
            This test.

        Raises
        ------
        DataError
            If the rows have missing or infinite values, or their columns differ from earlier ones.
        OptionError
            If `groups` is not a pair.
        KernelError
            If the kernel does not support the data.

        Warns
        -----
        InconclusiveWarning
            When the test becomes inconclusive because rows repeat.

        Examples
        --------
        >>> import mmdkit as mk
        >>> test = mk.SequentialTest().update(x=[[0.1, 5], [0.3, 7]])
        >>> test.update(y=[[0.2, 6]]).pair_count
        1
        """
        encoder, had_copies = self._encoder, self._state.has_copies
        x_rows = y_rows = None
        if encoder is not None and groups is None:
            x_rows = NO_ROWS if x is None else encoder.try_encode_float_array(x)
            y_rows = NO_ROWS if y is None else encoder.try_encode_float_array(y)
        if encoder is not None and x_rows is not None and y_rows is not None:
            self._append_rows(encoder, x_rows, y_rows)
        else:
            self._validate_and_append(x, y, groups)
        if self._state.has_copies and not had_copies and not self.reject:
            warnings.warn(f"{self.verdict}. {COPIES_NOTE}", InconclusiveWarning, stacklevel=2)
        return self

    def _validate_and_append(self, x: Data, y: Data, groups: tuple[Data, Data] | None) -> None:
        if groups is not None and not (isinstance(groups, tuple | list) and len(groups) == 2):
            raise OptionError(
                t"{Option('groups')} must be a pair (x_ids, y_ids), got {groups!r:.60}",
                option="groups",
                value=groups,
            )
        encoder, arm_rows, dropped = self._encoder, [NO_ROWS, NO_ROWS], list(self.dropped)
        new_ids: list[dict[Hashable, int]] = [{}, {}]
        for arm, (name, data) in enumerate((("x", x), ("y", y))):
            if data is None:
                continue
            table, complete_mask = read_stream_rows(
                data, name, self._nan_policy, accepts_categories(self._kernel)
            )
            dropped[arm] += len(complete_mask) - len(table)
            if len(table):
                encoder = encoder or StreamEncoder.from_table(table, name, self._scaling)
                arm_rows[arm] = encoder.encode_table(table, name)
            if groups is not None:
                check_same_index(data, name, groups[arm], f"groups[{arm}]")
                new_ids[arm] = find_new_groups(
                    groups[arm], f"groups[{arm}]", complete_mask, self._seen_ids[arm]
                )
                arm_rows[arm] = arm_rows[arm][list(new_ids[arm].values())]
        if encoder is not None:
            self._append_rows(encoder, *arm_rows)
        self._encoder, self.dropped = encoder, (dropped[0], dropped[1])
        for seen_ids, ids in zip(self._seen_ids, new_ids, strict=True):
            seen_ids.update(ids)

    def _append_rows(self, encoder: StreamEncoder, x_rows: FloatArray, y_rows: FloatArray) -> None:
        """Assigns to `self` only after the last step that can fail."""
        old_x, old_y, pairs, removed_count = self._pairing
        x, y = old_x.append_rows(x_rows), old_y.append_rows(y_rows)
        count = min(x.row_count, y.row_count)
        if self._drops_surplus and count > (old_count := min(old_x.row_count, old_y.row_count)):
            x, y = x.subsample_rows(old_count, count), y.subsample_rows(old_count, count)
        state, stopping_time = self._state, self.stopping_time
        if pairs.row_count + count < state.block_pair_count:
            self._pairing = _Pairing(x, y, pairs, removed_count)
            return

        options = FeatureOptions(self._kernel, self._scaling, encoder.schema)
        # Equal rows carry no evidence. Without them, a constant start does not fix the features.
        indices = np.flatnonzero((x.rows[:count] != y.rows[:count]).any(axis=1))
        with create_backend(progress=False) as backend:
            while len(indices):
                block, indices = np.split(indices, [state.block_pair_count - pairs.row_count])
                pairs = pairs.append_rows(np.stack([x.rows[block], y.rows[block]], axis=1))
                if pairs.row_count == state.block_pair_count:
                    state = state.process_block(
                        backend, pairs.rows, options, self._checks_independence
                    )
                    pairs = RowQueue()
                    if stopping_time is None and math.exp(-state.max_log_e_value) <= self.alpha:
                        stopping_time = removed_count + int(block[-1]) + 1
        pairing = _Pairing(x.remove_rows(count), y.remove_rows(count), pairs, removed_count + count)
        self._pairing, self._state, self.stopping_time = pairing, state, stopping_time
