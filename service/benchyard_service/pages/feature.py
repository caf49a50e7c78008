"""What this feature adds to the server."""

from fastapi import FastAPI

from benchyard_service.feature import Feature

FEATURE = Feature()


def install_pages(app: FastAPI) -> None:
    """Static files and the headers that every answer carries."""
