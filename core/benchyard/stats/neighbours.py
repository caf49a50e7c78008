"""Lets a state borrow evidence from those that differ from it along one axis."""

from collections.abc import Hashable

import numpy as np

from benchyard.stats import arrays
from benchyard.stats.arrays import Flags, Indices
from benchyard.stats.evidence import Layout


class Neighbours:
    """The lines through a benchmark's grid of axis values, such as "I64 at every size"."""

    def __init__(self, layout: Layout, wanted: Flags) -> None:
        """Only benchmarks with a `wanted` state are looked at, since reading axes is slow."""
        chosen = np.flatnonzero(arrays.group_total(wanted, layout.benchmark)[layout.benchmark] > 0)
        grids: dict[Hashable, list[int]] = {}
        for state, benchmark in zip(chosen.tolist(), layout.benchmark[chosen].tolist(), strict=True):
            grids.setdefault((benchmark, frozenset(layout.axes[state])), []).append(state)
        numbers: dict[Hashable, int] = {}
        states: list[int] = []
        lines: list[int] = []
        for grid, members in enumerate(grids.values()):
            columns = [[layout.axes[state][name] for state in members] for name in layout.axes[members[0]]]
            for along in range(len(columns)):
                keys = zip([(grid, along)] * len(members), *columns[:along], *columns[along + 1 :], strict=True)
                lines += [numbers.setdefault(key, len(numbers)) for key in keys]
                states += members
        self._states: Indices = np.array(states, dtype=np.intp)
        self._lines: Indices = np.array(lines, dtype=np.intp)

    def mostly(self, agreeing: Flags, opposing: Flags) -> Flags:
        """Whether, along some axis, more of a state's neighbours are `agreeing` than `opposing`."""
        votes = (agreeing.astype(np.float64) - opposing)[self._states]
        ahead = arrays.group_total(votes, self._lines)[self._lines] > votes
        return np.bincount(self._states[ahead], minlength=len(agreeing)) > 0
