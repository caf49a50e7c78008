"""Real NVBench output for tests."""

import atexit
import shutil
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
OUTSIDE = ROOT.parent / "shared"
needs_outside_files = pytest.mark.skipif(not OUTSIDE.is_dir(), reason="the full corpus is not beside the checkout")


@cache
def unpacked(archive):
    """A read-only copy of an archive's files, which lasts as long as this process."""
    folder = Path(tempfile.mkdtemp(prefix="benchyard-test-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    return folder


def recorded(name=""):
    """A file that cuda-bench wrote on an H200, such as `mixed.json`; its sidecars lie beside it."""
    return unpacked(ROOT / "tests/data/recorded.tar.xz") / name


def recorded_files(name):
    """One recorded file and its sidecars, as `{path: content}`."""
    paths = [recorded(name), *sorted(recorded().glob(f"{name}-*bin/*"))]
    return {str(path.relative_to(recorded())): path.read_bytes() for path in paths}
