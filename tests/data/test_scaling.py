"""Column scales: which data gets them, what sets them, and how later data reuses them."""

import pickle

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
from mmdkit._data.column_statistics import MIN_INDICATOR_DEVIATION, ColumnStatistics
from mmdkit._data.samples import validate_two_samples
from mmdkit._data.scaling import ScalingPolicy
from mmdkit.exceptions import ColumnMismatchError, KernelError, OptionError
from support import assert_level, count_rejections

COLUMN_GENERATORS = {
    "income": lambda rng, count: rng.lognormal(10.5, 0.5, count),
    "balance": lambda rng, count: rng.normal(0, 30_000, count),
    "age": lambda rng, count: rng.normal(40, 10, count),
    "height": lambda rng, count: rng.normal(170, 9, count),
    "flag": lambda rng, count: rng.random(count) < 0.02,
}
COLUMN_SETS = [
    ["income", "age"],
    ["income", "age", "height"],
    ["income", "balance", "age"],
    ["flag", "income", "balance", "age", "height"],
]


def generate_people(rng, row_count=300, columns=("income", "age"), age_shift=0.0):
    frame = pd.DataFrame({name: COLUMN_GENERATORS[name](rng, row_count) for name in columns})
    return frame.assign(age=frame.age + age_shift).astype(float)


def summarize_column(values):
    mean, deviation, _ = np.concatenate(ColumnStatistics.from_values([values[:, None]]))
    return mean, deviation


def is_scaled_by_tests(x, y):
    return validate_two_samples(x, y, scaling=ScalingPolicy.MIXED_UNITS).rows.is_scaled


@pytest.mark.parametrize("columns", COLUMN_SETS, ids="+".join)
@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray])
def test_age_shift_beside_income_is_found(columns, convert):
    def run_mmd_test(rng):
        x, y = (convert(generate_people(rng, 200, columns, shift)) for shift in (0, 30))
        return mk.mmd_test(x, y, rng=rng, n_resamples=99)

    def run_hsic_test(rng):
        frame = generate_people(rng, 100, columns)
        return mk.hsic_test(convert(frame), frame.age, rng=rng, n_resamples=99)

    assert count_rejections(run_mmd_test, 20) == count_rejections(run_hsic_test, 20) == 20


@pytest.mark.parametrize("method", ["fuse", "aggregate", "nystrom", "spectral", "linear"])
def test_every_method_scales_arrays(method):
    rng = np.random.default_rng(0)
    x, y = (generate_people(rng, 700, age_shift=shift).to_numpy() for shift in (0, 30))
    result = mk.mmd_test(x, y, method=method, rng=0)
    assert result.scaled and result.pvalue < 0.002


def test_scaled_arrays_keep_the_level():
    def run_trial(rng):
        rows = generate_people(rng, 160).to_numpy()
        return mk.mmd_test(rows[:30], rows[30:], rng=rng, n_resamples=39)

    assert_level(count_rejections(run_trial, 400), 400)


@pytest.mark.parametrize("is_discrete", [False, True])
def test_scaling_depends_only_on_pooled_rows(is_discrete):
    rng, decisions = np.random.default_rng(0), []
    for ratio in np.linspace(9, 11, 30):  # around the limit
        rows = rng.normal(size=(400, 2)) * [1, ratio]
        rows[:, 0] = np.sign(rows[:, 0]) if is_discrete else rows[:, 0]
        order = rng.permutation(400)
        first, second = (
            validate_two_samples(*samples, scaling=ScalingPolicy.MIXED_UNITS).rows
            for samples in (np.split(rows, [200]), np.split(np.asfortranarray(rows[order]), [30]))
        )
        np.testing.assert_array_equal(np.vstack(first.arrays)[order], np.vstack(second.arrays))
        decisions.append(first.is_scaled)
    assert 0 < sum(decisions) < 30


@pytest.mark.parametrize("outlier", [3e5, 1e9, -1e300])
@pytest.mark.parametrize("outlier_count", [1, 15])
def test_outliers_neither_cause_nor_prevent_scaling(outlier, outlier_count):
    rng = np.random.default_rng(0)
    mixed, uniform = generate_people(rng, 500).to_numpy(copy=True), rng.normal(size=(500, 2))
    mixed[:outlier_count, 1] = uniform[:outlier_count, 1] = outlier
    assert is_scaled_by_tests(mixed[::2], mixed[1::2])
    assert not is_scaled_by_tests(uniform[::2], uniform[1::2])


def generate_pixels(rng):
    radii = np.hypot(*np.mgrid[-14:14, -14:14])
    is_lit = rng.random((600, 28, 28)) < np.exp(-(radii**2) / 12) * (radii < 11)
    return (is_lit * rng.integers(1, 256, is_lit.shape)).astype(np.uint8)


@pytest.mark.parametrize(
    "generate_rows",
    [
        generate_pixels,
        lambda rng: generate_pixels(rng)[:, ::4, ::4] / 255,
        lambda rng: rng.normal(size=(600, 64)).astype(np.float32) / np.sqrt(np.arange(1, 65)),
        lambda rng: rng.normal(-1, 1, (600, 128)).clip(0) * rng.lognormal(0, 0.7, 128),
        lambda rng: np.eye(5)[rng.choice(5, 600, p=[0.6, 0.3, 0.05, 0.04, 0.01])],
    ],
)
def test_pixels_and_embeddings_keep_their_values(generate_rows):
    x, y = np.split(generate_rows(np.random.default_rng(0)), 2)
    result = mk.mmd_test(x, y, rng=0, n_resamples=99)
    assert not result.scaled
    assert result.to_dict() == mk.mmd_test(x, y, rng=0, n_resamples=99, scale=False).to_dict()


@pytest.mark.parametrize("function", [mk.mmd2, mk.hsic])
def test_statistics_scale_only_frames_with_unset_bandwidth(function):
    rng = np.random.default_rng(0)
    x, y = generate_people(rng), generate_people(rng, age_shift=5)
    arrays, unscaled = (x.to_numpy(), y.to_numpy()), function(x, y, scale=False)
    assert function(*arrays) == unscaled != function(x, y) == function(*arrays, scale=True)
    assert function(x * [1e-3, 365], y * [1e-3, 365]) == pytest.approx(function(x, y), abs=1e-12)
    kernels = dict.fromkeys(["kernel"] if function is mk.mmd2 else ["kernel_x", "kernel_y"])
    for kernel in (mk.Gaussian(5), "energy"):
        options = dict.fromkeys(kernels, kernel)
        assert function(x, y, **options) == function(x, y, scale=False, **options)


def test_scaled_result_is_repeated_with_its_kernel():
    rng = np.random.default_rng(0)
    x, y = generate_people(rng), generate_people(rng)
    result = mk.mmd_test(x, y, rng=0)
    repeated = mk.mmd_test(x, y, kernel=result.kernel, scale=result.scaled, rng=result.seed)
    assert result.scaled is True and repeated.to_dict() == result.to_dict()
    for target, scale in ((y.age, True), (rng.normal(size=(300, 4)), (True, False))):
        result = mk.hsic_test(x, target, rng=0, n_resamples=99)
        kernels = dict(zip(("kernel_x", "kernel_y"), result.kernel, strict=True))
        repeated = mk.hsic_test(x, target, scale=scale, rng=0, n_resamples=99, **kernels)
        assert result.scaled is True and repeated.to_dict() == result.to_dict()


@pytest.mark.parametrize("scale", [None, "yes", 1])
def test_invalid_scale_raises(scale):
    with pytest.raises(OptionError) as raised:
        mk.mmd2([1, 2], [3, 4], scale=scale)
    assert (raised.value.option, raised.value.value) == ("scale", scale)


@pytest.mark.parametrize("sentinels", [[-999], [9999], [1e9], [-999, 9999, 1e9], [np.inf]])
@pytest.mark.parametrize(
    "generate_values",
    [
        lambda rng: rng.normal(37, 0.5, 1000),
        lambda rng: rng.normal(500, 100, 1000),
        lambda rng: rng.lognormal(3, 1, 1000),
        lambda rng: rng.poisson(0.3, 1000).astype(float),
        lambda rng: rng.exponential(20, 1000) * (rng.random(1000) < 0.1),
    ],
)
def test_sentinels_set_no_scale(sentinels, generate_values):
    values = generate_values(np.random.default_rng(0))
    expected_mean, expected_deviation = summarize_column(values)
    mean, deviation = summarize_column(np.append(values, np.repeat(sentinels, 30)))
    assert deviation == pytest.approx(expected_deviation, rel=0.15)
    assert mean == pytest.approx(expected_mean, abs=0.1 * deviation)
    assert 0.6 * values.std() < deviation < 1.1 * values.std()


def test_scattered_outliers_set_no_scale():
    values = np.append(np.random.default_rng(0).normal(size=1000), np.geomspace(5, 1e9, 30))
    assert 1 < summarize_column(values)[1] < 1.4


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.arange(1000) < 300, np.sqrt(0.21)),
        (np.arange(1000) < 1, MIN_INDICATOR_DEVIATION),
        (np.repeat([0, 7, -999], [950, 20, 30]), 7 * MIN_INDICATOR_DEVIATION),
        (np.repeat([0.7 - 0.4, 0.1 + 0.2, 1.3], [600, 399, 1]), MIN_INDICATOR_DEVIATION),
        (np.repeat([0.7 - 0.4, 0.1 + 0.2], 5), 0),
        (np.array([-1.5e308, 1.5e308]), 1.5e308),
        (np.array([0, 2e-300]), 1e-300),
    ],
)
def test_deviation_of_discrete_column(values, expected):
    assert summarize_column(values)[1] == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("affected_count", [1, 20])
def test_shift_is_found_among_sentinels(affected_count):
    rng = np.random.default_rng(0)
    reference, batch = rng.normal(37, 0.5, size=(2, 1000, 20))
    batch[:, 0] += 1
    for rows in (reference, batch):
        rows[:, :affected_count][rng.random((1000, affected_count)) < 0.03] = -999
    assert mk.mmd_test(pd.DataFrame(reference), pd.DataFrame(batch), rng=0).pvalue == 0.001
    assert mk.DriftDetector(reference, rng=0).test(batch).drifted_columns == [0]


def test_fitted_kernel_is_one_function_on_all_data():
    rng = np.random.default_rng(0)
    x, y = (generate_people(rng, 50).assign(plan=rng.choice(["a", "b"], 50)) for _ in range(2))
    kernel = mk.Gaussian().fit_bandwidth(x, y)
    expected = mk.Gaussian()(x, y)
    assert not np.allclose(mk.Gaussian()(x[:3], y[:4]), expected[:3, :4])
    for later_x in (x[:3], x.iloc[:3, ::-1], x[:3].to_numpy()):
        np.testing.assert_allclose(kernel(later_x, y[:4]), expected[:3, :4], atol=1e-14)
    assert mk.mmd2(x, y, kernel=kernel) == mk.mmd2(x, y)
    assert kernel.bandwidth == mk.mmd_test(x, y, rng=0).kernel.bandwidth
    assert {pickle.loads(pickle.dumps(kernel))} == {kernel} != {mk.Gaussian().fit_bandwidth(x)}
    assert mk.Laplacian().fit_bandwidth([0, 1, 3]) == mk.Laplacian(2)


def test_fitted_scales_are_never_ignored():
    frame = generate_people(np.random.default_rng(0), 50)
    kernel = mk.Gaussian().fit_bandwidth(frame)
    with pytest.raises(OptionError, match="scale=False contradicts"):
        mk.mmd2(frame, frame, kernel=kernel, scale=False)
    with pytest.raises(KernelError, match="holds fitted column scales"):
        mk.mmd2(frame, frame, kernel=kernel + mk.Linear())
    with pytest.raises(KernelError, match="holds fitted column scales"):
        mk.DriftDetector(frame, kernel=kernel)
    for other in (frame.rename(columns={"age": "years"}), np.ones((4, 3))):
        with pytest.raises(ColumnMismatchError, match="the kernel was fitted to"):
            kernel(other, other)
