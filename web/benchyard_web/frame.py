"""What surrounds every page: who is looking, at which project, and how links are written."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from benchyard.wire.access import Identity
from benchyard.wire.comparisons import CompareQuery, StateFilter

QueryValue = str | int | float | Sequence[str] | None

_POSITION = {"format", "cursor"}
_COMPARISON = set(CompareQuery.model_fields) - _POSITION - {"limit"}
_LISTING = {*StateFilter.model_fields, "verdict", "order"}


@dataclass(frozen=True)
class Frame:
    base_url: str = ""
    root: str = ""
    """The path that a proxy serves Benchyard under; mostly empty."""
    path: str = "/"
    query: Sequence[tuple[str, str]] = ()
    identity: Identity | None = None
    has_token: bool = False
    project: str | None = None
    repository_url: str | None = None
    projects: Sequence[str] = ()
    may_upload: bool = False
    may_maintain: bool = False

    def to(self, path: str, /, **query: QueryValue) -> str:
        return self._link(path, (), query)

    def in_project(self, path: str, /, **query: QueryValue) -> str:
        return self.to(path, **{"project": self.project} | query)

    def here(self, **changes: QueryValue) -> str:
        """This view from its first page, with some parameters replaced; None removes one."""
        return self._link(self.path, self.carried(), changes)

    def here_without(self, name: str, value: str) -> str:
        return self._link(self.path, [pair for pair in self.carried() if pair != (name, value)], {})

    def sibling(self, path: str, /, **changes: QueryValue) -> str:
        """Another view of the same comparison, with its filters."""
        return self._link(path, [pair for pair in self.query if pair[0] in _COMPARISON], changes)

    def unfiltered(self, path: str, /, **changes: QueryValue) -> str:
        """Another view of the same comparison, of all its states."""
        return self._link(path, [pair for pair in self.query if pair[0] in _COMPARISON - _LISTING], changes)

    def commit_link(self, commit: str) -> str | None:
        if self.repository_url is None:
            return None
        return f"{self.repository_url.rstrip('/').removesuffix('.git')}/commit/{quote(commit, safe='')}"

    @property
    def address(self) -> str:
        return self._link(self.path, self.query, {})

    @property
    def json_twin(self) -> str:
        return self._link(self.path, self.query, {"format": "json"})

    def value(self, name: str) -> str:
        return next(iter(self.values(name)), "")

    def values(self, name: str) -> list[str]:
        return [value for key, value in self.query if key == name]

    def carried(self, besides: Collection[str] = ()) -> list[tuple[str, str]]:
        """The parameters that a form passes on beside its own."""
        return [(name, value) for name, value in self.query if name not in _POSITION and name not in besides]

    def _link(self, path: str, kept: Iterable[tuple[str, str]], changes: Mapping[str, QueryValue]) -> str:
        pairs: list[tuple[str, QueryValue]] = [pair for pair in kept if pair[0] not in changes]
        pairs += [(name, value) for name, value in changes.items() if value is not None and value != ""]
        query = urlencode(pairs, doseq=True)
        return self.root + quote(path) + (f"?{query}" if query else "")
