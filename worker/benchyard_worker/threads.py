"""Runs loops side by side. A failure in one stops the others."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from benchyard_worker.task import Stop, StoppedError


def run_together(loops: Sequence[Callable[[], None]], stop: Stop) -> None:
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
