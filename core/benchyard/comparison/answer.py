"""Turns an evaluation into the comparison that callers get: filtered, gated, ordered and paged."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

import msgspec
import numpy as np

from benchyard.comparison import overview, remarks
from benchyard.comparison.engine import Evaluation
from benchyard.comparison.filters import name_matches, series_filter
from benchyard.comparison.listing import PlainState, as_models, plain_states
from benchyard.comparison.outcomes import OUTCOME_REASONS
from benchyard.comparison.tables import SideTables
from benchyard.errors import NotFoundError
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


class Draft(NamedTuple):
    """A comparison whose states are not yet models, which its JSON can do without."""

    head: Comparison
    states: list[PlainState]

    def model(self) -> Comparison:
        return self.head.model_copy(update={"states": as_models(self.states)})

    def json(self) -> bytes:
        return msgspec.json.encode(self.head.model_dump(mode="json") | {"states": self.states})


def answer(evaluation: Evaluation) -> Comparison:
    return draft_answer(evaluation).model()


def draft_answer(evaluation: Evaluation, offset: int = 0, limit: int | None = None) -> Draft:
    question = evaluation.question
    rows = filtered_rows(evaluation)
    counts = VerdictCounts.model_validate(Counter(map(evaluation.verdicts.__getitem__, rows)))
    listed = listed_rows(evaluation, rows)
    end = len(listed) if limit is None else offset + limit
    states = plain_states(evaluation, listed[offset:end])
    codes = ({state.reason for state in states} | {state.cause for state in states}) - {None}
    benchmarks = overview.rows_by_benchmark(evaluation, rows)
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
        groups=overview.change_groups(evaluation, benchmarks),
        benchmarks=overview.benchmark_changes(evaluation, benchmarks),
        glossary={code: _GLOSSARY[code] for code in sorted(codes)},
        total=len(listed),
        next=str(end) if end < len(listed) else None,
        states=[],
    )
    return Draft(head, states)


def filtered_rows(evaluation: Evaluation) -> Sequence[int]:
    """The rows that the summary and the gate count."""
    series = evaluation.pairing.series
    admits = series_filter(evaluation.question.options)
    if admits is None:
        return range(len(series))
    rows = [row for row, one in enumerate(series) if admits(one)]
    # A misspelt filter must not pass a gate.
    if not rows and not evaluation.crashes:
        raise NotFoundError("No state matches the filters on program, benchmark, axis and device.")
    return rows


def listed_rows(evaluation: Evaluation, rows: Sequence[int]) -> Sequence[int]:
    options = evaluation.question.options
    if options.verdict:
        rows = [row for row in rows if evaluation.verdicts[row] in options.verdict]
    if options.order == "suite":
        return rows
    chosen = np.array(rows, dtype=np.intp)
    rank = {verdict: index for index, verdict in enumerate(VERDICTS)}
    with np.errstate(all="ignore"):
        size = np.nan_to_num(np.abs(np.log1p(evaluation.judgement.change[chosen])))
    ordered: list[int] = chosen[
        np.lexsort((-size, np.array([rank[evaluation.verdicts[row]] for row in rows])))
    ].tolist()
    return ordered


def _gate(evaluation: Evaluation, rows: Sequence[int], counts: VerdictCounts) -> Gate:
    options = evaluation.question.options
    blamed = {evaluation.pairing.series[row].program for row in rows if evaluation.reasons[row] == "program_crashed"}
    # A crash counts even where no state of the reference stands for it.
    other_crashes = sum(
        crash.program not in blamed
        and (crash.program is None or not options.program or name_matches(crash.program, options.program))
        for crash in evaluation.crashes
    )
    met: dict[Condition, int] = {
        "regression": int(evaluation.fails_gate[list(rows)].sum()),
        "failed": counts.failed + other_crashes,
        "newly_skipped": sum(evaluation.reasons[row] == "newly_skipped" for row in rows),
        "removed": counts.removed,
        "inconclusive": counts.inconclusive,
        "not_run": counts.not_run,
        "no_baseline": int(not evaluation.question.ref.tables),
    }
    return Gate(passed=not any(met[condition] for condition in options.fail_on), fail_on=options.fail_on, counts=met)


def _side(side: SideTables) -> Side:
    runs = [table.run for table in side.tables]
    return Side(selector=side.selector, description=side.description, runs=runs, commits_back=side.commits_back)
