"""What this feature adds to the server."""

from fastapi import FastAPI

from benchyard_service.feature import Feature
from benchyard_service.pages import comparison, reference, runs, signin, states, static
from benchyard_service.pages.headers import SecurityHeaders

FEATURE = Feature(routers=[page.router for page in (comparison, runs, states, signin, reference)])


def install_pages(app: FastAPI) -> None:
    """Static files and the headers that every answer carries."""
    app.include_router(static.router)
    app.add_middleware(SecurityHeaders)
