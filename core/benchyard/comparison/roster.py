"""A list of series, and what follows from their names alone."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np

from benchyard.comparison.tables import Catalog, Series
from benchyard.stats.arrays import Indices
from benchyard.stats.evidence import Layout


class Kinds(NamedTuple):
    """Sorts series into those that are alike in some way, so that each kind is looked at once."""

    of: Indices
    """Each series' kind. They are numbered as they first appear."""
    firsts: list[Series]


class Roster:
    """A suite has the same series in most runs, so a server keeps its roster. Leave all its parts unchanged."""

    def __init__(self, numbers: Indices, series: Sequence[Series]) -> None:
        self.numbers, self.series = numbers, series

    @classmethod
    def from_catalog(cls, catalog: Catalog, numbers: Indices) -> Self:
        return cls(numbers, list(map(catalog.__getitem__, numbers.tolist())))

    @cached_property
    def catalog(self) -> Catalog:
        return dict(zip(self.numbers.tolist(), self.series, strict=True))

    @cached_property
    def benchmarks(self) -> Kinds:
        """Alike in all but their axes."""
        return self._kinds(map(attrgetter("suite", "config", "program", "device", "slot", "benchmark"), self.series))

    @cached_property
    def settings(self) -> Kinds:
        """Alike in their axes' values and labels."""
        return self._kinds((one.axes_key, *one.labels.items()) for one in self.series)

    @cached_property
    def layout(self) -> Layout:
        program = _numbered(map(attrgetter("suite", "config", "program"), self.benchmarks.firsts))
        axes = [one.axes for one in self.settings.firsts]
        return Layout(program[self.benchmarks.of], self.benchmarks.of, [axes[n] for n in self.settings.of.tolist()])

    def distinct(self, part: str) -> list[Any]:
        """The suites, configs, programs, devices or benchmarks, as they first appear."""
        return list(dict.fromkeys(map(attrgetter(part), self.benchmarks.firsts)))

    def _kinds(self, keys: Iterable[Hashable]) -> Kinds:
        kinds = _numbered(keys)
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(kinds), prepend=-1))
        return Kinds(kinds, [self.series[row] for row in firsts.tolist()])


def _numbered(keys: Iterable[Hashable]) -> Indices:
    numbers: dict[Hashable, int] = defaultdict(itertools.count().__next__)
    return np.fromiter(map(numbers.__getitem__, keys), np.intp)
