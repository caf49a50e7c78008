"""One card's measurements: take the card, watch it, run the programs, and put the run in the spool."""

import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchyard.errors import BenchyardError, InvalidInputError
from benchyard.wire.jobs import Card
from benchyard.wire.uploads import Manifest, Origin, Scope, UploadFields
from benchyard_worker.host import cards
from benchyard_worker.host.conditions import CardLog, QuietWait
from benchyard_worker.host.locks import HostLocks
from benchyard_worker.host.processes import Command
from benchyard_worker.measuring.listing import ListedBenchmark
from benchyard_worker.measuring.program_run import Harvest, ProgramRunner
from benchyard_worker.measuring.scratch import Draft, move_to_spool, save_draft, scratch_folder
from benchyard_worker.measuring.selection import Selection, some_of
from benchyard_worker.spool import Entry, Spool, SpooledRun
from benchyard_worker.suites.definition import Suite
from benchyard_worker.suites.programs import Program, find_programs
from benchyard_worker.suites.versions import Versions, find_versions
from benchyard_worker.task import Task


class NoResultsError(BenchyardError):
    """Every program that was started crashed or hung."""


class NothingMatchesError(InvalidInputError):
    """The programs work, but have no state that was asked for."""


@dataclass
class Subject:
    """A suite in a folder, built and ready to measure."""

    suite: Suite
    folder: Path
    git_fields: Mapping[str, Any]
    listings: dict[str, list[ListedBenchmark]] = field(default_factory=dict)
    versions: Versions | None = None


@dataclass(frozen=True)
class Order:
    selection: Selection
    origin: Origin | None = None
    seconds: float = float("inf")
    """No further program is started after this long, so that a long suite reaches the server in shards."""


@dataclass(frozen=True)
class Measured:
    run: SpooledRun
    programs: list[str]


class Station:
    def __init__(self, card: Card, locks: HostLocks, spool: Spool, quiet_wait: float) -> None:
        self.card = card
        self.seconds_used = 0.0
        self._locks = locks
        self._spool = spool
        self._quiet = QuietWait(card, quiet_wait)

    def measure(self, subject: Subject, order: Order, task: Task) -> Measured:
        """Whatever was finished is spooled even where the rest is interrupted."""
        programs = find_programs(subject.suite, subject.folder, order.selection.programs)
        subject.versions = subject.versions or find_versions(subject.suite, subject.folder, task.stop)
        with scratch_folder(self._spool) as folder:
            harvest, log = Harvest(folder), CardLog(self.card)
            try:
                self._run_programs(subject, order, programs, harvest, log, task)
            except BaseException:
                if harvest.files:
                    move_to_spool(folder, self._draft(subject, order, harvest, log), self._spool)
                raise
            if not harvest.files:
                raise _nothing_measured(subject, order.selection, harvest)
            draft = self._draft(subject, order, harvest, log, is_complete=len(harvest.finished) == len(programs))
            run = move_to_spool(folder, draft, self._spool)
        for disturbance in log.disturbances():
            task.reporter.say(f"The run is marked as disturbed. {disturbance}")
        return Measured(run, harvest.finished)

    def _run_programs(
        self, subject: Subject, order: Order, programs: Sequence[Program], harvest: Harvest, log: CardLog, task: Task
    ) -> None:
        suite = subject.suite
        environment = {"PYTHONUNBUFFERED": "1", **suite.env, **cards.child_environment(self.card)}
        base = Command(suite.options, subject.folder, suite.timeout, environment, self._locks.measuring_cpus)
        runner = ProgramRunner(base, order.selection, harvest, subject.listings, task, log.note_child)
        with self._occupying(log, task):
            if mistake := runner.unknown_filter(programs):
                # A job's other commit or other shards may well have it.
                if order.origin is None:
                    raise InvalidInputError(mistake)
                task.reporter.say(mistake)
            started = time.monotonic()
            for program in programs:
                runner.run(program)
                if harvest.files:
                    save_draft(harvest.folder, self._draft(subject, order, harvest, log))
                    if time.monotonic() - started > order.seconds:
                        break

    @contextmanager
    def _occupying(self, log: CardLog, task: Task) -> Iterator[None]:
        with ExitStack() as held:
            if cards.is_gpu(self.card):
                held.enter_context(self._locks.card(self.card.id, task))
            self._quiet.wait(task)
            held.enter_context(self._locks.measuring(task))
            held.enter_context(log.watching())
            started = time.monotonic()
            try:
                yield
            finally:
                self.seconds_used += time.monotonic() - started

    def _draft(
        self, subject: Subject, order: Order, harvest: Harvest, log: CardLog, *, is_complete: bool = False
    ) -> Draft:
        assert subject.versions
        scope = order.selection.recorded_scope
        if scope.programs or not is_complete:
            scope = scope.model_copy(update={"programs": sorted({*harvest.finished, *harvest.files.values()})})
        manifest = Manifest(
            programs=harvest.files,
            scope=scope,
            origin=order.origin,
            crashes=harvest.crashes,
            libraries=subject.versions.libraries,
            conditions={"measured_at": datetime.now(UTC).isoformat(), **log.conditions()},
            disturbances=log.disturbances(),
        )
        on_gpu = cards.is_gpu(self.card)
        fields = UploadFields(
            project=subject.suite.project,
            suite=subject.suite.name,
            config=subject.suite.config,
            machine=socket.gethostname(),
            gpu_uuid=self.card.id if on_gpu else None,
            driver=cards.driver_version() if on_gpu else None,
            toolkit=subject.versions.toolkit,
            whole_suite=scope == Scope(),
            **subject.git_fields,
        )
        return Draft(entry=Entry(server=self._spool.server, fields=fields), manifest=manifest)


def _nothing_measured(subject: Subject, selection: Selection, harvest: Harvest) -> BenchyardError:
    if harvest.crashes:
        return NoResultsError(f"Nothing was measured: {harvest.crashes[0].message}")
    if not selection.narrows_programs_inside:
        return InvalidInputError(f"The suite {subject.suite.name} has no benchmarks.")
    names = dict.fromkeys(benchmark.name for listing in subject.listings.values() for benchmark in listing)
    return NothingMatchesError(
        f"No state of the suite {subject.suite.name} matches the benchmarks and axis values asked for. "
        f"Its benchmarks are: {some_of(names)}."
    )
