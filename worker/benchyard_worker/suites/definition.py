"""A suite as its owner describes it."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Self

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field, StringConstraints, field_validator, model_validator

from benchyard.wire.common import Name, ProjectName, Submitted
from benchyard.wire.jobs import Revision
from benchyard_worker.suites.options import check_leaves_gpu_alone, check_options

Word = Annotated[str, StringConstraints(min_length=1, pattern=r"^[^\x00]+$")]
Arguments = Annotated[list[Word], Field(min_length=1)]
Seconds = Annotated[float, Field(gt=0)]

_KINDS = ("command", "script", "module", "programs")


class SuiteSettings(Submitted):
    """A `[suites.NAME]` table."""

    description: Name | None = None
    project: ProjectName = "default"
    config: Name = "default"
    command: Arguments | None = None
    script: Word | None = None
    module: Word | None = None
    programs: Word | None = None
    python: Word | None = None
    options: Annotated[list[Word], AfterValidator(check_options)] = Field(default_factory=list)
    env: dict[Word, str] = Field(default_factory=dict)
    timeout: Seconds = 3600
    libraries: list[Name] = Field(default_factory=list)
    repo: Word | None = None
    allowed_refs: list[Word] | None = None
    build: Arguments | None = None
    build_timeout: Seconds = 7200
    watch: list[Revision] = Field(default_factory=list)
    schedule: Word | None = None

    @field_validator("schedule")
    @classmethod
    def _is_cron(cls, schedule: str | None) -> str | None:
        try:
            if schedule:
                CronSim(schedule, datetime.now(UTC))
        except CronSimError as error:
            raise ValueError(f"{error}; write five cron fields, such as '0 3 * * *'") from error
        return schedule

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"give exactly one of {', '.join(_KINDS)}")
        if self.python and not self.is_python:
            raise ValueError("python goes with script or module")
        if not self.repo and (self.watch or self.allowed_refs is not None):
            raise ValueError("watch and allowed_refs need a repo")
        check_leaves_gpu_alone(self.command or ())
        return self

    @property
    def is_python(self) -> bool:
        return bool(self.script or self.module)


class Suite(SuiteSettings):
    name: Name
    source: str
    """Where it is registered, for people."""
    home: Path
    """What its relative paths start from."""
    is_installed: bool = False
    """It came with a package, so the folder that it runs in says nothing about what it measures."""
    needs_modules: list[str] = Field(default_factory=list)

    @property
    def repo_folder(self) -> Path | None:
        """None where there is no repo, or it is a URL or git's `host:path`."""
        if self.repo is None or re.match(r"[^/]+:", self.repo):
            return None
        return (self.home / Path(self.repo).expanduser()).resolve()

    @property
    def repo_address(self) -> str | None:
        return str(self.repo_folder) if self.repo_folder else self.repo
