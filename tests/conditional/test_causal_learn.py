"""The adapter, through causal-learn's own entry points."""

import numpy as np
import pytest

pytest.importorskip("causallearn")

from causallearn.search.ConstraintBased.PC import pc
from causallearn.utils.cit import CIT

import mmdkit as mk
from mmdkit.causal_learn import register_test
from mmdkit.exceptions import OptionError
from simulation.confounded import GRAPH_EDGES, generate_graph_data, list_directed_edges

register_test()


def test_pc_recovers_a_nonlinear_graph():
    graph = pc(generate_graph_data(500, 0), 0.01, "mmdkit", show_progress=False).G.graph
    assert list_directed_edges(graph) == GRAPH_EDGES


def test_pvalues_are_those_of_hsic_test():
    data = generate_graph_data(300, 0)
    test = CIT(data, "mmdkit", tolerance=0.05, rng=3)
    assert test(1, 0) == mk.hsic_test(data[:, 0], data[:, 1], rng=3).pvalue
    expected = mk.hsic_test(data[:, 0], data[:, 3], given=data[:, 2], tolerance=0.05, rng=3)
    assert test(0, 3, [2]) == pytest.approx(expected.pvalue)


def test_categorical_columns_have_no_order():
    rng = np.random.default_rng(0)
    codes = rng.integers(100, size=600)
    data = np.column_stack([*(rng.normal(size=100)[codes] + rng.normal(size=(2, 600))), codes])
    test = CIT(data, "mmdkit", categorical_columns=[2], tolerance=0.01)
    assert test(0, 1) < 0.01 < test(0, 1, [2])
    assert CIT(data, "mmdkit")(0, 1, [2]) != test(0, 1, [2])


def test_missing_values_are_dropped_per_test():
    data = generate_graph_data(300, 0)
    data[:5, 2] = np.nan
    expected = CIT(data[5:], "mmdkit")(0, 3, [2])
    assert CIT(data, "mmdkit", nan_policy="omit")(0, 3, [2]) == expected


def test_categorical_column_must_exist():
    with pytest.raises(OptionError, match="categorical_columns"):
        CIT(generate_graph_data(50, 0), "mmdkit", categorical_columns=[5])
