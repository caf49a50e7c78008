"""Runs loops side by side."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

from benchyard_worker.task import Stop, StoppedError


@contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Calls `action` that often in another thread, for as long as the block runs."""
    done = threading.Event()

    def loop() -> None:
        while not done.wait(seconds):
            action()

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def run_together(loops: Sequence[Callable[[], None]], stop: Stop) -> None:
    """A failure in one stops the others."""

    def guarded(loop: Callable[[], None]) -> None:
        try:
            loop()
        except StoppedError:
            pass
        except BaseException:
            stop.request("the worker met an error")
            raise

    with ThreadPoolExecutor(len(loops)) as pool:
        futures = [pool.submit(guarded, loop) for loop in loops]
        # Python runs signal handlers only in this thread, and only when it wakes.
        while wait(futures, timeout=0.2).not_done:
            pass
    for future in futures:
        future.result()
