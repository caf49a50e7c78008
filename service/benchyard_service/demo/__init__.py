"""Recorded H100 runs to look at without a GPU."""
