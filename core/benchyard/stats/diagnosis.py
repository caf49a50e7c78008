"""Says why a state got its verdict, and what in the data may lie behind it."""

import numpy as np

from benchyard.stats import arrays
from benchyard.stats.arrays import Flags
from benchyard.stats.contrast import Contrast
from benchyard.stats.decision import Decision
from benchyard.stats.evidence import Evidence
from benchyard.stats.expected_noise import stacked

THROTTLED = 0.9
"""Of the card's default clock."""
COLLAPSE = 0.05
"""A time that falls to this share more likely stopped doing its work than got that much better."""


def name_reasons(contrast: Contrast, decision: Decision) -> list[str]:
    conditions = contrast.conditions
    # Repeating the same runs cannot help where the conditions alone leave too much doubt.
    blocked = conditions.variance > np.minimum(decision.affordable, contrast.sampling)
    worst = np.argmax([conditions.clock, conditions.disturbance, conditions.environment + conditions.host], axis=0)
    cases = {
        "no_usable_value": np.isnan(contrast.difference),
        "changed_with_neighbours": decision.borrowed,
        "changed": decision.changed,
        "within_margin": decision.same,
        "unconfirmed": decision.unconfirmed,
        "baseline_moved": decision.baseline_moved,
        "between_thresholds": ~decision.large & (decision.affordable == 0),
        "clock_changed": blocked & (worst == 0),
        "disturbed_run": blocked & (worst == 1),
        "different_environment": blocked,
        "too_few_samples": contrast.expected.few_samples,
        "possible_change": decision.large,
        "too_noisy": np.ones_like(blocked),
    }
    return arrays.first_that_holds(cases)


def name_causes(evidence: Evidence, contrast: Contrast, decision: Decision) -> list[str | None]:
    expected, clock_moved = contrast.expected, contrast.conditions.clock > 0
    slowest_clock = -arrays.largest(-stacked([evidence.ref, evidence.cmp], "clock_scaling"))
    cases: dict[str | None, Flags] = {
        None: decision.same | np.isnan(contrast.difference),
        "suspect_speedup": suspect_speedups(evidence),
        "throttling": clock_moved & (slowest_clock < THROTTLED),
        "clock_change": clock_moved,
        "too_few_samples": expected.few_samples,
        "host_bound": expected.host_bound,
        "launch_latency": ~decision.changed & (expected.launch**2 > expected.variance / 2),
        "two_modes": expected.two_modes,
        "drift": ~decision.changed & (arrays.mean(expected.drift**2) > expected.variance / 2),
    }
    return arrays.first_that_holds(cases)


def suspect_speedups(evidence: Evidence) -> Flags:
    """A kernel that fails to launch looks very fast: faster than memory allows, or many times faster than before."""
    before, after = (arrays.median(arrays.positive(runs.column("mean"))) for runs in (evidence.ref, evidence.cmp))
    was, now = (arrays.median(runs.column("utilization")) for runs in (evidence.ref, evidence.cmp))
    # Some benchmarks overstate their traffic, and always pass 100%.
    impossible = (now > 1) & (after < before * np.where(was > 1, 0.5, 1))
    return impossible | (after < COLLAPSE * before)
