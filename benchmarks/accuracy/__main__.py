"""python -m benchmarks.accuracy CORPUS

CORPUS holds a folder or a tar archive per card. Each has a folder per run and `runs.json`:
{"work": [{}, {"reduce": 1.02}], "runs": [{"run": "v0-00", "version": 0, "condition": "quiet"}, ...]}
"work" gives, for each version, the benchmarks whose amount of work differs from 1.
"""

import argparse
import tarfile
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from random import Random

import numpy as np

from benchmarks.accuracy.comparisons import SITUATIONS, Trial, large_rerun
from benchmarks.accuracy.recordings import Card, Truth
from benchmarks.accuracy.rival import PROGRAM, rival_verdicts
from benchmarks.accuracy.sequences import play_branch, play_job
from benchmarks.accuracy.tally import Tally, heading
from benchyard.stats.auto_method import judge
from benchyard.stats.digest import SAMPLE_COLUMNS
from benchyard.stats.evidence import Evidence, Runs
from benchyard.stats.summary_method import judge_by_summaries

LARGE_SUITE = 4600


def open_cards(corpus: Path, scratch: Path) -> list[Card]:
    for archive in corpus.glob("*.tar*"):
        with tarfile.open(archive) as tar:
            tar.extractall(scratch / archive.name.split(".")[0], filter="data")
    return [Card(index.parent) for root in (corpus, scratch) for index in sorted(root.glob("*/runs.json"))]


def trials(situation: str, cards: list[Card], draws: int) -> Iterator[Trial]:
    for card, other in zip(cards, [*cards[1:], cards[0]], strict=True):
        for draw in range(draws):
            yield from SITUATIONS[situation](card, other, Random(f"{situation} {card.name} {draw}"))


def without_samples(evidence: Evidence) -> Evidence:
    def strip(runs: Runs) -> Runs:
        return replace(runs, column=lambda name: runs.column(name) * (np.nan if name in SAMPLE_COLUMNS else 1))

    return replace(evidence, ref=strip(evidence.ref), cmp=strip(evidence.cmp))


def report_comparisons(cards: list[Card], draws: int) -> None:
    for situation in SITUATIONS:
        overall, by_card = Tally(), {card.name: Tally() for card in cards}
        for trial in trials(situation, cards, draws):
            judgement = judge(trial.evidence)
            overall.add(judgement, trial.truth)
            by_card[trial.card.name].add(judgement, trial.truth)
        print(overall.row(situation), *(tally.row(f"  {name}") for name, tally in by_card.items()), sep="\n")
    bare, summary = Tally(), Tally()
    for trial in trials("one run a side", cards, draws):
        bare.add(judge(without_samples(trial.evidence)), trial.truth)
        summary.add(judge_by_summaries(trial.evidence), trial.truth)
    print(bare.row("one run a side, no samples"), summary.row("one run a side, method=summary"), sep="\n")


def report_rival(cards: list[Card], draws: int) -> None:
    tally = Tally()
    for trial in trials("one run a side", cards, draws):
        verdicts = rival_verdicts(trial)
        tally.add_verdicts(verdicts, Truth(trial.truth.change[: len(verdicts)], trial.truth.scored[: len(verdicts)]))
    print(tally.row(f"one run a side, {PROGRAM.name}"))


def report_jobs(cards: list[Card], draws: int) -> None:
    tally, costs, excesses = Tally(), [], []
    for card, first in product(cards, range(draws)):
        for versions in product(card.versions, card.versions):
            job, truth = play_job(card, versions, first), card.truth(*versions)
            tally.add(job.judgement, truth)
            costs.append(job.cost)
            found = np.isin(job.judgement.verdict, ("regression", "improvement")) & (np.abs(truth.scored) > 0)
            excesses += ((job.judgement.change - truth.change) * np.sign(truth.change))[found].tolist()
    print(tally.row("compare job, up to 6 rounds"))
    print(f"  {np.mean(costs):.2f} whole rounds of GPU time")
    print(f"  changes overstated by {100 * np.mean(excesses or 0):.2f} points")


def report_branches(cards: list[Card], draws: int) -> None:
    tally = Tally()
    false = [play_branch(card, Random(draw), tally) for card, draw in product(cards, range(draws))]
    print(tally.row("steps at their own commit"), f"  {np.mean(false):.2f} false steps a branch", sep="\n")


def report_large_gate(cards: list[Card], draws: int) -> None:
    programs = -(-LARGE_SUITE // len(cards[0].benchmarks))
    for label, runs, earlier in (("one run a side", 1, 0), ("with history", 1, 10), ("four runs a side", 4, 0)):
        tally, seconds = Tally(), []
        for card, draw in product(cards, range(draws)):
            evidence = large_rerun(card, Random(draw), programs, runs, earlier)
            unchanged, started = np.zeros(len(evidence.min_change)), time.process_time()
            tally.add(judge(evidence), Truth(unchanged, unchanged))
            seconds.append(time.process_time() - started)
        print(tally.row(f"{len(unchanged)} states, {label}"), f"  {np.median(seconds) * 1000:.0f} ms of CPU", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--draws", type=int, default=10, help="random draws of each situation per card")
    parser.add_argument("--rival", action="store_true", help=f"also run {PROGRAM.name}, which takes minutes")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cards = open_cards(arguments.corpus, Path(scratch))
        if not cards:
            parser.error(f"{arguments.corpus} holds no folder or archive with a runs.json")
        print(heading())
        report_comparisons(cards, arguments.draws)
        report_jobs(cards, arguments.draws)
        report_branches(cards, arguments.draws)
        report_large_gate(cards, 10 * arguments.draws)
        if arguments.rival:
            report_rival(cards, arguments.draws)


if __name__ == "__main__":
    main()
