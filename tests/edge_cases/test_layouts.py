"""Every shape, dtype and stride gives the result of a float64 copy; unsupported arrays raise."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mmdkit as mk
import reference
from mmdkit.exceptions import DataError, InfiniteValueError, MissingValueError
from support import list_kernels

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "g", ">f4", ">i2"]
X, Y = np.random.default_rng(0).normal(size=(2, 9, 3))


def copy_with_negative_strides(values):
    buffer = np.zeros([3 * length for length in values.shape], values.dtype)
    view = buffer[(slice(None, None, -3),) * values.ndim]
    view[...] = values
    return view


def copy_unaligned(values):
    return np.frombuffer(b" " + values.tobytes(), values.dtype, offset=1).reshape(values.shape)


def copy_to_record_field(values):
    records = np.zeros(values.shape, [("flag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    copy_with_negative_strides,
    copy_unaligned,
    copy_to_record_field,
    lambda values: np.broadcast_to(values[:1], values.shape),
    lambda values: np.broadcast_to(values[..., :1], values.shape),
    lambda values: values.astype(object),
    np.ma.array,
]
ROW_SHAPES = st.one_of(st.just(()), st.tuples(st.integers(1, 35)), st.just((2, 3)))


@st.composite
def draw_array(draw, row_count, row_shape):
    rng, dtype = np.random.default_rng(draw(st.integers(0, 99))), draw(st.sampled_from(DTYPES))
    values = rng.uniform(0 if dtype[0] in "u?" else -4, 4, size=(row_count, *row_shape))
    return draw(st.sampled_from(LAYOUTS))((values > 2 if dtype == "?" else values).astype(dtype))


def copy_as_float64(array):
    return np.array(array, dtype=np.float64)


def get_tolerance(*samples):
    return 1e-6 if all(sample.dtype.char in "ef" for sample in samples) else 1e-12


@pytest.mark.filterwarnings("ignore::mmdkit.exceptions.InconclusiveWarning")  # tiny samples
@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    st.data(),
    st.integers(2, 100),
    st.integers(2, 100),
    ROW_SHAPES,
    st.sampled_from(list_kernels(4)),
)
def test_mmd2_matches_reference(data, m, n, row_shape, kernel):
    x, y = data.draw(draw_array(m, row_shape)), data.draw(draw_array(n, row_shape))
    matrix = reference.compute_pooled_gram(kernel, copy_as_float64(x), copy_as_float64(y))
    tolerance = get_tolerance(x, y) * reference.get_kernel_scale(kernel, matrix)
    expected = pytest.approx(reference.compute_mmd2_from_gram(matrix, m), rel=0, abs=tolerance)
    assert mk.mmd2(x, y, kernel=kernel) == expected
    # block_size=1 keeps repeated rows in the statistic.
    assert mk.mmd_test(x, y, kernel=kernel, block_size=1, rng=0).statistic == expected


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.data(), st.integers(4, 100), ROW_SHAPES, ROW_SHAPES)
def test_hsic_matches_reference(data, row_count, shape_x, shape_y):
    x, y = data.draw(draw_array(row_count, shape_x)), data.draw(draw_array(row_count, shape_y))
    kernels = [
        mk.Gaussian(reference.compute_median_distance(copy_as_float64(sample))) for sample in (x, y)
    ]
    expected = reference.compute_hsic(copy_as_float64(x), copy_as_float64(y), *kernels)
    assert mk.hsic(x, y) == pytest.approx(expected, rel=0, abs=get_tolerance(x, y))


@pytest.mark.filterwarnings("ignore::mmdkit.exceptions.InconclusiveWarning")  # constant samples
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.data(),
    st.integers(250, 700),
    ROW_SHAPES,
    st.sampled_from(["gaussian", "energy", "linear"]),
    st.sampled_from(["binned", "nystrom", "linear"]),
)
def test_methods_that_reorder_rows_match_float64_copy(data, row_count, row_shape, kernel, method):
    x, y = (
        data.draw(draw_array(row_count, row_shape)),
        data.draw(draw_array(row_count + 7, row_shape)),
    )
    actual, expected = (
        mk.mmd_test(*samples, kernel=kernel, method=method, rng=0)
        for samples in ((x, y), (copy_as_float64(x), copy_as_float64(y)))
    )
    assert actual.statistic == pytest.approx(expected.statistic, abs=100 * get_tolerance(x, y))


def replace_with_object(value):
    objects = X.astype(object)
    objects[4, 1] = value
    return objects


@pytest.mark.parametrize("function", [mk.mmd2, mk.mmd_test, mk.mmd_interval, mk.hsic, mk.witness])
@pytest.mark.parametrize(
    ("x", "error_class", "location", "message"),
    [
        (np.ma.array(X, mask=X[4, 1] == X), MissingValueError, (4, 1), "x has a missing value"),
        (X + 0j, DataError, None, "x is complex"),
        (replace_with_object(None), MissingValueError, (4, 1), "x has a missing value"),
        (replace_with_object(-np.inf), InfiniteValueError, (4, 1), "x has an infinite value"),
        (replace_with_object(1j), DataError, (4, 1), "x contains 1j at row 4, column 1"),
        (replace_with_object([1, 2]), DataError, (4, 1), "x contains .* at row 4, column 1"),
    ],
)
def test_unsupported_array_raises(function, x, error_class, location, message):
    with pytest.raises(error_class, match=message) as raised:
        function(x, Y)
    assert raised.value.argument == "x"
    assert (raised.value.row, raised.value.column) == (location or (None, None))
