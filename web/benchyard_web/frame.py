"""What surrounds every page: who is looking, at which project, and how links are written."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

from benchyard.wire.access import Identity
from benchyard.wire.comparisons import CompareQuery, StateFilter

QueryValue = str | int | float | Sequence[str] | None

_COMMIT = re.compile(r"[0-9a-fA-F]{4,64}")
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
    projects: Sequence[str] = ()
    repositories: Mapping[str, str] = field(default_factory=dict)
    """The addresses of those projects that have one."""
    may_upload: bool = False
    may_maintain: bool = False
    warning: str | None = None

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

    def may_change(self, *projects: str) -> bool:
        """For lists that span projects."""
        own = self.identity.project if self.identity else None
        return self.may_maintain and (own is None or set(projects) <= {own})

    @property
    def needs_tokens(self) -> bool:
        """False only on a server that lets its own machine in without one."""
        return self.has_token or self.identity is None or self.identity.role is None

    def own(self, url: str) -> str:
        """The API's links name the public address, while this browser may have come by another."""
        return self.root + url.removeprefix(self.base_url)

    def commit_link(self, commit: str, project: str | None = None) -> str | None:
        repository = self.repositories.get(project or self.project or "")
        # In a history, a run without a commit stands for one.
        if repository is None or not _COMMIT.fullmatch(commit):
            return None
        return f"{repository.rstrip('/').removesuffix('.git')}/commit/{quote(commit, safe='')}"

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
