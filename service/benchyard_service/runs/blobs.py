"""How samples and documents are compressed. Both formats are stored, so they only ever gain versions.

A blob of samples is a byte that names its encoding, then zstd. Numbers are shuffled: all their first bytes, then all
their second bytes, and so on, since like bytes compress together.
"""

import struct
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from benchyard.errors import BenchyardError

_SHUFFLED = b"\x01"
"""The floats, shuffled."""
_CODED = b"\x02"
"""For the few values of a timer that ticks. After the header, two frames: the shuffled differences between the distinct
bit patterns in order, and each sample's index among them in one byte or, from 257 patterns, two shuffled ones."""
_CODED_HEADER = struct.Struct("<I")
"""The length of the first frame."""
_MOST_CODES = 1 << 16


class Compressor:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._zstd = zstandard.ZstdCompressor(level=1, write_checksum=True)

    def document(self, text: bytes) -> bytes:
        return self._zstd.compress(text)

    def frequencies(self, floats: bytes | None) -> bytes | None:
        return floats and _SHUFFLED + self._shuffled(np.frombuffer(floats, "<u4"))

    def times(self, floats: bytes | None) -> bytes | None:
        if not floats:
            return floats
        bits = np.frombuffer(floats, "<u4")
        ordered = np.sort(bits)
        steps = ordered.copy()
        steps[1:] -= ordered[:-1]
        is_new = steps != 0
        is_new[0] = True
        distinct = ordered[is_new]
        if len(distinct) > min(0.7 * len(bits), _MOST_CODES):
            return _SHUFFLED + self._shuffled(bits)
        values = self._shuffled(steps[is_new])
        codes = self._shuffled(distinct.searchsorted(bits).astype(_code_type(len(distinct))))
        return _CODED + _CODED_HEADER.pack(len(values)) + values + codes

    def _shuffled(self, numbers: NDArray[Any]) -> bytes:
        return self._zstd.compress(numbers.view(np.uint8).reshape(-1, numbers.itemsize).T.tobytes())


def _code_type(distinct: int) -> str:
    return "u1" if distinct <= 256 else "<u2"


def _unshuffled(frame: bytes, kind: str) -> NDArray[Any]:
    planes = np.frombuffer(zstandard.decompress(frame), np.uint8).reshape(np.dtype(kind).itemsize, -1)
    return np.frombuffer(planes.T.tobytes(), kind)


def expand_document(blob: bytes) -> bytes:
    return zstandard.decompress(blob)


def expand_samples(blob: bytes) -> bytes:
    """The sidecar's own bytes."""
    if not blob:
        return blob
    if blob.startswith(_SHUFFLED):
        return _unshuffled(blob[1:], "<u4").tobytes()
    start = 1 + _CODED_HEADER.size
    if not blob.startswith(_CODED) or len(blob) < start:
        raise BenchyardError(f"Stored samples are cut short, or have the unknown encoding {blob[0]}.")
    middle = start + _CODED_HEADER.unpack_from(blob, 1)[0]
    distinct = _unshuffled(blob[start:middle], "<u4").cumsum().astype("<u4")
    return bytes(distinct[_unshuffled(blob[middle:], _code_type(len(distinct)))].tobytes())
