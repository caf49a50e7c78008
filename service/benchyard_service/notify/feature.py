"""What this feature adds to the server."""

from benchyard_service.feature import Feature, Service, Tick
from benchyard_service.notify import routes
from benchyard_service.notify.announcing import announce_findings
from benchyard_service.notify.delivering import deliver_due
from benchyard_service.notify.pull_requests import note_push, report_pull_requests


def queue_messages(service: Service) -> None:
    announce_findings(service)
    report_pull_requests(service)


def send_messages(service: Service) -> None:
    deliver_due(service.database)


FEATURE = Feature(
    routers=[routes.router], ticks=[Tick(2, queue_messages), Tick(1, send_messages)], on_run_changed=note_push
)
