"""Whether this server can do its work."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel
from sqlalchemy import select

from benchyard_service.feature import Db

router = APIRouter(tags=["operation"])


class Health(BaseModel):
    status: Literal["ready"] = "ready"


@router.get("/healthz")
def check_health(database: Db) -> Health:
    """200 when the database answers, else 503. Needs no token."""
    with database.reading() as session:
        session.execute(select(1))
    return Health()
