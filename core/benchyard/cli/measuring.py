"""Submits a job and follows it to its end, with its progress on standard error."""

import time
import uuid
from collections.abc import Mapping, Sequence

from rich.text import Text

from benchyard.cli.output import console
from benchyard.connection import Connection
from benchyard.errors import BenchyardError, UnavailableError
from benchyard.reports.cells import one_line
from benchyard.wire.common import AxisValue
from benchyard.wire.jobs import FINISHED, JobDetail, JobRequest

POLL_SECONDS = 1.0
_LONGEST_OUTAGE_SECONDS = 600


def measure(
    connection: Connection,
    *,
    project: str | None,
    suite: str,
    ref: str,
    cmp: str,
    programs: Sequence[str] = (),
    benchmarks: Sequence[str] = (),
    axes: Mapping[str, Sequence[AxisValue]] | Sequence[str] = (),
    max_rounds: int | None = None,
    pull_request: str | None = None,
) -> str:
    """Run a compare job, and return its id once it has succeeded. `axes` may be words such as `T=I32`."""
    job = submit(
        connection,
        kind="compare",
        project=project,
        suite=suite,
        ref=ref,
        cmp=cmp,
        programs=list(programs),
        benchmarks=list(benchmarks),
        axes={name: list(values) for name, values in axes.items()} if isinstance(axes, Mapping) else list(axes),
        max_rounds=max_rounds,
        pull_request=pull_request,
    )
    return follow(connection, job).id


def submit(connection: Connection, **fields: object) -> JobDetail:
    given = {name: value for name, value in fields.items() if value is not None}
    # With a key, a retry after a lost answer makes no second job.
    request = JobRequest.model_validate({"key": uuid.uuid4().hex, **given})
    return JobDetail.model_validate_json(connection.request("POST", "/api/v1/jobs", json=request).content)


def follow(connection: Connection, job: JobDetail) -> JobDetail:
    """Raises unless the job succeeds."""
    errors = console(stderr=True)
    errors.print(f"Job {job.id}: {job.url}")
    try:
        job = _wait(connection, job)
    except KeyboardInterrupt as interrupt:
        raise BenchyardError(
            f"The job goes on. Follow it with `benchyard job logs --follow {job.id}`, "
            f"or stop it with `benchyard job cancel {job.id}`."
        ) from interrupt
    if job.status != "succeeded":
        ending = "failed" if job.status == "failed" else "was cancelled"
        raise BenchyardError(f"The job {job.id} {ending}: {job.message}\nIts log: benchyard job logs {job.id}")
    return job


def _wait(connection: Connection, job: JobDetail) -> JobDetail:
    errors, stage, heard_at = console(stderr=True), None, time.monotonic()
    with errors.status("") as spinner:
        while job.status not in FINISHED:
            percent = "" if job.progress is None else f" ({job.progress:.0%})"
            spinner.update(Text(one_line(job.message) + percent))
            if stage != (stage := job.message.partition(":")[0]) and not errors.is_terminal:
                errors.print(one_line(job.message if job.status == "queued" else stage))
            time.sleep(POLL_SECONDS)
            try:
                job, heard_at = connection.get(JobDetail, f"/api/v1/jobs/{job.id}"), time.monotonic()
            except UnavailableError:
                if time.monotonic() - heard_at > _LONGEST_OUTAGE_SECONDS:
                    raise
    return job
