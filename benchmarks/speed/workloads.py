"""Runs of any size, made from the demo's H100 recordings."""

import hashlib
import io
import json
import tarfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchyard_service.demo.loading import read_recordings

Files = dict[str, bytes]
GPU_STATES = 46
"""Of each program in a widened run."""

_RECORDINGS = read_recordings()
BASELINES = [files for name, files in sorted(_RECORDINGS.items()) if name.startswith(("v0", "v1"))]
PROPOSALS = [files for name, files in sorted(_RECORDINGS.items()) if name.startswith("v2")]
STEADY = [files for name, files in sorted(_RECORDINGS.items()) if name.startswith("v0")]


def widen(recording: Files, programs: int) -> Files:
    """The recording under as many program names, less its CPU-only states, at which the peer stops."""
    tree = json.loads(recording["result.json"])
    tree["benchmarks"] = [benchmark for benchmark in tree["benchmarks"] if benchmark["devices"]]
    tree["meta"]["argv"][0] = "result"
    text, files = json.dumps(tree, indent=2), {}
    for number in range(programs):
        program = f"program-{number}"
        for path, content in recording.items():
            # Shifted, so that no cache can tell that the samples are copies.
            files[path.replace("result", program)] = content[4 * number :] + content[: 4 * number]
        files[f"{program}.json"] = text.replace('"result', f'"{program}').encode()
    return files


def as_tar(files: Files) -> bytes:
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for path, content in files.items():
            (member := tarfile.TarInfo(path)).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def write_folder(files: Files, folder: Path) -> Path:
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return folder


def commit(number: int, proposed_on: int | None = None) -> dict[str, str]:
    """Upload fields of a commit on the default branch, or of a proposal."""
    own, parent = (hashlib.sha256(str(n).encode()).hexdigest()[:40] for n in (number, proposed_on or number - 1))
    when = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=number)
    proposal = {} if proposed_on is None else {"branch": f"proposal-{number}", "merge_base": parent}
    return {"commit": own, "parent": parent, "committed_at": when.isoformat()} | proposal
