"""Compares each column of a batch with the reference: its effect size, rates and change.

Cells and rates come from the encoded rows, in which equal values of the two samples are equal. The
decoded reference differs from the original by rounding, so it serves only for descriptions.
"""

import copy
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._data.encoding import EncodedTable, TableEncoder
from .._data.rounding import FLOAT32_TOLERANCE
from .._data.tables import MISSING_CODE, CategoricalColumn, Column, ColumnKind, ColumnName, Table
from .._types import Array, BoolArray, FloatArray, IndexArray
from .descriptions import ColumnDigest, describe_change, format_value
from .effect_size import MISSING_CELL, Cells, assign_cells, compute_cuts, estimate_effect_size
from .reference import Reference

type CellPair = tuple[Cells, Cells]  # of the reference and of the batch


class ColumnComparison(NamedTuple):
    """A rate is NaN where the kind of the column gives it no meaning."""

    kind: ColumnKind
    effect_size: float
    missing_rate: float
    reference_missing_rate: float
    unseen_rate: float
    reference_unseen_rate: float
    out_of_range_rate: float
    change: str
    typical_values: tuple[str, str]  # of the reference and of the batch


class _CategoryPartition:
    def __init__(self, index: int, reference: EncodedTable) -> None:
        self._index = index
        self._cells = self._assign_cells(reference)

    def _assign_cells(self, table: EncodedTable) -> Cells:
        return Cells.from_indices(table.rows.arrays[0][:, self._index].astype(np.int64) + 1)

    def list_cell_pairs(self, batch: EncodedTable) -> list[CellPair]:
        return [(self._cells, self._assign_cells(batch))]


class _NumberPartition:
    def __init__(self, indices: slice, reference: EncodedTable, tolerance: float) -> None:
        self._indices = indices
        values, missing_mask = self._get_scalars(reference)
        self._cuts = compute_cuts(values[~missing_mask], tolerance)
        self._cells = assign_cells(values, missing_mask, self._cuts)

    def _get_scalars(self, table: EncodedTable) -> tuple[Array, BoolArray]:
        index = self._indices.start
        return table.rows.arrays[0][:, index], table.missing_mask[:, index]

    def list_cell_pairs(self, batch: EncodedTable) -> list[CellPair]:
        return [(self._cells, assign_cells(*self._get_scalars(batch), self._cuts))]


class _VectorPartition(_NumberPartition):
    """Partitions by the distance from the reference's mean, and along the shift of the mean.

    Each half of a sample uses the means of the other half, because a row is closer to a mean that
    includes it.
    """

    def __init__(self, indices: slice, reference: EncodedTable, tolerance: float) -> None:
        self._indices = indices
        self._vectors, self._missing_mask = self._get_vectors(reference)
        self._folds = _assign_folds(len(self._vectors))
        self._means = _compute_other_means(self._vectors, self._folds)
        self._tolerance = tolerance
        super().__init__(indices, reference, tolerance)

    def _get_vectors(self, table: EncodedTable) -> tuple[Array, BoolArray]:
        missing_mask = np.asarray(table.missing_mask[:, self._indices].any(axis=1))
        return table.rows.arrays[0][:, self._indices], missing_mask

    def _get_scalars(self, table: EncodedTable) -> tuple[Array, BoolArray]:
        vectors, missing_mask = self._get_vectors(table)
        distances = [_compute_distances(vectors, mean) for mean in self._means]
        return np.choose(_assign_folds(len(vectors)), distances), missing_mask

    def list_cell_pairs(self, batch: EncodedTable) -> list[CellPair]:
        vectors, missing_mask = self._get_vectors(batch)
        folds = _assign_folds(len(vectors))
        shifts = _compute_other_means(vectors, folds) - self._means
        folds, missing_mask = (
            np.append(self._folds, folds),
            np.append(self._missing_mask, missing_mask),
        )
        indices = np.zeros_like(folds)
        for fold, shift in enumerate(shifts):
            direction = (shift / (math.hypot(*shift) or 1)).astype(vectors.dtype)
            mask = folds == fold
            values = np.append(self._vectors @ direction, vectors @ direction)[mask]
            tolerance = self._tolerance + FLOAT32_TOLERANCE * float(np.median(np.abs(values)))
            cuts = compute_cuts(values[~missing_mask[mask]], tolerance)
            indices[mask] = assign_cells(values, missing_mask[mask], cuts).indices
        old, new = map(Cells.from_indices, np.split(indices, [len(self._vectors)]))
        return [*super().list_cell_pairs(batch), (old, new)]


def _assign_folds(row_count: int) -> IndexArray:
    """Returns each row's half, 0 or 1. Alternating rows could coincide with a cycle in the data."""
    return np.random.default_rng(0).permutation(row_count) % 2


def _compute_other_means(vectors: Array, folds: IndexArray) -> FloatArray:
    """Returns, for each fold, the mean of the rows outside it."""
    masks = [folds[:, None] != fold for fold in (0, 1)]
    return np.array([vectors.sum(0, np.float64, where=m) / max(int(m.sum()), 1) for m in masks])


def _compute_distances(vectors: Array, center: FloatArray) -> FloatArray:
    chunks = np.array_split(vectors, 1 + vectors.size // 2**20)  # bounds the float64 temporaries
    with np.errstate(over="ignore"):
        return np.concatenate([np.linalg.norm(chunk - center, axis=1) for chunk in chunks])


class ReferenceSummary:
    """What all explanations need of one reference. Each part is computed at its first use."""

    def __init__(self, reference: Reference, period_indices: IndexArray | None = None) -> None:
        self.reference, self.period_indices = reference, period_indices

    def generate_cell_pairs(
        self, batch: EncodedTable
    ) -> Iterator[tuple[ColumnName, list[CellPair]]]:
        """A column's effect size is the largest over its pairs. The first pair gives its rates."""
        for name, partition in self._partitions.items():
            yield name, partition.list_cell_pairs(batch)

    def compare_columns(self, batch: Table) -> dict[ColumnName, ColumnComparison]:
        columns, comparisons = self.simplify_columns(batch), {}
        for name, pairs in self.generate_cell_pairs(self.reference.encoder.encode_table(batch)):
            effect_size = max(estimate_effect_size(old.counts, new.counts) for old, new in pairs)
            old_counts, new_counts = (cells.counts for cells in pairs[0])
            before = self._digests[name]
            after = ColumnDigest.from_column(before.kind, columns[name])
            unseen_rate = reference_unseen_rate = out_of_range_rate = math.nan
            if before.kind == "category":
                seen_counts = new_counts[1 : len(old_counts)]
                seen_count = seen_counts[old_counts[1 : len(new_counts)] > 0].sum()
                unseen_rate = float(new_counts[1:].sum() - seen_count) / len(batch)
                # Good and Turing: the rows whose category no other row has.
                reference_unseen_rate = float((old_counts[1:] == 1).sum() / old_counts.sum())
            else:
                # A vector near the mean is within the range, even if none in the reference is.
                below_count = 0 if before.kind == "vector" else new_counts[1]
                out_of_range_rate = float(below_count + new_counts[-1]) / len(batch)
                if name in self._lossy_constants and _shares_side(before, after):
                    out_of_range_rate = math.nan
            before = before._replace(
                missing_rate=float(old_counts[MISSING_CELL] / old_counts.sum())
            )
            comparisons[name] = ColumnComparison(
                before.kind,
                effect_size,
                after.missing_rate,
                before.missing_rate,
                unseen_rate,
                reference_unseen_rate,
                out_of_range_rate,
                describe_change(before, after, effect_size),
                (before.describe_typical_value(), after.describe_typical_value()),
            )
        return comparisons

    def simplify_columns(self, table: Table) -> dict[ColumnName, Column]:
        """Returns the columns as they are described and charted, with one value per row."""
        columns = {name: column for name, (_, column) in table.get_columns().items()}
        for name, center in self._vector_centers.items():
            columns[name] = _compute_distances(np.asarray(columns[name]), center)
        for name, constant in self._lossy_constants.items():
            columns[name] = _compare_with_constant(
                table.kinds[name], np.asarray(columns[name]), constant
            )
        return columns

    @functools.cached_property
    def decoded_columns(self) -> dict[ColumnName, Column]:
        """The reference's subsample in its original units, as `simplify_columns` returns it."""
        columns = self.simplify_columns(self.reference.subsample.decode_table())
        # Views would keep the decoded vectors in memory.
        return {name: copy.copy(column) for name, column in columns.items()}

    @functools.cached_property
    def _vector_centers(self) -> dict[ColumnName, FloatArray]:
        centers = {}
        if names := self.reference.encoder.vector_sizes:
            columns = self.reference.subsample.decode_table().get_columns()
            for name in names:
                vectors = np.asarray(columns[name][1])
                vectors = vectors[np.isfinite(vectors).all(axis=1)]
                centers[name] = vectors.sum(axis=0) / max(len(vectors), 1)
        return centers

    @functools.cached_property
    def _lossy_constants(self) -> dict[ColumnName, float]:
        """The columns that are constant only in the fit rows. Other values keep only a sign."""
        encoder, array = self.reference.encoder, self.reference.encoded_array
        means, deviations, _ = encoder.statistics
        return {
            name: float(means[index])
            for index, name in enumerate(encoder.schema.list_numeric_names())
            if encoder.standardize
            and name not in encoder.vector_sizes
            and deviations[index] == 0
            and array[:, index].any()
        }

    @functools.cached_property
    def _digests(self) -> dict[ColumnName, ColumnDigest]:
        return {
            name: ColumnDigest.from_column(kind, self.decoded_columns[name])
            for name, kind in self.reference.encoder.kinds.items()
        }

    @functools.cached_property
    def _partitions(self) -> dict[ColumnName, _CategoryPartition | _NumberPartition]:
        encoder = self.reference.encoder
        table = EncodedTable(self.reference.rows, self.reference.missing_mask)
        partitions: dict[ColumnName, _CategoryPartition | _NumberPartition] = {}
        for name, indices in locate_encoded_columns(encoder).items():
            if encoder.kinds[name] == "category":
                partitions[name] = _CategoryPartition(indices.start, table)
                continue
            tolerances = map(encoder.compute_tolerance, range(indices.start, indices.stop))
            create = _VectorPartition if encoder.kinds[name] == "vector" else _NumberPartition
            partitions[name] = create(indices, table, math.hypot(*tolerances))
        return partitions


def locate_encoded_columns(encoder: TableEncoder) -> dict[ColumnName, slice]:
    """Returns the range of each column's values in an encoded row, without missing indicators."""
    first_code_index = encoder.encoded_column_count - len(encoder.categories)
    code_indices = {name: index for index, name in enumerate(encoder.categories, first_code_index)}
    locations, offset = {}, 0
    for name in encoder.kinds:
        if name in code_indices:
            locations[name] = slice(code_indices[name], code_indices[name] + 1)
        else:
            locations[name] = slice(offset, offset := offset + encoder.vector_sizes.get(name, 1))
    return locations


def _shares_side(before: ColumnDigest, after: ColumnDigest) -> bool:
    """Whether both samples leave a constant on one side, where the reference's range is unknown."""
    categories = before.category_fractions.keys() & after.category_fractions.keys()
    return any(str(category).startswith(("below", "above")) for category in categories)


def _compare_with_constant(kind: ColumnKind, values: Array, constant: float) -> CategoricalColumn:
    text, is_equal = (
        format_value(kind, constant, 6),
        np.isclose(values, constant, FLOAT32_TOLERANCE, 0),
    )
    codes = np.select([is_equal, values < constant, values > constant], [0, 1, 2], MISSING_CODE)
    return CategoricalColumn(codes, [text, f"below {text}", f"above {text}"])
