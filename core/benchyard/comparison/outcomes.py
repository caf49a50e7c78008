"""The verdicts that need no statistics, because a side has no measurement."""

from typing import NamedTuple

from benchyard.comparison.absence import Absences
from benchyard.comparison.alignment import Presence
from benchyard.comparison.tables import ABSENT, Series
from benchyard.nvbench.records import Status
from benchyard.wire.comparisons import Verdict

OUTCOME_REASONS = {
    "error": "The state ended in an error.",
    "program_crashed": "Its program crashed before it wrote results.",
    "ref_failed": "The reference ended in an error or was interrupted, so there is nothing to compare with.",
    "unmeasured": "A side ran the state but recorded no time.",
    "newly_skipped": "The reference measured it, and now it is skipped.",
    "skipped": "The benchmark skipped it on purpose.",
    "only_in_cmp": "The reference has no such state.",
    "only_in_ref": "The state no longer exists.",
    "outside_scope": "It lies outside the programs, filters or GPUs that were run.",
    "interrupted": "Its program was interrupted before it.",
}


class Outcome(NamedTuple):
    verdict: Verdict
    reason: str
    note: str | None = None


def outcome_without_measurement(row: int, series: Series, ref: Presence, cmp: Presence, absences: Absences) -> Outcome:
    before, after = ref.status[row], cmp.status[row]
    if after == ABSENT:
        return _outcome_of_absence(series, absences)
    if after == Status.FAILED:
        return Outcome("failed", "error", cmp.note(row))
    if after == Status.INTERRUPTED:
        return Outcome("not_run", "interrupted")
    if before == ABSENT:
        return Outcome("added", "only_in_cmp")
    if after == Status.SKIPPED:
        return Outcome("skipped", "newly_skipped" if before == Status.MEASURED else "skipped", cmp.note(row))
    if before == Status.SKIPPED:
        return Outcome("skipped", "skipped", ref.note(row))
    if before in (Status.FAILED, Status.INTERRUPTED):
        return Outcome("unknown", "ref_failed", ref.note(row))
    return Outcome("unknown", "unmeasured", (cmp if after == Status.UNMEASURED else ref).note(row))


def _outcome_of_absence(series: Series, absences: Absences) -> Outcome:
    if crash := absences.crash_of(series):
        return Outcome("failed", "program_crashed", crash.message)
    return Outcome("removed", "only_in_ref") if absences.was_run(series) else Outcome("not_run", "outside_scope")
