"""The comparison page."""

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from sqlalchemy.orm import Session

from benchyard.reports.markdown import render_markdown
from benchyard.wire.comparisons import CompareQuery
from benchyard_service.access.permissions import Access
from benchyard_service.compare.comparing import compare


def comparison_page(request: Request, session: Session, access: Access, query: CompareQuery, base_url: str) -> Response:
    return PlainTextResponse(render_markdown(compare(session, access, query, base_url)))
