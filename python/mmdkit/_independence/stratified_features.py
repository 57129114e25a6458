"""The stratified permutation null of HSIC from Nyström features, in linear time.

Each class's units are dealt at random into layers of a few slots. A panel stacks layers with the
same slot count, and a draw permutes y's slots in each panel. Those permutations form a group, so
the level is exact. One pass sums the feature products of each cell, which is a slot of x with a
slot of y, and the statistic of a draw is a quadratic form in its matched cells.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends import host
from .._backends.blocks import build_upper_block
from .._backends.operator import GramOperator
from .._backends.protocol import Backend
from .._data.identifiers import combine_codes, renumber_codes
from .._resampling.options import TestOptions
from .._resampling.partitions import compute_bin_edges
from .._resampling.permutations import pack_bits
from .._resampling.pvalues import NullSamples, compute_tie_tolerance
from .._resampling.strata import StratifiedPermutations
from .._types import BitArray, FloatArray, IndexArray
from .cholesky_features import compute_paired_features, sum_feature_products
from .estimators import build_inner_product_operator
from .strata import Coefficients, Strata

# Each pool needs cells of its own, so there are half as many if the cells are wide.
MAX_POOL_COUNT, MAX_NARROW_PRODUCT_COUNT = 32, 256
# The draws take time quadratic in the cells. A layer of m slots leaves 1 / m of its signal fixed.
TARGET_CELL_COUNT, MIN_SLOT_LIMIT, MAX_SLOT_LIMIT = 512, 8, 16
DRAW_BATCH_SIZE = 1 << 12


class _Panels(NamedTuple):
    row_indices: IndexArray  # by panel, layer and slot
    edges: IndexArray  # of each panel in `row_indices`
    slot_counts: IndexArray
    pools: IndexArray  # ascending


class StratifiedFeatures(NamedTuple):
    """The [row, feature] values of x and y, centered within strata.

    Its methods are those of `StratifiedMatrices`.
    """

    strata: Strata
    features: tuple[FloatArray, FloatArray]

    @classmethod
    def from_operators(
        cls, backend: Backend, grams: Sequence[GramOperator], strata: Strata, options: TestOptions
    ) -> StratifiedFeatures:
        x, y = compute_paired_features(backend, grams, strata, options)
        return cls(strata, (strata.center_rows(x), strata.center_rows(y)))

    def choose_pools(self) -> IndexArray:
        """Merges neighbors into pools of about equal size if there are too many strata."""
        x, y = self.features
        is_narrow = x.shape[1] * y.shape[1] <= MAX_NARROW_PRODUCT_COUNT
        max_count = MAX_POOL_COUNT if is_narrow else MAX_POOL_COUNT // 2
        if len(self.strata.sizes) <= max_count:
            return self.strata.classes
        edges = self.strata.edges
        return renumber_codes(edges[:-1] * max_count // edges[-1])

    def evaluate_lags(
        self, variable: int, order: IndexArray, lags: Sequence[int]
    ) -> list[FloatArray]:
        rows = self.features[variable][order]
        return [np.einsum("if,if->i", rows[: max(len(rows) - lag, 0)], rows[lag:]) for lag in lags]

    def compute_null(
        self, backend: Backend, coefficients: Coefficients, options: TestOptions
    ) -> NullSamples:
        panels = _arrange_panels(self.strata, coefficients.pools, options.seed)
        slot_counts = panels.slot_counts
        cell_edges = compute_bin_edges(slot_counts**2)
        pool_edges = cell_edges[compute_bin_edges(np.bincount(panels.pools))]
        pooled_cells = self._sum_cells(backend, panels, coefficients, cell_edges)
        forms = [_CellForm.from_cells(backend, pooled_cells, cell_edges[[0, -1]])]
        if coefficients.pool_weights.any():  # then the stratum weights are equal
            factors = np.sqrt(coefficients.pool_weights) / coefficients.stratum_weights[0]
            cells = pooled_cells * np.repeat(factors, np.diff(pool_edges))[:, None]
            forms.append(_CellForm.from_cells(backend, cells, pool_edges))

        slot_panels = np.repeat(np.arange(len(slot_counts)), slot_counts)
        first_slots = compute_bin_edges(slot_counts)[slot_panels]
        slots = np.arange(len(slot_panels))
        # Slot i of x with slot j of y is cell offsets[i] + j.
        offsets = cell_edges[slot_panels] + (slots - first_slots) * slot_counts[slot_panels]
        offsets -= first_slots
        permutations = StratifiedPermutations(slot_panels, options.resample_count, options.seed)
        batches = []
        for start in range(0, permutations.count, DRAW_BATCH_SIZE):
            orders = permutations.generate_batch(backend.context, start, DRAW_BATCH_SIZE)
            is_matched = np.zeros((len(orders), cell_edges[-1]), dtype=bool)
            np.put_along_axis(is_matched, offsets + orders, True, axis=1)
            bits = pack_bits(is_matched)
            batches.append(sum(form.evaluate_draws(backend, bits) for form in forms))
        values = np.concatenate(batches)
        statistic = sum(form.evaluate_exactly(offsets + slots) for form in forms)
        deviation = sum(float(form.squares[offsets + slots].sum()) for form in forms)
        tolerance = compute_tie_tolerance(values, deviation, 0.0, len(slots), 0.0)
        return NullSamples(statistic, values, tolerance, permutations.is_exhaustive)

    def compute_bin_table(
        self, backend: Backend, coefficients: Coefficients, order: IndexArray, edges: IndexArray
    ) -> FloatArray:
        (x, y), strata = self.features, self.strata
        weights = strata.repeat_values(coefficients.stratum_weights)
        sums = sum_feature_products(backend, x * weights[:, None], y, order, edges)
        table = host.multiply_transposed(backend.context, sums, sums)
        pools = strata.repeat_values(coefficients.pools)[order]
        for pool in np.flatnonzero(coefficients.pool_weights):
            members = np.flatnonzero(pools == pool)
            sums = sum_feature_products(backend, x, y, order[members], members.searchsorted(edges))
            products = host.multiply_transposed(backend.context, sums, sums)
            table += coefficients.pool_weights[pool] * products
        return table

    def _sum_cells(
        self, backend: Backend, panels: _Panels, coefficients: Coefficients, cell_edges: IndexArray
    ) -> FloatArray:
        """Returns the [cell, x feature and y feature] sums of weighted products."""
        (x, y), weights = self.features, self.strata.repeat_values(coefficients.stratum_weights)
        cells = np.empty((cell_edges[-1], x.shape[1], y.shape[1]))
        for index, count in enumerate(panels.slot_counts):
            rows = panels.row_indices[panels.edges[index] : panels.edges[index + 1]]
            table = host.multiply_transposed(
                backend.context,
                (x[rows] * weights[rows, None]).reshape(len(rows) // count, -1),
                y[rows].reshape(len(rows) // count, -1),
            )
            output = cells[cell_edges[index] : cell_edges[index + 1]]
            output = output.reshape(count, count, *cells.shape[1:])
            output[:] = table.reshape(count, x.shape[1], count, y.shape[1]).swapaxes(1, 2)
        return cells.reshape(len(cells), -1)


class _CellForm(NamedTuple):
    """The sum, over ranges of cells, of the squared norm of the sum of the matched cells."""

    cells: FloatArray
    edges: IndexArray
    squares: FloatArray  # of each cell's norm
    gram: GramOperator  # the inner products of the cells, divided by `scale` squared
    scale: float

    @classmethod
    def from_cells(cls, backend: Backend, cells: FloatArray, edges: IndexArray) -> _CellForm:
        squares = np.einsum("cf,cf->c", cells, cells)
        scale = math.sqrt(squares.max()) or 1.0
        gram = build_inner_product_operator(backend, cells / scale)  # draws need only float32
        return cls(cells, edges, squares, gram, scale)

    def evaluate_draws(self, backend: Backend, bits: BitArray) -> FloatArray:
        blocks = list(itertools.starmap(build_upper_block, itertools.pairwise(self.edges.tolist())))
        _, (pair_sums,) = backend.compute_quadratic_forms(self.gram, blocks, bits, 0.0)
        diagonal_sums = host.sum_members(backend.context, bits, self.squares[:, None])[:, 0]
        values: FloatArray = 2 * self.scale**2 * pair_sums + diagonal_sums
        return values

    def evaluate_exactly(self, matched_cells: IndexArray) -> float:
        starts = matched_cells.searchsorted(self.edges[:-1])
        return float(np.square(np.add.reduceat(self.cells[matched_cells], starts)).sum())


def _arrange_panels(strata: Strata, pools: IndexArray, seed: int) -> _Panels:
    """Rows that do not fill a layer go to a panel of one slot, which no draw changes."""
    pool_sizes, sizes = np.bincount(pools, strata.sizes), strata.sizes
    cell_count = TARGET_CELL_COUNT // len(pool_sizes)
    max_slot_count = min(max(math.isqrt(cell_count), MIN_SLOT_LIMIT), MAX_SLOT_LIMIT)
    slot_counts = sizes // -(-sizes // max_slot_count)
    # Layers with few slots have few permutations, so they are spread over several panels.
    shapes = pools * (max_slot_count + 1) + slot_counts
    fractions = np.bincount(shapes, sizes)[shapes] / pool_sizes[pools]
    copy_counts = np.maximum(max(cell_count, max_slot_count**2) * fractions // slot_counts**2, 1)

    to_rows = strata.repeat_values
    layers = (np.arange(sizes.sum()) - to_rows(strata.edges[:-1])) // to_rows(slot_counts)
    is_fixed = layers == to_rows(sizes // slot_counts)
    # The strata of one class must agree on each unit's panel.
    layer_counts = (sizes // slot_counts)[np.cumsum(strata.unit_sizes) - 1]
    layers += to_rows(compute_bin_edges(layer_counts)[strata.classes])
    copies = np.where(is_fixed, 0, layers % to_rows(copy_counts.astype(np.int64)))
    row_shapes = to_rows(shapes) - is_fixed * to_rows(slot_counts - 1)
    row_panels = combine_codes(row_shapes, copies)
    order = np.argsort(row_panels.astype(np.min_scalar_type(row_panels.max())), kind="stable")
    edges = compute_bin_edges(np.bincount(row_panels))
    panel_pools, panel_slot_counts = np.divmod(row_shapes[order[edges[:-1]]], max_slot_count + 1)
    return _Panels(strata.shuffle_rows(seed)[order], edges, panel_slot_counts, panel_pools)
