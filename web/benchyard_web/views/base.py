"""The base of all views, and the views that belong to no feature."""

from typing import ClassVar

from pydantic import BaseModel, Field

from benchyard.wire.common import Problem


class View(BaseModel):
    template: ClassVar[str]


class Window(BaseModel):
    """Which part of a long list a page holds. Pass an offset as `cursor`."""

    offset: int
    limit: int
    total: int

    @property
    def end(self) -> int:
        return min(self.offset + self.limit, self.total)

    @property
    def part(self) -> slice:
        return slice(self.offset, self.offset + self.limit)


class ErrorView(View):
    template = "error.html"

    problem: Problem


class SignInView(View):
    template = "signin.html"

    next: str = Field(description="The page to open afterwards.")
    refusal: str | None = None
