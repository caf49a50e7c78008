"""Predicts the part of a state's move that the whole process shares.

Launch latency and the host's pace are set once per process, so many states rise and fall together. History and
repeats show which, and the other benchmarks of a run then show where this process stands.
"""

import numpy as np

from benchyard.stats import arrays
from benchyard.stats.arrays import Indices
from benchyard.stats.evidence import Floats, Layout

FEWEST_RUNS = 6
MOST_RUNS = 13
FEWEST_BENCHMARKS = 3
ORDINARY = 2.8
"""A benchmark with a state further out than this many standard errors may have changed, and predicts nothing."""
TRUSTED_SHARE = 0.75
"""The prediction counts in full where this share of a program's states lie in ordinary benchmarks."""
RIDGE = 1.0
"""Per run of history. A pattern counts half where it is as strong as the noise of one state."""


def predict_scores(residuals: Floats, scores: Floats, layout: Layout) -> Floats:
    """The share of each of `scores` that other benchmarks of its program foretell; 0 where they cannot.

    `residuals` (R, runs × states) are earlier runs' distances from their levels, and `scores` (z) the present ones,
    both in standard errors. The present run is fitted as a blend of the earlier ones, `a = (R Rᵀ + λI)⁻¹ R z`,
    leaving out the benchmark to be predicted, so that a change to its code can never explain itself away.
    """
    prediction, residuals = np.zeros_like(scores), residuals[-MOST_RUNS:]
    taught = (arrays.count(residuals) >= FEWEST_RUNS) & ~np.isnan(scores)
    telling = arrays.group_total(np.abs(scores) > ORDINARY, layout.benchmark)[layout.benchmark] == 0
    witnesses = _benchmarks_per_program(taught & telling, layout)
    states = np.flatnonzero(taught & (witnesses[layout.program] >= FEWEST_BENCHMARKS))
    if not len(states):
        return prediction
    states = states[np.lexsort((layout.benchmark[states], layout.program[states]))]
    patterns = np.clip(arrays.first_known(residuals[:, states], 0.0), -ORDINARY, ORDINARY)
    known = np.ascontiguousarray(np.vstack([patterns, scores[states]]) * telling[states], dtype=np.float32)
    firsts, benchmark = _stretches(layout.benchmark[states])
    own = np.add.reduceat(known[:-1, None] * known[None], firsts, axis=2)
    program_firsts, program = _stretches(layout.program[states[firsts]])
    others = np.moveaxis(np.add.reduceat(own, program_firsts, axis=2)[:, :, program] - own, 2, 0)
    blend = np.linalg.solve(others[:, :, :-1] + RIDGE * len(residuals) * np.eye(len(residuals)), others[:, :, -1:])
    prediction[states] = (patterns.T * blend[benchmark, :, 0]).sum(axis=1)
    # Where most of a program changed, the benchmarks that look unchanged probably did too.
    trust = arrays.group_mean(np.where(taught, telling, np.nan), layout.program)[layout.program]
    return np.clip(prediction, -ORDINARY, ORDINARY) * np.fmin(trust / TRUSTED_SHARE, 1)


def _benchmarks_per_program(states: arrays.Flags, layout: Layout) -> Indices:
    _, first = np.unique(layout.benchmark[states], return_index=True)
    return np.bincount(layout.program[states][first], minlength=arrays.group_count(layout.program))


def _stretches(ordered: Indices) -> tuple[Indices, Indices]:
    """Where each stretch of equal numbers begins, and the stretch of each entry."""
    begins = np.diff(ordered, prepend=-1) != 0
    return np.flatnonzero(begins), begins.cumsum() - 1
