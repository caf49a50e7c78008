"""How a feature folder plugs into the server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from sqlalchemy.orm import Session

from benchyard_service.database import Database
from benchyard_service.runs.admission import Admission
from benchyard_service.runs.tables import RunRow
from benchyard_service.settings import Settings


@dataclass(frozen=True)
class Tick:
    """Work that every server does now and then. Replicas do it too, so the database must decide who acts."""

    seconds: float
    work: Callable[["Service"], None]


@dataclass(frozen=True)
class Feature:
    routers: Sequence[APIRouter] = ()
    ticks: Sequence[Tick] = ()
    on_start: Callable[["Service"], None] | None = None
    """Called after migrating, before the first request."""
    on_run_changed: Callable[[Session, RunRow], None] | None = None
    """Called inside the transaction that stores, excludes, brings back or is about to delete a run."""


@dataclass(frozen=True)
class Service:
    settings: Settings
    database: Database
    features: Sequence[Feature]

    @cached_property
    def admission(self) -> Admission:
        return Admission(self.settings)

    def run_changed(self, session: Session, run: RunRow) -> None:
        for feature in self.features:
            if feature.on_run_changed:
                feature.on_run_changed(session, run)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _database(request: Request) -> Database:
    return (await _service(request)).database


async def _base_url(request: Request) -> str:
    return ((await _service(request)).settings.public_url or str(request.base_url)).rstrip("/")


CurrentService = Annotated[Service, Depends(_service)]
Db = Annotated[Database, Depends(_database)]
BaseUrl = Annotated[str, Depends(_base_url)]
"""Where links start, with no slash at the end."""
