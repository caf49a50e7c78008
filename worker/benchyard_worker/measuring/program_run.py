"""Runs programs whole, and splits one into its benchmarks only after something went wrong."""

import re
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchyard.errors import BenchyardError
from benchyard.wire.uploads import Crash
from benchyard_worker.host.processes import Command, Ending, supervise
from benchyard_worker.measuring.listing import ListedBenchmark, read_listing
from benchyard_worker.measuring.result_file import ResultFile
from benchyard_worker.measuring.selection import Pick, Selection
from benchyard_worker.suites.launcher import NOT_SET_UP
from benchyard_worker.suites.programs import Program
from benchyard_worker.task import Task

_STATE_STARTS = re.compile(r"Run:\s+\[(\d+)/([1-9]\d*)\]\s*(.*)")
_LONGEST_OUTPUT = 8000


class NotSetUpError(BenchyardError):
    """This host lacks something that the suite needs. Another host may have it."""


@dataclass
class Harvest:
    """All that a measurement has produced so far."""

    folder: Path
    files: dict[str, str] = field(default_factory=dict)
    """Program names, by the path of their result within `folder`."""
    crashes: list[Crash] = field(default_factory=list)
    finished: list[str] = field(default_factory=list)


@dataclass
class ProgramRunner:
    base: Command
    """Its arguments are NVBench's options for every call."""
    selection: Selection
    harvest: Harvest
    listings: dict[str, list[ListedBenchmark]]
    """By program. The caller keeps it for as long as the build stays the same."""
    task: Task
    on_start: Callable[[int], None]
    _unlistable: set[str] = field(default_factory=set)
    _hung: str | None = None
    """The benchmark in one state of which the last process spent most of its time limit."""

    def unknown_filter(self, programs: Sequence[Program]) -> str | None:
        if self.selection.targets or not self.selection.narrows_programs_inside:
            return None
        listing = [benchmark for program in programs for benchmark in self._listing(program)]
        return None if self._unlistable else self.selection.unknown_filter(listing)

    def run(self, program: Program) -> None:
        if not self.selection.narrows_programs_inside:
            self._run_then_split(program, [])
        elif picks := self._picks(program):
            self._run_then_split(program, picks)
        self.harvest.finished.append(program.name)

    def _run_then_split(self, program: Program, picks: Sequence[Pick]) -> None:
        result, ending = self._measure(program, picks)
        if result is None:
            self._split_after_crash(program, picks, ending)
            return
        # A CUDA fault poisons its process, so every error after the first may be only its echo.
        if suspects := set(list(result.errors())[1:]):
            self.task.reporter.say(f"Running the later benchmarks of {program.name} that failed again, each alone.")
            again = [pick for pick in picks or self._picks(program) if pick.benchmark in suspects]
            result.drop({pick.benchmark for pick in again})
            self._keep(program, result)
            self._run_each(program, again)
        else:
            self._keep(program, result)

    def _split_after_crash(self, program: Program, picks: Sequence[Pick], ending: Ending) -> None:
        picks, hung = picks or self._picks(program), self._hung
        names = {pick.benchmark for pick in picks}
        if len(names) > 1:
            self.task.reporter.say(f"{program.name} {_problem(ending)}; running its benchmarks one by one.")
            if hung in names:
                self._record_crash(program, hung, ending)
            self._run_each(program, [pick for pick in picks if pick.benchmark != hung])
        elif program.name not in self._unlistable:
            self._record_crash(program, next(iter(names), None), ending)

    def _run_each(self, program: Program, picks: Sequence[Pick]) -> None:
        # Benchmarks that share a name stay in one file, where their order tells them apart.
        for name in dict.fromkeys(pick.benchmark for pick in picks):
            result, ending = self._measure(program, [pick for pick in picks if pick.benchmark == name])
            if result:
                self._keep(program, result)
            else:
                self._record_crash(program, name, ending)

    def _picks(self, program: Program) -> list[Pick]:
        return self.selection.picks(program.name, self._listing(program))

    def _listing(self, program: Program) -> list[ListedBenchmark]:
        if program.name not in self.listings and program.name not in self._unlistable:
            lines: list[str] = []
            ending = self._call(program, [*self.base.argv, "--jsonlist-benches"], lines.append)
            listing = read_listing("\n".join(lines))
            if ending.problem and not listing:
                self._record_crash(program, None, ending)
                self._unlistable.add(program.name)
            else:
                self.listings[program.name] = listing
        return self.listings.get(program.name, [])

    def _measure(self, program: Program, picks: Sequence[Pick]) -> tuple[ResultFile | None, Ending]:
        benchmark, began = None, time.monotonic()

        def follow(line: str) -> None:
            nonlocal benchmark, began
            self.task.reporter.output(line)
            if state := _STATE_STARTS.search(line):
                benchmark, began = state[3].partition(" [")[0].strip(), time.monotonic()
                done = min(max(int(state[1]) - 1, 0) / int(state[2]), 1.0)
                self.task.reporter.progress(f"{program.name}: {state[3]}", done)

        stem = re.sub(r"[^\w.-]+", "_", program.name)[-100:]
        path = self.harvest.folder / f"{len(self.harvest.files):03}-{stem}" / "result.json"
        path.parent.mkdir()
        self.task.reporter.progress(program.name)
        selected = [argument for pick in picks for argument in pick.arguments]
        ending = self._call(program, [*self.base.argv, "--jsonbin", str(path), *selected], follow)
        self._hung = benchmark if ending.status is None and time.monotonic() - began > self.base.timeout / 2 else None
        result = ResultFile.read(path)
        if result is None or not result.benchmarks:
            shutil.rmtree(path.parent)
        elif ending.problem:
            self.task.reporter.say(f"{program.name} wrote its results and then {ending.problem}:\n{ending.tail}")
        return result, ending

    def _call(self, program: Program, arguments: list[str], on_line: Callable[[str], None]) -> Ending:
        ending = supervise(replace(self.base, argv=program.argv(arguments)), self.task.stop, on_line, self.on_start)
        if ending.status == NOT_SET_UP and ending.tail:
            raise NotSetUpError(ending.tail.splitlines()[-1])
        return ending

    def _keep(self, program: Program, result: ResultFile) -> None:
        if result.benchmarks:
            self.harvest.files[result.path.relative_to(self.harvest.folder).as_posix()] = program.name
        for benchmark, error in result.errors().items():
            self.task.reporter.say(f"{program.name}, benchmark {benchmark}, failed: {error.strip()}")

    def _record_crash(self, program: Program, benchmark: str | None, ending: Ending) -> None:
        subject = f"{program.name}, benchmark {benchmark}," if benchmark else program.name
        message, output = f"{subject} {_problem(ending)}.", ending.tail[-_LONGEST_OUTPUT:]
        self.harvest.crashes.append(Crash(program=program.name, benchmark=benchmark, message=message, output=output))
        self.task.reporter.say(f"{message} Its output ended:\n{output}" if output else message)


def _problem(ending: Ending) -> str:
    return ending.problem or "wrote no results"
