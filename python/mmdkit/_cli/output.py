"""Standard output, standard error and the exit status."""

import contextlib
import enum
import json
import sys
from collections.abc import Iterable
from typing import Any

from ..exceptions import MmdkitError
from .options import format_cli_message


class ExitStatus(enum.IntEnum):
    NOT_REJECTED = 0
    REJECTED = 1
    ERROR = 2
    INCONCLUSIVE = 3
    INTERRUPTED = 130


def combine_statuses(statuses: Iterable[ExitStatus]) -> ExitStatus:
    """An error outranks a rejection, which outranks an inconclusive result."""
    ranking = [
        *(ExitStatus.NOT_REJECTED, ExitStatus.INCONCLUSIVE),
        *(ExitStatus.REJECTED, ExitStatus.ERROR),
    ]
    return max(statuses, key=ranking.index)


def print_lines(lines: Iterable[str]) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print("\n  ".join(lines).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def print_json(document: dict[str, Any]) -> None:
    print_lines([json.dumps(document, allow_nan=False)])


def describe_error(error: BaseException) -> str:
    """Returns one line that states the cause."""
    if isinstance(error, MmdkitError):
        message = format_cli_message(error.message)
    elif isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}"
    elif isinstance(error, ModuleNotFoundError):
        package = str(error.name).partition(".")[0]
        remedy = "polars" if package == "polars" else "mmdkit's cli extra"
        message = f"this needs the package {package}; install {remedy}"
    else:
        message = f"{type(error).__name__}: {error}"
    return " ".join(message.splitlines())


def print_error(error: BaseException, prefix: str = "") -> None:
    # An uncaught error here would give status 1, which means drift.
    with contextlib.suppress(OSError):
        if sys.stderr is not None:
            print(f"mmdkit: error: {prefix}{describe_error(error)}", file=sys.stderr, flush=True)
