"""What every long operation is handed: a way to report, and a way to be stopped."""

import time
from dataclasses import dataclass
from typing import Protocol

POLL_SECONDS = 0.05


class StoppedError(Exception):
    """Unwinds an operation whose `Stop` was requested."""


class Stop:
    """A request to stop, which also holds once its parent's does. It takes no lock, so a signal handler may set it."""

    def __init__(self, parent: "Stop | None" = None) -> None:
        self._parent = parent
        self._reason: str | None = None

    @property
    def reason(self) -> str | None:
        return self._reason or (self._parent.reason if self._parent else None)

    def request(self, reason: str) -> None:
        self._reason = self._reason or reason

    def check(self) -> None:
        if self.reason:
            raise StoppedError(self.reason)

    def wait(self, seconds: float) -> bool:
        """Sleep, and say whether a stop cut that short."""
        deadline = time.monotonic() + seconds
        while not self.reason and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 2 * POLL_SECONDS))
        return self.reason is not None

    def sleep(self, seconds: float) -> None:
        self.wait(seconds)
        self.check()


class Reporter(Protocol):
    def say(self, text: str) -> None:
        """A message for a person."""

    def output(self, line: str) -> None:
        """A line that a child printed."""

    def progress(self, text: str, fraction: float | None = None) -> None:
        """What is happening now."""


@dataclass(frozen=True)
class Task:
    stop: Stop
    reporter: Reporter
