"""Data scaled by 1e-150 to 1e150 gives the unscaled result, or raises `NumericRangeError`."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import mmdkit as mk
from mmdkit.exceptions import NumericRangeError
from support import TOLERANCE

X, Y = np.random.default_rng(0).normal(size=(2, 70, 10))
Y = Y + 0.2 * X**2
# Each kernel with its degree of homogeneity: k(c x, c y) = c**degree * k(x, y).
KERNELS = [
    (mk.Gaussian(), 0),
    (mk.Laplacian(norm="l1"), 0),
    (mk.Matern(nu=2.5), 0),
    (mk.RationalQuadratic(alpha=2.7), 0),
    (mk.Delta(), 0),
    (mk.Energy(), 1),
    (mk.Linear(), 2),
    (mk.Polynomial(2, coef0=0), 4),
    (lambda a, b: a @ b.T, 2),
]


def bind_mmd_test(method):
    def run_test(x, y, kernel):
        result = mk.mmd_test(x, y, kernel=kernel, method=method, rng=0)
        return result.statistic, result.pvalue

    return run_test


def bind_hsic_test(method):
    def run_test(x, y, kernel):
        result = mk.hsic_test(x, Y, kernel_x=kernel, method=method, rng=0)
        return result.statistic, result.pvalue

    return run_test


def run_relative_test(x, y, kernel):
    result = mk.relative_test(x[:35], y, x[35:], kernel=kernel)
    return result.statistic, result.pvalue


CALLS = [
    run_relative_test,
    lambda x, y, kernel: (mk.kid(x, y, kernel=kernel).standard_error, 0),
    lambda x, y, kernel: (mk.mmd2(x, y, kernel=kernel, estimator="biased"), 0),
    lambda x, y, kernel: (mk.mmd_interval(x, y, kernel=kernel).high, 0),
    lambda x, y, kernel: (mk.witness(x, y, kernel=kernel)(x[:1])[0], 0),
    *map(bind_mmd_test, ["auto", "spectral", "linear", "nystrom"]),
    *map(bind_hsic_test, ["auto", "gamma", "spectral", "nystrom"]),
]


@pytest.mark.filterwarnings(
    "ignore::mmdkit.exceptions.InconclusiveWarning"
)  # Delta is constant here
@pytest.mark.parametrize("call", CALLS, ids=range(len(CALLS)))
@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(KERNELS), st.integers(-500, 500), st.booleans())
@example(KERNELS[0], 500, False)
@example(KERNELS[0], -500, False)
@example(KERNELS[-1], 80, False)
@example(KERNELS[-1], -80, False)
def test_result_is_scale_equivariant(call, case, exponent, use_float32):
    (kernel, degree), dtype = case, np.float32 if use_float32 else np.float64
    exponent = exponent // 5 if use_float32 else exponent
    x, y = X.astype(dtype), Y.astype(dtype)
    value, pvalue = call(x, y, kernel)
    try:
        scaled_value, scaled_pvalue = call(np.ldexp(x, exponent), np.ldexp(y, exponent), kernel)
    except NumericRangeError as error:
        assert "rescale" in str(error) and abs(exponent * degree) > 280
        return
    unscaled = np.ldexp(scaled_value, -exponent * degree)
    assert unscaled == pytest.approx(value, rel=1e3 * TOLERANCE[dtype], abs=TOLERANCE[dtype])
    assert scaled_pvalue == pytest.approx(pvalue, abs=0.003)


@pytest.mark.parametrize("method", ["fuse", "aggregate", "mcdiarmid", "bernstein"])
@pytest.mark.parametrize("scale_factor", [2.0**-500, 2.0**500])
def test_bounded_kernel_methods_are_scale_invariant(method, scale_factor):
    unscaled, scaled = (
        mk.mmd_test(X * factor, Y * factor, method=method, rng=0) for factor in (1, scale_factor)
    )
    assert (scaled.statistic, scaled.pvalue) == pytest.approx((unscaled.statistic, unscaled.pvalue))


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("scale_factor", [2.0**-500, 2.0**-120, 2.0**120, 2.0**500])
def test_detectors_are_scale_invariant(scale_factor, scale):
    def compute_outputs(x, y):
        result = mk.DriftDetector(x, scale=scale, rng=0).test(y)
        detector = mk.OnlineDriftDetector(x, window=5, ert=50, scale=scale, rng=0)
        updates = [detector.update(rows).statistic[-1] for rows in (y[:50], y[50:51])]
        return [result.statistic, result.pvalue, *result.columns.values(), *updates]

    assert compute_outputs(X * scale_factor, Y * scale_factor) == pytest.approx(
        compute_outputs(X, Y), abs=1e-5
    )


@pytest.mark.parametrize("scale_factor", [5e-324, 1e-160, 1e160, 1e307])
@pytest.mark.parametrize("function", [mk.mmd2, mk.mmd_test, mk.hsic, mk.hsic_test, mk.witness])
def test_overflow_or_underflow_of_squares_raises(function, scale_factor):
    with pytest.raises(NumericRangeError, match="rescale the data"):
        function(X * scale_factor, Y * scale_factor)


def test_overflowing_kernel_weight_raises():
    with pytest.raises(NumericRangeError, match="rescale the data"):
        mk.mmd2(0 * X, 0 * Y, kernel=1e308 * mk.Gaussian())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_overflowing_null_statistics_raise():
    x = X.copy()
    x[1] = 1e60  # not among the rows that set the scale of a callable kernel's null statistics
    with pytest.raises(NumericRangeError, match="overflow"):
        mk.mmd_test(x, Y, kernel=lambda a, b: a @ b.T, rng=0)
