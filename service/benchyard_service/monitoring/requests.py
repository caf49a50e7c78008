"""Gives each request an id, and logs and counts its answer."""

import logging
import re
import secrets
import time
from http import HTTPMethod

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from benchyard_service.monitoring.logs import REQUEST_ID_HEADER, request_id
from benchyard_service.monitoring.meters import Meters

_PLAIN_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")
_POLLED = ("/healthz", "/metrics")

log = logging.getLogger(__name__)


class RequestObserver:
    def __init__(self, app: ASGIApp, meters: Meters) -> None:
        self._app, self._meters = app, meters

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        given = Headers(scope=scope).get(REQUEST_ID_HEADER, "")
        # Never reset: the task ends with the request, and uvicorn logs a failure only after this returns.
        request_id.set(given if _PLAIN_ID.fullmatch(given) else secrets.token_hex(8))
        status, started = 500, time.perf_counter()

        async def marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)[REQUEST_ID_HEADER] = request_id.get()
            await send(message)

        try:
            with self._meters.requests_under_way.track_inprogress():
                await self._app(scope, receive, marked)
        finally:
            self._record(scope, status, time.perf_counter() - started)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # Labels come from a fixed set: a path holds names, and callers may invent methods.
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        route = getattr(scope.get("route"), "path", "other")
        self._meters.requests.labels(method, route, status).inc()
        self._meters.request_seconds.labels(method, route).observe(seconds)
        access = scope.get("state", {}).get("access")
        fields = {
            "method": scope["method"],
            "path": scope["path"],
            "status": status,
            "seconds": round(seconds, 4),
            "client": scope["client"][0] if scope.get("client") else None,
            "caller": access.name if access else None,
        }
        routine = route in _POLLED and status < 400
        level = logging.WARNING if status >= 500 else logging.DEBUG if routine else logging.INFO
        log.log(level, "request", extra={"fields": fields})
