"""The study design of two samples, validated together with their rows."""

import reprlib
from typing import NamedTuple, Self

import numpy as np

from .._messages import Option
from .._types import BoolArray, Data, FloatArray, IndexArray, NanPolicy
from ..exceptions import DataError, MissingValueError, OptionError, SampleSizeError
from .dataframes import check_same_index
from .identifiers import (
    WEIGHT_TYPES,
    WeightType,
    encode_identifiers,
    read_as_table,
    renumber_codes,
    validate_weights,
)
from .options import check_choice, check_flag
from .row_sets import RowSetOptions
from .rows import PooledSamples, RowSet
from .samples import (
    build_sample_rows,
    check_row_count,
    drop_sample_rows,
    find_incomplete_sample_rows,
    raise_with_nan_policy,
    read_samples,
    should_omit_missing,
    validate_samples,
)
from .scaling import RepeatedScaling, ScalingPolicy
from .tables import MISSING_CODE

type PerSample = tuple[Data, ...]  # one value for each sample

# NumPy's hypergeometric sampler requires a smaller total.
MAX_TOTAL_FREQUENCY = 10**9 - 1


class DesignArguments(NamedTuple):
    """The keyword arguments that describe a design, as the caller passed them."""

    groups: PerSample | None = None
    paired: bool = False
    given: PerSample | None = None
    weights: PerSample | None = None
    weight_type: WeightType | None = None

    def list_names(self) -> tuple[str, ...]:
        """Returns the parts of the design, as a result records them."""
        parts = {
            "groups": self.groups is not None,
            "paired": self.paired,
            "given": self.given is not None,
            f"{self.weight_type} weights": self.weights is not None,
        }
        return tuple(name for name, is_set in parts.items() if is_set)

    def validate(self) -> Self:
        """Checks the arguments of a function of two samples."""
        for name in ("groups", "given", "weights"):
            check_per_sample(name, getattr(self, name), allows_none=name == "weights")
        return self.check_combination()

    def check_combination(self) -> Self:
        if self.weight_type is not None:
            check_choice("weight_type", self.weight_type, WEIGHT_TYPES)
        elif self.weights is not None:
            raise OptionError(
                t"{Option('weights')} have two meanings with different null distributions: pass "
                t"{Option('weight_type', 'frequency')} if a weight counts independent "
                t"observations, or {Option('weight_type', 'importance')} for survey or "
                t"importance weights",
                option="weight_type",
            )
        if check_flag("paired", self.paired) and self.given is not None:
            raise OptionError(
                t"{Option('paired', True)} already compares rows within each pair, whatever its "
                t"context; omit {Option('given')}",
                option="given",
            )
        if self.given is not None and self.weights is not None and self.weight_type != "frequency":
            raise OptionError(
                t"{Option('given')} permutes rows within contexts, which is invalid with "
                t"{Option('weight_type', 'importance')}. If the weights depend on the context "
                t"alone, omit {Option('weights')}; otherwise test each context separately",
                option="given",
            )
        return self


class StudyDesign(NamedTuple):
    """Each array has one entry per pooled row."""

    is_first: BoolArray  # whether the row is in x
    groups: IndexArray | None = None  # a pair without `groups` is a group of two rows
    is_paired: bool = False  # whether a group's rows in x and its rows in y are exchanged together
    has_row_pairs: bool = False  # whether row i of x is paired with row i of y alone
    contexts: IndexArray | None = None
    weights: FloatArray | None = None  # positive
    weight_type: WeightType | None = None

    @property
    def counts(self) -> IndexArray | None:
        """The frequency weights."""
        if self.weights is None or self.weight_type != "frequency":
            return None
        return self.weights.astype(np.int64)

    def select_rows(self, selection: BoolArray | IndexArray) -> StudyDesign:
        groups, contexts = (
            None if codes is None else renumber_codes(codes[selection])
            for codes in (self.groups, self.contexts)
        )
        weights = None if self.weights is None else self.weights[selection]
        return self._replace(
            is_first=self.is_first[selection], groups=groups, contexts=contexts, weights=weights
        )


class DesignedSamples(NamedTuple):
    samples: PooledSamples
    design: StudyDesign
    keep_masks: list[BoolArray]  # over the caller's rows of each sample
    continuous_contexts: RowSet | None = None  # if `given` is not categorical


def validate_designed_samples(
    x: Data,
    y: Data,
    arguments: DesignArguments,
    options: RowSetOptions,
    min_rows: int,
    nan_policy: NanPolicy,
) -> DesignedSamples:
    """Drops the rows of zero weight and, under `nan_policy`, those with any missing value."""
    omit_missing = should_omit_missing(nan_policy)
    try:
        aligned, subset = read_samples({"x": x, "y": y}, options, omit_missing)
        design, is_continuous = read_design(
            (x, y), [len(sample) for sample in aligned.values()], arguments, omit_missing
        )
        missing_mask = find_missing_entries(design)
        if omit_missing:
            missing_mask |= np.concatenate([*map(find_incomplete_sample_rows, aligned.values())])
        drop_mask = missing_mask if design.weights is None else missing_mask | (design.weights == 0)
        if design.is_paired:
            missing_mask = missing_mask | find_unpaired_rows(design, missing_mask)
            drop_mask = drop_mask | missing_mask
            unpaired_mask = find_unpaired_rows(design, drop_mask) & ~drop_mask
            if design.weight_type != "importance":
                drop_mask |= unpaired_mask
            elif unpaired_mask.any():  # such a row still counts in its sample's weighted mean
                design = design._replace(is_paired=False, has_row_pairs=False)
        boundary = [len(aligned["x"])]
        drop_masks = np.split(drop_mask, boundary)
        aligned = {
            name: drop_sample_rows(sample, name, mask)
            for (name, sample), mask in zip(aligned.items(), drop_masks, strict=True)
        }
        design = design.select_rows(~drop_mask)
        m, n = map(len, aligned.values())
        counts = design.counts
        sizes = (m, n) if counts is None else (int(counts[:m].sum()), int(counts[m:].sum()))
        for name, size in zip(aligned, sizes, strict=True):
            check_row_count(size, name, min_rows)
        if is_continuous:
            options = options._replace(scaling=ScalingPolicy.NEVER)  # the regression uses ranks
        elif counts is not None and isinstance(options.scaling, ScalingPolicy):
            options = options._replace(scaling=RepeatedScaling(options.scaling, counts))
        rows = build_sample_rows(aligned, options, subset)
    except MissingValueError as error:
        raise_with_nan_policy(error, nan_policy)
    x_dropped_count, y_dropped_count = (
        int(mask.sum()) for mask in np.split(missing_mask, boundary)
    )
    samples = PooledSamples(rows, m, n, (x_dropped_count, y_dropped_count))
    keep_masks = [~mask for mask in drop_masks]
    contexts = read_continuous_contexts(arguments, keep_masks) if is_continuous else None
    return DesignedSamples(samples, design, keep_masks, contexts)


def read_continuous_contexts(arguments: DesignArguments, keep_masks: list[BoolArray]) -> RowSet:
    named_values = name_values("given", arguments.given)
    tables = {
        name: read_as_table(data, name, False).select_rows(mask)
        for (name, data), mask in zip(named_values.items(), keep_masks, strict=True)
    }
    return validate_samples(tables)[0]


def find_unpaired_rows(design: StudyDesign, drop_mask: BoolArray) -> BoolArray:
    """Returns the rows whose group has no row left in one of the samples."""
    assert design.groups is not None
    groups = design.groups - MISSING_CODE
    is_present = np.zeros((2, groups.max(initial=0) + 1), dtype=bool)
    is_present[design.is_first[~drop_mask].astype(np.int64), groups[~drop_mask]] = True
    unpaired_mask: BoolArray = ~(is_present[0] & is_present[1])[groups]
    return unpaired_mask


def read_design(
    data: PerSample, row_counts: list[int], arguments: DesignArguments, omit_missing: bool
) -> tuple[StudyDesign, bool]:
    """Returns the design with its missing values, and whether the contexts are continuous."""
    for option in ("groups", "given", "weights"):
        named_values = name_values(option, getattr(arguments, option))
        for sample_name, sample, (name, values) in zip(
            "xy", data, named_values.items(), strict=False
        ):
            check_same_index(sample, sample_name, values, name)
    design = StudyDesign(np.arange(sum(row_counts)) < row_counts[0], is_paired=arguments.paired)
    is_continuous = False
    if named_values := name_values("groups", arguments.groups):
        groups = encode_identifiers(named_values, row_counts, omit_missing).codes
        design = design._replace(groups=groups)
    if named_values := name_values("given", arguments.given):
        contexts, is_continuous = encode_identifiers(
            named_values, row_counts, omit_missing, is_context=True
        )
        design = design._replace(contexts=contexts)
    if named_values := name_values("weights", arguments.weights):
        assert arguments.weight_type is not None
        weights = validate_weights(named_values, row_counts, arguments.weight_type, omit_missing)
        design = design._replace(weights=weights, weight_type=arguments.weight_type)
        if arguments.weight_type == "frequency" and np.nansum(weights) > MAX_TOTAL_FREQUENCY:
            raise DataError(
                t"the frequency {Option('weights')} total {np.nansum(weights):.4g}, but at most "
                t"{MAX_TOTAL_FREQUENCY:,} observations are supported; subsample them",
                argument="weights",
            )
    if design.is_paired and design.groups is None:
        _check_row_pairs(data, row_counts)
        design = design._replace(groups=np.tile(np.arange(row_counts[0]), 2), has_row_pairs=True)
        _check_pair_frequencies(design)
    elif design.is_paired and not omit_missing:
        _check_group_pairs(design)
    return design, is_continuous


def _check_row_pairs(data: PerSample, row_counts: list[int]) -> None:
    m, n = row_counts
    if m != n:
        raise SampleSizeError(
            t"x has {m:,} rows and y has {n:,}, but {Option('paired', True)} pairs row i of x with "
            t"row i of y; pass samples of one length, or pair them by {Option('groups')}",
            argument="y",
        )
    check_same_index(data[0], "x", data[1], "y")


def _check_pair_frequencies(design: StudyDesign) -> None:
    if design.weights is None or design.weight_type != "frequency":
        return
    x_weights, y_weights = np.split(design.weights, 2)
    if (mismatch_mask := np.abs(x_weights - y_weights) > 0).any():
        row = int(mismatch_mask.argmax())
        raise DataError(
            t"with {Option('paired', True)} a frequency counts pairs, so the {Option('weights')} "
            t"of x and y must be equal, got {x_weights[row]:g} and {y_weights[row]:g} at row {row}",
            argument="weights",
            row=row,
        )


def _check_group_pairs(design: StudyDesign) -> None:
    if (unpaired_mask := find_unpaired_rows(design, np.zeros_like(design.is_first))).any():
        index, m = int(unpaired_mask.argmax()), int(design.is_first.sum())
        sample, row = (0, index) if index < m else (1, index - m)
        raise MissingValueError(
            t"with {Option('paired', True)} each group must occur in both samples, but that at row "
            t"{row} of groups[{sample}] is missing from the other; drop such groups",
            argument=f"groups[{sample}]",
            row=row,
        )


def find_missing_entries(design: StudyDesign) -> BoolArray:
    missing_mask = np.zeros_like(design.is_first)
    for codes in (design.groups, design.contexts):
        if codes is not None:
            missing_mask |= codes == MISSING_CODE
    return missing_mask if design.weights is None else missing_mask | np.isnan(design.weights)


def name_values(option: str, values: PerSample | None) -> dict[str, Data]:
    """Returns the values by their names in messages."""
    if values is not None and len(values) == 1:
        return {option: values[0]}
    return {f"{option}[{index}]": value for index, value in enumerate(values or ())}


def check_per_sample(option: str, values: object, allows_none: bool) -> None:
    if values is None or (
        isinstance(values, tuple | list)
        and len(values) == 2
        # Not `np.isscalar`, which `torch.compile` cannot trace.
        and not any(isinstance(value, int | float | str | np.generic) for value in values)
        and (allows_none or all(value is not None for value in values))
    ):
        return
    raise OptionError(
        t"{Option(option)} must be a tuple of two arrays, with one value per row of x and of y, "
        t"got {reprlib.repr(values)}",
        option=option,
    )
