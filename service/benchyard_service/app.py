"""Assembles the features into the FastAPI application."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

import anyio
import anyio.to_thread
from fastapi import FastAPI

from benchyard_service.database import Database
from benchyard_service.feature import Service, Tick
from benchyard_service.features import FEATURES
from benchyard_service.guards import RequestGuard
from benchyard_service.migrate import migrate
from benchyard_service.monitoring import routes as monitoring_routes
from benchyard_service.monitoring.meters import Meters
from benchyard_service.monitoring.requests import RequestObserver
from benchyard_service.pages.feature import install_pages
from benchyard_service.problems import PROBLEM_RESPONSES, install_problem_handlers, outage_cause
from benchyard_service.settings import Settings

log = logging.getLogger(__name__)


def open_service(settings: Settings) -> Service:
    """Connect and migrate."""
    database = Database(settings.database)
    migrate(database)
    return Service(settings, database, FEATURES)


def create_app(service: Service, *, background: bool = True) -> FastAPI:
    """With `background` off, no tick runs by itself."""
    meters = Meters(service.admission)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        for feature in service.features:
            if feature.on_start:
                await anyio.to_thread.run_sync(feature.on_start, service)
        async with anyio.create_task_group() as tasks:
            for tick in [tick for feature in service.features for tick in feature.ticks] if background else []:
                tasks.start_soon(_repeat, tick, service, meters)
            yield
            tasks.cancel_scope.cancel()
        service.database.close()

    app = FastAPI(
        title="Benchyard",
        summary="Continuous benchmarking for GPU kernels. Times are in seconds; changes and noise are fractions.",
        version=version("benchyard"),
        lifespan=lifespan,
        responses=PROBLEM_RESPONSES,
        generate_unique_id_function=lambda route: route.name,
        # FastAPI's own pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
    )
    app.state.service, app.state.meters = service, meters
    app.include_router(monitoring_routes.router)
    for feature in service.features:
        for router in feature.routers:
            app.include_router(router)
    app.add_middleware(RequestGuard, settings=service.settings)
    install_pages(app)
    app.add_middleware(RequestObserver, meters=meters)
    install_problem_handlers(app)
    return app


async def _repeat(tick: Tick, service: Service, meters: Meters) -> None:
    # A limiter of its own, so that a flood of requests cannot starve it of a thread.
    limiter = anyio.CapacityLimiter(1)
    while True:
        await anyio.sleep(tick.seconds)
        try:
            await anyio.to_thread.run_sync(tick.work, service, limiter=limiter)
        except Exception as error:
            meters.background_failures.inc()
            if not outage_cause(error):
                log.exception("background work failed, and will be tried again")
