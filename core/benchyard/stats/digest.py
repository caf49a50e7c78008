"""What verdicts need from a state's samples, computed once, when a file is read."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]

SAMPLE_COLUMNS = ("level", "cycles_level")


def digest_samples(
    times: Sequence[Samples | None], frequencies: Sequence[Samples | None]
) -> dict[str, NDArray[np.float64]]:
    """One array per name in `SAMPLE_COLUMNS`, with an entry per state. `level` is the interquartile mean."""
    columns = {name: np.full(len(times), np.nan) for name in SAMPLE_COLUMNS}
    for state, (seconds, hertz) in enumerate(zip(times, frequencies, strict=True)):
        if seconds is None or not len(seconds):
            continue
        columns["level"][state] = _interquartile_mean(seconds)
        if hertz is not None and len(hertz) == len(seconds):
            columns["cycles_level"][state] = _interquartile_mean(seconds * hertz)
    return columns


def _interquartile_mean(values: Samples) -> float:
    quarter = len(values) // 4
    return float(np.sort(values)[quarter : len(values) - quarter].mean(dtype=np.float64))
