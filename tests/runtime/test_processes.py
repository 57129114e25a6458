"""Forks and process pools neither deadlock nor change the bits of a result."""

import pytest

from runtime.launcher import requires_linux, requires_torch, run_program


@requires_linux
def test_fork_after_use():
    run_program("processes", "fork_after_use")


@requires_linux
def test_fork_while_another_thread_computes():
    run_program("processes", "fork_during_calls")


@requires_linux
@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
def test_multiprocessing(start_method):
    run_program("processes", "call_in_process_pool", start_method)


def test_joblib_with_memory_mapped_arguments():
    run_program("processes", "call_with_joblib")


@requires_linux
@requires_torch
@pytest.mark.parametrize("imports_torch_first", [True, False])
def test_calls_alternate_with_torch(imports_torch_first):
    run_program("torch_threads", "alternate_with_torch", imports_torch_first)


@requires_linux
@requires_torch
def test_first_import_in_a_child_whose_parent_used_torch():
    run_program("torch_threads", "import_in_child_of_torch_process")
