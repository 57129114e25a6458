"""`method="learned"`: the median kernel, the column maximum and a learned kernel, by Bonferroni.

No one of the three dominates. The minimum-p rule does not apply, because it would have to learn the
kernel again under every assignment.
"""

import math
from typing import NamedTuple

import numpy as np

from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.rows import PooledSamples, RowSet
from .._data.tables import ColumnName
from .._gram.bandwidth import resolve_bandwidths
from .._gram.construction import build_gram_operator
from .._kernels.base import Kernel
from .._kernels.families import Gaussian
from .._messages import Message
from .._resampling.options import TestOptions
from .._resampling.pvalues import SERIAL_DEPENDENCE_NOTE, NullSamples, TestDecision
from .._resampling.serial_dependence import is_serially_dependent
from .._resampling.streams import Stream, create_rng
from .._types import FloatArray, IndexArray
from .algorithm_selection import compute_permutation_nulls
from .dependence import widen_if_dependent
from .learned_bandwidths import (
    UNIT_KERNEL,
    ColumnCoordinates,
    fit_column_scales,
    list_column_names,
    select_relevant_columns,
)
from .learned_columns import run_column_tests

COMPONENT_NAMES = ("median kernel", "column maximum", "learned kernel")
MIN_TRAINING_ROWS, MAX_TRAINING_ROWS = 4, 2000  # per sample


class ComponentResult(NamedTuple):
    pvalue: float  # before the Bonferroni correction
    is_widened: bool = False
    columns: tuple[ColumnName, ...] = ()  # empty unless the component rejects


class Split(NamedTuple):
    """Indices of the pooled rows, for each sample."""

    training: tuple[IndexArray, IndexArray]
    held_out: tuple[IndexArray, IndexArray]

    @classmethod
    def from_orders(cls, x_order: IndexArray, y_order: IndexArray) -> Split:
        """Trains on the first half of each order. Both parts keep the rows in time order."""
        (x_training, x_held_out), (y_training, y_held_out) = (
            map(np.sort, np.split(order, [min(len(order) // 2, MAX_TRAINING_ROWS)]))
            for order in (x_order, y_order + len(x_order))
        )
        return cls((x_training, y_training), (x_held_out, y_held_out))


def run_learned_test(
    backend: Backend, samples: PooledSamples, options: TestOptions
) -> tuple[TestDecision, Kernel, tuple[ColumnName, ...]]:
    """Returns the decision, the median kernel and the columns that carried the evidence.

    The first sample must be the smaller one.
    """
    alpha, count = options.alpha, len(COMPONENT_NAMES)
    options = options._replace(alpha=alpha / count)
    kernel = resolve_bandwidths(backend, Gaussian(), samples.rows)
    gram, null = _compute_null(backend, samples.rows, kernel, options)
    null = widen_if_dependent(backend, gram, kernel, null, options)
    median = null.make_decision(options.alpha, "learned", "exact", 1 + (samples.m == samples.n))
    components = [
        ComponentResult(median.pvalue, null.is_widened),
        _test_columns(backend, samples, options, null.is_widened),
        _test_learned_kernel(backend, samples, options, null.is_widened),
    ]

    pvalues = [min(1.0, round(count * component.pvalue, 15)) for component in components]
    pvalue = min(pvalues)
    is_widened = null.is_widened or components[pvalues.index(pvalue)].is_widened
    columns = tuple(dict.fromkeys(name for result in components for name in result.columns))
    listing = ", ".join(map("{} {:.3g}".format, COMPONENT_NAMES, pvalues, strict=True))
    notes = [Message(f"Each test's p-value, multiplied by {count}: {listing}.")]
    notes += [SERIAL_DEPENDENCE_NOTE] * is_widened
    threshold = math.nextafter(-math.log(alpha), 0)
    if math.isinf(median.threshold) and pvalue > alpha:
        threshold = math.inf
        notes += median.notes[null.is_widened :]
    level = "approximate" if is_widened else median.level
    decision = TestDecision(
        abs(math.log(pvalue)), pvalue, threshold, None, "learned", level, tuple(notes)
    )
    return decision, kernel, columns


def _compute_null(
    backend: Backend, rows: RowSet, kernel: Kernel, options: TestOptions
) -> tuple[GramOperator, NullSamples]:
    gram = build_gram_operator(backend, rows, kernel, power=2)
    nulls, _ = compute_permutation_nulls(backend, gram, len(rows.arrays[0]), True, options)
    return gram, nulls.samples[0]


def _test_columns(
    backend: Backend, samples: PooledSamples, options: TestOptions, is_dependent: bool
) -> ComponentResult:
    pvalues, scores, is_widened = run_column_tests(backend, samples, options, is_dependent)
    names, order = list_column_names(samples.rows), np.lexsort((-scores, pvalues))
    columns = tuple(names[index] for index in order if pvalues[index] <= options.alpha)
    return ComponentResult(float(pvalues.min()), is_widened, columns)


def _test_learned_kernel(
    backend: Backend, samples: PooledSamples, options: TestOptions, is_dependent: bool
) -> ComponentResult:
    rows, m, n, _ = samples
    if m < 2 * MIN_TRAINING_ROWS:
        return ComponentResult(1.0)
    coordinates = ColumnCoordinates.from_rows(rows)
    split = Split.from_orders(
        create_rng(options.seed, Stream.HOLD_OUT_X).permutation(m),
        create_rng(options.seed, Stream.HOLD_OUT_Y).permutation(n),
    )
    result, scales = _test_split(backend, coordinates, split, options)
    if options.checks_independence and len(COMPONENT_NAMES) * result.pvalue < 1:
        all_rows = coordinates.build_rows((np.arange(m), np.arange(m, m + n)), scales)
        gram = build_gram_operator(backend, all_rows, UNIT_KERNEL, power=2)
        if is_dependent or is_serially_dependent(backend, gram):
            # Random halves of correlated rows are not independent. The larger of the two p-values
            # stays valid for exchangeable rows, whatever the detection decides.
            split = Split.from_orders(np.arange(m), np.arange(n))
            pvalue = _test_split(backend, coordinates, split, options)[0].pvalue
            columns = result.columns if pvalue <= options.alpha else ()
            return ComponentResult(max(result.pvalue, pvalue), True, columns)
    return result


def _test_split(
    backend: Backend, coordinates: ColumnCoordinates, split: Split, options: TestOptions
) -> tuple[ComponentResult, FloatArray]:
    """Returns the result on the held-out rows, and the scales fitted on the others."""
    scales = fit_column_scales(backend, coordinates, split.training)
    gram, null = _compute_null(
        backend, coordinates.build_rows(split.held_out, scales), UNIT_KERNEL, options
    )
    null = widen_if_dependent(backend, gram, UNIT_KERNEL, null, options)
    pvalue, columns = null.make_decision(options.alpha, "learned").pvalue, []
    if pvalue <= options.alpha:
        x, y = (indices[:: -(-len(indices) // MAX_TRAINING_ROWS)] for indices in split.held_out)
        columns = select_relevant_columns(backend, coordinates, (x, y), scales)
    return ComponentResult(pvalue, null.is_widened, tuple(columns)), scales
