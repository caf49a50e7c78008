"""The run that a worker makes as soon as it starts, on each of its cards."""

from functools import partial

from benchyard.errors import BenchyardError, UnavailableError
from benchyard.wire.uploads import Scope, UploadReceipt
from benchyard_worker.measuring.selection import Selection
from benchyard_worker.measuring.station import Order, Station
from benchyard_worker.spool import SpooledRun
from benchyard_worker.suites.definition import Suite
from benchyard_worker.task import Task
from benchyard_worker.threads import run_together
from benchyard_worker.workshop import Wanted, Workshop


def run_now(workshop: Workshop, scope: Scope) -> list[BenchyardError]:
    """Returns what went wrong: one suite's failure does not keep the next from running."""
    errors: list[BenchyardError] = []

    def run_suites(station: Station) -> None:
        for suite in workshop.suites:
            with workshop.terminal.reporter(workshop.prefix(station)) as reporter:
                try:
                    _run_suite(workshop, station, suite, scope, Task(workshop.stop, reporter))
                except BenchyardError as error:
                    errors.append(error)

    run_together([partial(run_suites, station) for station in workshop.stations], workshop.stop)
    return errors


def _run_suite(workshop: Workshop, station: Station, suite: Suite, scope: Scope, task: Task) -> None:
    task.reporter.say(f"Running {suite.name} on {station.card.model or 'this host, without a GPU'}.")
    commit = None
    if suite.repo and not suite.repo_folder:
        mirror = workshop.mirror(suite)
        mirror.fetch(task)
        commit = mirror.resolve("HEAD")
    with workshop.prepare(Wanted(suite, scope.programs, commit), station.card, task) as subject:
        measured = station.measure(subject, Order(Selection(scope)), task)
        if commit := measured.run.entry.fields.commit:
            workshop.share_ancestry(suite, subject.folder, commit)
    task.reporter.progress("Uploading")
    if receipt := _upload(workshop, measured.run, task):
        for warning in receipt.warnings:
            task.reporter.say(f"Warning: {warning}")
        task.reporter.say(f"Stored {receipt.states} states: {receipt.url}")
        compare = f"Compared with the run before: {receipt.previous_url}"
        task.reporter.say(compare if receipt.previous_url else "There is no earlier run to compare with yet.")


def _upload(workshop: Workshop, run: SpooledRun, task: Task) -> UploadReceipt | None:
    has_said = False
    while True:
        try:
            return workshop.spool.send(run)
        except UnavailableError as error:
            if not workshop.spool.holds_runs_in_memory:
                task.reporter.say(f"{error} The run waits in {workshop.spool.folder} and goes up later.")
                return None
            if not has_said:
                task.reporter.say(f"{error} Waiting for it, since the run is only in memory.")
                has_said = True
        task.stop.sleep(2)
