"""Turns an estimate and its error into a verdict. Evidence is a normal score: 2 is 1 in 40 by chance, 3 is 1 in 700."""

from dataclasses import dataclass

import numpy as np

from benchyard.stats import arrays
from benchyard.stats.arrays import Flags, Indices
from benchyard.stats.contrast import Contrast
from benchyard.stats.evidence import Evidence, Floats
from benchyard.stats.neighbours import Neighbours
from benchyard.stats.tails import normal_score, score_exceeded, t_quantile

ALARM = 3.2
"""Most states are unchanged, so an alarm takes more than a 95% interval that leaves out zero."""
BEYOND_DOUBT = 4.0
ALARM_BESIDE_CHANGE = 2.3
"""Enough for a state whose neighbours along an axis changed the same way beyond doubt."""
CLEAR = 1.28
"""90% confidence that the change is within `same_margin`."""
CLEAR_BESIDE_CHANGE = 2.3
PER_LOOK = 0.15
"""A job decides after every round, and each is a new chance to err: the bars rise by this times ln(rounds)."""
GATE_RISK = 0.025
"""The chance that identical code fails the gate, shared out among the states."""
MOST_MORE_RUNS = 50


@dataclass(frozen=True)
class Decision:
    changed: Flags
    same: Flags
    large: Flags
    """The estimate reaches `min_change`."""
    borrowed: Flags
    """Changed only on the strength of its neighbours."""
    unconfirmed: Flags
    baseline_moved: Flags
    """The change stands against the history, but not against `ref` itself."""
    beyond_chance: Flags
    """Changed, even allowing for the number of states."""
    affordable: Floats
    """The variance at which this estimate would be decided."""


def decide(evidence: Evidence, contrast: Contrast) -> Decision:
    difference, error, freedom = contrast.difference, contrast.error, contrast.noise.freedom
    size, rising = np.abs(difference), difference > 0
    small, large = _against_min_change(difference, evidence.min_change)
    room = np.log1p(evidence.same_margin) - size
    surcharge = PER_LOOK * np.log(evidence.looks)
    for_change, for_same = normal_score(size / error, freedom), normal_score(room / error, freedom)

    sure, flat = large & (for_change > BEYOND_DOUBT), small & (for_same > CLEAR_BESIDE_CHANGE)
    doubtful = ~np.isnan(difference) & ~sure & ~flat
    beside_rise, beside_fall = _beside_change(evidence, sure & rising, sure & ~rising, flat, doubtful)
    alarm_bar = np.where(np.where(rising, beside_rise, beside_fall), ALARM_BESIDE_CHANGE, ALARM) + surcharge
    clear_bar = np.where(beside_rise | beside_fall, CLEAR_BESIDE_CHANGE, CLEAR) + surcharge

    alarm = large & (for_change > alarm_bar)
    # A step made by ref's own commit may be too small to show in the history. It is not cmp's doing.
    against_ref = _at_least_half(arrays.mean(contrast.cmp) - arrays.mean(contrast.ref), difference)
    confirmed = _confirmed(contrast) | (evidence.looks == 1)
    changed = alarm & against_ref & confirmed
    tested = max(int((~np.isnan(difference)).sum()), 1)
    return Decision(
        changed=changed,
        same=small & (for_same > clear_bar),
        large=large,
        borrowed=changed & (for_change <= ALARM + surcharge),
        unconfirmed=alarm & ~confirmed,
        baseline_moved=alarm & ~against_ref,
        beyond_chance=changed & (for_change > score_exceeded(GATE_RISK / tested) + surcharge),
        affordable=np.where(
            large, size / t_quantile(alarm_bar, freedom), np.maximum(room, 0) / t_quantile(clear_bar, freedom)
        )
        ** 2,
    )


def runs_to_decide(contrast: Contrast, decision: Decision) -> Indices:
    """Further runs a side, under equal conditions, that would decide a state if its estimate held."""
    needed = 2 * contrast.noise.variance * contrast.unrest**2 / decision.affordable
    return np.clip(arrays.first_known(np.ceil(needed) - contrast.runs, 1.0), 1, MOST_MORE_RUNS).astype(np.intp)


def _against_min_change(difference: Floats, min_change: Floats) -> tuple[Flags, Flags]:
    """Whether the change is below `min_change`, and whether it reaches it.

    +1% one way is −0.99% the other. So that swapping the sides mirrors the verdicts, a change that is on
    different sides of the threshold in the two directions is neither, as long as that band is narrow.
    """
    up, down = np.log1p(min_change), -np.log1p(-np.minimum(min_change, 1))
    narrow = down < 1.03 * up
    own = np.where(difference > 0, up, down)
    return np.abs(difference) < np.where(narrow, up, own), np.abs(difference) >= np.where(narrow, down, own)


def _beside_change(evidence: Evidence, rose: Flags, fell: Flags, flat: Flags, doubtful: Flags) -> tuple[Flags, Flags]:
    benchmark = evidence.layout.benchmark
    neighbours = Neighbours(evidence.layout, doubtful & (arrays.group_total(rose | fell, benchmark)[benchmark] > 0))
    return doubtful & neighbours.mostly(rose, fell | flat), doubtful & neighbours.mostly(fell, rose | flat)


def _at_least_half(part: Floats, whole: Floats) -> Flags:
    return part / whole >= 0.5


def _confirmed(contrast: Contrast) -> Flags:
    """Whether the rounds after the first, which played no part in picking the state, show the change by themselves."""
    ref, cmp = (np.where((~np.isnan(logs)).cumsum(axis=0) > 1, logs, np.nan) for logs in (contrast.ref, contrast.cmp))
    return _at_least_half(arrays.mean(cmp) - arrays.mean(ref), contrast.difference)
