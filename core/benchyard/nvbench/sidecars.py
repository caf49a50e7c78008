"""Where a state's sample files lie, given the name that NVBench recorded for them."""

import posixpath
from collections.abc import Iterator

from benchyard.nvbench.tags import FREQUENCIES_HINT, TIMES_HINT

FOLDER_SUFFIXES = {TIMES_HINT: "-bin", FREQUENCIES_HINT: "-freqs-bin"}


def stays_inside(filename: str) -> bool:
    """Whether the name is a plain relative path, which cannot leave the folder that it is joined to."""
    parts = filename.split("/")
    return not ("\\" in filename or ":" in parts[0] or {"", ".", ".."}.intersection(parts))


def candidate_paths(document_path: str, filename: str, hint: str) -> Iterator[str]:
    """Paths within the upload, likeliest first.

    Up to cuda-bench 0.2.1 the name repeats the command line's path, so only its end can be trusted.
    """
    parts = filename.replace("\\", "/").split("/")
    # First by the file's own name, in case it was renamed together with its folders.
    yield f"{document_path}{FOLDER_SUFFIXES[hint]}/{parts[-1]}"
    folder = posixpath.dirname(document_path)
    if stays_inside(filename):
        yield posixpath.join(folder, filename)
    if stays_inside(end := "/".join(parts[-2:])):
        yield posixpath.join(folder, end)
    if stays_inside(filename):
        yield filename
