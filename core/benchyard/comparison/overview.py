"""Sums a comparison up: a mean for each benchmark, and changes grouped by the axis values that explain them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from benchyard.comparison.engine import Evaluation
from benchyard.comparison.tables import Series
from benchyard.stats.grouping import AxisCondition, Group, explain
from benchyard.units import counted
from benchyard.wire.common import AxisValue
from benchyard.wire.comparisons import BenchmarkChange, ChangeGroup, Verdict

Direction = Literal["regression", "improvement"]
_DIRECTIONS: tuple[Direction, ...] = ("regression", "improvement")


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def finite_interval(low: float, high: float) -> tuple[float, float] | None:
    return (float(low), float(high)) if math.isfinite(low) and math.isfinite(high) else None


def direction_word(evaluation: Evaluation, verdict: Direction) -> str:
    worse, better = ("slower", "faster") if evaluation.evidence.metric.tag is None else ("worse", "better")
    return worse if verdict == "regression" else better


def rows_by_benchmark(evaluation: Evaluation, rows: Sequence[int]) -> dict[int, list[int]]:
    benchmark_of = evaluation.evidence.layout.benchmark.tolist()
    found = defaultdict(list)
    for row in rows:
        found[benchmark_of[row]].append(row)
    return found


def benchmark_changes(evaluation: Evaluation, benchmarks: dict[int, list[int]]) -> list[BenchmarkChange]:
    means, judged = evaluation.judgement.benchmarks, evaluation.judged.tolist()
    changes, (centers, lows, highs) = [], (values.tolist() for values in (means.change, means.low, means.high))
    for number, rows in benchmarks.items():
        verdicts = [evaluation.verdicts[row] for row in rows if judged[row]]
        first = evaluation.pairing.series[rows[0]]
        if verdicts:
            changes.append(
                BenchmarkChange(
                    program=first.program,
                    benchmark=first.benchmark,
                    device=first.device,
                    config=first.config,
                    states=len(verdicts),
                    regressions=verdicts.count("regression"),
                    improvements=verdicts.count("improvement"),
                    change=finite(centers[number]),
                    interval=finite_interval(lows[number], highs[number]),
                )
            )
    return changes


def change_groups(evaluation: Evaluation, benchmarks: dict[int, list[int]]) -> list[ChangeGroup]:
    """Regressions first, each kind by its size times its breadth."""
    # Programs often share their axes and their pattern of changes.
    explained: dict[tuple[object, ...], list[Group]] = {}
    groups = [group for rows in benchmarks.values() for group in _groups_of(evaluation, rows, explained)]
    return sorted(groups, key=lambda g: (g.verdict != "regression", -(abs(g.least) + abs(g.most)) * g.states**0.5))


def _groups_of(
    evaluation: Evaluation, rows: list[int], explained: dict[tuple[object, ...], list[Group]]
) -> Iterator[ChangeGroup]:
    verdicts: list[Verdict] = [evaluation.verdicts[row] for row in rows]
    for direction in _DIRECTIONS:
        if direction not in verdicts:
            continue
        series = [evaluation.pairing.series[row] for row in rows]
        pattern = (direction, *verdicts, *(one.axes_key for one in series))
        if pattern not in explained:
            ignored = np.array([verdict not in ("same", *_DIRECTIONS) for verdict in verdicts])
            explained[pattern] = explain([one.axes for one in series], [v == direction for v in verdicts], ignored)
        for group in explained[pattern]:
            changes = sorted((float(evaluation.judgement.change[rows[member]]) for member in group.members), key=abs)
            size = f"{range_in_percent(changes[0], changes[-1])} {direction_word(evaluation, direction)}"
            yield ChangeGroup(
                program=series[0].program,
                benchmark=series[0].benchmark,
                device=series[0].device,
                verdict=direction,
                description=f"{describe_group(group, series)}, {size}",
                axis=[choice for condition in group.conditions for choice in _filter_values(condition, series)],
                states=len(changes),
                least=changes[0],
                most=changes[-1],
            )


def describe_group(group: Group, series: Sequence[Series]) -> str:
    """Such as `T=I64, Elements 2^24 and above: 12 states`."""
    count = len(group.members)
    if group.scattered:
        return f"Scattered: {counted(count, 'state')}"
    states = counted(count, "state") if count == group.covered else f"{count:,} of {counted(group.covered, 'state')}"
    if not group.conditions:
        return f"All {states}" if count == group.covered > 1 else states
    return f"{', '.join(_describe_condition(condition, series) for condition in group.conditions)}: {states}"


def _labels(axis: str, series: Sequence[Series]) -> dict[AxisValue, str]:
    return {one.axes[axis]: one.labels[axis] for one in series if axis in one.axes}


def _describe_condition(condition: AxisCondition, series: Sequence[Series]) -> str:
    labels = _labels(condition.axis, series)
    if condition.at_least is not None and condition.at_most is not None:
        return f"{condition.axis} {labels[condition.at_least]} to {labels[condition.at_most]}"
    if condition.at_least is not None:
        return f"{condition.axis} {labels[condition.at_least]} and above"
    if condition.at_most is not None:
        return f"{condition.axis} up to {labels[condition.at_most]}"
    return f"{condition.axis}={' or '.join(labels[value] for value in condition.values)}"


def _filter_values(condition: AxisCondition, series: Sequence[Series]) -> list[str]:
    low = -math.inf if condition.at_least is None else condition.at_least
    high = math.inf if condition.at_most is None else condition.at_most
    return [
        f"{condition.axis}={label}"
        for value, label in _labels(condition.axis, series).items()
        if (value in condition.values if condition.values else not isinstance(value, str) and low <= value <= high)
    ]


def range_in_percent(least: float, most: float) -> str:
    low, high = (f"{size:.0f}" if size >= 10 else f"{size:.1f}" for size in (100 * abs(least), 100 * abs(most)))
    return f"{low}%" if low == high else f"{low} to {high}%"
