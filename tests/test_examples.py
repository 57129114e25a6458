"""Short runs of the scripts in docs/examples reproduce the effects that they describe."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.image import imread

EXAMPLES_DIRECTORY = Path(__file__).parent.parent / "docs" / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES_DIRECTORY)

    def run_example(module_name, **options):
        figure_path = tmp_path / "figure.png"
        main = importlib.import_module(module_name).main
        result = main(seed_count=1, figure_path=figure_path, **options)
        assert imread(figure_path).std() > 0.05
        return result

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.random.fork_rng(devices=[]):
        yield run_example
    torch.set_num_threads(thread_count)


def test_domain_adaptation(run_example):
    accuracies = run_example("domain_adaptation", step_count=200)
    assert accuracies["source only"][0] < 0.5 and accuracies["MMD penalty"][0] > 0.7


def test_generation(run_example):
    test_records, gap_gradients = run_example("generation", step_count=300)
    statistics = {name: records[0][0] for name, records in test_records.items()}
    # An untrained generator, whose samples are all near the origin, has an MMD² of about 1.
    assert abs(statistics["the mixture"]) < 0.003
    assert max(statistics["MMD, fixed"], statistics["MMD, learned"]) < 0.06
    assert max(statistics["GAN"], statistics["W-GAN"]) < 0.5

    at_max_gap = {name: gradients[0][-1] for name, gradients in gap_gradients.items()}
    assert at_max_gap["GAN"] < 0.05 and at_max_gap["MMD, Gaussian"] < 1e-10
    assert at_max_gap["W-GAN"] > 0.5 and at_max_gap["MMD, energy"] == pytest.approx(2, abs=0.01)
    assert np.min(gap_gradients["MMD, energy"]) > 1


def test_disentanglement(run_example):
    unpenalized, penalized = (
        {key: values[0] for key, values in metrics.items()}
        for metrics in run_example("disentanglement", step_count=300).values()
    )
    assert unpenalized["hsic_test p-value"] == 0.001 and penalized["hsic_test p-value"] > 0.01
    assert unpenalized["R² of the light from the code"] > 0.8
    assert penalized["R² of the light from the code"] < 0.1
    assert penalized["digit accuracy from the code"] > 0.85


def test_covariate_shift(run_example):
    accuracies = {name: values[0] for name, values in run_example("covariate_shift").items()}
    assert accuracies["no weights"] < 0.7 and accuracies["estimated weights"] > 0.85


def test_monitoring(run_example):
    rates, history = run_example("monitoring")
    assert rates[0] < 0.12
    assert history["2013-02-08"].reject and history["2013-02-09"].reject
    assert history["2013-02-14"].drifted_columns == ["distance"]
    assert history["2013-02-19"].drifted_columns == ["carrier"]
    assert "'carrier' is 'UA'" in history["2013-02-25"].notes[0]
