"""Problems that span several tiles, splits, groups, bands and slices of the tile kernel."""

import numpy as np
import pytest

import mmdkit as mk
from backends.cases import build_array_case, generate_rows
from backends.expectations import assert_product_matches, assert_sums_match, assert_within
from gpu_support import IS_INTERPRETED, create_triton_backend, use_triton
from mmdkit._backends.blocks import Block, BlockShape, build_two_sample_blocks, build_upper_block
from mmdkit._backends.cpu import CpuBackend
from mmdkit._backends.triton import launch, planning, strips
from mmdkit._execution.context import ExecutionContext

ROW_COUNT = 70 if IS_INTERPRETED else 700


@pytest.fixture(params=[1, 100], ids=["one_split", "many_splits"])
def backend(request, monkeypatch):
    with use_triton(), monkeypatch.context() as patch:
        patch.setattr(planning, "MIN_BAND_TILES", 2)
        patch.setattr(planning, "MAX_BAND_WORK", 0)
        geometry = planning.Geometry(32 if IS_INTERPRETED else 64, 32, 4, 2, None, request.param)
        patch.setattr(planning, "choose_geometry", lambda *_: geometry)
        patch.setattr(launch, "plan_launches", planning.plan_launches.__wrapped__)
        if IS_INTERPRETED:
            patch.setattr(strips, "GROUP_SIZE", type(strips.GROUP_SIZE)(2))
        yield create_triton_backend(ExecutionContext(progress=False))


def build_case(backend, column_count, dtype):
    """Two pairs of rows are so close that their expansions cancel."""
    values = generate_rows(ROW_COUNT, column_count, dtype)
    values[-1], values[40] = values[3], values[35] + 1e-3
    return build_array_case(values, mk.Laplacian(column_count**0.5)).select_precision(backend)


def test_sums(backend):
    case, products = build_case(backend, 9, np.float32), [(0,), (0, 0)]
    blocks = [build_upper_block(1, ROW_COUNT), Block(0, 33, 37, ROW_COUNT, BlockShape.FULL, 1, 0)]
    actual = backend.compute_sums([case.gram], blocks, totals=products, row_sums=products)
    assert_sums_match(actual, [case], blocks, products, products)


def test_matrix_product(backend):
    case = build_case(backend, 9, np.float64)
    assert_product_matches(backend, case, [build_upper_block(1, ROW_COUNT)], column_count=33)


def test_gradient(backend):
    gram = build_case(backend, 9, np.float32).gram
    arguments = build_two_sample_blocks(5, ROW_COUNT - 5), [1.0, 2.0, -3.0], (5, ROW_COUNT)
    expected_total, expected = CpuBackend(backend.context).compute_gradient(
        gram.to_float64(), *arguments
    )
    total, gradient = backend.compute_gradient(gram, *arguments)
    assert total == pytest.approx(expected_total, rel=1e-6)
    assert_within(gradient, expected, 1e-6 * abs(expected).max())
