"""Turns an evaluation into the comparison that callers get: filtered, gated, ordered and paged."""

from dataclasses import asdict
from typing import NamedTuple

import msgspec
import numpy as np

from benchyard.comparison import overview, remarks
from benchyard.comparison.engine import Evaluation
from benchyard.comparison.filters import admitted, name_matches, series_filter
from benchyard.comparison.listing import plain_states
from benchyard.comparison.outcomes import OUTCOME_REASONS
from benchyard.comparison.plain import Plain
from benchyard.comparison.tables import SideTables
from benchyard.errors import NotFoundError
from benchyard.stats.arrays import Indices
from benchyard.stats.reasons import CAUSES, REASONS
from benchyard.wire.comparisons import (
    VERDICTS,
    Comparison,
    Condition,
    Gate,
    MetricInfo,
    Side,
    VerdictCounts,
)

_GLOSSARY = OUTCOME_REASONS | REASONS | CAUSES
_STATES_AT_ONCE = 500
"""So few stay in the processor's cache from being made to being written."""


class Draft(NamedTuple):
    """A comparison whose long lists are not yet models, which its JSON can do without."""

    head: Comparison
    overviews: dict[str, list[Plain]]
    """By the fields that they belong in."""
    evaluation: Evaluation
    rows: Indices

    def model(self) -> Comparison:
        fields = dict(self.head) | self.overviews | {"states": plain_states(self.evaluation, self.rows)}
        return Comparison.model_validate(fields, from_attributes=True)

    def json(self) -> bytes:
        head = msgspec.json.encode(self.head.model_dump(mode="json", exclude={"states"}) | self.overviews)
        parts: list[bytes | memoryview] = [head[:-1], b',"states":[']
        for start in range(0, len(self.rows), _STATES_AT_ONCE):
            batch = msgspec.json.encode(plain_states(self.evaluation, self.rows[start : start + _STATES_AT_ONCE]))
            parts += [b"," if start else b"", memoryview(batch)[1:-1]]
        return b"".join([*parts, b"]}"])


def answer(evaluation: Evaluation) -> Comparison:
    return draft_answer(evaluation).model()


def draft_answer(evaluation: Evaluation, offset: int = 0, limit: int | None = None) -> Draft:
    question = evaluation.question
    rows = filtered_rows(evaluation)
    tally = np.bincount(evaluation.ranks[rows], minlength=len(VERDICTS)).tolist()
    counts = VerdictCounts.model_validate(dict(zip(VERDICTS, tally, strict=True)))
    listed = listed_rows(evaluation, rows)
    end = len(listed) if limit is None else offset + limit
    page = listed[offset:end]
    head = Comparison(
        method=question.options.method,
        kind="speedup" if evaluation.pairing.is_speedup else "change",
        metric=MetricInfo.model_validate(asdict(evaluation.evidence.metric)),
        project=None,
        url=None,
        headline=remarks.headline(evaluation, counts),
        summary=counts,
        gate=_gate(evaluation, rows, counts),
        ref=_side(question.ref),
        cmp=_side(question.cmp),
        history_runs=len(evaluation.evidence.history),
        notes=remarks.notes(evaluation),
        differences=remarks.differences(question.ref, question.cmp),
        crashes=evaluation.crashes,
        groups=[],
        benchmarks=[],
        glossary=_glossary(evaluation, page),
        total=len(listed),
        next=str(end) if end < len(listed) else None,
        states=[],
    )
    groups, benchmarks = overview.change_groups(evaluation, rows), overview.benchmark_changes(evaluation, rows)
    return Draft(head, {"groups": groups, "benchmarks": benchmarks}, evaluation, page)


def filtered_rows(evaluation: Evaluation) -> Indices:
    """The rows that the summary and the gate count."""
    options = evaluation.question.options
    rows = np.flatnonzero(admitted(evaluation.pairing.roster, options))
    # A misspelt filter must not pass a gate.
    if not len(rows) and series_filter(options) and not evaluation.crashes:
        raise NotFoundError("No state matches the filters on program, benchmark, axis and device.")
    return rows


def listed_rows(evaluation: Evaluation, rows: Indices) -> Indices:
    options = evaluation.question.options
    if options.verdict:
        rows = rows[evaluation.having(*options.verdict)[rows]]
    if options.order == "suite":
        return rows
    with np.errstate(all="ignore"):
        size = np.nan_to_num(np.abs(np.log1p(evaluation.judgement.change[rows])))
    return rows[np.lexsort((-size, evaluation.ranks[rows]))]


def _glossary(evaluation: Evaluation, rows: Indices) -> dict[str, str]:
    reasons = {evaluation.reasons[row] for row in rows.tolist()}
    causes = {evaluation.judgement.cause[row] for row in rows[evaluation.judged[rows]].tolist()}
    return {code: _GLOSSARY[code] for code in sorted(filter(None, reasons | causes))}


def _gate(evaluation: Evaluation, rows: Indices, counts: VerdictCounts) -> Gate:
    options, unjudged = evaluation.question.options, rows[~evaluation.judged[rows]].tolist()
    blamed = {
        evaluation.pairing.series[row].program for row in unjudged if evaluation.reasons[row] == "program_crashed"
    }
    # A crash counts even where no state of the reference stands for it.
    other_crashes = sum(
        crash.program not in blamed
        and (crash.program is None or not options.program or name_matches(crash.program, options.program))
        for crash in evaluation.crashes
    )
    met: dict[Condition, int] = {
        "regression": int(evaluation.fails_gate[rows].sum()),
        "failed": counts.failed + other_crashes,
        "newly_skipped": sum(evaluation.reasons[row] == "newly_skipped" for row in unjudged),
        "removed": counts.removed,
        "inconclusive": counts.inconclusive,
        "not_run": counts.not_run,
        "no_baseline": int(not evaluation.question.ref.tables),
    }
    return Gate(passed=not any(met[condition] for condition in options.fail_on), fail_on=options.fail_on, counts=met)


def _side(side: SideTables) -> Side:
    runs = [table.run for table in side.tables]
    return Side(selector=side.selector, description=side.description, runs=runs, commits_back=side.commits_back)
