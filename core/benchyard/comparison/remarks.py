"""What a comparison says in words: its headline, its notes, and how the sides' environments differ."""

from collections.abc import Sequence
from operator import attrgetter

from benchyard.comparison.engine import Evaluation
from benchyard.comparison.overview import direction_word
from benchyard.comparison.tables import ABSENT, SideTables
from benchyard.nvbench.records import gpu_model
from benchyard.units import counted
from benchyard.wire.comparisons import Difference, VerdictCounts
from benchyard.wire.runs import Run


def headline(evaluation: Evaluation, counts: VerdictCounts) -> str:
    if not evaluation.question.ref.tables:
        return "There is no baseline yet, so nothing was compared."
    worse, better = (direction_word(evaluation, verdict) for verdict in ("regression", "improvement"))
    compared = counts.regression + counts.improvement + counts.same + counts.inconclusive
    if counts.regression:
        verdict = f"{counts.regression:,} of {counted(compared, 'state')} {_is(counts.regression)} {worse}"
    elif compared:
        verdict = f"None of {counted(compared, 'state')} is {worse}" if compared > 1 else f"Nothing is {worse}"
    else:
        verdict = "No state could be compared"
    besides = [
        text
        for count, text in (
            (len(evaluation.crashes), f"{counted(len(evaluation.crashes), 'program')} crashed"),
            (counts.failed, f"{counts.failed:,} failed"),
            (counts.improvement, f"{counts.improvement:,} {_is(counts.improvement)} {better}"),
            (counts.inconclusive, f"{counts.inconclusive:,} {_is(counts.inconclusive)} inconclusive"),
        )
        if count
    ]
    return f"{verdict}; {', '.join(besides)}." if besides else f"{verdict}."


def _is(count: int) -> str:
    return "is" if count == 1 else "are"


def notes(evaluation: Evaluation) -> list[str]:
    question, metric = evaluation.question, evaluation.evidence.metric
    found = [*question.notes, *evaluation.pairing.notes, *_why_nothing_pairs(evaluation), *evaluation.judgement.notes]
    for name, side in (("reference", question.ref), ("compared side", question.cmp)):
        runs = [table.run for table in side.tables]
        if any(run.incomplete for run in runs):
            found.append(f"The {name} is incomplete: a program crashed or was interrupted.")
        if any(run.dirty for run in runs):
            found.append(f"The {name} has uncommitted changes.")
    if metric.tag and not question.options.better:
        direction = "More" if metric.more_is_better else "Less"
        found.append(f"{direction} of {metric.title} is taken to be better; `better` sets the direction.")
    return found


def _why_nothing_pairs(evaluation: Evaluation) -> list[str]:
    pairing = evaluation.pairing
    if evaluation.judged.all():
        return []
    before = [series for series, number in zip(pairing.series, pairing.ref.tolist(), strict=True) if number != ABSENT]
    after = [series for series, number in zip(pairing.series, pairing.cmp.tolist(), strict=True) if number != ABSENT]
    found = []
    for part, noun in (("device", "GPU models"), ("config", "configs"), ("suite", "suites"), ("program", "programs")):
        old, new = (set(map(gpu_model, set(map(attrgetter(part), side)))) - {""} for side in (before, after))
        if old and new and old.isdisjoint(new):
            advice = f" Ask for across={part} to get a speed-up table." if part in ("device", "config") else ""
            found.append(f"The sides have different {noun} ({_listed(old)} against {_listed(new)}).{advice}")
    return found


def _listed(names: set[str]) -> str:
    return ", ".join(sorted(names)[:3]) + (", ..." if len(names) > 3 else "")


def differences(ref: SideTables, cmp: SideTables) -> list[Difference]:
    before, after = (_environment([table.run for table in side.tables]) for side in (ref, cmp))
    return [
        Difference(name=name, ref=sorted(before[name]), cmp=sorted(after[name]))
        for name in before
        if before[name] and after.get(name) and before[name] != after[name]
    ]


def _environment(runs: Sequence[Run]) -> dict[str, set[str]]:
    found = {"GPU": {gpu_model(gpu) for run in runs for gpu in run.gpus}}
    for name, attribute in (
        ("card", "gpu_uuid"),
        ("machine", "machine"),
        ("driver", "driver"),
        ("toolkit", "toolkit"),
        ("config", "config"),
        ("NVBench", "nvbench_version"),
    ):
        found[name] = {value for run in runs if (value := getattr(run, attribute))}
    for run in runs:
        for library, version in run.libraries.items():
            found.setdefault(library, set()).add(version)
    return found
