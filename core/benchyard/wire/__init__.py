"""The records that cross HTTP, shared by the service, the pages, the worker and the client."""
