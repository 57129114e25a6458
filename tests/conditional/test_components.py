"""The strata, the index and the null distribution, each against a direct computation."""

import itertools

import numpy as np
import pytest
from scipy.stats import skew

from mmdkit._backends.dispatch import create_backend
from mmdkit._conditional.columns import read_columns
from mmdkit._conditional.design import build_design
from mmdkit._conditional.index import fit_additive_indices
from mmdkit._conditional.statistic import _fit_null
from mmdkit._conditional.strata import assign_strata
from mmdkit._data.rows import RowSet


def test_null_has_the_moments_of_all_sign_assignments():
    unit_sums = np.random.default_rng(0).normal(size=(12, 3))
    signs = np.array(list(itertools.product([-1, 1], repeat=12)))
    norms = np.square(signs @ unit_sums).sum(axis=1)
    null = _fit_null(unit_sums)
    assert null == pytest.approx((norms.mean(), norms.std(), 4 / skew(norms) ** 2))
    assert null.compute_pvalue(null.compute_threshold(0.01)) == pytest.approx(0.01)


@pytest.mark.parametrize("row_count", [64, 97, 1001])
def test_strata_are_runs_of_neighbors_within_one_cell(row_count):
    rng = np.random.default_rng(0)
    points, cell_indices = rng.normal(size=(1, row_count)), np.arange(row_count) % 3
    indices = assign_strata(points, cell_indices, 4, rng)
    assert set(np.bincount(indices)) <= {4, 5, 6, 7}
    assert len(set(zip(indices, cell_indices, strict=True))) == indices.max() + 1
    for cell_index in range(3):
        is_member = cell_indices == cell_index
        ranks = points[0, is_member].argsort().argsort()
        for index in set(indices[is_member]):
            member_ranks = ranks[indices[is_member] == index]
            assert np.ptp(member_ranks) < len(member_ranks) + 4


@pytest.mark.parametrize("link", [np.tanh, lambda t: np.exp(-(t**2))], ids=["odd", "even"])
def test_additive_index_is_recovered_through_a_link(link):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(1000, 5))
    effect = np.sin(2 * z).sum(axis=1) / 1.6
    with create_backend() as backend:
        design = build_design(read_columns(backend, RowSet((z,), 10.0)))
    features = link(effect + 0.3 * rng.normal(size=1000))[None]
    (coefficients,) = fit_additive_indices(design, slice(None), [features - features.mean()])
    index = coefficients @ np.vstack(design.list_basis_blocks(slice(None)))
    assert abs(np.corrcoef(index, effect)[0, 1]) > 0.95
