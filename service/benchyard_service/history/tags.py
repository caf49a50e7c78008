"""The tags on a branch's commits."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import select

from benchyard_service.history.timeline import Line
from benchyard_service.runs.tables import RunRow


class Tag(NamedTuple):
    name: str
    point: str
    ordered_at: datetime
    branch: str | None


def load_tags(line: Line) -> list[Tag]:
    """Those of the whole project, newest first. A tag that was moved is where it was last uploaded."""
    tagged = (RunRow.project_id == line.project.id, RunRow.tag > "", RunRow.dirty.is_(None))
    rows = line.session.execute(
        select(RunRow.id, RunRow.tag, RunRow.point, RunRow.ordered_at, RunRow.branch).where(*tagged)
    )
    tags = {row.tag: Tag(row.tag, row.point, row.ordered_at, row.branch) for row in sorted(rows, key=lambda r: r.id)}
    return sorted(tags.values(), key=lambda tag: (tag.ordered_at, tag.name), reverse=True)


def names_by_point(tags: list[Tag]) -> defaultdict[str, list[str]]:
    names = defaultdict(list)
    for tag in reversed(tags):
        names[tag.point].append(tag.name)
    return names
