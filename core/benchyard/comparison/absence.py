"""Says why `cmp` lacks a state that `ref` has: a crash, a narrower run, or its removal."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from benchyard.comparison.filters import axis_matches, name_matches
from benchyard.comparison.pairing import Pairing
from benchyard.comparison.tables import ABSENT, Coverage, Series, SideTables
from benchyard.nvbench.records import gpu_model
from benchyard.wire.runs import RunCrash, RunFile


def standing_crashes(ref: SideTables, cmp: SideTables) -> list[RunCrash]:
    """`cmp`'s crashes with their programs named, less those that a later run of the program made good."""
    ref_files = [file for table in ref.tables for file in table.coverage().files]
    crashes: list[RunCrash] = []
    for table in cmp.tables:
        coverage = table.coverage()
        whole = [file for file in coverage.files if not (file.picks_benchmarks or file.narrowed_axes)]
        ran_again = {file.program for file in whole} | {file.path for file in whole}
        crashes = [crash for crash in crashes if (crash.program or crash.path) not in ran_again]
        named = (_with_program(crash, ref_files) for crash in coverage.crashes)
        crashes += [crash for crash in named if crash not in crashes]
    return crashes


def _with_program(crash: RunCrash, ref_files: Sequence[RunFile]) -> RunCrash:
    """An empty file stands for the program that had its path, or failing that its name, on the other side."""
    if crash.program is not None or crash.path is None:
        return crash
    name = posixpath.basename(crash.path)
    programs = {file.program for file in ref_files if file.path == crash.path} or {
        file.program for file in ref_files if posixpath.basename(file.path) == name
    }
    return crash.model_copy(update={"program": programs.pop()}) if len(programs) == 1 else crash


class Absences:
    def __init__(self, pairing: Pairing, cmp: SideTables, crashes: Sequence[RunCrash]) -> None:
        self._pairing, self._cmp = pairing, cmp
        self._crashes = {(crash.program, crash.benchmark): crash for crash in crashes}

    def crash_of(self, series: Series) -> RunCrash | None:
        program = self._program(series)
        crash = self._crashes.get((program, series.benchmark)) or self._crashes.get((program, None))
        return crash if crash and self._place_was_run(series) else None

    def was_run(self, series: Series) -> bool:
        """Whether some run of `cmp` would have measured it, had it still existed."""
        return self._place_was_run(series) and any(self._covers(series, *entry) for entry in self._coverages)

    def _program(self, series: Series) -> str:
        return self._measured[0].program if "program" in self._pairing.ignored and self._measured else series.program

    def _place_was_run(self, series: Series) -> bool:
        """A baseline often spans more suites, configs and GPUs than a proposal was run on."""
        return self._place(series) in self._places or not self._shares_a_place

    def _covers(self, series: Series, coverage: Coverage, files: dict[str, list[RunFile]]) -> bool:
        scope, program = coverage.scope, self._program(series)
        if (scope.programs and not name_matches(program, scope.programs)) or (
            scope.benchmarks and not name_matches(series.benchmark, scope.benchmarks)
        ):
            return False
        if any(axis in series.axes and not axis_matches(series, axis, values) for axis, values in scope.axes.items()):
            return False
        if coverage.whole_suite:
            return True
        return any(
            not (file.picks_benchmarks and (program, series.benchmark) not in self._benchmarks)
            and series.axes.keys().isdisjoint(file.narrowed_axes)
            for file in files.get(program, ())
        )

    def _place(self, series: Series) -> tuple[str, ...]:
        parts = {"suite": series.suite, "config": series.config, "device": gpu_model(series.device)}
        return tuple(value for part, value in parts.items() if part not in self._pairing.ignored)

    @cached_property
    def _measured(self) -> list[Series]:
        return [series for series, n in zip(self._pairing.series, self._pairing.cmp, strict=True) if n != ABSENT]

    @cached_property
    def _benchmarks(self) -> set[tuple[str, str]]:
        return {(series.program, series.benchmark) for series in self._measured}

    @cached_property
    def _places(self) -> set[tuple[str, ...]]:
        places = {self._place(series) for series in self._measured}
        # CPU-only states run wherever their suite does.
        return places if "device" in self._pairing.ignored else places | {(*place[:-1], "") for place in places}

    @cached_property
    def _shares_a_place(self) -> bool:
        in_ref = [series for series, n in zip(self._pairing.series, self._pairing.ref, strict=True) if n != ABSENT]
        on_gpus = [series for series in in_ref if series.device]
        return any(self._place(series) in self._places for series in on_gpus or in_ref)

    @cached_property
    def _coverages(self) -> list[tuple[Coverage, dict[str, list[RunFile]]]]:
        found = []
        for table in self._cmp.tables:
            files: dict[str, list[RunFile]] = defaultdict(list)
            for file in table.coverage().files:
                files[file.program].append(file)
            found.append((table.coverage(), files))
        return found
