"""16-bit integer products: where they are used, and the accuracy contract there and elsewhere."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

import mmdkit as mk
import reference
from mmdkit._backends.cpu import quantization
from mmdkit._backends.cpu.extension import ACTIVE_ISA, core
from support import TOLERANCE

ROW_COUNT, COLUMN_COUNT = 1000, 270  # two slices and a partial one
TEST_OPTIONS = {"scale": False, "block_size": 1, "n_resamples": 199, "rng": 0}
requires_integers = pytest.mark.skipif(ACTIVE_ISA == "baseline", reason="needs AVX2")


def generate_rows(name, row_count=2 * ROW_COUNT, column_count=COLUMN_COUNT, seed=0):
    """Return float32 rows, of which each half is a sample."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(row_count, column_count))
    match name:
        case "offset":
            rows += 300
        case "rectified":
            rows = np.maximum(rows + 1, 0)
        case "decaying":
            rows /= np.arange(1, column_count + 1) ** 0.3
        case "duplicates":
            rows = rows[rng.integers(row_count // 4, size=row_count)]
        case "three rows":
            rows = rows[rng.integers(3, size=row_count)]
        case "hundred rows":
            rows = rows[rng.integers(100, size=row_count)]
        case "binary":
            rows = rows > 0
        case "near-binary":  # no value repeats, but all would round alike without noise
            rows = np.sign(rows) + 1e-5 * rows
        case "sparse":
            rows *= rng.random(rows.shape) < 0.05
        case "far samples":
            rows[row_count // 2 :] += 30
        case "far clusters":
            rows += 30 * rng.integers(2, size=(row_count, 1))
        case "loose clusters":  # the errors of a row's pairs have the same sign
            rows += 5 * rng.integers(2, size=(row_count, 1))
        case "near-equal":
            rows = rows[rng.integers(3, size=row_count)] + 1e-5 * rows
        case "outlier":
            rows[7] *= 1e5
        case "tiny":
            rows *= 1e-8
        case "constant slice":
            rows[:, :128] = rows[0, :128]
        case _:
            assert name == "normal"
    return rows.astype(np.float32)


def compute_gram(kernel, rows):
    """Return the reference Gram matrix, from a float64 metric to save time and memory."""
    rows = rows.astype(np.float64)
    if isinstance(kernel, mk.Polynomial):
        return (rows @ rows.T / rows.shape[1] + kernel.coef0) ** kernel.degree
    distances = np.append(0, pdist(rows))
    values = reference.compute_gram(kernel, [0], distances).ravel().astype(np.float64)
    return squareform(values[1:]) + values[0] * np.eye(len(rows))


def compute_median_distance(rows):
    return reference.compute_median_distance(rows[::40])


def detect_integer_use(monkeypatch, function):
    """Whether the result of function() changes if the core finds every chunk too inaccurate."""
    result = function()
    with monkeypatch.context() as context:
        context.setattr(quantization, "MAX_ENTRY_ERROR", 1e-300)
        return not np.array_equal(result, function())


def assert_meets_contract(rows, kernel, m=ROW_COUNT):
    matrix = compute_gram(kernel, rows)
    max_error = TOLERANCE[np.float32] * reference.get_kernel_scale(kernel, matrix)
    expected = reference.compute_mmd2_from_gram(matrix, m)
    assert abs(mk.mmd2(rows[:m], rows[m:], kernel=kernel) - expected) <= max_error
    for method in ("binned", "permutation"):
        actual, exact = (
            mk.mmd_test(data[:m], data[m:], kernel=kernel, method=method, **TEST_OPTIONS)
            for data in (rows, rows.astype(np.float64))
        )
        assert abs(actual.statistic - expected) <= max_error
        null_errors = np.abs(actual.null_distribution - exact.null_distribution)
        assert null_errors.max() <= 1e-3 * exact.null_distribution.std()


DATA_NAMES = [
    "normal", "offset", "rectified", "decaying", "duplicates", "three rows", "hundred rows",
    "binary", "near-binary", "sparse", "far samples", "far clusters", "loose clusters",
    "near-equal", "outlier", "tiny", "constant slice",
]  # fmt: skip


@pytest.mark.parametrize("name", DATA_NAMES)
def test_gaussian_kernel_meets_the_contract(name):
    rows = generate_rows(name)
    assert_meets_contract(rows, mk.Gaussian(compute_median_distance(rows)))


@pytest.mark.parametrize("name", ["normal", "offset", "rectified", "duplicates", "outlier"])
def test_polynomial_kernel_meets_the_contract(name):
    assert_meets_contract(generate_rows(name) / np.float32(3), mk.Polynomial())


@pytest.mark.parametrize(
    "kernel",
    [
        mk.Gaussian(3),
        mk.Gaussian(300),
        mk.Laplacian(23),
        mk.Energy(),
        mk.Matern(40),
        mk.Matern(30, nu=2.5),
        mk.RationalQuadratic(23),
        mk.Gaussian(40) * mk.RationalQuadratic(40) + 3 * mk.Gaussian(23),
    ],
    ids=repr,
)
def test_other_kernels_meet_the_contract(kernel):
    assert_meets_contract(generate_rows("duplicates"), kernel)


@pytest.mark.parametrize("bandwidth", [1e-3, 1])
def test_tiny_bandwidth_meets_the_contract(bandwidth):
    rows = generate_rows("duplicates")
    rows += np.float32(bandwidth / 20) * generate_rows("normal", seed=1)
    assert_meets_contract(rows, mk.Gaussian(bandwidth))


@pytest.mark.parametrize(("m", "n"), [(10, 1500), (100, 100), (1003, 1301)])
def test_other_sample_sizes_meet_the_contract(m, n):
    assert_meets_contract(generate_rows("normal", m + n), mk.Gaussian(23), m)


def test_null_draws_of_very_wide_rows_meet_the_contract():
    rows = generate_rows("normal", column_count=2048)
    actual, exact = (
        mk.mmd_test(*np.split(data, 2), kernel=mk.Gaussian(64), **TEST_OPTIONS).null_distribution
        for data in (rows, rows.astype(np.float64))
    )
    assert np.abs(actual - exact).max() <= 1e-3 * exact.std()


def test_hsic_meets_the_contract():
    x = generate_rows("normal", ROW_COUNT)
    y, kernel = np.tanh(x) * np.float32(1.5), mk.Gaussian(23)
    expected = reference.compute_hsic_from_grams(compute_gram(kernel, x), compute_gram(kernel, y))
    actual = mk.hsic(x, y, kernel_x=kernel, kernel_y=kernel)
    assert abs(actual - expected) <= TOLERANCE[np.float32]


@requires_integers
@pytest.mark.parametrize(
    "function",
    [
        mk.mmd2,
        mk.hsic,
        lambda x, y: mk.mmd_test(x, y, rng=0).null_distribution,
        lambda x, y: mk.mmd_test(x, y, method="permutation", rng=0).null_distribution,
        lambda x, y: mk.kid(x / 3, y / 3).estimate,
        lambda x, y: mk.cmmd(x / 16, y / 16).estimate,
        lambda x, y: mk.DriftDetector(x, scale=False, rng=0).test(y).statistic,
    ],
    ids=["mmd2", "hsic", "binned", "permutation", "kid", "cmmd", "detector"],
)
def test_statistics_use_integers(monkeypatch, function):
    x, y = np.split(generate_rows("normal"), 2)
    assert detect_integer_use(monkeypatch, lambda: function(x, y))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: mk.witness(x, y)(x),
        lambda x, y: mk.Gaussian(23)(x, y),
        lambda x, y: mk.mmd2(x[:999], y),
        lambda x, y: mk.mmd2(x, y, kernel=mk.Gaussian(8)),
        lambda x, y: mk.mmd2(x, y, kernel="laplacian"),
        lambda x, y: mk.mmd2(x, y, kernel="energy"),
        lambda x, y: mk.mmd2(x.astype(np.float64), y.astype(np.float64)),
        lambda x, y: mk.mmd2(*np.split(generate_rows("near-equal"), 2)),
    ],
    ids=["witness", "entries", "small", "narrow", "laplacian", "energy", "float64", "near-equal"],
)
def test_other_results_use_floats(monkeypatch, function):
    x, y = np.split(generate_rows("normal"), 2)
    assert not detect_integer_use(monkeypatch, lambda: function(x, y))


def test_results_do_not_depend_on_the_thread_count():
    rows = generate_rows("normal")
    rows[500] *= 100  # these chunks fall back to floats: at a panel, and at a tile
    rows[1200:1240] = rows[1200]
    results = [
        mk.mmd_test(*np.split(rows, 2), method="permutation", n_threads=count, **TEST_OPTIONS)
        for count in (1, 2, 5)
    ]
    assert len({(result.statistic, result.null_distribution.tobytes()) for result in results}) == 1


def evaluate_metric(rows, metric, max_error, categorical_column_count=0):
    """Return the core's float32 values of `metric` between the two halves of `rows`."""
    kernel = core.Kernel([1.0], [[core.Factor(metric, core.ProfileKind.POWER)]])
    row_set, size = core.RowSet([rows], categorical_column_count), len(rows) // 2
    source = core.GramSource.from_kernels(row_set, [kernel], None, max_error)
    blocks = core.BlockList([0], [size], [size], [2 * size], [core.BlockShape.FULL], [0], [0])
    loop = core.TileLoop([source], blocks, 192, True, core.ParallelOptions(1))
    return core.evaluate_block(loop).reshape(size, size)


@requires_integers
@pytest.mark.parametrize("metric", [core.Metric.SQUARED_EUCLIDEAN, core.Metric.DOT])
@pytest.mark.parametrize("name", ["normal", "binary", "sparse", "decaying", "hundred rows"])
@pytest.mark.parametrize("column_count", [97, 128, 300])
def test_core_enforces_the_error_bound(metric, name, column_count):
    rows = generate_rows(name, 2 * 203, column_count)
    float_values = evaluate_metric(rows, metric, 0)
    errors = evaluate_metric(rows, metric, np.inf) - float_values
    rms_error = float(np.sqrt(np.mean(errors**2)))
    assert 0 < rms_error < 3e-5 * rows.var(axis=0).sum()
    assert abs(errors.mean()) < 0.05 * rms_error
    assert np.array_equal(evaluate_metric(rows, metric, 0.7 * rms_error), float_values)


def test_inner_products_do_not_overflow():
    rng = np.random.default_rng(0)
    for direction in (np.ones(256), np.eye(256)[0], np.eye(256)[:2].sum(axis=0)):
        rows = np.outer(rng.uniform(-1, 1, 200), direction).astype(np.float32)
        actual, expected = (evaluate_metric(rows, core.Metric.DOT, limit) for limit in (np.inf, 0))
        assert np.abs(actual - expected).max() < 2e-4 * direction.sum()


def test_categorical_columns_use_floats():
    rows = generate_rows("binary", 200)
    actual, expected = (
        evaluate_metric(rows, core.Metric.SQUARED_EUCLIDEAN, limit, categorical_column_count=2)
        for limit in (np.inf, 0)
    )
    assert np.array_equal(actual, expected)


@pytest.mark.parametrize("max_error", [-1.0, np.nan])
def test_invalid_error_bound_raises(max_error):
    with pytest.raises(ValueError, match="max_metric_error must be at least 0"):
        evaluate_metric(generate_rows("normal", 4), core.Metric.DOT, max_error)
