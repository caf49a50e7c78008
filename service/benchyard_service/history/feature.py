"""What this feature adds to the server."""

from benchyard_service.feature import Feature

FEATURE = Feature()
