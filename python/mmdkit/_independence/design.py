"""The study design of two paired variables, validated together with their rows."""

from typing import NamedTuple

from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.identifiers import WeightType
from .._data.row_sets import RowSetOptions
from .._data.rows import PairedSamples, RowSet
from .._data.samples import (
    check_row_count,
    find_incomplete_sample_rows,
    raise_with_nan_policy,
    read_samples,
    should_omit_missing,
    validate_paired_samples,
)
from .._data.scaling import RepeatedScaling, Scaling, ScalingPolicy
from .._data.study_designs import (
    DesignArguments,
    StudyDesign,
    find_missing_entries,
    read_continuous_contexts,
    read_design,
)
from .._gram.bandwidth import resolve_bandwidths, select_median_rows
from .._kernels.specification import accepts_categories
from .._types import Data, NanPolicy
from ..exceptions import MissingValueError
from .estimators import KernelPair, build_paired_operators


class DesignedPairs(NamedTuple):
    samples: PairedSamples
    design: StudyDesign
    continuous_contexts: RowSet | None = None  # if `given` is not categorical


def create_design_arguments(
    groups: Data | None, given: Data | None, weights: Data | None, weight_type: WeightType | None
) -> DesignArguments:
    """The pairs are one sample, so each argument becomes a tuple of one value."""
    return DesignArguments(
        groups=None if groups is None else (groups,),
        given=None if given is None else (given,),
        weights=None if weights is None else (weights,),
        weight_type=weight_type,
    ).check_combination()


def validate_designed_pairs(
    backend: Backend,
    data: tuple[Data, Data],
    arguments: DesignArguments,
    kernels: KernelPair,
    scalings: tuple[Scaling, Scaling],
    min_rows: int,
    nan_policy: NanPolicy,
) -> DesignedPairs:
    """Drops the pairs of zero weight and, under `nan_policy`, those with any missing value."""
    omit_missing = should_omit_missing(nan_policy)
    allow_categories = accepts_categories(kernels[0]), accepts_categories(kernels[1])
    # The scaling depends on the design's remaining rows, so this reading precedes the validation.
    x, y = (
        read_samples(
            {name: values},
            RowSetOptions(allows, ScalingPolicy.NEVER, context=backend.context),
            omit_missing,
        )[0][name]
        for name, values, allows in zip("xy", data, allow_categories, strict=True)
    )
    try:
        design, is_continuous = read_design(data[:1], [len(x)], arguments, omit_missing)
    except MissingValueError as error:
        raise_with_nan_policy(error, nan_policy)
    missing_mask = find_missing_entries(design)
    if omit_missing and len(x) == len(y):
        missing_mask |= find_incomplete_sample_rows(x) | find_incomplete_sample_rows(y)
    drop_mask = missing_mask if design.weights is None else missing_mask | (design.weights == 0)
    design = design.select_rows(~drop_mask)
    counts = design.counts
    check_row_count(len(design.is_first) if counts is None else int(counts.sum()), "x", min_rows)

    def adapt_scaling(scaling: Scaling) -> Scaling:
        if is_continuous:
            return ScalingPolicy.NEVER  # the regression uses ranks
        if counts is None or scaling is ScalingPolicy.NEVER:
            return scaling
        return RepeatedScaling(scaling, counts) if isinstance(scaling, ScalingPolicy) else scaling

    samples = validate_paired_samples(
        *data,
        allow_categories=allow_categories,
        min_rows=1,
        nan_policy=nan_policy,
        scalings=(adapt_scaling(scalings[0]), adapt_scaling(scalings[1])),
        context=backend.context,
        find_excluded_rows=lambda _: drop_mask,
    )._replace(dropped_count=int(missing_mask.sum()))
    contexts = read_continuous_contexts(arguments, [~drop_mask]) if is_continuous else None
    return DesignedPairs(samples, design, contexts)


def build_weighted_operators(
    backend: Backend, samples: PairedSamples, design: StudyDesign, kernels: KernelPair
) -> tuple[GramOperator, GramOperator, KernelPair]:
    """`build_paired_operators`, with a median rule that counts frequency weights."""
    if (counts := design.counts) is not None:
        x_kernel, y_kernel = (
            resolve_bandwidths(backend, kernel, select_median_rows(backend, rows, counts))
            for kernel, rows in zip(kernels, (samples.x, samples.y), strict=True)
        )
        kernels = x_kernel, y_kernel
    return build_paired_operators(backend, samples, kernels, power=2)
