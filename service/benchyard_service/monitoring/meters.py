"""What this server process has done since it started. No label names a project."""

from importlib.metadata import version

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from benchyard_service.runs.admission import Admission

_SECONDS = (0.01, 0.05, 0.25, 1, 5, 30, 120)


class Meters:
    def __init__(self, admission: Admission) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Info("benchyard_release", "The server's release.", registry=registry).info({"version": version("benchyard")})
        self.requests = Counter(
            "benchyard_requests", "Requests answered.", ["method", "route", "status"], registry=registry
        )
        self.request_seconds = Histogram(
            "benchyard_request_seconds", "Time to answer.", ["method", "route"], buckets=_SECONDS, registry=registry
        )
        self.requests_under_way = Gauge("benchyard_requests_under_way", "Requests not yet answered.", registry=registry)
        uploads = Gauge("benchyard_uploads_under_way", "Uploads arriving, waiting or being stored.", registry=registry)
        uploads.set_function(lambda: admission.under_way)
        self.background_failures = Counter(
            "benchyard_background_failures", "Rounds of background work that failed.", registry=registry
        )
