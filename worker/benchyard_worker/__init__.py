"""The `bench-worker` daemon: runs suites on GPUs and posts their results."""
