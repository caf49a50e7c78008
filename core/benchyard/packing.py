"""Packs files into the compressed archive that uploads travel in."""

import io
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import zstandard


def pack_files(files: Mapping[str, Path | bytes], target: BinaryIO) -> None:
    """Write a tar.zst of `{name in the archive: path or content}`, and leave `target` open."""
    compressor = zstandard.ZstdCompressor(level=3, write_checksum=True)
    with compressor.stream_writer(target, closefd=False) as stream, tarfile.open(fileobj=stream, mode="w|") as tar:
        for name, source in files.items():
            with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as content:
                member = tarfile.TarInfo(name)
                member.size = content.seek(0, io.SEEK_END)
                content.seek(0)
                tar.addfile(member, content)
