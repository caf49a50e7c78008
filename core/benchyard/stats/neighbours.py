"""Lets a state borrow evidence from those that differ from it along one axis."""

from hashlib import blake2b

import numpy as np

from benchyard.stats import arrays
from benchyard.stats.arrays import Flags, Indices
from benchyard.stats.evidence import Layout
from benchyard.wire.common import AxisValue


class Neighbours:
    """The lines through a benchmark's grid of axis values, such as "I64 at every size"."""

    def __init__(self, layout: Layout, wanted: Flags) -> None:
        """Only benchmarks with a `wanted` state are looked at, since reading axes is slow."""
        chosen = np.flatnonzero(arrays.group_total(wanted, layout.benchmark)[layout.benchmark] > 0)
        axes = [layout.axes[state] for state in chosen.tolist()]
        numbers: dict[tuple[str, AxisValue], int] = {}
        settings = np.array([numbers.setdefault(item, len(numbers)) for one in axes for item in one.items()], np.intp)
        self._states: Indices = np.repeat(chosen, [len(one) for one in axes])
        # A line is known by its axis and the other axes' values. Sums of hashes stand for those, to spare a loop.
        setting, axis = (
            np.array([_fingerprint(key) for key in keys], dtype=np.uint64)[settings]
            for keys in (numbers, [(name,) for name, _ in numbers])
        )
        whole = layout.benchmark.astype(np.uint64)
        np.add.at(whole, self._states, setting)
        self._lines: Indices = np.unique(whole[self._states] - setting + axis, return_inverse=True)[1]

    def mostly(self, agreeing: Flags, opposing: Flags) -> Flags:
        """Whether, along some axis, more of a state's neighbours are `agreeing` than `opposing`."""
        votes = (agreeing.astype(np.float64) - opposing)[self._states]
        ahead = arrays.group_total(votes, self._lines)[self._lines] > votes
        return np.bincount(self._states[ahead], minlength=len(agreeing)) > 0


def _fingerprint(key: tuple[AxisValue, ...]) -> int:
    return int.from_bytes(blake2b(repr(key).encode(), digest_size=8).digest())
