"""Finds the JSON in a file as people save it, and names the files that hold something else."""

import itertools
import json
import re
from typing import Any

from benchyard.errors import InvalidInputError

SEND_INSTEAD = "Send the file that NVBench writes with --jsonbin FILE or --json FILE."

_OBJECT_START = re.compile(r'\{\s*"')
_MOST_FALSE_STARTS = 20
_BENCHMARKS_KEY = re.compile(r'"benchmarks"\s*:')
_OTHER_FORMATS = (
    (re.compile(r'^"?Benchmark"?[,;\t]"?Device', re.MULTILINE), "NVBench's --csv output"),
    (re.compile(r"^# (Devices|Benchmark Results)|^\|.*\bSamples\b.*\|", re.MULTILINE), "NVBench's --md output"),
    (re.compile(r"\Aversion https://git-lfs"), "a Git LFS pointer, not the file it stands for"),
    (re.compile(r"\A\s*<(!doctype|html)", re.IGNORECASE), "an HTML page"),
)


class NotResultsError(InvalidInputError):
    """The file is whole, but holds no NVBench results."""


class EmptyFileError(InvalidInputError):
    """The file is empty, which is what a crash leaves."""


def extract_json(raw: bytes) -> bytes:
    """The one JSON object with `benchmarks` in `raw`, as UTF-8, without any text around it."""
    text = _decode(raw)
    if not text.strip():
        raise EmptyFileError("is empty. NVBench leaves an empty file when its program crashes or is killed.")
    if not _BENCHMARKS_KEY.search(text):
        raise _explain_other_content(text)
    first_error: Exception | None = None
    for start in itertools.islice(_OBJECT_START.finditer(text), _MOST_FALSE_STARTS):
        try:
            found = _object_at(text, start.start())
        except (ValueError, RecursionError) as error:
            first_error = first_error or error
            continue
        if found is not None:
            return found
    if first_error:
        raise _explain_syntax(first_error, text)
    raise NotResultsError(f"has no `benchmarks` at its top level. {SEND_INSTEAD}")


def _decode(raw: bytes) -> str:
    encoding = json.detect_encoding(raw)
    try:
        # A banner may be in any encoding; the JSON itself is checked when it is encoded again.
        return raw.decode(encoding, "surrogateescape")
    except UnicodeDecodeError as error:
        raise NotResultsError(f"is not text, or is {encoding} cut short. {SEND_INSTEAD}") from error


def _object_at(text: str, start: int) -> bytes | None:
    constants: list[str] = []

    def as_text(constant: str) -> str:
        # Python's json module writes NaN and Infinity bare; NVBench writes them as strings.
        constants.append(constant)
        return str(float(constant))

    document: dict[str, Any]
    document, end = json.JSONDecoder(parse_constant=as_text).raw_decode(text, start)
    if "benchmarks" not in document:
        return None
    if _BENCHMARKS_KEY.search(text, end):
        raise InvalidInputError("holds several JSON documents. Send each as a file of its own, in one archive.")
    return (json.dumps(document, indent=2) if constants else text[start:end]).encode()


def _explain_syntax(error: Exception, text: str) -> InvalidInputError:
    if isinstance(error, RecursionError):
        return InvalidInputError("nests JSON values too deeply.")
    if isinstance(error, UnicodeEncodeError):
        return InvalidInputError("is neither UTF-8 nor UTF-16. Save it as UTF-8.")
    if not isinstance(error, json.JSONDecodeError):
        return InvalidInputError(f"is not valid JSON: {error}.")
    rest = text[error.pos :].strip()
    if (len(rest) <= len("false") and not rest.endswith("}")) or error.msg.startswith("Unterminated"):
        return InvalidInputError(f"is cut short: its JSON is truncated at line {error.lineno}.")
    return InvalidInputError(f"is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}.")


def _explain_other_content(text: str) -> InvalidInputError:
    for pattern, name in _OTHER_FORMATS:
        if pattern.search(text):
            return NotResultsError(f"is {name}. {SEND_INSTEAD}")
    if not text.lstrip().startswith(("{", "[")):
        return NotResultsError(f"holds no JSON. {SEND_INSTEAD}")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        return _explain_syntax(error, text)
    if isinstance(document, dict) and set(document) == {"devices"}:
        return NotResultsError(f"is the output of --jsonlist-devices, which measures nothing. {SEND_INSTEAD}")
    return NotResultsError(f"is JSON without `benchmarks`, so not NVBench's. {SEND_INSTEAD}")
