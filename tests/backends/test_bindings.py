"""The compiled core validates its own arguments, whatever the Python layer passes to it."""

import gc
import weakref

import numpy as np
import pytest

from mmdkit._backends.cpu.extension import core

ROW_COUNT, COLUMN_COUNT = 6, 3
VALUES = np.random.default_rng(0).normal(size=(ROW_COUNT, COLUMN_COUNT))
ASSIGNMENTS = np.array([[0b000111], [0b101010]], dtype=np.uint64)
EDGES = np.array([0, 2, ROW_COUNT])
SERIAL = core.ParallelOptions(1)
FACTOR = core.Factor(core.Metric.SQUARED_EUCLIDEAN, core.ProfileKind.EXPONENTIAL)
KERNEL = core.Kernel([1.0], [[FACTOR]])
ROWS = core.RowSet([VALUES])
SOURCE = core.GramSource.from_kernels(ROWS, [KERNEL])
TWO_KERNEL_SOURCE = core.GramSource.from_kernels(ROWS, [KERNEL, KERNEL])
FULL, UPPER, OFF_DIAGONAL, DIAGONAL = core.BlockShape


def build_blocks(shape=FULL, row_stop=ROW_COUNT, column_stop=ROW_COUNT, count=1):
    fields = (0, row_stop, 0, column_stop, shape, 0, 0)
    return core.BlockList(*([field] * count for field in fields))


def build_loop(*sources, chunk_size=192, part_count=1, **block_options):
    blocks = build_blocks(**block_options)
    return core.TileLoop(sources or [SOURCE], blocks, chunk_size, False, SERIAL, 0, part_count)


def build_callback_source(result):
    return core.GramSource.from_callback(lambda *_: result, ROW_COUNT)


LOOP = build_loop()
PAIR_LOOP = build_loop(SOURCE, SOURCE, shape=OFF_DIAGONAL)
SQUARE = np.eye(ROW_COUNT)

# The name of each function, and valid values for all its arguments.
VALID_ARGUMENTS = {
    "Factor": {"metric": core.Metric.DOT, "profile": core.ProfileKind.POWER, "exponent": 2.0},
    "Kernel": {"weights": [1.0], "factors": [[FACTOR]]},
    "RowSet": {
        "arrays": [VALUES],
        "categorical_column_count": 0,
        "row_indices": np.array([5, 0, 0]),
        "origin": np.zeros(COLUMN_COUNT),
    },
    "BlockList": {
        "row_starts": [1],
        "row_stops": [4],
        "column_starts": [1],
        "column_stops": [4],
        "shapes": [UPPER],
        "row_outputs": [0],
        "column_outputs": [None],
    },
    "from_kernels": {"rows": ROWS, "kernels": [KERNEL], "centering_offsets": SQUARE[:1]},
    "from_table": {"table": SQUARE[None], "centering_offsets": SQUARE[:1]},
    "from_callback": {"evaluate_chunk": max, "row_count": 6, "centering_offsets": SQUARE[:1]},
    "ParallelOptions": {"thread_count": 1},
    "TileLoop": {
        "sources": [SOURCE],
        "blocks": build_blocks(),
        "chunk_size": 192,
        "use_float32": False,
        "parallel": SERIAL,
        "part_index": 1,
        "part_count": 2,
    },
    "compute_sums": {"loop": LOOP, "totals": [(0, 0, 0)], "row_sums": [(0,)]},
    "compute_quadratic_forms": {
        "loop": LOOP,
        "totals": [],
        "row_sums": [],
        "assignments": ASSIGNMENTS,
        "fraction": 0.5,
        "scale_factor": 1.0,
    },
    "compute_bin_sums": {"loop": LOOP, "totals": [], "row_edges": EDGES, "column_edges": EDGES},
    "compute_gradient": {
        "loop": LOOP,
        "block_weights": [1.0],
        "gradient_start": 0,
        "gradient_stop": ROW_COUNT,
    },
    "multiply_gram": {"loop": LOOP, "matrix": VALUES},
    "merge_neighbors": {
        "loop": LOOP,
        "distances": np.full((ROW_COUNT, 2), np.inf),
        "indices": np.full((ROW_COUNT, 2), -1),
        "tie_keys": SQUARE[0],
    },
    "evaluate_block": {"loop": LOOP},
    "StoredGramPair": {"loop": PAIR_LOOP, "scale_factors": (1.0, 1.0)},
    "compute_permuted_products": {"permutations": np.arange(ROW_COUNT)[None], "parallel": SERIAL},
    "compute_xor_products": {
        "loop": build_loop(SOURCE, SOURCE, chunk_size=128, shape=UPPER),
        "masks": np.array([3, 3, 3, 3, 1, 1]),
        "scale_factors": [1.0, 1.0],
        "band_size": 64,
        "totals": [(0, 1)],
        "row_sums": [(1,)],
    },
    "copy_range": {"values": SQUARE[0], "low": 0.5, "high": 2.0},
    "run_batched_tests": {
        "problems": [core.RowSet([VALUES[:2], VALUES[2:]])],
        "seeds": ASSIGNMENTS[0],
        "kernel": KERNEL,
        "uses_median": True,
        "draw_count": 9,
        "parallel": SERIAL,
    },
    "compute_median_differences": {"sorted_columns": (np.arange(6.0),), "parallel": SERIAL},
    "factor_gaussian_kernel": {
        "values": SQUARE[0],
        "bandwidth": 1.0,
        "max_rank": 4,
        "tolerance": 0.0,
    },
    "screen_variables": {
        "values": (VALUES[:4],),
        "bandwidths": (None,),
        "target_rows": (np.array([0, 2, 3, 5]),),
        "seeds": ASSIGNMENTS[0],
        "target_features": VALUES,
        "max_rank": 4,
        "tolerance": 0.0,
        "draw_count": 9,
        "parallel": SERIAL,
    },
    "compute_eigenvalues": {"symmetric": SQUARE},
    "whiten_rows": {"gram_matrix": SQUARE, "rows": SQUARE[:2]},
    "multiply_transposed": {"a": VALUES, "b": SQUARE, "parallel": SERIAL},
    "gather_rows": {"rows": ROWS},
    "project_rows": {"rows": ROWS, "direction": VALUES[0]},
    "compute_column_sums": {"rows": ROWS, "edges": EDGES, "parallel": SERIAL},
    "compute_chebyshev_moments": {
        "rows": ROWS,
        "edges": EDGES,
        "centers": VALUES[0],
        "half_widths": VALUES[0],
        "term_counts": np.array([2, 3, 4]),
        "parallel": SERIAL,
    },
    "compute_univariate_row_sums": {
        "steps": SQUARE[0],
        "decay": 0.0,
        "weights": SQUARE,
        "parallel": SERIAL,
    },
    "compute_univariate_forms": {
        "steps": SQUARE[0],
        "decay": 0.0,
        "assignments": ASSIGNMENTS,
        "fraction": 0.5,
        "parallel": SERIAL,
    },
    "compute_distance_products": {"points": np.sort(VALUES.T[:2]), "parallel": SERIAL},
    "PackedReference": {"rows": ROWS, "kernel": KERNEL, "use_float32": False},
    "extend_sums": {"window": VALUES[:3], "later_sums": np.ones(2), "reference_sums": np.ones(2)},
    "generate_assignments": {
        "seed": 0,
        "start": 0,
        "count": 2,
        "unit_count": 6,
        "first_group_size": 3,
        "parallel": SERIAL,
    },
    "generate_permutations": {"seed": 0, "start": 0, "count": 2, "size": 6, "parallel": SERIAL},
    "list_members": {"assignments": ASSIGNMENTS, "first_group_size": 3, "parallel": SERIAL},
    "sum_members": {"assignments": ASSIGNMENTS, "values": VALUES, "parallel": SERIAL},
}
ARRAY_PARAMETERS = [
    (name, parameter)
    for name, arguments in VALID_ARGUMENTS.items()
    for parameter, value in arguments.items()
    if isinstance(value, np.ndarray)
]

# (function, parameter, invalid values, a pattern for the message)
INVALID_VALUES = [
    ("Factor", "exponent", [-1.0, 0.5, 1e30, np.nan], "exponent"),
    (
        "run_batched_tests",
        "problems",
        [[ROWS], [core.RowSet([VALUES[:1], VALUES])]],
        "problem|sample",
    ),
    ("run_batched_tests", "kernel", [core.Kernel([1.0], [[FACTOR, FACTOR]])], "kernel"),
    ("run_batched_tests", "draw_count", [0], "draw_count"),
    ("compute_median_differences", "sorted_columns", [[None], [VALUES]], "sorted_columns"),
    ("factor_gaussian_kernel", "bandwidth", [0.0, -1.0, np.inf, np.nan], "bandwidth"),
    ("factor_gaussian_kernel", "max_rank", [0, 2**20], "max_rank"),
    ("screen_variables", "values", [[None], [VALUES[:3]], [VALUES[0]]], "values"),
    ("screen_variables", "bandwidths", [[], [1.0]], "bandwidths|values"),
    (
        "screen_variables",
        "target_rows",
        [[], [[0]], [[0, 1, 2, 6]], [[-1, 0, 1, 2]]],
        "target_rows",
    ),
    ("Kernel", "weights", [[], [1.0, 1.0]], "weights"),
    ("Kernel", "factors", [[], [[]]], "factors"),
    ("RowSet", "arrays", [[], [VALUES[0]], [VALUES[None]], [VALUES[:, :0]]], "arrays"),
    ("RowSet", "arrays", [[VALUES, SQUARE]], "arrays"),
    ("RowSet", "categorical_column_count", [-1, COLUMN_COUNT + 1], "categorical_column_count"),
    ("RowSet", "row_indices", [[0, -1], [ROW_COUNT], [2**32], [-(2**63)]], "row_indices"),
    ("RowSet", "origin", [np.zeros(2), np.zeros(4)], "origin"),
    ("BlockList", "row_starts", [[-1], [5], [0]], "block 0"),
    ("BlockList", "column_stops", [[0], [5]], "block 0"),
    ("BlockList", "shapes", [[], [FULL, FULL]], "every field"),
    ("BlockList", "row_outputs", [[-1], [2**63 - 1]], "row_output"),
    ("BlockList", "column_outputs", [[-2]], "column_output"),
    ("from_kernels", "kernels", [[]], "kernels"),
    ("from_kernels", "centering_offsets", [SQUARE[:2], SQUARE[:1, 1:]], "centering_offsets"),
    ("from_table", "table", [VALUES[None], VALUES.T[None], SQUARE[None][:0]], "table"),
    ("from_callback", "row_count", [-1], "row_count"),
    ("ParallelOptions", "thread_count", [0, -1], "thread_count"),
    (
        "TileLoop",
        "sources",
        [[], [SOURCE, core.GramSource.from_table(SQUARE[None, 1:, 1:])]],
        "sources",
    ),
    ("TileLoop", "blocks", [build_blocks(row_stop=7)], "row_stop"),
    ("TileLoop", "blocks", [build_blocks(column_stop=2**62)], "column_stop"),
    ("TileLoop", "chunk_size", [0, -1, 2**63 - 1], "chunk_size"),
    ("TileLoop", "part_index", [-1, 2], "part_index"),
    ("TileLoop", "part_count", [0, 2**62], "part_count"),
    ("compute_sums", "totals", [[()], [(0,) * 4], [(1,)], [(0, -1)]], "totals"),
    ("compute_sums", "row_sums", [[()], [(0,) * 4], [(1,)]], "row_sums"),
    ("compute_sums", "loop", [build_loop(shape=DIAGONAL)], "DIAGONAL"),
    ("compute_quadratic_forms", "assignments", [ASSIGNMENTS[:, :0]], "assignments"),
    ("compute_quadratic_forms", "scale_factor", [0.0, np.inf, np.nan], "scale factor"),
    ("compute_bin_sums", "row_edges", [[0], [1, 6], [0, 5], [0, 4, 2, 6]], "row_edges"),
    ("compute_bin_sums", "column_edges", [EDGES[:0], EDGES[1:], EDGES[::-1]], "column_edges"),
    ("compute_bin_sums", "weights", [np.ones(5), np.ones((6, 1))], "weights"),
    ("compute_chebyshev_moments", "weights", [np.ones(5)], "weights"),
    ("compute_bin_sums", "loop", [build_loop(count=0), build_loop(count=2)], "1 block"),
    ("compute_gradient", "block_weights", [[], [1.0, 1.0]], "block_weights"),
    ("compute_gradient", "gradient_start", [-1, 1, 7], "gradient"),
    ("compute_gradient", "gradient_stop", [-1, 5, 7], "gradient"),
    ("compute_gradient", "loop", [build_loop(build_callback_source(SQUARE))], "built-in kernel"),
    ("compute_gradient", "loop", [build_loop(SOURCE, TWO_KERNEL_SOURCE)], "pair weights"),
    ("multiply_gram", "matrix", [VALUES[1:], VALUES.repeat(2, axis=0)], "matrix"),
    (
        "merge_neighbors",
        "loop",
        [build_loop(TWO_KERNEL_SOURCE), build_loop(shape=DIAGONAL)],
        "loop",
    ),
    ("merge_neighbors", "distances", [VALUES[1:, :2]], "distances"),
    ("merge_neighbors", "indices", [np.full((ROW_COUNT, 3), -1)], "indices must have shape"),
    ("merge_neighbors", "indices", [np.full((ROW_COUNT, 2), i) for i in (-2, 6)], "of indices"),
    ("merge_neighbors", "tie_keys", [SQUARE[0, 1:]], "tie_keys"),
    ("evaluate_block", "loop", [build_loop(count=0), build_loop(part_count=2)], "loop"),
    ("evaluate_block", "loop", [build_loop(build_callback_source(VALUES))], "evaluate_chunk"),
    ("StoredGramPair", "loop", [build_loop(shape=OFF_DIAGONAL)], "2 kernels"),
    ("StoredGramPair", "loop", [build_loop(SOURCE, SOURCE)], "OFF_DIAGONAL"),
    ("StoredGramPair", "scale_factors", [(1.0, -1.0)], "scale factor"),
    ("compute_permuted_products", "permutations", [[[0, 1, 2, 3, 4]]], "permutations"),
    (
        "compute_permuted_products",
        "permutations",
        [[[0, 1, 2, 3, 4, index]] for index in (-1, ROW_COUNT, 2**16 + 5)],
        "permutation",
    ),
    ("compute_xor_products", "loop", [build_loop(shape=UPPER, chunk_size=128)], "2 sources"),
    ("compute_xor_products", "loop", [build_loop(SOURCE, SOURCE, chunk_size=128)], "UPPER"),
    ("compute_xor_products", "loop", [build_loop(SOURCE, SOURCE, shape=UPPER)], "chunk_size"),
    ("compute_xor_products", "masks", [[0] * 5, [-1] * 6, [2] * 6, [3] * 6, [7] * 6], "masks"),
    ("compute_xor_products", "masks", [[1, 1, 3, 3, 3, 3], [3, 3, 3, 1, 1, 1]], "masks"),
    ("compute_xor_products", "scale_factors", [[1.0], [1.0, np.nan]], "scale.factor"),
    ("compute_xor_products", "band_size", [0, 32, 96, 256], "band_size"),
    ("compute_xor_products", "totals", [[(0, 2)]], "totals"),
    ("copy_range", "low", [0.0, 3.0, np.nan], "low"),
    ("compute_eigenvalues", "symmetric", [VALUES, VALUES.T, SQUARE[:0, :0]], "symmetric"),
    ("whiten_rows", "gram_matrix", [VALUES], "gram_matrix"),
    ("whiten_rows", "rows", [VALUES], "rows"),
    ("multiply_transposed", "b", [VALUES.T], "b must"),
    ("project_rows", "direction", [np.ones(2), np.ones(4)], "direction"),
    ("compute_column_sums", "edges", [[0], [1, 6], [0, 5], [0, 4, 2, 6]], "edges"),
    ("compute_chebyshev_moments", "rows", [core.RowSet([np.ones((6, 4))])], "column_count"),
    ("compute_chebyshev_moments", "edges", [[1, 6], [0, 5]], "edges"),
    ("compute_chebyshev_moments", "centers", [np.ones(2)], "centers"),
    ("compute_chebyshev_moments", "term_counts", [[3, 3], [3, 3, 1], [3, 3, 2000]], "term_counts"),
    ("compute_univariate_row_sums", "weights", [VALUES], "weights"),
    ("compute_univariate_forms", "steps", [np.ones(65)], "assignments"),
    ("compute_distance_products", "points", [SQUARE[:1], SQUARE[:3]], "points"),
    ("extend_sums", "window", [VALUES[:0], VALUES[:4], VALUES[:3, :2]], "window"),
    ("extend_sums", "reference_sums", [np.ones(1), np.ones(3)], "reference_sums"),
    ("generate_assignments", "count", [-1], "count"),
    ("generate_assignments", "unit_count", [0, 2**63 - 1], "unit_count"),
    ("generate_assignments", "first_group_size", [-1, 7], "first_group_size"),
    ("generate_permutations", "size", [-1, 2**63 - 1], "size"),
    ("list_members", "first_group_size", [-1, 2, 4, 65], "first_group_size"),
    ("sum_members", "values", [np.ones((65, 1))], "assignments"),
]

UNSUPPORTED_DTYPES = [
    np.dtype(np.float64).newbyteorder(),
    np.dtype(np.int16).newbyteorder(),
    np.dtype(np.complex64),
    np.dtype(object),
    np.dtype("datetime64[s]"),
    np.dtype("timedelta64[s]"),
    np.dtype("S8"),
    np.dtype("U1"),
    np.dtype("V2"),
    np.dtypes.StringDType(),
    np.dtype([("field", np.float64)]),
    *([np.dtype(np.longdouble)] if np.dtype(np.longdouble).itemsize > 8 else []),
]


def call_core(name, **overrides):
    owners = (
        core,
        core.GramSource,
        core.StoredGramPair(PAIR_LOOP, (1.0, 1.0)),
        core.PackedReference(ROWS, KERNEL, False),
    )
    (function,) = (getattr(owner, name) for owner in owners if hasattr(owner, name))
    return function(**VALID_ARGUMENTS[name] | overrides)


def misalign_array(array):
    buffer = np.zeros(array.nbytes + 1, dtype=np.uint8)
    copy = buffer[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def test_every_function_has_valid_arguments_listed():
    names = {name for name, value in vars(core).items() if callable(value) and name[0] != "_"}
    without_arguments = {"get_thread_limit", "has_openmp", "GramSource"}
    enums = {"Metric", "ProfileKind", "BlockShape"}
    assert names - VALID_ARGUMENTS.keys() == without_arguments | enums


@pytest.mark.parametrize("name", VALID_ARGUMENTS)
def test_valid_arguments_are_accepted(name):
    assert call_core(name) is not None


@pytest.mark.parametrize(
    ("name", "parameter", "value", "pattern"),
    [
        pytest.param(name, parameter, value, pattern, id=f"{name}-{parameter}")
        for name, parameter, values, pattern in INVALID_VALUES
        for value in values
    ],
)
def test_invalid_value_raises_value_error(name, parameter, value, pattern):
    with pytest.raises(ValueError, match=pattern):
        call_core(name, **{parameter: value})


@pytest.mark.parametrize("name", VALID_ARGUMENTS)
def test_wrong_type_raises_type_error(name):
    for parameter, valid_value in VALID_ARGUMENTS[name].items():
        invalid_values = [object(), "text"]
        if isinstance(valid_value, list) and valid_value and parameter[-7:] != "outputs":
            invalid_values.append([None])
        if type(valid_value).__module__ == core.RowSet.__module__:
            invalid_values.append(None)
        for value in invalid_values:
            with pytest.raises(TypeError):
                call_core(name, **{parameter: value})


@pytest.mark.parametrize(("name", "parameter"), ARRAY_PARAMETERS)
def test_lossy_array_cast_raises_type_error(name, parameter):
    array = VALID_ARGUMENTS[name][parameter]
    with pytest.raises(TypeError):
        call_core(name, **{parameter: array.astype(complex if array.dtype.kind == "f" else float)})


@pytest.mark.parametrize(("name", "parameter"), ARRAY_PARAMETERS)
def test_wrong_dimension_count_raises_value_error(name, parameter):
    array = VALID_ARGUMENTS[name][parameter]
    for value in (array[0, ...], array[None], array[..., None]):
        with pytest.raises(ValueError, match=f"{parameter} must have shape"):
            call_core(name, **{parameter: value})


@pytest.mark.parametrize(
    ("name", "parameter"), [pair for pair in ARRAY_PARAMETERS if pair[1] != "window"]
)
def test_misaligned_array_raises_value_error(name, parameter):
    with pytest.raises(ValueError, match=f"{parameter} must be aligned"):
        call_core(name, **{parameter: misalign_array(VALID_ARGUMENTS[name][parameter])})


def test_misaligned_rows_are_read_correctly():
    np.testing.assert_array_equal(core.gather_rows(core.RowSet([misalign_array(VALUES)])), VALUES)


def test_byte_swapped_and_strided_matrices_are_converted():
    expected = call_core("multiply_gram")
    for matrix in (VALUES.astype(VALUES.dtype.newbyteorder()), np.asfortranarray(VALUES)):
        np.testing.assert_array_equal(call_core("multiply_gram", matrix=matrix), expected)


def assert_rows_are_rejected(dtype):
    values = np.zeros((3, COLUMN_COUNT), dtype)
    with pytest.raises(TypeError, match=r"arrays must have .* dtype"):
        core.RowSet([VALUES, values])
    with pytest.raises(TypeError, match=r"window must have .* dtype"):
        call_core("extend_sums", window=values)


@pytest.mark.parametrize("dtype", UNSUPPORTED_DTYPES, ids=str)
def test_unsupported_row_dtype_raises_type_error(dtype):
    assert_rows_are_rejected(dtype)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "float8_e4m3fn", "int4"])
def test_extension_row_dtype_raises_type_error(name):
    """Some of these have the `kind` of a NumPy dtype, but not its bit layout."""
    assert_rows_are_rejected(getattr(pytest.importorskip("ml_dtypes"), name))


def test_callback_source_requires_one_thread():
    with pytest.raises(ValueError, match="thread_count"):
        sources = [build_callback_source(SQUARE)]
        call_core("TileLoop", sources=sources, parallel=core.ParallelOptions(2))


@pytest.mark.parametrize("result", [None, "text", SQUARE.astype(complex)], ids=type)
def test_invalid_callback_result_raises(result):
    with pytest.raises((TypeError, ValueError)):
        core.evaluate_block(build_loop(build_callback_source(result)))


def test_stored_pair_rejects_more_rows_than_its_indices_address():
    row_count = 2**16 + 1
    source = core.GramSource.from_kernels(core.RowSet([np.zeros((row_count, 1))]), [KERNEL])
    loop = build_loop(source, source, shape=OFF_DIAGONAL, row_stop=row_count, column_stop=row_count)
    with pytest.raises(ValueError, match="row count"):
        core.StoredGramPair(loop, (1.0, 1.0))


@pytest.mark.parametrize("shape", [FULL, UPPER, OFF_DIAGONAL])
def test_empty_blocks_sum_to_zero(shape):
    loop = build_loop(shape=shape, row_stop=0, column_stop=0)
    for name in ("compute_sums", "compute_quadratic_forms", "compute_bin_sums", "compute_gradient"):
        assert not any(result.any() for result in call_core(name, loop=loop))
    assert not call_core("multiply_gram", loop=loop).any()
    assert core.evaluate_block(loop).shape == (1, 0)


def test_loop_keeps_its_arrays_alive():
    values, offsets = VALUES.copy(), np.zeros((1, ROW_COUNT))
    references = [weakref.ref(values), weakref.ref(offsets)]
    loop = build_loop(core.GramSource.from_kernels(core.RowSet([values]), [KERNEL], offsets))
    del values, offsets
    gc.collect()
    assert all(reference() is not None for reference in references)
    np.testing.assert_array_equal(core.evaluate_block(loop), core.evaluate_block(LOOP))
    del loop
    assert all(reference() is None for reference in references)
