"""The parts of an NVBench document that Benchyard reads, in the layout used since 2022."""

from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from benchyard.errors import InvalidInputError
from benchyard.nvbench.old_layouts import is_old_layout, modernize
from benchyard.nvbench.text import SEND_INSTEAD, NotResultsError, extract_json


class Datum(Struct, gc=False):
    name: str
    type: str = ""
    value: Any = None


class Summary(Struct, gc=False):
    tag: str
    name: str | None = None
    hint: str | None = None
    data: list[Datum] | None = None


class AxisChoice(Struct, gc=False):
    input_string: str = ""
    value: Any = None


class Axis(Struct, gc=False):
    name: str
    flags: str | None = None
    values: list[AxisChoice] | None = None


class State(Struct, gc=False):
    device: int | None = None
    axis_values: list[Datum] | None = None
    summaries: list[Summary] | None = None
    is_skipped: bool = False
    skip_reason: str | None = None


class Benchmark(Struct, gc=False):
    name: str
    states: list[State] | None
    devices: list[int] | UnsetType | None = UNSET
    axes: list[Axis] | None = None


class Meta(Struct, gc=False):
    argv: list[str] | None = None
    version: dict[str, Any] | None = None


class Document(Struct, gc=False):
    benchmarks: list[Benchmark] | None
    meta: Meta | None = None
    devices: list[dict[str, Any]] | None = None


_DECODER = msgspec.json.Decoder(Document)


def parse_document(raw: bytes) -> tuple[Document, bytes]:
    """The document in any layout and encoding, and its JSON as clean UTF-8."""
    try:
        document = _DECODER.decode(raw)
        # The decoder skips unread strings unchecked, and an export must be UTF-8.
        if document.meta is not None and (raw.isascii() or raw.decode()):
            return document, raw
    except (ValueError, RecursionError):
        pass  # The slower path finds out why.
    text = extract_json(raw)
    try:
        return msgspec.convert(modern_tree(text), Document), text
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"is not laid out as NVBench's JSON is: {error}.") from error


def modern_tree(text: bytes) -> dict[str, Any]:
    """Clean JSON as plain objects in today's layout, with every key."""
    try:
        tree: dict[str, Any] = msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"is not valid JSON: {error}.") from error
    _refuse_lookalikes(tree)
    if not is_old_layout(tree):
        return tree
    try:
        return modernize(tree)
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks the key {error}" if isinstance(error, KeyError) else str(error)
        raise InvalidInputError(f"looks like NVBench's JSON of 2021, but {cause}.") from error


def _refuse_lookalikes(tree: dict[str, Any]) -> None:
    listed = tree["benchmarks"]
    benchmarks = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    if any("states" in benchmark for benchmark in benchmarks):
        return
    if "context" in tree or any("real_time" in benchmark for benchmark in benchmarks):
        raise NotResultsError(f"is Google Benchmark's JSON, not NVBench's. {SEND_INSTEAD}")
    if any("axes" in benchmark for benchmark in benchmarks):
        raise NotResultsError(f"is the output of --jsonlist-benches, which measures nothing. {SEND_INSTEAD}")
    if benchmarks:
        raise NotResultsError(f"lists benchmarks without `states`, so it is not NVBench's. {SEND_INSTEAD}")
