"""`method=auto`: verdicts from a model of the noise between runs."""

from benchyard.stats.evidence import Evidence
from benchyard.stats.judgement import Judgement
from benchyard.stats.summary_method import judge_by_summaries


def judge(evidence: Evidence) -> Judgement:
    return judge_by_summaries(evidence)
