"""A suite's programs in one folder, and the command lines that call and build them."""

import glob
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from benchyard.errors import InvalidInputError
from benchyard_worker.suites import launcher
from benchyard_worker.suites.definition import Suite

_ARGS = "{args}"


@dataclass(frozen=True)
class Program:
    name: str
    template: Sequence[str]

    def argv(self, arguments: Sequence[str]) -> list[str]:
        if not any(_ARGS in part for part in self.template):
            return [*self.template, *arguments]
        joined = " ".join(map(_quoted, arguments))
        return [
            word for part in self.template for word in (arguments if part == _ARGS else [part.replace(_ARGS, joined)])
        ]


def _quoted(argument: str) -> str:
    """As C++ `std::quoted` reads it."""
    if argument and not re.search(r'[\s"]', argument):
        return argument
    return '"' + re.sub(r'(["\\])', r"\\\1", argument) + '"'


def launcher_command(suite: Suite, folder: Path) -> list[str]:
    python = os.path.expanduser(suite.python or sys.executable)  # noqa: PTH111 - Path would drop a leading "./"
    if "/" in python:
        # A virtual environment is rarely committed, so a fresh checkout uses the one beside the repository or file.
        places = [place / python for place in (folder, suite.repo_folder, suite.home) if place]
        python = str(next((path for path in places if path.exists()), places[0]))
    return [python, launcher.__file__]


def find_programs(suite: Suite, folder: Path, wanted: Sequence[str] = ()) -> list[Program]:
    """Those of `wanted` that exist, or all. A commit may well lack a program that another has."""
    if suite.command:
        found = [Program(_only_name(suite), suite.command)]
    elif suite.module:
        found = [Program(_only_name(suite), [*launcher_command(suite, folder), "module", suite.module])]
    elif suite.script:
        call = [*launcher_command(suite, folder), "script"]
        found = [Program(name, [*call, name]) for name in _files(suite.script, folder)]
    else:
        names = _files(suite.programs or "", folder)
        found = [Program(name, [str(folder / name)]) for name in names if os.access(folder / name, os.X_OK)]
    base_names = set(wanted) - {program.name for program in found}
    chosen = [one for one in found if not wanted or one.name in wanted or PurePosixPath(one.name).name in base_names]
    if not chosen:
        what = ", ".join(wanted) or suite.script or suite.programs
        raise InvalidInputError(f"The suite {suite.name} has no program that matches {what} in {folder}.")
    return chosen


def program_paths(suite: Suite, wanted: Sequence[str]) -> list[str]:
    """The suite's own names for what a job asks for, before it is built. No other word becomes a build target."""
    pattern = os.path.normpath(suite.script or suite.programs or glob.escape(_only_name(suite)))
    beside = PurePosixPath(pattern).parent
    paths = []
    for word in wanted:
        candidates = [word] if glob.has_magic(str(beside)) else [word, str(beside / word)]
        path = next((path for path in candidates if fnmatchcase(path, pattern.replace("**/", "*"))), None)
        if path is None:
            raise InvalidInputError(f"{word!r} is no program of the suite {suite.name}, whose programs are {pattern}.")
        paths.append(path)
    return paths


def build_command(build: Sequence[str], paths: Sequence[str]) -> list[str]:
    command: list[str] = []
    lists = {"{programs}": paths, "{program_names}": [PurePosixPath(path).name for path in paths]}
    for part in build:
        if part in lists:
            command.extend(lists[part])
            continue
        for placeholder, words in lists.items():
            # Such a string may be a shell's script, where only these characters are sure to mean nothing.
            if placeholder in part and not all(re.fullmatch(r"[\w/][\w./+@-]*", word) for word in words):
                raise InvalidInputError(f"The programs {words} cannot be put inside one argument of the build command.")
            part = part.replace(placeholder, " ".join(words))
        command.append(part)
    return command


def _only_name(suite: Suite) -> str:
    """An interpreter or an absolute path would name the host's set-up, not the program."""
    first = suite.command[0] if suite.command else ""
    return os.path.normpath(first) if "/" in first and not first.startswith("/") else suite.name


def _files(pattern: str, folder: Path) -> list[str]:
    matches = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207 - Path.glob takes no absolute pattern
    return sorted(os.path.normpath(name) for name in matches if (folder / name).is_file())
