"""What this feature adds to the server."""

from fastapi import FastAPI

from benchyard_service.feature import Feature
from benchyard_service.pages import (
    comparison,
    deliveries,
    findings,
    history,
    jobs,
    overview,
    reference,
    runs,
    signin,
    states,
    static,
)
from benchyard_service.pages.headers import SecurityHeaders

_PAGES = (overview, comparison, history, findings, deliveries, runs, states, jobs, signin, reference)
FEATURE = Feature(routers=[page.router for page in _PAGES])


def install_pages(app: FastAPI) -> None:
    """Static files and the headers that every answer carries."""
    app.include_router(static.router)
    app.add_middleware(SecurityHeaders)
