"""Jobs, their logs and workers, for a terminal."""

import time
from collections.abc import Iterable, Sequence

from benchyard.cli.calls import segment
from benchyard.cli.measuring import POLL_SECONDS
from benchyard.cli.output import print_table, say
from benchyard.connection import Connection
from benchyard.reports.cells import shortened
from benchyard.wire.jobs import Job, JobDetail, JobLog, Worker

_STYLES = {"failed": "red", "running": "cyan", "cancelled": "dim", "offline": "dim", "bad": "red", "good": "green"}


def job_path(job_id: str) -> str:
    return f"/api/v1/jobs/{segment(job_id)}"


def print_jobs(jobs: Sequence[Job]) -> None:
    rows = [
        (job.id, job.status, job.kind, job.project, job.suite, _commits(job), shortened(job.message, 90))
        for job in jobs
    ]
    header = ("Job", "Status", "Kind", "Project", "Suite", "Commits", "Message")
    print_table(header, rows, [_STYLES.get(job.status) for job in jobs])


def print_job(job: JobDetail) -> None:
    say(f"{job.kind} job {job.id} of {job.project}/{job.suite}: {job.status}", "bold")
    for line in job.message.splitlines():
        say(line)
    facts = {
        "Commits": _commits(job),
        "Worker": job.worker and f"{job.worker}, {job.device or 'no GPU'}, attempt {job.attempt}",
        "GPU time": job.gpu_seconds and f"{job.gpu_seconds:.1f} s",
        "Culprit": job.culprit,
        "Suspects": " ".join(job.suspects),
        "Shards": " ".join(job.shards),
        "Runs": " ".join(job.runs),
        "Comparison": job.compare_url,
        "Page": job.url,
    }
    for name, fact in facts.items():
        if fact:
            say(f"{name + ':':12}{fact}")
    if tried := [probe for probe in job.path if probe.verdict]:
        rows = [(probe.commit[:10], probe.verdict or "", str(len(probe.runs)), probe.subject or "") for probe in tried]
        print_table(("Commit", "Verdict", "Runs", "Subject"), rows, [_STYLES.get(row[1]) for row in rows])


def print_log(connection: Connection, job_id: str, *, follow: bool) -> None:
    cursor = None
    while True:
        log = connection.get(JobLog, f"{job_path(job_id)}/log", {"limit": 1000, "cursor": cursor})
        for line in log.items:
            say(line.text)
        if (cursor := log.next) is None or not (log.items or follow):
            return
        if not log.items:
            time.sleep(POLL_SECONDS)


def print_workers(workers: Sequence[Worker]) -> None:
    rows = [
        (
            worker.id,
            worker.name,
            worker.status,
            _listed(card.model or "no GPU" for card in worker.cards),
            _listed(f"{suite.project}/{suite.suite}" for suite in worker.suites),
            _listed(worker.labels),
            _listed(worker.jobs),
        )
        for worker in workers
    ]
    header = ("Worker", "Name", "Status", "Cards", "Suites", "Labels", "Jobs")
    print_table(header, rows, [_STYLES.get(worker.status) for worker in workers])


def _listed(words: Iterable[str]) -> str:
    return ", ".join(words)


def _commits(job: Job) -> str:
    sides = ((job.ref, job.ref_commit), (job.cmp, job.cmp_commit))
    return " → ".join(name[:10] if len(name) >= 40 else name for asked, sha in sides if (name := asked or sha))
