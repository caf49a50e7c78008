"""What the reader makes of one NVBench file."""

import json
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from benchyard.wire.common import AxisValue


class Status(IntEnum):
    """The numbers are stored."""

    MEASURED = 0
    UNMEASURED = 1
    SKIPPED = 2
    FAILED = 3
    INTERRUPTED = 4


class Sidecar(msgspec.Struct, gc=False):
    """A file of samples, as a state names it."""

    filename: str
    size: int


class State(msgspec.Struct, gc=False):
    benchmark: str
    axes: dict[str, AxisValue]
    labels: dict[str, str]
    """The axis values as their author wrote them, such as `2^20`."""
    axes_key: str
    device: str | None
    """None for a CPU-only benchmark."""
    device_id: int | None
    slot: int
    """Tells apart the cards of one model that a file covers."""
    occurrence: int
    status: Status
    note: str | None
    location: tuple[int, int]
    """The benchmark's and the state's index in the document."""
    other_summaries: list[dict[str, Any]]
    times_file: Sidecar | None
    frequencies_file: Sidecar | None

    @property
    def identity(self) -> tuple[str, str, int, str, int]:
        """What, within a program, makes this the same state in another run."""
        return self.benchmark, self.axes_key, self.occurrence, gpu_model(self.device), self.slot


@dataclass
class Results:
    text: bytes
    """The document as clean UTF-8."""
    argv: list[str]
    nvbench_version: str | None
    devices: list[dict[str, Any]]
    """The devices that some state ran on."""
    states: list[State]
    standard: NDArray[np.float64]
    """A row per state and a column per entry of `tags.FIELDS`; NaN where absent."""
    incomplete: bool
    warnings: list[str] = field(default_factory=list)


def gpu_model(device: str | None) -> str:
    """Drivers differ on whether a model's name starts with its maker's."""
    return (device or "").removeprefix("NVIDIA ")


def axes_key(axes: dict[str, AxisValue]) -> str:
    """Equal for equal typed values, in any order of axes. It is stored, so its form is fixed."""
    return json.dumps(sorted(axes.items()))


def storable(text: str) -> str:
    """PostgreSQL's text holds no NUL."""
    return text.replace("\0", "\ufffd")
