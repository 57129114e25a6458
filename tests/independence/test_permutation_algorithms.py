"""Each algorithm's draws match the reference under the same permutations."""

import numpy as np
import pytest

import mmdkit as mk
import reference
from mmdkit._backends import host
from mmdkit._backends.cpu import CpuBackend
from mmdkit._execution.context import ExecutionContext
from mmdkit._independence import permutation_algorithms, xor_draws
from mmdkit._resampling.xor_permutations import XorPermutations

GAUSSIAN, ENERGY, LINEAR = mk.Gaussian(1), mk.Energy(), mk.Linear()
SEED = 1


def list_xor_permutations(row_count, resample_count, block_size=1):
    """Returns the [draw, row] index of the row of y that each row of x is paired with."""
    group = XorPermutations(row_count, resample_count, SEED, block_size)
    orders = [group.generate_order(ExecutionContext(), k) for k in range(group.coset_count)]
    cosets, shifts = np.divmod(group.select_draws(), group.group_size)
    shifted = np.arange(row_count) ^ (shifts[:, None] & group.masks)
    return np.array(orders)[cosets[:, None], shifted][:, np.argsort(orders[0])]


def assert_draws_match(x, kernel_x, y, kernel_y, permutations, step=1):
    """Compares the statistic and every `step`-th draw. The first permutation is the identity."""
    options = {"n_resamples": len(permutations) - 1, "block_size": 1, "alpha": 0.5, "rng": SEED}
    result = mk.hsic_test(x, y, kernel_x=kernel_x, kernel_y=kernel_y, scale=False, **options)
    a, b = (
        reference.apply_u_centering(reference.compute_gram(kernel, rows, rows)).astype(float)
        for kernel, rows in ((kernel_x, x), (kernel_y, y))
    )
    divisor = len(x) * (len(x) - 3)
    expected = [np.vdot(a, b[p].take(p, axis=1)) / divisor for p in permutations[::step]]
    deviation = np.sqrt(2 * (a**2).sum() * (b**2).sum() / divisor**3)
    actual = np.append(result.statistic, result.null_distribution)[::step]
    assert actual == pytest.approx(expected, rel=0, abs=1e-3 * deviation)


@pytest.fixture
def xor_passes(monkeypatch):
    """The arguments of each call of `compute_xor_products`."""
    calls, compute_xor_products = [], CpuBackend.compute_xor_products

    def record_call(*arguments, **options):
        calls.append(arguments)
        return compute_xor_products(*arguments, **options)

    monkeypatch.setattr(CpuBackend, "compute_xor_products", record_call)
    return calls


@pytest.mark.parametrize(
    ("row_count", "resample_count", "block_size"),
    [(128, 999, 1), (151, 19, 1), (1023, 1024, 1), (2500, 2047, 1), (700, 99, 9), (320, 999, 20)],
)
def test_xor_permutations_are_distinct_and_move_whole_blocks(row_count, resample_count, block_size):
    permutations = list_xor_permutations(row_count, resample_count, block_size)
    rows, moved_count = np.arange(row_count), row_count - row_count % block_size
    assert len({permutation.tobytes() for permutation in permutations}) == resample_count + 1
    assert (permutations[0] == rows).all()
    assert (np.sort(permutations) == rows).all()
    assert (permutations[:, moved_count:] == rows[moved_count:]).all()
    blocks = permutations[:, :moved_count].reshape(len(permutations), -1, block_size)
    assert (blocks == blocks[:, :, :1] // block_size * block_size + np.arange(block_size)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("row_count", "resample_count", "step", "pass_count"),
    [(128, 127, 1, 1), (151, 255, 1, 2), (255, 300, 7, 3), (1151, 1024, 256, 2)],
)
def test_xor_draws_match_the_reference(
    row_count, resample_count, step, pass_count, dtype, xor_passes
):
    x, noise = np.random.default_rng(row_count).normal(size=(2, row_count, 1)).astype(dtype)
    permutations = list_xor_permutations(row_count, resample_count)
    assert_draws_match(x, GAUSSIAN, x + noise, ENERGY, permutations, step)
    assert len(xor_passes) == pass_count


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("transform", "kernel"),
    [
        (lambda values: values > 2, GAUSSIAN),
        (lambda values: values * (values > 1.5), mk.Polynomial(2)),
        (lambda values: values.round(1), mk.Delta()),
        (lambda values: 1 / values, ENERGY),
        (lambda values: 1e4 + 1 / values, LINEAR),
        (lambda values: values, mk.Gaussian(300)),
    ],
    ids=["rare flags", "zero-inflated", "categories", "heavy tails", "offset", "wide bandwidth"],
)
def test_xor_draws_match_the_reference_on_ill_conditioned_data(transform, kernel, dtype):
    x, y = transform(np.random.default_rng(0).normal(size=(2, 300))).astype(dtype)
    assert_draws_match(x, kernel, y, kernel, list_xor_permutations(300, 39))


def test_pass_is_repeated_if_its_products_could_underflow(xor_passes):
    x, y = np.random.default_rng(0).normal(size=(2, 150, 100))
    assert_draws_match(x, GAUSSIAN, y, GAUSSIAN, list_xor_permutations(150, 39))
    assert len(xor_passes) == 2


def test_pass_is_repeated_if_the_landmarks_are_outliers(xor_passes):
    x, y = np.random.default_rng(0).normal(size=(2, 1000))
    order = XorPermutations(1000, 19, SEED).generate_order(ExecutionContext(), 0)
    for values in (x, y):
        values[order[: xor_draws.LANDMARK_COUNT]] += 1e3
    assert_draws_match(x, LINEAR, y, LINEAR, list_xor_permutations(1000, 19), step=4)
    assert len(xor_passes) == 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("row_count", [300, 4000])
def test_rare_flags_get_the_exact_pvalue_with_ties(row_count, dtype):
    x, y = np.random.default_rng(0).random((2, row_count)) < row_count**-0.5
    result = mk.hsic_test(x.astype(dtype), y.astype(dtype), rng=SEED)
    assert (result.method, result.level) == ("permutation", "exact")
    # The statistic is a function of the number of rows that have both flags.
    counts = (x & y[list_xor_permutations(row_count, 999)]).sum(axis=1)
    tied_draws = result.null_distribution[counts[1:] == counts[0]]
    assert len(tied_draws) > 10
    assert result.pvalue == (1 + np.sum(result.null_distribution >= tied_draws.min())) / 1000


def test_draws_of_wide_float32_rows_meet_the_contract():
    x, y = np.random.default_rng(0).normal(size=(2, 1100, 128)).astype(np.float32)
    kernels = {"kernel_x": mk.Gaussian(16), "kernel_y": mk.Gaussian(16)}
    actual, expected = (
        mk.hsic_test(x.astype(dtype), y.astype(dtype), rng=SEED, **kernels).null_distribution
        for dtype in (np.float32, np.float64)
    )
    assert np.abs(actual - expected).max() <= 1e-3 * expected.std()


@pytest.mark.parametrize("kernel", [ENERGY, LINEAR])
def test_closed_form_draws_match_the_reference(kernel, monkeypatch, xor_passes):
    monkeypatch.setattr(permutation_algorithms, "CLOSED_FORM_COST", 1)
    x, y = np.random.default_rng(0).standard_cauchy((2, 520))
    permutations = host.generate_permutations(ExecutionContext(), SEED, 0, 9, 520)
    permutations[0] = np.arange(520)
    assert_draws_match(x, kernel, y, kernel, permutations)
    assert not xor_passes
