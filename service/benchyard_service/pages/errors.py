"""A problem as a page."""

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

from benchyard.wire.common import Problem


def error_page(request: Request, problem: Problem) -> Response:
    return PlainTextResponse(problem.detail, problem.status)
