"""The Benchyard service: HTTP routes, SQL storage and the `bench-server` command."""
