"""Lets a state borrow evidence from those that differ from it along one axis."""

import numpy as np

from benchyard.stats import arrays
from benchyard.stats.arrays import Flags
from benchyard.stats.evidence import Layout


class Neighbours:
    def __init__(self, layout: Layout, wanted: Flags) -> None:
        """Only benchmarks with a `wanted` state are looked at."""
        chosen = (arrays.group_total(wanted, layout.benchmark) > 0)[layout.benchmark[layout.lines.state]]
        self._states, self._lines = layout.lines.state[chosen], layout.lines.line[chosen]

    def mostly(self, agreeing: Flags, opposing: Flags) -> Flags:
        """Whether, along some axis, more of a state's neighbours are `agreeing` than `opposing`."""
        votes = (agreeing.astype(np.float64) - opposing)[self._states]
        ahead = arrays.group_total(votes, self._lines)[self._lines] > votes
        return np.bincount(self._states[ahead], minlength=len(agreeing)) > 0
