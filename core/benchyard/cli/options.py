"""The options that every command which calls the server takes."""

from typing import Annotated, Literal

import typer

ServerOption = Annotated[
    str | None,
    typer.Option("--server", help="The server's address. Also BENCHYARD_URL.", show_default="http://127.0.0.1:8000"),
]
TokenOption = Annotated[
    str | None, typer.Option("--token", help="Prefer BENCHYARD_TOKEN, which other users' `ps` cannot see.")
]
ProjectOption = Annotated[
    str | None, typer.Option("--project", envvar="BENCHYARD_PROJECT", show_envvar=True, help="The project's name.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ProgramFromOption = Annotated[
    Literal["argv", "file"], typer.Option(help="Name each program by its recorded command, or by its file's path.")
]
