"""File output."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
lazy import signal
lazy import threading

from .exceptions import OptionError

type FilePath = str | os.PathLike[str]

_DESCRIPTOR_DIRECTORY = "/proc/self/fd"


def write_file_atomically(path: FilePath, chunks: Iterable[bytes | memoryview]) -> None:
    """Writes `chunks` so that `path` has either its old content or all of the new content.

    A symbolic link is followed, and an existing file keeps its permissions. A process that is
    terminated meanwhile leaves no temporary file.
    """
    target_path = os.path.realpath(path)
    if os.path.exists(target_path) and not os.path.isfile(target_path):
        raise OptionError(
            f"{os.fspath(path)} is not a regular file; specify the path of a regular file",
            option="path",
            value=path,
        )
    directory = os.path.dirname(target_path)
    temporary_path = os.path.join(directory, f".mmdkit-{os.urandom(8).hex()}.tmp")
    try:
        with _remove_on_exit(temporary_path):
            descriptor = _open_unnamed_file(directory)
            with (
                open(temporary_path, "xb") if descriptor is None else open(descriptor, "wb") as file
            ):
                if os.path.exists(target_path):
                    os.fchmod(file.fileno(), stat.S_IMODE(os.stat(target_path).st_mode))
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
                if descriptor is not None:
                    source = f"{_DESCRIPTOR_DIRECTORY}/{descriptor}"
                    os.link(source, temporary_path, follow_symlinks=True)
            os.replace(temporary_path, target_path)
    except OSError as error:
        if temporary_path in (error.filename, error.filename2):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    _sync_directory(directory)


def _open_unnamed_file(directory: str) -> int | None:
    """On Linux, opens a file that disappears with the process, even after SIGKILL."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_DESCRIPTOR_DIRECTORY):
        with contextlib.suppress(OSError):  # not every file system supports it
            return os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


@contextlib.contextmanager
def _remove_on_exit(path: str) -> Iterator[None]:
    """Removes `path` at the end, and before a signal's default action ends the process."""

    def remove_file() -> None:
        with contextlib.suppress(OSError):
            os.unlink(path)

    def handle_signal(number: int, _frame: object) -> None:
        remove_file()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    numbers = [
        number
        for number in (signal.SIGTERM, getattr(signal, "SIGHUP", None))
        if number is not None
        and signal.getsignal(number) == signal.SIG_DFL
        and threading.current_thread() is threading.main_thread()
    ]
    try:
        for number in numbers:
            signal.signal(number, handle_signal)
        yield
    finally:
        remove_file()
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _sync_directory(directory: str) -> None:
    """Makes a rename survive a power failure, where the system can synchronize a directory."""
    with contextlib.suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
