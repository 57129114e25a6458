"""The progress bar appears only in long interactive calls, and has no side effects."""

import io
import re
import sys

import numpy as np
import pytest

import mmdkit as mk
from mmdkit._execution import progress
from runtime.launcher import run_program

X, Y = np.random.default_rng(0).normal(size=(2, 600, 3))


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream_class", "delay_seconds", "enabled", "is_visible"),
    [
        (FakeTerminal, 0, None, True),
        (FakeTerminal, 1e9, None, False),
        (FakeTerminal, 0, False, False),
        (io.StringIO, 0, None, False),
        (io.StringIO, 1e9, True, True),
    ],
)
def test_visibility(stream_class, delay_seconds, enabled, is_visible, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay_seconds)
    monkeypatch.setattr(sys, "stderr", stream_class())
    assert mk.mmd2(X, Y, progress=enabled) == mk.mmd2(X, Y, progress=False)
    assert bool(re.search(r"mmdkit +\d+%", sys.stderr.getvalue())) == is_visible
    assert "\n" not in sys.stderr.getvalue()


@pytest.mark.parametrize("enabled", [None, True])
@pytest.mark.parametrize("stderr_state", ["absent", "closed"])
def test_unwritable_stderr_does_not_stop_the_call(stderr_state, enabled, monkeypatch):
    closed_stream = io.StringIO()
    closed_stream.close()
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", None if stderr_state == "absent" else closed_stream)
    assert mk.mmd2(X, Y, progress=enabled) == mk.mmd2(X, Y, progress=False)


def test_bar_starts_no_thread_and_sets_no_start_method():
    run_program("threads", "show_progress_bar")


@pytest.mark.parametrize(("long_run_seconds", "has_suggestion"), [(0, True), (1e12, False)])
@pytest.mark.parametrize("run_test", [mk.mmd_test, mk.hsic_test])
def test_long_run_shows_the_remaining_time_and_a_faster_method(
    run_test, long_run_seconds, has_suggestion, monkeypatch
):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(progress, "LONG_RUN_SECONDS", long_run_seconds)
    monkeypatch.setattr(sys, "stderr", FakeTerminal())
    lines, update_display = [], progress.ProgressBar.update_display

    def record_line(self, partial_work=0.0):
        update_display(self, partial_work)
        lines.append(str(self._bar))

    monkeypatch.setattr(progress.ProgressBar, "update_display", record_line)
    run_test(X, Y, n_resamples=99)
    assert re.search(r"about \d\d:\d\d left", lines[-1])
    assert ('method="nystrom" is far faster' in lines[-1]) == has_suggestion
