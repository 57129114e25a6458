"""Process control for the programs in this directory. It imports neither NumPy nor mmdkit."""

import json
import os
import signal
import sys
import time
import traceback
lazy import resource

CHILD_TIMEOUT_SECONDS = 280
CPU_LIMIT_SECONDS = 20


def run_scenario(namespace):
    """Calls the function that the command line names, with its JSON list of arguments."""
    _, name, arguments = sys.argv
    namespace[name](*json.loads(arguments))


def succeeds_in_child(predicate):
    """Returns whether predicate() is true in a forked child. SIGALRM ends a child that hangs."""
    if (pid := os.fork()) == 0:
        signal.alarm(CHILD_TIMEOUT_SECONDS)
        try:
            os._exit(0 if predicate() else 1)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def count_threads():
    return len(os.listdir("/proc/self/task"))


def limit_cpu_time():
    """Ends the process after `CPU_LIMIT_SECONDS` more of CPU time, whatever the machine's load."""
    limit = int(time.process_time()) + CPU_LIMIT_SECONDS
    resource.setrlimit(resource.RLIMIT_CPU, (limit, resource.RLIM_INFINITY))
