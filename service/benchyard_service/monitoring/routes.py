"""The route that Prometheus scrapes."""

from collections.abc import Iterable
from dataclasses import dataclass

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import Metric, generate_latest

from benchyard_service.access.callers import CanRead
from benchyard_service.feature import Db
from benchyard_service.monitoring.gauges import read_gauges

router = APIRouter(tags=["operation"])

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True)
class _Readings:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(request: Request, database: Db, access: CanRead) -> PlainTextResponse:
    """In Prometheus's text format. Figures of the whole server are shown only to a token for all projects."""
    families: list[Metric] = list(read_gauges(database, access))
    if access.spans_all_projects:
        families += request.app.state.meters.registry.collect()
    return PlainTextResponse(generate_latest(_Readings(families)), media_type=_TEXT_FORMAT)
