"""Runs a child with a time limit, and leaves none of its processes behind."""

import os
import select
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from benchyard_worker.task import POLL_SECONDS, Stop

_GRACE_SECONDS = 3.0
_TAIL_LINES = 30
_TAIL_LINE_LENGTH = 4000
# A whole listing of benchmarks may come as one line.
_LONGEST_LINE = 16 << 20

# Blocks on a pipe from the worker, which closes however the worker dies, then kills the child's process group.
_GUARD = ["/bin/sh", "-c", 'read -r _; kill -s KILL -- "-$0"']


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    folder: Path
    timeout: float
    environment: Mapping[str, str] = field(default_factory=dict)
    """On top of the worker's own."""
    cpus: Set[int] | None = None


@dataclass(frozen=True)
class Ending:
    status: int | None
    """None where the child never started or ran out of time."""
    problem: str | None
    """How it went wrong, to follow the child's name in a sentence."""
    tail: str


def supervise(
    command: Command, stop: Stop, on_line: Callable[[str], None], on_start: Callable[[int], None] | None = None
) -> Ending:
    """Raises `StoppedError`, once the child is gone, if `stop` is requested."""
    stop.check()
    tail: deque[str] = deque(maxlen=_TAIL_LINES)
    try:
        child = _start(command)
    except (OSError, ValueError) as error:
        return Ending(None, f"could not be started: {error}", "")
    deadline = time.monotonic() + command.timeout
    with child, _guarded(child):
        if on_start:
            on_start(child.pid)
        for line in _lines(child, deadline, stop):
            tail.append(line[:_TAIL_LINE_LENGTH])
            on_line(line)
        status = child.poll()
    return Ending(status, _describe(status, command.timeout), "\n".join(tail).strip())


def _start(command: Command) -> subprocess.Popen[bytes]:
    with _pinned(command.cpus):
        return subprocess.Popen(
            command.argv,
            cwd=command.folder,
            env={**os.environ, **command.environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )


@contextmanager
def _pinned(cpus: Set[int] | None) -> Iterator[None]:
    """Affinity belongs to the calling thread alone, and a child inherits it."""
    if cpus is None:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def _guarded(child: subprocess.Popen[bytes]) -> Iterator[None]:
    guard = None
    try:
        guard = subprocess.Popen([*_GUARD, str(child.pid)], stdin=subprocess.PIPE, start_new_session=True)
        yield
    finally:
        _end_group(child)
        if guard:
            guard.kill()
            guard.communicate()


def _end_group(child: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_SECONDS)
        os.killpg(child.pid, signal.SIGKILL)


def _lines(child: subprocess.Popen[bytes], deadline: float, stop: Stop) -> Iterator[str]:
    pending = b""
    for chunk in _chunks(child, deadline, stop):
        *complete, pending = (pending + chunk).split(b"\n")
        pending = pending[:_LONGEST_LINE]
        yield from map(_as_text, complete)
    if pending:
        yield _as_text(pending)


def _chunks(child: subprocess.Popen[bytes], deadline: float, stop: Stop) -> Iterator[bytes]:
    """Ends with the child, not with its pipe, which a grandchild may keep open."""
    assert child.stdout
    pipe, is_open = select.poll(), True
    pipe.register(child.stdout, select.POLLIN)
    while time.monotonic() < deadline:
        # A child that has ended is heard out even after a stop, since its results are finished.
        if not (has_ended := child.poll() is not None):
            stop.check()
        if is_open and pipe.poll(0 if has_ended else POLL_SECONDS * 1000):
            chunk = os.read(child.stdout.fileno(), 1 << 20)
            is_open = bool(chunk)
            yield chunk
        if has_ended:
            return
        if not is_open:
            with suppress(subprocess.TimeoutExpired):
                child.wait(POLL_SECONDS)


def _as_text(line: bytes) -> str:
    return line[:_LONGEST_LINE].decode(errors="replace").replace("\0", "").rstrip("\r")


def _describe(status: int | None, timeout: float) -> str | None:
    if status is None:
        return f"was stopped at its time limit of {timeout:g} s"
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}" if status else None
