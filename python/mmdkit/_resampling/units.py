"""A study design as a partition of the rows into units, which are exchanged within strata.

| Design                   | Unit                         | Stratum              |
|--------------------------|------------------------------|----------------------|
| contexts                 | a row                        | a context            |
| groups in one sample     | a group                      | all such groups      |
| groups in both samples   | a row                        | a group              |
| pairs, or paired groups  | a group's rows in one sample | a group              |

A unit enters a statistic as the mean of its rows' features, so all units are exchangeable.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._data.identifiers import combine_codes, renumber_codes
from .._data.study_designs import StudyDesign
from .._messages import Option
from .._types import BoolArray, FloatArray, IndexArray
from ..exceptions import DataError
from .partitions import compute_bin_edges

UNUSED = -1
# Beside groups in both samples, those in one are exchanged with groups of their own size. Larger
# ones than this are not in one sample by chance, and form one stratum.
MAX_CHANCE_GROUP_SIZE = 8


class BinnedRows(NamedTuple):
    """Pooled rows, bin by bin."""

    row_indices: IndexArray
    edges: IndexArray
    weights: FloatArray | None  # in the order of `row_indices`

    @classmethod
    def from_codes(cls, row_bins: IndexArray, weights: FloatArray | None) -> BinnedRows:
        """`row_bins` has consecutive codes, and `UNUSED` for a row in no bin."""
        counts = np.bincount(row_bins - UNUSED)
        order = sort_codes(row_bins - UNUSED)[counts[0] :]
        return cls(
            order, compute_bin_edges(counts[1:]), None if weights is None else weights[order]
        )

    def select_bins(self, start: int, stop: int) -> BinnedRows:
        rows = slice(self.edges[start], self.edges[stop])
        weights = None if self.weights is None else self.weights[rows]
        return BinnedRows(
            self.row_indices[rows], self.edges[start : stop + 1] - rows.start, weights
        )


class Units(NamedTuple):
    """Each array but the first two has one entry per unit."""

    row_units: IndexArray  # `UNUSED` for a row of a stratum that lacks one of the samples
    row_weights: FloatArray | None  # they sum to 1 in each unit; None if each unit is one row
    is_first: BoolArray
    strata: IndexArray  # consecutive codes
    contexts: IndexArray  # consecutive codes, in the order of the strata that they contain

    def count_by_stratum(self) -> tuple[IndexArray, IndexArray]:
        """Returns each stratum's number of units in x, and in y."""
        sizes = np.bincount(self.strata)
        first_sizes = np.bincount(self.strata[self.is_first], minlength=len(sizes))
        return first_sizes, sizes - first_sizes

    def map_rows(self, unit_codes: IndexArray) -> IndexArray:
        """Returns each row's value of `unit_codes`, or `UNUSED`."""
        row_codes: IndexArray = np.append(unit_codes, UNUSED)[self.row_units]
        return row_codes


def build_units(design: StudyDesign) -> Units:
    """Ignores the weights of `design`."""
    is_first, groups = design.is_first, design.groups
    row_units = np.arange(len(is_first))
    contexts = np.zeros_like(row_units) if design.contexts is None else design.contexts
    strata = contexts
    if groups is not None and design.is_paired:
        row_units, strata = 2 * groups + ~is_first, groups
    elif groups is not None:
        row_units, strata = _divide_groups(groups, contexts, is_first)
    is_used = find_shared_codes(strata, is_first)[strata]
    row_units[is_used], row_units[~is_used] = renumber_codes(row_units[is_used]), UNUSED
    sizes = np.bincount(row_units - UNUSED)
    codes = row_units[is_used]
    return Units(
        row_units,
        1 / sizes[row_units - UNUSED] if (sizes[1:] > 1).any() else None,
        collect_by_code(codes, is_first[is_used]),
        renumber_codes(collect_by_code(codes, strata[is_used])),
        renumber_codes(collect_by_code(codes, contexts[is_used])),
    )


def find_shared_codes(codes: IndexArray, is_first: BoolArray) -> BoolArray:
    """Returns, for each code, whether it occurs in both samples."""
    counts = np.bincount(codes)
    first_counts = np.bincount(codes[is_first], minlength=len(counts))
    is_shared: BoolArray = (first_counts > 0) & (first_counts < counts)
    return is_shared


def collect_by_code[Scalar: np.generic](
    codes: IndexArray, values: NDArray[Scalar]
) -> NDArray[Scalar]:
    """Returns one of `values` for each of the consecutive `codes`."""
    indices = np.zeros(codes.max(initial=-1) + 1, dtype=np.int64)
    indices[codes] = np.arange(len(codes))
    return values[indices]


def sort_codes(codes: IndexArray) -> IndexArray:
    """Returns the stable order of non-negative codes. NumPy sorts narrow ones in linear time."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")


def _divide_groups(
    groups: IndexArray, contexts: IndexArray, is_first: BoolArray
) -> tuple[IndexArray, IndexArray]:
    """Returns each row's unit and stratum."""
    is_split = find_shared_codes(groups, is_first)
    varying_mask = contexts != collect_by_code(groups, contexts)[groups]
    if not is_split.any():
        if varying_mask.any():
            raise DataError(
                t"each of the {Option('groups')} lies in one sample and is exchanged whole, so "
                t"{Option('given')} must be constant within it; test each context separately, or "
                t"pass a context of the group",
                argument="given",
            )
        return groups.copy(), contexts
    # If rows were assigned at random, small groups fall into the smaller sample more often.
    size_classes = np.minimum(np.bincount(groups), MAX_CHANCE_GROUP_SIZE)[groups]
    is_split[groups[varying_mask]] = True
    is_split = is_split[groups]
    row_units = np.where(is_split, groups.max() + 1 + np.arange(len(groups)), groups)
    strata = np.where(is_split, MAX_CHANCE_GROUP_SIZE + 1 + groups, size_classes)
    return row_units, combine_codes(contexts, strata)
