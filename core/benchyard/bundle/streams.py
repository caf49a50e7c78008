"""Binary streams that unpacking needs and the libraries lack."""

import io
from typing import IO, Any, Protocol

import zstandard

# zstd expands 32,768 times at most, so this bounds one step's output at 16 MiB.
_ZSTD_STEP_BYTES = 512


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class ZstdReader(io.RawIOBase):
    """Raises at a frame that is cut short, where the library's own reader ends quietly."""

    def __init__(self, packed: IO[bytes]) -> None:
        self._packed, self._plain = packed, io.BytesIO()
        self._zstd = zstandard.ZstdDecompressor()
        self._frame = self._zstd.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (size := self._plain.readinto(buffer)):
            step = self._frame.unused_data or self._packed.read(_ZSTD_STEP_BYTES)
            if self._frame.eof:
                if not step:
                    break
                self._frame = self._zstd.decompressobj()
            elif not step:
                raise EOFError("it ends within a zstd frame")
            self._plain = io.BytesIO(self._frame.decompress(step))
        return size


class _Rejoined(io.RawIOBase):
    def __init__(self, head: bytes, rest: Readable) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)


def rejoined(head: bytes, rest: Readable) -> IO[bytes]:
    """The stream as it was before `head` was read from it."""
    return io.BufferedReader(_Rejoined(head, rest), 1 << 16)
