"""The names of stored series, which are slow to read and so are kept in memory.

A series never changes and its id is never used again, so nothing here goes stale. Requests share the records: leave
them unchanged.
"""

import threading
from collections.abc import Iterable
from functools import cache
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
from sqlalchemy import Pool, Text, cast, select
from sqlalchemy.orm import Session

from benchyard.comparison.roster import Roster
from benchyard.comparison.tables import Series
from benchyard.stats.arrays import Indices
from benchyard_service.database import in_batches
from benchyard_service.runs.tables import SeriesRow

_MOST_SERIES = 100_000
_MOST_ROSTERS, _MOST_IN_ROSTERS = 64, 200_000


class _Memory:
    def __init__(self) -> None:
        self.series: dict[int, Series] = {}
        self._rosters: dict[bytes, Roster] = {}
        """The one used last comes last."""
        self._lock = threading.Lock()

    def recall(self, key: bytes) -> Roster | None:
        with self._lock:
            if roster := self._rosters.pop(key, None):
                self._rosters[key] = roster
            return roster

    def keep(self, key: bytes, roster: Roster) -> None:
        with self._lock:
            self._rosters[key] = roster
            while len(self._rosters) > 1 and self._is_too_full():
                del self._rosters[next(iter(self._rosters))]

    def _is_too_full(self) -> bool:
        sizes = [len(roster.numbers) for roster in self._rosters.values()]
        return len(sizes) > _MOST_ROSTERS or sum(sizes) > _MOST_IN_ROSTERS


_MEMORIES: WeakKeyDictionary[Pool, _Memory] = WeakKeyDictionary()


def _memory(session: Session) -> _Memory:
    return _MEMORIES.setdefault(session.get_bind().engine.pool, _Memory())


def load_roster(session: Session, numbers: Indices) -> Roster:
    memory, key = _memory(session), numbers.astype(np.intp, copy=False).tobytes()
    if (roster := memory.recall(key)) is None:
        roster = Roster.from_catalog(_having(session, numbers.tolist()), np.frombuffer(key, np.intp))
        memory.keep(key, roster)
    return roster


def load_catalog(session: Session, numbers: Iterable[int]) -> dict[int, Series]:
    wanted = sorted(set(numbers))
    known = _having(session, wanted)
    return {number: known[number] for number in wanted if number in known}


def _having(session: Session, wanted: list[int]) -> dict[int, Series]:
    """Those series, and perhaps others."""
    memory = _memory(session)
    known = memory.series
    if missing := sorted(number for number in wanted if number not in known):
        # A new dictionary, since other threads may be reading the old one.
        kept = known if len(known) + len(missing) <= _MOST_SERIES else {n: known[n] for n in wanted if n in known}
        known = memory.series = kept | _read_series(session, missing)
    return known


def _read_series(session: Session, wanted: list[int]) -> dict[int, Series]:
    names = (SeriesRow.public_id, SeriesRow.suite, SeriesRow.config, SeriesRow.program, SeriesRow.benchmark)
    axes = (cast(SeriesRow.axes, Text), cast(SeriesRow.labels, Text), SeriesRow.axes_key)
    query = select(SeriesRow.id, *names, *axes, SeriesRow.device, SeriesRow.occurrence, SeriesRow.slot)
    # Programs share most of their axis values, so each is decoded once.
    decode = cache(msgspec.json.decode)
    # A suite's series are mostly numbered in one stretch, which is quicker to ask for than a long list.
    if wanted and wanted[-1] - wanted[0] < 2 * len(wanted):
        conditions = [SeriesRow.id.between(wanted[0], wanted[-1])]
    else:
        conditions = [SeriesRow.id.in_(batch) for batch in in_batches(wanted)]
    results = (session.connection().execute(query.where(condition)).all() for condition in conditions)
    return {
        number: Series(
            public_id, suite, config, program, benchmark, decode(values), decode(labels), key, device, n, slot
        )
        for rows in results
        for number, public_id, suite, config, program, benchmark, values, labels, key, device, n, slot in rows
    }
