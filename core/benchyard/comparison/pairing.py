"""Decides which series of one side is compared with which of the other."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from benchyard.comparison.filters import axis_matches, device_matches, split_axis_choice
from benchyard.comparison.tables import ABSENT, Catalog, Series, SideTables
from benchyard.errors import InvalidInputError, NotFoundError
from benchyard.nvbench.records import axes_key, gpu_model
from benchyard.stats.arrays import Indices
from benchyard.wire.comparisons import CompareOptions


@dataclass(frozen=True)
class Pairing:
    """A row per state of the answer: those of `cmp` in its order, then those that only `ref` has."""

    series: Sequence[Series]
    """`cmp`'s where it has one."""
    ref: Indices
    cmp: Indices
    ignored: frozenset[str]
    """The parts of a series' identity in which a pair may differ."""
    notes: Sequence[str]

    @property
    def is_speedup(self) -> bool:
        return bool(self.ignored & {"device", "config", "benchmark", "axis"})


def pair(ref: SideTables, cmp: SideTables, catalog: Catalog, options: CompareOptions) -> Pairing:
    ref_numbers, cmp_numbers = ref.series(), cmp.series()
    ignored, notes = _parts_to_ignore(ref, cmp, [catalog[n] for n in ref_numbers], [catalog[n] for n in cmp_numbers])
    ignored |= {*options.across, *_parts_with_a_reference(options)}
    if options.names_a_reference and ref.tables:
        is_reference = _reference_test(options)
        ref_numbers = _references([n for n in ref_numbers if is_reference(catalog[n])], ref_numbers, catalog, options)
        cmp_numbers = [n for n in cmp_numbers if not is_reference(catalog[n])]
        if options.ref_benchmark is not None and len({catalog[n].program for n in ref_numbers}) == 1:
            ignored.add("program")
    if not ignored and set(ref_numbers).issuperset(cmp_numbers):
        partners = cmp_numbers
    else:
        key = _pairing_key(ignored, options)
        by_key = _index(ref_numbers, catalog, key, ignored)
        partners = [by_key.get(key(catalog[number]), ABSENT) for number in cmp_numbers]
    paired = set(partners)
    only_ref = [] if options.names_a_reference else [number for number in ref_numbers if number not in paired]
    return Pairing(
        series=[catalog[number] for number in cmp_numbers + only_ref],
        ref=np.array(partners + only_ref, dtype=np.intp),
        cmp=np.array(cmp_numbers + [ABSENT] * len(only_ref), dtype=np.intp),
        ignored=frozenset(ignored),
        notes=notes,
    )


def describe_reference(series: Series, ignored: frozenset[str], options: CompareOptions) -> str:
    parts = {"benchmark": series.benchmark, "axis": options.ref_axis, "device": series.device, "config": series.config}
    return ", ".join(text for part, text in parts.items() if part in ignored and text)


def _parts_to_ignore(
    ref: SideTables, cmp: SideTables, ref_series: list[Series], cmp_series: list[Series]
) -> tuple[set[str], list[str]]:
    """Two runs that the user named, of one suite or program each, are meant to be compared."""
    ignored, notes = set[str](), list[str]()
    if not (ref.named_directly and cmp.named_directly):
        return ignored, notes
    for part in ("suite", "program"):
        before, after = (set(map(attrgetter(part), side)) for side in (ref_series, cmp_series))
        if len(before) == len(after) == 1 and before != after:
            ignored.add(part)
            notes.append(f"Each side has one {part}, so {before.pop()} is paired with {after.pop()}.")
    return ignored, notes


def _parts_with_a_reference(options: CompareOptions) -> list[str]:
    return [part for part in ("device", "config", "benchmark", "axis") if getattr(options, f"ref_{part}") is not None]


def _reference_test(options: CompareOptions) -> Callable[[Series], bool]:
    axis, value = split_axis_choice(options.ref_axis or "")
    return lambda series: (
        options.ref_benchmark in (None, series.benchmark, f"{series.program}/{series.benchmark}")
        and options.ref_config in (None, series.config)
        and (options.ref_device is None or device_matches(series.device, options.ref_device))
        and (options.ref_axis is None or axis_matches(series, axis, [value]))
    )


def _references(chosen: list[int], offered: list[int], catalog: Catalog, options: CompareOptions) -> list[int]:
    if chosen:
        return chosen
    part = _parts_with_a_reference(options)[0]
    series = [catalog[number] for number in offered]
    if part == "axis":
        choices = [f"{name}={label}" for one in series for name, label in one.labels.items()]
    else:
        choices = [getattr(one, part) or "cpu" for one in series]
    raise NotFoundError(f"No state has the {part} {getattr(options, f'ref_{part}')!r}. There are: {_some(choices)}.")


def _pairing_key(ignored: set[str], options: CompareOptions) -> Callable[[Series], Hashable]:
    by_suite, by_config, by_program, by_benchmark, by_device = (
        part not in ignored for part in ("suite", "config", "program", "benchmark", "device")
    )
    loose_axis = split_axis_choice(options.ref_axis)[0] if options.ref_axis else None

    def other_axes(series: Series) -> str:
        return axes_key({name: value for name, value in series.axes.items() if name != loose_axis})

    return lambda series: (
        by_suite and series.suite,
        by_config and series.config,
        by_program and series.program,
        by_benchmark and series.benchmark,
        series.axes_key if loose_axis is None else other_axes(series),
        series.occurrence,
        by_device and gpu_model(series.device),
        series.slot,
    )


def _index(
    numbers: list[int], catalog: Catalog, key: Callable[[Series], Hashable], ignored: set[str]
) -> dict[Hashable, int]:
    by_key: dict[Hashable, int] = {}
    for number in numbers:
        first, second = catalog[by_key.setdefault(key(catalog[number]), number)], catalog[number]
        if first is not second:
            part = next((p for p in ("device", "config") if getattr(first, p) != getattr(second, p)), None)
            if part not in ignored or part is None:
                raise InvalidInputError(f"The reference side has {first.benchmark} twice, from different projects.")
            choices = _some(getattr(catalog[n], part) or "cpu" for n in numbers)
            raise InvalidInputError(f"The reference side has several {part}s: {choices}. Choose one with ref_{part}.")
    return by_key


def _some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:20]) + (", ..." if len(distinct) > 20 else "")
