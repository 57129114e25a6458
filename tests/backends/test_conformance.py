"""Every operation of the backend protocol, on every backend, against dense reference matrices."""

import contextlib
import itertools

import numpy as np
import pytest

import mmdkit as mk
from backends.cases import (
    CASE_BUILDERS,
    build_array_case,
    build_row_set,
    generate_assignments,
    generate_edges,
    generate_permutations,
    generate_rows,
    get_case,
    list_blocks,
    list_diagonal_blocks,
)
from backends.dense_backend import DenseBackend
from backends.expectations import (
    assert_product_matches,
    assert_sums_match,
    assert_within,
    build_indicators,
    build_mask,
    compute_reference_gradient,
)
from gpu_support import IS_INTERPRETED, create_triton_backend, use_triton
from mmdkit._backends import fallbacks
from mmdkit._backends.blocks import Block, BlockShape, build_two_sample_blocks, build_upper_block
from mmdkit._backends.cpu import CpuBackend
from mmdkit._backends.protocol import Backend
from mmdkit._data.rows import RowSet
from mmdkit._execution.context import ExecutionContext
from support import TOLERANCE, list_kernels

BACKEND_FACTORIES = {"cpu": CpuBackend, "dense": DenseBackend, "triton": create_triton_backend}
# (rows, columns) on either side of the sizes of vectors, tiles and chunks.
SHAPES = [(5, 1), (33, 9), (65, 17), (197, 3)]
# Null samples must be within this fraction of the null's standard deviation.
NULL_TOLERANCE = 1e-3

parametrize_kernel = pytest.mark.parametrize("kernel", list_kernels(2.0), ids=repr)


def is_interpreted(backend):
    return IS_INTERPRETED and hasattr(backend, "device")


def list_shapes(backend):
    """Triton's interpreter is slow, so tests/gpu/test_tiles.py covers its tile boundaries."""
    return [(65, 5)] if is_interpreted(backend) else SHAPES


@pytest.fixture(params=BACKEND_FACTORIES)
def create_backend(request):
    with use_triton() if request.param == "triton" else contextlib.nullcontext():
        yield BACKEND_FACTORIES[request.param]


@pytest.fixture
def backend(create_backend):
    with create_backend(ExecutionContext(progress=False)) as backend:
        yield backend


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@pytest.fixture(params=CASE_BUILDERS)
def cases(request, backend, dtype):
    """One kind of operator, in every shape."""
    shapes = list_shapes(backend)
    return [get_case(request.param, *shape, dtype).select_precision(backend) for shape in shapes]


def test_dense_backend_overrides_only_abstract_methods():
    methods = {name for name, value in vars(DenseBackend).items() if callable(value)}
    assert methods == Backend.__abstractmethods__


def test_float32_is_selected_only_for_float32_rows(backend, dtype):
    case = get_case("multiple_kernels", *SHAPES[-1], dtype).select_precision(backend)
    assert case.gram.use_float32 == (not isinstance(backend, DenseBackend) and dtype is np.float32)


def test_compute_sums(backend, cases):
    for case in cases:
        gram, blocks = case.gram, list_blocks(case.gram.row_count)
        totals, row_sums = gram.list_powers() + gram.list_powers(2), gram.list_powers()
        actual = backend.compute_sums([gram], blocks, totals=totals, row_sums=row_sums)
        assert_sums_match(actual, [case], blocks, totals, row_sums)


@pytest.mark.parametrize(
    ("totals", "row_sums"),
    [([(0, 1), (0, 0, 1), (1, 1, 1)], []), ([], [(1,), (0, 1), (0, 1, 1)])],
    ids=["totals", "row_sums"],
)
def test_compute_sums_of_products_across_operators(backend, dtype, cases, totals, row_sums):
    for case in cases:
        row_count = case.gram.row_count
        first = get_case("single_kernel", row_count, 2, dtype, seed=1).select_precision(backend)
        blocks = build_two_sample_blocks(2, row_count - 2, cross_output=1)
        grams = [first.gram, case.gram]
        actual = backend.compute_sums(grams, blocks, totals=totals, row_sums=row_sums)
        assert_sums_match(actual, [first, case], blocks, totals, row_sums)


def test_multiply_gram(backend, cases):
    for case in cases:
        blocks = list_blocks(case.gram.row_count)
        for block in blocks:
            assert_product_matches(backend, case, [block], column_count=3)
        assert_product_matches(backend, case, blocks, column_count=3)


def test_multiply_gram_on_diagonal_blocks(backend, cases):
    for case in cases:
        for block in list_diagonal_blocks(case.gram.row_count):
            for row_output, column_output in ((0, 0), (0, None), (None, 0)):
                blocks = [block._replace(row_output=row_output, column_output=column_output)]
                assert_product_matches(backend, case, blocks, column_count=3)


@pytest.mark.parametrize("column_count", [1, 2, 7, 8, 9, 16, 17, 33, 130])
def test_multiply_gram_with_any_column_count(backend, dtype, column_count):
    case = get_case("multiple_kernels", *SHAPES[-1], dtype).select_precision(backend)
    assert_product_matches(backend, case, build_two_sample_blocks(67, 130), column_count)


def test_evaluate_block(backend, cases):
    for case in cases:
        row_count = case.gram.row_count
        for block in list_blocks(row_count) + list_diagonal_blocks(row_count):
            mask = is_listed = build_mask(block, row_count)
            if block.shape is BlockShape.OFF_DIAGONAL:  # its diagonal is listed as zeros
                is_listed = build_mask(block._replace(shape=BlockShape.FULL), row_count)
            expected, scales = (
                (dense * mask).mT[:, is_listed.T] for dense in (case.matrices, case.scales)
            )
            assert_within(
                backend.evaluate_block(case.gram, block), expected, case.tolerance * scales
            )


def test_evaluate_diagonal(backend, cases):
    for case in cases:
        max_error = case.tolerance * case.scales[0].diagonal()
        assert_within(backend.evaluate_diagonal(case.gram), case.matrices[0].diagonal(), max_error)


@parametrize_kernel
def test_each_kernel_family(backend, dtype, kernel):
    values = generate_rows(70, 5, dtype)
    values[1] = values[40]
    case = build_array_case(values, kernel).select_precision(backend)
    blocks, products = build_two_sample_blocks(33, 37), [(0,), (0, 0)]
    actual = backend.compute_sums([case.gram], blocks, totals=products, row_sums=products)
    assert_sums_match(actual, [case], blocks, products, products)
    assert_product_matches(backend, case, blocks, column_count=3)


def test_compute_quadratic_forms(backend, cases):
    assignment_count = 19 if is_interpreted(backend) else fallbacks.MAX_MATRIX_COLUMNS + 3
    for case in cases:
        gram, row_count = case.gram, case.gram.row_count
        # Assignments may cover only the rows that the blocks contain.
        for unit_count in (row_count, row_count - 2):
            blocks = build_two_sample_blocks(2, unit_count - 2)
            bits, assignments = generate_assignments(assignment_count, unit_count)
            sums, forms = backend.compute_quadratic_forms(gram, blocks, assignments, 0.3)
            assert_sums_match(sums, [case], blocks, gram.list_powers(2), gram.list_powers())
            mask = sum(build_mask(block, row_count) for block in blocks)
            masked = (case.matrices * mask)[:, :unit_count, :unit_count].astype(np.float64)
            expected = ((bits - 0.3) @ masked * (bits - 0.3)).sum(axis=2)
            assert_within(forms, expected, NULL_TOLERANCE * expected.std(axis=1, keepdims=True))


@pytest.mark.parametrize(
    ("bin_count", "is_weighted"), [(4, False), (4, True), (fallbacks.MAX_MATRIX_COLUMNS + 3, False)]
)
def test_compute_bin_sums(backend, cases, bin_count, is_weighted):
    if bin_count > 4 and is_interpreted(backend):
        pytest.skip("this many bins take minutes in the interpreter")
    for case in cases:
        gram, row_count = case.gram, case.gram.row_count
        weights = np.cos(np.arange(row_count) * is_weighted)
        for block, totals in (
            (build_upper_block(0, row_count), gram.list_powers(2)),
            (Block(0, 2, 2, row_count), []),
            (Block(1, row_count, 0, row_count - 1), gram.list_powers(2)),
        ):
            row_edges = generate_edges(block.row_start, block.row_stop, 7, seed=4)
            column_edges = generate_edges(block.column_start, block.column_stop, bin_count, seed=5)
            actual_totals, table = backend.compute_bin_sums(
                gram,
                block,
                row_edges,
                column_edges,
                totals=totals,
                weights=weights if is_weighted else None,
            )
            mask = build_mask(block, row_count)
            matrices, scales = (np.float64(dense * mask) for dense in (case.matrices, case.scales))
            by_row = build_indicators(row_edges, row_count)
            by_column = build_indicators(column_edges, row_count)
            max_error = case.tolerance * by_column @ scales.mT @ by_row.T
            assert_within(
                table, by_column * weights @ matrices.mT @ (by_row * weights).T, max_error
            )
            squares, square_scales = (
                (dense[: len(totals)] ** 2).sum(axis=(1, 2)) for dense in (matrices, scales)
            )
            assert_within(actual_totals, squares, 2 * case.tolerance * square_scales)


@pytest.mark.parametrize("name", ["single_kernel", "row_indices", "categories", "callback"])
def test_compute_permuted_products(backend, dtype, name):
    for row_count, column_count in list_shapes(backend):
        cases = [
            get_case("single_kernel", row_count, 2, dtype, seed=1).select_precision(backend),
            get_case(name, row_count, column_count, dtype).select_precision(backend),
        ]
        grams, matrices = [], []
        for gram, (matrix, *_), _ in cases:
            offsets = np.float64(matrix.mean(axis=0) - matrix.mean() / 2)
            grams.append(gram._replace(kernels=gram.kernels[:1], centering_offsets=offsets[None]))
            matrices.append((matrix - offsets - offsets[:, None]) * (1 - np.eye(row_count)))
        permutations = generate_permutations(9, row_count)
        expected = np.array(
            [(matrices[0] * matrices[1][np.ix_(p, p)]).sum() for p in permutations.indices]
        )
        actual = backend.compute_permuted_products(*grams, permutations)
        assert_within(actual, expected, NULL_TOLERANCE * expected.std())


def build_masks(segment_sizes):
    return np.repeat(segment_sizes, segment_sizes) - 1


def assert_xor_products_match(backend, dtype, name, segment_sizes, shifts, column_count=3):
    masks = build_masks(segment_sizes)
    row_count = len(masks)
    first = get_case("single_kernel", row_count, 2, dtype, seed=1).select_precision(backend)
    second = get_case(name, row_count, column_count, dtype).select_precision(backend)
    grams, matrices = [], []
    for gram, dense, _ in (first, second):
        offsets = np.float64(dense.mean(axis=1) - dense.mean(axis=(1, 2))[:, None] / 2)
        grams.append(gram._replace(centering_offsets=offsets))
        centered = dense - offsets[:, :, None] - offsets[:, None, :]
        matrices.append(np.float64(centered) * (1 - np.eye(row_count)))
    products = {"totals": [(0, 1), (1, 1)], "row_sums": [(0,), (1,)]}
    sums, actual = backend.compute_xor_products(*grams, masks, **products)
    assert actual.shape == (1, len(matrices[1]), masks[0] + 1)
    for actual_values, matrix in zip(actual[0], matrices[1], strict=True):
        permutations = np.arange(row_count) ^ (shifts[:, None] & masks)
        expected = [np.vdot(matrices[0], matrix[p].take(p, axis=1)) for p in permutations]
        deviation = 2**0.5 * np.linalg.norm(matrices[0]) * np.linalg.norm(matrix) / row_count
        assert_within(actual_values[shifts], np.array(expected), NULL_TOLERANCE * deviation)
    expected_sums = backend.compute_sums(grams, [build_upper_block(0, row_count)], **products)
    scale = max(first.tolerance, second.tolerance) * second.scales[0].max() ** 2
    for field, expected_field, term_count in zip(
        sums, expected_sums, (row_count**2, row_count**2, row_count), strict=True
    ):
        assert_within(field, expected_field, scale * term_count)


@pytest.mark.parametrize("name", ["multiple_kernels", "row_indices", "categories", "callback"])
@pytest.mark.parametrize(
    "segment_sizes", [[2, 1], [4] * 5 + [2] * 3 + [1] * 3, [32, 16, 8, 4, 2, 1], [16] * 9 + [4]]
)
def test_compute_xor_products(backend, dtype, name, segment_sizes):
    if segment_sizes[0] > 2 and is_interpreted(backend):
        pytest.skip("each permutation is one more pass of the interpreter")
    assert_xor_products_match(backend, dtype, name, segment_sizes, np.arange(segment_sizes[0]))


@pytest.mark.parametrize(
    ("segment_sizes", "column_count"), [([256] * 2 + [64] * 3 + [8] * 3 + [1], 2), ([512, 2], 33)]
)
def test_xor_products_across_bands_and_chunks(dtype, segment_sizes, column_count):
    shifts = np.array([0, 1, 100, 171, segment_sizes[0] - 1])
    with CpuBackend(ExecutionContext(progress=False)) as backend:
        assert_xor_products_match(
            backend, dtype, "single_kernel", segment_sizes, shifts, column_count
        )


def test_permuted_products_are_independent_of_the_task_size(backend, monkeypatch):
    first, second = (get_case("single_kernel", 33, 2, np.float64, seed).gram for seed in (0, 1))
    arguments = (backend, first, second, generate_permutations(10, 33))
    expected = fallbacks.compute_permuted_products(*arguments)
    monkeypatch.setattr(fallbacks, "MAX_TASK_INDICES", 3 * 33)
    np.testing.assert_array_equal(fallbacks.compute_permuted_products(*arguments), expected)


@pytest.mark.parametrize("element_type", [np.float16, np.float32, np.float64, np.int8, np.uint64])
def test_gather_rows(backend, element_type):
    for shape in SHAPES:
        rows, expected = build_row_set(*shape, element_type)
        assert_within(backend.gather_rows(rows), expected, 0)


def test_gather_rows_returns_a_copy(backend):
    values = generate_rows(4, 3, np.float64)
    assert not np.shares_memory(backend.gather_rows(RowSet((values,), 9.0)), values)


def test_project_rows(backend, dtype):
    for row_count, column_count in SHAPES:
        rows, values = build_row_set(row_count, column_count, dtype)
        direction = generate_rows(1, column_count, np.float64, seed=2)[0]
        actual = backend.project_rows(rows, direction)
        assert_within(
            actual, values @ direction, TOLERANCE[np.float64] * abs(values) @ abs(direction)
        )
        order = np.random.default_rng(3).permutation(row_count)
        assert_within(backend.project_rows(rows.select_rows(order), direction), actual[order], 0)


def test_compute_column_sums(backend, dtype, monkeypatch):
    monkeypatch.setattr(fallbacks, "MAX_SEGMENT_VALUES", 100)
    for (row_count, column_count), bin_count in itertools.product(SHAPES, (3, 5, 40)):
        rows, values = build_row_set(row_count, column_count, dtype)
        edges = generate_edges(0, row_count, bin_count, seed=4)
        indicators = build_indicators(edges, row_count)
        addends = np.column_stack([values, (values**2).sum(axis=1)])
        max_error = TOLERANCE[np.float64] * indicators @ abs(addends)
        assert_within(backend.compute_column_sums(rows, edges), indicators @ addends, max_error)


@parametrize_kernel
@pytest.mark.parametrize("weight_factor_count", [0, 2])
def test_compute_gradient(backend, dtype, kernel, weight_factor_count):
    m, n = 23, 44
    values = generate_rows(m + n, 3, dtype)
    case = build_array_case(values, kernel).select_precision(backend)
    gram = case.gram._replace(centering_offsets=np.ones((1, m + n)))  # which must be ignored
    blocks = [
        *build_two_sample_blocks(m, n),
        Block(0, m, 0, m, BlockShape.DIAGONAL),
        Block(0, m, n, m + n, BlockShape.DIAGONAL),
    ]
    block_weights = [1.0, 0.5, -2.0, 3.0, -1.5]
    masks = np.array([build_mask(block, m + n) for block in blocks])
    weights, pair_weights = np.tensordot(block_weights, masks, 1), []
    for seed in range(weight_factor_count):
        other = get_case("single_kernel", m + n, 2, dtype, seed + 1).select_precision(backend)
        pair_weights.append(other.gram._replace(centering_offsets=np.full((1, m + n), 0.25)))
        weights = weights * (other.matrices[0] - 0.5)
    expected = compute_reference_gradient(kernel, values, weights)
    # Central differences limit the float64 comparison.
    max_error = max(case.tolerance, 1e-8) * abs(expected).max()
    expected_totals, scales = (
        (dense * masks[:3]).sum(axis=(1, 2)) for dense in (case.matrices, case.scales)
    )
    for start, stop in ((0, m + n), (0, m), (m, m + n)):
        total, gradient = backend.compute_gradient(
            gram, blocks, block_weights, (start, stop), pair_weights
        )
        assert_within(gradient, expected[start:stop], max_error)
        assert abs(total - expected_totals @ block_weights[:3]) <= case.tolerance * scales.sum()


@pytest.mark.parametrize("name", ["single_kernel", "categories"])
def test_pack_reference(backend, dtype, name):
    window_size, reference_size = 4, 70
    case = get_case(name, reference_size + 6, 9, dtype).select_precision(backend)
    (values,), matrix = case.gram.rows.arrays, np.float64(case.matrices[0])
    reference_rows = case.gram.rows._replace(arrays=(values[:reference_size],))
    packed = backend.pack_reference(
        case.gram._replace(rows=reference_rows, kernels=case.gram.kernels[:1])
    )
    if packed is None:
        pytest.skip("the backend does not pack references")
    later_sums = reference_sums = np.empty(0)
    for stop in range(reference_size + 1, len(values) + 1):
        window = slice(max(reference_size, stop - window_size), stop)
        later_sums, reference_sums, *totals = packed.extend_sums(
            values[window], later_sums, reference_sums
        )
        expected_later_sums = np.triu(matrix[window, window], 1).sum(axis=1)
        expected_reference_sums = matrix[window, :reference_size].sum(axis=1)
        assert_within(later_sums, expected_later_sums, case.tolerance * window_size)
        assert_within(reference_sums, expected_reference_sums, case.tolerance * reference_size)
        assert totals == pytest.approx([later_sums.sum(), reference_sums.sum()], rel=1e-14)


def describe_task(backend, shared, first, second):
    return type(backend), shared + first * second


@pytest.mark.parametrize("has_dask_arrays", [False, True])
def test_map_tasks(backend, has_dask_arrays):
    if has_dask_arrays:
        pytest.importorskip("dask")
    results = backend.map_tasks(
        describe_task, 100, [(2, 3), (1, 1), (5, 2)], 1.0, has_dask_arrays=has_dask_arrays
    )
    assert list(results) == [(type(backend), value) for value in (106, 101, 110)]


def test_bits_are_independent_of_the_thread_count(create_backend, dtype):
    if is_interpreted(create_backend(ExecutionContext())):
        pytest.skip("the interpreter runs one program at a time")
    row_count = 450
    blocks, upper_block = build_two_sample_blocks(200, 250), build_upper_block(0, row_count)
    edges = generate_edges(0, row_count, 40, seed=4)
    matrix = generate_rows(row_count, 9, np.float64)
    case = build_array_case(generate_rows(row_count, 2, dtype), mk.Gaussian(1.0))
    rows, _ = build_row_set(300_000, 1, dtype)
    masks = build_masks([2] * (row_count // 2) + [1] * (row_count % 2))

    def run_operations(n_threads):
        with create_backend(ExecutionContext(n_threads)) as backend:
            gram = case.select_precision(backend).gram
            sums, forms = backend.compute_quadratic_forms(
                gram, blocks, generate_assignments(20, row_count)[1], 0.3
            )
            results = [
                *sums,
                forms,
                *backend.compute_sums([gram], blocks, totals=[(0, 0)], row_sums=[(0,)]),
                backend.multiply_gram(gram, blocks, matrix),
                *backend.compute_gradient(gram, blocks, [1.0, 2.0, -1.0], (0, row_count)),
                backend.evaluate_block(gram, upper_block),
                *backend.compute_bin_sums(gram, upper_block, edges, edges, totals=[(0, 0)]),
                backend.compute_permuted_products(gram, gram, generate_permutations(3, row_count)),
                backend.compute_xor_products(gram, gram, masks)[1],
                backend.compute_column_sums(rows, np.array([0, 1000, rows.row_count])),
            ]
        return [np.asarray(result).tobytes() for result in results]

    assert run_operations(1) == run_operations(2)
