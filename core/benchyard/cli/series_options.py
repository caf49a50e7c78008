"""The options of every command that reads series along a branch."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import wraps
from typing import Annotated, Any

import typer

from benchyard.cli.calls import Many, Model, call
from benchyard.cli.options import JsonOption, ProjectOption, ServerOption, TokenOption


@dataclass(frozen=True)
class SeriesOptions:
    project: ProjectOption = None
    branch: Annotated[str | None, typer.Option(help="By default, the project's default branch.")] = None
    suite: Annotated[str | None, typer.Option(help="Only this suite.")] = None
    config: Annotated[str | None, typer.Option(help="Only this config.")] = None
    program: Annotated[Many, typer.Option(help="Only this program or glob; repeats.")] = None
    benchmark: Annotated[Many, typer.Option("--benchmark", "-b", help="Only this benchmark or glob; repeats.")] = None
    axis: Annotated[Many, typer.Option("--axis", "-a", help="Only NAME=VALUE; repeats.")] = None
    device: Annotated[Many, typer.Option(help="Part of a GPU's name, or cpu; repeats.")] = None
    as_json: JsonOption = False
    server: ServerOption = None
    token: TokenOption = None

    def get(self, answer: type[Model], route: str, **others: object) -> Model:
        filters = {name: value for name, value in asdict(self).items() if name not in ("as_json", "server", "token")}
        return call(self.server, self.token, answer, "GET", f"/api/v1/{route}", filters | others)


def with_series_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of `SeriesOptions` in place of the command's first parameter."""
    shared = inspect.signature(SeriesOptions).parameters
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def run(**given: Any) -> None:
        command(SeriesOptions(**{name: given.pop(name) for name in shared}), **given)

    run.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    return run
