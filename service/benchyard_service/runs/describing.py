"""Finds stored runs, and describes them to callers."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from benchyard.errors import NotFoundError
from benchyard.wire.common import Page
from benchyard.wire.runs import Run, RunDetail, RunFilter
from benchyard_service.access.permissions import Access
from benchyard_service.paging import PageRequest
from benchyard_service.runs.tables import RunDetailRow, RunLabelRow, RunRow

_SAME_NAME = [name for name in Run.model_fields if name not in ("id", "url", "project", "origin")]


def find_run(session: Session, access: Access, run_id: str) -> RunRow:
    run = session.scalar(select(RunRow).where(RunRow.public_id == run_id, access.may_read(RunRow.project_id)))
    if run is None:
        raise NotFoundError(f"There is no run {run_id!r}.")
    return run


def list_runs(session: Session, access: Access, wanted: RunFilter, paging: PageRequest, base_url: str) -> Page[Run]:
    """Newest upload first."""
    query = select(RunRow).where(access.may_read(RunRow.project_id))
    if wanted.project:
        query = query.where(RunRow.project_id == access.project(session, wanted.project).id)
    for name in ("suite", "config", "branch", "tag", "pull_request", "machine"):
        if value := getattr(wanted, name):
            query = query.where(getattr(RunRow, name) == value)
    if wanted.commit:
        query = query.where(RunRow.commit.startswith(wanted.commit, autoescape=True))
    if wanted.job:
        query = query.where(RunRow.origin_job == wanted.job)
    if wanted.label:
        query = query.where(RunRow.id.in_(select(RunLabelRow.run_id).where(RunLabelRow.label == wanted.label)))
    if paging.after is not None:
        query = query.where(RunRow.id < paging.after)
    runs = session.scalars(query.order_by(RunRow.id.desc()).limit(paging.limit + 1)).all()
    return paging.page(runs, lambda run: run.id, lambda run: describe_run(run, base_url))


def run_url(run: RunRow, base_url: str) -> str:
    return f"{base_url}/runs/{run.public_id}"


def describe_run(run: RunRow, base_url: str | None = None) -> Run:
    fields = {name: getattr(run, name) for name in _SAME_NAME}
    if run.origin_job:
        where = {"job": run.origin_job, "attempt": run.origin_attempt, "round": run.origin_round}
        fields["origin"] = where | {"side": run.origin_side, "purpose": run.purpose}
    return Run(id=run.public_id, url=base_url and run_url(run, base_url), project=run.project.name, **fields)


def describe_run_in_full(session: Session, run: RunRow, base_url: str) -> RunDetail:
    details = session.get_one(RunDetailRow, run.id)
    return RunDetail(
        **dict(describe_run(run, base_url)),
        warnings=details.warnings,
        devices=details.devices,
        files=details.files,
        crashes=details.crashes,
        scope=details.manifest.get("scope", {}),
        conditions=details.manifest.get("conditions", {}),
        whole_suite=run.whole_suite,
    )
