"""Atomic file writes."""

import os
import signal
import subprocess
import sys

import pytest

from mmdkit._io import write_file_atomically
from mmdkit.exceptions import OptionError


def test_write_replaces_content_and_keeps_permissions(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    path.chmod(0o640)
    write_file_atomically(path, [b"n", memoryview(b"ew")])
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o640)


def test_interrupted_write_keeps_old_content(tmp_path):
    def generate_chunks():
        yield b"new"
        raise KeyboardInterrupt

    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        write_file_atomically(path, generate_chunks())
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_invalid_path_is_named_in_error(tmp_path):
    with pytest.raises(OptionError, match="is not a regular file") as raised:
        write_file_atomically(tmp_path, [b""])
    assert raised.value.value == tmp_path
    path = tmp_path / "absent" / "file"
    with pytest.raises(FileNotFoundError) as raised:
        write_file_atomically(path, [b""])
    assert raised.value.filename == str(path)


@pytest.mark.skipif(sys.platform != "linux", reason="SIGKILL needs the unnamed files of Linux")
@pytest.mark.parametrize(
    ("signal_name", "file_kind"),
    [("SIGTERM", "unnamed"), ("SIGKILL", "unnamed"), ("SIGTERM", "named")],
)
def test_terminated_write_leaves_no_file(tmp_path, signal_name, file_kind):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    process = subprocess.run([sys.executable, __file__, path, signal_name, file_kind], timeout=120)
    assert process.returncode == -signal.Signals[signal_name]
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_write_synchronizes_directory_and_restores_handlers(tmp_path, monkeypatch):
    inodes, handler = [], signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(os, "fsync", lambda descriptor: inodes.append(os.fstat(descriptor).st_ino))
    write_file_atomically(tmp_path / "file", [b"new"])
    paths = [tmp_path / "file", tmp_path][: 1 if sys.platform == "win32" else 2]
    assert inodes == [path.stat().st_ino for path in paths]
    assert signal.getsignal(signal.SIGTERM) == handler


def write_until_signal(path, signal_name, file_kind):
    def generate_chunks():
        yield bytes(100_000)
        signal.raise_signal(signal.Signals[signal_name])
        yield b"unreachable"

    if file_kind == "named":
        del os.O_TMPFILE
    write_file_atomically(path, generate_chunks())


if __name__ == "__main__":
    write_until_signal(*sys.argv[1:])
