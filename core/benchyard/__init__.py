"""Benchyard's client library. The names in `__all__` and in `benchyard.wire` are the public surface."""

from importlib import import_module
from typing import TYPE_CHECKING

from benchyard.errors import (
    BenchyardError,
    ConflictError,
    ForbiddenError,
    InvalidInputError,
    NotFoundError,
    TooLargeError,
    UnauthorizedError,
    UnavailableError,
)

if TYPE_CHECKING:
    from benchyard.client import Client

__all__ = [
    "BenchyardError",
    "Client",
    "ConflictError",
    "ForbiddenError",
    "InvalidInputError",
    "NotFoundError",
    "TooLargeError",
    "UnauthorizedError",
    "UnavailableError",
]


def __getattr__(name: str) -> object:
    # Loaded on use, so that commands which need no server start without httpx.
    if name == "Client":
        return import_module("benchyard.client").Client
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
