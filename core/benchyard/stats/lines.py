"""The lines through each benchmark's grid of axis values, such as "I64 at every size"."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchyard.wire.common import AxisValue


class Lines(NamedTuple):
    """An entry for each axis of each state."""

    state: NDArray[np.intp]
    line: NDArray[np.intp]


def trace_lines(benchmark: NDArray[np.intp], axes: Sequence[Mapping[str, AxisValue]]) -> Lines:
    # Many states share one mapping of axes, which is then read once.
    _, firsts, shared = np.unique(np.fromiter(map(id, axes), np.uintp), return_index=True, return_inverse=True)
    distinct = [axes[state] for state in firsts.tolist()]
    sizes = np.array([len(one) for one in distinct], np.intp)
    state = np.repeat(np.arange(len(axes)), sizes[shared])
    entries = np.arange(len(state)) + (sizes.cumsum()[shared] - sizes[shared].cumsum())[state]
    keys = _line_keys(distinct, sizes)[entries] + benchmark.astype(np.uint64)[state]
    return Lines(state, np.unique(keys, return_inverse=True)[1])


def _line_keys(axes: Sequence[Mapping[str, AxisValue]], sizes: NDArray[np.intp]) -> NDArray[np.uint64]:
    """A line is known by its axis and the other axes' values. Sums of hashes stand for those, to spare a loop."""
    numbers: dict[tuple[str, AxisValue], int] = {}
    settings = np.array([numbers.setdefault(item, len(numbers)) for one in axes for item in one.items()], np.intp)
    setting, axis = (
        np.array([_fingerprint(key) for key in keys], dtype=np.uint64)[settings]
        for keys in (numbers, [(name,) for name, _ in numbers])
    )
    owner, whole = np.repeat(np.arange(len(axes)), sizes), np.zeros(len(axes), np.uint64)
    np.add.at(whole, owner, setting)
    return whole[owner] - setting + axis


def _fingerprint(key: tuple[AxisValue, ...]) -> int:
    return int.from_bytes(blake2b(repr(key).encode(), digest_size=8).digest())
