"""The view of a project, or of all of them."""

from datetime import datetime

from pydantic import BaseModel, Field

from benchyard.units import counted
from benchyard.wire.findings import Finding
from benchyard.wire.history import Drift
from benchyard.wire.jobs import Job, Worker
from benchyard_web.views.base import View
from benchyard_web.views.runs import ListedRun


class ProjectSummary(BaseModel):
    name: str
    public: bool
    open_regressions: int
    last_upload: datetime | None


class OverviewView(View):
    template = "overview.html"

    project: str | None = Field(description="Null where it spans several projects, or there is none.")
    branch: str | None
    projects: list[ProjectSummary] = Field(description="Empty on the page of one project.")
    open_regressions: int = Field(description="The findings that are slower and that nobody has triaged.")
    findings: list[Finding] = Field(description="The worst of those.")
    broken_runs: list[ListedRun] = Field(description="Suites whose latest run on the default branch has failures.")
    failed_jobs: list[Job] = Field(description="Of the last day.")
    failed_deliveries: int = Field(description="Of the last week; 0 for a caller who may not see them.")
    trends: list[Drift] = Field(description="The largest suites, without their benchmarks.")
    runs: list[ListedRun]
    workers: list[Worker] = Field(description="Those that are online.")
    jobs: list[Job] = Field(description="Those that run, then the head of the queue.")
    unfinished_jobs: int

    @property
    def troubles(self) -> list[str]:
        counts = (
            (self.open_regressions, "open regression"),
            (len(self.broken_runs), "failing suite"),
            (len(self.failed_jobs), "failed job"),
            (self.failed_deliveries, "undelivered message"),
        )
        return [counted(count, noun) for count, noun in counts if count]
