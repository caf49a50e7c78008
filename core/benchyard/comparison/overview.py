"""Sums a comparison up: a mean for each benchmark, and changes grouped by the axis values that explain them."""

import math
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

import numpy as np

from benchyard.comparison.engine import Evaluation
from benchyard.comparison.plain import DIGITS, Columns, Plain, intervals, numbers, plain_twin, records, shortened
from benchyard.comparison.tables import Series
from benchyard.stats import arrays
from benchyard.stats.arrays import Indices
from benchyard.stats.grouping import AxisCondition, Group, explain
from benchyard.units import counted
from benchyard.wire.common import AxisValue
from benchyard.wire.comparisons import VERDICTS, BenchmarkChange, ChangeGroup

Direction = Literal["regression", "improvement"]
_DIRECTIONS: tuple[Direction, ...] = ("regression", "improvement")


class _Explanation(NamedTuple):
    members: Sequence[int]
    words: str
    axis: list[str]


def direction_word(evaluation: Evaluation, verdict: Direction) -> str:
    worse, better = ("slower", "faster") if evaluation.evidence.metric.tag is None else ("worse", "better")
    return worse if verdict == "regression" else better


def benchmark_changes(evaluation: Evaluation, rows: Indices) -> list[Plain]:
    """Each a `BenchmarkChange`, in the suite's order."""
    benchmarks, means = evaluation.pairing.roster.benchmarks, evaluation.judgement.benchmarks
    judged, digits = rows[evaluation.judged[rows]], DIGITS[evaluation.question.options.method]
    states, worse, better = (
        np.bincount(benchmarks.of[counted_rows], minlength=len(benchmarks.firsts))
        for counted_rows in (judged, *(judged[evaluation.having(direction)[judged]] for direction in _DIRECTIONS))
    )
    shown = np.flatnonzero(states)
    firsts = [benchmarks.firsts[number] for number in shown.tolist()]
    columns: Columns = {
        **{name: map(attrgetter(name), firsts) for name in ("program", "benchmark", "device", "config")},
        "states": states[shown].tolist(),
        "regressions": worse[shown].tolist(),
        "improvements": better[shown].tolist(),
        "change": numbers(means.change[shown], digits),
        "interval": intervals(means.low[shown], means.high[shown], digits),
    }
    return records(BenchmarkChange, columns)


def change_groups(evaluation: Evaluation, rows: Indices) -> list[Plain]:
    """Each a `ChangeGroup`: regressions first, each kind by its size times its breadth."""
    benchmark = evaluation.pairing.roster.benchmarks.of
    touched = rows[np.isin(benchmark[rows], benchmark[rows[evaluation.having(*_DIRECTIONS)[rows]]])]
    sizes = shortened(evaluation.judgement.change, DIGITS[evaluation.question.options.method])
    # Programs often share their axes and their pattern of changes.
    explained: dict[tuple[object, ...], list[_Explanation]] = {}
    groups = [
        group
        for own in arrays.split_by(touched, benchmark)
        for group in _groups_of(evaluation, own, sizes[own].tolist(), explained)
    ]
    return sorted(groups, key=lambda g: (g.verdict != "regression", -(abs(g.least) + abs(g.most)) * g.states**0.5))


def _groups_of(
    evaluation: Evaluation, rows: Indices, sizes: list[float], explained: dict[tuple[object, ...], list[_Explanation]]
) -> Iterator[Plain]:
    roster, ranks = evaluation.pairing.roster, evaluation.ranks[rows].tolist()
    first = roster.series[rows[0]]
    for direction in _DIRECTIONS:
        if VERDICTS.index(direction) not in ranks:
            continue
        pattern = (direction, *ranks, roster.settings.of[rows].tobytes())
        if pattern not in explained:
            explained[pattern] = _explain(evaluation, rows.tolist(), direction)
        for members, words, axis in explained[pattern]:
            changes = sorted(map(sizes.__getitem__, members), key=abs)
            size = f"{range_in_percent(changes[0], changes[-1])} {direction_word(evaluation, direction)}"
            yield plain_twin(ChangeGroup)(
                program=first.program,
                benchmark=first.benchmark,
                device=first.device,
                verdict=direction,
                description=f"{words}, {size}",
                axis=axis,
                states=len(changes),
                least=changes[0],
                most=changes[-1],
            )


def _explain(evaluation: Evaluation, rows: list[int], direction: Direction) -> list[_Explanation]:
    series, verdicts = [evaluation.pairing.series[row] for row in rows], [evaluation.verdicts[row] for row in rows]
    ignored = np.array([verdict not in ("same", *_DIRECTIONS) for verdict in verdicts])
    return [
        _Explanation(
            group.members,
            describe_group(group, series),
            [choice for condition in group.conditions for choice in _filter_values(condition, series)],
        )
        for group in explain([one.axes for one in series], [verdict == direction for verdict in verdicts], ignored)
    ]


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
