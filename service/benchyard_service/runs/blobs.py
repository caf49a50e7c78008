"""How samples and documents are compressed. Both formats are stored, so they only ever gain versions."""

import numpy as np
import zstandard

from benchyard.errors import BenchyardError

_SHUFFLED = b"\x01"
"""The first bytes of all the floats, then their second bytes, and so on, in zstd. Like bytes compress together."""


class Compressor:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._zstd = zstandard.ZstdCompressor(level=3, write_checksum=True)

    def document(self, text: bytes) -> bytes:
        return self._zstd.compress(text)

    def samples(self, floats: bytes | None) -> bytes | None:
        if not floats:
            return floats
        return _SHUFFLED + self._zstd.compress(np.frombuffer(floats, np.uint8).reshape(-1, 4).T.tobytes())


def expand_document(blob: bytes) -> bytes:
    return zstandard.decompress(blob)


def expand_samples(blob: bytes) -> bytes:
    """The sidecar's own bytes."""
    if not blob:
        return blob
    if not blob.startswith(_SHUFFLED):
        raise BenchyardError(f"Stored samples have the unknown encoding {blob[0]}.")
    return np.frombuffer(zstandard.decompress(blob[1:]), np.uint8).reshape(4, -1).T.tobytes()
