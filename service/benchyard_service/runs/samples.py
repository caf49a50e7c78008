"""Rows of samples. Each holds several states, since a row per state would leave a quarter of each page empty."""

from collections.abc import Iterable, Iterator

import msgspec
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from benchyard.bundle.samples import StateSamples
from benchyard_service.runs.blobs import Compressor, expand_samples
from benchyard_service.runs.tables import SamplesRow

_ROW_BYTES = 128 << 10
_Blobs = tuple[bytes | None, bytes | None]
_ROW = msgspec.msgpack.Decoder(list[_Blobs])


def pack_samples(samples: Iterable[StateSamples], compress: Compressor) -> dict[int, bytes]:
    """The content of each row, by the index of its first state."""
    rows: dict[int, list[_Blobs]] = {}
    first, size = 0, 0
    for index, state in enumerate(samples):
        if size >= _ROW_BYTES:
            first, size = index, 0
        blobs = compress.times(state.times), compress.frequencies(state.frequencies)
        rows.setdefault(first, []).append(blobs)
        size += sum(len(blob or b"") for blob in blobs)
    return {first: msgspec.msgpack.encode(row) for first, row in rows.items() if set(row) != {(None, None)}}


def read_samples(session: Session, run_id: int, positions: range) -> Iterator[tuple[int, StateSamples]]:
    """Those of the states that came with a sidecar, in order; none once the run is pruned."""
    of_run = SamplesRow.run_id == run_id
    first = select(func.coalesce(func.max(SamplesRow.position), 0)).where(
        of_run, SamplesRow.position <= positions.start
    )
    wanted = SamplesRow.position.between(first.correlate(None).scalar_subquery(), positions.stop - 1)
    query = select(SamplesRow.position, SamplesRow.content).where(of_run, wanted).order_by(SamplesRow.position)
    with session.connection().execute(query.execution_options(yield_per=20)) as rows:
        for start, content in rows:
            for position, (times, frequencies) in enumerate(_ROW.decode(content), start):
                if position in positions and (times, frequencies) != (None, None):
                    yield (
                        position,
                        StateSamples(times and expand_samples(times), frequencies and expand_samples(frequencies)),
                    )
