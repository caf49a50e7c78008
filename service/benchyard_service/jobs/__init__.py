"""The job queue and the fleet of workers."""
