"""Runs mmdkit beside torch's OpenMP threads. Lazy imports let each scenario choose the order."""

import sys

lazy import torch
lazy from workload import run_workload

from harness import run_scenario, succeeds_in_child


def run_torch_workload():
    torch.set_num_threads(2)
    assert torch.ones(4_000_000).add_(1).sum().item() == 8_000_000


def alternate_with_torch(imports_torch_first):
    if not imports_torch_first:
        run_workload()
    assert "torch" not in sys.modules
    run_torch_workload()
    assert ("mmdkit" in sys.modules) != imports_torch_first
    expected = run_workload(1)
    for n_threads in (2, 3):
        assert run_workload(n_threads) == expected
        run_torch_workload()
    assert torch.get_num_threads() == 2
    assert succeeds_in_child(lambda: run_workload() == expected)
    assert run_workload() == expected
    run_torch_workload()


def import_in_child_of_torch_process():
    run_torch_workload()
    assert "mmdkit" not in sys.modules
    assert succeeds_in_child(lambda: run_workload() == run_workload(1))


if __name__ == "__main__":
    run_scenario(globals())
