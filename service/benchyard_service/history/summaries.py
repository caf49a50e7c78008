"""Draws a finding's size, words and status from its changes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from benchyard.comparison.overview import describe_group, range_in_percent
from benchyard.comparison.tables import Series
from benchyard.stats.grouping import explain
from benchyard.units import counted, short
from benchyard.wire.comparisons import Difference
from benchyard.wire.findings import FindingGroup
from benchyard.wire.history import Direction
from benchyard_service.history.events import set_status
from benchyard_service.history.tables import ChangeRow, FindingRow
from benchyard_service.history.timeline import Line, SeriesBook, visits_at
from benchyard_service.projects.lineage import in_history

_MOST_GROUPS = 20
_WORDS: dict[Direction, str] = {"regression": "slower", "improvement": "faster"}


def changes_of(session: Session, finding: FindingRow) -> list[ChangeRow]:
    """The largest first."""
    rows = session.scalars(select(ChangeRow).where(ChangeRow.finding_id == finding.id))
    return sorted(rows, key=lambda row: (-row.size, row.series_id))


def summarise(session: Session, line: Line, book: SeriesBook, finding: FindingRow) -> None:
    if finding.status == "merged":
        return
    changes = changes_of(session, finding)
    finding.has_news = True
    if not changes:
        finding.resolved_at = None
        set_status(session, finding, "withdrawn", "The branch's runs no longer show it.")
        return
    regressions = [row for row in changes if row.direction == "regression"]
    leading = regressions or changes
    finding.direction, finding.score = leading[0].direction, _score(leading)
    finding.provisional = all(row.provisional for row in leading)
    narrowest = min(changes, key=lambda row: (row.commit != finding.commit, row.commits_between))
    _place(line, finding, narrowest)
    book.learn(row.series_id for row in changes)
    environment = _environment(leading)
    groups = _groups(session, line, book, changes)
    sparkline = finding.summary.get("sparkline")
    finding.summary = {
        "title": _title([book.catalog[row.series_id] for row in leading], leading, environment),
        "regressions": len(regressions),
        "improvements": len(changes) - len(regressions),
        "recovered": sum(row.recovered_at is not None for row in leading),
        "most": leading[0].change,
        "commits_between": narrowest.commits_between,
        "environment": [difference.model_dump() for difference in environment],
        "groups": [group.model_dump() for group in groups],
        "sparkline": sparkline,
    }
    _settle(session, finding, leading)


def _score(changes: Sequence[ChangeRow]) -> float:
    return math.hypot(*(row.size for row in changes))


def _place(line: Line, finding: FindingRow, narrowest: ChangeRow) -> None:
    """What jobs said of other commits no longer holds."""
    if finding.commit not in line.places:
        return
    place = line.places[finding.commit]
    if not place <= line.places.get(finding.culprit or "", place) <= place + narrowest.commits_between:
        finding.culprit = None
    if finding.confirmed is False and finding.last_good != narrowest.last_good:
        finding.confirmed = None
    finding.last_good, finding.ordered_at = narrowest.last_good, line.points[place].ordered_at


def _settle(session: Session, finding: FindingRow, leading: Sequence[ChangeRow]) -> None:
    def holds_for(changes: Sequence[ChangeRow]) -> bool:
        rest = set(leading).difference(changes)
        return 2 * _score(changes) ** 2 > _score(leading) ** 2 and all(row.faint for row in rest)

    recovered = [row for row in leading if row.recovered_at]
    if holds_for(recovered):
        finding.resolved_at = Counter(str(row.recovered_at) for row in recovered).most_common(1)[0][0]
        set_status(session, finding, "resolved", f"The old level came back at {short(finding.resolved_at)}.")
    elif finding.direction == "improvement" and holds_for([row for row in leading if row.restores]):
        finding.resolved_at = finding.commit
        set_status(session, finding, "resolved", "It only undoes an earlier regression.")
    else:
        finding.resolved_at = None
        set_status(session, finding, finding.triaged_as)


def _environment(changes: Sequence[ChangeRow]) -> list[Difference]:
    sides: dict[str, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    for difference in (difference for row in changes for difference in row.environment):
        sides[difference["name"]][0].update(difference["ref"])
        sides[difference["name"]][1].update(difference["cmp"])
    return [Difference(name=name, ref=sorted(old), cmp=sorted(new)) for name, (old, new) in sides.items()]


def _title(series: Sequence[Series], changes: Sequence[ChangeRow], environment: Sequence[Difference]) -> str:
    # CUB calls nearly every benchmark `base`.
    names = list(dict.fromkeys(one.program if one.benchmark == "base" else one.benchmark for one in series))
    where = " and ".join(names) if len(names) < 3 else f"{names[0]}, {names[1]} and {len(names) - 2:,} more"
    size = range_in_percent(changes[-1].change, changes[0].change)
    title = f"{where}: {counted(len(changes), 'state')} {size} {_WORDS[changes[0].direction]}"
    return title + (f", with a change of {', '.join(one.name for one in environment)}" if environment else "")


def _benchmark_of(series: Series) -> tuple[str, str, str, str, str | None]:
    return series.suite, series.config, series.program, series.benchmark, series.device


def _groups(session: Session, line: Line, book: SeriesBook, changes: Sequence[ChangeRow]) -> list[FindingGroup]:
    """Regressions first, and the group of the largest change first of all."""
    of_benchmark = defaultdict(list)
    for row in sorted(changes, key=lambda row: row.direction != "regression"):
        of_benchmark[_benchmark_of(book.catalog[row.series_id]), row.direction].append(row)
    runs = visits_at(session, {row.commit for row in changes}, in_history(line.project, line.branch))
    siblings = defaultdict(list)
    for number in dict.fromkeys([*book.series_of(runs), *(row.series_id for row in changes)]):
        siblings[_benchmark_of(book.catalog[number])].append(number)
    groups: list[FindingGroup] = []
    for (benchmark, _), rows in of_benchmark.items():
        if len(groups) < _MOST_GROUPS:
            groups += sorted(_explain(book, siblings[benchmark], rows), key=lambda group: -abs(group.most))
    return groups[:_MOST_GROUPS]


def _explain(book: SeriesBook, numbers: Sequence[int], changes: Sequence[ChangeRow]) -> Iterator[FindingGroup]:
    series, change_of = [book.catalog[number] for number in numbers], {row.series_id: row for row in changes[::-1]}
    for group in explain([one.axes for one in series], [number in change_of for number in numbers]):
        members = sorted((change_of[numbers[member]] for member in group.members), key=lambda row: row.size)
        least, most = members[0], members[-1]
        size = f"{range_in_percent(least.change, most.change)} {_WORDS[most.direction]}"
        yield FindingGroup(
            **{name: getattr(series[0], name) for name in ("suite", "config", "program", "benchmark", "device")},
            direction=most.direction,
            description=f"{describe_group(group, series)}, {size}",
            states=len(members),
            most=most.change,
            series=book.catalog[most.series_id].id,
        )
