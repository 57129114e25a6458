"""CPU quotas under the mount layouts of cgroup version 1."""

import math

import pytest

from mmdkit._backends.cpu import thread_limits


@pytest.mark.parametrize("mount", ["cpu", "cpu,cpuacct", "cpuacct,cpu"])
@pytest.mark.parametrize(
    ("group", "quotas", "expected"),
    [
        ("/", {"": 3000}, 3),
        ("/a/b", {"": -1, "a": -1, "a/b": 2000}, 2),
        ("/a/b", {"": -1, "a": 2000, "a/b": 8000}, 2),
        ("/a/b", {"": -1, "a/b": -1, "b": 1000}, math.inf),
        # In a container, the mount starts at /docker/1f.
        ("/docker/1f", {"": 4000}, 4),
        ("/docker/1f/worker", {"": 4000, "worker": 1000}, 1),
        ("/docker/1f/worker", {"": 4000, "worker": -1}, 4),
    ],
)
def test_lowest_quota_of_the_group_and_its_ancestors(
    mount, group, quotas, expected, tmp_path, monkeypatch
):
    for path, quota in quotas.items():
        directory = tmp_path / mount / path
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "cpu.cfs_quota_us").write_text(f"{quota}\n")
        (directory / "cpu.cfs_period_us").write_text("1000\n")
    (tmp_path / "memberships").write_text(f"3:cpuset:/\n2:cpu,cpuacct:{group}\n0::/\n")
    monkeypatch.setattr(thread_limits, "CGROUP_MEMBERSHIP_PATH", str(tmp_path / "memberships"))
    monkeypatch.setattr(thread_limits, "CGROUP_ROOT", str(tmp_path))
    assert thread_limits.read_cpu_quota.__wrapped__() == expected
