"""How many threads a loop uses: the caller's choice, or the OpenMP and cgroup limits."""

import functools
import math
import os

from ..._execution.context import ExecutionContext
from .cost_model import MIN_PARALLEL_WORK
from .extension import core

CGROUP_MEMBERSHIP_PATH = "/proc/self/cgroup"
CGROUP_ROOT = "/sys/fs/cgroup"
V1_MOUNT_NAMES = ("cpu", "cpu,cpuacct", "cpuacct,cpu")

SERIAL = core.ParallelOptions(thread_count=1)


def _read_text(path: str) -> str:
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""


def _read_cgroup_quota(directory: str) -> float:
    # Version 2 has one file and writes "max" for no limit; version 1 has two and writes -1.
    names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    fields = [field for name in names for field in _read_text(f"{directory}/{name}").split()]
    if len(fields) != 2 or not fields[0].isdigit():
        return math.inf
    return math.ceil(int(fields[0]) / int(fields[1]))


def _read_hierarchy_quota(root: str, group: str) -> float:
    """Returns the lowest quota from `group` up to `root`."""
    names = group.rstrip("/").split("/")[1:]
    # A container mounts its own cgroup at `root`, which removes a prefix of the path.
    while names and not os.path.isdir(os.path.join(root, *names)):
        del names[0]
    directories = [os.path.join(root, *names[:depth]) for depth in range(len(names) + 1)]
    return min(map(_read_cgroup_quota, directories))


@functools.cache
def read_cpu_quota() -> float:
    """Returns the lowest quota, in whole cores, of this process's cgroup and its ancestors.

    OpenMP ignores this limit, which Linux containers and services often have.
    """
    quota = math.inf
    for line in _read_text(CGROUP_MEMBERSHIP_PATH).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            quota = min(quota, _read_hierarchy_quota(CGROUP_ROOT, group))
        elif "cpu" in controllers.split(","):
            for name in V1_MOUNT_NAMES:
                quota = min(quota, _read_hierarchy_quota(f"{CGROUP_ROOT}/{name}", group))
    return quota


def get_default_thread_count() -> int:
    return int(min(core.get_thread_limit(), read_cpu_quota()))


def choose_parallel_options(
    context: ExecutionContext,
    work: float,
    *,
    reports_progress: bool = False,
    is_thread_safe: bool = True,
) -> core.ParallelOptions:
    """Returns the options for a loop of `work` cycles."""
    if work < MIN_PARALLEL_WORK:
        return SERIAL
    thread_count = (context.n_threads or get_default_thread_count()) if is_thread_safe else 1
    if not reports_progress:
        return core.ParallelOptions(thread_count)
    update_display = context.progress.update_display
    return core.ParallelOptions(thread_count, lambda fraction: update_display(fraction * work))
