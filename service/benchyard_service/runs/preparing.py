"""Reads and compresses an upload before its transaction starts, so that the write lock is held briefly."""

import hashlib
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, NamedTuple

import msgspec

from benchyard.bundle.archives import Unpacker
from benchyard.bundle.files import FileSet
from benchyard.bundle.limits import Limits
from benchyard.bundle.reader import RunContent, read_run
from benchyard.bundle.samples import StateSamples
from benchyard.nvbench.records import Results
from benchyard.stats.evidence import Floats
from benchyard.wire.uploads import UploadFields
from benchyard_service.runs.blobs import Compressor
from benchyard_service.runs.bodies import unpack_body
from benchyard_service.runs.samples import pack_samples


class PackedFile(NamedTuple):
    document: bytes
    standard: Floats
    has_samples: list[bool]
    sample_rows: dict[int, bytes]


@dataclass(frozen=True)
class PreparedRun:
    fields: UploadFields
    content: RunContent
    _bulk: IO[bytes]

    def packed_files(self) -> Iterator[PackedFile]:
        self._bulk.seek(0)
        for _ in self.content.files:
            yield pickle.load(self._bulk)

    @property
    def fingerprint(self) -> str:
        """Leaves out file paths, which differ between packings, except where they name a program or a crash."""
        content = self.content
        fields = self.fields.model_copy(update={"label": sorted(set(self.fields.label)), "program_from": "argv"})
        parts = (
            fields.as_query(),
            sorted(zip((file.program for file in content.files), content.digests, strict=True)),
            sorted(crash.path.rpartition("/")[2] for crash in content.crashes if crash.path),
            content.manifest.model_dump(mode="json", exclude_defaults=True),
        )
        return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()


@contextmanager
def prepare_run(body: IO[bytes], fields: UploadFields, limits: Limits) -> Iterator[PreparedRun]:
    """The documents and samples wait in a nameless file, which no crash can leave behind."""
    compress = Compressor()
    with tempfile.TemporaryFile() as bulk:

        def set_aside(results: Results, samples: list[StateSamples]) -> None:
            has_samples, rows = [any(state) for state in samples], pack_samples(samples, compress)
            pickle.dump(PackedFile(compress.document(results.text), results.standard, has_samples, rows), bulk)

        with FileSet() as files:
            unpack_body(body, Unpacker(files, limits))
            content = read_run(files, fields.program_from, limits, set_aside)
        yield PreparedRun(fields, content, bulk)
