"""Turns an evaluation into the comparison that callers get: filtered, gated, ordered and paged."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from benchyard.comparison import overview, remarks
from benchyard.comparison.alignment import Presence
from benchyard.comparison.engine import Evaluation
from benchyard.comparison.filters import name_matches, series_filter
from benchyard.comparison.outcomes import OUTCOME_REASONS
from benchyard.comparison.pairing import describe_reference
from benchyard.comparison.tables import ABSENT, SideTables
from benchyard.errors import NotFoundError
from benchyard.stats.arrays import Indices
from benchyard.stats.evidence import Floats
from benchyard.stats.judgement import SideEstimate
from benchyard.stats.reasons import CAUSES, REASONS
from benchyard.units import counted
from benchyard.wire.comparisons import (
    VERDICTS,
    ComparedState,
    Comparison,
    Condition,
    Gate,
    MetricInfo,
    Side,
    VerdictCounts,
)
from benchyard.wire.runs import state_id

_STATES = TypeAdapter(list[ComparedState])
_GLOSSARY = OUTCOME_REASONS | REASONS | CAUSES


def answer(evaluation: Evaluation, offset: int = 0, limit: int | None = None) -> Comparison:
    question = evaluation.question
    rows = filtered_rows(evaluation)
    counts = VerdictCounts.model_validate(Counter(evaluation.verdicts[row] for row in rows))
    listed = listed_rows(evaluation, rows)
    end = len(listed) if limit is None else offset + limit
    states = compared_states(evaluation, listed[offset:end])
    codes = {code for state in states for code in (state.reason, state.cause) if code}
    benchmarks = overview.rows_by_benchmark(evaluation, rows)
    return Comparison(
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
        states=states,
    )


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


def compared_states(evaluation: Evaluation, rows: Sequence[int]) -> list[ComparedState]:
    return _STATES.validate_python(list(_state_fields(evaluation, np.array(rows, dtype=np.intp))))


def _state_fields(evaluation: Evaluation, rows: Indices) -> Iterator[dict[str, Any]]:
    judgement, judged = evaluation.judgement, evaluation.judged[rows]
    changes, lows, highs = (
        _finite_list(np.where(judged, values[rows], np.nan))
        for values in (judgement.change, judgement.low, judgement.high)
    )
    columns = zip(
        rows.tolist(),
        judged.tolist(),
        changes,
        lows,
        highs,
        judgement.more_runs[rows].tolist(),
        evaluation.fails_gate[rows].tolist(),
        _measurements(judgement.ref, evaluation.ref, rows),
        _measurements(judgement.cmp, evaluation.cmp, rows),
        strict=True,
    )
    is_speedup = evaluation.pairing.is_speedup
    pooled = [0] * len(evaluation.verdicts) if judgement.pooled is None else judgement.pooled.tolist()
    for row, is_judged, change, low, high, more_runs, fails_gate, ref, cmp in columns:
        series, verdict = evaluation.pairing.series[row], evaluation.verdicts[row]
        more_runs = more_runs if verdict == "inconclusive" and more_runs else None
        fields = {
            "program": series.program,
            "benchmark": series.benchmark,
            "axes": series.axes,
            "labels": series.labels,
            "device": series.device,
            "occurrence": series.occurrence,
            "slot": series.slot,
            "suite": series.suite,
            "config": series.config,
            "series": series.id,
            "verdict": verdict,
            "reason": evaluation.reasons[row],
            "cause": judgement.cause[row] if is_judged else None,
            "note": _advice(more_runs) if more_runs else evaluation.state_notes.get(row),
            "change": change,
            "interval": None if low is None or high is None else (low, high),
            "more_runs": more_runs,
            "pooled_runs": pooled[row],
            "fails_gate": fails_gate,
            "finding": evaluation.findings.get(row),
            "ref": ref,
            "cmp": cmp,
        }
        yield fields | _speedup(evaluation, row, change) if is_speedup and ref else fields


def _advice(more_runs: int) -> str:
    return f"{counted(more_runs, 'more run')} of each side would probably decide it."


def _speedup(evaluation: Evaluation, row: int, change: float | None) -> dict[str, Any]:
    question, pairing = evaluation.question, evaluation.pairing
    reference = describe_reference(question.catalog[int(pairing.ref[row])], pairing.ignored, question.options)
    if change is None or change <= -1:
        return {"reference": reference}
    return {"reference": reference, "speedup": (1 + change) ** (1 if evaluation.evidence.metric.more_is_better else -1)}


def _finite_list(values: Floats) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _measurements(estimate: SideEstimate, presence: Presence, rows: Indices) -> Iterator[dict[str, Any] | None]:
    run_ids = [table.run.id for table in presence.tables]
    for table, position, center, noise, runs, samples in zip(
        presence.table[rows].tolist(),
        presence.position[rows].tolist(),
        _finite_list(estimate.center[rows]),
        estimate.noise[rows].tolist(),
        estimate.runs[rows].tolist(),
        estimate.samples[rows].tolist(),
        strict=True,
    ):
        if table == ABSENT:
            yield None
        else:
            shown = noise if math.isfinite(noise) else "inf" if math.isinf(noise) else None
            state = state_id(run_ids[table], position)
            yield {"center": center, "noise": shown, "runs": runs, "samples": samples, "state": state}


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
