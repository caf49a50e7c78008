"""What this feature adds to the server."""

from sqlalchemy import select

from benchyard_service.feature import Feature, Service, Tick
from benchyard_service.jobs import routes, worker_routes
from benchyard_service.jobs.fleet import forget_departed
from benchyard_service.jobs.leases import CHECK_SECONDS, expire_leases
from benchyard_service.jobs.queue import close_split_jobs
from benchyard_service.jobs.tables import JobRow


def tend_running_jobs(service: Service) -> None:
    with service.database.reading() as session:
        if session.scalar(select(JobRow.id).where(JobRow.status == "running").limit(1)) is None:
            return
    with service.database.writing() as session:
        expire_leases(session, worker_routes.lease_of(service))
    with service.database.writing() as session:
        close_split_jobs(session)


def tend_workers(service: Service) -> None:
    with service.database.writing() as session:
        forget_departed(session)


FEATURE = Feature(
    routers=[routes.router, worker_routes.router],
    ticks=[Tick(CHECK_SECONDS, tend_running_jobs), Tick(3600, tend_workers)],
)
