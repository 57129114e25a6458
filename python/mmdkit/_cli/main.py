"""The entry point. As with `diff`, the exit status is 0 for no difference and 2 for an error."""

import os
import sys
from collections.abc import Sequence

from .arguments import parse_arguments
from .output import ExitStatus, print_error
lazy from .commands import run_command


class _PandasBlocker:
    """PyArrow imports pandas if it can, which doubles the start-up time for no benefit here."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the command does not use pandas", name=name)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command with `arguments`, or as a process of its own with those of `sys.argv`."""
    if arguments is None:
        sys.meta_path.insert(0, _PandasBlocker())
    try:
        options = parse_arguments(arguments)
        return run_command(options)
    except KeyboardInterrupt:
        return ExitStatus.INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would flush again
        return ExitStatus.ERROR
    except SystemExit:
        raise
    except BaseException as error:  # Python's status for these is 1, which would mean drift
        print_error(error)
        return ExitStatus.ERROR
