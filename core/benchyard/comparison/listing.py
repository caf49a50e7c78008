"""An evaluation's states as callers get them."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np
from pydantic import TypeAdapter

from benchyard.comparison.alignment import Presence
from benchyard.comparison.engine import Evaluation
from benchyard.comparison.pairing import describe_reference
from benchyard.comparison.plain import DIGITS, Columns, Plain, intervals, numbers, records
from benchyard.comparison.tables import ABSENT
from benchyard.stats.arrays import Indices
from benchyard.stats.judgement import SideEstimate
from benchyard.units import counted
from benchyard.wire.comparisons import ComparedState, Measurement
from benchyard.wire.runs import StateName, state_id

_STATES = TypeAdapter(list[ComparedState])
_SERIES_FIELDS = (*StateName.model_fields, "suite", "config")


def compared_states(evaluation: Evaluation, rows: Indices | Sequence[int]) -> list[ComparedState]:
    return _STATES.validate_python(plain_states(evaluation, rows), from_attributes=True)


def plain_states(evaluation: Evaluation, rows: Indices | Sequence[int]) -> list[Plain]:
    chosen, judgement = np.array(rows, dtype=np.intp), evaluation.judgement
    rows = chosen.tolist()
    judged, digits = evaluation.judged[chosen], DIGITS[evaluation.question.options.method]
    change, low, high = (
        np.where(judged, values[chosen], np.nan) for values in (judgement.change, judgement.low, judgement.high)
    )
    changes = numbers(change, digits)
    series = list(map(evaluation.pairing.series.__getitem__, rows))
    verdicts = [evaluation.verdicts[row] for row in rows]
    more_runs = [
        count if count and verdict == "inconclusive" else None
        for count, verdict in zip(judgement.more_runs[chosen].tolist(), verdicts, strict=True)
    ]
    advice = {
        count: f"{counted(count, 'more run')} of each side would probably decide it."
        for count in set(more_runs)
        if count
    }
    columns: Columns = {
        **{name: map(attrgetter(name), series) for name in _SERIES_FIELDS},
        "series": map(attrgetter("id"), series),
        "verdict": verdicts,
        "reason": [evaluation.reasons[row] for row in rows],
        "cause": [judgement.cause[row] if shown else None for row, shown in zip(rows, judged.tolist(), strict=True)],
        "note": [advice[n] if n else evaluation.state_notes.get(row) for row, n in zip(rows, more_runs, strict=True)],
        "change": changes,
        "interval": intervals(low, high, digits),
        "more_runs": more_runs,
        "pooled_runs": [0] * len(rows) if judgement.pooled is None else judgement.pooled[chosen].tolist(),
        "fails_gate": evaluation.fails_gate[chosen].tolist(),
        "finding": map(evaluation.findings.get, rows),
        "ref": _measurements(judgement.ref, evaluation.ref, chosen, digits),
        "cmp": _measurements(judgement.cmp, evaluation.cmp, chosen, digits),
        **_speedups(evaluation, chosen, changes),
    }
    return records(ComparedState, columns)


def _speedups(evaluation: Evaluation, rows: Indices, changes: list[float | None]) -> Columns:
    question, pairing = evaluation.question, evaluation.pairing
    if not pairing.is_speedup:
        return dict.fromkeys(("reference", "speedup"), [None] * len(rows))
    power = 1 if evaluation.evidence.metric.more_is_better else -1
    return {
        "reference": [
            None
            if number == ABSENT
            else describe_reference(pairing.ref_roster.catalog[number], pairing.ignored, question.options)
            for number in pairing.ref[rows].tolist()
        ],
        "speedup": [None if change is None or change <= -1 else (1 + change) ** power for change in changes],
    }


def _measurements(estimate: SideEstimate, presence: Presence, rows: Indices, digits: int) -> list[Plain]:
    tables = presence.table[rows]
    present = rows[tables != ABSENT]
    run_ids = [table.run.id for table in presence.tables]
    columns: Columns = {
        "center": numbers(estimate.center[present], digits),
        "noise": numbers(estimate.noise[present], digits, infinite="inf"),
        "runs": estimate.runs[present].tolist(),
        "samples": estimate.samples[present].tolist(),
        "state": map(
            state_id, [run_ids[n] for n in presence.table[present].tolist()], presence.position[present].tolist()
        ),
    }
    measurements = records(Measurement, columns)
    if len(measurements) == len(rows):
        return measurements
    measured = iter(measurements)
    return [None if table == ABSENT else next(measured) for table in tables.tolist()]
