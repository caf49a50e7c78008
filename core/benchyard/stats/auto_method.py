"""`method=auto`: verdicts from a model of the noise between runs. `docs/verdicts.md` explains it."""

import numpy as np

from benchyard.stats import arrays
from benchyard.stats.arrays import Flags, Indices
from benchyard.stats.contrast import Contrast, contrast_sides
from benchyard.stats.decision import decide, runs_to_decide
from benchyard.stats.diagnosis import name_causes, name_reasons
from benchyard.stats.evidence import Evidence, Floats, Runs
from benchyard.stats.expected_noise import WITHIN_BENCHMARK
from benchyard.stats.judgement import GroupChange, Judgement, SideEstimate
from benchyard.stats.metrics import Metric
from benchyard.stats.summary_method import recorded_noise, side_estimate, use_quartiles

_VERDICTS = np.array(["inconclusive", "unknown", "regression", "improvement", "same"], dtype=object)


@np.errstate(all="ignore")
def judge(evidence: Evidence) -> Judgement:
    """Estimate each state's change with a 95% interval, and decide it against `min_change` and `same_margin`."""
    contrast = contrast_sides(evidence)
    decision = decide(evidence, contrast)
    difference, reach, metric = contrast.difference, contrast.reach, evidence.metric
    worse = (difference < 0) == metric.more_is_better
    verdict = np.select(
        [np.isnan(difference), decision.changed & worse, decision.changed, decision.same], range(1, len(_VERDICTS))
    )
    robust = use_quartiles(evidence)
    return Judgement(
        verdict=_VERDICTS[verdict].tolist(),
        reason=name_reasons(contrast, decision),
        cause=name_causes(evidence, contrast, decision),
        change=arrays.fraction(difference),
        low=arrays.fraction(difference - reach),
        high=arrays.fraction(difference + reach),
        more_runs=np.where(verdict == 0, runs_to_decide(contrast, decision), 0),
        fails_gate=decision.beyond_chance & worse,
        ref=_side(evidence.ref, metric, contrast.ref, contrast.baseline, robust),
        cmp=_side(evidence.cmp, metric, contrast.cmp, arrays.mean(contrast.cmp), robust),
        benchmarks=_geometric_means(difference, reach, evidence.layout.benchmark),
        notes=[*contrast.conditions.notes, *_unrest_notes(contrast)],
        pooled=contrast.pooled,
    )


def _side(runs: Runs, metric: Metric, logs: Floats, center: Floats, robust: Flags) -> SideEstimate:
    return side_estimate(runs, np.exp(center), ~np.isnan(logs), recorded_noise(runs, metric, robust))


def _geometric_means(difference: Floats, reach: Floats, benchmark: Indices) -> GroupChange:
    """With correlation ρ among n errors e, their mean has the variance `ρ·mean(e)² + (1 − ρ)·mean(e²)/n`."""
    reach = np.where(np.isnan(difference), np.nan, reach)
    center = arrays.group_mean(difference, benchmark)
    apart = arrays.group_mean(reach**2, benchmark) / arrays.group_total(~np.isnan(reach), benchmark)
    width = np.sqrt(WITHIN_BENCHMARK * arrays.group_mean(reach, benchmark) ** 2 + (1 - WITHIN_BENCHMARK) * apart)
    return GroupChange(arrays.fraction(center), arrays.fraction(center - width), arrays.fraction(center + width))


def _unrest_notes(contrast: Contrast) -> list[str]:
    if contrast.unrest == 1:
        return []
    return [
        "Most states moved, in both directions, as they do on a noisy machine. The intervals are up to "
        f"{contrast.unrest:.1f} times as wide; repeats or history would tell noise from real changes."
    ]
