"""The server's features. Importing this also declares every table."""

from benchyard_service import health
from benchyard_service.access import routes as access_routes
from benchyard_service.compare import routes as compare_routes
from benchyard_service.feature import Feature
from benchyard_service.history.feature import FEATURE as HISTORY
from benchyard_service.jobs.feature import FEATURE as JOBS
from benchyard_service.notify.feature import FEATURE as NOTIFY
from benchyard_service.pages.feature import FEATURE as PAGES
from benchyard_service.projects import routes as project_routes
from benchyard_service.runs import routes as run_routes
from benchyard_service.runs import upload_routes

FEATURES = (
    Feature(routers=[upload_routes.router, run_routes.router]),
    Feature(routers=[compare_routes.router]),
    Feature(routers=[project_routes.router]),
    JOBS,
    HISTORY,
    NOTIFY,
    Feature(routers=[access_routes.router]),
    Feature(routers=[health.router]),
    PAGES,
)
