"""How much one upload may hold."""

from dataclasses import dataclass

GIB = 1 << 30


@dataclass(frozen=True)
class Limits:
    """The defaults are several times a whole CUB run: 100,000 states, 200,000 files and about 2 GB."""

    body_bytes: int = 4 * GIB
    unpacked_bytes: int = 16 * GIB
    file_bytes: int = GIB
    files: int = 1_100_000
    nesting: int = 6
    """Each archive and each compression is a layer, so a tar.gz in a zip has three."""
    states: int = 500_000
