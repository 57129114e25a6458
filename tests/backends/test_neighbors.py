"""`Backend.merge_neighbors`, on every backend, against a full sort of dense matrices."""

import numpy as np
import pytest

from backends.dense_backend import DenseBackend
from backends.expectations import build_mask
from mmdkit._backends import fallbacks
from mmdkit._backends.blocks import Block, BlockShape, build_upper_block
from mmdkit._backends.cpu import CpuBackend
from mmdkit._backends.neighbor_lists import NO_NEIGHBOR, NeighborLists
from mmdkit._backends.operator import GramOperator
from mmdkit._data.rows import RowSet
from mmdkit._execution.context import ExecutionContext
from mmdkit._kernels.terms import Factor, Metric, ProfileKind, Term

CITYBLOCK_DISTANCE = (Term(1.0, (Factor(Metric.CITYBLOCK, ProfileKind.POWER),)),)


@pytest.fixture(params=[CpuBackend, DenseBackend])
def backend(request, monkeypatch):
    monkeypatch.setattr(fallbacks, "NEIGHBOR_CHUNK_SIZE", 70)
    with request.param(ExecutionContext(progress=False)) as backend:
        yield backend


def build_problem(row_count, use_float32=True):
    """Small integers give exact distances with many ties, and the tie keys have ties too."""
    rng = np.random.default_rng(row_count)
    rows = rng.integers(4, size=(row_count, 3)).astype(np.float32)
    gram = GramOperator(RowSet((rows,), 3), 9, (CITYBLOCK_DISTANCE,), use_float32=use_float32)
    distances = np.abs(rows[:, None] - rows).sum(axis=2, dtype=np.float64)
    return gram, distances, rng.integers(row_count // 2, size=row_count).astype(np.float64)


def assert_lists_match(lists, distances, is_candidate, tie_keys):
    count = lists.indices.shape[1]
    for row, (row_distances, mask) in enumerate(zip(distances, is_candidate, strict=True)):
        entries = sorted((row_distances[j], tie_keys[j], j) for j in np.flatnonzero(mask))
        entries = (entries + [(np.inf, 0, NO_NEIGHBOR)] * count)[:count]
        assert lists.distances[row].tolist() == [entry[0] for entry in entries]
        assert lists.indices[row].tolist() == [entry[2] for entry in entries]


@pytest.mark.parametrize("use_float32", [True, False])
@pytest.mark.parametrize(("row_count", "count"), [(5, 8), (65, 1), (197, 32)])
def test_each_block_shape_and_output(backend, row_count, count, use_float32):
    gram, distances, tie_keys = build_problem(row_count, use_float32)
    split = row_count // 3 + 1
    for block in [
        build_upper_block(0, row_count),
        Block(split, row_count, split, row_count, BlockShape.UPPER, 0, None),
        Block(1, row_count, 1, row_count, BlockShape.OFF_DIAGONAL, None, 0),
        Block(split, row_count, 0, split),
        Block(1, split + 1, 0, row_count, BlockShape.FULL, 0, None),
        Block(0, 0, 0, row_count),
    ]:
        empty = NeighborLists.create_empty(row_count, count)
        mask = build_mask(block, row_count)
        mask = mask & (block.row_output is not None) | mask.T & (block.column_output is not None)
        actual = backend.merge_neighbors(gram, [block], empty, tie_keys)
        assert_lists_match(actual, distances, mask, tie_keys)
        assert (empty.indices == NO_NEIGHBOR).all() and np.isinf(empty.distances).all()


def test_merging_in_two_steps_equals_one_pass(backend):
    gram, distances, tie_keys = build_problem(210)
    lists = NeighborLists.create_empty(210, 16)
    for blocks in (
        [build_upper_block(0, 130)],
        [Block(0, 130, 130, 210), build_upper_block(130, 210)],
    ):
        lists = backend.merge_neighbors(gram, blocks, lists, tie_keys)
    assert_lists_match(lists, distances, ~np.eye(210, dtype=bool), tie_keys)


def test_thread_count_does_not_change_the_lists():
    gram, _, tie_keys = build_problem(1500)
    results = []
    for thread_count in (1, 2, 5):
        with CpuBackend(ExecutionContext(thread_count, progress=False)) as backend:
            empty = NeighborLists.create_empty(1500, 32)
            results.append(
                backend.merge_neighbors(gram, [build_upper_block(0, 1500)], empty, tie_keys)
            )
    assert all(np.array_equal(result, results[0]) for result in results[1:])
