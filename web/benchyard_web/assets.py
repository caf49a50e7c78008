"""The style sheets and scripts, and plotly.js from the installed `plotly` package."""

import gzip
import hashlib
from functools import cache
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from benchyard_web.plotly_bundle import slimmed

WHOLE_PLOTLY, SLIM_PLOTLY = "plotly.min.js", "plotly.slim.js"
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Asset(NamedTuple):
    content: bytes
    gzipped: bytes
    media_type: str


@cache
def _own_files() -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in (files("benchyard_web") / "static").iterdir() if file.is_file()}


@cache
def assets_version() -> str:
    """Changes with any asset, so that browsers may keep an address for ever."""
    digest = hashlib.sha256(distribution("plotly").version.encode())
    digest.update((files("benchyard_web") / "plotly_bundle.py").read_bytes())
    for _, content in sorted(_own_files().items()):
        digest.update(content)
    return digest.hexdigest()[:12]


def find_asset(name: str) -> Asset | None:
    return _load(name) if name in (WHOLE_PLOTLY, SLIM_PLOTLY, *_own_files()) else None


@cache
def _load(name: str) -> Asset:
    if name in _own_files():
        content = _own_files()[name]
    else:
        content = Path(str(distribution("plotly").locate_file(f"plotly/package_data/{WHOLE_PLOTLY}"))).read_bytes()
        content = slimmed(content.decode()).encode() if name == SLIM_PLOTLY else content
    return Asset(content, gzip.compress(content, 6), _MEDIA_TYPES[PurePosixPath(name).suffix])
