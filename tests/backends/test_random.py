"""The generators of group assignments and permutations are uniform."""

import math

import numpy as np
import pytest
from scipy.stats import chisquare

from mmdkit._backends import host
from mmdkit._execution.context import ExecutionContext
from mmdkit._resampling.permutations import GroupAssignments


def assert_uniform(outcomes, outcome_count):
    counts = np.unique(outcomes, axis=0, return_counts=True)[1]
    assert len(counts) == outcome_count
    assert chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize(("unit_count", "first_group_size"), [(6, 3), (9, 2), (70, 2)])
def test_every_assignment_is_equally_likely(unit_count, first_group_size):
    context = ExecutionContext()
    assignments = host.generate_assignments(context, 0, 0, 50_000, unit_count, first_group_size)
    members = host.list_members(context, assignments, first_group_size)
    assert_uniform(members, math.comb(unit_count, first_group_size))


def test_observed_assignment_is_first():
    context = ExecutionContext()
    (assignments,) = GroupAssignments(200, 70, 5, seed=0).generate_batches(context)
    np.testing.assert_array_equal(host.list_members(context, assignments, 70)[0], np.arange(70))


def test_every_permutation_is_equally_likely():
    permutations = host.generate_permutations(ExecutionContext(), 0, 0, 20_000, 5)
    assert_uniform(permutations, math.factorial(5))
