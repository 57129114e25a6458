"""Calls from Python threads, and the limits on the threads of the core."""

import math

import pytest

from mmdkit._backends.cpu import thread_limits
from runtime.launcher import requires_linux, requires_openmp, requires_two_cores, run_program


def test_concurrent_calls():
    run_program("threads", "call_concurrently")


def test_reductions_release_the_gil():
    run_program("gil", "run_reductions")


@pytest.mark.parametrize("call_name", ["short", "long", "callable"])
def test_interpreter_exits_while_a_daemon_thread_computes(call_name):
    run_program("threads", "exit_during_daemon_call", call_name)


@requires_linux
@requires_two_cores
@requires_openmp
def test_threadpoolctl_limits_the_thread_count():
    run_program("threads", "limit_with_threadpoolctl")


@requires_linux
@requires_two_cores
@pytest.mark.parametrize(
    ("scenario", "environment", "thread_count"),
    [
        ("show_config", {"OMP_NUM_THREADS": "1"}, 1),
        ("show_config", {"OMP_NUM_THREADS": "2"}, 2),
        ("show_config", {"OMP_NUM_THREADS": "2", "OMP_PROC_BIND": "true"}, 2),
        pytest.param("show_config_on_one_cpu", {}, 1, marks=requires_openmp),
    ],
)
def test_default_thread_count_follows_the_environment(scenario, environment, thread_count):
    assert f"threads: {thread_count} (" in run_program("threads", scenario, **environment)


@requires_linux
@requires_openmp
def test_n_threads_overrides_the_environment():
    run_program("threads", "request_three_threads", OMP_NUM_THREADS="1")


def write_cgroup_files(directory, memberships, files):
    """Returns the values of the path constants in `thread_limits` that select these files."""
    for name, text in {"memberships": memberships, **files}.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text + "\n")
    return {"CGROUP_MEMBERSHIP_PATH": str(directory / "memberships"), "CGROUP_ROOT": str(directory)}


@pytest.mark.parametrize(
    ("memberships", "files", "core_count"),
    [
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/a/b:c", {"a/cpu.max": "200000 100000", "a/b:c/cpu.max": "800000 100000"}, 2),
        ("0::/a/b:c", {"a/cpu.max": "max 100000", "a/b:c/cpu.max": "800000 100000"}, 8),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, math.inf),
        # A container's cgroup is mounted at the root, whatever its name.
        (
            "3:cpuset:/\n2:cpu,cpuacct:/docker/1f\n0::/",
            {"cpu/cpu.cfs_quota_us": "4000", "cpu/cpu.cfs_period_us": "1000"},
            4,
        ),
    ],
)
def test_read_cpu_quota(memberships, files, core_count, tmp_path, monkeypatch):
    for name, path in write_cgroup_files(tmp_path, memberships, files).items():
        monkeypatch.setattr(thread_limits, name, path)
    assert thread_limits.read_cpu_quota.__wrapped__() == core_count


@requires_linux
@requires_two_cores
def test_cgroup_quota_limits_the_thread_count(tmp_path):
    paths = write_cgroup_files(tmp_path, "0::/", {"cpu.max": "100000 100000"})
    assert "threads: 1 (" in run_program("threads", "show_config_under_cgroup", paths)
