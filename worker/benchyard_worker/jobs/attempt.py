"""One attempt at one job: resolve its commits, then measure the steps that the server plans."""

import traceback
from contextlib import ExitStack, suppress
from functools import partial
from typing import Literal, NamedTuple

from benchyard.errors import BenchyardError, ConflictError, InvalidInputError
from benchyard.wire.fleet import Assignment, Preparation, Resignation, Step, StepResult, Turn
from benchyard.wire.uploads import Origin
from benchyard_worker.jobs.api import QueueApi, patiently
from benchyard_worker.jobs.lease import Lease
from benchyard_worker.measuring.selection import Selection
from benchyard_worker.measuring.station import NoResultsError, NothingMatchesError, Order, Station, Subject
from benchyard_worker.sources.builds import BuildError
from benchyard_worker.spool import RefusedError, SpooledRun
from benchyard_worker.suites.programs import find_programs
from benchyard_worker.task import Reporter, StoppedError, Task
from benchyard_worker.terminal import printable
from benchyard_worker.workshop import Wanted, Workshop

# The most that a killed worker can cost a long run job, beyond the program that it was in.
_SHARD_SECONDS = 300.0
_LONGEST_MESSAGE = 6000


class Build(NamedTuple):
    commit: str | None
    programs: tuple[str, ...]


class Attempt:
    def __init__(self, workshop: Workshop, station: Station, api: QueueApi, job: Assignment, local: Reporter) -> None:
        self._workshop = workshop
        self._station = station
        self._api = api
        self._job = job
        self._request = job.request
        self._lease = Lease(api, job, local, workshop.stop)
        self._task = Task(self._lease.stop, self._lease)
        self._suite = next(
            s for s in workshop.suites if (s.project, s.name) == (job.request.project, job.request.suite)
        )
        self._cmp: str | None = None
        self._names: dict[str | None, str | None] = {}
        self._subjects: dict[Build, tuple[Subject, ExitStack]] = {}
        self._seconds_reported = station.seconds_used

    def run(self) -> None:
        self._lease.say(f"Attempt {self._job.attempt} at the {self._request.kind} job {self._job.job}.")
        with self._lease.renewing():
            try:
                self._follow_steps()
            except (StoppedError, ConflictError) as reason:
                self._lease.say(f"Giving up job {self._job.job}: {reason}")
                if not self._lease.is_lost and isinstance(reason, StoppedError):
                    self._resign("requeue", f"Handed back, since {reason}.")
            except (InvalidInputError, BuildError, RefusedError) as error:
                self._resign("fail", str(error))
            except (BenchyardError, OSError) as error:
                self._resign("retry", str(error))
            except Exception:  # noqa: BLE001 - one job must not end the daemon
                self._resign("retry", f"The worker met an internal error:\n{traceback.format_exc()}")
            finally:
                self._release(keep=set())

    def _follow_steps(self) -> None:
        preparation = self._prepare()
        step = patiently(partial(self._api.begin, self._job, preparation), self._task)
        while step:
            self._lease.heading = step.title
            self._lease.say(f"{step.title}.")
            result = self._measure(step)
            patiently(self._lease.flush, self._task)
            step = patiently(partial(self._api.complete, self._job, result), self._task)
        self._lease.say(f"Job {self._job.job} is done.")

    def _prepare(self) -> Preparation:
        request, ref, cmp = self._request, None, None
        if self._suite.repo or request.names_commits:
            mirror = self._workshop.mirror(self._suite)
            self._task.reporter.progress("Fetching the repository")
            mirror.fetch(self._task)
            cmp = mirror.resolve(self._job.cmp_commit or request.cmp or request.ref or "HEAD")
            if request.kind != "run":
                ref = mirror.resolve(self._job.ref_commit or request.ref or "HEAD")
            self._cmp, self._names = cmp, {ref: request.ref, cmp: request.cmp or request.ref}
            for commit in filter(None, self._names):
                self._workshop.share_ancestry(self._suite, mirror.folder, commit)
            if ref:
                path = mirror.path_between(ref, cmp) if request.kind == "bisect" else []
                return Preparation(ref_commit=ref, cmp_commit=cmp, path=path)
        programs = find_programs(
            self._suite, self._subject(Build(cmp, tuple(request.programs))).folder, request.programs
        )
        return Preparation(cmp_commit=cmp, programs=[program.name for program in programs])

    def _measure(self, step: Step) -> StepResult:
        builds = {turn.commit: Build(turn.commit, self._programs_to_build(step)) for turn in step.turns}
        self._release(keep=set(builds))
        spooled: list[SpooledRun] = []
        result = StepResult(number=step.number)
        try:
            # Everything is built first, so that the turns follow each other closely.
            for turn in step.turns:
                self._subject(builds[turn.commit])
            for turn in step.turns:
                measured = self._station.measure(
                    self._subject(builds[turn.commit]), self._order(step, turn), self._task
                )
                spooled.append(measured.run)
                result.programs = measured.programs
        except (BuildError, NoResultsError, InvalidInputError) as error:
            result.problem = _as_message(f"{turn.commit:.10}: {error}" if turn.commit else str(error))
            self._lease.say(result.problem.partition("\n")[0])
            if isinstance(error, NothingMatchesError):
                result.programs = step.programs
        self._task.reporter.progress("Uploading")
        result.runs = [patiently(partial(self._workshop.spool.send, run), self._task).id for run in spooled]
        result.gpu_seconds = self._unreported_seconds()
        return result

    def _order(self, step: Step, turn: Turn) -> Order:
        origin = Origin(
            job=self._job.job, attempt=self._job.attempt, round=step.number, side=turn.side, purpose=step.purpose
        )
        scope = self._request.scope.model_copy(update={"programs": step.programs or self._request.programs})
        seconds = _SHARD_SECONDS if self._request.kind == "run" else float("inf")
        return Order(Selection(scope, step.targets), origin, seconds)

    def _programs_to_build(self, step: Step) -> tuple[str, ...]:
        """A bisection builds each commit anew, and of a large suite needs only the programs that changed."""
        if self._request.kind == "bisect" and step.targets and (self._suite.programs or self._suite.script):
            return tuple(sorted({target.program for target in step.targets}))
        return tuple(self._request.programs)

    def _subject(self, build: Build) -> Subject:
        if build not in self._subjects:
            commit = build.commit
            if commit:
                # A step's commits come from the server, which has no say in what this host builds.
                self._workshop.mirror(self._suite).resolve(commit)
            proposal = self._request.pull_request if commit == self._cmp else None
            wanted = Wanted(self._suite, build.programs, commit, self._names.get(commit), proposal)
            held = ExitStack()
            subject = held.enter_context(self._workshop.prepare(wanted, self._station.card, self._task))
            self._subjects[build] = subject, held
        return self._subjects[build][0]

    def _release(self, keep: set[str | None]) -> None:
        """Let the cache evict every other commit's build."""
        for build in [build for build in self._subjects if build.commit not in keep]:
            self._subjects.pop(build)[1].close()

    def _resign(self, then: Literal["fail", "retry", "requeue"], message: str) -> None:
        message = _as_message(message)
        self._lease.say(message.partition("\n")[0])
        resignation = Resignation(then=then, message=message, gpu_seconds=self._unreported_seconds())
        # Where this does not get through, the lease runs out instead.
        with suppress(BenchyardError, StoppedError):
            patiently(self._lease.flush, self._task)
            patiently(partial(self._api.resign, self._job, resignation), self._task)

    def _unreported_seconds(self) -> float:
        seconds = self._station.seconds_used - self._seconds_reported
        self._seconds_reported = self._station.seconds_used
        return seconds


def _as_message(text: str) -> str:
    return printable(text)[:_LONGEST_MESSAGE]
