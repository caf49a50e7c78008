"""Watches a card before and during a measurement: other processes, throttling, clocks and temperature."""

import os
import time
from contextlib import AbstractContextManager, nullcontext
from statistics import median

from benchyard.wire.jobs import Card
from benchyard_worker.host.cards import POWER_CAP, Reading, is_gpu, read_card
from benchyard_worker.task import Task
from benchyard_worker.threads import repeating

_SAMPLE_SECONDS = 0.5


class QuietWait:
    """Waits a bounded time for a quiet card, and only once for the same neighbours."""

    def __init__(self, card: Card, limit: float) -> None:
        self._card = card
        self._limit = limit
        self._outlasted: list[str] = []

    def wait(self, task: Task) -> None:
        deadline = time.monotonic() + self._limit
        said = None
        while is_gpu(self._card) and (obstacles := _obstacles(read_card(self._card))):
            why = " and ".join(obstacles)
            if obstacles == self._outlasted or time.monotonic() >= deadline:
                self._outlasted = obstacles
                task.reporter.say(f"Measuring although {why}; the run is marked as disturbed.")
                return
            if why != said:
                task.reporter.say(f"Waiting up to {self._limit:g} s for a quiet card: {why}.")
                task.reporter.progress(f"Waiting for a quiet card: {why}")
                said = why
            task.stop.sleep(_SAMPLE_SECONDS)
        self._outlasted = []


def _obstacles(reading: Reading) -> list[str]:
    processes = [f"process {pid} uses it" for pid in sorted(reading.processes)]
    return processes + [f"it reports {throttle}" for throttle in sorted(reading.throttles - {POWER_CAP})]


class CardLog:
    """What was seen on a card during one measurement."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._readings: list[Reading] = []
        self._sessions: set[int] = set()
        self._ours: set[int] = set()
        self._others: set[int] = set()
        self._host_load = os.getloadavg()[0]

    def note_child(self, pid: int) -> None:
        self._sessions.add(pid)

    def watching(self) -> AbstractContextManager[None]:
        if not is_gpu(self._card):
            return nullcontext()
        self._readings.append(read_card(self._card))
        self._others |= self._readings[0].processes
        return repeating(self._sample, _SAMPLE_SECONDS)

    def _sample(self) -> None:
        reading = read_card(self._card)
        self._readings.append(reading)
        self._ours |= {pid for pid in reading.processes if _session_of(pid) in self._sessions}
        strangers = reading.processes - self._ours - self._others
        if strangers and not reading.processes & self._ours and _session_of(min(strangers)) is None:
            # In a container NVML gives the host's process ids, so one that we can't see is taken to be the child.
            self._ours.add(min(strangers))
        self._others |= strangers - self._ours

    def conditions(self) -> dict[str, int | float | str]:
        seen: dict[str, int | float | str] = {"host_load": round(self._host_load, 2)}
        for name in ("sm_clock_mhz", "memory_clock_mhz", "temperature_c"):
            if values := [value for reading in self._readings if (value := getattr(reading, name)) is not None]:
                seen |= {name: median(values), f"{name}_min": min(values), f"{name}_max": max(values)}
        if self._readings:
            seen |= {"other_processes": len(self._others), "throttling": ", ".join(self._throttles()) or "none"}
        return seen

    def disturbances(self) -> list[str]:
        # Heavy kernels reach the power cap by themselves, in every run alike.
        found = [f"The card reported {throttle}." for throttle in self._throttles() if throttle != POWER_CAP]
        if self._others:
            found.append(f"Other processes used the card: {', '.join(map(str, sorted(self._others)[:20]))}.")
        return found

    def _throttles(self) -> list[str]:
        return sorted({throttle for reading in self._readings for throttle in reading.throttles})


def _session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None
