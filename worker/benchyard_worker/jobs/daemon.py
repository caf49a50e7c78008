"""Stays and takes jobs: a loop for each card, and beside them the heartbeat, the spool and the triggers."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version

from benchyard.errors import BenchyardError, ForbiddenError, NotFoundError, UnauthorizedError, UnavailableError
from benchyard.wire.fleet import ClaimAnswer, Offer
from benchyard.wire.jobs import OfferedSuite
from benchyard_worker.jobs.api import QueueApi, patiently
from benchyard_worker.jobs.attempt import Attempt
from benchyard_worker.jobs.triggers import look_for_work
from benchyard_worker.measuring.station import Station
from benchyard_worker.task import StoppedError, Task
from benchyard_worker.threads import run_together
from benchyard_worker.workshop import Workshop

_SHORTEST_IDLE_SECONDS, _LONGEST_IDLE_SECONDS = 0.25, 3.0
_SPOOL_SECONDS = 5.0


def take_jobs(workshop: Workshop, *, until_none_fits: bool) -> None:
    api = QueueApi(workshop.connection, _offer(workshop))
    with workshop.terminal.reporter() as reporter:
        patiently(api.register, Task(workshop.stop, reporter))
    workshop.terminal.say(
        f"Taking jobs for {', '.join(s.name for s in workshop.suites)} from {workshop.connection.url}."
    )
    done = threading.Event()
    try:
        _repeat(api.register, lambda: api.heartbeat_seconds, done)
        _repeat(partial(workshop.flush_spool, older_than=_SPOOL_SECONDS), lambda: _SPOOL_SECONDS, done)
        look_for_work(workshop, api)
        if not until_none_fits:
            _repeat(partial(look_for_work, workshop, api), lambda: workshop.settings.watch_interval, done)
        loops = [partial(_claim_loop, workshop, api, station, until_none_fits) for station in workshop.stations]
        run_together(loops, workshop.stop)
    finally:
        done.set()
        with suppress(BenchyardError):
            api.leave()


def _offer(workshop: Workshop) -> Offer:
    return Offer(
        name=workshop.settings.name,
        version=version("benchyard"),
        cards=[station.card for station in workshop.stations],
        suites=[OfferedSuite(project=s.project, suite=s.name, builds_commits=bool(s.repo)) for s in workshop.suites],
        labels=[f"{key}={value}" for key, value in workshop.settings.labels.items()],
    )


def _repeat(action: Callable[[], None], pause: Callable[[], float], done: threading.Event) -> None:
    def loop() -> None:
        while not done.wait(pause()):
            # The claim loops meet the same errors, and report them.
            with suppress(BenchyardError, OSError, StoppedError):
                action()

    threading.Thread(target=loop, daemon=True).start()


def _claim_loop(workshop: Workshop, api: QueueApi, station: Station, until_none_fits: bool) -> None:
    while True:
        with workshop.terminal.reporter(workshop.prefix(station)) as reporter:
            task = Task(workshop.stop, reporter)
            reporter.progress("Waiting for a job")
            pause = _SHORTEST_IDLE_SECONDS
            while not (answer := patiently(partial(_claim, workshop, api, station), task)).assignment:
                if answer.draining:
                    reporter.say("Drained: taking no more jobs.")
                if answer.draining or (until_none_fits and not answer.work_remains):
                    return
                task.stop.sleep(pause)
                pause = min(1.25 * pause, _LONGEST_IDLE_SECONDS, api.heartbeat_seconds)
            Attempt(workshop, station, api, answer.assignment, reporter).run()


def _claim(workshop: Workshop, api: QueueApi, station: Station) -> ClaimAnswer:
    workshop.stop.check()
    try:
        if workshop.spool.holds_runs_in_memory:
            # Nothing more is measured while a finished run would die with this process.
            workshop.spool.flush()
        try:
            return api.claim(station.card.id)
        except NotFoundError:
            # The server's database is new, or was restored from before this worker started.
            api.register()
            return api.claim(station.card.id)
    except (UnauthorizedError, ForbiddenError, UnavailableError):
        raise
    except BenchyardError as error:
        raise UnavailableError(str(error)) from error
