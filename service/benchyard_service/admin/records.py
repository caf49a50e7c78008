"""A whole database as a stream of records, alike for SQLite and PostgreSQL.

Backups store these, so a record may only gain fields that have defaults.
"""

from datetime import datetime
from typing import Any

from msgspec import Struct


class Head(Struct, tag="head"):
    schema: str
    """The revision that the rows are laid out for."""
    release: str
    made_at: datetime


class Rows(Struct, tag="rows"):
    """Moments are in UTC, and a JSON column holds its text."""

    table: str
    columns: list[str]
    rows: list[list[Any]]


class End(Struct, tag="end"):
    counts: dict[str, int]
    last_ids: dict[str, int]
    """The highest id that each table has given out, which its row need not have outlived."""


Record = Head | Rows | End
