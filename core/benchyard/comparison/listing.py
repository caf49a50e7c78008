"""An evaluation's states as callers get them, built a field at a time, since there may be 100,000."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from pydantic import BaseModel, TypeAdapter

from benchyard.comparison.alignment import Presence
from benchyard.comparison.engine import Evaluation
from benchyard.comparison.pairing import describe_reference
from benchyard.comparison.tables import ABSENT
from benchyard.stats.arrays import Indices
from benchyard.stats.evidence import Floats
from benchyard.stats.judgement import SideEstimate
from benchyard.units import counted
from benchyard.wire.comparisons import ComparedState, Measurement
from benchyard.wire.runs import StateName, state_id

Columns = Mapping[str, Iterable[Any]]
PlainState = Any
"""Has the attributes and the JSON of a `ComparedState`, at a tenth of its cost."""

_STATES = TypeAdapter(list[ComparedState])
_DIGITS = {"auto": 10, "summary": 40}
"""`summary` repeats the files' own numbers, and more digits than a float has leave them as they are."""
_SERIES_FIELDS = (*StateName.model_fields, "suite", "config")


def compared_states(evaluation: Evaluation, rows: Indices | Sequence[int]) -> list[ComparedState]:
    return as_models(plain_states(evaluation, rows))


def as_models(states: list[PlainState]) -> list[ComparedState]:
    return _STATES.validate_python(states, from_attributes=True)


def plain_states(evaluation: Evaluation, rows: Indices | Sequence[int]) -> list[PlainState]:
    chosen, judgement = np.array(rows, dtype=np.intp), evaluation.judgement
    rows = chosen.tolist()
    judged, digits = evaluation.judged[chosen], _DIGITS[evaluation.question.options.method]
    changes, lows, highs = (
        _finite_list(_shortened(np.where(judged, values[chosen], np.nan), digits))
        for values in (judgement.change, judgement.low, judgement.high)
    )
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
        "interval": [None if None in ends else ends for ends in zip(lows, highs, strict=True)],
        "more_runs": more_runs,
        "pooled_runs": [0] * len(rows) if judgement.pooled is None else judgement.pooled[chosen].tolist(),
        "fails_gate": evaluation.fails_gate[chosen].tolist(),
        "finding": map(evaluation.findings.get, rows),
        "ref": _measurements(judgement.ref, evaluation.ref, chosen, digits),
        "cmp": _measurements(judgement.cmp, evaluation.cmp, chosen, digits),
        **_speedups(evaluation, chosen, changes),
    }
    return _records(ComparedState, columns)


def _records(model: type[BaseModel], columns: Columns) -> list[Any]:
    plain = _plain_twin(model)
    return list(map(plain, *(columns[name] for name in plain.__struct_fields__)))


@cache
def _plain_twin(model: type[BaseModel]) -> type[msgspec.Struct]:
    """Its JSON leaves out the optional fields that have their default value."""
    required = [name for name, field in model.model_fields.items() if field.is_required()]
    optional = [(name, Any, field.default) for name, field in model.model_fields.items() if name not in required]
    return msgspec.defstruct(model.__name__, [*required, *optional], omit_defaults=True, gc=False)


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


def _shortened(values: Floats, digits: int) -> Floats:
    """To so many significant digits. Those beyond say nothing, and take a third of the time to write and parse."""
    with np.errstate(all="ignore"):
        scale = 10.0 ** (digits - 1 - np.floor(np.log10(np.abs(values))))
        # Only in this range is the power of ten exact.
        return np.where((scale >= 1) & (scale <= 1e22), np.rint(values * scale) / scale, values)


def _finite_list(values: Floats, infinite: str | None = None) -> list[Any]:
    shown = values.astype(object)
    shown[np.isnan(values)], shown[np.isinf(values)] = None, infinite
    listed: list[Any] = shown.tolist()
    return listed


def _measurements(estimate: SideEstimate, presence: Presence, rows: Indices, digits: int) -> list[Any]:
    tables = presence.table[rows]
    present = rows[tables != ABSENT]
    run_ids = [table.run.id for table in presence.tables]
    columns: Columns = {
        "center": _finite_list(_shortened(estimate.center[present], digits)),
        "noise": _finite_list(_shortened(estimate.noise[present], digits), infinite="inf"),
        "runs": estimate.runs[present].tolist(),
        "samples": estimate.samples[present].tolist(),
        "state": map(
            state_id, [run_ids[n] for n in presence.table[present].tolist()], presence.position[present].tolist()
        ),
    }
    records = _records(Measurement, columns)
    if len(records) == len(rows):
        return records
    measured = iter(records)
    return [None if table == ABSENT else next(measured) for table in tables.tolist()]
