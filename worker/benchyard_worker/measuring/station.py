"""One card's measurements: take the card, watch it, run the programs, and put the run in the spool."""

import io
import shutil
import socket
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchyard.errors import BenchyardError, InvalidInputError
from benchyard.packing import pack_files
from benchyard.wire.jobs import Card
from benchyard.wire.uploads import MANIFEST_NAME, Manifest, Origin, Scope, UploadFields
from benchyard_worker.host import cards
from benchyard_worker.host.conditions import CardLog, QuietWait
from benchyard_worker.host.locks import HostLocks
from benchyard_worker.host.processes import Command
from benchyard_worker.measuring.listing import ListedBenchmark
from benchyard_worker.measuring.program_run import Harvest, NotSetUpError, ProgramRunner
from benchyard_worker.measuring.selection import Selection
from benchyard_worker.spool import Spool, SpooledRun
from benchyard_worker.suites.definition import Suite
from benchyard_worker.suites.programs import Program, find_programs
from benchyard_worker.suites.versions import Versions, find_versions
from benchyard_worker.task import Task

_LEAST_SCRATCH_BYTES = 32 << 20


class NoResultsError(BenchyardError):
    """Every program that was started crashed or hung."""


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
        _check_scratch_space()
        with tempfile.TemporaryDirectory(prefix="benchyard-run-") as scratch:
            harvest, log = Harvest(Path(scratch)), CardLog(self.card)
            try:
                self._run_programs(subject, order, programs, harvest, log, task)
            except BaseException:
                if harvest.files:
                    self._store(subject, order, harvest, log, is_complete=False)
                raise
            if not harvest.files:
                raise _nothing_measured(subject, order.selection, harvest)
            run = self._store(subject, order, harvest, log, is_complete=len(harvest.finished) == len(programs))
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
        with ExitStack() as held:
            if cards.is_gpu(self.card):
                held.enter_context(self._locks.card(self.card.id, task))
            self._quiet.wait(task)
            held.enter_context(self._locks.measuring(task))
            held.enter_context(log.watching())
            started = time.monotonic()
            try:
                for program in programs:
                    runner.run(program)
                    if harvest.files and time.monotonic() - started > order.seconds:
                        break
            finally:
                self.seconds_used += time.monotonic() - started

    def _store(
        self, subject: Subject, order: Order, harvest: Harvest, log: CardLog, *, is_complete: bool
    ) -> SpooledRun:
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
        return self._spool.add(fields, _archive(harvest, manifest))


def _archive(harvest: Harvest, manifest: Manifest) -> bytes:
    paths = (path for name in harvest.files for path in sorted((harvest.folder / name).parent.rglob("*")))
    files = {path.relative_to(harvest.folder).as_posix(): path for path in paths if path.is_file()}
    archive = io.BytesIO()
    pack_files({MANIFEST_NAME: manifest.model_dump_json().encode(), **files}, archive)
    return archive.getvalue()


def _check_scratch_space() -> None:
    # On a full disk NVBench leaves a cut-off file, which would be blamed on the commit as a crash.
    if shutil.disk_usage(folder := tempfile.gettempdir()).free < _LEAST_SCRATCH_BYTES:
        raise NotSetUpError(f"{folder} has no room for results: free some, or point TMPDIR elsewhere.")


def _nothing_measured(subject: Subject, selection: Selection, harvest: Harvest) -> BenchyardError:
    if harvest.crashes:
        return NoResultsError(f"Nothing was measured: {harvest.crashes[0].message}")
    if not selection.narrows_programs_inside:
        return InvalidInputError(f"The suite {subject.suite.name} has no benchmarks.")
    names = dict.fromkeys(benchmark.name for listing in subject.listings.values() for benchmark in listing)
    return InvalidInputError(
        f"No state of the suite {subject.suite.name} matches the benchmarks and axis values asked for. "
        f"Its benchmarks are: {', '.join(list(names)[:50])}."
    )
