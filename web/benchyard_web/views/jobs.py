"""The views of jobs and workers."""

from pydantic import BaseModel, Field

from benchyard.wire.common import Page
from benchyard.wire.jobs import FINISHED, Job, JobDetail, JobLog, JobRequest, Probe, Worker
from benchyard_web.views.base import View


class JobsView(View):
    template = "jobs.html"

    unfinished: list[Job] = Field(description="Those that run, then the head of the queue in its order.")
    unfinished_total: int
    finished: Page[Job]


class Stretch(BaseModel):
    """A commit of a bisection, or several in a row that it had no need to try."""

    probe: Probe | None
    untried: int = 0


class JobView(View):
    template = "job.html"

    job: JobDetail
    log: JobLog = Field(description="Its last lines.")
    log_is_cut: bool

    @property
    def is_finished(self) -> bool:
        return self.job.status in FINISHED

    @property
    def stretches(self) -> list[Stretch]:
        stretches: list[Stretch] = []
        for probe in self.job.path:
            if probe.verdict or probe.order or probe.runs:
                stretches.append(Stretch(probe=probe))
            elif stretches and stretches[-1].untried:
                stretches[-1] = Stretch(probe=None, untried=stretches[-1].untried + 1)
            else:
                stretches.append(Stretch(probe=probe, untried=1))
        return stretches


class JobLogView(View):
    template = "job_log.html"

    job: Job
    log: JobLog


class NewJobView(View):
    template = "job_new.html"

    project: str | None
    suites: list[str] = Field(description="Those that workers offer, then those of recent runs.")
    gpu_models: list[str]
    has_workers: bool
    like: JobRequest | None = Field(description="The earlier job that fills the form.")


class WorkersView(View):
    template = "workers.html"

    workers: Page[Worker]
