"""The inputs of a verdict. Matrices have a row per run and a column per state."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from benchyard.stats.lines import Lines, trace_lines
from benchyard.stats.metrics import Metric
from benchyard.wire.common import AxisValue

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Environment:
    """Where a run was measured. None is unknown."""

    machine: str | None = None
    gpu_uuid: str | None = None
    driver: str | None = None
    toolkit: str | None = None
    disturbed: bool = False
    """The worker saw another process or throttling."""


@dataclass(frozen=True)
class Runs:
    """Runs aligned on one list of states."""

    environments: Sequence[Environment]
    points: Sequence[int]
    """Ascending. Runs with equal numbers measured the same commit."""
    column: Callable[[str], Floats]
    """A matrix by its name in `columns.py` or `digest.py`, loaded on first use and not to be written to.

    NaN where the run lacks the state or the number, or skipped or failed it.
    """

    def __len__(self) -> int:
        return len(self.environments)


@dataclass(frozen=True)
class Layout:
    """How states relate to each other."""

    program: NDArray[np.intp]
    """Equal for states that were measured by one process."""
    benchmark: NDArray[np.intp]
    """Equal for states of one benchmark of one program on one device."""
    axes: Sequence[Mapping[str, AxisValue]]

    @cached_property
    def lines(self) -> Lines:
        return trace_lines(self.benchmark, self.axes)


@dataclass(frozen=True)
class Evidence:
    """All that a comparison may use. Any state may be missing from any run."""

    ref: Runs
    cmp: Runs
    history: Runs
    """Earlier commits of `ref`'s branch, oldest first."""
    layout: Layout
    metric: Metric
    min_change: Floats
    same_margin: Floats
    looks: int = 1
    """Above 1: the sides are a job's rounds so far, of at most this many, and undecided states are measured again."""
