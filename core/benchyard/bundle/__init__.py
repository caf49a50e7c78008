"""A run's files, in any packing, read into records."""
