"""The worker's side of the job queue: a module for each loop."""
