"""What this feature adds to the server."""

from benchyard_service.feature import Feature, Service, Tick
from benchyard_service.history import finding_routes, routes
from benchyard_service.history.backlog import note_run
from benchyard_service.history.catching_up import catch_up_where_due
from benchyard_service.history.investigating import tend_investigations


def tend_history(service: Service) -> None:
    catch_up_where_due(service.database, is_uploading=service.admission.under_way > 0)
    tend_investigations(service.database)


FEATURE = Feature(
    routers=[routes.router, finding_routes.router], ticks=[Tick(3, tend_history)], on_run_changed=note_run
)
