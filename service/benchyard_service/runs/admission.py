"""Bounds how many uploads are under way, so that overload is answered instead of suffered."""

from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from benchyard.errors import UnavailableError
from benchyard_service.settings import Settings


class Admission:
    """Only the event loop may change it."""

    def __init__(self, settings: Settings) -> None:
        self.workers = anyio.CapacityLimiter(settings.upload_workers)
        self.under_way = 0
        self._most = settings.max_uploads

    @contextmanager
    def admitted(self) -> Iterator[None]:
        if self.under_way >= self._most:
            raise UnavailableError(f"The server is busy with {self._most} other uploads.", retry_after=5)
        self.under_way += 1
        try:
            yield
        finally:
            self.under_way -= 1
