"""What the commands share that make one call to the server and print its answer."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

import typer
from pydantic import BaseModel
from typer.core import TyperGroup

from benchyard.cli.output import say
from benchyard.wire.common import Page

if TYPE_CHECKING:
    from benchyard.connection import Connection

Many = list[str] | None
Model = TypeVar("Model", bound=BaseModel)


def group(default: str) -> typer.Typer:
    """Commands of which one runs where none is named, as in `benchyard findings --project cub`."""

    class WithDefault(TyperGroup):
        def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
            unnamed = not args or (args[0].startswith("-") and args[0] != "--help")
            return super().parse_args(ctx, [default, *args] if unnamed else args)

    return typer.Typer(cls=WithDefault, rich_markup_mode=None)


def connect(server: str | None, token: str | None) -> "Connection":
    from benchyard.connection import Connection

    return Connection(server, token)


def segment(name: str) -> str:
    return quote(name, safe="")


def call(
    server: str | None,
    token: str | None,
    answer: type[Model],
    method: str,
    path: str,
    query: Mapping[str, Any] | None = None,
    body: BaseModel | None = None,
) -> Model:
    """A POST is not repeated, since it might add a note or a target twice."""
    with connect(server, token) as connection:
        response = connection.request(method, path, query, json=body, attempts=1 if method == "POST" else None)
    return answer.model_validate_json(response.content)


def show(answer: Model, printer: Callable[[Model], None], as_json: bool) -> None:
    if as_json:
        print(answer.model_dump_json(indent=2))
    else:
        printer(answer)


def show_list(page: Page[Model], printer: Callable[[Sequence[Model]], None], plural: str, as_json: bool) -> None:
    if as_json:
        print(page.model_dump_json(indent=2))
    elif not page.items:
        say(f"There are no {plural}.")
    else:
        printer(page.items)
        if page.next:
            say(f"There are more {plural}; raise --limit.", "dim")
