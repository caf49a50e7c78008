"""The route that compares."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from benchyard.reports.formats import FORMATS
from benchyard.wire.comparisons import CompareQuery, Comparison
from benchyard_service.access.callers import CanRead
from benchyard_service.compare.comparing import compare
from benchyard_service.feature import BaseUrl, Db
from benchyard_service.pages.comparison import comparison_page
from benchyard_service.problems import wants_html

router = APIRouter(tags=["compare"])

_TEXT_TYPES = ["text/html", *(each.media_type for name, each in FORMATS.items() if name != "json")]
_TEXT_ANSWERS = {"content": {media_type: {"schema": {"type": "string"}} for media_type in _TEXT_TYPES}}


@router.get("/compare", response_model=Comparison, responses={200: _TEXT_ANSWERS})
def compare_sides(
    query: Annotated[CompareQuery, Query()], request: Request, database: Db, access: CanRead, base_url: BaseUrl
) -> Response:
    """A verdict for every state of two sides: a page for a browser, otherwise JSON."""
    with database.reading() as session:
        if wants_html(request):
            response = comparison_page(request, session, access, query, base_url)
        else:
            chosen = FORMATS[query.format or "json"]
            response = Response(chosen.render(compare(session, access, query, base_url)), media_type=chosen.media_type)
    response.headers.add_vary_header("Accept")
    return response
