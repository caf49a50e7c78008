"""Corrects the expected noise by the scatter that repeats and history really show."""

from dataclasses import dataclass

import numpy as np

from benchyard.stats import arrays, segments
from benchyard.stats.arrays import Flags, Indices
from benchyard.stats.evidence import Floats, Layout
from benchyard.stats.expected_noise import FLOOR

PRIOR_RUNS = 5.0
"""The expectation weighs as much as this many observed runs."""
PRIOR_FREEDOM = 10.0
"""With no runs to learn from, errors have the heavy tails of a t distribution with this many degrees of freedom."""
PRIOR_STATES = 3.0
"""The other states of a group rescale the expectation once they outweigh this many."""
SPIKE = 4.0
"""A lone value this many deviations from both neighbours joins no level, and counts as noise only up to here."""
STEP = 4.25
"""Standard errors between two stretches of history that keep them apart."""


@dataclass(frozen=True)
class Scatter:
    """Squared deviations from a common level, summed per state, and their degrees of freedom."""

    squares: Floats
    freedom: Floats

    def __add__(self, other: "Scatter") -> "Scatter":
        return Scatter(self.squares + other.squares, self.freedom + other.freedom)


@dataclass(frozen=True)
class Noise:
    variance: Floats
    """Of the logarithm of one run's value."""
    freedom: Floats

    @property
    def prior_share(self) -> Floats:
        """The weight of the expectation in `variance`; the rest was observed."""
        return PRIOR_RUNS / (PRIOR_RUNS + self.freedom - PRIOR_FREEDOM)


@dataclass(frozen=True)
class Stretches:
    starts: Flags
    weights: Floats
    """0 for missing values and spikes."""
    residuals: Floats
    """Each value less the level of its stretch."""
    scatter: Scatter


def scatter_of_repeats(logs: Floats) -> Scatter:
    return Scatter(arrays.total((logs - arrays.mean(logs)) ** 2), np.maximum(arrays.count(logs) - 1.0, 0))


def follow_series(logs: Floats, weights: Floats, expected: Floats) -> Stretches:
    """Separate steps and spikes from noise, given the `expected` variance.

    A first scale comes from the median of successive differences, which a few steps cannot move.
    """
    moves = np.abs(logs - segments.previous_known(logs))
    # The median absolute difference of two normal values is 0.954 deviations, and a third as efficient.
    seen, worth = arrays.first_known(arrays.median(moves) / 0.954, 0.0), arrays.count(moves) / 3
    rough = np.sqrt((PRIOR_RUNS * expected + worth * seen**2) / (PRIOR_RUNS + worth))
    lone = segments.spikes(logs, SPIKE * rough) & (weights < 2)
    weights = np.where(np.isnan(logs) | lone, 0, weights)
    starts = segments.partition(logs, weights, rough, np.full_like(logs, STEP))
    level = segments.levels(logs, weights, starts)
    squares = arrays.total(np.minimum(np.maximum(weights, 1) * (logs - level) ** 2, (SPIKE * rough) ** 2))
    freedom = np.maximum(arrays.count(logs) - starts.sum(axis=0) - 1.0, 0)
    return Stretches(starts, weights, logs - level, Scatter(squares, freedom))


def learn_noise(expected: Floats, scatter: Scatter, layout: Layout) -> Noise:
    """The posterior `(ν₀·s·expected + squares) / (ν₀ + freedom)` under a scaled inverse χ² prior.

    `s` is how far the other states of the program, and then of the benchmark, stray from their own expectation. That
    adapts the constants to a GPU or a kind of kernel that is wilder than those they were measured on. It is never below
    1: states move together, so a few runs may all be calm by chance.
    """
    own = np.maximum((expected + scatter.squares) / (1 + scatter.freedom), FLOOR**2)
    surprise, weight = np.log(own / expected), scatter.freedom / (scatter.freedom + PRIOR_RUNS)
    scale = _shrunk_mean(surprise, weight, layout.program)
    scale += _shrunk_mean(surprise - scale, weight, layout.benchmark)
    variance = (PRIOR_RUNS * expected * np.exp(np.maximum(scale, 0)) + scatter.squares) / (PRIOR_RUNS + scatter.freedom)
    return Noise(variance, PRIOR_FREEDOM + scatter.freedom)


def _shrunk_mean(values: Floats, weights: Floats, groups: Indices) -> Floats:
    """For each state, the weighted mean over the others of its group, drawn towards 0."""
    others = arrays.group_total(values * weights, groups)[groups] - values * weights
    return others / (arrays.group_total(weights, groups)[groups] - weights + PRIOR_STATES)
