"""Splits an evaluation into the panels of a page of plots."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from benchyard.comparison.engine import Evaluation
from benchyard.comparison.listing import compared_states
from benchyard.comparison.tables import Series
from benchyard.wire.common import AxisValue
from benchyard.wire.comparisons import MetricInfo
from benchyard_service.pages.visits import window
from benchyard_service.runs.tables import RunDetailRow, RunRow
from benchyard_web.figures.scales import is_quantity
from benchyard_web.views.comparisons import Panel, Plots

PlotKind = Literal["value", "change", "heatmap"]

PANELS_PER_PAGE = 12
_MOST_STATES = 1000
_MOST_NAMED = 8


class _Subject(NamedTuple):
    suite: str
    config: str
    program: str
    benchmark: str
    device: str | None


class _Drawable(NamedTuple):
    subject: _Subject
    rows: list[int]
    x: str
    y: str | None


@dataclass(frozen=True)
class PlotRequest:
    kind: PlotKind
    x: str | None = None
    y: str | None = None
    cursor: str | None = None
    limit: int = PANELS_PER_PAGE
    worst_first: bool = False


def gather_plots(session: Session, evaluation: Evaluation, rows: Sequence[int], wanted: PlotRequest) -> Plots:
    series = evaluation.pairing.series
    subjects = _rows_by_subject(evaluation, rows, joined=wanted.kind != "heatmap")
    drawable, left_out = [], []
    for subject, members in subjects.items():
        if axes := _choose_axes([series[row] for row in members], wanted):
            having = [row for row in members if all(axis in series[row].axes for axis in axes)]
            drawable.append(_Drawable(subject, having, axes[0], axes[1] if len(axes) > 1 else None))
        else:
            left_out.append(subject.benchmark)
    if wanted.worst_first:
        drawable.sort(key=lambda one: _badness(evaluation, one.rows))
    shown = window(wanted.cursor, wanted.limit, len(drawable))
    varying = [part for part in _Subject._fields if len({getattr(one, part) for one in subjects} - {None}) > 1]
    peaks = _peak_bandwidths(session, evaluation)
    return Plots(
        kind=wanted.kind,
        metric=MetricInfo.model_validate(asdict(evaluation.evidence.metric)),
        panels=[_panel(evaluation, one, varying, peaks) for one in drawable[shown.part]],
        window=shown,
        left_out=list(dict.fromkeys(left_out))[:_MOST_NAMED],
        left_out_total=len(set(left_out)),
    )


def worst_heat_map(
    session: Session, evaluation: Evaluation, worst_rows: Sequence[int], rows: Sequence[int]
) -> Panel | None:
    """That of the first benchmark among `worst_rows` that has two axes to show."""
    series, benchmark_of = evaluation.pairing.series, evaluation.evidence.layout.benchmark.tolist()
    candidates = list(dict.fromkeys(benchmark_of[row] for row in worst_rows if len(series[row].axes) > 1))
    chosen = set(candidates[:PANELS_PER_PAGE])
    wanted = PlotRequest("heatmap", limit=1, worst_first=True)
    panels = gather_plots(session, evaluation, [row for row in rows if benchmark_of[row] in chosen], wanted).panels
    return panels[0] if panels else None


def _rows_by_subject(evaluation: Evaluation, rows: Sequence[int], *, joined: bool) -> dict[_Subject, list[int]]:
    """With `joined`, implementations that are measured against one reference share a panel."""
    reference = evaluation.question.options.ref_benchmark if joined else None
    found = defaultdict(list)
    for row in rows:
        one = evaluation.pairing.series[row]
        benchmark = one.benchmark if reference is None else f"Against {reference}"
        found[one.suite, one.config, one.program, benchmark, one.device].append(row)
    return {_Subject(*key): members for key, members in found.items()}


def _choose_axes(series: Sequence[Series], wanted: PlotRequest) -> list[str] | None:
    """Those asked for, then quantities before categories, then the one with the most values."""
    labels: dict[str, dict[AxisValue, str]] = defaultdict(dict)
    for one in series:
        for name, value in one.axes.items():
            labels[name][value] = one.labels[name]
    asked = [wanted.x, wanted.y if wanted.y != wanted.x else None] if wanted.kind == "heatmap" else [wanted.x]
    if any(name and name not in labels for name in asked):
        return None
    free = [name for name in labels if name not in asked]
    free.sort(key=lambda name: (len(labels[name]) > 1, is_quantity(labels[name]), len(labels[name])), reverse=True)
    if asked.count(None) > len(free):
        return None
    chosen = [name or free.pop(0) for name in asked]
    return chosen if any(all(name in one.axes for name in chosen) for one in series) else None


def _badness(evaluation: Evaluation, rows: Sequence[int]) -> tuple[int, float]:
    worst = min((evaluation.verdicts[row] for row in rows), key=_rank_for_plots)
    sizes = (abs(evaluation.judgement.change[row]) for row in rows if evaluation.verdicts[row] == worst)
    return _rank_for_plots(worst), -max((size for size in sizes if size > 0), default=0)


def _rank_for_plots(verdict: str) -> int:
    """What has no number draws nothing, however bad it is."""
    order = ("regression", "improvement", "inconclusive", "same")
    return order.index(verdict) if verdict in order else len(order)


def _panel(evaluation: Evaluation, one: _Drawable, varying: Sequence[str], peaks: dict[str, float]) -> Panel:
    context = (getattr(one.subject, part) for part in varying if part != "benchmark")
    return Panel(
        title=one.subject.benchmark,
        subtitle=" · ".join(filter(None, context)) or None,
        x=one.x,
        y=one.y,
        states=compared_states(evaluation, one.rows[:_MOST_STATES]),
        total=len(one.rows),
        peak_bandwidth=peaks.get(one.subject.device or ""),
    )


def _peak_bandwidths(session: Session, evaluation: Evaluation) -> dict[str, float]:
    if evaluation.evidence.metric.name != "bandwidth":
        return {}
    runs = [table.run.id for table in evaluation.question.cmp.tables]
    query = select(RunDetailRow.devices).join(RunRow).where(RunRow.public_id.in_(runs))
    return {
        device["name"]: peak
        for devices in session.scalars(query)
        for device in devices
        if isinstance(peak := device.get("global_memory_bus_bandwidth"), int | float) and peak > 0
    }
