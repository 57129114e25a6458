"""Data that maximizes accumulated rounding error or cancellation."""

import numpy as np
import pytest

import mmdkit as mk
import reference
from support import TOLERANCE, list_kernels

DTYPES = [np.float32, np.float64]
# These kernels have specialized algorithms, which are selected above a few hundred rows.
SPECIALIZED_KERNELS = [mk.Laplacian(1), mk.Energy(), mk.Linear()]


def set_first_row_outlier(rng, rows):
    rows[0] = 1e15
    return rows


def set_middle_row_outlier(rng, rows):
    rows[len(rows) // 2] = -1e8
    return rows


def shift_random_rows(rng, rows):
    return rows + 1e6 * (rng.random((len(rows), 1)) < 0.2)


def shift_first_sample(rng, rows):
    return rows + 1e6 * (np.arange(len(rows)) < len(rows) // 2)[:, None]


def duplicate_first_row(rng, rows):
    return np.where(rng.random((len(rows), 1)) < 0.9, rows[0], rows)


def generate_binary_values(rng, rows):
    probabilities = np.where(np.arange(len(rows)) < len(rows) // 2, 0.1, 0.9)
    return 0.7 * (rng.random(rows.shape) < probabilities[:, None])


def keep_rows(rng, rows):
    return rows


TRANSFORMS = [
    set_first_row_outlier,
    set_middle_row_outlier,
    shift_random_rows,
    shift_first_sample,
    duplicate_first_row,
]


def generate_samples(transform, row_count, column_count, dtype, seed=0):
    rng = np.random.default_rng(seed)
    return np.split(
        transform(rng, rng.normal(size=(row_count, column_count))).astype(dtype), [row_count // 2]
    )


def assert_mmd2_matches_reference(x, y, kernel):
    matrix = reference.compute_pooled_gram(kernel, x, y)
    values = [
        mk.mmd2(x, y, kernel=kernel),
        mk.mmd_test(x, y, kernel=kernel, n_resamples=39, rng=0).statistic,
        mk.mmd_interval(x, y, kernel=kernel).estimate,
    ]
    tolerance = TOLERANCE[x.dtype.type] * reference.get_kernel_scale(kernel, matrix)
    assert values == pytest.approx(
        [reference.compute_mmd2_from_gram(matrix, len(x))] * 3, rel=0, abs=tolerance
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("column_count", [1, 20])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_mmd2_matches_reference(transform, column_count, dtype):
    x, y = generate_samples(transform, 81, column_count, dtype)
    for kernel in list_kernels(column_count**0.5):
        assert_mmd2_matches_reference(x, y, kernel)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_specialized_algorithms_match_reference(transform):
    x, y = generate_samples(transform, 520, 1, np.float64)
    for kernel in SPECIALIZED_KERNELS:
        assert_mmd2_matches_reference(x, y, kernel)


@pytest.mark.parametrize(
    ("row_count", "column_count", "dtype"),
    [(70, 1, np.float32), (70, 20, np.float32), (70, 20, np.float64), (520, 1, np.float64)],
)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_hsic_matches_reference(transform, row_count, column_count, dtype):
    x, noise = (
        np.vstack(generate_samples(function, row_count, column_count, dtype))
        for function in (transform, keep_rows)
    )
    y = np.sin(noise)
    for kernel in [mk.Gaussian(column_count**0.5), *SPECIALIZED_KERNELS[1:]]:
        gram_x, gram_y = reference.compute_gram(kernel, x, x), reference.compute_gram(kernel, y, y)
        scale = reference.get_kernel_scale(kernel, gram_x) * reference.get_kernel_scale(
            kernel, gram_y
        )
        assert mk.hsic(x, y, kernel_x=kernel, kernel_y=kernel) == pytest.approx(
            reference.compute_hsic_from_grams(gram_x, gram_y), rel=0, abs=TOLERANCE[dtype] * scale
        )


@pytest.mark.parametrize("column_count", [128, 20_000])
@pytest.mark.parametrize("transform", [keep_rows, duplicate_first_row, generate_binary_values])
def test_high_dimensional_rows_match_reference(transform, column_count):
    x, y = generate_samples(transform, 66, column_count, np.float32)
    # reference.compute_gram is too slow for this many columns.
    pooled = np.vstack([x, y]).astype(np.float64)
    products = np.array(
        [(pooled * row).sum(axis=1) for row in pooled], dtype=reference.ExtendedFloat
    )
    squared_distances = np.array(
        [((pooled - row) ** 2).sum(axis=1) for row in pooled], dtype=reference.ExtendedFloat
    )
    for kernel, matrix in [
        (mk.Gaussian(column_count**0.5 / 2), np.exp(-2 * squared_distances / column_count)),
        (mk.Energy(), -np.sqrt(squared_distances)),
        (mk.Polynomial(), (products / column_count + 1) ** 3),
    ]:
        for dtype in DTYPES:
            tolerance = TOLERANCE[dtype] * reference.get_kernel_scale(kernel, matrix)
            assert mk.mmd2(x.astype(dtype), y.astype(dtype), kernel=kernel) == pytest.approx(
                reference.compute_mmd2_from_gram(matrix, len(x)), rel=0, abs=tolerance
            )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_rounding_does_not_lower_pvalue(transform, dtype):
    """With two rows against seventy, every group assignment is enumerated."""
    rows = np.vstack(generate_samples(transform, 72, 12, dtype))
    row_indices, column_indices = np.triu_indices(len(rows), 1)
    for kernel in [mk.Gaussian(3), mk.Energy(), mk.Linear()]:
        matrix = reference.apply_u_centering(reference.compute_gram(kernel, rows, rows))
        values = matrix[row_indices, column_indices]  # MMD² is a positive multiple of these values
        exact_pvalue = np.mean(values >= values[0] - 1e-9 * np.abs(values).max())
        result = mk.mmd_test(rows[:2], rows[2:], kernel=kernel, n_resamples=3000)
        assert result.pvalue >= exact_pvalue - 0.005


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "transform", [set_first_row_outlier, shift_random_rows, duplicate_first_row]
)
@pytest.mark.parametrize("method", ["permutation", "binned", "fuse", "spectral", "nystrom"])
def test_large_shift_is_detected(method, transform, dtype):
    x, y = generate_samples(transform, 240, 12, dtype)
    assert mk.mmd_test(x, y + 1, method=method, n_resamples=99, rng=0).pvalue == 0.01
