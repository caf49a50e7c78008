"""Reads a state's typed axis values and summaries."""

import math
from dataclasses import dataclass, field
from typing import Any

from benchyard.errors import InvalidInputError
from benchyard.nvbench import document
from benchyard.nvbench.records import Sidecar, storable
from benchyard.nvbench.tags import FREQUENCIES_HINT, POSITION_OF_TAG, STANDARD, TIMES_HINT
from benchyard.wire.common import AxisValue, as_number

_LARGEST_INTEGER = 2**64


@dataclass(slots=True)
class Summaries:
    standard: list[float] = field(default_factory=lambda: [math.nan] * len(STANDARD))
    others: list[dict[str, Any]] = field(default_factory=list)
    times_file: Sidecar | None = None
    frequencies_file: Sidecar | None = None


def typed_value(datum: document.Datum) -> AxisValue | None:
    """The value by its declared type. Infinity and NaN are text, so that the result is valid JSON."""
    value = datum.value
    if value is None:
        return None
    if datum.type not in ("int64", "float64"):
        return storable(value if isinstance(value, str) else str(value))
    try:
        return _integer(value) if datum.type == "int64" else as_number(float(value))
    except (OverflowError, TypeError, ValueError) as error:
        raise InvalidInputError(f"`{datum.name}` is {str(value)[:60]!r}, which is no {datum.type}") from error


def _integer(value: Any) -> int:
    number = int(value)
    if abs(number) >= _LARGEST_INTEGER or (isinstance(value, float) and number != value):
        raise ValueError(value)
    return number


def axis_label(value: AxisValue, axis: document.Axis | None) -> str:
    if isinstance(value, float):
        # NVBench's own `input_string` is cut to five digits, which can make two values look alike.
        return repr(value).removesuffix(".0")
    if isinstance(value, str) or axis is None:
        return str(value)
    if axis.flags == "pow2" and value > 0 and value.bit_count() == 1:
        return f"2^{value.bit_length() - 1}"
    written = (choice.input_string for choice in axis.values or () if choice.value == value)
    return storable(next(written, "")) or str(value)


def read_summaries(summaries: list[document.Summary]) -> Summaries:
    read = Summaries()
    standard, isnan = read.standard, math.isnan
    for summary in summaries:
        position, data = POSITION_OF_TAG.get(summary.tag), summary.data
        try:
            # Only the first of a tag has the column. SQL has no NaN, so that too is kept among the others.
            if position is not None and isnan(standard[position]):
                try:
                    # The usual case is written out, since a run has millions of them.
                    number = (
                        float(data[0].value) if data and data[0].name == "value" else _standard_value(summary, position)
                    )
                except (OverflowError, TypeError, ValueError):
                    number = _standard_value(summary, position)
                standard[position] = number
                if not isnan(number):
                    continue
            _read_other(summary, read)
        except InvalidInputError as error:
            raise InvalidInputError(f"in summary {summary.tag!r}, {error}") from error
    return read


def _standard_value(summary: document.Summary, position: int) -> float:
    for datum in summary.data or ():
        if datum.name == "value":
            if datum.value is None:
                return math.inf if STANDARD[position].is_spread else math.nan
            try:
                return float(datum.value)
            except (OverflowError, TypeError, ValueError) as error:
                raise InvalidInputError(f"the value {str(datum.value)[:60]!r} is no number") from error
    return math.nan


def _read_other(summary: document.Summary, read: Summaries) -> None:
    data = {storable(datum.name): typed_value(datum) for datum in summary.data or ()}
    filename, size = data.get("filename"), data.get("size")
    if isinstance(filename, str) and isinstance(size, int):
        if summary.hint == TIMES_HINT and read.times_file is None:
            read.times_file = Sidecar(filename, size)
            return
        if summary.hint == FREQUENCIES_HINT and read.frequencies_file is None:
            read.frequencies_file = Sidecar(filename, size)
            return
    name, hint = summary.name and storable(summary.name), summary.hint and storable(summary.hint)
    read.others.append({"tag": storable(summary.tag), "name": name, "hint": hint, "data": data})
