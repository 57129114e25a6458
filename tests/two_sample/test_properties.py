"""Identities that hold for any data."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mmdkit as mk
from support import list_kernels

quick_settings = settings(max_examples=60, deadline=None, derandomize=True, database=None)


@st.composite
def generate_samples(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    m, n, column_count = (
        draw(st.integers(2, 150)),
        draw(st.integers(2, 150)),
        draw(st.integers(1, 20)),
    )
    pooled = rng.normal(size=(m + n, column_count)).round(draw(st.integers(0, 3)))
    return pooled[:m], pooled[m:], rng


@quick_settings
@given(generate_samples(), st.sampled_from(list_kernels(2)))
def test_mmd2_is_invariant_to_row_and_sample_order(data, kernel):
    x, y, rng = data
    shuffled = mk.mmd2(rng.permutation(y), rng.permutation(x), kernel=kernel)
    assert shuffled == pytest.approx(mk.mmd2(x, y, kernel=kernel), abs=1e-11)


@quick_settings
@given(generate_samples(), st.sampled_from(list_kernels(2)), st.sampled_from(list_kernels(3)))
def test_mmd2_is_linear_in_the_kernel(data, first, second):
    x, y, _ = data
    expected = 2 * mk.mmd2(x, y, kernel=first) + mk.mmd2(x, y, kernel=second)
    assert mk.mmd2(x, y, kernel=2 * first + second) == pytest.approx(expected, abs=1e-11)


@pytest.mark.filterwarnings("ignore::mmdkit.exceptions.InconclusiveWarning")
@quick_settings
@given(
    generate_samples(),
    st.sampled_from(["auto", "fuse", "aggregate", "nystrom"]),
    st.floats(0.01, 0.9),
)
def test_pvalue_and_threshold_agree(data, method, alpha):
    result = mk.mmd_test(*data[:2], method=method, n_resamples=49, alpha=alpha, rng=data[2])
    assert 1 / 50 <= result.pvalue <= 1
    assert result.reject == (result.statistic > result.threshold)
