"""Alters a card's recordings to resemble GPUs, timers, suites and changes that the corpus lacks.

The real changes stay those of the original card, except where a variation plants its own.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from benchmarks.accuracy.recordings import SMALLEST_SCORED, Card, Recording, Truth
from benchyard.stats.digest import Samples, digest_samples
from benchyard.stats.evidence import Floats

COARSE_TICK = 1.024e-6
"""The step of CUDA events on an RTX A6000. An H100's is 32 times finer."""
FEW_SAMPLES = 20


def _resampled(recording: Recording, times: Sequence[Samples]) -> Recording:
    """The summaries follow the new samples, and the host's share of the time stays what it was."""
    old = recording.columns
    low, median, high = np.array([np.quantile(one, [0.25, 0.5, 0.75]) for one in times], dtype=np.float64).T
    mean, stdev, samples = np.array([(one.mean(), one.std(ddof=1), len(one)) for one in times], dtype=np.float64).T
    summaries = {
        "samples": samples,
        "mean": mean,
        "median": median,
        "relative_stdev": stdev / mean,
        "relative_iqr": (high - low) / median,
        "cpu_mean": old["cpu_mean"] - old["mean"] + mean,
        "cpu_median": old["cpu_median"] - old["median"] + median,
        "walltime": (old["walltime"] / old["samples"] - old["mean"] + mean) * samples,
    }
    return replace(recording, columns=old | summaries | digest_samples(times, [None] * len(times)), times=times)


def _altered(card: Card, alter: Callable[[Recording], Sequence[Samples]]) -> Card:
    altered = copy(card)
    altered.recordings = [_resampled(one, alter(one)) for one in card.recordings]
    return altered


def _scaled(recording: Recording, factors: Floats) -> list[Samples]:
    return [times * np.float32(factor) for times, factor in zip(recording.times, factors, strict=True)]


def coarse_timer(card: Card) -> Card:
    """A sample starts anywhere within a tick, so it is rounded up or down by chance."""
    random = np.random.default_rng(0)

    def rounded(times: Samples) -> Samples:
        return (np.floor(times / COARSE_TICK + random.random(len(times))) * COARSE_TICK).astype(np.float32)

    return _altered(
        card,
        lambda one: [t if cpu else rounded(t) for t, cpu in zip(one.times, one.columns["cpu_only"], strict=True)],
    )


def few_samples(card: Card) -> Card:
    return _altered(card, lambda one: [times[:FEW_SAMPLES] for times in one.times])


def noisier(card: Card, factor: float) -> Card:
    """Each run lies `factor` times as far from its version's level, and nothing within the run gives that away."""
    levels = [np.log([one.columns["level"] for one in card.quiet(version)]).mean(axis=0) for version in card.versions]
    return _altered(
        card, lambda one: _scaled(one, (one.columns["level"] / np.exp(levels[one.version])) ** (factor - 1))
    )


def program_per_benchmark(card: Card) -> Card:
    """As in CUB, where a state has no other benchmarks in its process to learn from."""
    altered = copy(card)
    altered.layout = replace(card.layout, program=card.layout.benchmark)
    return altered


def _planted(card: Card, changes: Callable[[np.random.Generator], Floats]) -> Card:
    """Undo the versions' own changes, and let each version add the logarithms that `changes` draws."""
    random = np.random.default_rng(0)
    levels = np.cumsum([changes(random) for _ in card.versions], axis=0)
    altered = _altered(
        card, lambda one: _scaled(one, np.exp(levels[one.version]) / (1 + card.truth(0, one.version).change))
    )

    def truth(ref: int, cmp: int) -> Truth:
        change = np.expm1(levels[cmp] - levels[ref])
        return Truth(change, np.where((change == 0) | (np.abs(change) >= SMALLEST_SCORED), change, np.nan))

    altered.truth = truth
    return altered


def lone_changes(card: Card) -> Card:
    """One state in eight changes by 2 to 10%, either way, with no regard to its neighbours."""
    states = len(card.benchmarks)
    return _planted(
        card,
        lambda random: (
            (random.random(states) < 1 / 8) * random.choice([-1, 1], states) * 0.02 * 5 ** random.random(states)
        ),
    )


def all_slower(card: Card) -> Card:
    """Each version slows every state by 5%."""
    return _planted(card, lambda _: np.full(len(card.benchmarks), np.log(1.05)))


VARIATIONS: dict[str, Callable[[Card], Card]] = {
    "1 µs timer": coarse_timer,
    f"{FEW_SAMPLES} samples a state": few_samples,
    "half the noise": lambda card: noisier(card, 0.5),
    "twice the noise": lambda card: noisier(card, 2),
    "a program per benchmark": program_per_benchmark,
    "lone changes": lone_changes,
    "every state slower": all_slower,
}
