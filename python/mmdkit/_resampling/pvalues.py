"""From null draws to a p-value and a rejection threshold."""

import math
import sys
from typing import NamedTuple

import numpy as np

from .._messages import Message, Option
from .._results import Level
from .._types import FloatArray
from ..exceptions import NumericRangeError

MIN_PVALUE = sys.float_info.min

SERIAL_DEPENDENCE_NOTE = Message(
    t"Consecutive rows appear correlated, so the null distribution was widened to match. If the "
    t"rows are independent, pass {Option('block_size', 1)}."
)
SHORT_SERIES_NOTE = Message(
    "The samples are too short for how long that correlation lasts. Add rows, and omit row numbers "
    "and running timestamps."
)


class TestDecision(NamedTuple):
    """The fields of a result that its method determines."""

    statistic: float
    pvalue: float
    threshold: float
    null_distribution: FloatArray | None
    method: str
    level: Level
    notes: tuple[Message, ...] = ()


class NullSamples(NamedTuple):
    """A statistic under each assignment or permutation. The observed one is first."""

    statistic: float  # at full precision, whereas values[0] is rounded as the draws are
    values: FloatArray
    tolerance: float  # values this close count as tied
    is_exhaustive: bool = False
    is_widened: bool = False  # for serial dependence
    max_value: float = math.inf  # the largest statistic that such rows could give

    @classmethod
    def from_constant(cls, statistic: float, resample_count: int) -> NullSamples:
        """For a centered kernel that is zero, so that no resampling changes the statistic."""
        return cls(statistic, np.full(resample_count + 1, statistic), 0.0)

    def make_decision(
        self,
        alpha: float,
        method: str,
        level: Level = "exact",
        symmetry_count: int = 1,
        unit_name: str = "rows",
    ) -> TestDecision:
        """`symmetry_count` values of an exhaustive null equal the observed one, for any data."""
        values, count = self.values, len(self.values)
        if not math.isfinite(values.sum() + self.tolerance):
            raise NumericRangeError(
                "the kernel's values overflow in the null draws; clip or rescale the data"
            )
        pvalue = int(np.count_nonzero(values >= values[0] - self.tolerance)) / count
        # The largest rank of the observed value, from the top, at which the test rejects.
        max_rank = int(alpha * count) + 1
        while max_rank / count > alpha:
            max_rank -= 1
        min_rank = symmetry_count if self.is_exhaustive else 1
        threshold, notes = math.inf, [SERIAL_DEPENDENCE_NOTE] * self.is_widened
        if max_rank >= min_rank:
            threshold = float(np.partition(values[1:], -max_rank)[-max_rank] + self.tolerance)
            if threshold >= self.max_value and pvalue > alpha:
                threshold = math.inf
                notes.append(SHORT_SERIES_NOTE)
        else:
            notes.append(self._describe_min_pvalue(min_rank / count, unit_name))
        null_distribution = values if self.is_exhaustive else values[1:]
        level = "approximate" if self.is_widened else level
        return TestDecision(
            float(self.statistic), pvalue, threshold, null_distribution, method, level, (*notes,)
        )

    def _describe_min_pvalue(self, min_pvalue: float, unit_name: str) -> Message:
        count, limit = len(self.values), f"so no p-value can be below {min_pvalue:.3g}"
        if self.is_exhaustive:
            return Message(
                f"The {unit_name} have only {count:,} arrangements, {limit}. Add {unit_name}."
            )
        return Message(t"{Option('n_resamples', count - 1)} is too few, {limit}. Raise it.")


def compute_tie_tolerance(
    values: FloatArray,
    standard_deviation: float,
    raw_standard_deviation: float,
    term_count: int,
    kernel_rounding: float,
) -> float:
    """Returns how far rounding can separate draws that are equal in exact arithmetic.

    Each draw sums about `term_count` squared centered entries in float32. `standard_deviation` is
    that of the draws, and `raw_standard_deviation` what it would be for the uncentered kernel.
    """
    draw_error = 1e-6 * (float(np.abs(values).max()) + standard_deviation * math.sqrt(term_count))
    kernel_error = raw_standard_deviation * kernel_rounding
    return draw_error + kernel_error + raw_standard_deviation * term_count * 1e-14
