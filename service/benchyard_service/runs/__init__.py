"""Uploads, and the runs, states and samples that they leave."""
