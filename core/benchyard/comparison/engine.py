"""Gives every state of two sides its verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from benchyard.comparison.absence import Absences, standing_crashes
from benchyard.comparison.alignment import Presence, align, find_presence
from benchyard.comparison.filters import thresholds
from benchyard.comparison.outcomes import outcome_without_measurement
from benchyard.comparison.pairing import Pairing, pair
from benchyard.comparison.roster import Roster
from benchyard.comparison.tables import ABSENT, RunTable, SideTables
from benchyard.errors import InvalidInputError
from benchyard.nvbench.records import Status
from benchyard.stats.arrays import Flags, Indices
from benchyard.stats.auto_method import judge
from benchyard.stats.evidence import Evidence
from benchyard.stats.judgement import Judgement
from benchyard.stats.metrics import STANDARD_METRICS, Metric
from benchyard.stats.summary_method import judge_by_summaries
from benchyard.units import UNIT_OF_HINT
from benchyard.wire.comparisons import VERDICTS, CompareOptions, Verdict
from benchyard.wire.projects import ProjectSettings
from benchyard.wire.runs import RunCrash

MOST_HISTORY_ROWS = 60
_RAN = (Status.MEASURED, Status.UNMEASURED)
_RANK_OF = {verdict: rank for rank, verdict in enumerate(VERDICTS)}
_MORE_IS_BETTER_HINTS = ("byte_rate", "item_rate", "percentage", "frequency")


class KnownChange(NamedTuple):
    """A step in a series' time, between the two sides, that is already on record."""

    finding: str
    change: float


@dataclass(frozen=True)
class Question:
    ref: SideTables
    cmp: SideTables
    roster_of: Callable[[Indices], Roster]
    """Names the series that the tables know by number."""
    options: CompareOptions = field(default_factory=CompareOptions)
    history: Sequence[RunTable] = ()
    settings: ProjectSettings = field(default_factory=ProjectSettings)
    looks: int = 1
    known: Mapping[int, KnownChange] = field(default_factory=dict)
    """By series number."""
    notes: Sequence[str] = ()


@dataclass
class Evaluation:
    """Sequences have an entry per row of `pairing`, as have the arrays of `evidence` and `judgement`."""

    question: Question
    pairing: Pairing
    evidence: Evidence
    judgement: Judgement
    ref: Presence
    cmp: Presence
    crashes: list[RunCrash]
    verdicts: list[Verdict]
    reasons: list[str]
    judged: Flags
    """Both sides have a measurement, so the verdict is the method's."""
    fails_gate: Flags
    state_notes: dict[int, str | None] = field(default_factory=dict)
    findings: dict[int, str] = field(default_factory=dict)

    @cached_property
    def ranks(self) -> Indices:
        """The place of each verdict in `VERDICTS`."""
        return np.fromiter(map(_RANK_OF.__getitem__, self.verdicts), np.intp, len(self.verdicts))

    def having(self, *verdicts: Verdict) -> Flags:
        return np.array([verdict in verdicts for verdict in VERDICTS])[self.ranks]


def evaluate(question: Question) -> Evaluation:
    pairing = pair(question.ref, question.cmp, question.roster_of, question.options)
    evidence = _gather_evidence(question, pairing)
    judgement = (judge_by_summaries if question.options.method == "summary" else judge)(evidence)
    ref, cmp = find_presence(question.ref.tables, pairing.ref), find_presence(question.cmp.tables, pairing.cmp)
    judged = (ref.status == Status.MEASURED) & (cmp.status == Status.MEASURED)
    if evidence.metric.name != "time":
        # A state with no time may still have the metric, as under CUPTI alone.
        judged |= np.isin(ref.status, _RAN) & np.isin(cmp.status, _RAN) & np.isfinite(judgement.change)
    evaluation = Evaluation(
        question=question,
        pairing=pairing,
        evidence=evidence,
        judgement=judgement,
        ref=ref,
        cmp=cmp,
        crashes=standing_crashes(question.ref, question.cmp),
        verdicts=cast(list[Verdict], list(judgement.verdict)),
        reasons=list(judgement.reason),
        judged=judged,
        fails_gate=judgement.fails_gate & judged,
    )
    _settle_unmeasured(evaluation)
    _excuse_known_changes(evaluation)
    return evaluation


def _gather_evidence(question: Question, pairing: Pairing) -> Evidence:
    metric = _choose_metric(question)
    min_change, same_margin = thresholds(pairing.roster, question.settings, question.options)
    join_shards = question.looks == 1
    return Evidence(
        ref=align(question.ref.tables, pairing.ref, metric, join_shards=join_shards),
        cmp=align(question.cmp.tables, pairing.cmp, metric, join_shards=join_shards),
        history=align(question.history, pairing.ref, metric, most_rows=MOST_HISTORY_ROWS),
        layout=pairing.roster.layout,
        metric=metric,
        min_change=min_change,
        same_margin=same_margin,
        looks=question.looks,
    )


def _choose_metric(question: Question) -> Metric:
    wanted, better = question.options.metric, question.options.better
    if wanted in STANDARD_METRICS:
        return STANDARD_METRICS[wanted]
    columns = [table.custom(wanted) for table in (*question.cmp.tables, *question.ref.tables)]
    found = next((column for column in columns if not np.isnan(column.values).all()), None)
    if found is None:
        offered = [*STANDARD_METRICS, *sorted({tag for column in columns for tag in column.tags})[:30]]
        raise InvalidInputError(f"No state has the metric {wanted!r}. There are: {', '.join(offered)}.")
    more_is_better = better == "more" if better else found.hint in _MORE_IS_BETTER_HINTS
    return Metric(wanted, wanted, UNIT_OF_HINT.get(found.hint or "", ""), more_is_better, tag=wanted)


def _settle_unmeasured(evaluation: Evaluation) -> None:
    absences = Absences(evaluation.pairing, evaluation.question.cmp, evaluation.crashes)
    for row in np.flatnonzero(~evaluation.judged).tolist():
        outcome = outcome_without_measurement(
            row, evaluation.pairing.series[row], evaluation.ref, evaluation.cmp, absences
        )
        evaluation.verdicts[row], evaluation.reasons[row], evaluation.state_notes[row] = outcome


def _excuse_known_changes(evaluation: Evaluation) -> None:
    """A regression that a known finding accounts for fails no gate; one that goes clearly beyond it does."""
    if not evaluation.question.known or evaluation.evidence.metric.name != "time":
        return
    judgement = evaluation.judgement
    least = np.where(np.isnan(judgement.low), judgement.change, judgement.low)
    for row, verdict in enumerate(evaluation.verdicts):
        known = evaluation.question.known.get(int(evaluation.pairing.cmp[row])) if verdict == "regression" else None
        if known and evaluation.pairing.ref[row] != ABSENT:
            beyond = (1 + least[row]) / (1 + known.change) - 1
            if beyond < evaluation.evidence.min_change[row]:
                evaluation.findings[row], evaluation.fails_gate[row] = known.finding, False
