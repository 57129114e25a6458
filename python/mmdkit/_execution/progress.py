"""The progress bar of one call."""

import sys
import time
from typing import Any

lazy from tqdm.std import TqdmDefaultWriteLock, tqdm  # type: ignore[attr-defined]

from ..exceptions import OptionError

DELAY_SECONDS = 2.0
LONG_RUN_SECONDS = 30.0
BAR_FORMAT = "mmdkit {percentage:3.0f}%|{bar:20}| {elapsed} spent, about {remaining} left{postfix}"


def _is_stderr_writable() -> bool:
    return sys.stderr is not None and not getattr(sys.stderr, "closed", False)


def _is_interactive() -> bool:
    # A replacement for stderr that writes to a log often has no method but `write`.
    return "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()


def _create_bar() -> Any:
    # By default a bar leaves a thread running, and its lock fixes multiprocessing's start method.
    bar_class = type("Bar", (tqdm,), {"monitor_interval": 0, "_lock": TqdmDefaultWriteLock.th_lock})
    return bar_class(total=1.0, bar_format=BAR_FORMAT, smoothing=0, miniters=0, leave=False)


class ProgressBar:
    """Tracks work in the units of the cost model. `enabled=None` decides after `DELAY_SECONDS`."""

    def __init__(self, enabled: bool | None) -> None:
        if enabled not in (None, True, False):
            raise OptionError(
                f"progress must be None, True or False, not {enabled!r}",
                option="progress",
                value=enabled,
            )
        self.faster_option: str | None = None  # suggested beside the bar of a long run
        self._enabled = enabled
        self._start_time = time.monotonic()
        self._completed_work = self._total_work = 0.0
        self._bar: Any = None

    def expect_work(self, work: float) -> None:
        """Records that at least `work` remains."""
        self._total_work = max(self._total_work, self._completed_work + work)

    def complete_work(self, work: float) -> None:
        self._completed_work += work
        self.update_display()

    def update_display(self, partial_work: float = 0.0) -> None:
        """`partial_work` is the finished portion of an operation that is still running."""
        elapsed = time.monotonic() - self._start_time
        if self._bar is None and not self._open_bar(elapsed):
            return
        fraction = min(1.0, (self._completed_work + partial_work) / max(self._total_work, 1.0))
        if self.faster_option and elapsed > max(DELAY_SECONDS, LONG_RUN_SECONDS * fraction):
            self._bar.set_postfix_str(f"{self.faster_option} is far faster", refresh=False)
        self._bar.update(fraction - self._bar.n)

    def _open_bar(self, elapsed: float) -> bool:
        if self._enabled is None and elapsed >= DELAY_SECONDS:
            self._enabled = _is_stderr_writable() and _is_interactive()
        if self._enabled and _is_stderr_writable():
            self._bar = _create_bar()
            self._bar.start_t -= elapsed
        return self._bar is not None

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
